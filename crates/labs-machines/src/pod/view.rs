//! What is kept of a pod, and what it says of its machine.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::names::RESERVATION_LABEL;
use serde::Deserialize;

use crate::progress::{Addresses, Progress};
use crate::time_left;

/// How registries and runtimes say that trying again will not bring an image. Other failures to pull often pass, such
/// as the kubelet's own rate limit when a whole class starts.
const FINAL_PULL_ERRORS: &[&str] = &["not found", "manifest unknown", "denied", "unauthorized"];

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct PodView {
    pub(crate) metadata: Metadata,
    status: Status,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    name: String,
    pub(crate) uid: String,
    labels: BTreeMap<String, String>,
    /// When its grace period ends.
    pub(crate) deletion_timestamp: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Container {
    state: ContainerState,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    message: String,
    exit_code: i32,
}

impl PodView {
    pub(crate) fn label(&self, key: &str) -> &str {
        self.metadata.labels.get(key).map_or("", String::as_str)
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// What its container said last.
    pub(crate) fn last_words(&self) -> Option<&str> {
        Some(self.state()?.terminated.as_ref()?.message.as_str()).filter(|words| !words.is_empty())
    }

    /// Why its image has not come, if the last try failed.
    pub(super) fn pull_error(&self) -> Option<&str> {
        let waiting = self.state()?.waiting.as_ref()?;
        let reasons = ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];
        reasons.contains(&waiting.reason.as_str()).then_some(&waiting.message)
    }

    /// How far its machine has come. One that `has_run` stays running for as long as the pod lasts, ready or not.
    pub(super) fn progress(&self, has_run: bool, deadline: Duration, now: Timestamp) -> Progress {
        if let Some(cause) = self.end() {
            return Progress::Failed(cause);
        }
        let (name, address) = (&self.metadata.name, &self.status.pod_ip);
        if has_run {
            return Progress::Unchanged(None);
        }
        if self.condition("Ready").is_some_and(|ready| ready.status == "True") {
            let (public_ip, private_ip) = (address.clone(), address.clone());
            return Progress::Running(Addresses { public_ip, private_ip, hostname: name.clone() });
        }
        let scheduled = match self.condition("PodScheduled") {
            Some(it) if it.status == "True" => it.last_transition_time.unwrap_or(now),
            Some(it) if it.reason == "SchedulingGated" => {
                let reservation = self.label(RESERVATION_LABEL);
                return Progress::Waiting(format!("It waits for room in Reservation `{reservation}`"), None);
            }
            Some(it) => return Progress::Waiting(format!("It waits for room: {}", it.message), None),
            None => return Progress::Unchanged(None),
        };
        let left = time_left(scheduled, deadline, now);
        match self.state().map(|state| &state.waiting) {
            Some(Some(waiting)) if let Some(error) = self.pull_error() => {
                let is_final = !["ErrImagePull", "ImagePullBackOff"].contains(&waiting.reason.as_str())
                    || FINAL_PULL_ERRORS.iter().any(|words| error.to_lowercase().contains(words));
                let cause = format!("Its image cannot be pulled: {error}");
                if is_final { Progress::Failed(cause) } else { Progress::until(left, cause) }
            }
            Some(Some(waiting)) if !waiting.message.is_empty() => {
                Progress::until(left, format!("Its container cannot be made: {}", waiting.message))
            }
            Some(None) if left.is_none() => Progress::until(left, "Nothing listens on its `ready_port`"),
            _ if left.is_none() => Progress::until(left, "Its image or its volumes did not come: see the pod's Events"),
            _ => Progress::Waiting("It is starting".to_owned(), left),
        }
    }

    /// Why it has ended, or is about to.
    fn end(&self) -> Option<String> {
        let with =
            |summary: String, detail: &str| if detail.is_empty() { summary } else { format!("{summary}: {detail}") };
        let Status { reason, message, .. } = &self.status;
        if self.metadata.deletion_timestamp.is_some() {
            let disruption = self.condition("DisruptionTarget").map_or("", |it| &it.message);
            Some(with("Its pod was deleted".to_owned(), disruption))
        } else if self.is_finished() && !reason.is_empty() {
            Some(with(format!("Its pod failed ({reason})"), message))
        } else if let Some(Detail { reason, message, exit_code }) = self.state().and_then(|it| it.terminated.as_ref()) {
            Some(with(format!("Its container ended with exit code {exit_code} ({reason})"), message))
        } else {
            self.is_finished().then(|| "Its pod has ended".to_owned())
        }
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn state(&self) -> Option<&ContainerState> {
        self.status.container_statuses.first().map(|container| &container.state)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_says_how_far_its_machine_has_come() {
        let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": "1970-01-01T00:00:00Z"});
        let held = |reason| json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason, "message": "no cpu"}]});
        let in_state = |state: Value| json!({"conditions": [scheduled], "containerStatuses": [{"state": state}]});
        let waiting = |reason, message| in_state(json!({"waiting": {"reason": reason, "message": message}}));
        // The status, and what is said before and after the deadline.
        let table = [
            (json!({}), "Unchanged", "Unchanged"),
            (held("SchedulingGated"), "Waiting(\"It waits for room in Reservation", "Waiting"),
            (held("Unschedulable"), "Waiting(\"It waits for room: no cpu", "Waiting"),
            (waiting("ContainerCreating", ""), "Waiting(\"It is starting", "Failed(\"It did not start in time"),
            (waiting("ErrImagePull", "pull QPS exceeded"), "Waiting(\"Its image", "Failed"),
            (waiting("ImagePullBackOff", "x: Not Found"), "Failed(\"Its image cannot be pulled: x", "Failed"),
            (waiting("InvalidImageName", "bad"), "Failed", "Failed"),
            (in_state(json!({"running": {}})), "Waiting", "Failed(\"It did not start in time. Nothing listens"),
            (in_state(json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}})), "Failed", "137 (OOMKilled)"),
            (json!({"phase": "Failed", "reason": "Evicted", "message": "disk"}), "Failed", "(Evicted): disk"),
            (
                json!({"podIP": "192.0.2.1", "conditions": [{"type": "Ready", "status": "True"}]}),
                "Running",
                "192.0.2.1",
            ),
        ];
        for (status, early, late) in table {
            let pod: PodView = serde_json::from_value(json!({"status": status})).unwrap();
            for (second, expected) in [(59, early), (60, late)] {
                let found = pod.progress(false, Duration::from_secs(60), Timestamp::from_second(second).unwrap());
                assert!(format!("{found:?}").contains(expected), "{status} at {second}: {found:?}");
            }
        }
    }
}
