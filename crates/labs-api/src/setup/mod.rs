//! What a labs namespace starts with. Each object is created if it is absent, and never changed afterwards.

mod crds;
mod defaults;

use std::time::Duration;

use roadstead_api::hobbyfarm::GROUP;
use roadstead_labs_core::accounts::RBAC_GROUP;
use roadstead_labs_core::{Kind, Records, Table};
use roadstead_runtime::{ApiError, Backoff, Fence, Rights, Shutdown};

pub use self::crds::{crd_rights, install_crds};
pub use self::defaults::{ADMIN_ROLE, default_roles};

/// What to create besides the scopes and settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether to create the [`default_roles`].
    pub default_roles: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { default_roles: true }
    }
}

/// Once `fence` opens, creates what is absent. It tries until it succeeds, since the settings webhook may not be
/// reachable yet.
pub fn start(records: Records, fence: Fence, shutdown: &Shutdown, options: Options) {
    let records = records.through(&records.hub.fenced(fence.clone()));
    shutdown.spawn_cancellable(async move {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        loop {
            fence.opened().await;
            let Err(error) = preinstall(&records, &options).await else { return };
            tracing::warn!("cannot create the default roles and settings of labs yet: {error}");
            backoff.wait().await;
        }
    });
}

/// What [`start`] needs.
pub fn rights(namespace: &str) -> Rights {
    Rights::new()
        .allow_group(GROUP, &["scopes", "settings"], &["get", "create"])
        .allow_group(RBAC_GROUP, &["roles"], &["get", "create", "escalate"])
        .within(namespace)
}

async fn preinstall(records: &Records, options: &Options) -> Result<(), ApiError> {
    // Neither waits for the other to be mended.
    let roles = create_absent(&records.roles, if options.default_roles { default_roles() } else { Vec::new() }).await;
    create_absent(&records.scopes, defaults::scopes()).await?;
    create_absent(&records.settings, defaults::settings()).await.and(roles)
}

async fn create_absent<K: Kind>(table: &Table<K>, objects: Vec<K>) -> Result<(), ApiError> {
    for object in objects {
        if table.fresh(object.name()).await?.is_none() {
            table.ensure(&object).await?;
        }
    }
    Ok(())
}
