//! Running a program in a container, from a list of arguments. No shell reads them.

use anyhow::{Context as _, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Scope};
use tokio::io::{AsyncRead, AsyncReadExt as _};

/// The most of each stream that is kept, which is its end. `pgbackrest info` prints about a kilobyte a backup.
const LARGEST_OUTPUT: usize = 8 << 20;

/// A container.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub pod: ObjectKey,
    /// May be empty, if the pod has only one.
    pub name: String,
}

pub(super) struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Container {
    /// After an error, the program may have run, and may still be running.
    pub(super) async fn run(&self, hub: &Connection, arguments: &[String]) -> Result<Output> {
        let pods = Api::<Pod>::namespaced(hub.client(), &self.pod.namespace);
        let container = Some(self.name.clone()).filter(|name| !name.is_empty());
        let parameters = AttachParams { container, ..AttachParams::default() };
        let mut process = pods.exec(&self.pod.name, arguments.to_vec(), &parameters).await?;
        let status = process.take_status().context("the exec has no status")?;
        let (stdout, stderr, status) = tokio::join!(tail(process.stdout()), tail(process.stderr()), status);
        let status = status.context("the connection broke before the program ended")?;
        let mut causes = status.details.iter().flat_map(|details| &details.causes).flatten();
        let code = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"));
        match code.and_then(|cause| cause.message.as_ref()?.parse().ok()) {
            Some(code) => Ok(Output { code, stdout, stderr }),
            None if status.status.as_deref() == Some("Success") => Ok(Output { code: 0, stdout, stderr }),
            None => bail!("{}", status.message.unwrap_or_default()),
        }
    }
}

async fn tail(stream: Option<impl AsyncRead + Unpin>) -> String {
    let (Some(mut stream), mut kept) = (stream, Vec::new()) else { return String::new() };
    while stream.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        if kept.len() > LARGEST_OUTPUT {
            kept.drain(..LARGEST_OUTPUT / 2);
        }
    }
    String::from_utf8_lossy(&kept).into_owned()
}

/// The one running pod that a label selector matches, or else a sentence that says how many there are.
pub(crate) async fn only_pod(hub: &Connection, namespace: &str, labels: &str) -> Result<Result<Pod, String>, ApiError> {
    let scope =
        Scope::all(Resource::PODS).in_namespace(namespace).with_labels(labels).with_fields("status.phase=Running");
    let mut pods = hub.list(&scope).await?.iter().map(|pod| pod.parse()).collect::<Result<Vec<Pod>, _>>()?;
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    let count = pods.len();
    let only = pods.pop().filter(|_| count == 1);
    Ok(only.ok_or_else(|| format!("Exactly one running pod must have the labels `{labels}`, and {count} have")))
}
