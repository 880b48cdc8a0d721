//! Time, as the commands show it: limits, expected starts, backfill, loans, `reserve` and `calendar`.

use anyhow::{Context as _, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use roadstead_api::names;
use roadstead_e2e::{Cluster, Object, Scenario, Scene, eventually, manifest, scenarios};
use serde_json::json;

use crate::reservations::{HOUR, annotated_queue, announced, book, in_seconds, refused, reservation, window};

/// It reads how much of the whole cluster is reserved, so no other scene may have booked.
pub fn first() -> Vec<Scenario> {
    scenarios![a_class_is_booked_lent_and_shown]
}

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_short_job_passes_and_the_first_keeps_its_start,
        a_queue_gives_a_default_limit_and_a_maximum,
        a_job_says_whether_it_borrows,
        a_job_that_runs_already_is_told_of_a_booking,
        a_job_with_no_start_in_sight_is_told_why,
    ]
}

fn limited(job: Object, seconds: i64) -> Object {
    job.label(names::MAX_EXEC_TIME_SECONDS_LABEL, &seconds.to_string())
}

async fn a_queue_gives_a_default_limit_and_a_maximum(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let limits = json!({names::DEFAULT_TIME_LIMIT_ANNOTATION: "3s", names::MAX_TIME_LIMIT_ANNOTATION: "2h"});
    let queue = annotated_queue(scene, 4, limits).await?;

    let greedy = scene.submit(limited(scene.job("greedy"), 2 * HOUR + 1)).await?;
    let modest = scene.start(limited(scene.job("modest"), 2 * HOUR), 1).await?;
    let silent = scene.submit(scene.job("silent")).await?;
    scene.waiting(&greedy, "OverTimeLimit").await?;
    scene.hub().until(&silent, "is past its limit", |job| job.has_condition("Failed", "DeadlineExceeded")).await?;
    scene.running(&modest, 1).await?;

    let longer = json!({names::DEFAULT_TIME_LIMIT_ANNOTATION: null, names::MAX_TIME_LIMIT_ANNOTATION: "3h"});
    scene.hub().patch(&queue, json!({"metadata": {"annotations": longer}})).await?;
    scene.running(&greedy, 1).await?;
    scene.start(scene.job("capped"), 1).await?;
    assert_eq!(why(scene, "capped").await?["timeLimitSeconds"], 3 * HOUR);
    Ok(())
}

async fn a_job_says_whether_it_borrows(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(4).await?;
    let start = in_seconds(HOUR);
    let class = book(scene, reservation(scene, window("class", start, HOUR), 4, "1")).await?;
    let borrows = |job: Object, answer| job.annotate(names::BORROW_RESERVED_ROOM_ANNOTATION, answer);

    let wary = scene.submit(borrows(scene.job("wary"), "false")).await?;
    let long = scene.submit(limited(scene.job("long"), 2 * HOUR)).await?;
    scene.start(borrows(limited(scene.job("willing"), 2 * HOUR), "true"), 1).await?;
    assert_eq!(time(&why(scene, "willing").await?, "/borrowed/until")?, start);
    for job in [&wary, &long] {
        scene.waiting(job, "RoomReserved").await?;
    }

    scene.hub().delete(&class).await?;
    tokio::try_join!(scene.running(&wary, 1), scene.running(&long, 1))?;
    assert!(why(scene, "willing").await?["borrowed"].is_null());
    // The one that would not borrow does not give way either.
    let after_the_limits = reservation(scene, window("later", in_seconds(5 * HOUR), HOUR), 4, "1");
    refused(scene, after_the_limits, "QuotaShort").await.map(drop)
}

async fn a_job_that_runs_already_is_told_of_a_booking(scene: &Scene) -> Result<()> {
    // Use is counted by cluster, so this scene is known by a resource that no other has.
    const DEVICE: &str = "example.com/device";
    let devices = json!({"status": {"capacity": {DEVICE: "2"}, "allocatable": {DEVICE: "2"}}});
    scene.node_with(scene.hub(), "4", devices).await?;
    let quota = json!([{"name": "cpu", "nominalQuota": 4}, {"name": DEVICE, "nominalQuota": 2}]);
    let group =
        json!({"coveredResources": ["cpu", DEVICE], "flavors": [{"name": manifest::ANY_FLAVOR, "resources": quota}]});
    scene.queue_with(4, json!({"resourceGroups": [group]})).await?;
    let job = |name, cpu| scene.job(name).cpu(cpu).container(json!({"resources": {"limits": {DEVICE: 1}}}));
    scene.start(job("spared", "1"), 1).await?;
    let displaced = scene.start(job("displaced", "3"), 1).await?;

    let start = in_seconds(3 * HOUR + 7);
    book(scene, reservation(scene, window("class", start, HOUR), 2, "1")).await?;
    announced(scene, &displaced, "Borrowing").await?;
    let told = why(scene, "displaced").await?;
    assert_eq!((time(&told, "/borrowed/until")?, told.text("/borrowed/reservation")), (start, "class"));
    let jobs = scene.hub().roadstead(&["jobs", "-n", &scene.namespace]).await?;
    let borrowers: Vec<_> = jobs.lines().filter(|line| line.contains("Borrowing")).collect();
    assert!(matches!(borrowers[..], [line] if line.contains("displaced")), "{jobs}");

    let calendar = run_json(scene.hub(), &format!("calendar -n {}", scene.namespace)).await?;
    let steps = calendar.items("/items/0/usage");
    let at_the_start =
        steps.iter().find(|step| step["from"] == json!(start)).context("nothing changes at the start")?;
    assert_eq!([&steps[0]["running"][DEVICE], &at_the_start["running"][DEVICE]], ["2", "1"]);
    Ok(())
}

async fn a_job_with_no_start_in_sight_is_told_why(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(4).await?;
    scene.in_phase(&scene.submit(scene.pod("web")).await?, "Running").await?;
    let daily = window("class", in_seconds(HOUR), HOUR).spec(json!({"repeat": {"every": "Day", "timeZone": "UTC"}}));
    book(scene, reservation(scene, daily, 1, "2")).await?;
    for (job, cause) in [
        (scene.job("wide").cpu("4"), "the end of pods that are not queued"),
        (limited(scene.job("long").cpu("2"), 24 * HOUR), "gap between the windows of `reservation/class`"),
    ] {
        let job = scene.held(&scene.submit(job).await?).await?;
        let why = scene.hub().roadstead(&["why", job.name(), "-n", &scene.namespace]).await?;
        assert!(why.contains(cause), "{why}");
    }
    Ok(())
}

async fn a_short_job_passes_and_the_first_keeps_its_start(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    annotated_queue(scene, 4, json!({names::BACKFILL_ANNOTATION: "easy"})).await?;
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
    assert!(["█", "class", "rival"].iter().all(|part| drawn.contains(part)), "{drawn}");
    assert!(drawn.lines().any(|line| line.contains("% │") && line.contains('░')), "{drawn}");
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

async fn why(scene: &Scene, job: &str) -> Result<Object> {
    scene.hub().roadstead_json(&["why", job, "-n", &scene.namespace]).await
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
