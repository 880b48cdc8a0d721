//! Turns quota objects into the planner's types.
//!
//! Conversion never fails and never drops a setting. The views here list what the planner honours; any other field of a
//! `spec`, at any depth and whatever version of the CRD let it in, is named among the object's `unsupported`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use roadstead_api::duration;
use roadstead_api::kueue::AdmissionMode;
use roadstead_api::names::{
    BACKFILL_ANNOTATION, DEFAULT_TIME_LIMIT_ANNOTATION, MAX_RESERVATION_LEAD_ANNOTATION,
    MAX_RESERVATION_LENGTH_ANNOTATION, MAX_TIME_LIMIT_ANNOTATION, QUOTA_TREE_LABEL, USAGE_HALF_LIFE_ANNOTATION,
    USER_CAP_EXCEPTIONS_ANNOTATION, USER_CAPS_ANNOTATION,
};
use roadstead_planner::{
    Backfill, ClusterQueue, Cohort, Flavor, FlavorFungibility, FlavorQuota, LabelSelector, LocalQueue, Preemption,
    QueueingStrategy, QuotaConfig, QuotaSubtree, ResourceGroup, Resources, StopPolicy, TimePolicy, TreeNode,
    UserPolicy, Weight, quantity,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::users;
use crate::podspec::{SpecError, Written};

/// On a QuotaSubtree, followed by a node's name: the only namespaces, separated by commas, that may use the node.
const NAMESPACES_ANNOTATION: &str = "namespaces.roadstead.dev/";

const DEFAULT_HALF_LIFE: Duration = Duration::from_hours(7 * 24);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterQueueSpec {
    resource_groups: Vec<GroupSpec>,
    namespace_selector: Option<LabelSelector>,
    cohort_name: String,
    queueing_strategy: QueueingStrategy,
    stop_policy: StopPolicy,
    preemption: Preemption,
    flavor_fungibility: FlavorFungibility,
    fair_sharing: FairSharing,
    admission_scope: AdmissionScope,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LocalQueueSpec {
    cluster_queue: String,
    stop_policy: StopPolicy,
    fair_sharing: FairSharing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CohortSpec {
    parent_name: String,
    resource_groups: Vec<GroupSpec>,
    fair_sharing: FairSharing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupSpec {
    covered_resources: Vec<String>,
    flavors: Vec<FlavorSpec>,
}

#[derive(Deserialize)]
struct FlavorSpec {
    name: String,
    resources: Vec<QuotaSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QuotaSpec {
    name: String,
    nominal_quota: Option<Written>,
    borrowing_limit: Option<Written>,
    lending_limit: Option<Written>,
}

#[derive(Default, Deserialize)]
struct FairSharing {
    weight: Option<Written>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionScope {
    admission_mode: Option<AdmissionMode>,
}

/// What is wrong with one object, each as a phrase that names the field.
#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    fn read<T: DeserializeOwned + Default>(&mut self, spec: &Value) -> T {
        if spec.is_null() {
            return T::default();
        }
        let mut unknown = Vec::new();
        let read = serde_ignored::deserialize(spec, |path| unknown.push(path.to_string().replace(".?", "")));
        // A taint's `timeAdded` is a record and no setting.
        for field in unknown.iter().filter(|field| !field.ends_with(".timeAdded")) {
            self.unsupported(field);
        }
        read.unwrap_or_else(|_| {
            // Read again, to learn in which field it went wrong.
            self.0.extend(SpecError::read::<T>(spec, "spec").err().map(|error| error.to_string()));
            T::default()
        })
    }

    fn unsupported(&mut self, field: &str) {
        self.0.push(format!("`spec.{field}` is not supported; remove it"));
    }

    fn invalid(&mut self, field: &str, problem: impl std::fmt::Display) {
        self.0.push(format!("`spec.{field}`: {problem}"));
    }

    fn weight(&mut self, fair_sharing: &FairSharing) -> Weight {
        let parsed = fair_sharing.weight.as_ref().map_or(Ok(Weight::default()), |weight| Weight::parse(&weight.0));
        parsed.map_err(|error| self.invalid("fairSharing.weight", error)).unwrap_or_default()
    }

    fn time_policy(&mut self, annotations: &Value) -> TimePolicy {
        let backfill = |text: &str| match text {
            "easy" => Ok(Backfill::Easy),
            "balanced" => Ok(Backfill::Balanced),
            _ => Err(format!("{text:?} is not an order: write `easy` or `balanced`")),
        };
        let limit = |text: &str| match duration::parse(text) {
            Ok(Duration::ZERO) => Err("it must be longer than 0; remove it to have no limit".to_owned()),
            parsed => parsed.map_err(|error| error.to_string()),
        };
        let policy = TimePolicy {
            backfill: self.annotation(annotations, BACKFILL_ANNOTATION, backfill),
            default_time_limit: self.annotation(annotations, DEFAULT_TIME_LIMIT_ANNOTATION, limit),
            max_time_limit: self.annotation(annotations, MAX_TIME_LIMIT_ANNOTATION, limit),
            max_reservation_length: self.annotation(annotations, MAX_RESERVATION_LENGTH_ANNOTATION, limit),
            max_reservation_lead: self.annotation(annotations, MAX_RESERVATION_LEAD_ANNOTATION, limit),
        };
        if policy.max_time_limit.is_some() && policy.default_time_limit > policy.max_time_limit {
            self.0.push(format!("`{DEFAULT_TIME_LIMIT_ANNOTATION}` is longer than `{MAX_TIME_LIMIT_ANNOTATION}`"));
        }
        policy
    }

    fn user_policy(&mut self, annotations: &Value, scope: &AdmissionScope, groups: &[ResourceGroup]) -> UserPolicy {
        let weighs_past_use = scope.admission_mode == Some(AdmissionMode::UsageBasedAdmissionFairSharing);
        let half_life = |text: &str| match duration::parse(text) {
            Ok(_) if !weighs_past_use => {
                Err("it needs `spec.admissionScope.admissionMode: UsageBasedAdmissionFairSharing`".to_owned())
            }
            Ok(length) if length < Duration::from_secs(1) => Err("it must be at least 1s".to_owned()),
            parsed => parsed.map_err(|error| error.to_string()),
        };
        let half_life = self.annotation(annotations, USAGE_HALF_LIFE_ANNOTATION, half_life);
        let exceptions =
            self.annotation(annotations, USER_CAP_EXCEPTIONS_ANNOTATION, |it| users::exceptions(it, groups));
        UserPolicy {
            cap: self.annotation(annotations, USER_CAPS_ANNOTATION, |it| users::cap(it, groups)).unwrap_or_default(),
            exceptions: exceptions.unwrap_or_default(),
            half_life: weighs_past_use.then(|| half_life.unwrap_or(DEFAULT_HALF_LIFE)),
        }
    }

    fn annotation<T>(&mut self, all: &Value, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        // Only a file can have a value that is not a string.
        let text = all.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
        parse(&text).map_err(|problem| self.0.push(format!("the annotation `{key}`: {problem}"))).ok()
    }

    fn groups(&mut self, groups: Vec<GroupSpec>) -> Vec<ResourceGroup> {
        let mut covered = BTreeSet::new();
        let convert = |(index, group): (usize, GroupSpec)| {
            let field = format!("resourceGroups[{index}]");
            for resource in group.covered_resources.iter().filter(|resource| !covered.insert((*resource).clone())) {
                self.invalid(&format!("{field}.coveredResources"), format_args!("`{resource}` is covered twice"));
            }
            let flavors = group.flavors.iter().enumerate();
            let flavors = flavors
                .map(|(index, flavor)| self.flavor(&format!("{field}.flavors[{index}]"), flavor, &group))
                .collect();
            ResourceGroup { covered_resources: group.covered_resources, flavors }
        };
        groups.into_iter().enumerate().map(convert).collect()
    }

    fn flavor(&mut self, field: &str, flavor: &FlavorSpec, group: &GroupSpec) -> FlavorQuota {
        let mut quota = FlavorQuota { name: flavor.name.clone(), ..FlavorQuota::default() };
        for (index, spec) in flavor.resources.iter().enumerate() {
            if !group.covered_resources.contains(&spec.name) {
                let problem = format_args!("`{}` is not among the group's `coveredResources`", spec.name);
                self.invalid(&format!("{field}.resources[{index}].name"), problem);
            }
            let amounts = [
                ("nominalQuota", &spec.nominal_quota, &mut quota.nominal),
                ("borrowingLimit", &spec.borrowing_limit, &mut quota.borrowing_limit),
                ("lendingLimit", &spec.lending_limit, &mut quota.lending_limit),
            ];
            for (name, written, resources) in amounts {
                match written.as_ref().map(|written| quantity::parse(&spec.name, &written.0)) {
                    Some(Ok(amount)) => resources.set(&spec.name, amount),
                    Some(Err(error)) => self.invalid(&format!("{field}.resources[{index}].{name}"), error),
                    None => {}
                }
            }
        }
        quota
    }
}

fn unless_empty(name: String) -> Option<String> {
    (!name.is_empty()).then_some(name)
}

/// Adds a ResourceFlavor, ClusterQueue, LocalQueue or Cohort of `kueue.x-k8s.io/v1beta2` to `config`, exactly as the
/// ledger reads one from the hub. Returns `false` for any other kind.
pub fn add_quota_object(config: &mut QuotaConfig, object: &Value) -> bool {
    let metadata = &object["metadata"];
    let name = metadata["name"].as_str().unwrap_or_default().to_owned();
    let namespace = metadata["namespace"].as_str().unwrap_or("default").to_owned();
    match object["kind"].as_str() {
        Some("ResourceFlavor") => drop(config.flavors.insert(name, flavor(object))),
        Some("ClusterQueue") => drop(config.cluster_queues.insert(name, cluster_queue(object))),
        Some("LocalQueue") => drop(config.local_queues.insert((namespace, name), local_queue(object))),
        Some("Cohort") => drop(config.cohorts.insert(name, cohort(object))),
        _ => return false,
    }
    true
}

pub(super) fn flavor(object: &Value) -> Flavor {
    let mut problems = Problems::default();
    let flavor = problems.read(&object["spec"]);
    Flavor { unsupported: problems.0, ..flavor }
}

pub(super) fn cluster_queue(object: &Value) -> ClusterQueue {
    let mut problems = Problems::default();
    let spec: ClusterQueueSpec = problems.read(&object["spec"]);
    let (resource_groups, annotations) = (problems.groups(spec.resource_groups), &object["metadata"]["annotations"]);
    ClusterQueue {
        users: problems.user_policy(annotations, &spec.admission_scope, &resource_groups),
        resource_groups,
        namespace_selector: spec.namespace_selector,
        cohort: unless_empty(spec.cohort_name),
        strategy: spec.queueing_strategy,
        stop_policy: spec.stop_policy,
        preemption: spec.preemption,
        flavor_fungibility: spec.flavor_fungibility,
        weight: problems.weight(&spec.fair_sharing),
        time: problems.time_policy(annotations),
        unsupported: problems.0,
    }
}

pub(super) fn local_queue(object: &Value) -> LocalQueue {
    let mut problems = Problems::default();
    let spec: LocalQueueSpec = problems.read(&object["spec"]);
    let weight = problems.weight(&spec.fair_sharing);
    LocalQueue { cluster_queue: spec.cluster_queue, stop_policy: spec.stop_policy, weight, unsupported: problems.0 }
}

pub(super) fn cohort(object: &Value) -> Cohort {
    let mut problems = Problems::default();
    let spec: CohortSpec = problems.read(&object["spec"]);
    Cohort {
        parent: unless_empty(spec.parent_name),
        resource_groups: problems.groups(spec.resource_groups),
        weight: problems.weight(&spec.fair_sharing),
        unsupported: problems.0,
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SubtreeSpec {
    parent: String,
    children: Vec<ChildSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChildSpec {
    name: String,
    quotas: ChildQuotas,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ChildQuotas {
    requests: BTreeMap<String, Written>,
    hard_limit: bool,
}

/// A QuotaSubtree, unless it cannot join a tree, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Subtree {
    pub(super) nodes: Option<QuotaSubtree>,
    pub(super) problems: Vec<String>,
}

pub(super) fn subtree(object: &Value) -> Subtree {
    let left_out = |problem: String| Subtree { nodes: None, problems: vec![problem] };
    let Some(tree) = object["metadata"]["labels"][QUOTA_TREE_LABEL].as_str() else {
        return left_out(format!("it is in no tree; add the label `{QUOTA_TREE_LABEL}: NAME`"));
    };
    let spec: SubtreeSpec = match SpecError::read(&object["spec"], "spec") {
        Ok(spec) => spec,
        Err(error) => return left_out(error.to_string()),
    };
    let mut problems = Problems::default();
    let node = |(index, child): (usize, ChildSpec)| {
        let mut quota = Resources::default();
        for (resource, written) in &child.quotas.requests {
            // Leaving the node out could leave its whole tree unenforced.
            let amount = quantity::parse(resource, &written.0).map_err(|error| {
                let field = format!("children[{index}].quotas.requests");
                problems.invalid(&field, format_args!("{error}. Until then the node has none"));
            });
            quota.set(resource, amount.unwrap_or(0));
        }
        let bound_to = object["metadata"]["annotations"][format!("{NAMESPACES_ANNOTATION}{}", child.name)].as_str();
        let namespaces = bound_to.map(|list| list.split(',').map(|name| name.trim().to_owned()).collect());
        TreeNode { name: child.name, quota, hard_limit: child.quotas.hard_limit, namespaces }
    };
    let children = spec.children.into_iter().enumerate().map(node).collect();
    let nodes = QuotaSubtree { tree: tree.to_owned(), parent: unless_empty(spec.parent), children };
    Subtree { nodes: Some(nodes), problems: problems.0 }
}

#[cfg(test)]
mod tests {
    use roadstead_planner::PreemptionPolicy;
    use serde_json::json;

    use super::*;

    fn groups(quota: Value) -> Value {
        json!([{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [quota]}]}])
    }

    #[test]
    fn a_cluster_queue_keeps_every_supported_setting() {
        let queue = cluster_queue(&json!({"spec": {
            "resourceGroups": groups(json!({
                "name": "cpu", "nominalQuota": 9, "borrowingLimit": "0", "lendingLimit": "1500m",
            })),
            "namespaceSelector": {},
            "cohortName": "all",
            "queueingStrategy": "StrictFIFO",
            "stopPolicy": "Hold",
            "preemption": {
                "reclaimWithinCohort": "Any",
                "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 5},
            },
            "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
            "fairSharing": {"weight": "0.5"},
            "admissionScope": {"admissionMode": "NoAdmissionFairSharing"},
        }}));
        assert_eq!(queue.unsupported, [""; 0]);
        let quota = &queue.resource_groups[0].flavors[0];
        let amounts = [&quota.nominal, &quota.borrowing_limit, &quota.lending_limit].map(|it| it.stated("cpu"));
        assert_eq!(amounts, [Some(9000), Some(0), Some(1500)]);
        assert_eq!((queue.cohort.as_deref(), queue.weight), (Some("all"), Weight(500)));
        assert_eq!((queue.strategy, queue.stop_policy), (QueueingStrategy::StrictFifo, StopPolicy::Hold));
        assert_eq!(queue.preemption.reclaim_within_cohort, PreemptionPolicy::Any);
        assert_eq!(queue.namespace_selector, Some(LabelSelector::default()));
        assert_eq!(cluster_queue(&json!({})), ClusterQueue::default());
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        type Convert = fn(&Value) -> Vec<String>;
        let (queue, local, of_cohort, of_flavor): (Convert, Convert, Convert, Convert) = (
            |object| cluster_queue(object).unsupported,
            |object| local_queue(object).unsupported,
            |object| cohort(object).unsupported,
            |object| flavor(object).unsupported,
        );
        let resource = "`spec.resourceGroups[0].flavors[0].resources[0]";
        let cases = [
            (
                queue,
                json!({"admissionChecksStrategy": {"admissionChecks": []}}),
                "`spec.admissionChecksStrategy` is not".into(),
            ),
            (queue, json!({"concurrentAdmissionPolicy": {}}), "`spec.concurrentAdmissionPolicy` is not".into()),
            (
                queue,
                json!({"admissionScope": {"admissionMode": "ByLot"}}),
                "`spec.admissionScope.admissionMode`: unknown variant `ByLot`".into(),
            ),
            (queue, json!({"preemption": {"fromTheFuture": true}}), "`spec.preemption.fromTheFuture` is not".into()),
            (
                queue,
                json!({"queueingStrategy": "Lottery"}),
                "`spec.queueingStrategy`: unknown variant `Lottery`".into(),
            ),
            (queue, json!({"fairSharing": {"weight": -1}}), "`spec.fairSharing.weight`: `-1`".into()),
            (
                queue,
                json!({"resourceGroups": groups(json!({"name": "cpu", "nominalQuota": "1E"}))}),
                format!("{resource}.nominalQuota`: `1E`"),
            ),
            (
                queue,
                json!({"resourceGroups": groups(json!({"name": "memory", "nominalQuota": 1}))}),
                format!("{resource}.name`: `memory`"),
            ),
            (
                queue,
                json!({"resourceGroups": [{"coveredResources": ["cpu"]}, {"coveredResources": ["cpu"]}]}),
                "`spec.resourceGroups[1].coveredResources`".into(),
            ),
            (
                of_cohort,
                json!({"resourceGroups": groups(json!({"name": "cpu", "lendingLimit": "-1"}))}),
                format!("{resource}.lendingLimit`"),
            ),
            (local, json!({"fairSharing": {"weight": "a"}}), "`spec.fairSharing.weight`: `a`".into()),
            (of_flavor, json!({"topologyName": "racks"}), "`spec.topologyName` is not".into()),
        ];
        for (convert, spec, expected) in cases {
            let problems = convert(&json!({"spec": spec}));
            assert!(matches!(&problems[..], [problem] if problem.starts_with(&expected)), "{spec}: {problems:?}");
        }
        assert_eq!(local_queue(&json!({"spec": {"fairSharing": {"weight": 2}}})).weight, Weight(2000));
        let taint = json!({"key": "spot", "effect": "NoExecute", "timeAdded": "2025-01-01T00:00:00Z"});
        assert!(of_flavor(&json!({"spec": {"nodeTaints": [taint]}})).is_empty());
    }

    #[test]
    fn rules_about_time_are_read_from_annotations() {
        let read = |annotations| cluster_queue(&json!({"metadata": {"annotations": annotations}}));
        let time = read(json!({BACKFILL_ANNOTATION: "easy", MAX_RESERVATION_LEAD_ANNOTATION: "48h"})).time;
        assert_eq!((time.backfill, time.max_reservation_lead), (Some(Backfill::Easy), Some(Duration::from_hours(48))));
        for (annotations, expected) in [
            (json!({BACKFILL_ANNOTATION: "fast"}), "backfill`: \"fast\" is not an order"),
            (json!({MAX_TIME_LIMIT_ANNOTATION: "2d"}), "max-time-limit`: \"2d\" is not a duration"),
            (json!({MAX_RESERVATION_LENGTH_ANNOTATION: 0}), "length`: it must be longer than 0"),
            (json!({DEFAULT_TIME_LIMIT_ANNOTATION: "2h", MAX_TIME_LIMIT_ANNOTATION: "1h"}), "is longer than"),
        ] {
            let problems = read(annotations).unsupported;
            assert!(matches!(&problems[..], [problem] if problem.contains(expected)), "{problems:?}");
        }
    }

    #[test]
    fn rules_about_users_are_read_from_annotations_and_the_admission_mode() {
        let (on, off) = ("UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing");
        let read = |mode: &str, annotations| {
            let spec = json!({"admissionScope": {"admissionMode": mode}});
            cluster_queue(&json!({"metadata": {"annotations": annotations}, "spec": spec}))
        };
        assert_eq!(read(off, json!({})).users, UserPolicy::default());
        assert_eq!(read(on, json!({})).users.half_life, Some(DEFAULT_HALF_LIFE));
        assert_eq!(read(on, json!({USAGE_HALF_LIFE_ANNOTATION: "2h"})).users.half_life, Some(Duration::from_hours(2)));
        let caps = json!({USER_CAPS_ANNOTATION: "jobs=1, pods=2", USER_CAP_EXCEPTIONS_ANNOTATION: "ada: jobs=3"});
        assert_eq!(read(off, caps).users.cap_of(Some(&"ada".into())).to_string(), "jobs=3, pods=2");
        for (mode, annotations, expected) in [
            (off, json!({USAGE_HALF_LIFE_ANNOTATION: "2h"}), "usage-half-life`: it needs `spec.admissionScope"),
            (on, json!({USAGE_HALF_LIFE_ANNOTATION: 0}), "usage-half-life`: it must be at least 1s"),
            (off, json!({USER_CAPS_ANNOTATION: "cpu=1"}), "user-caps`: the queue has no quota for `cpu`"),
        ] {
            let problems = read(mode, annotations).unsupported;
            assert!(matches!(&problems[..], [problem] if problem.contains(expected)), "{problems:?}");
        }
    }

    #[test]
    fn a_subtree_with_a_bad_quantity_stays_in_force() {
        let read = subtree(&json!({
            "metadata": {"labels": {"tree": "teams"}, "annotations": {"namespaces.roadstead.dev/gold": "a, b"}},
            "spec": {"parent": "root", "children": [
                {"name": "gold", "quotas": {"hardLimit": true, "requests": {"cpu": "-1", "memory": 1024}}},
                {"name": "silver"},
            ]},
        }));
        assert!(read.problems[0].starts_with("`spec.children[0].quotas.requests`: `-1`"), "{:?}", read.problems);
        let [gold, silver] = &read.nodes.unwrap().children[..] else { panic!("two nodes") };
        assert_eq!((gold.quota.to_string().as_str(), gold.hard_limit), ("cpu=0, memory=1Ki", true));
        assert_eq!(gold.namespaces, Some(["a".to_owned(), "b".to_owned()].into()));
        assert_eq!(silver.namespaces, None);
    }

    #[test]
    fn a_subtree_without_a_tree_is_left_out() {
        let read = subtree(&json!({"spec": {}}));
        assert!(read.nodes.is_none() && read.problems[0].contains("`tree: NAME`"));
    }
}
