//! `run --observe` on a hub that has nothing of Roadstead's. The test plays Kueue and MCAD by hand.

use anyhow::{Context as _, Result, ensure};
use futures::TryStreamExt as _;
use nix::sys::signal::Signal;
use roadstead_api::names::{MCAD_APPWRAPPER_LABEL, PRIORITY_CLASS_LABEL};
use roadstead_e2e::manifest::{self, ANY_FLAVOR, KUEUE};
use roadstead_e2e::{Cluster, Controller, Listener, NAMESPACE, Object, Scene, Testbed, eventually, scenarios};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

const OLD_KUEUE: &str = "kueue.x-k8s.io/v1beta1";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The account that `roadstead rbac --observe` makes, and one that may do anything.
const ACCOUNTS: [&str; 2] = ["roadstead", "administrator"];
/// The FlowSchema under which the API server counts those accounts' writes, allowed or not.
const WRITES: &str = "writes-of-observers";

#[tokio::test(flavor = "multi_thread")]
async fn beside_kueue_and_mcad() -> Result<()> {
    let testbed = Testbed::start_empty(|options| options).await?;
    testbed.play_in_turn(scenarios![an_observer_follows_its_rivals_and_writes_nothing]).await
}

async fn an_observer_follows_its_rivals_and_writes_nothing(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let refusal = hub.roadstead_error(&["run", "--observe", "--components", "queue,schedules"]).await?;
    assert!(refusal.contains("`schedules` cannot work without writing"), "{refusal}");

    make_accounts(hub).await?;
    let writes_before = count_writes_from_now(scene).await?;
    let on_a_bare_hub = observe(scene, ACCOUNTS[0]).await?;
    assert_eq!(listing(&on_a_bare_hub).await?, json!({"jobs": []}));
    on_a_bare_hub.stop().await?;

    install_rivals(scene).await?;
    let node = scene.nodes(hub, 1, "4").await?.remove(0);
    let found = scene.submit(scene.job("found").pods(2)).await?;
    start(scene, &found, 2).await?;
    let observers = [observe(scene, ACCOUNTS[0]).await?, observe(scene, ACCOUNTS[1]).await?];
    play_kueue(scene, &observers, &found, node.name()).await?;
    play_mcad(scene, &observers).await?;

    for observer in observers {
        check_reports(scene, &observer).await?;
        observer.stop().await?;
    }
    upgrade_kueue(scene).await?;
    assert_eq!(writes(hub).await?, writes_before);
    Ok(())
}

/// The quota and the node both have 4 CPUs, of which `found` takes 2.
async fn play_kueue(scene: &Scene, observers: &[Controller], found: &Object, node: &str) -> Result<()> {
    let hub = scene.hub();
    let first = scene.submit(scene.job("first").cpu("2")).await?;
    let second = scene.submit(scene.job("second").cpu("2")).await?;
    until(observers, found, json!({"state": "running", "decision": null, "disagreement": null})).await?;
    until(observers, &first, json!({"decision": {"action": "admit", "cluster": "hub", "nodes": {node: 1}}})).await?;
    let short = json!({"action": "wait", "reason": "QuotaShort"});
    until(observers, &second, json!({"state": "waiting", "decision": short})).await?;

    start(scene, &second, 1).await?;
    until(observers, &second, json!({"disagreement": {"rival": "started", "roadstead": short}})).await?;
    until(observers, &first, json!({"decision": short, "disagreement": null})).await?;

    // It needs the victims' node as well as their quota, so their pods must be known to be theirs.
    let urgent = scene.submit(scene.job("urgent").cpu("4").label(PRIORITY_CLASS_LABEL, "high")).await?;
    until(observers, &urgent, json!({"decision": {"reason": "InvalidJob"}})).await?;
    hub.create(manifest::object(OLD_KUEUE, "WorkloadPriorityClass", "high").with(json!({"value": 100}))).await?;
    let victims = ["found", "second"].map(|name| format!("{}/{name}", scene.namespace));
    until(observers, &urgent, json!({"decision": {"action": "preempt", "victims": victims}})).await?;
    for victim in [found, &second] {
        hub.patch(victim, json!({"spec": {"suspend": true}})).await?;
        until(observers, victim, json!({"state": "waiting", "disagreement": null})).await?;
    }
    until(observers, &urgent, json!({"decision": {"action": "admit"}})).await?;

    // They learn of the start only when its pod fills the node, which must not be held against it.
    observers.iter().try_for_each(|observer| observer.signal(Signal::SIGSTOP))?;
    let pods = start(scene, &urgent, 1).await?;
    observers.iter().try_for_each(|observer| observer.signal(Signal::SIGCONT))?;
    until(observers, &urgent, json!({"state": "running", "decision": null, "disagreement": null})).await?;

    for job in [found, &second] {
        hub.delete(job).await?;
        until(observers, job, Value::Null).await?;
    }
    hub.patch_status(&pods[0], json!({"phase": "Succeeded", "conditions": null})).await?;
    until(observers, &urgent, Value::Null).await?;
    until(observers, &first, json!({"decision": {"action": "admit"}})).await?;
    hub.delete(&first).await?;
    until(observers, &first, Value::Null).await
}

/// Each wrapper needs the whole node.
async fn play_mcad(scene: &Scene, observers: &[Controller]) -> Result<()> {
    let work = |name: &str| scene.plain_job(name).cpu("4");
    // Its ConfigMap would need the webhook's seal, if anything were to be created.
    let settings = manifest::object("v1", "ConfigMap", "settings");
    let early = scene.submit(scene.wrapper("early", [work("early"), settings])).await?;
    let late = scene.submit(scene.wrapper("late", [work("late")])).await?;
    let no_room = json!({"action": "wait", "reason": "NoRoom"});
    until(observers, &late, json!({"kind": "AppWrapper", "decision": no_room})).await?;
    until(observers, &early, json!({"disagreement": {"rival": "held", "roadstead": {"action": "admit"}}})).await?;

    scene.hub().patch_status(&late, json!({"state": "Running", "canrun": true})).await?;
    scene.submit(work("late").pod_template(json!({"metadata": {"labels": {MCAD_APPWRAPPER_LABEL: "late"}}}))).await?;
    until(observers, &late, json!({"disagreement": {"rival": "started", "roadstead": no_room}})).await?;
    until(observers, &early, json!({"decision": no_room, "disagreement": null})).await
}

async fn check_reports(scene: &Scene, observer: &Controller) -> Result<()> {
    let (log, namespace) = (observer.log(), &scene.namespace);
    assert!(!log.contains(" WARN ") && !log.contains(" ERROR "), "{log}");
    for (job, words) in [
        ("first", "would admit"),
        ("second", "would wait: Waiting for quota"),
        ("urgent", "would preempt"),
        ("second", "the rival started it; Roadstead would wait"),
        ("early", "the rival held it; Roadstead would admit"),
    ] {
        let about = format!("job={namespace}/{job}");
        assert!(log.lines().any(|line| line.contains(words) && line.contains(&about)), "{job}: {words}\n{log}");
    }
    assert_eq!(observer.metric("roadstead_observed_agreements_total", &[]).await?, 1.0);
    assert_eq!(observer.metric("roadstead_observed_disagreements_total", &[("rival", "started")]).await?, 2.0);
    assert_eq!(observer.metric("roadstead_observed_jobs", &[("action", "wait")]).await?, 1.0);
    assert!(observer.metric("roadstead_observed_decisions_total", &[("action", "preempt")]).await? >= 1.0);
    assert!(!observer.get(Listener::Metrics, "/metrics").await?.1.contains("roadstead_leader"));
    Ok(())
}

/// A new observer reads Kueue's current version, and does not judge what it finds running.
async fn upgrade_kueue(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let respelled = json!({"spec": {"cohort": null, "cohortName": "all"}});
    hub.patch(&manifest::object(OLD_KUEUE, "ClusterQueue", "main"), respelled).await?;
    for definition in kueue_definitions() {
        let old = &definition["spec"]["versions"][0];
        let new = Object(old.clone()).with(json!({"name": "v1beta2", "storage": false}));
        hub.patch(&definition, json!({"spec": {"versions": [old, new]}})).await?;
        hub.resource(KUEUE, definition.text("/spec/names/kind")).await?;
    }
    let large = scene.submit(scene.job("large").cpu("5")).await?;
    let observers = [observe(scene, ACCOUNTS[0]).await?];
    until(&observers, &large, json!({"decision": {"reason": "NeverFitsQuota"}})).await?;
    until(&observers, &scene.wrapper("late", []), json!({"state": "running", "disagreement": null})).await?;
    let [observer] = observers;
    observer.stop().await
}

async fn observe(scene: &Scene, account: &str) -> Result<Controller> {
    let kubeconfig = scene.testbed.as_account(NAMESPACE, account).await?.kubeconfig;
    let variables = [("KUBECONFIG", &*kubeconfig.to_string_lossy())];
    Controller::spawn_with(&scene.testbed, &["run", "--observe"], &variables)?.ready().await
}

async fn listing(observer: &Controller) -> Result<Value> {
    let (_, body) = observer.get(Listener::Metrics, "/decisions").await?;
    serde_json::from_str(&body).with_context(|| format!("not JSON: {body}"))
}

/// Waits until each observer's entry for `job` has the fields of `expected`. Null stands for no entry.
async fn until(observers: &[Controller], job: &Object, expected: Value) -> Result<()> {
    for observer in observers {
        eventually(&format!("{job} is listed with {expected}"), async || {
            let listing = Object(listing(observer).await?);
            let entry = listing.items("/jobs").iter().find(|entry| entry["name"] == job.name());
            ensure!(has(entry.unwrap_or(&Value::Null), &expected), "the listing is {}", listing.0);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

fn has(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, value)| has(&found[name], value)),
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len() && items.iter().all(|item| found.contains(item))
        }
        _ => found == expected,
    }
}

/// Resumes a Job as Kueue does, and returns its pods once they run.
async fn start(scene: &Scene, job: &Object, count: usize) -> Result<Vec<Object>> {
    scene.hub().patch(job, json!({"spec": {"suspend": false}})).await?;
    let labels = format!("batch.kubernetes.io/controller-uid={}", job.uid());
    eventually(&format!("{job} runs"), async || {
        let pods = scene.hub().list(&Resource::PODS, &scene.namespace, &labels).await?;
        ensure!(pods.iter().filter(|pod| pod.phase() == "Running").count() == count, "it has {} pods", pods.len());
        Ok(pods)
    })
    .await
}

fn kueue_definitions() -> [Object; 5] {
    [
        ("ClusterQueue", "clusterqueues", "Cluster"),
        ("LocalQueue", "localqueues", "Namespaced"),
        ("ResourceFlavor", "resourceflavors", "Cluster"),
        ("Workload", "workloads", "Namespaced"),
        ("WorkloadPriorityClass", "workloadpriorityclasses", "Cluster"),
    ]
    .map(|(kind, plural, scope)| {
        let named = json!({"metadata": {"name": format!("{plural}.kueue.x-k8s.io")}});
        manifest::definition(OLD_KUEUE, kind).with(named).spec(json!({"scope": scope, "names": {"plural": plural}}))
    })
}

/// MCAD's kind, and an older Kueue with one queue. It holds its Lease, for which Roadstead would leave its jobs alone.
async fn install_rivals(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let wrappers = manifest::definition("workload.codeflare.dev/v1beta1", "AppWrapper");
    hub.apply(kueue_definitions().into_iter().chain([wrappers])).await?;
    let renewed = format!("{:.6}", jiff::Timestamp::now());
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "c1f6bfd2.kueue.x-k8s.io")
        .in_namespace("kueue-system")
        .spec(json!({"holderIdentity": "kueue", "leaseDurationSeconds": 3600, "renewTime": renewed}));
    hub.apply([manifest::object("v1", "Namespace", "kueue-system"), lease]).await?;

    for object in [
        manifest::object(KUEUE, "ResourceFlavor", ANY_FLAVOR),
        manifest::cluster_queue("main", 4)
            .spec(json!({"cohort": "all", "preemption": {"withinClusterQueue": "LowerPriority"}})),
        manifest::local_queue("main", "main").in_namespace(&scene.namespace),
    ] {
        hub.create(object.with(json!({"apiVersion": OLD_KUEUE}))).await?;
    }
    Ok(())
}

async fn make_accounts(hub: &Cluster) -> Result<()> {
    hub.apply(Object::from_yaml(&hub.roadstead(&["rbac", "--observe", "-n", NAMESPACE]).await?)?).await?;
    let binding = manifest::object(&format!("{RBAC}/v1"), "ClusterRoleBinding", ACCOUNTS[1]).with(json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": ACCOUNTS[1], "namespace": NAMESPACE}],
    }));
    hub.apply([manifest::object("v1", "ServiceAccount", ACCOUNTS[1]).in_namespace(NAMESPACE), binding]).await
}

/// Makes the API server count the accounts' writes, shows that it does for each, and returns the count so far.
async fn count_writes_from_now(scene: &Scene) -> Result<u64> {
    let (hub, all) = (scene.hub(), ["*"]);
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    let rule = json!({
        "subjects": [{"kind": "Group", "group": {"name": format!("system:serviceaccounts:{NAMESPACE}")}}],
        "resourceRules": [
            {"verbs": verbs, "apiGroups": all, "resources": all, "namespaces": all, "clusterScope": true},
        ],
    });
    let spec =
        json!({"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]});
    hub.create(manifest::object("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", WRITES).spec(spec)).await?;
    for account in ACCOUNTS {
        let (client, before) = (scene.testbed.as_account(NAMESPACE, account).await?, writes(hub).await?);
        eventually(&format!("a write by `{account}` is counted"), async || {
            // A ConfigMap without a name is refused, whoever sends it.
            ensure!(client.connection.create(&Resource::CONFIG_MAPS, NAMESPACE, json!({})).await.is_err());
            ensure!(writes(hub).await? > before, "it is not");
            Ok(())
        })
        .await?;
    }
    writes(hub).await
}

async fn writes(hub: &Cluster) -> Result<u64> {
    let chunks: Vec<_> = hub.connection.stream("/metrics").await?.try_collect().await?;
    let page = String::from_utf8(chunks.concat())?;
    let series = format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{WRITES}\"");
    let count = page.lines().find(|line| line.starts_with(&series)).and_then(|line| line.rsplit(' ').next());
    Ok(count.map(str::parse).transpose()?.unwrap_or(0))
}
