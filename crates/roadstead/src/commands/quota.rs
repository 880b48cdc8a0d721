//! `roadstead quota`: the quota trees, with what is used and borrowed.

use roadstead_api::live::{self, QuotaList};

use crate::hub::{HubArgs, without_live_api};
use crate::output::{self, DataFormat};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// Print data in place of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<DataFormat>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let quotas: QuotaList = hub
        .live(&format!("{}/quotas", live::PATH))
        .await
        .map_err(|error| without_live_api(error, "`kubectl get clusterqueues -o yaml` shows each queue's own use"))?;
    match args.output {
        Some(format) => output::print(format.render(&quotas)?),
        None if quotas.items.is_empty() => {
            output::note("No quota is set up. Create a ClusterQueue, and a LocalQueue that leads to it.");
            Ok(())
        }
        None => output::print(render::quotas(&quotas.items)),
    }
}
