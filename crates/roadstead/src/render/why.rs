//! One job in full: where it stands and, if it waits, what is short, by how much, on each cluster.

use jiff::Zoned;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::live::{
    ClusterFit, Ending, Explanation, JobState, Loan, PodCounts, QueuedJob, QuotaShortfall, Shortfall,
};
use roadstead_api::sweep::reason;

use super::fairness::percent;
use super::jobs::{cause, headline};
use super::{amount, amounts, counted, elapsed, length, moment, or_none, sweep};
use crate::output::{Table, printable};

/// How many of the jobs that one waits on are named.
const JOBS_NAMED: usize = 5;

/// How many characters of a line of a log are shown.
const LONGEST_LINE: usize = 500;

/// Why `job` is in the state that it is in. Times are in the zone of `now`.
pub fn why(job: &QueuedJob, now: &Zoned) -> String {
    let mut sections = vec![summary(job), facts(job, now)];
    if let Some(explanation) = &job.explanation {
        sections.extend([user_cap(&explanation.user_cap), quota(&explanation.quota), clusters(&explanation.clusters)]);
    }
    sections.push(sweep::failures(job));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The end of a failed job's log, to follow [`why`].
pub fn last_words(log: &str) -> String {
    // A progress bar redraws its line after each carriage return.
    let lines = log.lines().map(|line| line.trim_end().rsplit('\r').next().unwrap_or_default().replace('\t', "    "));
    let lines = lines.map(|line| line.chars().take(LONGEST_LINE).collect::<String>());
    lines.fold("\nThe end of its log:\n".to_owned(), |text, line| format!("{text}  {}\n", printable(&line)))
}

fn summary(job: &QueuedJob) -> String {
    let is_stuck = job.explanation.as_ref().is_some_and(|explanation| explanation.needs_action);
    let outlook = if is_stuck { ", and will not start until something is changed" } else { "" };
    let cause = match (cause(job), &job.explanation) {
        (Some(cause), _) => format!("{}.\n", printable(cause.trim_end().trim_end_matches('.'))),
        (None, Some(_)) => "It fits, and is about to be admitted.\n".to_owned(),
        (None, None) if job.state == JobState::Waiting => {
            "The queue has given no reason yet. If that lasts, check that `roadstead run` is running.\n".to_owned()
        }
        (None, None) => String::new(),
    };
    let is_of_a_task = job.sweep.as_ref().is_some_and(|progress| progress.waiting > 0)
        && !matches!(job.reason.as_deref(), Some(reason::BLOCKED | reason::SUSPENDED));
    let subject = if is_of_a_task && !cause.is_empty() { "Its next task: " } else { "" };
    let outlook = if job.state == JobState::Waiting { outlook } else { "" };
    format!("{}{outlook}.\n{subject}{cause}", printable(&headline(job)))
}

fn facts(job: &QueuedJob, now: &Zoned) -> String {
    let explanation = job.explanation.as_ref();
    let ago = |time| format!("{} ago", elapsed(time, now.timestamp()));
    let is_retried = job.attempts > u32::from(job.state != JobState::Waiting);
    let facts = [
        ("Author:", job.author.clone()),
        ("Tasks:", job.sweep.as_ref().map(sweep::tally)),
        ("Limit:", job.sweep.as_ref().map(|progress| format!("{} at once", progress.limit))),
        ("Ended with:", job.ending.as_ref().and_then(ending)),
        ("Queue:", queue(job)),
        ("Position:", explanation.and_then(position)),
        ("Past use:", explanation.and_then(past_use)),
        ("Priority:", job.priority.filter(|priority| *priority != 0).map(|priority| priority.to_string())),
        (if job.sweep.is_some() { "Each task:" } else { "Needs:" }, needs(job)),
        ("Pods:", pods(job.pods)),
        ("Time limit:", job.time_limit_seconds.map(|seconds| length(seconds.try_into().unwrap_or(i64::MAX)))),
        ("Reservation:", job.reservation.clone()),
        ("Submitted:", job.metadata.creation_timestamp.as_ref().map(ago)),
        ("Admitted:", job.admitted_at.as_ref().map(ago)),
        ("Finished:", job.finished_at.as_ref().map(ago)),
        ("Attempts:", is_retried.then(|| job.attempts.to_string())),
        ("Preempted by:", job.preempted_by.clone()),
        ("Waits on:", explanation.and_then(waiting_on)),
        ("Ends by:", job.expected_end.as_ref().map(|end| to_come(end, now))),
        ("Borrows until:", job.borrowed.as_ref().map(|loan| to_come(&loan.until, now))),
        ("", job.borrowed.as_ref().map(terms)),
        ("Expected start:", expected_start(job, now)),
    ];
    let labels = std::iter::once("Depends on:").chain(std::iter::repeat(""));
    super::facts(facts.into_iter().chain(labels.zip(job.start_depends_on.iter().cloned().map(Some))))
}

/// `OOMKilled, exit code 137, in container main of pod train-x7k2p on node gpu-3`.
fn ending(ending: &Ending) -> Option<String> {
    let Ending { reason, exit_code, pod, container, node, .. } =
        Some(ending).filter(|ending| !ending.pod.is_empty())?;
    let reason = ending.bare_exit_code().is_none().then(|| reason.clone());
    let cause = listed(reason.into_iter().chain(exit_code.map(|code| format!("exit code {code}"))))?;
    let node = node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
    Some(format!("{cause}, in container {container} of pod {pod}{node}"))
}

/// `in 2h, Tue 5 Jan 2027 09:00 CET`.
fn to_come(time: &Time, now: &Zoned) -> String {
    match time.0.as_second() - now.timestamp().as_second() {
        ..=0 => "now".to_owned(),
        seconds => format!("in {}, {}", length(seconds), moment(&time.0.to_zoned(now.time_zone().clone()))),
    }
}

fn expected_start(job: &QueuedJob, now: &Zoned) -> Option<String> {
    let known = job.expected_start.as_ref().map(|start| to_come(start, now));
    known.or_else(|| (!job.start_depends_on.is_empty()).then(|| "not known".to_owned()))
}

fn terms(loan: &Loan) -> String {
    let lender = loan.reservation.as_ref().map(|name| format!("reservation/{name}"));
    let lender = lender.as_deref().unwrap_or("a reservation of another namespace");
    format!("{lender} needs the room then; if the job still runs, it is stopped in time and queued again")
}

fn queue(job: &QueuedJob) -> Option<String> {
    let queue = job.queue.as_ref()?;
    Some(job.cluster_queue.as_ref().map_or_else(|| queue.clone(), |pool| format!("{queue}, in ClusterQueue {pool}")))
}

fn position(explanation: &Explanation) -> Option<String> {
    Some(format!("{} of {}", explanation.position?, explanation.queue_length))
}

fn past_use(explanation: &Explanation) -> Option<String> {
    Some(format!("{} of the queue by this author; those who have used less go first", percent(explanation.past_use?)))
}

fn needs(job: &QueuedJob) -> Option<String> {
    let requests = amounts(&job.requests, " ", ", ");
    match (job.pods.wanted, requests) {
        (0, requests) => requests,
        (pods, None) => Some(counted(pods, "pod")),
        (1, Some(requests)) => Some(format!("1 pod with {requests}")),
        (pods, Some(requests)) => Some(format!("{pods} pods at once, with {requests} in all")),
    }
}

fn pods(counts: PodCounts) -> Option<String> {
    let PodCounts { pending, running, succeeded, failed, .. } = counts;
    let phases = [(running, "running"), (pending, "pending"), (succeeded, "succeeded"), (failed, "failed")];
    let phases = phases.into_iter().filter(|(count, _)| *count > 0).map(|(count, phase)| format!("{count} {phase}"));
    listed(phases)
}

fn waiting_on(explanation: &Explanation) -> Option<String> {
    let named = listed(explanation.waiting_on.iter().take(JOBS_NAMED).cloned())?;
    Some(match explanation.waiting_on.len().saturating_sub(JOBS_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    })
}

fn user_cap(shortfalls: &[Shortfall]) -> String {
    if shortfalls.is_empty() {
        return String::new();
    }
    let mut table = Table::new(["USER'S CAP", "NEEDS", "FREE", "SHORT BY"]);
    for Shortfall { resource, needs, free, short } in shortfalls {
        let [needs, free, short] = [needs, free, short].map(|exact| amount(resource, exact));
        table.row([resource, &needs, &free, &short]);
    }
    table.take()
}

fn quota(shortfalls: &[QuotaShortfall]) -> String {
    if shortfalls.is_empty() {
        return String::new();
    }
    let mut table = Table::new(["QUOTA", "FLAVOR", "RESOURCE", "NEEDS", "FREE", "SHORT BY"]);
    for QuotaShortfall { queue, flavor, shortfall, most } in shortfalls {
        let Shortfall { resource, needs, free, short } = shortfall;
        let [needs, free, short] = [needs, free, short].map(|exact| amount(resource, exact));
        let never = most.as_ref().map(|most| format!("never has more than {}", amount(resource, most)));
        table.row([queue, &or_none(flavor.as_ref()), resource, &needs, &free, &short, &never.unwrap_or_default()]);
    }
    table.take()
}

fn clusters(clusters: &[ClusterFit]) -> String {
    if clusters.is_empty() {
        return String::new();
    }
    let mut table = Table::new(["CLUSTER", "FITS", "WHY"]);
    for cluster in clusters {
        table.row([cluster.name.as_str(), if cluster.fits { "yes" } else { "no" }, &cluster.message]);
        // With one node, or one pod, the two views often say the same.
        let on_best_node = cluster.best_node_shortfalls.iter().filter(|short| !cluster.shortfalls.contains(short));
        let ruled_out = cluster.ruled_out.iter().map(|out| format!("{} {}", counted(out.nodes, "node"), out.cause));
        let details = (cluster.shortfalls.iter().map(|short| lack(short, "in all")))
            .chain(on_best_node.map(|short| lack(short, "on the best node")))
            .chain(listed(ruled_out));
        for detail in details {
            table.row(["", "", &detail]);
        }
    }
    table.take()
}

fn lack(shortfall: &Shortfall, place: &str) -> String {
    let Shortfall { resource, needs, free, short } = shortfall;
    let [needs, free, short] = [needs, free, short].map(|exact| amount(resource, exact));
    format!("{resource} is short by {short} {place} (needs {needs}, {free} free)")
}

fn listed(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| format!("{list}, {item}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::tests::{fixture, local_noon};

    fn show(rest: &str) -> String {
        let metadata = r#"metadata: {name: train, creationTimestamp: "2030-01-01T11:55:48Z"}"#;
        why(&fixture(&format!("{metadata}{rest}")), &local_noon())
    }

    #[test]
    fn a_job_that_is_short_of_room() {
        insta::assert_snapshot!(show(
            r#"
queue: gpu
clusterQueue: research
priority: 100
message: "Waiting for room: no cluster can take all of the job's pods at once"
pods: {wanted: 4}
requests: {cpu: 16, memory: 64Gi}
timeLimitSeconds: 7200
expectedStart: "2030-01-01T17:15:00Z"
startDependsOn: [the end of vision/sweep, 2 jobs that start before it]
explanation:
  position: 3
  queueLength: 12
  clusters:
  - name: east
    message: 1 of 4 pods fit
    shortfalls:
    - {resource: cpu, needs: 16, free: 6500m, short: 9500m}
    - {resource: memory, needs: 64Gi, free: 48994188Ki, short: 18114676Ki}
    bestNodeShortfalls: [{resource: cpu, needs: 4, free: 2, short: 2}]
    ruledOut: [{nodes: 2, cause: short of cpu}, {nodes: 1, cause: cordoned}]
  - {name: hub, message: the job's cluster selector does not match it}
  - {name: west, message: it is unreachable}
"#
        ));
    }

    #[test]
    fn a_preempted_job_that_can_never_have_its_quota() {
        insta::assert_snapshot!(show(
            r#"
queue: gpu
attempts: 1
preemptedBy: speech/urgent
message: The job needs more nvidia.com/gpu than `research` can ever grant; ask for less, or raise the quota
pods: {wanted: 1}
requests: {nvidia.com/gpu: 8}
explanation:
  position: 1
  queueLength: 1
  needsAction: true
  waitingOn: [a/1, a/2, a/3, a/4, a/5, a/6, a/7]
  quota: [{queue: research, flavor: a100, resource: nvidia.com/gpu, needs: 8, free: 1, short: 7, most: 4}]
  clusters: [{name: hub, fits: true, message: it has room}]
"#
        ));
    }

    #[test]
    fn a_job_that_borrows() {
        insta::assert_snapshot!(show(
            r#"
state: Running
cluster: east
attempts: 1
timeLimitSeconds: 172800
expectedEnd: "2030-01-03T11:56:20Z"
borrowed: {until: "2030-01-02T08:00:00Z", reservation: class}
"#
        ));
    }

    #[test]
    fn a_failed_job_says_how_its_pod_ended_and_what_it_last_printed() {
        let told =
            show("\nstate: Failed\nending: {reason: OOMKilled, exitCode: 137, pod: p, container: main, node: n1}");
        assert!(told.contains("OOMKilled, exit code 137, in container main of pod p on node n1\n"), "{told}");
        let words = last_words("10%\r99%\r\n\x1b[2Jlost\n");
        assert_eq!(words, "\nThe end of its log:\n  99%\n  \\u{1b}[2Jlost\n");
    }

    #[test]
    fn a_job_that_failed() {
        insta::assert_snapshot!(show(
            r#"
state: Failed
cluster: east
attempts: 1
message: "Job has reached the specified backoff limit\n"
pods: {wanted: 2, succeeded: 1, failed: 1}
admittedAt: "2030-01-01T11:56:00Z"
finishedAt: "2030-01-01T11:59:00Z"
"#
        ));
    }
}
