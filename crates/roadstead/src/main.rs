//! The `roadstead` command: parses its arguments, runs one command, and reports how it went.
//!
//! No thread is started before the command is known, so each can choose how it runs.

mod commands;
mod component;
mod controller;
mod error;
mod hub;
mod manifest;
mod output;
#[cfg(test)]
mod reference;
mod render;

use std::process::ExitCode;

use anyhow::Context as _;
use clap::{CommandFactory as _, Parser};

/// Shares a fleet of Kubernetes clusters among batch jobs
#[derive(Parser)]
#[command(name = "roadstead", version, max_term_width = 120)]
enum Command {
    /// Put jobs in the queue, from manifests or from an image and a command
    Submit(Box<commands::submit::Args>),
    /// List the jobs that wait, run or have finished
    Jobs(commands::jobs::Args),
    /// Say why a job waits: its position, its expected start, and what is short on each cluster
    Why(commands::why::Args),
    /// Print a job's logs, wherever it runs
    Logs(commands::logs::Args),
    /// Delete jobs and reservations, and stop whatever the jobs run
    Cancel(commands::cancel::Args),
    /// Run the failed tasks of a sweep again
    Retry(commands::retry::Args),
    /// Book room for a time, once or repeating
    Reserve(Box<commands::reserve::Args>),
    /// Draw the coming days of each cluster, or export their reservations
    Calendar(commands::calendar::Args),
    /// List schedules and their runs, run one now, or try out an expression
    #[command(subcommand)]
    Schedule(commands::schedule::Command),
    /// Show the quota trees, with what is used and borrowed
    Quota(commands::quota::Args),
    /// Add up resource-hours by group, user, cluster or flavor
    Usage(commands::usage::Args),
    /// Replay a workload log through the planner, and report waits and use
    Simulate(commands::simulate::Args),
    /// Log in to a node through the jump host, or list and cut live connections
    Ssh(Box<commands::ssh::Args>),
    /// Write, check and test scenarios, and look after a class's learners
    #[command(subcommand)]
    Lab(commands::lab::Command),
    /// Set up a group of people: its namespace, rights, queue and quota
    #[command(subcommand)]
    Group(commands::group::Command),
    /// Get into the web console
    #[command(subcommand)]
    Console(commands::console::Command),
    /// Add, list and remove the clusters of the fleet
    #[command(subcommand)]
    Cluster(commands::cluster::Command),
    /// Run the controllers against a hub
    Run(Box<controller::Settings>),
    /// Run in place of another program, with its flags, environment and ports
    #[command(subcommand)]
    Compat(commands::compat::Command),
    /// Print the controllers' namespace, account and roles as YAML
    Rbac(commands::rbac::Args),
    /// Print the CustomResourceDefinitions as YAML, or install them
    Crds(commands::crds::Args),
    /// Check an installation, and say how to mend what is wrong
    Doctor(commands::doctor::Args),
    /// Remove the webhooks, finalizers and other marks that stopped controllers have left
    Uninstall(commands::uninstall::Args),
    /// Print a shell's completions
    Completions(commands::completions::Args),
    /// Run example jobs across a local fleet, and leave it up to try
    #[cfg(feature = "sandbox")]
    Demo(commands::demo::Args),
    /// Run a local fleet of real Kubernetes clusters
    #[cfg(feature = "sandbox")]
    Sandbox(commands::sandbox::Args),
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(usage) => {
            // This is also how `--help` arrives. clap's own exit status for a bad flag is 2, which we keep for faults.
            let _ = usage.print();
            return ExitCode::from(u8::from(usage.use_stderr()));
        }
    };
    roadstead_runtime::install_crypto();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error::report(&error),
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Submit(args) => block_on(commands::submit::run(*args)),
        Command::Jobs(args) => block_on(commands::jobs::run(args)),
        Command::Why(args) => block_on(commands::why::run(args)),
        Command::Logs(args) => block_on(commands::logs::run(args)),
        Command::Cancel(args) => block_on(commands::cancel::run(args)),
        Command::Retry(args) => block_on(commands::retry::run(args)),
        Command::Reserve(args) => block_on(commands::reserve::run(*args)),
        Command::Calendar(args) => block_on(commands::calendar::run(args)),
        Command::Schedule(command) => block_on(commands::schedule::run(command)),
        Command::Quota(args) => block_on(commands::quota::run(args)),
        Command::Usage(args) => block_on(commands::usage::run(args)),
        Command::Simulate(args) => commands::simulate::run(&args),
        Command::Ssh(args) => block_on(commands::ssh::run(*args)),
        Command::Lab(command) => block_on(commands::lab::run(command)),
        Command::Group(command) => block_on(commands::group::run(command)),
        Command::Console(command) => block_on(commands::console::run(command)),
        Command::Cluster(command) => block_on(commands::cluster::run(command)),
        Command::Run(settings) => block_on(controller::run(*settings)),
        Command::Compat(command) => block_on(commands::compat::run(command)),
        Command::Rbac(args) => commands::rbac::run(&args),
        Command::Crds(args) => block_on(commands::crds::run(args)),
        Command::Doctor(args) => block_on(commands::doctor::run(args)),
        Command::Uninstall(args) => block_on(commands::uninstall::run(args)),
        Command::Completions(args) => commands::completions::run(&args, Command::command()),
        #[cfg(feature = "sandbox")]
        Command::Demo(args) => block_on(commands::demo::run(args)),
        #[cfg(feature = "sandbox")]
        Command::Sandbox(args) => block_on(commands::sandbox::run(args)),
    }
}

/// Runs a command that is asynchronous.
fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(command);
    // A name lookup that is stuck must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
