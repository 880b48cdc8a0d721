//! What a claim has, and what it should ask for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::hobbyfarm::{VirtualMachine, VirtualMachineClaim};
use roadstead_labs_core::{Meta as _, machines};

use super::supply::{Closure, Supply};
use crate::line::{Request, Standing, Want};
use crate::names;
use crate::seats::Row;

/// A claim gives up on a machine after losing it this often in a row.
const MOST_LOSSES: u32 = 5;

/// The sound machines that name a claim as theirs.
#[derive(Debug, Default)]
pub(super) struct Holding {
    /// By what the claim calls them.
    pub held: BTreeMap<String, Arc<VirtualMachine>>,
    /// Those that it has no place for, as when two leaders each bound one.
    pub extra: Vec<Arc<VirtualMachine>>,
}

impl Holding {
    pub fn of(claim: &VirtualMachineClaim, machines: &[Arc<VirtualMachine>]) -> Self {
        let mut sound: Vec<_> = machines.iter().filter(|it| machines::is_sound(it)).collect();
        // The last wins: one that the claim lists, or else the one that the API shows.
        sound.sort_by_key(|it| (claim.spec.vm.values().any(|listed| listed.vm_id == it.name()), it.name()));
        let mut holding = Self::default();
        for machine in sound {
            let displaced = match machines::name_in(claim, machine) {
                Some(seat) => holding.held.insert(seat.to_owned(), machine.clone()),
                None => Some(machine.clone()),
            };
            holding.extra.extend(displaced);
        }
        holding
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Need {
    /// It has all its machines.
    Nothing,
    /// It asks for the rest, and rests until this time if it backs off.
    Machines(Request, Option<Timestamp>),
    /// Its event is about to open.
    Patience,
    /// It cannot be met as things are, for this reason.
    Mending(String),
}

pub(super) struct Snapshot {
    pub claim: Arc<VirtualMachineClaim>,
    /// Those that name it, sound or not.
    pub machines: Vec<Arc<VirtualMachine>>,
    pub holding: Holding,
    pub supply: Supply,
    pub seats: Row,
    pub was_whole: bool,
}

impl Snapshot {
    pub fn standing(&self) -> Standing {
        if self.was_whole || self.claim.spec.vm.values().all(|it| !it.vm_id.is_empty()) {
            Standing::Served
        } else if self.holding.held.is_empty() {
            Standing::New
        } else {
            Standing::Interrupted
        }
    }

    pub fn need(&self, now: Timestamp) -> Need {
        let Self { claim, machines, holding, supply, seats, .. } = self;
        let uids: HashMap<_, _> = machines.iter().map(|it| (it.name(), it.uid())).collect();
        let stem = if claim.spec.base_name.is_empty() { claim.name() } else { &claim.spec.base_name };
        let (mut wants, mut rests_until) = (Vec::new(), None);
        for (seat, wanted) in claim.spec.vm.iter().filter(|(seat, _)| !holding.held.contains_key(*seat)) {
            let (template, past) = (&wanted.template, seats.get(seat).cloned().unwrap_or_default());
            if let Some(need) = self.shortage(template) {
                return need;
            }
            if past.losses >= MOST_LOSSES {
                let why = past.trouble.unwrap_or_default();
                return Need::Mending(format!(
                    "start a new session: `{seat}` was lost {MOST_LOSSES} times in a row; last, {why}"
                ));
            }
            rests_until = rests_until.max(Some(past.rests_until).filter(|time| now < *time));
            wants.push(Want {
                seat: seat.clone(),
                template: template.clone(),
                sources: supply.sources.get(template).cloned().unwrap_or_default(),
                new_name: names::successor(stem, &format!("{}/{seat}", claim.uid()), &past.last, &uids),
            });
        }
        if wants.is_empty() {
            return Need::Nothing;
        }
        let event = claim.label(EVENT_LABEL).to_owned();
        let request = Request { event, wants, standing: self.standing(), is_resting: rests_until.is_some() };
        Need::Machines(request, rests_until)
    }

    /// What follows if there can never be as many of a template as the claim needs.
    fn shortage(&self, template: &str) -> Option<Need> {
        let needed = self.claim.spec.vm.values().filter(|it| it.template == template).count() as i64;
        let most = Some(self.supply.most(template)).filter(|most| *most < needed)?;
        Some(Need::Mending(match (self.supply.closure, self.supply.faults.get(template)) {
            (Some(Closure::NotYet), _) => return Some(Need::Patience),
            (Some(Closure::Over), _) => "the event is over".to_owned(),
            (Some(Closure::Refused), _) => "the event has not started: see its condition `Booked`".to_owned(),
            (None, Some(fault)) => format!("no `{template}` can be made: {fault}"),
            (None, None) => format!(
                "this needs {needed} of template `{template}`, and the event can have {most}: \
                 raise its `required_vms`, or the Environment's `count_capacity`"
            ),
        }))
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::hobbyfarm::names::MACHINE_NAME_ANNOTATION;
    use roadstead_api::hobbyfarm::{ClaimedMachine, VirtualMachineSpec};

    use super::*;
    use crate::line::Source;
    use crate::seats::Seat;

    /// A claim for `a` and `b` from a pool of two, with machines by name and seat.
    fn snapshot(listed_a: &str, machines: &[(&str, &str)]) -> Snapshot {
        let mut claim = VirtualMachineClaim::default();
        for (seat, vm_id) in [("a", listed_a), ("b", "")] {
            claim.spec.vm.insert(seat.into(), ClaimedMachine { template: "t".into(), vm_id: vm_id.into() });
        }
        let machines = Vec::from_iter(machines.iter().map(|(name, seat)| {
            let mut machine = VirtualMachine::new(*name, VirtualMachineSpec::default());
            machine.set_annotation(MACHINE_NAME_ANNOTATION, seat);
            Arc::new(machine)
        }));
        let sources = [("t".to_owned(), vec![Source::Set { name: "pool".into(), count: 2 }])].into();
        let (holding, supply) = (Holding::of(&claim, &machines), Supply { sources, ..Supply::default() });
        Snapshot { claim: claim.into(), machines, holding, supply, seats: Row::new(), was_whole: false }
    }

    #[test]
    fn of_two_machines_for_one_seat_the_learner_keeps_the_one_they_know() {
        for (listed, kept, extra) in [("", "m2", ["m1", "m3"]), ("m1", "m1", ["m3", "m2"])] {
            let Holding { held, extra: found } = snapshot(listed, &[("m1", "a"), ("m2", "a"), ("m3", "")]).holding;
            assert_eq!(held["a"].name(), kept);
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.name())), extra);
        }
    }

    #[test]
    fn a_claim_asks_for_what_it_lacks_unless_that_can_never_come() {
        fn seat(losses: u32) -> Row {
            [("b".into(), Seat { losses, rests_until: Timestamp::MAX, ..Seat::default() })].into()
        }
        type Edit = fn(&mut Snapshot);
        let table: [(Edit, &str); 7] = [
            (|_| {}, "standing: Interrupted, is_resting: false"),
            (|it| it.was_whole = true, "standing: Served"),
            (|it| it.seats = seat(4), "is_resting: true"),
            (|it| it.seats = seat(5), "lost 5 times"),
            (|it| it.supply.sources.clear(), "needs 2 of template `t`, and the event can have 0"),
            (|it| it.supply = Supply { closure: Some(Closure::NotYet), ..Supply::default() }, "Patience"),
            (|it| *it = snapshot("", &[("m1", "a"), ("m2", "b")]), "Nothing"),
        ];
        for (edit, expected) in table {
            let mut snapshot = snapshot("", &[("m1", "a")]);
            edit(&mut snapshot);
            let need = format!("{:?}", snapshot.need(Timestamp::UNIX_EPOCH));
            assert!(need.contains(expected), "{need}");
        }
    }
}
