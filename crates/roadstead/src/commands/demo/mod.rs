//! `roadstead demo`: runs the examples on a local fleet, and shows what becomes of them.
//!
//! It works as a user does, by running `roadstead` and stock kubectl, so each command on the screen is one that ran.
//! Everything that it starts or writes belongs to the sandbox, and goes with it.

mod class;
mod console;
mod controller;
mod examples;
mod hints;
mod learner;
mod offloading;
mod schedule;
mod screen;
mod shell;
mod story;
mod tour;

use std::env;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use roadstead_runtime::Shutdown;
use roadstead_sandbox::{Nodes, Options, Sandbox};
use tokio::time::timeout;

use self::controller::Controller;
use self::shell::Shell;
use crate::error::UserError;

/// A sandbox on its way down breaks the calls to it a moment before it is gone.
const ENDING: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Take the fleet down once the jobs have finished, and exit with 0 only if all went as it should
    #[arg(long)]
    exit: bool,
    /// The sandbox's folder [default: ~/.local/state/roadstead/sandbox]
    #[arg(long, env = "ROADSTEAD_SANDBOX_DIR", value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let shutdown = Shutdown::on_signals()?;
    let program = env::current_exe().context("cannot find this program's own path")?;
    let dir = args.dir.map_or_else(roadstead_sandbox::default_dir, Ok).context(UserError::new("pass `--dir`"))?;
    if Sandbox::open(&dir).await.is_ok() {
        bail!(
            UserError::new(format!("a sandbox is already running in `{}`", dir.display()))
                .with_hint("stop it with `roadstead sandbox down`, or give the demo a folder of its own with `--dir`")
        );
    }

    match with_fleet(&program, &dir, args.exit, &shutdown).await? {
        Some(Err(error)) => Err(error.context("the demo failed")),
        None if args.exit => bail!(UserError::new("the demo was stopped before its end")),
        _ => screen::heading("The fleet is down."),
    }
}

/// Presents the demo on a fleet that is gone on return. `None` if a signal or `roadstead sandbox down` stopped it.
async fn with_fleet(program: &Path, dir: &Path, exit: bool, shutdown: &Shutdown) -> Result<Option<Result<()>>> {
    let began = Instant::now();
    let Some(sandbox) = shutdown.unless_requested(start_fleet(program, dir)).await.transpose()? else {
        return Sandbox::down_in(dir).await.map(|_| None);
    };
    let outcome = shutdown.unless_requested(present(&sandbox, program, exit, began)).await;
    if matches!(outcome, Some(Err(_))) && timeout(ENDING, sandbox.ended()).await.is_ok() {
        // Whoever took it down clears the folder, and may have started another sandbox there by now.
        return Ok(None);
    }
    sandbox.down().await?;
    Ok(outcome)
}

async fn start_fleet(program: &Path, dir: &Path) -> Result<Sandbox> {
    screen::heading("Start three Kubernetes clusters on this machine")?;
    let (began, options) = (Instant::now(), Options::new(program, dir));
    let sandbox = Sandbox::up(options).await.context(UserError::new("cannot start the sandbox"))?;
    let pods = match sandbox.nodes() {
        Nodes::Containers => "Pods run in real containers.",
        Nodes::Simulated => "Their nodes are simulated.",
    };
    screen::text(format_args!("A hub and two members are up after {} s. {pods}", began.elapsed().as_secs()))?;
    Ok(sandbox)
}

/// Shows the tour. Unless it should `exit`, it then stays for as long as the controller runs.
async fn present(sandbox: &Sandbox, program: &Path, exit: bool, began: Instant) -> Result<()> {
    let shell = Shell::new(sandbox, program)?;
    tour::install(&shell).await?;
    let mut controller = Controller::start(&shell).await?;
    let outcome = controller.during(tour::run(&shell)).await?;
    controller.during(schedule::run(&shell)).await?;
    controller.during(offloading::run(&shell)).await?;
    let [http, terminals] = [controller.listener(&shell, "http").await?, controller.listener(&shell, "shell").await?];
    controller.during(class::run(&shell, http, terminals)).await?;
    screen::heading(format_args!("{outcome} That took {} s.", began.elapsed().as_secs()))?;
    if exit {
        return controller.during(console::run(&shell, http, exit)).await;
    }
    hints::show(&shell)?;
    controller.during(console::run(&shell, http, exit)).await?;
    screen::heading("Ctrl-C here takes everything down.")?;
    controller.during(pending()).await
}
