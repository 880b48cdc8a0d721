//! Durations in Go's syntax, which Kubernetes users write in flags and annotations: `90s`, `1h30m`, `1.5h`.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;
const MINUTE: u128 = 60 * SECOND;
const HOUR: u128 = 60 * MINUTE;

/// Go counts nanoseconds in an `int64`, which holds about 292 years.
const LONGEST: u128 = i64::MAX as u128;

/// How much of a text an error quotes. An annotation can be longer than a condition's message may be.
const QUOTED: usize = 64;

/// Why a text is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    /// It does not follow the syntax.
    #[error("{0:?} is not a duration: write numbers with the units h, m, s or ms, such as `90s` or `1h30m`")]
    Malformed(String),
    /// It follows the syntax, but is below zero.
    #[error("the duration {0:?} is negative")]
    Negative(String),
    /// It follows the syntax, but Go could not hold it.
    #[error("the duration {0:?} is longer than 292 years")]
    TooLong(String),
}

/// Reads a duration as Go's `time.ParseDuration` does.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let quoted = || text.chars().take(QUOTED).collect();
    let nanoseconds = sum_of_terms(unsigned).ok_or_else(|| DurationError::Malformed(quoted()))?;
    if nanoseconds > 0 && text.starts_with('-') {
        Err(DurationError::Negative(quoted()))
    } else if nanoseconds > LONGEST {
        Err(DurationError::TooLong(quoted()))
    } else {
        Ok(Duration::from_nanos_u128(nanoseconds))
    }
}

fn sum_of_terms(mut rest: &str) -> Option<u128> {
    if rest == "0" {
        return Some(0);
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = 0_u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !is_numeric(character))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total = total.saturating_add(term(number, unit)?);
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

fn term(number: &str, unit: &str) -> Option<u128> {
    let unit = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => MINUTE,
        "h" => HOUR,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let value = |digit: u8| u128::from(digit - b'0');
    let whole = whole.bytes().fold(0_u128, |sum, digit| sum.saturating_mul(10).saturating_add(value(digit)));
    let fraction = fraction.bytes().rev().fold(0, |sum, digit| (sum + value(digit) * unit) / 10);
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

/// Writes a duration so that [`parse`] and Go read it back exactly. Unlike Go, it leaves out units that are zero.
pub fn format(duration: Duration) -> String {
    let total = duration.as_nanos();
    if total == 0 {
        return "0s".to_owned();
    }
    let mut text = String::new();
    for (count, unit) in [(total / HOUR, 'h'), (total % HOUR / MINUTE, 'm')] {
        if count > 0 {
            text.push_str(&format!("{count}{unit}"));
        }
    }
    let (rest, unit) = if total < SECOND { (total * 1_000, "ms") } else { (total % MINUTE, "s") };
    if rest > 0 {
        let decimal = format!("{}.{:09}", rest / SECOND, rest % SECOND);
        text.push_str(decimal.trim_end_matches('0').trim_end_matches('.'));
        text.push_str(unit);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_syntax_and_writes_the_shortest_form() {
        for (text, nanoseconds, written) in [
            ("0", 0, "0s"),
            ("-0s", 0, "0s"),
            ("90s", 90 * SECOND, "1m30s"),
            ("10s", 10 * SECOND, "10s"),
            ("+1.5h", 90 * MINUTE, "1h30m"),
            ("168h", 168 * HOUR, "168h"),
            ("1s1h", HOUR + SECOND, "1h1s"),
            (".25s", SECOND / 4, "250ms"),
            ("2.m1ms", 2 * MINUTE + 1_000_000, "2m0.001s"),
            ("1\u{b5}s1ns", 1_001, "0.001001ms"),
            ("0.3333333333333333333333333333333333333333h", 20 * MINUTE - 1, "19m59.999999999s"),
        ] {
            let duration = parse(text).unwrap();
            assert_eq!(duration.as_nanos(), nanoseconds, "{text}");
            assert_eq!(format(duration), written);
            assert_eq!(parse(written), Ok(duration));
        }
    }

    #[test]
    fn says_why_a_text_is_refused() {
        for text in ["", "-", "5", "s", ".s", "1d", "1 h", " 1h", "1h30", "1.2.3s", "1h-5m", "1e3s", "\u{661}s"] {
            assert_eq!(parse(text), Err(DurationError::Malformed(text.to_owned())));
        }
        assert!(matches!(parse("-5m"), Err(DurationError::Negative(_))));
        assert!(matches!(parse("2562048h"), Err(DurationError::TooLong(_))));
        assert_eq!(parse(&format!("{}h", "9".repeat(100))), Err(DurationError::TooLong("9".repeat(QUOTED))));
        assert_eq!(parse(&"é".repeat(100)), Err(DurationError::Malformed("é".repeat(QUOTED))));
    }
}
