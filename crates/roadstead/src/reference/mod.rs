//! Keeps the manual true: writes its reference pages from the code, and checks what its other pages say.
//!
//! This is all tests. What takes a cluster, which is the manifests and the page of metrics, is in the e2e test `manual`.

mod claims;
mod cli;
mod kinds;
mod page;
mod shell;

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Opens every generated page.
const NOTICE: &str = "<!-- `make reference` writes this page from the code. -->";

/// Fails unless a generated file has `content`. With `UPDATE_GENERATED=1` it writes the file instead.
pub fn keep_current(path_from_repository_root: &str, content: &str) {
    let path = root().join(path_from_repository_root);
    if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        return fs::write(path, content).unwrap();
    }
    let stored = fs::read_to_string(path).unwrap_or_default();
    let line = 1 + stored.lines().zip(content.lines()).take_while(|(old, new)| old == new).count();
    assert!(stored == content, "`{path_from_repository_root}` is stale from line {line}; run `make reference`");
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// A Markdown table with a blank line before it, or nothing if there are no rows.
fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let cell = |text: String| Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|");
    let rows = Vec::from_iter(rows.into_iter().map(|row| format!("| {} |\n", row.map(cell).join(" | "))));
    if rows.is_empty() {
        return String::new();
    }
    format!("\n| {} |\n|{}\n{}", header.join(" | "), "---|".repeat(COLUMNS), rows.concat())
}

/// The words as code, with commas between them.
fn code_list(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("`{}`", word.as_ref()))).join(", ")
}

/// Joins sentences, whether or not each has its full stop.
fn sentences(parts: impl IntoIterator<Item = String>) -> String {
    let parts = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()));
    Vec::from_iter(parts.iter().map(|part| part.trim_end_matches('.'))).join(". ")
}
