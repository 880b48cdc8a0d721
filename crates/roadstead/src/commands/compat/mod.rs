//! `roadstead compat`: the controllers, started by the command line of a program that they replace.
//!
//! What that program has no flag for is taken from the `ROADSTEAD_*` variables of `roadstead run`.

mod admiralty;
mod gardener_bastion;
mod gargantua;
mod mcad;
mod pgo_scheduler;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};

use crate::controller;

#[derive(clap::Subcommand)]
pub enum Command {
    /// The multi-cluster scheduler of Admiralty
    #[command(disable_help_flag = true)]
    Admiralty {
        /// Its own flags; `--help` lists them
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// The bastion controller of Gardener's controller manager
    GardenerBastion(gardener_bastion::Args),
    /// Gargantua, the server of HobbyFarm
    #[command(disable_help_flag = true)]
    Gargantua {
        /// Its own flags; `--help` lists them
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// The Multi-Cluster App Dispatcher
    #[command(disable_help_flag = true)]
    Mcad {
        /// Its own flags; `--help` lists them
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// The scheduler of Crunchy's PostgreSQL Operator v4
    PgoScheduler(pgo_scheduler::Args),
}

#[cfg(test)]
impl Command {
    /// Reads the flags that clap passes through, and runs nothing.
    pub fn check(&self) -> Result<(), clap::Error> {
        match self {
            Self::Admiralty { flags } => admiralty::settings(flags).map(drop),
            Self::Gargantua { flags } => gargantua::plan(flags).map(drop),
            Self::Mcad { flags } => mcad::settings(flags).map(drop),
            Self::GardenerBastion(_) | Self::PgoScheduler(_) => Ok(()),
        }
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Admiralty { flags } => run_as("admiralty", admiralty::settings(&flags), controller::run).await,
        Command::GardenerBastion(args) => controller::run(gardener_bastion::settings(&args)?).await,
        Command::Gargantua { flags } => run_as("gargantua", gargantua::plan(&flags), gargantua::run).await,
        Command::Mcad { flags } => run_as("mcad", mcad::settings(&flags), controller::run).await,
        Command::PgoScheduler(args) => pgo_scheduler::run(args).await,
    }
}

/// Runs with the settings that the flags of `program` gave, or says what is wrong with those.
async fn run_as<S>(
    program: &str,
    settings: Result<S, clap::Error>,
    run: impl AsyncFnOnce(S) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    match settings {
        Ok(settings) => run(settings).await,
        Err(usage) if usage.use_stderr() => {
            let text = usage.to_string();
            let problem = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            Err(crate::error::UserError::new(problem)
                .with_hint(format!("`roadstead compat {program} --help` lists the flags"))
                .into())
        }
        Err(help) => crate::output::print(help.to_string()),
    }
}

/// Respells Go's flags for clap: one dash is as good as two.
fn from_go(flags: &[String]) -> impl Iterator<Item = String> {
    flags.iter().map(|word| match word.strip_prefix('-') {
        Some(name) if name.starts_with(char::is_alphabetic) && name != "h" => format!("-{word}"),
        _ => word.clone(),
    })
}

/// Accepts the flags of Kubernetes' logging library, to no effect.
fn with_klog(command: clap::Command) -> clap::Command {
    const FLAGS: [&str; 8] = [
        "log_dir",
        "log_file",
        "log_file_max_size",
        "log_backtrace_at",
        "log-flush-frequency",
        "stderrthreshold",
        "vmodule",
        "log_flush_frequency",
    ];
    const SWITCHES: [&str; 6] =
        ["logtostderr", "alsologtostderr", "add_dir_header", "one_output", "skip_headers", "skip_log_headers"];
    let hidden = |name| Arg::new(name).long(name).hide(true);
    command.args(FLAGS.map(hidden)).args(SWITCHES.map(|name| hidden(name).num_args(0..=1).require_equals(true)))
}

/// Tells whether no `ROADSTEAD_*` variable has chosen a setting, so that the replaced program's default may.
fn unset_in(own: &ArgMatches) -> impl Fn(&str) -> bool {
    |id| own.value_source(id).is_none_or(|source| source == ValueSource::DefaultValue)
}

fn bad(message: String) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, message)
}

/// A boolean as Go's `flag` reads it.
fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("it must be `true` or `false`"),
    }
}
