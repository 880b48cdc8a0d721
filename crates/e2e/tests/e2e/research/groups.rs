//! A group is set up by one command, and members make room for it when its work arrives.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scenario, Scene, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

use super::data::offloaded;

pub fn simulated() -> Vec<Scenario> {
    scenarios![
        group_add_gives_people_all_they_need_in_one_namespace,
        group_add_prints_what_it_would_make,
        group_add_loses_nobody_when_several_run_at_once,
    ]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![group_namespaces_are_made_only_in_members_that_opt_in]
}

pub fn real() -> Vec<Scenario> {
    scenarios![]
}

async fn group_add_gives_people_all_they_need_in_one_namespace(scene: &Scene) -> Result<()> {
    let (hub, group) = (scene.hub(), scene.name("group"));
    scene.nodes(hub, 1, "4").await?;
    let refusal = hub.roadstead_error(&["group", "add", &group, "--cpu=1", "--memory=1Gi", "--flavor=a1000"]).await?;
    ensure!(refusal.contains("no ResourceFlavor `a1000`"), "{refusal}");
    ensure!(hub.find(&namespace(&group)).await?.is_none(), "half of the group was made");

    scene.submit(manifest::object("v1", "ServiceAccount", "ada")).await?;
    add(hub, &group, &format!("--cpu 1 --memory 1Gi --serviceaccount {}:ada", scene.namespace)).await?;
    let ada = scene.testbed.as_account(&scene.namespace, "ada").await?;
    eventually("the binding is in force", async || ada.list(&Resource::JOBS, &group, "").await).await?;
    let ask = async |words: &str| {
        let output = ada.try_roadstead(&words.split(' ').chain(["-n", &group]).collect::<Vec<_>>()).await?;
        ensure!(output.code == Some(0) && output.stderr.is_empty(), "`{words}`: {output:?}");
        Ok(output.stdout)
    };
    until_active(hub, &group).await?;
    let job = ada.create(scene.plain_job("train").in_namespace(&group).cpu("2")).await?;
    scene.waiting(&job, "NeverFitsQuota").await?;
    let why = ask("why train").await?;
    ensure!(why.contains("never has more than 1"), "{why}");

    let again = add(hub, &group, "--cpu 2 --user bo").await?;
    ensure!(
        changes(&again) == ["rolebinding/roadstead-group updated", &format!("clusterqueue/{group} updated")],
        "{again}"
    );
    scene.running(&job, 1).await?;
    ensure!(ask("jobs").await?.contains("train"), "`jobs` does not list it");
    eventually("`usage` shows the group", async || {
        let usage = ask("usage --by group -o csv").await?;
        ensure!(usage.contains(&group), "{usage}");
        Ok(())
    })
    .await?;

    let asked = [
        ("create", "batch", "jobs", &*group, true),
        ("get", "", "pods/log", &group, true),
        ("create", "roadstead.dev", "sweeps", &group, true),
        ("create", "jobset.x-k8s.io", "jobsets", &group, true),
        ("create", "", "persistentvolumeclaims", &group, true),
        ("list", "batch", "jobs", &scene.namespace, false),
        ("patch", "kueue.x-k8s.io", "clusterqueues", "", false),
        ("create", "kueue.x-k8s.io", "localqueues", &group, false),
        ("create", "rbac.authorization.k8s.io", "rolebindings", &group, false),
        ("patch", "", "namespaces", &group, false),
    ];
    for (verb, api_group, resource, namespace, expected) in asked {
        ensure!(
            may(&ada, verb, api_group, resource, namespace).await? == expected,
            "{verb} {resource} is not {expected}"
        );
    }
    Ok(())
}

async fn group_add_prints_what_it_would_make(scene: &Scene) -> Result<()> {
    let (hub, group) = (scene.hub(), scene.name("group"));
    let flags = "--cpu 1.5 --memory 1Gi --gpu 2 --user ada --group lab --cohort lab --user-caps jobs=2 --require-queue";
    let printed = Object::from_yaml(&add(hub, &group, &format!("{flags} --dry-run")).await?)?;
    ensure!(hub.find(&namespace(&group)).await?.is_none(), "a dry run wrote");
    hub.apply(printed).await?;
    until_active(hub, &group).await?;
    let again = add(hub, &group, flags).await?;
    ensure!(again.lines().count() == 5 && changes(&again).is_empty(), "{again}");
    Ok(())
}

async fn group_add_loses_nobody_when_several_run_at_once(scene: &Scene) -> Result<()> {
    let (hub, group, users) = (scene.hub(), &scene.name("group"), ["ada", "bo", "cy", "di"]);
    let join = async |user| add(hub, group, &format!("--cpu 1 --memory 1Gi --user {user}")).await;
    let printed = try_join_all(users.map(join)).await?.concat();
    ensure!(printed.lines().count() == 5 * users.len(), "{printed}");
    ensure!(printed.matches(&format!("clusterqueue/{group} created")).count() == 1, "{printed}");

    let binding = manifest::object("rbac.authorization.k8s.io/v1", "RoleBinding", "roadstead-group");
    let binding = hub.get(&binding.in_namespace(group)).await?;
    let subjects = binding["subjects"].as_array().into_iter().flatten();
    let mut bound = Vec::from_iter(subjects.filter_map(|subject| subject["name"].as_str()));
    bound.sort_unstable();
    assert_eq!(bound, users);
    Ok(())
}

async fn group_namespaces_are_made_only_in_members_that_opt_in(scene: &Scene) -> Result<()> {
    let (hub, member, testbed) = (scene.hub(), scene.member(1), &scene.testbed);
    let controller = super::run(testbed, &[]).await?;
    let opt = async |flag: &str| {
        let (name, kubeconfig) = (&member.name, testbed.sandbox.kubeconfig().to_string_lossy());
        let add =
            ["cluster", "add", name, "--member-context", name, "--kubeconfig", &kubeconfig, "-n", NAMESPACE, flag];
        hub.roadstead(&add).await
    };
    opt("--create-namespaces=false").await?;
    scene.nodes(member, 1, "4").await?;
    let [batch, serving, idle, plain] = ["batch", "serving", "idle", "plain"].map(|name| scene.name(name));
    for group in [&batch, &serving, &idle] {
        add(hub, group, "--cpu 4 --memory 1Gi --user ada").await?;
    }
    hub.create_namespace(&plain).await?;
    let account = |group: &str, name| manifest::object("v1", "ServiceAccount", name).in_namespace(group);
    let as_trainer = |manifest: Object| manifest.pod_spec(json!({"serviceAccountName": "trainer"}));
    for group in [&batch, &serving] {
        hub.create(account(group, "trainer").annotate("example.com/cloud-role", "admin")).await?;
    }
    hub.create(account(&batch, "unused")).await?;
    until_active(hub, &batch).await?;
    let job = as_trainer(scene.plain_job("train")).in_namespace(&batch).on_cluster(&member.name);
    let job = hub.create(job).await?;
    scene.waiting(&job, "NoUsableCluster").await?;

    opt("--create-namespaces").await?;
    // Another run that does not name the setting must not take the rights away.
    opt("--preference=0").await?;
    scene.running(&job, 1).await?;
    scene.in_phase(&offloaded(scene, &serving, as_trainer(scene.pod("web"))).await?, "Running").await?;
    let stranger = offloaded(scene, &plain, scene.pod("web")).await?;
    hub.until(&stranger, "waits", |pod| pod.says("this namespace does not exist there")).await?;

    for group in [&batch, &serving] {
        let made = member.get(&namespace(group)).await?;
        ensure!(made["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "baseline", "{}", made["metadata"]);
        let made = member.get(&account(group, "trainer")).await?;
        ensure!(made["metadata"]["annotations"].is_null(), "{}", made["metadata"]);
    }
    for needless in [namespace(&idle), namespace(&plain), account(&batch, "unused")] {
        ensure!(member.find(&needless).await?.is_none(), "{needless} was made");
    }
    opt("--create-namespaces=false").await?;
    controller.stop().await
}

async fn add(hub: &Cluster, group: &str, flags: &str) -> Result<String> {
    hub.roadstead(&["group", "add", group].into_iter().chain(flags.split(' ')).collect::<Vec<_>>()).await
}

fn changes(output: &str) -> Vec<&str> {
    output.lines().filter(|line| !line.ends_with(" unchanged")).collect()
}

fn namespace(name: &str) -> Object {
    manifest::object("v1", "Namespace", name)
}

async fn until_active(hub: &Cluster, group: &str) -> Result<()> {
    let queue = manifest::local_queue("default", group).in_namespace(group);
    hub.until(&queue, "is active", |queue| queue.is("Active")).await.map(drop)
}

async fn may(user: &Cluster, verb: &str, group: &str, resource: &str, namespace: &str) -> Result<bool> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes =
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
    let (path, review) =
        ("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json!({"spec": {"resourceAttributes": attributes}}));
    Ok(user.connection.post_json::<Object>(path, review).await?["status"]["allowed"] == true)
}
