//! `roadstead quota`: the quota trees, with what is used and borrowed.

use roadstead_api::live::{self, QuotaList};

use crate::error::UserError;
use crate::hub::{HubArgs, live_trouble};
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
    let quotas: QuotaList = hub.live(&format!("{}/quotas", live::PATH)).await.map_err(|error| {
        let trouble = live_trouble(&error);
        let error = anyhow::Error::new(error);
        match trouble {
            Some(trouble) => error.context(UserError::new(trouble).with_hint(
                "it needs `roadstead run --webhooks on`; `kubectl get clusterqueues -o yaml` shows each queue's own use",
            )),
            None => error.context("cannot ask the hub"),
        }
    })?;
    match args.output {
        Some(format) => output::print(format.render(&quotas)?),
        None if quotas.items.is_empty() => {
            output::note("No quota is set up. Create a ClusterQueue, and a LocalQueue that leads to it.");
            Ok(())
        }
        None => output::print(render::quotas(&quotas.items)),
    }
}
