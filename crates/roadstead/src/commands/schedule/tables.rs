//! Schedules and runs, as people read them. Pure.

use jiff::Timestamp;
use roadstead_api::schedule::{HEALTHY_CONDITION, READY_CONDITION, RunStatus, ScheduleRun};

use super::stored::Stored;
use crate::output::Table;
use crate::render::length;

const NONE: &str = "-";

pub fn schedules(schedules: &[Stored], has_namespace: bool, is_wide: bool, now: Timestamp) -> String {
    let columns = usize::from(!has_namespace)..if is_wide { 9 } else { 8 };
    let headings = ["NAMESPACE", "NAME", "SCHEDULE", "STATE", "NEXT", "LAST SUCCESS", "ACTIVE", "MISSED", "MESSAGE"];
    let mut table = Table::new(&headings[columns.clone()]);
    for stored in schedules {
        let (spec, status) = (&stored.schedule.spec, stored.status().cloned().unwrap_or_default());
        let ready = status.condition(READY_CONDITION);
        let failing = status.condition(HEALTHY_CONDITION).filter(|healthy| healthy.status == "False");
        let (state, message) = match (ready, failing) {
            (None, _) => ("New", ""),
            (Some(ready), Some(failing)) if ready.status == "True" => ("Failing", failing.message.as_str()),
            (Some(ready), _) => (ready.reason.as_str(), ready.message.as_str()),
        };
        let ahead = |time: Timestamp| format!("in {}", length(time.as_second() - now.as_second()));
        let ago = |time: Timestamp| format!("{} ago", length(now.as_second() - time.as_second()));
        let cells = [
            stored.key.namespace.clone(),
            if stored.is_legacy { stored.to_string() } else { stored.key.name.clone() },
            format!("{} {}", spec.schedule, spec.time_zone.as_deref().unwrap_or_default()).trim().to_owned(),
            state.to_owned(),
            status.next_time.as_ref().map_or(NONE.to_owned(), |time| ahead(time.0)),
            status.last_success_time.as_ref().map_or(NONE.to_owned(), |time| ago(time.0)),
            status.active.to_string(),
            status.missed.to_string(),
            one_line(message),
        ];
        table.row(&cells[columns.clone()]);
    }
    table.take()
}

pub fn runs(runs: &[ScheduleRun]) -> String {
    let mut table = Table::new(["NAME", "SLOT", "PHASE", "ATTEMPTS", "TOOK", "DETAILS"]);
    for ScheduleRun { metadata, spec, status, .. } in runs {
        table.row([
            metadata.name.as_deref().unwrap_or_default(),
            &spec.slot.as_ref().map_or(NONE.to_owned(), |slot| slot.0.to_string()),
            status.phase.as_str(),
            &status.attempts.to_string(),
            if status.duration.is_empty() { NONE } else { &status.duration },
            &details(status),
        ]);
    }
    table.take()
}

/// What a run says of itself, on one line.
pub fn details(status: &RunStatus) -> String {
    let parts = [
        ("", &status.message),
        ("backup ", &status.backup),
        ("restored in ", &status.restore_duration),
        ("the query returned ", &status.result),
    ];
    let parts =
        parts.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("{label}{}", one_line(text)));
    Vec::from_iter(parts).join("; ")
}

fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
