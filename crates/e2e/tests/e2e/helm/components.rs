//! The main use of each component. Their own tests go deeper; these show that the chart gives each what it needs.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{
    Object, Scenario, Scene, eventually,
    labs::{self, Account, Site},
    manifest, scenarios,
    ssh::{Key, READY, Sshd, succeed},
};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use super::{
    anywhere,
    release::{kubectl, reach},
};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_job_waits_for_quota_and_runs_on_a_member,
        a_deployment_is_offloaded,
        a_schedule_queues_its_job,
        ssh_reaches_a_node,
        a_learner_types_in_a_terminal,
        an_operator_signs_in_to_the_console,
    ]
}

async fn a_job_waits_for_quota_and_runs_on_a_member(scene: &Scene) -> Result<()> {
    let (hub, namespace) = (scene.hub(), scene.namespace.as_str());
    scene.queue(1).await?;
    let job = |name| anywhere(scene.plain_job(name)).cpu("1").in_queue("main").on_cluster("member-1");
    let first = scene.start(job("first").runs("echo ahoy; sleep 100000"), 1).await?;
    let second = scene.held(&scene.submit(job("second").runs("true")).await?).await?;
    eventually("the live API answers", async || {
        let why = hub.roadstead(&["why", "second", "-n", namespace]).await?;
        let log = hub.roadstead(&["logs", "first", "-n", namespace]).await?;
        ensure!(why.contains("Position:") && log.contains("ahoy"), "{why}{log}");
        Ok(())
    })
    .await?;
    hub.delete(&first).await?;
    scene.succeeded(&second).await?;
    let converted = manifest::object("kueue.x-k8s.io/v1beta1", "LocalQueue", "main").in_namespace(namespace);
    ensure!(hub.get(&converted).await?.text("/spec/clusterQueue") == scene.name("main"));
    Ok(())
}

/// Starts a Deployment of one pod in the member, and returns that pod.
pub async fn offload(scene: &Scene) -> Result<Object> {
    let namespace = manifest::object("v1", "Namespace", &scene.namespace);
    scene.hub().patch(&namespace, json!({"metadata": {"labels": {"multicluster-scheduler": "enabled"}}})).await?;
    scene.submit(manifest::object("v1", "Secret", "word").with(json!({"stringData": {"WORD": "ahoy"}}))).await?;
    let marks =
        json!({"multicluster.admiralty.io/elect": "", "roadstead.dev/cluster-selector": "roadstead.dev/cluster!=hub"});
    let web = (anywhere(scene.deployment("web")).runs("echo $WORD; sleep 100000"))
        .container(json!({"envFrom": [{"secretRef": {"name": "word"}}]}))
        .pod_template(json!({"metadata": {"annotations": marks}}));
    scene.hub().until(&scene.submit(web).await?, "is ready", |it| it.count("/status/readyReplicas") == 1).await?;
    scene.member(1).list(&Resource::PODS, &scene.namespace, "").await?.pop().context("the member has no pod")
}

/// Goes through the kubelet endpoint of whichever replica leads.
pub async fn read_offloaded_log(scene: &Scene) -> Result<()> {
    eventually("kubectl reads the offloaded pod's log", async || {
        let log = kubectl(&scene.testbed, &["logs", "-n", &scene.namespace, "deployment/web"]).await?;
        ensure!(log == "ahoy\n", "it is {log:?}");
        Ok(())
    })
    .await
}

async fn a_deployment_is_offloaded(scene: &Scene) -> Result<()> {
    offload(scene).await?;
    read_offloaded_log(scene).await
}

/// A schedule that runs `job` through the scene's queue.
pub fn schedule(expression: &str, job: &Object) -> Object {
    let spec = json!({"schedule": expression, "queueName": "main", "target": {"job": {"spec": job["spec"]}}});
    manifest::object("roadstead.dev/v1alpha1", "Schedule", job.name()).spec(spec)
}

async fn a_schedule_queues_its_job(scene: &Scene) -> Result<()> {
    scene.queue(1).await?;
    let schedule = scene.submit(schedule("@every 5s", &anywhere(scene.plain_job("tick")).runs("true"))).await?;
    scene.hub().until(&schedule, "has had a good run", |it| it["status"]["lastSuccessTime"].is_string()).await?;
    let jobs = scene.hub().list(&Resource::JOBS, &scene.namespace, "").await?;
    ensure!(jobs.iter().any(|job| job.is_admitted() && job.has_succeeded()), "no Job went through the queue");
    scene.hub().patch(&schedule, json!({"spec": {"suspend": true}})).await.map(drop)
}

async fn ssh_reaches_a_node(scene: &Scene) -> Result<()> {
    let (testbed, key) = (&scene.testbed, Key::generate("ed25519").await?);
    let node = scene.hub().get(&manifest::object("v1", "Node", "hub-node-1")).await?;
    let address = SocketAddr::new(node.text("/status/addresses/0/address").parse()?, 22);
    let _sshd = Sshd::start(testbed, Some(node.name()), address, &key).await?;
    let from_the_hub = json!({"ingress": [{"ipBlock": {"cidr": "10.100.0.0/16"}}]});
    let bastion = scene.submit(key.bastion("mine", "hub").spec(from_the_hub)).await?;
    let client = key.client(testbed, &scene.hub().until(&bastion, "is ready", |it| it.is(READY)).await?)?;
    let login = async || succeed(&mut client.command("ssh", &["-J", "jump", node.name(), "echo ahoy"])?).await;
    ensure!(eventually("the jump host has the grant", login).await? == "ahoy\n");
    Ok(())
}

pub async fn site(scene: &Scene) -> Result<Site> {
    Site::at(reach(&scene.testbed, "roadstead-console").await?, reach(&scene.testbed, "roadstead-labs-shell").await?)
}

/// Opens a class, and returns a learner with the name of their machine.
pub async fn enrol(scene: &Scene) -> Result<(Account, String)> {
    const CLASS: &str = "knots";
    let hub = scene.hub();
    let amounts = json!([{"name": "cpu", "nominalQuota": 1}, {"name": "memory", "nominalQuota": "4Gi"}]);
    let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": manifest::ANY_FLAVOR, "resources": amounts}]});
    let quota = scene.named_queue(CLASS, 1, json!({"resourceGroups": [group]})).await?;
    let queue = hub.create(manifest::local_queue("default", quota.name()).in_namespace(labs::NAMESPACE)).await?;
    hub.until(&queue, "is active", |it| it.is("Active")).await?;
    hub.apply(labs::machine_type(CLASS, "busybox", json!({"cpu": "100m", "memory": "64Mi"}))).await?;
    hub.create(labs::scenario(CLASS).spec(json!({"keepalive_duration": "1h"}))).await?;
    let event = labs::until_ready(hub, &hub.create(labs::event(CLASS, 1)).await?).await?;
    ensure!(event.has_condition("Booked", "Confirmed"), "{}", event.summary());
    let learner = site(scene).await?.register("ada@example.com", CLASS).await?;
    let machine = learner.machine(&learner.start(CLASS, CLASS).await?).await?;
    Ok((learner, machine))
}

async fn a_learner_types_in_a_terminal(scene: &Scene) -> Result<()> {
    let (learner, machine) = enrol(scene).await?;
    let mut terminal =
        eventually("the shell server knows the machine", async || learner.terminal(&machine).await).await?;
    let screen = terminal.run("hostname").await?;
    ensure!(screen.contains(&machine), "the screen is {screen:?}");
    Ok(())
}

async fn an_operator_signs_in_to_the_console(scene: &Scene) -> Result<()> {
    let Site { api, http, .. } = site(scene).await?;
    let link = scene.hub().roadstead(&["console", "link", "--url", &format!("http://{api}")]).await?;
    let (home, secret) = link.trim().split_once("#link=").context("the link has no secret")?;
    let request = http.post(format!("{home}api/sign-in/link")).header("content-type", "application/json");
    let session = request.body(json!({"link": secret}).to_string()).send().await?.text().await?;
    let token = serde_json::from_str::<Value>(&session)?["token"].as_str().context(session.clone())?.to_owned();
    eventually("the console shows the fleet", async || {
        let clusters = http.get(format!("{home}api/clusters")).bearer_auth(&token).send().await?.text().await?;
        ensure!(clusters.contains("member-1"), "it answers {clusters}");
        Ok(())
    })
    .await
}
