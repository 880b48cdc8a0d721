//! The life that every kind of job shares: wait, be admitted, run, and finish or be stopped and wait again.
//!
//! This module decides which step is due and writes the [admission](crate::admission). What a step means for a Job or
//! a wrapper is left to its [`Lifecycle`].

use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_api::duration;
use roadstead_api::names::{self, HUB};
use roadstead_api::timestamp::later;
use roadstead_planner::{Allocation, JobKey, Reason};
use serde_json::{Value, json};

use crate::Queue;
use crate::admission::{Admission, Requeue, Stop, Then, encode, reason};
use crate::attempt::{Attempt, Reach};
use crate::clock::Clock;
use crate::manifest::object_at;
use crate::registry::Snapshot;
use crate::turn::{Turn, Write};
use crate::workload::{Body, Invalid, Stage, Workload};

const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// What is particular to one kind of job. Each method writes to the job at most once.
pub(crate) trait Lifecycle {
    /// Shows on the job why it holds no room.
    async fn wait(&self, turn: &Turn<'_>, why: &Why) -> Result<()>;

    /// What else changes on the job, in the write that admits it.
    fn admit(&self, turn: &Turn<'_>, admission: &mut Admission) -> Value;

    /// Creates whatever is missing, reports on it, and says if the attempt must end.
    async fn run(&self, attempt: &Attempt<'_>) -> Result<Option<Stop>>;

    /// Shows on the job that its cluster cannot be seen.
    async fn show_unknown(&self, turn: &Turn<'_>, message: &str) -> Result<()>;

    /// What else changes on the job, in the write that stops it.
    fn suspension(&self) -> Value {
        json!({"spec": {"suspend": true}})
    }

    /// Moves the attempt towards having no pods, and says whether it is there.
    async fn wind_down(&self, attempt: &Attempt<'_>) -> Result<bool>;

    /// Makes the status say that the attempt is over. Unless the job is to be requeued, that finishes it.
    async fn show_stopped(&self, turn: &Turn<'_>, stop: &Stop) -> Result<Write>;

    /// Sends `patch`, which takes the admission off the job, with whatever else undoes [`Self::admit`].
    async fn release(&self, turn: &Turn<'_>, patch: Value) -> Result<Write> {
        Ok(turn.patch(patch).await?)
    }

    /// How long the job is held after so many setbacks.
    fn backoff(&self, first: Duration, setbacks: u32) -> Duration {
        first.saturating_mul(2u32.saturating_pow(setbacks.saturating_sub(1))).min(LONGEST_BACKOFF.max(first))
    }

    /// Looks after a job that has finished or is being deleted.
    async fn tidy(&self, _turn: &Turn<'_>) -> Result<()> {
        Ok(())
    }
}

/// Why a job holds no room.
#[derive(Clone, Debug)]
pub(crate) enum Why {
    Planner(Reason),
    Invalid(Invalid),
    Unqueued,
}

impl Why {
    /// A CamelCase word and a sentence, with what ended the last attempt where that is the cause.
    pub fn describe(&self, requeue: Option<&Requeue>) -> (&'static str, String) {
        match (self, requeue) {
            (Why::Planner(Reason::BackingOff), Some(requeue)) => {
                (Reason::BackingOff.code(), format!("{}: {}", Reason::BackingOff, requeue.message))
            }
            (Why::Planner(Reason::NoUsableCluster), Some(requeue)) if !requeue.avoid.is_empty() => {
                Why::Planner(Reason::BackingOff).describe(Some(requeue))
            }
            (Why::Planner(reason), _) => (reason.code(), reason.to_string()),
            (Why::Invalid(invalid), _) => ("InvalidJob", format!("The job cannot be queued: {invalid}")),
            (Why::Unqueued, _) => ("NotQueued", "The job is outside the queue".to_owned()),
        }
    }
}

/// Takes one turn on a job, and returns when the next is due if nothing happens meanwhile.
pub(crate) async fn take_turn(queue: &Queue, key: &JobKey) -> Result<Option<Duration>> {
    let Some(Snapshot { workload, grant, eviction, onsets }) = queue.registry.snapshot(key) else { return Ok(None) };
    let turn = Turn { queue, workload, clock: Clock::new(Timestamp::now(), onsets) };
    // Boxed, so that a turn takes the memory of its own kind and not of the largest.
    let outcome = match &turn.workload.body {
        Body::InPlace(job) => Box::pin(step(job, &turn, grant, eviction)).await,
        Body::Copied(job) => Box::pin(step(job, &turn, grant, eviction)).await,
        Body::Mcad(wrapper) => Box::pin(step(&**wrapper, &turn, grant, eviction)).await,
        Body::Components(wrapper) => Box::pin(step(&**wrapper, &turn, grant, eviction)).await,
        Body::Training(job) => Box::pin(step(&**job, &turn, grant, eviction)).await,
    };
    let (sleep, onsets) = turn.clock.finish();
    queue.registry.remember(key, onsets);
    outcome.map(|()| sleep).with_context(|| format!("{} {}", turn.workload.kind.resource().kind, turn.workload.object))
}

async fn step(job: &impl Lifecycle, turn: &Turn<'_>, grant: Option<Allocation>, eviction: Option<Stop>) -> Result<()> {
    let workload = &*turn.workload;
    if let Some(admission) = workload.holding() {
        return hold(job, turn, admission, eviction).await;
    }
    match (workload.stage, &workload.request, grant) {
        (Stage::Foreign, ..) => Ok(()),
        (Stage::Finished | Stage::Deleting, ..) => {
            turn.queue.endings.keep(turn.queue, workload);
            job.tidy(turn).await
        }
        (Stage::Unqueued, ..) => job.wait(turn, &Why::Unqueued).await,
        (_, Err(invalid), _) => job.wait(turn, &Why::Invalid(invalid.clone())).await,
        (Stage::Direct, ..) => admit(job, turn, as_found(turn)).await,
        // It was preempted before it began.
        (_, _, Some(_)) if eviction.is_some() => {
            turn.queue.registry.decline(&workload.key, None);
            Ok(())
        }
        (_, _, Some(allocation)) => admit(job, turn, allocation).await,
        (_, _, None) => wait(job, turn).await,
    }
}

/// The allocation of work that does not queue: no nodes are planned for it, but the queue that it names is charged.
fn as_found(turn: &Turn<'_>) -> Allocation {
    let Workload { queue, object, .. } = &*turn.workload;
    let cluster_queue = queue.as_ref().and_then(|name| {
        turn.queue.ledger.read(|planner| {
            let local = planner.quota().local_queues.get(&(object.namespace.clone(), name.clone()))?;
            Some(local.cluster_queue.clone())
        })
    });
    Allocation { cluster_queue, ..Allocation::new(HUB.into(), roadstead_ledger::now()) }
}

async fn wait(job: &impl Lifecycle, turn: &Turn<'_>) -> Result<()> {
    let workload = &*turn.workload;
    if let Some(requeue @ Requeue { until: Some(until), avoid, .. }) = workload.requeue.as_deref()
        && !avoid.is_empty()
        && turn.clock.has_passed(*until, Duration::ZERO)
    {
        let forgiven = Requeue { until: None, avoid: Default::default(), ..requeue.clone() };
        turn.patch(json!({"metadata": {"annotations": {names::REQUEUE_ANNOTATION: encode(&forgiven)}}})).await?;
        return Ok(());
    }
    match turn.queue.ledger.read(|planner| planner.reason(&workload.key)) {
        Some(reason) => job.wait(turn, &Why::Planner(reason)).await,
        None => Ok(()),
    }
}

async fn admit(job: &impl Lifecycle, turn: &Turn<'_>, allocation: Allocation) -> Result<()> {
    let (queue, workload) = (turn.queue, &*turn.workload);
    let attempt = workload.attempts().saturating_add(1);
    let volumes = workload.request.iter().flat_map(|request| request.demand.volumes());
    let unpinned = workload.requeue.as_ref().is_some_and(|requeue| requeue.unpin)
        || !queue.ledger.read(|planner| planner.are_bound(&allocation.cluster, &workload.object.namespace, volumes));
    let mut admission = Admission {
        uid: workload.uid().to_owned(),
        attempt,
        allocation,
        items: vec![],
        original: None,
        adds_deadline: false,
        unpinned,
        stop: None,
    };
    let mut patch = job.admit(turn, &mut admission);
    object_at(&mut patch, &["metadata", "annotations"])
        .insert(names::ADMISSION_ANNOTATION.to_owned(), encode(&admission));
    match turn.patch(patch).await {
        Ok(Write::Done) => {
            let cluster = &admission.allocation.cluster;
            tracing::debug!(job = %workload.object, %cluster, attempt, "admitted");
            turn.announce("Admitted", &admission.summary(&workload.object.namespace));
            queue.metrics.admitted(workload, &admission.allocation, turn.clock.now);
            Ok(())
        }
        Ok(Write::Stale | Write::Unneeded) => Ok(()),
        Err(error) if error.is_refusal() => {
            turn.warn("AdmissionRefused", &format!("The hub refused the write that admits the job: {error}"));
            queue.registry.decline(&workload.key, Some(roadstead_ledger::now() + queue.options.requeue_backoff));
            Ok(())
        }
        // The write may have landed, so the room stays granted until a retry or the watch tells.
        Err(error) => {
            queue.registry.step_aside(&workload.key);
            Err(error).context("cannot admit the job")
        }
    }
}

/// A turn on a job that holds room.
async fn hold(job: &impl Lifecycle, turn: &Turn<'_>, admission: &Admission, eviction: Option<Stop>) -> Result<()> {
    let attempt = match Attempt::reach(turn, admission) {
        Reach::Seen(attempt) => attempt,
        Reach::CatchingUp => return Ok(()),
        Reach::Lost { since, message } => return hold_unseen(job, turn, admission, since, &message).await,
    };
    turn.queue.endings.notice(&attempt);
    if let Some(stop) = &admission.stop {
        return if job.wind_down(&attempt).await? { release(job, turn, admission, stop).await } else { Ok(()) };
    }
    let stop = match eviction.or_else(|| attempt.must_leave()) {
        Some(stop) => Some(stop),
        None => job.run(&attempt).await?,
    };
    match stop {
        Some(stop) => begin_stop(job, turn, admission, stop).await,
        None => Ok(()),
    }
}

/// The job may well be running still, so it is started again only if its owner allowed that.
async fn hold_unseen(
    job: &impl Lifecycle,
    turn: &Turn<'_>,
    admission: &Admission,
    since: Timestamp,
    message: &str,
) -> Result<()> {
    turn.clock.retain(|_| false);
    let failover_after = turn.workload.request.as_ref().ok().and_then(|request| request.failover_after);
    let overdue = failover_after.filter(|grace| turn.clock.has_passed(since, *grace));
    match (overdue, &admission.stop) {
        (None, _) => job.show_unknown(turn, message).await,
        (Some(_), Some(stop)) => release(job, turn, admission, stop).await,
        (Some(grace), None) => {
            let (cluster, grace) = (&admission.allocation.cluster, duration::format(grace));
            let message = format!("Cluster {cluster} did not answer for {grace}; the copy there goes when it returns");
            begin_stop(job, turn, admission, Stop::new(Then::Requeue, reason::CLUSTER_LOST, message)).await
        }
    }
}

async fn begin_stop(job: &impl Lifecycle, turn: &Turn<'_>, admission: &Admission, stop: Stop) -> Result<()> {
    let stopping = Admission { stop: Some(stop.clone()), ..admission.clone() };
    let mut patch = json!({"metadata": {"annotations": {names::ADMISSION_ANNOTATION: encode(&stopping)}}});
    json_patch::merge(&mut patch, &job.suspension());
    if turn.patch(patch).await.context("cannot stop the job")? == Write::Done {
        tracing::info!(job = %turn.workload.object, reason = stop.reason, detail = stop.message, "stopping");
        turn.warn(&stop.reason, &stop.message);
        turn.queue.metrics.stopped(&admission.allocation, &stop);
    }
    Ok(())
}

async fn release(job: &impl Lifecycle, turn: &Turn<'_>, admission: &Admission, stop: &Stop) -> Result<()> {
    if job.show_stopped(turn, stop).await? != Write::Unneeded {
        return Ok(());
    }
    let backoff = |setbacks| later(turn.clock.now, job.backoff(turn.queue.options.requeue_backoff, setbacks));
    let mut requeue = Requeue::after(turn.workload.requeue.as_deref(), admission, stop, backoff);
    if let Ok(request) = &turn.workload.request {
        requeue = requeue.with_volumes(&request.demand, admission, stop);
    }
    let annotations = json!({names::ADMISSION_ANNOTATION: null, names::REQUEUE_ANNOTATION: encode(&requeue)});
    job.release(turn, json!({"metadata": {"annotations": annotations}})).await.context("cannot requeue the job")?;
    Ok(())
}
