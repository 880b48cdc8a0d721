//! What the API server asks of the queue before it stores a job.
//!
//! The hooks fail closed for what is meant for the queue, so nothing slips past quota while Roadstead is down. They are
//! not called, or fail open, for everything else. Roadstead's own updates skip them, so an admission is one round trip.

mod host_names;
mod job;
mod kueue;
mod training;
mod unqueued;
mod wrapper;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::post;
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use roadstead_access::{Authors, Identity};
use roadstead_api::names::{self, DEFAULT_QUEUE};
use roadstead_api::training::Framework;
use roadstead_runtime::{FailurePolicy, Hook, HookCall, HookKind, Resource};
use serde_json::{Value, json};

pub use self::kueue::{CONVERSION_PATH, conversion_rights, serve_v1beta1};
use crate::Queue;
use crate::admission::Admission;
use crate::live::require_sync;
use crate::manifest::{add_labels, object_at};
use crate::workload::Kind;

const MUTATE_JOB: &str = "/mutate-batch-v1-job";
const VALIDATE_JOB: &str = "/validate-batch-v1-job";
const MUTATE_TRAINING: &str = "/mutate-training";
const VALIDATE_TRAINING: &str = "/validate-training";
const MUTATE_HOST_NAME: &str = "/mutate-host-name";
const MUTATE_WRAPPER: &str = "/mutate-workload-codeflare-dev-v1beta2-appwrapper";
const VALIDATE_WRAPPER: &str = "/validate-workload-codeflare-dev-v1beta2-appwrapper";

/// One kind for each API group of wrappers.
const WRAPPERS: &[Kind] = &[Kind::AppWrapper, Kind::LegacyAppWrapper];

/// The hooks to register, for a controller that the hub knows as `username`.
pub fn hooks(username: &str) -> Vec<Hook> {
    let with_queue_label = |operator| with_label(names::QUEUE_NAME_LABEL, operator);
    let not_ours = Hook::condition("not-roadstead", format!("request.userInfo.username != {}", json!(username)));
    let not_our_update =
        Hook::condition("not-roadstead", format!("request.operation == 'CREATE' || {}", not_ours.expression));
    // The garbage collector must be able to remove its finalizers while Roadstead is down.
    let not_deleting = Hook::condition("not-being-deleted", "!has(object.metadata.deletionTimestamp)");
    let joins = format!("!oldObject.metadata.?labels[?'{}'].hasValue()", names::QUEUE_NAME_LABEL);
    let needs_author = Hook::condition("needs-an-author", format!("{} || {joins}", Authors::EDITED));
    let hook = |kind, name: &str, path: &str, rules| Hook {
        kind,
        name: format!("{name}.queue.roadstead.dev"),
        path: path.to_owned(),
        rules,
        match_conditions: vec![not_our_update.clone(), not_deleting.clone()],
        ..Hook::default()
    };
    let by_label = |name: &str, kinds: &[Kind], mutate, validate| {
        vec![
            Hook {
                object_selector: with_queue_label("Exists"),
                match_conditions: vec![not_our_update.clone(), needs_author.clone()],
                ..hook(HookKind::Mutating, name, mutate, rules(kinds, &["CREATE", "UPDATE"]))
            },
            Hook {
                object_selector: with_queue_label("DoesNotExist"),
                match_conditions: vec![not_ours.clone()],
                failure_policy: FailurePolicy::Ignore,
                ..hook(HookKind::Mutating, &format!("unlabelled-{name}"), mutate, rules(kinds, &["CREATE"]))
            },
            Hook {
                object_selector: with_queue_label("Exists"),
                ..hook(HookKind::Validating, name, validate, rules(kinds, &["UPDATE"]))
            },
        ]
    };
    let mut hooks = by_label("jobs", &[Kind::Job], MUTATE_JOB, VALIDATE_JOB);
    hooks.extend(by_label("training", &Framework::ALL.map(Kind::Training), MUTATE_TRAINING, VALIDATE_TRAINING));
    hooks.extend([
        Hook {
            object_selector: with_label(names::KNOWN_AS_LABEL, "Exists"),
            ..hook(HookKind::Mutating, "host-names", MUTATE_HOST_NAME, vec![Hook::rule(Resource::PODS, &["CREATE"])])
        },
        hook(HookKind::Mutating, "appwrappers", MUTATE_WRAPPER, rules(WRAPPERS, &["CREATE", "UPDATE"])),
        hook(HookKind::Validating, "appwrappers", VALIDATE_WRAPPER, rules(WRAPPERS, &["CREATE", "UPDATE"])),
    ]);
    hooks.extend(unqueued::hooks());
    hooks
}

fn rules(kinds: &[Kind], operations: &[&str]) -> Vec<RuleWithOperations> {
    // A wrapper is read at whichever version it comes in. The API server converts the others.
    let any_version = |kind: &Kind| Resource { version: "*".into(), ..kind.resource() };
    let resources = kinds.iter().map(|kind| if kind.is_wrapper() { any_version(kind) } else { kind.resource() });
    resources.map(|resource| Hook::rule(resource, operations)).collect()
}

fn with_label(key: &str, operator: &str) -> Option<LabelSelector> {
    let requirement = LabelSelectorRequirement { key: key.into(), operator: operator.into(), values: None };
    Some(LabelSelector { match_expressions: Some(vec![requirement]), match_labels: None })
}

/// Serves the [`hooks`], and the conversion of Kueue's objects.
pub fn router(queue: Arc<Queue>) -> Router {
    let route = |check: Check| post(move |State(queue): State<Arc<Queue>>, call: HookCall| answer(queue, check, call));
    Router::new()
        .route(MUTATE_JOB, route(Check::MutateJob))
        .route(VALIDATE_JOB, route(Check::ValidateJob))
        .route(MUTATE_TRAINING, route(Check::MutateTraining))
        .route(VALIDATE_TRAINING, route(Check::ValidateTraining))
        .route(MUTATE_HOST_NAME, route(Check::MutateHostName))
        .route(MUTATE_WRAPPER, route(Check::MutateWrapper))
        .route(VALIDATE_WRAPPER, route(Check::ValidateWrapper))
        .route(unqueued::PATH, route(Check::ValidateGpus))
        // A failure and not a refusal, so that the hook which fails open does.
        .route_layer(from_fn_with_state(queue.clone(), require_sync))
        .route(CONVERSION_PATH, post(kueue::convert))
        .with_state(queue)
}

#[derive(Clone, Copy)]
enum Check {
    MutateJob,
    ValidateJob,
    MutateTraining,
    ValidateTraining,
    MutateHostName,
    MutateWrapper,
    ValidateWrapper,
    ValidateGpus,
}

/// One write that is under review. A hook edits `object`, adds warnings, or refuses with a sentence for the user.
struct Review {
    user: Identity,
    namespace: String,
    object: Value,
    /// Absent when the object is being created.
    old: Option<Value>,
    warnings: Vec<String>,
}

type Verdict = Result<(), String>;

async fn answer(queue: Arc<Queue>, check: Check, mut call: HookCall) -> Response {
    let mut review = Review {
        user: Identity::from(&call.user),
        namespace: call.namespace.clone(),
        object: call.object.clone(),
        old: call.old.take(),
        warnings: Vec::new(),
    };
    let verdict = match check {
        _ if !call.object.is_object() => Err("the request holds no object".to_owned()),
        Check::MutateJob => job::mutate(&queue, &mut review),
        Check::ValidateJob => job::validate(&queue, &review),
        Check::MutateTraining => training::mutate(&queue, &mut review),
        Check::ValidateTraining => training::validate(&queue, &review),
        Check::MutateHostName => {
            host_names::restore(&mut review.object);
            Ok(())
        }
        Check::MutateWrapper => wrapper::mutate(&queue, &mut review).await,
        Check::ValidateWrapper => wrapper::validate(&queue, &mut review),
        Check::ValidateGpus => unqueued::validate(&queue, &review).await,
    };
    call.warn(review.warnings);
    call.answer(verdict.map(|()| review.object))
}

/// The annotations in which the queue keeps its state.
const STATE: [&str; 5] = [
    names::ADMISSION_ANNOTATION,
    names::CONDITION_ANNOTATION,
    names::ENDING_ANNOTATION,
    names::LOG_TAIL_ANNOTATION,
    names::REQUEUE_ANNOTATION,
];

impl Review {
    fn label(&self, key: &str) -> Option<&str> {
        self.object["metadata"]["labels"][key].as_str()
    }

    /// Whether the write changes the field at `path`.
    fn changes(&self, path: &[&str]) -> bool {
        let at = |object| path.iter().fold(object, |value: &Value, step| &value[*step]);
        self.old.as_ref().is_some_and(|old| at(old) != at(&self.object))
    }

    fn is_admitted(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old["metadata"]["annotations"][names::ADMISSION_ANNOTATION].is_string())
    }

    /// A new object may have been made from a dump of an old one.
    fn start_afresh(&mut self) {
        if let Some(annotations) = self.object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.retain(|key, _| !STATE.contains(&key.as_str()));
        }
    }

    /// Charges a new job to its creator, and keeps it so. Nobody guarded the author of an object that was outside the
    /// queue, so one that gets its label later is charged to whoever gives it that.
    fn stamp_author(&mut self, queue: &Queue) -> Verdict {
        let Some(authority) = &queue.authority else { return Ok(()) };
        let is_queued = |object: &Value| object["metadata"]["labels"][names::QUEUE_NAME_LABEL].is_string();
        let old = self.old.as_ref().filter(|old| is_queued(old) || !is_queued(&self.object));
        authority.authors.stamp(&self.user, &mut self.object, old)
    }

    /// Records the creator of an object that names a queue but is not the queue's. An edit to its owner or its spec can
    /// make it so, and no mutating hook sees that edit.
    fn stamp_outsider(&mut self, queue: &Queue) -> Verdict {
        let may_join = self.label(names::QUEUE_NAME_LABEL).is_some() && !queue.ledger.kueue_is_installed();
        if may_join { self.stamp_author(queue) } else { Ok(()) }
    }

    /// What another workload makes is its owner's business. A CronJob only starts jobs, and is no such owner.
    fn is_part_of_something(&self) -> bool {
        let mut owners = self.object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        owners.any(|owner| owner["controller"] == true && owner["kind"] != "CronJob" && owner["kind"] != "RayCronJob")
    }

    /// Puts a new job that names no queue into the namespace's `default` one, if there is one.
    fn use_default_queue(&mut self, queue: &Queue) {
        if self.label(names::QUEUE_NAME_LABEL).is_none() && queue.ledger.has_local_queue(&self.namespace, DEFAULT_QUEUE)
        {
            add_labels(&mut self.object, [(names::QUEUE_NAME_LABEL, DEFAULT_QUEUE)]);
        }
    }

    /// The LocalQueue that the job names, with a warning if it does not exist.
    fn queue_name(&mut self, queue: &Queue) -> Option<String> {
        let name = self.label(names::QUEUE_NAME_LABEL).filter(|_| !queue.ledger.kueue_is_installed())?.to_owned();
        if !queue.ledger.has_local_queue(&self.namespace, &name) {
            self.warnings.push(format!("LocalQueue `{name}` does not exist; the job waits until it does"));
        }
        Some(name)
    }

    /// Kueue's annotations that only allow or prefer something. The job can do without, but its author should know.
    fn warn_of_wishes(&mut self) {
        let wishes = [
            (&self.object, "kueue.x-k8s.io/job-min-parallelism", "the Job is admitted only whole"),
            (&self.object["spec"]["template"], "kueue.x-k8s.io/podset-preferred-topology", "its pods may be far apart"),
        ];
        for (holder, key, consequence) in wishes {
            if holder["metadata"]["annotations"][key].is_string() {
                self.warnings.push(format!("the annotation `{key}` is not supported: {consequence}"));
            }
        }
    }

    fn suspend(&mut self) {
        object_at(&mut self.object, &["spec"]).insert("suspend".to_owned(), true.into());
    }

    /// Refuses an admission that Roadstead did not write, also on an object that is not the queue's: it would be believed
    /// once the object was. No hook guards an object without the label, so none may bring an admission along.
    fn guard_admission(&self) -> Verdict {
        let (key, metadata) = (names::ADMISSION_ANNOTATION, &self.object["metadata"]);
        let admission = metadata["annotations"][key].as_str().and_then(|it| serde_json::from_str::<Admission>(it).ok());
        let was_guarded = |old: &Value| old["metadata"]["labels"][names::QUEUE_NAME_LABEL].is_string();
        let is_kept = self.old.as_ref().is_some_and(was_guarded) && !self.changes(&["metadata", "annotations", key]);
        if admission.is_some_and(|admission| metadata["uid"] == admission.uid) && !is_kept {
            return Err(format!("the annotation `{key}` is Roadstead's own record, and cannot be supplied or edited"));
        }
        Ok(())
    }

    /// Refuses the edits by which a job could give itself room, or escape being charged for it.
    fn guard_state(&self) -> Verdict {
        if let Some(key) = STATE.into_iter().find(|key| self.changes(&["metadata", "annotations", key])) {
            return Err(format!("the annotation `{key}` is Roadstead's own record, and cannot be edited"));
        }
        let key = names::QUEUE_NAME_LABEL;
        if self.label(key).is_none() && self.changes(&["metadata", "labels", key]) {
            return Err(format!("a waiting job may move to another queue, but the label `{key}` cannot be removed"));
        }
        let mut fixed = [names::QUEUE_NAME_LABEL, names::RESERVATION_LABEL].into_iter().filter(|_| self.is_admitted());
        if let Some(key) = fixed.find(|key| self.changes(&["metadata", "labels", key])) {
            return Err(format!("the label `{key}` cannot change once the job is admitted"));
        }
        Ok(())
    }

    /// Refuses to let anyone but the queue resume a queued job.
    fn guard_suspension(&self) -> Verdict {
        self.guard_suspension_in(&["spec"])
    }

    /// The same, for a kind whose `suspend` is in the object at `path`.
    fn guard_suspension_in(&self, path: &[&str]) -> Verdict {
        let is_suspended = |job: &Value| path.iter().fold(job, |value, step| &value[*step])["suspend"] == true;
        if self.old.as_ref().is_some_and(is_suspended)
            && !is_suspended(&self.object)
            && self.label(names::QUEUE_NAME_LABEL).is_some()
        {
            return Err("a queued job is resumed by being admitted; `roadstead why` says what it waits for".to_owned());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job whose UID is `own`, with an admission for the job that has the UID `admitted`.
    fn job(queue: Option<&str>, admitted: Option<&str>) -> Value {
        let admission = admitted.map(|uid| json!({"uid": uid, "attempt": 1, "cluster": "hub", "start": 0}).to_string());
        json!({"metadata": {
            "uid": "own",
            "labels": {names::QUEUE_NAME_LABEL: queue},
            "annotations": {names::ADMISSION_ANNOTATION: admission},
        }})
    }

    #[test]
    fn no_job_brings_its_own_admission_into_the_queue() {
        let queued = Some("main");
        for (case, old, admitted, is_allowed) in [
            ("keeps the queue's", job(queued, Some("own")), Some("own"), true),
            ("joins with none", job(None, None), None, true),
            ("inherits its owner's", job(queued, None), Some("another"), true),
            ("writes one", job(queued, None), Some("own"), false),
            ("makes its owner's its own", job(queued, Some("another")), Some("own"), false),
            ("wrote one before it joined", job(None, Some("own")), Some("own"), false),
        ] {
            let (user, namespace, warnings) = Default::default();
            let review = Review { user, namespace, object: job(queued, admitted), old: Some(old), warnings };
            assert_eq!(review.guard_admission().is_ok(), is_allowed, "{case}");
        }
    }
}
