//! The one object that every confirmation passes through, so that two leaders never both give away the same room.
//!
//! A Lease does not stop a leader that was frozen from finishing a write. So a booking is confirmed in three steps: a
//! proposal in its status, a compare-and-swap of this object, and then the word Confirmed, on the version that holds
//! the proposal. A leader first takes the object over, and withdraws every proposal that it then finds. Whichever step
//! its predecessor had reached, either the swap or the last write fails, or the booking is there to be seen.

use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Raw, Resource};
use serde_json::{Value, json};

const NAME: &str = "roadstead-reservations";

/// Proof that nobody else had confirmed anything as of this process's last write to the object.
pub(super) struct Turnstile(Raw);

impl Turnstile {
    /// Makes every earlier holder's next swap fail.
    pub(super) async fn take_over(hub: &Connection, namespace: &str) -> Result<Self, ApiError> {
        match hub.get_opt(&Resource::CONFIG_MAPS, &ObjectKey::new(namespace, NAME)).await? {
            Some(found) => Self(found).swap(hub).await,
            None => {
                let object = json!({"metadata": {"name": NAME, "labels": {PART_OF_LABEL: PART_OF_VALUE}}});
                hub.create(&Resource::CONFIG_MAPS, namespace, object).await.map(Self)
            }
        }
    }

    /// Fails if anyone else has written since this process did.
    pub(super) async fn swap(self, hub: &Connection) -> Result<Self, ApiError> {
        // A write that changes nothing would keep its version, so each one records the version before it.
        let version = self.0.resource_version();
        let patch: Value = json!({"metadata": {"resourceVersion": version}, "data": {"after": version}});
        hub.merge_patch(&Resource::CONFIG_MAPS, self.0.key(), patch).await.map(Self)
    }
}
