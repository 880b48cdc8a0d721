//! Two replicas, with the leader killed around slots. A watch of the test's own sees every Job that ever exists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_e2e::{Object, Scenario, Scene, eventually, scenarios};
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watches};
use serde_json::json;

use super::{drain, job_schedule, time};

const FLAGS: [&str; 3] = ["--components=schedules", "--webhooks=off", "--lease-duration=7s"];
const PERIOD: i64 = 2;
const KILLS: usize = 4;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![each_slot_is_dispatched_once]
}

/// The UIDs of the Jobs of each schedule and slot.
#[derive(Default)]
struct Witness(Mutex<BTreeMap<(String, i64), BTreeSet<String>>>);

impl Subscriber for Witness {
    fn apply(&self, object: &Raw) {
        let job: Object = object.parse().expect("a Job is JSON");
        let slot = time(&job, "/metadata/annotations/roadstead.dev~1slot-time").expect("it is stamped").as_second();
        let schedule = job.text("/metadata/labels/roadstead.dev~1schedule").to_owned();
        self.0.lock().entry((schedule, slot)).or_default().insert(job.uid().to_owned());
    }

    fn delete(&self, _: &ObjectKey) {}
}

async fn each_slot_is_dispatched_once(scene: &Scene) -> Result<()> {
    let seed = roadstead_e2e::seed()?;
    let (mut random, witness) = (fastrand::Rng::with_seed(seed), Arc::new(Witness::default()));
    let jobs = Scope::all(Resource::JOBS).in_namespace(&scene.namespace);
    let watch = Watches::new(scene.hub().connection.clone()).subscribe(jobs, witness.clone());
    watch.synced().await;
    let mut leader = scene.testbed.run(&FLAGS).await?;

    let mut schedules = Vec::new();
    for name in ["first", "second", "third"] {
        // These Jobs end at once and their runs are soon pruned, which frees the names that would stop a double.
        let spec = json!({"catchUp": "All", "overlap": "Queue", "history": {"succeeded": 1}});
        let schedule = job_schedule(scene, name, &format!("@every {PERIOD}s"), "true").spec(spec);
        schedules.push(scene.submit(schedule.with_at("/spec/target/job/spec", json!({"completions": 0}))).await?);
    }
    let origin = time(&schedules[0], "/metadata/creationTimestamp")?.as_millisecond();
    for _ in 0..KILLS {
        eventually("it leads", async || leader.log().contains("INFO leading").then_some(()).context("it does not"))
            .await?;
        let standby = scene.testbed.run(&FLAGS).await?;
        // From just before a slot until its claim, its Job and the record of that are written.
        let moment = origin + random.i64(-10..120) - Timestamp::now().as_millisecond();
        tokio::time::sleep(Duration::from_millis(moment.rem_euclid(PERIOD * 1000).unsigned_abs())).await;
        std::mem::replace(&mut leader, standby).kill().await?;
    }

    let last_kill = Timestamp::now();
    for schedule in &schedules {
        let has_passed = |it: &Object| time(it, "/status/cursor/time").is_ok_and(|cursor| cursor > last_kill);
        scene.hub().until(schedule, "is past the last kill", has_passed).await?;
        assert_eq!(drain(scene, schedule).await?.count("/status/missed"), 0, "seed {seed}");
    }
    let seen = eventually("the watch has shown a Job for every slot", async || {
        let seen = witness.0.lock().clone();
        for schedule in &schedules {
            let first = time(schedule, "/metadata/creationTimestamp")?.as_second() + PERIOD;
            for slot in (first..=last_kill.as_second()).step_by(PERIOD as usize) {
                let key = (schedule.name().to_owned(), slot);
                ensure!(seen.contains_key(&key), "seed {seed}: {schedule} lost slot {slot}");
            }
        }
        Ok(seen)
    })
    .await?;
    ensure!(seen.values().all(|jobs| jobs.len() == 1), "seed {seed}: a slot had two Jobs: {seen:?}");
    leader.stop().await
}
