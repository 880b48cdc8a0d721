//! As Gardener's extension, in a Seed: answers the gardenlet's copy of a Bastion with the jump host, in place of a VM.
//!
//! The key and the deadlines come from the user's Bastion in the garden, and never from the copy's script. While the
//! garden does not answer, a grant stays as it is and lapses at its own deadline.

use std::sync::Arc;

use anyhow::Context as _;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::bastion::{Grant, HOST_KEY_ANNOTATION, PORT_ANNOTATION, REASON_ANNOTATION};
use roadstead_api::gardener::extensions::{self, BastionStatus, FINALIZER, LastError, LastOperation, ProviderStatus};
use roadstead_api::gardener::{OPERATION_ANNOTATION, operations};
use roadstead_api::timestamp::whole;
use roadstead_runtime::{Connection, LeaderQueue, ObjectKey, Raw, Resource, Scope, Store, Urgency, Watch, Watches};
use serde::Deserialize;
use serde_json::json;

use super::grant::{self, Creator, Facts, Obstacle};
use super::policies::Policies;
use super::{Context, Entrance, Outcome};
use crate::rules::Invalid;
use crate::rules::cluster::{Cluster, Tie};
use crate::rules::lifetime::Lifetime;

/// What an extension is told.
pub struct Options {
    /// The providers whose Bastions are ours.
    pub types: Vec<String>,
    /// The garden, fenced. It takes the rights to read Bastions and to patch them.
    pub garden: Connection,
    /// This Seed's name, to watch only its own Bastions in the garden.
    pub seed: Option<String>,
}

/// The gardenlet's copy of a Shoot, and where the original is.
#[derive(PartialEq, Deserialize)]
#[serde(from = "extensions::Cluster")]
struct Hosted {
    key: ObjectKey,
    shoot: Cluster,
}

impl From<extensions::Cluster> for Hosted {
    fn from(cluster: extensions::Cluster) -> Self {
        let metadata = cluster.spec.shoot.metadata.clone();
        let key = ObjectKey::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        Self { key, shoot: cluster.spec.shoot.into() }
    }
}

struct Extension {
    options: Options,
    seed: Connection,
    entrance: Entrance,
    copies: Arc<Store<extensions::Bastion>>,
    watch: Watch,
    hosted: Arc<Store<Hosted>>,
    originals: Arc<Store<operations::Bastion>>,
    /// Not waited for: copies must be let go of while the garden is down.
    _garden_watch: Watch,
    policies: Policies,
}

/// Starts to answer the Bastions of the given types.
pub fn start(context: &Context, options: Options, entrance: Entrance) {
    let queue = LeaderQueue::new();
    let woken = queue.clone();
    let copies = Store::<extensions::Bastion>::new(move |key| woken.add(key.clone(), Urgency::Urgent));
    let wake_all = {
        let (copies, queue) = (copies.clone(), queue.clone());
        move || copies.objects().into_iter().for_each(|(key, _)| queue.add(key, Urgency::Urgent))
    };
    // A Seed has few Bastions, so they are simply searched.
    let waker = |part: fn(&ObjectKey) -> &str| {
        let (copies, queue) = (copies.clone(), queue.clone());
        move |wanted: &str| {
            let keys = copies.objects().into_iter().map(|(key, _)| key).filter(|key| part(key) == wanted);
            keys.for_each(|key| queue.add(key, Urgency::Urgent));
        }
    };
    let (in_namespace, named) = (waker(|key| &key.namespace), waker(|key| &key.name));
    let policies = Policies::start(context, in_namespace.clone());
    let (hosted, originals) = (Store::new(move |key| in_namespace(&key.name)), Store::new(move |key| named(&key.name)));

    let watch = context.watches.subscribe(Scope::all(Resource::of::<extensions::Bastion>()), copies.clone());
    let hosted_watch = context.watches.subscribe(Scope::all(Resource::of::<extensions::Cluster>()), hosted.clone());
    let fields = options.seed.as_ref().map(|seed| format!("spec.seedName={seed}"));
    let in_garden = Scope { fields, ..Scope::all(Resource::of::<operations::Bastion>()) };
    let _garden_watch = Watches::new(options.garden.clone()).subscribe(in_garden, originals.clone());

    let watches = vec![watch.clone(), hosted_watch, policies.watch.clone()];
    let seed = context.hub.clone();
    let extension =
        Arc::new(Extension { options, seed, entrance, copies, watch, hosted, originals, _garden_watch, policies });
    context.work(queue, wake_all, watches, move |key| extension.clone().turn(key));
}

impl Extension {
    /// Makes one write to the copy at most, which brings the next turn.
    async fn turn(self: Arc<Self>, key: ObjectKey) -> Outcome {
        let Some(copy) = self.copies.get(&key).filter(|copy| self.options.types.contains(&copy.spec.r#type)) else {
            return Ok(None);
        };
        let (metadata, now) = (&copy.metadata, Timestamp::now());
        let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
        let is_held = finalizers.iter().any(|name| name == FINALIZER);
        finalizers.retain(|name| name != FINALIZER);
        if metadata.deletion_timestamp.is_some() {
            // The jump host cuts a copy's connections as soon as its deletion begins, so nothing is left to wait for.
            return if is_held { self.mark(&key, &copy, finalizers).await } else { Ok(None) };
        }
        if !is_held || metadata.annotations.as_ref().is_some_and(|all| all.contains_key(OPERATION_ANNOTATION)) {
            // The annotation stays until this is written, so the gardenlet never takes an old success for a new one.
            // The host key comes before the finalizer, since uninstalling knows by it that the finalizer is ours.
            let has_key = copy.status.provider_status.as_ref().is_some_and(|it| it.host_key.is_some());
            if !has_key || copy.status.last_operation.as_ref().is_none_or(|last| last.state != "Processing") {
                let last_operation = Some(operation(&copy.status, ("Processing", 1), "Opening the jump host", now));
                let grant = copy.status.provider_status.clone().and_then(|it| it.grant);
                let provider_status = Some(ProviderStatus { host_key: Some(self.entrance.host_key.clone()), grant });
                let status = BastionStatus { last_operation, provider_status, ..copy.status.clone() };
                return self.report(&key, &copy, status).await;
            }
            finalizers.push(FINALIZER.to_owned());
            return self.mark(&key, &copy, finalizers).await;
        }

        let original = self.original(&key).await?;
        let grant = original.as_ref().map_err(|missing| missing.clone().into());
        let grant = grant.and_then(|(original, hosted)| self.decide(&key, original, hosted, now));
        // Before the success, since a client connects as soon as it hears of that. Access does not depend on it.
        let published = match &original {
            Ok((original, _)) if grant.is_ok() => self.publish(original).await,
            _ => Ok(()),
        };
        let status = self.status(&copy, grant, now);
        if status != copy.status {
            self.report(&key, &copy, status).await?;
        }
        published.map(|()| None)
    }

    /// The user's Bastion and its Shoot, or which of them is missing.
    async fn original(&self, key: &ObjectKey) -> anyhow::Result<Result<(operations::Bastion, Arc<Hosted>), Invalid>> {
        let Some(hosted) =
            self.hosted.get(&ObjectKey::cluster(&key.namespace)).filter(|it| !it.key.namespace.is_empty())
        else {
            return Ok(Err(Invalid::new("metadata.namespace", "no Cluster of this name holds a Shoot")));
        };
        let key = ObjectKey::new(&hosted.key.namespace, &key.name);
        let original = match self.originals.get(&key) {
            Some(watched) => Some(Arc::unwrap_or_clone(watched)),
            None => {
                let found = self.options.garden.get_opt(&Resource::of::<operations::Bastion>(), &key).await;
                found.context("cannot read the Bastion in the garden")?.as_ref().map(Raw::parse).transpose()?
            }
        };
        let is_live = |it: &operations::Bastion| {
            it.spec.shoot_ref.name == hosted.key.name && it.metadata.deletion_timestamp.is_none()
        };
        let missing = || Invalid::new("metadata.name", format!("the garden has no Bastion `{key}` for this Shoot"));
        Ok(original.filter(is_live).ok_or_else(missing).map(|original| (original, hosted)))
    }

    fn decide(
        &self,
        key: &ObjectKey,
        original: &operations::Bastion,
        hosted: &Hosted,
        now: Timestamp,
    ) -> Result<Grant, Obstacle> {
        let mut bastion = original.clone();
        bastion.spec.reason = original.annotation(REASON_ANNOTATION).map(|reason| reason.chars().take(256).collect());
        let ceiling = self.policies.ceiling(&key.namespace);
        let lifetime = Lifetime::stated(&bastion, ceiling.limits.max_lifetime).capped(ceiling.limits.time_to_live, now);
        let ended = |end| Invalid::new("the Bastion has ended", end);
        let cluster = Tie::of(&bastion).check(Some(&hosted.shoot)).map_err(ended)?;
        lifetime.check(now).map_err(ended)?;
        let (nodes, creator, entrance) = (Ok(Vec::new()), Creator::Checked, &self.entrance);
        grant::decide(Facts { bastion: &bastion, cluster, nodes, ceiling: &ceiling, creator, lifetime, entrance })
    }

    fn status(&self, copy: &extensions::Bastion, grant: Result<Grant, Obstacle>, now: Timestamp) -> BastionStatus {
        let last_operation = match &grant {
            Ok(grant) => operation(&copy.status, ("Succeeded", 100), grant::summary(grant), now),
            Err(obstacle) => operation(&copy.status, ("Error", 50), &obstacle.to_string(), now),
        };
        BastionStatus {
            ingress: self.entrance.ingress(),
            observed_generation: copy.metadata.generation,
            last_error: grant.as_ref().err().map(|it| LastError { description: it.to_string(), codes: it.codes() }),
            last_operation: Some(last_operation),
            provider_status: Some(ProviderStatus { host_key: Some(self.entrance.host_key.clone()), grant: grant.ok() }),
        }
    }

    /// Gardener's schema has no place for the host key, so it goes in an annotation.
    async fn publish(&self, original: &operations::Bastion) -> anyhow::Result<()> {
        let port = self.entrance.address.as_ref().map(|(_, port)| port.to_string());
        let host_key = Some(self.entrance.host_key.as_str());
        if (original.annotation(HOST_KEY_ANNOTATION), original.annotation(PORT_ANNOTATION))
            == (host_key, port.as_deref())
        {
            return Ok(());
        }
        let metadata = original.metadata.clone();
        let key = ObjectKey::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let annotations = json!({HOST_KEY_ANNOTATION: host_key, PORT_ANNOTATION: port});
        let patch = json!({"metadata": {"uid": metadata.uid, "annotations": annotations}});
        let patched = self.options.garden.merge_patch(&Resource::of::<operations::Bastion>(), &key, patch).await;
        patched.map(drop).context("cannot publish the host key in the garden")
    }

    /// Sets the finalizers, and takes away the operation's annotation.
    async fn mark(&self, key: &ObjectKey, copy: &extensions::Bastion, finalizers: Vec<String>) -> Outcome {
        let patch = json!({"metadata": {
            "resourceVersion": copy.metadata.resource_version,
            "finalizers": finalizers,
            "annotations": {OPERATION_ANNOTATION: null},
        }});
        let patched = self.seed.merge_patch(&Resource::of::<extensions::Bastion>(), key, patch).await;
        self.watch.assume(&patched.context("cannot set the finalizers")?);
        Ok(None)
    }

    async fn report(&self, key: &ObjectKey, copy: &extensions::Bastion, status: BastionStatus) -> Outcome {
        let copies = Resource::of::<extensions::Bastion>();
        let object = json!({"apiVersion": copies.api_version(), "kind": copies.kind, "metadata": copy.metadata, "status": status});
        self.watch.assume(&self.seed.replace_status(&copies, key, object).await.context("cannot write the status")?);
        Ok(None)
    }
}

/// The last operation, moved to a state and its progress. It is the old one if that says the same.
fn operation(
    status: &BastionStatus,
    (state, progress): (&str, i32),
    description: &str,
    now: Timestamp,
) -> LastOperation {
    let old = status
        .last_operation
        .clone()
        .unwrap_or_else(|| LastOperation { r#type: "Create".into(), ..Default::default() });
    if (old.state.as_str(), old.description.as_str()) == (state, description) {
        return old;
    }
    LastOperation {
        r#type: if old.state == "Succeeded" { "Reconcile".to_owned() } else { old.r#type },
        state: state.to_owned(),
        progress,
        description: description.to_owned(),
        last_update_time: Some(Time(whole(now))),
    }
}
