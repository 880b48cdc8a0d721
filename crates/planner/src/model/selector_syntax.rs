//! Reads a label selector as `kubectl -l` takes it.

use std::str::FromStr;

use super::{LabelSelector, Operator, Requirement};

/// A part of a selector that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a label requirement; write `key=value`, `key!=value`, `key in (a,b)`, `key notin (a,b)`, `key` or `!key`"
)]
pub struct SelectorError(pub String);

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let parts = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let read = |part: &str| requirement(part).ok_or_else(|| SelectorError(part.chars().take(128).collect()));
        Ok(Self { match_expressions: parts.map(str::trim).map(read).collect::<Result<_, _>>()?, ..Self::default() })
    }
}

fn requirement(text: &str) -> Option<Requirement> {
    let (key, operator, values) = match text.strip_prefix('!') {
        Some(key) => (key.trim_start(), Operator::DoesNotExist, Vec::new()),
        None => {
            let (key, rest) = text.split_at(text.find(|c| !is_name_char(c) && c != '/').unwrap_or(text.len()));
            let (operator, values) = comparison(rest.trim_start())?;
            (key, operator, values)
        }
    };
    let (prefix, name) = key.split_once('/').unwrap_or((key, key));
    let is_valid =
        is_name(prefix, 253) && is_name(name, 63) && values.iter().all(|it| it.is_empty() || is_name(it, 63));
    is_valid.then(|| Requirement {
        key: key.to_owned(),
        operator,
        values: values.into_iter().map(str::to_owned).collect(),
    })
}

/// Reads what follows the key.
fn comparison(text: &str) -> Option<(Operator, Vec<&str>)> {
    use Operator::{Exists, Gt, In, Lt, NotIn};
    if text.is_empty() {
        return Some((Exists, Vec::new()));
    }
    let signs = [("==", In), ("=", In), ("!=", NotIn), (">", Gt), ("<", Lt), ("in", In), ("notin", NotIn)];
    let (sign, operator, rest) =
        signs.into_iter().find_map(|(sign, it)| Some((sign, it, text.strip_prefix(sign)?.trim())))?;
    match sign {
        "in" | "notin" => {
            Some((operator, rest.strip_prefix('(')?.strip_suffix(')')?.split(',').map(str::trim).collect()))
        }
        ">" | "<" => rest.parse::<i64>().is_ok().then(|| (operator, vec![rest])),
        _ => Some((operator, vec![rest])),
    }
}

fn is_name(text: &str, longest: usize) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest && text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(is_name_char)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Labels;

    #[test]
    fn reads_every_form() {
        let labels: Labels = [("region", "eu"), ("example.com/tier", "2")].map(|(k, v)| (k.into(), v.into())).into();
        for (text, expected) in [
            ("", true),
            ("region=eu", true),
            ("region == us", false),
            ("region!=us, zone!=a", true),
            ("region in (us, eu),example.com/tier", true),
            ("region notin(us,eu)", false),
            ("!zone", true),
            ("!region", false),
            ("example.com/tier>1", true),
            ("region=", false),
        ] {
            assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn names_the_part_that_is_wrong() {
        for part in ["", "=eu", "region eu", "region in eu", "region in (eu", "a=b=c", "!a=b", "tier>x", "a/b/c", "é"]
        {
            assert_eq!(format!("ok=1, {part}").parse::<LabelSelector>(), Err(SelectorError(part.into())));
        }
    }
}
