//! What a sandbox is made of.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{Durability, HostImage};

/// The name of the first cluster. The others are `member-1`, `member-2` and so on.
pub const HUB: &str = "hub";

/// The extended resource under which nodes advertise GPUs.
pub const GPU_RESOURCE: &str = "nvidia.com/gpu";

const MAX_MEMBERS: u8 = 16;
const MAX_CONTAINER_NODES: u32 = 16;
const MAX_SIMULATED_NODES: u32 = 100_000;
const MAX_CPUS: u32 = 1024;

/// What [`Sandbox::up`](crate::Sandbox::up) starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// The `roadstead` binary, whose `sandbox supervise` command runs the clusters.
    pub supervisor: PathBuf,
    /// The folder for keys, data and logs. It must be missing, empty, or left by an earlier sandbox.
    pub dir: PathBuf,
    /// How many clusters there are beside the hub.
    pub members: u8,
    /// What runs pods. `None` is containers where this machine can run them, and else simulated nodes with a warning.
    pub nodes: Option<Nodes>,
    /// The nodes of each cluster.
    pub shape: NodeShape,
    /// Images for pods in containers, beside the stand-in for `busybox`.
    pub images: Vec<HostImage>,
    /// Image archives in the OCI layout. Pods pull each by the last part of its name, with any registry and tag.
    pub archives: Vec<PathBuf>,
    /// How much faster than written simulated pods sleep.
    pub time_scale: TimeScale,
    /// Whether etcd waits for the disk.
    pub durability: Durability,
    /// Whether the sandbox outlives its handle.
    pub lifetime: Lifetime,
}

impl Options {
    /// A hub and two members with one default node each, which end with their owner.
    pub fn new(supervisor: impl Into<PathBuf>, dir: impl Into<PathBuf>) -> Self {
        Self {
            supervisor: supervisor.into(),
            dir: dir.into(),
            members: 2,
            nodes: None,
            shape: NodeShape::default(),
            images: Vec::new(),
            archives: Vec::new(),
            time_scale: TimeScale::default(),
            durability: Durability::default(),
            lifetime: Lifetime::WithOwner,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let NodeShape { count, cpus, .. } = self.shape;
        ensure!(self.members <= MAX_MEMBERS, "a sandbox has {MAX_MEMBERS} members at most, not {}", self.members);
        ensure!((1..=MAX_CPUS).contains(&cpus), "a node has 1 to {MAX_CPUS} CPUs, not {cpus}");
        ensure!(count <= MAX_SIMULATED_NODES, "a cluster has {MAX_SIMULATED_NODES} nodes at most, not {count}");
        ensure!(
            count <= MAX_CONTAINER_NODES || self.nodes == Some(Nodes::Simulated),
            "a cluster has {MAX_CONTAINER_NODES} nodes with containers at most; use `--nodes simulated` for {count}"
        );
        for archive in &self.archives {
            ensure!(archive.is_file(), "there is no image archive at `{}`", archive.display());
        }
        Ok(())
    }

    /// The hub, then the members.
    pub(crate) fn cluster_names(&self) -> Vec<String> {
        let members = (1..=self.members).map(|number| format!("member-{number}"));
        [HUB.to_owned()].into_iter().chain(members).collect()
    }
}

/// What runs a sandbox's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Nodes {
    /// A real kubelet and containerd for each node.
    Containers,
    /// Node objects whose pods are only marked as running and finished.
    Simulated,
}

impl fmt::Display for Nodes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Containers => "real containers",
            Self::Simulated => "simulated nodes",
        })
    }
}

/// When a sandbox ends, if nobody takes it down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// When its handle is dropped, or the process that holds it dies.
    WithOwner,
    /// Never, once it is ready.
    Detached,
}

/// How many nodes a cluster has, and what each offers to pods, whatever the host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeShape {
    /// The number of nodes.
    pub count: u32,
    /// Whole CPUs on each.
    pub cpus: u32,
    /// Memory on each.
    pub memory: Memory,
    /// Units of [`GPU_RESOURCE`] on each. No device is behind them.
    pub gpus: u32,
}

impl Default for NodeShape {
    fn default() -> Self {
        Self { count: 1, cpus: 4, memory: Memory::gibibytes(8), gpus: 0 }
    }
}

/// The name of a cluster's node. Numbers start at 1.
pub(crate) fn node_name(cluster: &str, number: u32) -> String {
    format!("{cluster}-node-{number}")
}

/// An amount of memory, written as Kubernetes does: `512Mi`, `8Gi`, `1Ti`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    mebibytes: u32,
}

impl Memory {
    /// So many times 2³⁰ bytes.
    pub fn gibibytes(count: u16) -> Self {
        Self { mebibytes: u32::from(count) * 1024 }
    }

    pub(crate) fn kibibytes(self) -> u64 {
        u64::from(self.mebibytes) * 1024
    }
}

impl FromStr for Memory {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let in_unit = |(unit, size): (&str, u32)| text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(size);
        let mebibytes = [("Mi", 1), ("Gi", 1 << 10), ("Ti", 1 << 20)].into_iter().find_map(in_unit);
        let mebibytes = mebibytes.filter(|amount| *amount > 0);
        Ok(Self {
            mebibytes: mebibytes.context("write a whole number of `Mi`, `Gi` or `Ti` above zero, such as `8Gi`")?,
        })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.mebibytes {
            whole if whole % 1024 == 0 => write!(formatter, "{}Gi", whole / 1024),
            mebibytes => write!(formatter, "{mebibytes}Mi"),
        }
    }
}

/// What the sleeps in simulated pods' commands are divided by. The default is 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeScale(f64);

impl TimeScale {
    /// `factor` times faster than written.
    pub fn new(factor: f64) -> Result<Self> {
        ensure!(factor.is_finite() && factor > 0.0, "a time scale is a number above zero, such as `10`");
        Ok(Self(factor))
    }

    pub(crate) fn shorten(self, duration: Duration) -> Duration {
        Duration::try_from_secs_f64(duration.as_secs_f64() / self.0).unwrap_or(Duration::MAX)
    }
}

impl Default for TimeScale {
    fn default() -> Self {
        Self(1.0)
    }
}

impl FromStr for TimeScale {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text.parse().unwrap_or(f64::NAN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_in_binary_units_only() {
        for (text, shown) in [("512Mi", "512Mi"), ("2048Mi", "2Gi"), ("8Gi", "8Gi"), ("1Ti", "1024Gi")] {
            assert_eq!(text.parse::<Memory>().unwrap().to_string(), shown);
        }
        for text in ["", "8", "8G", "0Gi", "-1Gi", "1.5Gi", "99999999Ti"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_scale_is_above_zero() {
        assert_eq!("10".parse::<TimeScale>().unwrap().shorten(Duration::from_secs(5)), Duration::from_millis(500));
        for text in ["0", "-2", "inf", "fast"] {
            assert!(text.parse::<TimeScale>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_simulated_nodes_come_in_thousands() {
        let shape = NodeShape { count: 5000, ..NodeShape::default() };
        let options = Options { shape, ..Options::new("roadstead", "sandbox") };
        assert!(options.check().unwrap_err().to_string().contains("--nodes simulated"));
        assert!(Options { nodes: Some(Nodes::Simulated), ..options }.check().is_ok());
    }
}
