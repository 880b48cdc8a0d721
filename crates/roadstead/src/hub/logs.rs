//! Copies a job's logs to stdout: through the live API, or else straight from its pods if they are on the hub.

use std::collections::HashSet;

use anyhow::{Context as _, bail};
use futures::stream::FuturesUnordered;
use futures::{StreamExt as _, TryStreamExt as _};
use k8s_openapi::api::core::v1::Pod;
use roadstead_api::live::{Ending, JobKind, JobState, LogOptions, QueuedJob};
use roadstead_api::names;
use roadstead_runtime::{ApiError, ByteStream, ObjectKey, Resource, Scope};

use super::{Hub, LIVE_DEADLINE, StoredJob, Tracker, live_trouble, without_live_api};
use crate::error::UserError;
use crate::output;

/// A line longer than this is shown in pieces, so that a pod which never ends its line cannot fill our memory.
const LONGEST_LINE: usize = 1 << 20;

const DEFAULT_CONTAINER_ANNOTATION: &str = "kubectl.kubernetes.io/default-container";

impl Hub {
    /// Prints what the job has logged so far.
    pub async fn print_logs(&self, job: &StoredJob, options: &LogOptions) -> anyhow::Result<()> {
        let state = job.summary();
        // The earlier tasks of a sweep that waits may well have logs.
        if state.state == JobState::Waiting && state.sweep.is_none() {
            let name = job.name();
            bail!(
                UserError::new(format!("{name} is waiting, so it has no logs")).with_hint(format!(
                    "`--follow` waits for it to start, and `roadstead why {name}` says why it waits"
                ))
            );
        }
        if let Some(stream) = self.live_logs(job, &state, options).await? {
            return copy(stream, None).await;
        }
        let pods = self.started_pods(job, options).await?;
        if pods.is_empty() {
            let which = options.pod.as_ref().map(|pod| format!(" named `{pod}`")).unwrap_or_default();
            bail!(UserError::new(format!("{} has no started pod{which}", job.name())));
        }
        for pod in &pods {
            self.copy_pod(pod.clone(), options, pods.len() > 1).await?;
        }
        Ok(())
    }

    /// The last lines of the pod that ended a job, if they can be had and the user may read them.
    pub async fn last_words(&self, job: &StoredJob, ending: &Ending, lines: u32) -> Option<String> {
        let options = LogOptions {
            kind: Some(job.kind()),
            task: job.task,
            pod: Some(ending.pod.clone()),
            container: Some(ending.container.clone()),
            tail_lines: Some(lines),
            follow: false,
        };
        let path = format!("{}/log?{}", job.live_path().ok()?, serde_urlencoded::to_string(options).ok()?);
        let log = self.connection.with_deadline(LIVE_DEADLINE).stream(&path).await.ok()?;
        let pieces: Vec<_> = log.try_collect().await.ok()?;
        Some(String::from_utf8_lossy(&pieces.concat()).into_owned())
    }

    /// Waits for the job to start, prints the logs of each attempt as they come, and gives its final state.
    pub async fn follow_logs(
        &self,
        job: &StoredJob,
        options: &LogOptions,
        tracker: &mut Tracker,
    ) -> anyhow::Result<QueuedJob> {
        let options = LogOptions { follow: true, ..options.clone() };
        let mut shown = None;
        loop {
            let is_new = |state: &QueuedJob| shown != Some(state.attempts);
            let state = tracker.until(job, |state| state.state == JobState::Running && is_new(state)).await?;
            // A job that was refused outright never had a pod.
            let never_ran = state.state.is_finished() && state.cluster.is_none() && state.admitted_at.is_none();
            if !is_new(&state) || never_ran {
                return Ok(state);
            }
            shown = Some(state.attempts);
            match self.live_logs(job, &state, &options).await? {
                Some(stream) => copy(stream, None).await?,
                None => self.follow_pods(job, &state, &options, tracker).await?,
            }
        }
    }

    /// The live API's stream, or none if the hub's pods have to serve instead.
    async fn live_logs(
        &self,
        job: &StoredJob,
        state: &QueuedJob,
        options: &LogOptions,
    ) -> anyhow::Result<Option<ByteStream>> {
        let query =
            serde_urlencoded::to_string(LogOptions { kind: Some(job.kind()), task: job.task, ..options.clone() })?;
        let error = match self.connection.stream(&format!("{}/log?{query}", job.live_path()?)).await {
            Ok(stream) => return Ok(Some(stream)),
            Err(error) => error,
        };
        if job.kind() == JobKind::Sweep {
            let failure = format!("cannot read the logs of {}", job.name());
            return Err(match live_trouble(&error) {
                Some(_) => without_live_api(error, "without it, ask for one task that is on the hub").context(failure),
                None => anyhow::Error::new(error).context(failure),
            });
        }
        let cluster = state.cluster.as_deref().unwrap_or(names::HUB);
        if cluster == names::HUB && live_trouble(&error).is_some() {
            return self.fall_back(error, "reading the job's pods on the hub").map(|()| None);
        }
        let failure = format!("cannot read the logs of {} on cluster `{cluster}`", job.name());
        if error.is_unserved() {
            let hint = "logs on a member come through Roadstead's live API, which needs `roadstead run --webhooks on`";
            bail!(UserError::new(failure).with_hint(hint));
        }
        Err(error).context(failure)
    }

    /// Follows the pods of one attempt, those that start later included.
    async fn follow_pods(
        &self,
        job: &StoredJob,
        attempt: &QueuedJob,
        options: &LogOptions,
        tracker: &mut Tracker,
    ) -> anyhow::Result<()> {
        let mut seen = HashSet::new();
        let mut copies = FuturesUnordered::new();
        loop {
            let state = tracker.latest(job)?;
            if state.attempts != attempt.attempts {
                break;
            }
            let pods = self.started_pods(job, options).await?;
            let are_several = options.pod.is_none() && (state.pods.wanted > 1 || pods.len() > 1);
            for pod in pods.into_iter().filter(|pod| seen.insert(pod.metadata.uid.clone())) {
                copies.push(self.copy_pod(pod, options, are_several));
            }
            if state.state.is_finished() {
                break;
            }
            // A pod that starts changes the counts in its job's status.
            tokio::select! {
                () = tracker.changed() => {}
                Some(copied) = copies.next() => copied?,
            }
        }
        copies.try_collect().await
    }

    async fn started_pods(&self, job: &StoredJob, options: &LogOptions) -> anyhow::Result<Vec<Pod>> {
        let runs_in_place = job.kind() == JobKind::Job && job.object["spec"]["managedBy"] != names::MANAGED_BY_QUEUE;
        let label = if runs_in_place { "batch.kubernetes.io/controller-uid" } else { names::JOB_UID_LABEL };
        let scope =
            Scope::all(Resource::PODS).in_namespace(&job.key.namespace).with_labels(format!("{label}={}", job.uid));
        let mut pods = Vec::new();
        for raw in self.connection.list(&scope).await.context("cannot list the job's pods")? {
            let pod: Pod = raw.parse()?;
            let has_started = pod.status.as_ref().and_then(|status| status.phase.as_deref()) != Some("Pending");
            if has_started && options.pod.as_ref().is_none_or(|name| name == raw.name()) {
                pods.push(pod);
            }
        }
        Ok(pods)
    }

    async fn copy_pod(&self, pod: Pod, options: &LogOptions, is_prefixed: bool) -> anyhow::Result<()> {
        let metadata = pod.metadata;
        let container = (options.container.clone())
            .or_else(|| metadata.annotations?.remove(DEFAULT_CONTAINER_ANNOTATION))
            .or_else(|| Some(pod.spec?.containers.into_iter().next()?.name));
        let key = ObjectKey::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let query = serde_urlencoded::to_string(LogOptions { kind: None, pod: None, container, ..options.clone() })?;
        match self.connection.stream(&format!("{}/log?{query}", Resource::PODS.object_path(&key)?)).await {
            Ok(stream) => copy(stream, is_prefixed.then_some(&key.name)).await,
            // One pod that has gone, or failed before its container ran, should not hide the others.
            Err(error @ ApiError::Status { code: 400 | 404, .. }) if is_prefixed && options.container.is_none() => {
                output::warn(format_args!("cannot read the log of pod `{}`: {error}", key.name));
                Ok(())
            }
            Err(error) => Err(error).with_context(|| format!("cannot read the log of pod `{}`", key.name)),
        }
    }
}

/// Prints a log as it comes, with each line led by `pod` if one is given.
async fn copy(mut stream: ByteStream, pod: Option<&str>) -> anyhow::Result<()> {
    let mut lines = pod.map(Prefixer::new);
    while let Some(piece) = stream.try_next().await.context("the log broke off")? {
        match &mut lines {
            Some(lines) => output::print(lines.push(&piece))?,
            None => output::print(piece)?,
        }
    }
    output::print(lines.map(Prefixer::finish).unwrap_or_default())
}

/// Turns pieces of a log into whole lines, so that the lines of several pods can be mixed.
struct Prefixer {
    prefix: String,
    line: Vec<u8>,
}

impl Prefixer {
    fn new(pod: &str) -> Self {
        Self { prefix: format!("[{pod}] "), line: Vec::new() }
    }

    fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(part);
            if part.ends_with(b"\n") || self.line.len() >= LONGEST_LINE {
                self.end_line(&mut lines);
            }
        }
        lines
    }

    fn finish(mut self) -> Vec<u8> {
        let mut lines = Vec::new();
        if !self.line.is_empty() {
            self.end_line(&mut lines);
        }
        lines
    }

    fn end_line(&mut self, lines: &mut Vec<u8>) {
        lines.extend_from_slice(self.prefix.as_bytes());
        lines.append(&mut self.line);
        if !lines.ends_with(b"\n") {
            lines.push(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_come_out() {
        let mut lines = Prefixer::new("p");
        assert_eq!(lines.push(b"on"), b"");
        assert_eq!(lines.push(b"e\n\ntw"), b"[p] one\n[p] \n");
        assert_eq!(lines.finish(), b"[p] tw\n");
    }
}
