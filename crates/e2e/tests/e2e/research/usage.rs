//! Resource-hours that outlast the jobs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::names::{LAB_POD_LABEL, RESERVATION_GATE, RESERVATION_LABEL};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scenario, Scene, eventually, manifest, scenarios};
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watches};
use serde_json::{Value, json};

use super::data::offloaded;
use crate::reservations::{HOUR, book, in_seconds, reservation, window};

pub fn simulated() -> Vec<Scenario> {
    scenarios![
        usage_is_shown_to_its_own_group_alone,
        usage_covers_classes_idle_room_and_unqueued_gpus,
        usage_of_old_days_is_folded_into_months,
    ]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![usage_matches_pod_lifetimes_across_leaders]
}

pub fn real() -> Vec<Scenario> {
    scenarios![]
}

async fn usage_matches_pod_lifetimes_across_leaders(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let witness = Arc::new(Witness::default());
    let pods = Scope::all(Resource::PODS).in_namespace(&scene.namespace);
    let _watches = [hub, member].map(|it| Watches::new(it.connection.clone()).subscribe(pods.clone(), witness.clone()));
    // The API server calls whichever was started last, so each standby answers for its leader.
    let replica = async || super::run(&scene.testbed, &[]).await;
    let mut first = replica().await?;
    let leader = next_leader(hub, "").await?;
    let second = replica().await?;
    scene.nodes(hub, 1, "16").await?;
    scene.nodes(member, 1, "16").await?;
    scene.queue(32).await?;

    let began = Timestamp::now().as_second();
    let near = scene.start(scene.job("near").pods(3).on_cluster("hub"), 3).await?;
    let far = scene.job("far").pods(2).cpu("2").on_cluster(&member.name).spec(json!({"backoffLimit": 0}));
    let far = scene.start(far, 2).await?;
    let web = scene.in_phase(&offloaded(scene, &scene.namespace, scene.pod("web").cpu("3")).await?, "Running").await?;
    let target = web.node().replace("roadstead-", "offloaded ");
    come_and_go(scene, "before-the-freeze").await?;

    first.signal(Signal::SIGSTOP)?;
    let leader = next_leader(hub, &leader).await?;
    first.signal(Signal::SIGCONT)?;
    ensure!(!first.ended().await?.success(), "the frozen leader went on");
    let third = replica().await?;
    // The journal must hold a part of the long pods' lives, or there would be nothing to count twice.
    let mut rounds = 0;
    eventually("the journal has got into the jobs", async || {
        rounds += 1;
        come_and_go(scene, &format!("round-{rounds}")).await?;
        let through = hub.get(&record("journal")).await?["journal"]["clusters"][&member.name]["through"].as_i64();
        ensure!(through > Some(began + 5), "it is at {through:?}, and they began at {began}");
        Ok(())
    })
    .await?;

    second.kill().await?;
    // These go without trace while nobody leads.
    member.delete(&scene.pods(&far).await?[0]).await?;
    next_leader(hub, &leader).await?;
    for work in [&near, &far, &web] {
        hub.delete(work).await?;
    }
    until_no_pods(scene).await?;
    let lived = eventually("the witness has seen every end", async || witness.cpu_seconds()).await?;
    let agrees = async || {
        let parts = seconds(hub, scene, "kind,cluster", "cpu").await?;
        let reported: f64 = parts.values().sum();
        ensure!((reported - lived).abs() <= lived / 100.0, "{lived} CPU-seconds were lived, but it says {parts:?}");
        ensure!(parts.keys().eq(["job hub", "job member-1", &target]), "{parts:?}");
        Ok(reported)
    };
    eventually("the report agrees with the witness", &agrees).await?;

    // A new process has only the records to go by.
    third.stop().await?;
    let fourth = replica().await?;
    println!("usage: {} CPU-seconds are recorded, and {lived} lived", eventually("the records agree", &agrees).await?);
    fourth.stop().await
}

async fn usage_is_shown_to_its_own_group_alone(scene: &Scene) -> Result<()> {
    let (hub, user, other) = (scene.hub(), scene.user().await?, scene.name("other"));
    scene.nodes(hub, 1, "4").await?;
    scene.queue(4).await?;
    hub.create_namespace(&other).await?;
    hub.create(manifest::local_queue("main", &scene.name("main")).in_namespace(&other)).await?;
    let formula = Cluster::connect("hub", &scene.testbed.sandbox.kubeconfig_for("=1+1", &["system:masters"])?).await?;
    for (author, job) in [(&user, scene.job("own")), (&formula, scene.job("theirs").in_namespace(&other))] {
        author.create(job.on_cluster("hub")).await?;
    }
    let csv = eventually("both groups have used something", async || {
        let csv = hub.roadstead(&["usage", "--since=yesterday", "--by=group,user,flavor", "-o", "csv"]).await?;
        ensure!(csv.lines().filter(|row| row.starts_with(&scene.namespace)).count() == 2, "{csv}");
        Ok(csv)
    })
    .await?;
    let own = format!("\n{0},system:serviceaccount:{0}:user,any,0.", scene.namespace);
    ensure!(csv.contains(&own) && csv.contains(&format!("\n{other},'=1+1,any,0.")), "{csv}");

    let groups = async || -> Result<_> {
        let report = user.roadstead_json(&["usage", "--since=yesterday"]).await?;
        Ok((Vec::from_iter(report.items("/rows").iter().map(|row| row["group"].clone())), report["allGroups"].clone()))
    };
    assert_eq!(groups().await?, (vec![json!(scene.namespace)], json!(false)));
    let refusal = user.roadstead_error(&["usage", "-n", &other]).await?;
    ensure!(refusal.contains(&format!("may not list jobs.batch in namespace `{other}`")), "{refusal}");
    let path = format!("{}/usagereports?since=soon", roadstead_api::live::PATH);
    let refusal = user.connection.get_json::<Value>(&path).await.err().context("a bad date was taken")?;
    ensure!(refusal.code() == Some(400) && refusal.message().contains("since"), "{refusal}");

    // An accountant needs no right to jobs.
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let rules = json!({"rules": [{"apiGroups": ["roadstead.dev"], "resources": ["usagerecords"], "verbs": ["list"]}]});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": other},
        "subjects": [{"kind": "ServiceAccount", "namespace": scene.namespace, "name": "user"}],
    });
    hub.create(manifest::object(RBAC, "ClusterRole", &other).with(rules)).await?;
    hub.create(manifest::object(RBAC, "ClusterRoleBinding", &other).with(binding)).await?;
    eventually("the accountant sees every group", async || {
        let (groups, are_all) = groups().await?;
        ensure!(are_all == true && groups.contains(&json!(other)), "{groups:?}");
        Ok(())
    })
    .await
}

async fn usage_covers_classes_idle_room_and_unqueued_gpus(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let gpu = json!({"nvidia.com/gpu": "1"});
    scene.node_with(hub, "8", json!({"status": {"capacity": gpu, "allocatable": gpu}})).await?;
    scene.queue(8).await?;
    let with_gpu = scene.pod("unqueued").runs("sleep 2").container(json!({"resources": {"limits": gpu}}));
    let unqueued = scene.in_phase(&scene.submit(with_gpu).await?, "Succeeded").await?;
    let plain = scene.submit(scene.pod("plain").runs("sleep 2")).await?;

    let room = reservation(scene, window("room", in_seconds(2), HOUR), 2, "2").label(EVENT_LABEL, "intro");
    let room = book(scene, room).await?;
    let machine = (scene.pod("machine").cpu("2").runs("sleep 2"))
        .label(LAB_POD_LABEL, "machine")
        .label(EVENT_LABEL, "intro")
        .label(RESERVATION_LABEL, "room")
        .pod_spec(json!({"schedulingGates": [{"name": RESERVATION_GATE}]}));
    let machine = scene.in_phase(&scene.submit(machine).await?, "Succeeded").await?;
    scene.in_phase(&plain, "Succeeded").await?;

    let opened = second(&room["spec"]["start"])?.max(second(&room.condition("Confirmed")["lastTransitionTime"])?);
    let booked = || 4.0 * (Timestamp::now().as_second() - opened) as f64;
    eventually("the report has caught up", async || {
        let (least, used, most) = (booked(), seconds(hub, scene, "kind,user,flavor", "cpu").await?, booked());
        ensure!(used.keys().eq(["class class:intro any", "idle class:intro any", "unqueued"]), "{used:?}");
        let (class, idle) = (used["class class:intro any"], used["idle class:intro any"]);
        ensure!(class == 2.0 * lifetime(&machine)? && (least..=most).contains(&(class + idle)), "{used:?} of {least}");
        Ok(())
    })
    .await?;
    assert_eq!(seconds(hub, scene, "kind", "nvidia.com/gpu").await?["unqueued"], lifetime(&unqueued)?);
    hub.delete(&room).await
}

async fn usage_of_old_days_is_folded_into_months(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let totals = |day: &str| json!({"period": day, "rows": [format!("{} job ada hub - cpu=3600000", scene.namespace)]});
    let days = ["2020-01-05", "2020-01-06", "2020-01-07"];
    scene.nodes(hub, 1, "1").await?;
    scene.queue(1).await?;
    come_and_go(scene, "opens-the-journal").await?;
    hub.until(&record("journal"), "exists", |_| true).await?;
    for day in &days[..2] {
        hub.create(record(day).with(json!({"format": 1, "totals": totals(day)}))).await?;
    }
    // As a leader leaves it that dies after closing a day.
    hub.patch(&record("journal"), json!({"journal": {"closed": {days[2]: totals(days[2])}}})).await?;

    hub.until(&record("2020-01"), "exists", |_| true).await?;
    for day in days {
        hub.until_gone(&record(day)).await?;
    }
    let asked = ["usage", "-n", &scene.namespace, "--since=2020-01-06", "--until=2020", "--by=month,user", "-o=csv"];
    let output = hub.try_roadstead(&asked).await?;
    assert_eq!(output.stdout, "month,user,pod_hours,cpu_hours,memory_gib_hours\n2020-01,ada,0,3,0\n");
    ensure!(output.stderr.contains("this covers 2020-01-01 to 2020-12-31"), "{output:?}");
    Ok(())
}

/// Keeps the last version of each pod that ran on a node of the scene. It knows nothing of jobs or proxies.
#[derive(Default)]
struct Witness(Mutex<HashMap<String, Object>>);

impl Subscriber for Witness {
    fn apply(&self, raw: &Raw) {
        if let Ok(pod) = raw.parse::<Object>()
            && pod.node().starts_with(raw.namespace())
            && pod["status"]["startTime"].is_string()
        {
            self.0.lock().insert(raw.uid().to_owned(), pod);
        }
    }

    fn delete(&self, _: &ObjectKey) {}
}

impl Witness {
    fn cpu_seconds(&self) -> Result<f64> {
        let used = |pod: &Object| -> Result<f64> {
            Ok(pod.text("/spec/containers/0/resources/requests/cpu").parse::<f64>()? * lifetime(pod)?)
        };
        self.0.lock().values().map(used).sum()
    }
}

fn lifetime(pod: &Object) -> Result<f64> {
    let ended = second(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]);
    Ok((ended.with_context(|| format!("{} has not ended", pod.name()))? - second(&pod["status"]["startTime"])?) as f64)
}

fn second(time: &Value) -> Result<i64> {
    Ok(time.as_str().context("there is no time")?.parse::<Timestamp>()?.as_second())
}

/// What the scene has used of a resource, in whole seconds, by the values of some dimensions.
async fn seconds(hub: &Cluster, scene: &Scene, by: &str, resource: &str) -> Result<BTreeMap<String, f64>> {
    let report = hub.roadstead_json(&["usage", "-n", &scene.namespace, "--since=yesterday", "--by", by]).await?;
    let entry = |row: &Value| {
        let key = Vec::from_iter(by.split(',').filter_map(|dimension| row[dimension].as_str())).join(" ");
        (key.trim().to_owned(), (row["hours"][resource].as_f64().unwrap_or(0.0) * 3600.0).round())
    };
    Ok(report.items("/rows").iter().map(entry).collect())
}

/// Runs a short job, and deletes it with its pod.
async fn come_and_go(scene: &Scene, name: &str) -> Result<()> {
    let job = scene.succeeded(&scene.submit(scene.job(name).runs("sleep 2")).await?).await?;
    scene.hub().delete(&job).await?;
    scene.pods_in(&job, "Succeeded", 0).await.map(drop)
}

async fn until_no_pods(scene: &Scene) -> Result<()> {
    eventually("every pod is gone", async || {
        for cluster in scene.testbed.clusters() {
            let pods = cluster.list(&Resource::PODS, &scene.namespace, "").await?;
            ensure!(pods.is_empty(), "{} has {}", cluster.name, pods[0]);
        }
        Ok(())
    })
    .await
}

async fn next_leader(hub: &Cluster, last: &str) -> Result<String> {
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "roadstead").in_namespace(NAMESPACE);
    let holder = |lease: &Object| lease.text("/spec/holderIdentity").to_owned();
    let has_passed = |lease: &Object| !["", last].contains(&holder(lease).as_str());
    Ok(holder(&hub.until(&lease, "has passed on", has_passed).await?))
}

fn record(name: &str) -> Object {
    manifest::object("roadstead.dev/v1alpha1", "UsageRecord", name)
}
