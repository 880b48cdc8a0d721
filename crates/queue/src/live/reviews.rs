//! Whether a Reservation would fit. The API server has checked `create` on `reservationreviews`, which few are given.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use roadstead_access::Identity;
use roadstead_api::live::ReservationReview;
use roadstead_runtime::ObjectKey;

use super::Failure;
use crate::Queue;

/// The Reservation's own schema allows no more, and no schema has seen this spec.
const MOST_POD_SETS: usize = 8;

pub(super) async fn create(
    State(queue): State<Arc<Queue>>,
    Path(namespace): Path<String>,
    _: Identity,
    body: Bytes,
) -> Result<(StatusCode, Json<ReservationReview>), Failure> {
    let bad = |message: String| Failure::new(StatusCode::BAD_REQUEST, message);
    let mut review: ReservationReview =
        serde_json::from_slice(&body).map_err(|error| bad(format!("the body is not a ReservationReview: {error}")))?;
    if review.spec.maintenance.is_some() || !(1..=MOST_POD_SETS).contains(&review.spec.pod_sets.len()) {
        return Err(bad(format!("a review takes 1 to {MOST_POD_SETS} `spec.podSets`, and no `spec.maintenance`")));
    }
    let key = ObjectKey::new(&namespace, review.metadata.name.as_deref().unwrap_or_default());
    review.status = Some(queue.ledger.try_reservation(&key, &review.spec));
    Ok((StatusCode::CREATED, Json(review)))
}
