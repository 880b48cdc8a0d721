//! One turn of one proxy. A turn is never told what changed, so recovery and normal running are one path.
//!
//! | The proxy | Module | What happens |
//! |---|---|---|
//! | is gone, or has another target | `strays` | what is left of it elsewhere is deleted |
//! | is not bound | `choice`, `placement` | one target after another is tried |
//! | is bound | `feedback` | it shows its delegate's status |
//! | is being deleted | `release` | its delegate stops, then its finalizers go |

mod choice;
mod feedback;
mod placement;
mod release;
mod strays;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use roadstead_api::admiralty::keys::PREFIX;
use roadstead_runtime::{ApiError, ObjectKey, Propagation, Raw, Resource, Urgency};
use serde_json::{Value, json};

pub(crate) use self::placement::Attempt;
use crate::Offload;
use crate::delegate::Delegate;
use crate::proxy::{Proxy, status};
use crate::target::{Outpost, Target};

/// A chaperon's pod cannot be watched, so its end is asked for.
const CLEARING_POLL: Duration = Duration::from_secs(1);
/// How often a pod looks whether its target has become lost, or another could take its successor.
const RECHECK: Duration = Duration::from_secs(5);

/// When the proxy needs another turn, if nothing happens before.
type Outcome = Result<Option<Duration>>;

struct Turn<'a> {
    offload: &'a Offload,
    proxy: &'a Proxy,
    attempt: &'a mut Attempt,
}

/// How the target that a proxy names stands.
enum Standing {
    /// It names none.
    Nowhere,
    /// There is no such target.
    Removed,
    /// It has not answered yet, or its delegates are being listed.
    Unknown,
    Lost(Arc<Target>, Duration),
    Present(Site),
}

/// A target that answers, and the proxy's delegate there.
struct Site {
    target: Arc<Target>,
    outpost: Arc<Outpost>,
    delegate: Option<Arc<Delegate>>,
}

impl Offload {
    pub(crate) async fn turn(self: Arc<Self>, key: ObjectKey) -> Outcome {
        let proxy = self.context.proxies.get(&key);
        let known = self.attempts.lock().remove(&key);
        self.waiting.lock().remove(&key);
        let mut outcome = Ok(None);
        if let Some(proxy) = &proxy {
            let mut attempt = known.filter(|it| it.uid == proxy.uid).unwrap_or_else(|| Attempt::new(proxy));
            outcome = Turn { offload: &self, proxy, attempt: &mut attempt }.take().await;
            if let Some(left) = attempt.leave_seat() {
                self.agenda.proxies.add_after(key.clone(), left, Urgency::Routine);
            }
            if !proxy.is_finished {
                self.attempts.lock().insert(key.clone(), attempt);
            }
        }
        // Last, so that a slow target which has only a stray does not hold up the pod.
        let swept = self.sweep(&key).await;
        match outcome {
            // The proxy, its delegate or its target has gone, and that brings another turn.
            Err(error)
                if error.downcast_ref::<ApiError>().is_some_and(|it| it.is_not_found() || Outpost::cut_short(it)) =>
            {
                swept.map(|()| None)
            }
            outcome => swept.and(outcome),
        }
    }
}

impl Turn<'_> {
    async fn take(&mut self) -> Outcome {
        if self.proxy.is_deleting {
            return self.release(self.standing()).await;
        }
        let targets = self.offload.context.targets.all();
        let is_stray = |name: &str| name.starts_with(PREFIX) && !targets.iter().any(|it| it.finalizer == name);
        if self.proxy.finalizers.iter().any(|name| is_stray(name)) {
            // One that Admiralty v0.9 gave the pod is replaced in the same write.
            let own = targets.iter().find(|it| self.proxy.target.as_ref() == Some(&it.node)).map(|it| &it.finalizer);
            let mut kept: Vec<_> = self.proxy.finalizers.iter().filter(|name| !is_stray(name)).collect();
            kept.extend(own.filter(|own| !self.proxy.finalizers.contains(own)));
            return self.patch(json!({"metadata": {"finalizers": kept}})).await.map(|()| None);
        }
        match &self.proxy.unbound {
            None => self.feed_back(self.standing()).await,
            Some(_) if self.proxy.is_gated || self.proxy.is_finished => Ok(None),
            Some(pod) => self.place(pod, self.standing()).await,
        }
    }

    fn standing(&self) -> Standing {
        let Some(node) = &self.proxy.target else { return Standing::Nowhere };
        let Some(target) = self.offload.context.targets.get(node) else { return Standing::Removed };
        // A pod can name any node, and must not reach another namespace's target in that way.
        if target.namespace.as_ref().is_some_and(|only| *only != self.proxy.key.namespace) {
            return Standing::Removed;
        }
        if let Some(lost_for) = target.lost_for() {
            return Standing::Lost(target, lost_for);
        }
        let Some(outpost) = self.offload.outpost(node) else { return Standing::Unknown };
        if !outpost.is_fresh() {
            return outpost.failure().map_or(Standing::Unknown, |(_, lasted)| Standing::Lost(target, lasted));
        }
        let is_own =
            |it: &Arc<Delegate>| it.parent.uid == self.proxy.uid && it.target.as_ref().is_none_or(|it| it == node);
        let delegate = outpost.delegates_of(&self.proxy.key).into_iter().find(is_own);
        Standing::Present(Site { target, outpost, delegate })
    }

    /// The delegate may well be running. The proxy is deleted only if it may be replaced, and something can take that.
    async fn outlast(&self, target: &Target, lost_for: Duration) -> Outcome {
        let (context, proxy) = (&self.offload.context, self.proxy);
        if proxy.is_finished {
            return Ok(None);
        }
        let patience = proxy.patience(context.options.failover_after);
        let is_usable = |it: &Arc<Target>| it.outage.is_none() && !it.is_leaving && it.serves(&proxy.key.namespace);
        if patience.is_some_and(|patience| lost_for >= patience) && context.targets.all().iter().any(is_usable) {
            return self.delete("FailedOver", &format!("`{}` is lost, so the pod is replaced", target.node)).await;
        }
        let (kind, now) = (if proxy.node.is_some() { "Ready" } else { "PodScheduled" }, Timestamp::now());
        let message = format!("`{}` is lost, and the pod may be running there", target.node);
        self.show(status::with_false(proxy.status(), kind, "TargetLost", &message, now)).await?;
        Ok(patience.map(|patience| patience.checked_sub(lost_for).unwrap_or(RECHECK)))
    }

    /// Its delegate may have been left behind, so even an unbound proxy is not placed again.
    async fn go_with_target(&self) -> Outcome {
        let node = self.proxy.target.as_deref().unwrap_or_default();
        self.delete("TargetRemoved", &format!("`{node}` is no longer a target")).await
    }

    /// Deletes the proxy, and says why in an Event.
    async fn delete(&self, reason: &str, message: &str) -> Outcome {
        let (context, Proxy { key, uid, .. }) = (&self.offload.context, self.proxy);
        self.offload.on_hub(context.hub().delete(&Resource::PODS, key, Some(uid), Propagation::Background)).await?;
        context.events.warning(&self.proxy.reference(), reason, message);
        Ok(None)
    }

    /// Changes the proxy, if it is still the version that this turn read.
    async fn patch(&self, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = self.proxy.resource_version.as_str().into();
        let hub = self.offload.context.hub();
        self.assume(&self.offload.on_hub(hub.merge_patch(&Resource::PODS, &self.proxy.key, patch)).await?);
        Ok(())
    }

    /// Gives the proxy this status, and says whether that took a write.
    async fn show(&self, new: Value) -> Result<bool> {
        let Some(status) = status::patch(&self.proxy.status(), &new) else { return Ok(false) };
        let patch = json!({"metadata": {"resourceVersion": self.proxy.resource_version}, "status": status});
        let hub = self.offload.context.hub();
        let written = self.offload.on_hub(hub.merge_patch_status(&Resource::PODS, &self.proxy.key, patch)).await?;
        self.assume(&written);
        // The hub drops the fields that it does not know, so a write may change nothing.
        Ok(written.resource_version() != self.proxy.resource_version)
    }

    fn assume(&self, written: &Raw) {
        self.offload.proxy_watch.assume(written);
    }
}
