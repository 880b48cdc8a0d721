//! Where text goes: data to stdout, and everything else to stderr. Neither panics when its reader has left.

mod table;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write as _};

use anyhow::Context as _;
use serde::Serialize;

pub use self::table::Table;

/// Nothing reads stdout any more.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

/// A form of output for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DataFormat {
    Json,
    Yaml,
}

impl DataFormat {
    /// `data` as one document, ending in a newline.
    pub fn render(self, data: &impl Serialize) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(data)? + "\n",
            Self::Yaml => format!("---\n{}", serde_saphyr::to_string(data)?),
        })
    }
}

/// A form of output for a list of objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ListFormat {
    Wide,
    Name,
    Json,
    Yaml,
}

impl ListFormat {
    /// The same format, if it is one for programs.
    pub fn data(self) -> Option<DataFormat> {
        match self {
            Self::Json => Some(DataFormat::Json),
            Self::Yaml => Some(DataFormat::Yaml),
            Self::Wide | Self::Name => None,
        }
    }
}

/// Writes data to stdout at once. Fails with [`ClosedPipe`] if its reader has left.
pub fn print(data: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(data.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes to stdout a record of something that was done. The rest of the work goes on even if nobody reads it.
pub fn confirm(data: impl AsRef<[u8]>) -> anyhow::Result<()> {
    print(data).or_else(|error| if error.is::<ClosedPipe>() { Ok(()) } else { Err(error) })
}

/// Writes a line to stderr.
pub fn note(message: impl Display) {
    // If stderr is gone too, there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{message}");
}

/// Writes a warning to stderr.
pub fn warn(message: impl Display) {
    note(format_args!("warning: {}", printable(&message.to_string())));
}

/// Escapes what would move the cursor, recolour or reorder a terminal's text. Other people wrote much of what we show.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |character: char| {
        if is_unsafe(character) { character.escape_default().to_string() } else { character.to_string() }
    };
    text.chars().map(escape).collect::<String>().into()
}

/// A path as one word of a POSIX shell.
#[cfg(feature = "sandbox")]
pub fn shell_word(path: &std::path::Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
