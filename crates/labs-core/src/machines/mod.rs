//! What a machine is made from, who makes it, and whether it can be used.

mod pod;

use std::collections::BTreeMap;
use std::fmt;

use roadstead_api::hobbyfarm::names::{MACHINE_NAME_ANNOTATION, PROVISIONER_KEY};
use roadstead_api::hobbyfarm::{Environment, VirtualMachine, VirtualMachineClaim, VirtualMachineTemplate, phase};

pub use self::pod::{CONTAINER, PodShape};
use crate::{Meta as _, Records};

/// A machine's settings cannot be used. The message says which, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// Who makes a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provisioner {
    /// We do, as a pod.
    Pod,
    /// We do, through a Terraform State.
    Terraform,
    /// Another controller does, which goes by this name.
    External(String),
}

/// The settings of one template in one environment.
#[derive(Clone, PartialEq, Eq)]
pub struct MachineConfig {
    /// The template's image, its `config_map`, the environment's specifics and its mapping. The later win.
    pub values: BTreeMap<String, String>,
    /// Who makes such machines.
    pub provisioner: Provisioner,
    /// Whether the environment's `template_mapping` names the template, which Terraform machines need.
    pub is_mapped: bool,
}

impl MachineConfig {
    /// Merges the settings.
    pub fn new(environment: &Environment, template: &VirtualMachineTemplate) -> Self {
        let mapping = environment.spec.template_mapping.get(template.name());
        let mut values = BTreeMap::from([("image".to_owned(), template.spec.image.clone())]);
        let layers = [&template.spec.config_map, &environment.spec.environment_specifics].into_iter().chain(mapping);
        values.extend(layers.flatten().map(|(key, value)| (key.clone(), value.clone())));
        let provisioner = match environment.annotation(PROVISIONER_KEY) {
            "" if values.contains_key("module") || values.contains_key("executor_image") => Provisioner::Terraform,
            "" => Provisioner::Pod,
            name => Provisioner::External(name.to_owned()),
        };
        Self { values, provisioner, is_mapped: mapping.is_some() }
    }

    /// The settings of a template in an environment, both by name.
    pub fn of(records: &Records, environment: &str, template: &str) -> Result<Self, ConfigError> {
        let missing = |kind: &str, name: &str| ConfigError(format!("there is no {kind} `{name}`"));
        let environment = records.environments.get(environment).ok_or_else(|| missing("Environment", environment))?;
        let template = records.templates.get(template).ok_or_else(|| missing("VirtualMachineTemplate", template))?;
        Ok(Self::new(&environment, &template))
    }

    /// A setting, unless it is absent or blank.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// A setting that is a list, with commas or line ends between its items.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(key).unwrap_or_default().split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
    }

    /// Whether such a machine starts only once a learner has it, because it mounts that learner's home. Until then it
    /// is `provisioned`, which is as ready as it can be.
    pub fn starts_when_claimed(&self) -> bool {
        self.provisioner == Provisioner::Pod && self.get("home_size").is_some()
    }
}

/// Shows the keys alone, since one of the values may be a password.
impl fmt::Debug for MachineConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values.keys()).finish()
    }
}

/// Whether a machine is neither used up, failed nor on its way out.
pub fn is_sound(machine: &VirtualMachine) -> bool {
    !machine.status.tainted && machine.status.failure.is_empty() && !machine.is_deleting()
}

/// Whether a learner could use a machine now.
pub fn is_running(machine: &VirtualMachine) -> bool {
    is_sound(machine) && machine.status.status == phase::RUNNING
}

/// What `claim` calls a machine that it has.
pub fn name_in<'a>(claim: &'a VirtualMachineClaim, machine: &'a VirtualMachine) -> Option<&'a str> {
    let listed = claim.spec.vm.iter().find(|(_, wanted)| wanted.vm_id == machine.name()).map(|(name, _)| name.as_str());
    listed.or(Some(machine.annotation(MACHINE_NAME_ANNOTATION)).filter(|name| claim.spec.vm.contains_key(*name)))
}

/// A claim as it stands by its machines, which know of a binding before the claim's own fields have been written.
pub fn current(records: &Records, claim: &VirtualMachineClaim) -> VirtualMachineClaim {
    let machines = records.machines.keyed(claim.name());
    let sound = machines.iter().filter(|machine| is_sound(machine));
    let held: BTreeMap<_, _> = sound.filter_map(|machine| Some((name_in(claim, machine)?, machine))).collect();
    let mut current = claim.clone();
    current.status.bound = held.len() == claim.spec.vm.len();
    current.status.ready = current.status.bound && held.values().all(|machine| is_running(machine));
    if current.status.bound {
        current.status.place_in_line = 0;
        for (name, wanted) in &mut current.spec.vm {
            wanted.vm_id = held.get(name.as_str()).map(|machine| machine.name().to_owned()).unwrap_or_default();
        }
    }
    if current.status.ready {
        current.status.message.clear();
    }
    current
}
