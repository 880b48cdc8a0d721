//! A duration is the sum of its terms, and once written it reads back, here and in jiff.

#![no_main]

#[path = "../../crates/api/src/duration.rs"]
mod duration;

use jiff::SignedDuration;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(length) = duration::parse(text) else { return };
    let written = duration::format(length);
    assert_eq!(duration::parse(&written), Ok(length));
    assert_eq!(written.parse::<SignedDuration>().unwrap().unsigned_abs(), length);

    if !length.is_zero() {
        match duration::parse(&format!("{text}{written}")) {
            Err(duration::DurationError::TooLong(_)) => assert!(length.as_nanos() * 2 > i64::MAX as u128),
            twice => assert_eq!(twice, Ok(length * 2)),
        }
    }
});
