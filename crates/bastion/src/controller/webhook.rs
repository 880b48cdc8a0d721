//! What the API server asks before it stores a Bastion whose kind we serve.
//!
//! Only a write that starts, changes or prolongs access is checked, so cleaning up never needs the cluster. Once a
//! Bastion is being deleted the hook is not called at all.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_access::{Identity, Verdict};
use roadstead_api::bastion::SEAL_ANNOTATION;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::gardener::{CREATED_BY_ANNOTATION, KEEPALIVE, OPERATION_ANNOTATION};
use roadstead_runtime::{ApiError, Hook, HookCall, HookKind, ObjectKey, Raw, Resource};
use serde_json::{Value, json};

use super::standalone::{Standalone, reaching, sealed_parts, tie_to_shoot};
use crate::rules::Invalid;
use crate::rules::cluster::{Cluster, FIELD, Tie};
use crate::rules::lifetime::after;

const PATH: &str = "/mutate-operations-gardener-cloud-v1alpha1-bastion";

/// The hook to register, for a controller that the hub knows as `username`.
pub fn hooks(username: &str) -> Vec<Hook> {
    let bastions = Resource::of::<Bastion>();
    let status = format!("{}/status", bastions.plural);
    let mut rule = Hook::rule(bastions, &["CREATE", "UPDATE"]);
    rule.resources.get_or_insert_default().push(status);
    let is_foreign = format!("request.userInfo.username != {}", json!(username));
    let expression =
        format!("request.operation == 'CREATE' || ({is_foreign} && !has(oldObject.metadata.deletionTimestamp))");
    vec![Hook {
        kind: HookKind::Mutating,
        name: "bastions.bastion.roadstead.dev".to_owned(),
        path: PATH.to_owned(),
        rules: vec![rule],
        match_conditions: vec![Hook::condition("may-give-access", expression)],
        ..Hook::default()
    }]
}

/// Serves the [`hooks`].
pub fn router(controller: Arc<Standalone>) -> Router {
    Router::new().route(PATH, post(answer)).with_state(controller)
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Forbidden(String),
    #[error("cannot check the Bastion: {0}")]
    Unchecked(#[from] ApiError),
}

async fn answer(State(controller): State<Arc<Standalone>>, call: HookCall) -> Response {
    let outcome = admit(&controller, &call).await;
    match outcome {
        Ok(patch) => call.allow_with(patch),
        Err(refusal @ Refusal::Invalid(_)) => call.refuse_as(422, "Invalid", refusal),
        Err(refusal @ Refusal::Forbidden(_)) => call.refuse_as(403, "Forbidden", refusal),
        Err(refusal @ Refusal::Unchecked(_)) => call.refuse_as(503, "ServiceUnavailable", refusal),
    }
}

async fn admit(controller: &Standalone, call: &HookCall) -> Result<json_patch::Patch, Refusal> {
    let read = |object: &Value| {
        let bastion = Raw::from_object(object).and_then(|raw| raw.parse::<Bastion>());
        bastion.map_err(|error| Invalid::new("the Bastion cannot be read", error))
    };
    let mut bastion = read(&call.object)?;
    let submitted = json!(bastion);
    controller.policies.watch.synced().await;
    let write = Write { controller, user: Identity::from(&call.user), namespace: &call.namespace };
    match &call.old {
        None => write.create(&mut bastion).await?,
        Some(old) if call.subresource.is_some() => write.update_status(&mut bastion, &read(old)?)?,
        Some(old) => write.update(&mut bastion, &read(old)?).await?,
    }
    Ok(json_patch::diff(&submitted, &json!(bastion)))
}

/// One write that is under review.
struct Write<'a> {
    controller: &'a Standalone,
    user: Identity,
    namespace: &'a str,
}

impl Write<'_> {
    async fn create(&self, bastion: &mut Bastion) -> Result<(), Refusal> {
        let ceiling = self.controller.policies.ceiling(self.namespace);
        ceiling.terms(&bastion.spec)?;
        ceiling.check_durations(&bastion.spec)?;
        let cluster = self.open_cluster(bastion, &Tie::default()).await?;
        if cluster.is_leaving {
            return Err(Invalid::new(FIELD, "the cluster is being deleted").into());
        }
        if cluster.is_shoot() {
            tie_to_shoot(bastion, &cluster);
        }
        // Creation is itself the first heartbeat.
        annotate(bastion, OPERATION_ANNOTATION, None);
        annotate(bastion, CREATED_BY_ANNOTATION, Some(&self.user.username));
        let seal =
            self.controller.seal.as_ref().map(|seal| seal.sign(&sealed_parts(bastion, self.namespace, &cluster)));
        annotate(bastion, SEAL_ANNOTATION, seal.as_deref());
        Ok(())
    }

    async fn update(&self, bastion: &mut Bastion, old: &Bastion) -> Result<(), Refusal> {
        // A replacement made from the original manifest lacks all that admission added.
        for key in [CREATED_BY_ANNOTATION, SEAL_ANNOTATION] {
            if bastion.annotation(key).is_some_and(|new| Some(new) != old.annotation(key)) {
                return Err(Invalid::new(format!("metadata.annotations[{key}]"), "it cannot change").into());
            }
            annotate(bastion, key, old.annotation(key));
        }
        bastion.spec.seed_name.clone_from(&old.spec.seed_name);
        bastion.spec.provider_type.clone_from(&old.spec.provider_type);
        if bastion.spec == old.spec && bastion.annotation(OPERATION_ANNOTATION) != Some(KEEPALIVE) {
            return Ok(());
        }

        let ceiling = self.controller.policies.ceiling(self.namespace);
        let creator = old.annotation(CREATED_BY_ANNOTATION).unwrap_or_default();
        if ceiling.owner_only && creator != self.user.username {
            let refusal = format!("in this namespace only its creator, `{creator}`, may change or prolong a Bastion");
            return Err(Refusal::Forbidden(refusal));
        }
        ceiling.terms(&bastion.spec)?;
        if (&bastion.spec.max_lifetime, &bastion.spec.idle_timeout) != (&old.spec.max_lifetime, &old.spec.idle_timeout)
        {
            ceiling.check_durations(&bastion.spec)?;
        }
        self.open_cluster(old, &Tie::of(old)).await.map(drop)
    }

    /// A heartbeat may also be written straight into the status.
    fn update_status(&self, bastion: &mut Bastion, old: &Bastion) -> Result<(), Invalid> {
        let Some(status) = &mut bastion.status else { return Ok(()) };
        let before = old.status.as_ref().and_then(|status| status.last_heartbeat_timestamp.as_ref());
        let Some(heartbeat) = status.last_heartbeat_timestamp.as_ref().filter(|new| Some(*new) != before) else {
            return Ok(());
        };
        if heartbeat.0 > Timestamp::now() {
            return Err(Invalid::new("status.lastHeartbeatTimestamp", "it cannot be in the future"));
        }
        let time_to_live = self.controller.policies.ceiling(self.namespace).limits.time_to_live;
        status.expiration_timestamp = Some(Time(after(heartbeat.0, time_to_live)));
        Ok(())
    }

    /// The Bastion's cluster, if it takes SSH connections and the user may reach it.
    async fn open_cluster(&self, bastion: &Bastion, tie: &Tie) -> Result<Cluster, Refusal> {
        let name = &bastion.spec.shoot_ref.name;
        if name.is_empty() || name.contains(['/', '%']) || name.starts_with('.') {
            return Err(Invalid::new(FIELD, "give the name of a Shoot or a MemberCluster, or `hub`").into());
        }
        let cluster = self.controller.read_cluster(&ObjectKey::new(self.namespace, name), tie).await?;
        let missing = || Invalid::new(FIELD, format!("there is neither a Shoot nor a MemberCluster `{name}`"));
        let cluster = cluster.ok_or_else(missing)?;
        if !cluster.is_shoot()
            && let Verdict::Denied(why) = self.controller.reviewer.may(&self.user, &reaching(name)).await?
        {
            return Err(Refusal::Forbidden(format!("{FIELD}: {why}")));
        }
        cluster.check_open()?;
        Ok(cluster)
    }
}

fn annotate(bastion: &mut Bastion, key: &str, value: Option<&str>) {
    match (value, &mut bastion.metadata.annotations) {
        (Some(value), all) => drop(all.get_or_insert_default().insert(key.to_owned(), value.to_owned())),
        (None, Some(all)) => drop(all.remove(key)),
        (None, None) => {}
    }
}
