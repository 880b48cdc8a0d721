//! Learners who all start at nearly the same time, on a warm pool of pod machines.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, future::try_join_all, stream};
use roadstead_e2e::{
    PATIENCE, Testbed, eventually, eventually_within,
    labs::{self, Account, Site},
};
use roadstead_sandbox::{NodeShape, Options};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::row;

const CLASS: &str = "crowd";
/// How often a learner asks whether the claim is ready. It is part of the time that is measured.
const POLL: Duration = Duration::from_millis(25);

pub async fn measure(learners: u32, within: Duration) -> Result<()> {
    let shape = NodeShape { count: learners.div_ceil(50), ..NodeShape::default() };
    let testbed = Testbed::start_with(|options| Options { shape, ..options }).await?;
    let (hub, controller) = (&testbed.hub, testbed.run(&["--components=labs"]).await?);
    hub.apply(labs::machine_type(CLASS, "busybox", json!({"cpu": "10m", "memory": "16Mi"}))).await?;
    hub.create(labs::scenario(CLASS)).await?;
    let event = hub.create(labs::event(CLASS, learners as usize)).await?;
    let site = Site::of(&controller, &controller).await?;
    let sign_in = async |number| {
        let user = hub.create(labs::user(&format!("learner-{number}"), CLASS)?).await?;
        eventually("the user can sign in", async || site.sign_in(user.name()).await).await
    };
    let accounts: Vec<_> = stream::iter(0..learners).map(sign_in).buffered(8).try_collect().await?;
    eventually_within(5 * PATIENCE, "the pool is warm", async || labs::until_ready(hub, &event).await).await?;

    let writes = async || {
        let (_, text) = controller.get(roadstead_e2e::Listener::Metrics, "/metrics").await?;
        let is_write = |line: &&str| {
            line.starts_with("roadstead_api_requests_total")
                && !["get", "list", "watch"]
                    .iter()
                    .any(|verb| line.to_lowercase().contains(&format!("verb=\"{verb}\"")))
        };
        anyhow::Ok(
            text.lines().filter(is_write).filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum::<f64>(),
        )
    };
    let (before, began) = (writes().await?, Instant::now());
    let attendances = (0..).zip(&accounts).map(|(number, account)| attend(account, began + within * number / learners));
    let (starts, reads): (Vec<_>, Vec<_>) = try_join_all(attendances).await?.into_iter().unzip();
    row(&format!("Start to ready, {learners} learners in {within:?}"), starts);
    row("Cached reads, meanwhile", reads.concat());

    eventually("the claims say that they are ready", async || {
        let claims = labs::list(hub, "VirtualMachineClaim", "").await?;
        claims.iter().all(|claim| claim.0["status"]["ready"] == true).then_some(()).context("not all do")
    })
    .await?;
    println!("| Writes for each learner | {:.1} | | |", (writes().await? - before) / f64::from(learners));
    let read = async |account: &Account| timed(account, &format!("/scenario/{CLASS}/step/0")).await;
    let turns = accounts.iter().cycle().take(20_000);
    row("Cached reads, 8 at a time", stream::iter(turns).map(read).buffer_unordered(8).try_collect().await?);
    Ok(())
}

/// The time from `due` until the machine is ready, and that of each read which a browser makes next.
async fn attend(account: &Account, due: Instant) -> Result<(Duration, Vec<Duration>)> {
    sleep_until(due).await;
    let session = account.start(CLASS, CLASS).await?;
    let claim = loop {
        let claim = account.claim(&session).await?;
        if claim.0["ready"] == true {
            break claim;
        }
        ensure!(due.elapsed() < PATIENCE, "the claim is still {}", claim.0);
        sleep(POLL).await;
    };
    let (ready, mut reads) = (due.elapsed(), Vec::new());
    let (machine, session) =
        (format!("/vm/{}", claim.text("/vm/box/vm_id")), format!("/session/{}", session.text("/id")));
    for path in [machine, session, format!("/scenario/{CLASS}"), format!("/scenario/{CLASS}/step/0")] {
        reads.push(timed(account, &path).await?);
    }
    Ok((ready, reads))
}

async fn timed(account: &Account, path: &str) -> Result<Duration> {
    let began = Instant::now();
    account.get(path).await.map(|_| began.elapsed())
}
