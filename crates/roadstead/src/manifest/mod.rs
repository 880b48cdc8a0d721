//! Reads manifests as kubectl does and as people save them: YAML or JSON, several documents or a List, UTF-8 or UTF-16.
//!
//! No error quotes a file's text, which may be a Secret's.

pub mod decode;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, anyhow, bail};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use crate::error::UserError;

/// The API server takes no object over 3 MiB, and no list of jobs comes near this.
const LARGEST_FILE_MIB: u64 = 16;

/// One object, and where it was written.
#[derive(Debug)]
pub struct Document {
    pub origin: Origin,
    pub object: Value,
}

/// Where an object was written.
#[derive(Clone, Debug)]
pub struct Origin {
    file: String,
    /// From 1. Empty documents are not counted.
    document: usize,
    line: u64,
    /// From 1, in a List.
    item: Option<usize>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, document {} (line {})", self.file, self.document, self.line)?;
        self.item.map_or(Ok(()), |item| write!(f, ", item {item}"))
    }
}

/// The objects in a file, or on standard input if `path` is `-`.
pub fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    let is_stdin = path == Path::new("-");
    let file = if is_stdin { "standard input".to_owned() } else { format!("`{}`", path.display()) };
    let bytes = if is_stdin { read_limited(io::stdin()) } else { File::open(path).and_then(read_limited) };
    parse(&file, &bytes.with_context(|| UserError::new(format!("cannot read {file}")))?)
}

fn read_limited(source: impl Read) -> io::Result<Vec<u8>> {
    let limit = LARGEST_FILE_MIB << 20;
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {LARGEST_FILE_MIB} MiB; split it")));
    }
    Ok(bytes)
}

/// The objects in `bytes`. `file` names them in errors.
pub fn parse(file: &str, bytes: &[u8]) -> anyhow::Result<Vec<Document>> {
    let text = decode::text(bytes).with_context(|| format!("cannot read {file}"))?;
    let values = if text.trim_start().starts_with(['{', '[']) {
        // YAML's flow style starts the same way, and is read as such if it is not JSON.
        json(file, &text).or_else(|not_json| yaml(file, &text).map_err(|_| not_json))?
    } else {
        yaml(file, &text)?
    };

    let mut documents = Vec::new();
    for (index, (line, mut value)) in values.into_iter().enumerate() {
        drop_zero_fractions(&mut value);
        let origin = Origin { file: file.to_owned(), document: index + 1, line, item: None };
        match list_items(value) {
            Ok(items) => documents.extend(items.into_iter().enumerate().map(|(index, object)| Document {
                origin: Origin { item: Some(index + 1), ..origin.clone() },
                object,
            })),
            Err(object) => documents.push(Document { origin, object }),
        }
    }
    if documents.is_empty() {
        bail!(UserError::new(format!("{file} holds no objects")));
    }
    Ok(documents)
}

/// Turns `2.0` into `2`, as kubectl does. Scripts write the former, and the API server wants integers.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok()) {
                *number = whole.into();
            }
        }
        _ => {}
    }
}

/// The items of a List or a bare array, or else the value itself.
fn list_items(mut value: Value) -> Result<Vec<Value>, Value> {
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match &mut value {
        Value::Array(items) => Ok(std::mem::take(items)),
        Value::Object(list) if is_list && list.get("items").is_some_and(Value::is_array) => {
            list_items(list.remove("items").unwrap_or_default())
        }
        _ => Err(value),
    }
}

/// Each value of a stream, with the line that it starts on.
fn json(file: &str, text: &str) -> anyhow::Result<Vec<(u64, Value)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let (mut values, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text.get(stream.byte_offset()..).unwrap_or_default().trim_start().len();
        line += text.get(counted..start).unwrap_or_default().matches('\n').count() as u64;
        counted = start;
        match stream.next() {
            Some(Ok(value)) => values.push((line, value)),
            Some(Err(error)) => return Err(syntax_error(file, values.len() + 1, "JSON", error.to_string())),
            None => return Ok(values),
        }
    }
}

/// Each document that is not empty, with the line that it starts on.
fn yaml(file: &str, text: &str) -> anyhow::Result<Vec<(u64, Value)>> {
    // Kubernetes reads `defaultMode: 0644` as octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let mut values = Vec::new();
    for document in serde_saphyr::read_with_options::<_, Spanned<Value>>(&mut text.as_bytes(), options) {
        match document {
            Ok(document) if document.value.is_null() => {}
            Ok(document) => values.push((document.referenced.line(), document.value)),
            Err(error) => {
                let mut problem = error.render_with_formatter(&UserMessageFormatter);
                // Text copied from a web page may have these, and no editor shows them.
                if let Some(index) = text.lines().position(|line| line.contains('\u{a0}')) {
                    problem += &format!("; line {} has a non-breaking space, which is not a space to YAML", index + 1);
                }
                return Err(syntax_error(file, values.len() + 1, "YAML", problem));
            }
        }
    }
    Ok(values)
}

fn syntax_error(file: &str, document: usize, language: &str, problem: String) -> anyhow::Error {
    anyhow!(problem).context(UserError::new(format!("{file}, document {document}, is not valid {language}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error::render;

    const TWO: &str = "# Jobs\n---\nkind: A\nscript: |\n  é\n  b\nmode: 0644\n---\n---\n\nkind: B\n";

    fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
        parse("`f`", bytes.as_ref()).unwrap().into_iter().map(|document| document.object).collect()
    }

    fn origins(text: &str) -> Vec<String> {
        parse("`f`", text.as_bytes()).unwrap().iter().map(|document| document.origin.to_string()).collect()
    }

    #[test]
    fn every_way_of_saving_a_file_reads_the_same() {
        let windows = TWO.replace('\n', "\r\n");
        let marked = format!("\u{feff}{windows}");
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        let first = json!({ "kind": "A", "script": "é\nb\n", "mode": 420 });
        let second = json!({ "kind": "B" });
        for bytes in [
            TWO.into(),
            windows.clone().into(),
            marked.clone().into(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(&windows, u16::to_le_bytes),
            format!("{first:#}\n{second}").replace("  ", "\t").into(),
            format!("{first}\n---\n{{kind: B}}").into(),
            TWO.replace("0644", "420.0").into(),
            json!([first, second]).to_string().into(),
            json!({ "kind": "List", "items": [first, second] }).to_string().into(),
        ] {
            assert_eq!(objects(&bytes), [first.clone(), second.clone()], "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn each_object_knows_where_it_was_written() {
        assert_eq!(origins(TWO), ["`f`, document 1 (line 3)", "`f`, document 2 (line 11)"]);
        assert_eq!(origins("\n{\n}\n\n[{}]"), ["`f`, document 1 (line 2)", "`f`, document 2 (line 5), item 1"]);
    }

    #[test]
    fn errors_name_the_place() {
        let bomb = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, level| {
            format!("{text}a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "))
        });
        assert!(parse("`f`", bomb.as_bytes()).is_err());
        assert!(parse("`f`", "[".repeat(100_000).as_bytes()).is_err());
        let inputs: [&[u8]; 7] = [
            "kind:\u{a0}A\nspec: {}\n".as_bytes(),
            b"# nothing\n",
            b"kind: A\n---\nkind: B\nspec:\n\tcount: 1\n",
            b"kind: A\nkind: B\n",
            b"{\"kind\": \"A\"}\n{\"kind\": \"B\"\n",
            b"kind: A\nname: caf\xe9\n",
            b"\xff\xfek\0i",
        ];
        let errors = inputs.map(|bytes| render(&parse("`f`", bytes).unwrap_err()));
        insta::assert_snapshot!(errors.join("\n"));
    }

    #[test]
    fn endless_input_is_refused() {
        assert_eq!(read_limited(io::repeat(b'#')).unwrap_err().to_string(), "it is larger than 16 MiB; split it");
    }
}
