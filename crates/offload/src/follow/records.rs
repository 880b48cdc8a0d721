//! What is kept of the objects that are watched, in the hub and in targets. No Secret's data is.

use std::sync::Arc;

use roadstead_api::admiralty::keys::{HAS_FINALIZER_LABEL, PARENT_UID_LABEL, PROXY_SCHEDULER};
use roadstead_planner::Labels;
use roadstead_runtime::{LeaderQueue, ObjectKey, Resource, Scope, Urgency};
use serde::Deserialize;
use serde_json::Value;

use super::Task;
use super::item::{Item, Kind};
use super::mirror::Slices;
use super::plan::Namespace;
use crate::Context;
use crate::watched::{Version, Watched};

/// An object of any kind, known by its labels.
#[derive(PartialEq, Deserialize)]
pub(super) struct Outline {
    pub metadata: Labelled,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Labelled {
    pub labels: Labels,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Service {
    pub metadata: Annotated,
    pub spec: ServiceSpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct ServiceSpec {
    pub selector: Labels,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Ingress {
    pub metadata: Annotated,
    pub spec: Value,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Annotated {
    pub uid: String,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
}

/// The originals of one kind that bear our marks.
pub(super) fn marked(kind: Kind) -> Scope {
    Scope::all(kind.resource()).with_labels(HAS_FINALIZER_LABEL).metadata_only()
}

/// What is known of the hub.
pub(super) struct Hub {
    /// In the order of [`Kind::ALL`].
    marked: [Watched<Version>; 4],
    ordinary_pods: Watched<Outline>,
    services: Watched<Service>,
    ingresses: Watched<Ingress>,
    pub slices: Slices,
}

impl Hub {
    /// Starts the watches, and waits until all but those of endpoints have been listed.
    pub async fn watch(context: &Context, tasks: &LeaderQueue<Task>) -> Self {
        let watches = context.watches();
        let replan = || {
            let tasks = tasks.clone();
            move |key: &ObjectKey| Task::replan(&tasks, &key.namespace)
        };
        let ordinary_pods = Scope::all(Resource::PODS)
            .with_fields(format!("spec.schedulerName!={PROXY_SCHEDULER},status.phase!=Succeeded,status.phase!=Failed"))
            .with_labels(format!("!{PARENT_UID_LABEL}"));
        let hub = Self {
            marked: Kind::ALL.map(|kind| {
                let tasks = tasks.clone();
                Watched::start(watches, marked(kind), move |key| {
                    tasks.add(Task::Original(kind.item(key)), Urgency::Urgent)
                })
            }),
            ordinary_pods: Watched::start(watches, ordinary_pods.metadata_only(), replan()),
            services: Watched::start(watches, Scope::all(Kind::Service.resource()), replan()),
            ingresses: Watched::start(watches, Scope::all(Kind::Ingress.resource()), replan()),
            slices: Slices::watch(context, watches, None, HAS_FINALIZER_LABEL, tasks),
        };
        let whole = [&hub.ordinary_pods.watch, &hub.services.watch, &hub.ingresses.watch];
        for watch in Vec::from_iter(hub.marked.iter().map(|it| &it.watch).chain(whole)) {
            watch.synced().await;
        }
        hub
    }

    pub fn namespace(&self, context: &Context, name: &str) -> Namespace {
        let proxies = context.proxies.in_namespace(name);
        Namespace {
            ordinary_pods: if proxies.is_empty() { Vec::new() } else { self.ordinary_pods.store.in_namespace(name) },
            proxies,
            services: self.services.store.in_namespace(name),
            ingresses: self.ingresses.store.in_namespace(name),
        }
    }

    pub fn services(&self) -> Vec<(ObjectKey, Arc<Service>)> {
        self.services.store.objects()
    }

    /// The originals that bear our marks.
    pub fn marked(&self) -> Vec<Item> {
        let of_kind =
            |kind: Kind| self.marked[kind as usize].store.objects().into_iter().map(move |it| kind.item(&it.0));
        Kind::ALL.into_iter().flat_map(of_kind).collect()
    }

    pub fn finalizers(&self, item: &Item) -> Vec<String> {
        self.marked[item.kind as usize]
            .store
            .get(&item.key)
            .map(|it| it.metadata.finalizers.clone())
            .unwrap_or_default()
    }
}
