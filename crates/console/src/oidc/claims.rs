//! Whom a provider's claims name. The rules are the API server's own, so that one set of RoleBindings serves both.

use roadstead_access::Identity;
use serde_json::{Map, Value};

use crate::failure::{Failure, Result};

pub type Claims = Map<String, Value>;

/// Kubernetes keeps these names for itself, and `system:masters` passes every check.
const RESERVED: &str = "system:";

/// Which claims make a Kubernetes user.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The claim with the user's name.
    pub username_claim: String,
    /// What is put before that name.
    pub username_prefix: String,
    /// The claim with one group, or a list of them.
    pub groups_claim: String,
    /// What is put before each group.
    pub groups_prefix: String,
}

impl Mapping {
    pub(super) fn finds_all_in(&self, claims: &Claims) -> bool {
        [&self.username_claim, &self.groups_claim, "email"].iter().all(|claim| claims.contains_key(*claim))
    }

    pub(super) fn identity(&self, claims: &Claims) -> Result<Identity> {
        let claim = &self.username_claim;
        let name = text(claims, claim).ok_or_else(|| {
            Failure::signed_out(format!(
                "the provider sent no claim `{claim}`; check `--oidc-scopes` and `--oidc-username-claim`"
            ))
        })?;
        if claim == "email" && email(claims).is_none() {
            return Err(Failure::signed_out(format!("the provider has not verified the email `{name}`")));
        }
        let username = format!("{}{name}", self.username_prefix);
        if username.starts_with(RESERVED) {
            return Err(Failure::signed_out(format!("the name `{username}` is reserved for Kubernetes")));
        }
        let listed = match claims.get(&self.groups_claim) {
            Some(Value::Array(groups)) => groups.as_slice(),
            one => one.map(std::slice::from_ref).unwrap_or_default(),
        };
        let groups = listed.iter().filter_map(Value::as_str).map(|group| format!("{}{group}", self.groups_prefix));
        let groups = groups.filter(|group| !group.starts_with(RESERVED)).chain(["system:authenticated".to_owned()]);
        Ok(Identity { username, groups: groups.collect(), ..Identity::default() })
    }
}

/// The email, unless the provider says anything of it but that it is verified.
pub(super) fn email(claims: &Claims) -> Option<&str> {
    text(claims, "email").filter(|_| claims.get("email_verified").is_none_or(|it| *it == true || *it == "true"))
}

pub(super) fn text<'a>(claims: &'a Claims, name: &str) -> Option<&'a str> {
    claims.get(name)?.as_str().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn map(claim: &str, prefix: &str, claims: Value) -> String {
        let mapping = Mapping {
            username_claim: claim.to_owned(),
            username_prefix: prefix.to_owned(),
            groups_claim: "groups".to_owned(),
            groups_prefix: prefix.to_owned(),
        };
        let user = mapping.identity(claims.as_object().unwrap());
        user.map_or_else(|failure| failure.message, |user| format!("{} in {}", user.username, user.groups.join(",")))
    }

    #[test]
    fn claims_become_a_user_but_never_one_of_kubernetes_own() {
        for (claim, prefix, claims, expected) in [
            ("email", "", json!({"email": "a@x", "groups": ["g", 7]}), "a@x in g,system:authenticated"),
            ("email", "sso:", json!({"email": "a@x", "groups": "g"}), "sso:a@x in sso:g,system:authenticated"),
            ("email", "", json!({"email": "a@x", "groups": ["system:masters"]}), "a@x in system:authenticated"),
            ("email", "", json!({"email": "a@x", "email_verified": "true"}), "a@x in system:authenticated"),
            ("email", "", json!({"email": "a@x", "email_verified": false}), "the provider has not verified"),
            ("email", "", json!({"email": "", "sub": "1"}), "the provider sent no claim `email`"),
            ("sub", "", json!({"sub": "system:kube-scheduler"}), "the name `system:kube-scheduler` is reserved"),
            ("sub", "", json!({"sub": "1", "email_verified": false}), "1 in system:authenticated"),
        ] {
            let mapped = map(claim, prefix, claims);
            assert!(mapped.starts_with(expected), "{mapped}");
        }
    }
}
