//! Several scenarios on one testbed, each reported by name.
//!
//! `SCENARIO=word cargo test` plays only those whose names hold the word. `--nocapture` shows how long each took.

use std::{
    env,
    fmt::Write as _,
    io::{self, Write as _},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Instant,
};

use anyhow::{Context as _, Result, anyhow, bail};
use futures::{
    FutureExt as _,
    future::{LocalBoxFuture, join_all},
};
use jiff::Timestamp;

use crate::{Scene, Testbed};

/// How many lines of the controller's log a failure shows, of each sort.
const LOG_LINES: usize = 20;

/// A story with a name. [`scenarios!`](crate::scenarios) makes them.
pub struct Scenario {
    /// The name of its function.
    pub name: &'static str,
    /// The function.
    pub story: for<'a> fn(&'a Scene) -> LocalBoxFuture<'a, Result<()>>,
}

/// A list of [`Scenario`]s, from functions of the form `async fn(&Scene) -> Result<()>`.
#[macro_export]
macro_rules! scenarios {
    ($($story:ident),* $(,)?) => {
        vec![$($crate::Scenario { name: stringify!($story), story: |scene| Box::pin($story(scene)) }),*]
    };
}

/// Says that a test is skipped, and why.
pub fn skip(reason: &str) {
    // `eprintln!` would be captured, and so never shown for a test that passes.
    let _ = io::stderr().write_all(format!("skipped: {reason}\n").as_bytes());
}

/// The seed of a test's random choices: `SEED`, or else 1.
pub fn seed() -> Result<u64> {
    env::var("SEED").map_or(Ok(1), |text| text.parse()).context("SEED must be a whole number")
}

impl Testbed {
    /// Plays scenarios side by side. They must keep to their own scenes.
    pub async fn play(self: &Arc<Self>, scenarios: Vec<Scenario>) -> Result<()> {
        let outcomes = join_all(chosen(scenarios).map(|scenario| self.play_one(scenario))).await;
        self.report(outcomes)
    }

    /// Plays scenarios one after another, for those that change the whole fleet. The first failure ends the run.
    pub async fn play_in_turn(self: &Arc<Self>, scenarios: Vec<Scenario>) -> Result<()> {
        for scenario in chosen(scenarios) {
            self.report(vec![self.play_one(scenario).await])?;
        }
        Ok(())
    }

    async fn play_one(self: &Arc<Self>, Scenario { name, story }: Scenario) -> Result<()> {
        let (began, scene) = (Instant::now(), Scene::new(self, name).await?);
        let outcome = AssertUnwindSafe(story(&scene)).catch_unwind().await.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(anyhow!("{}", message.unwrap_or("it panicked")))
        });
        println!("scenario `{name}` took {:.0?}", began.elapsed());
        outcome.map_err(|error| {
            let lines = tail(&self.log(), &scene.namespace);
            anyhow!("scenario `{name}` failed: {error:#}\nthe controller on `{}`:\n{lines}", scene.namespace)
        })
    }

    fn report(&self, outcomes: Vec<Result<()>>) -> Result<()> {
        let mut report = String::new();
        for failure in outcomes.into_iter().filter_map(Result::err) {
            writeln!(report, "{failure:#}")?;
        }
        let log = self.log();
        if let Some(start) = log.find("panicked at") {
            writeln!(report, "the controller {}", indented(log[start..].lines().take(LOG_LINES)))?;
        }
        if report.is_empty() {
            return Ok(());
        }
        bail!("{report}its last warnings:\n{}\nthe end of its log:\n{}", tail(&log, " WARN "), tail(&log, ""))
    }
}

fn chosen(scenarios: Vec<Scenario>) -> impl Iterator<Item = Scenario> {
    let word = env::var("SCENARIO").unwrap_or_default();
    scenarios.into_iter().filter(move |scenario| scenario.name.contains(&word))
}

/// The latest lines that hold `text`, whichever replica wrote them. A line with no time stays after the one before it.
fn tail(log: &str, text: &str) -> String {
    let timed = log.lines().scan(Timestamp::MIN, |time, line| {
        *time = line.split(' ').next().and_then(|word| word.parse().ok()).unwrap_or(*time);
        Some((*time, line))
    });
    let mut lines: Vec<_> = timed.filter(|(_, line)| line.contains(text)).collect();
    lines.sort_by_key(|(time, _)| *time);
    indented(lines[lines.len().saturating_sub(LOG_LINES)..].iter().map(|(_, line)| *line))
}

fn indented<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.flat_map(|line| ["    ", line, "\n"]).collect()
}
