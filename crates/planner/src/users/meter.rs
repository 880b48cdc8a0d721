//! A mean of what is held over time, in which a moment counts half after each half-life.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Resources, Time};

/// It is exact between changes, so it need not be read at any pace.
#[derive(Default)]
pub struct Meter {
    since: Time,
    /// The mean as of `since`.
    average: BTreeMap<String, f64>,
    /// What has been held from then on.
    held: Resources,
}

impl Meter {
    /// The mean at `time`, if nothing changes before.
    pub fn read(&self, time: Time, half_life: Duration) -> BTreeMap<String, f64> {
        let kept = (-time.since(self.since).div_duration_f64(half_life)).exp2();
        let mut average = self.average.clone();
        average.values_mut().for_each(|amount| *amount *= kept);
        for (resource, amount) in self.held.iter() {
            *average.entry(resource.to_owned()).or_default() += amount as f64 * (1.0 - kept);
        }
        average
    }

    pub fn hold(&mut self, held: Resources, now: Time, half_life: Duration) {
        *self = Self { since: now, average: self.read(now, half_life), held };
    }

    /// Takes up a reading from an earlier time. What is held now counts as held ever since.
    pub fn set(&mut self, average: BTreeMap<String, f64>, at: Time) {
        (self.average, self.since) = (average, at);
    }

    pub fn is_running(&self) -> bool {
        !self.held.is_empty()
    }
}
