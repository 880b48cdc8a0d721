//! A sandbox's folder: what is in it, who holds it, and how it is cleared.
//!
//! The supervisor's log is also the lock. The supervisor and the processes around it have it as their standard error,
//! so it is free exactly when they are all gone. Only entries that a sandbox makes are ever removed.

use std::{
    fs::{self, File, OpenOptions, Permissions, TryLockError},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::{UnixListener, UnixStream},
    time::{Instant, sleep},
};

use crate::files;

const LOG: &str = "supervisor.log";
const SOCKET: &str = "control.sock";
const LIFELINE: &str = "lifeline";
const KUBECONFIG: &str = "kubeconfig";
const CLUSTERS: &str = "clusters";
const USERS: &str = "users";

/// The folder of the user's sandbox, when none is named.
pub fn default_dir() -> Result<PathBuf> {
    Ok(files::user_folder("XDG_STATE_HOME", ".local/state")?.join("sandbox"))
}

pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn new(dir: &Path) -> Result<Self> {
        path::absolute(dir).map(Self).with_context(|| format!("`{}` cannot be a folder", dir.display()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn log(&self) -> PathBuf {
        self.0.join(LOG)
    }

    pub fn lifeline(&self) -> PathBuf {
        self.0.join(LIFELINE)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join(KUBECONFIG)
    }

    pub fn users(&self) -> PathBuf {
        self.0.join(USERS)
    }

    pub fn cluster(&self, name: &str) -> PathBuf {
        self.0.join(CLUSTERS).join(name)
    }

    /// Takes the folder for a new sandbox, clearing what an earlier one left. Returns the locked log.
    pub async fn claim(&self) -> Result<File> {
        let shown = self.0.display();
        let taken = || format!("a sandbox is already running in `{shown}`; stop it with `roadstead sandbox down`");
        ensure!(self.connect().await.is_err(), taken());
        files::create_folder(&self.0)?;
        ensure!(
            self.log().exists() || fs::read_dir(&self.0)?.next().is_none(),
            "`{shown}` holds files that are not a sandbox's; name an empty folder with `--dir`"
        );
        fs::set_permissions(&self.0, Permissions::from_mode(0o700))
            .with_context(|| format!("cannot make `{shown}` private; name a folder of your own with `--dir`"))?;
        // A sandbox that was killed a moment ago may still be on its way out.
        let log = self.lock(Duration::from_secs(10)).await?.with_context(taken)?;
        self.clear()?;
        log.set_len(0)?;
        Ok(log)
    }

    /// The locked log, or `None` if a sandbox still holds it after `patience`.
    pub async fn lock(&self, patience: Duration) -> Result<Option<File>> {
        let path = self.log();
        let log = OpenOptions::new().create(true).append(true).open(&path);
        let log = log.with_context(|| format!("cannot open `{}`", path.display()))?;
        let deadline = Instant::now() + patience;
        loop {
            match log.try_lock() {
                Ok(()) => return Ok(Some(log)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the sandbox's folder"),
            }
        }
    }

    /// Removes everything of a sandbox but the log. The caller holds the lock.
    pub fn clear(&self) -> Result<()> {
        [SOCKET, LIFELINE, KUBECONFIG, USERS, CLUSTERS].iter().try_for_each(|entry| files::remove(&self.0.join(entry)))
    }

    /// Removes the folder, unless the user has put files of their own in it. The caller holds the lock.
    pub fn remove(&self) -> Result<()> {
        self.clear()?;
        files::remove(&self.log())?;
        let _ = fs::remove_dir(&self.0);
        Ok(())
    }

    pub fn listen(&self) -> Result<UnixListener> {
        let folder = File::open(&self.0)?;
        UnixListener::bind(short_socket_path(&folder)).context("cannot open the control socket")
    }

    pub async fn connect(&self) -> Result<UnixStream> {
        let connect = async {
            let folder = File::open(&self.0)?;
            UnixStream::connect(short_socket_path(&folder)).await
        };
        connect.await.ok().with_context(|| {
            format!("no sandbox is running in `{}`; start one with `roadstead sandbox up`", self.0.display())
        })
    }
}

/// A socket's path holds 107 bytes at most, so it is named through the open folder.
fn short_socket_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_of_other_files_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        let theirs = files::write(dir.path().join(KUBECONFIG), "production").unwrap();
        let error = Folder::new(dir.path()).unwrap().claim().await.unwrap_err();
        assert!(error.to_string().contains("not a sandbox's"), "{error}");
        assert_eq!(files::read(&theirs).unwrap(), "production");
    }

    #[tokio::test(start_paused = true)]
    async fn a_folder_has_one_holder_and_the_next_clears_only_what_a_sandbox_left() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::new(&dir.path().join("long".repeat(40))).unwrap();
        let held = folder.claim().await.unwrap();
        drop(folder.listen().unwrap());
        let stale = files::write(folder.cluster("hub").join("etcd.log"), "").unwrap();
        let notes = files::write(folder.path().join("notes.txt"), "").unwrap();
        assert!(folder.claim().await.unwrap_err().to_string().contains("already running"));

        drop(held);
        // Another test's child may share the lock between its fork and exec, so this wait must be a real one.
        tokio::time::resume();
        let _held = folder.claim().await.unwrap();
        assert!(!stale.exists());
        folder.remove().unwrap();
        assert!(notes.exists());
    }
}
