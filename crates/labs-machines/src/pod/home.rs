//! Home volumes, which outlast machines and classes, and go only with their User.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::names::{MACHINE_NAME_ANNOTATION, USER_LABEL};
use roadstead_labs_core::{Meta as _, Records, ids};
use roadstead_runtime::{ApiError, ObjectKey, Propagation, Resource, Urgency};
use serde::Deserialize;
use serde_json::json;

use super::settings::HomeSettings;
use super::sites::{Site, Sites};
use super::{Pods, SILENCE_RETRY};
use crate::USERS_DEFINITION;
use crate::controller::Task;

/// Begins the name of every home, and of no dataset.
pub(super) const PREFIX: &str = "roadstead-home-";
pub(super) const HOME_LABEL: &str = "roadstead.dev/lab-home";

#[derive(PartialEq, Deserialize)]
pub(super) struct Home {
    metadata: Metadata,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    annotations: BTreeMap<String, String>,
    creation_timestamp: Timestamp,
    deletion_timestamp: Option<Timestamp>,
}

impl Home {
    /// An annotation has it, since a name may be too long for a label.
    fn user(&self) -> Option<&str> {
        self.metadata.annotations.get(USER_LABEL).map(String::as_str).filter(|user| !user.is_empty())
    }

    fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

pub(super) fn name(user: &str, place: &str) -> String {
    format!("{PREFIX}{}", ids::hash(&format!("{user}/{place}"), 26))
}

/// The home of a machine that is bound.
pub(super) fn name_for(machine: &VirtualMachine) -> String {
    name(&machine.spec.user, place(machine))
}

/// What the learner's scenario calls the machine, so that two machines of one claim have a home each.
fn place(machine: &VirtualMachine) -> &str {
    match machine.annotation(MACHINE_NAME_ANNOTATION) {
        "" => &machine.spec.vm_template_id,
        name => name,
    }
}

impl Site {
    /// Makes a machine's home unless it exists, and says whether it can be used: it cannot while it is being deleted.
    pub(super) async fn provide_home(&self, machine: &VirtualMachine, home: &HomeSettings) -> Result<bool, ApiError> {
        let name = name_for(machine);
        if let Some(home) = self.homes.get(&name) {
            return Ok(!home.is_deleting());
        }
        let claim = json!({
            "metadata": {
                "name": name,
                "labels": {HOME_LABEL: "true"},
                "annotations": {USER_LABEL: machine.spec.user, MACHINE_NAME_ANNOTATION: place(machine)},
            },
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": home.storage_class,
                "resources": {"requests": {"storage": home.size}},
            },
        });
        let stored = match self.create(&self.homes, claim).await {
            Err(error) if error.is_already_exists() => {
                self.connection.get(&self.homes.resource, &self.homes.key(&name)).await
            }
            created => created,
        };
        Ok(!stored?.parse::<Home>()?.is_deleting())
    }
}

impl Sites {
    /// Notes that a User has come, or was seen to go. Only those with a home are remembered, which bounds the list.
    pub(super) fn see_user(&self, user: &str, is_there: bool) {
        if is_there {
            self.departed.lock().remove(user);
            return;
        }
        let sites = self.all();
        let homes: Vec<_> = sites.iter().flat_map(|site| site.homes.all()).collect();
        let housed: HashSet<_> = homes.iter().filter_map(|(_, home)| home.user()).collect();
        let mut departed = self.departed.lock();
        departed.insert(user.to_owned(), Timestamp::now());
        departed.retain(|user, _| housed.contains(user.as_str()));
        sites.iter().for_each(|site| self.work.add(Task::Homes(site.name.clone()), Urgency::Routine));
    }
}

impl Pods {
    /// Deletes the homes in a cluster whose users were seen to be deleted. That a User is absent is not enough: a
    /// restore brings volumes before it brings Users.
    pub(crate) async fn retire_homes(&self, cluster: &str) -> Result<Option<Duration>> {
        let Some(site) = self.sites.get(cluster) else { return Ok(None) };
        for (key, home) in site.homes.all().filter(|(_, home)| !home.is_deleting()) {
            let Some(user) = home.user() else { continue };
            let Some(departed) = self.sites.departed.lock().get(user).copied() else { continue };
            if !site.answers() {
                return Ok(Some(SILENCE_RETRY));
            }
            if self.was_deleted_alone(user, departed).await? {
                let (resource, uid) = (&site.homes.resource, Some(home.metadata.uid.as_str()));
                let deleted = site.connection.delete(resource, &key, uid, Propagation::Background).await;
                deleted.with_context(|| format!("cannot delete the home `{key}` in `{cluster}`"))?;
                tracing::info!(user, cluster, home = key.name, "deleted the home of a user who is gone");
            }
        }
        Ok(None)
    }

    /// Deleting the Users' definition or their namespace deletes each of them too, which looks the same to a watch.
    async fn was_deleted_alone(&self, user: &str, at: Timestamp) -> Result<bool, ApiError> {
        let Records { hub, namespace, users, .. } = &self.records;
        if hub.get_opt(users.resource(), &ObjectKey::new(namespace, user)).await?.is_some() {
            return Ok(false);
        }
        for (resource, name) in
            [(Resource::CUSTOM_RESOURCE_DEFINITIONS, USERS_DEFINITION), (Resource::NAMESPACES, namespace)]
        {
            let Some(holder) = hub.get_opt(&resource, &ObjectKey::cluster(name)).await? else { return Ok(false) };
            if !holder.parse::<Holder>()?.has_stood_since(at) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// What takes every User along when it is deleted.
#[derive(Deserialize)]
struct Holder {
    metadata: Metadata,
}

impl Holder {
    fn has_stood_since(&self, time: Timestamp) -> bool {
        self.metadata.deletion_timestamp.is_none() && self.metadata.creation_timestamp <= time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_that_is_being_deleted_or_was_made_again_has_not_stood() {
        let (before, departed, after) = ("2027-01-01T00:00:00Z", "2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z");
        for (created, deleted, expected) in [(before, None, true), (before, Some(before), false), (after, None, false)]
        {
            let holder = json!({"metadata": {"creationTimestamp": created, "deletionTimestamp": deleted}});
            let holder: Holder = serde_json::from_value(holder).unwrap();
            assert_eq!(holder.has_stood_since(departed.parse().unwrap()), expected);
        }
    }
}
