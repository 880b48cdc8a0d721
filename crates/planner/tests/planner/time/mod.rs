//! The time axis. Times here are whole minutes since the epoch.

mod backfill;
mod booking;
mod estimates;
mod giving_way;
mod joining;
mod lone_pods;
mod properties;
mod rolling;

use std::sync::Arc;
use std::time::Duration;

use crate::world::*;

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

fn at(minute: u64) -> Time {
    Time(0) + minutes(minute)
}

fn window(start: u64, end: u64) -> Window {
    Window { start: at(start), end: at(end) }
}

/// Pods stop the moment that they are told, and no room is held ahead.
fn instant() -> Options {
    Options { hold_lead: Duration::ZERO, margin: Duration::ZERO, ..Options::default() }
}

fn reservation(name: &str, slots: PodSet, windows: &[(u64, u64)]) -> Reservation {
    Reservation {
        key: name.into(),
        namespace: NAMESPACE.into(),
        name: name.into(),
        queue: None,
        windows: windows.iter().map(|(start, end)| window(*start, *end)).collect(),
        room: ReservedRoom::Pods { pod_sets: vec![slots], clusters: ClusterFilter::default() },
    }
}

fn charged(queue: &str, reservation: Reservation) -> Reservation {
    Reservation { queue: Some(queue.into()), ..reservation }
}

fn maintenance(name: &str, node: &str, windows: &[(u64, u64)]) -> Reservation {
    let room = ReservedRoom::Maintenance { cluster: hub(), nodes: vec![node.into()] };
    Reservation { room, ..reservation(name, PodSet::default(), windows) }
}

trait TimedJob: Sized {
    fn with(self, edit: impl FnOnce(&mut Demand)) -> Job;

    fn limit(self, limit: u64) -> Job {
        self.with(|demand| demand.time_limit = Some(minutes(limit)))
    }

    fn grace(self, grace: u64) -> Job {
        self.with(|demand| demand.grace = minutes(grace))
    }

    fn never_borrows(self) -> Job {
        self.with(|demand| demand.never_borrows = true)
    }

    fn joins(self, reservation: &str) -> Job {
        self.with(|demand| demand.reservation = Some(reservation.into()))
    }
}

impl TimedJob for Job {
    fn with(mut self, edit: impl FnOnce(&mut Demand)) -> Job {
        edit(Arc::make_mut(&mut self.demand));
        self
    }
}

impl World {
    /// Makes the next plan happen at `minute`.
    fn skip_to(&mut self, minute: u64) -> &mut Self {
        self.now = at(minute) - Duration::from_secs(1);
        self
    }

    fn plan_at(&mut self, minute: u64) -> String {
        self.skip_to(minute).plan()
    }

    /// Books if it fits. Returns its nodes as `a*2 b`, or the refusal's code and earliest start.
    fn reserve(&mut self, reservation: Reservation) -> String {
        let now = self.now;
        match self.propose(&reservation, now) {
            Ok(placement) => {
                let nodes = placement.pod_sets.iter().flat_map(|set| &set.nodes);
                let nodes: Vec<_> = nodes.map(|(node, slots)| format!("{node}*{slots}")).collect();
                self.book(reservation, placement, now);
                nodes.join(" ")
            }
            Err(Refusal { cause, earliest_start: Some(start) }) => {
                format!("{} until {}", cause.code(), start.0 / 60_000)
            }
            Err(Refusal { cause, earliest_start: None }) => cause.code().to_owned(),
        }
    }

    fn loan(&self, job: &str) -> Option<(Time, &str)> {
        self.granted(job).borrowed.as_ref().map(|loan| (loan.until, loan.reservation.as_str()))
    }

    fn risk_to(&self, reservation: &str) -> String {
        self.risk(&reservation.into(), self.now).map(|risk| risk.to_string()).unwrap_or_default()
    }
}

/// One node, and a queue `q` that owns all of it.
fn machine(cpus: &str, time: TimePolicy) -> World {
    let mut world = World::with_options(instant(), [node("n", cpus)]);
    world.set_quota(queues(&[("q", cpus)]).edit("q", |queue| queue.time = time));
    world
}

fn backfilling(order: Backfill) -> TimePolicy {
    TimePolicy { backfill: Some(order), ..TimePolicy::default() }
}
