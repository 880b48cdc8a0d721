//! The planner's estimate, in words that name nothing outside the job's own namespace.

use roadstead_api::live::QueuedJob;
use roadstead_planner::{Estimate, ExpectedStart, JobKey};

use super::instant;
use crate::Queue;
use crate::workload::Workload;

/// Says in `described` when `job` is expected to start, and what that depends on.
pub(super) fn add(queue: &Queue, job: &Workload, estimate: Option<Estimate>, described: &mut QueuedJob) {
    let Some(estimate) = estimate else { return };
    // The caller's rights may have been checked in this job's namespace alone.
    let namespace = job.object.namespace.as_str();
    let name = |other: &JobKey| {
        let other = queue.registry.get(other).filter(|other| other.object.namespace == namespace)?;
        Some(other.object.name.clone())
    };
    if let ExpectedStart::At(start) = estimate.start {
        described.expected_start = instant(start);
    }
    described.start_depends_on = phrases(&estimate, namespace, described.reservation.as_deref(), name);
}

fn phrases(
    estimate: &Estimate,
    namespace: &str,
    joins: Option<&str>,
    name: impl Fn(&JobKey) -> Option<String>,
) -> Vec<String> {
    let mut phrases = Vec::new();
    let after = listed(estimate.after.iter().map(&name), "job");
    let own = |full: &String| Some(format!("reservation/{}", full.strip_prefix(namespace)?.strip_prefix('/')?));
    let mut reservations = listed(estimate.reservations.iter().map(own), "reservation");
    match estimate.start {
        ExpectedStart::At(_) => phrases.extend(after.map(|jobs| format!("the end of {jobs}"))),
        ExpectedStart::AfterUnlimited => {
            phrases.push(format!("the end of {}, with no time limit", after.as_deref().unwrap_or("running work")));
        }
        ExpectedStart::AfterUnqueued => {
            phrases.push("the end of pods that are not queued, such as those of a Deployment".to_owned());
        }
        ExpectedStart::AfterGap => {
            let whose = reservations.take().unwrap_or_else(|| "reservations".to_owned());
            phrases.push(format!("a long enough gap between the windows of {whose}; none comes within five weeks"));
        }
        ExpectedStart::AfterSlots => {
            let name = joins.unwrap_or_default();
            return vec![format!("free slots in `reservation/{name}` before it closes; it has no later window")];
        }
        ExpectedStart::TooFarBack => return vec!["more jobs ahead of it than estimates reach".to_owned()],
        ExpectedStart::Blocked => return Vec::new(),
    }

    let own: Vec<_> = estimate.ahead.iter().filter_map(&name).map(|name| format!("`{name}`")).collect();
    let which = match own.len() {
        0 => String::new(),
        all if all == estimate.ahead_count => format!(": {}", own.join(", ")),
        _ => format!(", among them {}", own.join(", ")),
    };
    match estimate.ahead_count {
        0 => {}
        1 => phrases.push(format!("1 job that starts before it{which}")),
        count => phrases.push(format!("{count} jobs that start before it{which}")),
    }

    phrases.extend(match joins {
        Some(name) => Some(format!("the window of `reservation/{name}`")),
        None => reservations.map(|reservations| format!("the end of {reservations}")),
    });
    phrases
}

/// The names that may be shown, and a count of the rest.
fn listed(names: impl ExactSizeIterator<Item = Option<String>>, noun: &str) -> Option<String> {
    let all = names.len();
    let mut parts: Vec<_> = names.flatten().map(|name| format!("`{name}`")).collect();
    match all - parts.len() {
        0 => {}
        1 => parts.push(format!("a {noun} of another namespace")),
        others => parts.push(format!("{others} {noun}s of other namespaces")),
    }
    let last = parts.pop()?;
    Some(if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) })
}

#[cfg(test)]
mod tests {
    use roadstead_planner::Time;

    use super::*;

    #[test]
    fn only_the_own_namespace_is_named() {
        let estimate = Estimate {
            start: ExpectedStart::At(Time(0)),
            cluster: None,
            after: ["lab/a", "secret/b", "secret/c"].map(JobKey::from).to_vec(),
            ahead: ["secret/d", "lab/e"].map(JobKey::from).to_vec(),
            ahead_count: 9,
            reservations: ["lab/class", "laboratory/secret"].map(String::from).to_vec(),
        };
        let name = |job: &JobKey| job.as_str().strip_prefix("lab/").map(str::to_owned);
        let expected = [
            "the end of `a` and 2 jobs of other namespaces",
            "9 jobs that start before it, among them `e`",
            "the end of `reservation/class` and a reservation of another namespace",
        ];
        assert_eq!(phrases(&estimate, "lab", None, name), expected);
    }

    #[test]
    fn a_job_with_no_start_in_sight_is_told_the_cause_once() {
        let class = || vec!["lab/class".to_owned()];
        for (start, reservations, joins, cause) in [
            (ExpectedStart::AfterUnqueued, vec![], None, "pods that are not queued"),
            (ExpectedStart::AfterGap, class(), None, "gap between the windows of `reservation/class`"),
            (ExpectedStart::AfterSlots, class(), Some("class"), "free slots in `reservation/class`"),
        ] {
            let estimate =
                Estimate { start, cluster: None, after: vec![], ahead: vec![], ahead_count: 0, reservations };
            let phrases = phrases(&estimate, "lab", joins, |_| None);
            assert!(matches!(&phrases[..], [phrase] if phrase.contains(cause)), "{phrases:?}");
        }
    }
}
