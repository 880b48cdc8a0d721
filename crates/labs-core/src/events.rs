//! When an event is in session.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::hobbyfarm::{ScheduledEvent, ScheduledEventSpec, Weekly, time};
use roadstead_api::reservation::{Period, Repeat, ReservationSpec, Schedule};

use crate::Meta as _;

/// On an event: its UID and the last spec that was accepted, in JSON.
pub const ACCEPTED_ANNOTATION: &str = "roadstead.dev/accepted-spec";

/// The last spec that was accepted. The annotation names the event's UID, so a copy of its manifest is judged afresh.
pub fn accepted(event: &ScheduledEvent) -> Option<ScheduledEventSpec> {
    let (uid, spec): (String, _) = serde_json::from_str(event.annotation(ACCEPTED_ANNOTATION)).ok()?;
    (uid == event.uid()).then_some(spec)
}

/// The spec that an event runs by, which is an earlier one while an edit is undecided or refused.
pub fn spec_in_force(event: &ScheduledEvent) -> ScheduledEventSpec {
    accepted(event).unwrap_or_else(|| event.spec.clone())
}

/// The times of an event cannot be used. The message names the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TimesError(String);

/// An event's times, as a Reservation would have them. Nothing else of the result is set.
pub fn times(event: &ScheduledEventSpec) -> Result<ReservationSpec, TimesError> {
    let read = |field, text| time::parse(text).map(Time).map_err(|error| TimesError(format!("`{field}`: {error}")));
    let (start, end) = (read("start_time", &event.start_time)?, read("end_time", &event.end_time)?);
    if end <= start {
        return Err(TimesError("`end_time` must be after `start_time`".to_owned()));
    }
    let repeat = event.repeat.as_ref().map(repeat);
    Ok(ReservationSpec { start: Some(start), end: Some(end), repeat, ..ReservationSpec::default() })
}

/// An event's windows: one, unless it repeats.
pub fn schedule(event: &ScheduledEventSpec) -> Result<Schedule, TimesError> {
    times(event)?.schedule().map_err(|error| TimesError(format!("`repeat`: {error}")))
}

fn repeat(weekly: &Weekly) -> Repeat {
    let Weekly { time_zone, mut weekdays, until, except } = weekly.clone();
    weekdays.sort_unstable();
    weekdays.dedup();
    let time_zone = if time_zone.is_empty() { "UTC".to_owned() } else { time_zone };
    Repeat { every: Period::Week, weekdays, time_zone, until, except }
}

/// Whether the event is to be started and ended. One with no status is.
pub fn is_active(event: &ScheduledEvent) -> bool {
    event.status.active != Some(false)
}

/// Where a moment falls among an event's windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// No window is open, and the next opens at this time.
    Before(Timestamp),
    /// A window is open, and closes at this time.
    During(Timestamp),
    /// The last window has closed.
    After,
}

/// Where `now` falls.
pub fn moment(schedule: &Schedule, now: Timestamp) -> Moment {
    match schedule.next(now) {
        Some(window) if now < window.start => Moment::Before(window.start),
        Some(window) => Moment::During(window.end),
        None => Moment::After,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weekly_class_keeps_its_hour_and_skips_its_dates() {
        let (until, except) = ("2027-04-06".parse().ok(), vec!["2027-03-30".parse().unwrap()]);
        let event = ScheduledEventSpec {
            start_time: "Tue Mar 23 08:00:00 UTC 2027".into(),
            end_time: "Tue Mar 23 11:00:00 UTC 2027".into(),
            repeat: Some(Weekly { time_zone: "Europe/Stockholm".into(), until, except, ..Weekly::default() }),
            ..ScheduledEventSpec::default()
        };
        let at = |text: &str| text.parse::<Timestamp>().unwrap();
        let moment = |now| moment(&schedule(&event).unwrap(), at(now));
        assert_eq!(moment("2027-03-23T08:00:00Z"), Moment::During(at("2027-03-23T11:00:00Z")));
        assert_eq!(moment("2027-03-30T08:00:00Z"), Moment::Before(at("2027-04-06T07:00:00Z")));
        assert_eq!(moment("2027-04-06T10:00:00Z"), Moment::After);
    }
}
