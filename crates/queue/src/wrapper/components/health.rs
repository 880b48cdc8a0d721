//! Whether the components of a running v1beta2 wrapper are well.

use std::time::Duration;

use roadstead_api::workload::v1beta2::condition::{PODS_READY, QUOTA_RESERVED, RESOURCES_DEPLOYED, UNHEALTHY};
use roadstead_api::workload::v1beta2::reason;
use roadstead_ledger::{PodPhase, PodRecord};
use roadstead_planner::PodSet;

use super::settings::Tolerance;
use super::status::Report;
use crate::attempt::{Created, Item};
use crate::clock::Clock;

/// Why a wrapper is reset or requeued when its pods are on hardware that must be vacated.
pub(super) const SICK_NODES: &str = "AutopilotNoExecute";

/// What is there, of what should be.
#[derive(Debug, Default)]
pub(super) struct Observation {
    expected: u64,
    pending: u64,
    running: u64,
    succeeded: u64,
    failed: u64,
    exit_codes: Vec<i32>,
    missing_components: Vec<String>,
    failed_components: Vec<String>,
    /// A Job or JobSet that has more to do, though every pod so far may have succeeded.
    is_busy: bool,
    pub sick_nodes: Vec<String>,
}

impl Observation {
    pub fn of_pods(pods: &[PodRecord], pod_sets: &[PodSet]) -> Observation {
        let count = |phase| pods.iter().filter(|pod| pod.phase == phase).count() as u64;
        let failed = pods.iter().filter(|pod| pod.phase == PodPhase::Failed);
        Observation {
            expected: pod_sets.iter().map(|set| u64::from(set.count)).sum(),
            pending: count(PodPhase::Pending),
            running: count(PodPhase::Running),
            succeeded: count(PodPhase::Succeeded),
            failed: count(PodPhase::Failed),
            exit_codes: failed.flat_map(|pod| pod.exit_codes.iter().copied()).collect(),
            ..Observation::default()
        }
    }

    pub fn add_component(&mut self, item: &Item, object: Option<&Created>) {
        let name = || format!("{} {}", item.kind, item.name);
        let Some(object) = object.filter(|object| !object.is_deleting) else {
            return self.missing_components.push(name());
        };
        let conditions = object.conditions();
        let holds = |name: &str| conditions.iter().any(|(condition, holds)| condition == name && *holds);
        if matches!(item.kind.as_str(), "Job" | "PyTorchJob" | "JobSet") && holds("Failed") {
            self.failed_components.push(name());
        }
        self.is_busy |= match item.kind.as_str() {
            "Job" => item.api_version == "batch/v1" && !holds("Complete"),
            "JobSet" => !holds("Completed"),
            _ => false,
        };
    }
}

pub(super) struct Health<'a> {
    pub tolerance: &'a Tolerance,
    pub clock: &'a Clock,
    pub time_limit: Option<Duration>,
}

impl Health<'_> {
    /// Brings the report up to date. The first rule that applies decides.
    pub fn judge(&self, seen: &Observation, report: &mut Report) {
        let (clock, tolerance) = (self.clock, self.tolerance);
        let is_terminal = seen.exit_codes.iter().any(|code| tolerance.is_terminal(*code));
        let retries = if is_terminal { 0 } else { tolerance.retry_limit };
        if !seen.missing_components.is_empty() {
            return report.fail(reason::MISSING_COMPONENT, &format!("Deleted: {}", seen.missing_components.join(", ")));
        }
        if !seen.failed_components.is_empty() {
            let message = format!("Failed: {}", seen.failed_components.join(", "));
            return report.reset_or_fail(reason::FAILED_COMPONENT, &message, retries);
        }
        if seen.succeeded >= seen.expected.max(1) && seen.pending + seen.running + seen.failed == 0 && !seen.is_busy {
            return report.succeed(&format!("{} pods succeeded, and no others are left", seen.succeeded));
        }
        if let Some(limit) = self.time_limit.filter(|limit| clock.has_passed(report.since(QUOTA_RESERVED), *limit)) {
            return report.fail("DeadlineExceeded", &format!("It ran past its limit of {} seconds", limit.as_secs()));
        }
        if seen.failed > 0 {
            let message = format!("{} pods failed", seen.failed);
            report.set(UNHEALTHY, true, reason::FOUND_FAILED_PODS, &message);
            if clock.has_passed(report.since(UNHEALTHY), tolerance.failure_grace) {
                report.reset_or_fail(reason::FOUND_FAILED_PODS, &message, retries);
            }
            return;
        }
        if !seen.sick_nodes.is_empty() {
            return report.reset(SICK_NODES, &format!("Its pods must leave {}", seen.sick_nodes.join(", ")));
        }
        report.clear(UNHEALTHY, "FoundNoFailedPods", "");
        let counts = format!("{} pods pending; {} running; {} succeeded", seen.pending, seen.running, seen.succeeded);
        if seen.running + seen.succeeded >= seen.expected {
            return report.set(PODS_READY, true, reason::SUFFICIENT_PODS_READY, &counts);
        }
        report.clear(PODS_READY, reason::INSUFFICIENT_PODS_READY, &counts);
        let are_all_created = seen.pending + seen.running + seen.succeeded >= seen.expected;
        let grace = if are_all_created { tolerance.warmup_grace } else { tolerance.admission_grace };
        if clock.has_passed(report.since(RESOURCES_DEPLOYED), grace) {
            report.reset_or_fail(reason::INSUFFICIENT_PODS_READY, &counts, retries);
        }
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::workload::AppWrapperStatus;
    use roadstead_api::workload::v1beta2::Phase::{self, Failed, Resetting, Running, Succeeded};

    use super::*;
    use crate::clock::Onsets;
    use crate::clock::tests::at;

    /// The phase and the fault of a wrapper of two pods that started at 0, and was seen so then and at `second`.
    fn judged(seen: Observation, resets: i32, second: i64) -> (Phase, String) {
        let tolerance = Tolerance { terminal_exit_codes: vec![3], ..Tolerance::default() };
        let mut report =
            Report::resume(&AppWrapperStatus { resetting_count: resets, ..Default::default() }, &[], at(0));
        report.start("");
        report.run();
        let seen = Observation { expected: 2, ..seen };
        for now in [0, second] {
            if report.status.phase == Some(Running) {
                report = Report::resume(&report.status, &[], at(now));
                let clock = Clock::new(at(now), Onsets::new());
                Health { tolerance: &tolerance, clock: &clock, time_limit: None }.judge(&seen, &mut report);
            }
        }
        (report.status.phase.unwrap(), report.fault().map(|fault| fault.reason.clone()).unwrap_or_default())
    }

    #[test]
    fn the_first_rule_that_applies_decides() {
        let none = Observation::default;
        let name = || vec!["Job a".to_owned()];
        for (seen, resets, second, phase, fault) in [
            (Observation { running: 2, ..none() }, 0, 9999, Running, ""),
            (Observation { succeeded: 2, ..none() }, 0, 1, Succeeded, ""),
            (Observation { succeeded: 2, is_busy: true, ..none() }, 0, 1, Running, ""),
            (Observation { succeeded: 2, missing_components: name(), ..none() }, 0, 1, Failed, "MissingComponent"),
            (Observation { failed_components: name(), ..none() }, 0, 1, Resetting, "FailedComponent"),
            (Observation { failed_components: name(), ..none() }, 3, 1, Failed, "FailedComponent"),
            (Observation { failed: 1, ..none() }, 0, 59, Running, "FoundFailedPods"),
            (Observation { failed: 1, ..none() }, 0, 60, Resetting, "FoundFailedPods"),
            (Observation { failed: 1, exit_codes: vec![3], ..none() }, 0, 60, Failed, "FoundFailedPods"),
            (Observation { running: 2, sick_nodes: name(), ..none() }, 3, 1, Resetting, "AutopilotNoExecute"),
            (Observation { pending: 1, ..none() }, 0, 60, Resetting, "InsufficientPodsReady"),
            (Observation { pending: 2, ..none() }, 0, 299, Running, ""),
            (Observation { pending: 2, ..none() }, 0, 300, Resetting, "InsufficientPodsReady"),
        ] {
            let case = format!("{seen:?} after {second} s");
            assert_eq!(judged(seen, resets, second), (phase, fault.to_owned()), "{case}");
        }
    }
}
