//! `roadstead cancel`: deletes jobs, and with them their pods and copies on every cluster.

use anyhow::Context as _;
use futures::future::try_join_all;
use roadstead_runtime::Propagation;

use crate::hub::{HubArgs, JobName};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// NAME, job/NAME or appwrapper/NAME
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<JobName>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    // Every name is looked up first, so that a slip in one deletes nothing.
    for job in try_join_all(args.jobs.iter().map(|name| hub.find(name))).await? {
        // Left to its default, the API server would orphan a Job's pods.
        let deleted = hub.connection.delete(&job.resource, &job.key, Some(&job.uid), Propagation::Background).await;
        deleted.with_context(|| format!("cannot delete {}", job.name()))?;
        output::confirm(format!("{} cancelled\n", job.name()))?;
    }
    Ok(())
}
