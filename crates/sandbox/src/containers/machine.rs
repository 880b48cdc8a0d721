//! A computer of the sandbox: a set of namespaces, held open by descriptors rather than by a process.
//!
//! Namespaces belong to threads, so whatever must happen inside one is done on a thread made for the purpose. No
//! thread of the runtime ever leaves the host's network.

use std::{
    fs::File,
    io,
    net::{self, Ipv4Addr, SocketAddr},
    os::{
        fd::{AsRawFd, RawFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{self, Command},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use tokio::net::TcpListener;

use crate::service;

pub(crate) struct Machine {
    pub address: Ipv4Addr,
    network: File,
    /// All of its namespaces, the network included.
    namespaces: Arc<[File]>,
}

impl Machine {
    /// A machine with a network of its own, which shares the supervisor's files.
    pub fn networked(address: Ipv4Addr) -> Result<Self> {
        Self::create(address, CloneFlags::CLONE_NEWNET, &["net"], || Ok(()))
    }

    /// A machine with its own mounts and host name too, which `prepare` sets up from inside.
    pub fn separate(address: Ipv4Addr, prepare: impl FnOnce() -> Result<()> + Send) -> Result<Self> {
        let flags =
            CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC;
        Self::create(address, flags, &["net", "uts", "ipc", "mnt"], prepare)
    }

    fn create(
        address: Ipv4Addr,
        flags: CloneFlags,
        kinds: &[&str],
        prepare: impl FnOnce() -> Result<()> + Send,
    ) -> Result<Self> {
        on_own_thread(|| {
            unshare(flags).context("cannot make namespaces for a machine")?;
            prepare()?;
            let open = |kind: &str| File::open(format!("/proc/thread-self/ns/{kind}"));
            let namespaces = kinds.iter().map(|kind| open(kind)).collect::<io::Result<_>>()?;
            Ok(Self { address, network: open("net")?, namespaces })
        })
    }

    /// A command that runs on this machine.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = service::command(program);
        enter(&mut command, self.namespaces.clone());
        command
    }

    /// Calls `work` in this machine's network. A socket that it makes stays there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.network, CloneFlags::CLONE_NEWNET)?;
            Ok(work()?)
        })
    }

    pub fn listen(&self, address: SocketAddr) -> Result<TcpListener> {
        let listener = self.within(|| net::TcpListener::bind(address))?;
        listener.set_nonblocking(true)?;
        Ok(TcpListener::from_std(listener)?)
    }

    pub fn network_descriptor(&self) -> RawFd {
        self.network.as_raw_fd()
    }

    /// A path by which other processes of the sandbox can name this machine's network.
    pub fn network_path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.network_descriptor())
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a thread inside a namespace panicked"))?
}

/// Makes `command` join `namespaces`, in order, just before it runs its program.
#[expect(unsafe_code, reason = "only a process with one thread may join a mount namespace")]
fn enter(command: &mut Command, namespaces: Arc<[File]>) {
    // SAFETY: the closure only makes system calls, on descriptors that it owns.
    unsafe {
        command.pre_exec(move || Ok(namespaces.iter().try_for_each(|file| setns(file, CloneFlags::empty()))?));
    }
}

/// Runs a short command to its end. If it fails, the error quotes it.
pub(super) fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
    let shown = Vec::from_iter(words).join(" ");
    let output = command.output().with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(output.status.success(), "`{shown}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
