//! A watch's subscriber made from a closure.

use std::sync::Arc;

use roadstead_runtime::{ObjectKey, Raw, Subscriber};
use serde::Deserialize;

struct Each<F>(F);

/// Calls `on_change` with each object, and with `None` when it is gone.
pub(crate) fn each(on_change: impl Fn(&ObjectKey, Option<&Raw>) + Send + Sync + 'static) -> Arc<dyn Subscriber> {
    Arc::new(Each(on_change))
}

impl<F: Fn(&ObjectKey, Option<&Raw>) + Send + Sync + 'static> Subscriber for Each<F> {
    fn apply(&self, object: &Raw) {
        self.0(object.key(), Some(object));
    }

    fn delete(&self, key: &ObjectKey) {
        self.0(key, None);
    }
}

/// Reads an object of a kind whose schema the API server enforces. One that cannot be read counts as absent.
pub(crate) fn read<'a, T: Deserialize<'a>>(kind: &str, object: Option<&'a Raw>) -> Option<T> {
    let object = object?;
    object.parse().inspect_err(|error| tracing::warn!("cannot read {kind} `{}`: {error}", object.key())).ok()
}
