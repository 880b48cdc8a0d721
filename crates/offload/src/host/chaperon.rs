//! The life of a PodChaperon.
//!
//! ```text
//! candidate ── fits, and passes a dry run ──> is-reserved ── the source sets is-allowed ──> pod
//!     └── otherwise ──> PodScheduled=False, with the reason
//! ```
//!
//! A candidate has no pod until it is allowed, so it needs no scheduler of its own. A scheduling gate would not do:
//! sources read a gated pod as one that failed to fit.

use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use roadstead_api::admiralty::PodChaperon;
use roadstead_api::admiralty::keys::{
    ALLOWED_ANNOTATION, CANDIDATE_SCHEDULER, PARENT_UID_LABEL, POD_MISSING_SINCE_ANNOTATION, PREFIX,
    RESERVED_ANNOTATION,
};
use roadstead_planner::ClusterVerdict;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Propagation, Resource};
use serde_json::{Value, json};

use super::reservation::{HOLD, NoRoom, Reservations};
use crate::document::{Document, controller};

/// How long a source has to notice that a pod is gone, before the pod is made again without it.
const REVIVAL: Duration = Duration::from_secs(60);
const WHILE_UNSCHEDULABLE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
enum Step {
    /// Nothing, until something changes or this time has passed.
    Wait(Option<Duration>),
    Reserve,
    Create,
    /// Show the pod's status and annotations.
    Mirror,
    MarkMissing,
    /// Its name is taken.
    Clash,
    /// Its pod waits for Admiralty's scheduler, which is gone. It starts over without one.
    StartOver,
}

fn step(chaperon: &Document, pod: Option<&Document>, now: Timestamp) -> Step {
    let is_new = chaperon.get("status")["phase"].as_str().is_none_or(str::is_empty);
    let is_candidate = |object: &Document| object.get("spec")["schedulerName"] == CANDIDATE_SCHEDULER;
    match pod {
        Some(pod) if pod.is_owned_by(&chaperon.metadata.uid) => {
            if is_candidate(pod) && pod.get("spec")["nodeName"].is_null() { Step::StartOver } else { Step::Mirror }
        }
        _ if chaperon.is_deleting() => Step::Wait(None),
        Some(_) if is_new => Step::Clash,
        None if is_new && is_candidate(chaperon) && chaperon.annotation(ALLOWED_ANNOTATION).is_none() => Step::Reserve,
        None if is_new => Step::Create,
        _ => match chaperon.annotation(POD_MISSING_SINCE_ANNOTATION).and_then(|since| since.parse().ok()) {
            None => Step::MarkMissing,
            Some(_) if chaperon.get("spec")["restartPolicy"].as_str().is_some_and(|it| it != "Always") => {
                Step::Wait(None)
            }
            Some(since) => match REVIVAL.saturating_sub(now.duration_since(since).try_into().unwrap_or_default()) {
                Duration::ZERO => Step::Create,
                left => Step::Wait(Some(left)),
            },
        },
    }
}

fn new_pod(chaperon: &Document) -> Value {
    let (mut labels, mut annotations) = (chaperon.metadata.labels.clone(), chaperon.metadata.annotations.clone());
    // Pods are watched by this label, which every source sets.
    labels.entry(PARENT_UID_LABEL.to_owned()).or_default();
    annotations.remove(POD_MISSING_SINCE_ANNOTATION);
    let mut owner = controller(&Resource::of::<PodChaperon>(), &chaperon.metadata.name, &chaperon.metadata.uid);
    owner["blockOwnerDeletion"] = true.into();
    let mut spec = chaperon.get("spec").as_object().cloned().unwrap_or_default();
    spec.retain(|field, value| field != "schedulerName" || value != CANDIDATE_SCHEDULER);
    let name = &chaperon.metadata.name;
    json!({"metadata": {"name": name, "labels": labels, "annotations": annotations, "ownerReferences": [owner]}, "spec": spec})
}

/// Takes the next step for one chaperon, and says when to look again.
pub(super) async fn turn(
    cluster: &Connection,
    room: &Reservations,
    key: &ObjectKey,
) -> anyhow::Result<Option<Duration>> {
    let chaperons = Resource::of::<PodChaperon>();
    let next = match Document::fetch(cluster, &chaperons, key).await? {
        Some(chaperon) => Turn { cluster, room, key, chaperons, chaperon }.take().await,
        None => {
            room.release(key);
            Ok(None)
        }
    };
    match next {
        // It was deleted under the turn.
        Err(error) if error.is_not_found() => Ok(None),
        next => next.with_context(|| format!("cannot serve PodChaperon `{key}` in `{}`", cluster.cluster())),
    }
}

struct Turn<'a> {
    cluster: &'a Connection,
    room: &'a Reservations,
    key: &'a ObjectKey,
    chaperons: Resource,
    chaperon: Document,
}

type Next = Result<Option<Duration>, ApiError>;

impl Turn<'_> {
    async fn take(mut self) -> Next {
        let pod = Document::fetch(self.cluster, &Resource::PODS, self.key).await?;
        let now = Timestamp::now();
        match (step(&self.chaperon, pod.as_ref(), now), pod) {
            (Step::Reserve, _) => self.reserve().await,
            (Step::Create, _) => self.create().await,
            (Step::Clash, _) => self.refuse(format!("pod `{}` exists, and is not this chaperon's", self.key)).await,
            (Step::Mirror, Some(pod)) => self.mirror(&pod).await,
            (Step::StartOver, Some(pod)) => {
                self.show(Value::Null).await?;
                self.cluster
                    .delete(&Resource::PODS, self.key, Some(&pod.metadata.uid), Propagation::Background)
                    .await?;
                Ok(None)
            }
            (Step::MarkMissing, _) => {
                self.edit(|it| it.annotate(POD_MISSING_SINCE_ANNOTATION, format!("{now:.0}"))).await.map(|()| None)
            }
            (Step::Wait(time), _) => {
                self.room.release(self.key);
                Ok(time)
            }
            (Step::Mirror | Step::StartOver, None) => Ok(None),
        }
    }

    async fn reserve(&mut self) -> Next {
        if let Some(left) = self.room.left(self.key).filter(|_| self.chaperon.annotation(RESERVED_ANNOTATION).is_some())
        {
            return Ok(Some(left));
        }
        // The dry run gives the pod as admission would leave it, with the namespace's default requests.
        let path = Resource::PODS.collection_path(&self.key.namespace)? + "?dryRun=All";
        let pod: Value = match self.cluster.post_json(&path, new_pod(&self.chaperon)).await {
            Err(error) if error.is_refusal() => return self.refuse(error.message()).await,
            admitted => admitted?,
        };
        if let Err(reason) = self.room.make(self.key, &pod) {
            return self.refuse(reason.to_string()).await;
        }
        // In this order, since a source takes a False condition for a failure even beside the annotation.
        self.show(Value::Null).await?;
        self.edit(|it| it.annotate(RESERVED_ANNOTATION, "true")).await?;
        Ok(Some(HOLD))
    }

    async fn create(&mut self) -> Next {
        let mut pod = new_pod(&self.chaperon);
        // A pod with no room at all is made even so, for the cluster's own scheduler and autoscaler to see.
        if self.room.left(self.key).is_none()
            && let Err(reason @ NoRoom::Verdict(ClusterVerdict::Reserved)) = self.room.make(self.key, &pod)
        {
            return self.refuse(reason.to_string()).await;
        }
        self.room.pin(self.key, &mut pod);
        match self.cluster.create(&Resource::PODS, &self.key.namespace, pod).await {
            Err(error) if error.is_refusal() => self.refuse(error.message()).await,
            created => self.mirror(&created?.parse()?).await,
        }
    }

    async fn mirror(&mut self, pod: &Document) -> Next {
        let left = self.room.left(self.key).filter(|_| pod.get("spec")["nodeName"].is_null());
        if left.is_none() {
            self.room.release(self.key);
        }
        self.show(pod.get("status").clone()).await?;
        self.edit(|chaperon| {
            let annotations = &mut chaperon.metadata.annotations;
            annotations.remove(POD_MISSING_SINCE_ANNOTATION);
            annotations
                .extend(pod.metadata.annotations.clone().into_iter().filter(|(key, _)| !key.starts_with(PREFIX)));
        })
        .await?;
        Ok(left)
    }

    /// The phase stays as it is, since it is what says that there has been a pod.
    async fn refuse(&mut self, message: String) -> Next {
        self.room.release(self.key);
        self.edit(|it| drop(it.metadata.annotations.remove(RESERVED_ANNOTATION))).await?;
        let mut status = self.chaperon.get("status").as_object().cloned().unwrap_or_default();
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        status.insert("conditions".to_owned(), json!([condition]));
        self.show(status.into()).await?;
        Ok(Some(WHILE_UNSCHEDULABLE))
    }

    async fn show(&mut self, status: Value) -> Result<(), ApiError> {
        if *self.chaperon.get("status") != status {
            self.chaperon.set("status", status);
            self.chaperon = self.cluster.replace_status(&self.chaperons, self.key, &self.chaperon).await?.parse()?;
        }
        Ok(())
    }

    async fn edit(&mut self, change: impl FnOnce(&mut Document)) -> Result<(), ApiError> {
        let mut changed = self.chaperon.clone();
        change(&mut changed);
        if changed != self.chaperon {
            self.chaperon = self.cluster.replace(&self.chaperons, self.key, changed).await?.parse()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(mut object: Value, patches: &[&Value]) -> Document {
        patches.iter().for_each(|patch| json_patch::merge(&mut object, patch));
        Document::sample(object)
    }

    #[test]
    fn a_pod_is_made_only_when_allowed_and_again_only_after_a_minute() {
        let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
        let missing = |since: &str| annotated("P/pod-missing-since", since);
        let (lately, long_ago) = (missing("2030-01-01T00:00:15Z"), missing("2030-01-01T01:00:00+01:00"));
        let (allowed, ran) = (annotated("P/is-allowed", "true"), json!({"status": {"phase": "Running"}}));
        let (candidate, bound) =
            (json!({"spec": {"schedulerName": CANDIDATE_SCHEDULER}}), json!({"spec": {"nodeName": "n"}}));
        let (once, going) = (
            json!({"spec": {"restartPolicy": "Never"}}),
            json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}),
        );
        let own = json!({"metadata": {"ownerReferences": [{"uid": "c"}]}});
        let garbled = missing("yesterday");
        type Patches<'a> = &'a [&'a Value];
        let cases: [(&str, Patches, Option<Patches>, Step); 14] = [
            ("a candidate", &[&candidate], None, Step::Reserve),
            ("an allowed candidate", &[&candidate, &allowed], None, Step::Create),
            ("with no reservation", &[], None, Step::Create),
            ("being deleted", &[&going], None, Step::Wait(None)),
            ("with its pod", &[&ran], Some(&[&own]), Step::Mirror),
            ("with another's pod", &[], Some(&[]), Step::Clash),
            ("with another's pod in place of its own", &[&ran], Some(&[]), Step::MarkMissing),
            ("left unbound by Admiralty", &[&candidate, &ran], Some(&[&own, &candidate]), Step::StartOver),
            ("left running by Admiralty", &[&candidate, &ran], Some(&[&own, &candidate, &bound]), Step::Mirror),
            ("its pod has vanished", &[&ran], None, Step::MarkMissing),
            ("at an unreadable time", &[&ran, &garbled], None, Step::MarkMissing),
            ("45 s ago", &[&ran, &lately], None, Step::Wait(Some(Duration::from_secs(15)))),
            ("a minute ago", &[&ran, &long_ago], None, Step::Create),
            ("and must not run twice", &[&ran, &long_ago, &once], None, Step::Wait(None)),
        ];
        for (case, chaperon, pod, expected) in cases {
            let chaperon = merged(json!({"metadata": {"uid": "c"}}), chaperon);
            let pod = pod.map(|pod| merged(json!({"metadata": {}}), pod));
            assert_eq!(step(&chaperon, pod.as_ref(), "2030-01-01T00:01:00Z".parse().unwrap()), expected, "{case}");
        }
    }
}
