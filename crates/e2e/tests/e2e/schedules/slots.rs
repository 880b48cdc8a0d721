//! Slots, and the policies for them, with Jobs as the work.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::{Controller, Object, Scenario, Scene, Testbed, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

use super::{API, RARELY, RUN_NOW, drain, history, job_schedule, request, run_in, run_that, time, until_event};

const FOREVER: &str = "sleep 100000";

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        history_is_bounded,
        forbid_misses_slots,
        queue_waits,
        replace_stops_the_earlier_run,
        timeouts_are_retried,
        the_commands,
        bad_schedules_say_why,
        a_slot_gets_its_booked_room,
        the_default_queue_is_not_bypassed,
    ]
}

/// The metrics of the schedules that the scenarios left, as their statuses have them.
pub async fn check_metrics(testbed: &Arc<Testbed>, controller: &Controller) -> Result<()> {
    let schedules = testbed.hub.list(&testbed.hub.resource(API, "Schedule").await?, "", "").await?;
    for schedule in schedules.iter().filter(|it| ["often", "slow"].contains(&it.name())) {
        let labels = [("namespace", schedule.namespace()), ("schedule", schedule.name())];
        let success = time(schedule, "/status/lastSuccessTime").map_or(0, |time| time.as_second());
        for (name, expected) in [
            ("roadstead_schedule_last_success_time_seconds", success as f64),
            ("roadstead_schedule_missed_slots_total", schedule.count("/status/missed") as f64),
        ] {
            assert_eq!(controller.metric(name, &labels).await?, expected, "{name} of {schedule}");
        }
        ensure!(controller.metric("roadstead_schedule_claim_delay_seconds_count", &[]).await? > 0.0);
    }
    Ok(())
}

fn job_of(scene: &Scene, run: &Object) -> Object {
    manifest::object("batch/v1", "Job", run.text("/status/work/name")).in_namespace(&scene.namespace)
}

async fn history_is_bounded(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let often = job_schedule(scene, "often", "@every 2s", "true").spec(json!({"history": {"succeeded": 1}}));
    let often = scene.submit(often).await?;
    let first = run_in(scene, &often, "Succeeded").await?;
    ensure!(time(&first, "/metadata/creationTimestamp")? >= time(&first, "/spec/slot")?, "it was claimed early");
    scene.hub().until_gone(&first).await?;
    until_event(scene, &often, "Succeeded").await?;

    let status = drain(scene, &often).await?;
    ensure!(status.is("Healthy") && status["status"]["nextTime"].is_null(), "{}", status.summary());
    let last = eventually("one run is left", async || {
        let mut runs = history(scene, &often).await?;
        ensure!(runs.len() == 1, "there are {}", runs.len());
        Ok(runs.remove(0))
    });
    assert_eq!(status["status"]["lastSuccessTime"], last.await?["status"]["finishTime"]);
    scene.hub().until_gone(&job_of(scene, &first)).await
}

async fn forbid_misses_slots(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let slow = scene.submit(job_schedule(scene, "slow", "@every 2s", FOREVER)).await?;
    let run = run_in(scene, &slow, "Running").await?;
    let is_overlapping =
        |it: &Object| it.count("/status/missed") >= 2 && it.text("/status/lastMiss/reason") == "Overlap";
    scene.hub().until(&slow, "has missed slots", is_overlapping).await?;
    assert_eq!(history(scene, &slow).await?.len(), 1);
    until_event(scene, &slow, "Missed").await?;

    scene.hub().patch(&slow, json!({"spec": {"suspend": true}})).await?;
    scene.hub().until(&slow, "is suspended", |it| it.has_condition("Ready", "Suspended")).await?;
    scene.hub().delete(&job_of(scene, &run)).await?;
    let has_failed = |it: &Object| it.has_condition("Healthy", "Deleted") && it.count("/status/active") == 0;
    scene.hub().until(&slow, "says that its Job was deleted", has_failed).await.map(drop)
}

async fn queue_waits(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let queued = job_schedule(scene, "queued", "@every 2s", FOREVER).spec(json!({"overlap": "Queue"}));
    let queued = scene.submit(queued).await?;
    let (first, second) = (run_in(scene, &queued, "Running").await?, run_in(scene, &queued, "Pending").await?);
    scene.hub().until(&queued, "has missed a third slot", |it| it.count("/status/missed") > 0).await?;
    assert_eq!(scene.hub().list(&Resource::JOBS, &scene.namespace, "").await?.len(), 1);

    scene.hub().delete(&job_of(scene, &first)).await?;
    scene.in_phase(&second, "Running").await?;
    scene.hub().delete(&queued).await
}

async fn replace_stops_the_earlier_run(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let replacing = job_schedule(scene, "replacing", RARELY, FOREVER).spec(json!({"overlap": "Replace"}));
    let replacing = scene.submit(replacing.annotate(RUN_NOW, "at once")).await?;
    let first = run_in(scene, &replacing, "Running").await?;
    request(scene, &replacing).await?;
    run_that(scene, &replacing, "took its place", |run| run.phase() == "Running" && run.uid() != first.uid()).await?;
    assert_eq!(scene.hub().get(&first).await?.phase(), "Replaced");
    ensure!(scene.hub().find(&job_of(scene, &first)).await?.is_none(), "both Jobs exist");
    Ok(())
}

async fn timeouts_are_retried(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let policy = json!({"retries": 1, "retryDelay": "1s"});
    let hanging = job_schedule(scene, "hanging", RARELY, FOREVER).spec(policy.clone()).spec(json!({"timeout": "2s"}));
    let failing = job_schedule(scene, "failing", RARELY, "exit 3").spec(policy);
    let hanging = scene.submit(hanging.annotate(RUN_NOW, "1")).await?;
    let failing = scene.submit(failing.annotate(RUN_NOW, "1")).await?;
    for (schedule, reason, words) in [(&hanging, "TimedOut", "within 2s"), (&failing, "JobFailed", "exit code 3")] {
        assert_eq!(run_in(scene, schedule, "Failed").await?.count("/status/attempts"), 2);
        scene.hub().until(schedule, "says why", |it| it.has_condition("Healthy", reason) && it.says(words)).await?;
    }
    let jobs = scene.hub().list(&Resource::JOBS, &scene.namespace, "").await?;
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job.name()[..7])), ["failing", "failing"]);
    until_event(scene, &failing, "Retrying").await
}

async fn the_commands(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let spec = json!({"timeZone": "Asia/Tokyo", "jitter": "10m"});
    let yearly = scene.submit(job_schedule(scene, "yearly", "0 9 1 7 *", "true").spec(spec)).await?;
    scene.submit(job_schedule(scene, "broken", RARELY, "exit 1").spec(json!({"suspend": true}))).await?;
    let next = time(&scene.hub().until(&yearly, "is ready", |it| it.is("Ready")).await?, "/status/nextTime")?;
    let printed =
        scene.hub().roadstead(&["schedule", "next", "0 9 1 7 *", "--time-zone=Asia/Tokyo", "--count=1"]).await?;
    ensure!(printed.ends_with("-07-01T00:00:00Z\n"), "{printed}");
    ensure!((0..600).contains(&next.duration_since(printed.trim().parse::<Timestamp>()?).as_secs()), "{next}");

    let command = |words: &[&'static str]| [&["schedule"], words, &["-n", scene.namespace.as_str()]].concat();
    let ran = scene.hub().roadstead(&command(&["run", "yearly", "--wait"])).await?;
    ensure!(ran.contains("succeeded in"), "{ran}");
    let runs = scene.hub().roadstead(&command(&["history", "yearly"])).await?;
    ensure!(runs.lines().count() == 2 && runs.contains("Succeeded") && runs.contains("-now-"), "{runs}");
    for (words, complaint) in
        [(&["run", "broken", "--wait"][..], "exit code 1"), (&["history", "nothing"], "there is no schedule `nothing`")]
    {
        let error = scene.hub().roadstead_error(&command(words)).await?;
        ensure!(error.contains(complaint), "{error}");
    }
    scene.hub().until(&yearly, "has succeeded", |it| it.is("Healthy")).await?;
    let list = scene.hub().roadstead(&command(&["list"])).await?;
    ensure!(list.contains("Suspended") && list.contains("Asia/Tokyo") && list.contains("s ago"), "{list}");
    Ok(())
}

async fn bad_schedules_say_why(scene: &Scene) -> Result<()> {
    for (name, expression, reason, words) in [
        ("minute", "61 * * * *", "InvalidSchedule", "minute field"),
        ("zone", "TZ=Mars/Olympus @daily", "InvalidSchedule", "not a time zone"),
        ("never", "0 0 30 2 *", "NeverFires", "five years"),
    ] {
        let bad = scene.submit(job_schedule(scene, name, expression, "true")).await?;
        scene.hub().until(&bad, "says why", |it| it.has_condition("Ready", reason) && it.says(words)).await?;
        until_event(scene, &bad, reason).await?;
        scene.hub().patch(&bad, json!({"spec": {"schedule": RARELY}})).await?;
        scene.hub().until(&bad, "is mended", |it| it.is("Ready")).await?;
    }
    let refused = job_schedule(scene, "refused", RARELY, "true").annotate(RUN_NOW, "1");
    let refused = refused.with_at("/spec/target/job/spec/template/spec", json!({"restartPolicy": "Always"}));
    let refused = scene.submit(refused).await?;
    scene
        .hub()
        .until(&refused, "says why", |it| it.has_condition("Healthy", "Refused") && it.says("restartPolicy"))
        .await?;

    for example in Object::from_yaml(include_str!("../../../../../examples/backups.yaml"))? {
        let example = scene.submit(example).await?;
        scene.hub().until(&example, "is valid", |it| it.is("Ready")).await?;
    }

    let two = job_schedule(scene, "two", RARELY, "true").spec(json!({"target": {"cloudNativePG": {"cluster": "db"}}}));
    let refusal = scene.hub().refusal(two.in_namespace(&scene.namespace)).await?;
    ensure!(refusal.contains("spec.target"), "{refusal}");
    Ok(())
}

async fn a_slot_gets_its_booked_room(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(4).await?;
    let nodes = &scene.pod("any")["spec"]["nodeSelector"];
    let room = json!({"length": "2m", "podSets": [{"count": 1, "requests": {"cpu": "1"}, "nodeSelector": nodes}]});
    let booked =
        job_schedule(scene, "booked", "@every 8s", "true").spec(json!({"queueName": "main", "reservation": room}));
    let booked = scene.submit(booked).await?;
    scene.hub().until(&booked, "has its room", |it| it.is("Reserved")).await?;
    let job = eventually("a Job has run in booked room", async || {
        let jobs = scene.hub().list(&Resource::JOBS, &scene.namespace, "roadstead.dev/reservation").await?;
        jobs.into_iter().find(Object::has_succeeded).ok_or_else(|| anyhow::anyhow!("none has"))
    });
    let job = job.await?;
    ensure!(job.is_admitted() && job["metadata"]["labels"]["roadstead.dev/reservation"] == job.name(), "{}", job.0);

    drain(scene, &booked).await?;
    let reservations = scene.hub().resource(API, "Reservation").await?;
    eventually("all room is given up", async || {
        ensure!(scene.hub().list(&reservations, &scene.namespace, "").await?.is_empty(), "some is not");
        Ok(())
    })
    .await
}

async fn the_default_queue_is_not_bypassed(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.named_queue("default", 0, json!({})).await?;
    let plain = scene.submit(job_schedule(scene, "plain", RARELY, "true").annotate(RUN_NOW, "1")).await?;
    let run =
        run_that(scene, &plain, "waits for quota", |run| run.text("/status/message").contains("in its queue")).await?;
    ensure!(scene.pods(&scene.hub().get(&job_of(scene, &run)).await?).await?.is_empty());
    Ok(())
}
