//! Pod machines on the hub.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use roadstead_labs_machines::Options;
use roadstead_sandbox::Sandbox;
use serde_json::{Value, json};

use crate::scene::{Scene, eventually, name, text};

const PEERS: &str = "roadstead.dev/lab-peers";

fn bound(user: &str, claim: &str) -> Value {
    let annotations = json!({"roadstead.dev/machine-name": "box"});
    json!({"metadata": {"annotations": annotations}, "spec": {"user": user, "vm_claim_id": claim}})
}

pub async fn a_pod_is_confined_before_it_runs_and_its_loss_is_a_failure(sandbox: &Sandbox) {
    let scene = Scene::start(sandbox, "confined", Options::default()).await;
    // An administrator can hold the namespace to the strictest standard, if the machines have a user.
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    scene.patch("Namespace", "confined", restricted).await;
    for machine in ["a", "b"] {
        scene.machine(machine, json!({"user": "1000"}), json!({})).await;
    }
    let pod = scene.until("Pod", "a", Value::is_object).await;
    let policies = scene.list("NetworkPolicy").await;
    let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    assert!(policies.len() == 3 && policies.iter().all(|policy| version(policy) < version(&pod)));
    let apart = scene.get("NetworkPolicy", "roadstead-labs").await["spec"].take();
    assert_eq!((&apart["policyTypes"], &apart["ingress"]), (&json!(["Ingress", "Egress"]), &Value::Null));
    assert!(pod["metadata"]["labels"][text(&apart["podSelector"]["matchExpressions"][0]["key"])].is_string());
    let internet = scene.get("NetworkPolicy", "roadstead-labs-egress-internet").await["spec"].take();
    assert!(selects(&internet["podSelector"], &pod));
    assert!(internet["egress"][0]["to"][0]["ipBlock"]["except"].as_array().unwrap().contains(&json!("169.254.0.0/16")));
    assert!(!selects(&scene.get("NetworkPolicy", "roadstead-labs-egress-all").await["spec"]["podSelector"], &pod));

    let status = scene.runs("a").await["status"].take();
    assert_eq!((text(&status["cluster"]), text(&status["hostname"])), ("hub", "a"));
    assert_eq!(text(&status["private_ip"]), text(&scene.get("Pod", "a").await["status"]["podIP"]));
    scene.runs("b").await;
    assert_eq!(scene.list("NetworkPolicy").await, policies, "the policies were written again");
    scene.patch("NetworkPolicy", "roadstead-labs", json!({"spec": {"ingress": [{}]}})).await;
    scene.until("NetworkPolicy", "roadstead-labs", |policy| policy["spec"] == apart).await;

    for machine in ["a", "b"] {
        scene.patch("VirtualMachine", machine, bound("u-ada", "claim")).await;
    }
    let is_linked = |pod: &Value| pod["metadata"]["labels"][PEERS].is_string();
    let (a, b) = (scene.until("Pod", "a", is_linked).await, scene.until("Pod", "b", is_linked).await);
    let own = scene.find("NetworkPolicy", |policy| policy["metadata"]["ownerReferences"][0]["name"] == "a").await;
    assert!(selects(&own["spec"]["podSelector"], &a) && !selects(&own["spec"]["podSelector"], &b));
    assert!(selects(&own["spec"]["ingress"][0]["from"][0]["podSelector"], &b));
    assert!(selects(&own["spec"]["egress"][0]["to"][0]["podSelector"], &b));

    scene.delete("Pod", "a").await;
    scene.fails("a", "Its pod").await;
    scene.gone("NetworkPolicy", name(&own)).await;
    scene.delete("VirtualMachine", "b").await;
    scene.gone("VirtualMachine", "b").await;
    assert!(scene.list("Pod").await.is_empty());
}

fn selects(selector: &Value, pod: &Value) -> bool {
    selector["matchLabels"].as_object().unwrap().iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

pub async fn waiting_is_no_failure_but_bad_settings_are(sandbox: &Sandbox) {
    let scene = Scene::start(sandbox, "waiting", Options { pod_deadline: Duration::ZERO, ..Options::default() }).await;
    scene.machine("large", json!({"cpu": "1000"}), json!({})).await;
    scene.machine("booked", json!({}), json!({"metadata": {"labels": {"roadstead.dev/reservation": "class"}}})).await;
    scene.waits("large", "Insufficient cpu").await;
    scene.waits("booked", "Reservation `class`").await;

    let container = json!({"name": "main", "image": "busybox"});
    scene.put("Pod", "taken", json!({"spec": {"containers": [container], "schedulingGates": [{"name": "a/b"}]}})).await;
    for (machine, settings, cause) in [
        ("nosy", json!({"datasets": "roadstead-home-x"}), "a learner's home"),
        ("far", json!({"cluster": "north"}), "no cluster `north`"),
        ("odd", json!({"node_selector": "a b=c"}), "nodeSelector"),
        ("unrunnable", json!({"runtime_class": "none"}), "RuntimeClass"),
        ("taken", json!({}), "has its name"),
    ] {
        scene.machine(machine, settings, json!({})).await;
        scene.fails(machine, cause).await;
        scene.delete("VirtualMachine", machine).await;
        scene.gone("VirtualMachine", machine).await;
    }
    assert!(scene.get("Pod", "taken").await["metadata"]["deletionTimestamp"].is_null());

    scene.put("ResourceQuota", "full", json!({"spec": {"hard": {"pods": "0"}}})).await;
    scene.until("ResourceQuota", "full", |quota| quota["status"]["used"].is_object()).await;
    // Admission learns of a quota by a cache.
    let (probe, path) = (
        json!({"metadata": {"name": "p"}, "spec": {"containers": [container]}}),
        "/api/v1/namespaces/waiting/pods?dryRun=All",
    );
    let refusal = async || scene.admin.post_json::<Value>(path, &probe).await.err().map(|error| error.message());
    eventually("the quota holds", async || refusal().await.is_some_and(|it| it.contains("exceeded"))).await;
    scene.machine("over", json!({}), json!({})).await;
    scene.waits("over", "exceeded quota").await;
}

pub async fn what_cannot_start_says_why(sandbox: &Sandbox) {
    let scene = Scene::start(sandbox, "broken", Options::default()).await;
    scene.machine("absent", json!({"image": "sandbox.invalid/absent"}), json!({})).await;
    scene.machine("nameless", json!({"image": "Not::An:Image"}), json!({})).await;
    scene.machine("brief", json!({"command": "exit 3"}), json!({})).await;
    let hasty =
        Scene::start(sandbox, "hasty", Options { pod_deadline: Duration::from_secs(2), ..Options::default() }).await;
    hasty.machine("deaf", json!({"ready_port": "8888"}), json!({})).await;
    // A registry that cannot be reached may come back.
    scene.waits("absent", "Its image cannot be pulled").await;
    scene.fails("nameless", "Not::An:Image").await;
    scene.fails("brief", "exit code 3").await;
    hasty.fails("deaf", "did not start in time").await;
}

pub async fn a_home_lasts_until_its_user_goes(sandbox: &Sandbox) {
    let scene = Scene::start(sandbox, "homes", Options::default()).await;
    let room = json!({"storage": "1Gi"});
    for class in ["homes", "datasets"] {
        // On a node this folder is in memory.
        let folder = json!({"path": format!("/var/lib/labs/{class}"), "type": "DirectoryOrCreate"});
        let spec =
            json!({"storageClassName": class, "capacity": room, "accessModes": ["ReadWriteOnce"], "hostPath": folder});
        scene.put("PersistentVolume", class, json!({"spec": spec})).await;
    }
    let spec =
        json!({"storageClassName": "datasets", "accessModes": ["ReadWriteOnce"], "resources": {"requests": room}});
    scene.put("PersistentVolumeClaim", "genomes", json!({"spec": spec})).await;
    scene.put("User", "u-ada", json!({"spec": {"email": "ada@example.com"}})).await;
    let run = async |machine: &str, line: &str| {
        let mut kubectl = tokio::process::Command::from(sandbox.kubectl());
        let output = kubectl.args(["-n", "homes", "exec", machine, "--", "sh", "-c", line]).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };

    let settings =
        json!({"home_size": "1Gi", "home_storage_class": "homes", "datasets": "genomes", "env.NOTE": "$(HOME), $$"});
    scene.machine("monday", settings.clone(), json!({})).await;
    scene.until("VirtualMachine", "monday", |machine| machine["status"]["status"] == "provisioned").await;
    assert!(scene.list("Pod").await.is_empty());
    scene.patch("VirtualMachine", "monday", bound("u-ada", "first")).await;
    scene.runs("monday").await;
    let line = r#"echo "$NOTE" >~/note; pwd; ls /var/run/secrets; touch /data/genomes/x"#;
    let said = run("monday", line).await;
    assert!(["/home/learner\n", "No such file", "Read-only file system"].iter().all(|it| said.contains(it)), "{said}");
    scene.delete("VirtualMachine", "monday").await;
    scene.gone("VirtualMachine", "monday").await;

    scene.machine("tuesday", settings, bound("u-ada", "second")).await;
    scene.runs("tuesday").await;
    assert_eq!(run("tuesday", "cat note").await, "$(HOME), $$\n");
    let home = scene.find("PersistentVolumeClaim", |claim| name(claim) != "genomes").await;
    let metadata = json!({"labels": {"roadstead.dev/lab-home": "true"}, "annotations": {"hobbyfarm.io/user": "u-not-restored-yet"}});
    scene.put("PersistentVolumeClaim", "restored", json!({"metadata": metadata, "spec": spec})).await;
    scene.force_out("tuesday").await;
    scene.delete("User", "u-ada").await;
    scene.gone("PersistentVolumeClaim", name(&home)).await;
    for kept in ["genomes", "restored"] {
        let claim = scene.get("PersistentVolumeClaim", kept).await;
        assert!(claim.is_object() && claim["metadata"]["deletionTimestamp"].is_null(), "{kept}");
    }
}

pub async fn images_are_pulled_ahead(sandbox: &Sandbox) {
    let scene = Scene::start(sandbox, "ahead", Options::default()).await;
    scene.template("good", json!({})).await;
    scene.template("bad", json!({"image": "sandbox.invalid/misspelt"})).await;
    let required = json!({"good": {"good": 2}, "bad": {"bad": 1}});
    scene.put("ScheduledEvent", "class", json!({"spec": {"required_vms": required}})).await;
    let at = |minutes| format!("{:.0}", Timestamp::now() + SignedDuration::from_mins(minutes));
    for (reservation, minutes) in [("later", 60), ("soon", 20)] {
        let spec = json!({"start": at(minutes), "end": at(90), "podSets": [{"count": 3, "requests": {"cpu": "1"}}]});
        let metadata = json!({"labels": {"hobbyfarm.io/scheduledevent": "class"}});
        scene.put("Reservation", reservation, json!({"metadata": metadata, "spec": spec})).await;
        let placement = json!({"cluster": "hub", "podSets": [{"nodes": {"hub-node-1": 3}}]});
        let status = json!({"phase": "Confirmed", "nextStart": spec["start"], "booked": spec, "placement": placement});
        scene.set_status("Reservation", reservation, status).await;
    }
    let pulled = scene.find("Pod", |pod| pod["status"]["phase"] == "Succeeded").await;
    assert_eq!(pulled["spec"]["containers"][0]["resources"]["requests"], json!({"cpu": "0", "memory": "0"}));
    let event = scene.find("Event", |event| event["reason"] == "ImageNotPulled").await;
    assert!(event["involvedObject"]["kind"] == "ScheduledEvent" && text(&event["message"]).contains("misspelt`"));
    let pods = scene.list("Pod").await;
    assert!(pods.len() == 2 && pods.iter().all(|pod| name(pod).contains("soon")));

    scene.set_status("Reservation", "soon", json!({"phase": "Active"})).await;
    eventually("the pods are gone", async || scene.list("Pod").await.is_empty()).await;
}
