//! The hub's quota objects, priority classes and LimitRanges, each converted once, when it arrives.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use roadstead_planner::QuotaConfig;
use roadstead_runtime::{ObjectKey, ObjectRef, Raw};
use serde::Deserialize;
use serde_json::Value;

use super::convert::{self, Subtree};
use super::priorities::Priorities;
use super::status::{Reporter, Stored};
use super::{LEGACY_SUBTREES, SUBTREES};
use crate::Change;
use crate::podspec::{Defaults, Quantities, fill_gaps, or_default};
use crate::subscriber::read;

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) priorities: Priorities,
    pub(crate) kueue_is_installed: bool,
    /// Kueue's kinds. The subtrees are added when it is handed to the planner.
    queues: QuotaConfig,
    subtrees: BTreeMap<(ObjectKey, Group), (ObjectRef, Subtree)>,
    limit_ranges: BTreeMap<ObjectKey, Defaults>,
    defaults: HashMap<String, Arc<Defaults>>,
    /// Counts the changes that matter to the planner.
    pub(super) revision: u64,
    /// The revision that the planner has.
    pub(super) applied: u64,
    /// What the tenant has not been told yet.
    pub(super) news: BTreeSet<Change>,
    /// The objects that have a status, as they are stored.
    pub(super) stored: BTreeMap<Reporter, Stored>,
    /// Those whose status is to be looked at.
    pub(super) to_report: BTreeSet<Reporter>,
    /// Those whose spec is new or has changed, until their status has answered that.
    pub(super) edited: BTreeSet<Reporter>,
}

/// The API group of a QuotaSubtree. Where both have an object of one name, the first counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Current,
    Legacy,
}

#[derive(Deserialize)]
struct LimitRange {
    spec: LimitRangeSpec,
}

#[derive(Deserialize)]
struct LimitRangeSpec {
    #[serde(default, deserialize_with = "or_default")]
    limits: Vec<Limit>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Limit {
    r#type: String,
    default: Quantities,
    default_request: Quantities,
}

/// Sets or removes an entry, and says whether that changed it.
fn put<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let has_changed = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    has_changed
}

impl Catalog {
    pub(crate) fn defaults(&self, namespace: &str) -> Arc<Defaults> {
        self.defaults.get(namespace).cloned().unwrap_or_default()
    }

    pub(crate) fn has_local_queue(&self, namespace: &str, name: &str) -> bool {
        !self.kueue_is_installed && self.queues.local_queues.contains_key(&(namespace.to_owned(), name.to_owned()))
    }

    pub(crate) fn has_cluster_queues(&self) -> bool {
        !self.kueue_is_installed && !self.queues.cluster_queues.is_empty()
    }

    /// Whether the planner has yet to be given some change.
    pub(crate) fn is_ahead_of_planner(&self) -> bool {
        self.revision != self.applied
    }

    /// All that the planner is to enforce.
    pub(super) fn config(&self) -> QuotaConfig {
        let mut config = if self.kueue_is_installed { QuotaConfig::default() } else { self.queues.clone() };
        for ((key, _), (_, subtree)) in &self.subtrees {
            if let Some(nodes) = &subtree.nodes {
                config.subtrees.entry((key.namespace.clone(), key.name.clone())).or_insert_with(|| nodes.clone());
            }
        }
        config
    }

    /// What is wrong with each QuotaSubtree, given what the planner found wrong with the trees.
    pub(super) fn subtree_problems(&self, in_trees: &[(ObjectKey, String)]) -> Vec<(ObjectKey, ObjectRef, String)> {
        let mut problems = Vec::new();
        for ((key, group), (object, subtree)) in &self.subtrees {
            let namesake = self.subtrees.get(&(key.clone(), Group::Current)).filter(|_| *group == Group::Legacy);
            let messages = if namesake.is_some_and(|(_, namesake)| namesake.nodes.is_some()) {
                vec![format!("it is left out, since a QuotaSubtree of `{}` has its name; delete one", SUBTREES.group)]
            } else {
                let in_tree = in_trees.iter().filter(|(about, _)| about == key).map(|(_, message)| message);
                subtree.problems.iter().chain(in_tree).cloned().collect()
            };
            problems.extend(messages.into_iter().map(|message| (key.clone(), object.clone(), message)));
        }
        problems
    }

    pub(super) fn set_kueue_installed(&mut self, is_installed: bool) {
        if std::mem::replace(&mut self.kueue_is_installed, is_installed) != is_installed {
            self.revision += 1;
            self.news.insert(Change::KueueInstalled);
            self.to_report.extend(self.stored.keys().cloned());
        }
    }

    pub(super) fn sight_flavor(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let flavor = read("ResourceFlavor", raw).as_ref().map(convert::flavor);
        self.revision += u64::from(put(&mut self.queues.flavors, key.name.clone(), flavor));
    }

    pub(super) fn sight_cluster_queue(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let object = read("ClusterQueue", raw);
        let queue = object.as_ref().map(convert::cluster_queue);
        let has_changed = put(&mut self.queues.cluster_queues, key.name.clone(), queue);
        self.store(Reporter::ClusterQueue(key.clone()), object, has_changed);
    }

    pub(super) fn sight_local_queue(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let object = read("LocalQueue", raw);
        let queue = object.as_ref().map(convert::local_queue);
        let has_changed = put(&mut self.queues.local_queues, (key.namespace.clone(), key.name.clone()), queue);
        self.store(Reporter::LocalQueue(key.clone()), object, has_changed);
    }

    pub(super) fn sight_cohort(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let object = read("Cohort", raw);
        let has_changed = put(&mut self.queues.cohorts, key.name.clone(), object.as_ref().map(convert::cohort));
        self.store(Reporter::Cohort(key.clone()), object, has_changed);
    }

    fn store(&mut self, reporter: Reporter, object: Option<Value>, has_changed: bool) {
        self.revision += u64::from(has_changed);
        let previous = self.stored.remove(&reporter);
        if let Some(object) = object {
            let revision = previous.filter(|_| !has_changed).map_or(self.revision, |previous| previous.revision);
            self.stored.insert(reporter.clone(), Stored::of(&object, revision));
            self.edited.extend(has_changed.then(|| reporter.clone()));
            self.to_report.insert(reporter);
        } else {
            self.edited.remove(&reporter);
            self.to_report.remove(&reporter);
        }
    }

    pub(super) fn sight_subtree(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        self.put_subtree(key, Group::Current, raw);
    }

    pub(super) fn sight_legacy_subtree(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        self.put_subtree(key, Group::Legacy, raw);
    }

    fn put_subtree(&mut self, key: &ObjectKey, group: Group, raw: Option<&Raw>) {
        let resource = if group == Group::Current { SUBTREES } else { LEGACY_SUBTREES };
        let subtree = read("QuotaSubtree", raw).as_ref().map(convert::subtree);
        let entry = raw.map(|raw| ObjectRef::of(&resource, raw)).zip(subtree);
        self.revision += u64::from(put(&mut self.subtrees, (key.clone(), group), entry));
    }

    pub(super) fn sight_workload_class(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        if put(&mut self.priorities.of_workloads, key.name.clone(), read("WorkloadPriorityClass", raw)) {
            self.news.insert(Change::PriorityClasses);
        }
    }

    pub(super) fn sight_pod_class(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        if put(&mut self.priorities.of_pods, key.name.clone(), read("PriorityClass", raw)) {
            self.news.insert(Change::PriorityClasses);
        }
    }

    pub(super) fn sight_limit_range(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        // The API server has already filled in the defaults that follow from `max` and from one another.
        let range = read::<LimitRange>("LimitRange", raw).and_then(|range| {
            let limit = range.spec.limits.into_iter().find(|limit| limit.r#type == "Container")?;
            Some(Defaults { requests: limit.default_request.observed(), limits: limit.default.observed() })
        });
        if !put(&mut self.limit_ranges, key.clone(), range) {
            return;
        }
        let (namespace, mut defaults) = (&key.namespace, Defaults::default());
        let ranges = self.limit_ranges.range(ObjectKey::new(namespace, "")..);
        for (_, range) in ranges.take_while(|(key, _)| key.namespace == *namespace) {
            fill_gaps(&mut defaults.requests, &range.requests);
            fill_gaps(&mut defaults.limits, &range.limits);
        }
        match defaults == Defaults::default() {
            true => self.defaults.remove(namespace),
            false => self.defaults.insert(namespace.clone(), Arc::new(defaults)),
        };
        self.news.insert(Change::Defaults { namespace: namespace.clone() });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::quota::Sight;

    fn show(catalog: &mut Catalog, sight: Sight, name: &str, mut object: Value) {
        object["metadata"]["namespace"] = "team".into();
        object["metadata"]["name"] = name.into();
        let raw = Raw::from_object(object).unwrap();
        sight(catalog, raw.key(), Some(&raw));
    }

    #[test]
    fn a_status_write_does_not_rebuild_the_planner() {
        let mut catalog = Catalog::default();
        show(&mut catalog, Catalog::sight_local_queue, "q", json!({"spec": {"clusterQueue": "a"}}));
        assert_eq!(catalog.revision, 1);
        let with_status = json!({"spec": {"clusterQueue": "a"}, "status": {"pendingWorkloads": 3}});
        show(&mut catalog, Catalog::sight_local_queue, "q", with_status);
        assert_eq!(catalog.revision, 1);
    }

    #[test]
    fn kueue_takes_its_queues_but_not_the_trees() {
        let mut catalog = Catalog::default();
        show(&mut catalog, Catalog::sight_local_queue, "q", json!({}));
        show(&mut catalog, Catalog::sight_subtree, "s", json!({"metadata": {"labels": {"tree": "t"}}, "spec": {}}));
        assert!(catalog.has_local_queue("team", "q"));
        catalog.set_kueue_installed(true);
        assert!(!catalog.has_local_queue("team", "q"));
        assert_eq!((catalog.config().local_queues.len(), catalog.config().subtrees.len()), (0, 1));
    }

    #[test]
    fn of_two_subtrees_with_one_name_the_older_group_is_told() {
        let mut catalog = Catalog::default();
        let in_tree = |tree| json!({"metadata": {"labels": {"tree": tree}}, "spec": {}});
        show(&mut catalog, Catalog::sight_legacy_subtree, "s", in_tree("old"));
        show(&mut catalog, Catalog::sight_subtree, "s", in_tree("new"));
        assert_eq!(catalog.config().subtrees.into_values().map(|it| it.tree).collect::<Vec<_>>(), ["new"]);
        assert!(matches!(&catalog.subtree_problems(&[])[..], [(_, _, message)] if message.contains("delete one")));
    }

    #[test]
    fn the_limit_ranges_of_a_namespace_combine() {
        let mut catalog = Catalog::default();
        let range = |kind, requests| json!({"spec": {"limits": [{"type": kind, "defaultRequest": requests}]}});
        show(&mut catalog, Catalog::sight_limit_range, "b", range("Container", json!({"cpu": "2", "memory": "1Gi"})));
        show(&mut catalog, Catalog::sight_limit_range, "a", range("Container", json!({"cpu": "1"})));
        show(&mut catalog, Catalog::sight_limit_range, "c", range("Pod", json!({"a/gpu": "1"})));
        assert_eq!(catalog.defaults("team").requests.to_string(), "cpu=1, memory=1Gi");
        catalog.sight_limit_range(&ObjectKey::new("team", "b"), None);
        assert_eq!(catalog.defaults("team").requests.to_string(), "cpu=1");
        assert_eq!(*catalog.defaults("other"), Defaults::default());
    }
}
