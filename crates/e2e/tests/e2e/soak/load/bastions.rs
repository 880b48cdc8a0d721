//! Bastions that come, get no heartbeat, and expire.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use roadstead_e2e::ssh::{Key, READY};
use serde_json::json;

use super::{BASTIONS, Soak, persist, submit};

/// With no leader, a Bastion's whole life can pass before anybody looks at it.
const UNUSED: &str = "Bastions that expired before they were ready";

/// Returns the name under which it is counted.
pub async fn come_and_expire(soak: &Soak<'_>, name: &str, key: &Key, random: &mut Rng) -> Result<&'static str> {
    let (hub, clusters) = (soak.scene.hub(), Vec::from_iter(soak.scene.testbed.clusters()));
    let (cluster, seconds) = (clusters[random.usize(..clusters.len())], random.u64(3..7));
    let bastion = key.bastion(name, &cluster.name).spec(json!({"maxLifetime": format!("{seconds}s")}));
    let bastion = submit(hub, bastion.in_namespace(&soak.scene.namespace)).await?;

    let was_ready = Cell::new(false);
    persist(&format!("{bastion} has expired"), async || {
        let Some(found) = hub.find(&bastion).await? else { return Ok(()) };
        was_ready.set(was_ready.get() || found.is(READY));
        bail!("it has {}", found.summary())
    })
    .await?;
    let end = bastion.text("/metadata/creationTimestamp").parse::<Timestamp>()? + Duration::from_secs(seconds);
    ensure!(end <= Timestamp::now(), "{bastion} was deleted before {end}");
    Ok(if was_ready.get() { BASTIONS } else { UNUSED })
}
