//! Deletes the delegates that no proxy wants: those of a proxy that is gone, or that has another target.
//!
//! They are told apart by UID, so a StatefulSet's new pod does not inherit its predecessor's delegate. Nothing is deleted
//! on the word of a cache.

use anyhow::Result;
use roadstead_runtime::{ObjectKey, Resource};

use crate::Offload;
use crate::delegate::{Delegate, Progress};
use crate::proxy::Proxy;

impl Offload {
    /// Looks in every target for strays of the proxies that have had the name `key`.
    pub(super) async fn sweep(&self, key: &ObjectKey) -> Result<()> {
        let cached = self.context.proxies.get(key);
        let mut suspects = Vec::new();
        for (node, outpost) in self.outposts.read().clone().into_iter().filter(|(_, outpost)| outpost.is_fresh()) {
            let mut delegates = outpost.delegates_of(key);
            delegates.retain(|it| !it.is_deleting && self.is_stray(it, &node, cached.as_deref()));
            suspects.extend(delegates.into_iter().map(|delegate| (node.clone(), outpost.clone(), delegate)));
        }
        if suspects.is_empty() {
            return Ok(());
        }
        let live = self.on_hub(self.context.hub().get_opt(&Resource::PODS, key)).await?;
        let live = live.as_ref().map(Proxy::read).transpose()?;
        for (node, outpost, delegate) in suspects {
            if self.is_stray(&delegate, &node, live.as_ref()) {
                tracing::info!(delegate = %delegate.key, node, "deleting a delegate that no pod wants");
                outpost.delete(&delegate).await?;
            }
        }
        Ok(())
    }

    /// Several targets may lead to one cluster, so a delegate can be seen through a target that did not make it.
    fn is_stray(&self, delegate: &Delegate, node: &str, proxy: Option<&Proxy>) -> bool {
        let Some(proxy) = proxy.filter(|proxy| proxy.uid == delegate.parent.uid) else {
            // A source that has no name may be another one.
            return delegate.parent.cluster == self.context.cluster_name;
        };
        match (&delegate.target, &proxy.target) {
            (Some(made_through), named) => made_through == node && named.as_deref() != Some(node),
            (None, _) if proxy.is_deleting => true,
            // Admiralty leaves a candidate in every target until one is chosen.
            (None, Some(named)) => {
                let mut own = self.outpost(named).map(|it| it.delegates_of(&proxy.key)).unwrap_or_default();
                own.retain(|it| it.parent.uid == proxy.uid);
                let has_another = !own.is_empty() && own.iter().all(|it| it.key != delegate.key);
                has_another && (proxy.node.is_some() || delegate.progress != Progress::Scheduled)
            }
            (None, None) => false,
        }
    }
}
