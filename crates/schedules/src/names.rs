//! The names of runs and attempts. Every replica and every version must derive the same ones, or slots would double.

use jiff::Timestamp;
use roadstead_api::syntax::LONGEST_LABEL;

/// Leaves room, within the 63 characters of a Job's name, for a hash, a time and the number of an attempt.
const LONGEST_STEM: usize = 30;

/// What the name of every run of one schedule begins with.
pub(crate) fn prefix(schedule: &str, uid: &str) -> String {
    format!("{}-{}-", shorten(schedule, LONGEST_STEM).replace('.', "-"), short_hash(uid))
}

/// The name of the run for a slot.
pub(crate) fn slot_run(schedule: &str, uid: &str, slot: Timestamp) -> String {
    format!("{}{}", prefix(schedule, uid), slot.strftime("%Y%m%d-%H%M%S"))
}

/// The name of the run that a schedule gets for a value of its annotation `roadstead.dev/run-now`.
pub fn requested_run(schedule: &str, uid: &str, request: &str) -> String {
    format!("{}now-{}", prefix(schedule, uid), short_hash(request))
}

/// The name of an attempt, and of the work that is made for it. Numbers start at 1.
pub(crate) fn attempt(run: &str, number: u32) -> String {
    if number <= 1 { run.to_owned() } else { format!("{run}-{number}") }
}

/// A schedule's name as its runs carry it in the label `roadstead.dev/schedule`.
pub fn label_value(schedule: &str) -> &str {
    shorten(schedule, LONGEST_LABEL)
}

/// FNV-1a, which unlike the standard library's hasher is the same for ever.
pub(crate) fn hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

pub(crate) fn short_hash(text: &str) -> String {
    let digits = std::iter::successors(Some(hash(text)), |rest| Some(rest / 36));
    digits.take(8).filter_map(|rest| char::from_digit((rest % 36) as u32, 36)).collect()
}

fn shorten(name: &str, limit: usize) -> &str {
    name[..name.floor_char_boundary(limit)].trim_end_matches(['-', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_never_change_and_fit_a_job() {
        let slot = "2027-03-02T09:00:00Z".parse().unwrap();
        assert_eq!(hash("a"), 0xaf63_dc4c_8601_ec8c);
        assert_eq!(slot_run("db.nightly", "a", slot), "db-nightly-grr4viog-20270302-090000");
        assert!(attempt(&slot_run(&"x".repeat(253), "a", slot), 21).len() <= LONGEST_LABEL);
        assert_eq!(label_value(&format!("{}.tail", "x".repeat(62))), "x".repeat(62));
    }
}
