//! The clients. Each asks for one thing, waits until it is done, deletes it and begins again, so the load is steady
//! whatever the machine's speed, and the clusters hold no more at the end than at the start.
//!
//! Every object has a fixed name, so a client that gets no answer can simply ask again.

mod bastions;
mod class;
mod jobs;
mod schedules;

use std::{cell::Cell, convert::Infallible, time::Duration};

use anyhow::{Context as _, Result, bail};
use fastrand::Rng;
use futures::{FutureExt as _, TryStreamExt as _, future::try_join_all, stream::FuturesUnordered};
use roadstead_e2e::{Cluster, Object, Scene, labs, manifest, ssh::Key};
use roadstead_runtime::Resource;
use tokio::time::sleep;

use super::{PAUSE, Soak, persist, tally::Sort};

const JOBS: &str = "Jobs";
const WRAPPERS: &str = "wrappers";
const OFFLOADED_PODS: &str = "offloaded pods";
const SLOTS: &str = "slots";
const SCHEDULES: &str = "schedules";
const BASTIONS: &str = "Bastions";
const SESSIONS: &str = "sessions";

/// The kinds of work that must go on after every fault, as they are counted.
pub const WORK: [&str; 6] = [JOBS, WRAPPERS, OFFLOADED_PODS, SLOTS, BASTIONS, SESSIONS];

#[derive(Clone, Copy)]
enum Client {
    Job,
    Wrapper,
    OffloadedPod,
    Schedule,
    Bastion,
    Learner,
}

/// How many there are of each in a brief soak. They want more than the quota and the pool can give at once.
const CLIENTS: [(Client, u32); 6] = [
    (Client::Job, 5),
    (Client::Wrapper, 3),
    (Client::OffloadedPod, 2),
    (Client::Schedule, 2),
    (Client::Bastion, 2),
    (Client::Learner, 3),
];

pub struct Load<'a> {
    soak: &'a Soak<'a>,
    /// Multiplies the clients, the quota and the pool.
    scale: u32,
    key: Key,
    /// What the clients share: it is deleted last.
    fixtures: Vec<Object>,
    is_stopping: Cell<bool>,
}

/// Gives every cluster nodes, and makes one fleet of them.
pub async fn furnish(scene: &Scene) -> Result<()> {
    let (hub, testbed) = (scene.hub(), &scene.testbed);
    for cluster in testbed.clusters() {
        scene.nodes(cluster, 3, "8").await?;
        cluster.create_namespace(labs::NAMESPACE).await?;
    }
    hub.apply([manifest::object("v1", "Namespace", &scene.namespace).label("multicluster-scheduler", "enabled")])
        .await?;
    testbed.join_all().await?;
    for cluster in testbed.clusters() {
        let node = manifest::object("v1", "Node", &format!("roadstead-{}", cluster.name));
        hub.until(&node, "is ready", |node| node.is("Ready")).await?;
        // Kubernetes gives each new namespace this in its own time. The inventory would take a late one for an orphan.
        for namespace in cluster.list(&Resource::NAMESPACES, "", "").await? {
            let authority = manifest::object("v1", "ConfigMap", "kube-root-ca.crt").in_namespace(namespace.name());
            cluster.until(&authority, "exists", |_| true).await?;
        }
    }
    Ok(())
}

impl<'a> Load<'a> {
    /// Sets up the queues and the class.
    pub async fn begin(soak: &'a Soak<'a>, length: Option<Duration>) -> Result<Self> {
        let scale = if length.is_some() { 2 } else { 1 };
        let (mut fixtures, event) =
            tokio::try_join!(jobs::prepare(soak, scale), class::open(soak, scale, length.unwrap_or_default()))?;
        fixtures.push(event);
        schedules::prepare(soak, scale).await?;
        let key = Key::generate("ed25519").await?;
        Ok(Self { soak, scale, key, fixtures, is_stopping: Cell::new(false) })
    }

    /// Runs the clients until [`stop`](Self::stop), and then until each has finished what it began.
    pub async fn run(&self, mut random: Rng) -> Result<()> {
        let clients = CLIENTS.iter().flat_map(|&(client, count)| (0..count * self.scale).map(move |_| client));
        let clients =
            clients.enumerate().map(|(number, client)| self.client(client, number, random.fork()).boxed_local());
        // `try_join_all` of so many would hold back one client's failure until those before it had ended.
        let clients = FuturesUnordered::from_iter(clients).try_collect::<()>();
        tokio::select! {
            outcome = clients => outcome,
            never = self.count_slots() => match never {},
        }
    }

    pub fn stop(&self) {
        self.is_stopping.set(true);
    }

    /// Deletes what [`begin`](Self::begin) made.
    pub async fn end(&self) -> Result<()> {
        let remove = |object| remove(self.soak.scene.hub(), object);
        try_join_all(self.fixtures.iter().map(remove)).await.map(drop)
    }

    /// No client waits for a single slot, so they are counted as the checker sees them.
    async fn count_slots(&self) -> Infallible {
        let mut counted = 0;
        loop {
            sleep(PAUSE).await;
            let seen = self.soak.checker.slots();
            (counted..seen).for_each(|_| self.soak.tally.add(Sort::Work, SLOTS));
            counted = seen;
        }
    }

    async fn client(&self, client: Client, number: usize, mut random: Rng) -> Result<()> {
        let soak = self.soak;
        for turn in (0..).take_while(|_: &u32| !self.is_stopping.get()) {
            let (name, random) = (|stem: &str| format!("{stem}-{number}-{turn}"), &mut random);
            let done = match client {
                Client::Job => jobs::job(soak, &name("job"), random).await.map(|()| JOBS),
                Client::Wrapper => jobs::wrapper(soak, &name("wrapper"), random).await.map(|()| WRAPPERS),
                Client::OffloadedPod => jobs::offloaded_pod(soak, &name("pod"), random).await.map(|()| OFFLOADED_PODS),
                Client::Schedule => {
                    schedules::run_for_a_while(soak, &name("schedule"), random).await.map(|()| SCHEDULES)
                }
                Client::Bastion => bastions::come_and_expire(soak, &name("bastion"), &self.key, random).await,
                Client::Learner => class::attend(soak, &name("learner"), random).await.map(|()| SESSIONS),
            };
            soak.tally.add(Sort::Work, done?);
        }
        Ok(())
    }
}

/// Creates an object, and returns it even if the answer to the try that worked was lost.
async fn submit(hub: &Cluster, manifest: Object) -> Result<Object> {
    persist(&format!("{manifest} is accepted"), async || match hub.create(manifest.clone()).await {
        Ok(created) => Ok(created),
        Err(error) => hub.find(&manifest).await?.ok_or(error),
    })
    .await
}

/// Like [`Cluster::until`], with the patience that faults call for.
async fn until(hub: &Cluster, object: &Object, what: &str, test: impl Fn(&Object) -> bool) -> Result<Object> {
    persist(&format!("{object} {what}"), async || {
        let found = hub.get(object).await?;
        test(&found).then(|| found.clone()).with_context(|| format!("it has {}", found.summary()))
    })
    .await
}

async fn until_gone(hub: &Cluster, object: &Object) -> Result<()> {
    persist(&format!("{object} is gone"), async || match hub.find(object).await? {
        Some(found) => bail!("it has {}", found.summary()),
        None => Ok(()),
    })
    .await
}

async fn remove(hub: &Cluster, object: &Object) -> Result<()> {
    persist(&format!("{object} is deleted"), async || hub.delete(object).await).await?;
    until_gone(hub, object).await
}
