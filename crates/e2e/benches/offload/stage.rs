//! What a run takes place on, and how its pods are made and timed.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use roadstead_e2e::{Cluster, Controller, Testbed, eventually, manifest};
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watch, Watches};
use roadstead_sandbox::{NodeShape, Options};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::watch, time::timeout};

const NAMESPACE: &str = "bench";
const CREATES_IN_FLIGHT: usize = 32;
/// Half of what a node takes.
const PODS_A_NODE: usize = 55;
/// Only a run in which some pod never starts takes this long.
const LONGEST_RUN: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contestant {
    /// The pods are created in the members by turns. No Roadstead runs.
    Direct,
    /// They are created in the hub.
    Offloaded,
}

pub struct Stage {
    testbed: Arc<Testbed>,
    /// Where pods are created and watched.
    entrances: Vec<Cluster>,
    running: Arc<Running>,
    created: usize,
    _watches: Vec<Watch>,
    _controller: Option<Controller>,
}

/// The names of the pods that have shown Running.
struct Running(watch::Sender<HashSet<String>>);

impl Subscriber for Running {
    fn apply(&self, pod: &Raw) {
        #[derive(Deserialize)]
        struct Pod<'a> {
            #[serde(borrow)]
            status: Status<'a>,
        }
        #[derive(Deserialize)]
        struct Status<'a> {
            phase: &'a str,
        }
        if pod.parse::<Pod>().is_ok_and(|pod| pod.status.phase == "Running") {
            self.0.send_if_modified(|names| names.insert(pod.name().to_owned()));
        }
    }

    fn delete(&self, _: &ObjectKey) {}
}

impl Stage {
    /// Starts a fleet with room for `pods` pods, through which one pod a member has run already.
    pub async fn start(contestant: Contestant, pods: usize) -> Result<Self> {
        let shape = NodeShape { count: pods.div_ceil(2 * PODS_A_NODE).try_into()?, cpus: 32, ..NodeShape::default() };
        let testbed = Testbed::start_with(|options| Options { members: 2, shape, ..options }).await?;
        for cluster in testbed.clusters() {
            cluster.create_namespace(NAMESPACE).await?;
        }
        let (entrances, controller) = match contestant {
            Contestant::Direct => (testbed.members.clone(), None),
            Contestant::Offloaded => (vec![testbed.hub.clone()], Some(offload(&testbed).await?)),
        };
        let (running, mut watches) = (Arc::new(Running(watch::Sender::default())), Vec::new());
        for cluster in &entrances {
            let scope = Scope::all(Resource::PODS).in_namespace(NAMESPACE);
            let watch = Watches::new(cluster.connection.clone()).subscribe(scope, running.clone());
            watch.synced().await;
            watches.push(watch);
        }
        let mut stage = Self { testbed, entrances, running, created: 0, _watches: watches, _controller: controller };
        stage.time(2).await?;
        Ok(stage)
    }

    /// Creates so many more pods, and returns how long it takes until all show Running.
    pub async fn time(&mut self, pods: usize) -> Result<Duration> {
        let (numbers, started) = (self.created..self.created + pods, Instant::now());
        self.created += pods;
        let create = |number: usize| {
            let pod = manifest::pod(&format!("pod-{number}")).cpu("100m").label("app", "bench");
            let pod = pod.annotate("multicluster.admiralty.io/elect", "");
            let connection = &self.entrances[number % self.entrances.len()].connection;
            async move { connection.create(&Resource::PODS, NAMESPACE, pod).await.map(drop) }
        };
        stream::iter(numbers).map(Ok).try_for_each_concurrent(CREATES_IN_FLIGHT, create).await?;
        let mut running = self.running.0.subscribe();
        let all_run = running.wait_for(|names| names.len() == self.created);
        timeout(LONGEST_RUN, all_run).await.context("some pods never ran")??;
        Ok(started.elapsed())
    }

    /// Makes sure that the members really run the pods, about half each.
    pub async fn check(&self) -> Result<()> {
        let mut counts = Vec::new();
        for member in &self.testbed.members {
            let pods = member.list(&Resource::PODS, NAMESPACE, "").await?;
            counts.push(pods.iter().filter(|pod| pod.phase() == "Running").count());
        }
        let is_even = counts[0].abs_diff(counts[1]) <= 2 + self.created / 10;
        ensure!(counts.iter().sum::<usize>() == self.created && is_even, "the members run {counts:?} pods");
        Ok(())
    }
}

/// Runs Roadstead with both members, and keeps pods off the hub.
async fn offload(testbed: &Arc<Testbed>) -> Result<Controller> {
    let (hub, controller) = (&testbed.hub, testbed.run(&["--components=queue,offload"]).await?);
    hub.create(manifest::member_cluster("hub").spec(json!({"unschedulable": true}))).await?;
    testbed.join_all().await?;
    hub.apply([manifest::object("v1", "Namespace", NAMESPACE).label("multicluster-scheduler", "enabled")]).await?;
    eventually("the virtual nodes are ready", async || {
        let nodes = hub.list(&Resource::NODES, "", "type=virtual-kubelet").await?;
        ensure!(nodes.iter().filter(|node| node.is("Ready")).count() == 3, "they are not");
        Ok(())
    })
    .await?;
    Ok(controller)
}
