//! What one event costs, with the plan that follows it, on a full fleet and on a tenth of one.
//!
//! The cost is the thread's CPU time.
//!
//! | Argument | Effect |
//! |---|---|
//! | a number | that many clusters, in place of 10 and 100, or 3 and 30 with preemption; may be repeated |
//! | `--preemption`, `--no-preemption` | only one of the two policies |
//! | `--reservations` | books one for each queue; most jobs get time limits |
//! | `--backfill` | makes every queue balanced; most jobs get time limits |
//! | `--events=N` | how many events are measured |
//! | `--warm-up=N` | how many come before those, for each cluster |

mod fleet;
mod reservations;
mod workload;

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::time::Duration;

use cpu_time::ThreadTime;
use roadstead_planner::*;

use self::fleet::{Bench, Tally};
use self::workload::NODES_PER_CLUSTER;

struct Settings {
    sizes: Vec<usize>,
    /// With preemption, without, or both.
    policies: Vec<bool>,
    reservations: bool,
    backfill: bool,
    events: usize,
    /// The default leaves the nodes as fragmented as after long use.
    warm_up: usize,
}

impl Settings {
    fn parse(arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let (sizes, policies, reservations, backfill) = Default::default();
        let mut it = Self { sizes, policies, reservations, backfill, events: 100_000, warm_up: 2_000 };
        for argument in arguments {
            let (name, value) = argument.split_once('=').unwrap_or(("", &argument));
            match (name, value, value.parse()) {
                ("", "--bench", _) => {}
                ("", "--preemption", _) => it.policies.push(true),
                ("", "--no-preemption", _) => it.policies.push(false),
                ("", "--reservations", _) => it.reservations = true,
                ("", "--backfill", _) => it.backfill = true,
                ("", _, Ok(clusters @ 1..)) => it.sizes.push(clusters),
                ("--events", _, Ok(events @ 1..)) => it.events = events,
                ("--warm-up", _, Ok(events)) => it.warm_up = events,
                _ => return Err(format!("cannot use the argument `{argument}`")),
            }
        }
        if it.policies.is_empty() {
            it.policies = vec![false, true];
        }
        Ok(it)
    }

    fn sizes(&self, preemption: bool) -> &[usize] {
        match &self.sizes[..] {
            // Filling a fleet whose queues preempt takes six times the events, and minutes at the full size.
            [] if preemption => &[3, 30],
            [] => &[10, 100],
            sizes => sizes,
        }
    }
}

/// Runs one size, prints its table, and returns the 99th percentile over all events.
fn measure(clusters: usize, preemption: bool, settings: &Settings) -> Duration {
    let started = ThreadTime::now();
    let mut bench = Bench::new(clusters, preemption, settings);
    bench.fill();
    let (queues, waiting, filled) = (bench.queues, bench.waiting(), started.elapsed());
    println!("\n{clusters} clusters of {NODES_PER_CLUSTER} nodes, {queues} queues, {waiting} jobs waiting");
    println!("Filled in {filled:.1?}, by {} events.", bench.now.0);
    for _ in 0..settings.warm_up * clusters {
        let event = bench.next_event();
        bench.handle(event);
    }

    bench.tally = Tally::default();
    let mut costs: BTreeMap<&str, Vec<Duration>> = BTreeMap::new();
    for _ in 0..settings.events {
        let event = bench.next_event();
        let (kind, cost) = (event.kind(), bench.handle(event));
        [kind, "all"].into_iter().for_each(|kind| costs.entry(kind).or_default().push(cost));
    }

    print_decisions(&bench);
    println!("{:<14}{:>8}{:>10}{:>10}{:>10}{:>10}", "event", "count", "mean µs", "p50 µs", "p99 µs", "max µs");
    costs.values_mut().for_each(|costs| costs.sort_unstable());
    let percentile = |costs: &[Duration], percent: usize| costs[(costs.len() - 1) * percent / 100];
    for (kind, costs) in &costs {
        let mean = costs.iter().sum::<Duration>().as_micros() / costs.len() as u128;
        let [median, high, most] = [50, 99, 100].map(|percent| percentile(costs, percent).as_micros());
        println!("{kind:<14}{:>8}{mean:>10}{median:>10}{high:>10}{most:>10}", costs.len());
    }
    if bench.has_limits {
        let (jobs, started) = (bench.jobs.keys().cloned().collect::<Vec<_>>(), ThreadTime::now());
        let estimates = bench.planner.estimates(&jobs, bench.now).into_iter().flatten();
        let reached = estimates.filter(|it| it.start != ExpectedStart::TooFarBack).count();
        println!("Estimating every job takes {:.1?}, and reaches {reached}.", started.elapsed());
    }
    percentile(&costs["all"], 99)
}

fn print_decisions(bench: &Bench) {
    let Tally { admissions, preemptors, preemptions, repeats, digest } = &bench.tally;
    let (running, used, digest) = (bench.running(), bench.use_of_cpu(), digest.finish());
    println!("{running} running on {used:.0}% of the CPUs; {admissions} admitted; digest of decisions {digest:016x}");
    if !preemptions.is_empty() {
        let reasons: Vec<String> = preemptions.iter().map(|(reason, victims)| format!("{victims} {reason}")).collect();
        println!("Preempted by {} jobs: {}; {repeats} twice for one cause", preemptors.len(), reasons.join(", "));
    }
}

fn main() -> Result<(), String> {
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let settings = Settings::parse(std::env::args().skip(1))?;
    for &preemption in &settings.policies {
        println!("\n== {}", if preemption { "Half of the queues preempt" } else { "No preemption" });
        let sizes = settings.sizes(preemption).iter();
        let results: Vec<Duration> = sizes.map(|size| measure(*size, preemption, &settings)).collect();
        if let [small, .., large] = results[..] {
            println!("\nAt p99 the last size costs {:.2} times the first.", large.div_duration_f64(small));
        }
    }
    Ok(())
}
