//! Each slot of a schedule gets one Job.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::Object;

use super::{annotation, label, owner};

/// A schedule's name, and a time in seconds since 1970.
type Slot = (String, i64);

#[derive(Default)]
pub struct Slots {
    expected: Vec<Slot>,
    /// The UIDs of each slot's Jobs.
    seen: BTreeMap<Slot, BTreeSet<String>>,
}

impl Slots {
    pub fn expect(&mut self, schedule: &str, times: impl Iterator<Item = i64>) {
        self.expected.extend(times.map(|time| (schedule.to_owned(), time)));
    }

    pub fn count(&self) -> usize {
        self.seen.len()
    }

    pub fn see(&mut self, job: &Object) {
        let time = annotation(job, "roadstead.dev/slot-time").and_then(|text| text.parse::<Timestamp>().ok());
        // The queue's copy of a slot's Job is judged as a run of it.
        let schedule = label(job, "roadstead.dev/schedule").filter(|_| owner(job, "ScheduleRun").is_some());
        if let Some((schedule, time)) = schedule.zip(time) {
            self.seen.entry((schedule.to_owned(), time.as_second())).or_default().insert(job.uid().to_owned());
        }
    }

    pub fn check_none_is_doubled(&self) -> Result<()> {
        let doubled: Vec<_> = self.seen.iter().filter(|(_, jobs)| jobs.len() > 1).collect();
        ensure!(doubled.is_empty(), "some slots had several Jobs: {doubled:?}");
        Ok(())
    }

    pub fn check_none_is_lost(&self) -> Result<()> {
        let lost: Vec<_> = self.expected.iter().filter(|slot| !self.seen.contains_key(*slot)).collect();
        ensure!(lost.is_empty(), "some slots had no Job: {lost:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use roadstead_e2e::manifest;
    use serde_json::json;

    use super::{
        super::{complaint, runs::tests::at},
        *,
    };

    fn job(uid: &str, slot: i64) -> Object {
        (manifest::job("any").label("roadstead.dev/schedule", "s"))
            .annotate("roadstead.dev/slot-time", &at(slot).to_string())
            .with(json!({"metadata": {"uid": uid, "ownerReferences": [{"kind": "ScheduleRun", "uid": "run"}]}}))
    }

    #[test]
    fn a_slot_with_two_jobs_is_caught() {
        let mut slots = Slots::default();
        [job("a", 10), job("a", 10), job("b", 20)].iter().for_each(|job| slots.see(job));
        slots.check_none_is_doubled().unwrap();
        slots.see(&job("c", 10));
        complaint(slots.check_none_is_doubled());
    }

    #[test]
    fn a_slot_with_no_job_is_caught() {
        let mut slots = Slots::default();
        slots.expect("s", [10, 20, 30].into_iter());
        [job("a", 10), job("c", 30)].iter().for_each(|job| slots.see(job));
        assert!(complaint(slots.check_none_is_lost()).contains("20"));
        slots.see(&job("b", 20));
        slots.check_none_is_lost().unwrap();
    }
}
