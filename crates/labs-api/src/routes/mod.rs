//! The table of routes, a file for each subject, and what their handlers share.

mod account;
mod classroom;
mod codes;
mod courses;
mod environments;
mod evaluations;
mod events;
mod machines;
mod one_time_codes;
mod progress;
mod quizzes;
mod roles;
mod scenarios;
mod sessions;
mod settings;
mod templates;
mod users;
mod validate;

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_labs_core::{Kind, Table};
use schemars::JsonSchema;
use serde::Serialize;

use crate::server::{Call, Refusal, Result, Route};

pub fn all() -> Vec<Route> {
    let subjects = [
        account::routes,
        classroom::routes,
        codes::routes,
        courses::routes,
        environments::routes,
        evaluations::routes,
        events::routes,
        machines::routes,
        one_time_codes::routes,
        progress::routes,
        quizzes::routes,
        roles::routes,
        scenarios::routes,
        sessions::routes,
        settings::routes,
        templates::routes,
        users::routes,
    ];
    subjects.into_iter().flat_map(|routes| routes()).collect()
}

/// An object's name, and the fields of its spec and status.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Flat<Spec, Status = Nothing> {
    id: String,
    #[serde(flatten)]
    spec: Spec,
    #[serde(flatten)]
    status: Status,
}

#[derive(Serialize, JsonSchema)]
pub struct Nothing {}

impl<Spec> Flat<Spec> {
    fn new(id: &str, spec: Spec) -> Self {
        Self { id: id.to_owned(), spec, status: Nothing {} }
    }
}

/// The object that is to be shown, or 404.
async fn find<K: Kind>(table: &Table<K>, name: &str) -> Result<Arc<K>> {
    table.find(name).await?.ok_or_else(|| Refusal::missing(K::KIND, name))
}

/// Like [`find`], where HobbyFarm answers 500.
async fn find_or_fail<K: Kind>(table: &Table<K>, name: &str) -> Result<Arc<K>> {
    table.find(name).await?.ok_or_else(|| Refusal::unknown(K::KIND, name))
}

/// The object that is to be edited, or 404. Against a stale copy, an edit could look like none and not be sent.
async fn stored<K: Kind>(table: &Table<K>, name: &str) -> Result<Arc<K>> {
    table.fresh(name).await?.ok_or_else(|| Refusal::missing(K::KIND, name))
}

async fn edit<K: Kind>(table: &Table<K>, seen: &Arc<K>, change: impl FnMut(&mut K)) -> Result<Arc<K>> {
    table.update(seen, change).await?.ok_or_else(|| Refusal::missing(K::KIND, seen.name()))
}

/// A text field that is empty leaves its target as it is.
fn put(given: &str, target: &mut String) {
    if !given.is_empty() {
        given.clone_into(target);
    }
}

/// For the lists that HobbyFarm writes as `null` when they are empty.
fn null_if_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    Some(list).filter(|list| !list.is_empty())
}

/// For the lists whose `null` the newest UIs cannot read.
fn legacy_null<T>(call: &Call, list: Vec<T>) -> Option<Vec<T>> {
    if call.options.legacy_replies { null_if_empty(list) } else { Some(list) }
}

fn count_by_event<K: Kind>(objects: impl IntoIterator<Item = Arc<K>>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for object in objects {
        *counts.entry(object.label(EVENT_LABEL).to_owned()).or_default() += 1;
    }
    counts.remove("");
    counts
}
