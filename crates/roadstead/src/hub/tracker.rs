//! Follows some jobs to their end through watches on the hub, and tells the user of each step on stderr.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::bail;
use roadstead_api::live::QueuedJob;
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watch, Watches};
use tokio::sync::watch;

use super::jobs::kind_of;
use super::{Hub, StoredJob};
use crate::error::UserError;
use crate::{output, render};

/// The latest state of some jobs. A job's last state is kept after its deletion, which may closely follow its end.
pub struct Tracker {
    states: watch::Receiver<States>,
    watches: Vec<Watch>,
    last_told: String,
}

type States = BTreeMap<(Resource, ObjectKey), Tracked>;

struct Tracked {
    uid: String,
    job: QueuedJob,
    presence: Presence,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    NotYetSeen,
    Present,
    Gone,
}

impl Tracker {
    /// Starts to follow `jobs`.
    pub fn start(hub: &Hub, jobs: &[StoredJob]) -> Self {
        let track =
            |job: &StoredJob| Tracked { uid: job.uid.clone(), job: job.summary(), presence: Presence::NotYetSeen };
        let states = jobs.iter().map(|job| ((job.resource.clone(), job.key.clone()), track(job))).collect();
        let (sender, states) = watch::channel(states);

        let streams = Watches::new(hub.connection.clone());
        let places: HashSet<_> = jobs.iter().map(|job| (&job.resource, &job.key.namespace)).collect();
        let watches = places.into_iter().map(|(resource, namespace)| {
            let scope = match jobs {
                [only] => Scope::object(resource.clone(), &only.key),
                _ => Scope::all(resource.clone()).in_namespace(namespace),
            };
            let feed = Feed { resource: resource.clone(), namespace: namespace.clone(), states: sender.clone() };
            streams.subscribe(scope, Arc::new(feed))
        });
        Self { states, watches: watches.collect(), last_told: String::new() }
    }

    /// Waits until `job` has finished or `is_reached` holds for it. Fails if it is deleted first.
    pub async fn until(
        &mut self,
        job: &StoredJob,
        is_reached: impl Fn(&QueuedJob) -> bool,
    ) -> anyhow::Result<QueuedJob> {
        loop {
            let state = self.latest(job)?;
            let failure = self.watches.iter().find_map(Watch::failure);
            let news = match failure {
                Some(failure) => format!("warning: cannot watch {}, and will try again: {failure}", job.name()),
                None => render::progress(&state),
            };
            if news != self.last_told {
                output::note(output::printable(&news));
                self.last_told = news;
            }
            if state.state.is_finished() || is_reached(&state) {
                return Ok(state);
            }
            self.changed().await;
        }
    }

    /// The job as last seen. Fails if it was deleted before it finished.
    pub(super) fn latest(&mut self, job: &StoredJob) -> anyhow::Result<QueuedJob> {
        match self.states.borrow_and_update().get(&(job.resource.clone(), job.key.clone())) {
            Some(tracked) if tracked.presence != Presence::Gone || tracked.job.state.is_finished() => {
                Ok(tracked.job.clone())
            }
            _ => bail!(UserError::new(format!("{} was deleted before it finished", job.name()))),
        }
    }

    /// Waits for news since the last look.
    pub(super) async fn changed(&mut self) {
        // The senders live as long as the watches, which live as long as `self`.
        let _ = self.states.changed().await;
    }
}

/// Takes the events of one watch.
struct Feed {
    resource: Resource,
    namespace: String,
    states: watch::Sender<States>,
}

impl Feed {
    fn update(&self, key: &ObjectKey, change: impl FnOnce(&mut Tracked)) {
        self.states
            .send_if_modified(|states| states.get_mut(&(self.resource.clone(), key.clone())).map(change).is_some());
    }
}

impl Subscriber for Feed {
    fn apply(&self, raw: &Raw) {
        self.update(raw.key(), |tracked| {
            if raw.uid() != tracked.uid {
                tracked.presence = Presence::Gone;
            } else if let Ok(object) = raw.parse() {
                tracked.job = QueuedJob::from_object(kind_of(&self.resource), &object);
                tracked.presence = Presence::Present;
            }
        });
    }

    fn delete(&self, key: &ObjectKey) {
        self.update(key, |tracked| tracked.presence = Presence::Gone);
    }

    fn synced(&self) {
        self.states.send_modify(|states| {
            for ((resource, key), tracked) in states {
                let is_covered = *resource == self.resource && key.namespace == self.namespace;
                if is_covered && tracked.presence == Presence::NotYetSeen {
                    tracked.presence = Presence::Gone;
                }
            }
        });
    }

    fn condition_changed(&self) {
        self.states.send_modify(|_| {});
    }
}
