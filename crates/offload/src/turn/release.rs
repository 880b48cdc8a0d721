//! A deleted proxy stays until its delegate has stopped, as a pod stays until its containers have.

use jiff::Timestamp;
use roadstead_api::admiralty::keys::PREFIX;
use roadstead_runtime::Resource;
use serde_json::json;

use super::{CLEARING_POLL, Outcome, RECHECK, Site, Standing, Turn};
use crate::proxy::status;

impl Turn<'_> {
    pub(super) async fn release(&self, standing: Standing) -> Outcome {
        let (context, proxy) = (&self.offload.context, self.proxy);
        // Whoever has another finalizer on it, such as the Job controller, wants to know how it ended.
        let others: Vec<_> = proxy.finalizers.iter().filter(|name| !name.starts_with(PREFIX)).collect();
        let is_awaited = !others.is_empty() && proxy.node.is_some() && !proxy.is_finished;
        let is_held = proxy.is_guarded() || proxy.has_grace;
        match standing {
            Standing::Present(Site { outpost, delegate: Some(delegate), .. }) => {
                outpost.delete(&delegate).await?;
                if is_awaited {
                    self.show(status::mirrored(proxy, &delegate.status(), Timestamp::now())).await?;
                }
                return Ok(None);
            }
            _ if !is_held => return Ok(None),
            Standing::Unknown => return Ok(Some(RECHECK)),
            Standing::Present(site) if !site.outpost.is_clear_of(proxy).await? => return Ok(Some(CLEARING_POLL)),
            Standing::Lost(_, lost_for) => match proxy.patience(context.options.failover_after) {
                // What is left is swept when the target returns.
                Some(patience) if lost_for >= patience => {}
                patience => return Ok(patience.map(|patience| patience - lost_for)),
            },
            Standing::Nowhere | Standing::Removed | Standing::Present(_) => {}
        }

        if is_awaited {
            self.show(status::terminated(proxy, Timestamp::now())).await?;
        } else if proxy.is_guarded() {
            self.patch(json!({"metadata": {"finalizers": others}})).await?;
        } else {
            self.offload.on_hub(context.hub().delete_now(&Resource::PODS, &proxy.key, Some(&proxy.uid))).await?;
        }
        Ok(None)
    }
}
