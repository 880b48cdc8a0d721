//! A Job that Kubernetes runs on the hub. It is admitted by one write, which pins its template and resumes it.

use anyhow::Result;
use roadstead_api::names;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Job, deadline_seconds, status};
use crate::admission::{Admission, Stop};
use crate::attempt::Attempt;
use crate::lifecycle::{Lifecycle, Why};
use crate::manifest::{Scheduling, object_at, unpin};
use crate::turn::{Turn, Write};

const NOT_SUSPENDED: &str = "The Job was not suspended, so it did not wait for quota or room, but it is charged; \
                             create it with `suspend: true`, or turn Roadstead's webhooks on";

pub(crate) struct InPlace {
    pub job: Job,
    /// Absent, as it mostly is, when the template says nothing about nodes.
    scheduling: Option<Box<Scheduling>>,
}

impl InPlace {
    pub(super) fn new(job: Job, template: &RawValue) -> InPlace {
        #[derive(Deserialize)]
        struct Template {
            spec: Scheduling,
        }
        let scheduling = serde_json::from_str(template.get()).ok().map(|Template { spec }| spec);
        InPlace { job, scheduling: scheduling.filter(|it| *it != Scheduling::default()).map(Box::new) }
    }

    /// The deadline that admission set, if an edit has raised or removed it. Others were promised the room after it.
    fn lost_deadline(&self, admission: &Admission) -> Option<i64> {
        let granted = i64::try_from(admission.length()?.as_secs().max(1)).ok()?;
        self.job.deadline.is_none_or(|deadline| deadline > granted).then_some(granted)
    }
}

impl Lifecycle for InPlace {
    async fn wait(&self, turn: &Turn<'_>, why: &Why) -> Result<()> {
        let old = self.job.status();
        let mut new = old.clone();
        match why {
            Why::Unqueued if status::is_at_rest(&old) => new.start_time = None,
            Why::Unqueued => {}
            _ => new = self.job.waiting(turn, why),
        }
        turn.write_status(&old, &new).await.map(drop)
    }

    fn admit(&self, turn: &Turn<'_>, admission: &mut Admission) -> Value {
        admission.original = self.scheduling.as_ref().map(|scheduling| json!(scheduling));
        // The template of a Job that runs already cannot change.
        if !admission.is_planned() {
            return json!({});
        }
        let mut template = json!({"spec": admission.original.clone().unwrap_or_else(|| json!({}))});
        admission.placement(turn.queue, Some(0), self.job.pinning).apply(&mut template);
        let mut spec = json!({"suspend": false, "template": template});
        if let Some(seconds) = deadline_seconds(turn, admission) {
            spec["activeDeadlineSeconds"] = seconds.into();
            admission.adds_deadline = self.job.deadline.is_none();
        }
        json!({"spec": spec})
    }

    async fn run(&self, attempt: &Attempt<'_>) -> Result<Option<Stop>> {
        let old = self.job.status();
        if let Some(stop) = self.job.edited(attempt, &old) {
            return Ok(Some(stop));
        }
        if let Some(seconds) = self.lost_deadline(attempt.admission) {
            if attempt.turn.patch(json!({"spec": {"activeDeadlineSeconds": seconds}})).await? == Write::Done {
                attempt.turn.warn(
                    "TimeLimitRestored",
                    &format!("The Job was admitted for {seconds} seconds, and keeps that limit"),
                );
            }
            return Ok(None);
        }
        let stop = self.job.supervise(attempt, &old).await;
        // A Job that never waited and borrows nothing is spared the write.
        let has_news = status::condition(&old, names::ADMITTED_CONDITION).is_some()
            || attempt.admission.allocation.borrowed.is_some();
        let (mut new, now) = (old.clone(), attempt.turn.clock.now);
        if !attempt.admission.is_planned() {
            status::set(&mut new, names::ADMITTED_CONDITION, "True", "NotSuspended", NOT_SUSPENDED, now);
        } else if stop.is_none() && has_news {
            status::set_admitted(&mut new, &attempt.summary(), now);
        }
        attempt.turn.write_status(&old, &new).await?;
        Ok(stop)
    }

    /// The hub is never out of its own sight.
    async fn show_unknown(&self, _turn: &Turn<'_>, _message: &str) -> Result<()> {
        Ok(())
    }

    async fn wind_down(&self, attempt: &Attempt<'_>) -> Result<bool> {
        if !self.job.is_suspended {
            attempt.turn.patch(json!({"spec": {"suspend": true}})).await?;
            return Ok(false);
        }
        let status = self.job.status();
        // The pods of a Job that was found running lack our labels, so only its status tells of them.
        let has_unseen_pods = !attempt.admission.is_planned() && status.terminating.is_some_and(|count| count > 0);
        Ok(status::is_at_rest(&status) && !attempt.has_live_pods() && !has_unseen_pods)
    }

    async fn show_stopped(&self, turn: &Turn<'_>, stop: &Stop) -> Result<Write> {
        turn.write_status(&self.job.status(), &self.job.stopped(turn, stop)).await
    }

    async fn release(&self, turn: &Turn<'_>, patch: Value) -> Result<Write> {
        let Some(raw) = turn.fetch().await? else { return Ok(Write::Stale) };
        let mut job: Value = raw.parse()?;
        json_patch::merge(&mut job, &patch);
        let original = turn.workload.admission.as_ref().and_then(|admission| admission.original.as_ref());
        unpin(&mut job["spec"]["template"], original);
        if turn.workload.admission.as_ref().is_some_and(|admission| admission.adds_deadline) {
            object_at(&mut job, &["spec"]).remove("activeDeadlineSeconds");
        }
        Ok(turn.replace(job).await?)
    }
}
