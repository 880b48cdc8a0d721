//! One scenario's share of a testbed: a namespace in every cluster, and whatever nodes and queues it adds.
//!
//! A scene's nodes carry a label that the pods of its builders select, so scenes never compete for room. Its pods run
//! until [`Scene::finish`], so a story decides the order of events and not the clock.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::DeleteParams};
use roadstead_api::names::JOB_UID_LABEL;
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use crate::{
    Cluster, Object, Testbed, eventually,
    manifest::{self, KUEUE},
};

const SCENE_LABEL: &str = "e2e.roadstead.dev/scene";

/// The LocalQueue that a scene's builders name.
const QUEUE: &str = "main";

/// What a scenario has to itself.
pub struct Scene {
    /// What it shares with the others.
    pub testbed: Arc<Testbed>,
    /// Its namespace, and the start of the name of whatever it makes that has no namespace.
    pub namespace: String,
    nodes: AtomicUsize,
}

/// The setting.
impl Scene {
    pub(crate) async fn new(testbed: &Arc<Testbed>, name: &str) -> Result<Self> {
        let number = testbed.scenes.fetch_add(1, Ordering::Relaxed);
        let namespace = format!("{:.32}-{number}", name.replace('_', "-"));
        let create = |cluster| Cluster::create_namespace(cluster, &namespace);
        try_join_all(testbed.clusters().map(create)).await?;
        Ok(Self { testbed: testbed.clone(), namespace, nodes: AtomicUsize::new(0) })
    }

    /// The hub.
    pub fn hub(&self) -> &Cluster {
        &self.testbed.hub
    }

    /// `member-1` and onward.
    pub fn member(&self, number: usize) -> &Cluster {
        &self.testbed.members[number - 1]
    }

    /// A name for something that has no namespace.
    pub fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.namespace)
    }

    /// Adds simulated nodes of so many CPUs each.
    pub async fn nodes(&self, cluster: &Cluster, count: usize, cpu: &str) -> Result<Vec<Object>> {
        try_join_all((0..count).map(|_| self.node_with(cluster, cpu, json!({})))).await
    }

    /// Adds a simulated node, with `patch` merged into it.
    pub async fn node_with(&self, cluster: &Cluster, cpu: &str, patch: Value) -> Result<Object> {
        let name = self.name(&format!("node-{}", self.nodes.fetch_add(1, Ordering::Relaxed)));
        let room = json!({"cpu": cpu, "memory": "64Gi", "pods": "110"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = manifest::object("v1", "Node", &name).with(json!({"status": status}));
        cluster
            .create(node.label("kubernetes.io/hostname", &name).label(SCENE_LABEL, &self.namespace).with(patch))
            .await
    }

    /// Makes the queue that the builders name, with quota for so many CPUs. Returns the ClusterQueue.
    pub async fn queue(&self, cpus: u32) -> Result<Object> {
        self.queue_with(cpus, json!({})).await
    }

    /// Like [`queue`](Self::queue), with `spec` merged into the ClusterQueue's.
    pub async fn queue_with(&self, cpus: u32, spec: Value) -> Result<Object> {
        self.named_queue(QUEUE, cpus, spec).await
    }

    /// Makes a ClusterQueue and a LocalQueue for it, and returns the former once the controller has seen both.
    pub async fn named_queue(&self, name: &str, cpus: u32, spec: Value) -> Result<Object> {
        let queue = self.hub().create(manifest::cluster_queue(&self.name(name), cpus).spec(spec)).await?;
        let local = self.submit(manifest::local_queue(name, queue.name())).await?;
        for queue in [&local, &queue] {
            self.hub().until(queue, "has a status", |queue| queue.condition("Active").is_object()).await?;
        }
        Ok(queue)
    }

    /// Makes a WorkloadPriorityClass, and returns its name.
    pub async fn priority_class(&self, value: i32) -> Result<String> {
        let class = manifest::object(KUEUE, "WorkloadPriorityClass", &self.name(&value.to_string()));
        Ok(self.hub().create(class.with(json!({"value": value}))).await?.name().to_owned())
    }

    /// The hub as a user whose one Role covers Jobs, AppWrappers and the logs of pods in this namespace.
    pub async fn user(&self) -> Result<Cluster> {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let all = ["get", "list", "watch", "create", "update", "patch", "delete"];
        let rules = json!({"rules": [
            {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": all},
            {"apiGroups": ["workload.codeflare.dev"], "resources": ["appwrappers"], "verbs": all},
            {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["get", "list"]},
        ]});
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "user"},
            "subjects": [{"kind": "ServiceAccount", "name": "user"}],
        });
        self.submit(manifest::object("v1", "ServiceAccount", "user")).await?;
        self.submit(manifest::object(RBAC, "Role", "user").with(rules)).await?;
        self.submit(manifest::object(RBAC, "RoleBinding", "user").with(binding)).await?;

        let user = self.testbed.as_account(&self.namespace, "user").await?;
        eventually("the Role is in force", async || user.list(&Resource::JOBS, &self.namespace, "").await).await?;
        Ok(user)
    }
}

/// Builders.
impl Scene {
    /// Puts a Pod, or an object with a pod template, in this namespace and on this scene's nodes.
    pub fn place(&self, manifest: Object) -> Object {
        manifest.in_namespace(&self.namespace).pod_spec(json!({"nodeSelector": {SCENE_LABEL: self.namespace}}))
    }

    /// A Job in this scene's queue. It is suspended, so that it needs no webhook.
    pub fn job(&self, name: &str) -> Object {
        self.plain_job(name).in_queue(QUEUE).spec(json!({"suspend": true}))
    }

    /// A Job that names no queue.
    pub fn plain_job(&self, name: &str) -> Object {
        self.place(manifest::job(name))
    }

    /// A Pod.
    pub fn pod(&self, name: &str) -> Object {
        self.place(manifest::pod(name))
    }

    /// A Deployment.
    pub fn deployment(&self, name: &str) -> Object {
        self.place(manifest::replicated("Deployment", name))
    }

    /// A v1beta1 AppWrapper, which names no queue.
    pub fn wrapper(&self, name: &str, items: impl IntoIterator<Item = Object>) -> Object {
        manifest::wrapper(name, items).in_namespace(&self.namespace)
    }

    /// A v1beta2 AppWrapper in this scene's queue.
    pub fn wrapper_v1beta2(&self, name: &str, components: impl IntoIterator<Item = Object>) -> Object {
        manifest::wrapper_v1beta2(name, components).in_namespace(&self.namespace).in_queue(QUEUE)
    }
}

/// What happens to jobs. Each of these takes a Job or a wrapper as the hub returned it.
impl Scene {
    /// Creates an object in this namespace on the hub.
    pub async fn submit(&self, manifest: Object) -> Result<Object> {
        self.hub().create(manifest.in_namespace(&self.namespace)).await
    }

    /// Submits a job, waits until it runs so many pods, and returns it as it is then.
    pub async fn start(&self, manifest: Object, pods: usize) -> Result<Object> {
        let job = self.submit(manifest).await?;
        self.running(&job, pods).await?;
        self.hub().get(&job).await
    }

    /// A job's pods in all clusters, whatever their state.
    pub async fn pods(&self, job: &Object) -> Result<Vec<Object>> {
        Ok(self.located_pods(job).await?.into_iter().map(|(_, pod)| pod).collect())
    }

    /// Waits until a job has exactly so many pods in a phase, and returns them.
    pub async fn pods_in(&self, job: &Object, phase: &str, count: usize) -> Result<Vec<Object>> {
        eventually(&format!("{job} has {count} pods that are {phase}"), async || {
            let (wanted, others): (Vec<_>, Vec<_>) =
                self.pods(job).await?.into_iter().partition(|pod| pod.phase() == phase && !pod.is_terminating());
            ensure!(
                wanted.len() == count,
                "it has {}, besides {}, and {}",
                wanted.len(),
                json!(others.iter().take(3).map(Object::summary).collect::<Vec<_>>()),
                self.hub().get(job).await?.summary()
            );
            Ok(wanted)
        })
        .await
    }

    /// Waits until a job runs exactly so many pods, and returns them.
    pub async fn running(&self, job: &Object, count: usize) -> Result<Vec<Object>> {
        self.pods_in(job, "Running", count).await
    }

    /// Waits until a Job says that it waits for this reason. It must have no pods then.
    pub async fn waiting(&self, job: &Object, reason: &str) -> Result<Object> {
        self.without_pods(job, &format!("waits with {reason}"), |job| job.waits_for() == Some(reason)).await
    }

    /// Waits until a job of any kind says that it has been passed over. It must have no pods then.
    pub async fn held(&self, job: &Object) -> Result<Object> {
        let is_backing_off = |job: &Object| job.phase() == "Pending" && job["status"]["queuejobstate"] == "Backoff";
        let is_held = |job: &Object| job.waits_for().is_some() || is_backing_off(job) || job.phase() == "Suspended";
        self.without_pods(job, "is held", |job| !job.is_admitted() && is_held(job)).await
    }

    /// Waits until a job has been put back in the queue for this reason. It may have been admitted again since.
    pub async fn requeued(&self, job: &Object, reason: &str) -> Result<Object> {
        self.hub().until(job, &format!("is requeued with {reason}"), |job| job.requeue()["reason"] == reason).await
    }

    /// Waits until a wrapper or a pod on the hub is in a phase or state.
    pub async fn in_phase(&self, object: &Object, phase: &str) -> Result<Object> {
        self.hub().until(object, &format!("is {phase}"), |object| object.phase() == phase).await
    }

    /// Waits until a job has finished well.
    pub async fn succeeded(&self, job: &Object) -> Result<Object> {
        self.hub().until(job, "has succeeded", Object::has_succeeded).await
    }

    /// Marks a job's pods as having succeeded, as their kubelets would.
    pub async fn finish(&self, job: &Object) -> Result<()> {
        for (cluster, pod) in self.located_pods(job).await? {
            if matches!(pod.phase(), "Pending" | "Running") {
                cluster.patch_status(&pod, json!({"phase": "Succeeded", "conditions": null})).await?;
            }
        }
        Ok(())
    }

    /// Ends the grace period of a job's terminating pods, as their kubelets would once the containers have exited.
    pub async fn let_go(&self, job: &Object) -> Result<()> {
        for (cluster, pod) in self.located_pods(job).await?.iter().filter(|(_, pod)| pod.is_terminating()) {
            let pods = Api::<Pod>::namespaced(cluster.client(), pod.namespace());
            pods.delete(pod.name(), &DeleteParams::default().grace_period(0)).await?;
        }
        Ok(())
    }

    /// Waits until a cluster has nothing in this namespace that a job could have left.
    pub async fn until_empty(&self, cluster: &Cluster) -> Result<()> {
        let deployments = cluster.resource("apps/v1", "Deployment").await?;
        let resources =
            [Resource::JOBS, Resource::PODS, Resource::CONFIG_MAPS, Resource::SECRETS, Resource::SERVICES, deployments];
        eventually(&format!("{} has nothing left", cluster.name), async || {
            for resource in &resources {
                let found = cluster.list(resource, &self.namespace, "").await?;
                let left: Vec<_> = found.iter().map(Object::name).filter(|name| *name != "kube-root-ca.crt").collect();
                ensure!(left.is_empty(), "it has the {resource} {left:?}");
            }
            Ok(())
        })
        .await
    }

    async fn without_pods(&self, job: &Object, what: &str, test: impl Fn(&Object) -> bool) -> Result<Object> {
        let job = self.hub().until(job, what, test).await?;
        let mut pods = self.pods(&job).await?;
        pods.retain(|pod| !pod.has_stopped());
        ensure!(pods.is_empty(), "{job} {what}, yet it has {} pods and {}", pods.len(), job.summary());
        Ok(job)
    }

    async fn located_pods(&self, job: &Object) -> Result<Vec<(&Cluster, Object)>> {
        let labels = format!("{JOB_UID_LABEL}={}", job.uid());
        let mut pods = Vec::new();
        for cluster in self.testbed.clusters() {
            let found = cluster.list(&Resource::PODS, job.namespace(), &labels).await?;
            pods.extend(found.into_iter().map(|pod| (cluster, pod)));
        }
        Ok(pods)
    }
}
