//! Running the `roadstead` command as a user would.

use std::{env, path::PathBuf, process::Stdio};

use anyhow::{Context as _, Result, ensure};
use tokio::{process::Command, time::timeout};

use crate::{Cluster, Object, PATIENCE};

/// The `roadstead` binary of the same build as the running test or benchmark, unless `ROADSTEAD_BINARY` names another.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = env::var_os("ROADSTEAD_BINARY") {
        return Ok(path.into());
    }
    let executable = env::current_exe()?;
    let mut candidates = executable.ancestors().skip(1).take(2).map(|folder| folder.join("roadstead"));
    candidates.find(|path| path.is_file()).context("`roadstead` is not built; run `cargo build -p roadstead` first")
}

/// What a command printed, and how it ended.
#[derive(Debug)]
pub struct Output {
    /// The exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Cluster {
    /// Runs `roadstead` with this client's kubeconfig and no other.
    pub async fn try_roadstead(&self, arguments: &[&str]) -> Result<Output> {
        let mut command = Command::new(binary()?);
        command.args(arguments).env("KUBECONFIG", &self.kubeconfig).stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(PATIENCE, command.output()).await;
        let output = output.with_context(|| format!("`roadstead {}` did not end", arguments.join(" ")))??;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub async fn roadstead(&self, arguments: &[&str]) -> Result<String> {
        let output = self.try_roadstead(arguments).await?;
        ensure!(output.code == Some(0), "`roadstead {}` failed: {}", arguments.join(" "), output.stderr);
        Ok(output.stdout)
    }

    /// Runs a command with `-o json`, and returns what it printed.
    pub async fn roadstead_json(&self, arguments: &[&str]) -> Result<Object> {
        let text = self.roadstead(&[arguments, &["-o", "json"]].concat()).await?;
        serde_json::from_str(&text).with_context(|| format!("not JSON: {text}"))
    }

    /// Runs a command that must fail as it does on bad input, and returns its standard error.
    pub async fn roadstead_error(&self, arguments: &[&str]) -> Result<String> {
        let output = self.try_roadstead(arguments).await?;
        ensure!(output.code == Some(1), "`roadstead {}` should exit with 1: {output:?}", arguments.join(" "));
        Ok(output.stderr)
    }
}
