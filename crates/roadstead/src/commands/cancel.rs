//! `roadstead cancel`: deletes reservations, and jobs with their pods and copies on every cluster.

use std::str::FromStr;

use anyhow::Context as _;
use futures::future::try_join_all;
use roadstead_api::reservation::Reservation;
use roadstead_runtime::{ObjectKey, Propagation, Resource};

use super::reservation_name;
use crate::error::UserError;
use crate::hub::{Hub, HubArgs, JobName};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// NAME, or KIND/NAME as in job/train, jobset/train or reservation/class
    #[arg(required = true, value_name = "NAME")]
    targets: Vec<Target>,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(Clone)]
enum Target {
    Job(JobName),
    Reservation(String),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').unwrap_or_default();
        // `kubectl get -o name` puts the group after the kind.
        match kind.split('.').next().unwrap_or(kind).to_lowercase().as_str() {
            "reservation" | "reservations" | "rsv" => Ok(Self::Reservation(reservation_name(name)?)),
            _ => text.parse().map(Self::Job),
        }
    }
}

/// An object that exists.
struct Found {
    resource: Resource,
    key: ObjectKey,
    uid: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    // Every name is looked up first, so that a slip in one deletes nothing.
    for Found { resource, key, uid } in try_join_all(args.targets.iter().map(|target| find(&hub, target))).await? {
        let title = format!("{}/{}", resource.kind.to_lowercase(), key.name);
        // Left to its default, the API server would orphan a Job's pods.
        let deleted = hub.connection.delete(&resource, &key, Some(&uid), Propagation::Background).await;
        deleted.with_context(|| format!("cannot delete {title}"))?;
        output::confirm(format!("{title} cancelled\n"))?;
    }
    Ok(())
}

async fn find(hub: &Hub, target: &Target) -> anyhow::Result<Found> {
    match target {
        Target::Job(name) => {
            hub.find(name).await.map(|job| Found { resource: job.resource, key: job.key, uid: job.uid })
        }
        Target::Reservation(name) => {
            let (resource, key) = (Resource::of::<Reservation>(), ObjectKey::new(&hub.namespace, name));
            let found = hub.connection.get_opt(&resource, &key).await;
            let raw = found.with_context(|| format!("cannot read reservation/{name}"))?.with_context(|| {
                UserError::new(format!("there is no reservation `{name}` in namespace `{}`", hub.namespace))
                    .with_hint("`kubectl get reservations` lists those of a namespace, and `-n` chooses another")
            })?;
            Ok(Found { resource, key, uid: raw.uid().to_owned() })
        }
    }
}
