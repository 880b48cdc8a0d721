//! Quota and reservations for a replay, from the same manifests that a hub takes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail, ensure};
use jiff::{Timestamp, ToSpan as _};
use k8s_openapi::Resource as _;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as ApiTime;
use roadstead_api::reservation::{self, Reservation, ReservationSpec, Schedule, Window};
use roadstead_api::{kueue, names};
use roadstead_planner::{self as planner, QuotaConfig, Time, quantity};
use roadstead_simulator::{Booking, Windows};
use serde_json::Value;

use super::log::Log;
use crate::error::UserError;
use crate::{manifest, output};

/// What the files of `-f` hold.
#[derive(Default)]
pub struct Manifests {
    /// It is absent if they hold no quota object.
    pub quota: Option<QuotaConfig>,
    /// Each with where it was written.
    reservations: Vec<(String, Reservation)>,
}

impl Manifests {
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let (mut manifests, mut origins) = (Self::default(), BTreeMap::new());
        for path in paths {
            for manifest::Document { origin, object } in manifest::read(path)? {
                let origin = origin.to_string();
                let failure = || UserError::new(format!("cannot use {origin}"));
                let parts = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]];
                if let Some(first) = origins.insert(parts.map(Value::to_string), origin.clone()) {
                    return Err(anyhow!("the same object is in {first}").context(failure()));
                }
                manifests.add(&origin, object).with_context(failure)?;
            }
        }
        Ok(manifests)
    }

    fn add(&mut self, origin: &str, object: Value) -> anyhow::Result<()> {
        let (Some(kind), Some(_)) = (object["kind"].as_str(), object["metadata"]["name"].as_str()) else {
            bail!("it is not a Kubernetes object, which has `kind` and `metadata.name`");
        };
        match kind {
            "Reservation" => self.reservations.push((origin.to_owned(), strictly(&object)?)),
            "ResourceFlavor" | "ClusterQueue" | "LocalQueue" | "Cohort" => {
                let object = kueue::convert(object, kueue::ClusterQueue::API_VERSION)?;
                roadstead_ledger::add_quota_object(self.quota.get_or_insert_default(), &object);
            }
            _ => output::warn(format_args!("{origin} is left out: a {kind} plays no part in a replay")),
        }
        Ok(())
    }

    /// The reservations, on the log's dates and a machine of `processors`.
    pub fn bookings(&self, log: &Log, processors: u32) -> anyhow::Result<Vec<Booking>> {
        let span = log.span()?;
        let booking = |(origin, reservation): &(String, Reservation)| {
            booking(reservation, span, processors).with_context(|| UserError::new(format!("cannot use {origin}")))
        };
        self.reservations.iter().map(booking).collect()
    }
}

/// The windows of a Reservation, in the planner's time.
#[derive(Debug)]
struct Scheduled(Schedule);

impl Windows for Scheduled {
    fn within(&self, span: planner::Window) -> Vec<planner::Window> {
        let time = |at: Timestamp| Time(at.as_millisecond());
        let windows = self.0.between(timestamp(span.start), timestamp(span.end)).into_iter();
        windows.map(|it| planner::Window { start: time(it.start), end: time(it.end) }).collect()
    }
}

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.0).unwrap_or(Timestamp::MAX)
}

/// Refuses a misspelt field, as the hub would.
fn strictly(object: &Value) -> anyhow::Result<Reservation> {
    let reservation: Reservation =
        serde_path_to_error::deserialize(object).map_err(|error| anyhow!("`{}`: {}", error.path(), error.inner()))?;
    let mut unknown = None;
    let _: ReservationSpec = serde_ignored::deserialize(&object["spec"], |path| unknown = Some(path.to_string()))
        .map_err(|_| anyhow!("it has no `spec`"))?;
    match unknown {
        Some(path) => bail!("a Reservation has no field `spec.{}`", path.replace(".?", "")),
        None => Ok(reservation),
    }
}

fn booking(reservation: &Reservation, span: Window, machine: u32) -> anyhow::Result<Booking> {
    let Reservation { metadata, spec, .. } = reservation;
    spec.schedule()?;
    let windows = Arc::new(Scheduled(moved_into(spec, span)?.schedule()?));
    let namespace = metadata.namespace.clone().unwrap_or_else(|| "default".to_owned());
    let queue = spec.queue_name.clone().unwrap_or_else(|| names::DEFAULT_QUEUE.to_owned());
    Ok(Booking {
        name: metadata.name.clone().unwrap_or_default(),
        queue: spec.maintenance.is_none().then_some((namespace, queue)),
        processors: if spec.maintenance.is_some() { machine } else { processors(spec)? },
        windows,
    })
}

/// A log knows of no other resource.
fn processors(spec: &ReservationSpec) -> anyhow::Result<u32> {
    let mut millicores = 0_u64;
    for set in &spec.pod_sets {
        let each = set.requests.get("cpu").map_or(Ok(0), |cpu| quantity::parse("cpu", cpu.as_str()))?;
        millicores = millicores.saturating_add(each.saturating_mul(set.count.into()));
    }
    ensure!(millicores > 0, "its `podSets` request no cpu, which is all that the machine of a log has");
    Ok(millicores.div_ceil(1000).try_into().unwrap_or(u32::MAX))
}

/// A repeating reservation that was written for a later time is moved back by whole weeks, to cover all of `span`.
fn moved_into(spec: &ReservationSpec, span: Window) -> anyhow::Result<ReservationSpec> {
    let (Some(repeat), Some(start), Some(end)) = (&spec.repeat, &spec.start, &spec.end) else {
        return Ok(spec.clone());
    };
    if start.0 < span.end {
        return Ok(spec.clone());
    }
    let zone = reservation::time_zone(&repeat.time_zone)?;
    let weeks = (start.0.duration_since(span.start).as_hours() / (7 * 24) + 2).weeks();
    let back = |time: &ApiTime| time.0.to_zoned(zone.clone()).checked_sub(weeks).map(|it| ApiTime(it.timestamp()));
    Ok(ReservationSpec { start: Some(back(start)?), end: Some(back(end)?), ..spec.clone() })
}
