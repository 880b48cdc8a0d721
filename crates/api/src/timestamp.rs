//! Times as objects hold them.

use jiff::{Timestamp, TimestampArithmetic};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// Drops the fraction of a second, as a stored time does. With it, a status would differ from itself when read back.
pub fn whole(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// The [`whole`] of `time`, as a field of an object.
pub fn stored(time: Timestamp) -> Time {
    Time(whole(time))
}

/// Adds a length of time, which may come from a user and so stops at the end of the calendar.
pub fn later(time: Timestamp, by: impl Into<TimestampArithmetic>) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
