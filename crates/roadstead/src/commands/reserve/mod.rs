//! `roadstead reserve`: books room for a time, and waits to hear whether it is confirmed.

mod spec;
mod when;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use roadstead_api::reservation::{Phase, Reservation, ReservationSpec, ReservationStatus};
use roadstead_api::{duration, names};
use roadstead_runtime::{ApiError, Propagation, Raw, Resource, Scope, Store, Watches};
use tokio::sync::Notify;

use self::spec::{RoomArgs, TimeArgs};
use super::{ZoneArgs, reservation_name};
use crate::error::UserError;
use crate::hub::{Hub, HubArgs, INSTALL_HINT};
use crate::output::{self, DataFormat};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// The name that jobs and pods will join it by
    #[arg(value_parser = reservation_name)]
    name: String,
    /// Print the manifest, with no cluster
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the verdict
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    timeout: Duration,
    /// Print the object in place of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<DataFormat>,
    #[command(flatten)]
    time: TimeArgs,
    #[command(flatten)]
    zone: ZoneArgs,
    #[command(flatten)]
    room: RoomArgs,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (name, zone) = (&args.name, args.zone.get());
    let mut reservation = Reservation::new("", name, spec::spec(&args.time, &args.room, Timestamp::now(), &zone)?);
    warn_of_what_is_not_reserved(&reservation.spec);
    if args.dry_run {
        reservation.metadata.namespace.clone_from(&args.hub.namespace);
        return output::print(args.output.unwrap_or(DataFormat::Yaml).render(&reservation)?);
    }

    let (hub, resource) = (args.hub.connect().await?, Resource::of::<Reservation>());
    reservation.metadata.namespace = Some(hub.namespace.clone());
    let created = hub.connection.create(&resource, &hub.namespace, &reservation).await;
    let created = created.map_err(|error| not_created(error, name))?;
    let decided = verdict(&hub, &created, args.timeout).await?;

    if let Some(status) = decided.status.as_ref().filter(|status| status.phase == Phase::Refused) {
        let removed = hub.connection.delete(&resource, created.key(), Some(created.uid()), Propagation::Background);
        if let Err(error) = removed.await {
            output::warn(format_args!("the refused object is left, and holds nothing: {error}"));
        }
        return Err(refusal(name, status, &zone));
    }
    output::confirm(match args.output {
        Some(format) => format.render(&*decided)?,
        None => render::booking(&decided, &Timestamp::now().to_zoned(zone)),
    })
}

/// Work may not request a resource that the slots lack, and most pods request these two.
fn warn_of_what_is_not_reserved(spec: &ReservationSpec) {
    let is_missing = |resource: &&str| spec.pod_sets.iter().any(|set| !set.requests.contains_key(*resource));
    let missing: Vec<_> = ["cpu", "memory"].into_iter().filter(is_missing).collect();
    if !missing.is_empty() {
        let (resources, flags) = (missing.join(" or "), missing.join("` and `--"));
        output::warn(format_args!(
            "no {resources} is reserved, so a pod that requests any cannot join; pass `--{flags}`"
        ));
    }
}

fn not_created(error: ApiError, name: &str) -> anyhow::Error {
    let message = format!("cannot create reservation/{name}");
    let hint = if error.is_already_exists() {
        format!("choose another name, or first run `roadstead cancel reservation/{name}`")
    } else if error.is_unserved() {
        INSTALL_HINT.to_owned()
    } else {
        return anyhow::Error::new(error).context(message);
    };
    anyhow::Error::new(error).context(UserError::new(message).with_hint(hint))
}

/// The reservation, once it is confirmed or refused.
async fn verdict(hub: &Hub, created: &Raw, timeout: Duration) -> anyhow::Result<Arc<Reservation>> {
    let (changed, name) = (Arc::new(Notify::new()), created.name());
    let bell = changed.clone();
    let store = Store::<Reservation>::new(move |_| bell.notify_one());
    let scope = Scope::object(Resource::of::<Reservation>(), created.key());
    let watch = Watches::new(hub.connection.clone()).subscribe(scope, store.clone());
    let decided = async {
        watch.synced().await;
        loop {
            match store.get(created.key()).filter(|it| it.metadata.uid.as_deref() == Some(created.uid())) {
                None => bail!(UserError::new(format!("reservation/{name} was deleted before it was decided"))),
                Some(it) if it.status.as_ref().is_some_and(|status| status.phase != Phase::Pending) => return Ok(it),
                Some(_) => changed.notified().await,
            }
        }
    };
    tokio::time::timeout(timeout, decided).await.unwrap_or_else(|_| {
        let cause = watch.failure().map_or_else(
            || anyhow!("nothing has decided it; check that `roadstead run` is running"),
            |failure| anyhow!("cannot watch it: {failure}"),
        );
        Err(cause).context(format!(
            "no verdict on reservation/{name} after {}. It may yet be confirmed: see `kubectl get reservation {name}`",
            duration::format(timeout)
        ))
    })
}

fn refusal(name: &str, status: &ReservationStatus, zone: &TimeZone) -> anyhow::Error {
    let mut refused = UserError::new(format!("reservation/{name} is refused"));
    if let Some(earliest) = &status.earliest_start {
        let earliest = earliest.0.to_zoned(zone.clone());
        let (words, flag) = (render::moment(&earliest), earliest.strftime("%FT%T%:z"));
        refused =
            refused.with_hint(format!("the earliest time that would fit is {words}; ask for it with `--start {flag}`"));
    }
    match status.condition(names::CONFIRMED_CONDITION) {
        Some(condition) => anyhow!("{}", condition.message).context(refused),
        None => refused.into(),
    }
}
