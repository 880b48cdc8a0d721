//! HobbyFarm's two envelopes.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use roadstead_runtime::ApiError;
use serde_json::{Value, json};

use crate::MachineError;

/// An answer in words: its status, its type and its text.
#[derive(Debug, PartialEq, Eq)]
pub struct Reply(pub StatusCode, pub &'static str, pub String);

impl Reply {
    pub fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, "badrequest", message.to_string())
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self(StatusCode::FORBIDDEN, "forbidden", message.to_string())
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self(StatusCode::NOT_FOUND, "notfound", message.to_string())
    }

    pub fn failure(message: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, "error", message.to_string())
    }

    pub fn not_a_websocket() -> Self {
        Self::bad_request("this address takes a WebSocket handshake")
    }
}

impl From<ApiError> for Reply {
    fn from(error: ApiError) -> Self {
        tracing::warn!("a request to the shell server failed: {}", error.message());
        Self::failure("the shell server cannot read from Kubernetes; try again")
    }
}

impl From<MachineError> for Reply {
    fn from(error: MachineError) -> Self {
        Self::from(&error)
    }
}

impl From<&MachineError> for Reply {
    fn from(error: &MachineError) -> Self {
        let status = match error {
            MachineError::NoService(_) => StatusCode::BAD_GATEWAY,
            MachineError::Busy(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, "error", error.to_string())
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let Self(status, kind, message) = self;
        let response = envelope(status, &json!({"type": kind, "status": status.as_str(), "message": message}));
        if status.is_success() {
            return response;
        }
        // A refusal can be framed at an address with a token in it, beside a machine's page of the same origin.
        ([(CONTENT_SECURITY_POLICY, "sandbox")], response).into_response()
    }
}

/// A successful answer that carries a document.
pub fn content(document: &Value) -> Response {
    let content = BASE64_STANDARD.encode(document.to_string());
    envelope(StatusCode::OK, &json!({"type": "success", "status": "200", "content": content}))
}

fn envelope(status: StatusCode, fields: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], format!("{fields}\n")).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_shares_its_origin_with_no_page() {
        for reply in [Reply::bad_request("no"), Reply::forbidden("no"), Reply::not_found("no"), Reply::failure("no")] {
            let status = reply.0;
            let response = reply.into_response();
            assert_eq!(response.status(), status);
            assert_eq!(response.headers()[CONTENT_SECURITY_POLICY], "sandbox");
        }
    }
}
