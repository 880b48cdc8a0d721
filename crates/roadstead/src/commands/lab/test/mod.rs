//! `roadstead lab test`: plays a scenario as a learner would, in a class of one.

mod class;
mod player;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use roadstead_api::duration;
use roadstead_labs_content::play;
use roadstead_labs_shell::Machines;
use roadstead_runtime::Shutdown;
use tokio::time::timeout;

use self::class::Class;
use self::player::Player;
use super::{LabsArgs, lint, scenario};
use crate::error::UserError;
use crate::render::length;

/// How long commands that were cut short get to be ended on their machines.
const DRAIN_TIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// A scenario's folder, or else the name of a Scenario. Its commands are run on the machines
    #[arg(value_name = "DIR|NAME")]
    scenario: String,
    /// The Environment to make the machines in [default: the only one that has their templates]
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
    /// The LocalQueue that is charged for pod machines [default: `default`]
    #[arg(short, long, value_name = "NAME")]
    queue: Option<String>,
    /// How long the whole test may take, the wait for machines included
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = duration::parse)]
    timeout: Duration,
    /// How long one block may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    block_timeout: Duration,
    #[command(flatten)]
    labs: LabsArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let path = Path::new(&args.scenario);
    let files = match path.is_dir() || args.scenario.contains('/') {
        true => lint::read(path)?,
        false => scenario::fetch(&args.labs.connect().await?, &args.scenario).await?,
    };
    let folder = lint::checked(path, &files)?;
    let scenes = play::scenes(&folder);
    let mut actions = scenes.iter().flat_map(|scene| &scene.actions);
    if let Some(action) = actions.find(|action| !folder.settings.has(&action.machine)) {
        let problem = format!("{}: the machine `{}` is a course's", action.place.under(path), action.machine);
        bail!(UserError::new(problem).with_hint("to test the scenario alone, add it to `virtualmachines`"));
    }

    let records = args.labs.connect().await?;
    let class = Class::plan(records.clone(), &folder, &args).await?;
    let shutdown = Shutdown::on_signals()?;
    let machines = Machines::new(records, &shutdown, roadstead_labs_shell::Options::default());
    let attend = async {
        let session = class.start_session().await?;
        let play = async {
            let values = class.wait_for_machines(&session).await?;
            Player::new(&machines, values, path, args.block_timeout).play(&scenes).await
        };
        tokio::select! {
            outcome = play => outcome,
            error = class.keep_alive(&session) => Err(error),
        }
    };
    let outcome = async {
        // This is not cut short, or an object could appear after the clean-up.
        class.create().await?;
        let in_time = shutdown.unless_requested(timeout(args.timeout, attend)).await;
        in_time.context(UserError::new("the test was interrupted"))?.ok().with_context(|| {
            UserError::new(format!("the test did not end within {}", length(args.timeout.as_secs() as i64))).with_hint(
                "`--timeout` allows more; machines are made only while `roadstead run` has the component `labs`",
            )
        })?
    };
    let outcome = outcome.await;
    shutdown.request();
    shutdown.drain(DRAIN_TIME).await;
    class.remove().await;
    outcome
}
