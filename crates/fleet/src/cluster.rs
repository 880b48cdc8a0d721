//! One cluster of the fleet, as reached with one set of credentials.
//!
//! A cluster has a connection only once its credentials have worked and it has proved to be no other cluster of the
//! fleet. So nothing is ever counted twice, and no anchor is ever swept through the wrong name.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use roadstead_api::MemberCluster;
use roadstead_api::names::{CLUSTER_LABEL, HUB, WITHDRAW_FINALIZER};
use roadstead_planner::{ClusterName, ClusterUsage, Elastic, LabelSelector, Labels, Resources};
use roadstead_runtime::{Connection, Watches};

use crate::anchor::{Anchor, Anchors};
use crate::follow::Turns;
use crate::problem::Problem;
use crate::{IDENTITY_KEY, kind_name};

/// The hub or a member. Gaining, changing or losing credentials makes a new `Cluster` of the same name.
pub struct Cluster {
    name: ClusterName,
    pub(crate) link: Option<Link>,
    pub(crate) state: RwLock<State>,
}

/// What exists only while there are credentials that have worked.
pub(crate) struct Link {
    /// Which cluster answered.
    pub(crate) identity: String,
    pub(crate) connection: Connection,
    pub(crate) watches: Watches,
    /// The hub has none: what runs there is owned by the job itself.
    pub(crate) anchors: Option<Anchors>,
    pub(crate) turns: Turns,
}

#[derive(Clone, PartialEq)]
pub(crate) struct State {
    pub(crate) settings: Arc<Settings>,
    pub(crate) outage: Option<Outage>,
    pub(crate) version: Option<String>,
    pub(crate) kinds: Arc<BTreeSet<String>>,
    /// Moves whenever the watch on anchors breaks or catches up, so that observers hear of it.
    pub(crate) anchors_epoch: u64,
    /// `None` where no ledger runs.
    pub(crate) stock: Option<Stock>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Outage {
    pub(crate) problem: Problem,
    pub(crate) since: Timestamp,
}

impl State {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, outage: None, version: None, kinds: Arc::default(), anchors_epoch: 0, stock: None }
    }

    /// An outage keeps its start when its cause changes.
    pub(crate) fn fail(&mut self, problem: Problem) {
        let since = self.outage.as_ref().map_or_else(Timestamp::now, |outage| outage.since);
        self.outage = Some(Outage { problem, since });
    }
}

/// What the ledger knows of a cluster's nodes and pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stock {
    /// They are being listed.
    Loading,
    /// They cannot be watched, for this reason.
    Unreadable(String),
    /// They are known.
    Known(ClusterUsage),
}

/// What an administrator has said about a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The MemberCluster's labels, and the cluster's name under `roadstead.dev/cluster`.
    pub labels: Labels,
    /// The namespaces that may use it, by their labels on the hub.
    pub namespace_selector: LabelSelector,
    /// Whether groups' namespaces and service accounts are made there: see [`furnish`](crate::furnish()).
    pub creates_namespaces: bool,
    /// Work goes to the highest preference that has room.
    pub preference: i32,
    /// Set if an autoscaler adds nodes.
    pub elastic: Option<Elastic>,
    pub(crate) unschedulable: bool,
    pub(crate) is_leaving: bool,
    /// Its MemberCluster lacks the finalizer, and so could vanish while work is there.
    pub(crate) is_unguarded: bool,
    /// Which cluster this name stood for when it was last connected, by this process or an earlier one.
    pub(crate) identity: Option<String>,
    /// Why the other settings cannot be trusted.
    pub(crate) fault: Option<String>,
}

impl Settings {
    /// The settings of a cluster that has no MemberCluster.
    pub(crate) fn plain(name: &str) -> Self {
        Self { labels: [(CLUSTER_LABEL.to_owned(), name.to_owned())].into(), ..Self::default() }
    }

    pub(crate) fn of(name: &str, object: &MemberCluster) -> Self {
        let mut settings = Self::plain(name);
        for (key, value) in object.metadata.labels.iter().flatten() {
            settings.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
        settings.preference = object.spec.preference;
        settings.unschedulable = object.spec.unschedulable;
        if name != HUB {
            settings.creates_namespaces = object.spec.create_namespaces;
            settings.identity = object.metadata.annotations.as_ref().and_then(|all| all.get(IDENTITY_KEY).cloned());
            settings.is_leaving = object.metadata.deletion_timestamp.is_some();
            settings.is_unguarded = !object.metadata.finalizers.iter().flatten().any(|name| name == WITHDRAW_FINALIZER);
        }
        if let Some(selector) = &object.spec.namespace_selector {
            match serde_json::to_value(selector).and_then(serde_json::from_value) {
                Ok(selector) => settings.namespace_selector = selector,
                Err(error) => settings.fault = Some(format!("`spec.namespaceSelector`: {error}")),
            }
        }
        if let Some(elastic) = &object.spec.elastic {
            match Resources::parse(elastic.ceiling.iter().map(|(name, amount)| (name.as_str(), amount.as_str()))) {
                Ok(ceiling) => settings.elastic = Some(Elastic { ceiling }),
                Err(error) => settings.fault = Some(format!("`spec.elastic.ceiling`: {error}")),
            }
        }
        settings
    }

    /// Whether new work may be placed on the cluster, if it answers.
    pub fn takes_work(&self) -> bool {
        !(self.unschedulable || self.is_leaving || self.is_unguarded || self.fault.is_some())
    }
}

impl Cluster {
    pub(crate) fn new(name: ClusterName, link: Option<Link>, state: State) -> Arc<Self> {
        Arc::new(Self { name, link, state: RwLock::new(state) })
    }

    /// Its name in the fleet.
    pub fn name(&self) -> &ClusterName {
        &self.name
    }

    /// The fenced connection. The hub always has one, and a member keeps its own while it is merely unreachable.
    pub fn connection(&self) -> Option<&Connection> {
        self.link.as_ref().map(|link| &link.connection)
    }

    /// The watches on that connection. They are restarted when the cluster returns from an outage.
    pub fn watches(&self) -> Option<&Watches> {
        self.link.as_ref().map(|link| &link.watches)
    }

    /// The UID of its `kube-system` namespace, by which other credentials are known to lead to the same cluster.
    pub fn identity(&self) -> Option<&str> {
        self.link.as_ref().map(|link| link.identity.as_str())
    }

    /// Whether it is the cluster that Roadstead runs against.
    pub fn is_hub(&self) -> bool {
        self.name.as_str() == HUB
    }

    /// Whether it answers probes.
    pub fn is_reachable(&self) -> bool {
        self.state.read().outage.is_none()
    }

    /// Whether the first attempt to reach it is still under way.
    pub fn is_connecting(&self) -> bool {
        self.state.read().outage.as_ref().is_some_and(|outage| outage.problem == Problem::Connecting)
    }

    /// Whether its MemberCluster is being deleted, so that its work must be withdrawn.
    pub fn is_leaving(&self) -> bool {
        self.state.read().settings.is_leaving
    }

    /// When this process found it unreachable.
    pub fn unreachable_since(&self) -> Option<Timestamp> {
        self.state.read().outage.as_ref().map(|outage| outage.since)
    }

    /// Why it is unreachable, and how to mend that.
    pub fn problem(&self) -> Option<String> {
        self.state.read().outage.as_ref().map(|outage| outage.problem.to_string())
    }

    /// Its present settings.
    pub fn settings(&self) -> Arc<Settings> {
        self.state.read().settings.clone()
    }

    /// Its version of Kubernetes, once it has answered.
    pub fn version(&self) -> Option<String> {
        self.state.read().version.clone()
    }

    /// The namespaced kinds that it serves and that our account may create, spelled by [`kind_name`].
    pub fn kinds(&self) -> Arc<BTreeSet<String>> {
        self.state.read().kinds.clone()
    }

    /// Whether a kind is among [`kinds`](Self::kinds).
    pub fn can_create(&self, group: &str, kind: &str) -> bool {
        self.kinds().contains(&kind_name(group, kind))
    }

    /// Whether the watch on this hub's anchors there is up to date, so that the absence of one means something.
    pub fn anchors_are_synced(&self) -> bool {
        self.anchor_index().is_some_and(Anchors::is_fresh)
    }

    /// This hub's anchors there.
    pub fn anchors(&self) -> Vec<Anchor> {
        self.anchor_index().map(Anchors::all).unwrap_or_default()
    }

    /// The anchors of one job there, one an attempt.
    pub fn anchors_of(&self, job_uid: &str) -> Vec<Anchor> {
        self.anchor_index().map(|anchors| anchors.of(job_uid)).unwrap_or_default()
    }

    pub(crate) fn anchor_index(&self) -> Option<&Anchors> {
        self.link.as_ref()?.anchors.as_ref()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Cluster").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_takes_work_only_with_sound_settings_and_a_finalizer() {
        let guarded = json!({"finalizers": [WITHDRAW_FINALIZER]});
        let deleted = json!({"finalizers": [WITHDRAW_FINALIZER], "deletionTimestamp": "2025-01-01T00:00:00Z"});
        let odd_selector = json!({"matchExpressions": [{"key": "team", "operator": "Like"}]});
        let cases = [
            ("east", &guarded, json!({"elastic": {"ceiling": {"cpu": 8}}}), true, ""),
            ("east", &json!({}), json!({}), false, ""),
            ("east", &deleted, json!({}), false, ""),
            ("east", &guarded, json!({"unschedulable": true}), false, ""),
            ("east", &guarded, json!({"elastic": {"ceiling": {"cpu": "-1"}}}), false, "`spec.elastic.ceiling`"),
            ("east", &guarded, json!({"namespaceSelector": odd_selector}), false, "`spec.namespaceSelector`"),
            (HUB, &json!({}), json!({}), true, ""),
            (HUB, &deleted, json!({}), true, ""),
        ];
        for (name, metadata, spec, takes_work, field) in cases {
            let object = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
            let settings = Settings::of(name, &object);
            assert_eq!(settings.takes_work(), takes_work, "{name} {metadata} {spec}");
            assert_eq!(settings.fault.unwrap_or_default().split(':').next(), Some(field));
        }
    }

    #[test]
    fn a_label_cannot_give_a_cluster_another_name() {
        let object = json!({"metadata": {"labels": {CLUSTER_LABEL: "west", "gpu": "a100"}}});
        let labels = Settings::of("east", &serde_json::from_value(object).unwrap()).labels;
        assert_eq!((labels[CLUSTER_LABEL].as_str(), labels["gpu"].as_str()), ("east", "a100"));
    }
}
