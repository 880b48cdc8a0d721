//! Whether a wrapper's objects may be created with Roadstead's own rights.
//!
//! The webhook checks that the author could create each of them, and seals the wrapper to say so. A wrapper without a
//! seal may have been written by anyone who can write wrappers, so it gets only the kinds that make up workloads.

use roadstead_access::Seal;
use roadstead_api::names;
use roadstead_api::workload::AppWrapperSpec;
use serde_json::{Value, json};

use super::{Contents, Wrapper};
use crate::reader::{Reader, Vetting};

const WORKLOAD_KINDS: [(&str, &[&str]); 9] = [
    ("", &["Pod", "Service"]),
    ("apps", &["Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch", &["Job"]),
    ("jobset.x-k8s.io", &["JobSet"]),
    ("kubeflow.org", &["PyTorchJob"]),
    ("ray.io", &["RayCluster", "RayJob"]),
    ("scheduling.x-k8s.io", &["PodGroup"]),
    ("scheduling.volcano.sh", &["PodGroup"]),
    ("scheduling.sigs.k8s.io", &["PodGroup"]),
];

pub(super) fn check(reader: &Reader, wrapper: &Wrapper, contents: &Contents) -> Result<(), String> {
    let is_workload = |group, kind| WORKLOAD_KINDS.iter().any(|(own, kinds)| *own == group && kinds.contains(&kind));
    let Some(header) = contents.headers().find(|header| !is_workload(header.group(), header.kind.as_str())) else {
        return Ok(());
    };
    let is_sealed = match (&reader.vetting, wrapper.metadata.annotations.get(names::SEAL_ANNOTATION)) {
        (Vetting::Sealed(seal), Some(signature)) => {
            seal.verify(&[PURPOSE, &sealed_part(&wrapper.object.namespace, &wrapper.spec)], signature)
        }
        (Vetting::Sealed(_), None) | (Vetting::Absent, _) => false,
        (Vetting::Presumed, _) => true,
    };
    if is_sealed {
        return Ok(());
    }
    Err(format!(
        "{} is not a workload kind, and nobody checked that the wrapper's author may create one; \
         submit the wrapper while Roadstead's webhooks are on",
        header.kind
    ))
}

const PURPOSE: &[u8] = b"the author may create these objects";

/// The seal for a wrapper whose author has been checked.
pub(crate) fn seal_of(seal: &Seal, namespace: &str, spec: &AppWrapperSpec) -> String {
    seal.sign(&[PURPOSE, &sealed_part(namespace, spec)])
}

fn sealed_part(namespace: &str, spec: &AppWrapperSpec) -> Vec<u8> {
    let mut part = json!([namespace, templates_of(spec)]);
    part.sort_all_objects();
    part.to_string().into_bytes()
}

/// The objects that a wrapper of either version embeds.
pub(crate) fn templates_of(spec: &AppWrapperSpec) -> Vec<&Value> {
    let items = spec.resources.iter().flat_map(|resources| &resources.generic_items).map(|item| &item.template);
    items.chain(spec.components.iter().flatten().map(|component| &component.template)).collect()
}
