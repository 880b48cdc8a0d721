//! A set keeps `count` machines, those that learners have included.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::{EVENT_LABEL, SET_FINALIZER, SET_LABEL};
use roadstead_api::hobbyfarm::{VirtualMachine, VirtualMachineSet, VirtualMachineSetStatus};
use roadstead_labs_core::machines::{self, ConfigError};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{ApiError, Urgency};

use crate::controller::{Controller, Outcome, Task, each, until};
use crate::machine::{self, Blueprint};
use crate::names::{self, SEAT_ANNOTATION};
use crate::report::Report;
use crate::seats::{Owner, Row};

/// The most machines of one set, which is also the most that a Reservation's pod set holds.
const MOST_MACHINES: i64 = roadstead_labs_core::rooms::MOST_MACHINES as i64;
/// The most that one turn makes, so that an edit takes effect soon.
const BATCH: usize = 64;
/// A seat stays vacant while this many of its failed machines cannot be destroyed, since each may cost money.
const MOST_WRECKS: usize = 3;

#[derive(Debug, Default)]
struct Plan {
    /// Seats, and the names of their new machines.
    make: Vec<(String, String)>,
    discard: Vec<Arc<VirtualMachine>>,
    /// When a seat that backs off is due.
    wake: Option<Timestamp>,
}

fn plan(set: &VirtualMachineSet, machines: &[Arc<VirtualMachine>], seats: &Row, now: Timestamp) -> Plan {
    let spec = &set.spec;
    let fits = |it: &VirtualMachine| {
        it.spec.vm_template_id == spec.vm_template && machine::environment_of(it) == spec.environment
    };
    let (mut discard, live): (Vec<_>, Vec<_>) =
        machines.iter().filter(|it| machines::is_sound(it)).cloned().partition(|it| machine::is_free(it) && !fits(it));
    let count = usize::try_from(spec.count.min(MOST_MACHINES)).unwrap_or_default();

    let mut spare: Vec<_> = live.iter().filter(|it| machine::is_free(it)).cloned().collect();
    spare.sort_by_key(|it| machines::is_running(it));
    discard.extend(spare.into_iter().take(live.len().saturating_sub(count)));

    let mut plan = Plan { discard, ..Plan::default() };
    // One that is used up keeps its seat until it is being deleted, so that there are never more than `count`.
    let seated: Vec<_> = machines.iter().filter(|it| !it.is_deleting()).collect();
    let filled: HashSet<_> = seated.iter().map(|it| it.annotation(SEAT_ANNOTATION)).collect();
    let uids: HashMap<_, _> = machines.iter().map(|it| (it.name(), it.uid())).collect();
    let vacant = (0..).map(|seat: usize| seat.to_string()).filter(|seat| !filled.contains(seat.as_str()));
    let mut wrecks = HashMap::<_, usize>::new();
    for wreck in machines.iter().filter(|it| !it.status.failure.is_empty()) {
        *wrecks.entry(wreck.annotation(SEAT_ANNOTATION)).or_default() += 1;
    }
    let stem = if spec.base_name.is_empty() { set.name() } else { &spec.base_name };
    for seat in vacant.take(count.saturating_sub(seated.len())) {
        let past = seats.get(&seat).cloned().unwrap_or_default();
        if now < past.rests_until {
            plan.wake = Some(plan.wake.map_or(past.rests_until, |wake| wake.min(past.rests_until)));
        } else if plan.make.len() < BATCH && wrecks.get(seat.as_str()).is_none_or(|count| *count < MOST_WRECKS) {
            let name = names::successor(stem, &format!("{}/{seat}", set.uid()), &past.last, &uids);
            plan.make.push((seat, name));
        }
    }
    plan
}

pub(crate) async fn turn(controller: &Controller, name: &str) -> Outcome {
    let records = &controller.records;
    let Some(set) = records.sets.get(name).filter(|set| !set.is_deleting()) else { return Ok(None) };
    controller.report(Report::Set(name.to_owned()));
    // Seats are read first: a machine that arrives in between then fills its seat, and is not taken for its past.
    let seats = controller.seats.lock().row(&Owner::Set(name.to_owned()));
    let machines = records.machines.labelled(SET_LABEL, name);
    let plan = plan(&set, &machines, &seats, Timestamp::now());

    // A claim that takes one of these meanwhile wins.
    each(plan.discard.iter().map(|it| records.machines.swap_status(it, |it| it.status.tainted = true))).await?;
    let Ok(blueprint) = blueprint(records, &set) else { return Ok(None) };
    each(plan.make.iter().map(|(seat, name)| make(controller, &set, &blueprint, seat, name))).await?;
    let spare = machines.iter().filter(|it| plan.discard.is_empty() && machine::is_free(it));
    each(spare.map(|it| records.machines.swap(it, |it| blueprint.relabel(it)))).await?;
    Ok(plan.wake.map(until))
}

fn blueprint<'a>(records: &Records, set: &'a VirtualMachineSet) -> Result<Blueprint<'a>, ConfigError> {
    let spec = &set.spec;
    let restriction = names::restriction(spec.restricted_bind, &spec.restricted_bind_value);
    Blueprint::new(records, set.label(EVENT_LABEL), &spec.environment, &spec.vm_template, restriction)
}

async fn make(
    controller: &Controller,
    set: &VirtualMachineSet,
    blueprint: &Blueprint<'_>,
    seat: &str,
    name: &str,
) -> Result<(), ApiError> {
    let mut machine = blueprint.machine(name, false).with_labels([(SET_LABEL, set.name())]).owned_by(set);
    set.name().clone_into(&mut machine.spec.vm_set_id);
    machine.set_annotation(SEAT_ANNOTATION, seat);
    machine.set_finalizer(SET_FINALIZER, true);
    match controller.records.machines.ensure(&machine).await {
        Err(error) if error.is_refusal() => {
            let why = format!("a machine cannot be created: {error}");
            controller.seats.lock().lose(Owner::Set(set.name().to_owned()), seat, why, Timestamp::now());
            controller.wake(Task::Set(set.name().to_owned()), Urgency::Routine);
            controller.wake(Task::Event(set.label(EVENT_LABEL).to_owned()), Urgency::Routine);
            Ok(())
        }
        made => made.map(drop),
    }
}

/// The status that a set should have.
pub(crate) fn status(controller: &Controller, set: &VirtualMachineSet) -> VirtualMachineSetStatus {
    let machines = controller.records.machines.labelled(SET_LABEL, set.name());
    let count = |holds: &dyn Fn(&VirtualMachine) -> bool| machines.iter().filter(|it| holds(it)).count() as i64;
    let message = match blueprint(&controller.records, set) {
        Err(error) => Some(error.0),
        Ok(_) if set.spec.count > MOST_MACHINES => Some(format!("a set has at most {MOST_MACHINES} machines")),
        Ok(it) if count(&|machine| machine::is_up(machine, it.config.starts_when_claimed())) >= set.spec.count => None,
        Ok(_) => controller.seats.lock().trouble(&Owner::Set(set.name().to_owned())),
    };
    VirtualMachineSetStatus {
        available: count(&machines::is_sound),
        provisioned: count(&|_| true),
        message: message.unwrap_or_default(),
        ..set.status.clone()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use roadstead_api::hobbyfarm::{VirtualMachineSetSpec, VirtualMachineSpec, phase};

    use super::*;
    use crate::seats::Seat;

    /// Machines are letters: Running, Starting, Bound, Tainted, Deleting, or of another template. Each sits at its index.
    fn planned(count: i64, letters: &str, seats: &Row) -> Plan {
        let machine = |(index, letter): (usize, char)| {
            let mut machine = VirtualMachine::new(format!("{letter}{index}"), VirtualMachineSpec::default());
            machine.set_annotation(SEAT_ANNOTATION, index);
            match letter {
                'r' => machine.status.status = phase::RUNNING.into(),
                'b' => machine.spec.vm_claim_id = "claim".into(),
                't' => machine.status.tainted = true,
                'd' => machine.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)),
                'o' => machine.spec.vm_template_id = "other".into(),
                _ => {}
            }
            Arc::new(machine)
        };
        let set = VirtualMachineSet::new("pool", VirtualMachineSetSpec { count, ..VirtualMachineSetSpec::default() });
        plan(&set, &Vec::from_iter(letters.chars().enumerate().map(machine)), seats, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_set_fills_its_vacant_seats_and_gives_up_only_spares() {
        for (count, machines, seats, discarded) in [
            (2, "", "0 1", ""),
            (3, "rtb", "", ""),
            (3, "rdb", "1", ""),
            (2, "rsb", "", "s1"),
            (0, "rbb", "", "r0"),
            (1, "ttr", "", ""),
            (1, "o", "", "o0"),
            (-1, "r", "", "r0"),
        ] {
            let plan = planned(count, machines, &Row::new());
            assert_eq!(Vec::from_iter(plan.make.iter().map(|it| &*it.0)).join(" "), seats, "{machines}");
            assert_eq!(Vec::from_iter(plan.discard.iter().map(|it| it.name())).join(" "), discarded, "{machines}");
        }
        assert_eq!(planned(i64::MAX, "", &Row::new()).make.len(), BATCH);
    }

    #[test]
    fn failed_machines_that_cannot_be_destroyed_do_not_pile_up() {
        let mut wreck = VirtualMachine::default();
        wreck.set_annotation(SEAT_ANNOTATION, 0);
        wreck.status.failure = "the apply failed".into();
        wreck.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        let wreck = Arc::new(wreck);
        let set = VirtualMachineSet::new("pool", VirtualMachineSetSpec { count: 2, ..Default::default() });
        for (wrecks, seats) in [(MOST_WRECKS - 1, "0 1"), (MOST_WRECKS, "1")] {
            let plan = plan(&set, &vec![wreck.clone(); wrecks], &Row::new(), Timestamp::UNIX_EPOCH);
            assert_eq!(Vec::from_iter(plan.make.iter().map(|it| &*it.0)).join(" "), seats);
        }
    }

    #[test]
    fn a_seat_backs_off_and_its_next_machine_has_a_new_name() {
        let row = |seat| Row::from([("0".to_owned(), seat)]);
        let resting = planned(1, "", &row(Seat { rests_until: Timestamp::MAX, ..Seat::default() }));
        assert_eq!((resting.make.len(), resting.wake), (0, Some(Timestamp::MAX)));
        let second = planned(1, "", &row(Seat { last: "uid".into(), ..Seat::default() }));
        assert_ne!(second.make, planned(1, "", &Row::new()).make);
    }
}
