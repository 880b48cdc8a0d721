//! Times as HobbyFarm stores them, which is Go's `UnixDate`: `Fri Jul  7 14:04:51 UTC 2023`.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// A text is not a time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a time: write it like `Fri Jul  7 14:04:51 UTC 2023`")]
pub struct TimeError(String);

/// Writes a time in UTC, to the second.
pub fn format(time: Timestamp) -> String {
    time.strftime("%a %b %e %H:%M:%S UTC %Y").to_string()
}

/// Reads a time. The weekday is not checked against the date.
///
/// A zone's abbreviation counts as UTC, as it does for a Go server whose own zone is UTC. `+02` and `+0530` are offsets.
/// RFC 3339 is read too, since it is what people write in a manifest.
pub fn parse(text: &str) -> Result<Timestamp, TimeError> {
    let words: Vec<_> = text.split_whitespace().take(7).collect();
    let time = match words[..] {
        [_weekday, month, day, clock, zone, year] => {
            let local = DateTime::strptime("%b %d %H:%M:%S %Y", format!("{month} {day} {clock} {year}"));
            local.ok().zip(offset(zone)).and_then(|(local, offset)| offset.to_timestamp(local).ok())
        }
        [word] => word.parse().ok(),
        _ => None,
    };
    time.ok_or_else(|| TimeError(text.chars().take(64).collect()))
}

fn offset(zone: &str) -> Option<Offset> {
    if zone.len() >= 3 && zone.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return Some(Offset::UTC);
    }
    let minutes = if zone.len() == "+02".len() { "00" } else { "" };
    jiff::fmt::strtime::parse("%z", format!("{zone}{minutes}")).ok()?.offset()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_one_time_is_read_and_one_is_written() {
        let spellings = [
            "Fri Jul  7 14:04:51 UTC 2023",
            "Fri Jul 07 14:04:51 UTC 2023",
            "Mon Jul 7 14:04:51 GMT 2023",
            "Fri Jul  7 16:04:51 +02 2023",
            "Fri Jul  7 19:34:51 +0530 2023",
            "2023-07-07T16:04:51+02:00",
        ];
        for text in spellings {
            assert_eq!(format(parse(text).unwrap()), "Fri Jul  7 14:04:51 UTC 2023", "{text}");
        }
    }

    #[test]
    fn what_is_no_time_is_named() {
        for text in ["", "tomorrow", "Fri Feb 30 14:04:51 UTC 2023", "Fri Jul  7 14:04:51 2023", "2023-07-07"] {
            assert!(parse(text).unwrap_err().to_string().contains(&format!("{text:?}")));
        }
    }

    #[test]
    fn an_offset_that_lacks_a_digit_is_not_guessed_at() {
        for zone in ["+", "+2", "-1", "+053", "+100"] {
            assert!(parse(&format!("Fri Jul  7 14:04:51 {zone} 2023")).is_err(), "{zone}");
        }
    }
}
