//! From a file's bytes to its text. PowerShell saves UTF-16, and Notepad may put a byte-order mark before UTF-8.

use crate::error::UserError;

/// The text of a file, with no byte-order mark and with `\n` for every line ending.
pub fn text(bytes: &[u8]) -> Result<String, UserError> {
    // A manifest starts with an ASCII character, so a zero byte gives away UTF-16 that has no mark.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    };
    let text = text.map_err(|problem| UserError::new(problem).with_hint("save the file as UTF-8"))?;
    // Files joined with `cat` keep each one's mark.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

fn utf8(bytes: &[u8]) -> Result<String, String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count() + 1;
        format!("line {line} is not UTF-8 text")
    })
}

fn utf16(bytes: &[u8], order: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(order)).collect();
    let text = text.ok().filter(|text| odd.is_empty() && !text.contains('\0'));
    text.ok_or_else(|| "it starts like UTF-16 text, but does not go on as such".to_owned())
}
