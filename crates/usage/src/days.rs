//! Days and months in UTC. Instants are Unix seconds, since pods say nothing finer.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, date};
use jiff::tz::Offset;

pub(crate) const DAY: i64 = 86_400;

pub(crate) fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

pub(crate) fn day_of(second: i64) -> Date {
    Offset::UTC.to_datetime(timestamp(second)).date()
}

pub(crate) fn end_of(day: Date) -> i64 {
    day.duration_since(date(1970, 1, 1)).as_secs() + DAY
}

/// What two stretches have in common. It may be empty.
pub(crate) fn overlap(one: &Range<i64>, other: &Range<i64>) -> Range<i64> {
    one.start.max(other.start)..one.end.min(other.end)
}

pub(crate) fn length(stretch: &Range<i64>) -> u128 {
    stretch.end.saturating_sub(stretch.start).try_into().unwrap_or(0)
}

/// Cuts a stretch at each midnight.
pub(crate) fn by_day(mut rest: Range<i64>) -> impl Iterator<Item = (Date, Range<i64>)> {
    std::iter::from_fn(move || {
        let piece = rest.start..rest.end.min((rest.start.div_euclid(DAY) + 1) * DAY);
        rest.start = piece.end;
        (!piece.is_empty()).then(|| (day_of(piece.start), piece))
    })
}

/// What one record covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Period {
    Day(Date),
    /// By its first day.
    Month(Date),
}

impl Period {
    pub(crate) fn first(self) -> Date {
        let (Self::Day(day) | Self::Month(day)) = self;
        day
    }

    pub(crate) fn last(self) -> Date {
        match self {
            Self::Day(day) => day,
            Self::Month(first) => first.last_of_month(),
        }
    }

    /// The month that it is part of.
    pub(crate) fn month(self) -> Self {
        Self::Month(self.first().first_of_month())
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Day(day) => write!(f, "{day}"),
            Self::Month(first) => write!(f, "{:04}-{:02}", first.year(), first.month()),
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let period = text.parse().map(Self::Day).or_else(|_| format!("{text}-01").parse().map(Self::Month));
        period.map_err(|_: jiff::Error| format!("the period `{text:.40}` is neither a day nor a month"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_is_cut_at_each_midnight() {
        let pieces = |stretch| Vec::from_iter(by_day(stretch).map(|(day, piece)| (day.day(), length(&piece))));
        assert_eq!(pieces(DAY - 10..2 * DAY + 5), [(1, 10), (2, 86_400), (3, 5)]);
        assert_eq!(pieces(0..DAY), [(1, 86_400)]);
        assert_eq!(pieces(overlap(&(0..5), &(9..12))), []);
        assert_eq!(end_of(day_of(DAY)), 2 * DAY);
    }

    #[test]
    fn a_period_reads_back() {
        for (text, last) in [("2028-02", "2028-02-29"), ("2027-03-02", "2027-03-02")] {
            let period: Period = text.parse().unwrap();
            assert_eq!((period.to_string(), period.last().to_string()), (text.to_owned(), last.to_owned()));
        }
        assert!("2027".parse::<Period>().is_err());
    }
}
