//! CSV that is safe to open in a spreadsheet, and to print.

/// One row, with its line end. Learners choose their own names, so no cell may act as a formula or move a cursor.
pub fn row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(cells.into_iter().map(|text| cell(text.as_ref()))).join(",") + "\n"
}

fn cell(text: &str) -> String {
    let mut cell = String::new();
    let mut could_start_cell = true;
    for character in text.chars() {
        if could_start_cell && "=+-@＝＋－＠".contains(character) {
            cell.push('\'');
        }
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            cell.extend(character.escape_default());
        } else {
            cell.push(character);
        }
        // Where lists are written with semicolons, a spreadsheet splits the row at those, whatever the quotes say.
        could_start_cell = character == ';' || (could_start_cell && (character.is_whitespace() || character == '"'));
    }
    if cell.contains([',', ';', '"']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_stays_text() {
        let table = [
            ("ada-l@example.org", "ada-l@example.org"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("a;=1", "\"a;'=1\""),
            ("say \"hi\", then", "\"say \"\"hi\"\", then\""),
            ("a\n\u{1b}[2J", r"a\n\u{1b}[2J"),
        ];
        for (text, cell) in table {
            assert_eq!(super::row([text, "x"]), format!("{cell},x\n"));
        }
    }
}
