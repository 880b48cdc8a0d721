//! Sums of resource-seconds, and the rows that they are stored as.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use jiff::civil::Date;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use roadstead_api::usage::Totals;

use crate::days::Period;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'=');
const NONE: &str = "-";

/// What a sum is kept under. A field is empty where the use has no such thing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Account {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) user: String,
    pub(crate) cluster: String,
    pub(crate) flavor: String,
}

/// Amounts times seconds, by resource. A month of a large cluster's memory is more than 64 bits hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Seconds(pub(crate) BTreeMap<String, u128>);

impl Seconds {
    pub(crate) fn add(&mut self, resource: &str, amount: u128) {
        match self.0.get_mut(resource) {
            Some(sum) => *sum = sum.saturating_add(amount),
            None => drop(self.0.insert(resource.to_owned(), amount)),
        }
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(resource, amount)| self.add(resource, *amount));
    }

    /// Takes out as much of `wanted` as there is, and returns the rest of `wanted`.
    pub(crate) fn cover(&mut self, resource: &str, wanted: u128) -> u128 {
        let Some(held) = self.0.get_mut(resource) else { return wanted };
        let covered = wanted.min(*held);
        *held -= covered;
        wanted - covered
    }
}

/// The sums of one period.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sheet(pub(crate) BTreeMap<Account, Seconds>);

impl Sheet {
    /// Adds stored rows: those of `group`, or all. The error names a row that cannot be read.
    pub(crate) fn read(&mut self, rows: &[String], group: Option<&str>) -> Result<(), String> {
        let wanted = group.map(|group| encode(group) + " ");
        for row in rows.iter().filter(|row| wanted.as_ref().is_none_or(|wanted| row.starts_with(wanted))) {
            let (account, seconds) = read_row(row).ok_or_else(|| format!("the row `{row:.80}` is malformed"))?;
            self.0.entry(account).or_default().add_all(&seconds);
        }
        Ok(())
    }

    pub(crate) fn write(&self, period: Period) -> Totals {
        let row = |(account, seconds): (&Account, &Seconds)| {
            let Account { group, kind, user, cluster, flavor } = account;
            let mut row = [group, kind, user, cluster, flavor].map(|field| encode(field)).join(" ");
            for (resource, amount) in &seconds.0 {
                let _ = write!(row, " {}={amount}", encode(resource));
            }
            row
        };
        Totals { period: period.to_string(), rows: self.0.iter().map(row).collect() }
    }
}

/// Sums by day.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally(pub(crate) BTreeMap<Date, Sheet>);

impl Tally {
    /// Adds `amounts` to `account`, each under its own flavor. Where all are of one flavor, so is the rest.
    pub(crate) fn charge<'a>(
        &mut self,
        day: Date,
        account: &Account,
        flavors: &BTreeMap<String, String>,
        amounts: impl IntoIterator<Item = (&'a str, u128)>,
    ) {
        let sole = flavors.values().next().filter(|first| flavors.values().all(|flavor| flavor == *first));
        for (resource, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
            let flavor = flavors.get(resource).or(sole).cloned().unwrap_or_default();
            let sheet = self.0.entry(day).or_default();
            sheet.0.entry(Account { flavor, ..account.clone() }).or_default().add(resource, amount);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The day on which the rows come to `limit`, unless it is the last.
    pub(crate) fn full_on(&self, limit: usize) -> Option<Date> {
        let (mut rows, last) = (0, self.0.keys().next_back()?);
        let is_full = |(_, sheet): &(&Date, &Sheet)| {
            rows += sheet.0.len();
            rows >= limit
        };
        self.0.iter().find(is_full).map(|(day, _)| *day).filter(|day| day < last)
    }
}

fn read_row(row: &str) -> Option<(Account, Seconds)> {
    let mut words = row.split(' ');
    let mut field = || decode(words.next()?);
    let account = Account { group: field()?, kind: field()?, user: field()?, cluster: field()?, flavor: field()? };
    let mut seconds = Seconds::default();
    for word in words {
        let (resource, amount) = word.split_once('=')?;
        seconds.add(&decode(resource)?, amount.parse().ok()?);
    }
    Some((account, seconds))
}

fn encode(text: &str) -> String {
    match text {
        "" => NONE.to_owned(),
        NONE => "%2D".to_owned(),
        _ => utf8_percent_encode(text, ESCAPED).to_string(),
    }
}

fn decode(word: &str) -> Option<String> {
    if word == NONE { Some(String::new()) } else { percent_decode_str(word).decode_utf8().ok().map(String::from) }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    const DAY: Date = date(2027, 3, 2);

    fn rows(user: &str, flavors: &[(&str, &str)]) -> Vec<String> {
        let account = Account { group: "lab".into(), kind: "job".into(), user: user.into(), ..Account::default() };
        let flavors = flavors.iter().map(|&(resource, flavor)| (resource.to_owned(), flavor.to_owned())).collect();
        let mut tally = Tally::default();
        tally.charge(DAY, &account, &flavors, [("cpu", 7), ("memory", 0), ("nvidia.com/gpu", 1 << 70), ("pods", 1)]);
        let totals = tally.0[&DAY].write(Period::Day(DAY));

        let mut read = Sheet::default();
        read.read(&totals.rows, Some("la")).unwrap();
        read.read(&totals.rows, Some("lab")).unwrap();
        assert_eq!(read, tally.0[&DAY]);
        totals.rows
    }

    #[test]
    fn any_name_is_stored_as_one_word() {
        for (user, word) in [("", "-"), ("-", "%2D"), ("a b=%\n", "a%20b%3D%25%0A"), ("Åsa", "%C3%85sa")] {
            let expected = format!("lab job {word} - - cpu=7 nvidia.com/gpu=1180591620717411303424 pods=1");
            assert_eq!(rows(user, &[]), [expected]);
        }
    }

    #[test]
    fn what_has_no_flavor_goes_with_the_only_one() {
        assert_eq!(rows("ada", &[("cpu", "spot")]).len(), 1);
        assert_eq!(
            rows("ada", &[("cpu", "spot"), ("nvidia.com/gpu", "a100")]),
            [
                "lab job ada - - pods=1",
                "lab job ada - a100 nvidia.com/gpu=1180591620717411303424",
                "lab job ada - spot cpu=7"
            ]
        );
    }

    #[test]
    fn a_malformed_row_is_named() {
        for row in ["", "lab job", "lab job - - - cpu", "lab job - - - cpu=-1", "lab job %FF - - cpu=1"] {
            let error = Sheet::default().read(&[row.to_owned()], None).unwrap_err();
            assert_eq!(error, format!("the row `{row}` is malformed"));
        }
    }
}
