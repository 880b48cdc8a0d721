//! How fast Roadstead admits Jobs and what that costs, beside the floor that the API server sets.
//!
//! The floor is a bare client that sends the one write which each Job needs, and decides nothing. Every run has a fresh
//! [`Stage`](stage::Stage), and the two contestants take turns at going first, so that a machine which slows down or
//! speeds up favours neither. Both have an administrator's rights, and both are timed by the same watch.

mod baseline;
mod controller;
mod jobs;
mod report;
mod scenario;
mod stage;

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result};
use clap::{Parser, ValueEnum};
use tokio::time::timeout;

use crate::{
    controller::Program,
    report::{Comparison, Report},
    scenario::{Contestant, Scenario},
};

/// Only a run in which some Job is never admitted takes this long.
const LONGEST_RUN: Duration = Duration::from_secs(30 * 60);

/// Measures admission on real control planes. Let nothing else run meanwhile.
#[derive(Parser)]
#[command(name = "admission", bin_name = "cargo bench --workspace --bench admission --")]
struct Args {
    /// What to measure [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    /// How many Jobs a run has [default: the scenario's own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=1_000_000))]
    jobs: Option<u32>,
    /// How many times each contestant runs each scenario
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// Whether the API server calls Roadstead's webhooks
    #[arg(long, default_value = "off", value_parser = ["on", "off"])]
    webhooks: String,
    /// How many reservations are confirmed beforehand, one an hour from tomorrow on
    #[arg(long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u32).range(..=8_000))]
    reservations: u32,
    /// The `roadstead` binary [default: the one built beside this benchmark]
    #[arg(long, env = "ROADSTEAD_BIN", value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Print the figures of every run as JSON, in place of tables
    #[arg(long)]
    json: bool,
    /// `cargo bench` passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    roadstead_runtime::install_crypto();
    let program = Program {
        path: args.binary.map_or_else(roadstead_e2e::binary, Ok)?,
        webhooks: args.webhooks,
        reservations: args.reservations,
    };
    let mut report = Report::new(&program, args.rounds.get()).await?;
    let scenarios = if args.scenarios.is_empty() { Scenario::value_variants() } else { &args.scenarios };
    for &scenario in scenarios {
        let jobs = scenario.size(args.jobs);
        let (floor, floor_is) = scenario.floor(&program, jobs).await?;
        let mut comparison = Comparison::new(scenario, jobs, floor_is);
        let mut order = [floor, Contestant::Roadstead];
        for round in 1..=args.rounds.get() {
            for contestant in order {
                let title = format!("{scenario}, round {round} of {}: {contestant}", args.rounds);
                eprintln!("{title}");
                let figures = timeout(LONGEST_RUN, scenario.run(&program, contestant, jobs)).await;
                comparison.record(contestant, figures.context("the run did not end").flatten().context(title)?);
            }
            order.reverse();
        }
        report.scenarios.push(comparison);
    }
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{report}");
    }
    Ok(())
}
