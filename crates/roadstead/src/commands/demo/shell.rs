//! Runs `roadstead` and stock kubectl as the sandbox's administrator would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use roadstead_sandbox::{HUB, Sandbox};
use tokio::io::AsyncWriteExt as _;
use tokio::process::Command;

use super::{examples, screen};

/// Runs command lines in a folder that holds the examples, and that goes when the sandbox does.
pub struct Shell<'a> {
    pub sandbox: &'a Sandbox,
    /// This program.
    pub roadstead: &'a Path,
    pub folder: PathBuf,
}

impl<'a> Shell<'a> {
    pub fn new(sandbox: &'a Sandbox, roadstead: &'a Path) -> Result<Self> {
        // The sandbox clears the folder of its users' kubeconfigs however it ends.
        let folder = sandbox.cluster_kubeconfig(HUB)?.with_file_name("demo");
        for example in examples::all() {
            let path = folder.join(example.path);
            let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, example.text));
            written.with_context(|| format!("cannot write `{}` in `{}`", example.path, folder.display()))?;
        }
        Ok(Self { sandbox, roadstead, folder })
    }

    /// Shows a line, runs it, and shows and returns its output.
    pub async fn show(&self, line: &str) -> Result<String> {
        let output = self.show_command(line).await?;
        screen::text(&output)?;
        Ok(output)
    }

    /// Shows a line and runs it. Its output is only returned.
    pub async fn show_command(&self, line: &str) -> Result<String> {
        screen::command(line)?;
        self.run(line).await
    }

    /// Runs a line, and returns its output. Spaces part its words, and ` | ` the commands of a pipeline.
    pub async fn run(&self, line: &str) -> Result<String> {
        let mut piped = Vec::new();
        for command in line.split(" | ") {
            piped = self.run_one(command, piped).await.with_context(|| format!("`{command}` failed"))?;
        }
        Ok(String::from_utf8_lossy(&piped).into_owned())
    }

    /// Runs one command with this input, and returns its output.
    pub async fn run_one(&self, line: &str, input: Vec<u8>) -> Result<Vec<u8>> {
        let mut words = line.split(' ');
        let mut command = match words.next() {
            Some("kubectl") => Command::from(self.sandbox.kubectl()),
            _ => Command::new(self.roadstead),
        };
        command.args(words).env("KUBECONFIG", self.sandbox.kubeconfig()).current_dir(&self.folder);
        // In a group of its own, so that Ctrl-C reaches only the demo and does not look like a failure.
        command.process_group(0).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut stdin = child.stdin.take().context("it has no input")?;
        let (fed, output) = tokio::join!(async move { stdin.write_all(&input).await }, child.wait_with_output());
        let output = output?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
        fed?;
        Ok(output.stdout)
    }
}
