//! The answers of the live API and the simulator, as people read them. Pure: the time is an argument.

mod booking;
mod calendar;
mod chart;
mod fairness;
mod fleet;
mod icalendar;
mod jobs;
mod simulation;
mod sweep;
pub mod usage;
mod why;

use jiff::{Timestamp, Zoned};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::{Quantities, Quantity};
use roadstead_planner::quantity;

pub use self::booking::booking;
pub use self::calendar::CalendarView;
pub use self::chart::chart;
pub use self::fairness::{unqueued, users};
pub use self::fleet::{clusters, quotas};
pub use self::icalendar::icalendar;
pub use self::jobs::{JobColumns, progress};
pub use self::simulation::Simulation;
pub use self::why::{last_words, why};
use crate::output::Table;

/// Fills a cell that has no value, so that columns can still be cut at spaces.
const NONE: &str = "-";

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or_else(|| NONE.to_owned(), |value| value.to_string())
}

/// A line for each label that has a value.
fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let mut table = Table::default();
    for (label, value) in facts {
        if let Some(value) = value {
            table.row([label, &value]);
        }
    }
    table.take()
}

/// `1 pod`, `2 pods`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// The time from `start` to `end`.
fn elapsed(start: &Time, end: Timestamp) -> String {
    length(end.as_second() - start.0.as_second())
}

/// A length of time, in its two largest units.
pub fn length(seconds: i64) -> String {
    let seconds = seconds.max(0);
    let units = [(seconds / 86_400, 'd'), (seconds / 3_600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let largest = units.into_iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    let text: String = largest.map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// `Tue 5 Jan 2027 09:00 CET`.
pub fn moment(time: &Zoned) -> String {
    time.strftime(if time.second() == 0 { "%a %-d %b %Y %R %Z" } else { "%a %-d %b %Y %T %Z" }).to_string()
}

/// A quantity that can be taken in at a glance: a long count of bytes is rounded to a tenth of its unit.
fn amount(resource: &str, exact: &Quantity) -> String {
    let is_bytes = resource == "memory" || resource.ends_with("storage") || resource.starts_with("hugepages-");
    let is_long = exact.as_str().bytes().filter(u8::is_ascii_digit).count() > 3;
    let Some(bytes) = quantity::parse(resource, exact.as_str()).ok().filter(|_| is_bytes && is_long) else {
        return exact.to_string();
    };
    let units = [(50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => {
            let tenths = (u128::from(bytes) * 10 + (1 << (shift - 1))) >> shift;
            format!("{}.{}{unit}", tenths / 10, tenths % 10)
        }
        None => exact.to_string(),
    }
}

/// `cpu=2,memory=4Gi`, with the given separators.
fn amounts(quantities: &Quantities, within: &str, between: &str) -> Option<String> {
    let pairs = quantities.iter().map(|(resource, exact)| format!("{resource}{within}{}", amount(resource, exact)));
    Some(pairs.collect::<Vec<_>>().join(between)).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time in the fixtures of this module's children.
    pub fn noon() -> Timestamp {
        "2030-01-01T12:00:00Z".parse().unwrap()
    }

    /// The same instant, an hour east.
    pub fn local_noon() -> Zoned {
        noon().to_zoned(roadstead_api::reservation::time_zone("Europe/Stockholm").unwrap())
    }

    pub fn fixture<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
        serde_saphyr::from_str(yaml).unwrap()
    }

    #[test]
    fn elapsed_time_has_two_units_at_most() {
        for (seconds, text) in [(-5, "0s"), (59, "59s"), (61, "1m1s"), (3_601, "1h"), (90_061, "1d1h")] {
            let start = Time(Timestamp::from_second(noon().as_second() - seconds).unwrap());
            assert_eq!(elapsed(&start, noon()), text);
        }
    }

    #[test]
    fn only_long_counts_of_bytes_are_rounded() {
        for (resource, exact, shown) in [
            ("memory", "512Mi", "512Mi"),
            ("memory", "16331396Ki", "15.6Gi"),
            ("memory", "1000", "1000"),
            ("memory", "9223372036854775807", "8192.0Pi"),
            ("cpu", "12500m", "12500m"),
            ("memory", "1234 bytes", "1234 bytes"),
        ] {
            assert_eq!(amount(resource, &exact.into()), shown);
        }
    }
}
