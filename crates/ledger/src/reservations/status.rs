//! The words of a reservation's status, and the Events that mark its changes.

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use roadstead_api::names::{AT_RISK_CONDITION, CONFIRMED_CONDITION, HUB};
use roadstead_api::reservation::{Phase, Placement, ReservationSpec, ReservationStatus, Window};
use roadstead_api::set_condition;
use roadstead_runtime::{Events, Metrics, ObjectRef};

/// Well within what a condition's message may hold.
const LONGEST_MESSAGE: usize = 4096;

/// A condition's reason and message.
pub(super) struct Cause {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Cause {
    pub(super) fn new(reason: &'static str, message: impl ToString) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { reason, message }
    }
}

/// A status holds whole seconds.
fn to_second(time: Timestamp, mode: RoundMode) -> Time {
    Time(time.round(TimestampRound::new().smallest(Unit::Second).mode(mode)).unwrap_or(time))
}

fn set(status: &mut ReservationStatus, type_: &str, holds: bool, cause: Cause, now: Timestamp) {
    let condition = Condition {
        type_: type_.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: cause.reason.to_owned(),
        message: cause.message,
        observed_generation: status.observed_generation,
        last_transition_time: to_second(now, RoundMode::Floor),
    };
    set_condition(&mut status.conditions, condition);
}

pub(super) fn confirm(
    status: &mut ReservationStatus,
    generation: Option<i64>,
    spec: ReservationSpec,
    placement: Placement,
    now: Timestamp,
) {
    (status.observed_generation, status.earliest_start) = (generation, None);
    (status.booked, status.placement) = (Some(spec), Some(placement));
    set(status, CONFIRMED_CONDITION, true, Cause::new("Booked", "The room is booked in every window"), now);
}

pub(super) fn refuse(
    status: &mut ReservationStatus,
    generation: Option<i64>,
    mut cause: Cause,
    earliest_start: Option<Timestamp>,
    now: Timestamp,
) {
    status.observed_generation = generation;
    status.earliest_start = earliest_start.map(|start| to_second(start, RoundMode::Ceil));
    if let Some(Time(start)) = &status.earliest_start {
        cause.message += &format!(". It would fit if it started at {start}");
    }
    if status.booked.is_some() {
        cause.message = format!("The edit is refused, and the reservation keeps what it had. {}", cause.message);
    }
    set(status, CONFIRMED_CONDITION, false, cause, now);
}

/// `next` is the booked window that is open, or else the next one.
pub(super) fn set_phase(status: &mut ReservationStatus, next: Option<Window>, now: Timestamp) {
    status.phase = match next {
        _ if status.booked.is_none() => Phase::Refused,
        Some(window) if window.start <= now => Phase::Active,
        Some(_) => Phase::Confirmed,
        None => Phase::Finished,
    };
    (status.next_start, status.next_end) = next.map(|window| (Time(window.start), Time(window.end))).unzip();
}

pub(super) fn set_risk(status: &mut ReservationStatus, risk: Option<Cause>, now: Timestamp) {
    let is_at_risk = risk.is_some();
    let cause = risk.unwrap_or_else(|| Cause::new("Clear", "Nothing stands in its way"));
    set(status, AT_RISK_CONDITION, is_at_risk, cause, now);
}

/// With no window to come, there is nothing to be at risk.
pub(super) fn clear_risk(status: &mut ReservationStatus) {
    status.conditions.retain(|condition| condition.type_ != AT_RISK_CONDITION);
}

/// Turns changes of status into Events, and counts them.
pub(super) struct Announcer {
    events: Events,
    counts: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Announcer {
    pub(super) fn new(events: Events, metrics: &Metrics) -> Self {
        let counts = Family::default();
        metrics.register("reservation_events", "What has happened to reservations, by reason", counts.clone());
        Self { events, counts }
    }

    pub(super) fn announce(&self, object: &ObjectRef, before: &ReservationStatus, after: &ReservationStatus) {
        for Cause { reason, message } in news(before, after) {
            self.counts.get_or_create(&[("reason", reason)]).inc();
            match reason {
                "Refused" | "AtRisk" => self.events.warning(object, reason, message),
                _ => self.events.normal(object, reason, message),
            }
        }
    }
}

fn news(before: &ReservationStatus, after: &ReservationStatus) -> Vec<Cause> {
    let mut news = Vec::new();
    let mut tell = |reason, message: &str| news.push(Cause::new(reason, message));
    if before.observed_generation != after.observed_generation {
        if let Some(verdict) = after.condition(CONFIRMED_CONDITION) {
            match after.placement.as_ref().filter(|_| verdict.status == "True") {
                Some(placement) => tell("Confirmed", &format!("{}, {}", verdict.message, whereabouts(placement))),
                None => tell("Refused", &verdict.message),
            }
        }
    } else if let (Some(old), Some(new)) = (&before.placement, &after.placement) {
        if new.released_window.is_some() && old.released_window != new.released_window {
            tell("Released", "Room that no work was using is given up for the rest of this window");
        } else if old != new {
            tell("Moved", &format!("Its room was threatened, so it was placed again, {}", whereabouts(new)));
        }
    }

    let risk = |status: &'_ ReservationStatus| {
        status.condition(AT_RISK_CONDITION).filter(|condition| condition.status == "True").cloned()
    };
    match (risk(before), risk(after)) {
        (old, Some(new)) if old.as_ref().is_none_or(|old| old.reason != new.reason) => tell("AtRisk", &new.message),
        (Some(_), None) if after.phase != Phase::Finished => tell("Clear", "Nothing stands in its way any more"),
        _ => {}
    }

    let open = |status: &ReservationStatus| status.next_start.clone().filter(|_| status.phase == Phase::Active);
    if open(before) != open(after) && open(before).is_some() {
        tell("Closed", "The window has closed");
    }
    if let Some(Time(end)) = after.next_end.as_ref().filter(|_| open(after).is_some() && open(before) != open(after)) {
        tell("Opened", &format!("The window is open until {end}"));
    }
    news
}

fn whereabouts(placement: &Placement) -> String {
    let bars_hub_pods = placement.cluster != HUB && !placement.pod_sets.is_empty();
    let caveat = if bars_hub_pods { ", where the hub's plain pods cannot join it" } else { "" };
    format!("on cluster `{}`{caveat}", placement.cluster)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Applies `change`, and returns the phase and the reasons of the Events.
    fn step(status: &mut ReservationStatus, change: impl FnOnce(&mut ReservationStatus)) -> (Phase, Vec<&'static str>) {
        let before = status.clone();
        change(status);
        (status.phase, news(&before, status).iter().map(|cause| cause.reason).collect())
    }

    #[test]
    fn a_life_is_told_once_in_order() {
        let (mut status, window) = (ReservationStatus::default(), Some(Window { start: at(100), end: at(200) }));
        let short = || Cause::new("NoRoom", "No room");
        let refusal = step(&mut status, |status| {
            refuse(status, Some(1), short(), Timestamp::from_millisecond(300_001).ok(), at(0));
            set_phase(status, None, at(0));
        });
        assert_eq!(refusal, (Phase::Refused, vec!["Refused"]));
        assert_eq!(status.conditions[0].message, "No room. It would fit if it started at 1970-01-01T00:05:01Z");

        let booking = step(&mut status, |status| {
            confirm(status, Some(2), ReservationSpec::default(), Placement::default(), at(1));
            set_phase(status, window, at(1));
        });
        assert_eq!((booking, &status.earliest_start), ((Phase::Confirmed, vec!["Confirmed"]), &None));

        assert_eq!(
            step(&mut status, |it| refuse(it, Some(3), short(), None, at(2))),
            (Phase::Confirmed, vec!["Refused"])
        );
        assert!(status.booked.is_some() && status.conditions[0].message.contains("keeps what it had"));

        let lost = || Some(Cause::new("NodeLost", "A node is gone"));
        assert_eq!(step(&mut status, |status| set_risk(status, lost(), at(3))).1, ["AtRisk"]);
        let unchanged = status.clone();
        set_risk(&mut status, lost(), at(4));
        assert_eq!(status, unchanged);
        assert_eq!(step(&mut status, |status| set_risk(status, None, at(5))).1, ["Clear"]);

        assert_eq!(step(&mut status, |status| set_phase(status, window, at(100))), (Phase::Active, vec!["Opened"]));
        assert_eq!(step(&mut status, |status| set_phase(status, None, at(200))), (Phase::Finished, vec!["Closed"]));
    }
}
