//! `roadstead simulate`: replays a workload log through the planner. It needs no cluster.

mod log;
mod manifests;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::tz::TimeZone;
use roadstead_api::reservation;
use roadstead_simulator::{Policy, QueueBy, Report, Setup, SetupError, Trace};

use self::log::Log;
use self::manifests::{Manifests, timestamp};
use crate::error::UserError;
use crate::output::{self, DataFormat};
use crate::render::{self, Simulation};

#[derive(clap::Args)]
pub struct Args {
    /// A log in the Standard Workload Format, plain or gzipped; `-` is standard input
    trace: PathBuf,
    /// The order in which jobs start [default: balanced, or what each ClusterQueue of `-f` says]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    policy: Option<PolicyName>,
    /// The size of the machine [default: the log's MaxProcs, else its MaxNodes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    processors: Option<u32>,
    /// Manifests of Reservations and quota objects; may be repeated
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// With quota, the field of the log that names a job's LocalQueue, as in `group-3`; the rest go to `default`
    #[arg(long, value_name = "FIELD", default_value = "group")]
    queue_by: Field,
    /// Let jobs start in reserved room that they might have to give back, although they have a time limit
    #[arg(long)]
    borrow: bool,
    /// Draw use, reservations and waiting over time in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print data in place of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<DataFormat>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PolicyName {
    /// In order of arrival, and no job passes another
    Fifo,
    /// In order of arrival, and any job that fits passes those that do not
    BestEffort,
    /// In order of arrival, and a job passes only if it will not delay the first
    Easy,
    /// As `easy`, but small jobs go first until a job has waited for a day
    Balanced,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Field {
    Group,
    User,
    Queue,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let from_stdin = args.filename.iter().chain([&args.trace]).filter(|path| *path == Path::new("-"));
    ensure!(from_stdin.count() <= 1, UserError::new("only one file can come from standard input"));
    let manifests = Manifests::read(&args.filename)?;
    let log = Log::read(&args.trace)?;
    let setup = args.setup(&log, manifests)?;
    let report = replay(&log.trace, &setup)?;

    for unstarted in &report.unstarted {
        let (jobs, line, cause) = (render::counted(unstarted.jobs, "job"), unstarted.line, &unstarted.cause);
        output::warn(format_args!("{jobs} could never start, the first on line {line}. {cause}"));
    }
    ensure!(report.jobs > 0, UserError::new("no job could start, so there is nothing to measure"));
    for booking in setup.bookings.iter().filter(|booking| booking.windows.within(report.span).is_empty()) {
        let [start, end] = [report.span.start, report.span.end].map(|time| timestamp(time).strftime("%F"));
        output::warn(format_args!("reservation `{}` has no window in the replay, from {start} to {end}", booking.name));
    }
    let simulation = Simulation::new(&log.trace, &setup, &report);
    if let Some(path) = &args.svg {
        let zone = log.time_zone().map_or(TimeZone::UTC, |zone| zone.unwrap_or_else(utc_in_place_of));
        let chart = render::chart(&simulation, &report, log.trace.start.map(|_| &zone));
        std::fs::write(path, chart).with_context(|| UserError::new(format!("cannot write `{}`", path.display())))?;
    }
    output::print(match args.output {
        Some(format) => format.render(&simulation)?,
        None => simulation.text(),
    })
}

fn utc_in_place_of(unknown: reservation::ScheduleError) -> TimeZone {
    output::warn(format_args!("the chart's dates are in UTC, since the log's {unknown}"));
    TimeZone::UTC
}

impl Args {
    fn setup(&self, log: &Log, manifests: Manifests) -> anyhow::Result<Setup> {
        let processors = self.processors.or(log.trace.processors).with_context(|| {
            UserError::new(format!("{} does not say how large the machine is", log.name))
                .with_hint("pass `--processors N`, or add a line such as `; MaxProcs: 128`")
        })?;
        Ok(Setup {
            processors,
            start: log.start(),
            policy: self.policy.map(|name| match name {
                PolicyName::Fifo => Policy::Fifo,
                PolicyName::BestEffort => Policy::BestEffort,
                PolicyName::Easy => Policy::Easy,
                PolicyName::Balanced => Policy::Balanced,
            }),
            queue_by: match self.queue_by {
                Field::Group => QueueBy::Group,
                Field::User => QueueBy::User,
                Field::Queue => QueueBy::Queue,
            },
            bookings: manifests.bookings(log, processors)?,
            quota: manifests.quota,
            no_borrowing: !self.borrow,
        })
    }
}

fn replay(trace: &Trace, setup: &Setup) -> anyhow::Result<Report> {
    // The bar draws nothing unless stderr is a terminal.
    let style = ProgressStyle::with_template("Replaying {bar:40} {human_pos} of {human_len} jobs")?;
    let bar = ProgressBar::new(trace.jobs.len() as u64).with_style(style);
    let report = roadstead_simulator::replay(trace, setup, |done| bar.set_position(done as u64));
    bar.finish_and_clear();
    report.map_err(|error| {
        let failure = UserError::new("cannot replay the log");
        let failure = match error {
            SetupError::NoQueue { .. } => failure.with_hint("add one, or choose another field with `--queue-by`"),
            _ => failure,
        };
        anyhow::Error::new(error).context(failure)
    })
}
