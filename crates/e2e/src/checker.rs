//! Watches the pods of every cluster for what must never happen: work that runs twice, and room or quota that is
//! granted twice.
//!
//! It shares nothing with the product, not even a watch. A pod belongs to the job and queue that its author wrote in
//! [`JOB_LABEL`] and [`QUEUE_LABEL`], and counts from its creation until it finishes, whether or not it is ever bound.
//!
//! One cluster's events arrive in order, so its nodes are judged exactly. Quota spans clusters, whose watches lag by
//! different amounts, so an excess is reported only once the pods have been read again.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    pin::pin,
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt as _, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt as _, watcher},
};
use serde_json::json;
use tokio::sync::watch;

use crate::{Cluster, Object};

/// On a pod: the name of its job.
pub const JOB_LABEL: &str = "e2e.roadstead.dev/job";

/// On a pod: the quota that it counts against.
pub const QUEUE_LABEL: &str = "e2e.roadstead.dev/queue";

/// What the pods may not exceed. Every request is a whole number of CPUs.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// How many pods each job needs from start to end.
    pub pods: BTreeMap<String, usize>,
    /// The CPUs of each node, by cluster and name.
    pub nodes: BTreeMap<(String, String), u64>,
    /// The CPUs of each queue.
    pub queues: BTreeMap<String, u64>,
}

/// What the checker has seen.
pub struct Checker {
    limits: Limits,
    /// Every pod ever seen, by UID.
    pods: BTreeMap<String, Sighting>,
    progress: watch::Sender<usize>,
}

struct Sighting {
    cluster: String,
    pod: Object,
    exists: bool,
    is_live: bool,
}

impl Checker {
    /// A checker that has seen nothing.
    pub fn new(limits: Limits) -> Self {
        Self { limits, pods: BTreeMap::new(), progress: watch::Sender::new(0) }
    }

    /// How many pods have been created so far.
    pub fn progress(&self) -> watch::Receiver<usize> {
        self.progress.subscribe()
    }

    /// Watches a namespace in all `clusters` until every job's pods have come and gone, or a rule is broken.
    pub async fn watch(mut self, clusters: &[&Cluster], namespace: &str) -> Result<()> {
        let pods = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let watch = |&cluster| {
            let api = Api::<DynamicObject>::namespaced_with(Cluster::client(cluster), namespace, &pods);
            watcher(api, watcher::Config::default()).default_backoff().map(move |event| (cluster, event)).boxed()
        };
        let mut events = pin!(stream::select_all(clusters.iter().map(watch)));
        while let Some((cluster, event)) = events.next().await {
            let (pod, exists) = match event {
                Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => (pod, true),
                Ok(watcher::Event::Delete(pod)) => (pod, false),
                Ok(watcher::Event::Init | watcher::Event::InitDone) | Err(_) => continue,
            };
            let pod = Object(json!(pod)).with(json!({"apiVersion": "v1", "kind": "Pod"}));
            let queue = label(&pod, QUEUE_LABEL).to_owned();
            self.see(&cluster.name, pod, exists)?;
            if self.check_quota(&queue).is_err() {
                self.read_again(clusters, &queue).await?;
                self.check_quota(&queue)?;
            }
            if self.has_seen_all() {
                return Ok(());
            }
        }
        bail!("the checker's watches ended")
    }

    /// Records a pod's new state, and checks its job and its node.
    fn see(&mut self, cluster: &str, pod: Object, exists: bool) -> Result<()> {
        let (job, node) = (label(&pod, JOB_LABEL).to_owned(), planned_node(&pod).to_owned());
        let was_over = self.pods.get(pod.uid()).is_some_and(|earlier| !earlier.is_live);
        let is_live = exists && !was_over && !has_finished(&pod);
        self.pods.insert(pod.uid().to_owned(), Sighting { cluster: cluster.to_owned(), pod, exists, is_live });
        self.progress.send_if_modified(|seen| mem::replace(seen, self.pods.len()) != self.pods.len());

        let of_job: Vec<_> = self.pods.values().filter(|seen| label(&seen.pod, JOB_LABEL) == job).collect();
        let clusters: BTreeSet<_> = of_job.iter().map(|seen| &seen.cluster).collect();
        let needed = self.limits.pods.get(&job).copied().unwrap_or(0);
        ensure!(clusters.len() == 1, "job `{job}` ran in each of {clusters:?}");
        ensure!(of_job.len() <= needed, "job `{job}` needs {needed} pods, and got {}", names(&of_job));

        let Some(&cpus) = self.limits.nodes.get(&(cluster.to_owned(), node.clone())) else { return Ok(()) };
        self.check_sum(&node, cpus, |seen| seen.cluster == cluster && planned_node(&seen.pod) == node)
    }

    fn check_quota(&self, queue: &str) -> Result<()> {
        let Some(&cpus) = self.limits.queues.get(queue) else { return Ok(()) };
        self.check_sum(queue, cpus, |seen| label(&seen.pod, QUEUE_LABEL) == queue)
    }

    fn check_sum(&self, holder: &str, cpus: u64, counts: impl Fn(&Sighting) -> bool) -> Result<()> {
        let live: Vec<_> = self.pods.values().filter(|seen| seen.is_live && counts(seen)).collect();
        let request = |seen: &&Sighting| seen.pod.text("/spec/containers/0/resources/requests/cpu").parse::<u64>();
        let used: u64 = live.iter().map(request).sum::<Result<_, _>>()?;
        ensure!(used <= cpus, "`{holder}` has {cpus} CPUs, and {used} are taken by {}", names(&live));
        Ok(())
    }

    /// Each pod that is still live after this was so at its start, when all of them had been created.
    async fn read_again(&mut self, clusters: &[&Cluster], queue: &str) -> Result<()> {
        for seen in self.pods.values_mut().filter(|seen| seen.is_live && label(&seen.pod, QUEUE_LABEL) == queue) {
            for cluster in clusters.iter().filter(|cluster| cluster.name == seen.cluster) {
                seen.is_live = cluster.find(&seen.pod).await?.is_some_and(|pod| !has_finished(&pod));
            }
        }
        Ok(())
    }

    fn has_seen_all(&self) -> bool {
        self.pods.len() == self.limits.pods.values().sum::<usize>() && self.pods.values().all(|seen| !seen.exists)
    }
}

fn label<'a>(pod: &'a Object, key: &str) -> &'a str {
    pod["metadata"]["labels"][key].as_str().unwrap_or_default()
}

fn has_finished(pod: &Object) -> bool {
    matches!(pod.phase(), "Succeeded" | "Failed")
}

/// The scheduler never overfills a node, so what matters is the node that a pod is pinned to before it is bound.
fn planned_node(pod: &Object) -> &str {
    let terms =
        pod.items("/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms");
    match terms {
        [term] if pod.node().is_empty() => term["matchFields"][0]["values"][0].as_str().unwrap_or_default(),
        _ => pod.node(),
    }
}

fn names(pods: &[&Sighting]) -> String {
    pods.iter().map(|seen| format!("{}/{}", seen.cluster, seen.pod.name())).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest;

    fn checker() -> Checker {
        Checker::new(Limits {
            pods: [("a".into(), 1), ("b".into(), 2)].into(),
            nodes: [(("east".into(), "n".into()), 3)].into(),
            queues: [("q".into(), 3)].into(),
        })
    }

    fn pod(name: &str, job: &str) -> Object {
        manifest::pod(name)
            .cpu("2")
            .label(JOB_LABEL, job)
            .label(QUEUE_LABEL, "q")
            .with(json!({"metadata": {"uid": name}}))
    }

    fn finished(pod: Object) -> Object {
        pod.with(json!({"status": {"phase": "Succeeded"}}))
    }

    #[test]
    fn a_second_run_is_caught_even_after_the_first_is_gone() {
        let mut checker = checker();
        checker.see("east", finished(pod("first", "a")), false).unwrap();
        assert!(checker.see("east", pod("second", "a"), true).unwrap_err().to_string().contains("needs 1 pods"));
    }

    #[test]
    fn a_job_in_two_clusters_is_caught() {
        let mut checker = checker();
        checker.see("east", pod("first", "b"), true).unwrap();
        assert!(checker.see("west", pod("second", "b"), true).unwrap_err().to_string().contains("each of"));
    }

    #[test]
    fn a_pod_that_is_pinned_to_a_full_node_is_caught() {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]});
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        let pinned = pod("pinned", "b").pod_spec(json!({"affinity": {"nodeAffinity": affinity}}));
        let bound = pod("bound", "a").pod_spec(json!({"nodeName": "n"}));

        let mut checker = checker();
        checker.see("east", bound.clone(), true).unwrap();
        assert!(checker.see("east", pinned.clone(), true).unwrap_err().to_string().contains("4 are taken"));
        checker.see("east", finished(bound), true).unwrap();
        checker.see("east", pinned, true).unwrap();
    }

    #[test]
    fn quota_is_summed_over_the_clusters() {
        let mut checker = checker();
        checker.see("east", pod("first", "a"), true).unwrap();
        checker.see("west", pod("second", "b"), true).unwrap();
        assert!(checker.check_quota("q").is_err());
        checker.see("east", finished(pod("first", "a")), true).unwrap();
        checker.check_quota("q").unwrap();
    }
}
