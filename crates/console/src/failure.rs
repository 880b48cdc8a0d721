//! How a call fails: with a status, and a sentence in the field `message` that the page shows as it is.

use axum::Json;
use axum::body::to_bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use roadstead_runtime::{ApiError, ParseError};
use serde_json::json;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The page takes this status to mean that the session has ended.
    pub fn signed_out(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error.code().and_then(|code| StatusCode::from_u16(code).ok()) {
            // It is about the console's credentials, and not the person's.
            Some(StatusCode::UNAUTHORIZED) => Self::unavailable("the hub does not accept the console's own account"),
            Some(status) if status.is_client_error() => Self::new(status, error.message()),
            _ if error.is_refusal() => Self::bad(error.message()),
            _ => Self::unavailable(error.message()),
        }
    }
}

impl From<ParseError> for Failure {
    fn from(error: ParseError) -> Self {
        ApiError::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"message": sentence(&self.message)}))).into_response()
    }
}

/// Gives axum's own refusals, such as of a query that it cannot read, the shape of ours.
pub async fn reshape(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    let status = response.status();
    if is_json || !status.is_client_error() {
        return response;
    }
    let text = to_bytes(response.into_body(), 4096).await.ok().filter(|text| !text.is_empty());
    let message = text.map_or_else(|| status.to_string(), |text| String::from_utf8_lossy(&text).into_owned());
    Failure::new(status, message).into_response()
}

fn sentence(message: &str) -> String {
    let mut characters = message.trim_end_matches('.').chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).chain(['.']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_persons_own_session_can_sign_them_out() {
        for (code, status) in [(401, 503), (403, 403), (404, 404), (422, 422), (500, 503)] {
            let error = ApiError::Status { code, reason: String::new(), message: "no".to_owned() };
            assert_eq!(Failure::from(error).status, status);
        }
        assert_eq!(Failure::from(ApiError::BadRequest("no".to_owned())).status, 400);
    }
}
