//! Home volumes, which outlast machines and classes, and go only with their User.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::names::{MACHINE_NAME_ANNOTATION, USER_LABEL};
use roadstead_labs_core::{Meta as _, ids};
use roadstead_runtime::{ApiError, ObjectKey, Propagation, Scope};
use serde::Deserialize;
use serde_json::json;

use super::settings::HomeSettings;
use super::sites::Site;
use super::{Pods, SILENCE_RETRY};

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

impl Pods {
    /// Deletes the homes in a cluster whose users are gone.
    pub(crate) async fn retire_homes(&self, cluster: &str) -> Result<Option<Duration>> {
        let Some(site) = self.sites.get(cluster) else { return Ok(None) };
        for (key, home) in site.homes.all().filter(|(_, home)| !home.is_deleting()) {
            let Some(user) = home.user().filter(|user| self.records.users.get(user).is_none()) else { continue };
            if !site.answers() {
                return Ok(Some(SILENCE_RETRY));
            }
            if self.is_gone(user).await? {
                let (resource, uid) = (&site.homes.resource, Some(home.metadata.uid.as_str()));
                let deleted = site.connection.delete(resource, &key, uid, Propagation::Background).await;
                deleted.with_context(|| format!("cannot delete the home `{key}` in `{cluster}`"))?;
                tracing::info!(user, cluster, home = key.name, "deleted the home of a user who is gone");
            }
        }
        Ok(None)
    }

    /// Asks the API server for a list, since reading one object cannot tell its absence from that of its whole kind.
    async fn is_gone(&self, user: &str) -> Result<bool, ApiError> {
        let key = ObjectKey::new(&self.records.namespace, user);
        let scope = Scope::object(self.records.users.resource().clone(), &key).metadata_only();
        Ok(self.records.hub.list(&scope).await?.is_empty())
    }
}
