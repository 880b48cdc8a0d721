//! The objects that attempts created, watched so that a change to one gives its job a turn.
//!
//! A wrapper may hold any kind, so the watch on a kind and cluster opens when a job first asks about one.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use roadstead_api::names;
use roadstead_fleet::Cluster;
use roadstead_ledger::job_key;
use roadstead_planner::{ClusterName, JobKey, Labels};
use roadstead_runtime::{ObjectKey, ParseError, Raw, Resource, Scope, Subscriber, Urgency, Watch};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{Queue, Task};

/// What is kept of an object that an attempt may have created.
#[derive(Debug)]
pub(crate) struct Created {
    pub uid: String,
    pub is_deleting: bool,
    pub is_suspended: bool,
    /// The job that its labels name, and which attempt.
    pub(super) maker: Option<(JobKey, u32)>,
    /// The hub that its labels name.
    pub(super) hub: Option<String>,
    pub(super) owners: Vec<String>,
    is_wrapped: bool,
    status: Option<Box<RawValue>>,
}

impl Created {
    pub(super) fn read(raw: &Raw) -> Result<Created, ParseError> {
        #[derive(Deserialize)]
        struct Object<'a> {
            metadata: Metadata,
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
            status: Option<Box<RawValue>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            labels: Labels,
            owner_references: Vec<Owner>,
            deletion_timestamp: Option<String>,
        }
        #[derive(Deserialize)]
        struct Owner {
            uid: String,
        }
        #[derive(Deserialize)]
        struct Suspension {
            suspend: bool,
        }

        let Object { mut metadata, spec, status } = raw.parse()?;
        let job = metadata.labels.get(names::JOB_UID_LABEL).map(|uid| job_key(raw.namespace(), uid));
        let suspension = spec.and_then(|spec| serde_json::from_str::<Suspension>(spec.get()).ok());
        Ok(Created {
            uid: raw.uid().to_owned(),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_suspended: suspension.is_some_and(|spec| spec.suspend),
            maker: job.zip(metadata.labels.get(names::ATTEMPT_LABEL).and_then(|attempt| attempt.parse().ok())),
            is_wrapped: [names::APPWRAPPER_LABEL, names::MCAD_APPWRAPPER_LABEL]
                .iter()
                .any(|key| metadata.labels.contains_key(*key)),
            hub: metadata.labels.remove(names::HUB_LABEL),
            owners: metadata.owner_references.into_iter().map(|owner| owner.uid).collect(),
            status,
        })
    }

    /// Its status, which is empty if it has none of that shape.
    pub fn status<T: DeserializeOwned + Default>(&self) -> T {
        self.status.as_ref().and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default()
    }

    /// Its conditions by type, and whether each is true.
    pub fn conditions(&self) -> Vec<(String, bool)> {
        #[derive(Default, Deserialize)]
        struct Status {
            conditions: Vec<Condition>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Condition {
            r#type: String,
            status: String,
        }
        self.status::<Status>().conditions.into_iter().map(|it| (it.r#type, it.status == "True")).collect()
    }
}

/// The watches on created objects, by cluster and kind.
pub(crate) struct ObjectIndex {
    queue: Weak<Queue>,
    watched: Mutex<HashMap<(ClusterName, Resource), Watched>>,
}

type Watched = (Watch, Arc<Objects>);

struct Objects {
    queue: Weak<Queue>,
    are_hub_jobs: bool,
    by_name: Mutex<HashMap<ObjectKey, Arc<Created>>>,
}

impl ObjectIndex {
    pub fn new(queue: Weak<Queue>) -> ObjectIndex {
        ObjectIndex { queue, watched: Mutex::default() }
    }

    /// The object as the watch last showed it. `None` proves nothing.
    pub(super) fn get(
        &self,
        cluster: &Cluster,
        hub: &str,
        resource: &Resource,
        key: &ObjectKey,
    ) -> Option<Arc<Created>> {
        let (watch, objects) = self.watched(cluster, hub, resource)?;
        watch.is_fresh().then(|| objects.by_name.lock().get(key).cloned()).flatten()
    }

    /// Opens a watch before any job has asked for it.
    pub fn watch(&self, cluster: &Cluster, hub: &str, resource: &Resource) {
        self.watched(cluster, hub, resource);
    }

    fn watched(&self, cluster: &Cluster, hub: &str, resource: &Resource) -> Option<Watched> {
        // Roadstead has no right to list a member's Secrets.
        let watches = cluster.watches().filter(|_| *resource != Resource::SECRETS)?;
        let open = || {
            let are_hub_jobs = cluster.is_hub() && *resource == Resource::JOBS;
            let objects = Arc::new(Objects { queue: self.queue.clone(), are_hub_jobs, by_name: Mutex::default() });
            let selector = format!("{}={hub},{}", names::HUB_LABEL, names::ITEM_LABEL);
            (watches.subscribe(Scope::all(resource.clone()).with_labels(selector), objects.clone()), objects)
        };
        Some(self.watched.lock().entry((cluster.name().clone(), resource.clone())).or_insert_with(open).clone())
    }

    /// Shows one of our own writes at once.
    pub(super) fn assume(&self, cluster: &ClusterName, resource: &Resource, written: &Raw) {
        let watch = self.watched.lock().get(&(cluster.clone(), resource.clone())).map(|(watch, _)| watch.clone());
        watch.inspect(|watch| watch.assume(written));
    }

    /// Ends the watches on a cluster that has left or has new credentials.
    pub fn forget(&self, cluster: &ClusterName) {
        self.watched.lock().retain(|(name, _), _| name != cluster);
    }
}

impl Objects {
    fn tell_maker(&self, object: Option<&Created>) {
        if let (Some(queue), Some((job, _))) = (self.queue.upgrade(), object.and_then(|it| it.maker.as_ref())) {
            queue.give_turn(job, Urgency::Urgent);
        }
    }
}

impl Subscriber for Objects {
    fn apply(&self, raw: &Raw) {
        let Ok(object) = Created::read(raw).map(Arc::new) else { return self.delete(raw.key()) };
        self.by_name.lock().insert(raw.key().clone(), object.clone());
        self.tell_maker(Some(&object));
        if self.are_hub_jobs && !object.is_wrapped && object.owners.is_empty() && !object.is_deleting {
            let task = Task::DeleteOrphan(raw.key().clone(), object.uid.clone());
            self.queue.upgrade().inspect(|queue| queue.add(task, Urgency::Routine));
        }
    }

    fn delete(&self, key: &ObjectKey) {
        let old = self.by_name.lock().remove(key);
        self.tell_maker(old.as_deref());
    }
}
