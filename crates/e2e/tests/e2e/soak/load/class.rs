//! A class with fewer machines than learners, booked on a member. Each learner has one session and leaves.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use roadstead_e2e::{
    Object,
    labs::{self, Account},
    manifest::{self, ANY_FLAVOR},
};
use serde_json::json;
use tokio::time::sleep;

use super::{Soak, persist, remove, submit, until, until_gone};

const CLASS: &str = "soak";
const MACHINES: usize = 2;

/// Returns the event, once its machines are ready. It outlasts `length`.
pub async fn open(soak: &Soak<'_>, scale: u32, length: Duration) -> Result<Object> {
    let (hub, machines) = (soak.scene.hub(), MACHINES * scale as usize);
    soak.checker.set_pool(machines);
    let resources = json!([{"name": "cpu", "nominalQuota": machines}, {"name": "memory", "nominalQuota": "64Gi"}]);
    let group =
        json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": ANY_FLAVOR, "resources": resources}]});
    submit(hub, manifest::cluster_queue(CLASS, 0).spec(json!({"resourceGroups": [group]}))).await?;
    let queue = submit(hub, manifest::local_queue("default", CLASS).in_namespace(labs::NAMESPACE)).await?;
    until(hub, &queue, "is active", |queue| queue.is("Active")).await?;

    let settings = json!({"cluster": soak.scene.member(1).name, "cpu": "1"});
    let scenario = labs::scenario(CLASS).spec(json!({"keepalive_duration": "1h"}));
    for object in labs::machine_type(CLASS, "busybox", settings).into_iter().chain([scenario]) {
        submit(hub, object).await?;
    }
    let end = format!("{:.0}", Timestamp::now() + length + Duration::from_hours(1));
    let event = submit(hub, labs::event(CLASS, machines).spec(json!({"end_time": end}))).await?;
    let is_ready = |it: &Object| it["status"]["ready"] == true && it.has_condition("Booked", "Confirmed");
    until(hub, &event, "is booked and ready", is_ready).await
}

/// Each call goes to either replica, as a browser's would behind a load balancer.
pub async fn attend(soak: &Soak<'_>, name: &str, random: &mut Rng) -> Result<()> {
    let (hub, stay, mut balancer) = (soak.scene.hub(), Duration::from_millis(random.u64(..2_000)), random.fork());
    let mut site = || balancer.choice(soak.replicas.sites()).context("no replica is ready");
    let user = submit(hub, labs::user(name, CLASS)?).await?;
    let token = persist(&format!("{name} has signed in"), async || site()?.sign_in(name).await).await?.token;
    let mut account = || site().map(|site| Account { site, token: token.clone() });

    let session = persist(&format!("{name} has a session"), async || account()?.start(CLASS, CLASS).await).await?;
    let machine = persist(&format!("{name} has a machine"), async || {
        let claim = account()?.claim(&session).await?;
        ensure!(claim["ready"] == true, "the claim is {}", claim.0);
        Ok(labs::object("VirtualMachine", claim.text("/vm/box/vm_id")))
    })
    .await?;
    sleep(stay).await;
    let found = persist("the hub answers", async || hub.find(&machine).await).await?;
    ensure!(found.is_some_and(|it| it.text("/spec/user") == name && !it.is_terminating()), "{name} lost {machine}");

    let stored = labs::object("Session", session.text("/id"));
    persist(&format!("{name} has finished"), async || match account()?.finish(&session).await {
        Err(error) if hub.find(&stored).await?.is_some() => Err(error),
        _ => Ok(()),
    })
    .await?;
    until_gone(hub, &stored).await?;

    let labels = format!("hobbyfarm.io/user={name}");
    for progress in persist("the hub answers", async || labs::list(hub, "Progress", &labels).await).await? {
        remove(hub, &progress).await?;
    }
    remove(hub, &user).await
}
