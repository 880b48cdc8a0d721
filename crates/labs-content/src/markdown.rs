//! The fenced blocks of a step, as HobbyFarm's UI understands them.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::text::Lines;

/// The tags that mean more than a language.
pub const TAGS: &[&str] = &["ctr", "file", "verifyTask", "note", "hidden", "glossary", "quiz", "mermaid"];

/// In an HTML comment, it leaves the next block out of a test.
const SKIP: &str = "lab test: skip";
/// Each level reads its text again, so the depth bounds the work.
const DEEPEST: usize = 8;

/// One fenced block.
#[derive(Debug)]
pub struct Block {
    /// How many lines come before its opening fence.
    pub line: usize,
    /// What follows that fence.
    pub info: String,
    /// What is between the fences, without its last newline.
    pub body: String,
    /// The opening fence.
    pub fence: String,
    pub is_closed: bool,
    pub is_skipped: bool,
}

/// What a block is for. A part that is not given is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    Run {
        machine: &'a str,
        clicks: &'a str,
    },
    File {
        path: &'a str,
        machine: &'a str,
    },
    Verify {
        machine: &'a str,
        task: &'a str,
    },
    Note {
        sort: &'a str,
    },
    Quiz {
        numbers: [&'a str; 2],
        shuffle: &'a str,
    },
    /// A `hidden` or `glossary` block.
    Folded,
    Code {
        language: &'a str,
    },
}

impl Block {
    pub fn kind(&self) -> Kind<'_> {
        let mut parts = self.info.split(':');
        match std::array::from_fn(|_| parts.next().unwrap_or_default()) {
            ["ctr", machine, clicks, _, _] => Kind::Run { machine, clicks },
            ["file", _, path, machine, _] => Kind::File { path, machine },
            ["verifyTask", machine, task, ..] => Kind::Verify { machine, task },
            ["note", sort, ..] => Kind::Note { sort },
            ["quiz", _, attempts, count, shuffle] => Kind::Quiz { numbers: [attempts, count], shuffle },
            ["hidden" | "glossary", ..] => Kind::Folded,
            [language, ..] => Kind::Code { language },
        }
    }
}

impl<'a> Kind<'a> {
    /// The machine that it acts on, if it is of a kind that does.
    pub fn machine(self) -> Option<&'a str> {
        match self {
            Self::Run { machine, .. } | Self::File { machine, .. } | Self::Verify { machine, .. } => Some(machine),
            _ => None,
        }
    }
}

/// The blocks of `text` in order, with those that are inside others.
pub fn blocks(text: &str) -> Vec<Block> {
    blocks_within(text, DEEPEST)
}

fn blocks_within(text: &str, depth: usize) -> Vec<Block> {
    let (lines, mut found, mut is_skipped) = (Lines::of(text), Vec::new(), false);
    let mut events = Parser::new(text).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let info = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => info.trim().to_owned(),
            Event::Html(html) | Event::InlineHtml(html) => {
                is_skipped |= html.contains(SKIP);
                continue;
            }
            _ => continue,
        };
        let opening = text.get(range.clone()).and_then(|source| source.lines().next()).unwrap_or_default();
        let mark = if opening.trim_start().starts_with('~') { '~' } else { '`' };
        let (mut body, mut body_end) = (String::new(), range.start + opening.len());
        while let Some((Event::Text(part), range)) = events.next() {
            body += &part;
            body_end = body_end.max(range.end);
        }
        let block = Block {
            line: lines.before(range.start),
            info,
            body: body.strip_suffix('\n').unwrap_or(&body).to_owned(),
            fence: opening.trim_start().chars().take_while(|it| *it == mark).collect(),
            is_closed: text.get(body_end..range.end).is_some_and(|rest| rest.contains(mark)),
            is_skipped: std::mem::take(&mut is_skipped),
        };
        let inner = if depth > 0 { inside(&block, depth - 1) } else { Vec::new() };
        found.push(block);
        found.extend(inner);
    }
    found
}

fn inside(outer: &Block, depth: usize) -> Vec<Block> {
    let mut blocks = match outer.kind() {
        Kind::Note { .. } | Kind::Folded => blocks_within(&outer.body, depth),
        // In plain text, a lone row of tildes is only that.
        Kind::Code { language: "" } => {
            blocks_within(&outer.body, depth).into_iter().filter(|it| it.is_closed && it.fence.contains('~')).collect()
        }
        _ => Vec::new(),
    };
    for block in &mut blocks {
        block.line += outer.line + 1;
        block.is_skipped |= outer.is_skipped;
    }
    blocks
}
