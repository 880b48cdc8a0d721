//! Offloaded pods, what followed them, and the virtual nodes.
//!
//! A proxy cannot outlive its virtual node. One that has an owner is made again in the hub, so its delegate is stopped
//! first. Nobody would make a bare pod again, so its delegate is handed over to its target, and runs on. Until
//! that is done its proxy stays, since a delegate with no proxy is taken for a stray.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use roadstead_api::admiralty::PodChaperon;
use roadstead_api::admiralty::keys::{
    HAS_FINALIZER_LABEL, PARENT_CLUSTER_LABEL, PARENT_UID_LABEL, PREFIX, PROVIDER, PROVIDER_KEY, PROXY_SCHEDULER,
};
use roadstead_fleet::follow::References;
use roadstead_offload::follow::undo;
use roadstead_offload::host::ADMIRALTY_LEASE;
use roadstead_offload::target::OWN_LABELS_ANNOTATION as NODE_MARK;
use roadstead_runtime::{ObjectKey, Propagation, Resource, Rights, Scope};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cleaner::{Change, Cleaner, Step, has_annotation, is_deleting, items, key_of, label, text};
use super::finalizers::{is_held, strip};
use crate::output;

const POLL: Duration = Duration::from_millis(500);

/// What becomes of a proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    /// Its delegate is stopped, and then it is deleted.
    Stops,
    /// Its delegate runs on, and it is deleted.
    RunsOn,
    /// It has finished, or is a bare pod that has not begun. It stays, with no delegate.
    Stays,
}

/// What the hub has sent to its targets.
pub(super) struct Offloaded {
    cluster_name: String,
    /// How long delegates have to stop.
    patience: Duration,
    /// By the proxy's UID.
    fates: HashMap<String, Fate>,
    /// The UIDs of the objects that may have copies.
    originals: HashSet<String>,
    /// The Secrets among them. A target's Secrets may not be listed, so their copies are asked for by name.
    secrets: Vec<ObjectKey>,
    /// The UIDs of the proxies whose delegates this run has dealt with.
    settled: RefCell<HashSet<String>>,
}

pub(super) fn rights() -> Rights {
    let rights = Rights::new()
        .allow_named(&Resource::LEASES, ADMIRALTY_LEASE, &["list"])
        .allow(&Resource::PODS, &["get", "list", "update", "patch", "delete"])
        .allow(&Resource::of::<PodChaperon>(), &["get", "list", "update", "delete"])
        .allow(&Resource::NODES, &["list", "delete"])
        .allow(&Resource::of::<EndpointSlice>(), &["list", "delete"]);
    undo::kinds().iter().fold(rights, |rights, kind| rights.allow(kind, &["get", "list", "patch"]))
}

impl Offloaded {
    /// `None` where Admiralty runs, whose objects bear the same marks.
    pub async fn survey(hub: &Cleaner<'_>, cluster_name: &str, patience: Duration) -> Result<Option<Self>> {
        let leases = Scope::all(Resource::LEASES).with_fields(format!("metadata.name={ADMIRALTY_LEASE}"));
        if admiralty_runs(&hub.list(&leases).await?, &hub.list(&virtual_nodes()).await?, Timestamp::now()) {
            output::warn("Admiralty runs in the hub, so offloaded pods, their copies and virtual nodes are left to it");
            return Ok(None);
        }
        let uid = |object: &Value| text(&object["metadata"]["uid"]).to_owned();
        let fates = hub.list(&proxies()).await?.iter().map(|proxy| (uid(proxy), fate(proxy))).collect();
        let (mut originals, mut secrets) = (HashSet::new(), Vec::new());
        for kind in undo::kinds() {
            let marked = hub.list(&marked(kind.clone()).metadata_only()).await?;
            originals.extend(marked.iter().map(uid));
            secrets.extend(marked.iter().filter(|_| kind == Resource::SECRETS).map(key_of));
        }
        Ok(Some(Self {
            cluster_name: cluster_name.to_owned(),
            patience,
            fates,
            originals,
            secrets,
            settled: RefCell::default(),
        }))
    }

    /// Takes this hub's delegates and copies out of one cluster, or out of the one namespace that a Target serves.
    pub async fn withdraw(&self, cluster: &Cleaner<'_>, namespace: Option<&str>) -> Result<()> {
        let scope = |kind| Scope { namespace: namespace.map(str::to_owned), ..Scope::all(kind) };
        let children = |kind| scope(kind).with_labels(PARENT_CLUSTER_LABEL);
        let (pods, chaperons) = (children(Resource::PODS), children(Resource::of::<PodChaperon>()));
        let delegates = async || -> Result<[Vec<Value>; 2]> {
            let mut found =
                [cluster.list(&pods).await?, cluster.list_if_allowed(&chaperons).await?.unwrap_or_default()];
            found.iter_mut().for_each(|found| found.retain(|delegate| self.fate_of(delegate).is_some()));
            Ok(found)
        };
        let [as_pods, as_chaperons] = delegates().await?;

        // Copies come first, since only the delegates that are not handed over yet say which are needed.
        if !cluster.is_hub() {
            let running_on = as_pods.iter().chain(&as_chaperons).filter(|it| self.fate_of(it) == Some(Fate::RunsOn));
            let needed: BTreeSet<_> = running_on.flat_map(needs).collect();
            for kind in undo::kinds() {
                let copies = self.copies(cluster, &children(kind.clone())).await?;
                let is_needed = |copy: &Value| needed.contains(&(kind.kind.to_string(), key_of(copy)));
                cluster.change(&kind, &copies, |copy| self.dispose_of_copy(copy, is_needed(copy))).await;
            }
        }
        cluster.change(&pods.resource, &as_pods, |pod| self.dispose_of(pod, Propagation::Background)).await;
        // In the foreground, so that a chaperon lasts as long as its pod.
        cluster.change(&chaperons.resource, &as_chaperons, |it| self.dispose_of(it, Propagation::Foreground)).await;
        if !cluster.has_failed() {
            let parents = as_pods.iter().chain(&as_chaperons).filter_map(|it| label(it, PARENT_UID_LABEL));
            self.settled.borrow_mut().extend(parents.map(str::to_owned));
        }

        let start = Instant::now();
        while !cluster.is_dry() {
            let left = delegates().await?.iter().flatten().filter(|delegate| is_deleting(delegate)).count();
            if left == 0 {
                break;
            } else if start.elapsed() >= self.patience {
                let place = cluster.whereabouts();
                output::warn(format_args!(
                    "offloaded pods{place} are still stopping as their successors start: {left}"
                ));
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Undoes offloading in the hub. `is_complete` says whether every target was cleaned.
    pub async fn bring_home(&self, hub: &Cleaner<'_>, hub_id: &str, is_complete: bool) {
        for kind in undo::kinds() {
            let scope = Scope { metadata_only: kind != Resource::SERVICES, ..marked(kind.clone()) };
            // A later run knows only by this label which Secrets to ask a target for.
            let keeps_label = kind == Resource::SECRETS && !is_complete;
            hub.clean(&scope, |original| restore(&kind, original, keeps_label)).await;
        }
        let mirrors = Scope::all(Resource::of::<EndpointSlice>()).with_labels(undo::mirrors(hub_id));
        hub.clean(&mirrors.metadata_only(), |_| Some(Step::DELETE)).await;

        let pods = hub.tolerate(hub.list(&proxies()).await).unwrap_or_default();
        hub.change(&Resource::PODS, &pods, |proxy| strip(proxy, |name| name.starts_with(PREFIX))).await;
        let delete = || Step { change: Change::DeleteNow, says: "Deleted the proxy" };
        let (kept, others): (Vec<_>, Vec<_>) = pods.into_iter().partition(|it| !is_complete && self.is_awaited(it));
        hub.change(&Resource::PODS, &others, |proxy| (fate(proxy) != Fate::Stays).then(delete)).await;
        hub.change(&Resource::PODS, &kept, shield).await;
        for key in kept.iter().map(key_of) {
            output::warn(format_args!(
                "the bare pod `{key}` and its virtual node stay until its target is cleaned; if you delete the pod, \
                 the next run stops it there"
            ));
        }
        // A node's Lease is its dependent.
        let is_needed = |node: &Value| kept.iter().any(|proxy| proxy["spec"]["nodeName"] == node["metadata"]["name"]);
        let decide = |node: &Value| (has_annotation(node, NODE_MARK) && !is_needed(node)).then_some(Step::DELETE);
        hub.clean(&virtual_nodes(), decide).await;
    }

    /// Whether a proxy's delegate is to run on, and has not been handed over.
    fn is_awaited(&self, proxy: &Value) -> bool {
        fate(proxy) == Fate::RunsOn && !self.settled.borrow().contains(text(&proxy["metadata"]["uid"]))
    }

    async fn copies(&self, cluster: &Cleaner<'_>, scope: &Scope) -> Result<Vec<Value>> {
        let listed = cluster.list_if_allowed(scope).await?;
        if listed.is_some() || scope.resource != Resource::SECRETS {
            return Ok(listed.unwrap_or_default());
        }
        let mut copies = Vec::new();
        for key in self.secrets.iter().filter(|key| scope.namespace.as_ref().is_none_or(|it| *it == key.namespace)) {
            match cluster.connection.get_opt(&Resource::SECRETS, key).await {
                Err(error) if error.is_forbidden() => {}
                found => copies.extend(found?.map(|copy| copy.parse::<Value>()).transpose()?),
            }
        }
        Ok(copies)
    }

    /// The fate of a delegate's proxy, or `None` if it is not this hub's delegate. One whose proxy is gone is stopped.
    fn fate_of(&self, delegate: &Value) -> Option<Fate> {
        let is_chaperoned =
            items(&delegate["metadata"]["ownerReferences"]).iter().any(|it| it["kind"] == "PodChaperon");
        let source = label(delegate, PARENT_CLUSTER_LABEL).filter(|_| !is_chaperoned)?;
        let known = label(delegate, PARENT_UID_LABEL).and_then(|uid| self.fates.get(uid)).copied();
        known.or((source == self.cluster_name).then_some(Fate::Stops))
    }

    fn dispose_of(&self, delegate: &Value, propagation: Propagation) -> Option<Step> {
        match self.fate_of(delegate).filter(|_| !is_deleting(delegate))? {
            Fate::RunsOn => Some(hand_over(delegate, "Left running")),
            Fate::Stops | Fate::Stays => {
                Some(Step { change: Change::Delete(propagation), says: "Deleted the delegate" })
            }
        }
    }

    fn dispose_of_copy(&self, copy: &Value, is_needed: bool) -> Option<Step> {
        let is_ours = label(copy, PARENT_CLUSTER_LABEL)? == self.cluster_name
            || label(copy, PARENT_UID_LABEL).is_some_and(|uid| self.originals.contains(uid));
        let delete = Step { says: "Deleted the copy of", ..Step::DELETE };
        (is_ours && !is_deleting(copy)).then(|| if is_needed { hand_over(copy, "Left the copy of") } else { delete })
    }
}

fn proxies() -> Scope {
    Scope::all(Resource::PODS).with_fields(format!("spec.schedulerName={PROXY_SCHEDULER}"))
}

fn virtual_nodes() -> Scope {
    Scope::all(Resource::NODES).with_labels(format!("{PROVIDER_KEY}={PROVIDER}")).metadata_only()
}

fn marked(kind: Resource) -> Scope {
    Scope::all(kind).with_labels(HAS_FINALIZER_LABEL)
}

/// Without leader election, its virtual nodes are the only sign of it. Roadstead makes none while they are there.
fn admiralty_runs(leases: &[Value], virtual_nodes: &[Value], now: Timestamp) -> bool {
    leases.iter().any(|lease| is_held(lease, now))
        || (!virtual_nodes.is_empty() && !virtual_nodes.iter().any(|node| has_annotation(node, NODE_MARK)))
}

fn fate(proxy: &Value) -> Fate {
    let has_owner = items(&proxy["metadata"]["ownerReferences"]).iter().any(|owner| owner["controller"] == true);
    match text(&proxy["status"]["phase"]) {
        _ if is_deleting(proxy) => Fate::Stops,
        "Succeeded" | "Failed" => Fate::Stays,
        _ if has_owner => Fate::Stops,
        _ if proxy["spec"]["nodeName"].is_string() => Fate::RunsOn,
        _ => Fate::Stays,
    }
}

/// Keeps a proxy from being evicted once its virtual node falls silent.
fn shield(proxy: &Value) -> Option<Step> {
    let before = items(&proxy["spec"]["tolerations"]);
    let mut tolerations = before.to_vec();
    for toleration in tolerations.iter_mut().filter_map(Value::as_object_mut) {
        toleration.remove("tolerationSeconds");
    }
    let change = Change::Patch(json!({"spec": {"tolerations": tolerations}}));
    (tolerations != before).then_some(Step { change, says: "Kept the proxy" })
}

/// The ConfigMaps and Secrets that a delegate uses, by kind and key.
fn needs(delegate: &Value) -> Vec<(String, ObjectKey)> {
    let (references, namespace) = (References::of_pod_specs([&delegate["spec"]]), key_of(delegate).namespace);
    references.names().map(|(kind, name)| (kind.to_string(), ObjectKey::new(&namespace, name))).collect()
}

/// Without the name of its source it is the target's own, which neither a second run nor a reinstall sweeps away.
fn hand_over(child: &Value, says: &'static str) -> Step {
    let mut child = child.clone();
    if let Some(Value::Object(labels)) = child.pointer_mut("/metadata/labels") {
        labels.remove(PARENT_CLUSTER_LABEL);
    }
    Step { change: Change::Replace(child), says }
}

fn restore(kind: &Resource, original: &Value, keeps_label: bool) -> Option<Step> {
    if keeps_label {
        return strip(original, |name| name.starts_with(PREFIX));
    }
    Some(Step { change: Change::Patch(undo::patch(kind, original)?), says: "Restored" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_pod_that_has_begun_runs_on() {
        let (owned, deleted) = (json!({"ownerReferences": [{"controller": true}]}), json!({"deletionTimestamp": "t"}));
        for (metadata, node, phase, expected) in [
            (&owned, Some("east"), "Running", Fate::Stops),
            (&owned, None, "Pending", Fate::Stops),
            (&owned, Some("east"), "Succeeded", Fate::Stays),
            (&deleted, Some("east"), "Running", Fate::Stops),
            (&Value::Null, Some("east"), "Running", Fate::RunsOn),
            (&Value::Null, Some("east"), "Failed", Fate::Stays),
            (&Value::Null, None, "Pending", Fate::Stays),
        ] {
            let proxy = json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": phase}});
            assert_eq!(fate(&proxy), expected, "{proxy}");
        }
    }

    #[test]
    fn what_another_source_made_in_a_target_is_left_alone() {
        let offloaded = Offloaded {
            cluster_name: "hub".to_owned(),
            patience: Duration::ZERO,
            fates: [("owned".to_owned(), Fate::Stops), ("bare".to_owned(), Fate::RunsOn)].into(),
            originals: ["original".to_owned()].into(),
            secrets: Vec::new(),
            settled: RefCell::default(),
        };
        let child = |source: Option<&str>, parent: &str| {
            let labels = json!({PARENT_CLUSTER_LABEL: source, PARENT_UID_LABEL: parent});
            json!({"metadata": {"labels": labels}})
        };
        let says = |step: Option<Step>| step.map_or("", |step| step.says);
        for (case, source, parent, as_delegate, as_copy) in [
            ("a stray", Some("hub"), "gone", "Deleted the delegate", "Deleted the copy of"),
            ("a delegate under another name", Some("renamed"), "owned", "Deleted the delegate", ""),
            ("a copy from a source with no name", Some(""), "original", "", "Deleted the copy of"),
            ("a bare pod's", Some(""), "bare", "Left running", ""),
            ("another source's", Some("other"), "theirs", "", ""),
            ("handed over", None, "original", "", ""),
        ] {
            let child = child(source, parent);
            assert_eq!(says(offloaded.dispose_of(&child, Propagation::Background)), as_delegate, "{case}");
            assert_eq!(says(offloaded.dispose_of_copy(&child, false)), as_copy, "{case}");
        }
        let mut chaperoned = child(Some("hub"), "owned");
        chaperoned["metadata"]["ownerReferences"] = json!([{"kind": "PodChaperon"}]);
        assert_eq!(offloaded.fate_of(&chaperoned), None, "it goes with its chaperon");

        let proxy = json!({"metadata": {"uid": "bare"}, "spec": {"nodeName": "east"}});
        assert!(offloaded.is_awaited(&proxy), "its target was not reached");
        offloaded.settled.borrow_mut().insert("bare".to_owned());
        assert!(!offloaded.is_awaited(&proxy));
    }

    #[test]
    fn a_proxy_that_is_kept_tolerates_its_node_for_ever() {
        let lasting = json!({"spec": {"tolerations": [{"key": "a"}]}});
        let step = shield(&json!({"spec": {"tolerations": [{"key": "a", "tolerationSeconds": 300}]}}));
        assert_eq!(shield(&lasting), None);
        assert_eq!(step.map(|step| step.change), Some(Change::Patch(lasting)));
    }

    #[test]
    fn admiralty_is_known_by_its_lease_or_by_having_the_only_virtual_nodes() {
        let held = json!({"spec": {"holderIdentity": "a", "renewTime": Timestamp::UNIX_EPOCH}});
        let (ours, theirs) = (json!({"metadata": {"annotations": {NODE_MARK: ""}}}), json!({}));
        for (leases, nodes, expected) in [
            (vec![], vec![], false),
            (vec![], vec![ours.clone(), theirs.clone()], false),
            (vec![], vec![theirs], true),
            (vec![held], vec![ours], true),
        ] {
            assert_eq!(admiralty_runs(&leases, &nodes, Timestamp::UNIX_EPOCH), expected, "{leases:?} {nodes:?}");
        }
    }
}
