//! A reservation's windows are in order, are not empty, do not overlap, and are the same whenever one asks.

#![no_main]

mod clock;

use jiff::{SignedDuration, Timestamp, ToSpan as _};
use roadstead_api::reservation::{Period, Repeat, ReservationSpec, Weekday, time_zone};
use roadstead_api::timestamp::{later, stored};

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

libfuzzer_sys::fuzz_target!(|input: (clock::Reading, u16, u8, Option<i16>, [u8; 2])| {
    let (clock::Reading { zone: name, time: start }, minutes, days, until, except) = input;
    let zone = time_zone(name).unwrap();
    let date = |days: i16| zone.to_datetime(start).date().saturating_add(days.days());
    let repeat = Repeat {
        every: if days >> 7 == 0 { Period::Day } else { Period::Week },
        weekdays: (0..7).filter(|day| days >> day & 1 == 1).map(|day| Weekday::ALL[day]).collect(),
        time_zone: name.to_owned(),
        until: until.map(date),
        except: except.map(|days| date(days.into())).into(),
    };
    let end = later(start, SignedDuration::from_mins(minutes.into()));
    let spec = ReservationSpec {
        start: Some(stored(start)),
        end: Some(stored(end)),
        repeat: Some(repeat),
        ..Default::default()
    };
    let Ok(schedule) = spec.schedule() else { return };

    // Mistakes are likeliest where the clock changes.
    let changes = zone.following(start).take(2).map(|change| change.timestamp());
    for around in [start].into_iter().chain(changes) {
        let (from, to) = (around.checked_sub(WEEK / 2).unwrap_or(Timestamp::MIN), later(around, WEEK));
        let mut free_from = None;
        for window in schedule.between(from, to) {
            assert!(window.start < window.end && free_from <= Some(window.start), "{window:?} of {spec:?}");
            assert!(from < window.end && window.start < to, "{window:?} of {spec:?}");
            assert_eq!(schedule.next(free_from.unwrap_or(from)), Some(window), "{spec:?}");
            free_from = Some(window.end);
        }
    }
});
