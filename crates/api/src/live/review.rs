//! Asking whether a Reservation would be confirmed, without making one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use crate::TypeOf;
use crate::object::resource;
use crate::reservation::ReservationSpec;

/// A question that is posted, and comes back with its `status`. Nothing is stored and no room is held.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReservationReview {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// If it has the name of a Reservation, the question is about an edit, which may reuse that one's room.
    pub metadata: ObjectMeta,
    /// What would be asked for.
    pub spec: ReservationSpec,
    /// The answer.
    pub status: Option<ReservationVerdict>,
}
resource!(ReservationReview, "live.roadstead.dev" / "v1alpha1", "reservationreviews", NamespaceResourceScope);

/// What the ledger would say now.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReservationVerdict {
    /// Whether it would be confirmed.
    pub fits: bool,
    /// Where it would be placed.
    pub cluster: Option<String>,
    /// The reason that its `Confirmed` condition would have, if it does not fit.
    pub reason: Option<String>,
    /// What is short.
    pub message: Option<String>,
    /// When the same request would fit.
    pub earliest_start: Option<Time>,
}
