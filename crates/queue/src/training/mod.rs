//! JobSets, PyTorchJobs, RayJobs and RayClusters that name a LocalQueue.
//!
//! As with a Job, `managedBy` settles at creation how one runs: [in place](in_place) on the hub, or [as a copy](copy) on
//! whichever cluster has room. Either way an operator makes its pods. The status has the operator's schema, so what the
//! queue has to say goes in an annotation, the [`Standing`].
//!
//! An attempt begins with two writes, the admission and then the start. Only the second needs the whole object.

mod copy;
mod in_place;
mod life;
mod pods;

use std::time::Duration;

use roadstead_api::names;
use roadstead_api::training::{Framework, Standing};
use roadstead_runtime::{ParseError, Raw};
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::copy::JOB_SET_NAME;
pub(crate) use self::pods::Pods;
use crate::clock::seconds;
use crate::reader::Reader;
use crate::workload::{Body, Invalid, Metadata, Needs, Reading, Stage};

pub(crate) struct Training {
    framework: Framework,
    pub is_copied: bool,
    is_suspended: bool,
    /// How many pods its operator makes as soon as it is resumed.
    first_pods: u32,
    /// How long it is kept after its end, where it falls to us to delete it.
    time_to_live: Option<Duration>,
    pub standing: Standing,
    pub status: Value,
}

/// Who acts on a job, by its `managedBy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manager {
    Operator,
    Queue,
    Other,
}

impl Manager {
    pub fn of(reader: &Reader, framework: Framework, object: &Value) -> Manager {
        let facts = framework.facts();
        match framework.control(object, "managedBy").as_str() {
            None => Manager::Operator,
            Some(name) if name == facts.operator => Manager::Operator,
            Some(names::MANAGED_BY_QUEUE) => Manager::Queue,
            // The name is Kueue's own, wherever that runs.
            Some(name) if name == facts.delegate && (is_admitted(object) || !reader.ledger.kueue_is_installed()) => {
                Manager::Queue
            }
            Some(_) => Manager::Other,
        }
    }
}

fn is_admitted(object: &Value) -> bool {
    object["metadata"]["annotations"][names::ADMISSION_ANNOTATION].is_string()
}

pub(crate) fn read(reader: &Reader, framework: Framework, raw: &Raw) -> Result<Reading, ParseError> {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    let (Head { metadata }, mut object): (_, Value) = (raw.parse()?, raw.parse()?);
    let manager = Manager::of(reader, framework, &object);
    let control = |field| framework.control(&object, field).as_i64().map(seconds);
    let (time_limit, time_to_live) = (control("activeDeadlineSeconds"), control("ttlSecondsAfterFinished"));
    let pods = Pods::of(framework, &object, &reader.ledger.defaults(raw.namespace()));
    let standing = metadata.annotations.get(names::CONDITION_ANNOTATION);
    let is_copied = manager == Manager::Queue;
    let job = Training {
        framework,
        is_copied,
        is_suspended: framework.control(&object, "suspend") == true,
        first_pods: pods.as_ref().map_or(0, |pods| pods.first),
        time_to_live: time_to_live.filter(|_| is_copied && framework.facts().expires),
        standing: standing.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
        status: status_of(object["status"].take()),
    };
    let is_kueues = !is_copied && reader.ledger.kueue_is_installed();
    // A RayJob's cluster inherits its annotations, and so an admission that is not its own.
    let is_admitted = metadata.admission().is_some_and(|admission| admission.uid == raw.uid());
    let stage = match () {
        _ if manager == Manager::Other => Stage::Foreign,
        _ if (is_kueues || !framework.needs_room(&object)) && !is_admitted => Stage::Foreign,
        _ if framework.outcome(&job.status, Some(&job.standing)).is_some() => Stage::Finished,
        // Its operator runs it already, so it is charged and not stopped.
        _ if !is_copied && !job.is_suspended => Stage::Direct,
        _ => Stage::Waiting,
    };
    let request = pods.map_err(Invalid::Spec).and_then(|pods| {
        let mut needs = Needs { time_limit, hub_only: !is_copied, ..pods.contents.needs() };
        if !is_copied {
            // It exists, though the hub's kinds may not have been asked for since its definition came.
            needs.kinds.clear();
        }
        metadata.request(reader, needs)
    });
    Ok(Reading { metadata, stage, request, body: Body::Training(Box::new(job)) })
}

/// A status as an object, less the one field that means nothing on another cluster.
fn status_of(status: Value) -> Value {
    let Value::Object(mut fields) = status else { return Value::Object(Default::default()) };
    fields.remove("observedGeneration");
    Value::Object(fields)
}
