//! Reads the ConfigMaps that `pgo create schedule` writes, and those in which their runs are kept. Pure.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use k8s_openapi::api::core::v1::ConfigMap;
use roadstead_api::schedule::{Schedule, ScheduleRun, ScheduleSpec, ScheduleStatus};
use roadstead_cron::{Calendar, Dialect};
use roadstead_runtime::{ParseError, Raw};
use serde::Deserialize;
use serde_json::Value;

use super::{backup, is_name, policy};
use crate::Problem;
use crate::definition::{Action, Backup, Definition, Policy, Rules, calendar_text};
use crate::target::{NO_RETENTION, options};

/// The label of the ConfigMaps that are schedules.
pub const SELECTOR: &str = "crunchy-scheduler=true";
/// On such a ConfigMap: its status, as JSON. pgo's own tools allow it no second key of data.
pub const STATUS_ANNOTATION: &str = "roadstead.dev/status";
/// In a ConfigMap that is a run: the ScheduleRun, as JSON.
pub const RUN_KEY: &str = "run.json";

/// pgo-scheduler loses the slots that pass while it is down. This much spares those of a restart or a failover.
const STARTING_DEADLINE: Duration = Duration::from_secs(60);

const STORAGE_TYPES: [&str; 4] = ["local", "posix", "s3", "gcs"];

/// The JSON, with its keys in lower case.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    cluster: String,
    created: Option<String>,
    schedule: String,
    namespace: String,
    r#type: String,
    pgbackrest: PgBackRest,
    policy: policy::Request,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PgBackRest {
    label: String,
    deployment: String,
    r#type: String,
    storagetype: String,
    options: String,
}

pub(super) fn read(object: &Raw, zone: &TimeZone) -> Result<Definition, ParseError> {
    let map: ConfigMap = object.parse()?;
    let rules = document(&map).and_then(|document| rules(document, object.namespace(), zone));
    let status = status(&map);
    Ok(Definition::new(map.metadata, rules.map_err(|message| Problem::new("InvalidSchedule", message)), status))
}

/// A legacy schedule's metadata, expression and status, for display.
pub fn outline(object: &Raw) -> Result<Schedule, ParseError> {
    let map: ConfigMap = object.parse()?;
    let spec = ScheduleSpec { schedule: document(&map).unwrap_or_default().schedule, ..ScheduleSpec::default() };
    Ok(Schedule { spec, status: Some(status(&map)), metadata: map.metadata, ..Schedule::default() })
}

/// The run that a ConfigMap holds.
pub fn read_run(object: &Raw) -> Result<ScheduleRun, ParseError> {
    let ConfigMap { metadata, data, .. } = object.parse()?;
    let json = data.and_then(|mut data| data.remove(RUN_KEY)).unwrap_or_default();
    Ok(ScheduleRun { metadata, ..Raw::from_json(json)?.parse()? })
}

fn status(map: &ConfigMap) -> ScheduleStatus {
    let json = map.metadata.annotations.as_ref().and_then(|annotations| annotations.get(STATUS_ANNOTATION));
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn document(map: &ConfigMap) -> Result<Document, String> {
    let values = Vec::from_iter(map.data.iter().flat_map(|data| data.values()));
    let [text] = values[..] else { return Err(format!("A schedule has one key of data, not {}", values.len())) };
    let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    let json = as_go_reads(json.map_err(|error| format!("The schedule is not JSON: {error}"))?);
    Raw::from_object(json).and_then(|raw| raw.parse()).map_err(|error| format!("The schedule is malformed: {error}"))
}

/// Go ignores the case of keys, and takes `null` for absent.
fn as_go_reads(json: Value) -> Value {
    let Value::Object(fields) = json else { return json };
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| (key.to_lowercase(), as_go_reads(value))).collect()
}

fn rules(document: Document, namespace: &str, zone: &TimeZone) -> Result<Rules, String> {
    let Document { cluster, created, schedule, pgbackrest, policy, .. } = document;
    if !document.namespace.is_empty() && document.namespace != namespace {
        return Err(format!(
            "`namespace` must be the ConfigMap's own, `{namespace}`, not `{:.64}`",
            document.namespace
        ));
    }
    if created.is_some_and(|time| time.parse::<Timestamp>().is_err()) {
        return Err("`created` must be a time such as 2021-03-01T10:15:00Z".to_owned());
    }
    if !is_name(&cluster) {
        return Err(format!("`cluster` must name a Pgcluster, and `{cluster:.64}` cannot"));
    }
    let calendar = Calendar::parse(&schedule, Dialect::Legacy, zone.clone());
    let calendar = calendar.map_err(|error| format!("`schedule`: {error}"))?;
    let (action, backup, advice) = match document.r#type.as_str() {
        "pgbackrest" => {
            let request = backup_request(cluster.clone(), pgbackrest)?;
            let advice = options::lacks_retention(request.kind, &request.options).then_some(NO_RETENTION);
            let backup = Backup { database: cluster, kind: request.kind };
            (Action::LegacyBackup(Box::new(request)), Some(backup), advice)
        }
        "policy" if !is_name(&policy.name) || !is_database(&policy.database) => {
            return Err(
                "`policy.name` must name a Pgpolicy, and `policy.database` a database by letters, digits and `_ - .`"
                    .to_owned(),
            );
        }
        "policy" => (Action::LegacyPolicy(Box::new(policy::Request { cluster, ..policy })), None, None),
        other => return Err(format!("`type` must be `pgbackrest` or `policy`, not `{other:.64}`")),
    };
    Ok(Rules {
        calendar_text: calendar_text(&calendar, &schedule),
        calendar,
        is_suspended: false,
        delay: Duration::ZERO,
        // There is no timeout, so a mistyped Secret or image would otherwise hold up every later slot.
        policy: Policy { starting_deadline: Some(STARTING_DEADLINE), replaces_stuck_runs: true, ..Policy::default() },
        action,
        backup,
        room: None,
        advice,
    })
}

/// The operator's image hands it to a shell unquoted, and psql would take a connection string for it.
fn is_database(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('-') && name.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it))
}

fn backup_request(cluster: String, given: PgBackRest) -> Result<backup::Request, String> {
    let kind = options::type_named(&given.r#type).ok_or("`pgbackrest.type` must be `full`, `diff` or `incr`")?;
    if given.label.is_empty() && given.deployment.is_empty() {
        return Err("`pgbackrest` needs a `label` or a `deployment`".to_owned());
    }
    if !given.storagetype.is_empty() && !given.storagetype.split(',').all(|it| STORAGE_TYPES.contains(&it.trim())) {
        return Err("`pgbackrest.storageType` must be a list of `local`, `s3` and `gcs`".to_owned());
    }
    let options = options::check(&given.options, &[]).map_err(|cause| format!("`pgbackrest.options`: {cause}"))?;
    Ok(backup::Request { cluster, kind, storage: given.storagetype, options })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_text(text: &str) -> Result<Rules, Problem> {
        let map = json!({"metadata": {"name": "s", "namespace": "pgo"}, "data": {"any": text}});
        read(&Raw::from_object(map).unwrap(), &TimeZone::UTC).unwrap().rules
    }

    #[test]
    fn a_schedule_reads_the_same_however_it_was_saved() {
        let clean = r#"{"cluster":"db","schedule":"0 1 * * *","type":"pgbackrest","pgbackrest":{"label":"a","type":"diff","storageType":"s3"}}"#;
        let saved = "\u{feff}{\r\n \"Cluster\": \"db\", \"SCHEDULE\": \"0 1 * * *\", \"type\": \"pgbackrest\", \"policy\": null,\r\n \
            \"extra\": 1, \"PGBackRest\": {\"Label\": \"a\", \"Type\": \"diff\", \"StorageType\": \"s3\", \"options\": null}}\r\n";
        assert_eq!(format!("{:?}", read_text(saved).unwrap()), format!("{:?}", read_text(clean).unwrap()));
    }

    #[test]
    fn a_bad_schedule_says_what_is_wrong() {
        for (patch, words) in [
            (json!({"namespace": "other"}), "the ConfigMap's own"),
            (json!({"schedule": "@daily"}), "no descriptor"),
            (json!({"schedule": "TZ=UTC"}), "five fields"),
            (json!({"schedule": 5}), "`schedule`"),
            (json!({"created": "yesterday"}), "`created`"),
            (json!({"cluster": "db,role=x"}), "must name a Pgcluster"),
            (json!({"type": "PgBackRest"}), "`type` must be"),
            (json!({"type": "policy"}), "`policy.name`"),
            (json!({"type": "policy", "policy": {"name": "p", "database": "db -c x"}}), "`policy.database`"),
            (json!({"pgbackrest": {"type": "snapshot"}}), "`pgbackrest.type`"),
            (json!({"pgbackrest": {"label": null}}), "`label` or a `deployment`"),
            (json!({"pgbackrest": {"storageType": "s3\""}}), "`pgbackrest.storageType`"),
            (json!({"pgbackrest": {"options": "--start-fast && id"}}), "`pgbackrest.options`"),
        ] {
            let backup = json!({"label": "a", "type": "full"});
            let mut document =
                json!({"cluster": "db", "schedule": "0 1 * * *", "type": "pgbackrest", "pgbackrest": backup});
            json_patch::merge(&mut document, &patch);
            let problem = read_text(&document.to_string()).unwrap_err();
            assert!(problem.message.contains(words), "{patch}: {problem:?}");
        }
        assert!(read_text("{").unwrap_err().message.contains("not JSON"));
    }
}
