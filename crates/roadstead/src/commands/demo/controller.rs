//! `roadstead run` as a child of the demo, with only the rights that `roadstead rbac` gives its account.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context as _, Error, Result, anyhow};
use roadstead_sandbox::HUB;
use serde_json::json;
use tokio::process::{Child, Command};

use super::screen;
use super::shell::Shell;
use crate::manifest;

/// The namespace of the controller's account, Lease and keys.
pub const NAMESPACE: &str = "roadstead-system";

/// How much of the log an error quotes. The file itself goes with the sandbox.
const QUOTED_LINES: usize = 15;

/// The running controller. It is killed when dropped, or when the sandbox ends.
pub struct Controller {
    process: Child,
    log: PathBuf,
}

impl Controller {
    /// Starts it beside the hub's API server, which can then call its webhooks. It is not ready yet.
    pub async fn start(shell: &Shell<'_>) -> Result<Self> {
        let arguments = ["run", "-n", NAMESPACE, "--labs-lead", "10s"];
        screen::command(&format!("roadstead {} &", arguments.join(" ")))?;
        let log = shell.folder.join("roadstead.log");
        let file = File::create(&log).with_context(|| format!("cannot create `{}`", log.display()))?;
        let mut command = Command::from(shell.sandbox.command(shell.roadstead)?);
        command.args(arguments).env("KUBECONFIG", account_kubeconfig(shell).await?);
        // With simulated nodes, the hub's loopback is this machine's, where the usual ports may be taken.
        for listener in ["HEALTH", "METRICS", "WEBHOOK", "KUBELET", "SSH", "HTTP", "SHELL"] {
            command.env(format!("ROADSTEAD_{listener}_LISTEN"), "127.0.0.1:0");
        }
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0).kill_on_drop(true);
        let process = command.spawn().context("cannot start `roadstead run`")?;
        screen::text(format_args!("It logs to {}", log.display()))?;
        Ok(Self { process, log })
    }

    /// The file that it logs to.
    pub fn log(&self) -> PathBuf {
        self.log.clone()
    }

    /// Does `work`, unless the controller ends first. A failure comes with the end of the controller's log.
    pub async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            status = self.process.wait() => Err(anyhow!("`roadstead run` ended with {}", status?)),
        };
        outcome.map_err(|error| self.with_log(&error))
    }

    fn with_log(&self, error: &Error) -> Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines = Vec::from_iter(log.lines());
        let last = lines.rchunks(QUOTED_LINES).next().unwrap_or_default().join("\n");
        anyhow!("{error:#}\nThe controller's log ends with:\n{last}")
    }
}

/// Writes a kubeconfig in which the account's token takes the place of the administrator's certificate.
async fn account_kubeconfig(shell: &Shell<'_>) -> Result<PathBuf> {
    let token = shell.run(&format!("kubectl create token roadstead -n {NAMESPACE} --duration 8760h")).await?;
    let path = shell.sandbox.cluster_kubeconfig(HUB)?;
    let mut kubeconfig = manifest::read(&path)?.pop().context("the hub's kubeconfig is empty")?.object;
    *kubeconfig.pointer_mut("/users/0/user").context("the hub's kubeconfig has no user")? =
        json!({"token": token.trim()});
    fs::write(&path, kubeconfig.to_string()).with_context(|| format!("cannot write `{}`", path.display()))?;
    Ok(path)
}
