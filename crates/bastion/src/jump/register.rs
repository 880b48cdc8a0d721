//! The BastionConnections: one for each tunnel, so that any replica's can be listed and cut under RBAC.
//!
//! They are a view, and no tunnel waits for its record or ends because the API server is down. One that lasts less than
//! a second costs no write.
//!
//! A replica that is killed leaves its records behind. So each one that has any renews one of them every period, and
//! removes those of a replica that has been silent for several.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use parking_lot::Mutex;
use roadstead_api::bastion::{BastionConnection, BastionConnectionSpec};
use roadstead_runtime::{
    ApiError, Backoff, Connection, ObjectKey, Propagation, Raw, Resource, Scope, Shutdown, Subscriber, Watch, host_name,
};
use serde_json::json;
use tokio::sync::oneshot;

use super::Context;
use super::audit::Closure;
use super::dial::Target;
use super::login::Login;

const LISTED_AFTER: Duration = Duration::from_secs(1);
/// Longer in all than a broken watch takes to be noticed, which would look the same.
const SILENT_PERIODS: u32 = 8;
const DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct Register {
    hub: Connection,
    /// This process among the replicas.
    identity: String,
    records: Arc<Records>,
    watch: Watch,
    shutdown: Shutdown,
}

#[derive(Default)]
struct Records {
    /// Every replica's: who carries each, and when that one last renewed it.
    seen: Mutex<BTreeMap<ObjectKey, (String, Option<Timestamp>)>>,
    /// The tunnels that are open here.
    open: Mutex<HashMap<ObjectKey, Arc<Login>>>,
}

impl Subscriber for Records {
    fn apply(&self, object: &Raw) {
        let Ok(BastionConnection { metadata, spec, .. }) = object.parse() else { return };
        if metadata.deletion_timestamp.is_some() {
            return self.delete(object.key());
        }
        self.seen.lock().insert(object.key().clone(), (spec.jump_host, spec.renew_time.map(|time| time.0)));
    }

    fn delete(&self, key: &ObjectKey) {
        self.seen.lock().remove(key);
        if let Some(login) = self.open.lock().get(key) {
            login.end(Closure::Cut);
        }
    }
}

/// A tunnel's place in the register, until it is dropped.
pub(super) struct Listing {
    key: ObjectKey,
    records: Arc<Records>,
    _open: oneshot::Sender<()>,
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.records.open.lock().remove(&self.key);
    }
}

impl Register {
    pub fn start(Context { hub, watches, shutdown, .. }: &Context, period: Duration) -> Arc<Self> {
        let records = Arc::new(Records::default());
        let register = Arc::new(Self {
            hub: hub.background().with_deadline(DEADLINE),
            identity: format!("{}_{:08x}", host_name(), fastrand::u32(..)),
            watch: watches.subscribe(Scope::all(connections()), records.clone()),
            records,
            shutdown: shutdown.clone(),
        });
        shutdown.spawn_cancellable(register.clone().tend(period));
        register
    }

    pub fn list(self: &Arc<Self>, login: &Arc<Login>, Target { permit, node, address }: &Target) -> Listing {
        let (bastion, grant) = (&permit.bastion, &permit.grant);
        let key = ObjectKey::new(&bastion.namespace, format!("{}-{:08x}", bastion.name, fastrand::u32(..)));
        let spec = BastionConnectionSpec {
            bastion: bastion.name.clone(),
            created_by: grant.created_by.clone(),
            creator_verified: grant.creator_verified,
            reason: grant.reason.clone(),
            fingerprint: login.client.fingerprint.clone(),
            source: login.client.source.to_string(),
            cluster: grant.cluster.clone(),
            node: node.clone(),
            target: address.to_string(),
            open_time: Some(Time(Timestamp::now())),
            jump_host: self.identity.clone(),
            renew_time: None,
        };
        let (_open, closed) = oneshot::channel();
        self.records.open.lock().insert(key.clone(), login.clone());
        self.shutdown.spawn(self.clone().keep(key.clone(), spec, closed));
        Listing { key, records: self.records.clone(), _open }
    }

    /// Has the record exist for as long as its tunnel does. What a failure leaves behind, [`tend`](Self::tend) removes.
    async fn keep(self: Arc<Self>, key: ObjectKey, spec: BastionConnectionSpec, mut closed: oneshot::Receiver<()>) {
        let (mut pause, mut backoff) = (LISTED_AFTER, Backoff::new(LISTED_AFTER, Duration::from_secs(60)));
        loop {
            if tokio::time::timeout(pause, &mut closed).await.is_ok() {
                return;
            }
            match Box::pin(self.create(&key, &spec)).await {
                Err(error) if !error.is_already_exists() => tracing::debug!(%key, "cannot list a connection: {error}"),
                _ => break,
            }
            pause = backoff.next_delay();
        }
        let _ = closed.await;
        Box::pin(self.remove(&key)).await;
    }

    async fn create(&self, key: &ObjectKey, spec: &BastionConnectionSpec) -> Result<(), ApiError> {
        let metadata = ObjectMeta { name: Some(key.name.clone()), ..ObjectMeta::default() };
        let record = BastionConnection { metadata, spec: spec.clone(), ..BastionConnection::default() };
        self.watch.assume(&self.hub.create(&connections(), &key.namespace, record).await?);
        Ok(())
    }

    async fn remove(&self, key: &ObjectKey) {
        if let Err(error) = self.hub.delete(&connections(), key, None, Propagation::Background).await {
            tracing::debug!(%key, "cannot remove the record of a connection: {error}");
        }
    }

    async fn tend(self: Arc<Self>, period: Duration) {
        let mut silence = Silence::default();
        loop {
            tokio::time::sleep(period).await;
            if !self.watch.is_fresh() {
                silence = Silence::default();
                continue;
            }
            let seen = self.records.seen.lock().clone();
            let dead = silence.observe(seen.values());
            let mut is_renewed = false;
            for (key, (carrier, _)) in &seen {
                let (is_ours, is_open) = (*carrier == self.identity, self.records.open.lock().contains_key(key));
                if is_open && !is_renewed {
                    let patch = json!({"spec": {"renewTime": Time(Timestamp::now())}});
                    // It must not queue behind a thousand records that are being written.
                    let _ = self.hub.unlimited().merge_patch(&connections(), key, patch).await;
                    is_renewed = true;
                } else if !is_open && (is_ours || dead.contains(carrier)) {
                    self.remove(key).await;
                }
            }
        }
    }
}

fn connections() -> Resource {
    Resource::of::<BastionConnection>()
}

/// For each replica: its latest renewal, and for how many periods that has stood. No two clocks are compared.
#[derive(Default)]
struct Silence(HashMap<String, (Option<Timestamp>, u32)>);

impl Silence {
    /// Takes in the records as they are in this period, and returns the replicas that count as dead.
    fn observe<'a>(&mut self, records: impl Iterator<Item = &'a (String, Option<Timestamp>)>) -> Vec<String> {
        let before = std::mem::take(&mut self.0);
        for (carrier, renewed) in records {
            let (latest, _) = self.0.entry(carrier.clone()).or_default();
            *latest = (*latest).max(*renewed);
        }
        for (carrier, (latest, periods)) in &mut self.0 {
            *periods = before.get(carrier).filter(|(earlier, _)| earlier == latest).map_or(0, |(_, count)| count + 1);
        }
        self.0.iter().filter(|(_, (_, periods))| *periods >= SILENT_PERIODS).map(|(name, _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_is_dead_once_none_of_its_records_has_moved_for_long() {
        let mut silence = Silence::default();
        for period in 0..=SILENT_PERIODS {
            let now = Timestamp::from_second(period.into()).ok();
            let records = [("alive", None), ("alive", now), ("dead", Some(Timestamp::MAX))];
            let dead = silence.observe(records.map(|(carrier, renewed)| (carrier.to_owned(), renewed)).iter());
            assert_eq!(dead, if period == SILENT_PERIODS { vec!["dead"] } else { vec![] });
        }
    }
}
