//! Calling the API, and reading its answers.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, Request, request};
use roadstead_api::hobbyfarm;
use serde_json::{Value, json};
use tower::ServiceExt as _;

use crate::scene::PASSWORD;

/// Somebody with a browser. The address is only a label on the request: nothing is sent anywhere.
#[derive(Clone)]
pub struct Client {
    pub router: Router,
    pub token: String,
    pub id: String,
    pub address: &'static str,
}

impl Client {
    /// `line` is a method and a path.
    pub async fn ask(&self, line: &str) -> Answer {
        self.send(self.request(line), Body::empty()).await
    }

    /// Sends a form. A field that is not a string is sent as JSON text.
    pub async fn form(&self, line: &str, fields: Value) -> Answer {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let fields = fields.as_object().unwrap().iter().map(|(name, value)| (name, text(value)));
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.send(self.request(line).header("content-type", "application/x-www-form-urlencoded"), body).await
    }

    pub async fn json(&self, line: &str, body: Value) -> Answer {
        self.send(self.request(line).header("content-type", "application/json"), body.to_string()).await
    }

    pub async fn sign_in(&self, email: &str, password: &str) -> Answer {
        self.form("POST /auth/authenticate", json!({"email": email, "password": password})).await
    }

    pub async fn register(&self, email: &str, code: &str) -> Answer {
        let fields = json!({"email": email, "password": PASSWORD, "access_code": code});
        self.form("POST /auth/registerwithaccesscode", fields).await
    }

    pub fn request(&self, line: &str) -> request::Builder {
        let (method, path) = line.split_once(' ').unwrap();
        let peer = ConnectInfo(SocketAddr::new(self.address.parse().unwrap(), 1));
        let request = Request::builder().method(method).uri(path).extension(peer);
        if self.token.is_empty() { request } else { request.header("authorization", format!("Bearer {}", self.token)) }
    }

    pub async fn send(&self, request: request::Builder, body: impl Into<Body>) -> Answer {
        let (head, body) = self.router.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        let text = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Answer { status: head.status.as_u16(), headers: head.headers, text }
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    /// Checks the status, the type and the envelope, and returns the message or the content.
    #[track_caller]
    pub fn is(&self, status: u16, kind: &str) -> Value {
        let envelope: Value = serde_json::from_str(&self.text).unwrap_or_default();
        assert_eq!((self.status, envelope["type"].as_str()), (status, Some(kind)), "{}", self.text);
        assert!(envelope["status"] == status.to_string().as_str() && self.text.ends_with("}\n"), "{}", self.text);
        match envelope["content"].as_str() {
            Some(content) => serde_json::from_str(&hobbyfarm::decode(content).unwrap()).unwrap(),
            None => envelope["message"].clone(),
        }
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.is(200, "success")
    }

    /// The id of what was created.
    #[track_caller]
    pub fn created(&self) -> String {
        text(&self.is(201, "created"))
    }

    #[track_caller]
    pub fn says(&self, status: u16, words: &str) {
        assert!(
            self.status == status && self.text.contains(words),
            "not {status} {words}: {} {}",
            self.status,
            self.text
        );
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// An object's keys, in order of the alphabet.
#[track_caller]
pub fn keys(object: &Value) -> String {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys.join(" ")
}

/// `base`, with the fields of `more` in place of its own.
pub fn with(base: &Value, more: Value) -> Value {
    base.as_object().unwrap().clone().into_iter().chain(more.as_object().unwrap().clone()).collect()
}
