//! `roadstead cancel`: deletes reservations, and jobs with their pods and copies on every cluster.
//!
//! A task may have no Job yet, so it is cancelled by being listed in its sweep.

use std::str::FromStr;

use anyhow::Context as _;
use futures::future::try_join_all;
use roadstead_api::reservation::Reservation;
use roadstead_api::sweep::IndexSet;
use roadstead_runtime::{ObjectKey, Propagation, Resource};
use serde_json::json;

use super::reservation_name;
use crate::error::UserError;
use crate::hub::{Hub, HubArgs, JobName};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// NAME, or KIND/NAME as in job/train, jobset/train or reservation/class. Tasks of a sweep are grid_7 or grid_500-999
    #[arg(required = true, value_name = "NAME")]
    targets: Vec<Target>,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(Clone)]
enum Target {
    Job(JobName),
    Tasks(String, IndexSet),
    Reservation(String),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').unwrap_or_default();
        // `kubectl get -o name` puts the group after the kind.
        match kind.split('.').next().unwrap_or(kind).to_lowercase().as_str() {
            "reservation" | "reservations" | "rsv" => Ok(Self::Reservation(reservation_name(name)?)),
            _ => match text.split_once('_') {
                Some((sweep, indexes)) => {
                    let indexes = indexes.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(indexes);
                    let indexes = indexes.parse::<IndexSet>().map_err(|error| error.to_string())?;
                    Ok(Self::Tasks(format!("{sweep}_0").parse::<JobName>()?.name, indexes))
                }
                None => text.parse().map(Self::Job),
            },
        }
    }
}

/// Something that exists.
enum Found {
    Object { resource: Resource, key: ObjectKey, uid: String },
    Tasks { sweep: String, indexes: IndexSet },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    // Every name is looked up first, so that a slip in one deletes nothing.
    for found in try_join_all(args.targets.iter().map(|target| find(&hub, target))).await? {
        let title = match found {
            Found::Object { resource, key, uid } => {
                let title = format!("{}/{}", resource.kind.to_lowercase(), key.name);
                // Left to its default, the API server would orphan a Job's pods.
                let deleted = hub.connection.delete(&resource, &key, Some(&uid), Propagation::Background).await;
                deleted.with_context(|| format!("cannot delete {title}"))?;
                title
            }
            Found::Tasks { sweep, indexes } => {
                let edit = hub.edit_sweep(&sweep, |stored| {
                    let cancelled: IndexSet = stored.spec.cancelled.iter().chain(indexes.iter()).collect();
                    Ok(vec![("cancelled", json!(cancelled))])
                });
                edit.await?;
                format!("sweep/{sweep}_{indexes}")
            }
        };
        output::confirm(format!("{title} cancelled\n"))?;
    }
    Ok(())
}

async fn find(hub: &Hub, target: &Target) -> anyhow::Result<Found> {
    match target {
        Target::Job(name) => hub.find(name).await.map(|job| match job.task {
            Some(index) => Found::Tasks { sweep: job.key.name, indexes: IndexSet::from_iter([index]) },
            None => Found::Object { resource: job.resource, key: job.key, uid: job.uid },
        }),
        Target::Tasks(sweep, indexes) => {
            hub.find_sweep(sweep).await?.require_tasks(indexes)?;
            Ok(Found::Tasks { sweep: sweep.clone(), indexes: indexes.clone() })
        }
        Target::Reservation(name) => {
            let (resource, key) = (Resource::of::<Reservation>(), ObjectKey::new(&hub.namespace, name));
            let found = hub.connection.get_opt(&resource, &key).await;
            let raw = found.with_context(|| format!("cannot read reservation/{name}"))?.with_context(|| {
                UserError::new(format!("there is no reservation `{name}` in namespace `{}`", hub.namespace))
                    .with_hint("`kubectl get reservations` lists those of a namespace, and `-n` chooses another")
            })?;
            Ok(Found::Object { resource, key, uid: raw.uid().to_owned() })
        }
    }
}
