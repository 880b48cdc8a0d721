//! For a task that looks after a few objects and reads them afresh each time it wakes.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::{Connection, ObjectKey, Raw, Scope, Subscriber, Watch, Watches};

/// Wakes one task when any of a few objects changes.
pub(super) struct Changes {
    bell: Arc<Bell>,
    _watches: Vec<Watch>,
}

struct Bell(Notify);

impl Changes {
    pub(super) fn of(connection: &Connection, scopes: impl IntoIterator<Item = Scope>) -> Self {
        let (watches, bell) = (Watches::new(connection.clone()), Arc::new(Bell(Notify::new())));
        let watches = scopes.into_iter().map(|scope| watches.subscribe(scope.metadata_only(), bell.clone())).collect();
        Self { bell, _watches: watches }
    }

    pub(super) async fn next(&self) {
        self.bell.0.notified().await;
    }
}

impl Subscriber for Bell {
    fn apply(&self, _: &Raw) {
        self.0.notify_one();
    }

    fn delete(&self, _: &ObjectKey) {
        self.0.notify_one();
    }

    /// An object may have been deleted before the first list.
    fn synced(&self) {
        self.0.notify_one();
    }
}
