//! Machines that are pods, on the hub or a member.
//!
//! A machine names its cluster before its pod is made. Until it has run, a pod that is missing is simply made; after
//! that its loss is the machine's failure. Nothing is concluded while the cluster does not answer.

mod home;
mod manifest;
mod policy;
mod pull;
mod settings;
mod sites;
mod view;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use roadstead_api::hobbyfarm::{VirtualMachine, phase};
use roadstead_api::names::LAB_POD_LABEL as ROLE_LABEL;
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{ApiError, Events, LeaderQueue, ObjectKey, Propagation, Resource};
use serde_json::json;

use self::settings::Settings;
use self::sites::{Site, Sites};
pub(crate) use self::view::PodView;
use crate::controller::{Machine, Task, config_of};
use crate::progress::Progress;
use crate::{Context, MACHINE_LABEL, Options, time_left};

/// Keeps a machine until its pod is gone, and so its room is free.
pub(crate) const FINALIZER: &str = "roadstead.dev/lab-pod";

/// A watch does not say when it has caught up.
const SILENCE_RETRY: Duration = Duration::from_secs(1);
/// Nor does a cluster say when it would take what it has refused.
const REFUSAL_RETRY: Duration = Duration::from_secs(5);
/// A pod that outstays its grace period by this much is on a node that is lost.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Pods {
    records: Records,
    events: Events,
    sites: Arc<Sites>,
    deadline: Duration,
    pull_ahead: Duration,
}

impl Pods {
    pub(crate) fn new(context: &Context, options: &Options, work: &LeaderQueue<Task>) -> Self {
        Self {
            records: context.records.clone(),
            events: context.events.clone(),
            sites: Sites::start(context, work),
            deadline: options.pod_deadline,
            pull_ahead: options.pull_ahead,
        }
    }

    pub(crate) fn wake_all(&self) {
        self.sites.wake_all();
    }

    pub(crate) async fn advance(&self, machine: &mut Machine) -> Result<Progress, ApiError> {
        if machine.status.cluster.is_empty() {
            let cluster = match self.settings(machine) {
                Ok(settings) => settings.shape.cluster,
                Err(progress) => return Ok(progress),
            };
            *machine = self.records.machines.swap(machine, |it| it.set_finalizer(FINALIZER, true)).await?;
            let place =
                |it: &mut VirtualMachine| (it.status.cluster, it.status.status) = (cluster, phase::PROVISIONED.into());
            *machine = self.records.machines.swap_status(machine, place).await?;
        }
        let (cluster, has_run) = (&machine.status.cluster, machine.status.status == phase::RUNNING);
        let site = match self.sites.get(cluster) {
            _ if !self.sites.is_in_fleet(cluster) => {
                return Ok(Progress::Failed(format!("There is no cluster `{cluster}` in the fleet")));
            }
            Some(site) if site.member().is_some_and(|member| member.is_leaving()) => {
                return Ok(Progress::Failed(format!("The cluster `{cluster}` is leaving the fleet")));
            }
            Some(site) if site.answers() => site,
            site => {
                let cause = site.map_or(Some("it is not connected".to_owned()), |site| site.silence());
                return Ok(match cause.filter(|_| !has_run) {
                    Some(cause) => {
                        Progress::Waiting(format!("It waits for cluster `{cluster}`: {cause}"), Some(SILENCE_RETRY))
                    }
                    None => Progress::Unchanged(Some(SILENCE_RETRY)),
                });
            }
        };

        let pod = match site.pods.get(machine.name()) {
            // That of an earlier machine of this name, which is being swept.
            Some(pod) if pod.label(MACHINE_LABEL) != machine.uid() => return Ok(Progress::Unchanged(None)),
            Some(pod) => pod,
            None if has_run => {
                // A new leader's cache may be behind the old leader's writes.
                let stored = site.connection.get_opt(&Resource::PODS, &site.pods.key(machine.name())).await?;
                let is_there =
                    stored.and_then(|pod| pod.parse::<PodView>().ok()).is_some_and(|it| is_pod_of(&it, machine));
                return Ok(if is_there {
                    Progress::Unchanged(None)
                } else {
                    Progress::Failed("Its pod is gone".into())
                });
            }
            None => return self.create(&site, machine).await.or_else(|error| self.refused(machine, error)),
        };
        let progress = pod.progress(has_run, self.deadline, Timestamp::now());
        let claim = &machine.spec.vm_claim_id;
        if !matches!(progress, Progress::Failed(_)) && !claim.is_empty() && self.records.machines.keyed(claim).len() > 1
        {
            site.link(machine, &pod).await?;
        }
        Ok(progress)
    }

    fn settings(&self, machine: &VirtualMachine) -> Result<Settings, Progress> {
        Ok(Settings::read(&config_of(&self.records, machine)?)?)
    }

    async fn create(&self, site: &Site, machine: &VirtualMachine) -> Result<Progress, ApiError> {
        let settings = match self.settings(machine) {
            Ok(settings) => settings,
            Err(progress) => return Ok(progress),
        };
        if settings.home.is_some() && machine.spec.user.is_empty() {
            return Ok(Progress::Waiting(String::new(), None));
        }
        if let Some(obstacle) = self.obstacle(site).await? {
            return Ok(obstacle);
        }
        if let Some(home) = &settings.home
            && !site.provide_home(machine, home).await?
        {
            return Ok(Progress::Waiting("It waits for an earlier home to be deleted".into(), Some(REFUSAL_RETRY)));
        }
        let mut pod = manifest::pod(machine, &settings);
        if site.member().is_none() {
            pod["metadata"]["ownerReferences"] = json!([machine.as_owner()]);
        }
        match site.launch(pod).await {
            Err(error) if error.is_already_exists() => {
                let stored = site.connection.get(&Resource::PODS, &site.pods.key(machine.name())).await?;
                Ok(match stored.parse::<PodView>()?.label(ROLE_LABEL) {
                    "" => Progress::Failed("A pod that is no lab machine has its name".into()),
                    _ => Progress::Unchanged(None),
                })
            }
            created => created.map(|_| Progress::Unchanged(None)),
        }
    }

    /// What keeps new machines off a member, by its administrator's wish.
    async fn obstacle(&self, site: &Site) -> Result<Option<Progress>, ApiError> {
        let Some(settings) = site.member().map(|member| member.settings()) else { return Ok(None) };
        let (cluster, namespace) = (&site.name, &self.records.namespace);
        if settings.namespace_selector != Default::default() {
            let stored = self.records.hub.get(&Resource::NAMESPACES, &ObjectKey::cluster(namespace)).await?;
            if !settings.namespace_selector.matches(&stored.parse::<Namespace>()?.metadata.labels.unwrap_or_default()) {
                let cause = format!("The `namespaceSelector` of cluster `{cluster}` leaves out `{namespace}`");
                return Ok(Some(Progress::Failed(cause)));
            }
        }
        let waiting = || Progress::Waiting(format!("It waits for cluster `{cluster}` to take new work"), None);
        Ok((!settings.takes_work()).then(waiting))
    }

    /// A full quota is a wait for room. Other refusals may be mended, or pass, until the deadline.
    fn refused(&self, machine: &VirtualMachine, error: ApiError) -> Result<Progress, ApiError> {
        if error.is_invalid() || !error.is_refusal() {
            return Err(error);
        }
        if error.message().contains("exceeded quota") {
            return Ok(Progress::Waiting(format!("It waits for room: {error}"), Some(REFUSAL_RETRY)));
        }
        let cluster = &machine.status.cluster;
        let hint = if error.is_not_found() { format!("; run `roadstead lab enroll {cluster}`") } else { String::new() };
        let left = time_left(machine.created(), self.deadline, Timestamp::now()).map(|left| left.min(REFUSAL_RETRY));
        Ok(Progress::until(left, format!("The cluster `{cluster}` refuses it: {error}{hint}")))
    }

    /// Stops the pod of a machine that is being deleted, and then lets the machine go.
    pub(crate) async fn remove(&self, machine: &Machine) -> Result<Option<Duration>> {
        let cluster = &machine.status.cluster;
        if self.sites.is_in_fleet(cluster) {
            let Some(site) = self.sites.get(cluster).filter(|site| site.answers()) else {
                return Ok(Some(SILENCE_RETRY));
            };
            if let Some(pod) = site.pods.get(machine.name()).filter(|pod| is_pod_of(pod, machine)) {
                return stop(&site, machine.name(), &pod).await;
            }
        }
        self.records.machines.update(machine, |it| it.set_finalizer(FINALIZER, false)).await?;
        Ok(None)
    }

    /// Stops the pods of this name, in any cluster, whose machine is gone. Its finalizer may have been taken off.
    pub(crate) async fn sweep(&self, name: &str) -> Result<Option<Duration>> {
        let mut delays = Vec::new();
        for site in self.sites.all() {
            let Some(pod) = site.pods.get(name) else { continue };
            let is_needed = |machine: Option<Machine>| machine.is_some_and(|machine| is_pod_of(&pod, &machine));
            if is_needed(self.records.machines.get(name)) {
                continue;
            }
            if !site.answers() {
                delays.push(SILENCE_RETRY);
            } else if !is_needed(self.records.machines.fresh(name).await?) {
                delays.extend(stop(&site, name, &pod).await?);
            }
        }
        Ok(delays.into_iter().min())
    }
}

fn is_pod_of(pod: &PodView, machine: &VirtualMachine) -> bool {
    pod.label(MACHINE_LABEL) == machine.uid()
}

async fn stop(site: &Site, name: &str, pod: &PodView) -> Result<Option<Duration>> {
    let (key, uid) = (site.pods.key(name), Some(pod.metadata.uid.as_str()));
    let deleted = match pod.metadata.deletion_timestamp.map(|due| time_left(due, STOP_PATIENCE, Timestamp::now())) {
        None => site.connection.delete(&Resource::PODS, &key, uid, Propagation::Background).await,
        Some(Some(left)) => return Ok(Some(left)),
        Some(None) => site.connection.delete_now(&Resource::PODS, &key, uid).await,
    };
    deleted.map(|()| None).with_context(|| format!("cannot delete its pod in `{}`", site.name))
}
