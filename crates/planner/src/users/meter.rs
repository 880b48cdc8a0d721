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
        let (mut average, kept) = (self.average.clone(), kept_after(time.since(self.since), half_life));
        average.values_mut().for_each(|amount| *amount *= kept);
        add(&mut average, &self.held, 1.0 - kept);
        average
    }

    pub fn hold(&mut self, held: Resources, now: Time, half_life: Duration) {
        *self = Self { since: now, average: self.read(now, half_life), held };
    }

    /// Starts again from a reading that was taken `at` an earlier time, as if nothing had been held since.
    pub fn reset(&mut self, mut average: BTreeMap<String, f64>, at: Time, now: Time, half_life: Duration) {
        average.retain(|_, amount| amount.is_finite() && *amount > 0.0);
        average.values_mut().for_each(|amount| *amount *= kept_after(now.since(at), half_life));
        (self.average, self.since) = (average, now);
    }

    /// Counts `held` as having been held `from` some time until the last reset.
    pub fn backdate(&mut self, held: &Resources, from: Time, half_life: Duration) {
        add(&mut self.average, held, 1.0 - kept_after(self.since.since(from), half_life));
    }

    pub fn is_running(&self) -> bool {
        !self.held.is_empty()
    }
}

fn kept_after(age: Duration, half_life: Duration) -> f64 {
    (-age.div_duration_f64(half_life)).exp2()
}

fn add(average: &mut BTreeMap<String, f64>, held: &Resources, weight: f64) {
    for (resource, amount) in held.iter() {
        *average.entry(resource.to_owned()).or_default() += amount as f64 * weight;
    }
}
