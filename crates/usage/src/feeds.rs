//! Carries pods and Reservations from their watches, which the ledger shares, into the meter.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use roadstead_api::Reservation;
use roadstead_fleet::{Cluster, FleetObserver};
use roadstead_planner::ClusterName;
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watch};

use crate::meter::{Room, Span};
use crate::{Usage, now};

#[derive(Default)]
pub(crate) struct Feeds {
    /// Dropping a watch waits for its subscriber, so it is never done under this lock.
    pods: Mutex<BTreeMap<ClusterName, (Arc<Cluster>, Watch)>>,
    reservations: OnceLock<Watch>,
}

impl Feeds {
    pub(crate) fn has_reservations(&self) -> bool {
        self.reservations.get().is_some_and(Watch::is_synced)
    }

    pub(crate) fn fresh_clusters(&self) -> Vec<String> {
        self.pods.lock().iter().filter(|(_, feed)| is_fresh(feed)).map(|(name, _)| name.to_string()).collect()
    }
}

fn is_fresh((cluster, watch): &(Arc<Cluster>, Watch)) -> bool {
    cluster.is_reachable() && watch.is_fresh()
}

pub(crate) fn start(usage: &Arc<Usage>) {
    let (scope, rooms) = (Scope::all(Resource::of::<Reservation>()), Arc::new(Rooms(Arc::downgrade(usage))));
    usage.feeds.reservations.get_or_init(|| usage.fleet.hub_watches().subscribe(scope, rooms));
    usage.fleet.observe(Arc::new(Members(Arc::downgrade(usage))));
}

struct Members(Weak<Usage>);

impl Members {
    fn replace(&self, name: &ClusterName, cluster: Option<&Arc<Cluster>>) {
        let Some(usage) = self.0.upgrade() else { return };
        let replaced = usage.feeds.pods.lock().remove(name);
        drop(replaced);
        usage.meter.lock().reset(name.as_str(), cluster.is_some(), now());
        if let Some((cluster, watches)) = cluster.and_then(|cluster| Some((cluster, cluster.watches()?))) {
            let pods = Arc::new(Pods { usage: self.0.clone(), cluster: name.clone() });
            let watch = watches.subscribe(Scope::all(Resource::PODS), pods);
            usage.feeds.pods.lock().insert(name.clone(), (cluster.clone(), watch));
        }
    }
}

impl FleetObserver for Members {
    fn joined(&self, cluster: &Arc<Cluster>) {
        self.replace(cluster.name(), Some(cluster));
    }

    fn left(&self, name: &ClusterName) {
        self.replace(name, None);
    }
}

struct Pods {
    usage: Weak<Usage>,
    cluster: ClusterName,
}

impl Subscriber for Pods {
    fn apply(&self, pod: &Raw) {
        let (Some(usage), cluster, now) = (self.usage.upgrade(), self.cluster.as_str(), now()) else { return };
        match Span::read(pod, cluster, &usage.maker, now) {
            Some(span) => usage.meter.lock().see_pod(cluster, pod.key(), span, usage.jobs.get().map(Box::as_ref), now),
            None => usage.meter.lock().lose_pod(cluster, pod.key(), true, now),
        }
    }

    fn delete(&self, key: &ObjectKey) {
        let Some(usage) = self.usage.upgrade() else { return };
        let was_watched = usage.feeds.pods.lock().get(&self.cluster).is_some_and(is_fresh);
        usage.meter.lock().lose_pod(self.cluster.as_str(), key, was_watched, now());
    }
}

struct Rooms(Weak<Usage>);

impl Rooms {
    fn see(&self, key: &ObjectKey, room: Option<Room>) {
        self.0.upgrade().inspect(|usage| usage.meter.lock().see_room(key, room, now()));
    }
}

impl Subscriber for Rooms {
    fn apply(&self, reservation: &Raw) {
        self.see(reservation.key(), reservation.parse().ok().as_ref().and_then(Room::read));
    }

    fn delete(&self, key: &ObjectKey) {
        self.see(key, None);
    }
}
