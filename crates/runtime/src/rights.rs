//! The RBAC rules that a part of the program needs, declared beside the code that uses them.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, Subject};
use serde_json::json;

use crate::{ApiError, Connection, ObjectKey, Resource};

/// Rules for a ClusterRole, and for a Role in each of some namespaces.
///
/// ```
/// # use roadstead_runtime::{Resource, Rights};
/// let rights = Rights::new()
///     .allow(&Resource::JOBS, Rights::READ)
///     .allow_subresource(&Resource::JOBS, "status", &["patch"])
///     .and(Rights::new().allow(&Resource::SECRETS, &["create"]).within("roadstead-system"));
/// assert_eq!((rights.cluster.len(), rights.namespaced.len()), (2, 1));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rights {
    /// Rules that hold in the whole cluster.
    pub cluster: Vec<PolicyRule>,
    /// Rules that hold in one namespace, by its name.
    pub namespaced: BTreeMap<String, Vec<PolicyRule>>,
}

impl Rights {
    /// The verbs that reading and watching take.
    pub const READ: &[&str] = &["get", "list", "watch"];

    /// No rights.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `verbs` on every object of a kind.
    pub fn allow(self, resource: &Resource, verbs: &[&str]) -> Self {
        self.allow_group(&resource.group, &[&resource.plural], verbs)
    }

    /// Adds `verbs` on a subresource, such as `status`.
    pub fn allow_subresource(self, resource: &Resource, subresource: &str, verbs: &[&str]) -> Self {
        self.allow_group(&resource.group, &[&format!("{}/{subresource}", resource.plural)], verbs)
    }

    /// Adds `verbs` on the objects called `name`. RBAC cannot limit `create` in this way.
    pub fn allow_named(mut self, resource: &Resource, name: &str, verbs: &[&str]) -> Self {
        let rule = rule(&resource.group, &[&resource.plural], verbs);
        extend(&mut self.cluster, [PolicyRule { resource_names: Some(vec![name.to_owned()]), ..rule }]);
        self
    }

    /// Adds `verbs` on resources of one API group, spelled as in a Role.
    pub fn allow_group(mut self, group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        extend(&mut self.cluster, [rule(group, resources, verbs)]);
        self
    }

    /// Confines the cluster-wide rules added so far to `namespace`.
    pub fn within(mut self, namespace: &str) -> Self {
        extend(self.namespaced.entry(namespace.to_owned()).or_default(), std::mem::take(&mut self.cluster));
        self
    }

    /// Both sets of rights, without repeated rules.
    pub fn and(mut self, other: Self) -> Self {
        extend(&mut self.cluster, other.cluster);
        for (namespace, rules) in other.namespaced {
            extend(self.namespaced.entry(namespace).or_default(), rules);
        }
        self
    }

    /// Gives these rights to `subject`, through roles and bindings that are all called `name`.
    pub async fn grant(&self, connection: &Connection, name: &str, subject: &Subject) -> Result<(), ApiError> {
        let cluster = ("", &self.cluster, Resource::of::<ClusterRole>(), Resource::of::<ClusterRoleBinding>());
        let mut places = vec![cluster];
        for (namespace, rules) in &self.namespaced {
            places.push((namespace, rules, Resource::of::<Role>(), Resource::of::<RoleBinding>()));
        }
        for (namespace, rules, role, binding) in places {
            let role_ref = json!({"apiGroup": role.group, "kind": role.kind, "name": name});
            let contents =
                [(role, json!({"rules": rules})), (binding, json!({"roleRef": role_ref, "subjects": [subject]}))];
            for (resource, mut object) in contents {
                object["apiVersion"] = json!(resource.api_version());
                object["kind"] = json!(resource.kind);
                object["metadata"] = json!({"name": name});
                connection.apply(&resource, &ObjectKey::new(namespace, name), object).await?;
            }
        }
        Ok(())
    }
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let owned = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect();
    PolicyRule {
        api_groups: Some(owned(&[group])),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

fn extend(rules: &mut Vec<PolicyRule>, more: impl IntoIterator<Item = PolicyRule>) {
    for rule in more {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
}
