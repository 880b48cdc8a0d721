//! Live SSH access, and cutting it.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::bastion::{BastionConnection, REASON_ANNOTATION};
use roadstead_api::gardener::CREATED_BY_ANNOTATION;
use roadstead_api::gardener::operations::Bastion;
use roadstead_runtime::{ObjectKey, Resource};
use serde::Serialize;

use super::{Condition, Exactly, Reference, Shared, Within, remove};
use crate::failure::Result;
use crate::sessions::Person;

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    reference: Reference,
    cluster: String,
    created_by: Option<String>,
    reason: Option<String>,
    sources: Vec<String>,
    nodes: Vec<String>,
    ready: Option<Condition>,
    created: Option<Time>,
    expires: Option<Time>,
    connections: Vec<Connection>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Connection {
    #[serde(flatten)]
    reference: Reference,
    source: String,
    node: String,
    target: String,
    opened: Option<Time>,
}

pub async fn list(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
) -> Result<Json<Vec<Listed>>> {
    let (gate, shelves) = (&console.gate, &console.shelves);
    let (bastions, connections) = tokio::try_join!(
        gate.visible(&user, &shelves.bastions, &namespace),
        gate.visible(&user, &shelves.connections, &namespace),
    )?;
    let mut by_bastion: HashMap<_, Vec<_>> = HashMap::new();
    for (key, connection) in connections {
        let BastionConnection { metadata, spec, .. } = &*connection;
        by_bastion.entry(ObjectKey::new(&key.namespace, &spec.bastion)).or_default().push(Connection {
            reference: Reference::new(key, metadata.uid.as_ref()),
            source: spec.source.clone(),
            node: spec.node.clone(),
            target: spec.target.clone(),
            opened: spec.open_time.clone(),
        });
    }
    let listed = bastions.into_iter().map(|(key, bastion)| {
        let connections = by_bastion.remove(&key).unwrap_or_default();
        describe(key, &bastion, connections)
    });
    Ok(Json(listed.collect()))
}

pub async fn cut(
    State(console): Shared,
    Person { user, .. }: Person,
    Path((namespace, name)): Path<(String, String)>,
    Query(Exactly { uid }): Query<Exactly>,
) -> Result<StatusCode> {
    remove(&console, &user, &Resource::of::<Bastion>(), &ObjectKey::new(namespace, name), uid.as_deref()).await
}

pub async fn cut_connection(
    State(console): Shared,
    Person { user, .. }: Person,
    Path((namespace, name)): Path<(String, String)>,
    Query(Exactly { uid }): Query<Exactly>,
) -> Result<StatusCode> {
    let key = ObjectKey::new(namespace, name);
    remove(&console, &user, &Resource::of::<BastionConnection>(), &key, uid.as_deref()).await
}

fn describe(key: ObjectKey, bastion: &Bastion, connections: Vec<Connection>) -> Listed {
    let Bastion { metadata, spec, status, .. } = bastion;
    let grant = status.as_ref().and_then(|status| status.grant.as_ref());
    let doubt = if grant.is_some_and(|grant| !grant.creator_verified) { " (unverified)" } else { "" };
    let ends = grant.and_then(|grant| grant.not_after.clone());
    Listed {
        reference: Reference::new(key, metadata.uid.as_ref()),
        cluster: spec.shoot_ref.name.clone(),
        created_by: bastion.annotation(CREATED_BY_ANNOTATION).map(|creator| format!("{creator}{doubt}")),
        reason: spec.reason.as_deref().or(bastion.annotation(REASON_ANNOTATION)).map(str::to_owned),
        sources: spec.ingress.iter().map(|rule| rule.ip_block.cidr.clone()).collect(),
        nodes: spec.nodes.clone(),
        ready: bastion.readiness().map(|it| Condition::new(&it.status, &it.reason, &it.message)),
        created: metadata.creation_timestamp.clone(),
        expires: ends.or_else(|| status.as_ref()?.expiration_timestamp.clone()),
        connections,
    }
}
