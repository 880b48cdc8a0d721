//! One machine: how it is made and destroyed. What happens in between is its provisioner's business.

use std::sync::Arc;

use roadstead_api::hobbyfarm::names::*;
use roadstead_api::hobbyfarm::{VirtualMachine, VirtualMachineSpec, phase};
use roadstead_api::names::RESERVATION_LABEL;
use roadstead_labs_core::machines::{self, ConfigError, MachineConfig, Provisioner};
use roadstead_labs_core::{Kind, Meta as _, Records, Table};
use roadstead_runtime::ApiError;

use crate::controller::{Controller, Outcome};
use crate::{event, names};

/// What the machines of one template, environment and event have in common.
pub(crate) struct Blueprint<'a> {
    event: &'a str,
    environment: &'a str,
    template: &'a str,
    restriction: Option<&'a str>,
    reservation: Option<String>,
    pub config: MachineConfig,
}

impl<'a> Blueprint<'a> {
    pub fn new(
        records: &Records,
        event: &'a str,
        environment: &'a str,
        template: &'a str,
        restriction: Option<&'a str>,
    ) -> Result<Self, ConfigError> {
        let config = MachineConfig::of(records, environment, template)?;
        let shape = (config.provisioner == Provisioner::Pod).then(|| config.pod_shape()).transpose()?;
        let reservation = shape.and_then(|shape| event::booked_reservation(records, event, &shape.cluster));
        Ok(Self { event, environment, template, restriction, reservation, config })
    }

    /// A machine that nobody has.
    pub fn machine(&self, name: &str, is_dynamic: bool) -> VirtualMachine {
        let spec = VirtualMachineSpec {
            vm_template_id: self.template.to_owned(),
            ssh_username: self.config.get("ssh_username").unwrap_or_default().to_owned(),
            protocol: self.config.get("protocol").unwrap_or("ssh").to_owned(),
            provision: !matches!(self.config.provisioner, Provisioner::External(_)),
            ..VirtualMachineSpec::default()
        };
        let mut machine = VirtualMachine::new(name, spec).with_labels([
            (BOUND_LABEL, "false"),
            (READY_LABEL, "false"),
            (TEMPLATE_LABEL, self.template),
            (ENVIRONMENT_LABEL, self.environment),
            (EVENT_LABEL, self.event),
        ]);
        machine.set_label(DYNAMIC_LABEL, is_dynamic);
        if let Provisioner::External(provisioner) = &self.config.provisioner {
            machine.set_label(PROVISIONER_KEY, provisioner);
        }
        self.relabel(&mut machine);
        machine
    }

    /// Sets the labels that can change after a machine was made.
    pub fn relabel(&self, machine: &mut VirtualMachine) {
        names::label_restriction(machine, self.restriction);
        names::put_label(machine, RESERVATION_LABEL, self.reservation.as_deref());
    }
}

/// Whether a machine is sound, and shows no sign of having been anybody's.
pub(crate) fn is_free(machine: &VirtualMachine) -> bool {
    let is_taken = machine.status.allocated || machine.label(BOUND_LABEL) == "true";
    machines::is_sound(machine) && machine.spec.vm_claim_id.is_empty() && !is_taken
}

/// Whether a machine is as ready as it can be.
pub(crate) fn is_up(machine: &VirtualMachine, starts_when_claimed: bool) -> bool {
    let is_resting = starts_when_claimed && machines::is_sound(machine) && machine.status.status == phase::PROVISIONED;
    is_resting || machines::is_running(machine)
}

pub(crate) fn environment_of(machine: &VirtualMachine) -> &str {
    Some(machine.label(ENVIRONMENT_LABEL)).filter(|name| !name.is_empty()).unwrap_or(&machine.status.environment_id)
}

/// Marks a machine as used up, which gets it deleted.
pub(crate) async fn taint(records: &Records, machine: &Arc<VirtualMachine>) -> Result<(), ApiError> {
    records.machines.update_status(machine, |it| it.status.tainted = true).await.map(drop)
}

pub(crate) async fn turn(controller: &Controller, name: &str) -> Outcome {
    let records = &controller.records;
    let Some(machine) = records.machines.get(name) else { return Ok(None) };
    let status = &machine.status;
    if machine.is_deleting() {
        records.machines.update(&machine, |it| it.set_finalizer(SET_FINALIZER, false)).await?;
    } else if status.tainted {
        records.machines.delete(&machine).await?;
    } else if !status.failure.is_empty() {
        controller.warn(&records.machines, &machine, "Failed", &status.failure);
        records.machines.delete(&machine).await?;
    } else if is_orphan(records, &machine).await? {
        // One without a claim may be getting one at this moment.
        records.machines.swap_status(&machine, |it| it.status.tainted = true).await?;
    } else if !machine.label(ENVIRONMENT_LABEL).is_empty() && status.environment_id.is_empty() {
        let environment = records.environments.get(machine.label(ENVIRONMENT_LABEL));
        let ws_endpoint = environment.map(|it| it.spec.ws_endpoint.clone()).unwrap_or_default();
        records.machines.update_status(&machine, |it| hand_to_provisioner(it, &ws_endpoint)).await?;
    }
    Ok(None)
}

fn hand_to_provisioner(machine: &mut VirtualMachine, ws_endpoint: &str) {
    if machine.status.status.is_empty() {
        phase::READY_FOR_PROVISIONING.clone_into(&mut machine.status.status);
    }
    machine.status.environment_id = machine.label(ENVIRONMENT_LABEL).to_owned();
    machine.status.allocated |= !machine.spec.vm_claim_id.is_empty();
    ws_endpoint.clone_into(&mut machine.status.ws_endpoint);
}

/// A learner's machine lasts as long as its claim, and any other as long as its set.
async fn is_orphan(records: &Records, machine: &VirtualMachine) -> Result<bool, ApiError> {
    match (machine.spec.vm_claim_id.as_str(), machine.label(SET_LABEL)) {
        ("", "") => Ok(false),
        ("", set) => is_gone(&records.sets, set).await,
        (claim, _) => is_gone(&records.claims, claim).await,
    }
}

async fn is_gone<K: Kind>(table: &Table<K>, name: &str) -> Result<bool, ApiError> {
    Ok(table.find(name).await?.is_none_or(|it| it.is_deleting()))
}
