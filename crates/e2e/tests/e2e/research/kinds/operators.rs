//! Stand-ins for JobSet's, Kubeflow's and KubeRay's operators, and for their definitions.
//!
//! Each runs a pod template as an Indexed Job, which inherits its owner's labels, and words a status as the real one does.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use roadstead_e2e::{Cluster, Object, Scene, manifest};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use self::Kind::{JobSet, PyTorchJob, RayCluster, RayJob};

const PAUSE: Duration = Duration::from_millis(250);
const SET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    JobSet,
    PyTorchJob,
    RayJob,
    RayCluster,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Suspended,
    Starting,
    Running,
    Succeeded,
}

impl Kind {
    fn api_version(self) -> &'static str {
        match self {
            JobSet => "jobset.x-k8s.io/v1alpha2",
            PyTorchJob => "kubeflow.org/v1",
            RayJob | RayCluster => "ray.io/v1",
        }
    }

    /// The `managedBy` that its operator answers to.
    pub fn operator(self) -> &'static str {
        match self {
            JobSet => "jobset.sigs.k8s.io/jobset-controller",
            PyTorchJob => "kubeflow.org/training-operator",
            RayJob | RayCluster => "ray.io/kuberay-operator",
        }
    }

    /// The object that holds `suspend` and `managedBy`.
    pub fn controls(self, job: &Object) -> &Value {
        if self == PyTorchJob { &job["spec"]["runPolicy"] } else { &job["spec"] }
    }

    /// A patch to those.
    pub fn setting(self, controls: Value) -> Value {
        if self == PyTorchJob { json!({"spec": {"runPolicy": controls}}) } else { json!({"spec": controls}) }
    }

    pub async fn define(self, cluster: &Cluster) -> Result<()> {
        cluster.define(self.api_version(), &format!("{self:?}")).await
    }

    /// A job of one leader and two workers, each like the Pod `pod`.
    pub fn job(self, name: &str, pod: &Object) -> Object {
        let template = json!({"spec": pod["spec"]});
        let group = |replicas| json!({"replicas": replicas, "template": template});
        let jobs =
            |name, count| json!({"name": name, "template": {"spec": {"parallelism": count, "template": template}}});
        let ray = json!({"headGroupSpec": {"template": template}, "workerGroupSpecs": [group(2)]});
        manifest::object(self.api_version(), &format!("{self:?}"), name).in_queue("main").spec(match self {
            JobSet => json!({"replicatedJobs": [jobs("leader", 1), jobs("workers", 2)]}),
            PyTorchJob => json!({"pytorchReplicaSpecs": {"Master": group(1), "Worker": group(2)}}),
            RayJob => json!({"shutdownAfterJobFinishes": true, "submissionMode": "HTTPMode", "rayClusterSpec": ray}),
            RayCluster => ray,
        })
    }

    /// The templates of the leader and the workers.
    pub fn templates(self, job: &Object) -> [&Value; 2] {
        let spec = if self == RayJob { &job["spec"]["rayClusterSpec"] } else { &job["spec"] };
        let holders = match self {
            JobSet => [0, 1].map(|index| &spec["replicatedJobs"][index]["template"]["spec"]),
            PyTorchJob => ["Master", "Worker"].map(|role| &spec["pytorchReplicaSpecs"][role]),
            RayJob | RayCluster => [&spec["headGroupSpec"], &spec["workerGroupSpecs"][0]],
        };
        holders.map(|holder| &holder["template"])
    }

    fn status(self, phase: Phase) -> Value {
        let word = |words: [&'static str; 4]| words[phase as usize];
        let conditions = |name| json!([{"type": name, "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
        match self {
            JobSet => json!({
                "conditions": conditions(word(["Suspended", "Resumed", "Resumed", "Completed"])),
                "replicatedJobsStatus": [{"name": "leader", "ready": u8::from(phase == Phase::Running)}],
            }),
            PyTorchJob => json!({"conditions": conditions(word(["Suspended", "Created", "Running", "Succeeded"]))}),
            RayJob => json!({"jobDeploymentStatus": word(["Suspended", "Initializing", "Running", "Complete"])}),
            RayCluster => json!({"state": word(["suspended", "", "ready", "ready"])}),
        }
    }

    /// Whether the job's status is what its operator says of one that runs.
    pub fn says_running(self, job: &Object) -> bool {
        job["status"] == self.status(Phase::Running)
    }

    /// Defines the kind on `clusters`, and plays `story` while an operator runs on each.
    pub async fn operate(
        self,
        scene: &Scene,
        clusters: &[&Cluster],
        story: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        try_join_all(clusters.iter().map(|cluster| self.define(cluster))).await?;
        let operators = try_join_all(clusters.iter().map(|cluster| self.run(cluster, &scene.namespace)));
        tokio::select! {
            outcome = story => outcome,
            outcome = operators => outcome.map(drop),
        }
    }

    async fn run(self, cluster: &Cluster, namespace: &str) -> Result<()> {
        let resource = cluster.resource(self.api_version(), &format!("{self:?}")).await?;
        let mut rounds = tokio::time::interval(PAUSE);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            for job in cluster.list(&resource, namespace, "").await? {
                let is_own = self.controls(&job)["managedBy"].as_str().is_none_or(|name| name == self.operator());
                // Nothing that fails for a job which still exists would pass on another try.
                if is_own
                    && !job.is("Failed")
                    && let Err(error) = self.reconcile(cluster, &job).await
                    && cluster.find(&job).await?.is_some_and(|now| now.uid() == job.uid())
                {
                    return Err(error);
                }
            }
        }
    }

    async fn reconcile(self, cluster: &Cluster, job: &Object) -> Result<()> {
        let parts = cluster.list(&Resource::JOBS, job.namespace(), &format!("{SET_NAME}={}", job.name())).await?;
        let is_its = |part: &Object| part["metadata"]["ownerReferences"][0]["uid"] == job.uid();
        if !parts.iter().all(is_its) {
            return Ok(());
        }
        let phase = if self.controls(job)["suspend"] == true {
            try_join_all(parts.iter().map(|part| cluster.delete(part))).await?;
            Phase::Suspended
        } else if parts.is_empty() {
            try_join_all(self.parts(job).into_iter().map(|part| cluster.apply([part]))).await?;
            Phase::Starting
        } else if parts.iter().all(Object::has_succeeded) {
            Phase::Succeeded
        } else if parts.iter().all(|part| part.has_succeeded() || part.count("/status/ready") > 0) {
            Phase::Running
        } else {
            Phase::Starting
        };
        if job["status"] != self.status(phase) {
            cluster.patch_status(job, self.status(phase)).await?;
        }
        Ok(())
    }

    /// Named as a JobSet's are, with the headless Service that it gives them.
    fn parts(self, job: &Object) -> Vec<Object> {
        let subdomain = job["spec"]["network"]["subdomain"].as_str().unwrap_or(job.name());
        let part = |((role, count), template): ((&str, u32), &Value)| {
            manifest::object("batch/v1", "Job", &format!("{}-{role}-0", job.name()))
                .spec(json!({"completionMode": "Indexed", "template": template}))
                .pods(count)
                .pod_template(json!({"metadata": {"labels": {SET_NAME: job.name()}}, "spec": {"subdomain": subdomain}}))
        };
        let service = headless(subdomain, json!({SET_NAME: job.name()}));
        let parts = [("leader", 1), ("workers", 2)].into_iter().zip(self.templates(job)).map(part).chain([service]);
        let (name, uid) = (job.name(), job.uid());
        let owner =
            json!({"apiVersion": job["apiVersion"], "kind": job.kind(), "name": name, "uid": uid, "controller": true});
        let metadata =
            json!({"namespace": job.namespace(), "labels": job["metadata"]["labels"], "ownerReferences": [owner]});
        parts.map(|part| part.with(json!({"metadata": metadata})).label(SET_NAME, name)).collect()
    }
}

/// A headless Service.
pub fn headless(name: &str, selector: Value) -> Object {
    manifest::object("v1", "Service", name).spec(json!({"clusterIP": "None", "selector": selector}))
}
