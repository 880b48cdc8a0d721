//! Where a claim's machines can come from.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::hobbyfarm::{ScheduledEventSpec, VirtualMachineClaim, VirtualMachineSet, bind_mode};
use roadstead_labs_core::{Meta as _, Records, events};

use crate::line::Source;
use crate::machine::Blueprint;
use crate::{event, names};

/// Why a claim's event has neither sets nor bind configurations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Closure {
    NotYet,
    Refused,
    Over,
}

#[derive(Debug, Default)]
pub(super) struct Supply {
    pub is_dynamic: bool,
    /// By template.
    pub sources: BTreeMap<String, Vec<Source>>,
    /// Why a template cannot be made somewhere that it should be.
    pub faults: BTreeMap<String, String>,
    pub closure: Option<Closure>,
}

impl Supply {
    pub fn of(records: &Records, claim: &VirtualMachineClaim) -> Self {
        let name = claim.label(EVENT_LABEL);
        let event = records.events.get(name);
        let spec = event.as_deref().map(events::spec_in_force);
        // The event has the last word, so that claims follow when it changes between a pool and on demand.
        let is_dynamic = spec.as_ref().map_or(claim.status.bind_mode == bind_mode::DYNAMIC, |spec| spec.on_demand);
        let mut supply = Self { is_dynamic, ..Self::default() };
        for template in claim.spec.vm.values().map(|it| it.template.as_str()).collect::<BTreeSet<_>>() {
            match is_dynamic {
                true => supply.add_environments(records, name, template),
                false => supply.add_sets(records, claim, spec.as_ref(), template),
            }
        }
        let has_opened = !records.bind_configurations.labelled(EVENT_LABEL, name).is_empty()
            && (is_dynamic || !records.sets.labelled(EVENT_LABEL, name).is_empty());
        supply.closure = match event {
            _ if has_opened || name.is_empty() => None,
            Some(event) if event.status.finished => Some(Closure::Over),
            Some(event) if event.status.provisioned => None,
            Some(event) if event::is_refused(&event) => Some(Closure::Refused),
            Some(_) => Some(Closure::NotYet),
            None => Some(Closure::Over),
        };
        supply
    }

    fn add_environments(&mut self, records: &Records, event: &str, template: &str) {
        let mut configurations = records.bind_configurations.labelled(EVENT_LABEL, event);
        configurations.sort_by(|a, b| a.spec.environment.cmp(&b.spec.environment));
        for configuration in configurations {
            let name = configuration.spec.environment.clone();
            let Some(&burst) = configuration.spec.burst_count_capacity.get(template) else { continue };
            let environment = records.environments.get(&name);
            let capacity = environment.and_then(|it| it.spec.count_capacity.get(template).copied()).unwrap_or_default();
            let fault = Blueprint::new(records, event, &name, template, None).err().map(|error| error.0);
            let no_capacity = || format!("Environment `{name}` has no `count_capacity` for it");
            match fault.or_else(|| (capacity <= 0).then(no_capacity)) {
                Some(fault) => drop(self.faults.insert(template.to_owned(), fault)),
                None => self.add(template, Source::Environment { name, capacity, burst }),
            }
        }
    }

    /// The event's own sets, and then the others that are kept for the same claims.
    fn add_sets(
        &mut self,
        records: &Records,
        claim: &VirtualMachineClaim,
        event: Option<&ScheduledEventSpec>,
        template: &str,
    ) {
        let name = claim.label(EVENT_LABEL);
        let restriction = names::restriction(claim.spec.restricted_bind, &claim.spec.restricted_bind_value);
        let is_own = |set: &VirtualMachineSet| !name.is_empty() && set.label(EVENT_LABEL) == name;
        let is_shared = |VirtualMachineSet { spec, .. }: &VirtualMachineSet| {
            let lists = |it: &ScheduledEventSpec| it.required_vms.get(&spec.environment)?.get(template).copied();
            names::restriction(spec.restricted_bind, &spec.restricted_bind_value) == restriction
                && event.map_or(name.is_empty(), |event| lists(event).is_some())
        };
        let mut sets = records.sets.all();
        sets.retain(|set| set.spec.vm_template == template && !set.is_deleting() && (is_own(set) || is_shared(set)));
        sets.sort_by_key(|set| !is_own(set));
        for set in sets {
            // A set makes way for machines that learners still have from before an edit, and grows as those go.
            let promised = event.filter(|_| is_own(&set)).and_then(|it| it.required_vms.get(&set.spec.environment));
            let count = promised.and_then(|counts| counts.get(template).copied()).unwrap_or(set.spec.count);
            self.add(template, Source::Set { name: set.name().to_owned(), count });
        }
    }

    fn add(&mut self, template: &str, source: Source) {
        self.sources.entry(template.to_owned()).or_default().push(source);
    }

    /// How many machines of a template there can ever be at once.
    pub fn most(&self, template: &str) -> i64 {
        let most = |source: &Source| match source {
            Source::Set { count, .. } => *count,
            Source::Environment { capacity, burst, .. } => *capacity.min(burst),
        };
        self.sources.get(template).into_iter().flatten().fold(0, |sum, it| most(it).max(0).saturating_add(sum))
    }
}
