//! Classes, from the organiser's form to the learner's shell. The routes and each controller are tested in their crates.

mod class;
mod gargantua;
mod jupyter;
mod race;
mod terraform;

use anyhow::Result;
use roadstead_e2e::{
    Controller, NAMESPACE, Object, Scene, Testbed,
    labs::{self, Site},
    scenarios, skip,
};
use roadstead_sandbox::{HostImage, NodeShape, Nodes, Options};

use self::{
    class::{a_class_books_a_member_and_a_learner_types_there, lab_test_plays_a_scenario_and_names_what_fails},
    jupyter::jupyterlab_runs_a_cell_and_has_its_file_in_the_next_class,
    terraform::opentofu_makes_a_machine_that_is_reached_by_ssh,
};

/// With containers, the network is the sandbox's own, so these are free.
const HTTP_PORT: u16 = 8000;
const SHELL_PORT: u16 = 8001;

/// The controllers, the API and the shell server are three processes, each under its own account.
#[tokio::test]
async fn on_real_machines() -> Result<()> {
    let images = Vec::from_iter(jupyter::image()?.into_iter().chain([HostImage::opentofu().await?]));
    let shape = NodeShape::default();
    let testbed = Testbed::start_with(|options| Options { members: 1, nodes: None, shape, images, ..options }).await?;
    if testbed.sandbox.nodes() == Nodes::Simulated {
        skip("containers cannot run on this machine");
        return Ok(());
    }
    let hub = &testbed.hub;
    hub.apply(Object::from_yaml(&hub.roadstead(&["rbac", "-n", NAMESPACE, "--labs-run-terraform"]).await?)?).await?;
    let flags =
        ["--components=queue,labs", "--labs-parts=controllers", "--labs-run-terraform", "--labs-tofu-image=opentofu"];
    let server = async |part: &str, listen: String| {
        let account = testbed.as_account(NAMESPACE, &format!("roadstead-labs-{part}")).await?;
        let arguments = ["run", "--components=labs", "--labs-parts", part, &listen];
        Controller::spawn_with(&testbed, &arguments, &[("KUBECONFIG", &account.kubeconfig.to_string_lossy())])?
            .ready()
            .await
    };
    let _processes = tokio::try_join!(
        testbed.run(&flags),
        server("api", format!("--http-listen=:{HTTP_PORT}")),
        server("shell", format!("--shell-listen=:{SHELL_PORT}")),
    )?;

    testbed
        .play(scenarios![
            a_class_books_a_member_and_a_learner_types_there,
            lab_test_plays_a_scenario_and_names_what_fails,
            jupyterlab_runs_a_cell_and_has_its_file_in_the_next_class,
            opentofu_makes_a_machine_that_is_reached_by_ssh,
        ])
        .await?;
    let log = testbed.log();
    let secret = [labs::PASSWORD, "eyJ", "PRIVATE KEY", "forbidden"].into_iter().find(|word| log.contains(word));
    anyhow::ensure!(secret.is_none(), "the log has {secret:?}:\n{log}");
    Ok(())
}

async fn site(scene: &Scene) -> Result<Site> {
    let sandbox = &scene.testbed.sandbox;
    Site::at(sandbox.forward(HTTP_PORT).await?, sandbox.forward(SHELL_PORT).await?)
}
