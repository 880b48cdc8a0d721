//! A machine has one learner and does not fail, a learner's claim gets one machine, and the pool keeps to its size.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use roadstead_e2e::Object;

#[derive(Default)]
pub struct Machines {
    /// How many there may be at once.
    pub pool: usize,
    /// By UID, the claim of every machine so far. It is empty until there is one.
    claims: BTreeMap<String, String>,
    /// The claims that have had a machine.
    served: BTreeSet<String>,
    /// The UIDs of those that exist and are not being deleted.
    live: BTreeSet<String>,
    complaints: Vec<String>,
}

impl Machines {
    pub fn count(&self) -> usize {
        self.claims.len()
    }

    pub fn see(&mut self, machine: &Object, exists: bool) {
        let (uid, name, claim) = (machine.uid(), machine.name(), machine.text("/spec/vm_claim_id"));
        let earlier = self.claims.insert(uid.to_owned(), claim.to_owned()).unwrap_or_default();
        if earlier != claim && !earlier.is_empty() {
            self.complaints.push(format!("`{name}` went from the claim `{earlier}` to `{claim}`"));
        } else if earlier != claim && !self.served.insert(claim.to_owned()) {
            self.complaints.push(format!("the claim `{claim}` got a second machine, `{name}`"));
        }

        if !exists || machine.is_terminating() {
            self.live.remove(uid);
            return;
        }
        if self.live.insert(uid.to_owned()) && self.live.len() > self.pool {
            self.complaints.push(format!("with `{name}`, a pool of {} has {} machines", self.pool, self.live.len()));
        }
        let failure = machine.text("/status/failure");
        if !failure.is_empty() {
            self.complaints.push(format!("`{name}` was lost: {failure}"));
        }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.complaints.is_empty(), "{}", self.complaints.join("; "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use roadstead_e2e::labs;
    use serde_json::json;

    use super::{super::complaint, *};

    fn machine(name: &str, claim: &str) -> Object {
        labs::object("VirtualMachine", name).with(json!({"metadata": {"uid": name}, "spec": {"vm_claim_id": claim}}))
    }

    /// In a pool of two.
    fn check(versions: &[Object]) -> Result<()> {
        let mut machines = Machines { pool: 2, ..Machines::default() };
        versions.iter().for_each(|machine| machines.see(machine, true));
        machines.check()
    }

    #[test]
    fn a_machine_that_changes_hands_is_caught() {
        check(&[machine("a", ""), machine("a", "ada"), machine("a", "ada"), machine("b", "bob")]).unwrap();
        assert!(complaint(check(&[machine("a", "ada"), machine("a", "bob")])).contains("went from"));
        assert!(complaint(check(&[machine("a", "ada"), machine("a", "")])).contains("went from"));
    }

    #[test]
    fn a_machine_that_is_lost_or_doubled_is_caught() {
        assert!(complaint(check(&[machine("a", "ada"), machine("b", "ada")])).contains("second machine"));
        let failed = machine("a", "").with(json!({"status": {"failure": "its pod was deleted"}}));
        assert!(complaint(check(&[failed])).contains("was lost"));
    }

    #[test]
    fn a_pool_that_overflows_is_caught() {
        let [a, b, c] = ["a", "b", "c"].map(|name| machine(name, ""));
        let leaving = a.clone().with(json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
        check(&[a.clone(), b.clone(), leaving, c.clone()]).unwrap();
        assert!(complaint(check(&[a, b, c])).contains("has 3 machines"));
    }
}
