//! Between a socket's frames and a terminal's bytes.

use bytes::Bytes;

use crate::machines::{Input, Size};

/// How xterm.js starts its answers to two queries, which HobbyFarm keeps from the shell.
const ANSWERS: [&[u8]; 2] = [b"\x1b[>0;", b"\x1bP0+r"];

/// What a frame asks for. An empty one is a keepalive. Only a whole frame is a resize, so pasted text is never
/// taken for one.
pub fn input(frame: Bytes) -> Option<Input> {
    if frame.is_empty() || ANSWERS.iter().any(|answer| frame.starts_with(answer)) {
        return None;
    }
    match resize(&frame) {
        // A hidden terminal measures as nothing, or as `NaN`.
        Some((rows, columns)) => Some(Input::Resize(Size { rows: length(rows)?, columns: length(columns)? })),
        None => Some(Input::Data(frame)),
    }
}

fn resize(frame: &[u8]) -> Option<(&str, &str)> {
    let (rows, columns) = str::from_utf8(frame.strip_prefix(b"\x1b[8;")?.strip_suffix(b"t")?).ok()?.split_once(';')?;
    let is_number = |text: &str| text == "NaN" || (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()));
    (is_number(rows) && is_number(columns)).then_some((rows, columns))
}

fn length(digits: &str) -> Option<u16> {
    digits.parse().ok().filter(|length| *length > 0)
}

/// Turns output into text, however it is cut into pieces. Bytes that are not UTF-8 become U+FFFD.
#[derive(Default)]
pub struct Decoder {
    /// The start of a character whose end is still to come: three bytes at most.
    partial: Vec<u8>,
}

impl Decoder {
    pub fn decode(&mut self, piece: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(piece);
        let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
            self.partial = bytes.split_off(bytes.len() - last.len());
        }
        String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    /// What is left when the output ends.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.partial)).into_owned()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
    }

    #[test]
    fn a_frame_is_judged_whole() {
        let read = |frame: &'static str| input(frame.into());
        assert_eq!(read("\x1b[8;24;132t"), Some(Input::Resize(Size { rows: 24, columns: 132 })));
        for dropped in ["", "\x1b[>0;276;0c", "\x1bP0+r\x1b\\", "\x1b[8;0;80t", "\x1b[8;NaN;NaNt", "\x1b[8;1;70000t"] {
            assert_eq!(read(dropped), None, "{dropped:?}");
        }
        let typed = [
            "t",
            "ls\n",
            "a\x1b[8;24;80t",
            "\x1b[8;24;80t\n",
            "\x1b[8;24;80tcat",
            "\x1b[8;24t",
            "\x1b[8;+1;1t",
            "a\x1b[>0;",
        ];
        for frame in typed {
            assert_eq!(read(frame), Some(Input::Data(frame.into())), "{frame:?}");
        }
    }

    #[test]
    fn only_the_start_of_a_character_waits() {
        let table: [(&[&[u8]], &[&str]); 4] = [
            (&[b"a\xc3", b"\xa9b"], &["a", "éb"]),
            (&[b"\xf0", b"\x9f\x9a", b"\xa2"], &["", "", "🚢"]),
            (&[b"a\xff", b"\x80"], &["a\u{fffd}", "\u{fffd}"]),
            (&[b"\xe2\x82", b"a"], &["", "\u{fffd}a"]),
        ];
        for (pieces, expected) in table {
            let mut decoder = Decoder::default();
            assert_eq!(Vec::from_iter(pieces.iter().map(|piece| decoder.decode(piece))), expected);
        }
    }

    fn output() -> impl Strategy<Value = Vec<u8>> {
        let atom =
            prop_oneof![any::<char>().prop_map(|it| it.to_string().into_bytes()), any::<u8>().prop_map(|it| vec![it])];
        prop::collection::vec(atom, 0..40).prop_map(|atoms| atoms.concat())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_text_does_not_depend_on_the_cuts(output in output(), length in 1..9_usize) {
            let mut decoder = Decoder::default();
            let text: String = output.chunks(length).map(|piece| decoder.decode(piece)).collect();
            prop_assert_eq!(text + &decoder.finish(), String::from_utf8_lossy(&output));
        }

        #[test]
        fn a_resize_inside_a_paste_is_typed(before in "[ -~]{0,3}", after in "[ -~]{0,3}", rows in 1_u16.., columns in 1_u16..) {
            let frame = Bytes::from(format!("{before}\x1b[8;{rows};{columns}t{after}"));
            let is_alone = before.is_empty() && after.is_empty();
            let expected = if is_alone { Input::Resize(Size { rows, columns }) } else { Input::Data(frame.clone()) };
            prop_assert_eq!(input(frame), Some(expected));
        }
    }
}
