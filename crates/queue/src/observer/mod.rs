//! Says what the queue would do with jobs that another controller, the rival, starts and stops. It writes nothing.
//!
//! ```text
//!  hub watch ──▶ feed ──▶ picture ◀──▶ ledger ──▶ report ──▶ log, metrics, /decisions
//! ```
//!
//! The `feed` reads jobs as the queue does, and says which of them run. The `picture` keeps the planner to exactly that,
//! and asks it for plans that are then taken back. Changes are gathered into rounds, whose pauses grow with their cost.
//!
//! Lock order: the picture, then the ledger.

mod feed;
mod picture;
mod report;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;
use roadstead_api::names::HUB;
use roadstead_fleet::Fleet;
use roadstead_ledger::{Ledger, now};
use roadstead_planner::Time;
use roadstead_runtime::{Metrics, Resource, Rights, Shutdown};
use tokio::time::Instant;

use self::feed::Feed;
use self::picture::Picture;
use self::report::Reporter;
use crate::workload::Kind;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// A pause is at least this many times as long as the round before it.
const PAUSE_FACTOR: u32 = 10;

/// What is known of the rival's jobs, and what Roadstead would do with each.
#[derive(Default)]
pub struct Observer {
    picture: Mutex<Picture>,
    is_synced: AtomicBool,
}

impl Observer {
    /// Serves `/decisions`. It may do so before the start.
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new().route("/decisions", get(report::list)).with_state(self.clone())
    }

    /// Starts to follow the hub's jobs. The ledger must be an observing one, and `namespace` is Roadstead's own.
    pub async fn start(
        self: &Arc<Self>,
        fleet: Arc<Fleet>,
        ledger: Arc<Ledger>,
        namespace: &str,
        metrics: &Metrics,
        shutdown: &Shutdown,
    ) -> Result<()> {
        let kinds = Kind::served_by(fleet.hub_connection()).await.context("cannot ask for the hub's kinds of job")?;
        let (observer, reporter, namespace) = (self.clone(), Reporter::register(metrics), namespace.to_owned());
        shutdown.spawn_cancellable(async move {
            let feed = Feed::load(fleet.hub_watches(), &kinds, ledger.clone(), &namespace).await;
            ledger.open();
            observer.follow(feed, &ledger, &reporter).await;
        });
        Ok(())
    }

    /// Whether the hub is in sight, and every job has been decided on.
    pub fn is_synced(&self) -> bool {
        self.is_synced.load(Ordering::Acquire)
    }

    async fn follow(&self, mut feed: Feed, ledger: &Ledger, reporter: &Reporter) {
        loop {
            let started = Instant::now();
            let due = if ledger.is_fresh(HUB) {
                self.round(&mut feed, ledger, reporter)
            } else {
                // Nothing can be said of the rival while the hub is out of sight.
                self.is_synced.store(false, Ordering::Release);
                self.picture.lock().look_away();
                None
            };
            tokio::time::sleep(SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR)).await;
            tokio::select! {
                () = feed.changed() => {}
                () = ledger.woken() => {}
                () = tokio::time::sleep(due.unwrap_or_default().since(now())), if due.is_some() => {}
            }
        }
    }

    /// Returns when the next is due if nothing happens meanwhile.
    fn round(&self, feed: &mut Feed, ledger: &Ledger, reporter: &Reporter) -> Option<Time> {
        let (mut picture, now) = (self.picture.lock(), now());
        feed.pour_into(&mut picture, now);
        let mut news = ledger.without_pods(&picture.on_trial(), |planner| picture.judge(planner, now));
        news.extend(ledger.read(|planner| picture.decide(planner, now)));
        reporter.tell(&news, &picture);
        self.is_synced.store(true, Ordering::Release);
        picture.next_round()
    }
}

/// What the observer needs in the hub, when Roadstead's own namespace is `namespace`.
pub fn rights(namespace: &str) -> Rights {
    let settings = Rights::new().allow(&Resource::CONFIG_MAPS, Rights::READ).within(namespace);
    Kind::USUAL.into_iter().fold(settings, |rights, kind| rights.allow(&kind.resource(), Rights::READ))
}
