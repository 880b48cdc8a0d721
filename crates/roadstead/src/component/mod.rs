//! The parts of Roadstead that can be run alone or together.

use clap::ValueEnum as _;
use roadstead_api::CustomResourceDefinition;
use roadstead_runtime::Rights;

/// One part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Component {
    /// Holds whole jobs until they fit, then runs them on the best cluster
    Queue,
}

impl Component {
    /// Those that were `named`, or all if none was.
    pub fn chosen(named: &[Self]) -> &[Self] {
        if named.is_empty() { Self::value_variants() } else { named }
    }

    /// What it needs in the hub beyond what every controller does, when its own namespace is `namespace`.
    pub fn rights(self, namespace: &str) -> Rights {
        match self {
            Self::Queue => roadstead_fleet::rights(namespace)
                .and(roadstead_ledger::rights(namespace))
                .and(roadstead_queue::rights(namespace))
                .and(roadstead_queue::webhook::conversion_rights()),
        }
    }

    /// Those of its kinds without which it is of little use, by `apiVersion` and `kind`.
    pub fn main_kinds(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Queue => &[
                ("roadstead.dev/v1alpha1", "MemberCluster"),
                ("roadstead.dev/v1alpha1", "Reservation"),
                ("kueue.x-k8s.io/v1beta2", "LocalQueue"),
                ("workload.codeflare.dev/v1beta1", "AppWrapper"),
            ],
        }
    }

    /// The kinds that it needs installed.
    pub fn crds(self) -> Vec<CustomResourceDefinition> {
        match self {
            Self::Queue => roadstead_api::crds(),
        }
    }
}
