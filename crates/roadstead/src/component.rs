//! The parts of Roadstead that can be run alone or together.

use roadstead_api::CustomResourceDefinition;

/// One part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Component {
    /// Holds whole jobs until they fit, then runs them on the best cluster
    Queue,
}

impl Component {
    /// The kinds that it needs installed.
    pub fn crds(self) -> Vec<CustomResourceDefinition> {
        match self {
            Self::Queue => roadstead_api::crds(),
        }
    }
}
