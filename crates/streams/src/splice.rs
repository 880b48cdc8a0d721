//! Upgrading a connection to an API server, and joining it to the caller's.

use std::time::Duration;

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode, header::UPGRADE},
    response::Response,
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use roadstead_runtime::{ApiError, Connection, Shutdown};
use serde_json::Value;

/// The headers by which the two ends choose a protocol. No other passes, and so no credential does.
const NEGOTIATION: [&str; 8] = [
    "connection",
    "upgrade",
    "x-stream-protocol-version",
    "sec-websocket-accept",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-protocol",
    "sec-websocket-version",
];

/// How much of a refusal is read, and for how long.
const LONGEST_REFUSAL: usize = 16 << 10;
const REFUSAL_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) async fn upgrade(
    cluster: &Connection,
    path: &str,
    request: Request,
    shutdown: &Shutdown,
) -> Result<Response, ApiError> {
    let (mut asked, _) = request.into_parts();
    let near = asked.extensions.remove::<OnUpgrade>().filter(|_| asked.headers.contains_key(UPGRADE));
    let near = near.ok_or_else(|| ApiError::BadRequest("the request must upgrade to SPDY or WebSocket".to_owned()))?;

    let onward = Request::builder().method(asked.method).uri(path).body(kube::client::Body::empty());
    let mut onward = onward.map_err(|error| ApiError::BadRequest(format!("cannot form the request: {error}")))?;
    *onward.headers_mut() = negotiation(&asked.headers);
    let mut answer = cluster.client().send(onward).await.map_err(failure)?;
    if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(refusal(answer.map(Body::new)).await);
    }

    let far = hyper::upgrade::on(&mut answer);
    shutdown.spawn_cancellable(async move {
        if let Err(error) = splice(near, far).await {
            tracing::debug!("a stream ended badly: {error}");
        }
    });
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    *response.headers_mut() = negotiation(answer.headers());
    Ok(response)
}

async fn splice(near: OnUpgrade, far: OnUpgrade) -> std::io::Result<()> {
    let (near, far) = tokio::try_join!(near, far).map_err(std::io::Error::other)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await.map(drop)
}

fn negotiation(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| NEGOTIATION.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Takes the connection's own error back out of the client's.
fn failure(error: kube::Error) -> ApiError {
    match error {
        kube::Error::Service(cause) => {
            cause.downcast().map_or_else(|other| ApiError::Unreachable(other.to_string()), |own| *own)
        }
        other => ApiError::Unreachable(other.to_string()),
    }
}

/// The API server refuses with a `Status`, and the kubelet behind it in plain text.
async fn refusal(answer: Response) -> ApiError {
    let code = answer.status().as_u16();
    let body = tokio::time::timeout(REFUSAL_DEADLINE, axum::body::to_bytes(answer.into_body(), LONGEST_REFUSAL)).await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    let status: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = match status["message"].as_str() {
        Some(message) => message.to_owned(),
        None => format!("the API server answered HTTP {code}: {}", String::from_utf8_lossy(&body).trim()),
    };
    ApiError::Status { code, reason: status["reason"].as_str().unwrap_or_default().to_owned(), message }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offered_protocol_passes_and_no_credential_does() {
        let request = Request::builder()
            .header("Authorization", "Bearer secret")
            .header("Impersonate-User", "root")
            .header("X-Stream-Protocol-Version", "v5.channel.k8s.io")
            .header("X-Stream-Protocol-Version", "v4.channel.k8s.io");
        let passed = negotiation(request.headers_ref().unwrap());
        assert_eq!(Vec::from_iter(passed.values()), ["v5.channel.k8s.io", "v4.channel.k8s.io"]);
    }
}
