//! Two controllers with every component. One that ends is started again, as its kubelet would.
//!
//! The API server calls one of them directly. Each registers its own address as it starts, and the leader then puts its
//! own back, so the webhooks are away whenever the leader is.

use std::{
    cell::RefCell, collections::BTreeMap, convert::Infallible, os::unix::process::ExitStatusExt as _,
    process::ExitStatus, sync::Arc, time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use roadstead_e2e::{Controller, Listener, Testbed, labs::Site};
use tokio::time::{sleep, timeout};

use super::{
    PAUSE, persist,
    tally::{Sort, Tally},
};

const FLAGS: [&str; 2] = ["--components=queue,offload,schedules,bastion,labs,console", "--member-timeout=4s"];
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The processes that are running, by their ids.
#[derive(Default)]
pub struct Replicas(RefCell<BTreeMap<u32, Replica>>);

#[derive(Default)]
struct Replica {
    /// Present once it is ready.
    site: Option<Site>,
    /// A process leads at most once, and ends when it stops.
    has_led: bool,
    is_killed: bool,
}

impl Replicas {
    /// Runs them with these further `flags`, and returns only if one ends in a way that it should not.
    pub async fn keep(&self, testbed: &Arc<Testbed>, flags: &[&str], tally: &Tally) -> Result<Infallible> {
        let keep_one = async || -> Result<Infallible> {
            loop {
                tally.add(Sort::Exits, self.run(testbed.spawn(&[&FLAGS[..], flags].concat())?).await?);
                sleep(RESTART_DELAY).await;
            }
        };
        tokio::select! {
            error = keep_one() => error,
            error = keep_one() => error,
        }
    }

    /// Waits until both are ready and one leads, and returns its id.
    pub async fn until_settled(&self) -> Result<u32> {
        persist("there are a leader and a standby", async || {
            ensure!(self.sites().len() == 2, "{} replicas are ready", self.sites().len());
            match self.leaders()[..] {
                [leader] => Ok(leader),
                ref leaders => bail!("{} have led", leaders.len()),
            }
        })
        .await
    }

    /// Waits until a process has ended.
    pub async fn until_ended(&self, id: u32) -> Result<()> {
        persist("the old leader ends", async || (!self.ids().contains(&id)).then_some(()).context("it goes on")).await
    }

    pub fn ids(&self) -> Vec<u32> {
        self.0.borrow().keys().copied().collect()
    }

    /// Those that lead, or did until a moment ago.
    pub fn leaders(&self) -> Vec<u32> {
        self.0.borrow().iter().filter(|(_, replica)| replica.has_led).map(|(id, _)| *id).collect()
    }

    /// The labs API of each that is ready, as a Service would list them.
    pub fn sites(&self) -> Vec<Site> {
        self.0.borrow().values().filter_map(|replica| replica.site.clone()).collect()
    }

    /// Sends a signal. A process is forgotten as it is reaped, so its id cannot have passed to another.
    pub fn signal(&self, id: u32, signal: Signal) -> Result<()> {
        self.0.borrow_mut().get_mut(&id).context("the controller has ended")?.is_killed |= signal == Signal::SIGKILL;
        Ok(kill(Pid::from_raw(id.try_into()?), signal)?)
    }

    /// Follows one process, and says how it ended.
    async fn run(&self, mut controller: Controller) -> Result<&'static str> {
        let (id, mut replica) = (controller.id().context("the controller did not start")?, Replica::default());
        self.0.borrow_mut().insert(id, Replica::default());
        let status = loop {
            if let Ok(status) = timeout(PAUSE, controller.ended()).await {
                break status?;
            }
            if replica.site.is_none() {
                replica.site = site_if_ready(&controller).await;
            }
            replica.has_led = replica.has_led || controller.log().contains("INFO leading");
            self.0
                .borrow_mut()
                .entry(id)
                .and_modify(|it| (it.site, it.has_led) = (replica.site.clone(), replica.has_led));
        };
        let replica = self.0.borrow_mut().remove(&id).unwrap_or_default();
        cause_of_end(&replica, status, &controller.log())
    }
}

async fn site_if_ready(controller: &Controller) -> Option<Site> {
    controller.get(Listener::Health, "/readyz").await.ok().filter(|(status, _)| *status == 200)?;
    Site::of(controller, controller).await.ok()
}

fn cause_of_end(replica: &Replica, status: ExitStatus, log: &str) -> Result<&'static str> {
    let has_failed = status.code().is_some_and(|code| code == 1 || code == 2);
    Ok(if replica.is_killed && status.signal().is_some() {
        "killed"
    } else if has_failed && log.contains("lost the Lease") {
        "lost the Lease"
    } else if has_failed && replica.site.is_none() && !replica.has_led {
        "could not start"
    } else {
        bail!("a controller ended with {status}, after: {}", log.lines().last().unwrap_or_default())
    })
}
