//! A time that is typed for `reserve` is the one on the zone's clock. Times and repeats read back once written.

#![no_main]

#[path = "../../crates/roadstead/src/commands/reserve/when.rs"]
mod when;

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use when::{Rhythm, When};

/// The command line's own error would bring a Kubernetes client with it.
mod error {
    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    pub struct UserError(String);

    impl UserError {
        pub fn new(message: impl Into<String>) -> Self {
            Self(message.into())
        }

        pub fn with_hint(self, hint: &str) -> Self {
            Self(format!("{self}; {hint}"))
        }
    }
}

static ZONES: LazyLock<[TimeZone; 2]> = LazyLock::new(|| {
    ["Europe/Stockholm", "Pacific/Apia"].map(|name| roadstead_api::reservation::time_zone(name).unwrap())
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(when) = text.parse() {
        ZONES.iter().for_each(|zone| check_time(when, zone));
    }
    if let Some(rhythm) = text.parse().ok().filter(|rhythm: &Rhythm| !rhythm.weekdays.is_empty()) {
        let days = Vec::from_iter(rhythm.weekdays.iter().rev().map(|day| format!("{day:?}")));
        assert_eq!(days.join(",").parse(), Ok(rhythm));
    }
});

fn check_time(when: When, zone: &TimeZone) {
    let now = Timestamp::constant(1_800_000_000, 0);
    let Ok(instant) = when.resolve(now, zone) else { return };
    let lost = match when {
        When::Exact(typed) => instant.duration_until(typed),
        When::OnTheClock(typed) => zone.to_datetime(instant).duration_until(typed),
        When::FromNow(typed) => instant.duration_until(now + typed),
    };
    assert!(!lost.is_negative() && lost.as_secs() == 0 && instant.subsec_nanosecond() == 0, "{instant}");
    assert_eq!(instant.to_string().parse::<When>().unwrap().resolve(now, zone).unwrap(), instant);
}
