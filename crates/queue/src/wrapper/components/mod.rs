//! AppWrapper v1beta2, by the AppWrapper controller's rules.
//!
//! ```text
//!   Suspended ──▶ Resuming ──▶ Running ──▶ Succeeded
//!       ▲            ▲  │        │ │
//!       │            └─ Resetting ◀┘ └───▶ Failed
//!       └── Suspending ◀── (any phase that holds quota)
//! ```
//!
//! A reset happens within one admission, so the wrapper keeps its room. One that names no queue is not queued: it
//! starts on the hub as soon as it is not suspended.

mod autopilot;
mod health;
mod parts;
mod settings;
mod status;

use std::time::Duration;

use anyhow::Result;
use roadstead_api::names;
use roadstead_api::workload::AppWrapperStatus;
use roadstead_api::workload::v1beta2::condition::{DELETING_RESOURCES, QUOTA_RESERVED, RESOURCES_DEPLOYED, UNHEALTHY};
use roadstead_api::workload::v1beta2::{ComponentStatus, Phase};
use roadstead_planner::PodSet;
use serde_json::{Value, json};

pub(crate) use self::autopilot::NodeAlarms;
use self::health::{Health, Observation};
pub(super) use self::parts::contents;
pub(crate) use self::settings::SettingsStore;
use self::settings::Tolerance;
use self::status::Report;
use super::{Contents, Deployment, Wrapper, deploy, hopeless};
use crate::admission::{Admission, Stop, Then, reason};
use crate::attempt::{Attempt, Item, Reach, Refusal};
use crate::lifecycle::{Lifecycle, Why};
use crate::reader::Reader;
use crate::turn::{Turn, Write};
use crate::workload::{Body, Invalid, Reading, Stage};

/// How soon a creation that was forbidden is tried again.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Components {
    pub status: AppWrapperStatus,
    pub is_suspended: bool,
    finalizers: Vec<String>,
    items: Vec<Item>,
    /// What `status.componentStatus` starts as.
    components: Vec<ComponentStatus>,
    pod_sets: Vec<PodSet>,
    tolerance: Tolerance,
}

pub(super) fn read(reader: &Reader, wrapper: Wrapper, contents: Result<Contents, Invalid>) -> Reading {
    let Wrapper { metadata, spec, status, .. } = wrapper;
    let status = status.unwrap_or_default();
    let holds_quota = status::holds(&status, QUOTA_RESERVED);
    let stage = match status.phase {
        _ if spec.managed_by.as_deref().is_some_and(|by| by != names::MANAGED_BY_APPWRAPPER_CONTROLLER) => {
            Stage::Foreign
        }
        Some(Phase::Succeeded | Phase::Failed) if !holds_quota => Stage::Finished,
        // The AppWrapper controller started it before Roadstead took over.
        _ if holds_quota => Stage::Direct,
        _ if metadata.queue(&reader.ledger).is_some() => Stage::Waiting,
        _ if spec.suspend => Stage::Unqueued,
        _ => Stage::Direct,
    };
    let request = contents.as_ref().map_err(Invalid::clone).and_then(|it| metadata.request(reader, it.needs()));
    let contents = contents.unwrap_or_default();
    let body = Components {
        status,
        is_suspended: spec.suspend,
        finalizers: metadata.finalizers.clone(),
        items: contents.items(),
        components: contents.objects().map(parts::describe).collect(),
        pod_sets: contents.pod_sets().to_vec(),
        tolerance: reader.settings.current().fault_tolerance.overridden_by(&metadata.annotations),
    };
    Reading { metadata, stage, request, body: Body::Components(Box::new(body)) }
}

impl Components {
    /// Its finalizers, with ours among them.
    fn guarded(&self) -> Vec<String> {
        let is_guarded = self.finalizers.iter().any(|name| name == names::APPWRAPPER_FINALIZER);
        self.finalizers.iter().cloned().chain((!is_guarded).then(|| names::APPWRAPPER_FINALIZER.to_owned())).collect()
    }

    fn report(&self, turn: &Turn<'_>) -> Report {
        Report::resume(&self.status, &self.components, turn.clock.now)
    }

    async fn write(&self, turn: &Turn<'_>, report: Report) -> Result<Write> {
        let write = turn.write_status(&self.status, &report.status).await?;
        if let Some(phase) =
            report.status.phase.filter(|_| write == Write::Done && report.status.phase != self.status.phase)
        {
            turn.queue.metrics.entered_phase(&turn.workload.object.namespace, phase.as_str());
            if let Some(fault) = report.fault().filter(|_| matches!(phase, Phase::Failed | Phase::Resetting)) {
                turn.warn(UNHEALTHY, &format!("{}: {}", fault.reason, fault.message));
            }
        }
        Ok(write)
    }

    /// Creates the components. `Some` ends the attempt.
    async fn resume(&self, attempt: &Attempt<'_>, report: &mut Report) -> Result<Option<Stop>> {
        let clock = &attempt.turn.clock;
        match deploy(attempt, self.tolerance.admission_grace).await? {
            Deployment::Complete => report.run(),
            Deployment::Stale => {}
            Deployment::Stopped(stop) => return Ok(Some(stop)),
            Deployment::Refused(Refusal::Forbidden(message) | Refusal::Failing(message)) => {
                if clock.has_passed(report.since(RESOURCES_DEPLOYED), self.tolerance.admission_grace) {
                    report.reset_or_fail(status::CREATE_FAILED, &message, self.tolerance.retry_limit);
                } else {
                    clock.look_again_in(RETRY);
                }
            }
            Deployment::Refused(refusal) => report.fail(status::CREATE_FAILED, &refusal.to_string()),
        }
        Ok(None)
    }

    /// Judges the health of running components. `Some` ends the attempt.
    async fn examine(&self, attempt: &Attempt<'_>, report: &mut Report) -> Result<Option<Stop>> {
        attempt.lift_gates().await;
        let mut observation = Observation::of_pods(&attempt.pods, &self.pod_sets);
        for item in &attempt.admission.items {
            observation.add_component(item, attempt.find(item).await?.as_deref());
        }
        observation.sick_nodes = autopilot::sick_nodes(attempt);
        // A reset would pin the pods to the same nodes again, so trouble with those takes a new plan.
        if attempt.admission.allocation.pod_sets.iter().any(|set| !set.nodes.is_empty()) {
            if !observation.sick_nodes.is_empty() {
                let message = format!("Its pods must leave {}", observation.sick_nodes.join(", "));
                return Ok(Some(Stop::new(Then::Requeue, health::SICK_NODES, message)));
            }
            if let Some(message) = attempt.stranded() {
                return Ok(Some(attempt.start_failure(&message)));
            }
        }
        let limit = attempt.turn.workload.time_limit(attempt.admission);
        Health { tolerance: &self.tolerance, clock: &attempt.turn.clock, time_limit: limit }
            .judge(&observation, report);
        Ok(None)
    }

    /// Moves the components towards being gone, by force once that has taken too long, and says whether they are.
    async fn undeploy(&self, attempt: &Attempt<'_>, report: &mut Report) -> Result<bool> {
        // A failed pod that is still there would be held against the next try.
        let has_own_pods = attempt.pods.iter().any(|pod| pod.attempt.is_some());
        if attempt.withdraw(&attempt.admission.items).await? && !has_own_pods {
            return Ok(true);
        }
        report.set(DELETING_RESOURCES, true, "DeletionInitiated", "");
        if attempt.turn.clock.has_passed(report.since(DELETING_RESOURCES), self.tolerance.forceful_deletion_grace) {
            attempt.withdraw_by_force(&attempt.admission.items).await?;
        }
        Ok(false)
    }

    /// Deletes the components of a wrapper that has finished or is being deleted, and says whether that is done with.
    async fn clear_away(&self, turn: &Turn<'_>, report: &mut Report) -> Result<bool> {
        let Some(admission) = turn.workload.admission.as_deref() else { return Ok(true) };
        Ok(match Attempt::reach(turn, admission) {
            Reach::Seen(attempt) => self.undeploy(&attempt, report).await?,
            Reach::CatchingUp => false,
            // What is left there goes with its anchor, if the cluster returns.
            Reach::Lost { since, .. } => turn.clock.has_passed(since, self.tolerance.forceful_deletion_grace),
        })
    }
}

impl Lifecycle for Components {
    async fn wait(&self, turn: &Turn<'_>, why: &Why) -> Result<()> {
        let mut report = self.report(turn);
        if let Some(message) = hopeless(turn, why, &self.items).await? {
            report.fail(status::CREATE_FAILED, &message);
            report.release(Phase::Failed, "No resources deployed");
        } else if let Why::Unqueued = why {
            report.release(Phase::Suspended, "Suspend is true");
        } else {
            let (reason, message) = why.describe(turn.workload.requeue.as_deref());
            report.release(Phase::Suspended, &message);
            report.set_waiting(reason, &message);
        }
        self.write(turn, report).await.map(drop)
    }

    fn admit(&self, turn: &Turn<'_>, admission: &mut Admission) -> Value {
        admission.items.clone_from(&self.items);
        let is_suspended = self.is_suspended && turn.workload.stage == Stage::Direct;
        json!({"metadata": {"finalizers": self.guarded()}, "spec": {"suspend": is_suspended}})
    }

    async fn run(&self, attempt: &Attempt<'_>) -> Result<Option<Stop>> {
        let (turn, mut report) = (attempt.turn, self.report(attempt.turn));
        let finalizers = self.guarded();
        // An uninstall takes the finalizer off a wrapper that runs.
        if finalizers != self.finalizers {
            turn.patch(json!({"metadata": {"finalizers": finalizers}})).await?;
            return Ok(None);
        }
        match self.status.phase {
            Some(Phase::Failed) => {
                let grace = self.tolerance.deletion_on_failure_grace;
                if (self.is_suspended || turn.clock.has_passed(report.since(UNHEALTHY), grace))
                    && self.undeploy(attempt, &mut report).await?
                {
                    report.release(Phase::Failed, "No resources deployed");
                }
            }
            _ if self.is_suspended => {
                return Ok(Some(Stop::new(Then::Requeue, reason::SUSPENDED, "The wrapper was suspended")));
            }
            Some(Phase::Resuming) => {
                if let Some(stop) = self.resume(attempt, &mut report).await? {
                    return Ok(Some(stop));
                }
            }
            Some(Phase::Running) => {
                if let Some(stop) = self.examine(attempt, &mut report).await? {
                    return Ok(Some(stop));
                }
            }
            Some(Phase::Resetting) => {
                if !status::holds(&self.status, RESOURCES_DEPLOYED) {
                    if turn.clock.has_passed(report.since(UNHEALTHY), self.tolerance.retry_pause) {
                        report.start("Reset complete; resuming");
                    }
                } else if self.undeploy(attempt, &mut report).await? {
                    report.undeployed(Phase::Resetting, "Resources deleted for resetting AppWrapper");
                }
            }
            _ => report.start(&attempt.summary()),
        }
        self.write(turn, report).await?;
        Ok(None)
    }

    async fn show_unknown(&self, turn: &Turn<'_>, message: &str) -> Result<()> {
        let mut report = self.report(turn);
        report.lose_sight(message);
        self.write(turn, report).await.map(drop)
    }

    async fn wind_down(&self, attempt: &Attempt<'_>) -> Result<bool> {
        let mut report = self.report(attempt.turn);
        if self.undeploy(attempt, &mut report).await? {
            return Ok(true);
        }
        if report.status.phase != Some(Phase::Failed) {
            report.status.phase = Some(Phase::Suspending);
        }
        self.write(attempt.turn, report).await.map(|_| false)
    }

    async fn show_stopped(&self, turn: &Turn<'_>, stop: &Stop) -> Result<Write> {
        let mut report = self.report(turn);
        let has_failed = self.status.phase == Some(Phase::Failed);
        report.release(if has_failed { Phase::Failed } else { Phase::Suspended }, &stop.message);
        self.write(turn, report).await
    }

    async fn tidy(&self, turn: &Turn<'_>) -> Result<()> {
        let mut report = self.report(turn);
        if turn.workload.stage == Stage::Deleting {
            let others: Vec<_> = self.finalizers.iter().filter(|name| *name != names::APPWRAPPER_FINALIZER).collect();
            if others.len() == self.finalizers.len() {
                return Ok(());
            }
            if self.clear_away(turn, &mut report).await? {
                turn.patch(json!({"metadata": {"finalizers": others}})).await?;
                return Ok(());
            }
            report.status.phase = Some(Phase::Terminating);
        } else if self.status.phase == Some(Phase::Succeeded)
            && status::holds(&self.status, RESOURCES_DEPLOYED)
            && turn.clock.has_passed(report.since(QUOTA_RESERVED), self.tolerance.success_ttl)
            && self.clear_away(turn, &mut report).await?
        {
            report.undeployed(Phase::Succeeded, "Time to live after success has passed");
        }
        self.write(turn, report).await.map(drop)
    }
}
