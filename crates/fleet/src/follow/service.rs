//! What of a headless Service holds on another cluster.

use roadstead_api::names::JOB_UID_LABEL;
use serde_json::Value;

/// The rest of a spec is what its own cluster gave it.
const PORTABLE: [&str; 4] = ["clusterIP", "selector", "ports", "publishNotReadyAddresses"];

/// A Job's copy has a UID of its own, but its pods have the original's under our label.
const JOB_UIDS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

pub(super) fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

pub(super) fn make_portable(service: &mut Value) {
    let Some(Value::Object(spec)) = service.get_mut("spec") else { return };
    spec.retain(|field, _| PORTABLE.contains(&field.as_str()));
    let Some(Value::Object(selector)) = spec.get_mut("selector") else { return };
    for key in JOB_UIDS {
        if let Some(uid) = selector.remove(key) {
            selector.insert(JOB_UID_LABEL.to_owned(), uid);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_loses_its_clusters_fields_and_still_selects_the_jobs_pods() {
        let selector = json!({"app": "a", "batch.kubernetes.io/controller-uid": "u"});
        let mut service = json!({"spec": {"clusterIP": "None", "ipFamilies": ["IPv6"], "selector": selector}});
        make_portable(&mut service);
        assert_eq!(service["spec"], json!({"clusterIP": "None", "selector": {"app": "a", JOB_UID_LABEL: "u"}}));
    }
}
