//! The steps of the demo, from an empty sandbox to the output of finished jobs.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use roadstead_api::live::{self, ClusterList, JobState, QueuedJob};
use roadstead_sandbox::Nodes;

use super::controller::NAMESPACE;
use super::examples::{self, Example};
use super::screen;
use super::shell::Shell;
use super::story::{Story, is_held};
use crate::hub::{Hub, HubArgs, JobName};
use crate::output::printable;

/// How long any one step may take. Each takes seconds, unless the machine is very busy.
const PATIENCE: Duration = Duration::from_secs(180);

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Gives the hub all that the controller needs in order to start.
pub async fn install(shell: &Shell<'_>) -> Result<()> {
    screen::heading("Install Roadstead on the hub")?;
    shell.show_command("roadstead crds | kubectl apply --server-side -f -").await?;
    shell.show_command(&format!("roadstead rbac -n {NAMESPACE} | kubectl apply --server-side -f -")).await?;
    let get_each = "kubectl get clusterqueues,localqueues,resourceflavors,workloadpriorityclasses,memberclusters";
    until("the hub serves the new kinds", async || shell.run(get_each).await).await?;
    shell.show_command(&format!("kubectl apply -f {}", examples::QUOTA.path)).await.map(drop)
}

/// Adds the members and runs the examples on the fleet. Returns the outcome in a sentence.
pub async fn run(shell: &Shell<'_>) -> Result<String> {
    let hub = HubArgs { kubeconfig: Some(shell.sandbox.kubeconfig().to_owned()), ..HubArgs::default() };
    let mut tour = Tour { shell, hub: hub.connect().await?, submitted: Vec::new(), story: Story::default() };
    tour.add_members().await?;
    tour.overfill().await?;
    tour.follow().await?;
    let outcome = tour.story.conclude()?;
    tour.read_logs().await?;
    Ok(outcome)
}

struct Tour<'a> {
    shell: &'a Shell<'a>,
    hub: Hub,
    submitted: Vec<&'static str>,
    story: Story,
}

impl Tour<'_> {
    async fn add_members(&self) -> Result<()> {
        screen::heading("Add the members, which need no agent")?;
        for name in self.shell.sandbox.members() {
            self.shell
                .show_command(&format!("roadstead cluster add {name} --member-context {name} -n {NAMESPACE}"))
                .await?;
        }
        until("every cluster is ready", async || {
            let clusters = self.hub.live::<ClusterList>(&format!("{}/clusters", live::PATH)).await?.items;
            let ready = clusters.iter().filter(|cluster| cluster.ready && cluster.nodes > 0).count();
            ensure!(ready > self.shell.sandbox.members().count(), "only {ready} are");
            Ok(())
        })
        .await?;
        self.shell.show("roadstead cluster list").await.map(drop)
    }

    async fn overfill(&mut self) -> Result<()> {
        screen::heading("Submit more work than the fleet holds")?;
        self.submit(&examples::FIRST, |job| job.state != JobState::Waiting).await?;
        self.submit(&examples::LATER, |job| job.state != JobState::Waiting || is_held(job)).await?;
        self.shell.show("roadstead jobs").await?;

        if let Some(job) = self.story.held().next() {
            screen::heading("Ask why a job waits")?;
            self.shell.show(&format!("roadstead why {}", JobName::of(job).name)).await?;
        }
        Ok(())
    }

    /// Submits some examples, and waits until the queue has decided on every job.
    async fn submit(&mut self, examples: &'static [Example], is_decided: fn(&QueuedJob) -> bool) -> Result<()> {
        let paths = Vec::from_iter(examples.iter().map(|example| example.path)).join(" ");
        self.shell.show_command(&format!("roadstead submit {paths}")).await?;
        self.submitted.extend(examples.iter().flat_map(|example| example.jobs).map(|job| job.name));
        until("the queue has decided on the jobs", async || {
            self.look().await?;
            self.story.all(is_decided)
        })
        .await
    }

    async fn follow(&mut self) -> Result<()> {
        screen::heading("Watch each job take the first room that it fits")?;
        let began = Instant::now();
        until("every job has finished", async || {
            for news in self.look().await? {
                screen::text(format_args!("{:>2} s  {}", began.elapsed().as_secs(), printable(&news)))?;
            }
            self.story.all(|job| job.state.is_finished())
        })
        .await
    }

    async fn read_logs(&self) -> Result<()> {
        screen::heading("Read the containers' output from the hub, wherever they ran")?;
        if self.shell.sandbox.nodes() == Nodes::Simulated {
            return screen::text("There is none, because pods on simulated nodes run nothing.");
        }
        for job in examples::jobs() {
            let log = self.shell.show(&format!("roadstead logs {}", job.name)).await?;
            for line in job.prints {
                ensure!(log.contains(line), "the log of `{}` lacks `{line}`", job.name);
            }
        }
        Ok(())
    }

    /// Brings the story up to date, and returns the news. Jobs that the user submits meanwhile are no part of it.
    async fn look(&mut self) -> Result<Vec<String>> {
        let jobs = self.hub.jobs(&self.hub.namespace).await?;
        let find = |name: &&str| {
            let job = jobs.iter().find(|job| job.metadata.name.as_deref() == Some(name));
            job.cloned().with_context(|| format!("the queue has no job `{name}`"))
        };
        Ok(self.story.update(self.submitted.iter().map(find).collect::<Result<_>>()?))
    }
}

/// Repeats `attempt` until it succeeds. When patience runs out, the error is that of the last attempt.
pub async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(POLL_INTERVAL).await,
            outcome => return outcome.with_context(|| format!("waited {} s until {what}", PATIENCE.as_secs())),
        }
    }
}
