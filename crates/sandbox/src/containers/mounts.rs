//! What the sandbox's processes see of the file system. Every mount here is in a namespace of the sandbox's own.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sys::statvfs::statvfs,
};

use crate::{NodeShape, files};

const NOTHING: Option<&str> = None;

/// Makes the host's kernel settings and cgroups read-only for the supervisor and all that it starts.
///
/// When the user is root, so is the sandbox's root, and the kubelet and runc would change both. Finding them
/// read-only, they carry on as they do for any other user.
pub(crate) fn protect_host() -> Result<()> {
    // Network settings belong to a network namespace, so they stay writable.
    bind("/proc/sys", "/proc/sys")?;
    bind("/proc/sys/net", "/proc/sys/net")?;
    make_read_only(Path::new("/proc/sys"))?;

    let table = files::read(Path::new("/proc/self/mounts"))?;
    let mount_points = table.lines().filter_map(|line| line.split(' ').nth(1)).map(Path::new);
    mount_points
        .filter(|path| *path == Path::new("/sys") || path.starts_with("/sys/fs/cgroup"))
        .try_for_each(make_read_only)
}

/// Gives a node empty folders for its state, in memory, so that none of it is left on disk. `needed` folders stay in
/// sight even if they are under one of those.
pub(super) fn cover_state(needed: &[&Path]) -> Result<()> {
    let open = |path: &&Path| Ok((fs::canonicalize(path)?, File::open(path)?));
    let needed: Vec<(PathBuf, File)> = needed.iter().map(open).collect::<Result<_>>()?;
    ["/run", "/var/lib", "/var/log"].into_iter().try_for_each(cover)?;
    for (path, folder) in needed.iter().filter(|(path, _)| !path.exists()) {
        fs::create_dir_all(path)?;
        bind(format!("/proc/thread-self/fd/{}", folder.as_raw_fd()), path)?;
    }
    Ok(())
}

/// Shows the kubelet a machine of the given shape, so that it advertises that and admits pods by it.
/// Containers mount their own `/proc` and `/sys`, and see the real machine.
pub(super) fn pose_as(shape: &NodeShape) -> Result<()> {
    // With no NUMA nodes to read, the kubelet counts the CPUs' folders.
    let numa = "/sys/devices/system/node";
    if Path::new(numa).exists() {
        cover(numa)?;
    }
    let cpus = "/sys/devices/system/cpu";
    cover(cpus)?;
    let write = |name: &str, content: String| files::write(Path::new(cpus).join(name), content + "\n");
    for list in ["online", "possible", "present"] {
        write(list, format!("0-{}", shape.cpus.saturating_sub(1)))?;
    }
    for cpu in 0..shape.cpus {
        write(&format!("cpu{cpu}/topology/core_id"), cpu.to_string())?;
        write(&format!("cpu{cpu}/topology/physical_package_id"), "0".to_owned())?;
    }

    let amounts =
        ["MemTotal", "MemFree", "MemAvailable"].map(|name| format!("{name}: {} kB\n", shape.memory.kibibytes()));
    let summary = files::write(PathBuf::from("/run/meminfo"), amounts.concat() + "SwapTotal: 0 kB\nSwapFree: 0 kB\n")?;
    bind(summary, "/proc/meminfo")
}

/// Replaces the host's DNS settings, whose servers a node cannot reach, so that lookups fail at once.
pub(super) fn use_resolver(settings: &Path) -> Result<()> {
    // It may be a link into a covered folder. With no file, resolvers ask the node itself, which refuses as promptly.
    let target = Path::new("/etc/resolv.conf");
    if target.exists() { bind(settings, target) } else { Ok(()) }
}

fn cover(path: &str) -> Result<()> {
    mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))
        .with_context(|| format!("cannot mount a tmpfs on `{path}`"))
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let target = target.as_ref();
    mount(Some(source.as_ref()), target, NOTHING, MsFlags::MS_BIND | MsFlags::MS_REC, NOTHING)
        .with_context(|| format!("cannot mount over `{}`", target.display()))
}

fn make_read_only(path: &Path) -> Result<()> {
    // A user namespace may not clear the flags that the host set, so they are repeated. These have the same values in both calls.
    let locked = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    let kept = MsFlags::from_bits_truncate(statvfs(path)?.flags().bits()) & locked;
    mount(NOTHING, path, NOTHING, kept | MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, NOTHING)
        .with_context(|| format!("cannot make `{}` read-only in the sandbox", path.display()))
}
