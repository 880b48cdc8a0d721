//! Why a call to an API server failed. No variant holds credentials or a Secret's data.

use std::time::Duration;

use serde::Deserialize;

use crate::ParseError;

/// How much of an answer that is not a Kubernetes `Status`, such as a proxy's error page, is quoted.
const QUOTED_CHARACTERS: usize = 200;

/// A failed call. After any variant but `Status` and `BadRequest`, a write may or may not have landed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The API server answered with a failure.
    #[error("{message}")]
    Status {
        /// The HTTP status code.
        code: u16,
        /// Kubernetes' one-word reason, such as `AlreadyExists`. May be empty.
        reason: String,
        /// The API server's own words.
        message: String,
    },
    /// No answer came before the call's deadline.
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    /// The connection could not be made, or broke.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// The write was stopped because this process does not hold the Lease.
    #[error("this process is not the leader, so it may not write")]
    Fenced,
    /// The request could not be formed, and was not sent.
    #[error("{0}")]
    BadRequest(String),
    /// The answer was not what was asked for.
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(ParseError),
}

impl ApiError {
    /// The HTTP status code, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// A precondition failed: the object changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.is_lost_race() && !self.is_already_exists()
    }

    /// Somebody else changed or created the object first.
    pub fn is_lost_race(&self) -> bool {
        self.code() == Some(409)
    }

    /// An object of that name exists.
    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Status { reason, .. } if reason == "AlreadyExists")
    }

    /// The object, its namespace or its whole kind is absent.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Nothing serves the path at all, as opposed to its server not having the object.
    pub fn is_unserved(&self) -> bool {
        matches!(self, Self::Status { code: 404, reason, message }
            if reason.is_empty() || message.contains("could not find the requested resource"))
    }

    /// The object or patch is malformed, or fails validation.
    pub fn is_invalid(&self) -> bool {
        matches!(self.code(), Some(400 | 422))
    }

    /// The credentials are unknown or have expired.
    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(401)
    }

    /// Authorization, a ResourceQuota or an admission plugin said no.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Sending the same request again will not help. Conflicts, throttling and stale credentials are not refusals.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Status { code, .. } => (400..500).contains(code) && ![401, 408, 409, 410, 429].contains(code),
            Self::BadRequest(_) => true,
            _ => false,
        }
    }

    /// The whole cause on one line, fit for a condition or an Event.
    pub fn message(&self) -> String {
        self.to_string()
    }

    /// Reads the body of a failed response. A `code` in the body wins, as in a watch's `ERROR` event.
    pub(crate) fn from_response(code: u16, body: &[u8], about: Sensitivity) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let code = status.code.unwrap_or(code);
        // Decoding and validation failures quote the offending value, and for a patch the whole object.
        let message = if about == Sensitivity::Secret && matches!(code, 400 | 422 | 500) {
            let fields = status.details.causes.iter().map(|cause| cause.field.as_str());
            let fields: Vec<_> = fields.filter(|field| !field.is_empty()).collect();
            let place = if fields.is_empty() { String::new() } else { format!(" at {}", fields.join(", ")) };
            format!("the API server rejected the Secret{place} (HTTP {code}); its words could quote the Secret's data")
        } else if status.message.is_empty() {
            let text: String = String::from_utf8_lossy(body).trim().chars().take(QUOTED_CHARACTERS).collect();
            format!("the API server answered HTTP {code}: {text}")
        } else {
            status.message
        };
        Self::Status { code, reason: status.reason, message }
    }

    /// Flattens a transport failure, whose outermost layers say little.
    pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        if let Some(message) = crate::connection::credential_failure(error) {
            return Self::Unreachable(message);
        }
        let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Unreachable(innermost.to_string())
    }
}

impl From<ParseError> for ApiError {
    fn from(error: ParseError) -> Self {
        Self::Unreadable(error)
    }
}

/// Whether a request's content may be quoted in an error.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sensitivity {
    Plain,
    Secret,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: Option<u16>,
    reason: String,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    field: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_told_apart() {
        // (code, reason, conflict, already exists, refusal)
        for (code, reason, conflict, exists, refusal) in [
            (409, "Conflict", true, false, false),
            (409, "AlreadyExists", false, true, false),
            (422, "Invalid", false, false, true),
            (403, "Forbidden", false, false, true),
            (401, "Unauthorized", false, false, false),
            (429, "TooManyRequests", false, false, false),
            (500, "InternalError", false, false, false),
        ] {
            let body = format!(r#"{{"reason":"{reason}","message":"no"}}"#);
            let error = ApiError::from_response(code, body.as_bytes(), Sensitivity::Plain);
            let found = (error.is_conflict(), error.is_already_exists(), error.is_refusal());
            assert_eq!(found, (conflict, exists, refusal), "{reason}");
        }
    }

    #[test]
    fn a_proxy_page_is_quoted_briefly() {
        let message = ApiError::from_response(502, "é".repeat(9000).as_bytes(), Sensitivity::Plain).message();
        assert!(message.contains("HTTP 502") && message.len() < 500, "{message}");
    }
}
