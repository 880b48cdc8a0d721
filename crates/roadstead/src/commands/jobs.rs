//! `roadstead jobs`: the queued jobs of a namespace, and optionally their changes as they come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::List;
use roadstead_api::live::QueuedJob;
use roadstead_runtime::{ObjectKey, Raw, Scope, Subscriber, Watches};
use tokio::sync::Notify;

use crate::hub::{Hub, HubArgs, JobName};
use crate::output::{self, ListFormat, Table};
use crate::render::JobColumns;

/// A burst of changes is gathered for this long, and then costs one request.
const GATHERING: Duration = Duration::from_millis(300);

/// Positions also move when jobs in other namespaces do, which no watch of the user's would show.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// List the jobs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// List the tasks of this sweep that wait, run or are still on record
    #[arg(long, value_name = "NAME", conflicts_with = "all_namespaces")]
    sweep: Option<JobName>,
    /// After the list, print each job again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// Print more columns, names alone, or data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<ListFormat>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let namespace = if args.all_namespaces { "" } else { &hub.namespace };
    let sweep = match &args.sweep {
        Some(sweep) => Some(hub.find_sweep(&sweep.name).await?),
        None => None,
    };
    let list = async || match &sweep {
        Some(sweep) => hub.tasks(sweep).await,
        None => hub.jobs(namespace).await,
    };
    let jobs = list().await?;
    let columns = JobColumns { namespace: args.all_namespaces, wide: args.output == Some(ListFormat::Wide) };
    let mut printer = Printer { format: args.output, columns, table: columns.table(&[], Timestamp::now()) };
    match args.output.and_then(ListFormat::data) {
        _ if args.watch => watch(&hub, namespace, jobs, list, printer).await,
        Some(format) => output::print(format.render(&List { items: jobs })?),
        None if jobs.is_empty() && sweep.is_some() => {
            output::note("None of its tasks has a Job at present.");
            Ok(())
        }
        None if jobs.is_empty() => {
            let place = if args.all_namespaces { "any namespace".into() } else { format!("namespace `{namespace}`") };
            output::note(format_args!("No jobs in {place}."));
            Ok(())
        }
        None => printer.print(jobs.iter()),
    }
}

async fn watch(
    hub: &Hub,
    namespace: &str,
    mut jobs: Vec<QueuedJob>,
    list: impl AsyncFn() -> anyhow::Result<Vec<QueuedJob>>,
    mut printer: Printer,
) -> anyhow::Result<()> {
    let bell = Arc::new(Bell::default());
    let streams = Watches::new(hub.connection.clone());
    let _watches: Vec<_> = (hub.job_resources().await?.into_iter())
        .map(|resource| streams.subscribe(Scope::all(resource).in_namespace(namespace).metadata_only(), bell.clone()))
        .collect();

    let mut shown = BTreeMap::new();
    loop {
        printer.print(jobs.iter().filter(|job| shown.remove(&job.metadata.uid).as_ref() != Some(*job)))?;
        for gone in shown.values() {
            let fate = if gone.task.is_some() { "no longer has a Job" } else { "was deleted" };
            output::note(format_args!("{} {fate}", JobName::of(gone)));
        }
        shown = jobs.into_iter().map(|job| (job.metadata.uid.clone(), job)).collect();

        let _ = tokio::time::timeout(LONGEST_SILENCE, bell.0.notified()).await;
        tokio::time::sleep(GATHERING).await;
        jobs = list().await?;
    }
}

/// Prints jobs one by one, in batches that share a heading.
struct Printer {
    format: Option<ListFormat>,
    columns: JobColumns,
    table: Table,
}

impl Printer {
    fn print<'a>(&mut self, mut jobs: impl Iterator<Item = &'a QueuedJob>) -> anyhow::Result<()> {
        if let Some(format) = self.format.and_then(ListFormat::data) {
            return jobs.try_for_each(|job| output::print(format.render(job)?));
        }
        if self.format == Some(ListFormat::Name) {
            return output::print(jobs.map(|job| format!("{}\n", JobName::of(job))).collect::<String>());
        }
        let mut jobs = jobs.peekable();
        // The heading waits for the first row, so that it is as wide.
        if jobs.peek().is_none() {
            return Ok(());
        }
        let now = Timestamp::now();
        jobs.for_each(|job| self.table.row(self.columns.row(job, now)));
        output::print(self.table.take())
    }
}

/// Rings when any watched object changes.
#[derive(Default)]
struct Bell(Notify);

impl Subscriber for Bell {
    fn apply(&self, _: &Raw) {
        self.0.notify_one();
    }

    fn delete(&self, _: &ObjectKey) {
        self.0.notify_one();
    }
}
