//! Fairness among the users of one queue.

mod caps;
mod past_use;
mod properties;
mod unqueued;

use std::sync::Arc;
use std::time::Duration;

use crate::world::*;

/// The ways in which a queue can order its jobs.
const DISCIPLINES: [(QueueingStrategy, Option<Backfill>); 4] = [
    (QueueingStrategy::BestEffortFifo, None),
    (QueueingStrategy::StrictFifo, None),
    (QueueingStrategy::BestEffortFifo, Some(Backfill::Easy)),
    (QueueingStrategy::BestEffortFifo, Some(Backfill::Balanced)),
];

/// A job in `q`. `"ada-1"` is by `ada`, and was created in second 1.
fn by(name: &str, requests: &str) -> Job {
    let (author, second) = name.split_once('-').expect("AUTHOR-SECOND");
    Job { author: Some(author.into()), ..job(name, requests).queue("q").created(second.parse().expect("a second")) }
}

fn lasting(seconds: u64, mut job: Job) -> Job {
    Arc::make_mut(&mut job.demand).time_limit = Some(Duration::from_secs(seconds));
    job
}

/// A queue `q` of so much quota, where nodes are no obstacle and pods stop at once.
fn queue_of(quota: &str, edit: impl FnOnce(&mut ClusterQueue)) -> World {
    World::roomy(Options { margin: Duration::ZERO, ..Options::default() }, queues(&[("q", quota)]).edit("q", edit))
}

impl World {
    fn edit_queue(&mut self, edit: impl FnOnce(&mut ClusterQueue)) -> String {
        let config = self.quota().clone().edit("q", edit);
        self.set_quota(config);
        self.plan()
    }

    fn past_share(&self, user: &str) -> f64 {
        let view = self.users_of("q", self.now).into_iter().find(|view| view.user == Some(user.into()));
        view.and_then(|view| view.past_use).unwrap_or(0) as f64 / 1e6
    }
}
