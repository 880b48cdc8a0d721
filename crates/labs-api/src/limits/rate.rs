//! A token bucket for each key, in bounded memory.
//!
//! Unlike a rate limiter's, these buckets can be read without paying and can pay back, so that only failures count.

use std::collections::HashMap;
use std::hash::{BuildHasher as _, Hash, RandomState};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MOST_KEYS: usize = 50_000;

pub struct Rate {
    burst: u32,
    /// How long one token takes to come back.
    period: Duration,
    hasher: RandomState,
    /// When each bucket is full again. One that is absent is full. Keys are hashed, so their size does not count.
    full_at: Mutex<HashMap<u64, Instant>>,
}

impl Rate {
    pub fn new(burst: u32, period: Duration) -> Self {
        Self { burst, period, hasher: RandomState::new(), full_at: Mutex::default() }
    }

    /// Whether there is a token. The error says how long until there is.
    pub fn check(&self, key: impl Hash, now: Instant) -> Result<(), Duration> {
        let full_at = self.full_at.lock().get(&self.hasher.hash_one(key)).copied();
        self.room(full_at, self.burst, now)
    }

    pub fn take(&self, key: impl Hash, now: Instant) -> Result<(), Duration> {
        self.take_within(self.burst, key, now)
    }

    /// Takes a token as if the bucket held only `burst`.
    pub fn take_within(&self, burst: u32, key: impl Hash, now: Instant) -> Result<(), Duration> {
        let (key, mut buckets) = (self.hasher.hash_one(key), self.full_at.lock());
        let full_at = buckets.get(&key).copied();
        self.room(full_at, burst, now)?;
        if buckets.len() >= MOST_KEYS {
            forget_the_fuller_half(&mut buckets);
        }
        buckets.insert(key, full_at.unwrap_or(now).max(now) + self.period);
        Ok(())
    }

    pub fn give_back(&self, key: impl Hash) {
        if let Some(full_at) = self.full_at.lock().get_mut(&self.hasher.hash_one(key)) {
            *full_at = full_at.checked_sub(self.period).unwrap_or(*full_at);
        }
    }

    fn room(&self, full_at: Option<Instant>, burst: u32, now: Instant) -> Result<(), Duration> {
        let debt = full_at.map_or(Duration::ZERO, |full_at| full_at.saturating_duration_since(now));
        let wait = debt.saturating_sub(self.period * burst.saturating_sub(1));
        if wait.is_zero() { Ok(()) } else { Err(wait) }
    }
}

/// So a flood of new keys neither refuses strangers nor frees those who owe the most.
fn forget_the_fuller_half(buckets: &mut HashMap<u64, Instant>) {
    let mut times: Vec<_> = buckets.values().copied().collect();
    let median = *times.select_nth_unstable(buckets.len() / 2).1;
    buckets.retain(|_, full_at| *full_at > median);
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_burst_is_followed_by_one_a_period() {
        let (rate, now) = (Rate::new(2, 10 * SECOND), Instant::now());
        assert_eq!([(); 3].map(|()| rate.take("a", now)), [Ok(()), Ok(()), Err(10 * SECOND)]);
        assert_eq!((rate.check("b", now), rate.check("a", now + 4 * SECOND)), (Ok(()), Err(6 * SECOND)));
        assert_eq!([(); 2].map(|()| rate.take("a", now + 10 * SECOND).is_ok()), [true, false]);
        rate.give_back("a");
        assert_eq!(rate.check("a", now + 10 * SECOND), Ok(()));
    }

    #[test]
    fn a_flood_of_keys_is_bounded_and_frees_no_guesser() {
        let (rate, now) = (Rate::new(2, SECOND), Instant::now());
        while rate.take("guesser", now).is_ok() {}
        assert!((0..3 * MOST_KEYS).all(|key| rate.take(key, now).is_ok()));
        assert!(rate.full_at.lock().len() <= MOST_KEYS && rate.check("guesser", now).is_err());
    }
}
