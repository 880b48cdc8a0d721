//! The real binary: first with no cluster, then against an API server where no controller runs.

mod completions;
mod lab;
mod offline;
mod on_a_hub;
mod schedule;
mod simulate;

use std::process::Stdio;

use anyhow::{Context as _, Result};
use tokio::io::AsyncWriteExt as _;
use tokio::process::Command;

/// The binary with `arguments`, which are cut at spaces, and with no kubeconfig of the machine's.
fn roadstead(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_roadstead"));
    command.args(arguments.split_whitespace()).env_clear().env("KUBECONFIG", "/nonexistent").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// How a command ended.
#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

async fn run(command: &mut Command, input: &str) -> Result<Outcome> {
    let mut child = command.spawn()?;
    child.stdin.take().context("no stdin")?.write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    let status = output.status.code().context("killed by a signal")?;
    Ok(Outcome { status, stdout: String::from_utf8(output.stdout)?, stderr: String::from_utf8(output.stderr)? })
}

impl Outcome {
    /// What was printed, if the command succeeded.
    #[track_caller]
    fn success(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.stdout
    }

    /// The command blamed its input, for `cause`.
    #[track_caller]
    fn refusal(self, cause: &str) {
        assert!(self.status == 1 && self.stdout.is_empty() && self.stderr.contains(cause), "{cause}: {self:?}");
    }
}
