//! How an original is put back as its author wrote it, for when no controller is left to do that. Pure.

use roadstead_api::names::HUB_LABEL;
use roadstead_runtime::Resource;
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::item::Kind;
use super::mirror::{MANAGER_LABEL, ROADSTEAD};
use super::original;
use crate::document::Document;
use crate::proxy::status;

/// The kinds that follow pods.
pub fn kinds() -> [Resource; 4] {
    Kind::ALL.map(Kind::resource)
}

/// The label selector of the EndpointSlices that a hub has mirrored.
pub fn mirrors(hub_id: &str) -> String {
    format!("{MANAGER_LABEL}={ROADSTEAD},{HUB_LABEL}={hub_id}")
}

/// The merge patch that takes every mark and finalizer off an original, and gives a Service its own selector back.
/// For the other kinds, the metadata is enough.
pub fn patch(resource: &Resource, original: &Value) -> Option<Value> {
    let kind = Kind::ALL.into_iter().find(|kind| kind.resource() == *resource)?;
    let mut document = Document::deserialize(original).ok()?;
    let before = json!(document);
    original::mark(kind, &mut document, None);
    original::release(&mut document, |_| true);
    status::patch(&before, &json!(document))
}
