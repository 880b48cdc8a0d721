//! Takes an unbound proxy from one target to the next, until one of them schedules its delegate.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::TryFutureExt as _;
use jiff::Timestamp;
use roadstead_api::admiralty::keys::{HAS_FINALIZER_LABEL, TARGET_ANNOTATION};
use roadstead_fleet::furnish;
use roadstead_ledger::Seat;
use roadstead_runtime::{ApiError, ObjectKey, Raw, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::choice::{Choice, Request};
use super::{CLEARING_POLL, Outcome, RECHECK, Site, Standing, Turn};
use crate::delegate::{Delegate, Progress};
use crate::proxy::{Proxy, status};
use crate::target::{Origin, Target};

/// How long a pod waits for targets that are coming up. After a restart, the first to answer would otherwise get all.
const SETTLING_TIME: Duration = Duration::from_secs(3);
const SETTLING_POLL: Duration = Duration::from_millis(100);
/// How long a target's scheduler has to say anything.
const SCHEDULING_TIME: Duration = Duration::from_secs(60);
/// How long an elastic member has to add a node, before the pod looks elsewhere.
const GROWING_TIME: Duration = Duration::from_secs(300);
/// For how long a target that has refused a pod is passed over. The time doubles with each refusal.
const FIRST_SHUN: Duration = Duration::from_secs(2);
const LONGEST_SHUN: Duration = Duration::from_secs(60);
/// The figures in a pod's reason change with every other pod, and each change would be a write.
const EXPLANATION_PAUSE: Duration = Duration::from_secs(2);
/// A target only claims to be a cluster of the fleet, so its word must not hold room there for long.
const HANDOVER_TIME: Duration = Duration::from_secs(10);

/// After so many failures in a row that are no verdict, a target is passed over all the same.
const TRIES: u32 = 4;

/// What is remembered of a proxy's placement. Losing it costs only time.
pub(crate) struct Attempt {
    pub(super) uid: String,
    /// When the present delegate was made, or first seen.
    started: Instant,
    seat: Option<Seat>,
    refusals: BTreeMap<String, Refusal>,
    failures: u32,
    explained: Option<Instant>,
    /// When the binding was accepted. The watch may not show it yet.
    bound: Option<Instant>,
}

struct Refusal {
    message: String,
    at: Instant,
    shun: Duration,
}

impl Attempt {
    pub(super) fn new(proxy: &Proxy) -> Self {
        let (seat, refusals, failures, explained, bound) = Default::default();
        Self { uid: proxy.uid.clone(), started: Instant::now(), seat, refusals, failures, explained, bound }
    }

    /// Gives up the seat of a delegate that is bound, once the ledger has had time to see that for itself. Returns
    /// how long that still takes.
    pub(super) fn leave_seat(&mut self) -> Option<Duration> {
        let left = HANDOVER_TIME.checked_sub(self.bound.filter(|_| self.seat.is_some())?.elapsed());
        self.seat.take_if(|_| left.is_none());
        left
    }

    /// Why the target behind `node` refused, while that counts.
    pub(super) fn refusal_by(&self, node: &str) -> Option<&str> {
        self.refusals.get(node).filter(|it| it.at.elapsed() < it.shun).map(|it| it.message.as_str())
    }

    fn refused(&mut self, node: &str, message: String) {
        let shun = self.refusals.get(node).map_or(FIRST_SHUN, |last| LONGEST_SHUN.min(last.shun * 2));
        self.refusals.insert(node.to_owned(), Refusal { message, at: Instant::now(), shun });
        (self.seat, self.failures) = (None, 0);
    }

    /// When a target that has refused may be tried again.
    fn next_chance(&self) -> Option<Duration> {
        self.refusals.values().filter_map(|refusal| refusal.shun.checked_sub(refusal.at.elapsed())).min()
    }
}

impl Turn<'_> {
    pub(super) async fn place(&mut self, pod: &Raw, standing: Standing) -> Outcome {
        match standing {
            Standing::Unknown => return Ok(Some(RECHECK)),
            Standing::Removed => return self.go_with_target().await,
            Standing::Lost(target, lost_for) => return self.outlast(&target, lost_for).await,
            Standing::Present(site @ Site { delegate: Some(_), .. }) => return self.pursue(pod, site).await,
            Standing::Present(site) if !site.outpost.is_clear_of(self.proxy).await? => return Ok(Some(CLEARING_POLL)),
            Standing::Nowhere | Standing::Present(_) => {}
        }
        self.attempt.seat = None;
        if let Some(left) = SETTLING_TIME.checked_sub(self.attempt.started.elapsed()).filter(|_| self.is_unsettled()) {
            return Ok(Some(left.min(SETTLING_POLL)));
        }
        let request = match Request::of(self.proxy, pod, &self.offload.context.cluster_name) {
            Ok(request) => request,
            Err(fault) => return self.wait(&format!("The pod cannot be offloaded: {fault}")).await,
        };
        if let Some(target) = self.begun_by_admiralty() {
            return self.name_target(&target).await.map(|()| None);
        }
        match self.choose(&request) {
            Ok(choice) => self.start(request, choice).await.inspect_err(|_| self.recount()),
            Err(reason) => self.wait(&reason).await,
        }
    }

    /// Whether a target of the pod's namespace is still coming up.
    fn is_unsettled(&self) -> bool {
        let mut targets =
            self.offload.context.targets.all().into_iter().filter(|it| it.serves(&self.proxy.key.namespace));
        targets.any(|target| {
            let is_listed = self.offload.outpost(&target.node).is_some_and(|outpost| outpost.is_synced());
            let has_node = self.offload.catalog.nodes.get(&ObjectKey::cluster(&target.node)).is_some();
            target.lost_for().is_none() && !target.is_leaving && !(is_listed && has_node)
        })
    }

    /// The target in which Admiralty had come furthest with this pod, when Roadstead took over.
    fn begun_by_admiralty(&self) -> Option<Arc<Target>> {
        let outposts = self.offload.outposts.read().clone();
        let begun = outposts.iter().filter(|_| self.proxy.target.is_none()).flat_map(|(node, outpost)| {
            let delegates = outpost.delegates_of(&self.proxy.key).into_iter();
            let own = delegates.filter(|it| it.parent.uid == self.proxy.uid && it.target.is_none() && !it.is_deleting);
            own.map(move |delegate| (delegate.progress == Progress::Scheduled, node))
        });
        self.offload.context.targets.get(begun.max()?.1)
    }

    async fn start(&mut self, Request { mut blueprint, .. }: Request, choice: Choice) -> Outcome {
        let (context, Choice { target, outpost, seat }) = (&self.offload.context, choice);
        self.name_target(&target).await?;
        let mut proxy = self.proxy.clone();
        proxy.target = Some(target.node.clone());

        if !blueprint.collisions.is_empty() {
            let keys = blueprint.collisions.join("`, `");
            let message = format!("In the target, `{keys}` would have another label's key, and has a hash added to it");
            context.events.warning(&proxy.reference(), "LabelCollision", message);
        }
        seat.iter()
            .filter(|it| it.has_bound_volumes)
            .for_each(|it| blueprint.pin(&it.node, it.is_near_reservations, context.fleet.hub_id()));
        let (key, object) = (blueprint.key.clone(), blueprint.into_object(&target.node, outpost.link.protocol));
        let created = async {
            if let Origin::Member(name) = &target.settings.origin
                && let Some(member) = context.fleet.cluster(name.as_str())
            {
                let furnished = furnish(&context.fleet, &member, &proxy.key.namespace, proxy.references.accounts());
                outpost.call(furnished.err_into::<anyhow::Error>()).await?;
            }
            outpost.call(self.offload.follower.prepare(&target, &proxy)).await?;
            anyhow::Ok(outpost.create(&key, &object, &proxy.uid).await?)
        };
        let created = created.await;
        let answer =
            created.as_ref().err().and_then(|it| it.chain().find_map(|cause| cause.downcast_ref::<ApiError>()));
        // Silence is for the target's supervisor to judge.
        let has_failed = created.is_err() && answer.is_none_or(|answer| answer.code().is_some());
        self.attempt.failures = if has_failed { self.attempt.failures + 1 } else { 0 };
        let is_refused = answer.is_some_and(is_verdict) || self.attempt.failures >= TRIES;
        match created {
            Ok(()) => (self.attempt.seat, self.attempt.started) = (seat, Instant::now()),
            Err(error) if is_refused => {
                let message = format!("`{}` refuses the pod: {error:#}", target.node);
                context.events.warning(&proxy.reference(), "Refused", message);
                self.attempt.refused(&target.node, format!("{error:#}"));
                return Ok(Some(Duration::ZERO));
            }
            Err(error) => return Err(error.context(format!("cannot create the delegate in `{}`", target.node))),
        }
        Ok(None)
    }

    /// Stores the choice, by compare-and-swap, together with the finalizer that makes sure it is undone.
    async fn name_target(&self, target: &Target) -> Result<()> {
        let mut finalizers = self.proxy.finalizers.clone();
        if !finalizers.contains(&target.finalizer) {
            finalizers.push(target.finalizer.clone());
        }
        let metadata = json!({
            "finalizers": finalizers,
            "labels": {HAS_FINALIZER_LABEL: "true"},
            "annotations": {TARGET_ANNOTATION: target.node},
        });
        let spec = Value::from_iter(self.proxy.due_tolerations.clone().map(|due| ("tolerations", due)));
        self.patch(json!({"metadata": metadata, "spec": spec})).await
    }

    /// The proxy has a delegate, which the target's scheduler has or has not dealt with.
    async fn pursue(&mut self, pod: &Raw, Site { target, outpost, delegate }: Site) -> Outcome {
        let Some(delegate) = delegate.filter(|it| !it.is_deleting) else { return Ok(None) };
        let age = self.attempt.started.elapsed();
        let refusal = match &delegate.progress {
            _ if target.is_leaving || delegate.has_lost_its_pod => {
                return Ok(outpost.delete(&delegate).await.map(|()| None)?);
            }
            Progress::Scheduled => return self.bind(&target, &delegate).await,
            Progress::Reserved => return Ok(outpost.allow(&delegate).await.map(|()| None)?),
            Progress::Waiting if age < SCHEDULING_TIME => return Ok(Some(SCHEDULING_TIME - age)),
            Progress::Waiting => "its scheduler has not answered",
            Progress::Unschedulable(words) => words,
        };
        self.attempt.refused(&target.node, refusal.to_owned());

        // A pending delegate makes autoscalers act. In a fixed cluster of the fleet it would only take, behind the
        // ledger's back, whatever room came free.
        let is_elastic = self.offload.cluster_behind(&outpost.link).map(|it| it.settings().elastic.is_some());
        if is_elastic.is_none_or(|is_elastic| is_elastic && !delegate.is_pinned) {
            if is_elastic.is_some() && age < GROWING_TIME {
                let next = self.explain(&format!("`{}` is expected to add a node: {refusal}", target.node)).await?;
                return Ok(next.or(Some(GROWING_TIME - age)));
            }
            let request = Request::of(self.proxy, pod, &self.offload.context.cluster_name);
            let alternative = request.and_then(|request| self.choose(&request)).map(drop);
            self.recount();
            if let Err(reason) = alternative {
                return self.explain(&reason).await;
            }
        }
        outpost.take_back(&delegate).await?;
        Ok(None)
    }

    async fn bind(&mut self, target: &Target, delegate: &Delegate) -> Outcome {
        let (context, Proxy { key, uid, .. }) = (&self.offload.context, self.proxy);
        if self.attempt.bound.is_none() {
            let binding =
                json!({"metadata": {"name": key.name, "uid": uid}, "target": {"kind": "Node", "name": target.node}});
            let path = Resource::PODS.object_path(key)? + "/binding";
            self.offload.on_hub(context.hub().post_json::<IgnoredAny>(&path, binding)).await?;
            (self.attempt.bound, self.attempt.refusals) = (Some(Instant::now()), BTreeMap::new());
            let message = format!("Assigned to `{}`, where it runs as `{}`", target.node, delegate.key.name);
            context.events.normal(&self.proxy.reference(), "Scheduled", message);
        }
        Ok(None)
    }

    /// The proxy has nothing in any target, and none will take it.
    async fn wait(&mut self, reason: &str) -> Outcome {
        if self.proxy.target.is_some() {
            // So that the loss of that target does not hold it up.
            return self.patch(json!({"metadata": {"annotations": {TARGET_ANNOTATION: null}}})).await.map(|()| None);
        }
        self.explain(reason).await
    }

    /// Says on the proxy why it waits.
    async fn explain(&mut self, reason: &str) -> Outcome {
        let (before, next) = (self.proxy.status(), self.attempt.next_chance());
        if status::condition(&before, "PodScheduled")["message"] == reason {
            return Ok(next);
        }
        if let Some(pause) = self.attempt.explained.and_then(|at| EXPLANATION_PAUSE.checked_sub(at.elapsed())) {
            return Ok(Some(next.map_or(pause, |next| next.min(pause))));
        }
        self.show(status::with_false(before, "PodScheduled", "Unschedulable", reason, Timestamp::now())).await?;
        if self.attempt.explained.replace(Instant::now()).is_none() {
            self.offload.context.events.warning(&self.proxy.reference(), "FailedScheduling", reason);
        }
        Ok(next)
    }

    /// Undoes a choice that was not stored.
    fn recount(&self) {
        let mut board = self.offload.board.lock();
        let now = self.offload.context.proxies.get(&self.proxy.key);
        board.place(now.as_deref().unwrap_or(self.proxy), now.as_ref().and_then(|it| it.live_target()));
    }
}

/// Whether the target has turned the pod down, so that another should be tried. Its broken webhook counts.
fn is_verdict(error: &ApiError) -> bool {
    error.is_refusal() || (error.code() == Some(500) && error.message().contains("webhook"))
}
