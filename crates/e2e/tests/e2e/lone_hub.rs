//! The queue on a hub with no members. A control plane is costly, so the features take turns on two of them.

use anyhow::Result;
use roadstead_e2e::Testbed;

use crate::{authority, bad_input, fit, gangs, jobs, preemption, quota, takeover};

#[tokio::test(flavor = "multi_thread")]
async fn admission_and_preemption() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    let controller = testbed.run(&["--requeue-backoff=1s"]).await?;
    for scenarios in [gangs::scenarios(), jobs::scenarios(), fit::scenarios(), quota::scenarios()] {
        testbed.play(scenarios).await?;
    }
    controller.stop().await?;

    let controller = testbed.run(&["--requeue-backoff=1s", "--fair-sharing=false", "--mcad-preemption=true"]).await?;
    testbed.play(preemption::by_priority()).await?;
    controller.stop().await?;

    let _controller = testbed.run(&["--requeue-backoff=1s", "--fair-sharing=true"]).await?;
    testbed.play(preemption::by_share()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn with_webhooks_off_and_then_on() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    testbed.play_in_turn(takeover::before_a_controller()).await?;
    let controller = testbed.run(&["--webhooks=off"]).await?;
    for scenarios in [takeover::webhooks_off(), authority::webhooks_off(), bad_input::scenarios()] {
        testbed.play(scenarios).await?;
    }
    controller.stop().await?;

    let controller = testbed.run(&["--webhooks=on"]).await?;
    testbed.play(authority::webhooks_on()).await?;
    testbed.play(bad_input::scenarios()).await?;
    controller.stop().await
}
