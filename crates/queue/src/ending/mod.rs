//! Keeps how a job ended, and the end of its log, for when its pods are gone.
//!
//! A pod may go before its job is over: Kubernetes deletes a Job's pods at its deadline, and only then calls it failed.
//! So a pod that fails or is stopped is *looked at* straight away, and what it shows is held in memory. Once the job has
//! finished, one *write* on the background lane puts that on the job. Neither takes a worker or a turn from admission.

mod pod;
mod witness;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use roadstead_api::live::{Ending, JobState, StoredEnding};
use roadstead_api::names::{ENDING_ANNOTATION, LOG_TAIL_ANNOTATION};
use roadstead_ledger::PodRecord;
use roadstead_planner::JobKey;
use roadstead_runtime::{Shutdown, Urgency, WorkQueue};
use serde_json::json;

pub(crate) use self::pod::is_no_log;
use self::witness::{Fate, Glimpse, Witness};
use crate::Queue;
use crate::admission::{Then, encode};
use crate::attempt::Attempt;
use crate::live::as_stored;
use crate::workload::{Kind, Stage, Workload};

const WORKERS: usize = 16;

/// A sweep mostly removes a task that succeeded within this time, which spares the read and the write.
const TASK_DELAY: Duration = Duration::from_secs(2);

const PURPOSE: &[u8] = b"the end of this job's log";

pub(crate) struct Endings {
    witnesses: Mutex<HashMap<JobKey, Witness>>,
    work: WorkQueue<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Step {
    Look(JobKey),
    Write(JobKey),
}

impl Endings {
    pub fn new() -> Endings {
        Endings { witnesses: Mutex::default(), work: WorkQueue::new() }
    }

    /// Asks for a look at an attempt whose pods have something to show. One that is being requeued is not ending.
    pub fn notice(&self, attempt: &Attempt<'_>) {
        let may_be_last = attempt.admission.stop.as_ref().is_none_or(|stop| stop.then == Then::Fail);
        if may_be_last && attempt.pods.iter().any(is_in_trouble) {
            self.work.add(Step::Look(attempt.turn.workload.key.clone()), Urgency::Urgent);
        }
    }

    /// Asks for the ending of a finished job to be stored, unless it is.
    pub fn keep(&self, queue: &Queue, job: &Workload) {
        if !lacks_ending(job) {
            return;
        }
        let look = Step::Look(job.key.clone());
        if queue.ledger.pods_of(&job.key).iter().any(is_in_trouble) {
            self.work.add(look, Urgency::Urgent);
        } else if job.task.is_some() {
            self.work.add_after(look, TASK_DELAY, Urgency::Routine);
        } else {
            self.work.add(look, Urgency::Routine);
        }
    }

    pub fn forget(&self, job: &JobKey) {
        self.witnesses.lock().remove(job);
    }

    fn witness(&self, job: &Workload) -> Witness {
        let known = self.witnesses.lock().get(&job.key).filter(|witness| witness.attempt == job.attempts()).cloned();
        known.unwrap_or_else(|| Witness::new(job.attempts()))
    }
}

fn is_in_trouble(pod: &PodRecord) -> bool {
    Fate::Failed.befell(pod) || Fate::Stopped.befell(pod)
}

fn lacks_ending(job: &Workload) -> bool {
    job.stage == Stage::Finished && job.ending.is_none() && job.attempts() > 0
}

/// Works until shutdown. Only the leader takes the turns that ask for anything.
pub(crate) async fn run(queue: &Arc<Queue>, shutdown: &Shutdown) {
    let work = |step| {
        let queue = queue.clone();
        async move {
            match step {
                Step::Look(job) => look(&queue, &job).await,
                Step::Write(job) => write(&queue, &job).await?,
            }
            anyhow::Ok(None)
        }
    };
    queue.endings.work.run(WORKERS, shutdown, work).await;
}

async fn look(queue: &Queue, key: &JobKey) {
    let Some(job) = queue.registry.get(key).filter(|job| job.ending.is_none()) else { return };
    let mut pods = queue.ledger.pods_of(key);
    pods.retain(|pod| pod.attempt.is_none_or(|attempt| attempt == job.attempts()));
    let has_succeeded = job.stage == Stage::Finished && as_stored(&job).state == JobState::Succeeded;
    let fates: &[Fate] = if has_succeeded { &[Fate::Succeeded] } else { &[Fate::Failed, Fate::Stopped] };

    let mut witness = queue.endings.witness(&job);
    for &fate in fates {
        if let Some(pod) = witness.wants(fate, &pods)
            && let Some(cluster) = queue.fleet.cluster(pod.cluster.as_str()).filter(|cluster| cluster.is_reachable())
            && let Some(connection) = cluster.connection()
        {
            // A pod that succeeded is in no hurry to go.
            let connection = if has_succeeded { connection.background() } else { connection.clone() };
            let wants_log = queue.authority.is_some();
            witness.record(fate, pod::glimpse(&connection, &job.object.namespace, pod, wants_log).await);
        }
    }
    queue.endings.witnesses.lock().insert(key.clone(), witness);
    if queue.registry.get(key).is_none_or(|job| job.ending.is_some()) {
        return queue.endings.forget(key);
    }

    // News of a Job can overtake that of its pods, which gives it another turn.
    let is_running = |pod: &PodRecord| !pod.phase.is_finished() && !pod.is_terminating;
    let is_catching_up =
        job.admission.as_ref().is_some_and(|it| !queue.ledger.is_fresh(it.allocation.cluster.as_str()));
    if lacks_ending(&job) && !is_catching_up && !(job.kind == Kind::Job && pods.iter().any(is_running)) {
        queue.endings.work.add(Step::Write(key.clone()), Urgency::Routine);
    }
}

async fn write(queue: &Queue, key: &JobKey) -> Result<()> {
    let Some(job) = queue.registry.get(key).filter(|job| lacks_ending(job)) else { return Ok(()) };
    let end = as_stored(&job);
    let (ending, tail) = match queue.endings.witness(&job).conclude(end.state, end.reason.as_deref()) {
        Some(Glimpse { ending, tail, .. }) => (ending, tail),
        // Its sweep waits to hear, even if there is nothing to tell.
        None if job.task.is_some() && end.state == JobState::Failed => {
            (Ending { reason: end.reason.unwrap_or_default(), ..Ending::default() }, None)
        }
        None => {
            queue.endings.forget(key);
            return Ok(());
        }
    };
    let sealing = queue.authority.as_ref().zip(tail);
    let tail = sealing.and_then(|(it, tail)| it.seal.encrypt(&sealed_for(&job.object.namespace, job.uid()), &tail));
    let stored = StoredEnding { uid: job.uid().to_owned(), ending: Ending { has_log: tail.is_some(), ..ending } };
    let annotations = json!({ENDING_ANNOTATION: encode(&stored), LOG_TAIL_ANNOTATION: tail});
    let patch = json!({"metadata": {"resourceVersion": job.resource_version, "annotations": annotations}});
    match queue.fleet.hub_connection().background().merge_patch(&job.kind.resource(), &job.object, patch).await {
        Ok(written) => queue.assume(job.kind, &written),
        // The newer version has its own turn.
        Err(error) if error.is_conflict() || error.is_not_found() => return Ok(()),
        Err(error) if error.is_refusal() => {
            let message = format!("The hub refused the record of how the job ended: {}", error.message());
            queue.events.warning(&job.reference(), "EndingNotKept", message);
        }
        Err(error) => return Err(error).with_context(|| format!("cannot record how {} ended", job.object)),
    }
    queue.endings.forget(key);
    Ok(())
}

/// What the end of a log is encrypted for. Copied to a job of another namespace, it cannot be read there.
pub(crate) fn sealed_for<'a>(namespace: &'a str, uid: &'a str) -> [&'a [u8]; 3] {
    [PURPOSE, namespace.as_bytes(), uid.as_bytes()]
}
