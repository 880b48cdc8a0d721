//! Which namespaces are served. As in pgo-scheduler, that follows from the account's rights.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use parking_lot::Mutex;
use roadstead_api::crunchy::Pgtask;
use roadstead_api::schedule::SCHEDULE_LABEL;
use roadstead_runtime::{ApiError, Connection, Resource, Scope, Watch};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;

use super::config_map::{self, SELECTOR};
use super::executor::Executor;
use super::{Options, read_run};
use crate::Scheduler;
use crate::run::Run;
use crate::store::{Format, Store};

/// The running stand-in for pgo-scheduler.
pub struct Legacy {
    scheduler: Arc<Scheduler>,
    options: Options,
    /// Absent where Namespaces cannot be watched.
    namespaces: Option<Watch>,
    executor: Option<Arc<Executor>>,
    tasks: Mutex<HashMap<String, Watch>>,
}

#[derive(PartialEq, Deserialize)]
struct Namespace {
    metadata: Metadata,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<String>,
}

/// How namespaces are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The account may read and write Namespaces. Those that are labelled for the installation are served.
    Dynamic,
    /// It may only read them. The same are served, since a scheduler never writes one.
    Readonly,
    /// It may not read them. Those in `NAMESPACE` are served.
    Disabled,
}

impl Mode {
    /// Asks the API server what this account may do.
    pub async fn of(hub: &Connection) -> Result<Self> {
        let may = async |verb: &str| {
            let review = json!({"spec": {"resourceAttributes": {"verb": verb, "resource": "namespaces"}}});
            let answer = hub.create(&Resource::of::<SelfSubjectAccessReview>(), "", review).await?;
            Ok::<_, ApiError>(answer.parse::<SelfSubjectAccessReview>()?.status.is_some_and(|status| status.allowed))
        };
        let allowed = try_join_all(["get", "list", "watch", "create", "update", "delete"].map(may)).await;
        let allowed =
            allowed.map_err(|error| anyhow!("cannot ask what this account may do with Namespaces: {error}"))?;
        let (mode, name) = match allowed.iter().position(|is_allowed| !is_allowed) {
            None => (Self::Dynamic, "dynamic"),
            Some(3..) => (Self::Readonly, "readonly"),
            Some(_) => (Self::Disabled, "disabled"),
        };
        tracing::info!("the namespace mode is {name}");
        Ok(mode)
    }
}

impl Legacy {
    pub(super) fn start(scheduler: Arc<Scheduler>, options: Options, mode: Mode) -> Arc<Self> {
        let (context, changed) = (scheduler.context.clone(), Arc::new(Notify::new()));
        let labelled = roadstead_runtime::Store::<Namespace>::new({
            let changed = changed.clone();
            move |_| changed.notify_one()
        });
        let labels = format!("vendor=crunchydata,pgo-installation-name={}", options.installation);
        let scope = Scope::all(Resource::NAMESPACES).with_labels(&labels).metadata_only();
        let legacy = Arc::new(Self {
            namespaces: (mode != Mode::Disabled).then(|| context.watches.subscribe(scope, labelled.clone())),
            executor: options.runs_backups.then(|| Executor::start(&context)),
            tasks: Mutex::default(),
            scheduler,
            options,
        });
        let Some(watch) = legacy.namespaces.clone() else {
            legacy.serve(&legacy.options.namespaces.iter().cloned().collect());
            return legacy;
        };
        // A watch that breaks keeps what it last knew, and so does this.
        let current = move || -> BTreeSet<String> {
            let live = labelled.objects().into_iter().filter(|(_, it)| it.metadata.deletion_timestamp.is_none());
            live.map(|(key, _)| key.name).collect()
        };
        let serving = legacy.clone();
        context.shutdown.spawn_cancellable(async move {
            watch.synced().await;
            for name in serving.options.namespaces.iter().filter(|name| !current().contains(*name)) {
                tracing::warn!(namespace = name, "not served until it has the labels {labels}");
            }
            loop {
                serving.serve(&current());
                changed.notified().await;
            }
        });
        legacy
    }

    /// Whether the watches work. A namespace that withholds its rights is its own trouble, unless all do.
    pub fn is_healthy(&self) -> bool {
        let stores = self.scheduler.stores.lock();
        let is_denied = |store: &Store| store.schedules.failure().is_some_and(|failure| failure.contains("forbidden"));
        self.namespaces.as_ref().is_none_or(Watch::is_fresh)
            && stores.values().all(|store| store.is_fresh() || is_denied(store))
            && (stores.is_empty() || stores.values().any(|store| store.is_fresh()))
    }

    fn serve(&self, wanted: &BTreeSet<String>) {
        let Scheduler { context, registry, stores, .. } = &*self.scheduler;
        let served = BTreeSet::from_iter(stores.lock().keys().cloned());
        for namespace in served.difference(wanted) {
            tracing::info!(namespace, "no longer serving");
            let watches = (stores.lock().remove(namespace), self.tasks.lock().remove(namespace));
            drop(watches);
            if let Some(executor) = &self.executor {
                executor.forget(namespace);
            }
            let forgotten = registry.lock().forget(namespace);
            forgotten.into_iter().for_each(|schedule| registry.wake(schedule));
        }
        for namespace in wanted.difference(&served) {
            tracing::info!(namespace, "serving");
            let maps = |labels: &str| Scope::all(Resource::CONFIG_MAPS).in_namespace(namespace).with_labels(labels);
            let zone = self.options.zone.clone();
            let schedules = registry.schedules(move |object| config_map::read(object, &zone));
            let store = Store {
                format: Format::ConfigMaps,
                schedules: context.watches.subscribe(maps(SELECTOR), schedules),
                runs: context.watches.subscribe(maps(SCHEDULE_LABEL), registry.runs(|map| read_run(map).map(Run::new))),
            };
            stores.lock().insert(namespace.clone(), Arc::new(store));
            if let Some(executor) = &self.executor {
                let scope = Scope::all(Resource::of::<Pgtask>()).in_namespace(namespace);
                self.tasks.lock().insert(namespace.clone(), context.watches.subscribe(scope, executor.clone()));
            }
        }
    }
}
