//! Builders for manifests, so that a test spells only the fields that matter to it.
//!
//! A pod has one container, which requests one CPU and runs until it is stopped.

use roadstead_api::names::{CLUSTER_LABEL, CLUSTER_SELECTOR_ANNOTATION, QUEUE_NAME_LABEL};
use roadstead_sandbox::{START_AFTER_ANNOTATION, STOP_AFTER_ANNOTATION};
use serde_json::{Value, json};

use crate::Object;

/// The API version of Kueue's quota objects.
pub const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

/// The flavor that suits every node. Each testbed has it.
pub const ANY_FLAVOR: &str = "any";

/// An object that has only a name.
pub fn object(api_version: &str, kind: &str, name: &str) -> Object {
    Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
}

/// A Pod.
pub fn pod(name: &str) -> Object {
    object("v1", "Pod", name).spec(pod_spec("Never"))
}

/// A Job of one pod.
pub fn job(name: &str) -> Object {
    object("batch/v1", "Job", name).spec(json!({"template": {"spec": pod_spec("Never")}}))
}

/// A Deployment or StatefulSet of one pod.
pub fn replicated(kind: &str, name: &str) -> Object {
    object("apps/v1", kind, name).spec(json!({
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec("Always")},
    }))
}

/// A v1beta1 AppWrapper. Each Job in it ends the wrapper's work by completing.
pub fn wrapper(name: &str, items: impl IntoIterator<Item = Object>) -> Object {
    let item = |template: Object| match template.kind() {
        "Job" => json!({"generictemplate": template, "completionstatus": "Complete"}),
        _ => json!({"generictemplate": template}),
    };
    let items: Vec<_> = items.into_iter().map(item).collect();
    object("workload.codeflare.dev/v1beta1", "AppWrapper", name).spec(json!({"resources": {"GenericItems": items}}))
}

/// A v1beta2 AppWrapper.
pub fn wrapper_v1beta2(name: &str, components: impl IntoIterator<Item = Object>) -> Object {
    let components: Vec<_> = components.into_iter().map(|template| json!({"template": template})).collect();
    object("workload.codeflare.dev/v1beta2", "AppWrapper", name).spec(json!({"components": components}))
}

/// A ClusterQueue that is open to all namespaces and has quota for CPUs alone.
pub fn cluster_queue(name: &str, cpus: u32) -> Object {
    object(KUEUE, "ClusterQueue", name).spec(json!({"namespaceSelector": {}})).flavors(&[(ANY_FLAVOR, cpus)])
}

/// A LocalQueue.
pub fn local_queue(name: &str, cluster_queue: &str) -> Object {
    object(KUEUE, "LocalQueue", name).spec(json!({"clusterQueue": cluster_queue}))
}

/// A MemberCluster with no settings.
pub fn member_cluster(name: &str) -> Object {
    object("roadstead.dev/v1alpha1", "MemberCluster", name)
}

/// The definition of a namespaced kind that takes any content, and that no operator acts on.
pub fn definition(api_version: &str, kind: &str) -> Object {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}")).spec(json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    }))
}

fn pod_spec(restart_policy: &str) -> Value {
    json!({
        "restartPolicy": restart_policy,
        "terminationGracePeriodSeconds": 1,
        "containers": [{
            "name": "main",
            "image": "busybox",
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", "sleep 100000"],
            "resources": {"requests": {"cpu": "1"}},
        }],
    })
}

impl Object {
    /// Merges `patch` into the whole object.
    pub fn with(self, patch: Value) -> Self {
        self.with_at("", patch)
    }

    /// Merges `patch` into the part at a JSON pointer.
    ///
    /// # Panics
    /// If the manifest has no such part.
    pub fn with_at(mut self, pointer: &str, patch: Value) -> Self {
        let part = self.0.pointer_mut(pointer).unwrap_or_else(|| panic!("the manifest has no `{pointer}`"));
        json_patch::merge(part, &patch);
        self
    }

    /// Merges `patch` into `spec`.
    pub fn spec(self, patch: Value) -> Self {
        self.with(json!({"spec": patch}))
    }

    /// Sets the namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    /// Sets a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Sets an annotation.
    pub fn annotate(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Sends a job to a LocalQueue.
    pub fn in_queue(self, queue: &str) -> Self {
        self.label(QUEUE_NAME_LABEL, queue)
    }

    /// Keeps a job to one cluster.
    pub fn on_cluster(self, cluster: &str) -> Self {
        self.annotate(CLUSTER_SELECTOR_ANNOTATION, &format!("{CLUSTER_LABEL}={cluster}"))
    }

    /// Sets how many pods a Job, Deployment or StatefulSet runs at once.
    pub fn pods(self, count: u32) -> Self {
        match self.kind() {
            "Job" => self.spec(json!({"parallelism": count, "completions": count})),
            _ => self.spec(json!({"replicas": count})),
        }
    }

    /// Merges `patch` into the pod template, or into a Pod itself.
    pub fn pod_template(self, patch: Value) -> Self {
        let template = self.template_pointer();
        self.with_at(template, patch)
    }

    /// Merges `patch` into the pods' spec.
    pub fn pod_spec(self, patch: Value) -> Self {
        self.pod_template(json!({"spec": patch}))
    }

    /// Merges `patch` into the pods' container.
    pub fn container(self, patch: Value) -> Self {
        let container = format!("{}/spec/containers/0", self.template_pointer());
        self.with_at(&container, patch)
    }

    /// Sets each pod's request for CPUs.
    pub fn cpu(self, quantity: &str) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": quantity}}}))
    }

    /// Sets the shell script that each pod runs. Simulated nodes act out its `sleep` and `exit`.
    pub fn runs(self, script: &str) -> Self {
        self.container(json!({"command": ["sh", "-c", script]}))
    }

    /// Makes simulated pods stay `Pending` once bound, as if their image never arrived.
    pub fn never_starts(self) -> Self {
        self.pod_template(json!({"metadata": {"annotations": {START_AFTER_ANNOTATION: "forever"}}}))
    }

    /// Gives simulated pods an hour's grace period, and has them use it.
    pub fn slow_to_stop(self) -> Self {
        self.pod_template(json!({
            "metadata": {"annotations": {STOP_AFTER_ANNOTATION: "forever"}},
            "spec": {"terminationGracePeriodSeconds": 3600},
        }))
    }

    /// Sets a ClusterQueue's flavors, in order, with the CPUs of each.
    pub fn flavors(self, flavors: &[(&str, u32)]) -> Self {
        let quota =
            |(name, cpus): &(&str, u32)| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": cpus}]});
        let flavors: Vec<_> = flavors.iter().map(quota).collect();
        self.spec(json!({"resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}))
    }

    fn template_pointer(&self) -> &'static str {
        if self.kind() == "Pod" { "" } else { "/spec/template" }
    }
}
