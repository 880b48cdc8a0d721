//! `roadstead run` as a child of the demo, with only the rights that `roadstead rbac` gives its account.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context as _, Error, Result, anyhow};
use roadstead_sandbox::{HUB, Nodes};
use serde_json::json;
use tokio::process::{Child, Command};

use super::screen;
use super::shell::Shell;
use crate::manifest;

/// The namespace of the controller's account, Lease and keys.
pub const NAMESPACE: &str = "roadstead-system";

/// With containers, the network is the sandbox's own, so this is free.
const SHELL_PORT: u16 = 8001;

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
        // A browser on the host reaches that network only through a relay, and must be told its address.
        if shell.sandbox.nodes() == Nodes::Containers {
            command.env("ROADSTEAD_SHELL_LISTEN", format!("127.0.0.1:{SHELL_PORT}"));
            command.env("ROADSTEAD_SHELL_ADVERTISE", shell.sandbox.forward(SHELL_PORT).await?.to_string());
        }
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0).kill_on_drop(true);
        let process = command.spawn().context("cannot start `roadstead run`")?;
        screen::text(format_args!("It logs to {}", log.display()))?;
        Ok(Self { process, log })
    }

    /// Where one of its listeners is reached from the host.
    pub async fn listener(&self, shell: &Shell<'_>, name: &str) -> Result<SocketAddr> {
        let log = fs::read_to_string(&self.log)?;
        let line = log.lines().find(|line| line.contains(&format!("listener=\"{name}\"")));
        let port = line.and_then(|line| line.rsplit_once(':')?.1.trim().parse().ok());
        shell.sandbox.forward(port.with_context(|| format!("the controller has no {name} listener"))?).await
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
