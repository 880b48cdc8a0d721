//! What a user may do. Labs users are not Kubernetes users, so RBAC objects are evaluated here.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef};
use roadstead_api::hobbyfarm::GROUP;

use crate::Records;

/// The API group of roles and bindings.
pub const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// Triples of group, resource and verb, each of which may be `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permissions(BTreeSet<[String; 3]>);

impl Permissions {
    /// What is bound to the User object called `user`, in the namespace or in the whole cluster.
    pub fn of(records: &Records, user: &str) -> Self {
        let mut permissions = Self::default();
        let mut add = |role: &RoleRef| match role.kind.as_str() {
            "Role" => records.roles.get(&role.name).map(|role| permissions.add(role.rules.iter().flatten())),
            _ => records.cluster_roles.get(&role.name).map(|role| permissions.add(role.rules.iter().flatten())),
        };
        for binding in records.role_bindings.keyed(user) {
            add(&binding.role_ref);
        }
        for binding in records.cluster_role_bindings.keyed(user) {
            add(&binding.role_ref);
        }
        permissions
    }

    /// What `rules` give.
    pub fn from_rules<'a>(rules: impl IntoIterator<Item = &'a PolicyRule>) -> Self {
        let mut permissions = Self::default();
        permissions.add(rules);
        permissions
    }

    fn add<'a>(&mut self, rules: impl IntoIterator<Item = &'a PolicyRule>) {
        for rule in rules {
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    self.0.extend(rule.verbs.iter().map(|verb| [group.clone(), resource.clone(), verb.clone()]));
                }
            }
        }
    }

    /// Whether `verb` is allowed on a resource of `hobbyfarm.io`, such as `scenarios` or `settings/public`.
    pub fn allows(&self, resource: &str, verb: &str) -> bool {
        self.allows_in(GROUP, resource, verb)
    }

    /// Whether `verb` is allowed on a resource of any group. A `*` that is asked for is met only by a `*`.
    pub fn allows_in(&self, group: &str, resource: &str, verb: &str) -> bool {
        self.0.iter().any(|held| held.iter().zip([group, resource, verb]).all(|(held, it)| held == "*" || held == it))
    }

    /// One of `other`'s permissions that these lack, as a key.
    pub fn lacks(&self, other: &Self) -> Option<String> {
        other.0.iter().find(|[group, resource, verb]| !self.allows_in(group, resource, verb)).map(key)
    }

    /// Each as `/GROUP/RESOURCE/VERB`.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(key)
    }
}

fn key([group, resource, verb]: &[String; 3]) -> String {
    format!("/{group}/{resource}/{verb}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(group: &str, resource: &str, verb: &str) -> Permissions {
        let one = |word: &str| Some(vec![word.to_owned()]);
        let rule = PolicyRule {
            api_groups: one(group),
            resources: one(resource),
            verbs: vec![verb.into()],
            ..PolicyRule::default()
        };
        Permissions::from_rules([&rule])
    }

    #[test]
    fn each_part_matches_exactly_or_by_a_star() {
        assert!(rule(GROUP, "*", "get").allows("settings/public", "get"));
        assert!(!rule(GROUP, "*", "get").allows("users", "list"));
        assert!(!rule(GROUP, "settings", "*").allows("settings/public", "get"));
        assert!(!rule(RBAC_GROUP, "*", "*").allows("users", "get"));
    }

    #[test]
    fn a_star_is_covered_only_by_a_star() {
        assert_eq!(rule(GROUP, "users", "*").lacks(&rule(GROUP, "users", "get")), None);
        assert_eq!(rule(GROUP, "users", "get").lacks(&rule(GROUP, "users", "*")).unwrap(), "/hobbyfarm.io/users/*");
    }
}
