//! Machines on a sandbox of a hub and one member, under exactly the rights that the crate declares.
//!
//! The scenarios run side by side, each in its own namespace. Words on the command line pick them by name.

#![cfg(test)]

mod members;
mod pods;
mod scene;
mod terraform;
mod tofu;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;

use futures::FutureExt as _;
use futures::future::{LocalBoxFuture, join_all};
use roadstead_sandbox::{HostImage, NodeShape, Nodes, Options, Sandbox};

type Scenario = for<'a> fn(&'a Sandbox) -> LocalBoxFuture<'a, ()>;

#[derive(PartialEq)]
enum Needs {
    AnyNodes,
    Containers,
}

macro_rules! scenarios {
    ($($module:ident::$name:ident: $needs:ident),* $(,)?) => {
        [$((stringify!($name), Needs::$needs, (|sandbox| Box::pin($module::$name(sandbox))) as Scenario)),*]
    };
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if arguments == ["sandbox", "supervise"] {
        roadstead_sandbox::supervise().await.unwrap();
        return ExitCode::SUCCESS;
    }
    let mut scenarios = Vec::from(scenarios![
        pods::a_pod_is_confined_before_it_runs_and_its_loss_is_a_failure: AnyNodes,
        pods::waiting_is_no_failure_but_bad_settings_are: AnyNodes,
        pods::what_cannot_start_says_why: Containers,
        pods::a_home_lasts_until_its_user_goes: Containers,
        pods::images_are_pulled_ahead: Containers,
        members::a_silent_member_fails_nothing_and_keeps_no_pod: AnyNodes,
        terraform::a_state_is_made_once_and_outlasted_by_its_variables: AnyNodes,
        terraform::what_hobbyfarm_began_is_adopted: AnyNodes,
        terraform::other_provisioners_get_a_label_and_a_deadline: AnyNodes,
        tofu::opentofu_applies_and_destroys: Containers,
    ]);
    let words: Vec<_> = arguments.iter().filter(|word| !word.starts_with('-')).collect();
    scenarios.retain(|(name, ..)| words.is_empty() || words.iter().any(|word| name.contains(*word)));
    if scenarios.is_empty() || arguments.iter().any(|word| word == "--list" || word == "--ignored") {
        return ExitCode::SUCCESS;
    }

    roadstead_runtime::install_crypto();
    let folder = tempfile::tempdir().unwrap();
    let image = tofu::with_repository(HostImage::opentofu().await.unwrap(), folder.path());
    let options = Options {
        members: 1,
        images: vec![image],
        shape: NodeShape { cpus: 32, ..NodeShape::default() },
        ..Options::new(std::env::current_exe().unwrap(), folder.path().join("sandbox"))
    };
    let sandbox = Sandbox::up(options).await.unwrap();
    scene::install(&sandbox).await;
    let outcomes = join_all(scenarios.into_iter().map(async |(name, needs, scenario)| {
        if needs == Needs::Containers && sandbox.nodes() != Nodes::Containers {
            println!("test {name} ... skipped, since this machine cannot run containers");
            return true;
        }
        let has_passed = AssertUnwindSafe(scenario(&sandbox)).catch_unwind().await.is_ok();
        println!("test {name} ... {}", if has_passed { "ok" } else { "FAILED" });
        has_passed
    }))
    .await;
    sandbox.down().await.unwrap();
    if outcomes.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
