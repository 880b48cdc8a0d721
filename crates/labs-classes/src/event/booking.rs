//! The room that an event's pod machines need, and what the ledger has said of it. No I/O happens here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::time;
use roadstead_api::names::{AT_RISK_CONDITION, CLUSTER_LABEL, CONFIRMED_CONDITION};
use roadstead_api::reservation::{ReservationSpec, ReservedPodSet};
use roadstead_labs_core::Meta as _;
use roadstead_labs_core::machines::PodShape;

const MOST_POD_SETS: usize = 8;

/// By cluster.
pub(super) type Rooms = BTreeMap<String, ReservationSpec>;

/// One Reservation for each cluster, at `times`. Machines of the same size share a pod set.
pub(super) fn rooms(times: &ReservationSpec, queue: &str, pods: Vec<(PodShape, u32)>) -> Result<Rooms, String> {
    let mut rooms = Rooms::new();
    for (PodShape { cluster, requests, node_selector, tolerations, .. }, count) in pods {
        let match_labels = Some([(CLUSTER_LABEL.to_owned(), cluster.clone())].into());
        let room = rooms.entry(cluster.clone()).or_insert_with(|| ReservationSpec {
            cluster_selector: Some(LabelSelector { match_labels, match_expressions: None }),
            queue_name: (!queue.is_empty()).then(|| queue.to_owned()),
            ..times.clone()
        });
        let shape = ReservedPodSet { count, requests, node_selector, tolerations };
        match room.pod_sets.iter_mut().find(|known| ReservedPodSet { count, ..(*known).clone() } == shape) {
            Some(known) => known.count = known.count.saturating_add(count),
            None => room.pod_sets.push(shape),
        }
        if room.pod_sets.len() > MOST_POD_SETS {
            return Err(format!(
                "cluster `{cluster}` would have machines of more than {MOST_POD_SETS} sizes, which is the most that \
                 can be booked: give some templates the same requests, node selector and tolerations"
            ));
        }
    }
    Ok(rooms)
}

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Confirmed,
    Refused(String),
    Undecided,
}

/// The ledger's answer on `wanted`, and the Reservations that should exist meanwhile. `kept` is the room of the spec
/// in force, which is not given up before all of `wanted` is confirmed, and is asked for again if a part is refused.
pub(super) fn review(wanted: &Rooms, kept: &Rooms, existing: &[Arc<Reservation>], lead: Duration) -> (Answer, Rooms) {
    let (mut refused, mut refusals, mut is_confirmed) = (Rooms::new(), Vec::new(), true);
    for (cluster, spec) in wanted {
        let asked = existing.iter().find(|it| it.label(CLUSTER_LABEL) == cluster && it.spec == *spec);
        let status =
            asked.and_then(|it| it.status.as_ref().filter(|is| is.observed_generation == it.metadata.generation));
        match status.and_then(|status| Some((status.condition(CONFIRMED_CONDITION)?, &status.earliest_start))) {
            Some((verdict, _)) if verdict.status == "True" => {}
            Some((verdict, earliest)) => {
                refusals.push(refusal(cluster, &verdict.message, earliest.as_ref(), lead));
                refused.insert(cluster.clone(), spec.clone());
            }
            None => is_confirmed = false,
        }
    }
    let beside_kept = |rooms: Rooms| kept.clone().into_iter().chain(rooms).collect();
    match is_confirmed {
        _ if !refusals.is_empty() => (Answer::Refused(refusals.join("; ")), beside_kept(refused)),
        true => (Answer::Confirmed, wanted.clone()),
        false => (Answer::Undecided, beside_kept(wanted.clone())),
    }
}

fn refusal(cluster: &str, message: &str, earliest: Option<&Time>, lead: Duration) -> String {
    // The ledger's time is that of the room, which is needed a lead before the class.
    let start = earliest.and_then(|Time(opens)| opens.checked_add(lead).ok());
    let advice = start.map(|start| format!(", so the class could start on {}", time::format(start)));
    format!("cluster `{cluster}` cannot be booked: {message}{}", advice.unwrap_or_default())
}

/// What threatens a booking, if anything does.
pub(super) fn risk(existing: &[Arc<Reservation>]) -> Option<String> {
    existing.iter().find_map(|reservation| {
        let risk = reservation.status.as_ref()?.condition(AT_RISK_CONDITION).filter(|it| it.status == "True")?;
        Some(format!("Reservation `{}` is at risk: {}", reservation.name(), risk.message))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(cluster: &str, cpu: u32, count: u32) -> (PodShape, u32) {
        let requests = [("cpu".to_owned(), cpu.to_string().into())].into();
        let (image, node_selector, tolerations) = Default::default();
        (PodShape { cluster: cluster.into(), image, requests, node_selector, tolerations }, count)
    }

    fn of(pods: Vec<(PodShape, u32)>) -> Rooms {
        rooms(&ReservationSpec::default(), "", pods).unwrap()
    }

    fn counts(rooms: &Rooms) -> String {
        let each = rooms.iter().flat_map(|(name, it)| it.pod_sets.iter().map(move |it| format!("{name}:{}", it.count)));
        Vec::from_iter(each).join(" ")
    }

    #[test]
    fn machines_of_one_size_share_a_pod_set_and_nine_sizes_are_too_many() {
        let pods = vec![pod("hub", 1, 2), pod("east", 1, 3), pod("hub", 2, 4), pod("hub", 1, 5)];
        assert_eq!(counts(&of(pods)), "east:3 hub:7 hub:4");
        let nine = (1..=9).map(|cpu| pod("hub", cpu, 1)).collect();
        assert!(rooms(&ReservationSpec::default(), "", nine).unwrap_err().contains("more than 8 sizes"));
    }

    #[test]
    fn an_edit_takes_effect_in_every_cluster_or_in_none() {
        let (kept, wanted) = (of(vec![pod("a", 1, 9), pod("c", 1, 9)]), of(vec![pod("a", 1, 1), pod("b", 1, 2)]));
        let decided = |cluster: &str, verdict: &str, generation: i64| {
            let condition = json!({"type": "Confirmed", "status": verdict, "reason": "", "message": "full",
                "lastTransitionTime": "2027-01-01T00:00:00Z"});
            let object = json!({
                "metadata": {"generation": 2, "labels": {CLUSTER_LABEL: cluster}},
                "spec": wanted[cluster],
                "status": {"observedGeneration": generation, "conditions": [condition]},
            });
            Arc::new(serde_json::from_value::<Reservation>(object).unwrap())
        };
        for (verdict, generation, answer, rooms) in [
            ("True", 2, Answer::Confirmed, "a:1 b:2"),
            ("True", 1, Answer::Undecided, "a:1 b:2 c:9"),
            ("False", 1, Answer::Undecided, "a:1 b:2 c:9"),
            ("False", 2, Answer::Refused("cluster `b` cannot be booked: full".into()), "a:9 b:2 c:9"),
        ] {
            let existing = [decided("a", "True", 2), decided("b", verdict, generation)];
            let (found, aims) = review(&wanted, &kept, &existing, Duration::ZERO);
            assert_eq!((found, counts(&aims).as_str()), (answer, rooms));
        }
    }
}
