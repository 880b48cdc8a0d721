//! One controller process, its log and its listeners.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use anyhow::{Context as _, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use crate::{PATIENCE, Testbed, binary, eventually};

/// A plain HTTP listener of the controller.
#[derive(Clone, Copy, Debug)]
pub enum Listener {
    /// `/healthz` and `/readyz`.
    Health,
    /// `/metrics`.
    Metrics,
    /// The API of labs.
    Http,
    /// The shell server of labs.
    Shell,
}

/// A running controller. It is killed when dropped.
pub struct Controller {
    process: Child,
    log: PathBuf,
    // Keeps the sandbox up, and finds the listeners from the host.
    testbed: Arc<Testbed>,
}

impl Controller {
    /// Starts `roadstead` beside the hub's API server, with the controller's account in `KUBECONFIG`. Its listeners
    /// take free ports unless `arguments` say otherwise.
    pub fn spawn(testbed: &Arc<Testbed>, arguments: &[&str]) -> Result<Self> {
        Self::spawn_with(testbed, arguments, &[])
    }

    /// Like [`spawn`](Self::spawn), with more environment variables. They may give another `KUBECONFIG`.
    pub fn spawn_with(testbed: &Arc<Testbed>, arguments: &[&str], variables: &[(&str, &str)]) -> Result<Self> {
        let log = testbed.new_log();
        let file = File::create(&log)?;
        let mut command = Command::from(testbed.sandbox.command(binary()?)?);
        command.args(arguments).env("KUBECONFIG", &testbed.account.kubeconfig);
        for listener in ["HEALTH", "METRICS", "WEBHOOK", "KUBELET", "SSH", "HTTP", "SHELL"] {
            command.env(format!("ROADSTEAD_{listener}_LISTEN"), "127.0.0.1:0");
        }
        command.envs(variables.iter().copied());
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).kill_on_drop(true);
        Ok(Self { process: command.spawn()?, log, testbed: testbed.clone() })
    }

    /// Waits until `/readyz` says yes.
    pub async fn ready(mut self) -> Result<Self> {
        let exit = eventually("the controller is ready", async || {
            if let Some(status) = self.process.try_wait()? {
                return Ok(Some(status));
            }
            let (status, body) = self.get(Listener::Health, "/readyz").await?;
            ensure!(status == 200, "it says {body}");
            Ok(None)
        });
        match exit.await {
            Ok(None) => Ok(self),
            Ok(Some(status)) => bail!("the controller ended with {status}:\n{}", self.log()),
            Err(error) => bail!("{error:#}\n{}", self.log()),
        }
    }

    /// Its process id, while it runs.
    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Where one of its listeners is reached from this process.
    pub async fn reach(&self, listener: Listener) -> Result<SocketAddr> {
        self.testbed.sandbox.forward(self.address(listener)?.port()).await
    }

    /// The status code and body of a path on one of its listeners.
    pub async fn get(&self, listener: Listener, path: &str) -> Result<(u16, String)> {
        let address = self.reach(listener).await?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
        let response = client.get(format!("http://{address}{path}")).send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    /// The sum of the samples of a metric whose labels include all of `labels`.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let (_, text) = self.get(Listener::Metrics, "/metrics").await?;
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")))
        };
        let samples = text.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| is_wanted(series));
        let values = samples.map(|(_, value)| value.parse()).collect::<Result<Vec<f64>, _>>()?;
        ensure!(!values.is_empty(), "no sample of {name} has {labels:?} in:\n{text}");
        Ok(values.iter().sum())
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let id = self.id().context("the controller has ended")?;
        Ok(kill(Pid::from_raw(id.try_into()?), signal)?)
    }

    /// Waits until it ends.
    pub async fn ended(&mut self) -> Result<ExitStatus> {
        Ok(timeout(PATIENCE, self.process.wait()).await.context("the controller did not end")??)
    }

    /// Ends it with SIGTERM, after which it must exit with 0.
    pub async fn stop(mut self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        let status = self.ended().await?;
        ensure!(status.success(), "after SIGTERM the controller ended with {status}:\n{}", self.log());
        Ok(())
    }

    /// Ends it with SIGKILL. It is an error if it had ended by itself.
    pub async fn kill(mut self) -> Result<()> {
        if let Some(status) = self.process.try_wait()? {
            bail!("the controller had ended with {status}:\n{}", self.log());
        }
        Ok(self.process.kill().await?)
    }

    /// Reads the address from the log, in either of its formats.
    fn address(&self, listener: Listener) -> Result<SocketAddr> {
        let name = match listener {
            Listener::Health => "health",
            Listener::Metrics => "metrics",
            Listener::Http => "http",
            Listener::Shell => "shell",
        };
        let log = self.log();
        let words = |line| str::split(line, [' ', '"', '=']);
        let line = log.lines().find(|line| line.contains("listening") && words(line).any(|word| word == name));
        let address = line.and_then(|line| words(line).find_map(|word| word.parse().ok()));
        address.with_context(|| format!("the controller has not logged its {name} listener"))
    }
}
