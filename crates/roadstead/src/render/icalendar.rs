//! The windows of reservations as iCalendar (RFC 5545), an event each. Times are in UTC, which every reader knows.

use jiff::Timestamp;
use roadstead_api::live::{Calendar, CalendarWindow};

use super::calendar::windows;
use super::{amounts, counted};
use crate::output::printable;

/// In bytes, without the line's ending.
const LONGEST_LINE: usize = 75;

/// The format wants at least one component, so this stands in when there are no events.
const UTC: [&str; 8] = [
    "BEGIN:VTIMEZONE",
    "TZID:UTC",
    "BEGIN:STANDARD",
    "DTSTART:19700101T000000",
    "TZOFFSETFROM:+0000",
    "TZOFFSETTO:+0000",
    "END:STANDARD",
    "END:VTIMEZONE",
];

/// One iCalendar object. A window keeps its UID from one export to the next, so importing again adds no duplicate.
pub fn icalendar(calendars: &[Calendar], now: Timestamp) -> String {
    let mut lines =
        ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//Roadstead//Reservations//EN"].map(String::from).to_vec();
    let windows = windows(calendars);
    if windows.is_empty() {
        lines.extend(UTC.map(String::from));
    }
    lines.extend(windows.into_iter().flat_map(|(cluster, window)| event(cluster, window, now)));
    lines.push("END:VCALENDAR".to_owned());
    lines.iter().map(|line| fold(line)).collect()
}

fn event(cluster: &str, window: &CalendarWindow, now: Timestamp) -> [String; 10] {
    let time = |instant: Timestamp| instant.strftime("%Y%m%dT%H%M%SZ").to_string();
    let nodes = counted(window.nodes, "node");
    let mut description = match window.pods {
        Some(pods) => {
            let requests = amounts(&window.requests, " ", ", ").unwrap_or_default();
            format!("Room for {} on {nodes}, with {requests} in all.", counted(pods, "pod"))
        }
        None => format!("Maintenance of {nodes}."),
    };
    description.extend(window.risk.as_ref().map(|risk| format!("\nAt risk: {risk}")));
    [
        "BEGIN:VEVENT".to_owned(),
        format!("UID:{}-{}@roadstead.dev", escape(&window.uid), time(window.start.0)),
        format!("DTSTAMP:{}", time(now)),
        format!("DTSTART:{}", time(window.start.0)),
        format!("DTEND:{}", time(window.end.0)),
        format!("SUMMARY:{}/{}", escape(&window.namespace), escape(&window.name)),
        format!("LOCATION:{}", escape(cluster)),
        format!("DESCRIPTION:{}", escape(&description)),
        format!("STATUS:{}", if window.risk.is_some() { "TENTATIVE" } else { "CONFIRMED" }),
        "END:VEVENT".to_owned(),
    ]
}

fn escape(text: &str) -> String {
    let line = |line| printable(line).replace('\\', r"\\").replace(';', r"\;").replace(',', r"\,");
    text.lines().map(line).collect::<Vec<_>>().join(r"\n")
}

/// Breaks a long line between characters, and ends it.
fn fold(line: &str) -> String {
    let (mut folded, mut length) = (String::new(), 0);
    for character in line.chars() {
        if length + character.len_utf8() > LONGEST_LINE {
            folded.push_str("\r\n ");
            length = 1;
        }
        folded.push(character);
        length += character.len_utf8();
    }
    folded + "\r\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::calendar::tests::calendars;
    use crate::render::tests::noon;

    #[test]
    fn each_window_is_an_event() {
        let exported = icalendar(&calendars(), noon());
        assert_eq!(exported.matches('\n').count(), exported.matches("\r\n").count());
        insta::assert_snapshot!(exported.replace("\r\n", "\n"));
    }

    #[test]
    fn folding_splits_no_character_and_loses_none() {
        let line = "研究室 é".repeat(40);
        let folded = fold(&line);
        assert!(folded.split("\r\n").all(|line| line.len() <= LONGEST_LINE));
        assert_eq!(folded.replace("\r\n ", ""), line + "\r\n");
    }
}
