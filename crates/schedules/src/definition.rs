//! A schedule as the engine sees it, whether it was written as a Schedule or as a ConfigMap. It is checked once, here.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_access::Seal;
use roadstead_api::duration;
use roadstead_api::names::{AUTHOR_ANNOTATION, QUEUE_NAME_LABEL};
use roadstead_api::reservation::ReservedPodSet;
use roadstead_api::schedule::{
    BackupType, CatchUp, Overlap, RUN_NOW_ANNOTATION, Schedule, ScheduleSpec, ScheduleStatus,
};
use roadstead_api::timestamp::later;
use roadstead_cron::{Calendar, Dialect};
use roadstead_runtime::{ParseError, Raw};
use serde::Deserialize;
use serde_json::json;

use crate::run::Run;
use crate::target::job::POD_CANNOT_START;
use crate::{Problem, authority, legacy, names, target};

const DEFAULT_HISTORY: u32 = 3;

/// One version of one schedule.
#[derive(Debug)]
pub(crate) struct Definition {
    pub uid: String,
    pub version: String,
    pub generation: Option<i64>,
    pub created: Timestamp,
    /// Whom its Jobs are charged to.
    pub author: Option<String>,
    /// The value of the annotation that asks for a run now.
    pub request: Option<String>,
    pub rules: Result<Rules, Problem>,
    pub status: ScheduleStatus,
}

/// What a valid schedule asks for.
#[derive(Debug)]
pub(crate) struct Rules {
    pub calendar: Calendar,
    /// Changes when the calendar does.
    pub calendar_text: String,
    pub is_suspended: bool,
    /// This schedule's share of the jitter.
    pub delay: Duration,
    pub policy: Policy,
    pub action: Action,
    pub backup: Option<Backup>,
    pub room: Option<Box<Room>>,
    /// Something that is allowed, but seldom meant.
    pub advice: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub starting_deadline: Option<Duration>,
    pub catch_up: CatchUp,
    pub overlap: Overlap,
    /// Whether a run whose pod cannot start is replaced, whatever `overlap` says.
    pub replaces_stuck_runs: bool,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub retry_delay: Duration,
    pub keep_succeeded: u32,
    pub keep_failed: u32,
}

/// What each attempt starts.
#[derive(Debug)]
pub(crate) enum Action {
    Native {
        /// The target, as JSON. Parsed, a Job's template would take ten times the memory, for a use once a slot.
        target: Box<str>,
        queue: Option<String>,
    },
    LegacyBackup(Box<legacy::backup::Request>),
    LegacyPolicy(Box<legacy::policy::Request>),
}

/// A database takes one backup at a time, from all the schedules of its namespace.
#[derive(Debug)]
pub(crate) struct Backup {
    pub database: String,
    pub kind: BackupType,
}

/// What to book for each slot.
#[derive(Debug)]
pub(crate) struct Room {
    pub length: Duration,
    pub pod_sets: Vec<ReservedPodSet>,
    pub queue: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            starting_deadline: None,
            catch_up: CatchUp::default(),
            overlap: Overlap::default(),
            replaces_stuck_runs: false,
            timeout: None,
            retries: 0,
            retry_delay: Duration::from_secs(10),
            keep_succeeded: DEFAULT_HISTORY,
            keep_failed: DEFAULT_HISTORY,
        }
    }
}

impl Policy {
    pub fn gives_up_on(&self, run: &Run) -> bool {
        self.replaces_stuck_runs && run.status.reason == POD_CANNOT_START
    }
}

impl Definition {
    /// Reads a Schedule. `seal` is absent where webhooks are off.
    pub fn of_schedule(object: &Raw, seal: Option<&Seal>) -> Result<Self, ParseError> {
        #[derive(Deserialize)]
        struct Outline {
            metadata: ObjectMeta,
        }

        let (schedule, checked) = match object.parse::<Schedule>() {
            Ok(schedule) => {
                let checked = authority::check(seal, &schedule);
                (schedule, checked)
            }
            Err(error) => {
                let schedule = Schedule { metadata: object.parse::<Outline>()?.metadata, ..Schedule::default() };
                (schedule, Err(Problem::new("InvalidSpec", error)))
            }
        };
        let created = created(&schedule.metadata);
        let rules = checked.and_then(|()| Rules::of_spec(&schedule.spec, object.uid(), created));
        Ok(Self::new(schedule.metadata, rules, schedule.status.unwrap_or_default()))
    }

    pub fn new(metadata: ObjectMeta, rules: Result<Rules, Problem>, status: ScheduleStatus) -> Self {
        let is_deleted = metadata.deletion_timestamp.is_some();
        let request = metadata.annotations.as_ref().and_then(|annotations| annotations.get(RUN_NOW_ANNOTATION));
        Self {
            created: created(&metadata),
            author: metadata.annotations.as_ref().and_then(|annotations| annotations.get(AUTHOR_ANNOTATION).cloned()),
            // The status keeps the last request, and an annotation may be far longer than is useful there.
            request: request.filter(|request| !request.is_empty()).map(|request| request.chars().take(253).collect()),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation,
            rules: if is_deleted { Err(Problem::new("Deleting", "The schedule is being deleted")) } else { rules },
            status,
        }
    }

    /// The rules, if slots are to be claimed by them.
    pub fn in_force(&self) -> Option<&Rules> {
        self.rules.as_ref().ok().filter(|rules| !rules.is_suspended)
    }

    pub fn backup(&self) -> Option<&Backup> {
        self.rules.as_ref().ok()?.backup.as_ref()
    }
}

impl Rules {
    pub fn of_spec(spec: &ScheduleSpec, uid: &str, created: Timestamp) -> Result<Self, Problem> {
        let zone = spec.time_zone.as_deref().map_or(Ok(TimeZone::UTC), roadstead_cron::zone);
        let zone = zone.map_err(|error| Problem::new("InvalidTimeZone", format!("spec.timeZone: {error}")))?;
        let calendar = Calendar::parse(&spec.schedule, Dialect::Native, zone)
            .map_err(|error| Problem::new("InvalidSchedule", format!("spec.schedule: {error}")))?;
        let optional = |field, text: &Option<String>| text.as_deref().map(|text| length(field, text)).transpose();
        let policy = Policy {
            starting_deadline: optional("startingDeadline", &spec.starting_deadline)?,
            catch_up: spec.catch_up,
            overlap: spec.overlap,
            replaces_stuck_runs: false,
            timeout: optional("timeout", &spec.timeout)?,
            retries: spec.retries,
            retry_delay: optional("retryDelay", &spec.retry_delay)?.unwrap_or(Policy::default().retry_delay),
            keep_succeeded: spec.history.succeeded.unwrap_or(DEFAULT_HISTORY),
            keep_failed: spec.history.failed.unwrap_or(DEFAULT_HISTORY),
        };
        let jitter = optional("jitter", &spec.jitter)?;
        let labelled = spec.target.job.as_ref().and_then(|job| job.metadata.labels.get(QUEUE_NAME_LABEL));
        let queue = spec.queue_name.as_ref().or(labelled).cloned();
        let room = match &spec.reservation {
            None => None,
            Some(room) => {
                let length = length("reservation.length", &room.length)?;
                Some(Box::new(Room { length, pod_sets: room.pod_sets.clone(), queue: queue.clone() }))
            }
        };
        let backup = target::check(&spec.target).map_err(|message| Problem::new("InvalidTarget", message))?;
        Ok(Self {
            calendar_text: calendar_text(&calendar, &spec.schedule),
            calendar: calendar.counted_from(created),
            is_suspended: spec.suspend,
            delay: Duration::from_secs(jitter.map_or(0, |jitter| names::hash(uid) % jitter.as_secs())),
            policy,
            action: Action::Native { target: json!(spec.target).to_string().into(), queue },
            backup,
            room,
            advice: target::advice(&spec.target),
        })
    }

    /// When a slot is to be claimed.
    pub fn due(&self, slot: Timestamp) -> Timestamp {
        later(slot, self.delay)
    }
}

pub(crate) fn calendar_text(calendar: &Calendar, expression: &str) -> String {
    format!("{} {expression}", calendar.zone().iana_name().unwrap_or("Local"))
}

fn created(metadata: &ObjectMeta) -> Timestamp {
    metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

fn length(field: &str, text: &str) -> Result<Duration, Problem> {
    let invalid = |cause: String| Problem::new("InvalidSpec", format!("spec.{field}: {cause}"));
    let length = duration::parse(text).map_err(|error| invalid(error.to_string()))?;
    if length < Duration::from_secs(1) {
        Err(invalid("it must be at least 1s, or left out".into()))
    } else {
        Ok(length)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::Value;

    use super::*;

    /// A schedule that was created at second 0, with `patch` merged into a spec that runs a Job every 10 s.
    pub(crate) fn definition(patch: Value) -> Definition {
        let mut spec = json!({"schedule": "@every 10s", "target": {"job": {"spec": {"template": {"spec": {}}}}}});
        json_patch::merge(&mut spec, &patch);
        let metadata = json!({"name": "s", "uid": "u", "generation": 1, "creationTimestamp": at(0)});
        Definition::of_schedule(&Raw::from_object(json!({"metadata": metadata, "spec": spec})).unwrap(), None).unwrap()
    }

    pub(crate) fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    #[test]
    fn a_bad_spec_names_its_field() {
        for (patch, reason, words) in [
            (json!({"schedule": "61 * * * *"}), "InvalidSchedule", "minute field"),
            (json!({"timeZone": "Mars/Olympus"}), "InvalidTimeZone", "Mars/Olympus"),
            (json!({"jitter": "500ms"}), "InvalidSpec", "spec.jitter: it must be at least 1s"),
            (json!({"timeout": "9999999h"}), "InvalidSpec", "spec.timeout"),
            (json!({"retries": -1}), "InvalidSpec", "spec.retries"),
            (json!({"target": {"job": {"spec": {"template": 3}}}}), "InvalidTarget", "spec.target.job.spec"),
            (json!({"target": {"job": null, "cloudNativePG": {"cluster": "db"}}}), "AuthorNotChecked", "webhooks"),
        ] {
            let problem = definition(patch).rules.unwrap_err();
            assert!(problem.reason == reason && problem.message.contains(words), "{problem:?}");
        }
    }

    #[test]
    fn jitter_spreads_schedules_below_its_length() {
        let spec = json!({"schedule": "@daily", "jitter": "10s", "target": {"cloudNativePG": {"cluster": "db"}}});
        let spec = serde_json::from_value(spec).unwrap();
        let delay = |number| Rules::of_spec(&spec, &format!("uid-{number}"), at(0)).unwrap().delay.as_secs();
        assert_eq!(std::collections::BTreeSet::from_iter((0..200).map(delay)), (0..10).collect());
    }
}
