//! Simulated nodes: Node objects with no kubelet, whose pods are marked as running and finished but run nothing.
//!
//! One watch serves any number of nodes, and a node costs no writes after its creation. Every pod that is bound in the
//! cluster is played, so Node objects that a test adds by hand work too. Only the proxies of offloaded pods are not.

mod play;
mod script;

use std::{collections::HashMap, mem, net::Ipv4Addr, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinHandle,
};

use self::play::Play;
pub use self::script::{EXIT_CODE_ANNOTATION, RUN_FOR_ANNOTATION, START_AFTER_ANNOTATION, STOP_AFTER_ANNOTATION};
use crate::{GPU_RESOURCE, KUBERNETES_VERSION, NodeShape, TimeScale, options::node_name};

const WRITES_IN_FLIGHT: usize = 32;

/// The simulated nodes of one cluster. When this is dropped their pods stop changing.
pub struct SimulatedNodes {
    stage: Arc<Stage>,
    watch: Option<Task>,
}

impl SimulatedNodes {
    /// Creates nodes `CLUSTER-node-1` and onward, and plays their pods on the calling Tokio runtime.
    pub async fn start(client: Client, cluster: &str, shape: &NodeShape, time_scale: TimeScale) -> Result<Self> {
        let nodes = Api::<Node>::all(client.clone());
        let create = |number| {
            let (nodes, name) = (&nodes, node_name(cluster, number));
            async move {
                let created = nodes.create(&PostParams::default(), &node(&name, shape)?).await;
                created.map(drop).with_context(|| format!("cannot create node `{name}`"))
            }
        };
        stream::iter(1..=shape.count).map(Ok).try_for_each_concurrent(WRITES_IN_FLIGHT, create).await?;
        let stage = Stage { client, time_scale, writes: Semaphore::new(WRITES_IN_FLIGHT) };
        let mut nodes = Self { stage: Arc::new(stage), watch: None };
        nodes.resume();
        Ok(nodes)
    }

    /// Stops playing, and forgets every pod.
    pub(crate) fn stop(&mut self) {
        self.watch = None;
    }

    /// Plays each unfinished pod from the start of its script.
    pub(crate) fn resume(&mut self) {
        self.watch.replace(Task(tokio::spawn(watch_pods(self.stage.clone()))));
    }
}

fn node(name: &str, shape: &NodeShape) -> Result<Node> {
    let mut room = json!({"cpu": shape.cpus.to_string(), "memory": shape.memory.to_string(), "pods": "110"});
    if shape.gpus > 0 {
        room[GPU_RESOURCE] = json!(shape.gpus.to_string());
    }
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "sandbox.roadstead.dev/simulated": "true",
        }},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated", "lastTransitionTime": play::now()}],
            "nodeInfo": {"kubeletVersion": format!("{KUBERNETES_VERSION}-simulated")},
        },
    }))?)
}

/// What the pods of a cluster share.
struct Stage {
    client: Client,
    time_scale: TimeScale,
    writes: Semaphore,
}

/// A task that is aborted when dropped.
struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The little of a pod that decides how it is played.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
struct BoundPod {
    metadata: ObjectMeta,
    spec: script::Spec,
}

struct Playing {
    /// The grace period, once the pod is being deleted.
    deletion: watch::Sender<Option<Duration>>,
    _task: Task,
}

/// Keeps one task for each bound pod that has not finished. The API server deletes a finished pod without our help.
async fn watch_pods(stage: Arc<Stage>) {
    let played = "spec.nodeName!=,spec.schedulerName!=admiralty-proxy,status.phase!=Succeeded,status.phase!=Failed";
    let config = watcher::Config::default().fields(played);
    let mut events = pin!(watcher(Api::<BoundPod>::all(stage.client.clone()), config).default_backoff());
    let mut playing = HashMap::<Option<String>, Playing>::new();
    // The pods that a relist has not shown again yet.
    let mut unconfirmed = HashMap::new();
    let mut pods_seen = 0_u32;
    let mut _sweep = None;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unconfirmed.extend(mem::take(&mut playing)),
            Ok(Event::InitDone) => {
                unconfirmed.clear();
                let client = stage.client.clone();
                _sweep = Some(Task(tokio::spawn(async move {
                    while complete_deletions(&client).await.is_err() {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                })));
            }
            Ok(Event::Delete(pod)) => drop(playing.remove(&pod.metadata.uid)),
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                let uid = pod.metadata.uid.clone();
                let grace = pod.metadata.deletion_grace_period_seconds;
                let entry = playing.entry(uid.clone()).or_insert_with(|| {
                    unconfirmed.remove(&uid).unwrap_or_else(|| {
                        pods_seen = pods_seen.wrapping_add(1);
                        let (deletion, deleted) = watch::channel(None);
                        let play = Play::new(stage.clone(), pod, pod_address(pods_seen), deleted);
                        Playing { deletion, _task: Task(tokio::spawn(play.run())) }
                    })
                });
                if let Some(seconds) = grace {
                    entry.deletion.send_replace(Some(Duration::from_secs(seconds.try_into().unwrap_or(0))));
                }
            }
            Err(error) => eprintln!("simulated nodes: cannot watch pods, and will try again: {error}"),
        }
    }
}

/// The API server deletes a finished pod in two writes. If it died between them, the pod stays until its kubelet
/// deletes it again. A restart always brings a relist, so this follows each.
async fn complete_deletions(client: &Client) -> kube::Result<()> {
    let finished = "spec.nodeName!=,spec.schedulerName!=admiralty-proxy,status.phase!=Pending,status.phase!=Running";
    for pod in Api::<BoundPod>::all(client.clone()).list(&ListParams::default().fields(finished)).await? {
        let ObjectMeta { name, namespace, uid, deletion_timestamp, .. } = pod.metadata;
        if let (Some(name), Some(namespace), Some(_)) = (name, namespace, deletion_timestamp) {
            let only_it = Preconditions { uid, resource_version: None };
            let params = DeleteParams::default().grace_period(0).preconditions(only_it);
            Api::<BoundPod>::namespaced(client.clone(), &namespace).delete(&name, &params).await?;
        }
    }
    Ok(())
}

/// An address in `10.128.0.0/9`. Nothing answers there.
fn pod_address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 0).to_bits() + number % (1 << 23))
}
