//! Scenario folders, their lint, rosters and progress reports.
