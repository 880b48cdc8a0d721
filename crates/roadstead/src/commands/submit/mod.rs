//! `roadstead submit`: puts jobs in the queue, from manifests or from an image and a command.
//!
//! Everything is read and checked, first here and then by the API server, before anything is created.

mod array;
mod image;
mod prepare;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context as _, bail};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use roadstead_api::kueue::LocalQueue;
use roadstead_api::live::{JobKind, JobState, LogOptions};
use roadstead_runtime::{ApiError, ObjectKey, Raw, Resource, Scope};
use serde_json::{Value, json};

use self::array::Array;
use self::image::ImageArgs;
use self::prepare::{Prepared, QueueArgs};
use crate::error::UserError;
use crate::hub::{Hub, HubArgs, INSTALL_HINT, StoredJob, Tracker};
use crate::manifest;
use crate::output::{self, DataFormat};

const CHECKS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("source").args(["files", "filename", "image"]).required(true).multiple(true)),
    override_usage = "roadstead submit [OPTIONS] <FILE>...\n       \
                      roadstead submit [OPTIONS] --image <IMAGE> [-- <COMMAND>...]"
)]
pub struct Args {
    /// Manifests of jobs of any kind that is queued, with any ConfigMaps, Secrets and Services they need; `-` is standard input
    #[arg(value_name = "FILE", conflicts_with = "ImageArgs")]
    files: Vec<PathBuf>,
    /// The same as FILE, as kubectl spells it
    #[arg(short, long, value_name = "FILE", conflicts_with = "ImageArgs")]
    filename: Vec<PathBuf>,
    /// Make each Job a sweep of these tasks, as in 0-999, 1,3,5-7 or 0-90:10; %50 lets 50 wait or run at once [default: %100]
    ///
    /// Each task finds its index in ROADSTEAD_TASK_INDEX.
    #[arg(short, long, value_name = "INDEXES[%LIMIT]", conflicts_with = "follow")]
    array: Option<Array>,
    /// Wait until the jobs end, and exit with 0 only if all succeed
    #[arg(long)]
    wait: bool,
    /// As `--wait`, and print the jobs' logs meanwhile
    #[arg(long)]
    follow: bool,
    /// Check the input and show what would be created, with no cluster
    #[arg(long, conflicts_with_all = ["wait", "follow"])]
    dry_run: bool,
    /// Print the jobs' names alone, or the objects
    #[arg(short, long, value_name = "FORMAT", conflicts_with = "follow")]
    output: Option<Format>,
    #[command(flatten)]
    queue: QueueArgs,
    #[command(flatten)]
    image: ImageArgs,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Name,
    Json,
    Yaml,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut inputs = Vec::new();
    for path in args.files.iter().chain(&args.filename) {
        inputs.extend(manifest::read(path)?.into_iter().map(|found| (found.origin.to_string(), found.object)));
    }
    inputs.extend(args.image.job()?.map(|job| ("the command line".to_owned(), job)));
    let mut objects = prepare::all(inputs, &args.queue, args.hub.namespace.as_deref())?;
    if let Some(array) = &args.array {
        objects.iter_mut().filter(|object| object.is_job()).try_for_each(|job| job.make_sweep(array))?;
    }
    if args.dry_run {
        objects.iter().try_for_each(|object| announce(&args, object, "would be submitted", "would be applied"))?;
        return print_data(args.output, objects);
    }

    let hub = args.hub.connect().await?;
    for object in &mut objects {
        object.default_namespace(&hub.namespace);
    }
    // The hub takes any template in a sweep, and would find its mistakes only task by task.
    for task in objects.iter().filter_map(Prepared::first_task) {
        let task = task?;
        match post(&hub, &task, "&dryRun=All").await {
            // An earlier sweep of this name may still exist, which creating this one will tell.
            Err(error) if !error.is_already_exists() => return Err(refusal(error, &task)),
            _ => {}
        }
    }
    // For one object, creating it is the check.
    if objects.len() > 1 {
        let checks = stream::iter(&objects).map(|object| check(&hub, object));
        checks.buffered(CHECKS_AT_ONCE).try_collect::<()>().await?;
    }
    let mut jobs = Vec::new();
    for object in &mut objects {
        let created = create(&hub, object).await.map_err(|error| refusal(error, object))?;
        object.object = created.parse()?;
        announce(&args, object, "submitted", "applied")?;
        if object.is_job() {
            jobs.push(StoredJob::new(&object.resource, &created)?);
        }
    }
    print_data(args.output, objects)?;
    warn_of_missing_queues(&hub, &jobs).await;
    if args.wait || args.follow { wait(&hub, &jobs, args.follow).await } else { Ok(()) }
}

/// Asks the API server whether it would take the object.
async fn check(hub: &Hub, object: &Prepared) -> anyhow::Result<()> {
    match post(hub, object, "&dryRun=All").await {
        Err(error) if error.is_already_exists() && !object.is_job() => Ok(()),
        checked => checked.map(drop).map_err(|error| refusal(error, object)),
    }
}

/// Creates a job; creates or updates anything else.
async fn create(hub: &Hub, object: &Prepared) -> Result<Raw, ApiError> {
    match post(hub, object, "").await {
        Err(error) if error.is_already_exists() && !object.is_job() => {
            let key = ObjectKey::new(object.namespace(), object.name());
            hub.connection.apply(&object.resource, &key, &object.object).await
        }
        created => created,
    }
}

async fn post(hub: &Hub, object: &Prepared, query: &str) -> Result<Raw, ApiError> {
    // Without strict validation, a misspelt field would be dropped and the job run without it.
    let path = object.resource.collection_path(object.namespace())?;
    let path = format!("{path}?fieldManager=roadstead&fieldValidation=Strict{query}");
    Ok(Raw::from_object(hub.connection.post_json::<Value>(&path, &object.object).await?)?)
}

fn refusal(error: ApiError, object: &Prepared) -> anyhow::Error {
    let message = format!("cannot create {} from {}", object.title(), object.origin);
    let hint = if error.is_already_exists() {
        format!("choose another name, or first run `roadstead cancel {}`", object.title())
    } else if error.is_unserved() && object.framework().is_some() {
        format!("the hub needs the definition of {}, from the project that makes its operator", object.resource.kind)
    } else if error.is_unserved() {
        INSTALL_HINT.to_owned()
    } else {
        return anyhow::Error::new(error).context(message);
    };
    anyhow::Error::new(error).context(UserError::new(message).with_hint(hint))
}

fn announce(args: &Args, object: &Prepared, job_outcome: &str, other_outcome: &str) -> anyhow::Result<()> {
    let title = output::printable(&object.title()).into_owned();
    let line = format!("{title} {}", if object.is_job() { job_outcome } else { other_outcome });
    match args.output {
        // Standard output is kept for the logs.
        None if args.follow => output::note(line),
        None => output::confirm(line + "\n")?,
        Some(Format::Name) if object.is_job() => output::confirm(title + "\n")?,
        Some(_) => {}
    }
    Ok(())
}

fn print_data(format: Option<Format>, objects: Vec<Prepared>) -> anyhow::Result<()> {
    let format = match format {
        Some(Format::Json) => DataFormat::Json,
        Some(Format::Yaml) => DataFormat::Yaml,
        Some(Format::Name) | None => return Ok(()),
    };
    let items: Vec<_> = objects.into_iter().map(|prepared| prepared.object).collect();
    output::confirm(match items.as_slice() {
        [only] => format.render(only)?,
        _ => format.render(&json!({ "apiVersion": "v1", "kind": "List", "items": items }))?,
    })
}

/// A job whose queue does not exist is valid, and waits for ever. Users who may not list queues go unwarned.
async fn warn_of_missing_queues(hub: &Hub, jobs: &[StoredJob]) {
    let wanted: BTreeSet<_> = jobs.iter().filter_map(|job| Some((&job.key.namespace, job.summary().queue?))).collect();
    for (namespace, queue) in wanted {
        let scope = Scope::all(Resource::of::<LocalQueue>()).in_namespace(namespace).metadata_only();
        let Ok(existing) = hub.connection.list(&scope).await else { continue };
        if existing.iter().any(|existing| existing.name() == queue) {
            continue;
        }
        let names: Vec<_> = existing.iter().map(|existing| format!("`{}`", existing.name())).collect();
        let others = if names.is_empty() { "it has none".to_owned() } else { format!("it has {}", names.join(", ")) };
        output::warn(format_args!(
            "namespace `{namespace}` has no LocalQueue `{queue}` ({others}); jobs in that queue wait until it is created"
        ));
    }
}

async fn wait(hub: &Hub, jobs: &[StoredJob], show_logs: bool) -> anyhow::Result<()> {
    let mut tracker = Tracker::start(hub, jobs);
    let mut failed = Vec::new();
    for job in jobs {
        if show_logs && job.kind() != JobKind::Sweep {
            // The exit status is the job's, even when its log is lost or unwanted.
            if let Err(error) = hub.follow_logs(job, &LogOptions::default(), &mut tracker).await
                && !error.is::<output::ClosedPipe>()
            {
                output::warn(format_args!("{error:#}"));
            }
        }
        let end = tracker.until(job, |_| false).await.context("cannot tell how the job ended")?;
        if end.state == JobState::Failed {
            failed.push(job.name());
        }
    }
    match failed.as_slice() {
        [] => Ok(()),
        [only] if only.kind == Some(JobKind::Sweep) => {
            bail!(UserError::new(format!("{only} failed")).with_hint(format!("see `roadstead why {only}`")))
        }
        [only] if show_logs => bail!(UserError::new(format!("{only} failed"))),
        [only] => bail!(UserError::new(format!("{only} failed")).with_hint(format!("see `roadstead logs {only}`"))),
        _ => bail!(UserError::new(format!("{} of {} jobs failed", failed.len(), jobs.len()))),
    }
}
