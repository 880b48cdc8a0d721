//! Expressions against tables, against robfig/cron's own answers, and against a search that tries every minute.

use std::collections::BTreeSet;
use std::io::Write as _;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use roadstead_cron::{Calendar, Dialect, Error, zone};
use serde_json::Value;

fn times(expression: &str, dialect: Dialect, zone: TimeZone, after: &str, count: usize) -> Result<Vec<String>, Error> {
    let after = after.parse().expect("the tables hold valid times");
    let calendar = Calendar::parse(expression, dialect, zone)?.counted_from(after);
    Ok(calendar.times_after(after).take(count).map(|time| time.to_string()).collect())
}

#[test]
fn native_expressions() {
    let cases: [(&str, &str, &str, &[&str]); 10] = [
        ("7 is Sunday", "0 0 * * 7", "2025-01-15T00:00", &["2025-01-19T00:00", "2025-01-26T00:00"]),
        ("a range ends on 7", "0 0 * * 6-7", "2025-01-15T00:00", &["2025-01-18T00:00", "2025-01-19T00:00"]),
        ("a step stops short of 7", "0 0 * * 5/2", "2025-01-15T00:00", &["2025-01-17T00:00", "2025-01-24T00:00"]),
        ("a saved line", "\u{feff} @daily\r\n", "2025-01-15T00:00", &["2025-01-16T00:00"]),
        (
            "a skipped time falls later",
            "TZ=America/New_York 30 2 * * *",
            "2025-03-08T12:00",
            &["2025-03-09T07:30", "2025-03-10T06:30"],
        ),
        ("even from after the change", "TZ=America/New_York 30 2 * * *", "2025-03-09T07:10", &["2025-03-09T07:30"]),
        (
            "and joins a time that it falls on",
            "TZ=America/New_York 30 2,3 * * *",
            "2025-03-09T00:00",
            &["2025-03-09T07:30", "2025-03-10T06:30"],
        ),
        (
            "a repeated time fires once",
            "TZ=America/New_York 30 1 * * *",
            "2025-11-01T12:00",
            &["2025-11-02T05:30", "2025-11-03T06:30"],
        ),
        ("even from its second pass", "TZ=America/New_York 45 1 * * *", "2025-11-02T06:10", &["2025-11-03T06:45"]),
        (
            "every hour means every real hour",
            "TZ=America/New_York @hourly",
            "2025-11-02T04:30",
            &["2025-11-02T05:00", "2025-11-02T06:00", "2025-11-02T07:00"],
        ),
    ];
    for (name, expression, after, expected) in cases {
        let found = times(expression, Dialect::Native, TimeZone::UTC, &format!("{after}Z"), expected.len());
        assert_eq!(found, Ok(expected.iter().map(|time| format!("{time}:00Z")).collect()), "{name}");
    }
}

#[test]
fn errors_name_the_cause() {
    for (expression, words) in [
        ("0 0 1 * * *", "five fields (minute, hour, day of month, month, day of week), not 6"),
        ("0 24 * * *", r#""24" in the hour field must be made of numbers from 0 to 23"#),
        ("0 0 * * monday", "from 0 to 7, or names such as `sun`"),
        ("0 22-2 * * *", "runs backwards"),
        ("*/0 * * * *", "needs one step above 0"),
        ("TZ=Mars/Olympus @daily", r#""Mars/Olympus" is not a time zone"#),
        ("@reboot", "is not a descriptor"),
        ("@every -5s", "is not an interval"),
        (&"1,".repeat(600), "at most 1024 bytes"),
    ] {
        let error = Calendar::parse(expression, Dialect::Native, TimeZone::UTC).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn every_case_of_robfig_cron() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/peer-data/schedules/cron-next.json");
    let Ok(table) = std::fs::read_to_string(path) else {
        return writeln!(std::io::stderr(), "skipped: there is no ../shared/peer-data/schedules").unwrap();
    };
    let table: Value = serde_json::from_str(&table).unwrap();
    let cases = table["cases"].as_array().unwrap();
    assert!(cases.len() > 100);
    for case in cases {
        let text = |field: &str| case[field].as_str();
        let (id, expression) = (text("id").unwrap(), text("expr").unwrap());
        let expected = case.get("wallClockNext").unwrap_or(&case["next"]);
        let [legacy, native] = [Dialect::Legacy, Dialect::Native].map(|dialect| {
            let zone = zone(text("defaultZone").unwrap_or("UTC")).unwrap();
            let after = text("after").unwrap_or("2025-01-01T00:00:00Z");
            times(expression, dialect, zone, after, case["count"].as_u64().unwrap_or(0) as usize).map(Value::from).ok()
        });
        assert_eq!(legacy.as_ref(), (text("pgo") == Some("valid")).then_some(expected), "{id}, legacy");
        // The native dialect differs on purpose in day 7, and where the clock changes.
        let changes_clock = id.contains("gap") || id.contains("fold");
        assert_eq!(native.is_some(), text("standard") == Some("valid") || id.starts_with("bad-dow"), "{id}, native");
        if text("standard") == Some("valid") && !changes_clock {
            assert_eq!(native.as_ref(), Some(expected), "{id}, native");
        }
    }
}

#[test]
fn the_search_agrees_with_trying_every_minute_around_changes_of_the_clock() {
    const MINUTE: SignedDuration = SignedDuration::from_mins(1);
    let zones = ["America/New_York", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia", "Antarctica/Troll"];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..100 {
        let zone = zone(random.choice(zones).unwrap()).unwrap();
        let change = zone.following("2011-01-01T00:00Z".parse().unwrap()).nth(random.usize(..12)).unwrap().timestamp();
        let (after, end) = (change + MINUTE * random.i32(-1500..90), change + MINUTE * 3000);
        let (hours, minutes) = ([random.i8(0..5), random.i8(0..24)], [random.i8(0..60), random.i8(0..60)]);
        let expression = format!("{},{} {},{} * * *", minutes[0], minutes[1], hours[0], hours[1]);
        let matches = |time: &jiff::civil::DateTime| hours.contains(&time.hour()) && minutes.contains(&time.minute());
        let every_minute = || (-4500..6000).map(|count| change + MINUTE * count);

        let shown = every_minute().filter(|time| matches(&zone.to_datetime(*time))).collect();
        let on_a_clock = every_minute().map(|time| TimeZone::UTC.to_datetime(time)).filter(matches);
        let once = on_a_clock.map(|time| zone.to_timestamp(time).unwrap()).collect();
        for (dialect, all) in [(Dialect::Legacy, shown), (Dialect::Native, once)] {
            let all: BTreeSet<Timestamp> = all;
            let calendar = Calendar::parse(&expression, dialect, zone.clone()).unwrap();
            let found = Vec::from_iter(calendar.times_after(after).take_while(|time| *time < end));
            let expected = Vec::from_iter(all.into_iter().filter(|time| after < *time && *time < end));
            assert_eq!(found, expected, "{expression} in {:?} after {after}, {dialect:?}", zone.iana_name());
        }
    }
}

#[test]
fn no_text_and_no_time_causes_a_panic() {
    let pieces =
        ["*", "?", "-", "/", ",", " ", " ", " * ", "0", "7", "59", "18446744073709551615", "TZ=", "@every ", "é"];
    let mut random = fastrand::Rng::with_seed(7);
    let mut texts = vec!["@every 2562047788015215h".to_owned(), "TZ=Europe/Berlin 0 0 30 2 *".to_owned()];
    texts.extend((0..5_000).map(|_| {
        let mut fields = ["*"; 5].map(str::to_owned);
        fields[random.usize(..5)] = (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect();
        fields.join(" ")
    }));
    let calendars = texts.iter().filter_map(|text| Calendar::parse(text, Dialect::Native, TimeZone::UTC).ok());
    let calendars = Vec::from_iter(calendars);
    assert!(calendars.len() > 20);
    for calendar in calendars {
        for after in [Timestamp::MIN, Timestamp::UNIX_EPOCH, Timestamp::MAX] {
            assert!(calendar.next_after(after).is_none_or(|next| next > after));
        }
    }
}
