//! The addresses of the fleet's nodes. A cluster's nodes are watched only once a Bastion has named it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_api::bastion::Node;
use roadstead_fleet::{Cluster, Fleet, FleetObserver};
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watch};
use serde::Deserialize;

use super::bastions::Index;

/// The order in which a node's addresses are tried. Its names come last.
const PREFERENCE: [&str; 2] = ["InternalIP", "ExternalIP"];

pub(super) struct Nodes {
    fleet: Arc<Fleet>,
    index: Arc<Index>,
    watched: Mutex<HashMap<String, Watched>>,
}

struct Watched {
    cluster: Arc<Cluster>,
    roster: Arc<Roster>,
    watch: Watch,
}

impl Nodes {
    pub fn new(fleet: Arc<Fleet>, index: Arc<Index>) -> Self {
        fleet.observe(index.clone());
        Self { fleet, index, watched: Mutex::default() }
    }

    /// A cluster's nodes as last seen, or why they are not known. Its Bastions get a turn when that changes.
    pub fn of(&self, name: &str) -> Result<Vec<Node>, String> {
        let cluster = self.fleet.cluster(name).ok_or("it is being connected to")?;
        let is_current =
            |known: &Arc<Cluster>| self.fleet.cluster(known.name().as_str()).is_some_and(|it| Arc::ptr_eq(&it, known));
        let mut watched = self.watched.lock();
        watched.retain(|_, known| is_current(&known.cluster));
        let watches = cluster.watches().ok_or_else(|| cluster.problem().unwrap_or_default())?;
        let Watched { roster, watch, .. } = watched.entry(name.to_owned()).or_insert_with(|| {
            let roster =
                Roster { cluster: ObjectKey::cluster(name), index: self.index.clone(), nodes: Mutex::default() };
            let roster = Arc::new(roster);
            let watch = watches.subscribe(Scope::all(Resource::NODES), roster.clone());
            Watched { cluster: cluster.clone(), roster, watch }
        });
        if !watch.is_synced() {
            return Err(watch.failure().unwrap_or_else(|| "they are being listed".to_owned()));
        }
        let nodes = roster.nodes.lock();
        Ok(nodes.iter().map(|(name, addresses)| Node { name: name.clone(), addresses: addresses.clone() }).collect())
    }
}

impl FleetObserver for Index {
    fn joined(&self, cluster: &Arc<Cluster>) {
        self.changed(cluster);
    }

    fn changed(&self, cluster: &Arc<Cluster>) {
        self.wake_cluster(&ObjectKey::cluster(cluster.name().as_str()));
    }
}

/// The addresses of one cluster's nodes, by name.
struct Roster {
    cluster: ObjectKey,
    index: Arc<Index>,
    nodes: Mutex<BTreeMap<String, Vec<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reported {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<k8s_openapi::api::core::v1::NodeAddress>,
}

impl Subscriber for Roster {
    fn apply(&self, object: &Raw) {
        let mut reported = object.parse::<Reported>().unwrap_or_default().status.addresses;
        reported.sort_by_key(|it| PREFERENCE.iter().position(|kind| *kind == it.type_).unwrap_or(PREFERENCE.len()));
        let addresses: Vec<_> = reported.into_iter().map(|it| it.address).filter(|it| it != object.name()).collect();
        let previous = self.nodes.lock().insert(object.name().to_owned(), addresses.clone());
        if previous != Some(addresses) {
            self.index.wake_cluster(&self.cluster);
        }
    }

    fn delete(&self, key: &ObjectKey) {
        self.nodes.lock().remove(&key.name);
        self.index.wake_cluster(&self.cluster);
    }

    fn condition_changed(&self) {
        self.index.wake_cluster(&self.cluster);
    }
}
