//! A work queue that stays empty on a standby, where nothing would ever take its keys out.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use roadstead_runtime::{Urgency, WorkQueue};

/// Clones share it.
#[derive(Clone)]
pub(crate) struct LeaderQueue<K>(Arc<OnceLock<WorkQueue<K>>>);

impl<K: Clone + Debug + Eq + Hash + Send + 'static> LeaderQueue<K> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn add(&self, key: K, urgency: Urgency) {
        if let Some(queue) = self.0.get() {
            queue.add(key, urgency);
        }
    }

    /// Takes keys from now on. The caller must then add one for everything that exists.
    pub(crate) fn open(&self) -> &WorkQueue<K> {
        self.0.get_or_init(WorkQueue::new)
    }
}
