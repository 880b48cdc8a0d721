//! The pod of a machine.

use std::collections::BTreeMap;

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::names::{RESERVATION_GATE, RESERVATION_LABEL};
use roadstead_labs_core::Meta as _;
use roadstead_labs_core::machines::CONTAINER;
use serde_json::{Value, json};

use super::policy::EGRESS_LABEL;
use super::settings::{Entry, Settings};
use super::{ROLE_LABEL, home};
use crate::MACHINE_LABEL;

/// The first process must end on SIGTERM and reap orphans, which a shell does while it waits. In an image that has no
/// `sleep`, it waits on its input instead.
const IDLE: &str =
    "trap exit TERM; while true; do if command -v sleep >/dev/null; then sleep 86400 & wait; else read -r _; fi; done";
const GRACE_SECONDS: u32 = 3;
/// A learner waits while a lost node's pod lingers, which by default is five minutes.
const LOST_NODE_SECONDS: u32 = 60;
/// Owns a home unless the setting `user` says who does. Whoever the image runs as is added to this group.
const HOME_GROUP: u32 = 1000;

pub(super) fn pod(machine: &VirtualMachine, settings: &Settings) -> Value {
    let Settings { shape, user, .. } = settings;
    let mut env = BTreeMap::from([("ROADSTEAD_MACHINE", machine.name())]);
    env.extend(settings.home.as_ref().map(|home| ("HOME", home.path.as_str())));
    env.extend(settings.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let (command, args) = match &settings.entry {
        Entry::Idle => (json!(["/bin/sh", "-c", IDLE]), Value::Null),
        Entry::Command(words) => (words.iter().map(|word| literal(word)).collect(), Value::Null),
        Entry::Image(words) => (Value::Null, words.iter().flatten().map(|word| literal(word)).collect()),
    };

    let own_home = settings.home.as_ref().map(|home| (home::name_for(machine), &home.path, false));
    let datasets = settings.datasets.iter().map(|(claim, path)| (claim.clone(), path, true));
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for (claim, path, read_only) in own_home.into_iter().chain(datasets) {
        let name = if read_only { format!("dataset-{}", volumes.len()) } else { "home".to_owned() };
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}));
        mounts.push(json!({"name": name, "mountPath": path, "readOnly": read_only}));
    }

    let mut tolerations: Vec<_> = shape.tolerations.iter().map(|toleration| json!(toleration)).collect();
    tolerations.extend(["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(
        |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_NODE_SECONDS}),
    ));
    let is_unprivileged = user.is_some_and(|(id, _)| id != 0);
    let container = json!({
        "name": CONTAINER,
        "image": shape.image,
        // It has been pulled ahead, and a class must not wait for a registry to say so again for each learner.
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "args": args,
        "stdin": settings.entry == Entry::Idle,
        "env": Vec::from_iter(env.into_iter().map(|(name, value)| json!({"name": name, "value": literal(value)}))),
        "workingDir": settings.home.as_ref().map(|home| &home.path),
        "resources": {"requests": shape.requests, "limits": shape.requests},
        "volumeMounts": mounts,
        "readinessProbe": settings.ready_port.map(|port| json!({"tcpSocket": {"port": port}, "periodSeconds": 2})),
        // Root keeps what installing packages takes, but cannot forge its neighbours' packets.
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": [if is_unprivileged { "ALL" } else { "NET_RAW" }]},
        },
    });
    let mut pod = json!({
        "metadata": {
            "name": machine.name(),
            "labels": {ROLE_LABEL: "machine", MACHINE_LABEL: machine.uid(), EGRESS_LABEL: settings.egress.as_str()},
        },
        "spec": {
            "containers": [container],
            "volumes": volumes,
            // A container that starts again has lost the learner's work, and that must not pass unsaid.
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": shape.node_selector,
            "tolerations": tolerations,
            "runtimeClassName": settings.runtime_class,
            "imagePullSecrets": settings.pull_secret.as_ref().map(|name| json!([{"name": name}])),
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "runAsNonRoot": is_unprivileged.then_some(true),
                "runAsUser": user.map(|(id, _)| id),
                "runAsGroup": user.and_then(|(_, group)| group),
                "fsGroup": settings.home.as_ref().map(|_| user.map_or(HOME_GROUP, |(id, group)| group.unwrap_or(id))),
                "fsGroupChangePolicy": "OnRootMismatch",
            },
        },
    });
    // The pod's use is charged to the event.
    let event = machine.label(EVENT_LABEL);
    if !event.is_empty() {
        pod["metadata"]["labels"][EVENT_LABEL] = event.into();
    }
    let reservation = machine.label(RESERVATION_LABEL);
    if !reservation.is_empty() {
        pod["metadata"]["labels"][RESERVATION_LABEL] = reservation.into();
        pod["spec"]["schedulingGates"] = json!([{"name": RESERVATION_GATE}]);
    }
    pod
}

/// The kubelet expands `$(NAME)` and halves `$$`, both of which mean something else to a shell.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::settings::tests::read;

    #[test]
    fn the_pod_names_the_event_that_it_is_charged_to() {
        let mut machine = VirtualMachine::new("m", Default::default());
        machine.set_label(EVENT_LABEL, "intro");
        assert_eq!(pod(&machine, &read(&[]).unwrap())["metadata"]["labels"][EVENT_LABEL], "intro");
    }

    #[test]
    fn settings_reach_the_pod() {
        let mut machine = VirtualMachine::new("m", Default::default());
        (machine.spec.user, machine.spec.vm_template_id) = ("u-ada".into(), "box".into());
        let home = home::name("u-ada", "box");
        let table = [
            (&[][..], "/automountServiceAccountToken", json!(false)),
            (&[], "/enableServiceLinks", json!(false)),
            (&[], "/securityContext/seccompProfile/type", json!("RuntimeDefault")),
            (&[], "/containers/0/securityContext/allowPrivilegeEscalation", json!(false)),
            (&[("cpu", "2")], "/containers/0/resources/limits", json!({"cpu": "2", "memory": "512Mi"})),
            (&[("command", "echo $$ $(HOME)")], "/containers/0/command/2", json!("echo $$$$ $$(HOME)")),
            (&[("keep_entrypoint", "true")], "/containers/0/command", Value::Null),
            (&[("env", "A=1"), ("env.A", "x, y")], "/containers/0/env/0", json!({"name": "A", "value": "x, y"})),
            (&[("user", "7")], "/containers/0/securityContext/capabilities/drop", json!(["ALL"])),
            (&[("user", "7:8"), ("home_size", "1Gi")], "/securityContext/fsGroup", json!(8)),
            (&[("home_size", "1Gi")], "/volumes/0/persistentVolumeClaim/claimName", json!(home)),
            (&[("datasets", "a")], "/volumes/0/persistentVolumeClaim", json!({"claimName": "a", "readOnly": true})),
            (&[("ready_port", "8888")], "/containers/0/readinessProbe/tcpSocket/port", json!(8888)),
            (&[("runtime_class", "gvisor")], "/runtimeClassName", json!("gvisor")),
            (&[("image_pull_secret", "s")], "/imagePullSecrets/0/name", json!("s")),
        ];
        for (values, pointer, expected) in table {
            assert_eq!(pod(&machine, &read(values).unwrap())["spec"].pointer(pointer), Some(&expected), "{pointer}");
        }
    }
}
