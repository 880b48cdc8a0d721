//! What a reservation would be told, with nothing booked. Any replica can say.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::live::ReservationVerdict;
use roadstead_api::reservation::ReservationSpec;
use roadstead_runtime::ObjectKey;

use super::review::{Refused, completed, request};
use super::{convert, status::Cause};
use crate::Ledger;

impl Ledger {
    /// Decides `spec` as the leader would for the Reservation `key`, but for who may book maintenance.
    pub fn try_reservation(&self, key: &ObjectKey, spec: &ReservationSpec) -> ReservationVerdict {
        let now = Timestamp::now();
        let placed = completed(self, &key.namespace, spec, now).and_then(|spec| {
            let request = request(key, &spec, now)?;
            Ok(self.read(|planner| planner.propose(&request, convert::time(now)))?)
        });
        match placed {
            Ok(placement) => {
                ReservationVerdict { fits: true, cluster: Some(placement.cluster.to_string()), ..Default::default() }
            }
            Err(Refused { cause: Cause { reason, message }, earliest_start }) => ReservationVerdict {
                reason: Some(reason.to_owned()),
                message: Some(message),
                earliest_start: earliest_start.map(Time),
                ..Default::default()
            },
        }
    }
}
