//! The five fields of an expression, and the dates and times on a clock that they match. No zone is involved.

use jiff::ToSpan as _;
use jiff::civil::{Date, DateTime};

use crate::Dialect;
use crate::error::{Error, excerpt};

const MINUTE: Field = Field { name: "minute", min: 0, max: 59, top: 59, names: &[] };
const HOUR: Field = Field { name: "hour", min: 0, max: 23, top: 23, names: &[] };
const DAY: Field = Field { name: "day of month", min: 1, max: 31, top: 31, names: &[] };
const MONTH: Field = Field {
    name: "month",
    min: 1,
    max: 12,
    top: 12,
    names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
const WEEKDAY: Field =
    Field { name: "day of week", min: 0, max: 6, top: 6, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] };

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    minutes: Set,
    hours: Set,
    days: Set,
    months: Set,
    weekdays: Set,
    /// Whether a date must match both its day of month and its day of week, or only one of them.
    needs_both_days: bool,
}

impl Pattern {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, Error> {
        let fields = Vec::from_iter(text.split_whitespace());
        let [minutes, hours, days, months, weekdays] = fields[..] else { return Err(Error::FieldCount(fields.len())) };
        let weekday = Field { top: if dialect == Dialect::Native { 7 } else { 6 }, ..WEEKDAY };
        let (minutes, hours) = (MINUTE.parse(minutes)?.set, HOUR.parse(hours)?.set);
        let (days, months, weekdays) = (DAY.parse(days)?, MONTH.parse(months)?.set, weekday.parse(weekdays)?);
        Ok(Self {
            minutes,
            hours,
            days: days.set,
            months,
            // Day 7 is day 0.
            weekdays: Set(weekdays.set.0 | weekdays.set.0 >> 7),
            needs_both_days: days.has_star || weekdays.has_star,
        })
    }

    pub fn has_every_hour(&self) -> bool {
        self.hours.0.count_ones() == 24
    }

    /// The first match at or after `from`, up to the end of `last_year`.
    pub fn first_from(&self, from: DateTime, last_year: i16) -> Option<DateTime> {
        let from = if from.second() == 0 { from } else { from.checked_add(1.minute()).ok()? };
        let (mut date, mut earliest) = (from.date(), (from.hour(), from.minute()));
        while date.year() <= last_year {
            if !self.months.has(date.month()) {
                date = date.last_of_month();
            } else if let Some((hour, minute)) = self.time_from(earliest).filter(|_| self.has_day(date)) {
                return Some(date.at(hour, minute, 0, 0));
            }
            (date, earliest) = (date.tomorrow().ok()?, (0, 0));
        }
        None
    }

    fn has_day(&self, date: Date) -> bool {
        let (day, weekday) = (self.days.has(date.day()), self.weekdays.has(date.weekday().to_sunday_zero_offset()));
        if self.needs_both_days { day && weekday } else { day || weekday }
    }

    fn time_from(&self, (hour, minute): (i8, i8)) -> Option<(i8, i8)> {
        match self.minutes.first_from(minute).filter(|_| self.hours.has(hour)) {
            Some(minute) => Some((hour, minute)),
            None => self.hours.first_from(hour + 1).zip(self.minutes.first_from(0)),
        }
    }
}

/// Numbers below 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Set(u64);

impl Set {
    fn has(self, number: i8) -> bool {
        self.0 >> number & 1 == 1
    }

    fn first_from(self, number: i8) -> Option<i8> {
        let rest = self.0 >> number;
        (rest != 0).then(|| number + rest.trailing_zeros() as i8)
    }
}

struct Field {
    name: &'static str,
    min: usize,
    /// Where `*` and `N/step` end.
    max: usize,
    /// The highest number that may be written.
    top: usize,
    /// Of the numbers from `min` on.
    names: &'static [&'static str],
}

#[derive(Default)]
struct Selection {
    set: Set,
    /// Whether an item is `*` or `?`, with no step above 1.
    has_star: bool,
}

impl Field {
    /// As in robfig/cron, empty items are dropped.
    fn parse(&self, list: &str) -> Result<Selection, Error> {
        let mut selection = Selection::default();
        for item in list.split(',').filter(|item| !item.is_empty()) {
            let added = self.add(item, &mut selection);
            added.map_err(|problem| Error::Item { field: self.name, item: excerpt(item), problem })?;
        }
        Ok(selection)
    }

    fn add(&self, item: &str, selection: &mut Selection) -> Result<(), String> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let step = step.map(|step| step.parse().ok().filter(|step| *step > 0).ok_or("needs one step above 0"));
        let step: Option<usize> = step.transpose()?;
        let (low, high) = range.split_once('-').map_or((range, None), |(low, high)| (low, Some(high)));
        let (first, last) = match (low, high) {
            // As in robfig/cron, whatever follows `*-` is ignored.
            ("*" | "?", _) => {
                selection.has_star |= step.unwrap_or(1) == 1;
                (self.min, self.max)
            }
            (_, Some(high)) => (self.number(low)?, self.number(high)?),
            (_, None) => {
                let first = self.number(low)?;
                (first, if step.is_some() { self.max.max(first) } else { first })
            }
        };
        if first > last {
            return Err("runs backwards: write it as two ranges".to_owned());
        }
        (first..=last).step_by(step.unwrap_or(1)).for_each(|number| selection.set.0 |= 1 << number);
        Ok(())
    }

    fn number(&self, text: &str) -> Result<usize, String> {
        let Self { min, top, names, .. } = self;
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| index + min);
        named.or_else(|| text.parse().ok()).filter(|number| (*min..=*top).contains(number)).ok_or_else(|| {
            let or_name = names.first().map(|name| format!(", or names such as `{name}`")).unwrap_or_default();
            format!("must be made of numbers from {min} to {top}{or_name}")
        })
    }
}
