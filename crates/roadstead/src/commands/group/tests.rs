use clap::Parser;
use serde_json::json;

use super::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    group: Group,
}

/// Runs the command on a hub that has `found`, and returns the kinds that it wrote.
fn add(found: &mut Found, flags: &str) -> anyhow::Result<String> {
    let group = Flags::try_parse_from(["add", "vision"].into_iter().chain(flags.split_whitespace()))?.group;
    let mut written = Vec::new();
    for Wanted { resource, before, object, .. } in group.objects(found)? {
        written.extend((before.as_ref() != Some(&object)).then(|| resource.kind.to_string()));
        *match &*resource.kind {
            "Namespace" => &mut found.namespace,
            "RoleBinding" => &mut found.binding,
            "ResourceFlavor" => &mut found.flavor,
            "ClusterQueue" => &mut found.cluster_queue,
            _ => &mut found.local_queue,
        } = Some(object);
    }
    Ok(written.join(" "))
}

/// As `flavor: resource=amount`, with `|` between resource groups.
fn quota_of(found: &Found) -> String {
    let each = |list: &Value, separator: &str, describe: &dyn Fn(&Value) -> String| {
        list.as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(separator)
    };
    let quota = |it: &Value| format!("{}={}", it["name"], it["nominalQuota"]);
    let flavor = |it: &Value| format!("{}: {}", it["name"], each(&it["resources"], " ", &quota));
    let groups = &found.cluster_queue.as_ref().unwrap()["spec"]["resourceGroups"];
    each(groups, " | ", &|group| each(&group["flavors"], ", ", &flavor)).replace('"', "")
}

#[test]
fn running_it_again_changes_only_what_is_named() {
    let (mut found, first) = (Found::default(), "--user ada --cpu 8 --memory 32Gi --cohort lab --require-queue");
    assert_eq!(add(&mut found, first).unwrap(), "Namespace RoleBinding ResourceFlavor ClusterQueue LocalQueue");
    for (flags, written) in
        [(first, ""), ("", ""), ("--user bo --user ada", "RoleBinding"), ("--cpu 16", "ClusterQueue")]
    {
        assert_eq!(add(&mut found, flags).unwrap(), written, "{flags}");
    }
    let subjects = found.binding.as_ref().unwrap()["subjects"].as_array().unwrap();
    assert_eq!(Vec::from_iter(subjects.iter().map(|it| it["name"].as_str().unwrap())), ["ada", "bo"]);
    assert_eq!(quota_of(&found), "default: cpu=16 memory=32Gi");
}

#[test]
fn a_quota_goes_to_the_right_flavor_or_is_refused() {
    let mut found = Found::default();
    let gpus = "a100: nvidia.com/gpu=4, h100: nvidia.com/gpu=2";
    for (flags, expected) in [
        ("--cpu 8 --memory 1Gi --flavor old", Ok("old: cpu=8 memory=1Gi".to_owned())),
        ("--cpu 9", Ok("old: cpu=9 memory=1Gi".to_owned())),
        ("--gpu 4 --flavor a100", Ok("old: cpu=9 memory=1Gi | a100: nvidia.com/gpu=4".to_owned())),
        ("--gpu 2 --flavor h100", Ok(format!("old: cpu=9 memory=1Gi | {gpus}"))),
        ("--cpu 2 --flavor new", Err("its memory from the same flavor, and `new` would have none")),
        ("--cpu 2 --memory 2Gi --flavor new", Ok(format!("old: cpu=9 memory=1Gi, new: cpu=2 memory=2Gi | {gpus}"))),
        ("--gpu 1", Err("could be of `a100` or `h100`")),
        ("--cpu 1 --flavor a100", Err("different resource groups")),
        ("--flavor a100", Err("what a quota is of")),
    ] {
        match (add(&mut found, flags), expected) {
            (Ok(_), Ok(expected)) => assert_eq!(quota_of(&found), expected),
            (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
            (outcome, _) => panic!("{flags}: {outcome:?}"),
        }
    }
    assert!(found.flavor.is_none());
}

#[test]
fn what_was_there_before_is_not_taken_over_blindly() {
    let theirs = || Some(json!({"metadata": {"name": "vision"}, "spec": {}}));
    let mut found = Found { namespace: theirs(), cluster_queue: theirs(), ..Found::default() };
    for flags in ["", "--cpu 8 --memory 1Gi"] {
        assert!(add(&mut found, flags).unwrap_err().to_string().contains("may serve others"));
    }
    assert_eq!(add(&mut found, "--cluster-queue vision").unwrap(), "Namespace RoleBinding LocalQueue");
    assert_eq!(found.namespace.as_ref().unwrap()["metadata"]["labels"], json!({"roadstead.dev/group": "vision"}));
    assert_eq!(add(&mut found, "--user ada").unwrap(), "RoleBinding");
    assert!(
        add(&mut found, "--cluster-queue other").unwrap_err().to_string().contains("leads to ClusterQueue `vision`")
    );
}

#[test]
fn a_cap_that_would_stop_the_queue_is_refused() {
    let mut found = Found::default();
    add(&mut found, "--cpu 8 --memory 1Gi --gpu 2 --user-caps nvidia.com/gpu=1,jobs=2").unwrap();
    let error = add(&mut found, "--user-caps gpu=1").unwrap_err().to_string();
    assert!(error.contains("no quota for `gpu`") && error.contains("nvidia.com/gpu"), "{error}");
}

#[test]
fn bad_names_are_refused() {
    for name in ["", "Vision", "a.b", "-a", "kube-system", "roadstead-system", &"a".repeat(64)] {
        assert!(group_name(name).is_err(), "{name}");
    }
    for flags in ["--cpu 8", "--cpu 8 --memory 32", "--serviceaccount ci", "--cluster-queue q --gpu 1", "--user-caps x"]
    {
        assert!(add(&mut Found::default(), flags).is_err(), "{flags}");
    }
}
