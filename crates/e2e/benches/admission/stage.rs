//! What a run takes place on: etcd, which syncs every write, and an API server with Node objects.
//!
//! There is no controller manager, scheduler or kubelet, so no pod is ever made and only the contestant is measured.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Context as _, Result, ensure};
use futures::{TryStreamExt as _, future::try_join_all};
use roadstead_e2e::{
    Cluster, Object,
    manifest::{self, ANY_FLAVOR, KUEUE},
};
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Propagation, Resource, Scope};
use roadstead_sandbox::{Components, ControlPlane, ControlPlaneOptions, Durability, HUB};
use serde_json::{Value, json};

use crate::controller::Program;

/// How many ClusterQueues there are. Each has a namespace, and a LocalQueue in it, of the same name.
pub const QUEUES: u32 = 30;

const QUEUES_IN_A_COHORT: u32 = 6;
const FEWEST_NODES: u32 = 100;
const NODE_CPUS: u32 = 64;

pub struct Stage {
    /// The cluster, as its administrator.
    pub hub: Cluster,
    _plane: ControlPlane,
}

/// The name of a queue. Numbers past the last start again from the first.
pub fn queue_name(number: u32) -> String {
    format!("queue-{}", number % QUEUES)
}

impl Stage {
    /// Starts a control plane with Roadstead's kinds, room for `cpus`, and queues that `shape` gives their quota.
    pub async fn start(program: &Program, cpus: u32, shape: impl Fn(&str) -> Object) -> Result<Self> {
        let options = ControlPlaneOptions { components: Components::ApiServer, durability: Durability::Synced };
        let plane = ControlPlane::start(options).await?;
        let hub = Cluster::connect(HUB, plane.kubeconfig()).await?;
        hub.apply(Object::from_yaml(&program.output("crds").await?)?).await?;
        hub.create(manifest::object(KUEUE, "ResourceFlavor", ANY_FLAVOR)).await?;
        for number in 0..QUEUES {
            let (name, cohort) = (queue_name(number), format!("cohort-{}", number / QUEUES_IN_A_COHORT));
            hub.create(manifest::object("v1", "Namespace", &name)).await?;
            hub.create(shape(&name).spec(json!({"cohortName": cohort}))).await?;
            hub.create(manifest::local_queue(&name, &name).in_namespace(&name)).await?;
        }
        try_join_all((0..FEWEST_NODES.max(cpus.div_ceil(NODE_CPUS))).map(|number| hub.create(node(number)))).await?;
        let stage = Self { hub, _plane: plane };
        if program.reservations > 0 {
            stage.book(program).await?;
        }
        Ok(stage)
    }

    /// Has reservations confirmed by a controller that is gone before the run begins.
    async fn book(&self, program: &Program) -> Result<()> {
        try_join_all((0..program.reservations).map(|number| self.hub.create(reservation(number)))).await?;
        let mut controller = program.start(self)?;
        let scope = Scope::all(Resource::of::<roadstead_api::reservation::Reservation>());
        loop {
            controller.settle(self).await?;
            let mut phases = Vec::new();
            for reservation in self.hub.connection.list(&scope).await? {
                let mut status = reservation.parse::<Value>()?["status"].take();
                ensure!(status["phase"] != "Refused", "a reservation was refused: {status}");
                phases.push(status["phase"].take());
            }
            if phases.iter().all(|phase| phase == "Confirmed") {
                break;
            }
        }
        drop(controller);
        // It was killed, and the next would wait for its Lease to run out.
        let lease = ObjectKey::new(self.hub.connection.default_namespace(), "roadstead");
        Ok(self.hub.connection.delete(&Resource::LEASES, &lease, None, Propagation::Background).await?)
    }

    /// A new client, whose calls wait for those of no other.
    pub async fn connect(&self, in_flight: usize) -> Result<Connection> {
        let max_in_flight = NonZeroUsize::new(in_flight).context("a client needs a call in flight")?;
        let options = ClientOptions { max_in_flight, ..ClientOptions::default() };
        Connection::infer(Some(&self.hub.kubeconfig), None, options).await
    }

    /// How many writes the API server has counted, refused ones included. Leases are left out: they tick with time.
    pub async fn writes(&self) -> Result<f64> {
        let page: Vec<_> = self.hub.connection.stream("/metrics").await?.try_collect().await?;
        let page = String::from_utf8(page.concat())?;
        let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| format!("verb=\"{verb}\""));
        let mut writes = 0.0;
        for line in page.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
            let (labels, count) = line.rsplit_once(' ').context("a metric has no value")?;
            if verbs.iter().any(|verb| labels.contains(verb)) && !labels.contains("resource=\"leases\"") {
                writes += count.parse::<f64>()?;
            }
        }
        ensure!(writes > 0.0, "the API server does not count its requests");
        Ok(writes)
    }
}

fn reservation(number: u32) -> Object {
    let (queue, start) = (queue_name(number), jiff::Timestamp::now() + Duration::from_hours(24 + u64::from(number)));
    let [start, end] = [start, start + Duration::from_hours(1)].map(|time| format!("{time:.0}"));
    let spec =
        json!({"start": start, "end": end, "queueName": queue, "podSets": [{"count": 1, "requests": {"cpu": "1"}}]});
    manifest::object("roadstead.dev/v1alpha1", "Reservation", &format!("booking-{number}"))
        .in_namespace(&queue)
        .spec(spec)
}

fn node(number: u32) -> Object {
    let name = format!("node-{number}");
    let room = json!({"cpu": NODE_CPUS.to_string(), "memory": "256Gi", "pods": "110"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    manifest::object("v1", "Node", &name).label("kubernetes.io/hostname", &name).with(json!({"status": status}))
}
