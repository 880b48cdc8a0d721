//! Judges a history from its objects alone, by counting CPUs. It shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet};

use super::super::*;
use super::history::{History, Run};

/// CPUs by node, and by ClusterQueue.
#[derive(Default)]
struct Use {
    nodes: BTreeMap<String, u64>,
    queues: BTreeMap<String, u64>,
}

impl Use {
    fn add(&mut self, queue: &Option<String>, set: &PodSet, planned: &PodSetAllocation) {
        for (node, pods) in &planned.nodes {
            let cpus = set.requests.get("cpu") / 1000 * u64::from(*pods);
            *self.nodes.entry(node.clone()).or_default() += cpus;
            *self.queues.entry(queue.clone().expect("a queue")).or_default() += cpus;
        }
    }

    fn add_run(&mut self, Run { job, allocation, .. }: &Run) {
        self.add(&allocation.cluster_queue, &job.demand.pod_sets[0], &allocation.pod_sets[0]);
    }

    fn add_slots(&mut self, reservation: &Reservation, placement: &ReservationPlacement) {
        if let ReservedRoom::Pods { pod_sets, .. } = &reservation.room {
            self.add(&placement.cluster_queue, &pod_sets[0], &placement.pod_sets[0]);
        }
    }

    /// Maintenance takes all of a node, however many want it at once.
    fn reserved(history: &History, time: Time) -> Self {
        let (mut used, mut down) = (Self::default(), BTreeSet::new());
        let open = history.reservations.iter().filter(|(it, ..)| it.windows.iter().any(|window| window.contains(time)));
        for (reservation, placement, _) in open {
            used.add_slots(reservation, placement);
            if let ReservedRoom::Maintenance { nodes, .. } = &reservation.room {
                down.extend(nodes);
            }
        }
        down.into_iter().for_each(|node| *used.nodes.entry(node.clone()).or_default() += history.nodes[node].1);
        used
    }

    fn on(&self, node: &str) -> u64 {
        self.nodes.get(node).copied().unwrap_or(0)
    }

    /// What is left of the quota that `queue` can draw on.
    fn quota_left(&self, history: &History, queue: &str) -> i64 {
        let queues = &history.config.cluster_queues;
        let pool = queues
            .iter()
            .filter(|(name, it)| *name == queue || (it.cohort.is_some() && it.cohort == queues[queue].cohort));
        pool.map(|(name, it)| nominal(it) as i64 - self.queues.get(name).copied().unwrap_or(0) as i64).sum()
    }
}

fn nominal(queue: &ClusterQueue) -> u64 {
    queue.resource_groups[0].flavors[0].nominal.get("cpu") / 1000
}

/// Whether a job runs inside an open window of `reservation`.
fn is_inside(run: &Run, reservation: &Reservation, now: Time) -> bool {
    run.allocation.reservation.as_ref() == Some(&reservation.name)
        && reservation.windows.iter().any(|window| window.contains(now) && window.contains(run.allocation.start))
}

/// Every open window has all its room and quota, and the work that has joined is within it.
pub fn check_the_present(history: &History) {
    let (now, mut used) = (history.now, Use::reserved(history, history.now));
    let is_outside = |run: &&Run| !history.reservations.iter().any(|(it, ..)| is_inside(run, it, now));
    history.running.values().filter(is_outside).for_each(|run| used.add_run(run));
    for (node, (_, cpus)) in &history.nodes {
        assert!(used.on(node) <= *cpus, "{node} is overbooked at {now:?}: {:?}", history.running.keys());
    }
    for queue in history.config.cluster_queues.keys() {
        assert!(used.quota_left(history, queue) >= 0, "{queue} is overdrawn at {now:?}");
    }
    for (reservation, placement, _) in &history.reservations {
        let (mut slots, mut joined) = (Use::default(), Use::default());
        slots.add_slots(reservation, placement);
        history.running.values().filter(|run| is_inside(run, reservation, now)).for_each(|run| joined.add_run(run));
        assert!(joined.nodes.iter().all(|(node, cpus)| *cpus <= slots.on(node)), "{} overflows", reservation.name);
    }
}

/// The reservations fit the nodes and their queues' own quota at every instant, and none is at risk.
pub fn check_windows_to_come(history: &History) {
    for (reservation, ..) in &history.reservations {
        for window in &reservation.windows {
            let used = Use::reserved(history, window.start.max(history.now));
            assert!(history.nodes.iter().all(|(node, (_, cpus))| used.on(node) <= *cpus));
            assert!(used.queues.iter().all(|(queue, cpus)| *cpus <= nominal(&history.config.cluster_queues[queue])));
        }
        assert_eq!(history.planner.risk(&reservation.key, history.now), None);
        assert!(!history.planner.is_reservation_overbooked(&reservation.key, history.now));
    }
}

/// Judges a decision before it is carried out.
pub fn check_decision(history: &History, decision: &Decision) {
    match decision {
        Decision::Admit { job, allocation } => {
            let job = &history.waiting[job];
            if let Some(loan) = &allocation.borrowed {
                let notice = job.demand.grace + history.options.margin;
                assert!(!job.demand.never_borrows && loan.until > history.now + history.options.hold_lead + notice);
            }
            let run = Run { job: job.clone(), allocation: allocation.clone(), until: Time::MAX, is_stopping: false };
            if allocation.reservation.is_some() {
                assert!(history.reservations.iter().any(|(it, ..)| is_inside(&run, it, history.now)));
            }
            if !history.shape.is_varied() {
                let first = first_job(history);
                let before: Vec<&Run> = history.running.values().collect();
                let after = [&before[..], &[&run]].concat();
                assert!(
                    first == job || earliest_start(history, first, &after) == earliest_start(history, first, &before),
                    "{} delays {}",
                    job.key,
                    first.key
                );
            }
        }
        Decision::Preempt { victim, reason: PreemptionReason::Reservation, .. } => {
            let Run { job, allocation, .. } = &history.running[victim];
            let was_warned = allocation.borrowed.is_some() || allocation.reservation.is_some();
            let came_before = history.reservations.iter().any(|(.., booked)| *booked >= allocation.start);
            assert!(was_warned || (came_before && !job.demand.never_borrows), "{victim} was promised its room");
        }
        Decision::Preempt { victim, reason, .. } => assert!(history.preempts, "{victim} is preempted {reason}"),
    }
}

/// Of several queues, the first job of all. No job here waits as long as a day.
fn first_job(history: &History) -> &Job {
    let is_balanced = history.config.cluster_queues["a"].time.backfill == Some(Backfill::Balanced);
    let work =
        |job: &Job| u128::from(job.demand.total().get("cpu")) * job.demand.time_limit.expect("a limit").as_millis();
    let feasible = history.waiting.values().filter(|job| earliest_start(history, job, &[]).is_some());
    feasible.min_by_key(|job| (is_balanced.then(|| work(job)), job.created, &job.name)).expect("a job that can start")
}

/// When a job could start if `runs` all ran to their limits.
fn earliest_start(history: &History, job: &Job, runs: &[&Run]) -> Option<Time> {
    let windows = || history.reservations.iter().flat_map(|(reservation, ..)| &reservation.windows);
    let (set, limit) = (&job.demand.pod_sets[0], job.demand.time_limit.expect("a limit"));
    let (cpus, queue) = (set.requests.get("cpu") / 1000, job.queue.as_deref().expect("a queue"));
    let fits = |start: &Time| {
        let instants = windows().map(|window| window.start).filter(|time| (*start..*start + limit).contains(time));
        let uses = instants.chain([*start]).map(|time| {
            let mut used = Use::reserved(history, time);
            runs.iter().filter(|run| run.allocation.end > Some(time)).for_each(|run| used.add_run(run));
            used
        });
        let uses: Vec<Use> = uses.collect();
        let pods_on =
            |(node, (_, all)): (&String, &(_, u64))| uses.iter().map(|it| all.saturating_sub(it.on(node)) / cpus).min();
        history.nodes.iter().filter_map(pods_on).sum::<u64>() >= set.count.into()
            && uses.iter().all(|used| used.quota_left(history, queue) >= (cpus * u64::from(set.count)) as i64)
    };
    let ends = runs.iter().filter_map(|run| run.allocation.end).chain(windows().map(|window| window.end));
    ends.chain([history.now]).filter(|time| *time >= history.now).filter(fits).min()
}
