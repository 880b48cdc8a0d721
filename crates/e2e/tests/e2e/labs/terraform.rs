//! A machine that real OpenTofu makes, with a real sshd at the address that it gives.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{
    PATIENCE, Scene, eventually, eventually_within, labs, manifest,
    ssh::{Key, Sshd},
};
use serde_json::{Value, json};

use super::site;

const CLASS: &str = "cloudy";
const TERRAFORM: &str = "terraformcontroller.cattle.io/v1";
const MODULE: &str = r#"
variable "name" {}
variable "public_key" {}
resource "terraform_data" "machine" { input = { name = var.name, key = var.public_key } }
output "hostname" { value = terraform_data.machine.output.name }
output "authorized_key" { value = terraform_data.machine.output.key }
output "private_ip" { value = "127.0.0.22" }
output "public_ip" { value = "127.0.0.22" }
"#;

pub async fn opentofu_makes_a_machine_that_is_reached_by_ssh(scene: &Scene) -> Result<()> {
    let (hub, site, key) = (scene.hub(), site(scene).await?, Key::generate("ed25519").await?);
    let _sshd = Sshd::start(&scene.testbed, None, "127.0.0.22:22".parse()?, &key).await?;
    let module = manifest::object(TERRAFORM, "Module", CLASS).spec(json!({"content": {"main.tf": MODULE}}));
    hub.create(module.in_namespace(labs::NAMESPACE)).await?;
    hub.apply(labs::machine_type(
        CLASS,
        "debian",
        json!({"module": CLASS, "executor_image": "any", "ssh_username": "root"}),
    ))
    .await?;
    hub.create(labs::scenario(CLASS)).await?;
    labs::until_ready(hub, &hub.create(labs::event(CLASS, 1).spec(json!({"on_demand": true}))).await?).await?;

    let learner = site.register("edsger", CLASS).await?;
    let session = learner.start_eventually(CLASS, CLASS).await?;
    let machine =
        eventually_within(2 * PATIENCE, "the module is applied", async || learner.machine(&session).await).await?;
    assert_eq!(learner.get(&format!("/vm/{machine}")).await?.text("/hostname"), machine);

    // A cloud would put the key on the machine.
    let runs = hub.list(&hub.resource(TERRAFORM, "Execution").await?, labs::NAMESPACE, "").await?;
    let outputs: Value = serde_json::from_str(runs.first().context("nothing ran")?.text("/status/outputs"))?;
    fs::write(format!("{}.pub", key.path()), outputs["authorized_key"]["value"].as_str().unwrap_or_default())?;
    let mut terminal = learner.terminal(&machine).await?;
    let screen = terminal.run("echo $SSH_CONNECTION").await?;
    ensure!(screen.contains("127.0.0.22 22"), "the screen is {screen:?}");

    learner.finish(&session).await?;
    terminal.closed().await?;
    let machine = labs::object("VirtualMachine", &machine);
    eventually_within(2 * PATIENCE, "the module is destroyed", async || hub.until_gone(&machine).await).await?;
    eventually("its State is gone", async || {
        let states = hub.list(&hub.resource(TERRAFORM, "State").await?, labs::NAMESPACE, "").await?;
        states.is_empty().then_some(()).context("it is not")
    })
    .await
}
