//! Settings that hold for the component's whole life.

use std::path::PathBuf;
use std::time::Duration;

use roadstead_runtime::ObjectKey;

/// How pods are offloaded.
#[derive(Clone, Debug)]
pub struct Options {
    /// Roadstead's own namespace in the hub.
    pub namespace: String,
    /// What this hub is called in the marks that it leaves in targets. By default, the UID of its `kube-system`.
    pub cluster_name: Option<String>,
    /// Targets that have no object.
    pub file_targets: Vec<FileTarget>,
    /// How long a target may be silent before the pods that can be replaced are.
    pub failover_after: Duration,
    /// The Lease of Admiralty's controllers, if this process stands for it.
    pub own_lease: Option<ObjectKey>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: "default".to_owned(),
            cluster_name: None,
            file_targets: Vec::new(),
            failover_after: Duration::from_secs(60),
            own_lease: None,
        }
    }
}

/// A target from the configuration file of Admiralty v0.9. Its node is `admiralty-<name>`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileTarget {
    /// Its name.
    pub name: String,
    /// Whether it is the hub. The other fields then mean nothing.
    pub is_self: bool,
    /// Its kubeconfig. `None` looks where kubectl does.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use, if not the current one.
    pub context: Option<String>,
    /// Whether it serves only the namespace of that context.
    pub is_namespaced: bool,
}
