//! The watch protocol: list in pages, then follow events, resuming each time the server ends the response.
//!
//! Any break leads to a new list. Resuming would be cheaper, but nothing in a resumed stream says when it has caught
//! up, and subscribers hear only of the differences either way. Streaming lists are not used: they fail on old etcd.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::TryStreamExt as _;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::{SetOnce, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    Subscriber,
    index::{Index, ordinal},
};
use crate::{ApiError, Backoff, Connection, Raw, Scope, connection::Page, error::Sensitivity, object::parse};

/// The server is asked to end each response after this many seconds. One that outlives that by `GRACE` is dead.
const RESPONSE_SECONDS: std::ops::Range<u64> = 40..55;
const GRACE: Duration = Duration::from_secs(5);
/// A response that ends sooner than this is not taken as a sign of health.
const HEALTHY_RESPONSE: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));
const WHILE_UNSERVED: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
/// Several times the largest object that etcd takes.
const LARGEST_EVENT: usize = 32 << 20;

pub(super) struct Stream {
    connection: Connection,
    scope: Scope,
    index: Mutex<Index>,
    /// Cancelled to make the task list again.
    attempt: Mutex<CancellationToken>,
    condition: watch::Sender<Condition>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Condition {
    pub(super) fresh: bool,
    pub(super) served: bool,
    pub(super) failure: Option<String>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: EventType,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Stream {
    pub(super) fn new(connection: Connection, scope: Scope) -> Self {
        Self {
            connection,
            scope,
            index: Mutex::default(),
            attempt: Mutex::default(),
            condition: watch::Sender::default(),
        }
    }

    pub(super) fn condition(&self) -> &watch::Sender<Condition> {
        &self.condition
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.condition.borrow().failure.clone()
    }

    /// No objects are kept, so a newcomer's replay takes a new list.
    pub(super) fn join(&self, subscriber: Arc<dyn Subscriber>, synced: Arc<SetOnce<()>>) {
        self.index.lock().join(subscriber, synced);
        self.attempt.lock().cancel();
    }

    pub(super) fn leave(&self, synced: &Arc<SetOnce<()>>) {
        let listener = self.index.lock().leave(synced);
        // The subscriber may own other watches, so it is dropped outside the lock.
        drop(listener);
    }

    pub(super) fn restart(&self) {
        let index = self.index.lock();
        self.attempt.lock().cancel();
        self.change_condition(&index, |old| Condition { fresh: false, ..old.clone() });
    }

    pub(super) fn assume(&self, written: &Raw) {
        self.index.lock().assume(written);
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            let attempt = CancellationToken::new();
            *self.attempt.lock() = attempt.clone();
            attempt.run_until_cancelled(self.keep_up()).await;
        }
    }

    async fn keep_up(&self) -> Infallible {
        let (mut after_failure, mut while_unserved) = (AFTER_FAILURE, WHILE_UNSERVED);
        loop {
            let error = match self.list().await {
                Ok(Some(version)) => {
                    let Err(error) = self.follow(version, &mut after_failure).await;
                    error
                }
                Ok(None) => {
                    while_unserved.wait().await;
                    continue;
                }
                Err(error) => error,
            };
            self.broke(&error);
            after_failure.wait().await;
        }
    }

    /// Returns the version to follow from, or `None` if the kind is not served.
    async fn list(&self) -> Result<Option<String>, ApiError> {
        self.index.lock().begin_list();
        let mut token = String::new();
        let version = loop {
            let Page { items, resource_version, next } = match self.connection.list_page(&self.scope, &token).await {
                Err(error) if error.is_not_found() => break None,
                page => page?,
            };
            self.index.lock().listed(&items, ordinal(&resource_version));
            if next.is_empty() {
                break Some(resource_version);
            }
            token = next;
        };
        let mut index = self.index.lock();
        match &version {
            Some(version) => index.end_list(ordinal(version)),
            None => index.end_unserved(),
        }
        self.caught_up(&index, version.is_some());
        index.announce_synced();
        Ok(version)
    }

    async fn follow(&self, mut version: String, backoff: &mut Backoff) -> Result<Infallible, ApiError> {
        loop {
            let seconds = fastrand::u64(RESPONSE_SECONDS);
            let (started, limit) = (Instant::now(), Duration::from_secs(seconds) + GRACE);
            let ended = tokio::time::timeout(limit, self.read_response(&mut version, seconds)).await;
            let lasted = started.elapsed() >= HEALTHY_RESPONSE;
            if lasted {
                backoff.reset();
            }
            ended.map_err(|_| ApiError::Timeout(limit))??;
            if !lasted {
                backoff.wait().await;
            }
        }
    }

    async fn read_response(&self, version: &mut String, seconds: u64) -> Result<(), ApiError> {
        let mut chunks = self.connection.watch(&self.scope, version, seconds).await?;
        let mut partial = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                let complete = piece.ends_with(b"\n");
                if complete && partial.is_empty() {
                    self.handle(piece, version)?;
                    continue;
                }
                partial.extend_from_slice(piece);
                if complete {
                    self.handle(&std::mem::take(&mut partial), version)?;
                } else if partial.len() > LARGEST_EVENT {
                    return Err(ApiError::Unreachable("it sent a watch event of more than 32 MiB".to_owned()));
                }
            }
        }
        Ok(())
    }

    fn handle(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let event: Event = parse(line)?;
        let deliver: fn(&mut Index, &Raw) = match event.r#type {
            EventType::Added | EventType::Modified => Index::changed,
            EventType::Deleted => Index::deleted,
            EventType::Bookmark => |index, bookmark| index.advance(ordinal(bookmark.resource_version())),
            EventType::Error => {
                return Err(ApiError::from_response(500, event.object.get().as_bytes(), Sensitivity::Plain));
            }
        };
        let object = Raw::copied_from(event.object)?;
        deliver(&mut self.index.lock(), &object);
        object.resource_version().clone_into(version);
        Ok(())
    }

    fn caught_up(&self, index: &Index, served: bool) {
        if self.failure().is_some() {
            tracing::info!(cluster = self.connection.cluster(), "watching {} again", self.scope.resource);
        }
        // A list that began before a restart says nothing about the time since.
        let interrupted = self.attempt.lock().is_cancelled();
        self.change_condition(index, |old| Condition { fresh: old.fresh || !interrupted, served, failure: None });
    }

    fn broke(&self, error: &ApiError) {
        let (cluster, resource) = (self.connection.cluster(), &self.scope.resource);
        // An expired version and a removed kind are part of the protocol, and the next list deals with both.
        let failure = (!matches!(error.code(), Some(404 | 410))).then(|| error.message());
        if failure.is_some() && self.failure().is_none() {
            tracing::warn!(cluster, "cannot watch {resource}, and will keep trying: {error}");
        } else {
            tracing::debug!(cluster, "listing {resource} again: {error}");
        }
        self.change_condition(&self.index.lock(), |old| Condition { fresh: false, served: old.served, failure });
    }

    /// Takes the locked index, which orders these changes with deliveries and with each other.
    fn change_condition(&self, index: &Index, change: impl FnOnce(&Condition) -> Condition) {
        let changed = self.condition.send_if_modified(|condition| {
            let new = change(condition);
            std::mem::replace(condition, new) != *condition
        });
        if changed {
            index.announce_condition();
        }
    }
}

#[cfg(test)]
mod tests {
    use roadstead_sandbox::{Components, ControlPlane};
    use serde_json::{Value, json};

    use super::*;
    use crate::{ClientOptions, ObjectKey, Resource, Store};

    #[tokio::test]
    async fn a_response_resumes_where_the_last_ended_unless_that_has_expired() {
        let plane = ControlPlane::start(Components::ApiServer).await.unwrap();
        let connection = Connection::infer(Some(plane.kubeconfig()), None, ClientOptions::default()).await.unwrap();
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let definition = json!({"metadata": {"name": "widgets.test.example"}, "spec": {
            "group": "test.example", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        }});
        connection.create(&Resource::CUSTOM_RESOURCE_DEFINITIONS, "", definition).await.unwrap();
        let widgets = Resource::cluster_scoped("test.example", "v1", "widgets", "Widget");
        let stream = Stream::new(connection.clone(), Scope::all(widgets.clone()));
        let store = Store::<Value>::new(|_| {});
        stream.join(store.clone(), Arc::default());
        while stream.list().await.unwrap().is_none() {}
        // A list may be answered from before the server's history of the kind begins, but not once a watch has been.
        drop(connection.watch(&stream.scope, "0", 1).await.unwrap());
        let mut version = stream.list().await.unwrap().unwrap();

        for name in ["a", "b"] {
            let object = json!({"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": name}});
            let created = connection.create(&widgets, "", object).await.unwrap();
            while store.get(&ObjectKey::cluster(name)).is_none() {
                stream.read_response(&mut version, 1).await.unwrap();
            }
            assert!(ordinal(&version) >= ordinal(created.resource_version()));
        }

        // The API server's history of a kind starts when it begins to serve it.
        let expired = stream.read_response(&mut "1".to_owned(), 30).await.unwrap_err();
        assert_eq!(expired.code(), Some(410));
        stream.broke(&expired);
        assert!(!stream.condition.borrow().fresh && stream.failure().is_none());
    }
}
