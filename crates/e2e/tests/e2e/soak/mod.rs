//! All five components under load, while the leader is killed or frozen, API servers restart, etcd is compacted and
//! members are cut off.
//!
//! | Module | Job |
//! |---|---|
//! | `replicas` | Keeps two controllers running, as a kubelet would |
//! | `load` | Clients that each ask for one thing, wait until it is done, delete it, and begin again |
//! | `faults` | What goes wrong meanwhile |
//! | `checker` | What must never happen |
//! | `memory` | Whether the controllers grow |
//!
//! `SEED=N` picks other work, and another order of faults. `SOAK_MINUTES` is how long [`at_length`] lasts.

mod checker;
mod faults;
mod load;
mod memory;
mod replicas;
mod tally;

use std::{
    convert::Infallible,
    env, fs,
    io::{self, Write as _},
    process,
    time::Duration,
};

use anyhow::{Context as _, Result};
use fastrand::Rng;
use roadstead_e2e::{Scene, Testbed, scenarios};
use tokio::time::{Instant, interval_at, sleep};

use self::{
    checker::{Checker, Inventory},
    faults::Faults,
    load::Load,
    replicas::Replicas,
    tally::Tally,
};

/// Several faults in a row can hold up one piece of work, and more so on a busy machine.
const PATIENCE: Duration = Duration::from_secs(240);
const PAUSE: Duration = Duration::from_millis(500);

#[tokio::test(flavor = "multi_thread")]
async fn briefly() -> Result<()> {
    Testbed::start(2).await?.play(scenarios![each_fault_once]).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes twenty minutes: `make soak` runs it"]
async fn at_length() -> Result<()> {
    Testbed::start(2).await?.play(scenarios![fault_after_fault]).await
}

async fn each_fault_once(scene: &Scene) -> Result<()> {
    soak(scene, None).await
}

async fn fault_after_fault(scene: &Scene) -> Result<()> {
    let minutes = env::var("SOAK_MINUTES").map_or(Ok(20), |text| text.parse::<u64>());
    soak(scene, Some(Duration::from_mins(minutes.context("SOAK_MINUTES must be a whole number")?))).await
}

/// What the clients and the faults share.
struct Soak<'a> {
    scene: &'a Scene,
    replicas: &'a Replicas,
    checker: &'a Checker,
    tally: &'a Tally,
    is_long: bool,
}

/// With no `length`, it lasts until each fault has struck once.
async fn soak(scene: &Scene, length: Option<Duration>) -> Result<()> {
    let seed = roadstead_e2e::seed()?;
    let (replicas, checker, tally) = (Replicas::default(), Checker::start(&scene.testbed).await?, Tally::default());
    let soak = Soak { scene, replicas: &replicas, checker: &checker, tally: &tally, is_long: length.is_some() };
    // Takeovers are most of a brief soak. A shorter Lease than this is lost too often on a busy machine.
    let flags: &[&str] = if length.is_some() { &[] } else { &["--lease-duration=8s"] };
    let outcome = tokio::select! {
        outcome = Box::pin(soak.play(Rng::with_seed(seed), length)) => outcome,
        Err(error) = Box::pin(replicas.keep(&scene.testbed, flags, &tally)) => Err(error),
        Err(error) = Box::pin(checker.watch()) => Err(error),
        never = soak.show_progress(), if length.is_some() => match never {},
    };
    let summary = format!("SEED={seed}\n{tally}\n{checker}");
    match &outcome {
        Ok(()) if length.is_some() => say(&summary),
        Ok(()) => println!("{summary}"),
        Err(_) => {
            let log = env::temp_dir().join(format!("roadstead-soak-{}.log", process::id()));
            fs::write(&log, scene.testbed.log())?;
            println!("{summary}\nthe controllers' logs are kept in {}", log.display());
        }
    }
    outcome
}

impl Soak<'_> {
    async fn play(&self, mut random: Rng, length: Option<Duration>) -> Result<()> {
        self.replicas.until_settled().await?;
        load::furnish(self.scene).await?;
        let inventory = Inventory::take(&self.scene.testbed).await?;
        let load = Load::begin(self, length).await?;

        let (faults, for_faults) = (Faults::new(self), random.fork());
        let faults = async {
            let memory = faults.play(for_faults, length).await?;
            load.stop();
            anyhow::Ok(memory)
        };
        let (memory, ()) = tokio::try_join!(faults, load.run(random))?;
        load.end().await?;
        inventory.until_restored(&self.scene.testbed).await?;
        self.checker.conclude().await?;

        let Some(memory) = memory else { return Ok(()) };
        say(&memory.to_string());
        memory.check()
    }

    async fn show_progress(&self) -> Infallible {
        let (began, minute) = (Instant::now(), Duration::from_mins(1));
        let mut minutes = interval_at(began + minute, minute);
        loop {
            let minutes = (minutes.tick().await - began).as_secs() / 60;
            say(&format!("minute {minutes}: {}; {}", self.tally.progress(), memory::now(self.replicas)));
        }
    }
}

/// Repeats `attempt` until it succeeds, as a client does while a webhook or an API server is away.
async fn persist<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(PAUSE).await,
            outcome => return outcome.with_context(|| format!("waited {PATIENCE:?} until {what}")),
        }
    }
}

/// `eprintln!` would be captured until the test has ended.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
