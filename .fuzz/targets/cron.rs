//! An expression fires later than it is asked, at a time that it names, whenever before that it is asked.

#![no_main]

mod clock;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use roadstead_cron::{Calendar, Dialect, LONGEST_EXPRESSION};

libfuzzer_sys::fuzz_target!(|input: (clock::Reading, &str)| {
    let (clock::Reading { zone, time: after }, expression) = input;
    let zone = roadstead_cron::zone(zone).unwrap();
    let parse = |expression: &str, dialect| Calendar::parse(expression, dialect, zone.clone());

    let saved = format!("\u{feff}{expression}\r\n");
    if saved.len() <= LONGEST_EXPRESSION {
        assert_eq!(parse(&saved, Dialect::Native), parse(expression, Dialect::Native));
    }
    for dialect in [Dialect::Native, Dialect::Legacy] {
        let Ok(calendar) = parse(expression, dialect) else { continue };
        // Mistakes are likeliest where the clock changes.
        let change = calendar.zone().following(after).next();
        let before_change = change.and_then(|it| it.timestamp().checked_sub(SignedDuration::from_mins(1)).ok());
        for mut asked in [after].into_iter().chain(before_change) {
            for next in calendar.times_after(asked).take(2) {
                assert!(asked < next);
                for later in [asked + asked.duration_until(next) / 2, next - SignedDuration::from_nanos(1)] {
                    assert_eq!(calendar.next_after(later), Some(next), "{dialect:?}, after {asked} and {later}");
                }
                // The native dialect fires later than it says where the clock skips a time.
                if dialect == Dialect::Legacy {
                    check_clock(expression, next, calendar.zone());
                }
                asked = next;
            }
        }
    }
});

fn check_clock(expression: &str, time: Timestamp, zone: &TimeZone) {
    let clock = zone.to_datetime(time);
    let fields = Vec::from_iter(expression.split_whitespace());
    let [.., minutes, hours, days, months, weekdays] = fields[..] else { panic!("it has too few fields") };
    let weekday = clock.weekday().to_sunday_zero_offset();
    let matches = clock.second() == 0
        && may_name(minutes, 0, clock.minute())
        && may_name(hours, 0, clock.hour())
        && may_name(months, 1, clock.month())
        && (may_name(days, 1, clock.day()) || may_name(weekdays, 0, weekday));
    assert!(matches, "it fires at {clock}");
}

/// Whether a field that counts from `least` has `value`. What is not written in plain numbers may have any.
fn may_name(field: &str, least: u64, value: i8) -> bool {
    let value = u64::from(value.unsigned_abs());
    let has = |item: &str| {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => (first.parse().ok()?, last.parse().ok()?),
            None if range == "*" => (least, u64::MAX),
            None if range == item => (range.parse().ok()?, range.parse().ok()?),
            None => (range.parse().ok()?, u64::MAX),
        };
        Some((first..=last).contains(&value) && (value - first).is_multiple_of(step.parse().ok()?))
    };
    field.split(',').any(|item| has(item).unwrap_or(true))
}
