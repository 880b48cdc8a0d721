//! Columns as kubectl prints them: aligned with spaces, and without borders.

use unicode_width::UnicodeWidthStr as _;

use super::printable;

const GAP: usize = 3;

/// Rows of cells. Every cell is made [`printable`].
#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    /// A table whose first row is `headings`.
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self::default();
        table.row(headings);
        table
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells: Vec<_> = cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect();
        self.widths.resize(self.widths.len().max(cells.len()), 0);
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.width().max(*width);
        }
        self.rows.push(cells);
    }

    /// The text of the rows added since the last call. Columns keep their widths, so later rows line up with these.
    pub fn take(&mut self) -> String {
        let mut text = String::new();
        for row in self.rows.drain(..) {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&self.widths) {
                line += cell;
                line += &" ".repeat(width - cell.width() + GAP);
            }
            text += line.trim_end();
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_control_characters_keep_the_columns_straight() {
        let mut table = Table::new(["NAME", "NOTE"]);
        table.row(["研究室", "two\nlines"]);
        table.row(["\u{1b}[0m", "\u{202e}"]);
        insta::assert_snapshot!(table.take(), @r"
        NAME        NOTE
        研究室      two\nlines
        \u{1b}[0m   \u{202e}
        ");
        table.row(["a", "b"]);
        assert_eq!(table.take(), "a           b\n");
    }
}
