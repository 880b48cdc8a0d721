//! Notices a gang that does not start, so that it can be requeued whole.
//!
//! Each pod is timed by itself. A Job that works through many short pods always has one that has not started yet, and
//! is perfectly well.

use std::collections::HashSet;
use std::time::Duration;

use roadstead_api::duration;
use roadstead_ledger::PodRecord;

use super::Attempt;
use crate::admission::{Stop, Then, reason};
use crate::clock::{Clock, Trouble};

/// A pod that has one node to go to, and is turned away from it, has little to wait for.
const STRANDED_AFTER: Duration = Duration::from_secs(60);

impl Attempt<'_> {
    /// Ends the attempt if any of the `needed` pods takes too long to be created, scheduled or started.
    pub fn stall(&self, needed: u32) -> Option<Stop> {
        let (clock, timeout) = (&self.turn.clock, self.start_timeout());
        let message = missing(clock, &self.pods, needed, timeout)
            .or_else(|| self.stranded())
            .or_else(|| not_started(clock, &self.pods, timeout))?;
        Some(self.start_failure(&message))
    }

    /// Ends the attempt because its pods did not start.
    pub fn start_failure(&self, message: &str) -> Stop {
        Stop::new(Then::BackOff, reason::START_TIMEOUT, format!("On cluster {}, {message}", self.cluster_name()))
    }

    /// Says which pod the scheduler has turned away for too long, if any.
    pub fn stranded(&self) -> Option<String> {
        // An autoscaler takes minutes to add the nodes that the plan counted on.
        let is_planned = self.admission.allocation.pod_sets.iter().all(|set| !set.nodes.is_empty());
        let timeout = self.start_timeout();
        let timeout = if is_planned { timeout.min(STRANDED_AFTER) } else { timeout };
        let sets = self.turn.workload.request.iter().flat_map(|request| &request.demand.pod_sets);
        unschedulable(&self.turn.clock, &self.pods, &sets.map(|set| set.count).collect::<Vec<_>>(), timeout)
    }
}

/// Whether the job has all the pods of this one's set that it asked for, on nodes. A rolling update makes one more.
fn is_surplus(pod: &PodRecord, pods: &[PodRecord], counts: &[u32]) -> bool {
    let wanted =
        pod.pod_set.map_or_else(|| counts.iter().copied().reduce(u32::saturating_add), |set| counts.get(set).copied());
    let is_seated = |other: &&PodRecord| other.node.is_some() && !other.is_terminating && !other.phase.is_finished();
    let seated = pods.iter().filter(is_seated).filter(|other| pod.pod_set.is_none() || other.pod_set == pod.pod_set);
    wanted.is_some_and(|wanted| seated.count() >= wanted as usize)
}

fn missing(clock: &Clock, pods: &[PodRecord], needed: u32, timeout: Duration) -> Option<String> {
    let has_lasted = clock.has_lasted(Trouble::PodsMissing, pods.len() < needed as usize, timeout);
    has_lasted.then(|| format!("{} of {needed} pods were created within {}", pods.len(), duration::format(timeout)))
}

fn unschedulable(clock: &Clock, pods: &[PodRecord], counts: &[u32], timeout: Duration) -> Option<String> {
    let present: HashSet<&str> = pods.iter().map(|pod| pod.uid.as_str()).collect();
    clock.retain(|trouble| match trouble {
        Trouble::NotStarted(uid) | Trouble::Unschedulable(uid) => present.contains(uid.as_str()),
        _ => true,
    });
    let has_lasted = |pod: &&PodRecord| {
        let is_turned_away = pod.unschedulable.is_some() && !pod.is_terminating && !is_surplus(pod, pods, counts);
        clock.has_lasted(Trouble::Unschedulable(pod.uid.clone()), is_turned_away, timeout)
    };
    let pod = pods.iter().find(has_lasted)?;
    let cause = pod.unschedulable.as_deref().unwrap_or_default();
    Some(format!("pod {} could not be scheduled for {}: {cause}", pod.name, duration::format(timeout)))
}

fn not_started(clock: &Clock, pods: &[PodRecord], timeout: Duration) -> Option<String> {
    let has_lasted = |pod: &&PodRecord| {
        clock.has_lasted(Trouble::NotStarted(pod.uid.clone()), !pod.has_started && !pod.is_terminating, timeout)
    };
    let pod = pods.iter().find(has_lasted)?;
    Some(format!("pod {} did not start within {}", pod.name, duration::format(timeout)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attempt::tests::pod;
    use crate::clock::tests::at;
    use crate::clock::{Onsets, seconds};

    /// What is said at the last of some moments, with a timeout of 10 seconds and one pod needed.
    fn verdict(timeline: &[(i64, Vec<PodRecord>)]) -> Option<String> {
        let (mut onsets, mut said) = (Onsets::new(), None);
        for (second, pods) in timeline {
            let (clock, timeout) = (Clock::new(at(*second), onsets), seconds(10));
            said = (missing(&clock, pods, 1, timeout))
                .or_else(|| unschedulable(&clock, pods, &[1], timeout))
                .or_else(|| not_started(&clock, pods, timeout));
            onsets = clock.finish().1;
        }
        said
    }

    #[test]
    fn each_way_of_not_starting_is_named() {
        let refused = PodRecord { unschedulable: Some("no room".into()), ..pod("a") };
        for (pods, message) in [
            (vec![], "0 of 1 pods were created within 10s"),
            (vec![refused], "pod a could not be scheduled for 10s: no room"),
            (vec![pod("a")], "pod a did not start within 10s"),
        ] {
            assert_eq!(verdict(&[(0, pods.clone()), (9, pods.clone())]), None);
            assert_eq!(verdict(&[(0, pods.clone()), (10, pods)]).as_deref(), Some(message));
        }
    }

    #[test]
    fn a_pod_beyond_those_asked_for_may_stay_unscheduled() {
        let seated = |pod_set| PodRecord { node: Some("n1".into()), pod_set, ..pod("a") };
        for (case, other, pod_set, counts, expected) in [
            ("its set is complete", seated(Some(0)), Some(0), &[1][..], true),
            ("its set lacks it", seated(Some(0)), Some(0), &[2], false),
            ("another set is complete", seated(Some(1)), Some(0), &[1, 1], false),
            ("it replaces one", PodRecord { is_terminating: true, ..seated(Some(0)) }, Some(0), &[1], false),
            ("it has no set, and the job is complete", seated(Some(0)), None, &[1], true),
            ("it has no set, and the job lacks it", seated(Some(0)), None, &[1, 1], false),
        ] {
            let pods = [other, PodRecord { unschedulable: Some("no room".into()), pod_set, ..pod("b") }];
            let clock = Clock::new(at(0), Onsets::new());
            assert_eq!(unschedulable(&clock, &pods, counts, Duration::ZERO).is_none(), expected, "{case}");
        }
    }

    #[test]
    fn a_stream_of_short_pods_is_no_stall() {
        let started = |name| PodRecord { has_started: true, ..pod(name) };
        let timeline = [(0, vec![pod("a")]), (8, vec![started("a"), pod("b")]), (16, vec![started("b"), pod("c")])];
        assert_eq!(verdict(&timeline), None);
    }
}
