//! Finds out, before anything starts, whether this machine can run containers, and if not, how to mend that.

use std::{env, path::PathBuf, process::Stdio};

use anyhow::{Result, ensure};
use nix::unistd::geteuid;

use super::{image, isolation};
use crate::service;

/// Programs of the system, each with the Debian package that has it.
const PROGRAMS: [(&str, &str); 7] = [
    ("containerd", "containerd"),
    ("runc", "runc"),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("unshare", "util-linux"),
    ("mount", "mount"),
    ("busybox", "busybox-static"),
];

/// Uses each feature of the kernel that a node needs and that a machine may withhold.
const TRIAL: &str = "mount -t tmpfs trial /run && ip link add bridge0 type bridge && \
                     ip link add near type veth peer name far && iptables -t nat -N TRIAL";

/// Fails, saying why and what to do, if containers cannot run here.
pub(crate) fn check() -> Result<()> {
    let for_users = (!geteuid().is_root()).then_some(("newuidmap", "uidmap"));
    let missing = PROGRAMS.into_iter().chain(for_users).filter(|(program, _)| find(program).is_none());
    let (programs, packages): (Vec<_>, Vec<_>) = missing.unzip();
    ensure!(
        programs.is_empty(),
        "these programs are missing: {}; on Debian, run `sudo apt-get install {}`",
        programs.join(", "),
        packages.join(" ")
    );
    image::busybox()?;

    let mut command = isolation::command("unshare");
    command.args(["--net", "sh", "-c", TRIAL]);
    let mut trial = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let admitted = isolation::admit(&mut trial);
    let outcome = trial.wait_with_output()?;
    admitted?;
    ensure!(
        outcome.status.success(),
        "a trial in a user namespace failed ({}); a container or a security module such as AppArmor may forbid \
         its mounts, or the kernel may lack `bridge`, `veth` or `nf_tables`",
        String::from_utf8_lossy(&outcome.stderr).trim()
    );
    Ok(())
}

/// Looks for a program of the system.
pub(super) fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&service::system_path()).map(|folder| folder.join(program)).find(|path| path.is_file())
}
