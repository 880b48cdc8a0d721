//! From records to the answer for one question and one caller. Pure.

use std::collections::BTreeMap;

use jiff::civil::Date;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::live::{Dimension, Hours, UsageOptions, UsageReport, UsageRow};
use roadstead_planner::quantity::is_bytes;

use crate::days::{Period, timestamp};
use crate::records::Records;
use crate::tally::{Account, Seconds, Sheet, Tally};

/// A question that makes sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    /// What rows are told apart by.
    pub by: Vec<Dimension>,
    /// The first day, in UTC.
    pub since: Date,
    /// The last day, which is included.
    pub until: Date,
}

impl Query {
    /// Fills in what `options` leave out. The error is a sentence for whoever asked.
    pub fn new(options: &UsageOptions, today: Date) -> Result<Self, String> {
        let mut by = Vec::new();
        for word in options.by.as_deref().unwrap_or("group").split(',').filter(|word| !word.trim().is_empty()) {
            let dimension = word.parse()?;
            by.extend((!by.contains(&dimension)).then_some(dimension));
        }
        let until = options.until.unwrap_or(today);
        let since = options.since.unwrap_or(until.first_of_month());
        if since > until {
            return Err(format!("the first day, {since}, is after the last, {until}; days are in UTC"));
        }
        Ok(Self { by, since, until })
    }
}

/// The sums that a [`Query`] asks for, with each group's kept apart until it is known which the caller may see.
pub struct Reading {
    /// With its days widened to the folded months that they touch.
    query: Query,
    /// By group, and then by a value for each dimension.
    sums: BTreeMap<String, BTreeMap<Vec<String>, Seconds>>,
    behind: BTreeMap<String, i64>,
    unreadable: BTreeMap<String, String>,
}

impl Reading {
    pub(crate) fn new(
        query: &Query,
        group: Option<&str>,
        records: &Records,
        unstored: &Tally,
        behind: BTreeMap<String, i64>,
    ) -> Self {
        let unreadable = records.unreadable.clone();
        let mut reading = Self { query: query.clone(), sums: BTreeMap::new(), behind, unreadable };
        let is_asked = |period: Period| query.since <= period.last() && period.first() <= query.until;
        for (name, totals) in records.totals() {
            let added = totals.period.parse().and_then(|period| {
                if is_asked(period) {
                    let mut sheet = Sheet::default();
                    sheet.read(&totals.rows, group)?;
                    reading.add(period, &sheet, group);
                }
                Ok(())
            });
            reading.unreadable.extend(added.err().map(|cause| (name.to_owned(), cause)));
        }
        for (day, sheet) in unstored.0.iter().filter(|(day, _)| is_asked(Period::Day(**day))) {
            reading.add(Period::Day(*day), sheet, group);
        }
        reading
    }

    fn add(&mut self, period: Period, sheet: &Sheet, group: Option<&str>) {
        let Query { by, since, until } = &mut self.query;
        (*since, *until) = (period.first().min(*since), period.last().max(*until));
        for (account, seconds) in sheet.0.iter().filter(|(account, _)| group.is_none_or(|it| it == account.group)) {
            let key = by.iter().map(|dimension| value(*dimension, account, period)).collect();
            self.sums.entry(account.group.clone()).or_default().entry(key).or_default().add_all(seconds);
        }
    }

    /// The groups that used anything.
    pub fn groups(&self) -> Vec<String> {
        self.sums.keys().cloned().collect()
    }

    /// The report for a caller who may see only the `visible` groups or, with `None`, all.
    pub fn report(self, visible: Option<&[String]>) -> UsageReport {
        let Self { query: Query { by, since, until }, sums, behind, mut unreadable } = self;
        let (mut rows, mut total) = (BTreeMap::<_, Seconds>::new(), Seconds::default());
        let shown = sums.into_iter().filter(|(group, _)| visible.is_none_or(|visible| visible.contains(group)));
        for (key, seconds) in shown.flat_map(|(_, sums)| sums) {
            rows.entry(key).or_default().add_all(&seconds);
            total.add_all(&seconds);
        }
        if visible.is_some() {
            // A cause may quote another group's row.
            unreadable.values_mut().for_each(|cause| "an administrator's report says why".clone_into(cause));
        }
        UsageReport {
            rows: rows.into_iter().map(|(key, seconds)| row(&by, key, &seconds)).collect(),
            total: hours(&total),
            all_groups: visible.is_none(),
            behind: behind.into_iter().map(|(cluster, known)| (cluster, Time(timestamp(known)))).collect(),
            by,
            since,
            until,
            unreadable,
            ..UsageReport::default()
        }
    }
}

fn value(dimension: Dimension, account: &Account, period: Period) -> String {
    match dimension {
        Dimension::Group => account.group.clone(),
        Dimension::User => account.user.clone(),
        Dimension::Cluster => account.cluster.clone(),
        Dimension::Flavor => account.flavor.clone(),
        Dimension::Kind => account.kind.clone(),
        Dimension::Day => period.first().to_string(),
        Dimension::Month => period.month().to_string(),
    }
}

fn row(by: &[Dimension], key: Vec<String>, seconds: &Seconds) -> UsageRow {
    let mut row = UsageRow { hours: hours(seconds), ..UsageRow::default() };
    for (dimension, value) in by.iter().zip(key) {
        let field = match dimension {
            Dimension::Group => &mut row.group,
            Dimension::User => &mut row.user,
            Dimension::Cluster => &mut row.cluster,
            Dimension::Flavor => &mut row.flavor,
            Dimension::Kind => &mut row.kind,
            Dimension::Day => &mut row.day,
            Dimension::Month => &mut row.month,
        };
        *field = Some(value);
    }
    row
}

/// To a millionth of an hour.
fn hours(seconds: &Seconds) -> Hours {
    let hours = |(resource, amount): (&String, &u128)| {
        let unit = match resource.as_str() {
            "cpu" => 1000,
            name if is_bytes(name) => 1 << 30,
            _ => 1,
        };
        (resource.clone(), (*amount as f64 / f64::from(unit) / 3600.0 * 1e6).round() / 1e6)
    };
    seconds.0.iter().map(hours).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::civil::date;
    use roadstead_api::usage::{Totals, UsageRecord};
    use serde_json::json;

    use super::*;
    use crate::records::sealed;

    const TODAY: Date = date(2027, 3, 9);

    fn query(options: serde_json::Value) -> Result<Query, String> {
        Query::new(&serde_json::from_value(options).unwrap(), TODAY)
    }

    fn records() -> Records {
        let mut records = Records::default();
        for (name, rows) in [
            ("2026-01", &["bio job ada hub - cpu=36000000"][..]),
            ("2026-01-20", &["bio job ada hub - cpu=36000000"]),
            ("2027-03-01", &["bio job ada hub - cpu=3600000 memory=7730941132800", "geo job bob east - cpu=1800000"]),
            ("2027-03-01.2", &["bio idle - east - cpu=3600000"]),
            ("2027-03-02", &["geo job ada east - nvidia.com/gpu=1"]),
        ] {
            let period = name.split('.').next().unwrap().to_owned();
            records.put(Arc::new(sealed(name, Totals { period, rows: rows.iter().map(|&row| row.into()).collect() })));
        }
        records
    }

    fn read(records: &Records, options: serde_json::Value, group: Option<&str>) -> Reading {
        Reading::new(&query(options).unwrap(), group, records, &Tally::default(), BTreeMap::new())
    }

    #[test]
    fn a_query_is_completed_or_refused() {
        let expected = Query { by: vec![Dimension::Group], since: date(2027, 3, 1), until: TODAY };
        assert_eq!(query(json!({})), Ok(expected));
        assert_eq!(query(json!({"by": "Users, flavour,user,"})).unwrap().by, [Dimension::User, Dimension::Flavor]);
        assert_eq!(query(json!({"until": "2026-05-20"})).unwrap().since, date(2026, 5, 1));
        assert!(query(json!({"by": "colour"})).unwrap_err().contains("\"colour\"; choose from group, user"));
        assert!(query(json!({"since": "2027-03-10"})).unwrap_err().contains("is after the last, 2027-03-09"));
    }

    #[test]
    fn rows_are_in_hours_and_hold_only_what_the_caller_may_see() {
        let reading = || read(&records(), json!({"by": "user"}), None);
        assert_eq!(reading().groups(), ["bio", "geo"]);
        let all = reading().report(None);
        let expected = json!([
            {"user": "", "hours": {"cpu": 1.0}},
            {"user": "ada", "hours": {"cpu": 1.0, "memory": 2.0, "nvidia.com/gpu": 0.000278}},
            {"user": "bob", "hours": {"cpu": 0.5}},
        ]);
        assert_eq!((json!(all.rows), all.total["cpu"], all.all_groups), (expected, 2.5, true));

        let own = reading().report(Some(&["geo".to_owned()]));
        assert_eq!((json!(own.total), own.all_groups), (json!({"cpu": 0.5, "nvidia.com/gpu": 0.000278}), false));
        assert_eq!(read(&records(), json!({"by": "user"}), Some("geo")).report(None).rows, own.rows);
    }

    #[test]
    fn a_folded_month_counts_whole_and_once() {
        let options = json!({"by": "day,month", "since": "2026-01-15", "until": "2026-01-25"});
        let report = read(&records(), options, None).report(None);
        assert_eq!((report.since, report.until), (date(2026, 1, 1), date(2026, 1, 31)));
        assert_eq!(json!(report.rows), json!([{"day": "2026-01-01", "month": "2026-01", "hours": {"cpu": 10.0}}]));
    }

    #[test]
    fn a_record_that_cannot_be_read_is_named_and_spoils_no_other() {
        let mut records = records();
        let rows = vec!["bio job ada hub - cpu=3600000".to_owned(), "geo secret".to_owned()];
        records.put(Arc::new(sealed("2027-03-03", Totals { period: "2027-03-03".into(), rows })));
        records.put(Arc::new(UsageRecord { format: 2, ..sealed("2027-03-04", Totals::default()) }));
        let report = read(&records, json!({}), None).report(None);
        let expected = json!({
            "2027-03-03": "the row `geo secret` is malformed",
            "2027-03-04": "it has format 2, and this version reads 1",
        });
        assert_eq!((json!(report.unreadable), report.total["cpu"]), (expected, 2.5));
        assert!(!json!(read(&records, json!({}), None).report(Some(&[]))).to_string().contains("secret"));
    }
}
