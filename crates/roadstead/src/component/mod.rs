//! The parts of Roadstead that can be run alone or together. Each module has one part's flags, facts and wiring.

pub mod bastion;
pub mod console;
pub mod following;
pub mod labs;
pub mod offload;
pub mod queue;
pub mod schedules;

use anyhow::Result;
use clap::ValueEnum as _;
use roadstead_api::CustomResourceDefinition;
use roadstead_runtime::Rights;

use crate::controller::{Process, Running};

/// One part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Component {
    /// Holds whole jobs until they fit, then runs them on the best cluster
    Queue,
    /// Runs ordinary pods in other clusters, behind virtual nodes
    Offload,
    /// Runs backups, SQL and Jobs on a calendar
    Schedules,
    /// Gives SSH access that expires
    Bastion,
    /// Runs hands-on classes
    Labs,
    /// Serves the web console
    // It comes last, since it serves the API of labs too.
    Console,
}

/// What is known of a component without running it.
pub struct Facts {
    /// The name of its webhook configurations, and of the Lease of a process in which it comes first. Components that
    /// must share a process have the same one.
    pub family: &'static str,
    /// The kinds that it needs installed.
    pub crds: fn() -> Vec<CustomResourceDefinition>,
    /// Those of its kinds without which it is of little use, by `apiVersion` and `kind`.
    pub main_kinds: &'static [(&'static str, &'static str)],
    /// What it needs in the hub beyond what every controller does, given Roadstead's own namespace.
    pub rights: fn(&str) -> Rights,
    /// What is added to the built-in `view` role.
    pub viewers: fn() -> Rights,
    /// What is added to the built-in `edit` role.
    pub editors: fn() -> Rights,
}

impl Component {
    /// Those that were `named`, or all if none was: each once, and in a fixed order.
    pub fn chosen(named: &[Self]) -> Vec<Self> {
        Self::value_variants().iter().copied().filter(|it| named.is_empty() || named.contains(it)).collect()
    }

    pub fn facts(self) -> Facts {
        match self {
            Self::Queue => queue::FACTS,
            Self::Offload => offload::FACTS,
            Self::Schedules => schedules::FACTS,
            Self::Bastion => bastion::FACTS,
            Self::Labs => labs::FACTS,
            Self::Console => console::FACTS,
        }
    }

    pub async fn start(self, process: &Process) -> Result<Running> {
        match self {
            Self::Queue => queue::start(process).await,
            Self::Offload => offload::start(process).await,
            Self::Schedules => schedules::start(process).await,
            Self::Bastion => bastion::start(process).await,
            Self::Labs => labs::start(process).await,
            Self::Console => console::start(process).await,
        }
    }
}
