//! When a Bastion ends.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::timestamp::{later, whole};

/// Why a Bastion is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum End {
    #[error("its cluster does not exist, or is not the one that it was made for")]
    ClusterGone,
    #[error("its cluster is being deleted")]
    ClusterLeaving,
    #[error("its Shoot has left the Seed")]
    ShootMoved,
    #[error("no heartbeat came before it expired")]
    Expired,
    #[error("it has reached its maximum lifetime")]
    MaxLifetime,
}

/// A Bastion's deadlines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lifetime {
    pub heartbeat: Timestamp,
    /// Heartbeats move it, even past `limit`.
    pub expiry: Option<Timestamp>,
    limit: Timestamp,
}

impl Lifetime {
    /// The deadlines as the object states them, for where Gardener keeps the heartbeats.
    pub fn stated(bastion: &Bastion, max_lifetime: Duration) -> Self {
        let created = bastion.metadata.creation_timestamp.as_ref().map_or(Timestamp::MIN, |time| time.0);
        let status = bastion.status.as_ref();
        Self {
            heartbeat: status
                .and_then(|status| status.last_heartbeat_timestamp.as_ref())
                .map_or(created, |time| time.0),
            expiry: status.and_then(|status| status.expiration_timestamp.as_ref()).map(|time| time.0),
            limit: after(created, max_lifetime),
        }
    }

    /// With an expiry no later than `time_to_live` after the last heartbeat, which cannot have been in the future.
    pub fn capped(self, time_to_live: Duration, now: Timestamp) -> Self {
        let heartbeat = self.heartbeat.min(whole(now));
        let latest = after(heartbeat, time_to_live);
        Self { heartbeat, expiry: Some(self.expiry.map_or(latest, |stated| stated.min(latest))), ..self }
    }

    /// After a heartbeat. One that comes too late revives nothing.
    pub fn renewed(self, time_to_live: Duration, now: Timestamp) -> Self {
        if self.check(now).is_err() {
            return self;
        }
        Self { heartbeat: whole(now), expiry: Some(after(whole(now), time_to_live)), ..self }
    }

    /// The earlier deadline.
    pub fn end(self) -> Timestamp {
        self.expiry.map_or(self.limit, |expiry| expiry.min(self.limit))
    }

    /// How long until a deadline has passed, which is never zero; or which one has.
    pub fn check(self, now: Timestamp) -> Result<Duration, End> {
        if self.expiry.is_some_and(|expiry| now > expiry) {
            Err(End::Expired)
        } else if now > self.limit {
            Err(End::MaxLifetime)
        } else {
            Ok(self.end().duration_since(now).unsigned_abs() + Duration::from_millis(1))
        }
    }
}

/// Objects hold whole seconds. So does every time here, and so it reads back as it was written.
pub(crate) fn after(start: Timestamp, length: Duration) -> Timestamp {
    whole(later(start, length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::rules::fixture;

    const TIME_TO_LIVE: Duration = Duration::from_secs(60);
    const MAX_LIFETIME: Duration = Duration::from_secs(600);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Of a Bastion that was created at second 0.
    fn stated(heartbeat: Option<i64>, expiry: Option<i64>) -> Lifetime {
        let status = json!({"lastHeartbeatTimestamp": heartbeat.map(at), "expirationTimestamp": expiry.map(at)});
        Lifetime::stated(&fixture(json!({"metadata": {"creationTimestamp": at(0)}, "status": status})), MAX_LIFETIME)
    }

    #[test]
    fn a_deadline_passes_strictly_and_a_timer_is_always_set() {
        for (expiry, now, expected) in [
            (Some(60), 10, Ok(50_001)),
            (Some(60), 60, Ok(1)),
            (Some(60), 61, Err(End::Expired)),
            (Some(650), 590, Ok(10_001)),
            (Some(650), 600, Ok(1)),
            (Some(650), 601, Err(End::MaxLifetime)),
            (None, 500, Ok(100_001)),
        ] {
            assert_eq!(stated(None, expiry).check(at(now)), expected.map(Duration::from_millis), "{expiry:?} {now}");
        }
    }

    #[test]
    fn the_expiry_is_never_later_than_the_time_to_live_allows() {
        for (heartbeat, expiry, expected) in [
            (None, None, 60),
            (Some(20), None, 80),
            (Some(20), Some(9_000), 80),
            (Some(20), Some(25), 25),
            (Some(9_000), None, 90),
        ] {
            assert_eq!(stated(heartbeat, expiry).capped(TIME_TO_LIVE, at(30)).expiry, Some(at(expected)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn it_lives_exactly_while_no_gap_was_too_long_and_it_is_not_too_old(
            gaps in prop::collection::vec(0..64_i64, 0..40),
        ) {
            let (mut lifetime, mut now, mut has_lapsed) = (stated(None, None), 0, false);
            for gap in gaps {
                now += gap;
                has_lapsed |= gap > 60 || now > 600;
                lifetime = lifetime.capped(TIME_TO_LIVE, at(now)).renewed(TIME_TO_LIVE, at(now));
                prop_assert_eq!(lifetime.check(at(now)).is_err(), has_lapsed);
            }
        }
    }
}
