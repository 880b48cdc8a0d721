//! Starts the supervisor and waits until its clusters are ready.
//!
//! The supervisor reads its [`Options`] from standard input and reports on standard output. It stops when that input
//! closes, which the kernel sees to if the owner dies, unless it was first told to [`DETACH`].

use std::{
    env,
    fs::File,
    io::Write,
    os::unix::process::CommandExt,
    path,
    process::{Child, Command, Stdio},
    thread,
};

use anyhow::{Context, Error, Result, ensure};
use tokio::{io::BufReader, process::ChildStdout};

use crate::{
    Nodes, Options,
    containers::isolation,
    control::{self, Reply},
    files,
    folder::Folder,
};

/// The line after which the supervisor no longer minds its input closing.
pub(crate) const DETACH: &str = "detach";

/// A supervisor that ends when this is dropped. The drop waits until all of its processes are gone.
pub(crate) struct Supervisor(Option<Child>);

impl Supervisor {
    /// `options.nodes` has been decided, and `log` is the folder's lock.
    pub async fn start(options: &Options, folder: &Folder, log: File) -> Result<Self> {
        let program = path::absolute(&options.supervisor)?;
        ensure!(program.is_file(), "there is no `roadstead` binary at `{}`", program.display());
        let isolated = options.nodes == Some(Nodes::Containers);
        let mut command = if isolated { isolation::command(&program) } else { Command::new(&program) };
        command.args(["sandbox", "supervise"]).current_dir("/").process_group(0);
        // In a user namespace the supervisor is root, and would otherwise look for the cache in root's home.
        command.envs(env::home_dir().map(|home| ("HOME", home)));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn();
        let mut child = child.with_context(|| format!("cannot start `{}`", program.display()))?;
        // The command has a copy of the lock, which must end with the supervisor.
        drop(command);

        let admitted = if isolated { isolation::admit(&mut child) } else { Ok(()) };
        let output = child.stdout.take();
        let mut supervisor = Self(Some(child));
        admitted?;
        supervisor.tell(&serde_json::to_string(options)?)?;
        let mut output = BufReader::new(ChildStdout::from_std(output.context("the supervisor has no output")?)?);
        let reply: Option<Reply<()>> = control::receive(&mut output).await?;
        let log = folder.log();
        reply
            .with_context(|| format!("the sandbox was stopped before it was ready{}", files::tail(&log)))?
            .map_err(Error::msg)?;
        Ok(supervisor)
    }

    /// Lets the supervisor outlive this process.
    pub fn detach(mut self) -> Result<()> {
        self.tell(DETACH)?;
        if let Some(mut child) = self.0.take() {
            // Otherwise it would stay a zombie after `down`, for as long as this process lives.
            thread::spawn(move || child.wait());
        }
        Ok(())
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.0.as_mut().and_then(|child| child.stdin.as_mut()).context("the supervisor has no input")?;
        writeln!(input, "{line}").context("the supervisor has stopped")
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            // Waiting closes the child's input first.
            let _ = child.wait();
        }
    }
}
