//! The outer namespaces, which hold a sandbox with containers: user, mount and process.
//!
//! When the first process of a process namespace ends, the kernel kills the rest, and the mounts and networks go with
//! them. That is the whole of the clean-up, so it cannot be skipped. The first process is a shell, which reaps orphans
//! and ends with the program that it runs.

use std::{
    ffi::OsStr,
    fs,
    io::{Read, Write},
    os::fd::RawFd,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Pid, User, getegid, geteuid};

use super::machine::run;
use crate::service;

/// Enough for every user that an image may name, up to `nobody`.
const IDS: u32 = 65_536;

/// Waits in the new user namespace until its users are mapped, since only a later exec gains root's powers there.
const SCRIPT: &str = r#"echo && read -r mapped &&
exec unshare --pid --fork --kill-child --mount-proc sh -c '"$@"; exit' roadstead-sandbox "$@""#;

/// A command that runs `program` isolated. Spawn it with piped input and output, then [`admit`] it.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("unshare");
    command.env("PATH", service::system_path());
    command.args(["--user", "sh", "-c", SCRIPT, "roadstead-sandbox"]).arg(program);
    command
}

/// Maps the users of a spawned [`command`], which lets it go on to its program.
pub(crate) fn admit(child: &mut Child) -> Result<()> {
    let output = child.stdout.as_mut().context("the isolated process has no output")?;
    ensure!(
        output.read_exact(&mut [0]).is_ok(),
        "this machine does not let you make user namespaces; see the `user.max_user_namespaces` and \
         `kernel.unprivileged_userns_clone` settings, or run as root"
    );
    map_ids(child.id(), "uid", geteuid().as_raw())?;
    map_ids(child.id(), "gid", getegid().as_raw())?;
    Ok(writeln!(child.stdin.as_mut().context("the isolated process has no input")?)?)
}

/// A command that becomes `program` in the supervisor's user namespace, and in the network that the supervisor's
/// descriptor `network` names. It keeps the host's files and process ids.
pub(crate) fn join(program: &OsStr, supervisor: Pid, network: RawFd) -> Command {
    let mut command = Command::new("nsenter");
    command.args([format!("--user=/proc/{supervisor}/ns/user"), format!("--net=/proc/{supervisor}/fd/{network}")]);
    command.args(["--preserve-credentials", "--"]).arg(program);
    command
}

/// Maps root to `own`, and the other ids to the range that the system has set aside for this user.
fn map_ids(pid: u32, kind: &str, own: u32) -> Result<()> {
    if geteuid().is_root() {
        let written = fs::write(format!("/proc/{pid}/{kind}_map"), format!("0 0 {IDS}"));
        return written.with_context(|| format!("cannot map {IDS} {kind}s into a user namespace"));
    }
    let uid = geteuid().to_string();
    let name = User::from_uid(geteuid())?.map_or_else(|| uid.clone(), |user| user.name);
    let ranges = fs::read_to_string(format!("/etc/sub{kind}")).unwrap_or_default();
    let start = subordinate_range(&ranges, [&name, &uid]).with_context(|| {
        format!(
            "`/etc/sub{kind}` gives `{name}` no range of {IDS} ids; add a free one, as with \
             `sudo usermod --add-sub{kind}s 1000000-1065535 {name}`"
        )
    })?;
    let mut command = service::command(format!("new{kind}map"));
    run(command.args([pid, 0, own, 1, 1, start, IDS - 1].map(|number| number.to_string())))
}

/// The start of the first wide enough range that `/etc/subuid` or `/etc/subgid` gives one of `owners`.
fn subordinate_range(ranges: &str, owners: [&str; 2]) -> Option<u32> {
    ranges.lines().find_map(|line| {
        let mut fields = line.trim().split(':');
        let (owner, start, count) = (fields.next()?, fields.next()?, fields.next()?);
        (owners.contains(&owner) && count.parse::<u32>().ok()? >= IDS - 1).then_some(start.parse().ok()?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_found_by_name_or_number_and_must_be_wide_enough() {
        let ranges =
            "# ranges\nbuild:100000:65536\nlab:200000:10\nlab:x:65536\r\nlab:300000:65536\r\n1002:400000:65536";
        assert_eq!(subordinate_range(ranges, ["lab", "1001"]), Some(300_000));
        assert_eq!(subordinate_range(ranges, ["guest", "1002"]), Some(400_000));
        assert_eq!(subordinate_range(ranges, ["la", "1003"]), None);
    }
}
