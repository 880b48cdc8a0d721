//! Passes a pod's logs, exec, attach and port-forward through to its cluster.
//!
//! ```text
//! caller ── request ──> pass() ── request, with our credentials ──> API server
//!        <══════════ bytes, unread, in both directions after a 101 ══════════>
//! ```
//!
//! Neither SPDY nor WebSocket is spoken here: the two ends agree on a protocol through the headers that are passed on,
//! and their connections are then spliced. Whether the caller may reach the pod is decided before this crate is called.

#![warn(missing_docs)]

mod splice;

use axum::{
    body::Body,
    extract::Request,
    http::header::CONTENT_TYPE,
    response::{IntoResponse as _, Response},
};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Shutdown};

/// One of a pod's streaming subresources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// A container's output, as a plain response.
    Log,
    /// A new process in a container.
    Exec,
    /// A container's main process.
    Attach,
    /// Connections to the pod's ports.
    PortForward,
}

impl Channel {
    /// Its name in paths and RBAC rules.
    pub fn subresource(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Exec => "exec",
            Self::Attach => "attach",
            Self::PortForward => "portforward",
        }
    }
}

/// What to open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    /// The pod.
    pub pod: ObjectKey,
    /// Which of its subresources.
    pub channel: Channel,
    /// The query, in the API server's spelling. A name may repeat, as `command` does.
    pub parameters: Vec<(String, String)>,
}

impl Stream {
    fn path(&self) -> Result<String, ApiError> {
        let query = serde_urlencoded::to_string(&self.parameters);
        let query = query.map_err(|error| ApiError::BadRequest(format!("cannot form the query: {error}")))?;
        Ok(format!("{}/{}?{query}", Resource::PODS.object_path(&self.pod)?, self.channel.subresource()))
    }
}

/// Opens `stream` in `cluster`, and returns the answer to give to `request`. The stream lasts until either end closes
/// it, or until shutdown. Of the request, only the method and the headers that negotiate an upgrade are passed on.
pub async fn pass(
    cluster: &Connection,
    stream: &Stream,
    request: Request,
    shutdown: &Shutdown,
) -> Result<Response, ApiError> {
    // Any replica may pass a stream on, and somebody is waiting for it.
    let (cluster, path) = (cluster.unfenced().unlimited(), stream.path()?);
    if stream.channel == Channel::Log {
        return Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(cluster.stream(&path).await?)).into_response());
    }
    splice::upgrade(&cluster, &path, request, shutdown).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stays_in_its_parameter_and_a_name_in_its_segment() {
        let parameters = [("command", "sh"), ("command", "a&tty=true #")].map(|(k, v)| (k.into(), v.into())).into();
        let stream = Stream { pod: ObjectKey::new("team", "web"), channel: Channel::Exec, parameters };
        assert_eq!(
            stream.path().unwrap(),
            "/api/v1/namespaces/team/pods/web/exec?command=sh&command=a%26tty%3Dtrue+%23"
        );
        assert!(Stream { pod: ObjectKey::new("team", "../secrets/a"), ..stream }.path().is_err());
    }
}
