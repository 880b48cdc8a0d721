//! All that a provisioner has to say of a machine, and what that makes of its status.

use std::time::Duration;

use roadstead_api::hobbyfarm::{VirtualMachineStatus, phase};
use roadstead_labs_core::machines::ConfigError;

/// Causes quote other programs, whose words have no bound.
const LONGEST_TEXT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// There is nothing new to say. Look again at the next change, or after this long.
    Unchanged(Option<Duration>),
    /// It waits for this. Look again at the next change, or after this long.
    Waiting(String, Option<Duration>),
    Running(Addresses),
    /// It will never run, or runs no more, for this reason.
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Addresses {
    pub(crate) public_ip: String,
    pub(crate) private_ip: String,
    pub(crate) hostname: String,
}

impl Progress {
    /// Waits for `what` while there is time `left`, and then fails for the same reason.
    pub(crate) fn until(left: Option<Duration>, what: impl Into<String>) -> Self {
        match left {
            Some(left) => Self::Waiting(what.into(), Some(left)),
            None => Self::Failed(format!("It did not start in time. {}", what.into())),
        }
    }

    pub(crate) fn look_again(&self) -> Option<Duration> {
        match self {
            Self::Unchanged(after) | Self::Waiting(_, after) => *after,
            Self::Running(_) | Self::Failed(_) => None,
        }
    }

    pub(crate) fn record(&self, status: &mut VirtualMachineStatus) {
        match self {
            Self::Unchanged(_) => {}
            Self::Waiting(message, _) => status.message = shorten(message),
            Self::Running(addresses) => {
                let Addresses { public_ip, private_ip, hostname } = addresses.clone();
                (status.public_ip, status.private_ip, status.hostname) = (public_ip, private_ip, hostname);
                (status.status, status.message) = (phase::RUNNING.to_owned(), String::new());
            }
            Self::Failed(cause) => (status.failure, status.message) = (shorten(cause), String::new()),
        }
    }
}

impl From<ConfigError> for Progress {
    fn from(error: ConfigError) -> Self {
        Self::Failed(format!("Its settings cannot be used: {error}"))
    }
}

fn shorten(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}
