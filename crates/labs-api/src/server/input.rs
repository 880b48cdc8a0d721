//! What a handler takes. Forms, queries and JSON all become one JSON value, which serde then reads.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::multipart::MultipartError;
use axum::extract::{FromRequest as _, Multipart, Request};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use roadstead_api::hobbyfarm;
use roadstead_labs_core::settings::parse_bool;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{Refusal, Result, Route};

const BODY_TIME: Duration = Duration::from_secs(60);
/// What the UIs send for a field that they never set.
const UNSET: &str = "undefined";

/// Where a route's input is.
#[derive(Clone, Copy, PartialEq)]
pub enum Carrier {
    Nowhere,
    Query,
    Form,
    Json,
}

/// A type that a handler can take.
pub trait Input: Sized {
    const CARRIER: Carrier;
    fn read(value: Value) -> Result<Self>;
    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// A form, URL-encoded or multipart. An empty field counts as absent.
pub struct Form<T>(pub T);
/// A form of any fields, empty ones included.
pub struct Fields(pub BTreeMap<String, String>);
/// A query string.
pub struct Query<T>(pub T);
/// A JSON body, read as Go reads one: keys in any case, and `null` for the zero value.
pub struct Json<T>(pub T);

macro_rules! input {
    ([$($generic:ident)?] $input:ty, $carrier:ident, $schema:ty, $read:expr) => {
        impl$(<$generic: DeserializeOwned + JsonSchema>)? Input for $input {
            const CARRIER: Carrier = Carrier::$carrier;

            fn read(value: Value) -> Result<Self> {
                $read(value)
            }

            fn schema(generator: &mut SchemaGenerator) -> Schema {
                <$schema>::json_schema(generator)
            }
        }
    };
}
input!([](), Nowhere, (), |_| Ok(()));
input!([T] Form<T>, Form, T, |value| read_fields(value).map(Form));
input!([] Fields, Form, BTreeMap<String, String>, |value| serde_json::from_value(value).map(Fields).map_err(bad_json));
input!([T] Query<T>, Query, T, |value| read_fields(value).map(Query));
input!([T] Json<T>, Json, T, |value| hobbyfarm::from_value(value).map(Json).map_err(bad_json));

fn read_fields<T: DeserializeOwned>(mut fields: Value) -> Result<T> {
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, text| text != ""));
    serde_path_to_error::deserialize(fields).map_err(|it| Refusal::failed(format!("`{}`: {}", it.path(), it.inner())))
}

fn bad_json(error: serde_json::Error) -> Refusal {
    Refusal::bad(format!("cannot read the JSON body: {error}"))
}

pub(super) async fn receive(route: &Route, request: Request) -> Result<Value> {
    let (head, body) = request.into_parts();
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let length = header(CONTENT_LENGTH).parse().unwrap_or(0);
    let is_multipart = header(CONTENT_TYPE).starts_with("multipart/form-data");
    let fields = match route.carrier {
        Carrier::Nowhere => return Ok(Value::Null),
        Carrier::Json => {
            let body = read_body(body, length, route.largest_body).await?;
            return serde_json::from_slice(&body).map(fold_keys).map_err(bad_json);
        }
        Carrier::Query => url_encoded(head.uri.query().unwrap_or_default().as_bytes()),
        Carrier::Form if is_multipart => {
            let request = Request::from_parts(head, read_body(body, length, route.largest_body).await?.into());
            let parts = Multipart::from_request(request, &()).await.map_err(Refusal::bad)?;
            multipart(parts).await.map_err(Refusal::bad)?
        }
        Carrier::Form => url_encoded(&read_body(body, length, route.largest_body).await?),
    };
    match route.required.iter().find(|name| fields.get(**name).is_none_or(|text| text == "")) {
        Some(name) => Err(Refusal::bad(format!("`{name}` is required"))),
        None => Ok(Value::Object(fields)),
    }
}

async fn read_body(body: Body, declared: usize, limit: usize) -> Result<Bytes> {
    let too_large = || Refusal::new(413, "toolarge", format!("the body is over this route's {} KiB", limit >> 10));
    if declared > limit {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Refusal::bad(format!("cannot read the body: {error}"))),
        Err(_) => Err(Refusal::new(408, "timeout", format!("the body did not arrive within {BODY_TIME:?}"))),
    }
}

/// Of a repeated field, the first counts.
fn url_encoded(bytes: &[u8]) -> Map<String, Value> {
    let mut fields = Map::new();
    for (name, text) in form_urlencoded::parse(bytes) {
        fields.entry(name).or_insert(text.into());
    }
    fields
}

async fn multipart(mut parts: Multipart) -> Result<Map<String, Value>, MultipartError> {
    let mut fields = Map::new();
    while let Some(part) = parts.next_field().await? {
        let name = part.name().unwrap_or_default().to_owned();
        let text = part.text().await?;
        fields.entry(name).or_insert(text.into());
    }
    Ok(fields)
}

/// Lowers the case of keys, except within a setting's `value`, where they are data.
fn fold_keys(value: Value) -> Value {
    let fold = |(key, value): (String, Value)| match key.to_lowercase() {
        key if key == "value" => (key, value),
        key => (key, fold_keys(value)),
    };
    match value {
        Value::Object(fields) => fields.into_iter().map(fold).collect(),
        Value::Array(items) => items.into_iter().map(fold_keys).collect(),
        other => other,
    }
}

/// A field that holds JSON text, if it was given.
#[derive(Default)]
pub struct Embedded<T>(pub Option<T>);

impl<T: Clone> Embedded<T> {
    pub fn put(&self, target: &mut T) {
        self.0.iter().for_each(|value| target.clone_from(value));
    }
}

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Embedded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let read = || serde_json::from_str(&text).and_then(hobbyfarm::from_value::<Option<T>>);
        let value = (text != UNSET).then(read).transpose().map_err(D::Error::custom)?;
        Ok(Self(value.map(Option::unwrap_or_default)))
    }
}

impl<T: JsonSchema> JsonSchema for Embedded<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Embedded_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let document = generator.subschema_for::<T>();
        json_schema!({"type": "string", "contentMediaType": "application/json", "contentSchema": document})
    }
}

/// A boolean: `1`, `t` or `true`, or their opposites, in any case.
#[derive(Clone, Copy, Default, JsonSchema)]
#[schemars(with = "String")]
pub struct Flag(pub Option<bool>);

impl Flag {
    pub fn put(self, target: &mut bool) {
        *target = self.0.unwrap_or(*target);
    }
}

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.to_lowercase().as_str() {
            UNSET | "null" => Ok(Self(None)),
            text => parse_bool(text).map(|it| Self(Some(it))).ok_or_else(|| D::Error::custom("write true or false")),
        }
    }
}
