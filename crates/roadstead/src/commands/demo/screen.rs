//! The demo's text, all on stdout. It is styled only for a terminal, and reads the same without.

use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal as _};

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};

use crate::output;

/// Starts the next part of the demo.
pub fn heading(text: impl Display) -> Result<()> {
    output::confirm(format!("\n{}\n", styled(Style::new().bold(), text)))
}

/// Shows a command that the demo runs.
pub fn command(line: &str) -> Result<()> {
    text(styled(AnsiColor::Cyan.on_default(), format_args!("$ {line}")))
}

/// Shows commands for the user to paste, after a comment that says what they do.
pub fn suggestion(purpose: &str, commands: &[impl Display]) -> Result<()> {
    text(styled(Style::new().dimmed(), format_args!("# {purpose}")))?;
    commands.iter().try_for_each(|command| text(styled(AnsiColor::Cyan.on_default(), command)))
}

/// Shows lines under the last heading.
pub fn text(text: impl Display) -> Result<()> {
    let indent = |line: &str| if line.is_empty() { "\n".to_owned() } else { format!("  {line}\n") };
    output::confirm(text.to_string().lines().map(indent).collect::<String>())
}

fn styled(style: Style, text: impl Display) -> String {
    let is_wanted = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let is_possible = io::stdout().is_terminal() && env::var_os("TERM").is_some_and(|term| term != "dumb");
    if is_wanted && is_possible { format!("{style}{text}{style:#}") } else { text.to_string() }
}
