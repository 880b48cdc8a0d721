//! A pod as a stretch of time: from when its kubelet took it until its last container ended.

use std::ops::Range;

use jiff::Timestamp;
use roadstead_api::admiralty::keys::{PARENT_CLUSTER_LABEL, PARENT_UID_LABEL, PROXY_SCHEDULER};
use roadstead_api::names::{
    APPWRAPPER_LABEL, ATTEMPT_LABEL, HUB, HUB_LABEL, JOB_UID_LABEL, LAB_POD_LABEL, MCAD_APPWRAPPER_LABEL,
    PLACEHOLDER_LABEL, POD_SET_LABEL, RESERVATION_LABEL, VIRTUAL_NODE_PREFIX,
};
use roadstead_ledger::PodPhase;
use roadstead_ledger::podspec::BoundSpec;
use roadstead_planner::{Labels, PODS, Resources, is_gpu};
use roadstead_runtime::Raw;
use serde::Deserialize;

use super::{Kind, class};
use crate::{JobPod, JobRef, Jobs, Terms};

/// The most that a cluster's clock is believed to be ahead of ours, in seconds.
const SKEW: i64 = 300;

/// How this hub marks what it makes.
pub(crate) struct Maker {
    pub(crate) hub_id: String,
    /// On the delegates of offloaded pods.
    pub(crate) source_name: String,
}

/// The life of a pod that is, or may prove to be, charged to somebody.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Span {
    /// The end of its UID.
    pub(super) id: String,
    pub(super) namespace: String,
    pub(super) start: i64,
    pub(super) end: End,
    pub(super) requests: Resources,
    /// The cluster that runs it, or a proxy's virtual node.
    pub(super) cluster: String,
    /// Absent while nobody is known to pay.
    pub(super) charge: Option<(Kind, Terms)>,
    pub(super) job: Option<JobPod>,
}

/// What is known of a pod's end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Open,
    /// It is being deleted. On a lost node it may linger, but it is not charged beyond its grace period.
    Due(i64),
    At(i64),
    /// It is over and does not say since when, as after an eviction. This is its last sign of life.
    After(i64),
}

impl Span {
    /// Reads a pod of the cluster `site`. It is `None` if the pod has not started, or cannot be any concern of ours.
    pub(crate) fn read(raw: &Raw, site: &str, maker: &Maker, now: i64) -> Option<Self> {
        let Pod { metadata, spec, status } = raw.parse().ok()?;
        let start = status.start_time?.as_second();
        let is_proxy = spec.scheduler_name == PROXY_SCHEDULER;
        let is_ours = metadata.labels.get(HUB_LABEL).map_or(site == HUB, |hub| *hub == maker.hub_id);
        // In the fleet an offloaded pod is counted by its delegate. Elsewhere only its proxy can be seen.
        let is_delegate = metadata.is_delegate();
        let is_of_the_fleet = |node: &String| node.starts_with(VIRTUAL_NODE_PREFIX);
        let is_offloaded = match is_proxy {
            true => site == HUB && !is_of_the_fleet(&spec.node_name),
            false => {
                is_delegate
                    && metadata.labels.get(PARENT_CLUSTER_LABEL) == Some(&maker.source_name)
                    && metadata.annotations.target.as_ref().is_some_and(is_of_the_fleet)
            }
        };
        if (is_proxy || is_delegate) && !is_offloaded {
            return None;
        }
        let mut requests = spec.requests();
        requests.set(PODS, 1);
        let label = |key| metadata.labels.get(key);
        let terms = Terms { reservation: label(RESERVATION_LABEL).cloned(), ..Terms::default() };
        let is_managed = [HUB_LABEL, JOB_UID_LABEL].into_iter().any(|key| label(key).is_some());
        let charge = match label(LAB_POD_LABEL).map(String::as_str) {
            _ if is_offloaded => Some((Kind::Offloaded, Terms::default())),
            // Its room is counted as idle.
            _ if label(PLACEHOLDER_LABEL).is_some() && metadata.annotations.slot.is_some() => None,
            Some("machine") if is_ours => Some((Kind::Class, Terms { user: class(&metadata.labels), ..terms })),
            _ if is_ours && terms.reservation.is_some() => Some((Kind::Reserved, terms)),
            // What another hub has sent to a member is that hub's to count.
            _ if (is_ours || !is_managed) && requests.iter().any(|(resource, _)| is_gpu(resource)) => {
                Some((Kind::Unqueued, Terms::default()))
            }
            _ => None,
        };
        let job = metadata.job();
        let uid = raw.uid();
        (charge.is_some() || job.is_some()).then(|| Self {
            id: uid[uid.floor_char_boundary(uid.len().saturating_sub(12))..].to_owned(),
            namespace: raw.namespace().to_owned(),
            start,
            end: status.end(start, metadata.deletion_timestamp, now),
            requests,
            cluster: if is_proxy { spec.node_name } else { site.to_owned() },
            charge,
            job,
        })
    }

    /// Keeps what was learned from the same pod's `earlier` version, and may no longer be had.
    /// If it does not say when it ended, it is taken to have run until `noticed`.
    pub(super) fn follow(&mut self, earlier: Self, noticed: i64) {
        if let End::After(last_sign) = self.end {
            self.end = End::At(earlier.life().end.min(noticed).max(last_sign));
        }
        if matches!(earlier.charge, Some((Kind::Job, _))) {
            self.charge = earlier.charge;
        }
    }

    /// Asks about its job, until the answer has flavors: the pod may have been seen before the job's admission.
    pub(super) fn attribute(&mut self, jobs: &Jobs) {
        if !matches!(&self.charge, Some((Kind::Job, terms)) if !terms.flavors.is_empty())
            && let Some(terms) = self.job.as_ref().and_then(|job| jobs(&self.namespace, job))
        {
            self.charge = Some((Kind::Job, terms));
        }
    }

    /// Ends it at `time`, unless it has ended by itself.
    pub(super) fn cut(&mut self, time: i64) {
        if let End::Open | End::Due(_) = self.end {
            self.end = End::At(self.life().end.min(time));
        }
    }

    pub(super) fn life(&self) -> Range<i64> {
        match self.end {
            End::Open => self.start..i64::MAX,
            End::Due(end) | End::At(end) | End::After(end) => self.start..end,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: BoundSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: Labels,
    annotations: Annotations,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "roadstead.dev/slot")]
    slot: Option<String>,
    #[serde(rename = "roadstead.dev/target")]
    target: Option<String>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    uid: String,
}

impl Metadata {
    /// A job's template could carry the label too, but no controller other than Admiralty's owns a delegate.
    fn is_delegate(&self) -> bool {
        self.labels.contains_key(PARENT_UID_LABEL) && self.owner_references.iter().all(|it| it.kind == "PodChaperon")
    }

    fn job(&self) -> Option<JobPod> {
        let label = |key| self.labels.get(key).cloned();
        let wrapper = || label(MCAD_APPWRAPPER_LABEL).or_else(|| label(APPWRAPPER_LABEL)).map(JobRef::Wrapper);
        // The pods of a Job that was found running have none of our labels.
        let owner = || self.owner_references.iter().find(|it| it.kind == "Job").map(|it| JobRef::Uid(it.uid.clone()));
        Some(JobPod {
            job: label(JOB_UID_LABEL).map(JobRef::Uid).or_else(wrapper).or_else(owner)?,
            attempt: label(ATTEMPT_LABEL).and_then(|attempt| attempt.parse().ok()),
            pod_set: label(POD_SET_LABEL).and_then(|index| index.parse().ok()),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: PodPhase,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    state: State,
}

#[derive(Default, Deserialize)]
struct State {
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<Timestamp>,
}

impl Status {
    fn end(&self, start: i64, deletion: Option<Timestamp>, now: i64) -> End {
        if !self.phase.is_finished() {
            return deletion.map_or(End::Open, |due| End::Due(due.as_second()));
        }
        let finished = |container: &Container| container.state.terminated.as_ref()?.finished_at;
        let ends = self.init_container_statuses.iter().chain(&self.container_statuses).filter_map(finished);
        let latest = |time: Option<Timestamp>| time.map_or(start, Timestamp::as_second).min(now + SKEW);
        if !self.container_statuses.is_empty() && self.container_statuses.iter().all(|it| finished(it).is_some()) {
            return End::At(latest(ends.max()));
        }
        let last_sign = latest(ends.chain(self.conditions.iter().filter_map(|it| it.last_transition_time)).max());
        End::After(deletion.map_or(last_sign, |due| due.as_second().min(last_sign)))
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::admiralty::keys::TARGET_ANNOTATION;
    use roadstead_api::hobbyfarm::names::EVENT_LABEL;
    use roadstead_api::names::SLOT_ANNOTATION;
    use serde_json::{Value, json};

    use super::*;
    use crate::days::timestamp;

    fn read(site: &str, mut metadata: Value, spec: Value, mut status: Value) -> Option<Span> {
        (metadata["uid"], status["startTime"]) = (json!("0f0e-0123456789ab"), json!(timestamp(100)));
        let raw = Raw::from_object(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
        Span::read(&raw, site, &Maker { hub_id: "us".to_owned(), source_name: "we".to_owned() }, 1000)
    }

    #[test]
    fn a_pod_is_charged_for_what_it_is() {
        let labels = |labels: Value| json!({"labels": labels});
        let gpu = || json!({"containers": [{"resources": {"requests": {"nvidia.com/gpu": "1"}}}]});
        let proxy = |node| json!({"schedulerName": PROXY_SCHEDULER, "nodeName": node});
        let machine = |hub| labels(json!({LAB_POD_LABEL: "machine", EVENT_LABEL: "intro", HUB_LABEL: hub}));
        let delegate = |source, target| {
            let labels = json!({PARENT_UID_LABEL: "p", PARENT_CLUSTER_LABEL: source});
            json!({"labels": labels, "annotations": {TARGET_ANNOTATION: target}})
        };
        let placeholder = json!({"labels": {PLACEHOLDER_LABEL: "us"}, "annotations": {SLOT_ANNOTATION: "cpu=1"}});
        let disguised = json!({"labels": {PARENT_UID_LABEL: "p"}, "ownerReferences": [{"kind": "Job", "uid": "j"}]});
        for (site, metadata, spec, expected) in [
            (HUB, json!({}), json!({}), ""),
            (HUB, json!({}), gpu(), "unqueued  hub"),
            ("east", json!({}), gpu(), "unqueued  east"),
            ("east", labels(json!({JOB_UID_LABEL: "of another hub"})), gpu(), ""),
            (HUB, placeholder, gpu(), ""),
            (HUB, json!({}), proxy("roadstead-east"), ""),
            (HUB, json!({}), proxy("admiralty-lab-far"), "offloaded  admiralty-lab-far"),
            ("east", json!({}), proxy("admiralty-west"), ""),
            ("east", delegate("we", "roadstead-east"), gpu(), "offloaded  east"),
            ("east", delegate("we", "admiralty-east"), gpu(), ""),
            ("east", delegate("they", "roadstead-east"), gpu(), ""),
            (HUB, disguised, gpu(), "unqueued  hub"),
            ("east", machine("us"), json!({}), "class class:intro east"),
            ("east", machine("them"), gpu(), ""),
            (HUB, labels(json!({LAB_POD_LABEL: "pull"})), json!({}), ""),
            (HUB, labels(json!({RESERVATION_LABEL: "r"})), gpu(), "reserved  hub"),
        ] {
            let span = read(site, metadata.clone(), spec, json!({}));
            let charged = span.and_then(|Span { charge, cluster, .. }| {
                charge.map(|(kind, terms)| format!("{} {} {cluster}", kind.as_str(), terms.user))
            });
            assert_eq!(charged.unwrap_or_default(), expected, "{site} {metadata}");
        }
    }

    #[test]
    fn a_pod_ends_with_its_last_container() {
        let ended = |second| json!({"state": {"terminated": {"finishedAt": timestamp(second)}}});
        let lost = json!({"state": {"terminated": {"finishedAt": null}}});
        let conditions = json!([{"lastTransitionTime": timestamp(170)}]);
        let failed = |containers| json!({"phase": "Failed", "conditions": conditions, "containerStatuses": containers});
        for (deletion, status, expected) in [
            (None, json!({"phase": "Running", "containerStatuses": [ended(150)]}), End::Open),
            (Some(130), json!({"phase": "Running"}), End::Due(130)),
            (Some(130), failed(json!([ended(160), ended(150)])), End::At(160)),
            (None, failed(json!([ended(150), lost])), End::After(170)),
            (Some(130), failed(json!([lost])), End::After(130)),
            (None, failed(json!([ended(9_999_999)])), End::At(1000 + SKEW)),
            (None, json!({"phase": "Failed"}), End::After(100)),
        ] {
            let metadata = json!({"labels": {JOB_UID_LABEL: "j"}, "deletionTimestamp": deletion.map(timestamp)});
            let span = read(HUB, metadata, json!({}), status.clone()).unwrap();
            assert_eq!((span.id.as_str(), span.end), ("0123456789ab", expected), "{status}");
        }
    }
}
