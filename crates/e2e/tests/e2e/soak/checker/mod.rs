//! Judges a soak by what the API servers stored, with none of the product's code and none of its watches.
//!
//! | Module | What must hold |
//! |---|---|
//! | `runs` | Each job, offloaded pod and machine runs once |
//! | `quota` | The pods of a queue never ask for more than it has |
//! | `slots` | Each slot of a schedule gets one Job |
//! | `machines` | A machine has one learner, a learner keeps one machine, and the pool has no more than its size |
//! | `inventory` | Nothing is left at the end |
//!
//! A [`Trail`] shows every version of every object, so nothing comes and goes unseen. No rule compares two trails by
//! the order in which they arrive, so one that lags raises no false alarm.

mod inventory;
mod machines;
mod quota;
mod runs;
mod slots;
mod trail;

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    fmt,
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, ensure};
use futures::{FutureExt as _, future::select_all};
use jiff::Timestamp;
use roadstead_e2e::{Cluster, Object, Testbed, manifest};
use tokio::time::sleep;

pub use self::inventory::Inventory;
pub use self::runs::{QUEUE_ANNOTATION, WORK_ANNOTATION};
use self::{machines::Machines, quota::Quotas, runs::Runs, slots::Slots, trail::Trail};
use super::persist;

const PODS: &str = "/api/v1/pods";
const JOBS: &str = "/apis/batch/v1/jobs";
const MACHINES: &str = "/apis/hobbyfarm.io/v1/virtualmachines";
const CANARIES: &str = "/api/v1/namespaces/default/configmaps";

const TIME_BETWEEN_CHECKS: Duration = Duration::from_secs(5);

pub struct Checker {
    trails: Vec<Trail>,
    record: RefCell<Record>,
}

#[derive(Default)]
struct Record {
    runs: Runs,
    quotas: Quotas,
    slots: Slots,
    machines: Machines,
}

impl Checker {
    /// A checker that will see all that happens from now on.
    pub async fn start(testbed: &Testbed) -> Result<Self> {
        let mut trails = Vec::new();
        let pods = testbed.clusters().map(|cluster| (cluster, PODS));
        for (cluster, path) in pods.chain([(&testbed.hub, JOBS), (&testbed.hub, MACHINES)]) {
            trails.push(Trail::start(cluster, path).await?);
        }
        Ok(Self { trails, record: RefCell::default() })
    }

    pub fn set_quota(&self, queue: &str, cpus: u32) {
        self.record.borrow_mut().quotas.set(queue, cpus);
    }

    pub fn set_pool(&self, machines: usize) {
        self.record.borrow_mut().machines.pool = machines;
    }

    /// Work of this name is about to be asked for, and must run so many pods to their end.
    pub fn expect_work(&self, name: &str, pods: usize) {
        self.record.borrow_mut().runs.expect(name, pods);
    }

    /// Each of these slots, in seconds since 1970, must have had its Job.
    pub fn expect_slots(&self, schedule: &str, slots: impl Iterator<Item = i64>) {
        self.record.borrow_mut().slots.expect(schedule, slots);
    }

    /// How many slots have had a Job.
    pub fn slots(&self) -> usize {
        self.record.borrow().slots.count()
    }

    pub fn leader_is_frozen(&self) {
        self.record.borrow_mut().runs.freezes.begin(Timestamp::now());
    }

    pub fn leader_is_awake(&self) {
        self.record.borrow_mut().runs.freezes.end(Timestamp::now());
    }

    /// Returns only if a rule is broken, or if it has missed something and so cannot say.
    pub async fn watch(&self) -> Result<Infallible> {
        let follow = |trail| Trail::follow(trail, move |object, exists| self.see(trail, object, exists)).boxed_local();
        let check = async {
            loop {
                sleep(TIME_BETWEEN_CHECKS).await;
                self.check()?;
            }
        };
        select_all(self.trails.iter().map(follow).chain([check.boxed_local()])).await.0
    }

    /// Awaits the restart of an API server. A canary that comes and goes unwatched just before shows that a trail finds
    /// what the new server's watches know nothing of.
    pub async fn see_through(&self, cluster: &Cluster, restart: impl Future<Output = Result<()>>) -> Result<()> {
        self.catch_up(cluster).await?;
        let (trail, is_found) = (Trail::start(cluster, CANARIES).await?, Cell::new(false));
        let canary = cluster.create(manifest::object("v1", "ConfigMap", "canary").in_namespace("default")).await?;
        cluster.delete(&canary).await?;
        restart.await?;

        let see =
            |object: &Object, exists: bool| is_found.set(is_found.get() || (object.uid() == canary.uid() && !exists));
        let found = persist("the canary is found", async || is_found.get().then_some(()).context("it is not"));
        tokio::select! {
            Err(error) = trail.follow(see) => return Err(error),
            found = found => found?,
        }
        self.catch_up(cluster).await
    }

    /// Waits until it has seen everything go, and then requires that all that was asked for was done.
    pub async fn conclude(&self) -> Result<()> {
        persist("the checker has seen the end", async || {
            ensure!(self.trails.iter().all(Trail::is_empty), "it still knows of some objects");
            let record = self.record.borrow();
            record.runs.check_none_is_lost().and(record.slots.check_none_is_lost())
        })
        .await?;
        self.check()?;
        let record = self.record.borrow();
        record.quotas.check_some_was_reached(&record.runs)
    }

    /// Waits until the trails of a cluster have passed its present revision, which they do as long as work goes on.
    async fn catch_up(&self, cluster: &Cluster) -> Result<()> {
        let now = persist("the API server answers", async || Trail::start(cluster, CANARIES).await).await?.revision();
        persist("the checker has caught up", async || {
            let behind = self.trails.iter().find(|trail| trail.cluster == cluster.name && trail.revision() < now);
            behind.map_or(Ok(()), |trail| Err(anyhow!("{trail} is not yet at {now}")))
        })
        .await
    }

    fn see(&self, trail: &Trail, object: &Object, exists: bool) {
        let mut record = self.record.borrow_mut();
        match trail.path {
            PODS => record.runs.see(object, exists, Timestamp::now()),
            JOBS => record.slots.see(object),
            _ => record.machines.see(object, exists),
        }
    }

    fn check(&self) -> Result<()> {
        let Record { runs, quotas, slots, machines } = &*self.record.borrow();
        runs.check_none_is_doubled().and(quotas.check(runs)).and(slots.check_none_is_doubled()).and(machines.check())
    }
}

impl fmt::Display for Checker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { runs, quotas, slots, machines } = &*self.record.borrow();
        let replayed: u64 = self.trails.iter().map(Trail::replayed).sum();
        writeln!(f, "checked: {} pods, {} slots, {} machines", runs.pods(), slots.count(), machines.count())?;
        writeln!(f, "revisions read from etcd after restarts: {replayed}")?;
        write!(f, "quota: {}", quotas.describe(runs))
    }
}

fn annotation<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn label<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

/// The UID of its owner of this kind.
fn owner<'a>(object: &'a Object, kind: &str) -> Option<&'a str> {
    object.items("/metadata/ownerReferences").iter().find(|owner| owner["kind"] == kind)?["uid"].as_str()
}

/// The words of a broken rule.
#[track_caller]
fn complaint(outcome: Result<()>) -> String {
    outcome.expect_err("no rule is broken").to_string()
}
