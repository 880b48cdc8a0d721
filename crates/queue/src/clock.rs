//! Deadlines, as one turn of work on a job sees them.
//!
//! Asking whether a deadline has passed is also how a timer is set: the turn ends by sleeping until the earliest
//! deadline that had not. So no rule can check a time and forget to be woken for it.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::timestamp::later;

/// Something that is put up with for a while.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Trouble {
    CreationFails,
    PodsMissing,
    TooFewRunning,
    NoneScheduled,
    /// By the pod's UID.
    NotStarted(String),
    Unschedulable(String),
}

/// When each trouble of a job began. It is kept in memory, so a new leader starts these waits over, which errs on the
/// side of letting work run.
pub(crate) type Onsets = HashMap<Trouble, Timestamp>;

pub(crate) struct Clock {
    pub now: Timestamp,
    wake: Mutex<Option<Timestamp>>,
    onsets: Mutex<Onsets>,
}

impl Clock {
    pub fn new(now: Timestamp, onsets: Onsets) -> Clock {
        Clock { now, wake: Mutex::new(None), onsets: Mutex::new(onsets) }
    }

    /// Whether `wait` has gone by since `since`.
    pub fn has_passed(&self, since: Timestamp, wait: Duration) -> bool {
        let deadline = later(since, wait);
        if deadline > self.now {
            let mut wake = self.wake.lock();
            *wake = Some(wake.map_or(deadline, |earlier| earlier.min(deadline)));
        }
        deadline <= self.now
    }

    /// Asks for another turn, for what no watch reports.
    pub fn look_again_in(&self, wait: Duration) {
        self.has_passed(self.now, wait);
    }

    /// Whether `trouble` is present, and has been without a break for `wait`.
    pub fn has_lasted(&self, trouble: Trouble, is_present: bool, wait: Duration) -> bool {
        if !is_present {
            self.onsets.lock().remove(&trouble);
            return false;
        }
        let onset = *self.onsets.lock().entry(trouble).or_insert(self.now);
        self.has_passed(onset, wait)
    }

    /// Forgets the troubles for which `keep` is false.
    pub fn retain(&self, keep: impl Fn(&Trouble) -> bool) {
        self.onsets.lock().retain(|trouble, _| keep(trouble));
    }

    /// How long to sleep, and what the next turn must remember.
    pub fn finish(self) -> (Option<Duration>, Onsets) {
        let sleep = self.wake.into_inner().map(|wake| wake.duration_since(self.now).unsigned_abs());
        (sleep, self.onsets.into_inner())
    }
}

/// A count of seconds from a user's object. Less than none is none.
pub(crate) fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_turn_sleeps_until_the_earliest_deadline_that_it_asked_about() {
        let clock = Clock::new(at(100), Onsets::new());
        assert!(clock.has_passed(at(90), seconds(10)));
        assert!(!clock.has_passed(at(90), seconds(60)));
        assert!(!clock.has_passed(at(90), seconds(15)));
        assert!(!clock.has_passed(at(90), Duration::MAX));
        assert_eq!(clock.finish().0, Some(seconds(5)));
    }

    #[test]
    fn a_break_in_a_trouble_starts_its_wait_over() {
        let mut onsets = Onsets::new();
        let timeline = [(0, true), (9, true), (10, false), (11, true), (20, true), (21, true)];
        let verdicts = timeline.map(|(second, is_present)| {
            let clock = Clock::new(at(second), std::mem::take(&mut onsets));
            let verdict = clock.has_lasted(Trouble::PodsMissing, is_present, seconds(10));
            onsets = clock.finish().1;
            verdict
        });
        assert_eq!(verdicts, [false, false, false, false, false, true]);
    }
}
