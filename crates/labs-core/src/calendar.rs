//! An event's times: what should exist now, and when its room is needed.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, ToSpan as _};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::hobbyfarm::ScheduledEventSpec;
use roadstead_api::reservation::{ReservationSpec, Schedule, Weekday, Window, time_zone};
use roadstead_api::timestamp::whole;

use crate::events::{self, TimesError};

/// Where an event stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Nothing exists for the next window yet.
    Closed(Window),
    /// Machines are made for it.
    Preparing(Window),
    /// Learners work.
    Open(Window),
    /// The last window has closed.
    Over,
}

impl Stage {
    /// Whether its machines should exist.
    pub fn has_machines(self) -> bool {
        matches!(self, Self::Preparing(_) | Self::Open(_))
    }
}

/// An event's windows, each with the lead in which its machines are made.
pub struct Calendar {
    times: ReservationSpec,
    schedule: Schedule,
    lead: Duration,
}

impl Calendar {
    /// Fails if the times cannot be used.
    pub fn new(event: &ScheduledEventSpec, lead: Duration) -> Result<Self, TimesError> {
        Ok(Self { times: events::times(event)?, schedule: events::schedule(event)?, lead })
    }

    /// The stage at `now`.
    pub fn stage(&self, now: Timestamp) -> Stage {
        match self.schedule.next(now) {
            Some(window) if now < self.ahead_of(window.start) => Stage::Closed(window),
            Some(window) if now < window.start => Stage::Preparing(window),
            Some(window) => Stage::Open(window),
            None => Stage::Over,
        }
    }

    /// When a stage gives way to the next.
    pub fn end_of(&self, stage: Stage) -> Option<Timestamp> {
        match stage {
            Stage::Closed(window) => Some(self.ahead_of(window.start)),
            Stage::Preparing(window) => Some(window.start),
            Stage::Open(window) => Some(window.end),
            Stage::Over => None,
        }
    }

    /// When the last window closes, if there is a last.
    pub fn last_end(&self) -> Option<Timestamp> {
        let Some(repeat) = &self.times.repeat else { return Some(whole(self.times.end.as_ref()?.0)) };
        let until = jiff::tz::Offset::UTC.to_timestamp(repeat.until?.into()).ok()?;
        // The search goes backwards, since `until` may be centuries away and its last weeks left out.
        (0..20).find_map(|doublings| {
            let from = until.checked_sub(SignedDuration::from_hours(24 * 7) * (1 << doublings));
            Some(self.schedule.between(from.unwrap_or(Timestamp::MIN), Timestamp::MAX).last()?.end)
        })
    }

    /// The times of its Reservations. Windows that follow each other too closely for the lead are booked without it.
    pub fn booked_times(&self) -> ReservationSpec {
        let mut times = self.times.clone();
        [&mut times.start, &mut times.end].into_iter().flatten().for_each(|time| time.0 = whole(time.0));
        self.led(times.clone()).filter(|led| led.schedule().is_ok()).unwrap_or(times)
    }

    fn led(&self, mut times: ReservationSpec) -> Option<ReservationSpec> {
        let start = times.start.as_ref()?.0;
        let mut opens = whole(self.ahead_of(start));
        if let Some(repeat) = &mut times.repeat {
            let zone = time_zone(&repeat.time_zone).ok()?;
            // Later windows follow the clock, so it must show the whole lead even if it was set back in between.
            let on_the_clock = zone.to_datetime(opens).duration_until(zone.to_datetime(start));
            opens = opens.checked_sub((opens.duration_until(start) - on_the_clock).max(SignedDuration::ZERO)).ok()?;
            // A lead that crosses midnight moves every date of the rule.
            let days = (zone.to_datetime(start).date() - zone.to_datetime(opens).date()).get_days();
            for weekday in &mut repeat.weekdays {
                *weekday = Weekday::ALL[(*weekday as i32 - days).rem_euclid(7) as usize];
            }
            repeat.until.iter_mut().chain(&mut repeat.except).for_each(|date| *date = date.saturating_sub(days.days()));
        }
        Some(ReservationSpec { start: Some(Time(opens)), ..times })
    }

    fn ahead_of(&self, start: Timestamp) -> Timestamp {
        start.checked_sub(self.lead).unwrap_or(start)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const LEAD: Duration = Duration::from_secs(300);

    fn calendar(start: &str, end: &str, repeat: Value) -> Calendar {
        let spec = json!({"start_time": start, "end_time": end, "repeat": repeat});
        Calendar::new(&serde_json::from_value(spec).unwrap(), LEAD).unwrap()
    }

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn a_weekly_class_passes_through_its_stages() {
        let repeat = json!({"until": "2027-03-23", "except": ["2027-03-09", "2027-03-23"]});
        let calendar = calendar("2027-03-02T09:00:00Z", "2027-03-02T12:00:00Z", repeat);
        let (mut now, mut changes) = (at("2027-01-01T00:00:00Z"), Vec::new());
        while let Some(next) = calendar.end_of(calendar.stage(now)) {
            changes.push(format!("{} {}", next.strftime("%d %R"), calendar.stage(next).has_machines()));
            now = next;
        }
        let expected = "02 08:55 true, 02 09:00 true, 02 12:00 false, 16 08:55 true, 16 09:00 true, 16 12:00 false";
        assert_eq!((changes.join(", ").as_str(), calendar.last_end()), (expected, Some(now)));
    }

    #[test]
    fn the_last_window_is_found_however_far_away() {
        let last = |repeat| calendar("2027-03-02T09:00:00Z", "2027-03-02T12:00:00Z", repeat).last_end();
        assert_eq!(last(Value::Null), Some(at("2027-03-02T12:00:00Z")));
        assert_eq!(last(json!({})), None);
        assert!(last(json!({"until": "9000-01-01"})) > Some(at("8999-12-24T00:00:00Z")));
    }

    #[test]
    fn every_window_is_booked_from_the_lead_before_it() {
        let rule = |weekdays: Value| json!({"time_zone": "Europe/Stockholm", "weekdays": weekdays, "until": "2027-12-06", "except": ["2027-11-08"]});
        for (start, end, repeat, lead) in [
            ("2027-03-01T09:00:00.5+01:00", "2027-03-01T12:00:00+01:00", Value::Null, 300),
            ("2027-03-01T09:00:00+01:00", "2027-03-01T12:00:00+01:00", rule(json!(["Monday", "Thursday"])), 300),
            ("2027-03-01T00:02:00+01:00", "2027-03-01T01:00:00+01:00", rule(json!(["Monday", "Thursday"])), 300),
            ("2027-03-01T00:00:00+01:00", "2027-03-01T01:00:00+01:00", rule(json!([])), 300),
            ("2027-03-02T00:00:00+01:00", "2027-03-02T01:00:00+01:00", rule(json!(["Monday"])), 300),
            ("2027-10-31T02:02:00+01:00", "2027-10-31T04:00:00+01:00", rule(json!([])), 300),
            ("2027-03-01T09:00:00+01:00", "2027-03-02T09:00:00+01:00", rule(json!(["Monday", "Tuesday"])), 0),
        ] {
            let calendar = calendar(start, end, repeat);
            let from = at("2027-02-01T00:00:00Z");
            let classes = calendar.schedule.upcoming(from);
            let booked = calendar.booked_times().schedule().unwrap().upcoming(from);
            assert_eq!(classes.len(), booked.len(), "{start}");
            for (class, booked) in classes.iter().zip(booked) {
                let early = booked.start.duration_until(class.start).as_secs();
                assert!(booked.end == class.end && [lead, lead + 3600].contains(&early), "{class:?} {booked:?}");
            }
        }
    }
}
