//! Room in the ledger for candidates, from the moment that a source is told of it until the pod is bound.
//!
//! The cluster's own scheduler knows nothing of this room, so a pod that does not pass through Roadstead can take it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_ledger::podspec::{Defaults, PodTemplate};
use roadstead_ledger::{Ledger, Seat};
use roadstead_planner::{ClusterName, ClusterVerdict};
use roadstead_runtime::ObjectKey;
use serde_json::Value;
use tokio::time::Instant;

/// How long room is held before it is looked for again.
pub(super) const HOLD: Duration = Duration::from_secs(30);

pub(super) struct Reservations {
    ledger: Arc<Ledger>,
    cluster: ClusterName,
    /// An elastic cluster has room on no node yet, and so no seat.
    held: Mutex<HashMap<ObjectKey, (Option<Seat>, Instant)>>,
}

impl Reservations {
    pub fn new(ledger: Arc<Ledger>, cluster: ClusterName) -> Self {
        Self { ledger, cluster, held: Mutex::default() }
    }

    /// Holds room for `pod`, or says why there is none.
    pub fn make(&self, key: &ObjectKey, pod: &Value) -> Result<(), String> {
        self.release(key);
        let set = PodTemplate::from_value(pod).and_then(|template| template.pod_set(1, &Defaults::default()));
        let seat = match self.ledger.seat(&self.cluster, key, &set.map_err(|error| error.to_string())?) {
            Ok(seat) => Some(seat),
            Err(ClusterVerdict::WouldGrow) => None,
            Err(verdict) => return Err(verdict.to_string()),
        };
        self.held.lock().insert(key.clone(), (seat, Instant::now() + HOLD));
        Ok(())
    }

    /// How much longer room is held for `key`, if it is.
    pub fn left(&self, key: &ObjectKey) -> Option<Duration> {
        self.held.lock().get(key)?.1.checked_duration_since(Instant::now())
    }

    /// The node that the pod must be held to, lest it take room that a Reservation has.
    pub fn pin(&self, key: &ObjectKey) -> Option<String> {
        self.held.lock().get(key)?.0.as_ref().filter(|seat| seat.is_near_reservations).map(|seat| seat.node.clone())
    }

    pub fn release(&self, key: &ObjectKey) {
        // A seat calls the ledger as it is dropped, which is after the lock is.
        let _released = self.held.lock().remove(key);
    }
}
