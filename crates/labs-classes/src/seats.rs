//! Places that machines fill one after another: the seats of a set, and the named machines of a claim.
//!
//! A machine is named after the one before it in its seat. Every replica has seen that one, so they agree on the name,
//! and it is a new one. Nothing here is stored: after a restart, a seat that kept failing is tried afresh.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::{MACHINE_NAME_ANNOTATION, SET_LABEL};
use roadstead_api::hobbyfarm::{VirtualMachine, phase};
use roadstead_api::timestamp::later;
use roadstead_labs_core::{Meta as _, machines};

use crate::names::SEAT_ANNOTATION;

const LONGEST_DELAY: Duration = Duration::from_secs(5 * 60);
/// The loss of a machine that ran at this age has nothing to do with the losses before it.
const PROVEN: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Set(String),
    Claim(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Seat {
    /// The UID of its latest machine.
    pub last: String,
    /// How many of its machines in a row were lost.
    pub losses: u32,
    /// It is not filled before this.
    pub rests_until: Timestamp,
    /// Why the last was lost, until another runs.
    pub trouble: Option<String>,
}

/// One owner's seats, by name.
pub(crate) type Row = BTreeMap<String, Seat>;

pub(crate) struct Seats {
    first_delay: Duration,
    rows: HashMap<Owner, Row>,
}

impl Seats {
    pub fn new(first_delay: Duration) -> Self {
        Self { first_delay, rows: HashMap::new() }
    }

    pub fn row(&self, owner: &Owner) -> Row {
        self.rows.get(owner).cloned().unwrap_or_default()
    }

    pub fn trouble(&self, owner: &Owner) -> Option<String> {
        let troubled = self.rows.get(owner)?.values().filter(|seat| seat.trouble.is_some());
        troubled.max_by_key(|seat| seat.rests_until)?.trouble.clone()
    }

    /// Returns whether the owner had trouble.
    pub fn forget(&mut self, owner: &Owner) -> bool {
        self.rows.remove(owner).is_some_and(|row| row.values().any(|seat| seat.trouble.is_some()))
    }

    /// Counts a machine that was lost, or could not be made.
    pub fn lose(&mut self, owner: Owner, name: &str, why: String, now: Timestamp) {
        let first_delay = self.first_delay;
        let seat = self.seat(owner, name);
        let delay = first_delay.saturating_mul(2u32.saturating_pow(seat.losses)).min(LONGEST_DELAY);
        (seat.losses, seat.rests_until, seat.trouble) = (seat.losses.saturating_add(1), later(now, delay), Some(why));
    }

    pub fn observe(&mut self, old: Option<&VirtualMachine>, new: Option<&VirtualMachine>, now: Timestamp) {
        let Some(machine) = new.or(old) else { return };
        let is_lost = old.is_none_or(machines::is_sound) && !new.is_some_and(machines::is_sound);
        let is_used_up = machine.status.tainted && machine.status.failure.is_empty();
        let is_proven = old.is_some_and(|it| it.status.status == phase::RUNNING && later(it.created(), PROVEN) < now);
        for (owner, name) in places(machine) {
            let is_newcomer = old.is_none_or(|old| places(old).all(|(known, _)| known != owner));
            let seat = self.seat(owner.clone(), name);
            if is_newcomer {
                machine.uid().clone_into(&mut seat.last);
            }
            if new.is_some_and(machines::is_running) {
                seat.trouble = None;
            }
            if is_lost && (is_used_up || is_proven) {
                seat.losses = 0;
            }
            if is_lost && !is_used_up {
                self.lose(owner, name, why_lost(machine), now);
            }
        }
    }

    fn seat(&mut self, owner: Owner, name: &str) -> &mut Seat {
        self.rows.entry(owner).or_default().entry(name.to_owned()).or_default()
    }
}

/// A machine that HobbyFarm made has none.
fn places(machine: &VirtualMachine) -> impl Iterator<Item = (Owner, &str)> {
    let in_set = (Owner::Set(machine.label(SET_LABEL).to_owned()), machine.annotation(SEAT_ANNOTATION));
    let in_claim = (Owner::Claim(machine.spec.vm_claim_id.clone()), machine.annotation(MACHINE_NAME_ANNOTATION));
    [in_set, in_claim].into_iter().filter(|(_, seat)| !seat.is_empty())
}

fn why_lost(machine: &VirtualMachine) -> String {
    match machine.status.failure.as_str() {
        "" => format!("machine `{}` was deleted", machine.name()),
        failure => format!("machine `{}` failed: {failure}", machine.name()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_with_each_loss_until_a_machine_serves_a_learner() {
        let (mut seats, owner) = (Seats::new(Duration::from_secs(100)), Owner::Set("pool".into()));
        let now = Timestamp::UNIX_EPOCH;
        let mut end = |edit: fn(&mut VirtualMachine)| {
            let mut sound = VirtualMachine::default().with_labels([(SET_LABEL, "pool")]);
            sound.set_annotation(SEAT_ANNOTATION, 0);
            let mut ended = sound.clone();
            edit(&mut ended);
            for (old, new) in [(None, Some(&sound)), (Some(&sound), Some(&ended)), (Some(&ended), None)] {
                seats.observe(old, new, now);
            }
            let seat = &seats.row(&owner)["0"];
            (seat.losses, seat.rests_until.as_second())
        };
        assert_eq!(end(|it| it.status.failure = "no image".into()), (1, 100));
        assert_eq!(end(|_| {}), (2, 200));
        assert_eq!(end(|_| {}), (3, 300));
        assert_eq!(end(|it| it.status.tainted = true).0, 0);
    }
}
