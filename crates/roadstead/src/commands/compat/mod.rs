//! `roadstead compat`: the controllers, started by the command line of a program that they replace.
//!
//! What that program has no flag for is taken from the `ROADSTEAD_*` variables of `roadstead run`.

mod gardener_bastion;
mod mcad;
mod pgo_scheduler;

use crate::controller;

#[derive(clap::Subcommand)]
pub enum Command {
    /// The bastion controller of Gardener's controller manager
    GardenerBastion(gardener_bastion::Args),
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

pub async fn run(command: Command) -> anyhow::Result<()> {
    let flags = match command {
        Command::GardenerBastion(args) => return controller::run(gardener_bastion::settings(&args)?).await,
        Command::Mcad { flags } => flags,
        Command::PgoScheduler(args) => return pgo_scheduler::run(args).await,
    };
    match mcad::settings(&flags) {
        Ok(settings) => controller::run(settings).await,
        Err(usage) if usage.use_stderr() => {
            let text = usage.to_string();
            let problem = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            Err(crate::error::UserError::new(problem)
                .with_hint("`roadstead compat mcad --help` lists the flags")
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

/// A boolean as Go's `flag` reads it.
fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("it must be `true` or `false`"),
    }
}
