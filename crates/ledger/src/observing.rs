//! A ledger that follows what another controller does, such as Kueue, and grants nothing.
//!
//! It never leads, so it neither plans nor writes: its tenant asks the planner what would happen. It reads Kueue's
//! queues as its own, and knows the pods of jobs that it did not start by the labels that their operators give them.

use roadstead_api::Reservation;
use roadstead_api::kueue::{self, ClusterQueue};
use roadstead_planner::{JobKey, Labels, Planner};
use roadstead_runtime::{ApiError, Connection, Raw, Resource, Rights};

use crate::{Ledger, inventory, quota};

/// Kueue serves nothing newer before its release 0.15.
const OLDER_VERSION: &str = "v1beta1";

/// What an observing ledger must know of the hub before it starts.
#[derive(Clone, Copy, Debug)]
pub struct Observing {
    has_older_kueue: bool,
}

impl Observing {
    /// Asks at which version the hub serves Kueue's kinds.
    pub async fn discover(hub: &Connection) -> Result<Self, ApiError> {
        let current = Resource::of::<ClusterQueue>();
        let older = format!("{}/{OLDER_VERSION}", kueue::GROUP);
        let has_older_kueue = hub.resolve(&current.api_version(), &current.kind).await?.is_none()
            && hub.resolve(&older, &current.kind).await?.is_some();
        Ok(Self { has_older_kueue })
    }

    /// What to watch in place of `resource`, if anything. Its objects then need an [`upgrade`].
    pub(crate) fn older_version_of(self, resource: &Resource) -> Option<Resource> {
        let is_older = self.has_older_kueue && resource.group == kueue::GROUP;
        is_older.then(|| Resource { version: OLDER_VERSION.into(), ..resource.clone() })
    }
}

/// One of Kueue's objects, as the current version spells it.
pub(crate) fn upgrade(object: &Raw) -> Option<Raw> {
    let current = Resource::of::<ClusterQueue>().api_version();
    Raw::from_object(kueue::convert(object.parse().ok()?, &current).ok()?).ok()
}

/// A controller that makes the pods of a job, and says in a label whose they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// By the JobSet's name.
    JobSet,
    /// By the PyTorchJob's name.
    Kubeflow,
    /// By the RayCluster's name.
    KubeRay,
    /// Kubernetes' own, by the Job's UID.
    Job,
}

impl Operator {
    /// The outermost first, since the pods of a JobSet are those of its Jobs too.
    pub(crate) const ALL: &[Self] = &[Self::JobSet, Self::Kubeflow, Self::KubeRay, Self::Job];

    /// What to give to [`Ledger::alias`] for the pods whose label has this `value`. No wrapper can be called that.
    pub fn alias(self, value: &str) -> String {
        format!("{}={value}", self.label())
    }

    pub(crate) fn alias_in(self, labels: &Labels) -> Option<String> {
        labels.get(self.label()).map(|value| self.alias(value))
    }

    fn label(self) -> &'static str {
        match self {
            Self::JobSet => "jobset.sigs.k8s.io/jobset-name",
            Self::Kubeflow => "training.kubeflow.org/job-name",
            Self::KubeRay => "ray.io/cluster",
            Self::Job => "batch.kubernetes.io/controller-uid",
        }
    }
}

impl Ledger {
    /// Waits until the planner has been told of something since the last call. Only an observing ledger's tenant may
    /// wait, since elsewhere the ledger itself does.
    pub async fn woken(&self) {
        self.signals.plan.notified().await;
    }

    /// Like [`read`](Self::read), but as if the pods that `jobs` have by an alias were not there.
    pub fn without_pods<T>(&self, jobs: &[JobKey], suppose: impl FnOnce(&mut Planner) -> T) -> T {
        self.books.lock().without_pods(jobs, suppose)
    }
}

/// What an observing ledger needs in the hub, when Roadstead's own namespace is `namespace`.
pub fn rights(namespace: &str) -> Rights {
    let past_use = Rights::new().allow(&Resource::CONFIG_MAPS, Rights::READ).within(namespace);
    past_use.and(inventory::rights()).and(quota::reading_rights()).allow(&Resource::of::<Reservation>(), Rights::READ)
}
