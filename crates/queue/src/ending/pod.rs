//! Asks one pod how it ended, and what it last printed.

use std::time::Duration;

use futures::TryStreamExt as _;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodStatus};
use roadstead_api::live::Ending;
use roadstead_ledger::{PodPhase, PodRecord};
use roadstead_runtime::{Connection, ObjectKey, Resource};

use super::witness::{Glimpse, STOPPED};

const TAIL_LINES: usize = 100;
const TAIL_BYTES: usize = 4096;

/// A node that is gone does not refuse the connection: it is silent.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a kubelet answers, with status 200, in place of a log that it has lost.
const NO_LOG: [&str; 2] = ["unable to retrieve container logs for ", "failed to try resolving symlinks in path "];

/// Never fails: of a pod that cannot be asked, the record still says something.
pub(super) async fn glimpse(connection: &Connection, namespace: &str, pod: &PodRecord, wants_log: bool) -> Glimpse {
    let key = ObjectKey::new(namespace, &pod.name);
    let status = match pod.phase {
        PodPhase::Succeeded => None,
        _ => connection.get(&Resource::PODS, &key).await.ok().and_then(|raw| raw.parse::<Pod>().ok()?.status),
    };
    let (ending, has_restarted) = read(pod, &status.unwrap_or_default());
    let read_log = || tokio::time::timeout(PATIENCE, tail(connection, &key, &ending.container, has_restarted));
    let tail = if wants_log { read_log().await.ok().flatten() } else { None };
    Glimpse { ending, tail, created: pod.created, is_final: pod.phase.is_finished() }
}

/// The ending, and whether its container has been started again since.
fn read(pod: &PodRecord, status: &PodStatus) -> (Ending, bool) {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let failures = containers.filter_map(|container| Some((container, failure_of(container)?)));
    // Sidecars are killed after the container that ended the pod.
    let first = failures.min_by_key(|(it, exit)| (exit.finished_at.clone(), !pod.containers.contains(&it.name)));
    let exit_code = match pod.phase {
        PodPhase::Succeeded => Some(0),
        _ => first.map(|(_, exit)| exit.exit_code).or(pod.exit_codes.first().copied()),
    };
    let disruption =
        status.conditions.iter().flatten().find(|it| it.type_ == "DisruptionTarget" && it.status == "True");
    let stated = (status.reason.as_deref())
        .or_else(|| disruption?.reason.as_deref())
        .or_else(|| first?.1.reason.as_deref())
        .filter(|reason| !reason.is_empty());
    let reason = stated.unwrap_or(match exit_code {
        Some(0) => "Completed",
        None if pod.is_terminating => STOPPED,
        _ => Ending::ERROR,
    });
    let ending = Ending {
        reason: reason.chars().take(63).collect(),
        exit_code,
        pod: pod.name.clone(),
        container: first.map(|(it, _)| &it.name).or(pod.containers.first()).cloned().unwrap_or_default(),
        node: pod.node.clone(),
        has_log: false,
    };
    (ending, first.is_some_and(|(it, _)| it.state.as_ref().is_some_and(|state| state.running.is_some())))
}

/// How a container last exited, if that was badly. One that is restarted in its pod has this as its last state.
fn failure_of(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let exit = [&container.state, &container.last_state].into_iter().find_map(|it| it.as_ref()?.terminated.as_ref());
    exit.filter(|exit| exit.exit_code != 0)
}

async fn tail(connection: &Connection, pod: &ObjectKey, container: &str, previous: bool) -> Option<Vec<u8>> {
    // `limitBytes` would keep the start of those lines, and not their end.
    let query = format!("/log?container={container}&previous={previous}&tailLines={TAIL_LINES}");
    let mut log = connection.stream(&(Resource::PODS.object_path(pod).ok()? + &query)).await.ok()?;
    let mut end = Vec::new();
    while let Some(chunk) = log.try_next().await.ok()? {
        end.extend_from_slice(&chunk);
        end.drain(..end.len().saturating_sub(TAIL_BYTES + 1));
    }
    let is_log = !end.is_empty() && !is_no_log(&end);
    is_log.then(|| trimmed(&end).to_vec())
}

/// Whether an answer that begins so is a kubelet's excuse, and not a log.
pub(crate) fn is_no_log(answer: &[u8]) -> bool {
    NO_LOG.iter().any(|excuse| answer.starts_with(excuse.as_bytes()))
}

/// At most [`TAIL_BYTES`], from the start of a line if that loses little, and else from the start of a character.
fn trimmed(log: &[u8]) -> &[u8] {
    let Some(excess) = log.len().checked_sub(TAIL_BYTES + 1) else { return log };
    let log = &log[excess..];
    let line = log[..TAIL_BYTES / 2].iter().position(|byte| *byte == b'\n').map(|end| end + 1);
    let character = || (1..4).find(|start| log[*start] & 0xc0 != 0x80);
    &log[line.or_else(character).unwrap_or(4)..]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::attempt::tests::pod;

    fn exit(code: i32, reason: &str, second: u8) -> Value {
        json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": format!("2030-01-01T00:00:0{second}Z")}})
    }

    #[test]
    fn a_pod_is_known_by_what_first_went_wrong() {
        let main = |state: Value| json!([{"name": "main", "state": state}]);
        let evicted = json!([{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]);
        let sidecar = json!([{"name": "proxy", "state": exit(137, "Error", 5)}]);
        let restarted = json!([{"name": "main", "state": {"running": {}}, "lastState": exit(2, "Error", 1)}]);
        for (status, expected) in [
            (json!({"containerStatuses": main(exit(137, "OOMKilled", 1))}), "main OOMKilled Some(137) false"),
            (json!({"initContainerStatuses": sidecar}), "proxy Error Some(137) false"),
            (
                json!({"initContainerStatuses": sidecar, "containerStatuses": main(exit(3, "Error", 5))}),
                "main Error Some(3) false",
            ),
            (json!({"reason": "Evicted"}), "main Evicted None false"),
            (
                json!({"conditions": evicted, "containerStatuses": main(exit(143, "Error", 1))}),
                "main EvictionByEvictionAPI Some(143) false",
            ),
            (json!({"containerStatuses": restarted}), "main Error Some(2) true"),
            (json!({}), "main Stopped None false"),
        ] {
            let record = PodRecord { containers: vec!["main".into()], is_terminating: true, ..pod("a") };
            let (it, has_restarted) = read(&record, &serde_json::from_value(status).unwrap());
            assert_eq!(format!("{} {} {:?} {has_restarted}", it.container, it.reason, it.exit_code), expected);
        }
    }

    #[test]
    fn a_long_log_keeps_its_end_from_a_line_or_a_character() {
        assert_eq!(trimmed(b"short\n"), b"short\n");
        assert_eq!(trimmed("1234567\n".repeat(900).as_bytes()), "1234567\n".repeat(512).as_bytes());
        assert_eq!(trimmed("123456789\n".repeat(900).as_bytes()), "123456789\n".repeat(409).as_bytes());
        assert_eq!(trimmed("€".repeat(2000).as_bytes()), "€".repeat(1365).as_bytes());
        assert!(trimmed(&[0x80; 9000]).len() <= TAIL_BYTES);
    }
}
