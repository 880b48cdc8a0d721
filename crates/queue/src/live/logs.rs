//! The logs of a job's pods, relayed from whichever cluster they are on, or from what was kept of them.

use std::collections::HashSet;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt as _, StreamExt as _};
use roadstead_access::{Action, Identity};
use roadstead_api::live::{JobKind, LogOptions};
use roadstead_ledger::PodRecord;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource};

use super::jobs::{self, Found};
use super::kept::Kept;
use super::{Failure, authorize};
use crate::Queue;
use crate::ending::is_no_log;
use crate::workload::Workload;

/// The most pods that one request follows at once. Each takes a connection to their cluster.
const MOST_FOLLOWED: usize = 64;

/// A line that grows past this is passed on in pieces.
const LONGEST_LINE: usize = 64 * 1024;

pub(super) type Log = BoxStream<'static, Bytes>;

pub(super) async fn get(
    State(queue): State<Arc<Queue>>,
    Path((namespace, name)): Path<(String, String)>,
    Query(options): Query<LogOptions>,
    user: Identity,
) -> Result<Response, Failure> {
    let kind = options.task.map(|_| JobKind::Sweep).or(options.kind);
    let found = jobs::find(&queue, &user, &ObjectKey::new(&namespace, &name), kind).await?;
    authorize(&queue, &user, Action::new("get", &Resource::PODS).subresource("log").in_namespace(&namespace)).await?;
    let log = match found {
        Found::Job(job) => of_job(queue, job, options).await?,
        Found::Sweep(tasks) => tasks.log(queue, options).await?,
    };
    let body = Body::from_stream(log.map(Ok::<_, std::convert::Infallible>));
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body).into_response())
}

/// The logs of the pods that are left, and what was kept of one that is not.
pub(super) async fn of_job(queue: Arc<Queue>, job: Arc<Workload>, options: LogOptions) -> Result<Log, Failure> {
    let kept = Kept::of_job(&queue, &job, &options).await?;
    from_pods(queue, job, options, kept.clone())
        .or_else(|failure| Ok(stream::iter([kept.ok_or(failure)?.text]).boxed()))
}

fn from_pods(queue: Arc<Queue>, job: Arc<Workload>, options: LogOptions, kept: Option<Kept>) -> Result<Log, Failure> {
    let name = job.object.name.clone();
    let bad_request = |message: String| Failure::new(StatusCode::BAD_REQUEST, message);
    let admission = job.admission.as_ref().ok_or_else(|| bad_request(format!("job `{name}` has not started")))?;
    let cluster = &admission.allocation.cluster;
    let reachable = queue.fleet.cluster(cluster.as_str()).filter(|cluster| cluster.is_reachable());
    let Some(connection) = reachable.and_then(|cluster| cluster.connection().cloned()) else {
        // Not 503, which a client takes to mean that this API is down.
        return Err(bad_request(format!("job `{name}` is on cluster {cluster}, which does not answer")));
    };
    let wanted =
        job.request.iter().flat_map(|request| &request.demand.pod_sets).map(|set| u64::from(set.count)).sum::<u64>();
    let mut relay = Relay { attempt: admission.attempt, queue, job, connection, options, kept, is_prefixed: false };
    let pods = relay.pods();
    relay.is_prefixed = relay.options.pod.is_none() && (pods.len() > 1 || wanted > 1);
    if let Some(pod) = relay.options.pod.as_ref().filter(|_| pods.is_empty()) {
        return Err(bad_request(format!("job `{name}` has no pod `{pod}`")));
    }
    if let Some((container, pod)) = relay.options.container.as_ref().zip(pods.first())
        && !pods.iter().any(|pod| pod.containers.contains(container))
    {
        return Err(bad_request(format!(
            "job `{name}` has no container `{container}`; it has {}",
            pod.containers.join(", ")
        )));
    }
    let gone = relay.kept.clone().filter(|kept| pods.iter().all(|pod| pod.name != kept.pod));
    let log = if relay.options.follow {
        relay.follow()
    } else if pods.iter().any(has_log) {
        stream::iter(pods.into_iter().filter(has_log)).flat_map(move |pod| relay.open(&pod)).boxed()
    } else {
        return Err(bad_request(format!("no pod of job `{name}` has started, or its pods were deleted")));
    };
    Ok(log.chain(stream::iter(gone.map(|kept| kept.text))).boxed())
}

fn has_log(pod: &PodRecord) -> bool {
    pod.phase != roadstead_ledger::PodPhase::Pending
}

struct Relay {
    queue: Arc<Queue>,
    job: Arc<Workload>,
    attempt: u32,
    connection: Connection,
    options: LogOptions,
    kept: Option<Kept>,
    is_prefixed: bool,
}

impl Relay {
    /// The pods that are asked for, oldest first. A Job that runs in place keeps those of its earlier attempts.
    fn pods(&self) -> Vec<PodRecord> {
        let mut pods = self.queue.ledger.pods_of(&self.job.key);
        pods.retain(|pod| {
            pod.cluster.as_str() == self.connection.cluster()
                && self.options.pod.as_ref().is_none_or(|it| *it == pod.name)
        });
        pods.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        pods
    }

    /// Follows each pod from when it starts, until the attempt is over and all have ended.
    fn follow(self) -> Log {
        let state = (self, SelectAll::<Log>::new(), HashSet::new());
        let next = |(relay, mut logs, mut opened): (Relay, SelectAll<Log>, HashSet<String>)| async move {
            let queue = relay.queue.clone();
            loop {
                let changed = queue.activity.notified();
                // While there is output, relay it without looking for news.
                if let Some(Some(chunk)) = logs.next().now_or_never() {
                    return Some((chunk, (relay, logs, opened)));
                }
                let current = queue.registry.get(&relay.job.key);
                let goes_on =
                    current.as_ref().and_then(|job| job.holding()).is_some_and(|it| it.attempt == relay.attempt);
                for pod in relay.pods().iter().filter(|pod| has_log(pod)) {
                    if logs.len() < MOST_FOLLOWED && opened.insert(pod.uid.clone()) {
                        logs.push(relay.open(pod));
                    }
                }
                if logs.is_empty() && (!goes_on || (relay.options.pod.is_some() && !opened.is_empty())) {
                    return None;
                }
                tokio::select! {
                    chunk = logs.next(), if !logs.is_empty() => if let Some(chunk) = chunk {
                        return Some((chunk, (relay, logs, opened)));
                    },
                    () = changed => {}
                }
            }
        };
        stream::unfold(state, next).boxed()
    }

    /// One pod's log. The answer has begun by the time that it is read, so a failure becomes a line of it.
    fn open(&self, pod: &PodRecord) -> Log {
        let LogOptions { container, follow, tail_lines, .. } = &self.options;
        // Only a name that the pod has goes into the query.
        let Some(container) = pod.containers.iter().find(|name| container.as_ref().is_none_or(|it| it == *name)) else {
            return stream::empty().boxed();
        };
        let tail = tail_lines.map(|lines| format!("&tailLines={lines}")).unwrap_or_default();
        let query = format!("/log?container={container}&follow={follow}{tail}");
        let (connection, key) = (self.connection.clone(), ObjectKey::new(&self.job.object.namespace, &pod.name));
        let opening = async move { connection.stream(&(Resource::PODS.object_path(&key)? + &query)).await };
        let kept = self.kept.as_ref().filter(|kept| kept.pod == pod.name).map(|kept| kept.text.clone());
        let log = or_kept(futures::TryFutureExt::try_flatten_stream(opening).boxed(), kept);
        if self.is_prefixed { prefixed(log, format!("[{}] ", pod.name)) } else { log }
    }
}

/// Puts what was `kept` of a log in place of a failure to read it, or of a kubelet's word that it is lost.
fn or_kept(chunks: BoxStream<'static, Result<Bytes, ApiError>>, kept: Option<Bytes>) -> Log {
    let report = |error: ApiError| Bytes::from(format!("roadstead: cannot read the log: {}\n", error.message()));
    let log = chunks.enumerate().map(move |(number, chunk)| match chunk {
        Ok(chunk) if number == 0 && is_no_log(&chunk) => kept.clone().unwrap_or(chunk),
        Ok(chunk) => chunk,
        Err(error) => kept.clone().unwrap_or_else(|| report(error)),
    });
    log.boxed()
}

/// Passes on whole lines only, so that those of several pods do not run into each other.
pub(super) fn prefixed(chunks: Log, prefix: String) -> Log {
    let mut pending = Vec::new();
    let lines = chunks.map(Some).chain(stream::iter([None])).map(move |chunk| {
        pending.extend_from_slice(chunk.as_deref().unwrap_or_default());
        if !pending.is_empty() && pending.last() != Some(&b'\n') && (chunk.is_none() || pending.len() > LONGEST_LINE) {
            pending.push(b'\n');
        }
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let whole: Vec<u8> = pending.drain(..whole).collect();
        let lines = whole.split_inclusive(|byte| *byte == b'\n');
        Bytes::from(lines.flat_map(|line| [prefix.as_bytes(), line]).collect::<Vec<_>>().concat())
    });
    lines.filter(|lines| std::future::ready(!lines.is_empty())).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_are_prefixed_whole_however_they_arrive() {
        let chunks = stream::iter(["on", "e\ntwo\nth", "ree"].map(Bytes::from)).boxed();
        let lines: Vec<_> = prefixed(chunks, "[a] ".to_owned()).collect().await;
        assert_eq!(lines, ["[a] one\n[a] two\n", "[a] three\n"]);
    }

    #[tokio::test]
    async fn what_was_kept_stands_in_for_a_log_that_the_kubelet_has_lost() {
        let lost = "unable to retrieve container logs for containerd://0f0e";
        for (answer, kept, expected) in [
            (vec![lost], Some("the end"), vec!["the end"]),
            (vec![lost], None, vec![lost]),
            (vec!["it quotes: ", lost], Some("the end"), vec!["it quotes: ", lost]),
        ] {
            let chunks = stream::iter(answer).map(Bytes::from).map(Ok::<Bytes, ApiError>).boxed();
            let log: Vec<Bytes> = or_kept(chunks, kept.map(Bytes::from)).collect().await;
            assert_eq!(log, expected);
        }
    }
}
