//! Time, as the commands show it: expected starts, backfill, `reserve` and `calendar`.

use anyhow::{Context as _, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use roadstead_api::names;
use roadstead_e2e::{Cluster, Object, Scene, Testbed, eventually, scenarios};
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn on_a_hub() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    let _controller = testbed.run(&[]).await?;
    testbed.play(scenarios![a_short_job_passes_and_the_first_keeps_its_start, a_class_is_booked_lent_and_shown]).await
}

async fn a_short_job_passes_and_the_first_keeps_its_start(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let backfill = json!({"metadata": {"annotations": {names::BACKFILL_ANNOTATION: "easy"}}});
    scene.hub().patch(&scene.queue(4).await?, backfill).await?;
    let user = scene.user().await?;
    let job = |name, cpu, hours: u32| {
        scene.job(name).cpu(cpu).label(names::MAX_EXEC_TIME_SECONDS_LABEL, &(hours * 3600).to_string())
    };

    // Jobs of one second are taken in the order of their names.
    scene.start(job("a-early", "3", 2), 1).await?;
    scene.held(&scene.submit(job("b-wide", "4", 1)).await?).await?;
    scene.waiting(&scene.submit(job("c-long", "1", 3)).await?, "WouldDelayFirstJob").await?;
    scene.start(job("d-short", "1", 1), 1).await?;

    let jobs = user.roadstead_json(&["jobs"]).await?;
    let end = time(&jobs, "/items/0/expectedEnd")?;
    assert_near(time(&jobs, "/items/1/expectedStart")?, end);
    assert_near(time(&jobs, "/items/2/expectedStart")?, end + SignedDuration::from_hours(1));
    let why = user.roadstead(&["why", "b-wide"]).await?;
    assert!(why.contains("Expected start:") && why.contains("the end of `a-early`"), "{why}");
    Ok(())
}

async fn a_class_is_booked_lent_and_shown(scene: &Scene) -> Result<()> {
    let node = scene.node_with(scene.hub(), "4", json!({})).await?;
    scene.queue(4).await?;
    let (hub, namespace) = (scene.hub(), &scene.namespace);
    let queue = scene.job("any").0["metadata"]["labels"][names::QUEUE_NAME_LABEL].clone();
    let room = format!(
        "-n {namespace} -q {} --node-selector kubernetes.io/hostname={} --pods 3 --cpu 1",
        queue.as_str().unwrap_or_default(),
        node.name()
    );
    let class = run_json(hub, &format!("reserve class --start +1h --for 1h {room}")).await?;
    let (start, end) = (time(&class, "/spec/start")?, time(&class, "/spec/end")?);

    // A rival is told when it would fit, and leaves nothing behind that would keep it from asking for that.
    let refusal = hub.roadstead_error(&words(&format!("reserve rival --start +90m --for 1h {room}"))).await?;
    let earliest = refusal.rsplit("--start ").next().and_then(|rest| rest.split('`').next()).unwrap_or_default();
    assert_near(earliest.parse().context(refusal.clone())?, end);
    let confirmed = hub.roadstead(&words(&format!("reserve rival --start {earliest} --for 1h {room}"))).await?;
    assert!(confirmed.starts_with("reservation/rival confirmed on hub"), "{confirmed}");

    scene.start(scene.job("borrower").cpu("2"), 1).await?;
    let borrower = run_json(hub, &format!("why borrower -n {namespace}")).await?;
    assert_eq!((time(&borrower, "/borrowed/until")?, borrower.text("/borrowed/reservation")), (start, "class"));
    let student = scene.submit(scene.job("student").cpu("1").label(names::RESERVATION_LABEL, "class")).await?;
    scene.waiting(&student, "WaitingForWindow").await?;
    assert_near(time(&run_json(hub, &format!("why student -n {namespace}")).await?, "/expectedStart")?, start);

    let drawn = hub.roadstead(&["calendar", "-n", namespace]).await?;
    assert!(["█", "░", "class", "rival"].iter().all(|part| drawn.contains(part)), "{drawn}");
    let exported = hub.roadstead(&["calendar", "-A", "-o", "ics"]).await?;
    assert!(exported.contains(&format!("DTSTART:{}\r\n", start.strftime("%Y%m%dT%H%M%SZ"))), "{exported}");

    // Neither a question about another namespace nor a user who may not list reservations learns a name.
    let user = scene.user().await?;
    for (asker, scope) in [(hub, "-n default"), (&user, ""), (&user, "-A")] {
        let calendar = run_json(asker, &format!("calendar {scope}")).await?;
        assert!(calendar.items("/items/0/usage").iter().any(|step| step["reserved"]["cpu"] == "3"), "{calendar:?}");
        assert!(
            !["class", "rival", "borrower"].iter().any(|name| calendar.0.to_string().contains(name)),
            "{calendar:?}"
        );
    }

    hub.roadstead(&["cancel", "-n", namespace, "reservation/class", "rsv/rival"]).await?;
    eventually("the calendar is empty", async || {
        let calendar = run_json(hub, &format!("calendar -n {namespace}")).await?;
        ensure!(calendar.items("/items/0/windows").is_empty(), "{calendar:?}");
        Ok(())
    })
    .await
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

async fn run_json(cluster: &Cluster, line: &str) -> Result<Object> {
    cluster.roadstead_json(&words(line)).await
}

fn time(object: &Object, pointer: &str) -> Result<Timestamp> {
    object.text(pointer).parse().with_context(|| format!("no time at {pointer} of {:#}", object.0))
}

/// Estimates allow for grace periods and a margin.
#[track_caller]
fn assert_near(time: Timestamp, expected: Timestamp) {
    assert!(time.duration_since(expected).abs() < SignedDuration::from_mins(3), "{time} is far from {expected}");
}
