//! A claim asks the line for the machines that it lacks, and binds those that it is given with one write each.

mod plan;
mod supply;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::*;
use roadstead_api::hobbyfarm::{Session, VirtualMachine, VirtualMachineClaim, bind_mode};
use roadstead_api::timestamp::later;
use roadstead_labs_core::{Meta as _, Records, machines};
use roadstead_runtime::{ApiError, Urgency};

use self::plan::{Holding, Need, Snapshot};
use self::supply::Supply;
use crate::controller::{Controller, GRACE, Outcome, Task, each, until};
use crate::line::{Answer, Pick, Standing};
use crate::machine::{self, Blueprint};
use crate::names;
use crate::report::Report;
use crate::seats::Owner;

/// The line answers at once, so a write that failed is not repeated sooner than this.
const AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(crate) fn serve_line(controller: &Controller) {
    let news = controller.line.lock().serve();
    for claim in news.answered {
        controller.rush.note_binding();
        controller.wake(Task::Claim(claim), Urgency::Urgent);
    }
    news.moved.into_iter().for_each(|claim| controller.report(Report::Place(claim)));
}

pub(crate) async fn turn(controller: &Controller, name: &str) -> Outcome {
    let records = &controller.records;
    let answer = controller.line.lock().collect(name);
    let followed = match &answer {
        Some(answer) => follow(controller, name, answer).await,
        None => Ok(()),
    };
    if followed.is_err() {
        tokio::time::sleep(AFTER_FAILURE).await;
    }
    // It is back in line before its picks are let go, so that a failed write does not cost it its turn.
    let (unwanted, mut wake) = line_up(controller, name);
    if let Some(Answer::Picks(picks)) = &answer {
        controller.line.lock().settle(picks);
        controller.wake(Task::Line, Urgency::Urgent);
    }
    followed?;
    each(unwanted.iter().map(|it| machine::taint(records, it))).await?;

    let Some(claim) = records.claims.get(name) else { return Ok(None) };
    if is_over(&claim) {
        let machines = records.machines.keyed(name);
        each(machines.iter().filter(|it| machines::is_sound(it)).map(|it| machine::taint(records, it))).await?;
        if !claim.is_deleting() {
            records.claims.delete(&claim).await?;
        }
        return Ok(None);
    }
    let (session, written) = (claim.label(SESSION_LABEL), later(claim.created(), GRACE));
    let lists_it =
        |session: Option<Arc<Session>>| session.is_some_and(|it| it.spec.vm_claim.iter().any(|it| it == name));
    if !session.is_empty() && !lists_it(records.sessions.get(session)) {
        if Timestamp::now() < written {
            wake = Some(wake.map_or(written, |wake| wake.min(written)));
        } else if !lists_it(records.sessions.fresh(session).await?) {
            records.claims.update_status(&claim, |it| it.status.tainted = true).await?;
        }
    }
    controller.report(Report::Claim(name.to_owned()));
    Ok(wake.map(until))
}

fn is_over(claim: &VirtualMachineClaim) -> bool {
    claim.status.tainted || claim.is_deleting()
}

fn snapshot(controller: &Controller, name: &str) -> Option<Snapshot> {
    let records = &controller.records;
    let claim = records.claims.get(name).filter(|claim| !is_over(claim))?;
    // Seats are read first: a machine that arrives in between then fills its seat, and is not taken for its past.
    let seats = controller.seats.lock().row(&Owner::Claim(name.to_owned()));
    let was_whole = controller.line.lock().was_whole(name);
    let machines = records.machines.keyed(name);
    let (holding, supply) = (Holding::of(&claim, &machines), Supply::of(records, &claim));
    Some(Snapshot { claim, machines, holding, supply, seats, was_whole })
}

/// Puts a claim in the line or takes it out. Returns the machines that it must not keep, and when to look again.
pub(crate) fn line_up(controller: &Controller, name: &str) -> (Vec<Arc<VirtualMachine>>, Option<Timestamp>) {
    let now = Timestamp::now();
    let (mut unwanted, mut request, mut wake) = (Vec::new(), None, None);
    if let Some(snapshot) = snapshot(controller, name) {
        let Holding { held, extra } = &snapshot.holding;
        unwanted.extend(extra.iter().cloned());
        match snapshot.need(now) {
            Need::Nothing => {
                let is_ready = held.values().all(|it| machines::is_running(it));
                if let Some(arrived) = controller.line.lock().mark_whole(name, is_ready) {
                    controller.time_to_ready.observe(arrived.duration_until(now).as_secs_f64());
                }
            }
            Need::Machines(lacking, rests_until) => (request, wake) = (Some(lacking), rests_until),
            Need::Mending(_) if snapshot.standing() == Standing::Interrupted => unwanted.extend(held.values().cloned()),
            Need::Mending(_) | Need::Patience => {}
        }
    }
    let has_changed = match request {
        Some(request) => controller.line.lock().ask(name, request),
        None => controller.line.lock().leave(name),
    };
    if has_changed {
        controller.wake(Task::Line, Urgency::Urgent);
    }
    (unwanted, wake)
}

async fn follow(controller: &Controller, name: &str, answer: &Answer) -> Result<(), ApiError> {
    let Some(snapshot) = snapshot(controller, name) else { return Ok(()) };
    let Snapshot { claim, holding: Holding { held, .. }, .. } = &snapshot;
    match answer {
        Answer::Picks(picks) => {
            each(picks.iter().filter(|it| !held.contains_key(&it.seat)).map(|it| bind(controller, claim, it))).await
        }
        // Its learner could have opened these already, so they do not go back to the pool.
        Answer::Yield if snapshot.standing() == Standing::Interrupted && held.len() < claim.spec.vm.len() => {
            each(held.values().map(|it| machine::taint(&controller.records, it))).await
        }
        Answer::Yield => Ok(()),
    }
}

async fn bind(controller: &Controller, claim: &VirtualMachineClaim, pick: &Pick) -> Result<(), ApiError> {
    let why = match take_or_make(&controller.records, claim, pick).await {
        Err(error) if error.is_refusal() => format!("a machine cannot be bound: {error}"),
        bound => return bound,
    };
    controller.seats.lock().lose(Owner::Claim(claim.name().to_owned()), &pick.seat, why, Timestamp::now());
    Ok(())
}

async fn take_or_make(records: &Records, claim: &VirtualMachineClaim, pick: &Pick) -> Result<(), ApiError> {
    // After a conflict this sees the stored machine, which another leader may have given away.
    let take = |machine: &mut VirtualMachine| {
        if machine::is_free(machine) {
            (machine.spec.vm_claim_id, machine.spec.user) = (claim.name().to_owned(), claim.spec.user.clone());
            machine.set_label(BOUND_LABEL, true);
            machine.set_annotation(MACHINE_NAME_ANNOTATION, &pick.seat);
        }
    };
    let Some(environment) = &pick.make_in else {
        let Some(machine) = records.machines.get(&pick.machine) else { return Ok(()) };
        return records.machines.update(&machine, take).await.map(drop);
    };
    let Some(wanted) = claim.spec.vm.get(&pick.seat) else { return Ok(()) };
    let restriction = names::restriction(claim.spec.restricted_bind, &claim.spec.restricted_bind_value);
    let blueprint = Blueprint::new(records, claim.label(EVENT_LABEL), environment, &wanted.template, restriction);
    let blueprint = blueprint.map_err(|error| ApiError::BadRequest(error.0))?;
    let mut machine = blueprint.machine(&pick.machine, true).with_labels([(CLAIM_LABEL, claim.name())]).owned_by(claim);
    take(&mut machine);
    records.machines.ensure(&machine).await.map(drop)
}

/// Writes down what the machines and the line already say of a claim.
pub(crate) async fn report(controller: &Controller, name: &str) -> Result<(), ApiError> {
    let records = &controller.background;
    let Some(snapshot) = snapshot(controller, name) else { return Ok(()) };
    let Snapshot { claim, holding: Holding { held, .. }, supply, seats, .. } = &snapshot;
    let need = snapshot.need(Timestamp::now());

    let mut status = claim.status.clone();
    (if supply.is_dynamic { bind_mode::DYNAMIC } else { bind_mode::STATIC }).clone_into(&mut status.bind_mode);
    (status.bound, status.error) = (need == Need::Nothing, matches!(need, Need::Mending(_)));
    status.ready = status.bound && held.values().all(|it| machines::is_running(it));
    status.place_in_line = controller.line.lock().place(name);
    let trouble = seats.values().find_map(|seat| seat.trouble.as_ref()).map(|why| format!("trying again, since {why}"));
    let mut starting = held.values().filter(|it| !machines::is_running(it)).map(|it| it.status.message.clone());
    status.message = match need {
        Need::Nothing if status.ready => String::new(),
        Need::Nothing => trouble.or_else(|| starting.find(|it| !it.is_empty())).unwrap_or_default(),
        Need::Machines(..) => trouble.unwrap_or_else(|| "waiting for a machine to come free".to_owned()),
        Need::Patience => "waiting for the class to open".to_owned(),
        Need::Mending(why) => why,
    };

    let list = |claim: &mut VirtualMachineClaim| {
        for (seat, wanted) in claim.spec.vm.iter_mut().filter(|_| status.bound) {
            wanted.vm_id = held.get(seat).map(|it| it.name().to_owned()).unwrap_or_default();
        }
    };
    let listed = records.claims.swap(claim, list).await?;
    records.claims.swap_status(&listed, |it| it.status = status).await?;
    for machine in held.values().filter(|it| !it.status.environment_id.is_empty()) {
        records.machines.update_status(machine, |it| it.status.allocated = true).await?;
    }
    Ok(())
}
