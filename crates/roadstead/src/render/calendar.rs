//! The coming days: for each cluster a chart of its use, a week to a block, and then a table of the windows.

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp, ToSpan as _, Zoned};
use roadstead_api::Quantities;
use roadstead_api::live::{Calendar, CalendarUsage, CalendarWindow};
use roadstead_planner::quantity;

use super::{amount, amounts, length, or_none};
use crate::output::{Table, printable};

const RUNNING: char = '█';
const RESERVED: char = '░';
const FREE: char = '·';

/// The height of a chart, in lines.
const ROWS: u64 = 5;
const DAYS_IN_A_BLOCK: usize = 7;
/// The width of the labels on the left.
const MARGIN: usize = 5;
/// The numbers of columns that a day can have, so that each is a round time. The last is wide enough for its heading.
const COLUMNS_A_DAY: [usize; 6] = [96, 48, 24, 12, 8, 6];

/// What to draw, and on what.
pub struct CalendarView {
    /// The present, in the zone to show.
    pub now: Zoned,
    /// How many days, from today.
    pub days: usize,
    /// How many columns there are to draw in.
    pub width: usize,
    /// Whether the table has a column for namespaces.
    pub namespace: bool,
}

/// The use of one resource from some time on, in rows of a chart.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Level {
    from: Timestamp,
    reserved: u64,
    running: u64,
}

impl CalendarView {
    pub fn draw(&self, calendars: &[Calendar]) -> String {
        let dates: Vec<_> = self.now.date().series(1.day()).take(self.days).collect();
        let mut sections = Vec::new();
        for calendar in calendars {
            let name = printable(calendar.metadata.name.as_deref().unwrap_or_default());
            let is_drawn = |resource: &str| resource == "cpu" || resource.contains('/');
            let drawn = calendar.capacity.iter().filter(|(it, _)| is_drawn(it) && units(&calendar.capacity, it) > 0);
            let before = sections.len();
            for (resource, capacity) in drawn {
                let level = |usage| Level::of(usage, resource, units(&calendar.capacity, resource));
                let levels: Vec<_> = calendar.usage.iter().map(level).collect();
                let blocks: Vec<_> = dates.chunks(DAYS_IN_A_BLOCK).map(|dates| self.block(dates, &levels)).collect();
                let offer = format!("{resource} {}", amount(resource, capacity));
                sections.push(format!("{name}: {}\n{}", printable(&offer), blocks.join("\n")));
            }
            if sections.len() == before {
                sections.push(format!("{name}: no usable nodes\n"));
            }
        }
        let column = length(86_400 / self.columns_a_day() as i64);
        let zone = self.now.time_zone().iana_name().map_or_else(|| self.now.strftime("%Z").to_string(), str::to_owned);
        sections.push(format!("{RUNNING} running  {RESERVED} reserved  {FREE} free    {column} a column, {zone}\n"));
        sections.extend(self.table(calendars));
        sections.join("\n")
    }

    fn columns_a_day(&self) -> usize {
        let room = self.width.saturating_sub(MARGIN + 1) / self.days.clamp(1, DAYS_IN_A_BLOCK);
        COLUMNS_A_DAY.into_iter().find(|columns| *columns < room).unwrap_or(COLUMNS_A_DAY[COLUMNS_A_DAY.len() - 1])
    }

    fn block(&self, dates: &[Date], levels: &[Level]) -> String {
        let columns = self.columns_a_day();
        let peaks = |date: &Date| (0..columns).map(|column| self.peak(*date, column, levels)).collect::<Vec<_>>();
        let days: Vec<_> = dates.iter().map(peaks).collect();

        let format = if columns >= "Wed 30 Sep".len() { "%a %-d %b" } else { "%a %-d" };
        let heading = |date: &Date| format!(" {:columns$}", date.strftime(format).to_string());
        let mut lines = vec![" ".repeat(MARGIN) + &dates.iter().map(heading).collect::<String>()];
        for row in (0..ROWS).rev() {
            let cell = |peak: &Option<Level>| peak.map_or(' ', |level| level.cell(row));
            let cells: String = days.iter().flat_map(|day| day.iter().map(cell).chain(['│'])).collect();
            lines.push(format!("{:>3}% │{cells}", (row + 1) * 100 / ROWS));
        }
        let apart = if columns == 6 { 3 } else { (columns / 8).max(if columns == 8 { 4 } else { 3 }) };
        let hours: String = (0..columns).step_by(apart).map(|it| format!("{:<apart$}", it * 24 / columns)).collect();
        lines.push(" ".repeat(MARGIN) + &format!(" {hours}").repeat(dates.len()));
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }

    /// The fullest moment of a column, reservations first, so that a short window is never lost. The past has none.
    fn peak(&self, date: Date, column: usize, levels: &[Level]) -> Option<Level> {
        let edge = |column: usize| {
            let time_of_day = SignedDuration::from_mins((column * 1440 / self.columns_a_day()) as i64);
            self.now.time_zone().to_timestamp(date.at(0, 0, 0, 0).checked_add(time_of_day).ok()?).ok()
        };
        let (start, end) = (edge(column)?, edge(column + 1).filter(|end| *end > self.now.timestamp())?);
        let first = levels.partition_point(|level| level.from <= start).saturating_sub(1);
        let (first, later) = levels.get(first..)?.split_first()?;
        let within = later.iter().take_while(|level| level.from < end).chain([first]);
        within.max_by_key(|level| (level.reserved, level.running)).copied()
    }

    fn table(&self, calendars: &[Calendar]) -> Option<String> {
        let windows = windows(calendars);
        let has_risks = windows.iter().any(|(_, window)| window.risk.is_some());
        let shown = usize::from(!self.namespace)..if has_risks { 9 } else { 8 };
        let headings = ["NAMESPACE", "NAME", "START", "FOR", "CLUSTER", "NODES", "PODS", "HOLDS", "AT RISK"];
        let mut table = Table::new(&headings[shown.clone()]);
        for (cluster, window) in &windows {
            let cells = [
                window.namespace.clone(),
                window.name.clone(),
                window.start.0.to_zoned(self.now.time_zone().clone()).strftime("%a %d %b %R").to_string(),
                length(window.end.0.as_second() - window.start.0.as_second()),
                (*cluster).to_owned(),
                window.nodes.to_string(),
                or_none(window.pods),
                window.pods.map_or_else(|| "maintenance".to_owned(), |_| or_none(amounts(&window.requests, "=", ","))),
                or_none(window.risk.as_ref()),
            ];
            table.row(&cells[shown.clone()]);
        }
        (!windows.is_empty()).then(|| table.take())
    }
}

/// The windows of all clusters, each with its cluster, by start.
pub(super) fn windows(calendars: &[Calendar]) -> Vec<(&str, &CalendarWindow)> {
    let mut windows = Vec::new();
    for calendar in calendars {
        let cluster = calendar.metadata.name.as_deref().unwrap_or_default();
        windows.extend(calendar.windows.iter().flatten().map(|window| (cluster, window)));
    }
    windows.sort_by_key(|(_, window)| (window.start.0, &window.namespace, &window.name));
    windows
}

fn units(quantities: &Quantities, resource: &str) -> u64 {
    quantities.get(resource).and_then(|amount| quantity::parse(resource, amount.as_str()).ok()).unwrap_or(0)
}

impl Level {
    /// Any use gets a row, however little it is.
    fn of(usage: &CalendarUsage, resource: &str, capacity: u64) -> Self {
        let [running, reserved] = [&usage.running, &usage.reserved].map(|used| units(used, resource));
        let rows = |used: u64| {
            let nearest = (used as f64 / capacity as f64 * ROWS as f64).round() as u64;
            nearest.clamp(used.min(1), ROWS)
        };
        let reserved = rows(reserved).min(ROWS - running.min(1));
        Self { from: usage.from.0, reserved, running: rows(running).min(ROWS - reserved) }
    }

    /// Running work rises from the bottom, and reservations lie on top of it.
    fn cell(self, row: u64) -> char {
        match row {
            _ if row < self.running => RUNNING,
            _ if row < self.running + self.reserved => RESERVED,
            _ => FREE,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::render::tests::{fixture, local_noon};

    pub fn calendars() -> Vec<Calendar> {
        fixture(
            r#"
- metadata: {name: east}
  capacity: {cpu: 100, memory: 400Gi, nvidia.com/gpu: 8}
  usage:
  - {from: "2030-01-01T12:00:00Z", running: {cpu: 95, nvidia.com/gpu: 8}}
  - {from: "2030-01-01T23:00:00Z", running: {cpu: 60, nvidia.com/gpu: 2}}
  - {from: "2030-01-02T08:00:00Z", running: {cpu: 60, nvidia.com/gpu: 2}, reserved: {cpu: 40}}
  - {from: "2030-01-02T11:00:00Z", running: {cpu: 1}}
  - {from: "2030-01-03T17:00:00Z", running: {cpu: 1}, reserved: {cpu: 50, nvidia.com/gpu: 4}}
  - {from: "2030-01-03T17:05:00Z", running: {cpu: 1}}
  windows:
  - {namespace: teaching, name: class, uid: a1, start: "2030-01-02T08:00:00Z", end: "2030-01-02T11:00:00Z",
     pods: 20, nodes: 2, requests: {cpu: 40, memory: 80Gi}}
  - {namespace: ops, name: firmware, uid: b2, start: "2030-01-03T17:00:00Z", end: "2030-01-03T17:05:00Z",
     nodes: 2, requests: {cpu: 50}, risk: "pod `web`, of another owner; is in the way"}
- metadata: {name: hub}
  windows: []
"#,
        )
    }

    #[test]
    fn a_week_in_eighty_columns() {
        let view = CalendarView { now: local_noon(), days: 7, width: 80, namespace: true };
        insta::assert_snapshot!(view.draw(&calendars()));
    }

    #[test]
    fn fewer_days_get_finer_columns() {
        let mut calendars = calendars();
        calendars[0].capacity.remove("nvidia.com/gpu");
        calendars[0].windows.as_mut().unwrap().pop();
        let view = CalendarView { now: local_noon(), days: 2, width: 120, namespace: false };
        insta::assert_snapshot!(view.draw(&calendars[..1]));
    }

    #[test]
    fn a_chart_fits_its_width_across_a_change_of_the_clocks() {
        let now = local_noon().with().month(3).day(30).build().unwrap();
        for (days, width) in [1, 2, 3, 7, 30].into_iter().flat_map(|days| [56, 80, 133, 700].map(|it| (days, it))) {
            let drawn = CalendarView { now: now.clone(), days, width, namespace: false }.draw(&calendars());
            for line in drawn.lines().filter(|line| line.contains('│')) {
                assert!(line.chars().count() <= width, "{days} days in {width}: {line}");
                assert!(!line.split('│').skip(2).any(|day| day.contains(' ')) || days > 7, "a gap in {line}");
            }
        }
    }
}
