//! What the ledger has said of the room that an event's pod machines need. No I/O happens here.

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::Reservation;
use roadstead_api::names::{AT_RISK_CONDITION, CLUSTER_LABEL, CONFIRMED_CONDITION};
use roadstead_labs_core::Meta as _;
use roadstead_labs_core::rooms::{Rooms, refusal};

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

/// What threatens a booking, if anything does.
pub(super) fn risk(existing: &[Arc<Reservation>]) -> Option<String> {
    existing.iter().find_map(|reservation| {
        let risk = reservation.status.as_ref()?.condition(AT_RISK_CONDITION).filter(|it| it.status == "True")?;
        Some(format!("Reservation `{}` is at risk: {}", reservation.name(), risk.message))
    })
}

#[cfg(test)]
mod tests {
    use roadstead_api::reservation::ReservationSpec;
    use roadstead_labs_core::machines::PodShape;
    use roadstead_labs_core::rooms::rooms;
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
