//! The repository's Markdown files, read for what can be checked in them.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::root;

/// Where pages are looked for, beside the top folder.
const FOLDERS: [&str; 3] = ["deploy", "docs", "examples"];

/// One file.
pub struct Page {
    /// From the top of the repository.
    pub path: PathBuf,
    /// Each with the number of its first line.
    pub pieces: Vec<(usize, Piece)>,
    /// Those of its headings, as GitHub makes them.
    pub anchors: Vec<String>,
}

/// What is not plain prose.
pub enum Piece {
    /// Code within a sentence.
    Span(String),
    /// Code on lines of its own.
    Block { language: String, text: String },
    /// Where a link or a picture leads.
    Link(String),
}

impl Page {
    pub fn all() -> Vec<Self> {
        let root = root();
        let mut files = Vec::from_iter(entries(&root).chain(FOLDERS.iter().flat_map(|it| below(&root.join(it)))));
        files.retain(|file| file.extension().is_some_and(|extension| extension == "md"));
        files.sort();
        let read = |file: &PathBuf| Self::parse(file.strip_prefix(&root).unwrap(), &fs::read_to_string(file).unwrap());
        files.iter().map(read).collect()
    }

    pub fn parse(path: &Path, source: &str) -> Self {
        let mut page = Self { path: path.to_owned(), pieces: Vec::new(), anchors: Vec::new() };
        // The text since the last heading or block began.
        let (mut text, mut language) = (String::new(), String::new());
        for (event, range) in Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter() {
            let mut add = |piece| page.pieces.push((1 + source[..range.start].matches('\n').count(), piece));
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = if let CodeBlockKind::Fenced(name) = kind { name.to_string() } else { String::new() };
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    add(Piece::Link(dest_url.to_string()));
                }
                Event::Text(more) => text += &more,
                Event::Code(code) => {
                    text += &code;
                    add(Piece::Span(code.to_string()));
                }
                Event::End(TagEnd::CodeBlock) => add(Piece::Block { language: language.clone(), text: text.clone() }),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                _ => {}
            }
        }
        page
    }

    fn add_anchor(&mut self, heading: &str) {
        let mut plain = heading.to_lowercase().replace(' ', "-");
        plain.retain(|character| character.is_alphanumeric() || "-_".contains(character));
        let numbered = (1..=self.anchors.len()).map(|number| format!("{plain}-{number}"));
        let free = [plain.clone()].into_iter().chain(numbered).find(|anchor| !self.anchors.contains(anchor));
        self.anchors.extend(free);
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn below(folder: &Path) -> Vec<PathBuf> {
    entries(folder).flat_map(|path| if path.is_dir() { below(&path) } else { vec![path] }).collect()
}
