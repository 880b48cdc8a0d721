//! A usage report as a table, and as CSV.

use roadstead_api::live::{Hours, UsageReport};
use roadstead_labs_content::sheet;
use roadstead_planner::quantity::is_bytes;

use super::NONE;
use crate::output::Table;

/// A row for each sum, and one for their total.
pub fn table(report: &UsageReport) -> String {
    let resources = resources(report);
    let headings = report.by.iter().map(ToString::to_string).chain(resources.iter().map(|it| heading(it, '-')));
    let mut table = Table::new(headings.map(|heading| heading.to_uppercase()));
    let figures = |hours: &Hours| {
        Vec::from_iter(resources.iter().map(|resource| hours.get(*resource).map_or(NONE.to_owned(), |it| brief(*it))))
    };
    for row in &report.rows {
        let names = report.by.iter().map(|by| Some(row.field(*by)).filter(|name| !name.is_empty()).unwrap_or(NONE));
        table.row(names.map(str::to_owned).chain(figures(&row.hours)));
    }
    if report.rows.len() > 1 {
        let label = (0..report.by.len()).map(|column| if column == 0 { "TOTAL" } else { NONE }.to_owned());
        table.row(label.chain(figures(&report.total)));
    }
    table.take()
}

/// A header, and a row for each sum. There is no total, so that a column can be added up.
pub fn csv(report: &UsageReport) -> String {
    let resources = resources(report);
    let headings = report.by.iter().map(ToString::to_string).chain(resources.iter().map(|it| heading(it, '_')));
    let rows = report.rows.iter().map(|row| {
        let figures = resources.iter().map(|resource| row.hours.get(*resource).unwrap_or(&0.0).to_string());
        sheet::row(report.by.iter().map(|by| row.field(*by).to_owned()).chain(figures))
    });
    std::iter::once(sheet::row(headings)).chain(rows).collect()
}

/// Those that every report has come first, so that their columns are always the same.
fn resources(report: &UsageReport) -> Vec<&str> {
    const USUAL: [&str; 3] = ["pods", "cpu", "memory"];
    USUAL.into_iter().chain(report.total.keys().map(String::as_str).filter(|name| !USUAL.contains(name))).collect()
}

fn heading(resource: &str, joint: char) -> String {
    match resource {
        "pods" => format!("pod{joint}hours"),
        _ if is_bytes(resource) => format!("{resource}{joint}gib{joint}hours"),
        _ => format!("{resource}{joint}hours"),
    }
}

/// A first job takes seconds, and must not show as nothing.
fn brief(hours: f64) -> String {
    if hours < 0.1 { format!("{hours:.4}") } else { format!("{hours:.1}") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report() -> UsageReport {
        serde_json::from_value(json!({
            "by": ["user", "flavor"],
            "rows": [
                {"user": "", "flavor": "a100", "hours": {"pods": 0.000278, "cpu": 0.000001, "nvidia.com/gpu": 2.0}},
                {"user": "=cmd|' /C calc'!A0", "flavor": "", "hours": {"pods": 1.0, "cpu": 12345.678, "memory": 8.5}},
                {"user": "Lovelace, \"Ada\"", "flavor": "spot", "hours": {"pods": 2.0}},
            ],
            "total": {"pods": 3.000278, "cpu": 12345.678001, "memory": 8.5, "nvidia.com/gpu": 2.0},
        }))
        .unwrap()
    }

    #[test]
    fn the_table_ends_in_a_total() {
        insta::assert_snapshot!(table(&report()), @r#"
        USER                 FLAVOR   POD-HOURS   CPU-HOURS   MEMORY-GIB-HOURS   NVIDIA.COM/GPU-HOURS
        -                    a100     0.0003      0.0000      -                  2.0
        =cmd|' /C calc'!A0   -        1.0         12345.7     8.5                -
        Lovelace, "Ada"      spot     2.0         -           -                  -
        TOTAL                -        3.0         12345.7     8.5                2.0
        "#);
    }

    #[test]
    fn names_stay_text_in_csv() {
        insta::assert_snapshot!(csv(&report()), @r#"
        user,flavor,pod_hours,cpu_hours,memory_gib_hours,nvidia.com/gpu_hours
        ,a100,0.000278,0.000001,0,2
        '=cmd|' /C calc'!A0,,1,12345.678,8.5,0
        "Lovelace, ""Ada""",spot,2,0,0,0
        "#);
    }
}
