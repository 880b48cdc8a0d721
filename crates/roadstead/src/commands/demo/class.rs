//! The demo's finale: a class that starts on time on a fleet full of jobs.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use roadstead_api::hobbyfarm::ScheduledEvent;
use roadstead_api::live::JobState;
use roadstead_sandbox::Nodes;

use super::examples::{BUSY, CLASS, ENVIRONMENT};
use super::learner::Learner;
use super::screen;
use super::shell::Shell;
use super::tour::until;
use crate::hub::{HubArgs, JobName};

/// The times in the example's file.
const TIMES: [&str; 2] = ["2027-03-02T09:00:00Z", "2027-03-02T10:00:00Z"];
/// Enough for a job to give way, and then for the machines to start.
const NOTICE: SignedDuration = SignedDuration::from_secs(18);
const TYPED: &str = "echo 6 x 7 = $((6 * 7))";

/// `api` and `terminals` are where the controller's listeners for them are reached.
pub async fn run(shell: &Shell<'_>, api: SocketAddr, terminals: SocketAddr) -> Result<()> {
    let hub = HubArgs { kubeconfig: Some(shell.sandbox.kubeconfig().to_owned()), ..HubArgs::default() };
    let hub = hub.connect().await?;
    let long_jobs = async |state: JobState| {
        let mut jobs = hub.jobs(&hub.namespace).await?;
        jobs.retain(|job| job.state == state && BUSY.jobs.iter().any(|long| JobName::of(job).name == long.name));
        anyhow::Ok(jobs)
    };

    screen::heading("Fill the fleet with long jobs, and then schedule a class")?;
    shell.show_command(&format!("roadstead submit {}", BUSY.path)).await?;
    shell.show_command(&format!("kubectl apply -n hobbyfarm -f {}", ENVIRONMENT.path)).await?;
    shell.show_command("roadstead lab apply first-steps examples/labs/first-steps").await?;
    until("the long jobs run", async || {
        (long_jobs(JobState::Running).await?.len() == BUSY.jobs.len()).then_some(()).context("not all do")
    })
    .await?;
    shell.show("roadstead cluster list").await?;
    let start = schedule(shell).await?;

    screen::heading("The class books its room, and its machines are made ahead")?;
    until("the class is ready", async || {
        let event: ScheduledEvent =
            serde_json::from_str(&shell.run("kubectl get -n hobbyfarm scheduledevent/shell-101 -o json").await?)?;
        let waits_for = Vec::from_iter(event.status.conditions.iter().map(|it| it.message.as_str())).join("; ");
        ensure!(event.status.ready, "{waits_for}");
        Ok(())
    })
    .await?;
    let margin = start.duration_since(Timestamp::now());
    let side = if margin.is_negative() { "after" } else { "before" };
    screen::text(format_args!("All 10 machines were ready {} s {side} the start.", margin.abs().as_secs()))?;
    let displaced = long_jobs(JobState::Waiting).await?;
    let displaced = displaced.first().context("no job had to give way")?;
    screen::text(format_args!("{} gave way, and is back in its queue.", JobName::of(displaced)))?;
    shell.show("kubectl get -n hobbyfarm reservations").await?;

    tokio::time::sleep(start.duration_since(Timestamp::now()).try_into().unwrap_or_default()).await;
    attend(shell, api, terminals).await?;
    // The room is wanted for whatever the user tries next.
    shell.run(&format!("kubectl delete -f {}", BUSY.path)).await?;
    shell.run("kubectl delete -n hobbyfarm scheduledevent/shell-101 --wait=false").await.map(drop)
}

/// Applies the class with times from now, and returns its start.
async fn schedule(shell: &Shell<'_>) -> Result<Timestamp> {
    let start = Timestamp::from_second(Timestamp::now().as_second())? + NOTICE;
    let end = start + SignedDuration::from_hours(1);
    let text = CLASS.text.replace(TIMES[0], &start.to_string()).replace(TIMES[1], &end.to_string());
    fs::write(shell.folder.join(CLASS.path), text).with_context(|| format!("cannot write `{}`", CLASS.path))?;
    shell.show_command(&format!("kubectl apply -n hobbyfarm -f {}", CLASS.path)).await?;
    screen::text(format_args!("It starts in {} s, and no CPU is free.", NOTICE.as_secs()))?;
    Ok(start)
}

async fn attend(shell: &Shell<'_>, api: SocketAddr, terminals: SocketAddr) -> Result<()> {
    screen::heading("A learner registers with the class's code, and starts its scenario")?;
    let learner = Learner::register(api, "learner", "harbour").await?;
    let claim = learner.start("first-steps").await?;
    let machine = until("the learner has a machine", async || learner.machine(&claim).await).await?;
    screen::text(format_args!("The learner has the machine {machine}."))?;
    if shell.sandbox.nodes() == Nodes::Containers {
        screen::command(TYPED)?;
        screen::text(learner.type_line(terminals, &machine, TYPED, "6 x 7 = 42").await?)?;
    }
    shell.show("roadstead lab progress --event shell-101").await.map(drop)
}
