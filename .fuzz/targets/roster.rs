//! A roster lists each learner once, with what an account can hold, and reads the same however it was saved.

#![no_main]

use std::collections::BTreeSet;

use roadstead_labs_content::roster::{self, Learner};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = |bytes: &[u8]| roster::parse(bytes).map(|it| (it.learners, it.warnings)).map_err(|it| it.to_string());
    let roster = read(bytes);

    let mut seen = BTreeSet::new();
    for Learner { email, password, .. } in roster.iter().flat_map(|(learners, _)| learners) {
        assert!(seen.insert(email.to_lowercase()));
        assert!((1..=254).contains(&email.len()) && !email.contains(|it: char| it.is_whitespace() || it.is_control()));
        assert!(password.iter().all(|it| (1..=72).contains(&it.len()) && !it.contains(char::is_control)));
    }
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains(['\r', '\u{feff}'])) {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(&Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes))), roster);
    }
});
