//! A log reads the same however it was saved, accounts for each of its lines, and reads back once written.

#![no_main]

#[path = "../../crates/simulator/src/trace.rs"]
mod trace;

use trace::{Trace, TraceJob};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let read = Trace::parse(text);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    assert_eq!(Trace::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), read);
    let Ok(trace) = read else { return };

    let starts = text.lines().filter_map(|line| line.chars().find(|it| !it.is_whitespace() && *it != '\u{feff}'));
    assert_eq!(trace.jobs.len() + trace.dropped.total(), starts.filter(|start| *start != ';').count());
    assert!(trace.jobs.is_sorted_by_key(|job| job.submitted));

    let again = Trace::parse(&trace.jobs.iter().map(write).collect::<String>()).unwrap();
    assert_eq!(again.jobs, Vec::from_iter(trace.jobs.iter().zip(1..).map(|(job, line)| TraceJob { line, ..*job })));
});

fn write(&TraceJob { submitted, processors, time_limit, run_time, owner, .. }: &TraceJob) -> String {
    let [submitted, run_time, time_limit] =
        [Some(submitted), Some(run_time), time_limit].map(|time| time.map_or(-1.0, |time| time.as_secs_f64()));
    let [user, group, queue] = [owner.user, owner.group, owner.queue].map(|id| id.map_or(-1, i64::from));
    format!("1 {submitted} -1 {run_time} -1 -1 -1 {processors} {time_limit} -1 1 {user} {group} -1 {queue} -1 -1 -1\n")
}
