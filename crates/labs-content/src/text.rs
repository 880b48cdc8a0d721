//! From a file's bytes to its text, and from offsets in that to lines.

/// The text of a file in UTF-8, or in UTF-16 with its mark. The error is the first line that is neither.
pub fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 with no mark is valid UTF-8, but for the zeros.
    if text.lines().next().is_some_and(|line| line.contains('\0')) {
        return Err(1);
    }
    if is_malformed {
        return Err(1 + text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0));
    }
    Ok(text.into_owned())
}

/// `text` with `\n` for every line ending.
pub fn with_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Where the lines of a text end.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    /// How many lines end before `offset`.
    pub fn before(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset)
    }
}
