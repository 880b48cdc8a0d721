//! What each step of a job's life means for an operator's kind.
//!
//! A stored status may differ from the one that was sent, by what the hub's definition prunes or defaults. So no step
//! waits for two statuses to be equal, only for the stored one to say the thing.

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::timestamp::stored;
use roadstead_api::training::{Framework, Standing};
use roadstead_api::{duration, names};
use roadstead_runtime::Propagation;
use serde_json::{Value, json};

use super::{Training, copy, in_place, status_of};
use crate::admission::{Admission, Stop, Then, encode, reason};
use crate::attempt::Attempt;
use crate::lifecycle::{Lifecycle, Why};
use crate::turn::{Turn, Write};

const NOT_SUSPENDED: &str = "The job was not suspended, so it did not wait for quota or room, but it is charged; \
                             create it with `suspend: true`, or turn Roadstead's webhooks on";

impl Lifecycle for Training {
    async fn wait(&self, turn: &Turn<'_>, why: &Why) -> Result<()> {
        let (reason, message) = why.describe(turn.workload.requeue.as_deref());
        if self.stand(turn, &standing("False", reason, &message)).await? == Write::Unneeded {
            self.show_suspended(turn).await?;
        }
        Ok(())
    }

    fn admit(&self, turn: &Turn<'_>, admission: &mut Admission) -> Value {
        noting(&admitted(turn, admission, !admission.is_planned()), json!({}))
    }

    async fn run(&self, attempt: &Attempt<'_>) -> Result<Option<Stop>> {
        let (turn, started) = (attempt.turn, admitted(attempt.turn, attempt.admission, true));
        if let Some(stop) = self.edited(attempt) {
            return Ok(Some(stop));
        }
        if !self.standing.is_started {
            let resume = noting(&started, self.framework.setting("suspend", false));
            return match self.is_copied {
                true => copy::start(self.framework, attempt, resume).await,
                false => in_place::start(self.framework, attempt, &resume).await,
            };
        }
        let status = match self.is_copied {
            true => self.status_of_copy(attempt).await?,
            false => Some(self.status.clone()),
        };
        let Some(status) = status else {
            let message = format!("The job's copy on cluster {} was deleted", attempt.cluster_name());
            return Ok(Some(Stop::new(Then::Fail, "CopyDeleted", message)));
        };
        if self.framework.outcome(&status, None).is_none()
            && let Some(stop) = self.supervise(attempt, &status).await
        {
            return Ok(Some(stop));
        }
        if self.stand(turn, &started).await? == Write::Unneeded {
            turn.write_status(&self.status, &status).await?;
        }
        Ok(None)
    }

    async fn show_unknown(&self, turn: &Turn<'_>, message: &str) -> Result<()> {
        let unknown = standing("Unknown", "ClusterUnreachable", message);
        self.stand(turn, &Standing { is_started: self.standing.is_started, ..unknown }).await.map(drop)
    }

    fn suspension(&self) -> Value {
        self.framework.setting("suspend", true)
    }

    async fn wind_down(&self, attempt: &Attempt<'_>) -> Result<bool> {
        if self.is_copied {
            // Work that has just ended is not done again.
            let last = self.status_of_copy(attempt).await?;
            return match last.filter(|status| self.framework.outcome(status, None).is_some()) {
                Some(status) => attempt.turn.write_status(&self.status, &status).await.map(|_| false),
                None => attempt.withdraw(&[copy::item_of(self.framework, attempt)]).await,
            };
        }
        if !self.is_suspended {
            attempt.turn.patch(self.suspension()).await?;
            return Ok(false);
        }
        // The pods of a job that was found running lack our labels, so only its status tells of them.
        let never_ran = attempt.admission.is_planned() && !self.framework.is_running(&self.status);
        Ok((never_ran || self.framework.is_suspended(&self.status)) && !attempt.has_live_pods())
    }

    async fn show_stopped(&self, turn: &Turn<'_>, stop: &Stop) -> Result<Write> {
        if stop.then != Then::Fail {
            return self.show_suspended(turn).await;
        }
        match self.framework.failed_status(&stop.reason, &stop.message, &now(turn)) {
            Some(failed) => {
                let mut status = self.status.clone();
                json_patch::merge(&mut status, &failed);
                turn.write_status(&self.status, &status).await
            }
            None if self.show_suspended(turn).await? == Write::Unneeded => {
                let failed = Standing { failed_at: Some(now(turn)), ..standing("False", &stop.reason, &stop.message) };
                self.stand(turn, &failed).await
            }
            None => Ok(Write::Done),
        }
    }

    async fn release(&self, turn: &Turn<'_>, patch: Value) -> Result<Write> {
        let Some(Admission { stop: Some(stop), original, .. }) = turn.workload.admission.as_deref() else {
            return Ok(Write::Unneeded);
        };
        let patch = noting(&standing("False", &stop.reason, &stop.message), patch);
        match original {
            Some(original) => in_place::restore(turn, original, &patch).await,
            None => Ok(turn.patch(patch).await?),
        }
    }

    /// An operator does not even delete a job that is another's to manage.
    async fn tidy(&self, turn: &Turn<'_>) -> Result<()> {
        let (job, outcome) = (&turn.workload, self.framework.outcome(&self.status, Some(&self.standing)));
        let ended = outcome.and_then(|outcome| outcome.time);
        if ended.zip(self.time_to_live).is_some_and(|(ended, life)| turn.clock.has_passed(ended.0, life)) {
            let (hub, resource) = (turn.queue.fleet.hub_connection(), job.kind.resource());
            let deleted = hub.delete(&resource, &job.object, Some(job.uid()), Propagation::Background).await;
            deleted.context("cannot delete the job, whose time to live is over")?;
        }
        Ok(())
    }
}

impl Training {
    async fn stand(&self, turn: &Turn<'_>, new: &Standing) -> Result<Write> {
        if self.standing == *new {
            return Ok(Write::Unneeded);
        }
        turn.patch(noting(new, json!({}))).await.context("cannot say how the job stands")
    }

    /// Says what the operator would, if the job were its own.
    async fn show_suspended(&self, turn: &Turn<'_>) -> Result<Write> {
        if !self.is_copied || self.framework.is_suspended(&self.status) {
            return Ok(Write::Unneeded);
        }
        turn.write_status(&self.status, &self.framework.suspended_status(&now(turn))).await
    }

    async fn status_of_copy(&self, attempt: &Attempt<'_>) -> Result<Option<Value>> {
        Ok(attempt.find(&copy::item_of(self.framework, attempt)).await?.map(|copy| status_of(copy.status())))
    }

    /// A reason to stop that comes from an edit to the job.
    fn edited(&self, attempt: &Attempt<'_>) -> Option<Stop> {
        let admission = attempt.admission;
        let fits = |sets: &[roadstead_planner::PodSet]| {
            let is_within = |index| admission.planned_pods(index).is_none_or(|planned| sets[index].count <= planned);
            sets.len() == admission.allocation.pod_sets.len() && (0..sets.len()).all(is_within)
        };
        if self.standing.is_started && self.is_suspended {
            Some(Stop::new(Then::Requeue, reason::SUSPENDED, "The job was suspended, and goes back to the queue"))
        } else if admission.is_planned()
            && !attempt.turn.workload.request.as_ref().is_ok_and(|it| fits(&it.demand.pod_sets))
        {
            Some(Stop::new(Then::Requeue, reason::RESIZED, "The job now runs other pods than it was admitted with"))
        } else {
            None
        }
    }

    /// Looks after the pods of an attempt, given the `status` of the object that makes them.
    async fn supervise(&self, attempt: &Attempt<'_>, status: &Value) -> Option<Stop> {
        let (turn, admission) = (attempt.turn, attempt.admission);
        let start = Timestamp::from_millisecond(admission.allocation.start.0).unwrap_or(turn.clock.now);
        if let Some(limit) = turn.workload.time_limit(admission).filter(|limit| turn.clock.has_passed(start, *limit)) {
            let message = format!("The job reached its time limit of {}", duration::format(limit));
            return Some(Stop::new(Then::Fail, "DeadlineExceeded", message));
        }
        if !admission.is_planned() {
            return None;
        }
        attempt.lift_gates().await;
        // What a JobSet's Jobs have completed, in this attempt or in place before it, needs no pod.
        let mut jobs = status["replicatedJobsStatus"].as_array().into_iter().flatten();
        let is_resumed = self.framework == Framework::JobSet && !self.is_copied && admission.attempt > 1;
        let is_partly_done = is_resumed || jobs.any(|jobs| jobs["succeeded"].as_u64() > Some(0));
        attempt.stall(if is_partly_done { self.first_pods.min(1) } else { self.first_pods })
    }
}

fn standing(status: &str, reason: &str, message: &str) -> Standing {
    Standing {
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        ..Standing::default()
    }
}

fn admitted(turn: &Turn<'_>, admission: &Admission, is_started: bool) -> Standing {
    let namespace = &turn.workload.object.namespace;
    match admission.is_planned() {
        true => Standing { is_started, ..standing("True", "Admitted", &admission.summary(namespace)) },
        false => Standing { is_started, ..standing("True", "NotSuspended", NOT_SUSPENDED) },
    }
}

/// `patch`, and the job's new standing with it.
fn noting(standing: &Standing, mut patch: Value) -> Value {
    patch["metadata"]["annotations"][names::CONDITION_ANNOTATION] = encode(standing);
    patch
}

fn now(turn: &Turn<'_>) -> Time {
    stored(turn.clock.now)
}
