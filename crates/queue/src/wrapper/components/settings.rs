//! How v1beta2 wrappers are treated: the AppWrapper controller's ConfigMap, and the annotations that override it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use roadstead_api::duration::{self, DurationError};
use roadstead_api::names;
use roadstead_planner::Labels;
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber};
use serde::{Deserialize, Deserializer};

use super::autopilot::Autopilot;

const CONFIG_MAP: &str = "appwrapper-operator-config";
const KEY: &str = "config.yaml";

/// The `appwrapper` section of the ConfigMap.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Settings {
    pub default_queue_name: String,
    pub(super) scheduler_name: String,
    pub(super) fault_tolerance: Tolerance,
    pub(super) autopilot: Autopilot,
}

/// How much may go wrong before a wrapper is reset or fails.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Tolerance {
    #[serde(rename = "admissionGracePeriod", deserialize_with = "go_duration")]
    pub admission_grace: Duration,
    #[serde(rename = "warmupGracePeriod", deserialize_with = "go_duration")]
    pub warmup_grace: Duration,
    #[serde(rename = "failureGracePeriod", deserialize_with = "go_duration")]
    pub failure_grace: Duration,
    #[serde(rename = "resetPause", deserialize_with = "go_duration")]
    pub retry_pause: Duration,
    #[serde(rename = "retryLimit")]
    pub retry_limit: i32,
    #[serde(rename = "deletionGracePeriod", deserialize_with = "go_duration")]
    pub forceful_deletion_grace: Duration,
    #[serde(rename = "gracePeriodCeiling", deserialize_with = "go_duration")]
    pub longest_grace: Duration,
    #[serde(rename = "successTTLCeiling", deserialize_with = "go_duration")]
    pub success_ttl: Duration,
    #[serde(skip)]
    pub deletion_on_failure_grace: Duration,
    #[serde(skip)]
    pub terminal_exit_codes: Vec<i32>,
    #[serde(skip)]
    pub retryable_exit_codes: Vec<i32>,
}

impl Default for Tolerance {
    fn default() -> Self {
        Tolerance {
            admission_grace: Duration::from_mins(1),
            warmup_grace: Duration::from_mins(5),
            failure_grace: Duration::from_mins(1),
            retry_pause: Duration::from_secs(90),
            retry_limit: 3,
            forceful_deletion_grace: Duration::from_mins(10),
            longest_grace: Duration::from_hours(24),
            success_ttl: Duration::from_hours(7 * 24),
            deletion_on_failure_grace: Duration::ZERO,
            terminal_exit_codes: Vec::new(),
            retryable_exit_codes: Vec::new(),
        }
    }
}

impl Tolerance {
    /// As upstream, a value that cannot be read gives the default.
    pub fn overridden_by(&self, annotations: &Labels) -> Tolerance {
        let text = |key: &str| annotations.get(key).map(|text| text.trim());
        let wait = |key, default: Duration, most| match text(key).map(duration::parse) {
            Some(Ok(wait)) => wait.min(most),
            Some(Err(DurationError::Negative { .. })) => Duration::ZERO,
            _ => default,
        };
        let grace = |key, default| wait(key, default, self.longest_grace);
        let codes = |key| text(key).unwrap_or("").split(',').filter_map(|code| code.trim().parse().ok()).collect();
        Tolerance {
            admission_grace: grace(names::ADMISSION_GRACE_ANNOTATION, self.admission_grace),
            warmup_grace: grace(names::WARMUP_GRACE_ANNOTATION, self.warmup_grace),
            failure_grace: grace(names::FAILURE_GRACE_ANNOTATION, self.failure_grace),
            retry_pause: grace(names::RETRY_PAUSE_ANNOTATION, self.retry_pause),
            retry_limit: text(names::RETRY_LIMIT_ANNOTATION)
                .and_then(|limit| limit.parse().ok())
                .unwrap_or(self.retry_limit),
            forceful_deletion_grace: grace(names::FORCEFUL_DELETION_GRACE_ANNOTATION, self.forceful_deletion_grace),
            longest_grace: self.longest_grace,
            success_ttl: wait(names::SUCCESS_TTL_ANNOTATION, self.success_ttl, self.success_ttl),
            deletion_on_failure_grace: grace(names::DELETION_ON_FAILURE_GRACE_ANNOTATION, Duration::ZERO),
            terminal_exit_codes: codes(names::TERMINAL_EXIT_CODES_ANNOTATION),
            retryable_exit_codes: codes(names::RETRYABLE_EXIT_CODES_ANNOTATION),
        }
    }

    /// Whether a container that exits so rules out another try.
    pub fn is_terminal(&self, code: i32) -> bool {
        let is_retryable = self.retryable_exit_codes.is_empty() || self.retryable_exit_codes.contains(&code);
        code != 0 && (self.terminal_exit_codes.contains(&code) || !is_retryable)
    }
}

/// Go writes a duration as nanoseconds. People write `90s`.
fn go_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a duration such as `90s`, or a number of nanoseconds")]
    enum Written {
        Nanoseconds(u64),
        Text(String),
    }
    match Written::deserialize(deserializer)? {
        Written::Nanoseconds(count) => Ok(Duration::from_nanos(count)),
        Written::Text(text) => duration::parse(&text).map_err(serde::de::Error::custom),
    }
}

/// The settings in force. A ConfigMap that cannot be read leaves them as they were.
#[derive(Default)]
pub(crate) struct SettingsStore(RwLock<Arc<Settings>>);

impl SettingsStore {
    /// The ConfigMap, for a controller whose own namespace is `namespace`.
    pub fn scope(namespace: &str) -> Scope {
        Scope::object(Resource::CONFIG_MAPS, &ObjectKey::new(namespace, CONFIG_MAP))
    }

    pub fn current(&self) -> Arc<Settings> {
        self.0.read().clone()
    }
}

impl Subscriber for SettingsStore {
    fn apply(&self, raw: &Raw) {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct ConfigMap {
            data: Labels,
        }
        let text = raw.parse::<ConfigMap>().unwrap_or_default().data.remove(KEY).unwrap_or_default();
        match parse(&text) {
            Ok(settings) => *self.0.write() = Arc::new(settings),
            Err(error) => tracing::error!("ignoring `{KEY}` of ConfigMap {}: {error}", raw.key()),
        }
    }

    fn delete(&self, _key: &ObjectKey) {
        *self.0.write() = Arc::default();
    }
}

fn parse(text: &str) -> Result<Settings, serde_saphyr::Error> {
    #[derive(Deserialize)]
    struct File {
        appwrapper: Option<Settings>,
    }
    let file: Option<File> = serde_saphyr::from_str(text.trim_start_matches('\u{feff}'))?;
    Ok(file.and_then(|file| file.appwrapper).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_read_as_go_and_as_people_write_it() {
        let text = "\u{feff}appwrapper:\r\n  defaultQueueName: main\r\n  faultTolerance:\r\n    resetPause: 5000000000\r\n    warmupGracePeriod: 2m\r\ncontrollerManager: {}\r\n";
        let settings = parse(text).unwrap();
        let expected = Tolerance {
            retry_pause: Duration::from_secs(5),
            warmup_grace: Duration::from_mins(2),
            ..Tolerance::default()
        };
        assert_eq!((settings.default_queue_name.as_str(), settings.fault_tolerance), ("main", expected));
        assert_eq!(parse("").unwrap().fault_tolerance, Tolerance::default());
    }

    #[test]
    fn annotations_are_clamped_and_bad_ones_give_the_default() {
        let with = |key: &str, value: &str| Tolerance::default().overridden_by(&[(key.into(), value.into())].into());
        for (text, seconds) in [("10s", 10), ("100h", 24 * 3600), ("-5s", 0), ("soon", 90)] {
            assert_eq!(with(names::RETRY_PAUSE_ANNOTATION, text).retry_pause.as_secs(), seconds, "{text}");
        }
        assert_eq!(with(names::SUCCESS_TTL_ANNOTATION, "1000h").success_ttl, Duration::from_hours(168));
        let retryable = with(names::RETRYABLE_EXIT_CODES_ANNOTATION, "1, 137");
        assert_eq!([0, 1, 137, 2].map(|code| retryable.is_terminal(code)), [false, false, false, true]);
    }
}
