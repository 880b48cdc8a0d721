//! How much later offloaded pods run than the same pods made directly in the members.
//!
//! Every run has a fresh hub and two members with simulated nodes, and the two contestants take turns at going first.
//! Both are timed by a watch, from the first create until the cluster that the user asked shows every pod as Running.

mod stage;

use std::{num::NonZeroUsize, thread};

use anyhow::{Context as _, Result};
use clap::Parser;
use roadstead_sandbox::KUBERNETES_VERSION;

use crate::stage::{Contestant, Stage};

/// Measures offloading on real control planes. Let nothing else run meanwhile.
#[derive(Parser)]
#[command(name = "offload", bin_name = "cargo bench --workspace --bench offload --")]
struct Args {
    /// How many pods are created at once
    #[arg(long, value_name = "N", default_value = "1000")]
    pods: NonZeroUsize,
    /// How many pods are created one by one before that
    #[arg(long, value_name = "N", default_value = "20")]
    lone_pods: NonZeroUsize,
    /// How many times each contestant runs
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// `cargo bench` passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// One contestant's figures, in seconds.
#[derive(Default)]
struct Samples {
    lone: Vec<f64>,
    burst: Vec<f64>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut order = [(Contestant::Direct, Samples::default()), (Contestant::Offloaded, Samples::default())];
    for round in 1..=args.rounds.get() {
        for (contestant, samples) in &mut order {
            let title = format!("round {round} of {}: {contestant:?}", args.rounds);
            eprintln!("{title}");
            run(&args, *contestant, samples).await.context(title)?;
        }
        order.reverse();
    }
    order.sort_by_key(|(contestant, _)| *contestant);
    let [(_, direct), (_, offloaded)] = &mut order;

    let cores = thread::available_parallelism()?;
    println!("Kubernetes {KUBERNETES_VERSION}, simulated nodes, {cores} cores for all three clusters. Medians:\n");
    println!("| | Direct | Offloaded | |\n|---|---|---|---|");
    let [floor, ours] = [&mut direct.burst, &mut offloaded.burst].map(|runs| median(runs));
    println!("| {} pods until all show Running | {floor:.2} s | {ours:.2} s | {:.2}x |", args.pods, ours / floor);
    let [floor, ours] = [&mut direct.lone, &mut offloaded.lone].map(|runs| 1000.0 * median(runs));
    println!("| A lone pod until it shows Running | {floor:.0} ms | {ours:.0} ms | {:+.0} ms |", ours - floor);
    println!("\nEach burst, in seconds: direct {:.2?}, offloaded {:.2?}", direct.burst, offloaded.burst);
    Ok(())
}

async fn run(args: &Args, contestant: Contestant, samples: &mut Samples) -> Result<()> {
    let mut stage = Stage::start(contestant, args.pods.get() + args.lone_pods.get()).await?;
    for _ in 0..args.lone_pods.get() {
        samples.lone.push(stage.time(1).await?.as_secs_f64());
    }
    samples.burst.push(stage.time(args.pods.get()).await?.as_secs_f64());
    stage.check().await
}

fn median(runs: &mut [f64]) -> f64 {
    runs.sort_by(f64::total_cmp);
    f64::midpoint(runs[(runs.len() - 1) / 2], runs[runs.len() / 2])
}
