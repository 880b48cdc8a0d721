//! Answers that are kept for a moment, and worked out once however many ask at the same time.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// An answer, and when it expires.
type Slot<V> = Arc<OnceCell<(V, Instant)>>;

/// An answer is kept at least this many times as long as it took, so that a costly one cannot keep its source busy.
const REST: u32 = 3;
/// But a source that was slow once is not taken at its word for longer than this more.
const LONGEST_REST: Duration = Duration::from_secs(3);

pub struct Memo<K, V> {
    lifetime: Duration,
    slots: Mutex<HashMap<K, Slot<V>>>,
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, slots: Mutex::default() }
    }

    /// The answer for `key`, from `work` if there is none. A failure is not kept.
    pub fn get<E>(&self, key: K, work: impl Future<Output = Result<V, E>>) -> impl Future<Output = Result<V, E>> {
        // Each layer below keeps a copy of its future, and memos nest: unboxed, that overflows a worker's stack.
        self.fill(key, Box::pin(work))
    }

    async fn fill<E>(&self, key: K, work: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        let slot = self.slot(key);
        let timed = async {
            let began = Instant::now();
            let answer = work.await?;
            let rest = (began.elapsed() * REST).min(LONGEST_REST);
            Ok((answer, Instant::now() + self.lifetime.max(rest)))
        };
        Ok(slot.get_or_try_init(|| timed).await?.0.clone())
    }

    /// Drops the answers that something has just made wrong.
    pub fn forget(&self, is_wrong: impl Fn(&K) -> bool) {
        self.slots.lock().retain(|key, _| !is_wrong(key));
    }

    /// Frees what has expired.
    pub fn prune(&self) {
        self.slots.lock().retain(|_, slot| is_of_use(slot));
    }

    fn slot(&self, key: K) -> Slot<V> {
        let mut slots = self.slots.lock();
        // Only before the table grows, which keeps the cost of an insertion constant.
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| is_of_use(slot));
            let kept = slots.len();
            slots.reserve(kept);
        }
        let slot = slots.entry(key).or_default();
        if !is_of_use(slot) {
            *slot = Slot::default();
        }
        slot.clone()
    }
}

/// Whether it holds a current answer, or somebody is working on one.
fn is_of_use<V>(slot: &Slot<V>) -> bool {
    slot.get().map_or(Arc::strong_count(slot) > 1, |(_, expiry)| Instant::now() < *expiry)
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn ask(memo: &Memo<u32, u32>, answer: u32, takes: Duration) -> u32 {
        let work = async {
            sleep(takes).await;
            Ok::<_, ()>(answer)
        };
        memo.get(0, work).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_together_share_one_answer_until_it_expires_or_is_forgotten() {
        let memo = Memo::new(SECOND);
        assert_eq!(join_all((1..4).map(|answer| ask(&memo, answer, SECOND / 10))).await, [1, 1, 1]);
        sleep(SECOND).await;
        assert_eq!(ask(&memo, 5, Duration::ZERO).await, 5);
        memo.forget(|_| true);
        assert_eq!(ask(&memo, 6, Duration::ZERO).await, 6);
    }

    #[tokio::test(start_paused = true)]
    async fn a_costly_answer_is_kept_longer_up_to_a_limit() {
        let memo = Memo::new(SECOND);
        ask(&memo, 1, 10 * SECOND).await;
        sleep(2 * SECOND).await;
        assert_eq!(ask(&memo, 2, Duration::ZERO).await, 1);
        sleep(SECOND).await;
        assert_eq!(ask(&memo, 3, Duration::ZERO).await, 3);
    }

    #[tokio::test]
    async fn failures_are_not_kept_and_take_no_room() {
        let memo = Memo::<u32, u32>::new(SECOND);
        for key in 0..10_000 {
            assert_eq!(memo.get(key, async { Err("no") }).await, Err("no"));
        }
        assert!(memo.slots.lock().len() < 16);
        assert_eq!(ask(&memo, 7, Duration::ZERO).await, 7);
    }
}
