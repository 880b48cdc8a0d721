//! A time that is stored as HobbyFarm stores it reads back, to the second.

#![no_main]

#[path = "../../crates/api/src/hobbyfarm/time.rs"]
mod time;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(instant) = time::parse(text) else { return };
    let stored = time::parse(&time::format(instant)).unwrap();
    assert_eq!(stored.as_nanosecond(), instant.as_nanosecond().div_euclid(1_000_000_000) * 1_000_000_000);
});
