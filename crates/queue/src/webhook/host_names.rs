//! The hook on the pods of a job's copy on the hub.
//!
//! Such a copy cannot have the job's name, and Kubernetes makes its pods' host names from the one that it has. But the
//! pods look for each other under names that their author made from the job's. So those are put back.

use roadstead_api::names;
use serde_json::Value;

use crate::training::JOB_SET_NAME;

/// Where a pod may have a host name: its own, and that of a JobSet's coordinator.
const PLACES: [&str; 3] = [
    "/spec/hostname",
    "/metadata/labels/jobset.sigs.k8s.io~1coordinator",
    "/metadata/annotations/jobset.sigs.k8s.io~1coordinator",
];

pub(super) fn restore(pod: &mut Value) {
    let metadata = &pod["metadata"];
    let copy = metadata["labels"][JOB_SET_NAME].as_str().or(metadata["ownerReferences"][0]["name"].as_str());
    let Some((copy, job)) = copy.zip(metadata["labels"][names::KNOWN_AS_LABEL].as_str()) else { return };
    let (from, to) = (format!("{copy}-"), format!("{job}-"));
    for place in PLACES {
        if let Some(Value::String(name)) = pod.pointer_mut(place)
            && name.starts_with(&from)
        {
            name.replace_range(..from.len(), &to);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_host_name_that_was_made_from_the_copys_name_gets_the_jobs() {
        for (owner, job_set, given, expected) in [
            ("train-e40c2", None, "train-e40c2-7", "train-7"),
            ("train-e40c2", None, "chosen", "chosen"),
            ("train-e40c2-workers-0", Some("train-e40c2"), "train-e40c2-workers-0-7", "train-workers-0-7"),
        ] {
            let labels = json!({names::KNOWN_AS_LABEL: "train", JOB_SET_NAME: job_set});
            let mut pod = json!({
                "metadata": {"labels": labels, "ownerReferences": [{"name": owner}]},
                "spec": {"hostname": given},
            });
            restore(&mut pod);
            assert_eq!(pod["spec"]["hostname"], expected);
        }
    }
}
