//! What is made for a State: the Secret that OpenTofu keeps its state in, and the Jobs and account that this owns.

use std::collections::BTreeMap;
use std::io::{Read as _, Write as _};
use std::time::Duration;

use anyhow::{Context as _, Result};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use roadstead_api::hobbyfarm::terraform::State;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_labs_core::{Meta as _, ids};
use roadstead_runtime::Resource;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::terraform::OUTPUTS;

/// On all that is made for a State: [`Names::base`].
pub(super) const RUN_LABEL: &str = "roadstead.dev/tofu";
/// On the same: the State's name, which may be too long for a label.
pub(super) const STATE_ANNOTATION: &str = "roadstead.dev/tofu-state";

const STATE_KEY: &str = "tfstate";
/// Unpacked. The Secret that holds it has at most one MiB.
const LARGEST_STATE: u64 = 64 << 20;
/// OpenTofu lets the calls in flight finish before it stops.
const GRACE_SECONDS: u32 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Apply,
    Destroy,
}

impl Action {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Destroy => "destroy",
        }
    }
}

pub(super) struct Names {
    pub(super) base: String,
    state: String,
    /// A digest of the State's spec, so that each change of it is applied once.
    pub(super) run: String,
}

impl Names {
    pub(super) fn of(state: &State) -> Self {
        let run = ids::hash(&json!([state.uid(), state.spec]).to_string(), 10);
        Self { base: format!("tofu-{}", ids::hash(state.name(), 20)), state: state.name().to_owned(), run }
    }

    /// As OpenTofu's Kubernetes backend forms it.
    pub(super) fn store(&self) -> String {
        format!("tfstate-default-{}", self.base)
    }

    pub(super) fn inputs(&self) -> String {
        format!("{}-inputs", self.base)
    }

    pub(super) fn environment(&self) -> String {
        format!("{}-env", self.base)
    }

    pub(super) fn job(&self, action: Action) -> String {
        format!("{}-{}-{}", self.base, action.as_str(), self.run)
    }

    pub(super) fn metadata(&self, name: &str, store: Option<&Secret>) -> Value {
        json!({
            "name": name,
            "labels": {RUN_LABEL: self.base, PART_OF_LABEL: PART_OF_VALUE},
            "annotations": {STATE_ANNOTATION: self.state},
            "ownerReferences": store.map(|store| [store.as_owner()]),
        })
    }
}

/// A state with nothing in it. Were there none, OpenTofu would need rights to create the Secret and a Lease.
pub(super) fn empty_store(names: &Names, state: &State) -> Result<Value> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(json!({"version": 4, "serial": 0, "lineage": state.uid()}).to_string().as_bytes())?;
    Ok(json!({"metadata": names.metadata(&names.store(), None), "data": {STATE_KEY: ByteString(packed.finish()?)}}))
}

/// What OpenTofu has stored.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Stored {
    pub(super) resources: Vec<IgnoredAny>,
    outputs: BTreeMap<String, Value>,
}

impl Stored {
    pub(super) fn read(store: &Secret) -> Result<Self> {
        let packed = store.data.as_ref().and_then(|data| data.get(STATE_KEY)).map_or(&[][..], |packed| &packed.0);
        let mut text = Vec::new();
        let unpacked = GzDecoder::new(packed).take(LARGEST_STATE).read_to_end(&mut text);
        // A parser's own words could quote the state.
        let stored = unpacked.ok().and_then(|_| serde_json::from_slice(&text).ok());
        stored.with_context(|| format!("Secret `{}` holds no state that can be read", store.name()))
    }

    /// As `tofu output -json` prints them. An Execution is no Secret, so it gets only the sensitive ones that we need.
    pub(super) fn outputs(mut self) -> String {
        self.outputs.retain(|name, output| output["sensitive"] != true || OUTPUTS.contains(&name.as_str()));
        json!(self.outputs).to_string()
    }
}

/// An account that can read and replace one Secret, and do nothing else.
pub(super) fn account(names: &Names, store: &Secret) -> [(Resource, Value); 3] {
    let (name, metadata) = (&names.base, names.metadata(&names.base, Some(store)));
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [store.name()], "verbs": ["get", "update"]});
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": store.metadata.namespace}],
    });
    [
        (Resource::SERVICE_ACCOUNTS, json!({"metadata": metadata})),
        (Resource::of::<Role>(), json!({"metadata": metadata, "rules": [rule]})),
        (Resource::of::<RoleBinding>(), binding),
    ]
}

/// It meets the restricted Pod Security Standard.
pub(super) fn job(names: &Names, store: &Secret, action: Action, image: &str, deadline: Duration) -> Value {
    let container = json!({
        "name": "tofu",
        "image": image,
        // The kubelet would halve `$$` and expand `$(NAME)`.
        "command": ["/bin/sh", "-c", include_str!("run.sh").replace('$', "$$"), "run.sh", action.as_str()],
        "envFrom": [{"secretRef": {"name": names.environment()}}],
        "env": [{"name": "HOME", "value": "/tofu/work"}, {"name": "TF_IN_AUTOMATION", "value": "true"}],
        "volumeMounts": [
            {"name": "inputs", "mountPath": "/tofu/inputs", "readOnly": true},
            {"name": "work", "mountPath": "/tofu/work"},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let pod = json!({
        "containers": [container],
        "volumes": [{"name": "inputs", "secret": {"secretName": names.inputs()}}, {"name": "work", "emptyDir": {}}],
        "serviceAccountName": names.base,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65534,
            "runAsGroup": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    json!({
        "metadata": names.metadata(&names.job(action), Some(store)),
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": deadline.as_secs().max(1),
            "template": {"metadata": {"labels": {RUN_LABEL: names.base}}, "spec": pod},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_store_is_empty_and_a_damaged_one_is_no_such_thing() {
        let state = State::default();
        let store = serde_json::from_value(empty_store(&Names::of(&state), &state).unwrap()).unwrap();
        assert!(Stored::read(&store).unwrap().resources.is_empty());
        assert!(Stored::read(&Secret::default()).is_err());
    }

    #[test]
    fn sensitive_outputs_stay_in_the_secret() {
        let sensitive = json!({"value": "x", "sensitive": true});
        let outputs = json!({"token": sensitive, "public_ip": sensitive, "zone": {"value": "a"}});
        let stored: Stored = serde_json::from_value(json!({"outputs": outputs})).unwrap();
        assert_eq!(stored.outputs(), json!({"public_ip": sensitive, "zone": {"value": "a"}}).to_string());
    }
}
