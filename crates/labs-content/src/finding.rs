//! What is wrong with a folder, and where.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// The file, from the scenario's folder.
    #[serde(serialize_with = "lossy")]
    pub file: PathBuf,
    /// From 1. What concerns a whole file is on its first line.
    pub line: usize,
}

impl Place {
    pub(crate) fn new(file: impl Into<PathBuf>, line: usize) -> Self {
        Self { file: file.into(), line: line.max(1) }
    }

    /// The same place, for someone to whom the folder is at `folder`.
    pub fn under(&self, folder: &Path) -> Self {
        Self::new(folder.join(&self.file), self.line)
    }

    pub(crate) fn down(&self, lines: usize) -> Self {
        Self::new(&self.file, self.line + lines)
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Finding {
        Finding { place: self.clone(), severity: Severity::Error, message: message.into() }
    }

    pub(crate) fn warning(&self, message: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..self.error(message) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something will not work for a learner.
    Error,
    /// It works, though probably not as was meant.
    Warning,
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// Where.
    #[serde(flatten)]
    pub place: Place,
    /// How much it matters.
    pub severity: Severity,
    /// What, and how to mend it.
    pub message: String,
}

impl Finding {
    /// Whether it keeps the scenario from being applied.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// As compilers write it, which editors can follow.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.place, if self.is_error() { "error" } else { "warning" }, self.message)
    }
}

/// Someone's word in backticks, cut short if it is long.
pub(crate) fn quoted(word: &str) -> String {
    match word.char_indices().nth(60) {
        Some((end, _)) => format!("`{}...`", &word[..end]),
        None => format!("`{word}`"),
    }
}

/// The one of `known` that `word` looks like a slip for.
pub(crate) fn closest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let near = known.iter().filter(|it| it.len().abs_diff(word.len()) <= 3 && it.len() <= 64);
    let scored = near.map(|it| (strsim::osa_distance(&word, &it.to_lowercase()), *it));
    scored.filter(|(distance, it)| *distance <= (it.len() / 3).min(3)).min().map(|(_, it)| it)
}

/// Says that `word` is not one of the `known` things of its sort, and what might be meant.
pub(crate) fn unknown(sort: &str, word: &str, known: &[&str]) -> String {
    let help = match closest(word, known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("choose from {}", Vec::from_iter(known.iter().take(20).map(|it| quoted(it))).join(", ")),
    };
    format!("unknown {sort} {}; {help}", quoted(word))
}
