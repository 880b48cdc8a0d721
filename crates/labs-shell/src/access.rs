//! Who may use a machine, for how long, and the record of staff who do.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use parking_lot::Mutex;
use roadstead_api::hobbyfarm::{User, VirtualMachine, phase};
use roadstead_labs_core::accounts::{self, Permissions, Tokens};
use roadstead_labs_core::machines::is_sound;
use roadstead_labs_core::{Kind, Meta as _, Records, Table};
use roadstead_runtime::{Events, ObjectKey, ObjectRef};
use tokio_util::sync::CancellationToken;

use crate::reply::Reply;

/// Why somebody may use a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Owner,
    Staff,
}

/// Lets users in, and revokes their passes as the caches change.
pub struct Gate {
    records: Records,
    tokens: Tokens,
    events: Events,
    /// By machine, and then by a number of their own.
    passes: Mutex<BTreeMap<(String, u64), Arc<Grant>>>,
    issued: AtomicU64,
}

/// What held when a user was let in.
pub struct Grant {
    pub user: Arc<User>,
    pub machine: Arc<VirtualMachine>,
    pub standing: Standing,
    revoked: CancellationToken,
    reason: OnceLock<&'static str>,
}

/// One use of a machine. Whoever holds it must stop when it is [revoked](Self::revoked).
pub struct Pass {
    grant: Arc<Grant>,
    number: u64,
    gate: Arc<Gate>,
}

impl Gate {
    pub fn new(records: Records, tokens: Tokens, events: Events) -> Arc<Self> {
        accounts::open(&records);
        let gate = Arc::new(Self { records, tokens, events, passes: Mutex::default(), issued: AtomicU64::new(0) });
        let records = &gate.records;
        gate.follow(&records.machines, |gate, old, _| {
            let Some(name) = old.map(|old| old.name().to_owned()) else { return };
            gate.passes.lock().range((name.clone(), 0)..=(name, u64::MAX)).for_each(|(_, it)| gate.review(it));
        });
        gate.follow(&records.users, |gate, old, new| {
            if let Some(old) = old.filter(|old| !new.is_some_and(|new| is_same_account(old, new))) {
                gate.review_where(|grant| grant.user.name() == old.name());
            }
        });
        gate.follow(&records.roles, Self::review_staff);
        gate.follow(&records.role_bindings, Self::review_staff);
        gate.follow(&records.cluster_roles, Self::review_staff);
        gate.follow(&records.cluster_role_bindings, Self::review_staff);
        gate
    }

    /// The user whose sign-in token this is.
    pub async fn user(&self, token: &str) -> Result<Arc<User>, Reply> {
        let user = self.tokens.verify(&self.records, token).await?;
        user.ok_or_else(|| Reply::forbidden("the token is missing, wrong or out of date; sign in again"))
    }

    /// Lets `user` onto the machine called `name`, as its owner or as staff.
    pub async fn admit(self: &Arc<Self>, user: Arc<User>, name: &str) -> Result<Pass, Reply> {
        // A machine that looks free or unfinished may have been given to this user a moment ago.
        let is_settled = |it: &Arc<VirtualMachine>| !it.spec.user.is_empty() && it.status.status == phase::RUNNING;
        let machine = match self.records.machines.get(name).filter(is_settled) {
            None => self.records.machines.fresh(name).await?,
            cached => cached,
        };
        let machine = machine.ok_or_else(|| Reply::failure("there is no such machine"))?;
        let standing = match machine.spec.user == user.name() {
            true => Standing::Owner,
            false if self.is_staff(&user) => Standing::Staff,
            false => return Err(Reply::forbidden("this machine is not yours")),
        };

        let key = (machine.name().to_owned(), self.issued.fetch_add(1, Ordering::Relaxed));
        let grant = Grant { user, machine, standing, revoked: CancellationToken::new(), reason: OnceLock::new() };
        let pass = Pass { grant: Arc::new(grant), number: key.1, gate: self.clone() };
        // Listed first and judged second, so that no change falls between the two.
        self.passes.lock().insert(key, pass.grant.clone());
        self.objection(&pass).map_or(Ok(pass), |reason| Err(Reply::forbidden(reason)))
    }

    fn is_staff(&self, user: &User) -> bool {
        let permissions = Permissions::of(&self.records, user.name());
        permissions.allows("virtualmachines/shell", "create")
            || ["users", "sessions", "virtualmachines"].iter().all(|resource| permissions.allows(resource, "get"))
    }

    fn objection(&self, grant: &Grant) -> Option<&'static str> {
        let then = &grant.machine;
        let Some(now) = self.records.machines.get(then.name()).filter(|now| now.uid() == then.uid()) else {
            return Some("the machine has been deleted");
        };
        if !is_sound(&now) {
            Some("the machine is no longer in use")
        } else if (&now.spec.user, &now.spec.vm_claim_id) != (&then.spec.user, &then.spec.vm_claim_id) {
            Some("the machine has changed hands")
        } else if !self.records.users.get(grant.user.name()).is_some_and(|now| is_same_account(&grant.user, &now)) {
            Some("the account has been deleted, or its password changed")
        } else if grant.standing == Standing::Staff && !self.is_staff(&grant.user) {
            Some("the permission to open others' machines has been withdrawn")
        } else {
            None
        }
    }

    fn review(&self, grant: &Grant) {
        if let Some(reason) = self.objection(grant) {
            grant.reason.get_or_init(|| reason);
            grant.revoked.cancel();
        }
    }

    fn review_where(&self, is_affected: impl Fn(&Grant) -> bool) {
        self.passes.lock().values().filter(|grant| is_affected(grant)).for_each(|grant| self.review(grant));
    }

    fn review_staff<K>(&self, old: Option<&K>, _: Option<&K>) {
        if old.is_some() {
            self.review_where(|grant| grant.standing == Standing::Staff);
        }
    }

    fn follow<K: Kind>(self: &Arc<Self>, table: &Table<K>, observer: fn(&Self, Option<&K>, Option<&K>)) {
        let gate = Arc::downgrade(self);
        table.observe(move |old, new| {
            if let Some(gate) = Weak::upgrade(&gate) {
                observer(&gate, old, new);
            }
        });
    }
}

fn is_same_account(then: &User, now: &User) -> bool {
    then.uid() == now.uid() && then.spec.password == now.spec.password && !now.is_deleting()
}

impl Pass {
    /// Waits until access ends, and says why it has.
    pub async fn revoked(&self) -> &'static str {
        self.grant.revoked.cancelled().await;
        self.grant.reason.get().copied().unwrap_or_default()
    }

    /// Runs `work` for as long as access lasts.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Reply> {
        tokio::select! {
            biased;
            reason = self.revoked() => Err(Reply::forbidden(reason)),
            done = work => Ok(done),
        }
    }

    /// Records that staff have opened `what`. The log has each opening, while Events fold repeats together.
    pub fn audit(&self, what: &str) {
        let Grant { user, machine, standing: Standing::Staff, .. } = &*self.grant else { return };
        let (name, email, owner) = (user.name(), &user.spec.email, &machine.spec.user);
        tracing::info!(target: "roadstead::audit", user = name, email, machine = machine.name(), owner, "staff opened {what}");
        let Gate { records, events, .. } = &*self.gate;
        let key = ObjectKey::new(&records.namespace, machine.name());
        let object = ObjectRef::new(records.machines.resource(), &key, machine.uid());
        events.normal(&object, "StaffAccess", format!("User {name} ({email}) opened {what}"));
    }
}

impl std::ops::Deref for Pass {
    type Target = Grant;

    fn deref(&self) -> &Grant {
        &self.grant
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.gate.passes.lock().remove(&(self.machine.name().to_owned(), self.number));
    }
}

/// The token in `Authorization: Bearer TOKEN`, or nothing.
pub fn bearer(headers: &HeaderMap) -> &str {
    let words = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim())
}
