//! A list of learners, in CSV as spreadsheets save it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use crate::text;

/// The most bytes in a roster.
pub const MOST_BYTES: usize = 4 << 20;
/// The most learners in one.
pub const MOST_LEARNERS: usize = 10_000;

const LONGEST_EMAIL: usize = 254;
/// bcrypt reads no further.
const LONGEST_PASSWORD: usize = 72;

// Headings, as `letters` spells them.
const EMAIL: &[&str] =
    &["email", "emails", "emailaddress", "emailadresse", "mail", "epost", "epostadress", "courriel", "correo"];
const LOGIN: &[&str] = &["username", "login"];
const PASSWORD: &[&str] =
    &["password", "passwords", "passwort", "passwd", "pwd", "kennwort", "lösenord", "motdepasse", "contraseña"];
/// What may come before one of those. Any other word may turn it into a question, as in `Force change password`.
const BEFORE_PASSWORD: &[&str] = &["", "initial", "temporary", "temp", "new", "user", "student"];

/// One learner.
#[derive(Clone, PartialEq, Eq)]
pub struct Learner {
    /// Where they are first listed.
    pub line: usize,
    /// What they sign in with.
    pub email: String,
    /// What the file gives them.
    pub password: Option<String>,
}

/// Leaves out the password.
impl fmt::Debug for Learner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Learner").field("line", &self.line).field("email", &self.email).finish_non_exhaustive()
    }
}

/// What a file lists.
#[derive(Debug)]
pub struct Roster {
    /// Each once, in the file's order.
    pub learners: Vec<Learner>,
    /// What was passed over, and might not have been meant to be.
    pub warnings: Vec<String>,
}

/// What is wrong with a file, a line for each bad row. No cell is quoted, since a stray one may be a password.
#[derive(Debug, thiserror::Error)]
pub struct RosterError(pub Vec<String>);

impl fmt::Display for RosterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(20));
        f.write_str(&shown.join("\n"))?;
        if rest.is_empty() { Ok(()) } else { write!(f, "\nand {} more", rest.len()) }
    }
}

fn refusal(problem: impl Into<String>) -> RosterError {
    RosterError(vec![problem.into()])
}

/// A row that is not blank, without its last empty cells.
struct Row {
    line: usize,
    cells: Vec<String>,
}

/// Where things are.
struct Layout<'a> {
    header: Option<&'a Row>,
    email: usize,
    password: Option<usize>,
    /// Whether the column holds names to sign in with, which need not be addresses.
    takes_logins: bool,
}

/// Reads a roster. One bad row refuses all of it.
pub fn parse(bytes: &[u8]) -> Result<Roster, RosterError> {
    let rows = rows(&decode(bytes)?);
    let layout = Layout::of(&rows)?;
    let mut roster = Roster { learners: Vec::new(), warnings: Vec::new() };
    let (mut problems, mut places) = (Vec::new(), HashMap::new());
    if layout.header.is_none() && rows.iter().any(|row| row.cells.len() > 1) {
        let warning = "there is no header, so only the addresses are read; head the columns `email` and `password`";
        roster.warnings.push(warning.to_owned());
    }
    if let Some(header) = layout.header.filter(|_| layout.password.is_none())
        && let Some(column) = header.cells.iter().position(|it| PASSWORD.iter().any(|word| letters(it).contains(word)))
    {
        roster.warnings.push(format!("column {} is not read; if it has the passwords, head it `password`", column + 1));
    }
    for row in &rows {
        let line = row.line;
        // Lists that were pasted together have the header again.
        if layout.header.is_some_and(|header| line < header.line || row.cells == header.cells) {
            if row.cells.iter().any(|cell| address(cell).is_some()) {
                roster.warnings.push(format!("line {line} is above the header, so its address is left out"));
            }
            continue;
        }
        let learner = match layout.read(row) {
            Ok(learner) => learner,
            Err(problem) => {
                problems.push(format!("line {line}: {problem}"));
                continue;
            }
        };
        let place = *places.entry(learner.email.to_lowercase()).or_insert(roster.learners.len());
        match roster.learners.get_mut(place) {
            None => roster.learners.push(learner),
            Some(first) if first.password.is_none() => first.password = learner.password,
            Some(first) if learner.password.is_some() && learner.password != first.password => {
                problems.push(format!("line {line}: line {} has the same learner with another password", first.line));
            }
            Some(_) => {}
        }
    }
    match roster.learners.len() {
        _ if !problems.is_empty() => Err(RosterError(problems)),
        0 => Err(refusal("it lists no learners")),
        1..=MOST_LEARNERS => Ok(roster),
        _ => Err(refusal(format!("it lists more than {MOST_LEARNERS} learners; split it"))),
    }
}

fn decode(bytes: &[u8]) -> Result<String, RosterError> {
    if bytes.len() > MOST_BYTES {
        return Err(refusal(format!("it is larger than {} MiB; split it", MOST_BYTES >> 20)));
    }
    // Excel's plain "CSV" is in the system's code page.
    let text = text::decode(bytes).unwrap_or_else(|_| encoding_rs::WINDOWS_1252.decode(bytes).0.into_owned());
    if text.contains('\0') {
        return Err(refusal("it is not text; in the spreadsheet, save it as CSV UTF-8"));
    }
    Ok(text::with_newlines(text.trim_end_matches('\u{1a}')))
}

/// The rows, cut at the delimiter that the file names, or else at the one that makes most sense of it.
fn rows(text: &str) -> Vec<Row> {
    let first = text.lines().next().unwrap_or_default().trim_matches('"').to_ascii_lowercase();
    if let Some(&[delimiter, ..]) = first.strip_prefix("sep=").map(str::as_bytes) {
        return split(text, delimiter).into_iter().skip(1).collect();
    }
    let sense = |rows: &Vec<Row>| {
        let cells = || rows.iter().flat_map(|row| &row.cells);
        let has_heading = cells().map(|cell| letters(cell)).any(|it| EMAIL.contains(&&*it) || LOGIN.contains(&&*it));
        Reverse((has_heading, cells().filter(|cell| address(cell).is_some()).count()))
    };
    b",;\t|".iter().map(|delimiter| split(text, *delimiter)).min_by_key(sense).unwrap_or_default()
}

fn split(text: &str, delimiter: u8) -> Vec<Row> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let row = |record: csv::ByteRecord| {
        // A record's position is that of the blank lines before it.
        let position = record.position()?;
        let blank = text.as_bytes().get(position.byte() as usize..)?.iter().take_while(|it| **it == b'\n').count();
        let mut cells: Vec<_> = record.iter().map(|cell| trim(&String::from_utf8_lossy(cell)).to_owned()).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(Row { line: position.line() as usize + blank, cells })
    };
    // Bytes in memory, in rows of any length, cannot fail to be read.
    reader.into_byte_records().flatten().filter_map(row).collect()
}

/// Also takes off the quotes that the reader leaves where a space follows the delimiter.
fn trim(cell: &str) -> &str {
    let trimmed = cell.trim_matches(|it: char| it.is_whitespace() || is_invisible(it));
    let inner = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|_| cell.starts_with(' ')).unwrap_or(trimmed)
}

fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// A heading without its case, spaces and punctuation.
fn letters(heading: &str) -> String {
    heading.to_lowercase().chars().filter(|it| it.is_alphabetic() || *it == '@').collect()
}

fn is_password(heading: &str) -> bool {
    let mut befores = PASSWORD.iter().filter_map(|word| heading.strip_suffix(word));
    heading == "pass" || befores.any(|before| BEFORE_PASSWORD.contains(&before))
}

/// The address in a cell, which may be as a mail program copies it.
fn address(cell: &str) -> Option<&str> {
    let named = cell.strip_suffix('>').and_then(|rest| rest.split_once('<')).filter(|(name, _)| !name.contains('@'));
    let address = named.map_or(cell, |(_, address)| address).trim_start_matches("mailto:");
    let (local, domain) = address.split_once('@')?;
    (is_word(address) && !local.is_empty() && !domain.contains('@') && domain.split('.').all(|part| !part.is_empty()))
        .then_some(address)
}

fn is_word(text: &str) -> bool {
    let is_odd = |it: char| it.is_whitespace() || it.is_control() || is_invisible(it) || ",;|<>\"\u{fffd}".contains(it);
    !text.is_empty() && !text.contains(is_odd)
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// The one column whose cell `fits`.
    fn column(&self, what: &str, fits: impl Fn(usize, &str) -> bool) -> Result<Option<usize>, RosterError> {
        let mut columns = (0..self.cells.len()).filter(|column| fits(*column, self.cell(*column)));
        match (columns.next(), columns.next()) {
            (Some(one), Some(other)) => Err(refusal(format!(
                "line {}: columns {} and {} could both be the {what}; head the right one, and no other, `{what}`",
                self.line,
                one + 1,
                other + 1
            ))),
            (only, _) => Ok(only),
        }
    }
}

impl<'a> Layout<'a> {
    fn of(rows: &'a [Row]) -> Result<Self, RosterError> {
        type Test = fn(heading: &str, below: &str) -> bool;
        // From the surest sign of a header to the least sure. A title may speak of mail too, but has no address below.
        let tests: [(Test, bool); 3] = [
            (|heading, _| EMAIL.contains(&heading), false),
            (|heading, below| heading.contains("mail") && !heading.contains('@') && below.contains('@'), false),
            (|heading, _| LOGIN.contains(&heading), true),
        ];
        for (test, takes_logins) in tests {
            for (index, row) in rows.iter().enumerate() {
                if row.cells.iter().any(|cell| address(cell).is_some()) {
                    continue;
                }
                let below = |column| rows.get(index + 1).map_or("", |next| next.cell(column));
                if let Some(email) = row.column("email", |column, cell| test(&letters(cell), below(column)))? {
                    let password = row.column("password", |_, cell| is_password(&letters(cell)))?;
                    return Ok(Self { header: Some(row), email, password, takes_logins });
                }
            }
        }
        for row in rows {
            if let Some(email) = row.column("email", |_, cell| address(cell).is_some())? {
                return Ok(Self { header: None, email, password: None, takes_logins: false });
            }
        }
        Err(refusal("it has no column headed `email`, and no addresses"))
    }

    fn read(&self, row: &Row) -> Result<Learner, String> {
        let (cell, column) = (row.cell(self.email), self.email + 1);
        let password = self.password.map(|column| row.cell(column)).filter(|password| !password.is_empty());
        let swallows_rows = |cell: &String| cell.lines().skip(1).any(|line| self.takes_logins || line.contains('@'));
        let email = address(cell).or(Some(cell).filter(|cell| self.takes_logins && is_word(cell)));
        let problem = match email {
            _ if row.cells.iter().any(swallows_rows) => "a quote is not closed, so later rows are in this one".into(),
            None if self.header.is_none() => {
                format!("column {column} has no email address; if this is the header, call that column `email`")
            }
            None if cell.is_empty() => format!("the email, in column {column}, is empty"),
            None => format!("column {column} is not an email address"),
            Some(email) if email.len() > LONGEST_EMAIL => format!("the email is longer than {LONGEST_EMAIL} bytes"),
            _ if password.is_some() && self.header.is_some_and(|header| row.cells.len() > header.cells.len()) => {
                "it has more cells than the header; put quotes around a cell that has the delimiter in it".into()
            }
            _ if password.is_some_and(|it| it.len() > LONGEST_PASSWORD || it.contains(char::is_control)) => {
                format!("the password is not one line of at most {LONGEST_PASSWORD} bytes")
            }
            Some(email) => {
                return Ok(Learner { line: row.line, email: email.into(), password: password.map(Into::into) });
            }
        };
        Err(problem)
    }
}
