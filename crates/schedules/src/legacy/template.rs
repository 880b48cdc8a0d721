//! As much of Go's templates as the operator's own use: `{{.Field}}`, `{{if .Field}}`, `{{else}}` and `{{end}}`.

/// The fields that the template of a policy Job may name.
pub(super) const FIELDS: [&str; 11] = [
    "JobName",
    "ClusterName",
    "CCPImagePrefix",
    "CCPImageTag",
    "CustomLabels",
    "Tolerations",
    "PGHost",
    "PGPort",
    "PGDatabase",
    "PGUserSecret",
    "PGSQLConfigMap",
];

/// The names that two of those had up to v4.5.
const OLDER_NAMES: [(&str, &str); 2] = [("PGOImagePrefix", "CCPImagePrefix"), ("PGOImageTag", "CCPImageTag")];

#[derive(Debug)]
pub(super) struct Template(Vec<Piece>);

/// A field is known by its place in [`FIELDS`].
#[derive(Debug)]
enum Piece {
    Text(String),
    Field(usize),
    If(usize),
    Else,
    End,
}

impl Template {
    /// The error completes a sentence about the template.
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let (mut pieces, mut depth) = (Vec::new(), 0_usize);
        while let Some((before, rest)) = text.split_once("{{") {
            let (action, after) = rest.split_once("}}").ok_or("has a `{{` that is not closed")?;
            pieces.push(Piece::Text(if action.starts_with("- ") { before.trim_end() } else { before }.to_owned()));
            text = if action.ends_with(" -") { after.trim_start() } else { after };
            let unknown =
                || format!("has `{{{{{action:.64}}}}}`; only its own fields, `if`, `else` and `end` are understood");
            let field = |word: &str| {
                let name = word.strip_prefix('.').ok_or_else(unknown)?;
                let name = OLDER_NAMES.iter().find(|(older, _)| *older == name).map_or(name, |(_, newer)| newer);
                FIELDS.iter().position(|known| *known == name).ok_or_else(unknown)
            };
            pieces.push(match Vec::from_iter(action.split_whitespace().filter(|word| *word != "-"))[..] {
                ["else" | "end"] if depth == 0 => return Err("has an `else` or `end` without an `if`".to_owned()),
                ["else"] => Piece::Else,
                ["end"] => {
                    depth -= 1;
                    Piece::End
                }
                ["if", word] => {
                    depth += 1;
                    Piece::If(field(word)?)
                }
                [word] => Piece::Field(field(word)?),
                _ => return Err(unknown()),
            });
        }
        pieces.push(Piece::Text(text.to_owned()));
        if depth == 0 { Ok(Self(pieces)) } else { Err("has an `if` without an `end`".to_owned()) }
    }

    /// `values` are in the order of [`FIELDS`], and go in as they are.
    pub fn render(&self, values: &[String; FIELDS.len()]) -> String {
        let (mut text, mut branches) = (String::new(), Vec::new());
        for piece in &self.0 {
            match piece {
                Piece::If(field) => branches.push(!values[*field].is_empty()),
                Piece::Else => branches.last_mut().into_iter().for_each(|is_taken| *is_taken = !*is_taken),
                Piece::End => drop(branches.pop()),
                _ if branches.contains(&false) => {}
                Piece::Text(fixed) => text += fixed,
                Piece::Field(field) => text += &values[*field],
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_render_as_in_go() {
        let values = FIELDS.map(|name| if name == "Tolerations" { String::new() } else { name.to_lowercase() });
        for (template, expected) in [
            ("a {{.JobName}} {{ .PGOImageTag }}", "a jobname ccpimagetag"),
            ("{{ if .Tolerations }}a{{ if .PGHost }}b{{ end }}{{ else }}c{{ end }}d", "cd"),
            ("a \r\n{{- if .PGPort -}} b {{- end}}", "ab"),
        ] {
            assert_eq!(Template::parse(template).unwrap().render(&values), expected);
        }
        for template in ["{{.Nothing}}", "{{range .PGHost}}{{end}}", "{{if .PGHost}}", "{{end}}", "{{.PGHost"] {
            assert!(Template::parse(template).is_err(), "{template}");
        }
    }
}
