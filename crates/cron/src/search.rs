//! From times on a zone's clock to instants.
//!
//! A zone is a series of stretches, each with one offset from UTC, in which the clock is regular. The search asks each
//! stretch for its first match, so no size or hour of a change needs a case of its own.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::pattern::Pattern;

const YEARS_SEARCHED: i16 = 5;

/// More than any change of a clock. Samoa once skipped a whole day.
const LARGEST_CHANGE: SignedDuration = SignedDuration::from_hours(48);

/// What becomes of a time that a change of the clock skips or repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClockChanges {
    /// It fires as often as the clock shows it.
    Follow,
    /// It fires once, by the offset from before the change.
    FireOnce,
}

/// The first instant at or after `from` at which `pattern` fires.
pub(crate) fn first(pattern: &Pattern, zone: &TimeZone, changes: ClockChanges, from: Timestamp) -> Option<Timestamp> {
    let last_year = zone.to_datetime(from).year() + YEARS_SEARCHED;
    let overhang = |earlier: Offset, later: Offset| match changes {
        ClockChanges::Follow => SignedDuration::ZERO,
        ClockChanges::FireOnce => later.duration_since(earlier),
    };
    let mut start = from.checked_sub(LARGEST_CHANGE).unwrap_or(Timestamp::MIN);
    let mut offset = zone.to_offset(start);
    let mut transitions = zone.following(start);
    let mut best: Option<Timestamp> = None;
    while best.is_none_or(|best| start < best) && offset.to_datetime(start).year() <= last_year {
        let found = pattern.first_from(offset.to_datetime(start.max(from)), last_year);
        let found = found.and_then(|time| offset.to_timestamp(time).ok());
        let Some(change) = transitions.next() else { return best.into_iter().chain(found).min() };
        // To fire once, a stretch runs on over the times that the change skips, and the next begins after those that
        // it repeats.
        let shift = overhang(offset, change.offset());
        let end = change.timestamp().checked_add(shift.max(SignedDuration::ZERO)).ok()?;
        best = best.into_iter().chain(found.filter(|found| *found < end)).min();
        start = change.timestamp().checked_sub(shift.min(SignedDuration::ZERO)).ok()?;
        offset = change.offset();
    }
    best
}
