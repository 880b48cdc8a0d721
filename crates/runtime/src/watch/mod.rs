//! Shared watches: one stream for each [`Scope`], however many subscribe to it.
//!
//! A watch keeps no objects, only which version of each its subscribers have seen. They keep what they need.
//!
//! # Locking
//!
//! Subscribers are called synchronously, under the stream's lock, by the stream's task and by [`Watch::assume`].
//! That is what keeps deliveries in order, and it has two consequences:
//!
//! - A subscriber must not block, and must not assume on, subscribe to, restart or drop a watch of its own scope.
//! - Whoever does one of those must hold no lock that a subscriber of that scope takes.
//!
//! The questions (`is_synced`, `is_fresh`, `is_served`, `failure`) may be asked from anywhere.

mod index;
mod store;
mod stream;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

pub use self::store::Store;
use self::stream::Stream;
use crate::{Connection, ObjectKey, Raw, Scope};

/// Hears of the objects in a scope. The versions of any one object arrive in order, though some may be skipped.
///
/// Calls are made under the stream's lock: be brief, and do not call back into the watch.
pub trait Subscriber: Send + Sync + 'static {
    /// The object exists, and looks like this. When a name passes to a new object, `delete` comes first.
    fn apply(&self, object: &Raw);

    /// The object is gone, or has left the scope. Before `synced`, this may name one that was never applied.
    fn delete(&self, key: &ObjectKey);

    /// Every object that existed at subscription has been applied. Called once.
    fn synced(&self) {}

    /// [`Watch::is_fresh`], [`Watch::is_served`] or [`Watch::failure`] may have a new answer.
    fn condition_changed(&self) {}
}

/// The watches on one cluster. Clones share them.
#[derive(Clone)]
pub struct Watches {
    connection: Connection,
    streams: Arc<Mutex<HashMap<Scope, Weak<Running>>>>,
}

/// A stream, and the task that feeds it for as long as anyone subscribes.
struct Running {
    stream: Arc<Stream>,
    _task: AbortOnDropHandle<()>,
}

impl Watches {
    /// No stream is opened until somebody subscribes.
    pub fn new(connection: Connection) -> Self {
        Self { connection, streams: Arc::default() }
    }

    /// The connection that they are made through.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Shows `subscriber` every object in `scope` and then every change, until the returned watch is dropped.
    ///
    /// A kind that the cluster does not serve counts as empty, and is picked up within seconds of appearing.
    pub fn subscribe(&self, scope: Scope, subscriber: Arc<dyn Subscriber>) -> Watch {
        let running = self.running(scope);
        let synced = Arc::new(SetOnce::new());
        running.stream.join(subscriber, synced.clone());
        Watch(Arc::new(Subscription { running, synced }))
    }

    /// Makes every stream catch up now, whatever its back-off. None is fresh until it has.
    pub fn restart(&self) {
        let streams: Vec<_> = self.streams.lock().values().filter_map(Weak::upgrade).collect();
        for running in streams {
            running.stream.restart();
        }
    }

    fn running(&self, scope: Scope) -> Arc<Running> {
        let mut streams = self.streams.lock();
        if let Some(running) = streams.get(&scope).and_then(Weak::upgrade) {
            return running;
        }
        let stream = Arc::new(Stream::new(self.connection.clone(), scope.clone()));
        let task = AbortOnDropHandle::new(tokio::spawn(stream.clone().run()));
        let running = Arc::new(Running { stream, _task: task });
        streams.retain(|_, running| running.strong_count() > 0);
        streams.insert(scope, Arc::downgrade(&running));
        running
    }
}

/// One subscription. It ends when the last clone is dropped.
#[derive(Clone)]
#[must_use = "dropping a watch unsubscribes"]
pub struct Watch(Arc<Subscription>);

struct Subscription {
    running: Arc<Running>,
    synced: Arc<SetOnce<()>>,
}

impl Watch {
    /// Waits until the subscriber has seen every object that existed at subscription.
    pub async fn synced(&self) {
        self.0.synced.wait().await;
    }

    /// Whether [`synced`](Self::synced) would return at once. Once true, it stays so.
    pub fn is_synced(&self) -> bool {
        self.0.synced.initialized()
    }

    /// Whether the stream is connected, and has caught up since it last broke or was restarted. Ask this before
    /// concluding anything from an object's absence.
    pub fn is_fresh(&self) -> bool {
        self.is_synced() && self.stream().condition().borrow().fresh
    }

    /// Waits until [`is_fresh`](Self::is_fresh).
    pub async fn fresh(&self) {
        self.synced().await;
        // The stream owns the sender and outlives this call.
        let _ = self.stream().condition().subscribe().wait_for(|condition| condition.fresh).await;
    }

    /// Whether the cluster served the kind when last asked.
    pub fn is_served(&self) -> bool {
        self.stream().condition().borrow().served
    }

    /// Why the stream is broken, if it is: a missing right, for instance.
    pub fn failure(&self) -> Option<String> {
        self.stream().failure()
    }

    /// Shows the answer to one of our own writes to all subscribers of the scope now, so that nobody acts on the
    /// state before it. Older events and the write's own echo are then dropped.
    ///
    /// It does nothing if the stream has got there first, and so never revives a deleted object. An object that
    /// proves to be outside the scope is deleted again.
    ///
    /// Subscribers run inside this call: hold no lock that one of them takes.
    pub fn assume(&self, written: &Raw) {
        self.stream().assume(written);
    }

    fn stream(&self) -> &Stream {
        &self.0.running.stream
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.running.stream.leave(&self.synced);
    }
}
