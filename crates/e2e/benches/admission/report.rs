//! The figures of every run, with the machine and the versions that gave them.

use std::{fmt, fs, thread};

use anyhow::Result;
use roadstead_sandbox::KUBERNETES_VERSION;
use serde::Serialize;

use crate::{
    controller::{Program, mebibytes, proc_field},
    scenario::{Contestant, Scenario},
};

/// What one run measured. Each name has its unit.
pub type Figures = Vec<(&'static str, f64)>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    machine: String,
    roadstead: String,
    webhooks: String,
    reservations: u32,
    kubernetes: &'static str,
    rounds: usize,
    pub scenarios: Vec<Comparison>,
}

/// Both contestants' runs of one scenario.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    scenario: Scenario,
    jobs: u32,
    floor_is: String,
    measures: Vec<Measure>,
}

#[derive(Default, Serialize)]
struct Measure {
    name: &'static str,
    floor: Samples,
    roadstead: Samples,
    /// Roadstead's median over the floor's.
    ratio: Option<f64>,
}

#[derive(Default, Serialize)]
struct Samples {
    median: Option<f64>,
    runs: Vec<f64>,
}

impl Report {
    pub async fn new(program: &Program, rounds: usize) -> Result<Self> {
        let cores = thread::available_parallelism()?;
        // Not every architecture names its processor there.
        let processor = proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.to_owned());
        let gibibytes = mebibytes("/proc/meminfo", "MemTotal")? / 1024.0;
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        Ok(Self {
            machine: format!("{cores} cores of {processor}, {gibibytes:.0} GiB, Linux {}", kernel.trim()),
            roadstead: format!("{} at {}", program.output("--version").await?.trim(), program.path.display()),
            webhooks: program.webhooks.clone(),
            reservations: program.reservations,
            kubernetes: KUBERNETES_VERSION,
            rounds,
            scenarios: Vec::new(),
        })
    }
}

impl Comparison {
    pub fn new(scenario: Scenario, jobs: u32, floor_is: String) -> Self {
        Self { scenario, jobs, floor_is, measures: Vec::new() }
    }

    /// Adds one run.
    pub fn record(&mut self, contestant: Contestant, figures: Figures) {
        for (name, value) in figures {
            let measure = match self.measures.iter().position(|measure| measure.name == name) {
                Some(index) => &mut self.measures[index],
                None => self.measures.push_mut(Measure { name, ..Measure::default() }),
            };
            let samples = if contestant == Contestant::Roadstead { &mut measure.roadstead } else { &mut measure.floor };
            samples.runs.push(value);
            samples.median = percentile(&samples.runs, 0.5);
            let medians = measure.roadstead.median.zip(measure.floor.median.filter(|floor| *floor > 0.0));
            measure.ratio = medians.map(|(roadstead, floor)| roadstead / floor);
        }
    }
}

/// The value that `share` of `values` do not exceed, taken in proportion between the two nearest.
pub fn percentile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = sorted.len().checked_sub(1)? as f64 * share;
    let (below, above) = (sorted.get(rank.floor() as usize)?, sorted.get(rank.ceil() as usize)?);
    Some(below + (above - below) * rank.fract())
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "Machine:     {}", self.machine)?;
        writeln!(
            formatter,
            "Program:     {}, webhooks {}, {} reservations",
            self.roadstead, self.webhooks, self.reservations
        )?;
        writeln!(formatter, "Kubernetes:  {}, on the same machine; etcd syncs every write", self.kubernetes)?;
        writeln!(formatter, "Rounds:      {}; each figure is their median, then their range", self.rounds)?;
        for Comparison { scenario, jobs, floor_is, measures } in &self.scenarios {
            writeln!(formatter, "\n{scenario}, {jobs} Jobs. The floor is {floor_is}.")?;
            let mut row = |name: &str, floor: &str, roadstead: &str, ratio: &str| {
                writeln!(formatter, "  {name:<42}{floor:<24}{roadstead:<24}{ratio}")
            };
            row("", "FLOOR", "ROADSTEAD", "RATIO")?;
            for Measure { name, floor, roadstead, ratio } in measures {
                row(name, &floor.summary(), &roadstead.summary(), &rounded(*ratio))?;
            }
        }
        Ok(())
    }
}

impl Samples {
    fn summary(&self) -> String {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| rounded(percentile(&self.runs, share)));
        if least == most { median } else { format!("{median} ({least}-{most})") }
    }
}

/// About three digits, which is more than one run repeats of another.
fn rounded(value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(value @ 100.0..) => format!("{value:.0}"),
        Some(value @ 10.0..) => format!("{value:.1}"),
        Some(value) => format!("{value:.2}"),
    }
}
