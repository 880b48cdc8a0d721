//! `roadstead lab progress`: a row for each learner and scenario of an event.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::hobbyfarm::{self, ScheduledEvent};
use roadstead_labs_content::progress::{self, Class, Row, State};
use roadstead_labs_core::{Meta as _, Records, codes};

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
    if let Err(error) = tokio::try_join!(open(records, &records.quizzes), open(records, &records.quiz_evaluations)) {
        output::warn(format_args!("quiz results are left out: {error:#}"));
    }
    let rows = rows(records, &event);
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

fn rows(records: &Records, event: &ScheduledEvent) -> Vec<Row> {
    let (users, scenarios) = (records.users.all(), records.scenarios.all());
    let progress = records.progress.labelled(EVENT_LABEL, event.name());
    let one_time_codes = records.one_time_codes.labelled(EVENT_LABEL, event.name());
    let redeemers: BTreeSet<_> = one_time_codes.iter().map(|code| code.spec.user.as_str()).collect();
    let has_quizzes = records.quizzes.watch().and(records.quiz_evaluations.watch()).is_some();
    let (quizzes, evaluations) =
        if has_quizzes { (records.quizzes.all(), records.quiz_evaluations.all()) } else { Default::default() };
    let on_roster =
        users.iter().filter(|it| codes::holds(it, &event.spec.access_code) || redeemers.contains(it.name()));
    let class = Class {
        roster: on_roster.map(|user| user.name()).collect(),
        emails: users.iter().map(|user| (user.name(), user.spec.email.as_str())).collect(),
        scenario_titles: scenarios
            .iter()
            .filter_map(|it| Some((it.name(), hobbyfarm::decode(&it.spec.name)?)))
            .collect(),
        quiz_titles: quizzes.iter().map(|quiz| (quiz.name(), quiz.spec.title.as_str())).collect(),
        progress: progress.iter().map(|progress| &progress.spec).collect(),
        evaluations: evaluations.iter().map(|evaluation| &evaluation.spec).collect(),
    };
    class.rows()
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
