//! Logs, on stderr, for people or for machines.

use std::{io::IsTerminal as _, str::FromStr};

use anyhow::{Context as _, anyhow};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer as _, filter::Targets, layer::SubscriberExt as _, util::SubscriberInitExt as _};

/// How each record is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// A line of text, coloured on a terminal unless `NO_COLOR` is set.
    #[default]
    Text,
    /// A JSON object on one line.
    Json,
}

impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        match text {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(anyhow!("`{text}` is not a log format; use `text` or `json`")),
        }
    }
}

/// Starts logging. `level` is `error`, `warn`, `info`, `debug` or `trace`, and covers Roadstead's own code; libraries
/// log only warnings. Modules may follow with levels of their own: `info,roadstead_queue=debug,hyper=trace`.
pub fn init(level: &str, format: Format) -> anyhow::Result<()> {
    let coloured = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let layer = match format {
        Format::Text => layer.with_ansi(coloured).with_target(false).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer.with_filter(filter(level)?)).try_init().context("cannot start logging")
}

fn filter(levels: &str) -> anyhow::Result<Targets> {
    let level = |text: &str| {
        LevelFilter::from_str(text)
            .map_err(|_| anyhow!("`{text}` is not a log level; use `error`, `warn`, `info`, `debug` or `trace`"))
    };
    let mut targets = Targets::new().with_default(LevelFilter::WARN).with_target("roadstead", LevelFilter::INFO);
    for part in levels.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        targets = match part.split_once('=') {
            Some((module, text)) => targets.with_target(module, level(text)?),
            None => targets.with_target("roadstead", level(part)?).with_default(level(part)?.min(LevelFilter::WARN)),
        };
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn a_level_covers_our_code_and_a_misspelt_one_is_refused() {
        let targets = filter("debug, rustls=trace").unwrap();
        assert!(targets.would_enable("roadstead_queue::jobs", &Level::DEBUG));
        assert!(targets.would_enable("rustls::client", &Level::TRACE));
        assert!(!targets.would_enable("hyper", &Level::INFO));
        assert!(filter("verbose").unwrap_err().to_string().contains("`verbose` is not a log level"));
    }
}
