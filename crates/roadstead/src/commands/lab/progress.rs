//! `roadstead lab progress`: a row for each learner and scenario of an event.

use anyhow::Result;
use jiff::Timestamp;
use roadstead_labs_content::progress::{self, Row, State};
use roadstead_labs_core::{Meta as _, report};

use super::{LabsArgs, find_event, open};
use crate::output::{self, DataFormat, Table};
use crate::render::length;

#[derive(clap::Args)]
pub struct Args {
    /// The event, by its name or its title
    #[arg(long, value_name = "NAME")]
    event: String,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    labs: LabsArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    Yaml,
}

pub async fn run(args: Args) -> Result<()> {
    let records = &args.labs.connect().await?;
    let event = find_event(records, &args.event).await?;
    tokio::try_join!(
        open(records, &records.users),
        open(records, &records.progress),
        open(records, &records.scenarios),
        open(records, &records.one_time_codes),
    )?;
    // An older HobbyFarm has no quizzes, and the rest is worth having without them.
    let rows = match tokio::try_join!(open(records, &records.quizzes), open(records, &records.quiz_evaluations)) {
        Ok(_) => report::rows(records, &event, &records.quizzes.all(), &records.quiz_evaluations.all()),
        Err(error) => {
            output::warn(format_args!("quiz results are left out: {error:#}"));
            report::rows(records, &event, &[], &[])
        }
    };
    output::print(match args.output {
        Format::Table if rows.is_empty() => {
            output::note(format_args!("Nobody has joined event `{}`.", event.name()));
            return Ok(());
        }
        Format::Table => table(&rows, Timestamp::now()),
        Format::Csv => progress::csv(&rows),
        Format::Json => DataFormat::Json.render(&rows)?,
        Format::Yaml => DataFormat::Yaml.render(&rows)?,
    })
}

fn table(rows: &[Row], now: Timestamp) -> String {
    let mut table = Table::new(["LEARNER", "SCENARIO", "STATE", "STEP", "TIME", "LAST SEEN", "QUIZZES"]);
    for row in rows {
        let if_started = |text: String| if row.state == State::NotStarted { String::new() } else { text };
        let ago = |time: Timestamp| format!("{} ago", length(now.as_second() - time.as_second()));
        let cells = [
            row.learner.clone(),
            row.scenario.clone(),
            format!("{:?}", row.state),
            if_started(format!("{}/{}", row.step, row.steps)),
            if_started(format!("{}m", row.minutes)),
            row.last_seen.map(ago).unwrap_or_default(),
            row.quiz_summary(),
        ];
        table.row(cells.iter().map(|cell| if cell.is_empty() { "-" } else { cell }));
    }
    table.take()
}
