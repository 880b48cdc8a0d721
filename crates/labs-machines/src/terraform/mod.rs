//! Machines that a Terraform module makes, through a State that some executor carries out.
//!
//! Destroying takes the same variables as applying. So the machine's ConfigMap and Secrets belong to its State as well,
//! and outlast it even if the machine goes first. The State has no owner, and is deleted by us alone.

mod objects;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use roadstead_api::hobbyfarm::names::TERRAFORM_FINALIZER;
use roadstead_api::hobbyfarm::terraform::{STATE_LABEL, State};
use roadstead_api::hobbyfarm::{VirtualMachine, phase};
use roadstead_labs_core::{Meta as _, Records, machines};
use roadstead_runtime::{ApiError, ObjectKey, Resource, Urgency, WorkQueue};
use serde_json::{Value, json};

use self::objects::Names;
pub(crate) use self::objects::{OUTPUTS, machine_of};
use crate::controller::{Machine, config_of};
use crate::progress::Progress;
use crate::{MACHINE_LABEL, create, time_left, tofu};

pub(crate) struct Terraform {
    pub(crate) records: Records,
    pub(crate) deadline: Duration,
    /// The machines that wait for [`make_key`](Self::make_key), which is slow and has workers of its own.
    pub(crate) keys: WorkQueue<String>,
}

impl Terraform {
    pub(crate) async fn advance(&self, machine: &mut Machine) -> Result<Progress, ApiError> {
        let table = &self.records.machines;
        let state = match machine.status.tfstate.as_str() {
            "" => self.states_of(machine).into_iter().filter(|it| !it.is_deleting()).max_by_key(|it| it.created()),
            name => match self.records.states.find(name).await?.filter(|state| !state.is_deleting()) {
                None => return Ok(Progress::Failed(format!("Its State `{name}` was deleted"))),
                state => state,
            },
        };
        *machine = table.swap(machine, |it| it.set_finalizer(TERRAFORM_FINALIZER, true)).await?;
        let Some(state) = state else { return self.begin(machine).await };

        // HobbyFarm may have stopped after any of its writes, and its States have no label.
        let names = Names::beside(state.name());
        if machine.status.tfstate.is_empty() || state.label(MACHINE_LABEL) != machine.uid() {
            self.share(&Resource::CONFIG_MAPS, &names.config_map, &state).await?;
            self.share(&Resource::SECRETS, &names.password, &state).await?;
            self.share(&Resource::SECRETS, &names.secret, &state).await?;
            self.records.states.update(&state, |it| it.set_label(MACHINE_LABEL, machine.uid())).await?;
        }
        if machine.spec.secret_name.is_empty() {
            *machine = table.swap(machine, |it| it.spec.secret_name = names.secret).await?;
        }
        if machine.status.status == phase::RUNNING {
            return Ok(Progress::Unchanged(None));
        }
        let provisioned = (phase::PROVISIONED.to_owned(), names.state);
        *machine = table.swap_status(machine, |it| (it.status.status, it.status.tfstate) = provisioned).await?;
        self.judge(machine, &state).await
    }

    /// Makes the State, after all that it reads.
    async fn begin(&self, machine: &VirtualMachine) -> Result<Progress, ApiError> {
        let (names, Records { hub, namespace, .. }) = (Names::new(machine), &self.records);
        let planned = config_of(&self.records, machine).and_then(|it| Ok((objects::state(machine, &it, &names)?, it)));
        let (state, config) = match planned {
            Ok(planned) => planned,
            Err(progress) => return Ok(progress),
        };
        let Some(secret) = hub.get_opt(&Resource::SECRETS, &self.key(&names.secret)).await? else {
            self.keys.add(machine.name().to_owned(), Urgency::Urgent);
            return Ok(Progress::Unchanged(None));
        };
        let mut data = secret.parse::<Secret>()?.data.unwrap_or_default();
        let public_key = data.remove("public_key").unwrap_or_default();
        let variables = objects::variables(machine, &config, &String::from_utf8_lossy(&public_key.0));
        create(hub, &Resource::CONFIG_MAPS, namespace, owned(machine, &names.config_map, "data", json!(variables)))
            .await?;
        if state.spec.variables.secret_names.contains(&names.password) {
            let password = json!({"password": data.remove("password")});
            create(hub, &Resource::SECRETS, namespace, owned(machine, &names.password, "data", password)).await?;
        }
        match self.records.states.ensure(&state).await?.is_deleting() {
            true => Ok(Progress::Failed(format!("Its State `{}` was deleted", names.state))),
            false => Ok(Progress::Unchanged(None)),
        }
    }

    /// Makes the Secret of the machine of this name.
    pub(crate) async fn make_key(&self, name: &str) -> anyhow::Result<()> {
        let Some(machine) = self.records.machines.get(name).filter(|it| machines::is_sound(it)) else { return Ok(()) };
        let Ok(config) = config_of(&self.records, &machine) else { return Ok(()) };
        let (name, Records { hub, namespace, .. }) = (Names::new(&machine).secret, &self.records);
        // A machine asks at each of its turns, and so may have asked again while its key was being made.
        if hub.get_opt(&Resource::SECRETS, &self.key(&name)).await?.is_some() {
            return Ok(());
        }
        let (private_key, public_key) = tokio::task::spawn_blocking(objects::key_pair).await??;
        let password = config.values.get("password").map_or("", String::as_str);
        let data = json!({"private_key": private_key, "public_key": public_key, "password": password});
        Ok(create(hub, &Resource::SECRETS, namespace, owned(&machine, &name, "stringData", data)).await?)
    }

    /// Adds `state` to the owners of an object, if that exists.
    async fn share(&self, resource: &Resource, name: &str, state: &State) -> Result<(), ApiError> {
        let owner = json!({"metadata": {"ownerReferences": [state.as_owner()]}});
        match self.records.hub.strategic_patch(resource, &self.key(name), owner).await {
            Err(error) if error.is_not_found() => Ok(()),
            patched => patched.map(drop),
        }
    }

    async fn judge(&self, machine: &VirtualMachine, state: &State) -> Result<Progress, ApiError> {
        let runs = self.records.executions.labelled(STATE_LABEL, state.name());
        let newest = runs.iter().max_by_key(|run| run.created());
        let Some(outputs) = newest.map(|run| &run.status.outputs).filter(|outputs| !outputs.is_empty()) else {
            if let Some(cause) = tofu::failure(state) {
                return Ok(Progress::Failed(format!("Terraform failed: {cause}")));
            }
            let remark = state.status.conditions.iter().map(|it| &it.message).find(|message| !message.is_empty());
            let remark = remark.map(|remark| format!(": {remark}")).unwrap_or_default();
            let left = time_left(state.created(), self.deadline, Timestamp::now());
            return Ok(Progress::until(left, format!("It waits for State `{}` to be applied{remark}", state.name())));
        };
        let environment = self.records.environments.get(&machine.status.environment_id);
        let translations = environment.map(|it| it.spec.ip_translation_map.clone()).unwrap_or_default();
        let (addresses, host_key) = match objects::outputs(outputs, &translations) {
            Ok(outputs) => outputs,
            Err(cause) => return Ok(Progress::Failed(cause)),
        };
        // Before it runs, so that the first connection is already checked.
        if !host_key.is_empty() {
            let (secret, data) =
                (&machine.spec.secret_name, json!({"data": {"host_key": BASE64_STANDARD.encode(host_key)}}));
            match self.records.hub.merge_patch(&Resource::SECRETS, &self.key(secret), data).await {
                Err(error) if error.is_not_found() => {
                    return Ok(Progress::Failed(format!("Its Secret `{secret}` is gone")));
                }
                patched => drop(patched?),
            }
        }
        Ok(Progress::Running(addresses))
    }

    /// Deletes the States of a machine that is being deleted, and lets it go once they are gone.
    pub(crate) async fn remove(&self, machine: &Machine) -> Result<(), ApiError> {
        let mut states = self.states_of(machine);
        if states.is_empty() && machine.has_finalizer(TERRAFORM_FINALIZER) {
            let name = Some(machine.status.tfstate.clone()).filter(|name| !name.is_empty());
            states.extend(self.records.states.fresh(&name.unwrap_or_else(|| Names::new(machine).state)).await?);
        }
        for state in states.iter().filter(|state| !state.is_deleting()) {
            self.records.states.delete(state).await?;
        }
        if states.is_empty() {
            self.records.machines.update(machine, |it| it.set_finalizer(TERRAFORM_FINALIZER, false)).await?;
        }
        Ok(())
    }

    /// Deletes the States that were made for a machine of this name that is gone. Its finalizer may have been taken off.
    pub(crate) async fn sweep(&self, name: &str) -> Result<(), ApiError> {
        for state in self.states_named_after(name).filter(|it| !it.label(MACHINE_LABEL).is_empty() && !it.is_deleting())
        {
            let is_needed = |machine: Option<Machine>| machine.is_some_and(|machine| is_state_of(&state, &machine));
            if !is_needed(self.records.machines.get(name)) && !is_needed(self.records.machines.fresh(name).await?) {
                self.records.states.delete(&state).await?;
            }
        }
        Ok(())
    }

    /// More than one, if HobbyFarm had to try again.
    fn states_of(&self, machine: &VirtualMachine) -> Vec<Arc<State>> {
        self.states_named_after(machine.name()).filter(|state| is_state_of(state, machine)).collect()
    }

    fn states_named_after(&self, machine: &str) -> impl Iterator<Item = Arc<State>> {
        self.records.states.all().into_iter().filter(move |state| machine_of(state.name()) == Some(machine))
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.records.namespace, name)
    }
}

/// Given that the names match. A machine that was restored from a backup has a new UID, but still names its State.
fn is_state_of(state: &State, machine: &VirtualMachine) -> bool {
    machine.status.tfstate == state.name()
        || match state.label(MACHINE_LABEL) {
            "" => state.created() >= machine.created(),
            uid => uid == machine.uid(),
        }
}

fn owned(machine: &VirtualMachine, name: &str, field: &str, data: Value) -> Value {
    json!({"metadata": {"name": name, "ownerReferences": [machine.as_owner()]}, field: data})
}
