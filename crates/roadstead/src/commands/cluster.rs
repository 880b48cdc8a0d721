//! `roadstead cluster`: adds, lists and removes the members of the fleet.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use roadstead_api::live::{self, Cluster, ClusterList};
use roadstead_api::{List, MemberCluster, duration, names};
use roadstead_fleet::enroll::{self, Enrolment, Removal};
use roadstead_runtime::{ApiError, ClientOptions, Connection, Resource, Scope};

use super::key_value;
use crate::error::UserError;
use crate::hub::{Hub, HubArgs};
use crate::output::{self, ListFormat};
use crate::render;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an account for Roadstead in another cluster, and add that cluster to the fleet
    ///
    /// The account's kubeconfig is stored on the hub, in a Secret in the namespace given by `-n`. Your own credentials
    /// for the member are used once and not kept. Run it again to renew the account or change the settings.
    #[command(group(clap::ArgGroup::new("member").required(true).multiple(true)))]
    #[command(mut_arg("member_kubeconfig", |arg| arg.group("member")))]
    #[command(mut_arg("member_context", |arg| arg.group("member")))]
    Add(AddArgs),
    /// List the clusters, with their health, size and use
    #[command(visible_alias = "ls")]
    List(ListArgs),
    /// Take a cluster out of the fleet
    ///
    /// With `--member-kubeconfig` or `--member-context`, Roadstead's account in that cluster is deleted too.
    #[command(visible_alias = "rm")]
    Remove(RemoveArgs),
}

#[derive(clap::Args)]
pub struct AddArgs {
    /// The name that the cluster will go by
    name: String,
    /// The address of the member's API server, as the hub reaches it [default: as last given, else its kubeconfig's]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// Among the clusters where a job fits, the one with the highest preference runs it [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    preference: Option<i32>,
    /// A label for jobs' cluster selectors to match; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    label: Vec<(String, String)>,
    /// Let Roadstead make a group's namespace and service accounts there when they are first needed [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    create_namespaces: Option<bool>,
    #[command(flatten)]
    member: MemberArgs,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print every resource, names alone, or data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<ListFormat>,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The cluster
    name: String,
    /// Remove it at once, even if jobs run there or it cannot be reached
    #[arg(long)]
    force: bool,
    /// How long to wait for it to leave
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    member: MemberArgs,
    #[command(flatten)]
    hub: HubArgs,
}

/// The flags that give an administrator's way into a member.
#[derive(clap::Args)]
struct MemberArgs {
    /// The kubeconfig file for the member [default: the same as for the hub]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
    /// The kubeconfig context of the member [default: that file's current one]
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,
}

impl MemberArgs {
    fn are_given(&self) -> bool {
        self.member_kubeconfig.is_some() || self.member_context.is_some()
    }

    async fn connect(&self, name: &str, hub: &HubArgs) -> anyhow::Result<Connection> {
        let file = self.member_kubeconfig.as_deref().or(hub.kubeconfig.as_deref());
        let options = ClientOptions { cluster: name.to_owned(), ..ClientOptions::default() };
        Connection::infer(file, self.member_context.as_deref(), options).await.context(
            UserError::new(format!("cannot find the cluster `{name}`"))
                .with_hint("check `--member-kubeconfig` and `--member-context`"),
        )
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add(args) => add(args).await,
        Command::List(args) => list(args).await,
        Command::Remove(args) => remove(args).await,
    }
}

async fn add(args: AddArgs) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let member = args.member.connect(&args.name, &args.hub).await?;
    let settings = [
        args.preference.map(|preference| ("preference".to_owned(), preference.into())),
        args.create_namespaces.map(|creates| ("createNamespaces".to_owned(), creates.into())),
    ];
    let enrolment = Enrolment {
        name: args.name,
        secret_namespace: hub.namespace,
        account_namespace: enroll::DEFAULT_ACCOUNT_NAMESPACE.to_owned(),
        server: args.server,
        labels: args.label.into_iter().collect(),
        settings: settings.into_iter().flatten().collect(),
    };
    let name = &enrolment.name;
    let enrolled = enroll::add(&hub.connection, &member, &enrolment)
        .await
        .map_err(|error| failure(error, format!("cannot add the cluster `{name}`")))?;
    output::note(output::printable(&format!(
        "Roadstead will reach Kubernetes {} at {} as {}.",
        enrolled.version, enrolled.server, enrolled.account
    )));
    output::confirm(format!("membercluster/{name} {}\n", if enrolled.is_new { "added" } else { "updated" }))
}

async fn remove(args: RemoveArgs) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let member = if args.member.are_given() { Some(args.member.connect(&args.name, &args.hub).await?) } else { None };
    let removal = Removal { name: args.name, force: args.force, timeout: args.timeout };
    let name = &removal.name;
    let removed = enroll::remove(&hub.connection, member.as_ref(), &removal)
        .await
        .map_err(|error| failure(error, format!("cannot remove the cluster `{name}`")))?;
    if removed.secret_deleted && member.is_none() {
        output::note(
            "Roadstead's account is left in that cluster, since neither `--member-kubeconfig` nor `--member-context` \
             was given. The hub no longer has its token.",
        );
    }
    output::confirm(format!("membercluster/{name} removed\n"))
}

/// Apart from its calls to the two clusters, enrolment fails only on what it was asked to do.
fn failure(error: anyhow::Error, message: String) -> anyhow::Error {
    let is_from_a_call = error.chain().any(|cause| cause.is::<ApiError>());
    if is_from_a_call { error.context(message) } else { error.context(UserError::new(message)) }
}

async fn list(args: ListArgs) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let clusters = match hub.live::<ClusterList>(&format!("{}/clusters", live::PATH)).await {
        Ok(list) => list.items,
        Err(error) => {
            hub.fall_back(error, "this is what the MemberCluster objects last recorded")?;
            recorded_clusters(&hub).await?
        }
    };
    match args.output.and_then(ListFormat::data) {
        Some(format) => output::print(format.render(&List { items: clusters })?),
        None if clusters.is_empty() => {
            output::note("The fleet has no members. `roadstead cluster add` adds one.");
            Ok(())
        }
        None if args.output == Some(ListFormat::Name) => {
            let names = clusters.iter().filter_map(|cluster| cluster.metadata.name.as_ref());
            output::print(names.map(|name| format!("{name}\n")).collect::<String>())
        }
        None => output::print(render::clusters(&clusters, args.output == Some(ListFormat::Wide))),
    }
}

async fn recorded_clusters(hub: &Hub) -> anyhow::Result<Vec<Cluster>> {
    let objects = hub.connection.list(&Scope::all(Resource::of::<MemberCluster>())).await;
    let mut clusters = Vec::new();
    for object in objects.context("cannot list the MemberClusters")? {
        let member: MemberCluster = object.parse()?;
        let status = member.status.unwrap_or_default();
        let ready = status.conditions.into_iter().find(|condition| condition.type_ == names::READY_CONDITION);
        let message = match ready {
            Some(ready) if ready.status == "True" => None,
            Some(ready) => Some(ready.message),
            None => Some("Roadstead has not looked at it yet".to_owned()),
        };
        let mut cluster = Cluster {
            ready: message.is_none(),
            message,
            version: status.version,
            nodes: status.nodes.and_then(|nodes| nodes.try_into().ok()).unwrap_or(0),
            capacity: status.capacity,
            used: status.used,
            ..Cluster::default()
        };
        (cluster.metadata.name, cluster.metadata.labels) = (member.metadata.name, member.metadata.labels);
        clusters.push(cluster);
    }
    Ok(clusters)
}
