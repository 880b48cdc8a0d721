//! A replay as an SVG: processors in use and reserved above, and waiting jobs below, on one axis of time.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan as _};
use roadstead_simulator::{Load, Report};

use super::simulation::percent;
use super::{Simulation, counted, length};

const WIDTH: f64 = 1200.0;
const HEIGHT: f64 = 560.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 40.0;

/// The span is drawn as the averages of this many parts.
const PARTS: usize = 365;
const MOST_TICKS: i64 = 12;

// These three stay apart for the colour-blind.
const USED: &str = "#0072b2";
const RESERVED: &str = "#e69f00";
const WAITING: &str = "#767676";

/// The chart. With a `zone` its axis shows dates, and otherwise the time since the first submission.
pub fn chart(simulation: &Simulation, report: &Report, zone: Option<&TimeZone>) -> String {
    let loads = report.history.averages(report.span, PARTS);
    let (start, end) = (report.span.start.0, report.span.end.0.max(report.span.start.0.saturating_add(1)));
    let most_waiting = loads.iter().map(|load| load.waiting).fold(1.0, f64::max);
    let machine = Panel { top: 96.0, bottom: 336.0, most: simulation.processors.into() };
    let queue =
        Panel { top: 384.0, bottom: 520.0, most: (most_waiting / step(most_waiting)).ceil() * step(most_waiting) };

    let policy = simulation.policy.as_ref().map(|policy| format!(", {policy}")).unwrap_or_default();
    let title =
        format!("{} on {}{policy}", counted(simulation.jobs, "job"), counted(simulation.processors, "processor"));
    let summary = format!(
        "Bounded slowdown {:.1}, utilization {}. Each step is the average over {}.",
        simulation.bounded_slowdown,
        percent(simulation.utilization),
        length((end.saturating_sub(start) / 1000 / PARTS as i64).max(1))
    );
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" font-family="sans-serif" font-size="13" fill="#222">"##
        ),
        format!("<title>{title}</title>"),
        format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#),
        text(LEFT, 30.0, r#"font-size="18" font-weight="bold""#, &title),
        text(LEFT, 52.0, "", &summary),
        machine.grid("Processors"),
        queue.grid("Waiting jobs"),
    ];
    if simulation.windows > 0 {
        parts.push(machine.area(&loads, RESERVED, |load| load.used + load.reserved));
        parts.push(key(RIGHT - 180.0, USED, "Jobs") + &key(RIGHT - 100.0, RESERVED, "Reserved"));
    }
    parts.push(machine.area(&loads, USED, |load| load.used));
    parts.push(queue.area(&loads, WAITING, |load| load.waiting));

    for (time, label) in zone.and_then(|zone| dates(start, end, zone)).unwrap_or_else(|| offsets(start, end)) {
        let x = LEFT + (RIGHT - LEFT) * (time as f64 - start as f64) / (end as f64 - start as f64);
        let marks = format!("M{x:.1} {}v5M{x:.1} {}v5", machine.bottom, queue.bottom);
        parts.push(format!(r##"<path d="{marks}" stroke="#222"/>"##));
        parts.push(text(x, queue.bottom + 20.0, r#"text-anchor="middle""#, &label));
    }
    parts.join("\n") + "\n</svg>\n"
}

/// A plot whose values run from 0 at the bottom to `most` at the top.
struct Panel {
    top: f64,
    bottom: f64,
    most: f64,
}

impl Panel {
    fn y(&self, value: f64) -> f64 {
        self.bottom - (self.bottom - self.top) * (value / self.most).min(1.0)
    }

    fn grid(&self, title: &str) -> String {
        let step = step(self.most);
        let below_the_top = (0..).map(|line| f64::from(line) * step).take_while(|value| value + step / 2.0 < self.most);
        let line = |value: f64| {
            let y = self.y(value);
            let label = text(LEFT - 8.0, y + 4.0, r#"text-anchor="end""#, &value.to_string());
            format!(r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>{label}"##)
        };
        text(LEFT, self.top - 12.0, r#"font-weight="bold""#, title)
            + &below_the_top.chain([self.most]).map(line).collect::<String>()
    }

    fn area(&self, loads: &[Load], colour: &str, value: impl Fn(&Load) -> f64) -> String {
        let width = (RIGHT - LEFT) / loads.len() as f64;
        let step = |(load, part)| format!("V{:.1}H{:.1}", self.y(value(load)), LEFT + width * f64::from(part));
        let outline: String = loads.iter().zip(1_u32..).map(step).collect();
        format!(r#"<path d="M{LEFT} {0}{outline}V{0}Z" fill="{colour}"/>"#, self.bottom)
    }
}

/// A round distance between grid lines that gives at most five up to `most`.
fn step(most: f64) -> f64 {
    let power = 10_f64.powf((most / 5.0).log10().floor()).max(1.0);
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| step * 5.0 >= most).unwrap_or(power * 10.0)
}

/// Nothing that a user wrote is ever drawn, so nothing needs escaping.
fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{words}</text>"#)
}

fn key(x: f64, colour: &str, label: &str) -> String {
    format!(r#"<rect x="{x}" y="73" width="12" height="12" fill="{colour}"/>"#) + &text(x + 18.0, 84.0, "", label)
}

/// Ticks on round dates, unless the span is too short or too long to have any.
fn dates(start: i64, end: i64, zone: &TimeZone) -> Option<Vec<(i64, String)>> {
    let first = zone.to_datetime(Timestamp::from_millisecond(start).ok()?);
    let hours = end.saturating_sub(start) / 3_600_000;
    let (origin, stride, format) = match hours {
        ..=72 => (first.date(), (hours / MOST_TICKS + 1).hours(), "%a %H:%M"),
        73..=2160 => (first.date(), (hours / 24 / MOST_TICKS + 1).days(), "%-d %b %Y"),
        _ => (first.date().first_of_month(), jiff::Span::new().try_months(hours / 730 / MOST_TICKS + 1).ok()?, "%b %Y"),
    };
    let tick = |at| Some((zone.to_timestamp(at).ok()?.as_millisecond(), at.strftime(format).to_string()));
    let ticks = origin.at(0, 0, 0, 0).series(stride).map_while(tick).skip_while(|(time, _)| *time < start);
    Some(ticks.take_while(|(time, _)| *time <= end).collect::<Vec<_>>()).filter(|ticks| ticks.len() > 1)
}

/// Ticks at round times from the start.
fn offsets(start: i64, end: i64) -> Vec<(i64, String)> {
    let seconds = end.saturating_sub(start) / 1000;
    let unit = [86_400, 3_600, 60].into_iter().find(|unit| seconds >= 3 * unit).unwrap_or(1);
    let stride = step((seconds / unit) as f64 / 2.0) as usize * unit as usize;
    (0..=seconds).step_by(stride).map(|offset| (start.saturating_add(offset * 1000), length(offset))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_span_gets_a_few_ticks_inside_it() {
        let zone = roadstead_api::reservation::time_zone("Europe/Stockholm").unwrap();
        let start = 843_480_031_000;
        for length in (4..16).flat_map(|power| [1, 3, 7].map(|factor| factor * 10_i64.pow(power))) {
            let end = start + length;
            for ticks in dates(start, end, &zone).into_iter().chain([offsets(start, end)]) {
                assert!((2..=13).contains(&ticks.len()), "{length}: {ticks:?}");
                assert!(ticks.iter().all(|(time, _)| (start..=end).contains(time)), "{length}: {ticks:?}");
            }
        }
    }
}
