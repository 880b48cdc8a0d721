//! Whether there is a queue for jobs to be admitted through.

use std::convert::identity;

use roadstead_api::kueue::{ClusterQueue, LocalQueue};
use roadstead_api::names::ACTIVE_CONDITION;
use roadstead_runtime::{Connection, Resource, Scope};
use serde_json::Value;

use super::installation::Installation;
use super::report::{Finding, Mend, or_ok};
use super::survey::{Fields as _, Survey, list};
use crate::component::Component;
use crate::render::counted;

pub async fn check(hub: &Connection, survey: &Survey, installation: &Installation) -> Vec<Finding> {
    // In place of MCAD, and beside it, wrappers need no queue.
    let needs_none = installation.only_replaces() || installation.observes;
    // That the kind itself is missing is for the check of definitions to say.
    let kind = Resource::of::<ClusterQueue>().to_string();
    let is_undefined = survey.definitions.as_ref().is_ok_and(|installed| !installed.contains_key(&kind));
    if needs_none || is_undefined || !installation.has(Component::Queue) {
        return Vec::new();
    }
    let all = |resource: Resource| list(hub, Scope::all(resource), identity::<Value>);
    match tokio::try_join!(all(Resource::of::<ClusterQueue>()), all(Resource::of::<LocalQueue>())) {
        Ok((cluster, local)) => judge(&cluster, &local, installation),
        Err(unread) => vec![unread],
    }
}

fn judge(cluster: &[Value], local: &[Value], installation: &Installation) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some((kind, _)) = [("ClusterQueue", cluster), ("LocalQueue", local)].iter().find(|(_, all)| all.is_empty()) {
        let add = installation.tools.roadstead(&["group", "add", "NAME", "--cpu", "8", "--memory", "32Gi"]);
        let mend = Mend::new("Give a group of people a namespace, a queue and quota").by(add);
        findings.push(Finding::warning(format!("There is no {kind}, so no Job can be admitted"), mend));
    }
    let is_inactive = |queue: &&Value| queue.condition(ACTIVE_CONDITION)["status"] == "False";
    let line = |kind: &str, queue: &Value| {
        format!("{kind} `{}`: {}", queue.key(), queue.condition(ACTIVE_CONDITION).text("/message"))
    };
    let stopped: Vec<_> = cluster.iter().filter(is_inactive).collect();
    let has_own_cause =
        |queue: &&Value| stopped.iter().all(|it| it["metadata"]["name"] != queue["spec"]["clusterQueue"]);
    let lines = stopped.iter().map(|queue| line("ClusterQueue", queue));
    let lines = lines.chain(local.iter().filter(is_inactive).filter(has_own_cause).map(|it| line("LocalQueue", it)));
    let mend = Mend::new("Create what each one lacks, or lift its `stopPolicy`");
    findings.extend(Finding::warning("These queues admit nothing", mend).listing(lines.collect()));
    let (cluster, local) = (counted(cluster.len(), "ClusterQueue"), counted(local.len(), "LocalQueue"));
    or_ok(findings, format!("{cluster} and {local}, none of them inactive"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::{Status, assert_finds};
    use super::*;

    #[test]
    fn an_inactive_queue_is_named_once_with_its_cause() {
        let queue = |status: &str| {
            let conditions = json!([{"type": "Active", "status": status, "message": "why"}]);
            json!({"metadata": {"name": "q"}, "spec": {"clusterQueue": "q"}, "status": {"conditions": conditions}})
        };
        let cases = [
            (vec![], vec![], (Status::Warning, "no ClusterQueue"), 0),
            (vec![queue("True")], vec![], (Status::Warning, "no LocalQueue"), 0),
            (vec![queue("True")], vec![queue("True")], (Status::Ok, "1 ClusterQueue and 1 LocalQueue"), 0),
            (vec![queue("False")], vec![queue("False")], (Status::Warning, "ClusterQueue `q`: why"), 1),
            (vec![queue("True")], vec![queue("False")], (Status::Warning, "LocalQueue `q`: why"), 1),
        ];
        for (cluster, local, expected, details) in cases {
            let findings = judge(&cluster, &local, &Survey::empty().installation());
            assert_finds(expected.1, &findings, &[expected]);
            assert_eq!(findings[0].details.len(), details, "{}", expected.1);
        }
    }
}
