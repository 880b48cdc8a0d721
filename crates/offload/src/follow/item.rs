//! The kinds of object that follow pods.

use std::fmt;

use roadstead_fleet::follow::ConfigKind;
use roadstead_runtime::{ObjectKey, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    ConfigMap,
    Secret,
    Service,
    Ingress,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::ConfigMap, Self::Secret, Self::Service, Self::Ingress];

    pub fn resource(self) -> Resource {
        match self {
            Self::ConfigMap => Resource::CONFIG_MAPS,
            Self::Secret => Resource::SECRETS,
            Self::Service => Resource::SERVICES,
            Self::Ingress => Resource::namespaced("networking.k8s.io", "v1", "ingresses", "Ingress"),
        }
    }

    pub fn item(self, key: &ObjectKey) -> Item {
        Item { kind: self, key: key.clone() }
    }
}

impl From<ConfigKind> for Kind {
    fn from(kind: ConfigKind) -> Self {
        match kind {
            ConfigKind::ConfigMap => Self::ConfigMap,
            ConfigKind::Secret => Self::Secret,
            ConfigKind::Service => Self::Service,
        }
    }
}

/// An original in the hub, and its copies, which have the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Item {
    pub kind: Kind,
    pub key: ObjectKey,
}

impl fmt::Display for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} `{}`", self.kind, self.key)
    }
}
