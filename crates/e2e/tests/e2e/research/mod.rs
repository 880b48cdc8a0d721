//! A research group's work, on two fleets of a hub and one member: one simulated, and one with real containers.
//!
//! | A module's list | Is played | With |
//! |---|---|---|
//! | `simulated` | side by side | the nodes that each scene adds, and one controller for all |
//! | `kinds::operated` | side by side, afterwards | the same, and stand-ins for operators |
//! | `alone` | in turn, on the same fleet afterwards | no controller but those that the scenario starts with [`run`] |
//! | `real` | side by side | one real node in each cluster, and one controller for all |

mod data;
mod endings;
mod fairness;
mod groups;
mod kinds;
mod sweeps;
mod tutorial;
mod usage;

use std::sync::Arc;

use anyhow::{Result, ensure};
use roadstead_e2e::{Controller, Testbed, skip};
use roadstead_sandbox::{NodeShape, Nodes, Options};

use crate::commands;

/// Joins one list of every module.
macro_rules! all {
    ($list:ident) => {
        all!($list of data, endings, fairness, groups, kinds, sweeps, tutorial, usage)
    };
    ($list:ident of $($module:ident),*) => {
        Vec::from_iter([$($module::$list()),*].into_iter().flatten())
    };
}

#[tokio::test(flavor = "multi_thread")]
async fn on_simulated_nodes() -> Result<()> {
    let testbed = Testbed::start(1).await?;
    let controller = run(&testbed, &[]).await?;
    kinds::define(&testbed).await?;
    testbed.join_all().await?;
    // Each act is played even if one before it failed, so that one run shows every failure.
    let mut outcomes =
        vec![testbed.play(all!(simulated)).await, testbed.play(kinds::operated()).await, controller.stop().await];
    for scenario in all!(alone) {
        outcomes.push(testbed.play(vec![scenario]).await);
    }
    let failures = Vec::from_iter(outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn with_containers() -> Result<()> {
    let shape = NodeShape { cpus: 32, ..NodeShape::default() };
    let testbed = Testbed::start_with(|options| Options { members: 1, nodes: None, shape, ..options }).await?;
    if testbed.sandbox.nodes() == Nodes::Simulated {
        skip("containers cannot run on this machine");
        return Ok(());
    }
    let _controller = run(&testbed, &[]).await?;
    testbed.join_all().await?;
    testbed.play(all!(real)).await?;
    testbed.play(commands::real()).await
}

/// Starts a controller of the queue and offload, with webhooks and these further flags, and waits until it is ready.
async fn run(testbed: &Arc<Testbed>, flags: &[&str]) -> Result<Controller> {
    testbed.run(&[&["--components=queue,offload", "--requeue-backoff=1s"], flags].concat()).await
}
