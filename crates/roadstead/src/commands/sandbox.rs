//! `roadstead sandbox`: a local fleet of real Kubernetes clusters.
//!
//! Standard output carries only what a script would read: the kubeconfig's path, the status or the exports.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::ListParams};
use roadstead_sandbox::{
    ClusterStatus, Durability, Lifetime, Link, Memory, NodeShape, Nodes, Options, Sandbox, Status, TimeScale,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

/// Run a local fleet of real Kubernetes clusters
#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's folder [default: ~/.local/state/roadstead/sandbox]
    #[arg(long, global = true, env = "ROADSTEAD_SANDBOX_DIR", value_name = "FOLDER")]
    dir: Option<PathBuf>,

    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a hub and its members, and print the path of their kubeconfig
    Up(Up),
    /// Stop the sandbox and delete its folder
    Down,
    /// Show each cluster's address, nodes and state
    Status,
    /// Print shell exports for KUBECONFIG and kubectl: eval "$(roadstead sandbox env)"
    Env,
    /// Sever a member from everything outside it; it keeps running its pods
    Cut {
        /// The member's name, such as member-1
        member: String,
    },
    /// Reconnect a member that was cut off
    Heal {
        /// The member's name, such as member-1
        member: String,
    },
    /// Run a program beside the hub's API server, which can then call its webhooks on 127.0.0.1
    Exec {
        /// The program
        program: OsString,
        /// Its arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run the clusters, for `up`
    #[command(hide = true)]
    Supervise,
}

#[derive(clap::Args)]
struct Up {
    /// How many clusters to run beside the hub
    #[arg(long, default_value_t = 2, value_name = "N")]
    members: u8,

    /// What runs pods [default: containers, or simulated where they cannot run]
    #[arg(long, value_name = "KIND")]
    nodes: Option<NodeKind>,

    /// How many nodes each cluster has
    #[arg(long, default_value_t = NodeShape::default().count, value_name = "N")]
    node_count: u32,

    /// How many CPUs each node offers, whatever this machine has
    #[arg(long, default_value_t = NodeShape::default().cpus, value_name = "N")]
    node_cpu: u32,

    /// How much memory each node offers, whatever this machine has
    #[arg(long, default_value_t = NodeShape::default().memory, value_name = "AMOUNT")]
    node_memory: Memory,

    /// How many units of nvidia.com/gpu each node offers; no device is behind them
    #[arg(long, default_value_t = NodeShape::default().gpus, value_name = "N")]
    node_gpus: u32,

    /// Divide the sleeps in simulated pods' commands by this
    #[arg(long, default_value = "1", value_name = "FACTOR")]
    time_scale: TimeScale,

    /// Make etcd sync each write to disk, as it does in production
    #[arg(long)]
    fsync: bool,

    /// Stay in the foreground, and take the sandbox down on Ctrl-C
    #[arg(long)]
    foreground: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NodeKind {
    /// A real kubelet and containerd for each node
    Containers,
    /// Any number of nodes, whose pods are only marked as running and finished
    Simulated,
}

/// Carries out the command.
pub async fn run(args: Args) -> Result<()> {
    let dir = || args.dir.clone().map_or_else(roadstead_sandbox::default_dir, Ok);
    let open = async || Sandbox::open(&dir()?).await;
    match args.action {
        Action::Up(flags) => up(flags.options(dir()?)?).await?,
        Action::Down => {
            let dir = dir()?;
            if Sandbox::down_in(&dir).await? {
                eprintln!("The sandbox is down.");
            } else {
                eprintln!("No sandbox was running in `{}`.", dir.display());
            }
        }
        Action::Status => status(&open().await?).await?,
        Action::Env => exports(&open().await?)?,
        Action::Cut { member } => {
            open().await?.cut(&member).await?;
            eprintln!("`{member}` is cut off, and keeps running. Undo this with `roadstead sandbox heal {member}`.");
        }
        Action::Heal { member } => {
            open().await?.heal(&member).await?;
            eprintln!("`{member}` is connected.");
        }
        Action::Exec { program, arguments } => {
            let error = open().await?.command(&program)?.args(arguments).exec();
            return Err(error).with_context(|| format!("could not run `{}`", program.display()));
        }
        Action::Supervise => roadstead_sandbox::supervise().await?,
    }
    Ok(())
}

impl Up {
    fn options(self, dir: PathBuf) -> Result<Options> {
        Ok(Options {
            supervisor: env::current_exe().context("could not find this program's own path")?,
            dir,
            members: self.members,
            nodes: self.nodes.map(|kind| match kind {
                NodeKind::Containers => Nodes::Containers,
                NodeKind::Simulated => Nodes::Simulated,
            }),
            shape: NodeShape {
                count: self.node_count,
                cpus: self.node_cpu,
                memory: self.node_memory,
                gpus: self.node_gpus,
            },
            time_scale: self.time_scale,
            durability: if self.fsync { Durability::Synced } else { Durability::Unsynced },
            lifetime: if self.foreground { Lifetime::WithOwner } else { Lifetime::Detached },
        })
    }
}

async fn up(options: Options) -> Result<()> {
    let (dir, lifetime, began) = (options.dir.clone(), options.lifetime, Instant::now());
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut stop_requested = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let sandbox = tokio::select! {
        started = Sandbox::up(options) => started?,
        () = stop_requested() => bail!("stopped before the sandbox was ready"),
    };

    let status = sandbox.status().await?;
    let names = Vec::from_iter(status.clusters.iter().map(|cluster| cluster.name.as_str()));
    eprintln!("Ready in {} s: {}. {}", began.elapsed().as_secs(), names.join(", "), describe_nodes(&status));
    let is_default = roadstead_sandbox::default_dir().is_ok_and(|default| default == dir);
    let flag = if is_default { String::new() } else { format!(" --dir {}", quote(sandbox.dir())) };
    eprintln!("Use it with:  eval \"$(roadstead sandbox env{flag})\"");
    match lifetime {
        Lifetime::Detached => eprintln!("Stop it with: roadstead sandbox down{flag}"),
        Lifetime::WithOwner => eprintln!("Stop it with: Ctrl-C"),
    }
    writeln!(io::stdout(), "{}", sandbox.kubeconfig().display())?;

    if lifetime == Lifetime::WithOwner {
        tokio::select! {
            () = stop_requested() => sandbox.down().await?,
            () = sandbox.ended() => {}
        }
        eprintln!("The sandbox is down.");
    }
    Ok(())
}

fn describe_nodes(status: &Status) -> String {
    let NodeShape { count, cpus, memory, gpus } = status.shape;
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let gpus = if gpus > 0 { format!(", {}", counted(gpus, "GPU")) } else { String::new() };
    let (noun, pods) = match status.nodes {
        Nodes::Containers => ("node", "Pods run in real containers."),
        Nodes::Simulated => ("simulated node", "Pods run nothing."),
    };
    format!("Each has {} ({}, {memory}{gpus}). {pods}", counted(count, noun), counted(cpus, "CPU"))
}

async fn status(sandbox: &Sandbox) -> Result<()> {
    let status = sandbox.status().await?;
    let mut table = format!("{:12}{:26}{:14}STATE\n", "CLUSTER", "SERVER", "READY NODES");
    for ClusterStatus { name, server, link, fault, .. } in &status.clusters {
        let ready = timeout(Duration::from_secs(10), ready_nodes(sandbox, name)).await.ok().and_then(Result::ok);
        let state = match (fault, &ready, link) {
            (Some(_), ..) => "broken",
            (None, None, _) => "not answering",
            (None, Some(_), Link::Cut) => "cut off",
            (None, Some(_), Link::Connected) => "running",
        };
        let (url, ready) = (format!("https://{server}"), ready.unwrap_or_else(|| "?".to_owned()));
        table += &format!("{name:12}{url:26}{ready:14}{state}\n");
    }
    write!(io::stdout(), "{table}")?;
    eprintln!("\n{}", describe_nodes(&status).replacen("Each has", "Each cluster started with", 1));
    if let Some(fault) = status.clusters.iter().find_map(|cluster| cluster.fault.as_ref()) {
        bail!("the sandbox is broken, so take it down and up again: {fault}");
    }
    Ok(())
}

/// As `READY/ALL`.
async fn ready_nodes(sandbox: &Sandbox, cluster: &str) -> Result<String> {
    let nodes = Api::<Node>::all(sandbox.direct_client(cluster)?).list(&ListParams::default()).await?.items;
    let conditions = nodes.iter().filter_map(|node| node.status.as_ref()?.conditions.as_ref()).flatten();
    let ready = conditions.filter(|condition| condition.type_ == "Ready" && condition.status == "True").count();
    Ok(format!("{ready}/{}", nodes.len()))
}

fn exports(sandbox: &Sandbox) -> Result<()> {
    let programs = sandbox.kubectl_path().parent().context("kubectl is in no folder")?;
    let mut output = io::stdout();
    writeln!(output, "# A Roadstead sandbox with {}", sandbox.nodes())?;
    writeln!(output, "export ROADSTEAD_SANDBOX_DIR={}", quote(sandbox.dir()))?;
    writeln!(output, "export KUBECONFIG={}", quote(sandbox.kubeconfig()))?;
    Ok(writeln!(output, "export PATH={}:\"$PATH\"", quote(programs))?)
}

/// A path as one word of a POSIX shell.
fn quote(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
