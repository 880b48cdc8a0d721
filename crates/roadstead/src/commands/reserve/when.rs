//! Times and repeats as people type them.

use std::str::FromStr;
use std::time::Duration;

use anyhow::Context as _;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use roadstead_api::duration;
use roadstead_api::reservation::{Period, Weekday};

use crate::error::UserError;

/// An instant that may still lack its zone, or the present.
#[derive(Clone, Copy, Debug)]
pub enum When {
    Exact(Timestamp),
    OnTheClock(DateTime),
    FromNow(Duration),
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == "now" {
            return Ok(Self::FromNow(Duration::ZERO));
        }
        if text.starts_with('+') {
            return duration::parse(text).map(Self::FromNow).map_err(|error| error.to_string());
        }
        // jiff would read past a zone in brackets, and the time would be taken in another.
        let on_the_clock = || text.parse().ok().filter(|_| !text.contains('[')).map(Self::OnTheClock);
        text.parse().ok().map(Self::Exact).or_else(on_the_clock).ok_or_else(|| {
            "write a real date and time as `2027-01-05 09:00` or `2027-01-05T09:00:00Z`, or `+10m`, or `now`".to_owned()
        })
    }
}

impl When {
    /// The instant, in whole seconds as Kubernetes stores it.
    pub fn resolve(self, now: Timestamp, zone: &TimeZone) -> anyhow::Result<Timestamp> {
        let instant = match self {
            Self::Exact(instant) => Ok(instant),
            Self::FromNow(duration) => now.checked_add(duration),
            Self::OnTheClock(time) => {
                let instant = zone.to_ambiguous_timestamp(time);
                anyhow::ensure!(
                    !instant.is_ambiguous(),
                    UserError::new(format!(
                        "the clocks change at {}, which is skipped or comes twice",
                        time.strftime("%F %R")
                    ))
                    .with_hint("give the offset that you mean, as in `2027-10-31T02:30:00+01:00`")
                );
                instant.compatible()
            }
        };
        let down = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Floor);
        instant.and_then(|instant| instant.round(down)).context(UserError::new("that time is out of range"))
    }
}

/// The value of `--repeat`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rhythm {
    pub every: Period,
    pub weekdays: Vec<Weekday>,
}

impl FromStr for Rhythm {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let weekday = |word: &str| {
            let is_meant = |day: &Weekday| word.len() >= 2 && format!("{day:?}").to_lowercase().starts_with(word);
            Weekday::ALL.into_iter().find(is_meant).ok_or("write daily, weekdays, weekly, or days as in `mon,wed`")
        };
        let (every, mut weekdays) = match text.trim().to_lowercase().as_str() {
            "daily" => (Period::Day, Vec::new()),
            "weekly" => (Period::Week, Vec::new()),
            "weekdays" => (Period::Week, Weekday::ALL[..5].to_vec()),
            days => (Period::Week, days.split(',').map(str::trim).map(weekday).collect::<Result<_, _>>()?),
        };
        weekdays.sort_unstable();
        weekdays.dedup();
        Ok(Self { every, weekdays })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str) -> Option<String> {
        let zone = roadstead_api::reservation::time_zone("Europe/Stockholm").unwrap();
        let now = "2027-01-01T12:00:00.7Z".parse().unwrap();
        Some(text.parse::<When>().ok()?.resolve(now, &zone).ok()?.to_string())
    }

    #[test]
    fn a_time_is_exact_local_or_relative() {
        for (text, instant) in [
            ("2027-01-05T09:00:00-05:00", "2027-01-05T14:00:00Z"),
            ("2027-01-05 09:00Z", "2027-01-05T09:00:00Z"),
            ("2027-01-05 09:00", "2027-01-05T08:00:00Z"),
            ("2027-07-05T09:00", "2027-07-05T07:00:00Z"),
            ("2027-07-05", "2027-07-04T22:00:00Z"),
            ("1969-12-31T23:59:59.9", "1969-12-31T22:59:59Z"),
            ("+1h30m", "2027-01-01T13:30:00Z"),
            ("now", "2027-01-01T12:00:00Z"),
        ] {
            assert_eq!(resolve(text).as_deref(), Some(instant), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_be_misread_is_refused() {
        let clock_changes = ["2027-03-28 02:30", "2027-10-31 02:30"];
        for text in ["", "10m", "01/05/2027 09:00", "2027-02-30 09:00", "2027-01-05T09:00[Asia/Tokyo]"] {
            assert_eq!(resolve(text), None, "{text}");
        }
        assert_eq!(clock_changes.map(resolve), [None, None]);
    }

    #[test]
    fn days_are_named_in_full_or_in_short() {
        let rhythm: Rhythm = "Wed, monday,tues,we".parse().unwrap();
        assert_eq!(rhythm.weekdays, [Weekday::Monday, Weekday::Tuesday, Weekday::Wednesday]);
        for text in ["", "t", "mon,", "mon-fri", "monthly"] {
            assert!(text.parse::<Rhythm>().is_err(), "{text}");
        }
    }
}
