//! A bound proxy shows how its delegate fares, and goes when its delegate does.

use jiff::Timestamp;
use roadstead_runtime::ApiError;
use serde_json::{Map, Value, json};

use super::{CLEARING_POLL, Outcome, RECHECK, Site, Standing, Turn};
use crate::delegate::Delegate;
use crate::proxy::status;

impl Turn<'_> {
    pub(super) async fn feed_back(&self, standing: Standing) -> Outcome {
        // One that Admiralty placed lacks them.
        if let Some(due) = self.proxy.due_tolerations.as_ref().filter(|_| !self.proxy.is_finished) {
            return self.patch(json!({"spec": {"tolerations": due}})).await.map(|()| None);
        }
        let node = self.proxy.target.as_deref().unwrap_or_default();
        let Site { outpost, delegate, .. } = match standing {
            Standing::Nowhere => return Ok(None),
            Standing::Unknown => return Ok(Some(RECHECK)),
            Standing::Removed => return self.go_with_target().await,
            Standing::Lost(target, lost_for) => return self.outlast(&target, lost_for).await,
            Standing::Present(site) if site.target.is_leaving => {
                return self.go_with_target().await;
            }
            Standing::Present(site) => site,
        };
        match delegate {
            Some(delegate) if !delegate.is_deleting && !delegate.has_lost_its_pod => self.mirror(&delegate).await,
            None if !outpost.is_clear_of(self.proxy).await? => Ok(Some(CLEARING_POLL)),
            _ => self.delete("DelegateDeleted", &format!("The pod was deleted in `{node}`")).await,
        }
    }

    async fn mirror(&self, delegate: &Delegate) -> Outcome {
        if self.show(status::mirrored(self.proxy, &delegate.status(), Timestamp::now())).await? {
            return Ok(None);
        }
        let gained = delegate.gained.iter().filter(|(key, value)| self.proxy.annotations.get(*key) != Some(value));
        let gained: Map<_, _> = gained.map(|(key, value)| (key.clone(), Value::from(value.as_str()))).collect();
        if gained.is_empty() {
            return Ok(None);
        }
        match self.patch(json!({"metadata": {"annotations": gained}})).await {
            Err(error) if error.downcast_ref().is_some_and(ApiError::is_refusal) => {
                tracing::debug!(pod = %self.proxy.key, "cannot take the delegate's annotations: {error}");
                Ok(None)
            }
            written => written.map(|()| None),
        }
    }
}
