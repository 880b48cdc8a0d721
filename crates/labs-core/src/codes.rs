//! Access codes and one-time codes: what they lead to, and who holds them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::duration::{self, DurationError};
use roadstead_api::hobbyfarm::names::{ACCESS_CODE_LABEL, EVENT_LABEL, USER_LABEL};
use roadstead_api::hobbyfarm::{AccessCode, OneTimeAccessCode, ScheduledEvent, User, time};
use roadstead_api::syntax::is_label_value;
use roadstead_runtime::ApiError;

use crate::{Meta as _, Records, catalog};

/// The most codes that one user can hold.
pub const MOST_CODES: usize = 200;

/// Why a code cannot be used. No message has the code in it.
#[derive(Debug, thiserror::Error)]
pub enum CodeError {
    /// It does not look like a code.
    #[error("an access code has 5 to 63 letters, digits, dots and dashes, and begins and ends with a letter or digit")]
    Malformed,
    /// It is a one-time code, and another user has it.
    #[error("another user has redeemed this one-time code")]
    Redeemed,
    /// The user has no room for it.
    #[error("a user can hold at most {MOST_CODES} access codes")]
    TooMany,
    /// The hub did not answer, or refused.
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// A code as it is stored: in lower case, with no space around it.
pub fn normalize(typed: &str) -> Result<String, CodeError> {
    let code = typed.trim().to_lowercase();
    (code.len() >= 5 && is_label_value(&code) && !code.contains('_')).then_some(code).ok_or(CodeError::Malformed)
}

/// Reads a one-time code's `max_duration`, which may begin with days: `36h`, `2d`, `1d12h`.
pub fn max_duration(text: &str) -> Result<Duration, DurationError> {
    let Some((days, rest)) = text.split_once('d') else { return duration::parse(text) };
    let rest = if rest.is_empty() { Ok(Duration::ZERO) } else { duration::parse(rest) };
    let total = duration::parse(&format!("{days}h")).and_then(|days| Ok(days * 24 + rest?));
    total.map_err(|_| DurationError::Malformed(text.to_owned()))
}

/// What a live code gives its holder.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The code that the user holds, which may be a one-time code.
    pub held: String,
    /// What it leads to.
    pub code: Arc<AccessCode>,
    /// The event that owns that.
    pub event: Option<Arc<ScheduledEvent>>,
    /// When it stops working.
    pub expires: Option<Timestamp>,
}

impl Grant {
    /// Whether it lists the course.
    pub fn covers_course(&self, course: &str) -> bool {
        self.code.spec.courses.iter().any(|it| it == course)
    }

    /// Whether it lists the scenario, or a course that has it.
    pub fn covers_scenario(&self, records: &Records, scenario: &str) -> bool {
        let mut courses = self.code.spec.courses.iter().filter_map(|name| records.courses.get(name));
        self.code.spec.scenarios.iter().any(|it| it == scenario)
            || courses.any(|course| catalog::scenarios_of(records, &course).iter().any(|it| it == scenario))
    }
}

/// The grants of all the live codes that `user` holds, those that expire soonest first.
pub fn grants(records: &Records, user: &User, now: Timestamp) -> Vec<Grant> {
    let mut grants: Vec<_> =
        user.spec.access_codes.iter().filter_map(|code| resolve(records, user, code, now)).collect();
    grants.sort_by_key(|grant| grant.expires.unwrap_or(Timestamp::MAX));
    grants
}

/// Whether `user` has added `code`, live or not.
pub fn holds(user: &User, code: &str) -> bool {
    user.spec.access_codes.iter().any(|held| held.eq_ignore_ascii_case(code))
}

/// What `code` gives `user`, if they hold it and it is live.
pub fn resolve(records: &Records, user: &User, code: &str, now: Timestamp) -> Option<Grant> {
    let held = holds(user, code).then(|| code.to_lowercase())?;
    let (codes, own_end) = match records.one_time_codes.get(&held) {
        Some(once) if once.spec.user != user.name() => return None,
        // Not by the event's `access_code`, which may name the code of another.
        Some(once) => (records.access_codes.labelled(EVENT_LABEL, once.label(EVENT_LABEL)), end_of(&once)),
        None => (records.access_codes.labelled(ACCESS_CODE_LABEL, &held), None),
    };
    let code = codes.into_iter().next()?;
    let expiration = Some(code.spec.expiration.as_str()).filter(|text| !text.is_empty()).map(time::parse);
    let expires = expiration.transpose().ok()?.into_iter().chain(own_end).min();
    let event = code.owner::<ScheduledEvent>().and_then(|owner| records.events.get(&owner.name));
    expires.is_none_or(|end| now < end).then_some(Grant { held, code, event, expires })
}

/// When a redeemed one-time code with a `max_duration` stops working.
pub fn end_of(once: &OneTimeAccessCode) -> Option<Timestamp> {
    time::parse(&once.spec.redeemed_timestamp).ok()?.checked_add(max_duration(&once.spec.max_duration).ok()?).ok()
}

/// Gives `user` a [normalized](normalize) code, and first redeems it if it is a one-time code. It can be repeated.
pub async fn add(records: &Records, user: &Arc<User>, code: &str, now: Timestamp) -> Result<(), CodeError> {
    if user.spec.access_codes.len() >= MOST_CODES && !holds(user, code) {
        return Err(CodeError::TooMany);
    }
    if let Some(once) = records.one_time_codes.fresh(code).await? {
        let redeem = |once: &mut OneTimeAccessCode| {
            if once.spec.user.is_empty() {
                (once.spec.user, once.spec.redeemed_timestamp) = (user.name().to_owned(), time::format(now));
                once.set_label(USER_LABEL, user.name());
            }
        };
        if records.one_time_codes.update(&once, redeem).await?.is_some_and(|once| once.spec.user != user.name()) {
            return Err(CodeError::Redeemed);
        }
    }
    let hold = |user: &mut User| {
        if !holds(user, code) {
            user.spec.access_codes.push(code.to_owned());
        }
    };
    records.users.update(user, hold).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_read_in_any_case_and_refused_in_another_shape() {
        assert_eq!(normalize(" Linux-101.a\n").unwrap(), "linux-101.a");
        for typed in ["", "abcd", "-abcde", "abcde.", "ab cde", "ab,cde", "åbcde", &"a".repeat(64)] {
            assert!(normalize(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_lifetime_may_have_days() {
        for (text, hours) in [("36h", 36), ("2d", 48), ("1d12h", 36), ("0.5d", 12)] {
            assert_eq!(max_duration(text), Ok(Duration::from_secs(hours * 3600)));
        }
        assert!(["", "d", "2 days", "1d2"].iter().all(|text| max_duration(text).is_err()));
    }
}
