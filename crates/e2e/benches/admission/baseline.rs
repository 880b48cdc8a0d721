//! The shape of the baseline in Kueue's scheduler performance test, run as Jobs.
//!
//! Every queue gets three streams of Jobs at once, and more than its quota can run. This module also plays the Job
//! controller, with the fewest writes that tell a queue what it must know: one to complete a Job, one to acknowledge a
//! preemption, and one to take that back.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use roadstead_api::names::PRIORITY_CLASS_LABEL;
use roadstead_e2e::{
    Object,
    manifest::{self, KUEUE},
};
use roadstead_runtime::{Connection, ObjectKey, Resource};
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};

use crate::{
    controller::Program,
    jobs::{self, IN_FLIGHT, Job, Jobs, set_suspend},
    report::Figures,
    scenario::{Contestant, costs, during},
    stage::{QUEUES, Stage},
};

/// How many Jobs the whole workload has.
pub const JOBS: u32 = 15_000;

const NOMINAL_CPUS: u32 = 20;
const BORROWING_LIMIT: u32 = 100;

struct Class {
    name: &'static str,
    figure: &'static str,
    /// How many each queue gets in the whole workload.
    count: u32,
    /// The time before each arrives.
    gap: Duration,
    runs_for: Duration,
    cpus: u32,
    priority: u32,
}

static CLASSES: [Class; 3] = [
    Class {
        name: "large",
        figure: "mean time to admit large, s",
        count: 50,
        gap: Duration::from_millis(1_200),
        runs_for: Duration::from_millis(1_000),
        cpus: 20,
        priority: 200,
    },
    Class {
        name: "medium",
        figure: "mean time to admit medium, s",
        count: 100,
        gap: Duration::from_millis(500),
        runs_for: Duration::from_millis(500),
        cpus: 5,
        priority: 100,
    },
    Class {
        name: "small",
        figure: "mean time to admit small, s",
        count: 350,
        gap: Duration::from_millis(100),
        runs_for: Duration::from_millis(200),
        cpus: 1,
        priority: 50,
    },
];

/// The fewest Jobs in which every queue has the classes in their proportions.
const SMALLEST_WORKLOAD: u32 = JOBS / 50;

impl Class {
    /// How many each queue gets in a workload of `jobs`.
    fn count_in(&self, jobs: u32) -> u32 {
        self.count * jobs / JOBS
    }

    fn manifest(&self, suffix: &str, queue: u32) -> Object {
        let job = jobs::manifest(&format!("{}-{suffix}", self.name), queue);
        job.cpu(&self.cpus.to_string()).label(PRIORITY_CLASS_LABEL, self.name)
    }

    fn cpu_seconds(&self, held: Duration) -> f64 {
        f64::from(self.cpus) * held.as_secs_f64()
    }
}

/// The least size, from `asked` upwards, that keeps the workload's shape.
pub fn size(asked: u32) -> u32 {
    asked.next_multiple_of(SMALLEST_WORKLOAD)
}

/// How long the work would take if it kept all of the quota in use.
fn work_seconds(jobs: u32) -> f64 {
    let work = CLASSES.iter().map(|class| class.cpu_seconds(class.runs_for * class.count_in(jobs)));
    work.sum::<f64>() / f64::from(NOMINAL_CPUS)
}

/// The time under which no scheduler can finish: that of the work, or until the last Job to arrive has run.
pub fn shortest_seconds(jobs: u32) -> f64 {
    let ends = CLASSES.iter().map(|class| (class.gap * class.count_in(jobs) + class.runs_for).as_secs_f64());
    ends.fold(work_seconds(jobs), f64::max)
}

pub async fn run(program: &Program, contestant: Contestant, jobs: u32) -> Result<Figures> {
    let stage = Stage::start(program, QUEUES * NOMINAL_CPUS, cluster_queue).await?;
    let classes = CLASSES.iter().map(|class| {
        manifest::object(KUEUE, "WorkloadPriorityClass", class.name).with(json!({"value": class.priority}))
    });
    stage.hub.apply(classes).await?;
    let (floor, mut controller) = match contestant {
        Contestant::Floor(width) => (Some(stage.connect(width).await?), None),
        Contestant::Roadstead => (None, Some(program.start(&stage)?)),
    };
    let (user, players) =
        (Jobs::watch(&stage).await?, Players { floor, job_controller: stage.connect(IN_FLIGHT).await? });

    // One Job that is not counted shows that the contestant is ready.
    let [.., small] = &CLASSES;
    during(&mut controller, players.clone().play(user.create(small.manifest("first", 0)).await?, small)).await?;

    let (writes, began) = (stage.writes().await?, Instant::now());
    let streams = CLASSES.iter().flat_map(|class| (0..QUEUES).map(move |queue| (class, queue)));
    let streams = streams.map(async |(class, queue)| {
        let mut lives = JoinSet::new();
        for number in 1..=class.count_in(jobs) {
            sleep_until(began + class.gap * number).await;
            let job = user.create(class.manifest(&number.to_string(), queue)).await?;
            lives.spawn(players.clone().play(job, class));
        }
        lives.join_all().await.into_iter().collect::<Result<Vec<_>>>()
    });
    let lives = Vec::from_iter(during(&mut controller, try_join_all(streams)).await?.into_iter().flatten());
    let wall = began.elapsed().as_secs_f64();

    // Each stream waits for the API server, so one that cannot keep up stretches the arrivals.
    let arrivals = lives.iter().map(|life| (life.created - began).as_secs_f64()).fold(0.0, f64::max);
    let mut figures = vec![("wall time, s", wall), ("start to last arrival, s", arrivals)];
    for class in &CLASSES {
        let waits = lives.iter().filter(|life| life.class.name == class.name).map(|life| life.waited.as_secs_f64());
        figures.push((class.figure, waits.sum::<f64>() / f64::from(class.count_in(jobs) * QUEUES)));
    }
    if contestant == Contestant::Roadstead {
        let held: f64 = lives.iter().map(|life| life.class.cpu_seconds(life.held)).sum();
        figures.extend([
            ("wall time over the shortest possible", wall / shortest_seconds(jobs)),
            ("nominal quota held by Jobs, %", 100.0 * held / f64::from(QUEUES * NOMINAL_CPUS) / wall),
            ("nominal quota spent on finished work, %", 100.0 * work_seconds(jobs) / wall),
            ("preemptions", lives.iter().map(|life| f64::from(life.preemptions)).sum()),
        ]);
    }
    figures.extend(costs(&stage, controller).await?);
    figures.push(("API writes a Job, by all clients", (stage.writes().await? - writes) / f64::from(jobs)));
    Ok(figures)
}

fn cluster_queue(name: &str) -> Object {
    let preemption = json!({"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"});
    manifest::cluster_queue(name, NOMINAL_CPUS)
        .spec(json!({"preemption": preemption}))
        .with_at("/spec/resourceGroups/0/flavors/0/resources/0", json!({"borrowingLimit": BORROWING_LIMIT}))
}

/// What became of one Job.
struct Life {
    class: &'static Class,
    created: Instant,
    /// From its creation to its first admission.
    waited: Duration,
    /// From each admission until it was complete or had stopped.
    held: Duration,
    preemptions: u32,
}

/// The clients that act on a Job once it exists.
#[derive(Clone)]
struct Players {
    floor: Option<Connection>,
    job_controller: Connection,
}

impl Players {
    /// Sees a Job through to its end. After a preemption it runs again from the start.
    async fn play(self, mut job: Job, class: &'static Class) -> Result<Life> {
        let created = Instant::now();
        if let Some(floor) = &self.floor {
            set_suspend(floor, &job.key, false).await?;
        }
        let mut admitted = job.flipped().await?;
        let mut life = Life { class, created, waited: admitted - created, held: Duration::ZERO, preemptions: 0 };
        while let Ok(preempted) = timeout_at(admitted + class.runs_for, job.flipped()).await {
            preempted?;
            self.report(&job.key, json!({"active": 0, "conditions": [condition("Suspended", "True")]})).await?;
            life.held += admitted.elapsed();
            life.preemptions += 1;
            admitted = job.flipped().await?;
            // Or else the next preemption would look acknowledged before it began.
            self.report(&job.key, json!({"conditions": [condition("Suspended", "False")]})).await?;
        }
        let (now, conditions) = (now(), [condition("SuccessCriteriaMet", "True"), condition("Complete", "True")]);
        self.report(
            &job.key,
            json!({"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions}),
        )
        .await?;
        life.held += admitted.elapsed();
        Ok(life)
    }

    async fn report(&self, job: &ObjectKey, status: Value) -> Result<()> {
        let written = self.job_controller.merge_patch_status(&Resource::JOBS, job, json!({"status": status})).await;
        written.map(drop).with_context(|| format!("cannot write the status of Job `{job}`"))
    }
}

fn condition(name: &str, status: &str) -> Value {
    json!({"type": name, "status": status, "lastTransitionTime": now()})
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
