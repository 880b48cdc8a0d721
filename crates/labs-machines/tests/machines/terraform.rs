//! Terraform machines whose States somebody else carries out, and external machines.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use roadstead_labs_machines::Options;
use roadstead_sandbox::Sandbox;
use serde_json::{Value, json};

use crate::scene::{Scene, name, text};

const EXECUTOR: &str = "example.com/executor";

pub async fn secret_value(scene: &Scene, name: &str, key: &str) -> Vec<u8> {
    let secret: Secret = serde_json::from_value(scene.get("Secret", name).await).unwrap();
    secret.data.unwrap().remove(key).unwrap().0
}

async fn finish(scene: &Scene, state: &str) {
    let outputs = json!({"private_ip": {"value": "192.0.2.7"}, "hostname": {"value": "box"}}).to_string();
    scene
        .put("Execution", state, json!({"metadata": {"labels": {"state": state}}, "status": {"outputs": outputs}}))
        .await;
}

pub async fn a_state_is_made_once_and_outlasted_by_its_variables(sandbox: &Sandbox) {
    let scene = Scene::start(sandbox, "states", Options::default()).await;
    let settings = json!({
        "module": "cloud", "executor_image": "executor", "cred_secret": "credentials", "password": "hunter22",
        "cloud-config": "url: $_SHELL_ENDPOINT_$",
    });
    scene.machine("vm", settings, json!({"metadata": {"finalizers": ["example.com/other"]}})).await;
    scene.waits("vm", "to be applied").await;
    let machine = scene.get("VirtualMachine", "vm").await;
    let [state] = scene.list("State").await.try_into().unwrap();
    assert_eq!(
        (name(&state), text(&machine["status"]["status"])),
        (text(&machine["status"]["tfstate"]), "provisioned")
    );

    let (variables, secret) = (&state["spec"]["variables"], text(&machine["spec"]["secret_name"]));
    let config_map = scene.get("ConfigMap", text(&variables["configNames"][0])).await;
    assert!(!config_map.to_string().contains("hunter22"));
    assert_eq!(config_map["data"]["cloud-config"], "url: shell.example");
    assert_eq!(variables["secretNames"][0], "credentials");
    assert_eq!(secret_value(&scene, text(&variables["secretNames"][1]), "password").await, b"hunter22");
    let private_key = String::from_utf8(secret_value(&scene, secret, "private_key").await).unwrap();
    assert!(private_key.starts_with("-----BEGIN RSA PRIVATE KEY-----"));
    let public_key = russh::keys::decode_secret_key(&private_key, None).unwrap().public_key().to_openssh().unwrap();
    assert_eq!(text(&config_map["data"]["public_key"]).trim(), public_key);

    scene.patch("State", name(&state), json!({"metadata": {"finalizers": [EXECUTOR]}})).await;
    finish(&scene, name(&state)).await;
    assert_eq!(scene.runs("vm").await["status"]["public_ip"], "198.51.100.7");

    scene.delete("VirtualMachine", "vm").await;
    scene.until("State", name(&state), |state| state["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!(scene.get("VirtualMachine", "vm").await["metadata"]["finalizers"].as_array().unwrap().len(), 2);
    scene.force_out("vm").await;
    // The garbage collector takes the machine off its owners, and leaves it.
    let owners = |it: &Value| it["metadata"]["ownerReferences"].as_array().map(Vec::len);
    scene.until("ConfigMap", name(&config_map), |it| owners(it) == Some(1)).await;
    scene.patch("State", name(&state), json!({"metadata": {"finalizers": null}})).await;
    scene.gone("ConfigMap", name(&config_map)).await;
    scene.gone("Secret", secret).await;
}

pub async fn what_hobbyfarm_began_is_adopted(sandbox: &Sandbox) {
    let options = Options { run_terraform: true, ..Options::default() };
    let scene = Scene::idle(sandbox, "adopted", &options, false).await;
    scene.template("old", json!({"module": "cloud", "executor_image": "executor"})).await;
    let metadata = json!({"finalizers": ["example.com/other"]});
    scene
        .put(
            "VirtualMachine",
            "old",
            json!({"metadata": metadata, "spec": {"vm_template_id": "old", "provision": true}}),
        )
        .await;
    scene.put("Secret", "old-secret-0123abcd", json!({})).await;
    scene.put("State", "old-tfs-0123abcd", json!({"status": {"lastRunHash": "theirs"}})).await;
    finish(&scene, "old-tfs-0123abcd").await;
    scene.set_status("VirtualMachine", "old", json!({"status": "readyforprovisioning", "environment_id": "old"})).await;
    // Its machine went while no controller ran.
    let labels = json!({"roadstead.dev/lab-machine": "gone"});
    scene.put("State", "gone-tfs-0123abcd", json!({"metadata": {"labels": labels}})).await;
    scene.run(options, false).await;
    scene.gone("State", "gone-tfs-0123abcd").await;
    assert_eq!(scene.runs("old").await["spec"]["secret_name"], "old-secret-0123abcd");
    let [state] = scene.list("State").await.try_into().unwrap();
    assert!(state["metadata"]["finalizers"].is_null(), "what another executor has applied was taken over");

    scene.delete("VirtualMachine", "old").await;
    scene.until("VirtualMachine", "old", |it| it["metadata"]["finalizers"] == metadata["finalizers"]).await;
    assert!(scene.list("State").await.is_empty());
}

pub async fn other_provisioners_get_a_label_and_a_deadline(sandbox: &Sandbox) {
    let external = json!({"metadata": {"labels": {"hobbyfarm.io/provisioner": "ocean"}}, "spec": {"provision": false}});
    let scene = Scene::start(sandbox, "external", Options::default()).await;
    scene.machine("quick", json!({}), external.clone()).await;
    scene.set_status("VirtualMachine", "quick", json!({"status": "running"})).await;
    assert!(scene.runs("quick").await["metadata"]["finalizers"].is_null());
    scene.set_status("VirtualMachine", "quick", json!({"tainted": true})).await;
    scene.until("VirtualMachine", "quick", |machine| machine["metadata"]["labels"]["ready"] == "false").await;
    assert!(scene.list("Pod").await.is_empty());

    let options = Options { provision_deadline: Duration::from_secs(2), ..Options::default() };
    let hasty = Scene::start(sandbox, "overdue", options).await;
    hasty.machine("slow", json!({}), external).await;
    hasty.machine("unapplied", json!({"module": "cloud", "executor_image": "executor"}), json!({})).await;
    hasty.fails("slow", "`ocean` did not start it within 2s").await;
    hasty.fails("unapplied", "did not start in time").await;
}
