//! The hub as a user sees it: with their own kubeconfig, their own rights, and no credentials for any member.
//!
//! Answers come from the live API where it is up. Where it is not, the objects themselves say most of the same.

mod jobs;
mod logs;
mod sweeps;
mod tracker;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use roadstead_runtime::{ApiError, ClientOptions, Connection};
use serde::de::DeserializeOwned;

pub use self::jobs::{JobName, StoredJob};
pub use self::tracker::Tracker;
use crate::error::UserError;
use crate::output;

/// The hub waits long for an aggregated API whose address has gone dead; a person does not.
const LIVE_DEADLINE: Duration = Duration::from_secs(10);

/// What to do when the hub does not serve one of our kinds.
pub const INSTALL_HINT: &str =
    "the hub does not know this kind; install it with `roadstead crds | kubectl apply --server-side -f -`";

/// The flags that say which cluster is the hub.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct HubArgs {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context of the hub [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl HubArgs {
    /// Reads the kubeconfig. Nothing is sent yet.
    pub async fn connect(&self) -> anyhow::Result<Hub> {
        let connection =
            Connection::infer(self.kubeconfig.as_deref(), self.context.as_deref(), ClientOptions::default())
                .await
                .context(
                    UserError::new("cannot find the hub")
                        .with_hint("set `KUBECONFIG`, or pass `--kubeconfig` and `--context`, as for kubectl"),
                )?;
        let namespace = self.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let namespace = namespace.unwrap_or(connection.default_namespace()).to_owned();
        Ok(Hub { connection, namespace, has_warned: AtomicBool::new(false) })
    }
}

/// A connection to the hub, and the namespace that the user works in.
pub struct Hub {
    pub connection: Connection,
    pub namespace: String,
    has_warned: AtomicBool,
}

impl Hub {
    /// Asks the live API.
    pub async fn live<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.connection.with_deadline(LIVE_DEADLINE).get_json(path).await
    }

    /// Says, once, that the live API failed and what is shown in its place. Fails if the hub itself is the trouble.
    pub fn fall_back(&self, error: ApiError, instead: &str) -> anyhow::Result<()> {
        let trouble = live_trouble(&error).ok_or(error).context("cannot ask the hub")?;
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            output::warn(format_args!("{trouble}; {instead}"));
        }
        Ok(())
    }
}

/// What is wrong with the live API, if `error` is its fault rather than the hub's or the request's.
pub fn live_trouble(error: &ApiError) -> Option<&'static str> {
    match error {
        _ if error.is_unserved() => Some("Roadstead's live API is not available"),
        ApiError::Status { code: 403, .. } => Some("you may not use Roadstead's live API"),
        ApiError::Status { code: 500.., .. } | ApiError::Timeout(_) => Some("Roadstead's live API does not answer"),
        _ => None,
    }
}

/// The failure of a command that only the live API can answer. `instead` says where else to look.
pub fn without_live_api(error: ApiError, instead: &str) -> anyhow::Error {
    let trouble = live_trouble(&error);
    let error = anyhow::Error::new(error);
    match trouble {
        Some(trouble) => error
            .context(UserError::new(trouble).with_hint(format!("it needs `roadstead run --webhooks on`; {instead}"))),
        None => error.context("cannot ask the hub"),
    }
}
