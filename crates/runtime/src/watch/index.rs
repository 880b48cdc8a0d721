//! What a scope's subscribers have been told, and so what to tell them next. No I/O happens here.
//!
//! News of an object comes by three roads that race: lists, events, and the answers to our own writes. All are put
//! in order by resourceVersion, which for any one kind is an integer that only grows.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash as _, Hasher as _},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use tokio::sync::SetOnce;

use super::Subscriber;
use crate::{ObjectKey, Raw};

/// A resourceVersion as a number. Zero, for one that is not a number, is treated as always new.
pub(super) fn ordinal(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

#[derive(Default)]
pub(super) struct Index {
    audience: Vec<Listener>,
    known: HashMap<ObjectKey, Known>,
    /// The server has told us of everything up to this version.
    position: u64,
    /// Counts the lists begun.
    round: u64,
    /// Assumed objects that the server has never mentioned, by the version at which it should.
    unconfirmed: BTreeMap<u64, ObjectKey>,
}

struct Known {
    uid_hash: u64,
    version: u64,
    /// The round in which the server last mentioned it.
    mentioned: Option<u64>,
}

pub(super) struct Listener {
    subscriber: Arc<dyn Subscriber>,
    /// Also identifies the subscription.
    synced: Arc<SetOnce<()>>,
    /// The round after which it joined. The next list that completes is its replay.
    joined: u64,
}

impl Listener {
    fn is_replaying(&self, round: u64) -> bool {
        self.joined < round && !self.synced.initialized()
    }

    /// A subscriber that panics on one object must not end the stream for all objects and all subscribers.
    fn tell(&self, news: impl FnOnce(&dyn Subscriber)) {
        if catch_unwind(AssertUnwindSafe(|| news(&*self.subscriber))).is_err() {
            tracing::error!("a watch's subscriber panicked, and has missed a change");
        }
    }
}

impl Index {
    pub(super) fn join(&mut self, subscriber: Arc<dyn Subscriber>, synced: Arc<SetOnce<()>>) {
        self.audience.push(Listener { subscriber, synced, joined: self.round });
    }

    pub(super) fn leave(&mut self, synced: &Arc<SetOnce<()>>) -> Option<Listener> {
        let place = self.audience.iter().position(|listener| Arc::ptr_eq(&listener.synced, synced))?;
        Some(self.audience.remove(place))
    }

    /// A list is about to be asked for.
    pub(super) fn begin_list(&mut self) {
        self.round += 1;
    }

    /// One page of the list taken at `version`.
    pub(super) fn listed(&mut self, objects: &[Raw], version: u64) {
        let has_gone_back = |object: &Raw| {
            let (listed, known) = (ordinal(object.resource_version()), self.known.get(object.key()));
            known.is_some_and(|known| 0 < listed && listed < known.version && known.version <= version)
        };
        if version < self.position || objects.iter().any(has_gone_back) {
            // The cluster was restored from a backup, so the versions we hold belong to another history. It may have
            // counted past them since, or have been told to.
            self.position = 0;
            self.unconfirmed.clear();
            self.known.values_mut().for_each(|known| known.version = 0);
        }
        for object in objects {
            let seen = self.known.get(object.key()).map(|known| known.version);
            if !self.offer(object, Some(self.round)) && seen == Some(ordinal(object.resource_version())) {
                for listener in self.audience.iter().filter(|listener| listener.is_replaying(self.round)) {
                    listener.tell(|subscriber| subscriber.apply(object));
                }
            }
        }
    }

    /// The list taken at `version` is complete. What it lacks was deleted unseen, unless we wrote it since.
    pub(super) fn end_list(&mut self, version: u64) {
        self.sweep(version);
        self.advance(version);
    }

    /// The list found that the kind is not served.
    pub(super) fn end_unserved(&mut self) {
        self.sweep(u64::MAX);
    }

    /// Tells those for whom the finished list was a replay.
    pub(super) fn announce_synced(&self) {
        for listener in self.audience.iter().filter(|listener| listener.is_replaying(self.round)) {
            listener.tell(|subscriber| subscriber.synced());
            let _ = listener.synced.set(());
            listener.tell(|subscriber| subscriber.condition_changed());
        }
    }

    pub(super) fn announce_condition(&self) {
        for listener in &self.audience {
            listener.tell(|subscriber| subscriber.condition_changed());
        }
    }

    /// An `ADDED` or `MODIFIED` event.
    pub(super) fn changed(&mut self, object: &Raw) {
        self.offer(object, Some(self.round));
        self.advance(ordinal(object.resource_version()));
    }

    /// A `DELETED` event. It has the version of our own write if that write took the object out of the scope.
    pub(super) fn deleted(&mut self, object: &Raw) {
        let version = ordinal(object.resource_version());
        if self.known.get(object.key()).is_some_and(|known| known.version <= version) {
            self.forget(object.key());
        }
        self.advance(version);
    }

    /// The server has nothing more to say up to `version`.
    pub(super) fn advance(&mut self, version: u64) {
        self.position = self.position.max(version);
        while let Some(due) = self.unconfirmed.first_entry().filter(|first| *first.key() <= version) {
            let key = due.remove();
            if self.known.get(&key).is_some_and(|known| known.mentioned.is_none() && known.version <= version) {
                self.forget(&key);
            }
        }
    }

    pub(super) fn assume(&mut self, object: &Raw) {
        let version = ordinal(object.resource_version());
        let known = self.known.get(object.key());
        // An object that we do not know, though the stream has passed its version, has been deleted since.
        if version <= known.map_or(self.position, |known| known.version) {
            return;
        }
        let mentioned = known.filter(|known| known.uid_hash == hash(object.uid())).and_then(|known| known.mentioned);
        if mentioned.is_none() {
            self.unconfirmed.insert(version, object.key().clone());
        }
        self.offer(object, mentioned);
    }

    /// Delivers `object` if it is news, and says whether it was.
    fn offer(&mut self, object: &Raw, mentioned: Option<u64>) -> bool {
        let offered = Known { uid_hash: hash(object.uid()), version: ordinal(object.resource_version()), mentioned };
        let mut replaces_another = false;
        match self.known.get_mut(object.key()) {
            Some(known) if offered.version != 0 && offered.version <= known.version => {
                if known.uid_hash == offered.uid_hash {
                    known.mentioned = mentioned;
                }
                return false;
            }
            Some(known) => replaces_another = std::mem::replace(known, offered).uid_hash != known.uid_hash,
            None => drop(self.known.insert(object.key().clone(), offered)),
        }
        for listener in &self.audience {
            if replaces_another {
                listener.tell(|subscriber| subscriber.delete(object.key()));
            }
            listener.tell(|subscriber| subscriber.apply(object));
        }
        true
    }

    fn sweep(&mut self, up_to: u64) {
        let missing =
            self.known.iter().filter(|(_, known)| known.mentioned != Some(self.round) && known.version <= up_to);
        let missing: Vec<_> = missing.map(|(key, _)| key.clone()).collect();
        for key in &missing {
            self.forget(key);
        }
    }

    fn forget(&mut self, key: &ObjectKey) {
        self.known.remove(key);
        for listener in &self.audience {
            listener.tell(|subscriber| subscriber.delete(key));
        }
    }
}

fn hash(uid: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    uid.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests;
