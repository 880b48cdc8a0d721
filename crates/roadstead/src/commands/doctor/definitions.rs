//! Whether the hub's CustomResourceDefinitions hold all that this binary's do.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_api::{hobbyfarm, kueue, legacy};
use roadstead_runtime::{Connection, ObjectKey};
use serde_json::{Value, json};

use super::installation::{Installation, names};
use super::report::{Finding, Mend, Status, or_ok};
use super::rivals;
use super::survey::{Backing, Fields as _, Survey, backing, service_of};
use crate::commands::crds::obstacle;
use crate::component::Component;
use crate::render::counted;

/// The manual invites those who do not need these to delete them.
const OPTIONAL_GROUPS: [&str; 2] = [legacy::WORKLOAD_GROUP, legacy::QUOTA_GROUP];

/// What is the matter with one definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Missing,
    NotServed,
    Older,
    /// Another project's, and of no use to Roadstead as it is.
    Unusable,
    /// Ours, where Gardener serves the same kind.
    Shadowing,
    /// Another project's, which `--take-over` would refuse.
    Blocked,
    /// Another project's, which will do.
    Foreign,
    Current,
}

pub async fn check(hub: &Connection, survey: &Survey, installation: &Installation) -> Vec<Finding> {
    let installed = match &survey.definitions {
        Ok(installed) => installed,
        Err(unread) => return vec![unread.clone()],
    };
    let converters: BTreeSet<_> = installed.values().filter(|it| !is_ours(it)).filter_map(converter).collect();
    let backings = join_all(converters.iter().map(|service| backing(hub, service))).await;
    let dead = converters.iter().zip(backings).filter(|(_, it)| matches!(it, Ok(Backing::Absent | Backing::Ready(0))));
    judge(installed, &dead.map(|(service, _)| service.clone()).collect(), survey, installation)
}

/// `dead` holds the conversion webhooks that cannot answer.
fn judge(
    installed: &BTreeMap<String, Value>,
    dead: &BTreeSet<ObjectKey>,
    survey: &Survey,
    installation: &Installation,
) -> Vec<Finding> {
    let mut found: BTreeMap<State, (Vec<Component>, Vec<String>)> = BTreeMap::new();
    let (mut seen, has_kueue) = (BTreeSet::new(), rivals::has_kueue(survey));
    for &component in &installation.components {
        let is_replacing =
            installation.processes.iter().any(|it| it.replaces.is_some() && it.components == [component]);
        for wanted in (component.facts().crds)().iter().map(|it| json!(it)).filter(|it| seen.insert(it.key().name)) {
            let (name, group) = (wanted.key().name, wanted.text("/spec/group"));
            let is_gardeners = installation.is_beside_gardener && group.ends_with(".gardener.cloud");
            // An observer, or a stand-in for another program, makes do with the kinds that are there.
            let makes_do = installation.observes || is_replacing;
            // Kueue's definitions keep our label if they were applied over ours.
            let is_kueues = has_kueue && group == kueue::GROUP;
            let is_shared = || installed.values().any(|it| it["spec"]["group"] == group && !is_ours(it));
            let (state, cause) = match installed.get(&name) {
                None if makes_do || is_gardeners || is_kueues || is_shared() || OPTIONAL_GROUPS.contains(&group) => {
                    continue;
                }
                None => (State::Missing, None),
                Some(_) if is_gardeners && survey.is_garden => (State::Shadowing, None),
                Some(installed) if is_kueues || (makes_do && !is_ours(installed)) => (State::Foreign, None),
                Some(installed) => compare(&wanted, installed, dead),
            };
            let theirs = installed.get(&name).filter(|it| !is_gardeners && (is_kueues || !is_ours(it)));
            let blocked = theirs.and_then(|theirs| obstacle(&wanted, theirs));
            let blocked = blocked.map(|cause| (State::Blocked, Some(format!("is refused: {cause}"))));
            for (state, cause) in [(state, cause)].into_iter().chain(blocked) {
                let (components, details) = found.entry(state).or_default();
                components.extend((!components.contains(&component)).then_some(component));
                details.push(cause.map_or_else(|| name.clone(), |cause| format!("{name} {cause}")));
            }
        }
    }
    let findings = found.into_iter().map(|(state, (components, details))| {
        let finding = describe(state, &names(&components).join(","), &details, installation);
        if finding.status == Status::Ok { finding } else { finding.with_details(details) }
    });
    or_ok(findings.collect(), "None is installed, and none is needed")
}

fn describe(state: State, components: &str, details: &[String], installation: &Installation) -> Finding {
    let (count, tools) = (counted(details.len(), "definition"), &installation.tools);
    let (is, them) = if details.len() == 1 { ("is", "it") } else { ("are", "them") };
    let apply = |more: &[&str]| tools.roadstead(&[&["crds", "--apply", "--components", components][..], more].concat());
    let groups = details.iter().filter_map(|detail| Some(detail.split(' ').next()?.split_once('.')?.1));
    let groups = Vec::from_iter(groups.collect::<BTreeSet<_>>());
    match state {
        State::Missing => {
            Finding::error(format!("{count} {is} missing"), Mend::new(format!("Install {them}")).by(apply(&[])))
        }
        State::NotServed => Finding::error(
            format!("{count} {is} not established"),
            Mend::new(format!("Remove the cause that is given, and then install {them} again")).by(apply(&[])),
        ),
        State::Older => Finding::error(
            format!("{count} {is} older than this binary's, so the hub drops what Roadstead writes there"),
            Mend::new(format!("Upgrade {them}")).by(apply(&[])),
        ),
        State::Unusable => Finding::error(
            format!("{count} {is} another project's, and cannot be used"),
            Mend::new(format!("Once that project is stopped, take {them} over; the objects stay"))
                .by(apply(&["--take-over", &groups.join(",")])),
        ),
        State::Shadowing => {
            let words = ["delete", "crd"].into_iter().chain(details.iter().map(String::as_str));
            Finding::error(
                format!("{count} {is} installed for what Gardener's own API server serves"),
                Mend::new(format!("Check that no Bastion or Shoot is stored through {them}, and delete {them}"))
                    .by(tools.kubectl(&words.collect::<Vec<_>>())),
            )
        }
        State::Blocked => Finding::warning(
            format!("{count} of another project cannot be taken over yet"),
            Mend::new("Remove the cause that is given while that project still runs"),
        ),
        State::Foreign => Finding::ok(format!("{count} {is} left to other projects, in {}", groups.join(", "))),
        State::Current => Finding::ok(format!("{count} {is} established and up to date")),
    }
}

/// The cause follows the definition's name.
fn compare(wanted: &Value, installed: &Value, dead: &BTreeSet<ObjectKey>) -> (State, Option<String>) {
    let because = |state: State, cause: String| (state, Some(cause));
    if !installed.text("/metadata/deletionTimestamp").is_empty() {
        return because(State::NotServed, "is being deleted, and waits for its objects' finalizers".to_owned());
    }
    if installed.condition("Established")["status"] != "True" {
        let cause = match installed.condition("NamesAccepted") {
            names if names["status"] == "False" => format!("has names that clash: {}", names.text("/message")),
            _ => "has not been taken up by the API server yet".to_owned(),
        };
        return because(State::NotServed, cause);
    }
    if is_ours(installed) {
        return match lacks(wanted, installed).as_slice() {
            [] => (State::Current, None),
            [only] => because(State::Older, format!("lacks {only}")),
            [first, rest @ ..] => because(State::Older, format!("lacks {first}, and {} more", rest.len())),
        };
    }
    let versions = wanted.items("/spec/versions");
    if let Some(service) = converter(installed).filter(|service| dead.contains(service)) {
        because(State::Unusable, format!("is converted by Service `{service}`, which has no ready pod"))
    } else if versions.iter().all(|version| served(installed, version).is_none()) {
        let names: Vec<_> = versions.iter().map(|version| version.text("/name")).collect();
        because(State::Unusable, format!("is not served at {}", names.join(" or ")))
    } else if [hobbyfarm::GROUP, roadstead_api::roadstead::GROUP].contains(&wanted.text("/spec/group")) {
        // Labs does not start on HobbyFarm's, and ours are not upgraded once they have lost their label.
        (State::Unusable, None)
    } else {
        (State::Foreign, None)
    }
}

fn is_ours(definition: &Value) -> bool {
    definition["metadata"]["labels"][PART_OF_LABEL] == PART_OF_VALUE
}

fn converter(definition: &Value) -> Option<ObjectKey> {
    service_of(&definition["spec"]["conversion"]["webhook"]["clientConfig"])
}

fn served<'a>(definition: &'a Value, version: &Value) -> Option<&'a Value> {
    definition.items("/spec/versions").iter().find(|it| it["name"] == version["name"] && it["served"] == true)
}

/// What `wanted` has and `installed` does not. The other way round is no matter: a newer definition serves as well.
fn lacks(wanted: &Value, installed: &Value) -> Vec<String> {
    let mut lacking = Vec::new();
    for version in wanted.items("/spec/versions") {
        let Some(found) = served(installed, version) else {
            lacking.push(format!("the version {}", version.text("/name")));
            continue;
        };
        if version["subresources"]["status"].is_object() && !found["subresources"]["status"].is_object() {
            lacking.push("the status subresource".to_owned());
        }
        lacking_fields(&version["schema"]["openAPIV3Schema"], &found["schema"]["openAPIV3Schema"], "", &mut lacking);
    }
    lacking
}

fn lacking_fields(wanted: &Value, installed: &Value, path: &str, lacking: &mut Vec<String>) {
    let allowed = installed.items("/enum");
    let refused = wanted.items("/enum").iter().filter(|value| !allowed.is_empty() && !allowed.contains(value));
    lacking.extend(refused.map(|value| format!("the value {value} of `{path}`")));

    let fields = wanted["properties"].as_object().into_iter().flatten();
    let fields = fields.map(|(name, wanted)| (format!("{path}.{name}"), wanted, &installed["properties"][name]));
    let elements = ["items", "additionalProperties"].map(|key| (format!("{path}[]"), &wanted[key], &installed[key]));
    let keeps_anything = installed["x-kubernetes-preserve-unknown-fields"] == true;
    for (path, wanted, installed) in fields.chain(elements).filter(|(_, wanted, _)| wanted.is_object()) {
        let path = path.trim_start_matches('.');
        if installed.is_object() {
            lacking_fields(wanted, installed, path, lacking);
        } else if !keeps_anything {
            lacking.push(format!("the field `{path}`"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::report::assert_finds;
    use super::*;

    const MEMBERS: &str = "memberclusters.roadstead.dev";
    const QUEUES: &str = "clusterqueues.kueue.x-k8s.io";
    const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";

    /// Every definition is installed, and then `patch` is merged into a part of one. A null `patch` deletes the part.
    fn findings(flags: &str, name: &str, pointer: &str, patch: &Value) -> Vec<Finding> {
        let mut installed = BTreeMap::new();
        for definition in Component::chosen(&[]).into_iter().flat_map(|it| (it.facts().crds)()) {
            let mut definition = json!(definition);
            definition["status"] = json!({"conditions": [{"type": "Established", "status": "True"}]});
            installed.insert(definition.key().name, definition);
        }
        json_patch::merge(installed.get_mut(name).unwrap().pointer_mut(pointer).unwrap(), patch);
        installed.retain(|_, definition| !definition.is_null());
        let survey = Survey::empty().with_deployment("ops", "roadstead", &format!("roadstead {flags}"));
        judge(&installed, &[ObjectKey::new("kueue-system", "dead")].into(), &survey, &survey.installation())
    }

    #[test]
    fn only_what_roadstead_would_miss_is_an_error() {
        let foreign = json!({"metadata": {"labels": null}});
        let foreign_with = |spec: Value| json!({"metadata": {"labels": null}, "spec": spec});
        let service = |name: &str| json!({"service": {"namespace": "kueue-system", "name": name}});
        let converted = |name| foreign_with(json!({"conversion": {"webhook": {"clientConfig": service(name)}}}));
        let clash = json!([{"type": "NamesAccepted", "status": "False", "message": "cq is in use"}]);
        let strategy = format!("{SPEC}/properties/queueingStrategy");
        let (error, left) = (|words| Some((Status::Error, words)), Some((Status::Ok, "left to other projects")));
        let cases = [
            (MEMBERS, "", json!({}), None),
            (MEMBERS, "", Value::Null, error("roadstead crds --apply --components queue\n")),
            ("appwrappers.mcad.ibm.com", "", Value::Null, None),
            (MEMBERS, SPEC, json!({"properties": {"newer": {"type": "string"}}}), None),
            (MEMBERS, SPEC, json!({"properties": {"elastic": null}}), error("lacks the field `spec.elastic`")),
            (MEMBERS, SPEC, json!({"properties": null, "x-kubernetes-preserve-unknown-fields": true}), None),
            (MEMBERS, "/spec/versions/0", json!({"served": false}), error("lacks the version v1alpha1")),
            (MEMBERS, "/spec/versions/0", json!({"subresources": null}), error("the status subresource")),
            (QUEUES, strategy.as_str(), json!({"enum": ["StrictFIFO"]}), error("the value \"BestEffortFIFO\"")),
            (QUEUES, "/status", json!({"conditions": clash}), error("cq is in use")),
            (QUEUES, "/metadata", json!({"deletionTimestamp": "2027-01-01T00:00:00Z"}), error("being deleted")),
            (QUEUES, "", foreign.clone(), left),
            (QUEUES, "", converted("alive"), left),
            (QUEUES, "", converted("dead"), error("`kueue-system/dead`, which has no ready pod")),
            (QUEUES, "", foreign_with(json!({"versions": []})), error("is not served at v1beta2")),
            ("users.hobbyfarm.io", "", foreign, error("--components labs --take-over hobbyfarm.io")),
        ];
        for (name, pointer, patch, problem) in cases {
            let expected = Vec::from_iter(problem.into_iter().chain([(Status::Ok, "up to date")]));
            let found = findings("run --components=queue,labs", name, pointer, &patch);
            assert_finds(&format!("{name} {patch}"), &found, &expected);
        }
    }

    #[test]
    fn what_would_stop_a_take_over_is_told_beforehand() {
        let stored = json!({"metadata": {"labels": null}, "status": {"storedVersions": ["v1beta1", "v1beta2"]}});
        let expected =
            [(Status::Warning, "stored as v1beta1"), (Status::Ok, "left to other"), (Status::Ok, "up to date")];
        for flags in ["run --components=queue", "run --components=queue --observe"] {
            assert_finds(flags, &findings(flags, QUEUES, "", &stored), &expected);
        }
    }

    #[test]
    fn some_ways_to_run_need_less() {
        for (flags, name) in [
            ("run --observe", MEMBERS),
            ("compat mcad", MEMBERS),
            ("run --components=bastion --bastion-mode=extension", "shoots.core.gardener.cloud"),
        ] {
            assert_finds(flags, &findings(flags, name, "", &Value::Null), &[(Status::Ok, "up to date")]);
        }
    }
}
