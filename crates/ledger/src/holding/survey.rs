//! Works out what each node must hold now, and hands the nodes where that is news to the workers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use roadstead_api::names::HUB;
use roadstead_api::reservation::Phase;
use roadstead_planner::{ClusterName, HeldNode, HeldRoom, ReservationKey, Resources, Time};
use roadstead_runtime::{Events, ObjectKey, ObjectRef, Resource, Urgency};

use super::steps::Need;
use super::{Needs, Task};
use crate::inventory::Books;
use crate::reservations::object_key;
use crate::{Ledger, now};

/// How long a pod waits for its Reservation to appear, as the two may be created in either order.
const RESERVATION_WAIT: Duration = Duration::from_secs(30);

/// How long a node stays tainted for a pod that has a slot and does not bind. It keeps the slot, but unguarded.
const HAND_OVER: Duration = Duration::from_secs(30);

/// A gated pod that has no slot.
struct Waiter {
    cluster: ClusterName,
    key: ObjectKey,
    uid: String,
    created: Time,
    reservation: ReservationKey,
    /// The cluster of its reservation's room.
    room: Option<ClusterName>,
}

/// Surveys for as long as the process leads.
pub(super) async fn run(ledger: &Ledger, events: &Events) {
    let mut told = HashMap::new();
    loop {
        let (waiters, hand_overs) = survey(ledger);
        let look_again = attend(ledger, events, waiters, &mut told).into_iter().chain(hand_overs).min();
        let woken = ledger.holder.changed.notified();
        match look_again {
            Some(at) => drop(tokio::time::timeout(at.since(now()), woken).await),
            None => woken.await,
        }
        tokio::task::yield_now().await;
    }
}

/// Returns the pods that wait for a slot, and when each hand-over runs out.
fn survey(ledger: &Ledger) -> (Vec<Waiter>, Vec<Time>) {
    let mut books = ledger.books.lock();
    let Books { planner, joiners, .. } = &mut *books;
    planner.advance(now());
    if joiners.seat(planner, now()) {
        planner.advance(now());
        ledger.wake();
    }
    let mut all = needs_of(&planner.all_held_room());
    let (mut waiters, mut hand_overs) = (Vec::new(), Vec::new());
    for (cluster, key, joiner, seat) in joiners.iter() {
        if let Some((seat, need)) = seat.and_then(|seat| Some((seat, all.get_mut(cluster)?.get_mut(&seat.node)?))) {
            let ends = Some(seat.since + HAND_OVER).filter(|ends| *ends > now());
            need.awaits_owner |= ends.is_some();
            hand_overs.extend(ends);
            need.gated.extend(joiner.is_gated().then(|| (key.clone(), joiner.uid.clone())));
        } else if joiner.is_gated() && joiner.is_ours {
            let reservation = joiner.reservation();
            let room = planner.booking(&reservation).map(|(_, placement)| placement.cluster.clone());
            waiters.push(Waiter {
                cluster: cluster.clone(),
                key: key.clone(),
                uid: joiner.uid.clone(),
                created: joiner.created,
                reservation,
                room,
            });
        }
    }

    let mut published = ledger.holder.needs.lock();
    let before = std::mem::take(&mut *published);
    for (cluster, marks) in books.fresh_marks() {
        let name = cluster.name();
        let needs = all.remove(name).filter(|_| !cluster.is_leaving()).unwrap_or_default();
        let mut nodes = marks.take_changed();
        match before.get(name) {
            Some(old) => {
                nodes.extend(old.keys().chain(needs.keys()).filter(|it| old.get(*it) != needs.get(*it)).cloned())
            }
            None => nodes.extend(needs.keys().chain(marks.nodes().map(|(node, _)| node)).cloned()),
        }
        nodes.into_iter().for_each(|node| ledger.holder.work.add(Task::Hold(name.clone(), node), Urgency::Urgent));
        published.insert(name.clone(), needs);
    }
    (waiters, hand_overs)
}

fn needs_of(rooms: &[HeldRoom]) -> Needs {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for room in rooms {
        room.nodes.iter().for_each(|held| by_node.entry((&room.cluster, &held.node)).or_default().push((room, held)));
    }
    let mut needs = Needs::new();
    for ((cluster, node), parts) in by_node {
        needs.entry(cluster.clone()).or_default().insert(node.clone(), need_of(&parts));
    }
    needs
}

fn need_of(parts: &[(&HeldRoom, &HeldNode)]) -> Need {
    // Where one window follows another, the placeholders of the second would take the room of the first.
    let first_end = parts.iter().map(|(room, _)| room.window.end).min().unwrap_or(Time::MAX);
    let is_contested = parts.iter().any(|(room, _)| room.window.start >= first_end);
    Need {
        reservations: parts.iter().map(|(room, _)| room.reservation.clone()).collect::<BTreeSet<_>>(),
        is_closed: is_contested || parts.iter().any(|(_, held)| held.is_whole),
        is_emptied: parts.iter().any(|(_, held)| held.is_whole && held.slots.is_empty()),
        awaits_owner: parts.iter().any(|(_, held)| held.awaits_pods),
        vacant: parts.iter().flat_map(|(_, held)| vacancies(held)).collect(),
        gated: Vec::new(),
    }
}

/// The slots that nothing fills, and what is left of those that smaller pods have taken.
fn vacancies(held: &HeldNode) -> Vec<(Resources, u32)> {
    let mut rest = held.unused.clone();
    let mut vacant = Vec::new();
    for slots in &held.slots {
        let fitting = slots.requests.iter().filter_map(|(name, amount)| rest.get(name).checked_div(amount)).min();
        let count = slots.count.saturating_sub(slots.filled).min(fitting.unwrap_or(0).try_into().unwrap_or(u32::MAX));
        rest.subtract(&slots.requests.times(count));
        vacant.extend((count > 0).then(|| (slots.requests.clone(), count)));
    }
    let is_reserved = |name| held.slots.iter().any(|slots| slots.requests.get(name) > 0);
    let rest: Resources = rest.iter().filter(|(name, amount)| *amount > 0 && is_reserved(name)).collect();
    vacant.extend((!rest.is_empty()).then_some((rest, 1)));
    vacant
}

/// Tells each waiting pod what it waits for, once, and lets go those that wait for nothing. Returns when to look again.
fn attend(ledger: &Ledger, events: &Events, waiters: Vec<Waiter>, told: &mut HashMap<String, String>) -> Option<Time> {
    let (before, mut look_again) = (std::mem::take(told), None::<Time>);
    for Waiter { cluster, key, uid, created, reservation, room } in waiters {
        let reservation = object_key(&reservation);
        let (name, gives_up) = (&reservation.name, created + RESERVATION_WAIT);
        let elsewhere = room.filter(|room| *room != cluster);
        let (waits, message) = match (ledger.register.phase(&reservation), elsewhere) {
            (None, _) if now() < gives_up => {
                look_again = Some(look_again.map_or(gives_up, |at| at.min(gives_up)));
                (true, format!("There is no Reservation `{name}` yet"))
            }
            (None, _) => (false, format!("There is no Reservation `{name}`")),
            (Some(Phase::Finished), _) => (false, format!("Reservation `{name}` has finished")),
            (Some(Phase::Pending | Phase::Refused), _) => (true, format!("Reservation `{name}` is not confirmed")),
            (_, Some(room)) => (true, format!("Reservation `{name}` is on cluster `{room}`, and the pod is not")),
            (Some(Phase::Confirmed), _) => (true, format!("The pod waits for a window of Reservation `{name}`")),
            (Some(Phase::Active), _) => (true, format!("Reservation `{name}` has no free slot that suits the pod")),
        };
        if before.get(&uid) != Some(&message) {
            let pod = ObjectRef::new(&Resource::PODS, &key, &uid);
            match waits {
                // A member's Events can only be read.
                _ if cluster.as_str() != HUB => {}
                true => events.normal(&pod, "WaitingForReservation", &message),
                false => {
                    events.warning(&pod, "NotReserved", format!("{message}, so the pod is scheduled like any other"))
                }
            }
            if !waits {
                ledger.holder.work.add(Task::LetGo(cluster, key, uid.clone()), Urgency::Routine);
            }
        }
        told.insert(uid, message);
    }
    look_again
}

#[cfg(test)]
mod tests {
    use roadstead_planner::{HeldSlots, Window};

    use super::*;

    fn cpu(millicores: u64) -> Resources {
        [("cpu", millicores)].into_iter().collect()
    }

    /// Three slots of two CPUs on one node.
    fn room((start, end): (i64, i64), filled: u32, unused: u64) -> HeldRoom {
        let slots = vec![HeldSlots { pod_set: 0, requests: cpu(2000), count: 3, filled }];
        let node = HeldNode {
            node: "a".into(),
            is_whole: false,
            is_free: true,
            awaits_pods: false,
            unused: cpu(unused),
            slots,
        };
        HeldRoom {
            reservation: format!("team/from-{start}").into(),
            cluster: HUB.into(),
            window: Window { start: Time(start), end: Time(end) },
            is_open: start == 0,
            nodes: vec![node],
        }
    }

    #[test]
    fn the_rest_of_a_slot_that_a_small_pod_took_is_held_too() {
        assert_eq!(needs_of(&[room((0, 9), 1, 5500)])[HUB]["a"].vacant, [(cpu(2000), 2), (cpu(1500), 1)]);
        assert_eq!(needs_of(&[room((0, 9), 3, 0)])[HUB]["a"].vacant, []);
    }

    #[test]
    fn a_node_is_closed_between_windows_that_follow_each_other() {
        for (second, is_closed) in [((9, 20), true), ((8, 20), false)] {
            assert_eq!(needs_of(&[room((0, 9), 0, 6000), room(second, 0, 6000)])[HUB]["a"].is_closed, is_closed);
        }
    }
}
