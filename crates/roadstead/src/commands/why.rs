//! `roadstead why`: why a job waits, or how it stands.

use jiff::Timestamp;
use roadstead_api::live::JobState;

use super::ZoneArgs;
use crate::hub::{HubArgs, JobName};
use crate::output::{self, DataFormat};
use crate::render;

/// How many lines of a failed job's log are shown.
const LAST_LINES: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// NAME, or KIND/NAME as in job/train or jobset/train, or SWEEP_INDEX for a task
    job: JobName,
    /// Print data in place of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<DataFormat>,
    #[command(flatten)]
    zone: ZoneArgs,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let stored = hub.find(&args.job).await?;
    let job = hub.explain(&stored).await?;
    if let Some(format) = args.output {
        return output::print(format.render(&job)?);
    }
    output::print(render::why(&job, &Timestamp::now().to_zoned(args.zone.get())))?;
    if let Some(ending) = job.ending.as_ref().filter(|ending| ending.has_log && job.state == JobState::Failed)
        && let Some(log) = hub.last_words(&stored, ending, LAST_LINES).await
    {
        output::print(render::last_words(&log))?;
    }
    Ok(())
}
