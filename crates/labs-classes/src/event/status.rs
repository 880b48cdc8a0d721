//! What an event says of itself.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use roadstead_api::hobbyfarm::names::{EVENT_LABEL, SET_LABEL};
use roadstead_api::hobbyfarm::{ScheduledEvent, VirtualMachine, time};
use roadstead_api::set_condition;
use roadstead_api::timestamp::stored;
use roadstead_labs_core::calendar::Stage;
use roadstead_labs_core::machines::MachineConfig;
use roadstead_labs_core::rooms::required;
use roadstead_labs_core::{Meta as _, Records};

use super::children::Parent;
use super::{booking, reservations_of};
use crate::controller::Controller;
use crate::machine;
use crate::seats::Owner;

pub(super) const REFUSED: &str = "Refused";
pub(super) const INVALID: &str = "Invalid";
pub(super) const WAITING: &str = "Waiting";
pub(super) const STARTING: &str = "Starting";
pub(super) const FINISHED: &str = "Finished";
pub(super) const INACTIVE: &str = "Inactive";

/// Well within what a condition's message may hold.
const LONGEST_MESSAGE: usize = 4096;

/// The substance of a condition.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Verdict {
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, ..Self::no(reason, message) }
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { holds: false, reason, message }
    }

    /// Whether somebody has something to mend.
    pub fn is_trouble(&self) -> bool {
        !self.holds && ![WAITING, STARTING, FINISHED, INACTIVE].contains(&self.reason)
    }

    pub fn write(&self, event: &mut ScheduledEvent, type_: &str, now: Timestamp) {
        let condition = Condition {
            type_: type_.to_owned(),
            status: if self.holds { "True" } else { "False" }.to_owned(),
            reason: self.reason.to_owned(),
            message: self.message.clone(),
            observed_generation: event.metadata.generation,
            last_transition_time: stored(now),
        };
        set_condition(&mut event.status.conditions, condition);
    }
}

/// The condition `Ready` of an event whose objects have been made.
pub(super) fn readiness(controller: &Controller, parent: Parent<'_>, stage: Stage) -> Verdict {
    let (records, name) = (&controller.records, parent.event.name());
    if stage == Stage::Over {
        return Verdict::no(FINISHED, "the event is over");
    }
    if let Some(fault) = fault(records, parent) {
        return fault;
    }
    if let Some(risk) = booking::risk(&reservations_of(records, name)) {
        return Verdict::no("AtRisk", risk);
    }
    if let Stage::Closed(window) = stage {
        return Verdict::no(WAITING, format!("the next class starts on {}", time::format(window.start)));
    }

    let machines = records.machines.labelled(EVENT_LABEL, name);
    let (up, wanted) = tally(records, parent, &machines);
    let owners: Vec<_> = match parent.spec.on_demand {
        true => records.claims.labelled(EVENT_LABEL, name).iter().map(|it| Owner::Claim(it.name().into())).collect(),
        false if up == wanted => return Verdict::yes("Running", format!("all {wanted} machines are ready")),
        false => records.sets.labelled(EVENT_LABEL, name).iter().map(|it| Owner::Set(it.name().into())).collect(),
    };
    match owners.iter().find_map(|owner| controller.seats.lock().trouble(owner)) {
        Some(why) => Verdict::no("MachinesFailing", why),
        None if parent.spec.on_demand => Verdict::yes("OnDemand", "machines are made as learners ask"),
        None => {
            let waiting = machines.iter().find(|it| !it.status.message.is_empty() && !it.label(SET_LABEL).is_empty());
            let why = waiting.map(|it| format!("; `{}`: {}", it.name(), it.status.message)).unwrap_or_default();
            Verdict::no(STARTING, format!("{up} of {wanted} machines are ready{why}"))
        }
    }
}

/// What would let learners down, though it is no reason to refuse the event.
fn fault(records: &Records, Parent { spec, .. }: Parent<'_>) -> Option<Verdict> {
    let scenario = spec.scenarios.iter().find(|it| records.scenarios.get(it).is_none()).map(|it| ("Scenario", it));
    let course = spec.courses.iter().find(|it| records.courses.get(it).is_none()).map(|it| ("Course", it));
    if let Some((kind, name)) = scenario.or(course) {
        return Some(Verdict::no("MissingContent", format!("there is no {kind} `{name}`: create it, or leave it out")));
    }
    required(spec).filter(|_| spec.on_demand).find_map(|(environment, template, _)| {
        let capacity = records.environments.get(environment)?.spec.count_capacity.get(template).copied();
        let message = || format!("Environment `{environment}` has no `count_capacity` for `{template}`: give it one");
        (capacity.unwrap_or_default() <= 0).then(|| Verdict::no("NoCapacity", message()))
    })
}

/// How many of the wanted machines are up, and how many are wanted.
fn tally(records: &Records, parent: Parent<'_>, machines: &[Arc<VirtualMachine>]) -> (i64, i64) {
    required(parent.spec).fold((0, 0), |(all_up, wanted), (environment, template, count)| {
        let rests = MachineConfig::of(records, environment, template).is_ok_and(|it| it.starts_when_claimed());
        let these = machines.iter().filter(|it| it.spec.vm_template_id == template);
        let up = these.filter(|it| machine::environment_of(it) == environment && machine::is_up(it, rests)).count();
        (all_up + count.min(up as i64), wanted.saturating_add(count))
    })
}
