//! One turn of one schedule: move its runs on, claim what is due, and start what was claimed.
//!
//! A turn is never told what changed. It reads the records anew after each write, and each write brings another turn.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_api::schedule::{MissReason, Overlap, RunPhase, RunStatus};
use roadstead_api::timestamp::later;
use roadstead_runtime::{ApiError, Urgency};

use crate::definition::Policy;
use crate::plan::{LONGEST_BACKLOG, Plan, Tally, plan};
use crate::registry::{RIGHT_OF_WAY, Task};
use crate::run::{Outcome, Progress, Run, Stop};
use crate::store::Handle;
use crate::target::Attempt;
use crate::{Problem, Scheduler, names};

/// Timers count real time, and slots are on a clock that may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// How long a slot waits to learn whether an earlier run is really unfinished, before it is missed for that.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(15);

const API_ERROR: &str = "ApiError";

pub(crate) async fn take(scheduler: &Arc<Scheduler>, handle: Handle) -> Result<Option<Duration>> {
    let policy = handle.definition.rules.as_ref().map(|rules| rules.policy).unwrap_or_default();
    let mut turn = Turn { scheduler, handle, policy, wake: None };
    // A run that has ended must not count against the next slot, and one that cannot be followed must not stop it.
    let followed = turn.move_runs().await;
    let claimed = match turn.claim(followed.is_ok()).await {
        Ok(true) => turn.move_runs().await,
        other => other.map(drop),
    };
    turn.finish();
    followed.and(claimed).map(|()| None)
}

struct Turn<'a> {
    scheduler: &'a Arc<Scheduler>,
    handle: Handle,
    policy: Policy,
    /// When the next turn is needed, even if nothing changes.
    wake: Option<Timestamp>,
}

impl Turn<'_> {
    fn runs(&self) -> Vec<Arc<Run>> {
        let view = self.scheduler.registry.lock().view(&self.handle.key);
        view.filter(|view| view.definition.uid == self.handle.definition.uid).map(|view| view.runs).unwrap_or_default()
    }

    fn unfinished(&self) -> Vec<Arc<Run>> {
        let mut runs = self.runs();
        runs.retain(|run| !run.status.phase.is_finished());
        // A slot that is claimed late sorts before a request that is under way already.
        runs.sort_by_key(|run| run.status.attempts == 0);
        runs
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |earlier| earlier.min(time)));
    }

    /// Runs go one at a time, oldest first.
    async fn move_runs(&mut self) -> Result<()> {
        let runs = self.unfinished();
        for (index, run) in runs.iter().enumerate() {
            let is_replaced =
                (self.policy.overlap == Overlap::Replace || self.policy.gives_up_on(run)) && index + 1 < runs.len();
            let status = match run.status.phase {
                RunPhase::Pending if is_replaced => {
                    run.after(Progress::Gone, Some(Stop::Replaced), &self.policy, Timestamp::now())
                }
                RunPhase::Pending => self.begin_or_wait(run),
                _ => self.pursue(run, is_replaced).await?,
            };
            self.record(run, &status).await?;
            if !status.phase.is_finished() {
                break;
            }
        }
        Ok(())
    }

    fn begin_or_wait(&mut self, run: &Run) -> RunStatus {
        let now = Timestamp::now();
        if let Some(time) = run.status.retry_time.as_ref().filter(|time| time.0 > now) {
            self.wake_at(time.0);
            return run.status.clone();
        }
        let taken = self.scheduler.registry.lock().take_database(&self.handle.key, now);
        let message = match (&self.handle.definition.rules, taken) {
            (Ok(_), Ok(())) => return Run::begin(run.status.attempts, now),
            (Err(_), _) => "It waits for the schedule to be valid".to_owned(),
            (Ok(_), Err(other)) => {
                self.wake_at(later(now, RIGHT_OF_WAY));
                format!("It waits for the backup of schedule `{other}`")
            }
        };
        run.after(Progress::Waiting(message), None, &self.policy, now)
    }

    /// Starts the work of the run's attempt, follows it, or stops it.
    async fn pursue(&mut self, run: &Run, is_replaced: bool) -> Result<RunStatus> {
        let now = Timestamp::now();
        // The start is stored in whole seconds, and no attempt gets less than its time.
        let deadline = self.policy.timeout.map(|limit| (limit, later(run.started(), limit + Duration::from_secs(1))));
        let timed_out = deadline.filter(|(_, time)| *time <= now).map(|(limit, _)| Stop::TimedOut(limit));
        let stop = is_replaced.then_some(Stop::Replaced).or(timed_out);
        if let Some((_, time)) = deadline.filter(|_| stop.is_none()) {
            self.wake_at(time);
        }

        let attempt = Attempt::new(self.scheduler, &self.handle, run);
        let progress = match attempt.look(stop.is_none()).await {
            Ok(progress) => progress,
            Err(error) if error.is_refusal() && run.status.phase == RunPhase::Starting => {
                Progress::failed("Refused", error)
            }
            Err(error) if error.is_conflict() => return Err(error.into()),
            Err(error) => {
                attempt.look_again_soon();
                // The words may differ each time, and recording them would bring the next turn at once.
                if stop.is_none() && run.status.reason == API_ERROR {
                    return Ok(run.status.clone());
                }
                Progress::Stuck(Problem::new(API_ERROR, error))
            }
        };
        let stop = match (&progress, stop) {
            (Progress::Dispatched(_), _) => None,
            // It failed by itself, and its own words say more than that it was late.
            (Progress::Ended(Outcome::Failed(_), _), Some(Stop::TimedOut(_))) => None,
            (Progress::Waiting(_) | Progress::Stuck(_), Some(_)) if !attempt.stop().await? => {
                return Ok(run.status.clone());
            }
            (_, stop) => stop,
        };
        Ok(run.after(progress, stop, &self.policy, now))
    }

    async fn record(&self, run: &Run, status: &RunStatus) -> Result<()> {
        if *status == run.status {
            return Ok(());
        }
        let (context, name) = (&self.scheduler.context, &run.name);
        let written = self.handle.record(&context.hub, run, status).await;
        written.with_context(|| format!("cannot record the progress of run `{name}`"))?;

        let (reference, RunStatus { phase, reason, message, duration, .. }) = (self.handle.reference(), status);
        if phase.is_finished() {
            self.scheduler.meters.count_run(*phase);
            tracing::info!(schedule = %self.handle.key, run = name, phase = phase.as_str(), reason, "a run ended");
        }
        match phase {
            RunPhase::Succeeded => {
                context.events.normal(&reference, "Succeeded", format!("Run `{name}` took {duration}"))
            }
            _ if reason.is_empty() => {}
            RunPhase::Pending => context.events.warning(&reference, "Retrying", format!("Run `{name}`: {message}")),
            RunPhase::Starting | RunPhase::Running => {
                context.events.warning(&reference, reason, format!("Run `{name}`: {message}"));
            }
            _ => context.events.warning(&reference, phase.as_str(), format!("Run `{name}`: {message}")),
        }
        Ok(())
    }

    /// Claims the slots that are due, and a request. Returns whether there were any.
    async fn claim(&mut self, has_followed: bool) -> Result<bool> {
        let (registry, Handle { key, definition, .. }) = (&self.scheduler.registry, self.handle.clone());
        let known = registry.lock().schedules.get(&key).and_then(|entry| entry.tally.clone());
        let before = known.unwrap_or_else(|| Arc::new(Tally::stored(&definition)));
        let now = Timestamp::now();
        let Plan { claims, mut tally } = plan(&definition, &before, &self.runs(), now);

        let overlap =
            tally.last_miss.as_ref().filter(|it| it.reason == MissReason::Overlap && tally.missed > before.missed);
        if let Some(until) = overlap.and_then(|miss| self.doubt(miss.slot.0, has_followed)).filter(|until| now < *until)
        {
            self.wake_at(until);
            return Ok(false);
        }

        let of_slot = |&slot| (names::slot_run(&key.name, &definition.uid, slot), slot, false);
        let mut wanted = Vec::from_iter(claims.iter().map(of_slot));
        let request = definition.request.as_ref().filter(|request| tally.last_request.as_ref() != Some(request));
        if let Some(request) = request.filter(|_| definition.rules.is_ok() && self.unfinished().len() < LONGEST_BACKLOG)
        {
            wanted.push((names::requested_run(&key.name, &definition.uid, request), now, true));
            tally.last_request = Some(request.clone());
        }
        for (name, slot, is_requested) in &wanted {
            if let Err(error) = self.claim_one(name, *slot, *is_requested).await {
                let fault = Problem::new("CannotClaim", format!("Cannot create the record of a run: {error}"));
                registry.update(&key, &definition, |entry| (entry.tally, entry.fault) = (Some(before), Some(fault)));
                return Err(error).with_context(|| format!("cannot claim run `{name}`"));
            }
        }

        if let Some(due) = definition.in_force().and_then(|rules| Some(rules.due(tally.next_slot(rules)?))) {
            self.wake_at(due);
        }
        self.announce_misses(&before, &tally);
        registry.update(&key, &definition, |entry| (entry.tally, entry.fault) = (Some(Arc::new(tally)), None));
        Ok(!wanted.is_empty())
    }

    /// Until when the records may lag behind the work: a run of the last leader's may have ended long ago.
    fn doubt(&self, slot: Timestamp, has_followed: bool) -> Option<Timestamp> {
        let leading_since = *self.scheduler.leading_since.lock();
        let is_inherited = self.unfinished().iter().any(|run| run.started() <= leading_since);
        let since = is_inherited.then_some(leading_since).max((!has_followed).then_some(slot));
        since.map(|since| later(since, BENEFIT_OF_DOUBT))
    }

    async fn claim_one(&self, name: &str, slot: Timestamp, is_requested: bool) -> Result<(), ApiError> {
        let definition = &self.handle.definition;
        // With nothing to wait for, the claim also records the first attempt, which saves a write.
        let is_clear = definition.backup().is_none() && self.unfinished().is_empty();
        let status = if is_clear { Run::begin(0, Timestamp::now()) } else { RunStatus::default() };
        let is_new = self.handle.claim(&self.scheduler.context.hub, name, (slot, is_requested), status).await?;
        if let Some(rules) = definition.in_force().filter(|_| is_new && !is_requested) {
            self.scheduler.meters.claim_delay.observe(Timestamp::now().duration_since(rules.due(slot)).as_secs_f64());
        }
        Ok(())
    }

    fn announce_misses(&self, before: &Tally, after: &Tally) {
        let Some(miss) = after.last_miss.as_ref().filter(|_| after.missed > before.missed) else { return };
        let message = match miss.reason {
            MissReason::Overlap => "A slot was missed, because an earlier run was unfinished",
            MissReason::Late => "A slot was missed, because it was not claimed in time",
        };
        let slots = after.missed - before.missed;
        tracing::info!(schedule = %self.handle.key, slots, reason = ?miss.reason, "missed");
        self.scheduler.context.events.warning(&self.handle.reference(), "Missed", message);
    }

    fn finish(self) {
        let (Scheduler { registry, attachments, .. }, key) = (&**self.scheduler, &self.handle.key);
        registry.update(key, &self.handle.definition, |entry| entry.is_beginning = false);
        if !self.unfinished().iter().any(|run| run.status.phase.is_attempting()) {
            let attachment = attachments.lock().remove(key);
            drop(attachment);
        }
        if let Some(wake) = self.wake {
            let delay = Duration::try_from(wake.duration_since(Timestamp::now())).unwrap_or_default();
            registry.tasks.add_after(Task::Turn(key.clone()), delay.min(LONGEST_SLEEP), Urgency::Urgent);
        }
        registry.tasks.add(Task::Report(key.clone()), Urgency::Routine);
    }
}
