//! `roadstead schedule next`, which needs no cluster.

use anyhow::Result;

use crate::{Outcome, roadstead, run};

async fn next(expression: &str, flags: &str) -> Result<Outcome> {
    run(roadstead(&format!("schedule next {flags}")).arg(expression), "").await
}

#[tokio::test]
async fn the_times_come_one_a_line() -> Result<()> {
    let spring = "--after 2025-03-29T12:00:00Z --count 2 --time-zone Europe/Berlin";
    for (flag, expected) in [
        ("", "2025-03-30T01:30:00Z\n2025-03-31T00:30:00Z\n"),
        ("--local", "2025-03-30T03:30:00+02:00\n2025-03-31T02:30:00+02:00\n"),
        ("--legacy", "2025-03-31T00:30:00Z\n2025-04-01T00:30:00Z\n"),
    ] {
        assert_eq!(next("30 2 * * *", &format!("{spring} {flag}")).await?.success(), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_expression_exits_with_1_and_names_the_cause() -> Result<()> {
    for (expression, flags, cause) in [
        ("0 0 30 2 *", "", "never fires"),
        ("-1 * * * *", "", "in the minute field"),
        ("@daily", "--legacy", "no descriptor"),
        ("@daily", "--count 0", "not in 1.."),
        ("@daily", "--time-zone Mars/Olympus", "is not a time zone"),
    ] {
        next(expression, flags).await?.refusal(cause);
    }
    Ok(())
}
