//! From the flags of `reserve` to what a Reservation asks for. It needs no cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use roadstead_api::reservation::{Maintenance, Repeat, ReservationSpec, ReservedPodSet};
use roadstead_api::{duration, names};

use super::when::{Rhythm, When};
use crate::commands::{RequestArgs, key_value, label_value};
use crate::error::UserError;

/// The flags that say when.
#[derive(clap::Args)]
#[command(next_help_heading = "When", group(clap::ArgGroup::new("until_when").args(["length", "end"]).required(true)))]
pub struct TimeArgs {
    /// When the first window opens: `2027-01-05 09:00`, `2027-01-05T09:00:00Z`, `+10m` or `now`
    #[arg(long, value_name = "TIME")]
    start: When,
    /// How long a window lasts, such as 90m or 3h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse)]
    length: Option<Duration>,
    /// When the first window closes, written as `--start` is
    #[arg(long, value_name = "TIME")]
    end: Option<When>,
    /// Repeat it at the same time on the clock: daily, weekdays, weekly, or days as in `mon,wed`
    #[arg(long, value_name = "DAYS")]
    repeat: Option<Rhythm>,
    /// The last date that a window may open on, such as 2027-06-04 [default: no end]
    #[arg(long, value_name = "DATE", requires = "repeat", value_parser = date)]
    until: Option<Date>,
    /// Dates to leave out
    #[arg(long, value_name = "DATE,...", requires = "repeat", value_parser = date, value_delimiter = ',')]
    except: Vec<Date>,
}

/// The flags that say what.
#[derive(clap::Args)]
#[command(next_help_heading = "Room")]
pub struct RoomArgs {
    /// How many pods to keep room for [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pods: Option<u32>,
    #[command(flatten)]
    requests: RequestArgs,
    /// Labels that the nodes must have
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = key_value, value_delimiter = ',')]
    node_selector: Vec<(String, String)>,
    /// The LocalQueue whose quota is charged [default: `default`, if there is one]
    #[arg(short, long, value_name = "NAME", value_parser = label_value)]
    queue: Option<String>,
    /// Only on this cluster [default: any, or the hub for maintenance]
    #[arg(long, value_name = "NAME", value_parser = label_value)]
    cluster: Option<String>,
    /// Give up the rest of a window that nothing uses this long after it opens
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    release_after: Option<Duration>,
    /// In place of room for pods, empty these nodes
    #[arg(long, value_name = "NODE,...", value_delimiter = ',', value_parser = node_name)]
    #[arg(conflicts_with_all = ["pods", "cpu", "memory", "gpu", "resource", "node_selector", "queue", "release_after"])]
    maintenance: Vec<String>,
}

fn date(text: &str) -> Result<Date, &'static str> {
    text.trim().parse().map_err(|_| "write a real date as 2027-06-04")
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_start_matches("node/");
    (!name.is_empty()).then(|| name.to_owned()).ok_or("a node's name is missing")
}

/// The spec, checked as far as it can be without a cluster.
pub fn spec(time: &TimeArgs, room: &RoomArgs, now: Timestamp, zone: &TimeZone) -> anyhow::Result<ReservationSpec> {
    let start = time.start.resolve(now, zone)?;
    let end = match time.end {
        Some(end) => end.resolve(now, zone)?,
        None => When::FromNow(time.length.unwrap_or_default()).resolve(start, zone)?,
    };
    ensure!(end > start, UserError::new("the window must close at least a second after it opens"));
    let spec = ReservationSpec {
        start: Some(Time(start)),
        end: Some(Time(end)),
        repeat: time.repeat.as_ref().map(|rhythm| time.repeat(rhythm, zone)).transpose()?,
        ..room.spec()?
    };
    let schedule = spec.schedule().context(UserError::new("cannot repeat the window like that"))?;
    ensure!(schedule.next(now).is_some(), UserError::new("that time has passed"));
    Ok(spec)
}

impl TimeArgs {
    fn repeat(&self, rhythm: &Rhythm, zone: &TimeZone) -> anyhow::Result<Repeat> {
        let time_zone = zone.iana_name().context(
            UserError::new("a repeat follows the clock of a time zone, and this machine's has no name")
                .with_hint("pass `--time-zone`, as in `--time-zone Europe/Stockholm`"),
        )?;
        Ok(Repeat {
            every: rhythm.every,
            weekdays: rhythm.weekdays.clone(),
            time_zone: time_zone.to_owned(),
            until: self.until,
            except: self.except.clone(),
        })
    }
}

impl RoomArgs {
    fn spec(&self) -> anyhow::Result<ReservationSpec> {
        if !self.maintenance.is_empty() {
            let nodes = BTreeSet::from_iter(self.maintenance.clone()).into_iter().collect();
            let maintenance = Some(Maintenance { cluster: self.cluster.clone(), nodes });
            return Ok(ReservationSpec { maintenance, ..ReservationSpec::default() });
        }
        let requests = self.requests.get()?;
        ensure!(
            !requests.is_empty(),
            UserError::new("there is nothing to reserve")
                .with_hint("say what each pod needs with `--cpu`, `--memory` or `--gpu`, or use `--maintenance`")
        );
        let pod_set = ReservedPodSet {
            count: self.pods.unwrap_or(1),
            requests: requests.into_iter().map(|(resource, amount)| (resource.to_owned(), amount.into())).collect(),
            node_selector: self.node_selector.iter().cloned().collect(),
            ..ReservedPodSet::default()
        };
        let only = |cluster: String| LabelSelector {
            match_labels: Some([(names::CLUSTER_LABEL.to_owned(), cluster)].into()),
            ..LabelSelector::default()
        };
        Ok(ReservationSpec {
            pod_sets: vec![pod_set],
            queue_name: self.queue.clone(),
            cluster_selector: self.cluster.clone().map(only),
            release_unused_after: self.release_after.map(duration::format),
            ..ReservationSpec::default()
        })
    }
}
