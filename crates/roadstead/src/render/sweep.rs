//! How far a sweep has come, and how its tasks failed.

use roadstead_api::live::{FailedTasks, QueuedJob, SweepProgress};
use roadstead_api::sweep::reason;

use crate::output::{Table, printable};

/// How many characters of a list of indexes are shown.
const LONGEST_INDEXES: usize = 60;

/// `412/1000 succeeded, 3 failed, 20 running, 30 waiting`.
pub(super) fn tally(progress: &SweepProgress) -> String {
    let SweepProgress { tasks, succeeded, failed, running, waiting, .. } = progress;
    let others =
        [(failed, "failed"), (running, "running"), (waiting, "waiting")].into_iter().filter(|(count, _)| **count > 0);
    others.fold(format!("{succeeded}/{tasks} succeeded"), |text, (count, state)| format!("{text}, {count} {state}"))
}

/// As [`tally`], but it changes only a hundred times however many tasks there are.
pub(super) fn share_done(progress: &SweepProgress) -> String {
    let SweepProgress { tasks, succeeded, failed, .. } = *progress;
    let percent = (u64::from(succeeded) + u64::from(failed)) * 100 / u64::from(tasks.max(1));
    format!("{percent}% of its tasks have ended{}", if failed > 0 { ", and some failed" } else { "" })
}

/// The failed tasks by cause, and what to do about them.
pub(super) fn failures(job: &QueuedJob) -> String {
    let Some(progress) = job.sweep.as_ref().filter(|progress| !progress.failures.is_empty()) else {
        return String::new();
    };
    let mut table = Table::new(["FAILED", "CAUSE", "TASKS"]);
    for FailedTasks { reason, exit_code, count, indexes } in &progress.failures {
        let cause = exit_code.map_or_else(|| reason.clone(), |code| format!("exit code {code}"));
        let cut = indexes.get(..LONGEST_INDEXES).and_then(|start| start.rsplit_once(','));
        table.row([count.to_string(), cause, cut.map_or_else(|| indexes.clone(), |(whole, _)| format!("{whole},..."))]);
    }
    let name = printable(job.metadata.name.as_deref().unwrap_or_default());
    let advice = progress.failures.iter().find(|failure| failure.reason != reason::CANCELLED).map(|failure| {
        let first = failure.indexes.split([',', '-']).next().unwrap_or_default();
        format!("\n`roadstead why {name}_{first}` tells of one task, and `roadstead retry {name}` runs the failed ones again.\n")
    });
    table.take() + &advice.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::render::tests::{fixture, local_noon, noon};
    use crate::render::{JobColumns, progress, why};

    const SWEEP: &str = r#"
metadata: {name: grid, creationTimestamp: "2030-01-01T11:00:00Z"}
jobKind: Sweep
queue: gpu
state: Running
reason: NoRoom
message: Waiting for room
requests: {cpu: 2}
sweep:
  {tasks: 1000, succeeded: 412, failed: 33, running: 20, waiting: 30, limit: 50, clusters: [east, hub], failures: [
    {reason: Cancelled, count: 10, indexes: 990-999},
    {reason: Error, exitCode: 3, count: 22, indexes: "17-19,23,29,31,37,41,43,47,53,59,61,67,71,73,79,83,89,97,101,103"},
    {reason: OOMKilled, count: 1, indexes: "400"}]}
"#;

    #[test]
    fn a_sweep_is_one_line_and_its_failures_are_told_by_cause() {
        let sweep = fixture(SWEEP);
        let row = JobColumns::default().row(&sweep, noon());
        assert_eq!(row[..7], ["sweep/grid", "gpu", "Running", "-", "east,hub", "-", "1h"]);
        assert_eq!(row[9], "412/1000 succeeded, 33 failed, 20 running, 30 waiting (NoRoom)");
        assert_eq!(progress(&sweep), "sweep/grid is running: Waiting for room");
        insta::assert_snapshot!(why(&sweep, &local_noon()), @r"
        sweep/grid is running.
        Its next task: Waiting for room.

        Tasks:       412/1000 succeeded, 33 failed, 20 running, 30 waiting
        Limit:       50 at once
        Queue:       gpu
        Each task:   cpu 2
        Submitted:   1h ago

        FAILED   CAUSE         TASKS
        10       Cancelled     990-999
        22       exit code 3   17-19,23,29,31,37,41,43,47,53,59,61,67,71,73,79,83,89,97,...
        1        OOMKilled     400

        `roadstead why grid_17` tells of one task, and `roadstead retry grid` runs the failed ones again.
        ");
    }
}
