//! A set of indexes reads back as it is shown and as it is stored, and is stored small.

#![no_main]

#[expect(dead_code, reason = "only reading and writing are fuzzed")]
#[path = "../../crates/api/src/sweep/indexes.rs"]
mod indexes;

use indexes::IndexSet;
use serde_json::{from_value, json};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let stored = from_value::<IndexSet>(json!(text)).ok();
    if let Ok(typed) = text.parse::<IndexSet>() {
        let firsts = text.split(',').filter_map(|part| part.split('-').next());
        assert!(firsts.map(|first| first.trim().parse().unwrap()).all(|first| typed.contains(first)));
        assert_eq!(Some(typed), stored);
    }
    let Some(set) = stored else { return };
    let (stored, shown) = (json!(set), json!(set.to_string()));
    assert!(stored.as_str().unwrap().len() < 17_000);
    for written in [stored, shown] {
        assert_eq!(from_value::<IndexSet>(written).unwrap(), set);
    }
});
