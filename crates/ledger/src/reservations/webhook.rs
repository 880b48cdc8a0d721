//! What the API server asks before it stores a maintenance Reservation, or a pod that joins a Reservation.
//!
//! Both hooks fail closed, and neither is called for anything else.

use axum::Router;
use axum::extract::State;
use axum::routing::post;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use roadstead_access::{Action, Identity, Reviewer, Seal, Verdict};
use roadstead_api::Reservation;
use roadstead_api::names::{JOB_UID_LABEL, RESERVATION_GATE, RESERVATION_LABEL, SEAL_ANNOTATION};
use roadstead_api::reservation::ReservationSpec;
use roadstead_runtime::{Hook, HookCall, HookKind, Resource};
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::pinning::{extend_list, object_at};

const MUTATE_RESERVATION: &str = "/mutate-roadstead-dev-v1alpha1-reservation";
const MUTATE_POD: &str = "/mutate-v1-pod-that-joins";

const PURPOSE: &[u8] = b"the author may patch nodes";

/// The hooks to register.
pub fn hooks() -> Vec<Hook> {
    let hook = |resource: Resource, operations: &[&str], path: &str| Hook {
        kind: HookKind::Mutating,
        name: format!("{}.ledger.roadstead.dev", resource.plural),
        path: path.to_owned(),
        rules: vec![Hook::rule(resource, operations)],
        ..Hook::default()
    };
    let label = |key: &str, operator: &str| LabelSelectorRequirement {
        key: key.to_owned(),
        operator: operator.to_owned(),
        values: None,
    };
    // A queued job's pods join through their job.
    let joins = vec![label(RESERVATION_LABEL, "Exists"), label(JOB_UID_LABEL, "DoesNotExist")];
    let is_maintenance = "has(object.spec) && has(object.spec.maintenance) && !has(object.metadata.deletionTimestamp)";
    vec![
        Hook {
            match_conditions: vec![Hook::condition("maintenance", is_maintenance)],
            ..hook(Resource::of::<Reservation>(), &["CREATE", "UPDATE"], MUTATE_RESERVATION)
        },
        Hook {
            object_selector: Some(LabelSelector { match_expressions: Some(joins), match_labels: None }),
            ..hook(Resource::PODS, &["CREATE"], MUTATE_POD)
        },
    ]
}

/// Serves the [`hooks`]. `seal` must be the one that the ledger was started with.
pub fn router(reviewer: Reviewer, seal: Seal) -> Router {
    let reservation = async |State((reviewer, seal)): State<(Reviewer, Seal)>, call: HookCall| {
        let outcome = check_author(&reviewer, &seal, &call).await;
        call.answer(outcome)
    };
    let pod = async |call: HookCall| {
        let outcome = gate(call.object.clone());
        call.answer(outcome)
    };
    Router::new().route(MUTATE_RESERVATION, post(reservation)).route(MUTATE_POD, post(pod)).with_state((reviewer, seal))
}

/// Whether the webhook found that the author of this very spec may patch Nodes.
pub(super) fn is_sealed(seal: &Seal, reservation: &Reservation) -> bool {
    let Reservation { metadata, spec, .. } = reservation;
    let part = sealed_part(metadata.namespace.as_deref().unwrap_or_default(), spec);
    let mark = metadata.annotations.as_ref().and_then(|annotations| annotations.get(SEAL_ANNOTATION));
    mark.is_some_and(|mark| seal.verify(&[PURPOSE, &part], mark))
}

fn sealed_part(namespace: &str, spec: &ReservationSpec) -> Vec<u8> {
    json!([namespace, spec]).to_string().into_bytes()
}

/// The object as it is to be stored, or a sentence that tells the user why it is refused.
type Outcome = Result<Value, String>;

async fn check_author(reviewer: &Reviewer, seal: &Seal, call: &HookCall) -> Outcome {
    let (mut object, old) = (call.object.clone(), json!(call.old));
    // An edit that leaves the spec alone needs no right, and can neither win nor lose the seal.
    let mark = if old["spec"] == object["spec"] {
        old["metadata"]["annotations"][SEAL_ANNOTATION].as_str().map(str::to_owned)
    } else {
        let spec = ReservationSpec::deserialize(&object["spec"]).map_err(|error| format!("`spec`: {error}"))?;
        let (author, action) = (Identity::from(&call.user), Action::new("patch", &Resource::NODES));
        let verdict = reviewer.may(&author, &action).await;
        if let Verdict::Denied(cause) = verdict.map_err(|error| format!("cannot check the author's rights: {error}"))? {
            return Err(format!("maintenance empties nodes, so its author must be able to patch them, but {cause}"));
        }
        Some(seal.sign(&[PURPOSE, &sealed_part(&call.namespace, &spec)]))
    };
    match (mark, object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)) {
        (Some(mark), _) => {
            object_at(&mut object, &["metadata", "annotations"]).insert(SEAL_ANNOTATION.to_owned(), mark.into())
        }
        (None, annotations) => annotations.and_then(|annotations| annotations.remove(SEAL_ANNOTATION)),
    };
    Ok(object)
}

/// The toleration comes only with a slot, so a pod that gets none cannot enter the room of other reservations.
fn gate(mut pod: Value) -> Outcome {
    if pod["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty()) {
        return Err(format!("a pod with the label `{RESERVATION_LABEL}` is given its node: remove `spec.nodeName`"));
    }
    extend_list(object_at(&mut pod, &["spec"]), "schedulingGates", [json!({"name": RESERVATION_GATE})]);
    Ok(pod)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_fits_one_spec_in_one_namespace() {
        let seal = Seal::from_key(b"key");
        let spec = |node: &str| ReservationSpec::deserialize(json!({"maintenance": {"nodes": [node]}})).unwrap();
        let mark = seal.sign(&[PURPOSE, &sealed_part("ops", &spec("a"))]);
        for (namespace, node, expected) in [("ops", "a", true), ("ops", "b", false), ("team", "a", false)] {
            let mut reservation = Reservation::new(namespace, "repair", spec(node));
            assert!(!is_sealed(&seal, &reservation));
            reservation.metadata.annotations = Some([(SEAL_ANNOTATION.to_owned(), mark.clone())].into());
            assert_eq!(is_sealed(&seal, &reservation), expected);
        }
    }

    #[test]
    fn a_pod_is_gated_once_and_may_not_name_its_node() {
        let gated = gate(json!({"spec": {"schedulingGates": [{"name": "theirs"}]}})).and_then(gate).unwrap();
        assert_eq!(gated["spec"]["schedulingGates"], json!([{"name": "theirs"}, {"name": RESERVATION_GATE}]));
        assert!(gate(json!({"spec": {"nodeName": "a"}})).unwrap_err().contains("remove `spec.nodeName`"));
    }
}
