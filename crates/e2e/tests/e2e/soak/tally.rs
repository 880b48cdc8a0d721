//! How much has happened, of each sort.

use std::{cell::RefCell, collections::BTreeMap, fmt};

use anyhow::{Result, ensure};

use super::persist;

/// A sort of thing that is counted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    /// Work that was done.
    Work,
    Faults,
    /// Ends of a controller's process.
    Exits,
}

#[derive(Default)]
pub struct Tally(RefCell<BTreeMap<Sort, BTreeMap<&'static str, u64>>>);

impl Tally {
    pub fn add(&self, sort: Sort, name: &'static str) {
        *self.0.borrow_mut().entry(sort).or_default().entry(name).or_default() += 1;
    }

    /// Waits until some more of each of `work` has been done.
    pub async fn until_more(&self, work: &[&str]) -> Result<()> {
        let before = self.counts(Sort::Work);
        persist("work of every kind goes on", async || {
            let now = self.counts(Sort::Work);
            let stalled: Vec<_> = work.iter().filter(|name| now.get(**name) == before.get(**name)).collect();
            ensure!(stalled.is_empty(), "no more {stalled:?} are done");
            Ok(())
        })
        .await
    }

    pub fn progress(&self) -> String {
        format!("{}; {} faults", self.list(Sort::Work), self.counts(Sort::Faults).values().sum::<u64>())
    }

    fn counts(&self, sort: Sort) -> BTreeMap<&'static str, u64> {
        self.0.borrow().get(&sort).cloned().unwrap_or_default()
    }

    fn list(&self, sort: Sort) -> String {
        self.counts(sort).iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [work, faults, exits] = [Sort::Work, Sort::Faults, Sort::Exits].map(|sort| self.list(sort));
        write!(f, "work: {work}\nfaults: {faults}\ncontrollers that ended: {exits}")
    }
}
