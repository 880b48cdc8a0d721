//! Live access: the jump host's grants and connections, and the console's sessions.
//!
//! A jump host that is still draining cuts its connections as their grants go. Bastions stay, and those that have not
//! expired by then are granted again after a reinstall.

use jiff::Timestamp;
use roadstead_api::bastion::BastionConnection;
use roadstead_api::console::ConsoleSession;
use roadstead_api::gardener::{extensions, operations};
use roadstead_runtime::{Resource, Rights, Scope};
use serde_json::{Value, json};

use super::Removal;
use super::cleaner::{Change, Cleaner, Step, items};
use crate::component::Component;

const WITHDREW: &str = "Withdrew the grant of";

pub(super) fn rights(component: Component, namespace: &str) -> Rights {
    match component {
        Component::Bastion => [Resource::of::<operations::Bastion>(), Resource::of::<extensions::Bastion>()]
            .iter()
            .fold(Rights::new(), |rights, kind| {
                rights.allow(kind, &["get", "list"]).allow_subresource(kind, "status", &["patch"])
            })
            .allow(&Resource::of::<BastionConnection>(), &["list", "delete"]),
        Component::Console => {
            Rights::new().allow(&Resource::of::<ConsoleSession>(), &["list", "delete"]).within(namespace)
        }
        _ => Rights::new(),
    }
}

pub(super) async fn end(hub: &Cleaner<'_>, removal: &Removal) {
    if removal.takes(Component::Bastion) {
        hub.clean(&Scope::all(Resource::of::<operations::Bastion>()), |it| withdraw(it, Timestamp::now())).await;
        hub.clean(&Scope::all(Resource::of::<extensions::Bastion>()), withdraw_in_seed).await;
        hub.clean(&Scope::all(Resource::of::<BastionConnection>()).metadata_only(), |_| Some(Step::DELETE)).await;
    }
    if removal.takes(Component::Console) {
        let sessions = Scope::all(Resource::of::<ConsoleSession>()).in_namespace(&removal.namespace);
        hub.clean(&sessions.metadata_only(), |_| Some(Step::DELETE)).await;
    }
}

/// Gardener's own Bastions have no grant, and so are left alone.
fn withdraw(bastion: &Value, now: Timestamp) -> Option<Step> {
    bastion["status"]["grant"].as_object()?;
    let now = format!("{now:.0}");
    let unready = json!({
        "type": operations::READY,
        "status": "False",
        "reason": "Uninstalled",
        "message": "Roadstead was uninstalled, so there is no jump host",
        "lastTransitionTime": now,
        "lastUpdateTime": now,
    });
    let others = items(&bastion["status"]["conditions"]).iter().filter(|it| it["type"] != operations::READY);
    let conditions = Vec::from_iter([&unready].into_iter().chain(others));
    let change = Change::PatchStatus(json!({"status": {"grant": null, "conditions": conditions}}));
    Some(Step { change, says: WITHDREW })
}

/// The host key stays, since it is what tells our copies from a provider's.
fn withdraw_in_seed(copy: &Value) -> Option<Step> {
    copy["status"]["providerStatus"]["grant"].as_object()?;
    Some(Step { change: Change::PatchStatus(json!({"status": {"providerStatus": {"grant": null}}})), says: WITHDREW })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bastion_loses_its_grant_and_says_so() {
        let conditions = json!([{"type": "Other"}, {"type": operations::READY, "status": "True"}]);
        let mut bastion = json!({"status": {"conditions": conditions}});
        assert_eq!(withdraw(&bastion, Timestamp::UNIX_EPOCH), None, "one of Gardener's");

        bastion["status"]["grant"] = json!({"uid": "u"});
        let Some(Step { change: Change::PatchStatus(patch), .. }) = withdraw(&bastion, Timestamp::UNIX_EPOCH) else {
            panic!("it keeps its grant")
        };
        json_patch::merge(&mut bastion, &patch);
        let conditions = items(&bastion["status"]["conditions"]);
        assert_eq!(Vec::from_iter(conditions.iter().map(|it| it["status"].as_str())), [Some("False"), None]);
        assert_eq!(withdraw(&bastion, Timestamp::UNIX_EPOCH), None);
    }
}
