//! The keys and items of a YAML file, each with its line, so that a finding can point at them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use crate::Place;

/// The shape of one file. A path into it is keys and list indices, with `/` between them.
#[derive(Clone, Debug)]
pub struct Outline {
    file: PathBuf,
    root: Node,
}

/// The keys of a mapping or the indices of a list, each with its line. A scalar has none.
#[derive(Clone, Debug, Default)]
pub struct Node(BTreeMap<String, (u64, Node)>);

impl Outline {
    pub fn new(file: &Path, root: Node) -> Self {
        Self { file: file.to_owned(), root }
    }

    /// Where `path` is written, or else as much of it as is.
    pub fn place(&self, path: &str) -> Place {
        Place::new(&self.file, self.follow(path).0 as usize)
    }

    /// The keys under `path`, and where they are, in order of line.
    pub fn keys(&self, path: &str) -> impl Iterator<Item = (&str, Place)> + use<'_> {
        let mut children = Vec::from_iter(self.follow(path).1.into_iter().flat_map(|node| &node.0));
        children.sort_by_key(|(_, (line, _))| *line);
        children.into_iter().map(|(key, (line, _))| (key.as_str(), Place::new(&self.file, *line as usize)))
    }

    fn follow(&self, path: &str) -> (u64, Option<&Node>) {
        let (mut line, mut node) = (1, &self.root);
        for part in path.split_terminator('/') {
            match node.0.get(part) {
                Some((child_line, child)) => (line, node) = (*child_line, child),
                None => return (line, None),
            }
        }
        (line, Some(node))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Node::default())
    }
}

macro_rules! scalars {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E: Error>(self $(, _: $value)?) -> Result<Node, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Node {
    type Value = Node;

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_unit());

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Node, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Node>>()? {
            self.0.insert(self.0.len().to_string(), (item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Node, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Node>()? {
            self.0.insert(key.value, (key.referenced.line(), value));
        }
        Ok(self)
    }
}
