//! The status that a proxy should show. Statuses stay JSON, so that fields which this build does not know come through.

use jiff::Timestamp;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Proxy;

/// Fields that the hub's API server owns, or that name what exists only in the target.
const LOCAL_FIELDS: [&str; 5] =
    ["qosClass", "observedGeneration", "nominatedNodeName", "resourceClaimStatuses", "extendedResourceClaimStatus"];
const CONTAINER_LISTS: [&str; 3] = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];

/// Anything but an object reads as an empty one: a chaperon's status has no schema.
pub(crate) fn parse(status: Option<&RawValue>) -> Value {
    Value::Object(status.and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default())
}

/// The condition of a type, or null.
pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    conditions(status).find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// The delegate's status, but for what only the hub can say. Nothing changes until its kubelet has spoken.
pub(crate) fn mirrored(proxy: &Proxy, remote: &Value, now: Timestamp) -> Value {
    let local = proxy.status();
    let is_untouched = remote["startTime"].is_null() && remote["phase"].as_str().is_none_or(|it| it == "Pending");
    if is_untouched {
        return local;
    }
    let mut status: Map<_, _> = remote.as_object().cloned().unwrap_or_default();
    status.retain(|field, _| !LOCAL_FIELDS.contains(&field.as_str()));
    status.extend(LOCAL_FIELDS.iter().filter_map(|&field| Some((field.to_owned(), local.get(field)?.clone()))));
    // The target may have injected containers, which the proxy lacks.
    for list in CONTAINER_LISTS {
        if let Some(Value::Array(mut statuses)) = status.remove(list) {
            statuses.retain(|status| proxy.containers.iter().any(|name| status["name"] == **name));
            status.extend((!statuses.is_empty()).then(|| (list.to_owned(), statuses.into())));
        }
    }

    let is_local = |kind: &Value| kind == "PodScheduled" || proxy.readiness_gates.iter().any(|gate| kind == gate);
    let mut status = Value::Object(status);
    status["conditions"] = conditions(&local).cloned().collect();
    for condition in conditions(remote).filter(|condition| !is_local(&condition["type"])) {
        let mut condition = condition.clone();
        condition.as_object_mut().map(|fields| fields.remove("observedGeneration"));
        put(&mut status, condition);
    }
    match proxy.readiness_gates.iter().find(|gate| condition(&local, gate)["status"] != "True") {
        Some(gate) if condition(&status, "Ready")["status"] == "True" => {
            put(&mut status, condition(&local, "Ready").clone());
            with_false(status, "Ready", "ReadinessGatesNotReady", &format!("readiness gate `{gate}` is not True"), now)
        }
        _ => status,
    }
}

/// `status` with a condition that is false.
pub(crate) fn with_false(mut status: Value, kind: &str, reason: &str, message: &str, now: Timestamp) -> Value {
    let before = condition(&status, kind);
    let since = if before["status"] == "False" { before["lastTransitionTime"].clone() } else { time(now) };
    let new = json!({
        "type": kind, "status": "False", "reason": reason, "message": message,
        "lastProbeTime": null, "lastTransitionTime": since,
    });
    put(&mut status, new);
    status
}

/// The last status of a proxy whose delegate went without saying how it ended. Job controllers wait for one.
pub(crate) fn terminated(proxy: &Proxy, now: Timestamp) -> Value {
    let mut status = with_false(proxy.status(), "Ready", "PodFailed", "The pod was deleted", now);
    status["phase"] = "Failed".into();
    status
}

/// The merge patch that turns `old` into `new`, unless they are the same.
pub(crate) fn patch(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return (old != new).then(|| new.clone()) };
    let removed = old.keys().filter(|field| !new.contains_key(*field)).map(|field| (field.clone(), Value::Null));
    let changed = new
        .iter()
        .filter_map(|(field, value)| Some((field.clone(), patch(old.get(field).unwrap_or(&Value::Null), value)?)));
    Some(removed.chain(changed).collect::<Map<_, _>>()).filter(|fields| !fields.is_empty()).map(Value::Object)
}

/// A time as Kubernetes writes it.
pub(crate) fn time(at: Timestamp) -> Value {
    format!("{at:.0}").into()
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten().filter(|condition| condition["type"].is_string())
}

/// Adds a condition, in the place of its predecessor if there is one.
fn put(status: &mut Value, condition: Value) {
    let mut all: Vec<_> = conditions(status).cloned().collect();
    match all.iter_mut().find(|known| known["type"] == condition["type"]) {
        Some(known) => *known = condition,
        None => all.extend(condition.is_object().then_some(condition)),
    }
    status["conditions"] = all.into();
}

#[cfg(test)]
mod tests {
    use roadstead_runtime::Raw;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn proxy(gates: &[&str], status: &Value) -> Proxy {
        let gates: Vec<_> = gates.iter().map(|gate| json!({"conditionType": gate})).collect();
        let spec = json!({"containers": [{"name": "main"}], "readinessGates": gates});
        Proxy::read(&Raw::from_object(json!({"spec": spec, "status": status})).unwrap()).unwrap()
    }

    fn holds(kind: &str) -> Value {
        json!({"type": kind, "status": "True"})
    }

    fn running() -> Value {
        json!({
            "phase": "Running", "podIP": "10.0.0.1", "qosClass": "Burstable", "observedGeneration": 7, "novel": 1,
            "conditions": [{"type": "Ready", "status": "True", "observedGeneration": 7}, {"type": "PodScheduled"}],
            "initContainerStatuses": [{"name": "injected"}],
            "containerStatuses": [{"name": "main"}, {"name": "sidecar"}],
        })
    }

    #[test]
    fn a_proxy_shows_its_delegate_but_keeps_what_is_its_own() {
        let local = json!({"phase": "Pending", "reason": "Old", "qosClass": "BestEffort", "conditions": [holds("PodScheduled")]});
        let shown = mirrored(&proxy(&[], &local), &running(), NOW);
        let expected = json!({
            "phase": "Running", "podIP": "10.0.0.1", "qosClass": "BestEffort", "novel": 1,
            "conditions": [holds("PodScheduled"), holds("Ready")],
            "containerStatuses": [{"name": "main"}],
        });
        assert_eq!(shown, expected);
        let mut patched = local.clone();
        json_patch::merge(&mut patched, &patch(&local, &shown).unwrap());
        assert_eq!(patched, expected);
        assert_eq!(patch(&shown, &mirrored(&proxy(&[], &shown), &running(), NOW)), None);
        assert_eq!(mirrored(&proxy(&[], &local), &json!({"phase": "Pending", "qosClass": "Burstable"}), NOW), local);
    }

    #[test]
    fn readiness_gates_are_judged_in_the_hub() {
        let closed = mirrored(&proxy(&["lb"], &json!({})), &running(), NOW);
        assert_eq!(condition(&closed, "Ready")["reason"], "ReadinessGatesNotReady");
        assert_eq!(mirrored(&proxy(&["lb"], &closed), &running(), Timestamp::MAX), closed);

        let open = mirrored(&proxy(&["lb"], &json!({"conditions": [holds("lb")]})), &running(), NOW);
        assert_eq!(open["conditions"], json!([holds("lb"), holds("Ready")]));
    }

    #[test]
    fn a_status_of_any_shape_is_survived() {
        for odd in [json!(1), json!("a"), json!([1, {"type": 2}, null]), json!({"a": []})] {
            let remote = json!({"phase": "Running", "conditions": odd, "containerStatuses": odd});
            assert_eq!(
                mirrored(&proxy(&["lb"], &json!({})), &remote, NOW),
                json!({"phase": "Running", "conditions": []})
            );
        }
    }
}
