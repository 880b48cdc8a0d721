//! Long-running child processes. A service dies when it is dropped, and when this process dies by any means.

use std::{
    env,
    fs::File,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{LazyLock, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::{prctl, signal::Signal},
    unistd::{getpid, getppid},
};
use tokio::time::{Instant, sleep, timeout};

use crate::files;

/// Generous, since several control planes may be starting on a small, busy machine.
const START_DEADLINE: Duration = Duration::from_secs(180);

/// The services of one control plane or node. They log to files in one folder.
pub(crate) struct Services {
    folder: PathBuf,
    running: Vec<(&'static str, Child)>,
}

impl Services {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), running: Vec::new() }
    }

    /// Starts `command` in the folder, with its output in `NAME.log`.
    pub fn start(&mut self, name: &'static str, mut command: Command) -> Result<()> {
        let log = File::create(self.log(name))?;
        command.current_dir(&self.folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Its own group keeps a terminal's Ctrl-C for the owner, which then stops everything in order.
        command.process_group(0);
        die_with_parent(&mut command);
        let child = spawn_from_lasting_thread(command).with_context(|| format!("cannot start `{name}`"))?;
        self.running.push((name, child));
        Ok(())
    }

    /// Waits until `probe` succeeds. Fails at once, quoting its log, if a service has exited.
    pub async fn wait_for<F: Future<Output = Result<()>>>(&mut self, what: &str, probe: impl Fn() -> F) -> Result<()> {
        let deadline = Instant::now() + START_DEADLINE;
        loop {
            let obstacle = match timeout(Duration::from_secs(10), probe()).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error,
                Err(elapsed) => elapsed.into(),
            };
            self.check()?;
            if Instant::now() > deadline {
                let logs = self.folder.display();
                return Err(obstacle.context(format!("gave up waiting for {what}; the logs are in `{logs}`")));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Fails if a service has exited.
    pub fn check(&mut self) -> Result<()> {
        let exited = self.running.iter_mut().find_map(|(name, child)| Some((*name, child.try_wait().ok()??)));
        if let Some((name, status)) = exited {
            let log = self.log(name);
            bail!("`{name}` stopped ({status}); `{}` ends:{}", log.display(), files::tail(&log));
        }
        Ok(())
    }

    fn log(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.log"))
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        // Nothing of a sandbox is kept, so there is nothing for a gentler stop to save.
        for (_, child) in self.running.iter_mut().rev() {
            let _ = child.kill();
        }
        for (_, child) in &mut self.running {
            let _ = child.wait();
        }
    }
}

/// A command that sees none of the user's environment, whose proxies and `ETCD_*` settings would mislead it.
/// Only the settings of Go's garbage collector pass.
pub(crate) fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", system_path());
    command.envs(env::vars_os().filter(|(name, _)| name == "GOGC" || name == "GOMEMLIMIT"));
    command
}

/// `PATH` with the folders that Debian leaves out for ordinary users.
pub(crate) fn system_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".to_owned()))
}

#[expect(unsafe_code, reason = "the request must be made in the child")]
fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // A parent that died before the request sends no signal.
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
        });
    }
}

/// The parent-death signal is sent when the spawning *thread* ends, so services are spawned from one that never does.
fn spawn_from_lasting_thread(command: Command) -> Result<Child> {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(move || {
            for (mut command, reply) in requests {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).ok().context("the spawning thread has ended")?;
    Ok(child.recv()??)
}
