//! Gathers the changes to the hub's jobs between rounds, and reads off each job what the rival has done with it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use roadstead_api::names::HUB;
use roadstead_api::training::Framework;
use roadstead_ledger::observing::Operator;
use roadstead_ledger::{Change, Ledger, Tenant};
use roadstead_planner::{Allocation, Decision, JobKey, Time};
use roadstead_runtime::{ObjectKey, Raw, Subscriber, Watch, Watches};
use tokio::sync::Notify;

use super::picture::{Picture, Sighting, Standing};
use crate::manifest::{NAME_LIMIT, shorten};
use crate::reader::{Reader, Vetting};
use crate::workload::{Body, Kind, Stage, Workload};
use crate::wrapper::SettingsStore;

type Name = (Kind, ObjectKey);

pub(super) struct Feed {
    reader: Reader,
    inbox: Arc<Inbox>,
    /// The jobs that wait or run.
    known: HashMap<Name, Known>,
    _watches: Vec<Watch>,
}

struct Known {
    key: JobKey,
    /// By which the ledger knows its pods.
    alias: String,
    /// To be read again when priority classes or LimitRanges change.
    object: Raw,
}

#[derive(Default)]
struct Inbox {
    /// The latest version of each job that has changed, or `None` if it is gone.
    objects: Mutex<HashMap<Name, Option<Raw>>>,
    must_read_again: AtomicBool,
    changed: Notify,
}

/// Hears of the jobs of one kind.
struct Arrivals(Arc<Inbox>, Kind);

impl Feed {
    /// Waits until the ledger and every job are loaded.
    pub async fn load(hub: &Watches, kinds: &[Kind], ledger: Arc<Ledger>, namespace: &str) -> Feed {
        let (reader, inbox) = (Reader::new(ledger, Vetting::Presumed), Arc::new(Inbox::default()));
        reader.ledger.attach(inbox.clone());
        reader.ledger.synced().await;
        let mut watches = vec![hub.subscribe(SettingsStore::scope(namespace), reader.settings.clone())];
        for &kind in kinds {
            watches.push(hub.subscribe(kind.scope(), Arc::new(Arrivals(inbox.clone(), kind))));
        }
        for watch in &watches {
            watch.synced().await;
        }
        Feed { reader, inbox, known: HashMap::new(), _watches: watches }
    }

    /// Waits until there is something to pour.
    pub async fn changed(&self) {
        self.inbox.changed.notified().await;
    }

    /// Brings `picture` up to date.
    pub fn pour_into(&mut self, picture: &mut Picture, now: Time) {
        let mut objects = std::mem::take(&mut *self.inbox.objects.lock());
        if self.inbox.must_read_again.swap(false, Ordering::AcqRel) {
            for (name, known) in &self.known {
                objects.entry(name.clone()).or_insert_with(|| Some(known.object.clone()));
            }
        }
        let ledger = &self.reader.ledger;
        for (name, object) in objects {
            let (new, namespace) = (object.and_then(|object| self.read(name.0, object)), &name.1.namespace);
            if let Some(old) = self.known.remove(&name) {
                let same = new.as_ref().filter(|(new, _)| new.key == old.key);
                if same.is_none_or(|(new, _)| new.alias != old.alias) {
                    ledger.unalias(namespace, &old.alias, &old.key);
                }
                if same.is_none() {
                    ledger.read(|planner| picture.remove(planner, &old.key));
                }
            }
            if let Some((known, sighting)) = new {
                ledger.alias(namespace, &known.alias, known.key.clone());
                ledger.read(|planner| picture.put(planner, sighting, now));
                self.known.insert(name, known);
            }
        }
    }

    /// `None` for a job that neither waits nor runs.
    fn read(&self, kind: Kind, object: Raw) -> Option<(Known, Sighting)> {
        let job = Workload::read(&self.reader, kind, &object);
        let job = job.inspect_err(|error| tracing::warn!(job = %object.key(), "cannot read the job: {error}")).ok()?;
        let sighting = Sighting {
            kind: kind.resource().kind,
            standing: standing(&job)?,
            job: job.for_planner(),
            fault: job.request.as_ref().err().cloned(),
        };
        Some((Known { key: job.key.clone(), alias: alias(&job), object }, sighting))
    }
}

/// The queue's stages say what it must do next. This says only whether the job holds room, whoever gave it.
fn standing(job: &Workload) -> Option<Standing> {
    // The rival is Roadstead itself.
    if let Some(admission) = job.holding() {
        return Some(Standing::Placed(admission.allocation.clone()));
    }
    match (&job.body, job.stage) {
        (_, Stage::Foreign | Stage::Finished | Stage::Deleting) => None,
        // MultiKueue runs it on a cluster that is out of sight.
        (Body::Training(training), _) if training.is_copied => None,
        (Body::Components(_), Stage::Unqueued) => None,
        (Body::Components(_), _) if job.queue.is_none() => {
            Some(Standing::Placed(Allocation::new(HUB.into(), Time(job.created.as_millisecond()))))
        }
        // Kueue resumes it before its own controller says so.
        (Body::Components(wrapper), _) if !wrapper.is_suspended => Some(Standing::Started),
        (_, Stage::Direct) => Some(Standing::Started),
        _ => Some(Standing::Waiting),
    }
}

fn alias(job: &Workload) -> String {
    let name = &job.object.name;
    match (job.kind, &job.body) {
        (Kind::Job, _) => Operator::Job.alias(job.uid()),
        (Kind::Training(Framework::JobSet), _) => Operator::JobSet.alias(name),
        (Kind::Training(Framework::PyTorchJob), _) => Operator::Kubeflow.alias(name),
        (Kind::Training(Framework::RayJob), Body::Training(ray)) => {
            Operator::KubeRay.alias(ray.status["rayClusterName"].as_str().unwrap_or(job.uid()))
        }
        (Kind::Training(_), _) => Operator::KubeRay.alias(name),
        _ => shorten(name, NAME_LIMIT).to_owned(),
    }
}

impl Arrivals {
    fn note(&self, key: &ObjectKey, object: Option<Raw>) {
        self.0.objects.lock().insert((self.1, key.clone()), object);
        self.0.changed.notify_one();
    }
}

impl Subscriber for Arrivals {
    fn apply(&self, object: &Raw) {
        self.note(object.key(), Some(object.clone()));
    }

    fn delete(&self, key: &ObjectKey) {
        self.note(key, None);
    }
}

/// The ledger never leads, so it has no decisions to hand over.
impl Tenant for Inbox {
    fn appetite(&self) -> usize {
        0
    }

    fn decided(&self, _: Decision) {}

    fn pods_changed(&self, _: &JobKey) {}

    fn reasons_changed(&self) {}

    fn changed(&self, change: &Change) {
        if matches!(change, Change::PriorityClasses | Change::Defaults { .. }) {
            self.must_read_again.store(true, Ordering::Release);
            self.changed.notify_one();
        }
    }
}
