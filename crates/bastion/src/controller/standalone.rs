//! With no Gardener: the controller also does what Gardener's API server and gardenlet would.
//!
//! A webhook cannot write a status, so a heartbeat takes two writes. The first moves the expiry, and the second takes
//! the annotation away. A crash between them repeats a heartbeat, and never loses one.

use std::sync::Arc;

use anyhow::Context as _;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use roadstead_access::{Action, Identity, Reviewer, Seal, Verdict};
use roadstead_api::MemberCluster;
use roadstead_api::bastion::SEAL_ANNOTATION;
use roadstead_api::gardener::operations::{Bastion, BastionStatus, ClusterKind};
use roadstead_api::gardener::shoot::Shoot;
use roadstead_api::gardener::{CREATED_BY_ANNOTATION, KEEPALIVE, OPERATION_ANNOTATION, RECONCILE};
use roadstead_fleet::{Fleet, HUB};
use roadstead_runtime::{ApiError, Connection, Events, ObjectKey, ParseError, Resource, Scope, Store, Watch};
use serde_json::json;

use super::bastions::{Bastions, Record};
use super::grant::{self, Creator, Facts};
use super::nodes::Nodes;
use super::policies::Policies;
use super::{Context, Entrance, Outcome, status};
use crate::rules::cluster::{Cluster, Tie};
use crate::rules::lifetime::{End, Lifetime};

/// The running controller, which the [`webhook`](super::webhook) asks.
pub struct Standalone {
    pub(super) policies: Policies,
    pub(super) reviewer: Reviewer,
    pub(super) seal: Option<Seal>,
    hub: Connection,
    events: Events,
    entrance: Entrance,
    bastions: Bastions,
    members: Arc<Store<MemberCluster>>,
    nodes: Nodes,
}

impl Standalone {
    /// `seal` is absent with webhooks off.
    pub fn start(context: &Context, fleet: Arc<Fleet>, seal: Option<Seal>, entrance: Entrance) -> Arc<Self> {
        let bastions = Bastions::start(context);
        let (by_namespace, by_cluster) = (bastions.index.clone(), bastions.index.clone());
        let policies = Policies::start(context, move |namespace| by_namespace.wake_namespace(namespace));
        let members = Store::new(move |key| by_cluster.wake_cluster(key));
        let members_watch = context.watches.subscribe(Scope::all(Resource::of::<MemberCluster>()), members.clone());
        let watches: Vec<Watch> =
            vec![bastions.watch.clone(), bastions.shoots_watch.clone(), policies.watch.clone(), members_watch];
        let controller = Arc::new(Self {
            policies,
            reviewer: Reviewer::new(context.hub.clone()),
            seal,
            hub: context.hub.clone(),
            events: context.events.clone(),
            entrance,
            nodes: Nodes::new(fleet, bastions.index.clone()),
            bastions,
            members,
        });
        let worker = controller.clone();
        let index = controller.bastions.index.clone();
        context.work(index.queue.clone(), move || index.wake_all(), watches, move |key| worker.clone().turn(key));
        controller
    }

    async fn turn(self: Arc<Self>, key: ObjectKey) -> Outcome {
        let Some(record) = self.bastions.index.get(&key) else { return Ok(None) };
        let bastion = &record.bastion;
        if bastion.metadata.deletion_timestamp.is_some() {
            let status = status::withdrawn(
                bastion,
                "DeletionInProgress",
                &self.bastions.explain_delay(&record),
                Timestamp::now(),
            );
            return self.write_status(&record, status).await.map(|_| None);
        }

        let (tie, shoot) = (Tie::of(bastion), record.shoot_key());
        let mut found = self.watched_cluster(&shoot);
        if tie.check(found.as_ref()).is_err() {
            found = match self.read_cluster(&shoot, &tie).await {
                Err(ApiError::Unreadable(error)) => return self.suspend(&record, &error).await,
                read => read.context("cannot read the cluster")?,
            };
        }
        let cluster = match tie.check(found.as_ref()) {
            Ok(cluster) => cluster,
            Err(end) => return self.end(&record, end).await,
        };

        let (ceiling, now) = (self.policies.ceiling(&key.namespace), Timestamp::now());
        let (operation, time_to_live) = (bastion.annotation(OPERATION_ANNOTATION), ceiling.limits.time_to_live);
        let mut lifetime = Lifetime::stated(bastion, ceiling.lifetime(&bastion.spec)).capped(time_to_live, now);
        if operation == Some(KEEPALIVE) {
            lifetime = lifetime.renewed(time_to_live, now);
        }
        let remaining = match lifetime.check(now) {
            Ok(remaining) => remaining,
            Err(end) => return self.end(&record, end).await,
        };
        if cluster.seed.is_some() && bastion.spec.seed_name.is_none() {
            return self.adopt(&record, cluster).await.map(|()| None);
        }

        let nodes = if cluster.is_shoot() { Ok(Vec::new()) } else { self.nodes.of(record.cluster_name()) };
        let (creator, entrance) = (self.creator(&record, cluster).await?, &self.entrance);
        let grant = grant::decide(Facts { bastion, cluster, nodes, ceiling: &ceiling, creator, lifetime, entrance });
        let version =
            self.write_status(&record, status::alive(bastion, cluster, lifetime, entrance, grant, now)).await?;
        if matches!(operation, Some(KEEPALIVE | RECONCILE)) {
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": {OPERATION_ANNOTATION: null}}});
            self.patch(&key, patch).await.context("cannot remove the operation's annotation")?;
        }
        Ok(Some(remaining))
    }

    async fn end(&self, record: &Record, end: End) -> Outcome {
        self.bastions.delete(record, end).await?;
        self.events.normal(&record.reference(), &format!("{end:?}"), format!("Deleted, because {end}"));
        Ok(None)
    }

    /// A Shoot with a malformed field may have been meant to forbid access. Its Bastions get none, and still expire.
    async fn suspend(&self, record: &Record, error: &ParseError) -> Outcome {
        let (bastion, ceiling, now) = (&record.bastion, self.policies.ceiling(&record.key.namespace), Timestamp::now());
        let lifetime = Lifetime::stated(bastion, ceiling.lifetime(&bastion.spec));
        let remaining = match lifetime.capped(ceiling.limits.time_to_live, now).check(now) {
            Ok(remaining) => remaining,
            Err(end) => return self.end(record, end).await,
        };
        let status = status::withdrawn(bastion, "FailedReconciling", &format!("cannot read the cluster: {error}"), now);
        self.write_status(record, status).await.map(|_| Some(remaining))
    }

    /// Does for a Bastion that no webhook saw what admission would have.
    async fn adopt(&self, record: &Record, shoot: &Cluster) -> anyhow::Result<()> {
        let mut adopted = record.bastion.clone();
        tie_to_shoot(&mut adopted, shoot);
        let patch = json!({
            "metadata": {"resourceVersion": record.version(), "ownerReferences": adopted.metadata.owner_references},
            "spec": {"seedName": adopted.spec.seed_name, "providerType": adopted.spec.provider_type},
        });
        self.patch(&record.key, patch).await.context("cannot tie the Bastion to its Shoot")
    }

    async fn patch(&self, key: &ObjectKey, patch: serde_json::Value) -> Result<(), ApiError> {
        self.bastions.watch.assume(&self.hub.merge_patch(&Resource::of::<Bastion>(), key, patch).await?);
        Ok(())
    }

    /// Writes the status if it is new, and returns the Bastion's version after that.
    async fn write_status(&self, record: &Record, status: BastionStatus) -> anyhow::Result<String> {
        if record.bastion.status.as_ref() == Some(&status) {
            return Ok(record.version().to_owned());
        }
        let bastion = Bastion { status: Some(status), ..record.bastion.clone() };
        let written = self.hub.replace_status(&Resource::of::<Bastion>(), &record.key, &bastion).await;
        let written = written.context("cannot write the status")?;
        self.bastions.watch.assume(&written);
        if let Some(new) =
            bastion.readiness().filter(|new| !new.codes.is_empty() && record.bastion.readiness() != Some(new))
        {
            self.events.warning(&record.reference(), &new.reason, &new.message);
        }
        Ok(written.resource_version().to_owned())
    }

    async fn creator(&self, record: &Record, cluster: &Cluster) -> anyhow::Result<Creator> {
        let (bastion, namespace) = (&record.bastion, &record.key.namespace);
        let sealed = self.seal.as_ref().zip(bastion.annotation(SEAL_ANNOTATION));
        if sealed.is_some_and(|(seal, mark)| seal.verify(&sealed_parts(bastion, namespace, cluster), mark)) {
            return Ok(Creator::Checked);
        }
        if cluster.is_shoot() {
            return Ok(Creator::Unchecked);
        }
        // Whoever can write objects in a namespace can usually act as its default account, and so gains nothing here.
        let account = Identity {
            username: format!("system:serviceaccount:{namespace}:default"),
            groups: vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")],
            ..Identity::default()
        };
        let verdict = self.reviewer.may(&account, &reaching(record.cluster_name())).await;
        Ok(match verdict.context("cannot review access to the cluster")? {
            Verdict::Allowed => Creator::Unchecked,
            Verdict::Denied(why) => {
                Creator::Untrusted(format!("no webhook checked who created this Bastion, and {why}"))
            }
        })
    }

    fn watched_cluster(&self, shoot: &ObjectKey) -> Option<Cluster> {
        let member = || member(&shoot.name, self.members.get(&ObjectKey::cluster(&shoot.name)).as_deref());
        self.bastions.shoots.get(shoot).map(Arc::unwrap_or_clone).or_else(member)
    }

    /// What a name stands for now: a Shoot before a member, unless `tie` has settled the kind.
    pub(super) async fn read_cluster(&self, shoot: &ObjectKey, tie: &Tie) -> Result<Option<Cluster>, ApiError> {
        let kind = tie.identity.as_ref().map(|identity| identity.kind);
        if kind != Some(ClusterKind::MemberCluster) {
            let found = self.bastions.read_shoot(shoot).await?;
            if found.is_some() || kind.is_some() {
                return Ok(found);
            }
        }
        let object = self.hub.get_opt(&Resource::of::<MemberCluster>(), &ObjectKey::cluster(&shoot.name)).await?;
        Ok(member(&shoot.name, object.map(|object| object.parse()).transpose()?.as_ref()))
    }
}

fn member(name: &str, object: Option<&MemberCluster>) -> Option<Cluster> {
    let is_hub = name == HUB;
    let without_settings = || is_hub.then(|| Cluster::member(&MemberCluster::default(), true));
    object.map(|object| Cluster::member(object, is_hub)).or_else(without_settings)
}

/// The right to reach a member's nodes. It is asked for in no namespace, so that no RoleBinding can give it.
pub(super) fn reaching(member: &str) -> Action {
    Action::new("create", &Resource::of::<MemberCluster>()).subresource("ssh").named(member)
}

/// What admission vouches for: that this user asked for this key on this cluster, and may reach it.
pub(super) fn sealed_parts<'a>(bastion: &'a Bastion, namespace: &'a str, cluster: &'a Cluster) -> [&'a [u8]; 6] {
    let (spec, creator) = (&bastion.spec, bastion.annotation(CREATED_BY_ANNOTATION).unwrap_or_default());
    ["bastion", namespace, creator, &spec.ssh_public_key, &spec.shoot_ref.name, &cluster.identity.uid]
        .map(str::as_bytes)
}

/// Copies the Shoot's Seed and provider, and makes it the Bastion's owner.
pub(super) fn tie_to_shoot(bastion: &mut Bastion, shoot: &Cluster) {
    let shoots = Resource::of::<Shoot>();
    bastion.spec.seed_name.clone_from(&shoot.seed);
    bastion.spec.provider_type.clone_from(&shoot.provider);
    let owners = bastion.metadata.owner_references.get_or_insert_default();
    owners.retain(|owner| owner.kind != shoots.kind);
    owners.push(OwnerReference {
        api_version: shoots.api_version(),
        kind: shoots.kind.to_string(),
        name: bastion.spec.shoot_ref.name.clone(),
        uid: shoot.identity.uid.clone(),
        // An object can have only one.
        controller: Some(owners.iter().all(|owner| owner.controller != Some(true))),
        block_owner_deletion: Some(true),
    });
}
