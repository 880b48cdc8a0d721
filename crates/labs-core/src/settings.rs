//! The settings that the server itself reads. One that is absent or unreadable has its built-in value.

use std::str::FromStr;
use std::time::Duration;

use crate::Records;

/// Whether new users are refused.
pub const REGISTRATION_DISABLED: &str = "registration-disabled";
/// Whether a code must exist to be added or registered with.
pub const STRICT_ACCESS_CODES: &str = "strict-accesscode-validation";
/// For how many hours a finished event and its progress are kept.
pub const EVENT_RETENTION: &str = "scheduledevent-retention-time";
/// For how many hours a token works.
pub const TOKEN_EXPIRATION: &str = "user-token-expiration";

/// The value of [`EVENT_RETENTION`] and [`TOKEN_EXPIRATION`] unless they are set.
pub const DEFAULT_HOURS: u32 = 24;

/// Whether a boolean setting is on. It is off unless it is set.
pub fn is_on(records: &Records, name: &str) -> bool {
    records.settings.get(name).is_some_and(|setting| parse_bool(&setting.value) == Some(true))
}

/// A setting that counts hours.
pub fn hours(records: &Records, name: &str) -> Duration {
    let hours = records.settings.get(name).and_then(|setting| u32::from_str(setting.value.trim()).ok());
    Duration::from_secs(u64::from(hours.unwrap_or(DEFAULT_HOURS)) * 3600)
}

/// Reads a boolean as Go does.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
