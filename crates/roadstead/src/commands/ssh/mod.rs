//! `roadstead ssh`: logs in to a node through a Bastion that lasts as long as the command, or lists and cuts connections.

mod access;
mod client;
mod connections;

use std::time::Duration;

use anyhow::Context as _;
use ipnet::IpNet;
use roadstead_api::cidr::range;
use roadstead_api::duration;
use roadstead_api::gardener::operations::{BastionSpec, IngressRule, ShootRef};
use roadstead_bastion::rules::key::KeyPair;

use self::access::Access;
use self::client::{Destination, Hop, Signals};
use crate::controller::settings::period;
use crate::hub::{Hub, HubArgs};
use crate::output::ListFormat;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("task").required(true).args(["destination", "list", "cut"]))]
#[command(override_usage = "roadstead ssh [OPTIONS] [USER@]NODE [-- SSH_ARGS...]
       roadstead ssh --list [-A]
       roadstead ssh --cut NAME...")]
pub struct Args {
    /// The node's name or address
    #[arg(value_name = "[USER@]NODE")]
    destination: Option<Destination>,
    /// Options for your ssh, and perhaps a command to run
    #[arg(last = true, requires = "destination", conflicts_with = "stdio")]
    ssh_args: Vec<String>,
    /// The node's cluster: `hub`, a member, or a Shoot in the namespace
    #[arg(short, long, value_name = "NAME", default_value = roadstead_fleet::HUB)]
    cluster: String,
    /// The node's port
    #[arg(short, long, default_value = "22", value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Why you need access, for the audit records
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// A range to connect from [default: your address, as the jump host sees it]
    #[arg(long, value_name = "CIDR", value_parser = range)]
    source: Vec<IpNet>,
    /// End access after this long [default: the namespace's limit]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    max_lifetime: Option<Duration>,
    /// End access once it has been idle for this long [default: the namespace's limit]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    idle_timeout: Option<Duration>,
    /// Connect standard input and output to the node, as in `ProxyCommand roadstead ssh --stdio -p %p %h`
    #[arg(long, requires = "destination")]
    stdio: bool,
    /// List the live connections
    #[arg(long, help_heading = "Live connections")]
    list: bool,
    /// List those of every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["destination", "cut"], help_heading = "Live connections")]
    all_namespaces: bool,
    /// The form of the list
    #[arg(short, long, value_name = "FORMAT", conflicts_with_all = ["destination", "cut"])]
    #[arg(help_heading = "Live connections")]
    output: Option<ListFormat>,
    /// Cut these connections
    #[arg(long, value_name = "NAME", num_args = 1.., help_heading = "Live connections")]
    cut: Vec<String>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    match &args.destination {
        // Scripts rely on ssh's status, which is that of the remote command.
        Some(destination) => std::process::exit(log_in(&hub, &args, destination).await?),
        None if args.list => connections::list(&hub, args.all_namespaces, args.output).await,
        None => connections::cut(&hub, &args.cut).await,
    }
}

async fn log_in(hub: &Hub, args: &Args, destination: &Destination) -> anyhow::Result<i32> {
    // From here on a signal must not end the process, since there is something to clean up.
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let key = KeyPair::generate()?;
    let sources = if args.source.is_empty() { vec![access::placeholder(hub).await] } else { args.source.clone() };
    let spec = BastionSpec {
        shoot_ref: ShootRef { name: args.cluster.clone() },
        ssh_public_key: key.public.clone(),
        ingress: sources.iter().map(|range| IngressRule::new(range.to_string())).collect(),
        reason: args.reason.clone(),
        nodes: vec![destination.node.clone()],
        ports: vec![args.port],
        max_lifetime: args.max_lifetime.map(duration::format),
        idle_timeout: args.idle_timeout.map(duration::format),
        ..BastionSpec::default()
    };
    let access = Access::create(hub, spec).await?;

    let session = async {
        let entrance = tokio::select! {
            entrance = access.open(args.source.is_empty(), args.max_lifetime.or(args.idle_timeout).is_some()) => entrance?,
            status = signals.next() => return Ok(status),
        };
        let hop = Hop::prepare(&entrance, &key).context("cannot write ssh's files")?;
        let command = if args.stdio {
            hop.stdio(destination, args.port)
        } else {
            hop.login(destination, args.port, &args.ssh_args)
        };
        client::run(command, &mut signals).await
    };
    let outcome = tokio::select! {
        outcome = session => outcome,
        never = access.keep_alive() => match never {},
    };
    access.delete().await;
    outcome
}
