//! A reservation that has just been confirmed.

use std::collections::BTreeSet;

use jiff::Zoned;
use roadstead_api::names;
use roadstead_api::reservation::{Placement, Reservation, ReservationSpec};

use super::{amounts, counted, facts, length, moment};
use crate::output::printable;

/// What was booked, where and when, and how to use it. Times are in the zone of `now`.
pub fn booking(reservation: &Reservation, now: &Zoned) -> String {
    let name = reservation.metadata.name.as_deref().unwrap_or_default();
    let Some((spec, placement)) = reservation.booking() else { return format!("reservation/{name} has finished\n") };
    let windows = spec.schedule().map(|schedule| schedule.upcoming(now.timestamp())).unwrap_or_default();
    let local = |time: jiff::Timestamp| moment(&time.to_zoned(now.time_zone().clone()));
    let first = windows.first().map(|window| {
        format!("{}, for {}", local(window.start), length(window.end.as_second() - window.start.as_second()))
    });
    let repeats = spec.repeat.as_ref().zip(windows.last()).map(|(repeat, last)| match repeat.until {
        Some(until) if until <= now.date().saturating_add(jiff::Span::new().days(365)) => {
            format!("{}, the last on {}", counted(windows.len(), "window"), local(last.start))
        }
        _ => format!("{} in the coming year, and more as time passes", counted(windows.len(), "window")),
    });
    let risk = reservation.status.as_ref().and_then(|status| status.condition(names::AT_RISK_CONDITION));
    let label = names::RESERVATION_LABEL;
    let usage = format!("`roadstead submit --reservation {name}`, or the label `{label}: {name}`");
    let details = facts([
        ("Opens:", first),
        ("Repeats:", repeats),
        ("Holds:", Some(room(spec, placement))),
        ("Charged to:", placement.cluster_queue.as_ref().map(|queue| format!("ClusterQueue {queue}"))),
        ("At risk:", risk.filter(|risk| risk.status == "True").map(|risk| risk.message.clone())),
        ("Join with:", spec.maintenance.is_none().then_some(usage)),
    ]);
    format!("reservation/{name} confirmed on {}\n{details}", printable(&placement.cluster))
}

fn room(spec: &ReservationSpec, placement: &Placement) -> String {
    if let Some(maintenance) = &spec.maintenance {
        return format!("{}, for maintenance", counted(maintenance.nodes.len(), "node"));
    }
    let nodes: BTreeSet<_> = placement.pod_sets.iter().flat_map(|set| set.nodes.keys()).collect();
    let sets = spec.pod_sets.iter().map(|set| {
        format!("{} with {}", counted(set.count, "pod"), amounts(&set.requests, " ", " and ").unwrap_or_default())
    });
    format!("{}, on {}", sets.collect::<Vec<_>>().join(", "), counted(nodes.len(), "node"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::tests::{fixture, local_noon};

    #[test]
    fn a_repeating_class() {
        let reservation = fixture(
            r#"
metadata: {name: class}
status:
  booked:
    start: "2030-01-02T08:00:00Z"
    end: "2030-01-02T11:00:00Z"
    repeat: {every: Week, timeZone: Europe/Stockholm, until: "2030-06-01"}
    podSets: [{count: 20, requests: {cpu: 2, memory: 4Gi}}]
  placement: {cluster: east, clusterQueue: teaching, podSets: [{nodes: {a: 16, b: 4}}]}
"#,
        );
        insta::assert_snapshot!(booking(&reservation, &local_noon()));
    }
}
