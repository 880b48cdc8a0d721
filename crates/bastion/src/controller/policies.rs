//! The BastionPolicies, as watched.

use std::sync::Arc;

use roadstead_api::bastion::BastionPolicy;
use roadstead_runtime::{Resource, Scope, Store, Watch};

use super::Context;
use crate::rules::ceiling::{Ceiling, Limits};

pub(super) struct Policies {
    pub watch: Watch,
    store: Arc<Store<BastionPolicy>>,
    limits: Limits,
}

impl Policies {
    /// `on_change` hears of each namespace whose ceiling may have moved.
    pub fn start(context: &Context, on_change: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let store = Store::new(move |key| on_change(&key.namespace));
        let watch = context.watches.subscribe(Scope::all(Resource::of::<BastionPolicy>()), store.clone());
        Self { watch, store, limits: context.limits.clone() }
    }

    pub fn ceiling(&self, namespace: &str) -> Ceiling {
        let (readable, unreadable) = (self.store.objects(), self.store.unreadable());
        let readable = readable.iter().map(|(key, policy)| (key, Ok(&policy.spec)));
        let all = readable.chain(unreadable.iter().map(|(key, error)| (key, Err(error.to_string()))));
        let here = all.filter(|(key, _)| key.namespace == namespace);
        Ceiling::new(&self.limits, here.map(|(key, policy)| (key.name.as_str(), policy)))
    }
}
