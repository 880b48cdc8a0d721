//! `roadstead quota`: the quota trees with what is used and borrowed, their users, and the GPUs in use outside them.

use roadstead_api::live::{self, QuotaList, UnqueuedUseList};

use crate::hub::{Hub, HubArgs, without_live_api};
use crate::output::{self, DataFormat};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// Show only the GPUs that pods hold without having been queued
    #[arg(long)]
    unqueued: bool,
    /// Print data in place of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<DataFormat>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let mut tables = match (args.output, args.unqueued) {
        (Some(format), true) => return output::print(format.render(&unqueued(&hub).await?)?),
        (Some(format), false) => return output::print(format.render(&quotas(&hub).await?)?),
        (None, true) => Vec::new(),
        (None, false) => match &quotas(&hub).await?.items[..] {
            [] => {
                output::note("No quota is set up. Create a ClusterQueue, and a LocalQueue that leads to it.");
                Vec::new()
            }
            roots => vec![render::quotas(roots), render::users(roots)],
        },
    };
    tables.push(render::unqueued(&unqueued(&hub).await?.items));
    tables.retain(|table| !table.is_empty());
    if args.unqueued && tables.is_empty() {
        output::note("No pod that you may list holds a GPU without having been queued.");
    }
    output::print(tables.join("\n"))
}

async fn quotas(hub: &Hub) -> anyhow::Result<QuotaList> {
    let answer = hub.live(&format!("{}/quotas", live::PATH)).await;
    answer.map_err(|error| without_live_api(error, "`kubectl get clusterqueues -o yaml` shows each queue's own use"))
}

async fn unqueued(hub: &Hub) -> anyhow::Result<UnqueuedUseList> {
    let answer = hub.live(&format!("{}/unqueueduses", live::PATH)).await;
    answer.map_err(|error| without_live_api(error, "`kubectl describe nodes` shows which pods hold GPUs"))
}
