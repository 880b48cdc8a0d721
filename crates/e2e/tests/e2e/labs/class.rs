//! Pod machines, as an organiser, a learner and an author meet them.

use std::fs;

use anyhow::{Context as _, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use roadstead_api::hobbyfarm::time;
use roadstead_e2e::{
    NAMESPACE, Object, Scene, eventually,
    labs::{self, Account, Reply},
    manifest,
};
use roadstead_runtime::Resource;
use serde_json::json;

use super::site;

pub async fn a_class_books_a_member_and_a_learner_types_there(scene: &Scene) -> Result<()> {
    const CLASS: &str = "faraway";
    let (hub, member, site) = (scene.hub(), scene.member(1), site(scene).await?);
    scene.testbed.join(member).await?;
    let kubeconfig = scene.testbed.sandbox.kubeconfig().to_string_lossy();
    hub.roadstead(&["lab", "enroll", &member.name, "--member-context", &member.name, "--kubeconfig", &kubeconfig])
        .await?;
    hub.apply(labs::machine_type(CLASS, "busybox", json!({"cluster": member.name, "cpu": "1"}))).await?;
    let task =
        json!({"name": "mark", "command": "cat /tmp/mark", "return_type": "Return_Text", "expected_output_value": "x"});
    hub.create(labs::scenario(CLASS).spec(json!({"vm_tasks": [{"vm_name": "box", "tasks": [task]}]}))).await?;

    let organiser = organiser(scene).await?;
    let save = async |machines: u32| {
        let [start, end] = [0, 1].map(|hours| time::format(Timestamp::now() + SignedDuration::from_hours(hours)));
        let (wanted, scenarios) = (json!({CLASS: {CLASS: machines}}).to_string(), json!([CLASS]).to_string());
        let words = [("name", CLASS), ("description", CLASS), ("access_code", CLASS)];
        let rest = [("start_time", &*start), ("end_time", &end), ("required_vms", &wanted), ("scenarios", &scenarios)];
        save_event(scene, &organiser, &[&words[..], &rest].concat()).await
    };
    // The member has four CPUs. Until the controllers have heard of it and of the template, they refuse in other words.
    let refusal = eventually("the ledger judges the class", async || {
        let reply = save(5).await?;
        ensure!(reply.status == 201 || reply.message.contains("cpu"), "{reply:?}");
        Ok(reply)
    })
    .await?;
    ensure!(refusal.status == 409 && refusal.message.contains("cpu"), "{refusal:?}");
    // Until the ledger has seen the member's new namespace, this is refused too.
    let event = eventually("the class is booked", async || save(2).await?.success()).await?.message;
    let event = labs::until_ready(hub, &labs::object("ScheduledEvent", &event)).await?;
    ensure!(event.has_condition("Booked", "Confirmed"), "{}", event.summary());
    let pods = member.list(&Resource::PODS, labs::NAMESPACE, "roadstead.dev/reservation").await?;
    ensure!(pods.len() == 2, "{} pods are in the reserved room", pods.len());

    let learner = site.register("Ada@example.com", CLASS).await?;
    let session = learner.start_eventually(CLASS, CLASS).await?;
    let machine = learner.machine(&session).await?;
    let mut terminal = learner.terminal(&machine).await?;
    ensure!(!passes(&learner, &machine).await?, "the task passes before it is done");
    terminal.send("\x1b[8;33;101t").await?;
    let screen = terminal.run("echo x >/tmp/mark; hostname; ls /var/run/secrets").await?;
    ensure!(screen.contains(&machine) && screen.contains("No such file"), "the screen is {screen:?}");
    eventually("the window has its size", async || {
        terminal.run("stty size").await?.contains("33 101").then_some(()).context("not yet")
    })
    .await?;
    ensure!(passes(&learner, &machine).await?, "the task fails although it is done");

    learner.finish(&session).await?;
    terminal.closed().await?;
    organiser.call(Method::DELETE, &format!("/a/scheduledevent/delete/{}", event.name()), &[]).await?.success()?;
    eventually("the member has nothing of the class", async || {
        for namespace in [labs::NAMESPACE, NAMESPACE] {
            ensure!(member.list(&Resource::PODS, namespace, "").await?.is_empty(), "`{namespace}` has pods");
        }
        Ok(())
    })
    .await?;
    let usage = hub.roadstead(&["usage", "--since=yesterday", "--by=kind,user,cluster", "-o=csv"]).await?;
    ensure!(usage.contains(&format!("\nclass,class:{},{},0.", event.name(), member.name)), "{usage}");
    Ok(())
}

/// An event goes ahead unbooked if the ledger takes over five seconds. That one is deleted, for another try.
async fn save_event(scene: &Scene, organiser: &Account, form: &[(&str, &str)]) -> Result<Reply> {
    let reply = organiser.call(Method::POST, "/a/scheduledevent/new", form).await?;
    if reply.status == 201 {
        let event = scene.hub().get(&labs::object("ScheduledEvent", &reply.message)).await?;
        if !event.has_condition("Booked", "Confirmed") {
            scene.hub().delete(&event).await?;
            bail!("the ledger did not answer in time: {}", event.summary());
        }
    }
    Ok(reply)
}

async fn organiser(scene: &Scene) -> Result<Account> {
    let user = scene.hub().create(labs::user("organiser", "none-at-all")?).await?;
    let binding = manifest::object("rbac.authorization.k8s.io/v1", "RoleBinding", user.name()).with(json!({
        "roleRef": {"kind": "Role", "name": "scheduledevent-creator"},
        "subjects": [{"kind": "User", "name": user.name()}],
    }));
    scene.hub().create(binding.in_namespace(labs::NAMESPACE)).await?;
    eventually("the organiser has the role", async || {
        let account = site(scene).await?.sign_in(user.name()).await?;
        account.get("/a/scheduledevent/list").await.map(|_| account)
    })
    .await
}

async fn passes(learner: &Account, machine: &str) -> Result<bool> {
    let asked = json!([{"vm_id": machine, "vm_name": "box", "tasks": [{"name": "mark", "command": "echo x"}]}]);
    let request = learner.site.http.post(format!("http://{}/shell/verify", learner.site.shell));
    let outputs = Reply::to(request.bearer_auth(&learner.token).body(asked.to_string())).await?.success()?.content;
    outputs.0[0]["task_outputs"][0]["task_output"]["success"].as_bool().with_context(|| outputs.0.to_string())
}

pub async fn lab_test_plays_a_scenario_and_names_what_fails(scene: &Scene) -> Result<()> {
    let (hub, examples) = (scene.hub(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/labs"));
    let environment = Object::from_yaml(&fs::read_to_string(format!("{examples}/environment.yaml"))?)?;
    hub.apply(environment.into_iter().map(|object| object.in_namespace(labs::NAMESPACE))).await?;
    let report = hub.roadstead(&["lab", "test", &format!("{examples}/first-steps")]).await?;
    ensure!(report.contains("report"), "{report}");

    let broken = tempfile::tempdir()?;
    fs::create_dir(broken.path().join("content"))?;
    fs::write(broken.path().join("scenario.yml"), "virtualmachines: [{box: busybox}]\n")?;
    fs::write(broken.path().join("content/only.md"), "Try it:\n\n```ctr:box\ncat /no/such/file\n```\n")?;
    let output = hub.try_roadstead(&["lab", "test", &broken.path().to_string_lossy()]).await?;
    ensure!(
        output.code == Some(1) && output.stdout.contains("only.md:") && output.stdout.contains("No such file"),
        "{output:?}"
    );

    eventually("the tests have left nothing", async || {
        let machines = labs::list(hub, "VirtualMachine", "hobbyfarm.io/environment=pods").await?;
        ensure!(machines.is_empty(), "{} machines are left", machines.len());
        Ok(())
    })
    .await
}
