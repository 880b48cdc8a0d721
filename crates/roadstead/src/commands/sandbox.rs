//! `roadstead sandbox`: a local fleet of real Kubernetes clusters.
//!
//! Standard output carries only what a script would read: the kubeconfig's path, the status or the exports.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use roadstead_sandbox::{
    ClusterStatus, Durability, Lifetime, Link, Memory, NodeShape, Nodes, Options, Sandbox, Status, TimeScale,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::error::UserError;
use crate::output::{self, Table};

/// The arguments of `roadstead sandbox`.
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

    /// An image archive, as `make image` writes, for pods to pull by the last part of its name; may be repeated
    #[arg(long = "image", value_name = "FILE")]
    archives: Vec<PathBuf>,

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
pub async fn run(Args { dir, action }: Args) -> Result<()> {
    let dir = dir.map_or_else(roadstead_sandbox::default_dir, Ok).map_err(mendable)?;
    let open = async || Sandbox::open(&dir).await.map_err(mendable);
    match action {
        Action::Up(flags) => up(flags.options(dir)?).await?,
        Action::Down => {
            if Sandbox::down_in(&dir).await? {
                output::note("The sandbox is down.");
            } else {
                output::note(format_args!("No sandbox was running in `{}`.", dir.display()));
            }
        }
        Action::Status => status(&open().await?).await?,
        Action::Env => output::print(exports(&open().await?)?)?,
        Action::Cut { member } => {
            open().await?.cut(&member).await.map_err(mendable)?;
            output::note(format_args!("`{member}` is cut off, but keeps running. `heal` reconnects it."));
        }
        Action::Heal { member } => {
            open().await?.heal(&member).await.map_err(mendable)?;
            output::note(format_args!("`{member}` is connected."));
        }
        Action::Exec { program, arguments } => {
            let error = open().await?.command(&program)?.args(arguments).exec();
            return Err(error).context(UserError::new(format!("cannot run `{}`", program.display())));
        }
        Action::Supervise => roadstead_sandbox::supervise().await?,
    }
    Ok(())
}

/// The sandbox's own errors already say how to mend them.
fn mendable(error: anyhow::Error) -> UserError {
    UserError::new(format!("{error:#}"))
}

impl Up {
    fn options(self, dir: PathBuf) -> Result<Options> {
        Ok(Options {
            supervisor: env::current_exe().context("cannot find this program's own path")?,
            dir,
            members: self.members,
            images: Vec::new(),
            archives: self.archives,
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
        started = Sandbox::up(options) => started.context(UserError::new("cannot start the sandbox"))?,
        () = stop_requested() => bail!(UserError::new("stopped before the sandbox was ready")),
    };

    let status = sandbox.status().await?;
    let names = Vec::from_iter(status.clusters.iter().map(|cluster| cluster.name.as_str()));
    let (seconds, nodes) = (began.elapsed().as_secs(), describe_nodes(&status));
    output::note(format_args!("Ready in {seconds} s: {}. Each has {nodes}", names.join(", ")));
    let is_default = roadstead_sandbox::default_dir().is_ok_and(|default| default == dir);
    let flag = if is_default { String::new() } else { format!(" --dir {}", output::shell_word(sandbox.dir())) };
    output::note(format_args!("Use it with:  eval \"$(roadstead sandbox env{flag})\""));
    match lifetime {
        Lifetime::Detached => output::note(format_args!("Stop it with: roadstead sandbox down{flag}")),
        Lifetime::WithOwner => output::note("Stop it with: Ctrl-C"),
    }
    output::confirm(format!("{}\n", sandbox.kubeconfig().display()))?;

    if lifetime == Lifetime::WithOwner {
        tokio::select! {
            () = stop_requested() => sandbox.down().await?,
            () = sandbox.ended() => {}
        }
        output::note("The sandbox is down.");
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
    format!("{} ({}, {memory}{gpus}). {pods}", counted(count, noun), counted(cpus, "CPU"))
}

async fn status(sandbox: &Sandbox) -> Result<()> {
    let status = sandbox.status().await?;
    let mut table = Table::new(["CLUSTER", "SERVER", "READY NODES", "STATE"]);
    for ClusterStatus { name, server, link, fault, .. } in &status.clusters {
        let nodes = timeout(Duration::from_secs(10), sandbox.ready_nodes(name)).await.ok().and_then(Result::ok);
        let state = match (fault, nodes, link) {
            (Some(_), ..) => "broken",
            (None, None, _) => "not answering",
            (None, Some(_), Link::Cut) => "cut off",
            (None, Some(_), Link::Connected) => "running",
        };
        let nodes = nodes.map_or_else(|| "?".to_owned(), |(ready, all)| format!("{ready}/{all}"));
        table.row([name.as_str(), &format!("https://{server}"), &nodes, state]);
    }
    output::print(table.take())?;
    output::note(format_args!("\nEach cluster started with {}", describe_nodes(&status)));
    match status.clusters.into_iter().find_map(|cluster| cluster.fault) {
        Some(fault) => bail!(UserError::new(fault).with_hint("take the sandbox down, and bring it up again")),
        None => Ok(()),
    }
}

fn exports(sandbox: &Sandbox) -> Result<String> {
    let programs = output::shell_word(sandbox.kubectl_path().parent().context("kubectl is in no folder")?);
    let (nodes, dir, kubeconfig) =
        (sandbox.nodes(), output::shell_word(sandbox.dir()), output::shell_word(sandbox.kubeconfig()));
    Ok(format!(
        "# A Roadstead sandbox with {nodes}\n\
         export ROADSTEAD_SANDBOX_DIR={dir}\n\
         export KUBECONFIG={kubeconfig}\n\
         export PATH={programs}:\"$PATH\"\n"
    ))
}
