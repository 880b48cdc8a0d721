//! Plays one pod's script, writing the statuses that a kubelet would.
//!
//! Deletion interrupts only the waits between writes, so a pod's statuses always land in order.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Api, Error,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    BoundPod, Stage,
    script::{Act, Container, RestartPolicy, Script},
};

/// The code of a process that SIGTERM ended.
const TERMINATED: u8 = 143;

/// The kubelet's delays before it restarts a failed container.
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

pub(super) struct Play {
    stage: Arc<Stage>,
    api: Api<BoundPod>,
    pod: BoundPod,
    address: Ipv4Addr,
    deletion: watch::Receiver<Option<Duration>>,
    start_time: String,
    restarts: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Init,
    Main,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    NotStarted,
    Running,
    BackingOff,
    Exited(u8),
}

/// The pod is being deleted.
struct Deleted;

impl Play {
    pub fn new(
        stage: Arc<Stage>,
        pod: BoundPod,
        address: Ipv4Addr,
        deletion: watch::Receiver<Option<Duration>>,
    ) -> Self {
        let api = Api::namespaced(stage.client.clone(), pod.metadata.namespace.as_deref().unwrap_or_default());
        Self { stage, api, pod, address, deletion, start_time: now(), restarts: 0 }
    }

    pub async fn run(mut self) {
        let annotations = self.pod.metadata.annotations.take().unwrap_or_default();
        let script = match Script::read(&self.pod.spec, &annotations, self.stage.time_scale) {
            Ok(script) => script,
            Err(message) => {
                return self.finish(json!({"phase": "Failed", "reason": "InvalidAnnotation", "message": message}));
            }
        };
        let (part, exit_code) = self.follow(&script).await;
        if exit_code.is_err() {
            self.stop(script.stop_after).await;
        }
        let status = self.status(part, State::Exited(exit_code.unwrap_or(TERMINATED)));
        self.finish(status);
    }

    /// Plays as far as the pod gets, and returns the part in which it ended.
    async fn follow(&mut self, script: &Script) -> (Part, Result<u8, Deleted>) {
        if !script.start_after.is_zero() && self.wait(script.start_after).await.is_err() {
            return (Part::Init, Err(Deleted));
        }
        if let Some(init) = script.init {
            let outcome = self.perform(Part::Init, init).await;
            if !matches!(outcome, Ok(0)) {
                return (Part::Init, outcome);
            }
        }
        (Part::Main, self.perform(Part::Main, script.main).await)
    }

    /// Runs one part until it succeeds or may not be restarted, and returns its exit code.
    async fn perform(&mut self, part: Part, act: Act) -> Result<u8, Deleted> {
        let mut back_off = FIRST_BACK_OFF;
        loop {
            self.report(self.status(part, State::Running)).await;
            self.wait(act.duration).await?;
            if act.exit_code == 0 || self.pod.spec.restart_policy == RestartPolicy::Never {
                return Ok(act.exit_code);
            }
            self.report(self.status(part, State::BackingOff)).await;
            self.wait(self.stage.time_scale.shorten(back_off)).await?;
            back_off = LONGEST_BACK_OFF.min(back_off * 2);
            self.restarts = self.restarts.saturating_add(1);
        }
    }

    /// Takes `delay` to stop, or the grace period if that is shorter. A later deletion may shorten it again.
    async fn stop(&mut self, delay: Duration) {
        let began = Instant::now();
        loop {
            let grace = self.deletion.borrow_and_update().unwrap_or_default();
            tokio::select! {
                () = sleep(delay.min(grace).saturating_sub(began.elapsed())) => return,
                Ok(()) = self.deletion.changed() => {}
            }
        }
    }

    async fn wait(&mut self, duration: Duration) -> Result<(), Deleted> {
        tokio::select! {
            biased;
            // The channel closes just before this task is aborted, when somebody else has finished the pod.
            Ok(_) = self.deletion.wait_for(Option::is_some) => Err(Deleted),
            () = sleep(duration) => Ok(()),
        }
    }

    /// Writes the last status, and confirms the pod's deletion if that has been asked for.
    fn finish(self, status: Value) {
        // The status takes the pod out of the watch, which aborts this task, so the rest goes on in another.
        tokio::spawn(async move {
            if self.report(status).await.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some()) {
                let preconditions = Preconditions { uid: self.pod.metadata.uid.clone(), resource_version: None };
                let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
                self.persist(|| self.api.delete(self.name(), &params)).await;
            }
        });
    }

    async fn report(&self, status: Value) -> Option<BoundPod> {
        // Strategic, so that conditions set by the scheduler and by evictions stay. The UID spares a namesake.
        let patch = Patch::Strategic(json!({"metadata": {"uid": self.pod.metadata.uid}, "status": status}));
        let params = PatchParams::default();
        self.persist(|| self.api.patch_status(self.name(), &params, &patch)).await
    }

    /// Repeats a write until it lands, or is refused because the pod is gone.
    async fn persist<T, F: Future<Output = Result<T, Error>>>(&self, write: impl Fn() -> F) -> Option<T> {
        for _ in 0..60 {
            let permit = self.stage.writes.acquire().await;
            match write().await {
                Ok(written) => return Some(written),
                Err(Error::Api(status)) if [404, 409].contains(&status.code) => return None,
                Err(Error::Api(status)) if status.code == 422 => {
                    eprintln!("simulated nodes: a write to pod `{}` was refused: {}", self.name(), status.message);
                    return None;
                }
                Err(error) => eprintln!("simulated nodes: cannot write to pod `{}`: {error}", self.name()),
            }
            drop(permit);
            sleep(Duration::from_secs(1)).await;
        }
        None
    }

    fn name(&self) -> &str {
        self.pod.metadata.name.as_deref().unwrap_or_default()
    }

    /// The pod's status while `part` is in `state`.
    fn status(&self, part: Part, state: State) -> Value {
        let phase = match (part, state) {
            (Part::Main, State::Exited(0)) => "Succeeded",
            (_, State::Exited(_)) => "Failed",
            (Part::Init, _) => "Pending",
            (Part::Main, _) => "Running",
        };
        let (init, main) = match part {
            Part::Init => (state, State::NotStarted),
            Part::Main => (State::Exited(0), state),
        };
        let now = now();
        let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
        let ready = main == State::Running;
        let statuses = |containers: &[Container], own_part: Part, state: State| {
            let restarts = if own_part == part { self.restarts } else { 0 };
            Vec::from_iter(containers.iter().map(|container| self.container_status(container, state, restarts, &now)))
        };
        json!({
            "phase": phase,
            "startTime": self.start_time,
            "podIP": self.address,
            "conditions": [
                condition("Initialized", part == Part::Main),
                condition("ContainersReady", ready),
                condition("Ready", ready),
            ],
            "initContainerStatuses": statuses(&self.pod.spec.init_containers, Part::Init, init),
            "containerStatuses": statuses(&self.pod.spec.containers, Part::Main, main),
        })
    }

    fn container_status(&self, container: &Container, state: State, restarts: u32, now: &str) -> Value {
        // The lists of statuses are replaced whole, so no earlier state lingers.
        let detail = match state {
            State::NotStarted => json!({"waiting": {"reason": "PodInitializing"}}),
            State::BackingOff => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            State::Running => json!({"running": {"startedAt": now}}),
            State::Exited(code) => json!({"terminated": {
                "exitCode": code,
                "reason": if code == 0 { "Completed" } else { "Error" },
                "startedAt": self.start_time,
                "finishedAt": now,
            }}),
        };
        let running = state == State::Running;
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": running,
            "started": running,
            "restartCount": restarts,
            "state": detail,
        })
    }
}

/// The time as Kubernetes writes it.
pub(super) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
