//! What a handler gives back, and the two envelopes that it travels in.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use roadstead_labs_core::accounts::PasswordError;
use roadstead_runtime::ApiError;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// OpenAPI's response objects, by status.
pub type Responses = Vec<(u16, Value)>;

/// A type that a handler can return.
pub trait Reply {
    fn answer(self) -> Result<Answer>;
    fn responses(generator: &mut SchemaGenerator) -> Responses;
}

/// A type, and words or an id.
pub struct Message<const STATUS: u16 = 200>(&'static str, String);

pub fn message<const STATUS: u16>(kind: &'static str, text: impl Into<String>) -> Result<Message<STATUS>> {
    Ok(Message(kind, text.into()))
}

/// A type, and a JSON document in base64.
pub struct Content<T, const STATUS: u16 = 200>(pub &'static str, pub T);

pub fn content<T>(document: T) -> Result<Content<T>> {
    Ok(Content("success", document))
}

/// Text, with no envelope.
pub struct Markdown(pub String);

/// A table, with no envelope.
pub struct Csv(pub String);

/// No body.
pub struct Empty<const STATUS: u16 = 204>;

/// One of two replies that differ in status.
pub enum Either<A, B> {
    First(A),
    Second(B),
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Message")]
struct Envelope<'a> {
    r#type: &'a str,
    /// The HTTP status.
    status: String,
    message: &'a str,
}

impl<const STATUS: u16> Reply for Message<STATUS> {
    fn answer(self) -> Result<Answer> {
        Ok(Answer(STATUS, Payload::Message(self.0, self.1)))
    }

    fn responses(generator: &mut SchemaGenerator) -> Responses {
        vec![(STATUS, describe_message("Done", generator))]
    }
}

impl<T: Serialize + JsonSchema, const STATUS: u16> Reply for Content<T, STATUS> {
    fn answer(self) -> Result<Answer> {
        let document = serde_json::to_vec(&self.1).map_err(Refusal::failed)?;
        Ok(Answer(STATUS, Payload::Content(self.0, document)))
    }

    fn responses(generator: &mut SchemaGenerator) -> Responses {
        vec![(STATUS, describe_content(generator.subschema_for::<T>()))]
    }
}

impl Reply for Markdown {
    fn answer(self) -> Result<Answer> {
        Ok(Answer(200, Payload::Text(self.0)))
    }

    fn responses(_: &mut SchemaGenerator) -> Responses {
        vec![(200, json!({"description": "Markdown", "content": {"text/plain": {"schema": {"type": "string"}}}}))]
    }
}

impl Reply for Csv {
    fn answer(self) -> Result<Answer> {
        Ok(Answer(200, Payload::Csv(self.0)))
    }

    fn responses(_: &mut SchemaGenerator) -> Responses {
        vec![(200, json!({"description": "A table", "content": {"text/csv": {"schema": {"type": "string"}}}}))]
    }
}

impl<const STATUS: u16> Reply for Empty<STATUS> {
    fn answer(self) -> Result<Answer> {
        Ok(Answer(STATUS, Payload::Text(String::new())))
    }

    fn responses(_: &mut SchemaGenerator) -> Responses {
        vec![(STATUS, json!({"description": "Done"}))]
    }
}

impl<A: Reply, B: Reply> Reply for Either<A, B> {
    fn answer(self) -> Result<Answer> {
        match self {
            Self::First(reply) => reply.answer(),
            Self::Second(reply) => reply.answer(),
        }
    }

    fn responses(generator: &mut SchemaGenerator) -> Responses {
        [A::responses(generator), B::responses(generator)].concat()
    }
}

pub fn describe_message(description: &str, generator: &mut SchemaGenerator) -> Value {
    let schema = generator.subschema_for::<Envelope<'_>>();
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}

fn describe_content(document: Schema) -> Value {
    let content = json!({
        "type": "string", "contentEncoding": "base64", "contentMediaType": "application/json",
        "contentSchema": document,
    });
    let properties = json!({"type": {"type": "string"}, "status": {"type": "string"}, "content": content});
    let schema = json!({"type": "object", "properties": properties, "required": ["type", "status", "content"]});
    json!({"description": "A JSON document, in base64", "content": {"application/json": {"schema": schema}}})
}

/// A reply whose type has been forgotten.
pub struct Answer(u16, Payload);

enum Payload {
    Message(&'static str, String),
    Content(&'static str, Vec<u8>),
    Text(String),
    Csv(String),
}

impl Answer {
    /// The response, without the `hidden` fields of its document.
    pub(super) fn respond(self, hidden: &[&str]) -> Response {
        let Self(status, payload) = self;
        let (media_type, body) = match payload {
            Payload::Message(kind, message) => {
                let envelope = Envelope { r#type: kind, status: status.to_string(), message: &message };
                ("application/json", serde_json::to_string(&envelope).unwrap_or_default() + "\n")
            }
            Payload::Content(kind, document) => {
                let content = BASE64_STANDARD.encode(without(document, hidden));
                ("application/json", format!(r#"{{"type":"{kind}","status":"{status}","content":"{content}"}}"#) + "\n")
            }
            Payload::Text(text) => ("text/plain; charset=utf-8", text),
            Payload::Csv(text) => ("text/csv; charset=utf-8", text),
        };
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // Some routes write on GET, so no cache may answer for us.
        let headers = [(CONTENT_TYPE, media_type), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

fn without(document: Vec<u8>, hidden: &[&str]) -> Vec<u8> {
    fn hide(value: &mut Value, hidden: &[&str]) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| hide(item, hidden)),
            Value::Object(fields) => {
                fields.retain(|name, _| !hidden.contains(&name.as_str()));
                // Any other nested object is a map whose keys are the user's.
                fields.get_mut("steps").into_iter().for_each(|steps| hide(steps, hidden));
            }
            _ => {}
        }
    }
    let parsed = (!hidden.is_empty()).then(|| serde_json::from_slice(&document).ok()).flatten();
    let Some(mut value) = parsed else { return document };
    hide(&mut value, hidden);
    value.to_string().into_bytes()
}

/// Why a request was not carried out.
#[derive(Debug)]
pub struct Refusal {
    status: u16,
    kind: &'static str,
    message: String,
    retry_after: Option<u64>,
    /// For the log, if the fault is not the caller's. `message` could quote an access code.
    fault: Option<String>,
}

impl Refusal {
    pub fn new(status: u16, kind: &'static str, message: impl ToString) -> Self {
        Self { status, kind, message: message.to_string(), retry_after: None, fault: None }
    }

    pub fn bad(message: impl ToString) -> Self {
        Self::new(400, "badrequest", message)
    }

    pub fn denied(status: u16, message: impl ToString) -> Self {
        Self::new(status, if status == 401 { "unauthorized" } else { "forbidden" }, message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(409, "conflict", message)
    }

    /// HobbyFarm answers many of a caller's mistakes with 500, and so do we where it does.
    pub fn failed(message: impl ToString) -> Self {
        Self::new(500, "error", message)
    }

    pub fn missing(kind: &str, name: &str) -> Self {
        Self::new(404, "not found", format!("there is no {kind} `{name}`"))
    }

    /// Like [`missing`](Self::missing), where HobbyFarm answers 500.
    pub fn unknown(kind: &str, name: &str) -> Self {
        Self::failed(Self::missing(kind, name).message)
    }

    pub fn too_many(what: &str, wait: Duration) -> Self {
        let seconds = wait.as_millis().div_ceil(1000).max(1) as u64;
        let refusal = Self::new(429, "toomanyrequests", format!("{what}; try again in {seconds} s"));
        Self { retry_after: Some(seconds), ..refusal }
    }

    pub(super) fn respond(self, route: &str) -> Response {
        if let Some(fault) = self.fault {
            tracing::warn!(route, "a request failed: {fault}");
        }
        let mut response = Answer(self.status, Payload::Message(self.kind, self.message)).respond(&[]);
        response.headers_mut().extend(self.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        response
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        let is_too_large = ["request is too large", "larger than max"].iter().any(|it| error.message().contains(it));
        let fault = match &error {
            _ if is_too_large || error.code() == Some(413) => {
                return Self::new(413, "toolarge", "Kubernetes stores no object over about 1.5 MiB; split this one");
            }
            _ if error.is_invalid() => return Self::bad(error),
            _ if error.is_already_exists() => return Self::failed(error),
            ApiError::Status { code, reason, .. } => format!("the API server answered {code} {reason}"),
            _ => error.message(),
        };
        Self { fault: Some(fault), ..Self::new(500, "internalerror", error) }
    }
}

impl From<PasswordError> for Refusal {
    fn from(error: PasswordError) -> Self {
        match error {
            PasswordError::TooLong => Self::bad(error),
            PasswordError::Empty | PasswordError::Failed => Self::failed(error),
        }
    }
}
