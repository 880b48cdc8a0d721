//! What is measured, and the three scenarios in which no Job ever finishes.

use std::{fmt, time::Duration};

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use futures::{
    StreamExt as _, TryStreamExt as _,
    future::try_join_all,
    stream::{self, FuturesUnordered},
};
use roadstead_e2e::manifest::cluster_queue;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use crate::{
    baseline,
    controller::{Controller, Program},
    jobs::{self, IN_FLIGHT, Job, Jobs, set_suspend},
    report::{Figures, percentile},
    stage::{QUEUES, Stage},
};

/// The numbers of calls in flight from which the floor takes its best.
const WIDTHS: [usize; 6] = [4, 8, 16, 32, 64, 128];

/// How many Jobs each of those is tried on.
const TRIAL_JOBS: u32 = 1_000;

/// The time between arrivals in `latency`: long enough for each Job to find the contestant idle.
const ARRIVAL_GAP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// 3,000 Jobs wait in 30 queues with quota for all, and then the controller starts
    Drain,
    /// 300 Jobs arrive at 10 a second at an idle controller
    Latency,
    /// 10,000 Jobs wait behind full quota
    Backlog,
    /// Kueue's baseline: 15,000 Jobs of three sizes and priorities compete for quota, with preemption
    Baseline,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Contestant {
    /// A bare client, with so many calls in flight.
    Floor(usize),
    Roadstead,
}

impl Scenario {
    /// How many Jobs a run has.
    pub fn size(self, asked: Option<u32>) -> u32 {
        match self {
            Self::Drain => asked.unwrap_or(3_000),
            Self::Latency => asked.unwrap_or(300),
            Self::Backlog => asked.unwrap_or(10_000),
            Self::Baseline => baseline::size(asked.unwrap_or(baseline::JOBS)),
        }
    }

    /// The floor at its best, and what it is in words.
    pub async fn floor(self, program: &Program, jobs: u32) -> Result<(Contestant, String)> {
        let (width, words) = match self {
            Self::Drain => {
                let width = best_width(program, jobs.min(TRIAL_JOBS)).await?;
                (width, format!("a bare client with {width} calls in flight, the fastest of {WIDTHS:?}"))
            }
            Self::Latency => (IN_FLIGHT, "a bare client that admits each Job as soon as it is created".to_owned()),
            Self::Backlog => (IN_FLIGHT, "Roadstead with no Job waiting".to_owned()),
            Self::Baseline => {
                let shortest = baseline::shortest_seconds(jobs);
                (
                    IN_FLIGHT,
                    format!("a bare client that ignores quota. Within quota, no run ends in under {shortest:.0} s"),
                )
            }
        };
        Ok((Contestant::Floor(width), words))
    }

    /// One run, on a control plane of its own.
    pub async fn run(self, program: &Program, contestant: Contestant, jobs: u32) -> Result<Figures> {
        match self {
            Self::Drain => drain(program, contestant, jobs).await,
            Self::Latency => latency(program, contestant, jobs).await,
            Self::Backlog => backlog(program, if contestant == Contestant::Roadstead { jobs } else { 0 }).await,
            Self::Baseline => baseline::run(program, contestant, jobs).await,
        }
    }
}

async fn drain(program: &Program, contestant: Contestant, count: u32) -> Result<Figures> {
    let stage = Stage::start(program, count, |name| cluster_queue(name, count)).await?;
    let user = Jobs::watch(&stage).await?;
    let mut jobs = user.create_many(count).await?;
    let (writes, began) = (stage.writes().await?, Instant::now());
    let mut controller = match contestant {
        Contestant::Floor(width) => set_all(&stage, width, &jobs, false).await.map(|()| None)?,
        Contestant::Roadstead => Some(program.start(&stage)?),
    };
    let times = during(&mut controller, try_join_all(jobs.iter_mut().map(Job::flipped))).await?;
    let (first, last) = times.iter().min().zip(times.iter().max()).context("there were no Jobs")?;

    let mut figures = vec![
        ("admissions a second", f64::from(count - 1) / (*last - *first).as_secs_f64()),
        ("start to last admission, s", (*last - began).as_secs_f64()),
    ];
    figures.extend(costs(&stage, controller).await?);
    figures.push(("API writes a Job", (stage.writes().await? - writes) / f64::from(count)));
    Ok(figures)
}

async fn latency(program: &Program, contestant: Contestant, count: u32) -> Result<Figures> {
    let stage = Stage::start(program, count + 1, |name| cluster_queue(name, count)).await?;
    let user = Jobs::watch(&stage).await?;
    let (floor, mut controller) = match contestant {
        Contestant::Floor(width) => (Some(stage.connect(width).await?), None),
        Contestant::Roadstead => (None, Some(program.start(&stage)?)),
    };
    let milliseconds_to_admit = async |number: u32, due: Instant| {
        let manifest = jobs::manifest(&format!("job-{number}"), number);
        sleep_until(due).await;
        let sent = Instant::now();
        let mut job = user.create(manifest).await?;
        if let Some(floor) = &floor {
            set_suspend(floor, &job.key, false).await?;
        }
        anyhow::Ok((job.flipped().await? - sent).as_secs_f64() * 1e3)
    };

    // One Job that is not timed shows that the contestant is ready.
    during(&mut controller, milliseconds_to_admit(count, Instant::now())).await?;
    if let Some(controller) = &mut controller {
        controller.settle(&stage).await?;
    }
    let began = Instant::now();
    let waits = try_join_all((0..count).map(|number| milliseconds_to_admit(number, began + ARRIVAL_GAP * number)));
    let waits = during(&mut controller, waits).await?;
    let at = |share| percentile(&waits, share).context("there were no Jobs");
    Ok(vec![("sent to admitted, p50, ms", at(0.5)?), ("sent to admitted, p99, ms", at(0.99)?)])
}

async fn backlog(program: &Program, waiting: u32) -> Result<Figures> {
    let stage = Stage::start(program, QUEUES, |name| cluster_queue(name, 1)).await?;
    let user = Jobs::watch(&stage).await?;
    // One Job a queue is admitted, and keeps the rest out.
    let mut jobs = user.create_many(QUEUES + waiting).await?;
    let writes = stage.writes().await?;
    let mut controller = program.start(&stage)?;
    let admissions = FuturesUnordered::from_iter(jobs.iter_mut().map(Job::flipped));
    controller.during(admissions.take(QUEUES as usize).try_collect::<Vec<_>>()).await?;

    let mut figures = costs(&stage, Some(controller)).await?;
    figures.push(("API writes in all", stage.writes().await? - writes));
    Ok(figures)
}

/// Does `work`, unless there is a controller and it ends first.
pub async fn during<T>(controller: &mut Option<Controller>, work: impl Future<Output = Result<T>>) -> Result<T> {
    match controller {
        Some(controller) => controller.during(work).await,
        None => work.await,
    }
}

/// What a controller has used by the time that it has nothing left to do.
pub async fn costs(stage: &Stage, controller: Option<Controller>) -> Result<Figures> {
    let Some(mut controller) = controller else { return Ok(Figures::new()) };
    controller.settle(stage).await?;
    Ok(vec![("controller's CPU, s", controller.cpu_seconds()?), ("peak memory, MiB", controller.peak_mebibytes()?)])
}

async fn set_all(stage: &Stage, width: usize, jobs: &[Job], suspend: bool) -> Result<()> {
    let client = stage.connect(width).await?;
    stream::iter(jobs).map(Ok).try_for_each_concurrent(width, |job| set_suspend(&client, &job.key, suspend)).await
}

/// Admits the same Jobs, and suspends them again, with each number of calls in flight.
async fn best_width(program: &Program, count: u32) -> Result<usize> {
    eprintln!("drain: finding how many calls in flight serve the floor best");
    let stage = Stage::start(program, count, |name| cluster_queue(name, count)).await?;
    let user = Jobs::watch(&stage).await?;
    let jobs = user.create_many(count).await?;
    let mut trials = Vec::new();
    for width in WIDTHS {
        let began = Instant::now();
        for suspend in [false, true] {
            set_all(&stage, width, &jobs, suspend).await?;
        }
        trials.push((began.elapsed(), width));
    }
    trials.into_iter().min().map(|(_, width)| width).context("there is no width to try")
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Roadstead { "Roadstead" } else { "the floor" })
    }
}
