//! `roadstead schedule next`: the times of an expression, as the controller would work them out.

use anyhow::{Context as _, Result, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use roadstead_cron::{Calendar, Dialect};

use crate::error::UserError;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Five cron fields in quotes, such as '30 2 * * *', or a descriptor such as @daily
    #[arg(allow_hyphen_values = true)]
    expression: String,
    /// Print the times after this one, such as 2027-03-02T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<Timestamp>,
    /// How many times to print
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// The zone whose clock the expression is on, unless it begins with `CRON_TZ=ZONE`
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = roadstead_cron::zone)]
    time_zone: TimeZone,
    /// Print the times on that zone's clock, in place of UTC's
    #[arg(long)]
    local: bool,
    /// Read the expression as pgo-scheduler does
    #[arg(long)]
    legacy: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let dialect = if args.legacy { Dialect::Legacy } else { Dialect::Native };
    let calendar = Calendar::parse(&args.expression, dialect, args.time_zone.clone());
    let after = args.after.unwrap_or_else(Timestamp::now);
    let calendar = calendar.context(UserError::new("cannot read the expression"))?.counted_from(after);
    let line = |time: Timestamp| match args.local {
        true => format!("{}\n", time.display_with_offset(calendar.zone().to_offset(time))),
        false => format!("{time}\n"),
    };
    let lines: String = calendar.times_after(after).take(args.count as usize).map(line).collect();
    if lines.is_empty() {
        let error = UserError::new("the expression never fires: no date in the next five years matches");
        bail!(error.with_hint("check the day of the month against the month"));
    }
    output::print(lines)
}
