//! A step's file: TOML between two lines of `+++`, and then Markdown.
//!
//! hfcli takes everything from the first `+++` to the last for front matter, and so loses the text above a diff. Here
//! it is front matter only at the top, and ends at the next such line.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use crate::finding::unknown;
use crate::text::{self, Lines};
use crate::{Finding, Place};

const FENCE: &str = "+++";
const KEYS: &[&str] = &["title", "weight", "quiz", "verbatim"];
const DEFAULT_WEIGHT: i64 = 1000;

/// One step.
#[derive(Clone, Debug)]
pub struct Page {
    /// The title.
    pub title: String,
    /// Where it comes among the steps.
    pub weight: i64,
    /// The name of a Quiz to show with it.
    pub quiz: String,
    /// The Markdown.
    pub content: String,
    /// Where the first line of that is.
    pub start: Place,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FrontMatter {
    title: Option<String>,
    weight: Option<i64>,
    quiz: String,
    /// Keeps the outer blank lines and the carriage returns of the content.
    verbatim: bool,
}

impl Page {
    pub(super) fn parse(file: &Path, saved: &str, findings: &mut Vec<Finding>) -> Option<Self> {
        let text = text::with_newlines(saved);
        let lines = Lines::of(&text);
        let at = |offset| Place::new(file, lines.before(offset) + 1);
        let (front, body_offset) =
            front_matter(&text, at, findings).map_err(|error| findings.push(error)).ok()?.unwrap_or_default();
        let (start, body) = (at(body_offset), &text[body_offset..]);
        let (start, content) = if front.verbatim {
            // If the front matter's line ends were changed on the way here, then so were the content's.
            (start, saved.strip_prefix(&text[..body_offset]).unwrap_or(body))
        } else {
            let (above, content) = without_blank_lines(body);
            (start.down(above), content)
        };
        Some(Self {
            title: front.title.unwrap_or_else(|| file.file_name().unwrap_or_default().to_string_lossy().into_owned()),
            weight: front.weight.unwrap_or(DEFAULT_WEIGHT),
            quiz: front.quiz,
            content: content.to_owned(),
            start,
        })
    }
}

/// How many blank lines `text` begins with, and what is between those and the ones that it ends with.
fn without_blank_lines(text: &str) -> (usize, &str) {
    let used = text.trim_end().len();
    let text = &text[..text[used..].find('\n').map_or(text.len(), |rest| used + rest)];
    let above = text.split_inclusive('\n').take_while(|line| line.trim().is_empty());
    let (lines, bytes) = above.fold((0, 0), |(lines, bytes), line| (lines + 1, bytes + line.len()));
    (lines, &text[bytes..])
}

/// The front matter if there is any, and the offset of what follows it.
fn front_matter(
    text: &str,
    at: impl Fn(usize) -> Place,
    findings: &mut Vec<Finding>,
) -> Result<Option<(FrontMatter, usize)>, Finding> {
    let mut lines = text.split_inclusive('\n').scan(0, |end, line| {
        let start = std::mem::replace(end, *end + line.len());
        Some((start..*end, line.trim()))
    });
    let Some((opening, FENCE)) = lines.find(|(_, line)| !line.is_empty()) else {
        if text.starts_with("---\n") && text.lines().take(5).any(|line| line.starts_with("title:")) {
            findings.push(at(0).warning("this is shown as text: front matter is TOML, between lines of `+++`"));
        } else if let Some(offset) = text.find("\n+++\ntitle").or_else(|| text.find("\n+++\nweight")) {
            findings.push(at(offset + 1).warning("this is shown as text: front matter comes first in the file"));
        }
        return Ok(None);
    };
    let unclosed = || at(opening.start).error("the front matter has no closing `+++`");
    let (closing, _) = lines.find(|(_, line)| *line == FENCE).ok_or_else(unclosed)?;
    let toml = &text[opening.end..closing.start];
    let bad = |error: toml::de::Error| {
        let hint = if toml.contains(['“', '”', '‘', '’']) { "; TOML needs straight quotes" } else { "" };
        at(opening.end + error.span().map_or(0, |span| span.start))
            .error(format!("bad TOML: {}{hint}", error.message()))
    };
    let mut keys: BTreeMap<Spanned<String>, IgnoredAny> = toml::from_str(toml).map_err(bad)?;
    keys.retain(|key, _| !KEYS.contains(&key.get_ref().as_str()));
    findings
        .extend(keys.keys().map(|key| at(opening.end + key.span().start).warning(unknown("key", key.get_ref(), KEYS))));
    Ok(Some((toml::from_str(toml).map_err(bad)?, closing.end)))
}

pub(super) fn render(title: &str, weight: usize, quiz: &str, content: &str) -> String {
    let quiz = if quiz.is_empty() { String::new() } else { format!("quiz = {}\n", one_line(quiz)) };
    let front = format!("{FENCE}\ntitle = {}\nweight = {weight}\n{quiz}", one_line(title));
    if without_blank_lines(content).1 == content && !content.contains('\r') {
        format!("{front}{FENCE}\n\n{content}\n")
    } else {
        format!("{front}verbatim = true\n{FENCE}\n{content}")
    }
}

/// A TOML string that no line of `+++` can be part of. JSON's escapes are TOML's, which also wants one for DEL.
fn one_line(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', r"\u007f")
}
