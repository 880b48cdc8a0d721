//! The `roadstead` process under test, and what it costs by the kernel's account.

use std::{fs, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use nix::unistd::{SysconfVar, sysconf};
use tempfile::NamedTempFile;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use crate::stage::Stage;

/// A controller has nothing left to do when, for this long, it writes nothing and all but idles.
const QUIET_SPELL: Duration = Duration::from_secs(2);
const QUIET_CPU_SECONDS: f64 = 0.05;

/// A build of `roadstead`, and how to run it.
pub struct Program {
    pub path: PathBuf,
    /// The value of `--webhooks`.
    pub webhooks: String,
    /// How many reservations it has confirmed before a run.
    pub reservations: u32,
}

impl Program {
    /// What it prints when given one argument.
    pub async fn output(&self, argument: &str) -> Result<String> {
        let output = Command::new(&self.path).arg(argument).output().await;
        let output = output.with_context(|| format!("cannot run `{}`", self.path.display()))?;
        ensure!(output.status.success(), "`roadstead {argument}` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Starts the queue on `stage`, without waiting for it.
    pub fn start(&self, stage: &Stage) -> Result<Controller> {
        let log = NamedTempFile::new()?;
        let mut command = Command::new(&self.path);
        command.args(["run", "--components", "queue", "--webhooks", &self.webhooks]);
        for listener in ["HEALTH", "METRICS", "WEBHOOK", "KUBELET", "SSH"] {
            command.env(format!("ROADSTEAD_{listener}_LISTEN"), "127.0.0.1:0");
        }
        command.env("KUBECONFIG", &stage.hub.kubeconfig).stdin(Stdio::null()).stderr(log.as_file().try_clone()?);
        let process = command.stdout(log.as_file().try_clone()?).kill_on_drop(true).spawn()?;
        Ok(Controller { id: process.id().context("the controller ended at once")?, process, log })
    }
}

/// A running controller. It is killed when dropped.
pub struct Controller {
    process: Child,
    id: u32,
    log: NamedTempFile,
}

impl Controller {
    /// Does `work`, unless the controller ends first.
    pub async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            status = self.process.wait() => {
                bail!("the controller ended with {}:\n{}", status?, fs::read_to_string(&self.log)?)
            }
        }
    }

    /// Waits until it has done all that it put off, such as Events and conditions, so that those count too.
    pub async fn settle(&mut self, stage: &Stage) -> Result<()> {
        let (mut cpu, mut writes) = (self.cpu_seconds()?, stage.writes().await?);
        loop {
            self.during(async {
                sleep(QUIET_SPELL).await;
                Ok(())
            })
            .await?;
            let (cpu_before, writes_before) = (cpu, writes);
            (cpu, writes) = (self.cpu_seconds()?, stage.writes().await?);
            if cpu - cpu_before < QUIET_CPU_SECONDS && writes <= writes_before {
                return Ok(());
            }
        }
    }

    /// User and system time, since it started.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id))?;
        // `utime` and `stime` are fields 14 and 15. The second, the name in brackets, may hold spaces.
        let (_, fields) = stat.rsplit_once(") ").context("the process has no name")?;
        let ticks = fields.split(' ').skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks / sysconf(SysconfVar::CLK_TCK)?.context("the clock has no tick")? as f64)
    }

    /// The most resident memory that it has had.
    pub fn peak_mebibytes(&self) -> Result<f64> {
        mebibytes(&format!("/proc/{}/status", self.id), "VmHWM")
    }
}

/// The value in the first `name: value` line of a file in `/proc`.
pub fn proc_field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read `{path}`"))?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    found.map(|(_, value)| value.trim().to_owned()).with_context(|| format!("`{path}` has no `{name}`"))
}

/// Like [`proc_field`], for an amount of memory.
pub fn mebibytes(path: &str, name: &str) -> Result<f64> {
    Ok(proc_field(path, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}
