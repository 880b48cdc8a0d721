//! What an administrator does to a control plane's etcd, with `etcdctl`.
//!
//! etcd listens on a socket in the control plane's folder, so every function takes that folder.

use std::{ffi::OsStr, fs, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::{Program, files, service};

/// A path relative to the folder, which etcd insists on spelling as a host and port.
pub(crate) const SOCKET: &str = "unix://etcd.sock:2379";

/// Where it would listen for other members, if it had any.
pub(crate) const PEER_SOCKET: &str = "unix://etcd.sock:2380";

/// etcd's data, relative to the folder.
pub(crate) const DATA: &str = "etcd";

/// Where a snapshot is unpacked before it takes the place of [`DATA`].
const RESTORED: &str = "etcd.restored";

/// Discards every revision before the present one.
pub(crate) async fn compact(folder: &Path) -> Result<()> {
    let status: Value = serde_json::from_slice(&etcdctl(folder, &["endpoint", "status", "--write-out=json"]).await?)?;
    let revision = status[0]["Status"]["header"]["revision"].as_u64().context("etcd does not say its revision")?;
    match etcdctl(folder, &["compaction", "--physical", &revision.to_string()]).await {
        // Nothing was written since the last time.
        Err(error) if error.to_string().contains("revision has been compacted") => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Writes a snapshot to `file`, a whole path.
pub(crate) async fn save(folder: &Path, file: &Path) -> Result<()> {
    let saved = etcdctl(folder, &[OsStr::new("snapshot"), OsStr::new("save"), file.as_os_str()]).await;
    saved.map(drop).with_context(|| format!("cannot save a snapshot to `{}`", file.display()))
}

/// Checks the snapshot in `file` and unpacks it beside the data. etcd may be running.
pub(crate) async fn unpack(folder: &Path, file: &Path) -> Result<()> {
    files::remove(&folder.join(RESTORED))?;
    let [snapshot, restore, flag, target] = ["snapshot", "restore", "--data-dir", RESTORED].map(OsStr::new);
    let unpacked = etcdctl(folder, &[snapshot, restore, flag, target, file.as_os_str()]).await;
    unpacked.map(drop).with_context(|| format!("cannot read `{}` as a snapshot of etcd", file.display()))
}

/// Puts what [`unpack`] made in the place of the data. etcd must have stopped.
pub(crate) fn replace_data(folder: &Path) -> Result<()> {
    // A killed etcd leaves its sockets behind, and the next would find them in use.
    for stale in [DATA, SOCKET, PEER_SOCKET] {
        files::remove(&folder.join(stale.trim_start_matches("unix://")))?;
    }
    fs::rename(folder.join(RESTORED), folder.join(DATA)).context("cannot move etcd's restored data into place")
}

async fn etcdctl(folder: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    let mut command = service::command(Program::Etcdctl.path()?);
    service::die_with_parent(&mut command);
    command.args([&format!("--endpoints={SOCKET}"), "--dial-timeout=30s", "--command-timeout=120s"]).args(arguments);
    command.current_dir(folder).stdin(Stdio::null());
    let output = Command::from(command).kill_on_drop(true).output().await.context("cannot run `etcdctl`")?;
    let log = String::from_utf8_lossy(&output.stderr);
    let cause = log.lines().find_map(|line| line.strip_prefix("Error: ")).unwrap_or(log.trim());
    ensure!(output.status.success(), "`etcdctl` failed: {cause:.400}");
    Ok(output.stdout)
}
