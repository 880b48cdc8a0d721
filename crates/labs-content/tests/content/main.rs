//! Folders, rosters and reports, through the crate's public face.

mod folders;
mod lint;
mod play;
mod progress;
mod rosters;

use roadstead_labs_content::folder::{Files, Folder};

fn files(files: &[(&str, &str)]) -> Files {
    files.iter().map(|(name, text)| (name.into(), text.as_bytes().to_vec())).collect()
}

/// What `files` hold, which has no errors.
#[track_caller]
fn sound(files: &Files) -> Folder {
    let linted = roadstead_labs_content::lint(files);
    assert_eq!(linted.errors(), 0, "{:#?}", linted.findings);
    linted.folder.expect("only an error leaves no folder")
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
