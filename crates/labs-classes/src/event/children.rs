//! The objects that an event owns, and the changes that make them what it wants. No I/O happens here.
//!
//! They are found by label and edited in place, so those that HobbyFarm made are adopted under the names they have.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::names::*;
use roadstead_api::hobbyfarm::*;
use roadstead_api::names::CLUSTER_LABEL;
use roadstead_labs_core::rooms::{Rooms, required};
use roadstead_labs_core::{Kind, Meta, machines};

use crate::{machine, names};

#[derive(Debug)]
pub(super) enum Change<K> {
    Create(K),
    Update(Arc<K>, K),
    Delete(Arc<K>),
}

/// An event, and the spec that is in force for it.
#[derive(Clone, Copy)]
pub(super) struct Parent<'a> {
    pub event: &'a ScheduledEvent,
    pub spec: &'a ScheduledEventSpec,
}

impl Parent<'_> {
    /// `expires` is absent for an event that repeats without end.
    pub fn code(
        self,
        existing: &[Arc<AccessCode>],
        expires: Option<Timestamp>,
        may_create: bool,
    ) -> Vec<Change<AccessCode>> {
        let (spec, name) = (self.spec, self.spec.access_code.to_lowercase());
        let mut others = existing.to_vec();
        let found = take(&mut others, |it| it.name() == name);
        let change = self.converge(found, &name, |code: &mut AccessCode| {
            code.set_label(ACCESS_CODE_LABEL, &name);
            code.spec = AccessCodeSpec {
                code: name.clone(),
                description: std::mem::take(&mut code.spec.description),
                scenarios: spec.scenarios.clone(),
                courses: spec.courses.clone(),
                expiration: expires.map(time::format).unwrap_or_default(),
                restricted_bind: spec.restricted_bind,
                restricted_bind_value: spec.restricted_bind_value.clone(),
                printable: spec.printable,
            };
        });
        let change = change.filter(|change| may_create || !matches!(change, Change::Create(_)));
        change.into_iter().chain(others.into_iter().map(Change::Delete)).collect()
    }

    pub fn reservations(self, existing: &[Arc<Reservation>], rooms: &Rooms) -> Vec<Change<Reservation>> {
        let (mut others, mut changes) = (existing.to_vec(), Vec::new());
        for (cluster, spec) in rooms {
            let found = take(&mut others, |it| it.label(CLUSTER_LABEL) == cluster);
            changes.extend(self.converge(found, &self.name(self.event.name(), cluster), |it: &mut Reservation| {
                it.set_label(CLUSTER_LABEL, cluster);
                it.spec = spec.clone();
            }));
        }
        changes.into_iter().chain(others.into_iter().map(Change::Delete)).collect()
    }

    pub fn bind_configurations(
        self,
        existing: &[Arc<DynamicBindConfiguration>],
        prefix: &str,
        has_machines: bool,
    ) -> Vec<Change<DynamicBindConfiguration>> {
        let (spec, mut others, mut changes) = (self.spec, existing.to_vec(), Vec::new());
        for (environment, counts) in spec.required_vms.iter().filter(|_| has_machines) {
            let found = take(&mut others, |it| it.spec.environment == *environment);
            let name = self.name(&format!("se-{}-dbc-{prefix}", self.event.name()), environment);
            changes.extend(self.converge(found, &name, |it: &mut DynamicBindConfiguration| {
                it.set_label(ENVIRONMENT_LABEL, environment);
                names::label_restriction(it, names::restriction(spec.restricted_bind, &spec.restricted_bind_value));
                it.spec = DynamicBindConfigurationSpec {
                    environment: environment.clone(),
                    base_name: self.base_name(&it.spec.base_name, prefix, environment),
                    restricted_bind: spec.restricted_bind,
                    restricted_bind_value: spec.restricted_bind_value.clone(),
                    burst_count_capacity: counts.clone(),
                };
            }));
        }
        changes.into_iter().chain(others.into_iter().map(Change::Delete)).collect()
    }

    /// A set that is not wanted is emptied first, since deleting it would take its learners' machines along.
    pub fn sets(
        self,
        existing: &[Arc<VirtualMachineSet>],
        machines: &[Arc<VirtualMachine>],
        prefix: &str,
        has_machines: bool,
    ) -> Vec<Change<VirtualMachineSet>> {
        let sound: Vec<_> = machines.iter().filter(|it| machines::is_sound(it)).collect();
        let mut sizes = BTreeMap::<&str, usize>::new();
        sound.iter().for_each(|it| *sizes.entry(it.label(SET_LABEL)).or_default() += 1);
        let (spec, mut others, mut changes) = (self.spec, existing.to_vec(), Vec::new());
        others.sort_by_key(|set| Reverse(sizes.get(set.name())));

        for (environment, template, count) in required(spec).filter(|_| has_machines && !spec.on_demand) {
            let found = take(&mut others, |it| it.spec.environment == environment && it.spec.vm_template == template);
            let key = format!("{environment}/{template}");
            let name = self.name(&format!("se-{}-vms-{prefix}", self.event.name()), &key);
            changes.extend(self.converge(found, &name, |set: &mut VirtualMachineSet| {
                // Machines that learners have from before an edit count against the same room.
                let elsewhere = sound.iter().filter(|it| it.label(SET_LABEL) != set.name() && !machine::is_free(it));
                let elsewhere = elsewhere
                    .filter(|it| it.spec.vm_template_id == template && machine::environment_of(it) == environment);
                set.spec = VirtualMachineSetSpec {
                    count: (count - elsewhere.count() as i64).max(0),
                    environment: environment.to_owned(),
                    vm_template: template.to_owned(),
                    base_name: self.base_name(&set.spec.base_name, prefix, &key),
                    restricted_bind: spec.restricted_bind,
                    restricted_bind_value: spec.restricted_bind_value.clone(),
                };
                set.set_label(ENVIRONMENT_LABEL, environment);
                set.set_label(uses_template_label(template), true);
            }));
        }
        for set in others {
            changes.extend(match sizes.contains_key(set.name()) {
                true => self.converge(Some(set), "", |it: &mut VirtualMachineSet| it.spec.count = 0),
                false => Some(Change::Delete(set)),
            });
        }
        changes
    }

    /// What makes `found`, or else a new object called `name`, the event's and as `shape` would have it.
    fn converge<K: Kind + Default>(
        self,
        found: Option<Arc<K>>,
        name: &str,
        shape: impl FnOnce(&mut K),
    ) -> Option<Change<K>> {
        let mut wanted = found.as_deref().cloned().unwrap_or_default();
        wanted.metadata_mut().name.get_or_insert_with(|| name.to_owned());
        wanted.set_label(EVENT_LABEL, self.event.name());
        if wanted.owner::<ScheduledEvent>().is_none_or(|owner| owner.uid != self.event.uid()) {
            let owner = self.event.as_owner();
            let owners = wanted.metadata_mut().owner_references.get_or_insert_default();
            owners.retain(|known| known.kind != owner.kind);
            owners.push(owner);
        }
        shape(&mut wanted);
        match found {
            Some(found) => (*found != wanted).then_some(Change::Update(found, wanted)),
            None => Some(Change::Create(wanted)),
        }
    }

    fn name(self, stem: &str, key: &str) -> String {
        names::derived(stem, &format!("{}/{key}", self.event.uid()))
    }

    fn base_name(self, existing: &str, prefix: &str, key: &str) -> String {
        if existing.is_empty() { self.name(prefix, key) } else { existing.to_owned() }
    }
}

fn take<K>(objects: &mut Vec<Arc<K>>, is_it: impl Fn(&K) -> bool) -> Option<Arc<K>> {
    objects.iter().position(|it| is_it(it)).map(|index| objects.remove(index))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(name: &str) -> ScheduledEvent {
        let spec = json!({"required_vms": {"lab": {"small": 3, "none": 0}}});
        from_value(json!({"metadata": {"name": name, "uid": "1"}, "spec": spec})).unwrap()
    }

    fn set(name: &str, template: &str) -> Arc<VirtualMachineSet> {
        let spec = json!({"count": 5, "environment": "lab", "vm_template": template});
        Arc::new(from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap())
    }

    fn in_use(set: &str, template: &str) -> Arc<VirtualMachine> {
        let metadata = json!({"labels": {SET_LABEL: set, ENVIRONMENT_LABEL: "lab"}});
        let spec = json!({"vm_template_id": template, "vm_claim_id": "claim"});
        Arc::new(from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    #[test]
    fn sets_are_adopted_and_those_not_wanted_are_emptied_before_they_go() {
        let event = event("class");
        let (twins, small) = (vec![set("a", "small"), set("b", "small")], |set| in_use(set, "small"));
        for (sets, machines, has_machines, expected) in [
            (vec![], vec![], true, "new=3"),
            (vec![], vec![small("")], true, "new=2"),
            (vec![set("a", "small"), set("b", "big")], vec![], true, "a=3 -b"),
            (vec![set("b", "big")], vec![in_use("b", "big")], true, "new=3 b=0"),
            (twins.clone(), vec![small("a"), small("b"), small("b")], true, "b=2 a=0"),
            (twins, vec![small("a")], false, "a=0 -b"),
        ] {
            let changes = Parent { event: &event, spec: &event.spec }.sets(&sets, &machines, "p", has_machines);
            let shown = changes.iter().map(|change| match change {
                Change::Create(it) => format!("new={}", it.spec.count),
                Change::Update(_, it) => format!("{}={}", it.name(), it.spec.count),
                Change::Delete(it) => format!("-{}", it.name()),
            });
            assert_eq!(Vec::from_iter(shown).join(" "), expected);
        }
    }

    #[test]
    fn a_second_plan_is_empty_and_a_long_name_still_gives_a_label_value() {
        let event = event(&"e".repeat(63));
        let parent = Parent { event: &event, spec: &event.spec };
        let Some(Change::Create(set)) = parent.sets(&[], &[], "scheduled", true).pop() else { panic!("no set") };
        assert!(roadstead_api::syntax::is_short_name(set.name()));
        assert!(parent.sets(&[Arc::new(set)], &[], "scheduled", true).is_empty());
    }
}
