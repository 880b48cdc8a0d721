//! OpenSSH's sshd on loopback. It is started for each connection, as inetd would, so connections can be counted.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::lab::eventually;

/// Run by root, sshd needs a folder under /run, which must not be made on the host.
const AS_ROOT: &str = r#"mount -t tmpfs -o mode=755 tmpfs /run && mkdir -m 755 /run/sshd && exec "$0" "$@""#;

pub struct Sshd {
    pub address: SocketAddr,
    accepted: Arc<AtomicUsize>,
    open: Arc<AtomicUsize>,
    _listener: AbortOnDropHandle<()>,
    folder: TempDir,
}

impl Sshd {
    pub async fn start() -> Self {
        Self::with(&["-t", "ed25519"], "").await
    }

    /// `key` is what `ssh-keygen` makes the user's key from, and `settings` are more lines for sshd.
    pub async fn with(key: &[&str], settings: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("roadstead-sshd-").tempdir().unwrap();
        let (home, config) = (folder.path().display(), folder.path().join("config"));
        generate(&folder.path().join("user"), key).await;
        generate(&folder.path().join("ed25519"), &["-t", "ed25519"]).await;
        generate(&folder.path().join("ecdsa"), &["-t", "ecdsa"]).await;
        let text = format!(
            "HostKey {home}/ed25519\nHostKey {home}/ecdsa\nAuthorizedKeysFile {home}/user.pub\nStrictModes no\n\
             UsePAM no\nPrintMotd no\nPrintLastLog no\nSetEnv HOME={home} LC_ALL=C.UTF-8 HISTFILE=/dev/null\n{settings}\n"
        );
        fs::write(&config, text).unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (accepted, open) = <(Arc<AtomicUsize>, Arc<AtomicUsize>)>::default();
        let task = tokio::spawn(listen(listener, config, accepted.clone(), open.clone()));
        Self { address, accepted, open, _listener: AbortOnDropHandle::new(task), folder }
    }

    /// The one that runs the tests.
    pub fn account() -> String {
        String::from_utf8(std::process::Command::new("id").arg("-un").output().unwrap().stdout).unwrap().trim().into()
    }

    pub fn private_key(&self) -> String {
        self.read("user")
    }

    /// A file in what its shells call `$HOME`.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    /// Shows another Ed25519 key from the next connection on.
    pub async fn change_host_key(&self) {
        fs::remove_file(self.folder.path().join("ed25519")).unwrap();
        generate(&self.folder.path().join("ed25519"), &["-t", "ed25519"]).await;
    }

    pub fn accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }

    pub async fn has_no_connections(&self) {
        eventually("the connections are closed", async || self.open.load(SeqCst) == 0).await;
    }
}

async fn listen(listener: TcpListener, config: PathBuf, accepted: Arc<AtomicUsize>, open: Arc<AtomicUsize>) {
    let mut children = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let stream = OwnedFd::from(stream.into_std().unwrap());
        let is_root = fs::metadata(&config).unwrap().uid() == 0;
        let mut command = Command::new("env");
        command.args(if is_root { &["unshare", "--mount", "sh", "-c", AS_ROOT][..] } else { &[] });
        command.args(["/usr/sbin/sshd", "-iqf"]).arg(&config).stdin(stream.try_clone().unwrap()).stdout(stream);
        let (mut child, open) = (command.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap(), open.clone());
        accepted.fetch_add(1, SeqCst);
        open.fetch_add(1, SeqCst);
        children.spawn(async move {
            child.wait().await.unwrap();
            open.fetch_sub(1, SeqCst);
        });
    }
}

async fn generate(path: &Path, options: &[&str]) {
    assert!(
        Command::new("ssh-keygen")
            .args(["-q", "-N", ""])
            .args(options)
            .arg("-f")
            .arg(path)
            .status()
            .await
            .unwrap()
            .success()
    );
}

/// Waits until a process of this machine has ended.
pub async fn has_ended(id: &str) {
    let stat = format!("/proc/{}/stat", id.trim().parse::<u32>().unwrap());
    eventually("the process ends", async || !fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "))).await;
}
