//! Long-running child processes. A service dies when it is dropped, and when this process dies by any means.

use std::{
    env,
    fs::File,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock, Mutex, PoisonError, mpsc},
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
    started: Vec<Service>,
}

struct Service {
    name: &'static str,
    /// Kept to start it again, and shared with the thread that spawns it.
    command: Arc<Mutex<Command>>,
    /// `None` while it is stopped on purpose.
    child: Option<Child>,
}

impl Services {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), started: Vec::new() }
    }

    /// Starts `command` in the folder, with its output in `NAME.log`.
    pub fn start(&mut self, name: &'static str, mut command: Command) -> Result<()> {
        let log = File::create(self.log(name))?;
        command.current_dir(&self.folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Its own group keeps a terminal's Ctrl-C for the owner, which then stops everything in order.
        command.process_group(0);
        die_with_parent(&mut command);
        self.started.push(Service { name, command: Arc::new(Mutex::new(command)), child: None });
        self.resume(&[name])
    }

    /// Kills those of the named services that run, and waits until they are gone.
    pub fn stop(&mut self, names: &[&str]) {
        let named = self.started.iter_mut().filter(|service| names.contains(&service.name));
        end(named.filter_map(|service| service.child.take()).collect());
    }

    /// Starts those of the named services that are stopped, with the same commands and logs.
    pub fn resume(&mut self, names: &[&str]) -> Result<()> {
        for Service { name, command, child } in &mut self.started {
            if names.contains(&*name) && child.is_none() {
                let spawned = spawn_from_lasting_thread(command.clone());
                *child = Some(spawned.with_context(|| format!("cannot start `{name}`"))?);
            }
        }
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
            self.check_running()?;
            if Instant::now() > deadline {
                let logs = self.folder.display();
                return Err(obstacle.context(format!("gave up waiting for {what}; the logs are in `{logs}`")));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Fails if a service has exited, or was stopped and not resumed.
    pub fn check(&mut self) -> Result<()> {
        self.check_running()?;
        match self.started.iter().find(|service| service.child.is_none()) {
            Some(Service { name, .. }) => bail!("`{name}` was stopped for a restart that did not finish"),
            None => Ok(()),
        }
    }

    fn check_running(&mut self) -> Result<()> {
        let exit = |service: &mut Service| Some((service.name, service.child.as_mut()?.try_wait().ok()??));
        let exited = self.started.iter_mut().find_map(exit);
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
        end(self.started.drain(..).filter_map(|service| service.child).collect());
    }
}

/// Kills the last first, since it depends on those before it.
fn end(mut children: Vec<Child>) {
    for child in children.iter_mut().rev() {
        let _ = child.kill();
    }
    for child in &mut children {
        let _ = child.wait();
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

/// Has the child killed when the thread that spawns it ends.
#[expect(unsafe_code, reason = "the request must be made in the child")]
pub(crate) fn die_with_parent(command: &mut Command) {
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
fn spawn_from_lasting_thread(command: Arc<Mutex<Command>>) -> Result<Child> {
    type Request = (Arc<Mutex<Command>>, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(move || {
            for (command, reply) in requests {
                let _ = reply.send(command.lock().unwrap_or_else(PoisonError::into_inner).spawn());
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).ok().context("the spawning thread has ended")?;
    Ok(child.recv()??)
}
