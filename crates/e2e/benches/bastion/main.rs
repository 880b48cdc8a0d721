//! Roadstead's jump host beside OpenSSH's sshd doing the same work, in one run and with the same client.
//!
//! Both listen on loopback in a sandbox's private network, have an Ed25519 host key, and lead to the sshd of a real node
//! or to a plain listener. The two take turns at going first, so that a machine whose speed drifts favours neither.

mod idle;
mod stage;

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;
use roadstead_e2e::ssh::Key;

use crate::stage::{Contestant, Stage};

/// sshd would otherwise agree on a far slower exchange than we do.
const KEY_EXCHANGE: &str = "-oKexAlgorithms=curve25519-sha256";
/// OpenSSH's default, and the fastest that it has.
const CIPHERS: [&str; 2] = ["chacha20-poly1305@openssh.com", "aes128-gcm@openssh.com"];

/// Measures the jump host beside sshd. It needs a sandbox with containers. Let nothing else run meanwhile.
#[derive(Parser)]
#[command(name = "bastion", bin_name = "cargo bench --workspace --bench bastion --")]
struct Args {
    /// How much each transfer carries
    #[arg(long, value_name = "MIB", default_value = "512", value_parser = clap::value_parser!(u64).range(1..=65_536))]
    size: u64,
    /// How many times each transfer is made
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many connections, and how many Bastions, are timed
    #[arg(long, value_name = "N", default_value = "30", value_parser = clap::value_parser!(u16).range(1..))]
    samples: u16,
    /// How many idle tunnels Roadstead is given, each on a connection of its own
    #[arg(long, value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u16).range(1..=1024))]
    tunnels: u16,
    /// How many sshd is given. It takes two processes for each
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u16).range(1..=1024))]
    sshd_tunnels: u16,
    /// `cargo bench` passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
    /// Plays the far end of the tunnels, inside the sandbox
    #[arg(long, hide = true)]
    far_end: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if args.far_end {
        return stage::far_end(args.size << 20).await;
    }
    let stage = Stage::start(args.size).await?;
    let row = |title: &str, [ours, theirs]: [String; 2]| println!("| {title} | {ours} | {theirs} |");
    println!("| | Roadstead | sshd |\n|---|---|---|");

    // First, so that the figure for memory owes nothing to the transfers.
    let ours = idle::memory(&stage, &stage.contestants[0], args.tunnels).await?;
    row("Memory with idle tunnels", [ours, idle::memory(&stage, &stage.contestants[1], args.sshd_tunnels).await?]);

    let times =
        in_turns(&stage, args.samples, async |contestant| timed(tunnel(contestant, stage::EMPTY, &[])?).await).await?;
    row("Open and close a tunnel, median (worst)", times.map(milliseconds));
    let login = async |contestant: &Contestant| {
        let proxy =
            format!("-oProxyCommand=ssh -F {} {KEY_EXCHANGE} -W %h:%p jump", contestant.client.config.display());
        let mut command = contestant.client.command("ssh", &["-q", KEY_EXCHANGE, &proxy, &stage.node, "true"])?;
        command.stdin(Stdio::null());
        timed(command).await
    };
    row("Run `true` on a node, median (worst)", in_turns(&stage, args.samples, login).await?.map(milliseconds));

    let payload = tempfile::NamedTempFile::new()?;
    payload.as_file().set_len(args.size << 20)?;
    for cipher in CIPHERS {
        for (direction, port) in [("Download", stage::SOURCE), ("Upload", stage::SINK)] {
            let transfer = async |contestant: &Contestant| {
                let mut command = tunnel(contestant, port, &["-c", cipher])?;
                if port == stage::SINK {
                    command.stdin(fs::File::open(payload.path())?);
                }
                let (before, time) = (stage.transfers()?, timed(command).await?);
                stage.until_transfers(before + 1).await.map(|()| time)
            };
            let rate = |times: Vec<Duration>| format!("{:.0} MiB/s", args.size as f64 / median(&times).as_secs_f64());
            row(&format!("{direction}, {cipher}, median"), in_turns(&stage, args.rounds, transfer).await?.map(rate));
        }
    }

    let mut times = Vec::new();
    for number in 0..args.samples {
        times.push(stage.time_to_use(&Key::generate("ed25519").await?, &format!("timed-{number}")).await?);
    }
    let (mut times, mut cuts): (Vec<_>, Vec<_>) = times.into_iter().unzip();
    times.sort();
    cuts.sort();
    row("From deleting a Bastion to the client's exit, median (worst)", [milliseconds(cuts), "-".to_owned()]);
    row("From creating a Bastion to a node's greeting, median (worst)", [milliseconds(times), "-".to_owned()]);
    Ok(())
}

/// Each contestant's times, sorted.
async fn in_turns(
    stage: &Stage,
    rounds: u16,
    measure: impl AsyncFn(&Contestant) -> Result<Duration>,
) -> Result<[Vec<Duration>; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..usize::from(rounds) {
        for index in [round % 2, 1 - round % 2] {
            times[index].push(measure(&stage.contestants[index]).await?);
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    Ok(times)
}

fn tunnel(contestant: &Contestant, port: u16, flags: &[&str]) -> Result<tokio::process::Command> {
    let target = format!("{}:{port}", stage::FAR_END);
    let mut command = contestant.client.command("ssh", &[flags, &[KEY_EXCHANGE, "-W", &target, "jump"]].concat())?;
    command.stdin(Stdio::null());
    Ok(command)
}

async fn timed(mut command: tokio::process::Command) -> Result<Duration> {
    let started = Instant::now();
    let status = command.stdout(Stdio::null()).status().await?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(started.elapsed())
}

fn median(sorted: &[Duration]) -> Duration {
    sorted[sorted.len() / 2]
}

fn milliseconds(sorted: Vec<Duration>) -> String {
    let [median, worst] = [median(&sorted), sorted[sorted.len() - 1]].map(|time| time.as_secs_f64() * 1e3);
    format!("{median:.1} ms ({worst:.1})")
}
