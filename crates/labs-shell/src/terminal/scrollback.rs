//! The end of a terminal's output.

use std::collections::VecDeque;

pub struct Scrollback {
    bytes: VecDeque<u8>,
    limit: usize,
    has_overflowed: bool,
}

impl Scrollback {
    pub fn new(limit: usize) -> Self {
        Self { bytes: VecDeque::new(), limit, has_overflowed: false }
    }

    pub fn push(&mut self, text: &str) {
        self.has_overflowed |= self.bytes.len() + text.len() > self.limit;
        let kept = &text.as_bytes()[text.len().saturating_sub(self.limit)..];
        self.bytes.drain(..(self.bytes.len() + kept.len()).saturating_sub(self.limit));
        // Left to itself, the queue could double to well past the limit.
        let capacity = (self.bytes.len() + kept.len()).next_power_of_two().min(self.limit);
        self.bytes.reserve_exact(capacity - self.bytes.len());
        self.bytes.extend(kept);
    }

    /// What is kept. If the start is lost this begins with a line, so as not to begin inside an escape sequence.
    pub fn text(&mut self) -> String {
        let bytes = &*self.bytes.make_contiguous();
        let line = || bytes.iter().position(|byte| *byte == b'\n').map(|end| end + 1).filter(|at| *at < bytes.len());
        let character = || bytes.iter().position(|byte| byte & 0xc0 != 0x80).unwrap_or(bytes.len());
        let start = if self.has_overflowed { line().unwrap_or_else(character) } else { 0 };
        String::from_utf8_lossy(&bytes[start..]).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::terminal::frames::tests::seeded;

    #[test]
    fn a_replay_starts_at_a_line_or_else_at_a_character() {
        let table =
            [("one\ntwo", "one\ntwo"), ("one\ntwo\nsix", "two\nsix"), ("ééééé!", "ééé!"), ("123456789\n", "3456789\n")];
        for (output, replayed) in table {
            let mut scrollback = Scrollback::new(8);
            scrollback.push(output);
            assert_eq!(scrollback.text(), replayed);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_keeps_a_bounded_end_of_the_output(pieces in prop::collection::vec("[aé🚢\n]{0,20}", 0..9), limit in 0..60_usize) {
            let (mut scrollback, all) = (Scrollback::new(limit), pieces.concat());
            pieces.iter().for_each(|piece| scrollback.push(piece));
            let text = scrollback.text();
            prop_assert!(all.ends_with(&text) && scrollback.bytes.capacity() <= limit);
            prop_assert!(all.len() > limit || text == all);
        }
    }
}
