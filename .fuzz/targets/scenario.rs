//! A folder's findings point into its files. It reads the same however it was saved, and reads back once exported.
//!
//! The input is `scenario.yml` and then the steps, with a form feed between one file and the next.

#![no_main]

use std::path::PathBuf;

use roadstead_labs_content::folder::{self, Files};
use roadstead_labs_content::{Linted, lint};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let steps = (1..=12).map(|number| format!("content/{number}.md"));
    let names = ["scenario.yml".to_owned()].into_iter().chain(steps).map(PathBuf::from);
    let files: Files = names.zip(bytes.split(|byte| *byte == b'\x0c').map(Vec::from)).collect();
    let spec_of = |linted: &Linted| linted.folder.as_ref().map(|folder| folder.spec("name"));
    let linted = lint(&files);
    let spec = spec_of(&linted);

    assert!(spec.is_some() || linted.errors() > 0);
    for finding in &linted.findings {
        let ends = files[&finding.place.file].iter().filter(|byte| b"\r\n".contains(byte)).count();
        // What is missing at the end of a file may be reported on the line after its last.
        assert!(finding.place.line <= ends + 2, "{finding}");
    }
    if let Some(saved) = files.iter().map(|(name, bytes)| Some((name.clone(), as_notepad_saves(bytes)?))).collect() {
        let again = lint(&saved);
        assert_eq!((&spec_of(&again), again.findings), (&spec, linted.findings));
    }
    if let Some(spec) = spec {
        let exported = lint(&folder::render(&spec).unwrap());
        assert_eq!(spec_of(&exported), Some(spec), "{:?}", exported.findings);
    }
});

/// With a byte-order mark and CRLF, if it is text that has neither.
fn as_notepad_saves(bytes: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains(['\r', '\u{feff}']))?;
    Some(format!("\u{feff}{}", text.replace('\n', "\r\n")).into())
}
