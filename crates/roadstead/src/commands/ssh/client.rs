//! The user's own ssh, run twice: to the jump host with settings that are all ours, and to the node with all of theirs.

use std::os::unix::fs::{OpenOptionsExt as _, PermissionsExt as _};
use std::os::unix::process::ExitStatusExt as _;
use std::str::FromStr;
use std::{fs, io};

use anyhow::Context as _;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use roadstead_api::bastion::USER;
use roadstead_bastion::rules::key::KeyPair;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind};

use super::access::Entrance;
use crate::error::UserError;

/// What the jump host is called in our configuration and list of known hosts.
const ALIAS: &str = "roadstead-jump-host";

/// `[USER@]NODE`.
#[derive(Clone)]
pub struct Destination {
    user: Option<String>,
    pub node: String,
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (user, node) = text.rsplit_once('@').map_or((None, text), |(user, node)| (Some(user.to_owned()), node));
        let node = node.strip_prefix("node/").unwrap_or(node).trim_matches(['[', ']']);
        let is_valid = is_host(node) && user.as_ref().is_none_or(|user| !user.is_empty());
        is_valid
            .then(|| Self { user, node: node.to_owned() })
            .ok_or("give a node's name or address, perhaps after `USER@`")
    }
}

/// Whether `text` is a name or an address, and so means nothing to a shell or to ssh.
pub fn is_host(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte));
    is_plain && (1..=253).contains(&text.len()) && !text.starts_with('-')
}

/// The key, the pinned host key and the configuration for the first hop, in a private folder that goes with this value.
pub struct Hop(TempDir);

impl Hop {
    pub fn prepare(Entrance { host, port, host_key }: &Entrance, key: &KeyPair) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("roadstead-ssh-").permissions(private).tempdir()?;
        let path = folder.path().to_string_lossy().replace('%', "%%").replace('\\', r"\\").replace('"', "\\\"");
        let config = format!(
            "HostName {host}\nPort {port}\nUser {USER}\n\
             IdentityFile \"{path}/key\"\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
             HostKeyAlias {ALIAS}\nUserKnownHostsFile \"{path}/known_hosts\"\nGlobalKnownHostsFile /dev/null\n\
             StrictHostKeyChecking yes\nCheckHostIP no\nServerAliveInterval 30\n"
        );
        let known_hosts = format!("{ALIAS} {}\n", host_key.text());
        for (name, content) in [("key", &key.private), ("known_hosts", &known_hosts), ("config", &config)] {
            let mut file =
                fs::File::options().write(true).create_new(true).mode(0o600).open(folder.path().join(name))?;
            io::Write::write_all(&mut file, content.as_bytes())?;
        }
        Ok(Self(folder))
    }

    /// Joins standard input and output to the node's port.
    pub fn stdio(&self, destination: &Destination, port: u16) -> Command {
        let mut command = Command::new("ssh");
        command.args(self.arguments(destination, port));
        command
    }

    /// Logs in to the node.
    pub fn login(&self, destination: &Destination, port: u16, arguments: &[String]) -> Command {
        let quoted = |word: String| format!("'{}'", word.replace('\'', r"'\''").replace('%', "%%"));
        let proxy = format!("ProxyCommand=ssh {}", self.arguments(destination, port).map(quoted).join(" "));
        let mut command = Command::new("ssh");
        // A shared connection would outlive the Bastion, or bypass it.
        command.args(["-o", &proxy, "-o", "ControlPath=none", "-p", &port.to_string()]);
        command.args(destination.user.iter().flat_map(|user| ["-l", user])).arg(&destination.node).args(arguments);
        command
    }

    fn arguments(&self, Destination { node, .. }: &Destination, port: u16) -> [String; 5] {
        let config = self.0.path().join("config");
        ["-F", &config.to_string_lossy(), "-W", &format!("[{node}]:{port}"), ALIAS].map(str::to_owned)
    }
}

/// Runs ssh to its end, and returns its status as a shell would.
pub async fn run(mut command: Command, signals: &mut Signals) -> anyhow::Result<i32> {
    let mut child =
        command.spawn().context(UserError::new("cannot run `ssh`").with_hint("install OpenSSH's client"))?;
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status.context("cannot wait for `ssh`")?;
                return Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
            }
            // Unlike SIGKILL, this lets ssh restore the terminal.
            _ = signals.next() => {
                let _ = child.id().map(|id| kill(Pid::from_raw(id as i32), Signal::SIGTERM));
            }
        }
    }
}

/// The signals that ask us to stop. ssh sends SIGHUP to its ProxyCommand as it leaves.
pub struct Signals(Vec<(SignalKind, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let kinds = [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::terminate()];
        kinds.into_iter().map(|kind| Ok((kind, unix::signal(kind)?))).collect::<io::Result<_>>().map(Self)
    }

    /// Waits for one, and returns the status with which a shell reports death by it.
    pub async fn next(&mut self) -> i32 {
        let arrivals = self.0.iter_mut().map(|(kind, signal)| {
            Box::pin(async move {
                signal.recv().await;
                128 + kind.as_raw_value()
            })
        });
        futures::future::select_all(arrivals).await.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_cannot_be_taken_for_an_option_or_a_command() {
        for (text, expected) in [
            ("gpu-1", Some((None, "gpu-1"))),
            ("ada@lab@node/gpu-1.example", Some((Some("ada@lab"), "gpu-1.example"))),
            ("root@[2001:db8::1]", Some((Some("root"), "2001:db8::1"))),
            ("@gpu-1", None),
            ("root@", None),
            ("root@-F", None),
            ("gpu-1;id", None),
        ] {
            let parsed = text.parse::<Destination>().ok();
            assert_eq!(parsed.as_ref().map(|it| (it.user.as_deref(), it.node.as_str())), expected, "{text}");
        }
    }
}
