//! `roadstead calendar`: the coming days of each cluster, drawn in the terminal or exported.

use anyhow::Context as _;
use jiff::{Timestamp, ToSpan as _};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::live::{Calendar, CalendarList, CalendarOptions};
use roadstead_runtime::Resource;
use terminal_size::{Width, terminal_size_of};

use super::ZoneArgs;
use crate::hub::{HubArgs, without_live_api};
use crate::output::{self, DataFormat};
use crate::render::{self, CalendarView};

/// The width to draw for when stdout is no terminal.
const USUAL_WIDTH: u16 = 100;

#[derive(clap::Args)]
pub struct Args {
    /// How many days to show, from today
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=366))]
    days: u16,
    /// List the reservations of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    zone: ZoneArgs,
    /// Print the windows as iCalendar, or everything as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Ics,
    Json,
    Yaml,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?;
    let namespace = if args.all_namespaces { "" } else { &hub.namespace };
    let now = Timestamp::now().to_zoned(args.zone.get());
    let until = now.checked_add(i64::from(args.days).days())?.start_of_day()?.timestamp();
    let query = serde_urlencoded::to_string(CalendarOptions { until: Some(Time(until)) })?;
    let path = Resource::of::<Calendar>().collection_path(namespace).context("cannot ask the hub")?;
    let calendars: CalendarList = (hub.live(&format!("{path}?{query}")).await)
        .map_err(|error| without_live_api(error, "`kubectl get reservations` shows the next window of each"))?;

    let place = if args.all_namespaces { "all namespaces".into() } else { format!("namespace `{namespace}`") };
    let may_list = calendars.items.iter().all(|calendar| calendar.windows.is_some());
    if !may_list {
        output::warn(format_args!("you may not list the reservations of {place}, so they are shown only as use"));
    }
    match args.output {
        Some(Format::Json) => output::print(DataFormat::Json.render(&calendars)?),
        Some(Format::Yaml) => output::print(DataFormat::Yaml.render(&calendars)?),
        Some(Format::Ics) => output::print(render::icalendar(&calendars.items, now.timestamp())),
        None => {
            let width = terminal_size_of(std::io::stdout()).map_or(USUAL_WIDTH, |(Width(width), _)| width);
            let view =
                CalendarView { now, days: args.days.into(), width: width.into(), namespace: args.all_namespaces };
            output::print(view.draw(&calendars.items))?;
            if may_list && calendars.items.iter().flat_map(|it| it.windows.iter().flatten()).next().is_none() {
                output::note(format_args!("\nNo reservations in {place} on these days."));
            }
            Ok(())
        }
    }
}
