//! `roadstead group`: sets up all that a group of people needs to run work.

mod objects;
mod quota;
#[cfg(test)]
mod tests;

use anyhow::{Context as _, bail};
use roadstead_api::kueue::{ClusterQueue, LocalQueue, ResourceFlavor};
use roadstead_api::names::DEFAULT_QUEUE;
use roadstead_api::syntax::{is_dns_label, is_dns_name};
use roadstead_fleet::enroll::DEFAULT_ACCOUNT_NAMESPACE;
use roadstead_planner::{LabelSelector, Labels, UserCap};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource};
use serde_json::Value;

use self::objects::{BINDING, DEFAULT_FLAVOR, Found, Wanted, role_bindings};
use super::RequestArgs;
use crate::error::UserError;
use crate::hub::{HubArgs, INSTALL_HINT};
use crate::output::{self, DataFormat};

/// The controller writes a queue's status at any time, and a script may add many groups at once, which share a flavor.
const MOST_LOST_RACES: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a group's namespace, rights, queue and quota, or print them for Git
    ///
    /// Run it again to add people or change a quota. Whatever the flags do not name stays as it is.
    #[command(mut_arg("cpu", |arg| arg.help("The group's quota of CPUs, across the fleet")))]
    #[command(mut_arg("memory", |arg| arg.help("Its quota of memory, such as 256Gi")))]
    #[command(mut_arg("gpu", |arg| arg.help("Its quota of NVIDIA GPUs")))]
    #[command(mut_arg("resource", |arg| arg.help("Its quota of any other resource; may be repeated")))]
    #[command(mut_arg("namespace", |arg| arg.hide(true)))]
    Add(Box<AddArgs>),
}

#[derive(clap::Args)]
pub struct AddArgs {
    #[command(flatten)]
    group: Group,
    /// Print the objects as YAML, with no cluster
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
}

/// What the flags say of a group.
#[derive(clap::Args)]
struct Group {
    /// The name of the group, of its namespace and of its ClusterQueue
    #[arg(value_parser = group_name)]
    name: String,
    /// Someone who belongs to it, as the hub knows them; may be repeated
    #[arg(long, value_name = "NAME", value_parser = subject_name)]
    user: Vec<String>,
    /// A group of the hub's identity provider, all of whom belong to it; may be repeated
    #[arg(long, value_name = "NAME", value_parser = subject_name)]
    group: Vec<String>,
    /// A service account that belongs to it; may be repeated
    #[arg(long, value_name = "NAMESPACE:NAME", value_parser = service_account)]
    serviceaccount: Vec<(String, String)>,
    #[command(flatten)]
    quota: RequestArgs,
    /// The ResourceFlavor that the quota is of [default: the queue's only one, else `default`, which is any node]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    flavor: Option<String>,
    /// Lend idle quota to the other queues of this cohort, and borrow theirs
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    cohort: Option<String>,
    /// The most that one person's jobs may hold at once, such as `nvidia.com/gpu=2,jobs=10`
    #[arg(long, value_name = "LIST")]
    user_caps: Option<UserCap>,
    /// Use a ClusterQueue that exists already, in place of one of the group's own
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    #[arg(conflicts_with_all = ["cpu", "memory", "gpu", "resource", "flavor", "cohort", "user_caps"])]
    cluster_queue: Option<String>,
    /// Refuse pods that ask for a GPU without having been queued
    #[arg(long)]
    require_queue: bool,
    /// The Pod Security level that the namespace enforces [default: baseline, for a new namespace]
    #[arg(long, value_name = "LEVEL", value_parser = ["restricted", "baseline", "privileged"])]
    pod_security: Option<String>,
}

pub async fn run(Command::Add(args): Command) -> anyhow::Result<()> {
    let AddArgs { group, dry_run, hub } = *args;
    if hub.namespace.as_ref().is_some_and(|namespace| *namespace != group.name) {
        bail!(UserError::new("a group's namespace has the group's name").with_hint("leave out `-n`"));
    }
    if dry_run {
        let wanted = group.objects(&Found::default())?;
        return wanted.iter().try_for_each(|wanted| output::print(DataFormat::Yaml.render(&wanted.object)?));
    }
    let hub = hub.connect().await?.connection;
    // All is worked out before anything is written, so that a mistake leaves no half of a group.
    let mut wanted = group.objects(&look(&hub, &group).await?)?;
    check_references(&hub, &group, &wanted).await?;
    let (mut written, mut lost_races) = (Vec::new(), 0);
    while let Some(next) = wanted.iter().find(|wanted| !written.contains(&wanted.title())) {
        let (title, outcome) = (next.title(), write(&hub, next).await);
        if outcome.as_ref().is_err_and(ApiError::is_lost_race) && lost_races < MOST_LOST_RACES {
            lost_races += 1;
            wanted = group.objects(&look(&hub, &group).await?)?;
            continue;
        }
        output::confirm(format!("{title} {}\n", outcome.with_context(|| format!("cannot write {title}"))?))?;
        written.push(title);
    }
    if wanted.iter().any(|wanted| wanted.resource == role_bindings() && wanted.object["subjects"].is_null()) {
        output::warn("nobody belongs to the group yet; run this again with `--user` or `--group`");
    }
    Ok(())
}

async fn look(hub: &Connection, group: &Group) -> anyhow::Result<Found> {
    let (queues, name) = (Resource::of::<ClusterQueue>(), &group.name);
    if hub.resolve(&queues.api_version(), &queues.kind).await.context("cannot ask the hub")?.is_none() {
        bail!(UserError::new("cannot make a ClusterQueue").with_hint(INSTALL_HINT));
    }
    Ok(Found {
        namespace: read(hub, Resource::NAMESPACES, ObjectKey::cluster(name)).await?,
        binding: read(hub, role_bindings(), ObjectKey::new(name, BINDING)).await?,
        flavor: read(hub, Resource::of::<ResourceFlavor>(), ObjectKey::cluster(DEFAULT_FLAVOR)).await?,
        cluster_queue: read(hub, queues, ObjectKey::cluster(name)).await?,
        local_queue: read(hub, Resource::of::<LocalQueue>(), ObjectKey::new(name, DEFAULT_QUEUE)).await?,
    })
}

async fn read(hub: &Connection, resource: Resource, key: ObjectKey) -> anyhow::Result<Option<Value>> {
    let found = hub.get_opt(&resource, &key).await.with_context(|| format!("cannot read {} `{key}`", resource.kind))?;
    Ok(found.map(|object| object.parse()).transpose()?)
}

/// A misspelt flavor would make the whole queue inactive, and a LocalQueue is not easily pointed elsewhere.
async fn check_references(hub: &Connection, group: &Group, wanted: &[Wanted]) -> anyhow::Result<()> {
    if let Some(flavor) = group.flavor.as_ref().filter(|flavor| *flavor != DEFAULT_FLAVOR)
        && read(hub, Resource::of::<ResourceFlavor>(), ObjectKey::cluster(flavor)).await?.is_none()
    {
        let error = UserError::new(format!("there is no ResourceFlavor `{flavor}`"));
        bail!(error.with_hint("`kubectl get resourceflavors` lists them"));
    }
    let Some(name) = &group.cluster_queue else { return Ok(()) };
    let queue = read(hub, Resource::of::<ClusterQueue>(), ObjectKey::cluster(name)).await?.with_context(|| {
        UserError::new(format!("there is no ClusterQueue `{name}`")).with_hint("`roadstead quota` lists them")
    })?;
    let namespace = wanted.iter().find(|wanted| wanted.resource == Resource::NAMESPACES);
    let labels = namespace.map(|it| serde_json::from_value(it.object["metadata"]["labels"].clone())).transpose()?;
    let mut labels: Labels = labels.unwrap_or_default();
    labels.insert(objects::NAME_LABEL.to_owned(), group.name.clone());
    let selector: Option<LabelSelector> = serde_json::from_value(queue["spec"]["namespaceSelector"].clone())?;
    if !selector.is_some_and(|selector| selector.matches(&labels)) {
        output::warn(format_args!(
            "ClusterQueue `{name}` does not admit this namespace; its jobs wait until its `namespaceSelector` does"
        ));
    }
    Ok(())
}

/// An update carries the version that was read, so it undoes nobody's edit.
async fn write(hub: &Connection, Wanted { resource, key, before, object }: &Wanted) -> Result<&'static str, ApiError> {
    Ok(match before {
        Some(before) if before == object => "unchanged",
        Some(_) => hub.replace(resource, key, object).await.map(|_| "updated")?,
        None => hub.create(resource, &key.namespace, object).await.map(|_| "created")?,
    })
}

fn group_name(text: &str) -> Result<String, &'static str> {
    if text.starts_with("kube-") || text == DEFAULT_ACCOUNT_NAMESPACE {
        return Err("whoever can edit that namespace can take over the cluster; choose another name");
    }
    is_dns_label(text).then(|| text.to_owned()).ok_or("a name has up to 63 lower-case letters, digits and `-`")
}

fn object_name(text: &str) -> Result<String, &'static str> {
    is_dns_name(text).then(|| text.to_owned()).ok_or("a name has lower-case letters, digits, `-` and `.`")
}

fn subject_name(text: &str) -> Result<String, &'static str> {
    Some(text.trim()).filter(|name| !name.is_empty()).map(str::to_owned).ok_or("it is empty")
}

fn service_account(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once(':').filter(|(namespace, _)| is_dns_label(namespace));
    let (namespace, name) = parts.ok_or("write it as NAMESPACE:NAME")?;
    Ok((namespace.to_owned(), object_name(name)?))
}
