//! Settings that hold for a fleet's whole life.

use std::path::PathBuf;
use std::time::Duration;

use roadstead_runtime::{ClientOptions, Trust};

/// How a [`Fleet`](crate::Fleet) finds and treats its members.
#[derive(Clone, Debug)]
pub struct FleetOptions {
    /// Limits on the calls to each member.
    pub client: ClientOptions,
    /// Members that have no MemberCluster.
    pub static_members: Vec<StaticMember>,
    /// Place no work on the hub, whatever its MemberCluster says.
    pub members_only: bool,
    /// How health is checked.
    pub probe: ProbeTiming,
    /// What a kubeconfig in a Secret may do. By default it may not run credential plugins or read files, since whoever
    /// can write the Secret could then act as this process.
    pub secret_trust: Trust,
}

impl Default for FleetOptions {
    fn default() -> Self {
        Self {
            client: ClientOptions::default(),
            static_members: Vec::new(),
            members_only: false,
            probe: ProbeTiming::default(),
            secret_trust: Trust::Tenant,
        }
    }
}

/// A member that is named on the command line. Every namespace may use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticMember {
    /// Its name in the fleet.
    pub name: String,
    /// Its kubeconfig, which is read again when it changes.
    pub kubeconfig: PathBuf,
}

/// How soon the loss and the return of a cluster are noticed.
#[derive(Clone, Copy, Debug)]
pub struct ProbeTiming {
    /// The pause after a probe that succeeded.
    pub interval: Duration,
    /// The pause after one that failed.
    pub retry: Duration,
    /// How long a probe waits for its answer.
    pub deadline: Duration,
    /// A failed probe loses the cluster if none has succeeded for this long.
    pub lost_after: Duration,
    /// How often a cluster is asked for its version and the kinds that it serves.
    pub survey_interval: Duration,
}

impl Default for ProbeTiming {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(2),
            retry: Duration::from_millis(500),
            deadline: Duration::from_secs(3),
            lost_after: Duration::from_secs(7),
            survey_interval: Duration::from_secs(15),
        }
    }
}
