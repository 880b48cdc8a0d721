//! Machines, claims and sets.

use std::collections::BTreeMap;

use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::hobbyfarm::*;
use roadstead_labs_core::{Meta as _, machines};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Flat, count_by_event, environments, find, find_or_fail, stored};
use crate::access::Needs::{Or, Right};
use crate::access::Tie::{OwnClaim, OwnMachine};
use crate::server::*;

const NEWER: &[&str] = &["creation_timestamp"];

pub fn routes() -> Vec<Route> {
    let (see, list_machines) = (Or(OwnMachine, "virtualmachines:get"), Right("virtualmachines:list"));
    vec![
        route(
            "GET /vmclaim/{id}",
            Or(OwnClaim, "virtualmachineclaims:get"),
            get_claim,
            "A claim, and what it waits for",
        ),
        route("GET /vm/{id}", see, get, "A machine").newer(NEWER),
        route("GET /vm/getwebinterfaces/{id}", see, web_interfaces, "A machine's web services, as JSON in a string"),
        route("DELETE /vm/{id}", Right("virtualmachines:delete"), delete, "Deletes a machine, even one that is stuck"),
        route("GET /a/vm/list", list_machines, list, "Every machine").newer(NEWER),
        route("GET /a/vm/scheduledevent/{id}", list_machines, list, "An event's machines").newer(NEWER),
        route("GET /a/vm/count", list_machines, count, "How many machines there are, by event"),
        route("GET /a/vmset", Right("virtualmachinesets:list"), list_sets, "Every set"),
        route("GET /a/vmset/{id}", Right("virtualmachinesets:list"), list_sets, "An event's sets"),
    ]
}

async fn get_claim(call: Call, _: ()) -> Result<Content<Flat<VirtualMachineClaimSpec, VirtualMachineClaimStatus>>> {
    let claim = machines::current(&call.records, &*find(&call.records.claims, call.id()).await?);
    content(Flat { id: call.id().to_owned(), spec: claim.spec, status: claim.status })
}

#[derive(Serialize, JsonSchema)]
pub struct MachineView {
    #[serde(flatten)]
    machine: Flat<VirtualMachineSpec, VirtualMachineStatus>,
    /// In the format of RFC 1123.
    creation_timestamp: String,
}

pub fn view(call: &Call, machine: &VirtualMachine) -> MachineView {
    let mut status = machine.status.clone();
    status.allocated |= !machine.spec.vm_claim_id.is_empty();
    if status.ws_endpoint.is_empty() {
        let environment = call.records.environments.get(&status.environment_id);
        status.ws_endpoint = environments::shell_endpoint(call, environment.as_deref());
    }
    MachineView {
        machine: Flat { id: machine.name().to_owned(), spec: machine.spec.clone(), status },
        creation_timestamp: machine.created().strftime("%a, %d %b %Y %H:%M:%S UTC").to_string(),
    }
}

async fn get(call: Call, _: ()) -> Result<Content<MachineView>> {
    content(view(&call, &*find(&call.records.machines, call.id()).await?))
}

async fn web_interfaces(call: Call, _: ()) -> Result<Content<String>> {
    let machine = find_or_fail(&call.records.machines, call.id()).await?;
    let template = find(&call.records.templates, &machine.spec.vm_template_id).await?;
    let listed = template.spec.config_map.get("webinterfaces").cloned();
    content(listed.ok_or_else(|| Refusal::missing("web interface in the template", template.name()))?)
}

/// Destroying a host takes minutes, and its finalizer is what sees that through. So only a second call gives up on it.
async fn delete(call: Call, _: ()) -> Result<Message> {
    let table = &call.records.machines;
    let machine = stored(table, call.id()).await?;
    if machine.is_deleting() {
        table.update(&machine, |machine| machine.metadata.finalizers = None).await?;
    } else {
        table.delete(&machine).await?;
    }
    message("success", "deleted successfully")
}

async fn list(call: Call, _: ()) -> Result<Content<Vec<MachineView>>> {
    let table = &call.records.machines;
    let listed = if call.id().is_empty() { table.all() } else { table.labelled(EVENT_LABEL, call.id()) };
    content(listed.iter().map(|machine| view(&call, machine)).collect())
}

async fn count(call: Call, _: ()) -> Result<Content<BTreeMap<String, usize>>> {
    content(count_by_event(call.records.machines.all()))
}

async fn list_sets(call: Call, _: ()) -> Result<Content<Vec<Flat<VirtualMachineSetSpec, VirtualMachineSetStatus>>>> {
    let table = &call.records.sets;
    let listed = if call.id().is_empty() { table.all() } else { table.labelled(EVENT_LABEL, call.id()) };
    let view =
        |set: &VirtualMachineSet| Flat { id: set.name().into(), spec: set.spec.clone(), status: set.status.clone() };
    content(listed.iter().map(|set| view(set)).collect())
}
