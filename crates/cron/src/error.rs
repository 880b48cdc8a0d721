//! Why a text is not a calendar expression.

use crate::LONGEST_EXPRESSION;

/// What is wrong with an expression, in words for its author.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is past [`LONGEST_EXPRESSION`].
    #[error("an expression has at most {LONGEST_EXPRESSION} bytes")]
    TooLong,
    /// It has more or fewer fields than five.
    #[error("an expression has five fields (minute, hour, day of month, month, day of week), not {0}")]
    FieldCount(usize),
    /// An item of a field's list is wrong.
    #[error("{item:?} in the {field} field {problem}")]
    Item {
        /// The field's name.
        field: &'static str,
        /// The item, as written.
        item: String,
        /// Completes the sentence.
        problem: String,
    },
    /// The zone is not in the database.
    #[error("{0:?} is not a time zone: write a name such as Europe/Stockholm or UTC")]
    UnknownZone(String),
    /// No descriptor has that name.
    #[error("{0:?} is not a descriptor: write @hourly, @daily, @weekly, @monthly, @yearly or @every DURATION")]
    UnknownDescriptor(String),
    /// The legacy dialect has no descriptors.
    #[error("pgo-scheduler takes five fields, and no descriptor such as {0:?}")]
    LegacyDescriptor(String),
    /// What follows `@every` is not a length of time.
    #[error("{0:?} is not an interval: write hours, minutes and seconds above zero, such as `90s` or `1h30m`")]
    Interval(String),
}

/// As much of a user's text as an error quotes.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(64).collect()
}
