//! `roadstead why`: why a job waits, or how it stands.

use jiff::Timestamp;

use super::ZoneArgs;
use crate::hub::{HubArgs, JobName};
use crate::output::{self, DataFormat};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// NAME, or KIND/NAME as in job/train or jobset/train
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
    let job = hub.explain(&hub.find(&args.job).await?).await?;
    output::print(match args.output {
        Some(format) => format.render(&job)?,
        None => render::why(&job, &Timestamp::now().to_zoned(args.zone.get())),
    })
}
