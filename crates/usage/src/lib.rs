//! Resource-hours that outlast the work which used them.
//!
//! ```text
//! pods of every cluster ─┐           ┌─> keeper ─> journal ─> a record a day ─> a record a month
//! Reservations ──────────┴─> meter ──┤                 │             │                 │
//!                                    └─> report <──────┴─────────────┴─────────────────┘
//! ```
//!
//! A pod says when it started and ended, so use is not sampled: it is the part of each pod's life that lies beyond its
//! cluster's watermark. The watermarks are stored in one object with the sums that they describe, and that object is
//! written by compare-and-swap. So no second is counted twice, whoever writes and however late.
//!
//! Every replica keeps a meter, which remembers deleted pods until the journal has them. A standby thus loses nothing
//! with its leader, and any replica can add what is not stored yet to a report.
//!
//! Lock order: a watch, the meter, then whatever [`Jobs`] takes.

#![warn(missing_docs)]

mod days;
mod feeds;
mod keeper;
mod meter;
mod records;
mod report;
mod tally;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::usage::UsageRecord;
use roadstead_fleet::Fleet;
use roadstead_runtime::{Resource, Rights, Scope, Shutdown, Store, Watch};

use crate::feeds::Feeds;
use crate::meter::{Maker, Meter};
use crate::records::Records;
pub use crate::report::{Query, Reading};

/// Says on what terms a pod of the given namespace runs, if its job is one of this hub's. It must be brief.
pub type Jobs = dyn Fn(&str, &JobPod) -> Option<Terms> + Send + Sync;

/// What a pod says of its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobPod {
    /// Which job it is.
    pub job: JobRef,
    /// The attempt that the pod belongs to.
    pub attempt: Option<u32>,
    /// The index of its pod set.
    pub pod_set: Option<usize>,
}

/// How a pod names its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobRef {
    /// By the UID of the job on the hub.
    Uid(String),
    /// By the name of a wrapper, as the pods that other controllers make from its items do.
    Wrapper(String),
}

/// Whom a pod's use is charged to, within its namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// The user, or empty.
    pub user: String,
    /// The Reservation that it has joined.
    pub reservation: Option<String>,
    /// The ResourceFlavor that is charged, by resource.
    pub flavors: BTreeMap<String, String>,
}

/// The running account of what the fleet uses.
pub struct Usage {
    fleet: Arc<Fleet>,
    maker: Maker,
    jobs: OnceLock<Box<Jobs>>,
    meter: Mutex<Meter>,
    feeds: Feeds,
    records: Arc<Store<UsageRecord>>,
    records_watch: Watch,
}

impl Usage {
    /// Starts to watch the fleet. Nothing is counted before [`attach`](Self::attach), nor written unless leading.
    ///
    /// `source_name` is what the hub is called on the pods that it offloads, if not its id.
    pub fn start(fleet: Arc<Fleet>, source_name: Option<&str>, shutdown: &Shutdown) -> Arc<Self> {
        let hub_id = fleet.hub_id().to_owned();
        let maker = Maker { source_name: source_name.unwrap_or(&hub_id).to_owned(), hub_id };
        let records = Store::new(|_| {});
        let records_watch = fleet.hub_watches().subscribe(Scope::all(Resource::of::<UsageRecord>()), records.clone());
        let (jobs, meter, feeds) = Default::default();
        let usage = Arc::new(Self { fleet, maker, jobs, meter, feeds, records, records_watch });
        feeds::start(&usage);
        shutdown.spawn(keeper::run(usage.clone(), shutdown.clone()));
        usage
    }

    /// Says that every job is loaded, and how to ask about them.
    pub fn attach(&self, jobs: impl Fn(&str, &JobPod) -> Option<Terms> + Send + Sync + 'static) {
        self.meter.lock().attribute(self.jobs.get_or_init(|| Box::new(jobs)));
    }

    /// Adds up the use of `group`, or of all, until this moment. It is `None` until jobs and records are loaded.
    ///
    /// It reads every row of the days in question, so call it where blocking is allowed.
    pub fn read(&self, query: &Query, group: Option<&str>) -> Option<Reading> {
        let now = now();
        let (records, unstored, behind) = self.with_books(now, |meter, records| {
            let marks = records.marks(now).ok();
            let unstored = marks.as_ref().map(|marks| meter.count(marks, now).tally).unwrap_or_default();
            let behind = marks.map(|marks| meter.behind(&marks, now)).unwrap_or_default();
            (records, unstored, behind)
        })?;
        Some(Reading::new(query, group, &records, &unstored, behind))
    }

    /// Brings the meter up to `now`, and shows it with the records. They are read under its lock, so that they hold
    /// whatever it has forgotten.
    fn with_books<T>(&self, now: i64, look: impl FnOnce(&mut Meter, Records) -> T) -> Option<T> {
        let jobs = self.jobs.get().filter(|_| self.records_watch.is_synced() && self.feeds.has_reservations())?;
        let fresh = self.feeds.fresh_clusters();
        let mut meter = self.meter.lock();
        fresh.iter().for_each(|cluster| meter.vouch(cluster, now));
        meter.attribute(jobs);
        Some(look(&mut meter, Records::of(&self.records)))
    }
}

/// What it needs in the hub, beyond the ledger's rights to read pods and Reservations.
pub fn rights() -> Rights {
    Rights::new().allow(&Resource::of::<UsageRecord>(), &["get", "list", "watch", "create", "update", "delete"])
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
