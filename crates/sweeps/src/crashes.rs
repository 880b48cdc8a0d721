//! Plays [`plan`] and [`tally`] against a model of the hub, with turns that die between any two writes.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use roadstead_api::sweep::{IndexSet, Sweep, SweepSpec};

use crate::plan::{Jobs, Plan, plan};
use crate::tally::{News, Outcome, tally};
use crate::task::{Phase, TaskJob};

const TASKS: u32 = 30;

#[derive(Default)]
struct Hub {
    sweep: Sweep,
    jobs: Jobs,
    created: u32,
    /// How each run of each task went, as its pods would tell it.
    runs: BTreeMap<u32, Vec<Phase>>,
}

impl Hub {
    fn create(&mut self, index: u32) {
        self.created += 1;
        self.jobs.entry(index).or_insert(TaskJob { uid: self.created.to_string(), phase: Phase::Held });
    }

    /// A turn that dies once it has made so many `writes`. It starts from the Jobs as they were `seen`.
    fn turn(&mut self, indexes: &IndexSet, seen: &Jobs, mut writes: u32) -> Option<()> {
        let mut survive = || writes.checked_sub(1).map(|left| writes = left);
        let (status, mut news) = (self.sweep.status.clone().unwrap_or_default(), News::default());
        let Plan { release, delete, create } = plan(indexes, &self.sweep.spec, &status, seen);
        for index in release {
            survive()?;
            let is_held = |job: &&mut TaskJob| **job == seen[&index];
            self.jobs.get_mut(&index).filter(is_held).into_iter().for_each(|job| job.phase = Phase::Queued);
        }
        for index in delete {
            survive()?;
            if self.jobs.get(&index).is_some_and(|job| job.uid == seen[&index].uid) {
                assert_ne!(self.jobs.remove(&index).unwrap().phase, Phase::Queued, "task {index} was cut short");
            }
        }
        for index in create {
            survive()?;
            self.create(index);
            news.held.extend((self.jobs[&index].phase == Phase::Held).then_some(index));
        }
        for index in status.active_indexes.iter() {
            news.outcomes.extend(match self.jobs.get(&index).map(|job| job.phase) {
                Some(Phase::Succeeded) => Some((index, Outcome::Succeeded)),
                Some(Phase::Failed) => Some((index, Outcome::Failed(Box::default()))),
                Some(_) => None,
                None => panic!("task {index} lost its Job"),
            });
        }
        survive()?;
        self.sweep.status = Some(tally(&self.sweep, indexes, &news, Timestamp::UNIX_EPOCH));
        Some(())
    }

    fn run_some(&mut self, random: &mut Rng) {
        for (index, job) in self.jobs.iter_mut().filter(|(_, job)| job.phase == Phase::Queued) {
            if random.bool() {
                job.phase = if random.u32(..4) == 0 { Phase::Failed } else { Phase::Succeeded };
                self.runs.entry(*index).or_default().push(job.phase);
            }
        }
    }
}

#[test]
fn no_crash_loses_or_doubles_a_task() {
    for seed in 0..200 {
        let (mut random, indexes) = (Rng::with_seed(seed), IndexSet::from_iter(0..TASKS));
        // Half of the runs also have a watch that lags, and a deposed leader whose creations land late.
        let (limit, is_hostile) = (random.u32(1..12), seed % 2 == 1);
        let sweep = Sweep { spec: SweepSpec { limit: Some(limit), ..SweepSpec::default() }, ..Sweep::default() };
        let (mut hub, mut seen) = (Hub { sweep, ..Hub::default() }, Jobs::new());
        for step in 0.. {
            assert!(step < 10_000, "seed {seed}: the sweep is stuck at {:?}", hub.sweep.status);
            if !is_hostile || random.bool() {
                seen = hub.jobs.clone();
            }
            hub.turn(&indexes, &seen, random.u32(..2 * limit + 2));
            hub.run_some(&mut random);
            let status = hub.sweep.status.clone().unwrap_or_default();
            if is_hostile {
                status.succeeded_indexes.iter().nth(random.usize(..100)).into_iter().for_each(|late| hub.create(late));
            } else {
                assert!(hub.jobs.len() <= limit as usize, "seed {seed}: {:?}", hub.jobs);
            }
            if status.failed > 0 && random.u32(..10) == 0 {
                hub.sweep.spec.reruns = status.reruns + 1;
            }
            if status.succeeded == TASKS {
                break;
            }
        }
        for index in 0..TASKS {
            let (last, earlier) = hub.runs[&index].split_last().unwrap();
            assert_eq!(*last, Phase::Succeeded, "seed {seed}");
            assert!(earlier.iter().all(|run| *run == Phase::Failed), "seed {seed}: task {index} succeeded twice");
            assert!(earlier.len() <= hub.sweep.spec.reruns as usize, "seed {seed}: task {index} ran unasked");
        }
    }
}
