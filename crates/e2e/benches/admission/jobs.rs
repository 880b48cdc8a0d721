//! The user's side of a run: creates suspended Jobs, and notes when one watch shows each admitted or suspended again.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use parking_lot::Mutex;
use roadstead_e2e::{Object, manifest};
use roadstead_runtime::{Connection, ObjectKey, Raw, Resource, Scope, Subscriber, Watch, Watches};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use crate::stage::{Stage, queue_name};

/// How many calls a client has in flight, where the number is not what is being measured.
pub const IN_FLIGHT: usize = 64;

pub struct Jobs {
    connection: Connection,
    observer: Arc<Observer>,
    _watch: Watch,
}

/// A Job that was created.
pub struct Job {
    pub key: ObjectKey,
    flips: mpsc::UnboundedReceiver<Instant>,
}

/// A Job of one pod that asks for one CPU, in the queue of that number.
pub fn manifest(name: &str, queue: u32) -> Object {
    let queue = queue_name(queue);
    manifest::job(name).in_namespace(&queue).in_queue(&queue).spec(json!({"suspend": true}))
}

/// Sends the one write that admitting a Job cannot do without.
pub async fn set_suspend(client: &Connection, job: &ObjectKey, suspend: bool) -> Result<()> {
    client.merge_patch(&Resource::JOBS, job, json!({"spec": {"suspend": suspend}})).await?;
    Ok(())
}

impl Jobs {
    pub async fn watch(stage: &Stage) -> Result<Self> {
        let (connection, observer) = (stage.connect(IN_FLIGHT).await?, Arc::new(Observer::default()));
        let watch = Watches::new(connection.clone()).subscribe(Scope::all(Resource::JOBS), observer.clone());
        watch.synced().await;
        Ok(Self { connection, observer, _watch: watch })
    }

    /// Returns once the API server has the Job.
    pub async fn create(&self, manifest: Object) -> Result<Job> {
        let key = ObjectKey::new(manifest.namespace(), manifest.name());
        let (sender, flips) = mpsc::unbounded_channel();
        self.observer.0.lock().insert(key.clone(), Observed { is_suspended: true, flips: sender });
        let created = self.connection.create(&Resource::JOBS, &key.namespace, manifest).await;
        created.with_context(|| format!("cannot create Job `{key}`"))?;
        Ok(Job { key, flips })
    }

    /// Creates so many Jobs of one CPU, spread evenly over the queues.
    pub async fn create_many(&self, count: u32) -> Result<Vec<Job>> {
        let creations = stream::iter(0..count).map(|number| self.create(manifest(&format!("job-{number}"), number)));
        creations.buffered(IN_FLIGHT).try_collect().await
    }
}

impl Job {
    /// When `spec.suspend` next changed: first its admission, then a preemption, then an admission, and so on.
    pub async fn flipped(&mut self) -> Result<Instant> {
        self.flips.recv().await.with_context(|| format!("Job `{}` was deleted", self.key))
    }
}

#[derive(Default)]
struct Observer(Mutex<HashMap<ObjectKey, Observed>>);

struct Observed {
    is_suspended: bool,
    flips: mpsc::UnboundedSender<Instant>,
}

impl Subscriber for Observer {
    fn apply(&self, object: &Raw) {
        #[derive(Deserialize)]
        struct View {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            suspend: bool,
        }

        let now = Instant::now();
        if let Ok(View { spec }) = object.parse()
            && let Some(job) = self.0.lock().get_mut(object.key())
            && job.is_suspended != spec.suspend
        {
            job.is_suspended = spec.suspend;
            // The run may have lost interest in this Job.
            let _ = job.flips.send(now);
        }
    }

    fn delete(&self, key: &ObjectKey) {
        self.0.lock().remove(key);
    }
}
