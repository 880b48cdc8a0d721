//! Whom the use of a job's pods is charged to.

use roadstead_ledger::job_key;
use roadstead_usage::{JobPod, JobRef, Terms};

use crate::Queue;
use crate::workload::Stage;

impl Queue {
    /// It is `None` if the job is not ours. A finished job keeps its admission, and so can still answer.
    pub(crate) fn terms(&self, namespace: &str, pod: &JobPod) -> Option<Terms> {
        let job = match &pod.job {
            JobRef::Uid(uid) => self.registry.get(&job_key(namespace, uid)),
            JobRef::Wrapper(label) => self.registry.wrapper_labelled(namespace, label),
        };
        let job = job.filter(|job| job.stage != Stage::Foreign)?;
        let admission = job.admission.as_deref().filter(|it| pod.attempt.is_none_or(|attempt| attempt == it.attempt));
        let allocation = admission.map(|admission| &admission.allocation);
        let pod_set = allocation.and_then(|allocation| allocation.pod_sets.get(pod.pod_set.unwrap_or(0)));
        Some(Terms {
            user: job.author.as_ref().map(ToString::to_string).unwrap_or_default(),
            reservation: allocation.and_then(|allocation| allocation.reservation.clone()),
            flavors: pod_set.map(|set| set.flavors.clone()).unwrap_or_default(),
        })
    }
}
