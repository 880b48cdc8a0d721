//! One turn on a sweep: act on the status as it is stored, see what has ended, and write the status at most once.
//!
//! That write starts the next turn, which acts on it. So recovering from a crash is the same code as running.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use jiff::{SignedDuration, Timestamp};
use roadstead_api::live::JobState;
use roadstead_api::sweep::{HELD_ANNOTATION, IndexSet, Sweep, SweepStatus, reason, task_name};
use roadstead_runtime::{ApiError, ObjectKey, ObjectRef, Propagation, Raw, Resource};
use serde_json::{Value, json};

use crate::plan::{Jobs, Plan, plan};
use crate::tally::{News, Outcome, tally};
use crate::task::{Phase, Reading, job_of, owned_by};
use crate::{Sweeps, records};

const CALLS_AT_ONCE: usize = 8;

/// How long a failed task waits for the queue to write how it ended.
const SETTLING: SignedDuration = SignedDuration::from_secs(60);

/// For what no watch reports: that a refusal has been mended, or that the wait above is over.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

const LONGEST_PROBLEM: usize = 1000;

struct Turn<'a> {
    sweeps: &'a Sweeps,
    raw: Raw,
    sweep: Sweep,
    jobs: Jobs,
}

/// What came of creating a task's Job.
enum Creation {
    Held,
    /// Its Job from before a rerun is still there. The watch will show that, and a later turn delete it.
    InTheWay,
    /// In the hub's words.
    Refused(String),
}

/// Returns when the next turn is due if nothing happens meanwhile.
pub(crate) async fn take_turn(sweeps: &Sweeps, key: &ObjectKey, led_since: Timestamp) -> Result<Option<Duration>> {
    let Some(cached) = sweeps.sweeps.entry(key) else { return Ok(None) };
    let uid = cached.ok().and_then(|sweep| sweep.metadata.uid.clone()).unwrap_or_default();
    // The Jobs first, and then the sweep afresh: a status older than the Jobs would have a rerun's Job deleted.
    let jobs = sweeps.tasks.of(key, &uid);
    let Some(raw) = sweeps.hub.get_opt(&Resource::of::<Sweep>(), key).await? else { return Ok(None) };
    match raw.parse::<Sweep>() {
        Ok(sweep) if raw.uid() == uid && sweep.metadata.deletion_timestamp.is_none() => {
            Turn { sweeps, raw, sweep, jobs }.take(led_since).await
        }
        Ok(_) => Ok(None),
        Err(error) => {
            let message = format!("Roadstead cannot read this sweep: {error}");
            sweeps.events.warning(&ObjectRef::of(&Resource::of::<Sweep>(), &raw), "Unreadable", message);
            Ok(None)
        }
    }
}

impl Turn<'_> {
    async fn take(&self, led_since: Timestamp) -> Result<Option<Duration>> {
        let (old, mut news) = (self.sweep.status.clone().unwrap_or_default(), News::default());
        let indexes: IndexSet = self.sweep.spec.indexes.parse().unwrap_or_else(|error| {
            news.problem = Some(format!("`spec.indexes` cannot be read: {error}"));
            IndexSet::default()
        });
        let Plan { release, delete, create } = plan(&indexes, &self.sweep.spec, &old, &self.jobs);
        each(release, |index| self.release(index)).await?;
        each(delete, |index| self.delete(index)).await?;
        let is_refused = self.create(&create, &mut news).await?;

        let (now, mut suspects, mut is_settling) = (Timestamp::now(), Vec::new(), false);
        for index in old.active_indexes.iter() {
            match self.jobs.get(&index).map(|job| job.phase) {
                Some(Phase::Held | Phase::Queued) => {}
                Some(Phase::Settling(since)) if may_settle(since, led_since, now) => is_settling = true,
                _ => suspects.push(index),
            }
        }
        news.outcomes = each(suspects, |index| self.outcome(index)).await?.into_iter().flatten().collect();

        let new = tally(&self.sweep, &indexes, &news, now);
        if new != old {
            self.keep_records(&news, &new).await?;
            self.write(&old, &new).await?;
        }
        Ok((is_refused || is_settling).then_some(LOOK_AGAIN))
    }

    fn key_of(&self, index: u32) -> ObjectKey {
        ObjectKey::new(self.raw.namespace(), task_name(self.raw.name(), index))
    }

    fn uid_of(&self, index: u32) -> Option<&str> {
        self.jobs.get(&index).map(|job| job.uid.as_str())
    }

    /// The task's Job as it is now, if it has one.
    async fn read(&self, index: u32) -> Result<Option<(Raw, Reading)>, ApiError> {
        let raw = self.sweeps.hub.get_opt(&Resource::JOBS, &self.key_of(index)).await?;
        Ok(raw.and_then(|raw| Reading::of(&raw).filter(|it| it.owner == self.raw.uid()).map(|it| (raw, it))))
    }

    async fn release(&self, index: u32) -> Result<()> {
        let patch = json!({"metadata": {"uid": self.uid_of(index), "annotations": {HELD_ANNOTATION: null}}});
        match self.sweeps.hub.merge_patch(&Resource::JOBS, &self.key_of(index), patch).await {
            Ok(written) => self.sweeps.job_watch.assume(&written),
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) => return Err(error).with_context(|| format!("cannot release task {index}")),
        }
        Ok(())
    }

    async fn delete(&self, index: u32) -> Result<()> {
        let key = self.key_of(index);
        let deleted = self.sweeps.hub.delete(&Resource::JOBS, &key, self.uid_of(index), Propagation::Background).await;
        deleted.with_context(|| format!("cannot delete the Job of task {index}"))
    }

    /// Says whether a Job was refused. The first goes alone, since what is wrong with one is mostly wrong with all.
    async fn create(&self, indexes: &[u32], news: &mut News) -> Result<bool> {
        let (first, rest) = indexes.split_at(indexes.len().min(1));
        for wave in std::iter::once(first).chain(rest.chunks(CALLS_AT_ONCE)) {
            for (&index, creation) in wave.iter().zip(each(wave.to_vec(), |index| self.create_one(index)).await?) {
                match creation {
                    Creation::Held => news.held.push(index),
                    Creation::Refused(words) if news.problem.is_none() => {
                        let words = &words[..words.floor_char_boundary(LONGEST_PROBLEM)];
                        news.problem = Some(format!("Task {index} cannot be created: {words}"));
                    }
                    Creation::Refused(_) | Creation::InTheWay => {}
                }
            }
            if news.problem.is_some() {
                return Ok(!indexes.is_empty());
            }
        }
        Ok(false)
    }

    async fn create_one(&self, index: u32) -> Result<Creation> {
        let mut job = job_of(&self.sweep, index);
        job["metadata"]["ownerReferences"] = owned_by(&self.sweep);
        let created = match self.sweeps.hub.create(&Resource::JOBS, self.raw.namespace(), job).await {
            Ok(created) => created,
            // The answer to an earlier try may have been lost.
            Err(error) if error.is_already_exists() => match self.read(index).await? {
                Some((raw, reading)) if reading.job.phase == Phase::Held => raw,
                Some(_) => return Ok(Creation::InTheWay),
                None => return Ok(Creation::Refused(format!("another Job is named `{}`", self.key_of(index).name))),
            },
            Err(error) if error.is_refusal() => return Ok(Creation::Refused(error.message())),
            Err(error) => return Err(error).with_context(|| format!("cannot create task {index}")),
        };
        self.sweeps.job_watch.assume(&created);
        Ok(Creation::Held)
    }

    /// Asks the hub itself, since the watch may show no Job yet, or one from before a rerun.
    async fn outcome(&self, index: u32) -> Result<Option<(u32, Outcome)>> {
        let outcome = match self.read(index).await?.map(|(_, reading)| reading) {
            Some(reading) if reading.summary.state == JobState::Succeeded => Outcome::Succeeded,
            Some(reading) if reading.summary.state == JobState::Failed => {
                Outcome::Failed(Box::new(records::record_of(reading)))
            }
            Some(reading) if reading.job.phase != Phase::Deleting => return Ok(None),
            _ => Outcome::Cancelled,
        };
        Ok(Some((index, outcome)))
    }

    /// A sweep goes on without its records, if the hub will not have them.
    async fn keep_records(&self, news: &News, status: &SweepStatus) -> Result<()> {
        let listed = &status.recorded_indexes;
        let new = Vec::from_iter(news.outcomes.iter().filter_map(|(index, outcome)| match outcome {
            Outcome::Failed(record) if listed.contains(*index) => Some((*index, &**record)),
            _ => None,
        }));
        if new.is_empty() {
            return Ok(());
        }
        match records::store(&self.sweeps.hub, &self.sweep, listed, &new).await {
            Err(error) if records::is_refusal(&error) => {
                let message = format!("The logs of failed tasks are not kept: {error:#}");
                self.sweeps.events.warning(&self.reference(), "RecordsNotKept", message);
                Ok(())
            }
            stored => stored,
        }
    }

    async fn write(&self, old: &SweepStatus, new: &SweepStatus) -> Result<()> {
        let mut object: Value = self.raw.parse()?;
        object["status"] = json!(new);
        match self.sweeps.hub.replace_status(&Resource::of::<Sweep>(), self.raw.key(), object).await {
            Ok(written) => self.sweeps.sweep_watch.assume(&written),
            // Whichever write won starts the next turn.
            Err(error) if error.is_conflict() || error.is_not_found() => return Ok(()),
            Err(error) => return Err(error).context("cannot write the status"),
        }
        if let Some(now) = new.finished().filter(|now| old.finished().is_none_or(|old| old.reason != now.reason)) {
            match now.reason.as_str() {
                reason::ACTIVE => {}
                reason::BLOCKED | reason::FAILED => {
                    self.sweeps.events.warning(&self.reference(), &now.reason, &now.message)
                }
                _ => self.sweeps.events.normal(&self.reference(), &now.reason, &now.message),
            }
        }
        Ok(())
    }

    fn reference(&self) -> ObjectRef {
        ObjectRef::of(&Resource::of::<Sweep>(), &self.raw)
    }
}

/// Whether the queue may yet write how a task ended. It could not begin to before this process led.
fn may_settle(failed: Timestamp, led_since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(failed.max(led_since)) < SETTLING
}

/// Makes a call for each index, a few at once, and gives the answers in order.
async fn each<T, F: Future<Output = Result<T>>>(indexes: Vec<u32>, call: impl Fn(u32) -> F) -> Result<Vec<T>> {
    stream::iter(indexes).map(call).buffered(CALLS_AT_ONCE).try_collect().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_task_waits_for_its_ending_through_a_minute_of_leading() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        for (failed, led_since, waits) in [(990, 0, true), (900, 0, false), (400, 999, true), (400, 900, false)] {
            assert_eq!(may_settle(at(failed), at(led_since), at(1000)), waits, "{failed} {led_since}");
        }
    }
}
