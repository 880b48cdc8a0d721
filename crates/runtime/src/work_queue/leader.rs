//! A work queue that stays empty on a standby, where nothing would ever take its keys out.

use std::{
    fmt::Debug,
    hash::Hash,
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{Urgency, WorkQueue};

/// A [`WorkQueue`] that drops its keys until it is opened. Clones share it.
#[derive(Clone)]
pub struct LeaderQueue<K>(Arc<OnceLock<WorkQueue<K>>>);

impl<K> Default for LeaderQueue<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + Debug + Eq + Hash + Send + 'static> LeaderQueue<K> {
    /// A queue that is not open yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// [`WorkQueue::add`], if it is open.
    pub fn add(&self, key: K, urgency: Urgency) {
        if let Some(queue) = self.0.get() {
            queue.add(key, urgency);
        }
    }

    /// [`WorkQueue::add_after`], if it is open.
    pub fn add_after(&self, key: K, delay: Duration, urgency: Urgency) {
        if let Some(queue) = self.0.get() {
            queue.add_after(key, delay, urgency);
        }
    }

    /// Takes keys from now on. The caller must then add one for everything that exists.
    pub fn open(&self) -> &WorkQueue<K> {
        self.0.get_or_init(WorkQueue::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn keys_are_kept_only_once_it_is_open() {
        let queue = LeaderQueue::new();
        queue.add("while standing by", Urgency::Urgent);
        queue.add_after("later, while standing by", Duration::from_secs(1), Urgency::Urgent);
        let open = queue.open();
        queue.add("while leading", Urgency::Urgent);
        assert_eq!(Vec::from_iter(open.0.state.lock().keys.keys().copied()), ["while leading"]);
    }
}
