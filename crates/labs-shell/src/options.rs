//! What an operator can choose.

use std::sync::Arc;
use std::time::Duration;

use roadstead_runtime::Connection;

/// Finds a member cluster by its name.
pub type Members = Arc<dyn Fn(&str) -> Option<Connection> + Send + Sync>;

/// How the shell server reaches machines, and its limits.
#[derive(Clone)]
pub struct Options {
    /// Reaches the members that have no Secret `roadstead-shell-CLUSTER`.
    pub members: Option<Members>,
    /// Dialled in place of every SSH machine's own host, for development.
    pub ssh_host: Option<String>,
    /// Dialled in place of every SSH machine's own port, for development.
    pub ssh_port: Option<u16>,
    /// How long an SSH connection is kept with nothing on it.
    pub ssh_idle_time: Duration,
    /// The Guacamole tunnel, as `HOST:PORT`. Without it there are no desktops.
    pub guacamole: Option<String>,
    /// Serves each machine's pages from `MACHINE.DOMAIN`, so that browsers keep them apart. It may end in a port.
    pub machine_domain: Option<String>,
    /// The most terminals and desktops that one user has on one machine, in one replica.
    pub terminals_per_machine: usize,
    /// The most terminals and desktops in one replica.
    pub terminals_per_replica: usize,
    /// How long a named terminal waits for its client to return.
    pub linger_time: Duration,
    /// How many bytes of a named terminal's output are kept to be replayed.
    pub scrollback: usize,
    /// How often browsers and machines are pinged. One that is silent for three times as long is given up.
    pub heartbeat: Duration,
    /// How long a task's command may run.
    pub check_time: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            members: None,
            ssh_host: None,
            ssh_port: None,
            ssh_idle_time: Duration::from_secs(60),
            guacamole: None,
            machine_domain: None,
            terminals_per_machine: 8,
            terminals_per_replica: 2000,
            linger_time: Duration::from_secs(10 * 60),
            scrollback: 64 << 10,
            heartbeat: Duration::from_secs(20),
            check_time: Duration::from_secs(30),
        }
    }
}

impl Options {
    /// How long a peer may be silent.
    pub(crate) fn patience(&self) -> Duration {
        self.heartbeat * 3
    }
}
