//! What goes wrong. Faults come in two lines at once, so a leader may be replaced while a member is away.
//!
//! In each line the next fault waits until work of every kind goes on again, however slow the machine is. In the second
//! half of a long soak the leader is spared, so that both controllers live long enough to show a leak.

use std::{ops::Range, time::Duration};

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;
use roadstead_e2e::{Cluster, NAMESPACE};
use roadstead_runtime::{ApiError, ObjectKey, Resource};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    Soak,
    load::WORK,
    memory::{self, Memory},
    persist,
    tally::Sort,
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    FreezeLeader,
    RestartHub,
    RestartMember,
    CutMember,
    Compact,
}

/// A leader cannot renew its Lease while the hub restarts, so that usually ends it too.
const AGAINST_THE_LEADER: [Fault; 3] = [Fault::KillLeader, Fault::FreezeLeader, Fault::RestartHub];
const OTHERS: [Fault; 3] = [Fault::RestartMember, Fault::CutMember, Fault::Compact];

/// In milliseconds: from just over the time after which a member counts as lost.
const CUT: Range<u64> = 5_000..12_000;
/// In milliseconds.
const LONGEST_RESPITE: u64 = 3_000;

pub struct Faults<'a> {
    soak: &'a Soak<'a>,
    /// After a restart the checker reads what it missed from etcd's history, which a compaction must leave until then.
    history: Mutex<()>,
}

impl<'a> Faults<'a> {
    pub fn new(soak: &'a Soak<'a>) -> Self {
        Self { soak, history: Mutex::new(()) }
    }

    /// Plays each fault once, or as many as `length` has time for. Only then is there a record of memory.
    pub async fn play(&self, mut random: Rng, length: Option<Duration>) -> Result<Option<Memory>> {
        self.soak.tally.until_more(&WORK).await?;
        let (began, for_others) = (Instant::now(), random.fork());
        let against_the_leader = async {
            self.line(AGAINST_THE_LEADER, random, began + length.unwrap_or_default() / 2).await?;
            let Some(length) = length else { return Ok(None) };
            memory::record(self.soak.replicas, Instant::now() + length / 2).await.map(Some)
        };
        let others = self.line(OTHERS, for_others, began + length.unwrap_or_default());
        Ok(tokio::try_join!(against_the_leader, others)?.0)
    }

    /// Plays `faults` in shuffled rounds until `end`. The first round is always whole.
    async fn line(&self, mut faults: [Fault; 3], mut random: Rng, end: Instant) -> Result<()> {
        for round in 0.. {
            random.shuffle(&mut faults);
            for fault in faults {
                if round > 0 && Instant::now() >= end {
                    return Ok(());
                }
                sleep(Duration::from_millis(random.u64(..LONGEST_RESPITE))).await;
                let name = self.strike(fault, &mut random).await.with_context(|| format!("during {fault:?}"))?;
                self.soak.tally.add(Sort::Faults, name);
                self.soak.tally.until_more(&WORK).await.with_context(|| format!("after {fault:?}"))?;
            }
        }
        Ok(())
    }

    /// Returns the name under which it is counted.
    async fn strike(&self, fault: Fault, random: &mut Rng) -> Result<&'static str> {
        let (replicas, testbed) = (self.soak.replicas, &self.soak.scene.testbed);
        let member = &testbed.members[random.usize(..testbed.members.len())];
        match fault {
            Fault::KillLeader => {
                let leader = replicas.until_settled().await?;
                replicas.signal(leader, Signal::SIGKILL)?;
                replicas.until_ended(leader).await.map(|()| "kills of the leader")
            }
            Fault::FreezeLeader => self.freeze(random).await.map(|()| "freezes of the leader"),
            Fault::RestartHub => tokio::select! {
                restarted = self.restart(&testbed.hub) => restarted.map(|()| "restarts of the hub's API server"),
                refusal = first_refusal(&testbed.account) => Err(refusal).context("a passing fault was taken as final"),
            },
            Fault::RestartMember => self.restart(member).await.map(|()| "restarts of a member's API server"),
            Fault::CutMember => {
                testbed.sandbox.cut(&member.name).await?;
                sleep(Duration::from_millis(random.u64(CUT))).await;
                testbed.sandbox.heal(&member.name).await.map(|()| "cuts of a member")
            }
            Fault::Compact => {
                let _history = self.history.lock().await;
                for cluster in testbed.clusters() {
                    testbed.sandbox.compact(&cluster.name).await?;
                }
                Ok("compactions of every etcd")
            }
        }
    }

    /// The old leader wakes once its successor has had time to give its room to others.
    async fn freeze(&self, random: &mut Rng) -> Result<()> {
        let Soak { replicas, checker, .. } = self.soak;
        let leader = replicas.until_settled().await?;
        checker.leader_is_frozen();
        replicas.signal(leader, Signal::SIGSTOP)?;
        persist("the standby leads", async || {
            ensure!(replicas.leaders().iter().any(|id| *id != leader), "it does not");
            Ok(())
        })
        .await?;
        sleep(Duration::from_millis(random.u64(..LONGEST_RESPITE))).await;
        replicas.signal(leader, Signal::SIGCONT)?;
        checker.leader_is_awake();
        replicas.until_ended(leader).await
    }

    async fn restart(&self, cluster: &Cluster) -> Result<()> {
        let _history = self.history.lock().await;
        let restart = self.soak.scene.testbed.sandbox.restart_api_server(&cluster.name);
        self.soak.checker.see_through(cluster, restart).await
    }
}

/// An API server forbids everything for a moment as it starts, which would fail a slot's run or a wrapper for good. The
/// load seldom meets that moment, so this keeps calling with the controller's account and client.
async fn first_refusal(account: &Cluster) -> ApiError {
    loop {
        match account.connection.get(&Resource::LEASES, &ObjectKey::new(NAMESPACE, "roadstead")).await {
            Err(error) if error.is_forbidden() => return error,
            _ => sleep(Duration::from_millis(50)).await,
        }
    }
}
