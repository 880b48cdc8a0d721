//! A row of the table of routes.

use futures::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

use super::Call;
use super::input::{Carrier, Input};
use super::reply::{Answer, Reply, Responses, Result};
use crate::access::Needs;

/// The largest body of most routes, in bytes.
const SMALL_BODY: usize = 64 << 10;
/// The largest body of the routes that write content. etcd stores nothing larger.
const LARGE_BODY: usize = 2 << 20;

type Handler = Box<dyn Fn(Call, Value) -> BoxFuture<'static, Result<Answer>> + Send + Sync>;

pub struct Route {
    pub(super) method: &'static str,
    pub(super) path: &'static str,
    pub(super) needs: Needs,
    pub(super) summary: &'static str,
    pub(super) carrier: Carrier,
    pub(super) required: &'static [&'static str],
    pub(super) newer_fields: &'static [&'static str],
    pub(super) largest_body: usize,
    pub(super) without_token: u16,
    pub(super) without_right: u16,
    pub(super) input: fn(&mut SchemaGenerator) -> Schema,
    pub(super) responses: fn(&mut SchemaGenerator) -> Responses,
    pub(super) handler: Handler,
}

/// Declares a route. `line` is its method and path, such as `GET /vm/{id}`.
pub fn route<I, R, F>(line: &'static str, needs: Needs, handler: fn(Call, I) -> F, summary: &'static str) -> Route
where
    I: Input + Send + 'static,
    R: Reply + 'static,
    F: Future<Output = Result<R>> + Send + 'static,
{
    let (method, path) = line.split_once(' ').expect("a route is declared with a method and a path");
    Route {
        method,
        path,
        needs,
        summary,
        carrier: I::CARRIER,
        required: &[],
        newer_fields: &[],
        largest_body: SMALL_BODY,
        without_token: 403,
        without_right: 403,
        input: I::schema,
        responses: R::responses,
        handler: Box::new(move |call, input| Box::pin(async move { handler(call, I::read(input)?).await?.answer() })),
    }
}

impl Route {
    /// The fields of its form that must not be empty.
    pub fn requires(self, required: &'static [&'static str]) -> Self {
        Self { required, ..self }
    }

    /// The fields of its reply that legacy replies leave out.
    pub fn newer(self, newer_fields: &'static [&'static str]) -> Self {
        Self { newer_fields, ..self }
    }

    /// It takes a large body.
    pub fn large(self) -> Self {
        Self { largest_body: LARGE_BODY, ..self }
    }

    /// The statuses for a caller without a token and for one without the right, where HobbyFarm's are not both 403.
    pub fn denies(self, without_token: u16, without_right: u16) -> Self {
        Self { without_token, without_right, ..self }
    }
}
