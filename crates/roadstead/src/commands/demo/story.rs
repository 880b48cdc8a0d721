//! What became of the demo's jobs: the news in each look at them, and whether the whole went as it should. Pure.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use roadstead_api::live::{JobState, QueuedJob};

use crate::hub::JobName;
use crate::render;

#[derive(Default)]
pub struct Story {
    /// The jobs as last seen, in the order of submission.
    jobs: Vec<QueuedJob>,
    /// The jobs that the queue was seen to hold back.
    waited: HashSet<String>,
}

impl Story {
    /// Takes in the jobs as they are now, in the order of submission, and returns what is new: ends, then starts.
    pub fn update(&mut self, jobs: Vec<QueuedJob>) -> Vec<String> {
        let (mut ends, mut starts) = (Vec::new(), Vec::new());
        for (index, job) in jobs.iter().enumerate() {
            let (name, before) = (JobName::of(job).to_string(), self.jobs.get(index));
            if is_held(job) {
                self.waited.insert(name.clone());
            }
            let Some(cluster) = job.cluster.as_ref().filter(|_| job.state != JobState::Waiting) else { continue };
            if has_ended(job) && !before.is_some_and(has_ended) {
                let how = if job.state == JobState::Failed { "failed" } else { "is done" };
                ends.push(format!("{name} {how} on {cluster}"));
            } else if before.is_some_and(|before| before.state == JobState::Waiting) {
                let passed = jobs.iter().take(index).filter(|earlier| is_held(earlier));
                let passed = Vec::from_iter(passed.map(|earlier| JobName::of(earlier).to_string())).join(" and ");
                let ahead = if passed.is_empty() { passed } else { format!(", ahead of {passed}") };
                starts.push(format!("{name} is placed on {cluster}{ahead}"));
            }
        }
        self.jobs = jobs;
        [ends, starts].concat()
    }

    /// The jobs that the queue holds back now.
    pub fn held(&self) -> impl Iterator<Item = &QueuedJob> {
        self.jobs.iter().filter(|job| is_held(job))
    }

    /// Fails, naming a job, unless `test` holds for all.
    pub fn all(&self, test: impl Fn(&QueuedJob) -> bool) -> Result<()> {
        self.jobs.iter().try_for_each(|job| {
            ensure!(test(job), "{}", render::progress(job));
            Ok(())
        })
    }

    /// Sums it up, or fails unless every job succeeded, some had to wait, and the work was spread.
    pub fn conclude(&self) -> Result<String> {
        self.all(|job| job.state == JobState::Succeeded)?;
        let clusters = BTreeSet::from_iter(self.jobs.iter().filter_map(|job| job.cluster.as_ref())).len();
        ensure!(clusters > 1, "all of the work ran on one cluster");
        ensure!(!self.waited.is_empty(), "no job had to wait");
        let (jobs, waited) = (self.jobs.len(), self.waited.len());
        Ok(format!("All {jobs} jobs succeeded, on {clusters} clusters; {waited} had to wait."))
    }
}

/// Every job waits for a moment, until the queue has looked at it. Only one that must go on waiting has a reason.
pub fn is_held(job: &QueuedJob) -> bool {
    job.state == JobState::Waiting && job.reason.is_some()
}

/// A job's room is free as soon as its pods have ended, which is a moment before the job itself says so.
fn has_ended(job: &QueuedJob) -> bool {
    job.state.is_finished() || (job.pods.succeeded > 0 && job.pods.running == 0 && job.pods.pending == 0)
}

#[cfg(test)]
mod tests {
    use JobState::{Failed, Running, Starting, Succeeded, Waiting};

    use super::*;

    /// Jobs `a`, `b` and so on, each with its cluster, or with its reason if it waits.
    fn look(states: &[(JobState, &str)]) -> Vec<QueuedJob> {
        let job = |(name, &(state, detail)): (char, &(JobState, &str))| {
            let detail = Some(detail.to_owned()).filter(|detail| !detail.is_empty());
            let (reason, cluster) = if state == Waiting { (detail, None) } else { (None, detail) };
            let mut job = QueuedJob { state, reason, cluster, ..QueuedJob::default() };
            job.metadata.name = Some(name.into());
            job
        };
        ('a'..).zip(states).map(job).collect()
    }

    #[test]
    fn an_end_is_told_before_the_start_that_it_allows_and_only_once() {
        let mut story = Story::default();
        assert!(story.update(look(&[(Waiting, "NoRoom"), (Waiting, "NoRoom"), (Running, "east")])).is_empty());
        let next = look(&[(Waiting, "NoRoom"), (Starting, "east"), (Succeeded, "east")]);
        assert_eq!(story.update(next.clone()), ["job/c is done on east", "job/b is placed on east, ahead of job/a"]);
        assert!(story.update(next).is_empty());
    }

    #[test]
    fn the_demo_passes_only_if_it_showed_what_it_claims() {
        for (reason, end, conclusion) in [
            ("NoRoom", (Succeeded, "west"), "All 2 jobs succeeded, on 2 clusters; 1 had to wait."),
            ("NoRoom", (Failed, "west"), "job/b failed on west"),
            ("NoRoom", (Succeeded, "east"), "all of the work ran on one cluster"),
            ("", (Succeeded, "west"), "no job had to wait"),
        ] {
            let mut story = Story::default();
            story.update(look(&[(Running, "east"), (Waiting, reason)]));
            story.update(look(&[(Succeeded, "east"), end]));
            assert_eq!(story.conclude().unwrap_or_else(|error| error.to_string()), conclusion);
        }
    }
}
