//! A large class: how soon its learners have their machines, and what the API and the terminals cost them.

mod class;
mod terminals;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

/// Measures labs. The terminals need a sandbox with containers. Let nothing else run meanwhile.
#[derive(Parser)]
#[command(name = "labs", bin_name = "cargo bench --workspace --bench labs --")]
struct Args {
    /// What to measure
    #[arg(default_values = ["class", "ssh", "exec"])]
    parts: Vec<Part>,
    /// How many learners start, each on a warm machine
    #[arg(long, value_name = "N", default_value = "500", value_parser = clap::value_parser!(u16).range(1..=1000))]
    learners: u16,
    /// Within how many seconds they do
    #[arg(long, value_name = "SECONDS", default_value = "10")]
    within: u16,
    /// How many terminals are opened
    #[arg(long, value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u16).range(1..=1500))]
    terminals: u16,
    /// `cargo bench` passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Starts and reads, on simulated nodes
    Class,
    /// Terminals on a real sshd
    Ssh,
    /// Terminals in real pods
    Exec,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let (_, most) = getrlimit(RLIMIT_NOFILE)?;
    setrlimit(RLIMIT_NOFILE, most, most)?;
    println!("| | Median | p99 | Worst |\n|---|---|---|---|");
    for part in args.parts {
        match part {
            Part::Class => class::measure(args.learners.into(), Duration::from_secs(args.within.into())).await?,
            Part::Ssh => terminals::over_ssh(args.terminals.into()).await?,
            Part::Exec => terminals::in_pods(args.terminals.into()).await?,
        }
    }
    Ok(())
}

fn row(title: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| format!("{:.2} ms", times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3);
    println!("| {title} | {} | {} | {} |", at(50), at(99), at(100));
}
