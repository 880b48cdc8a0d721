//! Which targets there are: Targets, ClusterTargets, those of the configuration file, and the fleet's members.
//!
//! A member becomes a target only once a namespace is enabled for offloading, so a fleet that only queues jobs has no
//! virtual nodes. It stays one for as long as it has proxies or a node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use roadstead_api::admiralty::keys::{
    CLUSTER_TARGET_NAME_LABEL, NAMESPACE_ENABLED, NAMESPACE_LABEL, PREFIX, PROVIDER, PROVIDER_KEY, TARGET_NAME_LABEL,
    TARGET_NAMESPACE_LABEL,
};
use roadstead_api::admiralty::{self, ClusterTarget};
use roadstead_fleet::{Cluster, FleetObserver};
use roadstead_planner::{ClusterName, LabelSelector, Labels};
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Store, Trust, Urgency, Watch};
use serde::Deserialize;
use serde_json::Value;

use super::supervisor::{Access, Spec, Supervised};
use super::{Origin, Settings, node};
use crate::host::{ADMIRALTY_LEASE, is_held};
use crate::names::{self, LONGEST_LABEL, Part};
use crate::offload::Agenda;
use crate::{Context, FileTarget};

/// How often to look for what no event announces: that a member's last proxy has gone, or that a Lease has run out.
const POLL: Duration = Duration::from_secs(1);

/// The objects in the hub that targets are made from, and their virtual nodes.
pub(crate) struct Catalog {
    context: Arc<Context>,
    agenda: Arc<Agenda>,
    /// Targets and ClusterTargets. The latter's type reads both, and only the former's keys have a namespace.
    pub(super) objects: Arc<Store<ClusterTarget>>,
    namespaces: Arc<Store<Namespace>>,
    pub(crate) nodes: Arc<Store<Value>>,
    /// On nodes, Targets, ClusterTargets and namespaces.
    watches: [Watch; 4],
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Namespace {
    metadata: NamespaceMetadata,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct NamespaceMetadata {
    labels: Labels,
}

impl Catalog {
    pub(crate) fn watch(context: &Arc<Context>, agenda: &Arc<Agenda>) -> Self {
        let [for_objects, for_namespaces, for_nodes] = [(); 3].map(|()| agenda.clone());
        let objects = Store::new(move |key| {
            for_objects.catalog.notify_one();
            for_objects.targets.add(names::node(&key.namespace, &key.name), Urgency::Urgent);
        });
        let namespaces = Store::new(move |_| for_namespaces.catalog.notify_one());
        let nodes = Store::new(move |key| {
            for_nodes.catalog.notify_one();
            for_nodes.opening.notify_one();
            for_nodes.targets.add(key.name.clone(), Urgency::Urgent);
        });
        let (hub, enabled) = (context.watches(), format!("{NAMESPACE_LABEL}={NAMESPACE_ENABLED}"));
        let watches = [
            hub.subscribe(Scope::all(Resource::NODES).with_labels(format!("{PROVIDER_KEY}={PROVIDER}")), nodes.clone()),
            hub.subscribe(Scope::all(Resource::of::<admiralty::Target>()), objects.clone()),
            hub.subscribe(Scope::all(Resource::of::<ClusterTarget>()), objects.clone()),
            hub.subscribe(Scope::all(Resource::NAMESPACES).metadata_only().with_labels(enabled), namespaces.clone()),
        ];
        context.fleet.observe(Arc::new(Members { context: Arc::downgrade(context), agenda: agenda.clone() }));
        Self { context: context.clone(), agenda: agenda.clone(), objects, namespaces, nodes, watches }
    }

    /// Shows one of our own writes to a virtual node at once.
    pub(super) fn assume_node(&self, written: &Raw) {
        self.watches[0].assume(written);
    }

    /// Shows one of our own writes to a Target or ClusterTarget at once.
    pub(super) fn assume_object(&self, written: &Raw) {
        self.watches[if written.namespace().is_empty() { 2 } else { 1 }].assume(written);
    }

    /// Keeps one supervisor running for each target.
    pub(crate) async fn supervise(&self) {
        let context = &self.context;
        let listed = futures::future::join_all(self.watches.iter().map(Watch::synced));
        tokio::join!(listed, context.fleet.synced(), context.proxies.synced());
        self.wait_for_admiralty_to_stop().await;
        let mut running = BTreeMap::<String, Supervised>::new();
        loop {
            let (specs, is_lingering) = self.specs();
            let gone: Vec<_> = running.extract_if(.., |node, _| !specs.contains_key(node)).collect();
            for (node, supervised) in gone {
                supervised.stop().await;
                context.targets.set(&node, None);
            }
            for (node, spec) in specs {
                match running.get(&node) {
                    Some(supervised) => supervised.update(spec),
                    None => drop(running.insert(node, Supervised::start(context, spec))),
                }
            }
            context.targets.mark_synced();
            tokio::select! {
                () = self.agenda.catalog.notified() => {}
                () = tokio::time::sleep(POLL), if is_lingering => {}
            }
        }
    }

    /// Two schedulers would give each pod two delegates.
    async fn wait_for_admiralty_to_stop(&self) {
        let Context { options, targets, .. } = &*self.context;
        let (leases, scope) = (Store::<Lease>::new(|_| {}), Scope::all(Resource::LEASES));
        let scope = scope.with_fields(format!("metadata.name={ADMIRALTY_LEASE}"));
        let watch = self.context.watches().subscribe(scope, leases.clone());
        watch.synced().await;
        let is_theirs =
            |(key, lease): &(ObjectKey, Arc<Lease>)| Some(key) != options.own_lease.as_ref() && is_held(lease);
        // Without leader election, its virtual nodes are the only sign of it. Compat mode is asked to take them over.
        let has_its_nodes =
            || options.own_lease.is_none() && self.nodes.objects().iter().any(|(_, it)| !node::is_ours(it));
        while leases.objects().iter().any(is_theirs) || has_its_nodes() {
            if !targets.are_admiraltys.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    "Admiralty runs in the hub, so Roadstead offloads no pods until it has stopped and its virtual nodes are \
                     deleted; `roadstead compat admiralty` takes them over instead"
                );
            }
            tokio::time::sleep(POLL).await;
        }
        targets.are_admiraltys.store(false, Ordering::Relaxed);
    }

    /// Every target by its node, and whether a member is among them only for the sake of its proxies.
    fn specs(&self) -> (BTreeMap<String, Spec>, bool) {
        let Context { fleet, proxies, options, .. } = &*self.context;
        let objects = self.objects.objects();
        let trust = fleet.options().secret_trust;
        let (enabled, mut is_lingering) = (self.namespaces.objects(), false);
        let mut specs: Vec<_> = objects.iter().map(|(key, object)| of_object(key, object, trust)).collect();
        for spec in specs.iter_mut().filter(|spec| spec.namespace.is_none()) {
            spec.admitted = admitted(&enabled, &LabelSelector::default());
        }
        specs.extend(options.file_targets.iter().map(of_file));

        for cluster in fleet.clusters() {
            let node = member_node(cluster.name());
            let is_wanted = !enabled.is_empty() && fleet.has_members() && !cluster.is_leaving();
            let has_proxies = !is_wanted && proxies.all().iter().any(|proxy| proxy.needs(&node));
            is_lingering |= has_proxies;
            if is_wanted || has_proxies || self.nodes.get(&ObjectKey::cluster(&node)).is_some() {
                let is_leaving = cluster.is_leaving() || !(is_wanted || has_proxies);
                specs.push(Spec { is_leaving, ..of_member(&cluster, &enabled) });
            }
        }
        // Only a file's target can share its node with another, and it then wins.
        (specs.into_iter().map(|spec| (spec.node.clone(), spec)).collect(), is_lingering)
    }
}

fn of_object(key: &ObjectKey, object: &ClusterTarget, operator_trust: Trust) -> Spec {
    let ObjectKey { namespace, name } = key;
    let is_tenants = !namespace.is_empty();
    let access = match (object.spec.is_self, &object.spec.kubeconfig_secret) {
        (true, None) => Access::Hub,
        (false, Some(secret)) if secret.name.is_empty() => Access::Invalid("`spec.kubeconfigSecret.name` is not set"),
        (false, Some(secret)) if !is_tenants && secret.namespace.is_empty() => {
            Access::Invalid("`spec.kubeconfigSecret.namespace` is not set")
        }
        (false, Some(secret)) => Access::Secret {
            secret: ObjectKey::new(if is_tenants { namespace } else { &secret.namespace }, &secret.name),
            entry: if secret.key.is_empty() { "config".to_owned() } else { secret.key.clone() },
            context: Some(secret.context.clone()).filter(|context| !context.is_empty()),
            trust: if is_tenants { Trust::Tenant } else { operator_trust },
        },
        _ => Access::Invalid("Set exactly one of `spec.self` and `spec.kubeconfigSecret`"),
    };
    let (origin, labels) = match is_tenants {
        true => (Origin::Target(key.clone()), vec![(TARGET_NAMESPACE_LABEL, namespace), (TARGET_NAME_LABEL, name)]),
        false => (Origin::ClusterTarget(key.clone()), vec![(CLUSTER_TARGET_NAME_LABEL, name)]),
    };
    let labels = labels.into_iter().map(|(key, value)| (key.to_owned(), label_value(value))).collect();
    let excluded_labels = object.spec.excluded_labels_regexp.clone().filter(|pattern| !pattern.is_empty());
    Spec {
        node: names::node(namespace, name),
        finalizer: names::finalizer(namespace, name),
        namespace: is_tenants.then(|| namespace.clone()),
        admitted: None,
        is_leaving: object.metadata.deletion_timestamp.is_some(),
        settings: Arc::new(Settings { origin, labels, excluded_labels, ..Settings::default() }),
        access,
    }
}

fn of_file(target: &FileTarget) -> Spec {
    let labels = [(CLUSTER_TARGET_NAME_LABEL.to_owned(), label_value(&target.name))].into();
    Spec {
        node: format!("admiralty-{}", target.name),
        finalizer: names::finalizer("", &target.name),
        namespace: None,
        admitted: None,
        is_leaving: false,
        settings: Arc::new(Settings { labels, ..Settings::default() }),
        access: if target.is_self { Access::Hub } else { Access::File(target.clone()) },
    }
}

fn of_member(cluster: &Cluster, enabled: &[(ObjectKey, Arc<Namespace>)]) -> Spec {
    let (name, settings) = (cluster.name(), cluster.settings());
    Spec {
        node: member_node(name),
        // No object's name has a `_`, so no Target has this finalizer.
        finalizer: format!("{PREFIX}{}", label_value(&format!("member_{name}"))),
        namespace: None,
        admitted: admitted(enabled, &settings.namespace_selector),
        is_leaving: false,
        settings: Arc::new(Settings {
            origin: Origin::Member(name.clone()),
            labels: settings.labels.clone(),
            excluded_labels: None,
            preference: settings.preference,
            is_closed: !settings.takes_work(),
        }),
        access: Access::Member(name.clone()),
    }
}

/// Anyone can write a proxy by hand, so the webhook alone does not keep other namespaces out.
fn admitted(enabled: &[(ObjectKey, Arc<Namespace>)], selector: &LabelSelector) -> Option<Arc<BTreeSet<String>>> {
    let selected = enabled.iter().filter(|(_, namespace)| selector.matches(&namespace.metadata.labels));
    Some(Arc::new(selected.map(|(key, _)| key.name.clone()).collect()))
}

fn member_node(name: &ClusterName) -> String {
    format!("{}{name}", roadstead_api::names::VIRTUAL_NODE_PREFIX)
}

fn label_value(name: &str) -> String {
    names::join(&[Part::Chosen(name)], LONGEST_LABEL)
}

struct Members {
    context: Weak<Context>,
    agenda: Arc<Agenda>,
}

impl FleetObserver for Members {
    fn joined(&self, _: &Arc<Cluster>) {
        self.agenda.catalog.notify_one();
    }

    fn changed(&self, _: &Arc<Cluster>) {
        self.agenda.catalog.notify_one();
    }

    fn left(&self, _: &ClusterName) {
        self.agenda.catalog.notify_one();
    }

    fn has_work_on(&self, name: &ClusterName) -> bool {
        let Some(context) = self.context.upgrade().filter(|it| !it.targets.are_admiraltys()) else { return false };
        !context.targets.synced.initialized() || context.targets.get(&member_node(name)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tenants_target_reads_only_its_own_namespace_and_is_never_trusted() {
        let spec = json!({"spec": {"kubeconfigSecret": {"name": "s", "namespace": "kube-system"}}});
        let access = |namespace, object: &Value| {
            of_object(&ObjectKey::new(namespace, "t"), &ClusterTarget::deserialize(object).unwrap(), Trust::Operator)
                .access
        };
        let secret = |namespace, trust| Access::Secret {
            secret: ObjectKey::new(namespace, "s"),
            entry: "config".to_owned(),
            context: None,
            trust,
        };
        assert_eq!(access("team", &spec), secret("team", Trust::Tenant));
        assert_eq!(access("", &spec), secret("kube-system", Trust::Operator));
        for neither_or_both in [json!({}), json!({"spec": {"self": true, "kubeconfigSecret": {"name": "s"}}})] {
            assert!(matches!(access("team", &neither_or_both), Access::Invalid(_)));
        }
    }
}
