//! A run, and the steps of its life. Pure.
//!
//! ```text
//!  Pending ─▶ Starting ─▶ Running ─▶ Succeeded | Failed | Replaced | Skipped
//!     ▲────────────┴─────────┘ after a failure, while retries are left
//! ```

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::duration;
use roadstead_api::schedule::{RunPhase, RunStatus, ScheduleRun, Work};
use roadstead_api::timestamp::{later, stored};

use crate::definition::Policy;
use crate::{Problem, names};

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// The most bytes of other programs' words that a status quotes.
const LONGEST_TEXT: usize = 1000;

/// One version of one run.
#[derive(Debug)]
pub(crate) struct Run {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub schedule: String,
    pub slot: Timestamp,
    pub is_requested: bool,
    pub status: RunStatus,
}

/// What a look at an attempt's work found.
#[derive(Debug, PartialEq)]
pub(crate) enum Progress {
    /// The work exists.
    Dispatched(Work),
    /// It is not over. The text says what it waits for, if anything.
    Waiting(String),
    /// It is not over, and will not get further without help.
    Stuck(Problem),
    /// The work existed, and no longer does.
    Gone,
    /// It is over. Where the work says when it ended, that is given.
    Ended(Outcome, Option<Timestamp>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Succeeded(Findings),
    Failed(Problem),
    Skipped(Problem),
}

/// What an attempt that succeeded has to tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Findings {
    pub backup: String,
    pub restore_duration: Option<Duration>,
    pub result: String,
}

/// Why an attempt must not go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    Replaced,
    TimedOut(Duration),
}

impl Progress {
    pub const UNDER_WAY: Self = Self::Waiting(String::new());

    pub fn failed(reason: &'static str, message: impl ToString) -> Self {
        Self::Ended(Outcome::Failed(Problem::new(reason, message)), None)
    }

    pub fn skipped(reason: &'static str, message: impl ToString) -> Self {
        Self::Ended(Outcome::Skipped(Problem::new(reason, message)), None)
    }

    pub fn succeeded(findings: Findings) -> Self {
        Self::Ended(Outcome::Succeeded(findings), None)
    }
}

impl Run {
    pub fn new(ScheduleRun { metadata, spec, status, .. }: ScheduleRun) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            schedule: spec.schedule_name,
            slot: spec.slot.map_or(Timestamp::UNIX_EPOCH, |slot| slot.0),
            is_requested: spec.requested,
            status,
        }
    }

    /// The name of its latest attempt.
    pub fn attempt(&self) -> String {
        names::attempt(&self.name, self.status.attempts)
    }

    /// When its latest attempt began.
    pub fn started(&self) -> Timestamp {
        self.status.start_time.as_ref().map_or(self.slot, |time| time.0)
    }

    /// The status that begins another attempt.
    pub fn begin(attempts_so_far: u32, now: Timestamp) -> RunStatus {
        let (attempts, start_time) = (attempts_so_far.saturating_add(1), Some(stored(now)));
        RunStatus { phase: RunPhase::Starting, attempts, start_time, ..RunStatus::default() }
    }

    /// The status that follows from `progress`. With a `stop`, the work must be over or gone.
    pub fn after(&self, progress: Progress, stop: Option<Stop>, policy: &Policy, now: Timestamp) -> RunStatus {
        let (old, blank) = (&self.status, self.saying("", ""));
        match (progress, stop) {
            (Progress::Ended(Outcome::Succeeded(findings), at), _) => RunStatus {
                backup: excerpt(&findings.backup),
                restore_duration: findings.restore_duration.map(duration::format).unwrap_or_default(),
                result: excerpt(&findings.result),
                ..self.finished(blank, RunPhase::Succeeded, at.unwrap_or(now))
            },
            (_, Some(Stop::Replaced)) => {
                self.finished(self.saying("Replaced", "A later run took its place"), RunPhase::Replaced, now)
            }
            (Progress::Ended(Outcome::Failed(problem), at), None) => self.failed(&problem, at, policy, now),
            (_, Some(Stop::TimedOut(limit))) => {
                let last_word = if old.message.is_empty() { String::new() } else { format!(": {}", old.message) };
                let message = format!("It did not end within {}{last_word}", duration::format(limit));
                self.failed(&Problem::new("TimedOut", message), None, policy, now)
            }
            (Progress::Ended(Outcome::Skipped(problem), _), None) => {
                self.finished(self.saying(problem.reason, &problem.message), RunPhase::Skipped, now)
            }
            (Progress::Gone, None) => {
                let work = old.work.as_ref().map(|work| format!("{:?} `{}`", work.kind, work.name));
                let message = format!("{} was deleted before it ended", work.as_deref().unwrap_or("The work"));
                self.failed(&Problem::new("Deleted", message), None, policy, now)
            }
            (Progress::Dispatched(work), None) => RunStatus { phase: RunPhase::Running, work: Some(work), ..blank },
            (Progress::Waiting(message), None) => self.saying("", &message),
            (Progress::Stuck(problem), None) => self.saying(problem.reason, &problem.message),
        }
    }

    fn saying(&self, reason: &str, message: &str) -> RunStatus {
        RunStatus { reason: reason.to_owned(), message: excerpt(message), ..self.status.clone() }
    }

    fn failed(&self, problem: &Problem, at: Option<Timestamp>, policy: &Policy, now: Timestamp) -> RunStatus {
        let (status, attempts) = (self.saying(problem.reason, &problem.message), self.status.attempts);
        if attempts > policy.retries {
            return self.finished(status, RunPhase::Failed, at.unwrap_or(now));
        }
        let pause = policy.retry_delay.saturating_mul(2u32.saturating_pow(attempts.saturating_sub(1)));
        let pause = pause.min(LONGEST_RETRY_DELAY.max(policy.retry_delay));
        RunStatus { phase: RunPhase::Pending, retry_time: Some(stored(later(now, pause))), ..status }
    }

    fn finished(&self, status: RunStatus, phase: RunPhase, at: Timestamp) -> RunStatus {
        let finish = stored(at.max(self.started()));
        let took = self.status.phase.is_attempting().then(|| finish.0.duration_since(self.started()).unsigned_abs());
        let duration = took.map(duration::format).unwrap_or_default();
        RunStatus { phase, finish_time: Some(finish), retry_time: None, duration, ..status }
    }
}

fn excerpt(text: &str) -> String {
    let text = text.trim();
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::definition::tests::at;

    /// A run whose first attempt began at its slot and, if it is finished, took a second.
    pub(crate) fn run(slot: i64, phase: RunPhase) -> Arc<Run> {
        let finish_time = phase.is_finished().then(|| stored(at(slot + 1)));
        let status = RunStatus { phase, finish_time, ..Run::begin(0, at(slot)) };
        Arc::new(Run { name: format!("run-{slot}"), slot: at(slot), status, ..Run::new(ScheduleRun::default()) })
    }

    #[test]
    fn how_an_attempt_ends() {
        let (timed_out, failure) = (Some(Stop::TimedOut(Duration::from_secs(5))), || Progress::failed("Broke", "no"));
        let success = || Progress::Ended(Outcome::Succeeded(Findings::default()), Some(at(3)));
        for (progress, stop, retries, phase, reason, duration) in [
            (success(), None, 0, RunPhase::Succeeded, "", "3s"),
            (success(), timed_out, 0, RunPhase::Succeeded, "", "3s"),
            (failure(), None, 0, RunPhase::Failed, "Broke", "9s"),
            (failure(), None, 1, RunPhase::Pending, "Broke", ""),
            (failure(), Some(Stop::Replaced), 1, RunPhase::Replaced, "Replaced", "9s"),
            (Progress::Gone, timed_out, 0, RunPhase::Failed, "TimedOut", "9s"),
            (Progress::Gone, timed_out, 1, RunPhase::Pending, "TimedOut", ""),
            (Progress::Gone, None, 0, RunPhase::Failed, "Deleted", "9s"),
            (Progress::skipped("Standby", ""), None, 1, RunPhase::Skipped, "Standby", "9s"),
            (Progress::Stuck(Problem::new("NoSecret", "")), None, 0, RunPhase::Running, "NoSecret", ""),
        ] {
            let status =
                run(0, RunPhase::Running).after(progress, stop, &Policy { retries, ..Policy::default() }, at(9));
            assert_eq!((status.phase, &*status.reason, &*status.duration), (phase, reason, duration));
        }
    }

    #[test]
    fn retries_wait_twice_as_long_each_time_up_to_an_hour() {
        let policy = Policy { retries: 20, ..Policy::default() };
        for (earlier, pause) in [(0, 10), (1, 20), (2, 40), (19, 3600)] {
            let run = Run { status: Run::begin(earlier, at(0)), ..Run::new(ScheduleRun::default()) };
            assert_eq!(run.after(Progress::Gone, None, &policy, at(0)).retry_time, Some(stored(at(pause))));
        }
    }
}
