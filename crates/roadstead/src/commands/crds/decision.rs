//! What to do about one definition, given the one that is installed. Pure.

use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_api::{CustomResourceDefinition, kueue};
use semver::Version;
use serde_json::{Value, json};

use super::{VERSION_ANNOTATION, name};

const HELM_RELEASE_ANNOTATION: &str = "meta.helm.sh/release-name";

/// Whose an API group is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// Nobody else's.
    Open,
    /// Another project installed some of its definitions, and may need room for the rest.
    Shared,
    /// Another project's, whose definitions we were asked to replace.
    TakenOver,
    /// That of a project which runs here, as the sentence says.
    Rival(&'static str),
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    /// Apply this.
    Apply(Value),
    /// Send this merge patch, which unlike an apply also removes what another manager set.
    TakeOver { patch: Value, warnings: Vec<String> },
    /// Leave it as it is, for this reason.
    Leave(String),
    /// Change nothing at all, for this reason.
    Refuse(String),
}

pub(super) fn decide(wanted: &CustomResourceDefinition, installed: Option<&Value>, claim: Claim) -> Decision {
    let installed = match (installed, claim) {
        (_, Claim::Rival(cause)) => return Decision::Leave(cause.to_owned()),
        (None, Claim::Shared) => return Decision::Leave("another project installed others of its group".to_owned()),
        (None, _) => return Decision::Apply(json!(wanted)),
        (Some(installed), _) => installed,
    };
    if !is_ours(installed) && claim != Claim::TakenOver {
        return Decision::Leave(format!(
            "another project installed it; `--take-over {}` replaces it",
            wanted.spec.group
        ));
    }
    if let (true, Some(theirs), Some(ours)) = (is_ours(installed), release(installed), release(&json!(wanted)))
        && theirs.cmp_precedence(&ours).is_gt()
    {
        return Decision::Leave(format!("it is from Roadstead {theirs}, which is later than this one"));
    }
    let is_upgrade = is_ours(installed) && !(claim == Claim::TakenOver && is_converted_by_another(installed));
    let wanted = if is_upgrade { keeping_conversion(wanted, installed) } else { json!(wanted) };
    match obstacle(&wanted, installed) {
        Some(cause) => Decision::Refuse(cause),
        None if is_upgrade => Decision::Apply(wanted),
        None => {
            let mut patch = json!({"metadata": wanted["metadata"], "spec": wanted["spec"]});
            // Our versions of one kind differ in nothing that needs converting.
            patch["spec"]["conversion"] = json!({"strategy": "None", "webhook": null});
            patch["spec"]["preserveUnknownFields"] = false.into();
            Decision::TakeOver { patch, warnings: warnings(&wanted, installed) }
        }
    }
}

pub(super) fn is_ours(installed: &Value) -> bool {
    installed["metadata"]["labels"][PART_OF_LABEL] == PART_OF_VALUE
}

/// A Kueue that was applied over our definitions has left our label on them, and put its own Service there.
fn is_converted_by_another(installed: &Value) -> bool {
    let service = &installed["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
    service["name"].as_str().is_some_and(|name| !name.starts_with("roadstead"))
}

pub(super) fn release(definition: &Value) -> Option<Version> {
    definition["metadata"]["annotations"][VERSION_ANNOTATION].as_str()?.parse().ok()
}

/// `wanted`, with the v1beta1 that a running Roadstead has added to one of Kueue's kinds.
fn keeping_conversion(wanted: &CustomResourceDefinition, installed: &Value) -> Value {
    let mut definition = json!(wanted);
    if wanted.spec.group == kueue::GROUP
        && version(installed, "v1beta1").is_some()
        && let Ok(webhook) = serde_json::from_value(installed["spec"]["conversion"]["webhook"]["clientConfig"].clone())
        && let Some(served) = kueue::crds_with_conversion(&webhook).iter().find(|it| name(it) == name(wanted))
    {
        definition["spec"] = json!(served.spec);
    }
    definition
}

/// Why the objects that are stored could not be read under `wanted`.
pub fn obstacle(wanted: &Value, installed: &Value) -> Option<String> {
    if installed["metadata"]["deletionTimestamp"].is_string() {
        return Some("it is being deleted; wait until it is gone".to_owned());
    }
    for field in ["/spec/scope", "/spec/names/kind"] {
        let (theirs, ours) = (installed.pointer(field)?, wanted.pointer(field)?);
        if theirs != ours {
            return Some(format!("it has {theirs} for {ours}, which cannot change; export its objects and delete it"));
        }
    }
    let mut stored = installed["status"]["storedVersions"].as_array()?.iter().filter_map(Value::as_str);
    let lost = stored.find(|stored| version(wanted, stored).is_none())?;
    let storage = versions(wanted).find(|version| version["storage"] == true)?["name"].as_str()?;
    let converts = installed["spec"]["conversion"]["strategy"] == "Webhook";
    let reader = if converts { "only its conversion webhook can read" } else { "Roadstead does not define" };
    Some(format!(
        "objects may be stored as {lost}, which {reader}; store them again as {storage}, and take {lost} out of \
         `status.storedVersions`"
    ))
}

/// What a take-over costs.
fn warnings(wanted: &Value, installed: &Value) -> Vec<String> {
    const SPEC: &str = "/schema/openAPIV3Schema/properties/spec";
    let mut warnings = Vec::new();
    for theirs in versions(installed).filter(|version| version["served"] == true) {
        let name = theirs["name"].as_str().unwrap_or_default();
        let Some(ours) = version(wanted, name) else {
            if wanted["spec"]["group"] != kueue::GROUP || name != "v1beta1" {
                warnings.push(format!("{name} is no longer served"));
            }
            continue;
        };
        let lost = theirs.pointer(SPEC).zip(ours.pointer(SPEC)).map(|(theirs, ours)| lost_fields("spec", theirs, ours));
        if let Some(lost) = lost.filter(|lost| !lost.is_empty()) {
            warnings.push(format!("{name} no longer has `{}`", lost.join("`, `")));
        }
    }
    if let Some(release) = installed["metadata"]["annotations"][HELM_RELEASE_ANNOTATION].as_str() {
        warnings.push(format!("uninstalling the Helm release `{release}` would delete it, with all of its objects"));
    }
    warnings
}

/// The fields of the schema `theirs` that the API server would drop under `ours`.
fn lost_fields(path: &str, theirs: &Value, ours: &Value) -> Vec<String> {
    if ours["x-kubernetes-preserve-unknown-fields"] == true || !ours["additionalProperties"].is_null() {
        return Vec::new();
    }
    if theirs["items"].is_object() {
        return lost_fields(&format!("{path}[]"), &theirs["items"], &ours["items"]);
    }
    let fields = theirs["properties"].as_object().into_iter().flatten();
    fields
        .flat_map(|(name, theirs)| match ours["properties"].get(name) {
            Some(ours) => lost_fields(&format!("{path}.{name}"), theirs, ours),
            None => vec![format!("{path}.{name}")],
        })
        .collect()
}

fn versions(definition: &Value) -> impl Iterator<Item = &Value> {
    definition["spec"]["versions"].as_array().into_iter().flatten()
}

fn version<'a>(definition: &'a Value, name: &str) -> Option<&'a Value> {
    versions(definition).find(|version| version["name"] == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// LocalQueues, as release 1.2.0-rc.9 has them.
    fn wanted() -> CustomResourceDefinition {
        let mut wanted = kueue::crds().into_iter().find(|it| it.spec.names.kind == "LocalQueue").unwrap();
        wanted.metadata.annotations = Some([(VERSION_ANNOTATION.to_owned(), "1.2.0-rc.9".to_owned())].into());
        wanted
    }

    fn installed(changes: &[&Value]) -> Value {
        let mut installed = json!(wanted());
        installed["status"] = json!({"storedVersions": ["v1beta2"]});
        changes.iter().for_each(|change| json_patch::merge(&mut installed, change));
        installed
    }

    #[test]
    fn only_what_is_ours_or_given_up_is_written() {
        let from = |release: &str| json!({"metadata": {"annotations": {VERSION_ANNOTATION: release}}});
        let foreign = json!({"metadata": {"labels": null}});
        let old = json!({"status": {"storedVersions": ["v1beta1", "v1beta2"]}});
        let converted = json!({"spec": {"conversion": {"strategy": "Webhook"}}});
        let (scoped, deleted) =
            (json!({"spec": {"scope": "Cluster"}}), json!({"metadata": {"deletionTimestamp": "t"}}));
        let led_to =
            |name: &str| json!({"spec": {"conversion": {"webhook": {"clientConfig": {"service": {"name": name}}}}}});
        let is = |changes: &[&Value]| Some(installed(changes));
        let cases = [
            ("absent", None, Claim::Open, "apply"),
            ("absent beside another project's", None, Claim::Shared, "leave: another project installed others"),
            ("absent in a take-over", None, Claim::TakenOver, "apply"),
            ("absent, but a rival's", None, Claim::Rival("Kueue"), "leave: Kueue"),
            ("labelled, but a rival's", is(&[]), Claim::Rival("Kueue"), "leave: Kueue"),
            ("ours beside another project's", is(&[]), Claim::Shared, "apply"),
            ("earlier", is(&[&from("1.1.9")]), Claim::Open, "apply"),
            ("of no known release", is(&[&from("")]), Claim::Open, "apply"),
            ("a later candidate", is(&[&from("1.2.0-rc.10")]), Claim::Open, "leave: it is from Roadstead 1.2.0-rc.10"),
            ("later, even in a take-over", is(&[&from("1.10.0")]), Claim::TakenOver, "leave: it is from"),
            ("another project's", is(&[&foreign]), Claim::Shared, "leave: another project installed it"),
            ("taken over", is(&[&foreign, &converted]), Claim::TakenOver, "take over"),
            (
                "labelled, but converted by Kueue",
                is(&[&led_to("kueue-webhook-service")]),
                Claim::TakenOver,
                "take over",
            ),
            ("taken over before", is(&[&led_to("roadstead")]), Claim::TakenOver, "apply"),
            ("stored otherwise", is(&[&foreign, &old]), Claim::TakenOver, "v1beta1, which Roadstead does not define"),
            (
                "stored for a webhook",
                is(&[&foreign, &old, &converted]),
                Claim::TakenOver,
                "only its conversion webhook",
            ),
            ("of another scope", is(&[&foreign, &scoped]), Claim::TakenOver, "refuse: it has \"Cluster\""),
            ("being deleted", is(&[&deleted]), Claim::Open, "refuse: it is being deleted"),
        ];
        for (case, installed, claim, expected) in cases {
            let decided = match decide(&wanted(), installed.as_ref(), claim) {
                Decision::Apply(_) => "apply".to_owned(),
                Decision::TakeOver { .. } => "take over".to_owned(),
                Decision::Leave(cause) => format!("leave: {cause}"),
                Decision::Refuse(cause) => format!("refuse: {cause}"),
            };
            assert!(decided.contains(expected), "{case}: {decided}");
        }
    }

    #[test]
    fn an_upgrade_keeps_v1beta1_and_its_webhook() {
        let webhook = json!({"url": "https://example.com/convert", "caBundle": "YQ=="});
        let served = roadstead_queue::webhook::conversion_patch(&installed(&[]), Some(&webhook), "own").unwrap();
        let served = installed(&[&served]);
        let Decision::Apply(applied) = decide(&wanted(), Some(&served), Claim::Open) else { panic!("not applied") };
        assert_eq!((&applied["spec"], &applied["metadata"]), (&served["spec"], &served["metadata"]));
        assert_eq!(decide(&wanted(), Some(&installed(&[])), Claim::Open), Decision::Apply(json!(wanted())));
    }

    #[test]
    fn a_take_over_says_what_it_costs() {
        let mut theirs =
            installed(&[&json!({"metadata": {"labels": null, "annotations": {HELM_RELEASE_ANNOTATION: "k"}}})]);
        let versions = theirs["spec"]["versions"].as_array_mut().unwrap();
        let fields = versions[0].pointer_mut("/schema/openAPIV3Schema/properties/spec/properties").unwrap();
        fields["fairSharing"]["properties"]["extra"] = json!({"type": "string"});
        versions.extend(["v1alpha1", "v1beta1"].map(|name| json!({"name": name, "served": true})));
        let Decision::TakeOver { warnings, .. } = decide(&wanted(), Some(&theirs), Claim::TakenOver) else {
            panic!("not taken over")
        };
        let expected = [
            "v1beta2 no longer has `spec.fairSharing.extra`",
            "v1alpha1 is no longer served",
            "uninstalling the Helm release `k` would delete it, with all of its objects",
        ];
        assert_eq!(warnings, expected);
    }
}
