//! Jobs, a line each.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::live::{JobState, QueuedJob};

use super::{amounts, elapsed, length, or_none, sweep};
use crate::hub::JobName;
use crate::output::Table;

/// Which columns a table of jobs has, beyond the usual ones.
#[derive(Clone, Copy, Default)]
pub struct JobColumns {
    /// The namespace, for jobs from several.
    pub namespace: bool,
    /// Priority, attempts, requests and the whole message.
    pub wide: bool,
}

impl JobColumns {
    /// A table of `jobs`, to which more rows can be added.
    pub fn table(self, jobs: &[QueuedJob], now: Timestamp) -> Table {
        let mut headings =
            vec!["NAME", "QUEUE", "STATE", "POSITION", "CLUSTER", "PODS", "AGE", "STARTS-IN", "ENDS-IN", "REASON"];
        if self.namespace {
            headings.insert(0, "NAMESPACE");
        }
        if self.wide {
            headings.extend(["PRIORITY", "ATTEMPTS", "REQUESTS", "MESSAGE"]);
        }
        let mut table = Table::new(headings);
        for job in jobs {
            table.row(self.row(job, now));
        }
        table
    }

    /// The cells of one job.
    pub fn row(self, job: &QueuedJob, now: Timestamp) -> Vec<String> {
        let time_until = |time: &Time| length(time.0.as_second() - now.as_second());
        let ends = job.borrowed.as_ref().map(|loan| &loan.until).into_iter().chain(&job.expected_end);
        let reason = job.reason.as_deref().filter(|_| job.state != JobState::Succeeded);
        let (cluster, pods, reason) = match &job.sweep {
            Some(progress) => (
                progress.clusters.iter().cloned().reduce(|list, cluster| format!("{list},{cluster}")),
                None,
                Some(sweep::tally(progress) + &reason.map(|reason| format!(" ({reason})")).unwrap_or_default()),
            ),
            None => {
                let reason = reason.or(job.borrowed.as_ref().map(|_| "Borrowing")).map(str::to_owned);
                (job.cluster.clone(), Some(pods(job)), failure(job).or(reason))
            }
        };
        let mut cells = vec![
            JobName::of(job).to_string(),
            or_none(job.queue.as_ref()),
            job.state.to_string(),
            or_none(job.position),
            or_none(cluster),
            or_none(pods),
            or_none(job.metadata.creation_timestamp.as_ref().map(|created| elapsed(created, now))),
            or_none(job.expected_start.as_ref().map(time_until)),
            or_none(ends.min().map(time_until)),
            or_none(reason),
        ];
        if self.namespace {
            cells.insert(0, or_none(job.metadata.namespace.as_ref()));
        }
        if self.wide {
            cells.extend([
                or_none(job.priority),
                job.attempts.to_string(),
                or_none(amounts(&job.requests, "=", ",")),
                or_none(job.message.as_ref()),
            ]);
        }
        cells
    }
}

/// The pods that run or have succeeded, out of those that it runs at once. Once it has succeeded, all of them.
fn pods(job: &QueuedJob) -> String {
    let (up, wanted) = (job.pods.running.saturating_add(job.pods.succeeded), job.pods.wanted);
    if wanted == 0 { up.to_string() } else { format!("{}/{wanted}", up.min(wanted)) }
}

/// `OOMKilled` or `ExitCode:3`, which say more than that a job ran out of tries.
fn failure(job: &QueuedJob) -> Option<String> {
    let ending = job.ending.as_ref().filter(|ending| job.state == JobState::Failed && !ending.pod.is_empty())?;
    Some(ending.bare_exit_code().map_or_else(|| ending.reason.clone(), |code| format!("ExitCode:{code}")))
}

/// `job/train is running on east`.
pub(super) fn headline(job: &QueuedJob) -> String {
    let state = match job.state {
        JobState::Waiting => "is waiting",
        JobState::Starting => "is starting",
        JobState::Running => "is running",
        JobState::Stopping => "is stopping",
        JobState::Unknown => "is out of reach",
        JobState::Succeeded => "succeeded",
        JobState::Failed => "failed",
    };
    let place = job.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
    format!("{} {state}{place}", JobName::of(job))
}

/// The message, or else the reason, where it adds to the state.
pub(super) fn cause(job: &QueuedJob) -> Option<&str> {
    job.message.as_deref().or(job.reason.as_deref()).filter(|_| job.state != JobState::Succeeded)
}

/// How far a job has come, in a sentence.
pub fn progress(job: &QueuedJob) -> String {
    match cause(job) {
        None if let Some(progress) = job.sweep.as_ref().filter(|_| job.state == JobState::Running) => {
            format!("{}: {}", headline(job), sweep::share_done(progress))
        }
        None if job.borrowed.is_some() => format!("{}, on reserved room that it must give back", headline(job)),
        Some(cause) => format!("{}: {cause}", headline(job)),
        None => headline(job),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::tests::{fixture, noon};

    fn jobs() -> Vec<QueuedJob> {
        fixture(
            r#"
- metadata: {name: train, namespace: vision, creationTimestamp: "2030-01-01T10:30:00Z"}
  queue: gpu
  state: Running
  cluster: east
  priority: 100
  attempts: 2
  pods: {wanted: 4, running: 3, pending: 1}
  requests: {cpu: 16, memory: 64Gi}
  expectedEnd: "2030-01-02T10:30:00Z"
  borrowed: {until: "2030-01-01T14:15:00Z"}
- metadata: {name: sweep, namespace: speech, creationTimestamp: "2030-01-01T11:59:15Z"}
  jobKind: AppWrapper
  position: 3
  expectedStart: "2030-01-01T17:15:00Z"
  reason: NoRoom
  message: "Waiting for \e[31mroom"
"#,
        )
    }

    #[test]
    fn the_usual_columns() {
        insta::assert_snapshot!(JobColumns::default().table(&jobs(), noon()).take());
    }

    #[test]
    fn every_column() {
        insta::assert_snapshot!(JobColumns { namespace: true, wide: true }.table(&jobs(), noon()).take());
    }
}
