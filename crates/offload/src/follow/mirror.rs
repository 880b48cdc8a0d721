//! Services across clusters with no mesh: each cluster gets mirrors of the EndpointSlices that the others make.
//!
//! Kubernetes makes a *native* slice for a Service from the pods of its own cluster, and gives it the Service's labels.
//! Only natives are mirrored, so nothing goes round in a circle. A mirror belongs to the Service beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roadstead_api::names::HUB_LABEL;
use roadstead_planner::Labels;
use roadstead_runtime::{ApiError, Connection, LeaderQueue, ObjectKey, Propagation, Resource, Scope, Urgency, Watches};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Task;
use crate::Context;
use crate::document::controller;
use crate::names::{LONGEST_NAME, with_hash};
use crate::watched::Watched;

pub(super) const SLICES: Resource = Resource::namespaced("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice");

const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub(super) const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
const KUBERNETES: &str = "endpointslice-controller.k8s.io";
pub(super) const ROADSTEAD: &str = "offload.roadstead.dev";
/// On a mirror: the virtual node of the target that has its native, or `hub`.
const ORIGIN_ANNOTATION: &str = "roadstead.dev/mirror-of";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Slice {
    metadata: Metadata,
    address_type: String,
    ports: Value,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    labels: Labels,
    annotations: Labels,
    owner_references: Vec<Value>,
}

/// Nodes, zones and pods mean nothing in another cluster, and are not written.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    addresses: Vec<String>,
    conditions: Value,
    hostname: Option<String>,
    #[serde(skip_serializing)]
    node_name: Option<String>,
}

impl Slice {
    fn belongs_to(&self, service_uid: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner["uid"] == service_uid)
    }
}

/// The slices of one cluster that take part.
pub(super) struct Slices {
    natives: Watched<Slice>,
    mirrors: Watched<Slice>,
}

/// One cluster's share of a namespace's mirrored Services.
#[derive(Default)]
pub(super) struct Share {
    /// The virtual node of its target, or `hub`.
    pub name: String,
    /// The UID there of each Service, by name.
    pub services: BTreeMap<String, String>,
    pub natives: Vec<Arc<Slice>>,
}

/// What every cluster has in one namespace.
#[derive(Default)]
pub(super) struct Survey {
    pub shares: Vec<Share>,
    /// The clusters that have not been heard yet. Their mirrors stay as they are, so that a restart drops no traffic.
    pub unheard: BTreeSet<String>,
    /// The virtual nodes of other clusters. A mixed Service has endpoints on them, which those clusters report better.
    pub remote_nodes: BTreeSet<String>,
}

impl Survey {
    /// The mirrors that the cluster of `here` should have, by name.
    fn mirrors(&self, here: &Share, hub_id: &str) -> BTreeMap<String, Value> {
        let mut mirrors = BTreeMap::new();
        for (service, uid) in &here.services {
            for there in &self.shares {
                // The same UID is the same cluster, perhaps through another target.
                let Some(its_uid) = there.services.get(service).filter(|its_uid| *its_uid != uid) else { continue };
                for native in there.natives.iter().filter(|native| native.belongs_to(its_uid)) {
                    let is_there =
                        |it: &&Endpoint| !it.node_name.as_ref().is_some_and(|it| self.remote_nodes.contains(it));
                    let endpoints = Vec::from_iter(native.endpoints.iter().flatten().filter(is_there));
                    if endpoints.is_empty() {
                        continue;
                    }
                    let name = with_hash(service, &native.metadata.uid, LONGEST_NAME);
                    let metadata = json!({
                        "name": name,
                        "labels": {SERVICE_LABEL: service, MANAGER_LABEL: ROADSTEAD, HUB_LABEL: hub_id},
                        "annotations": {ORIGIN_ANNOTATION: there.name},
                        "ownerReferences": [controller(&Resource::SERVICES, service, uid)],
                    });
                    let (address_type, ports) = (&native.address_type, &native.ports);
                    let mirror = json!({"metadata": metadata, "addressType": address_type, "ports": ports, "endpoints": endpoints});
                    mirrors.entry(name).or_insert(mirror);
                }
            }
        }
        mirrors
    }
}

impl Slices {
    /// Watches the natives of the Services that `selector` finds, and this hub's mirrors.
    pub fn watch(
        context: &Context,
        watches: &Watches,
        namespace: Option<&str>,
        selector: &str,
        tasks: &LeaderQueue<Task>,
    ) -> Self {
        let start = |labels: String| {
            let (scope, tasks) =
                (Scope { namespace: namespace.map(str::to_owned), ..Scope::all(SLICES) }, tasks.clone());
            let on_change = move |key: &ObjectKey| tasks.add(Task::Endpoints(key.namespace.clone()), Urgency::Urgent);
            Watched::start(watches, scope.with_labels(labels), on_change)
        };
        Self {
            natives: start(format!("{MANAGER_LABEL}={KUBERNETES},{selector}")),
            mirrors: start(format!("{MANAGER_LABEL}={ROADSTEAD},{HUB_LABEL}={}", context.fleet.hub_id())),
        }
    }

    pub fn is_synced(&self) -> bool {
        self.natives.watch.is_synced() && self.mirrors.watch.is_synced()
    }

    /// Whether they could never be listed, as under the role that Admiralty gives its sources.
    pub fn are_unreadable(&self) -> bool {
        // A list's slices wake their tasks before it ends and clears the failure, and nothing wakes them afterwards.
        !self.is_synced() && self.natives.watch.failure().is_some() && self.natives.store.objects().is_empty()
    }

    pub fn natives(&self, namespace: &str) -> Vec<Arc<Slice>> {
        self.natives.store.in_namespace(namespace).into_iter().map(|(_, slice)| slice).collect()
    }

    /// Gives the cluster that `survey` calls `name` its mirrors. One that fails does not hold up the others.
    pub async fn update(
        &self,
        connection: &Connection,
        namespace: &str,
        (survey, name): (&Survey, &str),
        hub_id: &str,
    ) -> Result<(), ApiError> {
        let Some(here) = survey.shares.iter().find(|share| share.name == name) else { return Ok(()) };
        let wanted = survey.mirrors(here, hub_id);
        let mut outcome = Ok(());
        for (name, mirror) in &wanted {
            let key = ObjectKey::new(namespace, name);
            let written = match self.mirrors.store.get(&key) {
                Some(present) if is_current(&present, mirror) => continue,
                Some(_) => connection.replace(&SLICES, &key, mirror).await,
                None => connection.create(&SLICES, namespace, mirror).await,
            };
            outcome = outcome.and(written.map(|written| self.mirrors.watch.assume(&written)));
        }
        for (key, present) in self.mirrors.store.in_namespace(namespace) {
            let origin = present.metadata.annotations.get(ORIGIN_ANNOTATION);
            if !wanted.contains_key(&key.name) && !origin.is_some_and(|origin| survey.unheard.contains(origin)) {
                let uid = Some(present.metadata.uid.as_str());
                outcome = outcome.and(connection.delete(&SLICES, &key, uid, Propagation::Background).await);
            }
        }
        outcome
    }
}

fn is_current(present: &Slice, wanted: &Value) -> bool {
    json!(present.endpoints) == wanted["endpoints"]
        && present.ports == wanted["ports"]
        && json!(present.metadata.owner_references) == wanted["metadata"]["ownerReferences"]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cluster whose Service `web` has the UID `uid`, and one native with an address on each of `nodes`.
    fn share(name: &str, uid: &str, nodes: &[&str]) -> Share {
        let endpoint = |node: &&str| json!({"addresses": [format!("{uid}.{node}")], "nodeName": node, "zone": "z"});
        let metadata = json!({"uid": format!("slice-{uid}"), "ownerReferences": [{"uid": uid}]});
        let native = json!({"metadata": metadata, "endpoints": Vec::from_iter(nodes.iter().map(endpoint))});
        let natives = vec![Arc::new(serde_json::from_value(native).unwrap())];
        Share { name: name.to_owned(), services: [("web".to_owned(), uid.to_owned())].into(), natives }
    }

    #[test]
    fn each_cluster_gets_the_endpoints_of_every_other_once() {
        let survey = Survey {
            shares: vec![
                share("hub", "h", &["real", "east"]),
                share("east", "e", &["1"]),
                share("east-again", "e", &["1"]),
                share("idle", "i", &[]),
                Share { services: BTreeMap::new(), ..share("its-own-service", "o", &["1"]) },
            ],
            remote_nodes: ["east".to_owned()].into(),
            ..Survey::default()
        };
        let found = survey.shares.iter().map(|here| {
            let mirrors = survey.mirrors(here, "id");
            for mirror in mirrors.values() {
                assert!(is_current(&serde_json::from_value(mirror.clone()).unwrap(), mirror));
                assert!(!mirror["endpoints"].to_string().contains("nodeName"));
            }
            let endpoints = mirrors.values().flat_map(|mirror| mirror["endpoints"].as_array().unwrap());
            let mut addresses = Vec::from_iter(endpoints.map(|it| it["addresses"][0].as_str().unwrap()));
            addresses.sort_unstable();
            addresses.join(" ")
        });
        assert_eq!(Vec::from_iter(found), ["e.1", "h.real", "h.real", "e.1 h.real", ""]);
    }
}
