//! Which pods belong to which job.
//!
//! A pod names its job by UID or, if another controller made it, only by its wrapper's name. Such pods are kept under
//! that name whether or not the wrapper is known yet, so the two may arrive in either order.

use std::collections::{BTreeMap, HashMap};

use roadstead_planner::{ClusterName, JobKey, Pod, PodOwner, Resources, Time};
use roadstead_runtime::ObjectKey;
use serde::Deserialize;

/// A pod's `status.phase`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PodPhase {
    /// Not all of its containers have started.
    #[default]
    Pending,
    /// They have.
    Running,
    /// All ended well.
    Succeeded,
    /// All ended, and some badly.
    Failed,
    /// Its node does not say.
    #[serde(other)]
    Unknown,
}

impl PodPhase {
    /// Whether the pod has ended, and so takes no room.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// What is kept of a job's pod. Its namespace is the job's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRecord {
    /// Where it is.
    pub cluster: ClusterName,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// The newest version seen, for a compare-and-swap.
    pub resource_version: String,
    /// When it was created, by its cluster's clock.
    pub created: Time,
    /// The node that it is bound to.
    pub node: Option<String>,
    /// The node that it was pinned to when its gate was lifted.
    pub planned_node: Option<String>,
    /// Its phase.
    pub phase: PodPhase,
    /// Whether any of its containers has run, an init container included.
    pub has_started: bool,
    /// Whether its Ready condition is true.
    pub is_ready: bool,
    /// Whether it is being deleted.
    pub is_terminating: bool,
    /// When its grace period ends, if it is being deleted.
    pub due_to_go: Option<jiff::Timestamp>,
    /// Whether our scheduling gate holds it.
    pub is_gated: bool,
    /// The index of its pod set, by its label.
    pub pod_set: Option<usize>,
    /// The attempt that it belongs to, by its label.
    pub attempt: Option<u32>,
    /// What it takes from its node.
    pub requests: Resources,
    /// The scheduler's words, while it finds no node.
    pub unschedulable: Option<String>,
    /// The exit codes of its containers that have failed.
    pub exit_codes: Vec<i32>,
    /// The names of its containers, without the init containers.
    pub containers: Vec<String>,
}

/// How a pod names its job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Job(JobKey),
    Wrapper(ObjectKey),
}

/// What one version of a pod amounts to. A deleted pod's is the default.
#[derive(Default)]
pub(super) struct Sighting {
    /// Its form in the planner while it takes room, with no owner yet.
    pub(super) bound: Option<Pod>,
    pub(super) owned: Option<OwnedPod>,
}

pub(super) struct OwnedPod {
    pub(super) owner: Owner,
    pub(super) record: PodRecord,
}

struct Entry {
    record: PodRecord,
    /// Kept only under a wrapper's name, to be given to the planner again when the name finds or loses its job.
    bound: Option<Box<Pod>>,
}

type PodId = (ClusterName, ObjectKey);

#[derive(Default)]
pub(crate) struct OwnedPods {
    owners: HashMap<PodId, Owner>,
    /// Boxed, because a tree's smallest node has room for eleven entries and most jobs have one pod.
    groups: HashMap<Owner, BTreeMap<PodId, Box<Entry>>>,
    jobs_by_name: HashMap<ObjectKey, JobKey>,
    names_by_job: HashMap<JobKey, ObjectKey>,
}

impl OwnedPods {
    pub(crate) fn of(&self, job: &JobKey) -> Vec<PodRecord> {
        let owners = [Some(Owner::Job(job.clone())), self.names_by_job.get(job).cloned().map(Owner::Wrapper)];
        let groups = owners.iter().flatten().filter_map(|owner| self.groups.get(owner));
        groups.flat_map(BTreeMap::values).map(|entry| entry.record.clone()).collect()
    }

    /// Takes in a pod's new state. Returns its form for the planner, and the jobs to which it is news.
    pub(super) fn sight(&mut self, id: PodId, sighting: Sighting) -> (Option<Pod>, Vec<JobKey>) {
        let Sighting { mut bound, owned } = sighting;
        let previous = self.remove(&id);
        let previous_job = previous.as_ref().and_then(|(owner, _)| self.job(owner));
        let Some(OwnedPod { owner, record }) = owned else { return (bound, previous_job.into_iter().collect()) };

        let job = self.job(&owner);
        let is_same = previous.is_some_and(|(_, mut previous)| {
            previous.resource_version.clone_from(&record.resource_version);
            previous == record
        });
        let news = match previous_job == job {
            true => job.iter().filter(|_| !is_same).cloned().collect(),
            false => previous_job.into_iter().chain(job.clone()).collect(),
        };
        let kept = bound.as_ref().filter(|_| matches!(owner, Owner::Wrapper(_))).cloned().map(Box::new);
        if let Some(pod) = &mut bound {
            pod.owner = job.map(|job| PodOwner { job, pod_set: record.pod_set });
        }
        self.owners.insert(id.clone(), owner.clone());
        self.groups.entry(owner).or_default().insert(id, Box::new(Entry { record, bound: kept }));
        (bound, news)
    }

    /// Forgets a cluster's pods, and returns the jobs that had some.
    pub(super) fn forget_cluster(&mut self, cluster: &ClusterName) -> Vec<JobKey> {
        let ids: Vec<_> = self.owners.keys().filter(|(place, _)| place == cluster).cloned().collect();
        ids.into_iter().flat_map(|id| self.sight(id, Sighting::default()).1).collect()
    }

    /// Returns the bound pods whose owner has changed.
    pub(super) fn alias(&mut self, name: ObjectKey, job: JobKey) -> Vec<(ClusterName, Pod)> {
        match self.jobs_by_name.insert(name.clone(), job.clone()) {
            Some(previous) if previous == job => return Vec::new(),
            Some(previous) => drop(self.names_by_job.remove(&previous)),
            None => {}
        }
        self.names_by_job.insert(job, name.clone());
        self.bound_under(name)
    }

    /// Returns the bound pods whose owner has changed.
    pub(super) fn unalias(&mut self, name: &ObjectKey, job: &JobKey) -> Vec<(ClusterName, Pod)> {
        if self.jobs_by_name.get(name) != Some(job) {
            return Vec::new();
        }
        self.jobs_by_name.remove(name);
        self.names_by_job.remove(job);
        self.bound_under(name.clone())
    }

    /// The bound pods that are `job`'s by an alias.
    pub(super) fn bound_by_alias(&self, job: &JobKey) -> Vec<(ClusterName, Pod)> {
        self.names_by_job.get(job).map(|name| self.bound_under(name.clone())).unwrap_or_default()
    }

    fn bound_under(&self, name: ObjectKey) -> Vec<(ClusterName, Pod)> {
        let owner = Owner::Wrapper(name);
        let entries = self.groups.get(&owner).into_iter().flat_map(BTreeMap::values);
        let with_owner = |entry: &Entry| {
            let owner = self.job(&owner).map(|job| PodOwner { job, pod_set: entry.record.pod_set });
            Some((entry.record.cluster.clone(), Pod { owner, ..entry.bound.as_deref()?.clone() }))
        };
        entries.filter_map(|entry| with_owner(entry)).collect()
    }

    fn job(&self, owner: &Owner) -> Option<JobKey> {
        match owner {
            Owner::Job(job) => Some(job.clone()),
            Owner::Wrapper(name) => self.jobs_by_name.get(name).cloned(),
        }
    }

    fn remove(&mut self, id: &PodId) -> Option<(Owner, PodRecord)> {
        let owner = self.owners.remove(id)?;
        let group = self.groups.get_mut(&owner)?;
        let entry = group.remove(id)?;
        if group.is_empty() {
            self.groups.remove(&owner);
        }
        Some((owner, entry.record))
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::names::{JOB_UID_LABEL, MCAD_APPWRAPPER_LABEL};
    use serde_json::json;

    use super::*;
    use crate::inventory::views::tests::sight;
    use crate::job_key;

    fn id() -> PodId {
        ("east".into(), ObjectKey::new("team", "p"))
    }

    fn pod(label: &str, value: &str, phase: &str) -> Sighting {
        sight(json!({label: value}), json!({"nodeName": "a"}), json!({"phase": phase}))
    }

    fn owner(pod: &Pod) -> Option<&JobKey> {
        pod.owner.as_ref().map(|owner| &owner.job)
    }

    #[test]
    fn a_job_hears_only_of_real_changes() {
        let (mut pods, [one, two]) = (OwnedPods::default(), ["1", "2"].map(|uid| job_key("team", uid)));
        let (bound, news) = pods.sight(id(), pod(JOB_UID_LABEL, "1", "Running"));
        assert_eq!((owner(&bound.unwrap()), news), (Some(&one), vec![one.clone()]));

        let mut touched = pod(JOB_UID_LABEL, "1", "Running");
        touched.owned.as_mut().unwrap().record.resource_version = "9".to_owned();
        assert_eq!(pods.sight(id(), touched).1, []);
        assert_eq!(pods.of(&one)[0].resource_version, "9");

        assert_eq!(pods.sight(id(), pod(JOB_UID_LABEL, "1", "Failed")), (None, vec![one.clone()]));
        assert_eq!(pods.of(&one)[0].phase, PodPhase::Failed);

        assert_eq!(pods.sight(id(), pod(JOB_UID_LABEL, "2", "Failed")).1, [one.clone(), two.clone()]);
        assert_eq!(pods.forget_cluster(&"west".into()), []);
        assert_eq!(pods.forget_cluster(&"east".into()), [two]);
        assert!(pods.groups.is_empty() && pods.owners.is_empty());
    }

    #[test]
    fn a_wrapper_and_its_pods_may_arrive_in_either_order() {
        let (name, job) = (ObjectKey::new("team", "w"), job_key("team", "1"));

        let mut wrapper_first = OwnedPods::default();
        assert!(wrapper_first.alias(name.clone(), job.clone()).is_empty());
        let (bound, _) = wrapper_first.sight(id(), pod(MCAD_APPWRAPPER_LABEL, "w", "Running"));

        let mut pod_first = OwnedPods::default();
        let (unowned, news) = pod_first.sight(id(), pod(MCAD_APPWRAPPER_LABEL, "w", "Running"));
        assert_eq!((owner(&unowned.unwrap()), news.len()), (None, 0));
        assert_eq!(pod_first.alias(name, job.clone()), [("east".into(), bound.unwrap())]);

        assert_eq!(pod_first.of(&job), wrapper_first.of(&job));
        assert_eq!(pod_first.of(&job).len(), 1);
    }

    #[test]
    fn a_name_that_has_passed_to_a_new_job_stays_with_it() {
        let (name, [old, new]) = (ObjectKey::new("team", "w"), ["1", "2"].map(|uid| job_key("team", uid)));
        let mut pods = OwnedPods::default();
        pods.sight(id(), pod(MCAD_APPWRAPPER_LABEL, "w", "Running"));
        pods.alias(name.clone(), old.clone());
        pods.alias(name.clone(), new.clone());
        assert!(pods.unalias(&name, &old).is_empty());
        assert_eq!((pods.of(&old).len(), pods.of(&new).len()), (0, 1));
        assert_eq!(owner(&pods.unalias(&name, &new)[0].1), None);
        assert!(pods.of(&new).is_empty());
    }
}
