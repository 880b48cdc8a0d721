//! `roadstead usage`: resource-hours, added up by group, user, cluster or flavor.

use anyhow::{Context as _, bail};
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan as _};
use roadstead_api::live::{Dimension, UsageOptions, UsageReport, UsageReportList};
use roadstead_runtime::Resource;

use crate::error::UserError;
use crate::hub::{HubArgs, without_live_api};
use crate::output::{self, DataFormat};
use crate::render;

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Only this group [default: every group whose Jobs you may list]")))]
pub struct Args {
    /// What to add up by: any of group, user, cluster, flavor, kind, day and month
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "group")]
    by: Vec<Dimension>,
    /// The first day in UTC: 2027-03-02, 2027-03, today, yesterday, or 30d for so many days ago [default: the first of the month]
    #[arg(long, value_name = "DATE", value_parser = |text: &str| days(text, today()).map(|(first, _)| first))]
    since: Option<Date>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "DATE", value_parser = |text: &str| days(text, today()).map(|(_, last)| last))]
    until: Option<Date>,
    /// Every group that you may see, even with `-n`
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    Yaml,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let by = Vec::from_iter(args.by.iter().map(|dimension| dimension.as_str())).join(",");
    let options = UsageOptions { by: Some(by), since: args.since, until: args.until };
    roadstead_usage::Query::new(&options, today()).map_err(UserError::new)?;
    let group = args.hub.namespace.as_deref().filter(|_| !args.all_namespaces).unwrap_or_default();
    let path = Resource::of::<UsageReport>().collection_path(group).context(UserError::new("cannot use `-n`"))?;

    let hub = args.hub.connect().await?;
    let mut reports: UsageReportList = match hub
        .live(&format!("{path}?{}", serde_urlencoded::to_string(&options)?))
        .await
    {
        Err(error) if error.is_forbidden() && error.message().contains("may not list jobs") => {
            let hint =
                "a group's use is shown to those who may list its Jobs; without `-n` you see the groups that you may";
            bail!(UserError::new(error.message()).with_hint(hint))
        }
        answer => answer.map_err(|error| without_live_api(error, "`kubectl get usagerecords` lists what is stored"))?,
    };
    let report = reports.items.pop().context("the hub answered with no report")?;

    warn_of_gaps(&report, &options);
    let UsageReport { since, until, .. } = &report;
    let whose = match group {
        "" if report.all_groups => String::new(),
        "" => " by the groups whose Jobs you may list".to_owned(),
        group => format!(" by `{group}`"),
    };
    output::print(match args.output {
        Format::Table if report.rows.is_empty() => {
            output::note(format_args!("Nothing was used{whose} from {since} to {until} (UTC)."));
            return Ok(());
        }
        Format::Table => {
            output::note(format_args!("Used{whose} from {since} to {until} (UTC):"));
            render::usage::table(&report)
        }
        Format::Csv => render::usage::csv(&report),
        Format::Json => DataFormat::Json.render(&report)?,
        Format::Yaml => DataFormat::Yaml.render(&report)?,
    })
}

/// Says where the figures are not quite what was asked for.
fn warn_of_gaps(report: &UsageReport, asked: &UsageOptions) {
    let UsageReport { since, until, .. } = report;
    if asked.since.is_some_and(|day| day != *since) || asked.until.is_some_and(|day| day != *until) {
        output::warn(format_args!("only whole months are kept of that time, so this covers {since} to {until}"));
    }
    for (cluster, known) in &report.behind {
        output::warn(format_args!("cluster `{cluster}` is out of sight, so its use after {} is missing", known.0));
    }
    for (record, cause) in &report.unreadable {
        output::warn(format_args!("the UsageRecord `{record}` is left out because it cannot be read: {cause}"));
    }
}

fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

/// The first and last of the days that `text` names.
fn days(text: &str, today: Date) -> Result<(Date, Date), &'static str> {
    let text = text.trim().to_lowercase().replace('/', "-");
    let ago = |days: u16| today.checked_sub(i32::from(days).days()).ok();
    let one = |day: Option<Date>| day.map(|day| (day, day));
    let numbers: Option<Vec<i16>> = text.split('-').map(|number| number.parse().ok()).collect();
    let date = |year, month: i16, day: i16| Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok();
    let days = match (text.as_str(), numbers.as_deref()) {
        ("today", _) => one(Some(today)),
        ("yesterday", _) => one(ago(1)),
        (_, Some(&[year @ 1000..=9999, month, day])) => one(date(year, month, day)),
        (_, Some(&[year @ 1000..=9999, month])) => date(year, month, 1).map(|first| (first, first.last_of_month())),
        (_, Some(&[year @ 1000..=9999])) => date(year, 1, 1).map(|first| (first, first.last_of_year())),
        (text, _) => one(text.strip_suffix('d').and_then(|days| ago(days.parse().ok()?))),
    };
    days.ok_or("write a day such as 2027-03-02, a month such as 2027-03, a year, `today`, `yesterday`, or `30d`")
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn dates_are_read_as_people_write_them() {
        let read = |text| days(text, date(2028, 3, 1)).map(|(first, last)| format!("{first} {last}"));
        for (text, expected) in [
            ("2027-03-02", "2027-03-02 2027-03-02"),
            (" 2027/3/2\r", "2027-03-02 2027-03-02"),
            ("2028-02", "2028-02-01 2028-02-29"),
            ("2027", "2027-01-01 2027-12-31"),
            ("Yesterday", "2028-02-29 2028-02-29"),
            ("30d", "2028-01-31 2028-01-31"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected));
        }
        for text in ["", "2027-02-30", "2027-13", "03/02/2027", "27-03-02", "30", "-1d", "99999999d", "2027-300-1"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
