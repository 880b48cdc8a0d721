//! Whose turn it is to call the API server.
//!
//! The API server is the bottleneck, so a background write that runs during a burst of foreground ones delays them
//! even when a slot is free. Background calls therefore wait for a lull, but only so long.

use std::{
    num::NonZeroUsize,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::Context as _;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::RateLimit;

const BACKGROUND_SLOTS: usize = 4;
/// With fewer foreground calls than this waiting or in flight, there is a lull.
const BUSY: usize = 4;
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Foreground,
    Background,
    Unlimited,
}

pub(super) struct Lanes {
    slots: Semaphore,
    background_slots: Semaphore,
    rate: Option<DefaultDirectRateLimiter>,
    foreground_calls: AtomicUsize,
    busy_from: usize,
    lull: Notify,
}

/// Held for as long as a call is in flight.
#[derive(Default)]
pub(super) struct Turn<'a> {
    slot: Option<SemaphorePermit<'a>>,
    background_slot: Option<SemaphorePermit<'a>>,
    counted_in: Option<&'a Lanes>,
}

impl Lanes {
    pub(super) fn new(max_in_flight: NonZeroUsize, rate_limit: Option<RateLimit>) -> anyhow::Result<Self> {
        let slots = max_in_flight.get().min(Semaphore::MAX_PERMITS);
        Ok(Self {
            slots: Semaphore::new(slots),
            background_slots: Semaphore::new(BACKGROUND_SLOTS.min(slots.div_ceil(2))),
            rate: rate_limit.map(limiter).transpose()?,
            foreground_calls: AtomicUsize::new(0),
            busy_from: BUSY.min(slots),
            lull: Notify::new(),
        })
    }

    pub(super) async fn enter(&self, lane: Lane) -> Turn<'_> {
        let mut turn = Turn::default();
        match lane {
            Lane::Unlimited => return turn,
            Lane::Foreground => {
                self.foreground_calls.fetch_add(1, Ordering::SeqCst);
                turn.counted_in = Some(self);
            }
            Lane::Background => {
                turn.background_slot = self.background_slots.acquire().await.ok();
                let lull = self.lull.notified();
                if self.foreground_calls.load(Ordering::SeqCst) >= self.busy_from {
                    let _ = tokio::time::timeout(PATIENCE, lull).await;
                }
            }
        }
        turn.slot = self.slots.acquire().await.ok();
        if let Some(rate) = &self.rate {
            rate.until_ready().await;
        }
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(lanes) = self.counted_in
            && lanes.foreground_calls.fetch_sub(1, Ordering::SeqCst) == lanes.busy_from
        {
            lanes.lull.notify_waiters();
        }
    }
}

fn limiter(RateLimit { qps, burst }: RateLimit) -> anyhow::Result<DefaultDirectRateLimiter> {
    let quota = Some(qps)
        .filter(|qps| (0.001..=1e6).contains(qps))
        .and_then(|qps| Quota::with_period(Duration::from_secs_f64(qps.recip())))
        .with_context(|| format!("the rate limit must be from 0.001 to 1000000 calls a second, not {qps}"))?;
    anyhow::ensure!(burst.get() <= 1_000_000, "the burst must be at most 1000000 calls, not {burst}");
    Ok(RateLimiter::direct(quota.allow_burst(burst)))
}

#[cfg(test)]
mod tests {
    use std::{num::NonZeroU32, pin::pin};

    use futures::{FutureExt as _, future::join_all, poll};
    use tokio::time::Instant;

    use super::*;

    fn lanes(slots: usize, rate_limit: Option<RateLimit>) -> anyhow::Result<Lanes> {
        Lanes::new(NonZeroUsize::new(slots).unwrap(), rate_limit)
    }

    #[tokio::test]
    async fn calls_in_flight_are_bounded_except_on_the_unlimited_lane() {
        let lanes = lanes(2, None).unwrap();
        let mut turns = join_all([Lane::Foreground; 2].map(|lane| lanes.enter(lane))).await;
        let mut third = pin!(lanes.enter(Lane::Foreground));
        assert!(poll!(&mut third).is_pending());
        assert!(lanes.enter(Lane::Unlimited).now_or_never().is_some());
        turns.pop();
        assert!(poll!(third).is_ready());
    }

    #[tokio::test(start_paused = true)]
    async fn background_calls_wait_for_a_lull_but_not_for_ever() {
        let lanes = lanes(64, None).unwrap();
        let mut burst = join_all([Lane::Foreground; BUSY].map(|lane| lanes.enter(lane))).await;
        let start = Instant::now();
        lanes.enter(Lane::Background).await;
        assert_eq!(start.elapsed(), PATIENCE);

        let mut waiting = pin!(lanes.enter(Lane::Background));
        assert!(poll!(&mut waiting).is_pending());
        burst.pop();
        assert!(poll!(waiting).is_ready());
    }

    #[tokio::test]
    async fn the_rate_limit_allows_its_burst_and_must_make_sense() {
        let limit = |qps| Some(RateLimit { qps, burst: NonZeroU32::new(3).unwrap() });
        let limited = lanes(64, limit(0.001)).unwrap();
        assert_eq!((0..5).filter_map(|_| limited.enter(Lane::Foreground).now_or_never()).count(), 3);
        for qps in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert!(lanes(64, limit(qps)).is_err(), "{qps}");
        }
    }
}
