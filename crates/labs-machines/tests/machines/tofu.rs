//! Machines from real OpenTofu, with its built-in provider.

use std::io::Read as _;
use std::path::Path;
use std::process::Command;

use roadstead_labs_machines::Options;
use roadstead_sandbox::{HostImage, Sandbox};
use serde_json::{Value, json};

use crate::scene::{Scene, eventually, name, text};
use crate::terraform::secret_value;

const GIT: &str = "/usr/bin/git";
const BUNDLE: &str = "/module.bundle";

const SOUND: &str = r#"
variable "name" {}
variable "password" {}
resource "terraform_data" "machine" { input = "${var.name}-${length(var.password)}-${file("parts/a b.txt")}" }
output "hostname" { value = terraform_data.machine.output }
output "private_ip" { value = "192.0.2.7" }
output "host_key" { value = "ssh-ed25519 AAAA" }
"#;

/// Makes one thing, and then runs the variable `step`.
const HALFWAY: &str = r#"
variable "step" {}
variable "password" {}
resource "terraform_data" "first" {}
resource "terraform_data" "second" {
  depends_on = [terraform_data.first]
  provisioner "local-exec" { command = "${var.step} # ${var.password}" }
}
"#;

/// Adds Git, and a repository whose tag `v1` has [`HALFWAY`].
pub fn with_repository(mut image: HostImage, folder: &Path) -> HostImage {
    let repository = folder.join("repository");
    std::fs::create_dir(&repository).unwrap();
    std::fs::write(repository.join("main.tf"), HALFWAY).unwrap();
    let steps =
        ["init", "add .", "commit -m one", "tag v1", "rm main.tf", "commit -m two", "bundle create ../bundle --all"];
    for step in steps {
        let mut git = Command::new(GIT);
        git.current_dir(&repository).env_clear().args(["-c", "user.name=a", "-c", "user.email=a@example.com"]);
        assert!(git.args(step.split(' ')).output().expect("these tests need Git").status.success(), "{step}");
    }
    image.programs.push(GIT.into());
    image.data.push(folder.join("bundle"));
    image.links.insert(BUNDLE.into(), folder.join("bundle"));
    image
}

pub async fn opentofu_applies_and_destroys(sandbox: &Sandbox) {
    let options = Options { run_terraform: true, tofu_image: "sandbox.invalid/opentofu".into(), ..Options::default() };
    let scene = Scene::start(sandbox, "tofu", options).await;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    scene.patch("Namespace", "tofu", restricted).await;
    scene.put("Module", "sound", json!({"spec": {"content": {"main.tf": SOUND, "parts/a b.txt": "x"}}})).await;
    for module in ["failing", "halfway"] {
        scene.put("Module", module, json!({"spec": {"git": {"url": BUNDLE, "tag": "v1"}}})).await;
    }
    for (machine, module, step) in
        [("good", "sound", ""), ("bad", "failing", "exit 7"), ("killed", "halfway", "sleep 600")]
    {
        let settings = json!({"module": module, "executor_image": "unused", "password": "hunter22", "step": step});
        scene.machine(machine, settings, json!({})).await;
    }
    tokio::join!(a_machine_runs(&scene), a_failure_is_explained(&scene), an_apply_is_killed(sandbox, &scene));
    eventually("nothing is left", async || scene.list("Job").await.is_empty() && scene.list("Secret").await.is_empty())
        .await;
}

async fn a_machine_runs(scene: &Scene) {
    let machine = scene.runs("good").await;
    assert_eq!(machine["status"]["hostname"], "good-8-x");
    assert_eq!(secret_value(scene, text(&machine["spec"]["secret_name"]), "host_key").await, b"ssh-ed25519 AAAA");
    let store = Store::of(scene, "good").await;
    assert_eq!(store.resources().await, 1);
    scene.delete("Module", "sound").await;
    scene.force_out("good").await;
    store.is_emptied().await;
}

async fn a_failure_is_explained(scene: &Scene) {
    let failure = scene.fails("bad", "exit status 7").await;
    assert!(!failure.contains("hunter22") && failure.contains("exit 7 # ***"), "{failure}");
    let store = Store::of(scene, "bad").await;
    assert_eq!(store.resources().await, 2);

    // A destroy that fails keeps everything, and its next try reads the module again.
    let state = scene.get("VirtualMachine", "bad").await["status"]["tfstate"].take();
    scene.patch("Module", "failing", json!({"spec": {"git": {"tag": "v9"}}})).await;
    scene.delete("VirtualMachine", "bad").await;
    let stuck =
        scene.until("State", text(&state), |it| it["status"]["conditions"][0]["reason"] == "DestroyFailed").await;
    assert!(text(&stuck["status"]["conditions"][0]["message"]).contains("v9"), "{stuck}");
    scene.patch("Module", "failing", json!({"spec": {"git": {"tag": "v1"}}})).await;
    let is_its_destroy =
        |job: &Value| job["metadata"]["ownerReferences"][0]["name"] == store.name && name(job).contains("destroy");
    scene.delete("Job", name(&scene.find("Job", is_its_destroy).await)).await;
    store.is_emptied().await;
    scene.gone("VirtualMachine", "bad").await;
}

async fn an_apply_is_killed(sandbox: &Sandbox, scene: &Scene) {
    let store = Store::of(scene, "killed").await;
    let job = scene.find("Job", |job| job["metadata"]["ownerReferences"][0]["name"] == store.name).await;
    let pod = scene.find("Pod", |pod| pod["metadata"]["ownerReferences"][0]["name"] == name(&job)).await;
    eventually("the apply is half-way", async || {
        let mut kubectl = tokio::process::Command::from(sandbox.kubectl());
        let is_running = scene.get("Pod", name(&pod)).await["status"]["phase"] == "Running";
        let log = kubectl.args(["-n", "tofu", "logs", name(&pod)]);
        is_running && String::from_utf8_lossy(&log.output().await.unwrap().stdout).contains("Executing")
    })
    .await;

    let account = format!("system:serviceaccount:tofu:{}", text(&pod["spec"]["serviceAccountName"]));
    for (verb, secret, expected) in [("update", &*store.name, true), ("get", "other", false), ("list", "", false)] {
        let attributes = json!({"namespace": "tofu", "verb": verb, "resource": "secrets", "name": secret});
        let review = json!({"spec": {"user": account, "resourceAttributes": attributes}});
        let answer = scene.admin.post_json::<Value>("/apis/authorization.k8s.io/v1/subjectaccessreviews", review).await;
        assert_eq!(answer.unwrap()["status"]["allowed"], expected, "{verb}");
    }

    let state = scene.get("VirtualMachine", "killed").await["status"]["tfstate"].take();
    scene.delete("VirtualMachine", "killed").await;
    scene.until("State", text(&state), |state| state["metadata"]["deletionTimestamp"].is_string()).await;
    scene.delete("Job", name(&job)).await;
    store.is_emptied().await;
    scene.gone("VirtualMachine", "killed").await;
}

/// The Secret with a machine's state, held by a finalizer so that its last content can be seen.
struct Store<'a> {
    scene: &'a Scene,
    name: String,
}

impl<'a> Store<'a> {
    async fn of(scene: &'a Scene, machine: &str) -> Self {
        let state = |secret: &Value| text(&secret["metadata"]["annotations"]["roadstead.dev/tofu-state"]).to_owned();
        let secret =
            scene.find("Secret", |it| name(it).starts_with("tfstate-") && state(it).starts_with(machine)).await;
        scene.patch("Secret", name(&secret), json!({"metadata": {"finalizers": ["example.com/test"]}})).await;
        Self { scene, name: name(&secret).to_owned() }
    }

    async fn content(&self) -> Value {
        let (packed, mut text) = (secret_value(self.scene, &self.name, "tfstate").await, String::new());
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
        serde_json::from_str(&text).unwrap()
    }

    async fn resources(&self) -> usize {
        self.content().await["resources"].as_array().unwrap().len()
    }

    /// Waits until it is deleted, by when something must have been made and destroyed.
    async fn is_emptied(&self) {
        self.scene.until("Secret", &self.name, |secret| secret["metadata"]["deletionTimestamp"].is_string()).await;
        assert_eq!(self.resources().await, 0);
        assert!(self.content().await["serial"].as_u64() > Some(1));
        self.scene.patch("Secret", &self.name, json!({"metadata": {"finalizers": null}})).await;
    }
}
