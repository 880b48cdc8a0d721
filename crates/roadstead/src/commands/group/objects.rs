//! What a group's objects should be, given the flags and what the hub has.
//!
//! Each is an edit to the object that was found, or to a new one. An edit sets only what a flag names, so running the
//! command again takes nothing away.

use anyhow::{Result, bail};
use k8s_openapi::api::rbac::v1::RoleBinding;
use roadstead_api::kueue::{ClusterQueue, LocalQueue, ResourceFlavor};
use roadstead_api::names::{DEFAULT_QUEUE, GROUP_LABEL, REQUIRE_QUEUE_LABEL, USER_CAPS_ANNOTATION};
use roadstead_ledger::add_quota_object;
use roadstead_ledger::pinning::{extend_list, object_at};
use roadstead_planner::QuotaConfig;
use roadstead_runtime::{ObjectKey, Resource};
use serde_json::{Value, json};

use super::{Group, quota};
use crate::error::UserError;

pub(super) const BINDING: &str = "roadstead-group";
/// It selects no nodes, and all groups share it.
pub(super) const DEFAULT_FLAVOR: &str = "default";
/// Kubernetes puts it on every namespace.
pub(super) const NAME_LABEL: &str = "kubernetes.io/metadata.name";

const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The objects that the hub has under the group's names.
#[derive(Default)]
pub(super) struct Found {
    pub namespace: Option<Value>,
    pub binding: Option<Value>,
    pub flavor: Option<Value>,
    pub cluster_queue: Option<Value>,
    pub local_queue: Option<Value>,
}

/// One object, as it was found and as it should be.
pub(super) struct Wanted {
    pub resource: Resource,
    pub key: ObjectKey,
    pub before: Option<Value>,
    pub object: Value,
}

impl Wanted {
    /// What was `found`, or else a new object with these `fields`.
    fn new(resource: Resource, key: ObjectKey, found: Option<&Value>, fields: Value) -> Self {
        let object = found.cloned().unwrap_or_else(|| {
            let mut object =
                json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": key.name}});
            if resource.namespaced {
                object["metadata"]["namespace"] = key.namespace.as_str().into();
            }
            object_at(&mut object, &[]).extend(fields.as_object().cloned().unwrap_or_default());
            object
        });
        Self { resource, key, before: found.cloned(), object }
    }

    /// As kubectl names it, such as `clusterqueue/vision`.
    pub(super) fn title(&self) -> String {
        format!("{}/{}", self.resource.kind.to_lowercase(), self.key.name)
    }

    fn label(mut self, key: &str, value: Option<&str>) -> Self {
        if let Some(value) = value {
            self.object["metadata"]["labels"][key] = value.into();
        }
        self
    }
}

pub(super) fn role_bindings() -> Resource {
    Resource::of::<RoleBinding>()
}

impl Group {
    /// In the order in which they are to be written.
    pub(super) fn objects(&self, found: &Found) -> Result<Vec<Wanted>> {
        let mut objects = vec![self.namespace(found), self.binding(found)];
        let in_use = found.local_queue.as_ref().and_then(|queue| queue["spec"]["clusterQueue"].as_str());
        let sets_quota = !self.quota.get()?.is_empty() || self.cohort.is_some() || self.user_caps.is_some();
        let asked = self.cluster_queue.as_deref().or(sets_quota.then_some(&self.name));
        let queue = in_use.or(asked).unwrap_or(&self.name);
        if asked.is_some_and(|asked| asked != queue) {
            let message = format!("LocalQueue `{}/{DEFAULT_QUEUE}` leads to ClusterQueue `{queue}`", self.name);
            bail!(UserError::new(message).with_hint("change that ClusterQueue itself, or delete the LocalQueue first"));
        }
        let is_own = |queue: &Value| queue["metadata"]["labels"][GROUP_LABEL] == self.name.as_str();
        match &found.cluster_queue {
            _ if queue != self.name || self.cluster_queue.is_some() => {}
            Some(other) if !is_own(other) && (sets_quota || in_use.is_none()) => {
                let error =
                    UserError::new(format!("ClusterQueue `{queue}` was not made for this group, and may serve others"));
                bail!(
                    error.with_hint(format!("to use it as it is, pass `--cluster-queue {queue}` in place of a quota"))
                );
            }
            Some(other) if !is_own(other) => {}
            _ => objects.extend(self.own_queue(found)?),
        }
        let (key, spec) = (ObjectKey::new(&self.name, DEFAULT_QUEUE), json!({"spec": {"clusterQueue": queue}}));
        let local = Wanted::new(Resource::of::<LocalQueue>(), key, found.local_queue.as_ref(), spec);
        objects.push(local.label(GROUP_LABEL, Some(&self.name)));
        Ok(objects)
    }

    fn namespace(&self, found: &Found) -> Wanted {
        // A namespace that is taken over may run what the default level forbids.
        let level = self.pod_security.as_deref().or(found.namespace.is_none().then_some("baseline"));
        Wanted::new(Resource::NAMESPACES, ObjectKey::cluster(&self.name), found.namespace.as_ref(), Value::Null)
            .label(GROUP_LABEL, Some(&self.name))
            .label(POD_SECURITY_LABEL, level)
            .label(REQUIRE_QUEUE_LABEL, self.require_queue.then_some("true"))
    }

    /// `roadstead rbac` adds our kinds to the built-in role, so a group gains new ones with each upgrade.
    fn binding(&self, found: &Found) -> Wanted {
        let role = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"}});
        let mut binding =
            Wanted::new(role_bindings(), ObjectKey::new(&self.name, BINDING), found.binding.as_ref(), role);
        let users = self.user.iter().map(|name| json!({"apiGroup": RBAC, "kind": "User", "name": name}));
        let groups = self.group.iter().map(|name| json!({"apiGroup": RBAC, "kind": "Group", "name": name}));
        let accounts = self.serviceaccount.iter();
        let accounts =
            accounts.map(|(namespace, name)| json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}));
        extend_list(object_at(&mut binding.object, &[]), "subjects", users.chain(groups).chain(accounts));
        binding.label(GROUP_LABEL, Some(&self.name))
    }

    /// The group's ClusterQueue, after the default flavor if it has that.
    fn own_queue(&self, found: &Found) -> Result<Vec<Wanted>> {
        let amounts = self.quota.get()?;
        if found.cluster_queue.is_none() && !(amounts.contains_key("cpu") && amounts.contains_key("memory")) {
            bail!(UserError::new("a new group needs a quota of CPUs and of memory").with_hint(
                "pass both, as in `--cpu 64 --memory 256Gi`, or share a queue that exists with `--cluster-queue`"
            ));
        }
        if amounts.is_empty() && self.flavor.is_some() {
            bail!(UserError::new("`--flavor` says what a quota is of").with_hint("pass one, such as `--gpu 4`"));
        }
        let spec = json!({"spec": {
            "namespaceSelector": {"matchLabels": {NAME_LABEL: self.name}},
            // Without the second, quota that is lent in a cohort would come back only as the borrowers' jobs ended.
            "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
        }});
        let (resource, key) = (Resource::of::<ClusterQueue>(), ObjectKey::cluster(&self.name));
        let mut queue =
            Wanted::new(resource, key, found.cluster_queue.as_ref(), spec).label(GROUP_LABEL, Some(&self.name));
        let mut groups = queue.object["spec"]["resourceGroups"].as_array().cloned().unwrap_or_default();
        if let Some(flavor) = &self.flavor {
            quota::check_new_flavor(&groups, flavor, &|resource| amounts.contains_key(resource))?;
        }
        for (resource, amount) in amounts {
            quota::set(&mut groups, self.flavor.as_deref(), resource, amount)?;
        }
        let has_default = groups.iter().any(|group| quota::flavors(group).contains(&DEFAULT_FLAVOR));
        queue.object["spec"]["resourceGroups"] = groups.into();
        if let Some(cohort) = &self.cohort {
            queue.object["spec"]["cohortName"] = cohort.as_str().into();
        }
        if let Some(caps) = &self.user_caps {
            queue.object["metadata"]["annotations"][USER_CAPS_ANNOTATION] = caps.to_string().into();
            check_caps(&queue.object)?;
        }
        let key = ObjectKey::cluster(DEFAULT_FLAVOR);
        let flavor = Wanted::new(Resource::of::<ResourceFlavor>(), key, found.flavor.as_ref(), Value::Null);
        Ok(has_default.then_some(flavor).into_iter().chain([queue]).collect())
    }
}

/// A cap that the ledger cannot take would make the queue inactive, and so stop the whole group.
fn check_caps(queue: &Value) -> Result<()> {
    let mut config = QuotaConfig::default();
    add_quota_object(&mut config, queue);
    let mut problems = config.cluster_queues.values().flat_map(|queue| &queue.unsupported);
    match problems.find_map(|problem| problem.split_once(&format!("`{USER_CAPS_ANNOTATION}`: "))) {
        Some((_, problem)) => bail!(UserError::new(format!("in `--user-caps`, {problem}"))),
        None => Ok(()),
    }
}
