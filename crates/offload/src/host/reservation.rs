//! Room in the ledger for candidates, from the moment that a source is told of it until the pod is bound.
//!
//! The cluster's own scheduler knows nothing of this room, so a pod that does not pass through Roadstead can take it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_fleet::hold;
use roadstead_ledger::pinning::{extend_list, object_at, pin_to_node};
use roadstead_ledger::podspec::{Defaults, PodTemplate, SpecError};
use roadstead_ledger::{Ledger, Seat};
use roadstead_planner::{ClusterName, ClusterVerdict};
use roadstead_runtime::ObjectKey;
use serde_json::Value;
use tokio::time::Instant;

/// How long room is held before it is looked for again.
pub(super) const HOLD: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum NoRoom {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error("{0}")]
    Verdict(ClusterVerdict),
}

pub(super) struct Reservations {
    ledger: Arc<Ledger>,
    hub_id: String,
    cluster: ClusterName,
    /// An elastic cluster has room on no node yet, and so no seat.
    held: Mutex<HashMap<ObjectKey, (Option<Seat>, Instant)>>,
}

impl Reservations {
    pub fn new(ledger: Arc<Ledger>, hub_id: String, cluster: ClusterName) -> Self {
        Self { ledger, hub_id, cluster, held: Mutex::default() }
    }

    /// Holds room for `pod`, or says why there is none.
    pub fn make(&self, key: &ObjectKey, pod: &Value) -> Result<(), NoRoom> {
        self.release(key);
        let set = PodTemplate::from_value(pod).and_then(|template| template.pod_set(1, &Defaults::default()));
        let seat = match self.ledger.seat(&self.cluster, key, &set?) {
            Ok(seat) => Some(seat),
            Err(ClusterVerdict::WouldGrow) => None,
            Err(verdict) => return Err(NoRoom::Verdict(verdict)),
        };
        self.held.lock().insert(key.clone(), (seat, Instant::now() + HOLD));
        Ok(())
    }

    /// How much longer room is held for `key`, if it is.
    pub fn left(&self, key: &ObjectKey) -> Option<Duration> {
        self.held.lock().get(key)?.1.checked_duration_since(Instant::now())
    }

    /// Holds `pod` to the node where it has room, if it could otherwise take room that a Reservation has.
    pub fn pin(&self, key: &ObjectKey, pod: &mut Value) {
        if let Some((Some(seat), _)) = self.held.lock().get(key)
            && seat.is_near_reservations
            && seat.has_bound_volumes
            && PodTemplate::from_value(pod).is_ok_and(|template| template.spec.is_pinnable())
        {
            pin_to_node(pod, &seat.node);
            extend_list(object_at(pod, &["spec"]), "tolerations", [hold::toleration(&self.hub_id)]);
        }
    }

    pub fn release(&self, key: &ObjectKey) {
        // A seat calls the ledger as it is dropped, which is after the lock is.
        let _released = self.held.lock().remove(key);
    }
}
