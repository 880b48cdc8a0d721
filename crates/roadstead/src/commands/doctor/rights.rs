//! Whether accounts may do what they need to. The API server is asked about each verb, so any authorizer counts.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Rights};
use serde_json::{Value, json};

use super::installation::{Installation, names};
use super::process::Process;
use super::report::{Finding, Mend};
use super::survey::get;
use super::tools::command;
use crate::commands::rbac::{self, ACCOUNT};
use crate::component::{Component, labs};
use crate::controller;
use crate::render::counted;

/// How many reviews of one account are in flight. Each takes a connection.
const AT_ONCE: usize = 12;

/// One verb on one kind. An empty namespace or name stands for all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    namespace: String,
    group: String,
    resource: String,
    name: String,
    verb: String,
}

/// What one account needs.
#[derive(Default)]
struct Need {
    rights: BTreeSet<Right>,
    /// Whether a Deployment runs under it. If none does, it need not exist.
    is_in_use: bool,
}

pub async fn check(hub: &Connection, installation: &Installation) -> Vec<Finding> {
    if installation.only_replaces() {
        return vec![Finding::skipped("Roadstead runs in place of another program, under that one's account")];
    }
    let needs = needs(installation);
    let findings = join_all(needs.iter().map(|(account, need)| check_account(hub, account, need, installation))).await;
    let mut findings: Vec<_> = findings.into_iter().flatten().collect();
    findings.dedup();
    if findings.is_empty() {
        findings.push(Finding::skipped(format!("There is no account `{}/{ACCOUNT}`", installation.namespace)));
    }
    findings
}

async fn check_account(hub: &Connection, account: &ObjectKey, need: &Need, found: &Installation) -> Option<Finding> {
    match get(hub, &Resource::SERVICE_ACCOUNTS, account).await {
        Err(error) => return Some(Finding::unable("read ServiceAccounts", &error)),
        Ok(None) if !need.is_in_use => return None,
        Ok(None) => return Some(Finding::error(format!("Account `{account}` does not exist"), grant(found))),
        Ok(Some(_)) => {}
    }
    let name = &account.name;
    Some(match lacking(hub, Some(account), &need.rights).await {
        Err(error) => Finding::unable("create SubjectAccessReviews", &error),
        Ok(lacking) if lacking.is_empty() => {
            Finding::ok(format!("Account `{name}` has the {} that it needs", counted(need.rights.len(), "right")))
        }
        Ok(lacking) => {
            Finding::error(format!("Account `{name}` lacks {}", counted(lacking.len(), "right")), grant(found))
                .with_details(describe(&lacking))
        }
    })
}

/// An account that Deployments use needs what they run. Any other is held to what its name stands for.
fn needs(installation: &Installation) -> BTreeMap<ObjectKey, Need> {
    let Installation { namespace, components, labs, observes, .. } = installation;
    let mut needs: BTreeMap<ObjectKey, Need> = BTreeMap::new();
    for process in installation.checked_processes().filter(|process| process.replaces.is_none()) {
        let account = ObjectKey::new(&process.deployment.key.namespace, &process.deployment.account);
        let need = needs.entry(account).or_default();
        need.rights.extend(each(&needed_by(process, installation)));
        need.is_in_use = true;
    }
    let standard = match observes {
        true => vec![(ACCOUNT, controller::observer_rights(namespace))],
        false => rbac::accounts(components, namespace, labs),
    };
    for (name, rights) in standard {
        needs
            .entry(ObjectKey::new(namespace, name))
            .or_insert_with(|| Need { rights: each(&rights), is_in_use: false });
    }
    needs
}

fn needed_by(process: &Process, installation: &Installation) -> Rights {
    let namespace = &process.namespace;
    if process.observes {
        return controller::observer_rights(namespace);
    }
    let controlled = installation.among(&process.controlled);
    let own = if controlled.is_empty() { Rights::new() } else { controller::rights(&controlled, namespace) };
    installation.among(&process.components).into_iter().fold(own, |rights, component| match component {
        Component::Labs => {
            process.labs_parts.iter().fold(rights, |rights, &part| rights.and(labs::rights(part, &installation.labs)))
        }
        Component::Bastion if process.has_jump_host => rights.and(roadstead_bastion::jump::rights(namespace)),
        Component::Console => rights.and(roadstead_console::rights(namespace)),
        Component::Queue | Component::Offload | Component::Schedules | Component::Bastion => rights,
    })
}

fn grant(installation: &Installation) -> Mend {
    if let Some(reapply) = installation.reapply() {
        return Mend::new("If this binary is newer than the release, upgrade that. Otherwise apply it again")
            .by(reapply);
    }
    let components = names(&installation.components).join(",");
    let mut words = vec!["rbac", "-n", installation.namespace.as_str()];
    if installation.observes {
        words.push("--observe");
    } else {
        words.extend(["--components", components.as_str()]);
    }
    if installation.has(Component::Labs) {
        words.extend(["--labs-namespace", installation.labs.labs_namespace.as_str()]);
        words.extend(installation.labs.labs_run_terraform.then_some("--labs-run-terraform"));
    }
    let apply = installation.tools.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"]);
    Mend::new("Apply the accounts and roles again").by(format!("{} | {apply}", command("roadstead", &words)))
}

/// Takes rules apart.
pub fn each(rights: &Rights) -> BTreeSet<Right> {
    let (everywhere, mut each) = (String::new(), BTreeSet::new());
    for (namespace, rules) in rights.namespaced.iter().chain([(&everywhere, &rights.cluster)]) {
        for rule in rules {
            let names = rule.resource_names.clone().unwrap_or_else(|| vec![String::new()]);
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    let right = |name: &String, verb: &String| Right {
                        namespace: namespace.clone(),
                        group: group.clone(),
                        resource: resource.clone(),
                        name: name.clone(),
                        verb: verb.clone(),
                    };
                    for name in &names {
                        each.extend(rule.verbs.iter().map(|verb| right(name, verb)));
                    }
                }
            }
        }
    }
    each
}

/// Those of `rights` that an account does not have, in order. Without `account`, it is the connection's own.
pub async fn lacking<'a>(
    cluster: &Connection,
    account: Option<&ObjectKey>,
    rights: &'a BTreeSet<Right>,
) -> Result<Vec<&'a Right>, ApiError> {
    let reviews = stream::iter(rights).map(|right| is_allowed(cluster, account, right)).buffered(AT_ONCE);
    let answers: Vec<bool> = reviews.try_collect().await?;
    Ok(rights.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed).map(|(right, _)| right).collect())
}

async fn is_allowed(cluster: &Connection, account: Option<&ObjectKey>, right: &Right) -> Result<bool, ApiError> {
    let Right { namespace, group, resource, name, verb } = right;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource.as_str(), ""));
    let mut spec = json!({"resourceAttributes": {
        "namespace": namespace, "group": group, "resource": resource, "subresource": subresource,
        "name": name, "verb": verb,
    }});
    if let Some(ObjectKey { namespace, name }) = account {
        let neighbours = format!("system:serviceaccounts:{namespace}");
        spec["user"] = json!(format!("system:serviceaccount:{namespace}:{name}"));
        spec["groups"] = json!([neighbours, "system:serviceaccounts", "system:authenticated"]);
    }
    let kind = if account.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
    let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
    Ok(cluster.post_json::<Value>(&path, review).await?["status"]["allowed"] == true)
}

/// A line for each kind, name and namespace, with its verbs. `rights` are in order.
pub fn describe(rights: &[&Right]) -> Vec<String> {
    let place = |Right { namespace, group, resource, name, .. }: &Right| {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource.as_str(), ""));
        let parts: [(&str, &str); 5] =
            [("", resource), (".", group), ("/", subresource), (" named ", name), (" in ", namespace)];
        parts.into_iter().filter(|(_, part)| !part.is_empty()).flat_map(|(lead, part)| [lead, part]).collect::<String>()
    };
    let lines = rights.chunk_by(|a, b| place(a) == place(b)).filter_map(|alike| {
        let verbs: Vec<_> = alike.iter().map(|right| right.verb.as_str()).collect();
        Some(format!("{} on {}", verbs.join(", "), place(alike.first()?)))
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::super::survey::Survey;
    use super::*;

    #[test]
    fn rules_are_taken_apart_and_named() {
        let rights = Rights::new()
            .allow_named(&Resource::LEASES, "one", &["get"])
            .within("ops")
            .allow_group("", &["nodes", "pods"], &["watch", "list"])
            .allow(&Resource::PODS, &["list"])
            .allow_subresource(&Resource::JOBS, "status", &["patch"]);
        let expected = [
            "list, watch on nodes",
            "list, watch on pods",
            "patch on jobs.batch/status",
            "get on leases.coordination.k8s.io named one in ops",
        ];
        assert_eq!(describe(&Vec::from_iter(&each(&rights))), expected);
    }

    #[test]
    fn the_charts_deployments_need_what_their_accounts_are_given() {
        let controllers = "--components=queue,bastion,labs --labs-parts=controllers --bastion-parts=controller";
        let deployments = [
            ("roadstead", controllers),
            ("roadstead-console", "--components=labs,console --labs-parts=api"),
            ("roadstead-labs-shell", "--components=labs --labs-parts=shell"),
            ("roadstead-jump-host", "--components=bastion --bastion-parts=jump-host"),
        ];
        let add = |survey: Survey, (name, flags): (&str, &str)| {
            survey.with_deployment("ops", name, &format!("roadstead run {flags}"))
        };
        let installation = deployments.into_iter().fold(Survey::empty(), add).installation();
        let needs = needs(&installation);
        for (name, given) in rbac::accounts(&installation.components, "ops", &installation.labs) {
            let need = &needs[&ObjectKey::new("ops", name)];
            assert_eq!((&need.rights, need.is_in_use), (&each(&given), name != "roadstead-labs-api"), "{name}");
        }
    }

    #[test]
    fn an_observer_is_not_told_to_grant_writes() {
        let installation = Survey::empty().with_deployment("ops", ACCOUNT, "roadstead run --observe").installation();
        let needs = Vec::from_iter(needs(&installation).into_values().map(|need| need.rights));
        assert_eq!(needs, [each(&controller::observer_rights("ops"))]);
        assert!(grant(&installation).commands[0].starts_with("roadstead rbac -n ops --observe | kubectl apply"));
    }
}
