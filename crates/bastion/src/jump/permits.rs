//! The grants, as watched, and waiting for one to lapse.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::bastion::Grant;
use roadstead_api::duration;
use roadstead_api::gardener::operations::IngressRule;
use roadstead_api::gardener::{extensions, operations};
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watch, Watches};
use tokio::sync::watch;

use super::audit::{Closure, Refusal};
use crate::rules::key::Key;
use crate::rules::sources::Sources;
use crate::rules::target::Reach;

/// A deadline is a time of day and a timer is not, so a long wait is cut short in case the clock has been set.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// One grant, checked.
#[derive(Debug)]
pub(super) struct Permit {
    pub bastion: ObjectKey,
    /// Its key, sources and nodes have been moved out.
    pub grant: Grant,
    pub reach: Reach,
    pub idle_timeout: Option<Duration>,
    key: Key,
    /// Those granted and those in the spec, so that a narrowed spec holds with no controller to say so.
    sources: [Sources; 2],
    not_after: Timestamp,
}

impl Permit {
    fn new(bastion: &ObjectKey, metadata: &ObjectMeta, asked: &[IngressRule], mut grant: Grant) -> Option<Self> {
        use std::mem::take;
        metadata.deletion_timestamp.is_none().then_some(Self {
            bastion: bastion.clone(),
            key: Key::parse(&take(&mut grant.public_key)).ok()?,
            sources: [Sources::parse(&take(&mut grant.ingress)).ok()?, Sources::parse(asked).ok()?],
            reach: Reach::new(take(&mut grant.nodes), &grant.node_ranges),
            idle_timeout: grant.idle_timeout.as_deref().map(duration::parse).transpose().ok()?,
            not_after: grant.not_after.as_ref()?.0,
            grant,
        })
    }

    fn is_for(&self, source: IpAddr) -> bool {
        self.sources.iter().all(|sources| sources.contains(source))
    }

    /// How much longer it lasts, if at all.
    fn remaining(&self) -> Option<Duration> {
        self.not_after.duration_since(Timestamp::now()).try_into().ok()
    }
}

type Table = BTreeMap<ObjectKey, Arc<Permit>>;

struct Reader {
    table: watch::Sender<Table>,
    is_extension: bool,
}

impl Reader {
    fn read(&self, object: &Raw) -> Option<Permit> {
        if self.is_extension {
            let copy: extensions::Bastion = object.parse().ok()?;
            Permit::new(object.key(), &copy.metadata, &copy.spec.ingress, copy.status.provider_status?.grant?)
        } else {
            let bastion: operations::Bastion = object.parse().ok()?;
            Permit::new(object.key(), &bastion.metadata, &bastion.spec.ingress, bastion.status?.grant?)
        }
    }
}

impl Subscriber for Reader {
    fn apply(&self, object: &Raw) {
        match self.read(object) {
            Some(permit) => self.table.send_modify(|table| drop(table.insert(object.key().clone(), Arc::new(permit)))),
            None => self.delete(object.key()),
        }
    }

    fn delete(&self, key: &ObjectKey) {
        self.table.send_if_modified(|table| table.remove(key).is_some());
    }
}

pub(super) struct Permits {
    pub watch: Watch,
    table: watch::Sender<Table>,
}

impl Permits {
    pub fn start(watches: &Watches, is_extension: bool) -> Self {
        let kind =
            if is_extension { Resource::of::<extensions::Bastion>() } else { Resource::of::<operations::Bastion>() };
        let table = watch::Sender::default();
        Self {
            watch: watches.subscribe(Scope::all(kind), Arc::new(Reader { table: table.clone(), is_extension })),
            table,
        }
    }

    /// Whether anyone is expected from this address. A Bastion that is open to all expects nobody in particular.
    pub fn expects(&self, source: IpAddr) -> bool {
        self.table.borrow().values().any(|permit| permit.sources[0].singles_out(source))
    }

    /// The live permits of a key at an address, of which there is at least one. The longest lasting comes first.
    pub fn of(&self, key: &Key, source: IpAddr) -> Result<Vec<Arc<Permit>>, Refusal> {
        let mut permits: Vec<_> = self.table.borrow().values().filter(|permit| permit.key == *key).cloned().collect();
        let mut keep = |test: &dyn Fn(&Permit) -> bool, otherwise| {
            permits.retain(|permit| test(permit));
            if permits.is_empty() { Err(otherwise) } else { Ok(()) }
        };
        keep(&|_| true, Refusal::UnknownKey)?;
        keep(&|permit| permit.remaining().is_some(), Refusal::Expired)?;
        keep(&|permit| permit.is_for(source), Refusal::WrongSource)?;
        permits.sort_by_key(|permit| std::cmp::Reverse(permit.not_after));
        Ok(permits)
    }

    /// Like [`of`](Self::of), but a client may have seen its grant a moment before this replica does.
    pub async fn soon_of(&self, key: &Key, source: IpAddr, patience: Duration) -> Result<Vec<Arc<Permit>>, Refusal> {
        let mut changes = self.table.subscribe();
        let granted = async { while self.of(key, source).is_err() && changes.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(patience, granted).await;
        self.of(key, source)
    }

    /// Waits until a permit no longer holds for `source`, or no longer passes `test`. Every version of it is shown to
    /// `test`, and no lock is held then.
    pub async fn lapse(
        &self,
        mut permit: Arc<Permit>,
        source: IpAddr,
        mut test: impl FnMut(&Permit) -> bool,
    ) -> Closure {
        let (mut changes, mut is_new) = (self.table.subscribe(), true);
        loop {
            let current = changes.borrow_and_update().get(&permit.bastion).cloned();
            let Some(current) = current.filter(|it| it.grant.uid == permit.grant.uid && it.key == permit.key) else {
                return if permit.remaining().is_some() { Closure::Revoked } else { Closure::Expired };
            };
            is_new |= !Arc::ptr_eq(&current, &permit);
            permit = current;
            let Some(remaining) = permit.remaining() else { return Closure::Expired };
            if std::mem::take(&mut is_new) && !(permit.is_for(source) && test(&permit)) {
                return Closure::Narrowed;
            }
            let _ = tokio::time::timeout(remaining.min(LONGEST_WAIT), changes.changed()).await;
        }
    }
}
