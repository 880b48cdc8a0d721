//! What the leader writes for each target: its virtual node and lease, its condition, and its withdrawal.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::admiralty::{self, ClusterTarget};
use roadstead_api::names::WITHDRAW_FINALIZER;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Propagation, Resource};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::node::{self, Readiness};
use super::{Origin, Outpost, Protocol, Target};
use crate::Offload;
use crate::labels::pattern;
use crate::proxy::status::{condition, patch, time};

/// The namespace of nodes' leases.
pub(crate) const NODE_LEASES: &str = "kube-node-lease";

/// These three are a kubelet's.
const LEASE_SECONDS: u32 = 40;
const RENEWAL: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(60);
/// Nothing says when the last pod has left a target, so it is asked.
const LEAVING_POLL: Duration = Duration::from_millis(500);

pub(crate) struct Keeper {
    offload: Arc<Offload>,
    notes: Mutex<HashMap<String, Notes>>,
}

/// What was last written for one target.
#[derive(Default)]
struct Notes {
    /// The UID of the node whose lease was renewed, and when.
    lease: Option<(Value, Instant)>,
    status: Option<(Value, Instant)>,
    /// Admiralty's own definitions drop a Target's status, so the object cannot say whether it was written.
    reported: Option<(Option<String>, Option<i64>, Readiness)>,
    withdrawing_since: Option<Instant>,
    is_withdrawn: bool,
}

impl Keeper {
    pub(crate) fn new(offload: Arc<Offload>) -> Self {
        Self { offload, notes: Mutex::default() }
    }

    pub(crate) async fn turn(self: Arc<Self>, node: String) -> Result<Option<Duration>> {
        let mut notes = self.notes.lock().remove(&node).unwrap_or_default();
        let Some(target) = self.offload.context.targets.get(&node) else {
            return self.remove_node(&node).await.map(|()| None);
        };
        let outcome = self.keep(&target, &mut notes).await;
        self.notes.lock().insert(node, notes);
        outcome.with_context(|| format!("cannot keep the virtual node `{}`", target.node))
    }

    async fn keep(&self, target: &Target, notes: &mut Notes) -> Result<Option<Duration>> {
        let outpost = self.offload.outpost(&target.node);
        notes.withdrawing_since.take_if(|_| !target.is_leaving);
        notes.is_withdrawn =
            target.is_leaving && (notes.is_withdrawn || self.withdraw(target, outpost.as_deref(), notes).await?);
        if notes.is_withdrawn {
            self.remove_node(&target.node).await?;
            self.guard(target, false).await?;
            return Ok(None);
        }
        // First, so that nothing which fails below lets the node go stale.
        self.renew_lease(&target.node, notes).await?;
        // A restart must not make every target look lost for a moment.
        if !target.is_connecting() {
            let readiness = readiness(target, outpost.as_deref());
            if target.link.is_some() && !target.is_leaving {
                self.guard(target, true).await?;
            }
            self.write_node(target, outpost.as_deref(), &readiness, notes).await?;
            self.report(target, readiness, notes).await?;
        }
        for (key, pod) in outpost.iter().flat_map(|outpost| outpost.squatters.objects()) {
            // Such as a DaemonSet's. It never ran, and no kubelet will confirm that it has stopped.
            if pod["metadata"]["deletionGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > 0) {
                self.hub().delete_now(&Resource::PODS, &key, pod["metadata"]["uid"].as_str()).await?;
            }
        }
        let renewal = notes.lease.as_ref().map_or(RENEWAL, |(_, at)| RENEWAL.saturating_sub(at.elapsed()));
        Ok(Some(if target.is_leaving { LEAVING_POLL } else { renewal }))
    }

    /// A burst of pods must not hold up a heartbeat.
    fn hub(&self) -> Connection {
        self.offload.context.hub().unlimited()
    }

    fn node(&self, name: &str) -> Option<Arc<Value>> {
        self.offload.catalog.nodes.get(&ObjectKey::cluster(name))
    }

    async fn write_node(
        &self,
        target: &Target,
        outpost: Option<&Outpost>,
        readiness: &Readiness,
        notes: &mut Notes,
    ) -> Result<(), ApiError> {
        let (present, key, now) = (self.node(&target.node), ObjectKey::cluster(&target.node), Timestamp::now());
        if present.is_none() && (target.outage.is_some() || target.is_leaving) && !self.has_proxies(target) {
            return Ok(());
        }
        let (before, summary) = (present.as_deref().unwrap_or(&Value::Null), outpost.and_then(Outpost::summary));
        let mut node = node::labelled(before, &target.node, &target.settings, summary.as_ref());
        if let Some(mut patch) = present.as_ref().and_then(|_| patch(before, &node)) {
            patch["metadata"]["resourceVersion"] = before["metadata"]["resourceVersion"].clone();
            // The change brings another turn, for the status.
            self.offload.catalog.assume_node(&self.hub().merge_patch(&Resource::NODES, &key, patch).await?);
            return Ok(());
        }

        let kubelet = *self.offload.context.kubelet_address.borrow();
        let status = node::status(&before["status"], readiness, summary.as_ref(), kubelet, now);
        // The node controller overwrites the condition of a node whose lease ran out.
        let is_current = condition(&before["status"], "Ready")["reason"] == readiness.reason
            && notes.status.as_ref().is_some_and(|(written, at)| *written == status && at.elapsed() < HEARTBEAT);
        if !is_current {
            node["status"] = status.clone();
            node["status"]["conditions"][0]["lastHeartbeatTime"] = time(now);
            let written = match present {
                Some(_) => self.hub().replace_status(&Resource::NODES, &key, node).await?,
                None => self.hub().create(&Resource::NODES, "", node).await?,
            };
            notes.status = Some((status, Instant::now()));
            self.offload.catalog.assume_node(&written);
        }
        Ok(())
    }

    async fn renew_lease(&self, name: &str, notes: &mut Notes) -> Result<(), ApiError> {
        let Some(uid) = self.node(name).map(|node| node["metadata"]["uid"].clone()) else {
            notes.lease = None;
            return Ok(());
        };
        if notes.lease.as_ref().is_some_and(|(owner, at)| *owner == uid && at.elapsed() < RENEWAL) {
            return Ok(());
        }
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
        let renewed = format!("{:.6}", Timestamp::now());
        let lease = json!({
            "apiVersion": Resource::LEASES.api_version(),
            "kind": Resource::LEASES.kind,
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": renewed},
        });
        self.hub().apply(&Resource::LEASES, &ObjectKey::new(NODE_LEASES, name), lease).await?;
        notes.lease = Some((uid, Instant::now()));
        Ok(())
    }

    async fn remove_node(&self, name: &str) -> Result<()> {
        if let Some(node) = self.node(name) {
            let (hub, uid) = (self.hub(), node["metadata"]["uid"].as_str());
            hub.delete(&Resource::LEASES, &ObjectKey::new(NODE_LEASES, name), None, Propagation::Background).await?;
            hub.delete(&Resource::NODES, &ObjectKey::cluster(name), uid, Propagation::Background).await?;
        }
        Ok(())
    }

    /// The Target or ClusterTarget behind a target.
    fn object<'a>(&self, target: &'a Target) -> Option<(Resource, &'a ObjectKey, Arc<ClusterTarget>)> {
        let (kind, key) = match &target.settings.origin {
            Origin::Target(key) => (Resource::of::<admiralty::Target>(), key),
            Origin::ClusterTarget(key) => (Resource::of::<ClusterTarget>(), key),
            Origin::Member(_) | Origin::File => return None,
        };
        Some((kind, key, self.offload.catalog.objects.get(key)?))
    }

    /// Puts the finalizer on a target's object, or takes it off.
    async fn guard(&self, target: &Target, is_wanted: bool) -> Result<(), ApiError> {
        let Some((kind, key, object)) = self.object(target) else { return Ok(()) };
        let mut finalizers = object.metadata.finalizers.clone().unwrap_or_default();
        let is_guarded = finalizers.extract_if(.., |name| name == WITHDRAW_FINALIZER).count() > 0;
        if is_guarded != is_wanted && is_wanted == object.metadata.deletion_timestamp.is_none() {
            finalizers.extend(is_wanted.then(|| WITHDRAW_FINALIZER.to_owned()));
            let metadata = json!({"resourceVersion": object.metadata.resource_version, "finalizers": finalizers});
            match self.hub().merge_patch(&kind, key, json!({"metadata": metadata})).await {
                Ok(written) if is_wanted => self.offload.catalog.assume_object(&written),
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn report(&self, target: &Target, readiness: Readiness, notes: &mut Notes) -> Result<(), ApiError> {
        let Some((kind, key, object)) = self.object(target) else { return Ok(()) };
        let (before, generation) = (json!(object.status), object.metadata.generation);
        let mut ready = readiness.condition(&before, Timestamp::now());
        ready["observedGeneration"] = json!(generation);
        let status = json!({"conditions": [ready], "node": target.node});
        let report = Some((object.metadata.uid.clone(), generation, readiness));
        if status != before && notes.reported != report {
            match self.hub().merge_patch_status(&kind, key, json!({"status": status})).await {
                Err(error) if error.is_not_found() => {}
                written => self.offload.catalog.assume_object(&written?),
            }
        }
        notes.reported = report;
        Ok(())
    }

    fn has_proxies(&self, target: &Target) -> bool {
        self.offload.context.proxies.all().iter().any(|proxy| proxy.needs(&target.node))
    }

    /// Says whether a leaving target may now be forgotten. Its proxies see to their own deletion.
    async fn withdraw(&self, target: &Target, outpost: Option<&Outpost>, notes: &mut Notes) -> Result<bool> {
        let patience = self.offload.context.options.failover_after;
        let Some(outpost) = outpost.filter(|outpost| outpost.is_fresh()) else {
            // A member waits to be reached, or to be removed by force.
            let waited = notes.withdrawing_since.get_or_insert_with(Instant::now).elapsed();
            let is_abandoned = !matches!(target.settings.origin, Origin::Member(_))
                && !target.is_connecting()
                && (target.link.is_none() || waited >= patience);
            if is_abandoned && self.node(&target.node).is_some() {
                tracing::warn!(
                    node = target.node,
                    "a deleted target does not answer, and keeps what this hub made there"
                );
            }
            return Ok(is_abandoned);
        };
        if self.has_proxies(target) || outpost.has_delegates() {
            notes.withdrawing_since = None;
            return Ok(false);
        }
        let waited = notes.withdrawing_since.get_or_insert_with(Instant::now).elapsed();
        match outpost.call(self.offload.follower.withdraw(target)).await {
            Err(error) if waited < patience => return Err(error),
            Err(error) => tracing::warn!(node = target.node, "a deleted target keeps some copies: {error:#}"),
            Ok(()) => {}
        }
        Ok(true)
    }
}

fn readiness(target: &Target, outpost: Option<&Outpost>) -> Readiness {
    let unready = |reason, message| Readiness { is_ready: false, reason, message };
    let Some(link) = target.reachable() else {
        let outage = target.outage.as_ref();
        return outage.map_or(unready("Unreachable", String::new()), |it| unready(it.reason, it.message.clone()));
    };
    if target.is_leaving {
        return unready("Leaving", "Its pods are being withdrawn".to_owned());
    }
    if let Some((cause, _)) = outpost.and_then(Outpost::failure) {
        return unready("Unwatchable", format!("Its delegates cannot be watched: {cause}"));
    }
    let mut message = match link.protocol {
        Protocol::Direct => "It answers, and takes pods directly".to_owned(),
        Protocol::Chaperon => "It answers, and takes pods through PodChaperons".to_owned(),
    };
    if let Some(Err(error)) = target.settings.excluded_labels.as_deref().map(pattern) {
        message += &format!(". `spec.excludedLabelsRegexp` is ignored: {error}");
    }
    Readiness { is_ready: true, reason: "Connected", message }
}
