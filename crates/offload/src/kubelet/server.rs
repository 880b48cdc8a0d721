//! Answering one call: who is asking, whether they may, and where the delegate is.
//!
//! A caller needs `nodes/proxy` on the proxy's node, as with any kubelet. Nothing is said of a pod before that check.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use roadstead_access::{Action, Authenticator, Identity, Reviewer, Verdict};
use roadstead_api::admiralty::keys::PARENT_UID_LABEL;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Scope};
use roadstead_streams::{Channel, Stream};
use serde_json::Value;

use super::call;
use crate::Context;
use crate::proxy::Proxy;

struct Server {
    context: Arc<Context>,
    authenticator: Authenticator,
    reviewer: Reviewer,
}

/// Why a call is not passed on. Kubernetes shows the text of a 400, a 403 or a 500 to the user, and hides most others.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

pub(super) fn router(context: Arc<Context>, authenticator: Authenticator) -> Router {
    let reviewer = Reviewer::new(context.hub().clone());
    Router::new().fallback(answer).with_state(Arc::new(Server { context, authenticator, reviewer }))
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let caller = server.authenticator.identify(head.extensions.get(), &head.headers).await.map_err(cannot_check)?;
    let caller = caller.ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "Unauthorized".to_owned()))?;

    let Query(query) = Query::try_from_uri(&head.uri).map_err(|error| unusable(error.body_text()))?;
    let stream = call::read(head.uri.path(), query).filter(|_| matches!(head.method, Method::GET | Method::POST));
    let stream = stream.ok_or_else(|| {
        Refusal(StatusCode::NOT_FOUND, "a virtual node serves only logs, exec, attach and port-forward".to_owned())
    })?;
    let proxy = server.context.proxies.get(&stream.pod);
    let node = proxy.as_ref().and_then(|proxy| proxy.node.as_deref());
    server.authorize(&caller, stream.channel, node).await?;
    let (Some(proxy), Some(node)) = (&proxy, node) else {
        return Err(unusable(format!("pod `{}` is not on a virtual node", stream.pod)));
    };

    let target = server.connection(node)?;
    let failed = |error| failed_in(node, error);
    let delegate = find_delegate(&target, proxy).await.map_err(failed)?;
    let pod = delegate.ok_or_else(|| unusable(format!("pod `{}` has no delegate behind `{node}`", proxy.key)))?;
    tracing::debug!(pod = %proxy.key, node, user = caller.username, "passing on {}", stream.channel.subresource());
    let (stream, request) = (Stream { pod, ..stream }, Request::from_parts(head, body));
    roadstead_streams::pass(&target, &stream, request, &server.context.shutdown).await.map_err(failed)
}

impl Server {
    async fn authorize(&self, caller: &Identity, channel: Channel, node: Option<&str>) -> Result<(), Refusal> {
        // A WebSocket opens with a GET, so the method would let a right to read run commands.
        let verb = if channel == Channel::Log { "get" } else { "create" };
        let action = Action::new(verb, &Resource::NODES).subresource("proxy");
        match self.reviewer.may(caller, &action.clone().named(node.unwrap_or_default())).await.map_err(cannot_check)? {
            Verdict::Allowed => Ok(()),
            // The verdict's own words name the node, and so would tell where the pod is.
            Verdict::Denied(_) => {
                Err(Refusal(StatusCode::FORBIDDEN, format!("user `{}` may not {action}", caller.username)))
            }
        }
    }

    fn connection(&self, node: &str) -> Result<Connection, Refusal> {
        let target = self.context.targets.get(node);
        let target = target.ok_or_else(|| unusable(format!("node `{node}` no longer has a target")))?;
        target.reachable().map(|link| link.connection.unlimited()).ok_or_else(|| {
            let cause = target.outage.as_ref().map_or("it is not connected", |outage| &outage.message);
            Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot reach the target behind `{node}`: {cause}"))
        })
    }
}

/// The role of a source may list pods but not get one. Candidates that were never chosen have the same label.
async fn find_delegate(target: &Connection, proxy: &Proxy) -> Result<Option<ObjectKey>, ApiError> {
    let scope = Scope::all(Resource::PODS).in_namespace(&proxy.key.namespace);
    let pods = target.list(&scope.with_labels(format!("{PARENT_UID_LABEL}={}", proxy.uid))).await?;
    let bound = pods.iter().find(|pod| pod.parse::<Value>().is_ok_and(|pod| pod["spec"]["nodeName"].is_string()));
    Ok(bound.map(|pod| pod.key().clone()))
}

fn unusable(message: String) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message)
}

fn cannot_check(error: ApiError) -> Refusal {
    tracing::warn!("cannot check a caller of the kubelet endpoint: {error}");
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, "cannot check the caller with the API server".to_owned())
}

fn failed_in(node: &str, error: ApiError) -> Refusal {
    let code = match &error {
        _ if error.is_forbidden() => StatusCode::FORBIDDEN,
        _ if error.is_refusal() => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Refusal(code, format!("in the target behind `{node}`: {error}"))
}
