//! What the users book.
//!
//! A third of the reservations are single, a third weekly and a third daily, for a year. Their first windows are spread
//! over a day, so that about one in twelve is open at any time and others open and close while the benchmark runs.

use std::time::Duration;

use fastrand::Rng;
use roadstead_planner::*;

use crate::workload::amounts;

const HOUR: Duration = Duration::from_secs(3600);

/// Books one reservation for each queue, each on the cluster of its turn. Returns how many were confirmed.
pub fn book(planner: &mut Planner, queues: usize, clusters: &[ClusterName], rng: &mut Rng) -> usize {
    let mut confirmed = 0;
    for (queue, cluster) in (0..queues).zip(clusters.iter().cycle()) {
        let (days_apart, count) = [(1, 1), (7, 52), (1, 366)][queue % 3];
        let first = Time(rng.i64(0..24 * 3_600_000)) - 2 * HOUR;
        let starts = (0..count).map(|index| first + 24 * HOUR * days_apart * index);
        let slots = PodSet { count: rng.u32(10..60), requests: amounts(4, 16, 0), ..PodSet::default() };
        let avoid = clusters.iter().filter(|other| *other != cluster).cloned().collect();
        let reservation = Reservation {
            key: format!("class-{queue}").into(),
            namespace: format!("team-{queue}"),
            name: "class".into(),
            queue: Some("main".into()),
            windows: starts.map(|start| Window { start, end: start + 2 * HOUR }).collect(),
            room: ReservedRoom::Pods { pod_sets: vec![slots], clusters: ClusterFilter { avoid, ..Default::default() } },
        };
        if let Ok(placement) = planner.propose(&reservation, Time(0)) {
            planner.book(reservation, placement, Time(0));
            confirmed += 1;
        }
    }
    confirmed
}

/// Gives most jobs a limit of up to two days, and lets one in five opt out of borrowing. Like jobs stay alike.
pub fn add_terms(job: &mut Job) {
    let demand = std::sync::Arc::make_mut(&mut job.demand);
    let mut rng = Rng::with_seed(demand.total().iter().fold(0, |seed, (_, amount)| seed ^ amount));
    demand.time_limit = (rng.u32(..4) > 0).then(|| HOUR * rng.u32(1..48));
    demand.never_borrows = rng.u32(..5) == 0;
    demand.grace = Duration::from_secs(30);
}
