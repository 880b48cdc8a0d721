//! The pods that join a reservation without being queued, until they are bound.
//!
//! Such a pod is born gated. Once it is given a slot, the planner is told that it is on that node already, so the slot
//! is not given twice. After the gate is lifted the pod itself names the node, so a new leader finds the same.
//!
//! A member's pod joins the reservation of the hub's namespace of the same name, if that is placed on the member.

use std::collections::{BTreeMap, HashSet};

use roadstead_planner::{ClusterName, Planner, Pod, PodSet, ReservationKey, Time};
use roadstead_runtime::ObjectKey;

use crate::reservation_key;

/// A pod that joins, and is not bound yet.
pub(crate) struct Joiner {
    pub(crate) uid: String,
    pub(crate) created: Time,
    /// Whether it is known to be this hub's. A member may serve several, and one that names none may be any's.
    pub(crate) is_ours: bool,
    /// Its form in the planner, with no node.
    pub(crate) pod: Pod,
    /// What its slot must suit.
    pub(crate) set: PodSet,
    /// The node that it says it is pinned to, once its gate is lifted. Its author can write that too.
    pub(crate) sent_to: Option<String>,
}

/// The slot that a pod was given.
pub(super) struct Seat {
    pub(super) node: String,
    pub(super) since: Time,
}

impl Joiner {
    pub(super) fn reservation(&self) -> ReservationKey {
        reservation_key(&self.pod.namespace, self.pod.reservation.as_deref().unwrap_or_default())
    }

    pub(super) fn is_gated(&self) -> bool {
        self.sent_to.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Joiners {
    pods: BTreeMap<(ClusterName, ObjectKey), (Joiner, Option<Seat>)>,
}

impl Joiners {
    /// Takes in a pod, and says whether it joins or did.
    pub(crate) fn sight(&mut self, cluster: &ClusterName, key: &ObjectKey, joiner: Option<Joiner>) -> bool {
        let id = (cluster.clone(), key.clone());
        let before = self.pods.remove(&id);
        let is_news = before.is_some() || joiner.is_some();
        if let Some(joiner) = joiner {
            let is_same = |old: &Joiner| old.uid == joiner.uid && old.pod == joiner.pod;
            let seat = before.filter(|(old, _)| is_same(old)).and_then(|(_, seat)| seat);
            let seat = seat.filter(|seat| joiner.sent_to.as_ref().is_none_or(|node| *node == seat.node));
            self.pods.insert(id, (joiner, seat));
        }
        is_news
    }

    pub(crate) fn forget_cluster(&mut self, cluster: &ClusterName) {
        self.pods.retain(|(place, _), _| place != cluster);
    }

    /// Whether the planner has this pod on a node although it is not bound.
    pub(crate) fn is_seated(&self, cluster: &ClusterName, key: &ObjectKey) -> bool {
        self.pods.get(&(cluster.clone(), key.clone())).is_some_and(|(_, seat)| seat.is_some())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&ClusterName, &ObjectKey, &Joiner, Option<&Seat>)> {
        self.pods.iter().map(|((cluster, key), (joiner, seat))| (cluster, key, joiner, seat.as_ref()))
    }

    /// Gives out the free slots, oldest pod first, and takes back those that no longer exist. Says whether it did any.
    pub(super) fn seat(&mut self, planner: &mut Planner, now: Time) -> bool {
        let mut pods: Vec<_> = self.pods.iter_mut().collect();
        pods.sort_by_key(|(_, (joiner, _))| (joiner.is_gated(), joiner.created));
        let (mut rooms, mut full, mut has_changed) = (BTreeMap::new(), HashSet::new(), false);
        for ((cluster, _), (joiner, seat)) in pods {
            let (joiner, reservation) = (&*joiner, joiner.reservation());
            let room = rooms
                .entry(reservation.clone())
                .or_insert_with(|| planner.held_room(&reservation).filter(|room| room.is_open));
            let room = room.as_ref().filter(|room| room.cluster == *cluster);
            let is_held = |node: &String| room.iter().flat_map(|room| &room.nodes).any(|held| held.node == *node);
            let Pod { namespace, name, .. } = &joiner.pod;
            if seat.take_if(|seat| !is_held(&seat.node)).is_some() {
                planner.remove_pod(cluster, namespace, name);
                has_changed = true;
            }
            let request = (reservation, &joiner.set);
            if seat.is_some() || room.is_none() || full.contains(&request) {
                continue;
            }
            let joined = joiner.pod.reservation.as_deref().unwrap_or_default();
            match planner.reserved_seat(namespace, joined, &joiner.set, joiner.sent_to.as_deref()) {
                Some(node) => {
                    planner.put_pod(cluster, Pod { node: node.clone(), ..joiner.pod.clone() });
                    (*seat, has_changed) = (Some(Seat { node, since: now }), true);
                }
                None => full.extend(joiner.is_gated().then_some(request)),
            }
        }
        has_changed
    }
}
