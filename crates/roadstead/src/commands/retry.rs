//! `roadstead retry`: runs the failed tasks of a sweep again.

use anyhow::{bail, ensure};
use roadstead_api::live::JobKind;
use roadstead_api::sweep::{IndexSet, Sweep};
use serde_json::json;

use crate::error::UserError;
use crate::hub::{HubArgs, JobName};
use crate::{output, render};

#[derive(clap::Args)]
pub struct Args {
    /// NAME or sweep/NAME
    sweep: JobName,
    /// Also run the tasks that were cancelled
    #[arg(long)]
    cancelled: bool,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let JobName { kind, name, task } = &args.sweep;
    ensure!(
        kind.is_none_or(|kind| kind == JobKind::Sweep) && task.is_none(),
        UserError::new(format!("`{}` is not a whole sweep", args.sweep))
            .with_hint("`retry` runs all the failed tasks of a sweep again; to run another job again, submit it again")
    );
    let (hub, mut count) = (args.hub.connect().await?, 0);
    let edit = hub.edit_sweep(name, |Sweep { spec, status, .. }| {
        let status = status.unwrap_or_default();
        let cancelled = if args.cancelled { IndexSet::default() } else { spec.cancelled.clone() };
        let unsuccessful = status.failed_indexes.iter().chain(spec.cancelled.iter());
        let is_due = |index: &u32| !cancelled.contains(*index) && !status.succeeded_indexes.contains(*index);
        let again: IndexSet = unsuccessful.filter(is_due).collect();
        if again.is_empty() {
            let error = UserError::new(format!("sweep/{name} has no failed task"));
            let hint = "`--cancelled` runs those that were cancelled";
            bail!(if status.failed > 0 { error.with_hint(hint) } else { error });
        }
        count = again.len();
        let reruns = spec.reruns.max(status.reruns).saturating_add(1);
        Ok(vec![("reruns", json!(reruns)), ("cancelled", json!(cancelled))])
    });
    edit.await?;
    output::confirm(format!("sweep/{name}: {} will run again\n", render::counted(count, "task")))
}
