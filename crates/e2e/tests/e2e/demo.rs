//! `roadstead demo`, which brings up a fleet of its own.

use std::{path::Path, process::Stdio};

use anyhow::{Context as _, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use roadstead_e2e::{binary, skip};
use tempfile::tempdir;
use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    process::Command,
};

#[tokio::test]
async fn the_demo_runs_its_examples_across_the_fleet_and_leaves_nothing() -> Result<()> {
    let folder = tempdir()?;
    let output = demo(folder.path())?.arg("--exit").output().await?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "it ended with {}:\n{stdout}\n{stderr}", output.status);

    let mut expected = vec!["job/sweep-1 is waiting", "job/words is done on member-", "All 6 jobs succeeded"];
    expected.extend([" succeeded in ", "All 10 machines were ready", "gave way", "has the machine"]);
    expected.extend(["/console/#link=", "as organiser in labs"]);
    if stderr.contains("using simulated nodes") {
        skip("containers cannot run on this machine, so their output is not checked");
    } else {
        expected.extend(["the commonest word is ships", "168 primes from 1 to 1000", "pi is about 3.14"]);
        expected.extend(["hello from member-", "6 x 7 = 42"]);
    }
    for text in expected {
        ensure!(stdout.contains(text), "`{text}` is missing from:\n{stdout}");
    }
    ensure!(!stdout.contains('\u{1b}'), "a pipe got a terminal's styles");
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_demo_keeps_its_folder_to_itself_and_does_not_pass_if_interrupted() -> Result<()> {
    let folder = tempdir()?;
    let mut first = demo(folder.path())?.arg("--exit").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines();
    while !lines.next_line().await?.context("the demo ended early")?.contains("It logs to") {}

    let second = demo(folder.path())?.output().await?;
    assert_eq!(second.status.code(), Some(1));
    assert!(String::from_utf8(second.stderr)?.contains("a sandbox is already running"));

    kill(Pid::from_raw(first.id().context("the demo has ended")?.try_into()?), Signal::SIGINT)?;
    assert_eq!(first.wait().await?.code(), Some(1));
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}

/// The command, run outside the repository.
fn demo(folder: &Path) -> Result<Command> {
    let mut command = Command::new(binary()?);
    command.args(["demo", "--dir", "sandbox"]).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}
