//! The pods of a queue, in all clusters together, never ask for more than it has.
//!
//! Every cluster of a sandbox has the same clock, so this goes by the times on the pods, not by when they were seen.
//! Those are whole seconds, and each doubt is settled in the product's favour: an excess of two seconds always shows.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::runs::{Charge, Runs, TIME_TO_UNDO};

/// The CPUs of each queue.
#[derive(Default)]
pub struct Quotas(BTreeMap<String, i64>);

/// How a queue was used.
#[derive(Default)]
struct Use {
    peak: i64,
    excesses: Vec<Range<Timestamp>>,
}

impl Quotas {
    pub fn set(&mut self, queue: &str, cpus: u32) {
        self.0.insert(queue.to_owned(), cpus.into());
    }

    /// An excess is allowed only if a frozen leader can have caused it, and it was undone in time.
    pub fn check(&self, runs: &Runs) -> Result<()> {
        for (queue, quota, Use { excesses, .. }) in self.uses(runs) {
            let is_allowed = |it: &Range<Timestamp>| runs.freezes.cover(it.start) && it.end <= it.start + TIME_TO_UNDO;
            if let Some(Range { start, end }) = excesses.iter().find(|excess| !is_allowed(excess)) {
                let pods = charges(runs, queue).filter(|charge| charge.time.contains(start));
                let pods: Vec<_> = pods.map(|charge| (&charge.pod, charge.cpus)).collect();
                bail!("`{queue}` was over its {quota} CPUs from {start} to {end}, with {pods:?}");
            }
        }
        Ok(())
    }

    /// Otherwise the load was too light to show anything. Only the largest queues count: a pod or two fill others.
    pub fn check_some_was_reached(&self, runs: &Runs) -> Result<()> {
        let largest = self.0.values().copied().max().unwrap_or_default();
        ensure!(self.uses(runs).any(|(_, _, used)| used.peak >= largest), "no large queue was ever full");
        Ok(())
    }

    pub fn describe(&self, runs: &Runs) -> String {
        let describe = |(queue, quota, Use { peak, excesses })| {
            format!("`{queue}` used at most {peak} of {quota} CPUs, and was over {} times", excesses.len())
        };
        self.uses(runs).map(describe).collect::<Vec<_>>().join("; ")
    }

    fn uses<'a>(&'a self, runs: &'a Runs) -> impl Iterator<Item = (&'a str, i64, Use)> {
        self.0.iter().map(move |(queue, &quota)| (queue.as_str(), quota, Use::of(charges(runs, queue), quota)))
    }
}

impl Use {
    fn of<'a>(charges: impl Iterator<Item = &'a Charge>, quota: i64) -> Self {
        let mut changes = BTreeMap::<Timestamp, i64>::new();
        for Charge { cpus, time, .. } in charges.filter(|charge| !charge.time.is_empty()) {
            *changes.entry(time.start).or_default() += cpus;
            *changes.entry(time.end).or_default() -= cpus;
        }
        let (mut found, mut used, mut over_since) = (Self::default(), 0, None);
        for (time, change) in changes {
            used += change;
            found.peak = found.peak.max(used);
            if used > quota {
                over_since.get_or_insert(time);
            } else {
                found.excesses.extend(over_since.take().map(|since| since..time));
            }
        }
        found
    }
}

fn charges<'a>(runs: &'a Runs, queue: &'a str) -> impl Iterator<Item = &'a Charge> {
    runs.charges().iter().filter(move |charge| charge.queue == queue)
}

#[cfg(test)]
mod tests {
    use super::{
        super::{
            complaint,
            runs::tests::{at, ended, pod},
        },
        *,
    };

    /// Jobs of one pod each, which live from one second to another, and are all seen long afterwards.
    fn after(lives: &[(i64, i64)]) -> (Quotas, Runs) {
        let (mut quotas, mut runs) = (Quotas::default(), Runs::default());
        quotas.set("q", 2);
        runs.freezes.begin(at(100));
        runs.freezes.end(at(110));
        for (number, &(created, finished)) in lives.iter().enumerate() {
            let name = number.to_string();
            runs.expect(&name, 1);
            runs.see(&ended(pod(&name, &name, &name, created), "Succeeded", finished), false, at(1000));
        }
        (quotas, runs)
    }

    fn check(lives: &[(i64, i64)]) -> Result<()> {
        let (quotas, runs) = after(lives);
        quotas.check(&runs)
    }

    #[test]
    fn an_excess_is_caught_in_whatever_order_the_pods_are_seen() {
        check(&[(5, 9), (0, 9), (0, 5)]).unwrap();
        assert!(complaint(check(&[(3, 9), (0, 9), (0, 5)])).contains("over its 2 CPUs"));
    }

    #[test]
    fn an_excess_is_allowed_only_for_five_seconds_and_after_a_freeze() {
        check(&[(90, 130), (90, 130), (110, 116)]).unwrap();
        complaint(check(&[(90, 130), (90, 130), (110, 117)]));
        complaint(check(&[(90, 130), (90, 130), (120, 123)]));
    }

    #[test]
    fn a_job_that_nobody_announced_is_charged_for_one_pod() {
        let (quotas, mut runs) = after(&[(0, 9)]);
        for name in ["needed", "spare"] {
            runs.see(&ended(pod("a", "a", name, 0), "Succeeded", 2), false, at(1000));
        }
        quotas.check(&runs).unwrap();
        runs.see(&ended(pod("b", "b", "third", 0), "Succeeded", 2), false, at(1000));
        complaint(quotas.check(&runs));
    }

    #[test]
    fn a_load_that_fills_no_queue_shows_nothing() {
        let (quotas, runs) = after(&[(0, 5), (5, 9)]);
        complaint(quotas.check_some_was_reached(&runs));
        let (mut quotas, runs) = after(&[(0, 5), (2, 9)]);
        quotas.check_some_was_reached(&runs).unwrap();
        quotas.set("larger", 4);
        complaint(quotas.check_some_was_reached(&runs));
    }
}
