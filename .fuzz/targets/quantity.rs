//! A quantity is the same amount in every unit, is what floating point makes of it, and reads back once written.

#![no_main]

#[path = "../../crates/planner/src/quantity.rs"]
mod quantity;

use quantity::QuantityProblem::TooLarge;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [millis, units, _] = ["cpu", "memory", "pods"].map(|resource| {
        let amount = quantity::parse(resource, text).map_err(|error| error.problem)?;
        assert_eq!(quantity::parse(resource, &quantity::format(resource, amount)), Ok(amount));
        Ok(amount)
    });
    match (millis, units) {
        (Err(TooLarge), Ok(units)) => assert!(units > i64::MAX as u64 / 1000),
        _ => assert_eq!(millis.map(|millis| millis.div_ceil(1000)), units),
    }
    match (units, text.parse::<f64>()) {
        (Ok(units), Ok(float)) => assert!((units as f64 - float).abs() <= 1.0 + float * f64::EPSILON),
        (Err(TooLarge), Ok(float)) => assert!(float >= i64::MAX as f64),
        _ => {}
    }
});
