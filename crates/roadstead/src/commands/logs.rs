//! `roadstead logs`: what a job's pods print, wherever they run.

use std::slice;

use anyhow::bail;
use roadstead_api::live::{JobKind, LogOptions};

use crate::error::UserError;
use crate::hub::{HubArgs, JobName, Tracker};

#[derive(clap::Args)]
pub struct Args {
    /// NAME, or KIND/NAME as in job/train or jobset/train, or SWEEP_INDEX for a task
    job: JobName,
    /// Wait for the job to start, and go on until it ends
    #[arg(short, long)]
    follow: bool,
    /// Only this pod [default: all]
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// This container of each pod [default: the first]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Start this many lines before the end of each log
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let mut job = hub.find(&args.job).await?;
    if args.follow && job.task.is_some() {
        job = hub.until_queued(job).await?;
    } else if args.follow && job.kind() == JobKind::Sweep {
        let name = &job.key.name;
        bail!(UserError::new("the tasks of a sweep are followed one at a time").with_hint(format!(
            "name one, as in `{name}_7`, or watch them all with `roadstead jobs --sweep {name} --watch`"
        )));
    }
    let options = LogOptions { pod: args.pod, container: args.container, tail_lines: args.tail, ..Default::default() };
    if args.follow && job.task.is_none() {
        let mut tracker = Tracker::start(&hub, slice::from_ref(&job));
        hub.follow_logs(&job, &options, &mut tracker).await.map(drop)
    } else {
        hub.print_logs(&job, &options).await
    }
}
