//! Schedules that may miss no slot. Their runs are soon pruned, which frees the names that would stop a double.
//!
//! Each is suspended after a few slots. One that went on could outrun a slow machine, and would then rightly miss some.

use anyhow::{Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use roadstead_e2e::{Object, manifest};
use serde_json::json;

use super::{super::checker::QUEUE_ANNOTATION, Soak, persist, remove, submit, until};

const QUEUE: &str = "calendar";

pub async fn prepare(soak: &Soak<'_>, scale: u32) -> Result<()> {
    soak.checker.set_quota(QUEUE, scale);
    submit(soak.scene.hub(), manifest::cluster_queue(QUEUE, scale)).await?;
    submit(soak.scene.hub(), manifest::local_queue(QUEUE, QUEUE).in_namespace(&soak.scene.namespace)).await.map(drop)
}

/// Its Jobs either end at once, or run a pod through the queue, for long enough that an excess of quota would show.
pub async fn run_for_a_while(soak: &Soak<'_>, name: &str, random: &mut Rng) -> Result<()> {
    let (scene, hub) = (soak.scene, soak.scene.hub());
    let (period, slots, completions, queue) = if random.bool() { (2, 6, 0, None) } else { (4, 3, 1, Some(QUEUE)) };
    let job = scene.plain_job(name).runs("sleep 2").spec(json!({"completions": completions}));
    let job = job.pod_template(json!({"metadata": {"annotations": {QUEUE_ANNOTATION: QUEUE}}}));
    let schedule = manifest::object("roadstead.dev/v1alpha1", "Schedule", name).spec(json!({
        "schedule": format!("@every {period}s"),
        "catchUp": "All",
        "overlap": "Queue",
        "history": {"succeeded": 1},
        "queueName": queue,
        "target": {"job": {"spec": job["spec"]}},
    }));
    let schedule = submit(hub, schedule.in_namespace(&scene.namespace)).await?;

    let origin = second(&schedule, "/metadata/creationTimestamp")?;
    let has_passed = |it: &Object| second(it, "/status/cursor/time").is_ok_and(|at| at >= origin + slots * period);
    let cursor = second(&until(hub, &schedule, "has claimed its slots", has_passed).await?, "/status/cursor/time")?;
    soak.checker.expect_slots(name, (1..).map(|slot| origin + slot * period).take_while(|time| *time <= cursor));

    persist("it is suspended", async || hub.patch(&schedule, json!({"spec": {"suspend": true}})).await).await?;
    let mut found = until(hub, &schedule, "says so", |it| it.has_condition("Ready", "Suspended")).await?;
    // Runs go one at a time, so patience is for each.
    while let active @ 1.. = found.count("/status/active") {
        found = until(hub, &schedule, "has finished a run", |it| it.count("/status/active") < active).await?;
    }
    ensure!(found.count("/status/missed") == 0 && found.is("Healthy"), "{found} has {}", found.summary());
    remove(hub, &schedule).await
}

fn second(object: &Object, pointer: &str) -> Result<i64> {
    Ok(object.text(pointer).parse::<Timestamp>()?.as_second())
}
