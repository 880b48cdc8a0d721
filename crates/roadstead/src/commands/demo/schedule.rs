//! The demo's schedule.

use anyhow::Result;

use super::shell::Shell;
use super::{examples, screen};

/// Its next slot may be minutes away, so a run is asked for.
pub async fn run(shell: &Shell<'_>) -> Result<()> {
    screen::heading("Put a job on a calendar, and try it at once")?;
    shell.show_command(&format!("kubectl apply -f {}", examples::SCHEDULE.path)).await?;
    shell.show("roadstead schedule run report --wait").await?;
    shell.show("roadstead schedule list").await.map(drop)
}
