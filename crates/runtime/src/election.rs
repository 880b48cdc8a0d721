//! Choosing one leader among replicas, by compare-and-swap on a Lease.
//!
//! No wall clocks are compared. The leader may write for `renew_deadline` from the moment it *sent* its last
//! successful renewal; a standby waits for the longer `lease_duration` from the moment it *saw* that renewal. The
//! difference is the time that a write already on the wire has to land.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use tokio::{sync::Notify, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{ApiError, Connection, Fence, ObjectKey, Resource, Scope, Store, Watches};

/// Which Lease to compete for, as whom, and how patiently.
#[derive(Clone, Debug)]
pub struct ElectionOptions {
    /// The Lease. It is created if absent.
    pub lease: ObjectKey,
    /// This candidate's name. A Lease held under it is taken at once, so a stable one lets a restarted process
    /// resume without waiting. No two processes that are alive together may share it.
    pub identity: String,
    /// How long a standby waits on a silent leader.
    pub lease_duration: Duration,
    /// How long a leader that cannot renew goes on writing.
    pub renew_deadline: Duration,
    /// The time between renewals.
    pub renew_period: Duration,
}

impl ElectionOptions {
    /// An identity unique to this process, and timings that replace a killed leader within 15 s.
    pub fn new(lease: ObjectKey) -> Self {
        Self {
            lease,
            identity: format!("{}_{:08x}", crate::host_name(), fastrand::u32(..)),
            lease_duration: Duration::from_secs(14),
            renew_deadline: Duration::from_secs(10),
            renew_period: Duration::from_secs(2),
        }
    }
}

/// A candidacy that has not begun. Its fence exists already, so that connections can be fenced from the start.
#[derive(Debug)]
pub struct Election {
    options: ElectionOptions,
    fence: Fence,
}

impl Election {
    /// Fails if the timings could not keep two leaders apart.
    pub fn new(options: ElectionOptions) -> anyhow::Result<Self> {
        let ElectionOptions { lease_duration, renew_deadline, renew_period, .. } = options;
        ensure!(
            !renew_period.is_zero() && renew_period < renew_deadline && renew_deadline < lease_duration,
            "the renewal period ({renew_period:?}), the renewal deadline ({renew_deadline:?}) and the lease duration \
             ({lease_duration:?}) must be above zero, and each longer than the one before"
        );
        ensure!(lease_duration <= Duration::from_secs(3600), "the lease duration must be at most an hour");
        ensure!(!options.identity.is_empty(), "the identity for leader election may not be empty");
        Ok(Self { options, fence: Fence::closed() })
    }

    /// Opens when this process wins, and closes for good when it stops leading.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Competes in the background. The Lease's calls never queue behind others on `connection`.
    pub fn start(self, connection: &Connection) -> Leadership {
        let Self { options, fence } = self;
        let connection = connection.unfenced().unlimited().with_deadline(options.renew_deadline / 2);
        let stop = CancellationToken::new();
        let task = tokio::spawn(Candidate { connection, options, fence: fence.clone() }.run(stop.clone()));
        Leadership { fence, stop, task: AbortOnDropHandle::new(task) }
    }
}

/// A running candidacy, winning or waiting. Dropping it acts like a crash: the Lease is left to expire.
#[derive(Debug)]
#[must_use = "dropping it ends the candidacy"]
pub struct Leadership {
    fence: Fence,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Leadership {
    /// The election's fence.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Closes the fence and frees the Lease, so that a standby takes over at once. Drain all writers first.
    pub async fn release(mut self) {
        self.stop.cancel();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.fence.close();
    }
}

struct Candidate {
    connection: Connection,
    options: ElectionOptions,
    fence: Fence,
}

impl Candidate {
    async fn run(self, stop: CancellationToken) {
        let name = &self.options.lease;
        let Some(mut lease) = stop.run_until_cancelled(self.acquire()).await else { return };
        tracing::info!(lease = %name, identity = self.options.identity, "leading");
        let stopped = tokio::select! {
            () = stop.cancelled() => true,
            () = self.fence.lost() => false,
            () = self.hold(&mut lease) => false,
        };
        self.fence.close();
        if !stopped {
            tracing::error!(lease = %name, "no longer leading: the Lease was taken, or not renewed in time");
        } else if let Err(error) = self.update(&mut lease, |spec| spec.holder_identity = None).await {
            tracing::warn!(lease = %name, "cannot release the Lease, so a standby will wait for it to expire: {error}");
        }
    }

    async fn acquire(&self) -> Lease {
        let key = &self.options.lease;
        let changed = Arc::new(Notify::new());
        let store = Store::<Lease>::new({
            let changed = changed.clone();
            move |_| changed.notify_one()
        });
        let watches = Watches::new(self.connection.clone());
        let watch = watches.subscribe(Scope::object(Resource::LEASES, key), store.clone());
        watch.synced().await;

        let (mut seen, mut free_at) = (None, Instant::now());
        loop {
            let current = store.get(key);
            // Deleting a Lease does not stop its holder, so then the last deadline stands.
            if let Some(lease) = current.as_ref().filter(|_| current != seen) {
                let wait = self.time_to_wait(lease);
                if seen.is_none() && !wait.is_zero() {
                    tracing::info!(lease = %key, "standing by while another replica leads");
                }
                free_at = Instant::now() + wait;
            }
            seen = current;
            if free_at <= Instant::now() {
                match self.take(seen.as_deref()).await {
                    Ok(lease) => return lease,
                    // Either a rival was quicker or the watch has gone quiet.
                    Err(error) if error.is_lost_race() => watches.restart(),
                    Err(error) => tracing::warn!(lease = %key, "cannot take the Lease: {error}"),
                }
                free_at = Instant::now() + self.options.renew_period;
            }
            let _ = tokio::time::timeout_at(free_at, changed.notified()).await;
        }
    }

    fn time_to_wait(&self, lease: &Lease) -> Duration {
        let Some(spec) = &lease.spec else { return Duration::ZERO };
        match spec.holder_identity.as_deref() {
            None | Some("") => Duration::ZERO,
            Some(holder) if holder == self.options.identity => Duration::ZERO,
            Some(_) => spec
                .lease_duration_seconds
                .and_then(|seconds| u64::try_from(seconds).ok())
                .map_or(self.options.lease_duration, Duration::from_secs),
        }
    }

    async fn take(&self, current: Option<&Lease>) -> Result<Lease, ApiError> {
        let key = &self.options.lease;
        let transitions = current.and_then(|lease| lease.spec.as_ref()?.lease_transitions);
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.options.identity.clone()),
            lease_duration_seconds: Some(self.options.lease_duration.as_secs_f64().ceil() as i32),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            acquire_time: Some(now()),
            renew_time: Some(now()),
            ..LeaseSpec::default()
        });
        let sent = Instant::now();
        let written = match current {
            Some(lease) => self.connection.replace(&Resource::LEASES, key, Lease { spec, ..lease.clone() }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(key.name.clone()), ..ObjectMeta::default() };
                self.connection.create(&Resource::LEASES, &key.namespace, Lease { metadata, spec }).await?
            }
        };
        let lease = written.parse()?;
        self.fence.hold_until(sent + self.options.renew_deadline);
        Ok(lease)
    }

    /// Renews until the Lease is found to be no longer ours.
    async fn hold(&self, lease: &mut Lease) {
        let (mut sent, mut pause) = (Instant::now(), self.options.renew_period);
        loop {
            // The deadline runs from the sending too, so a slow answer must not put off the next renewal.
            tokio::time::sleep_until(sent + pause).await;
            sent = Instant::now();
            pause = match self.update(lease, |spec| spec.renew_time = Some(now())).await {
                Ok(Term::Ours) => {
                    self.fence.hold_until(sent + self.options.renew_deadline);
                    self.options.renew_period
                }
                Ok(Term::Over) => return,
                Err(error) => {
                    tracing::warn!(lease = %self.options.lease, "cannot renew the Lease: {error}");
                    self.options.renew_period / 2
                }
            };
        }
    }

    /// Changes the Lease if our term has not ended. A conflict alone does not say that it has: one of our own
    /// renewals may have landed after we gave up on it.
    async fn update(&self, lease: &mut Lease, change: fn(&mut LeaseSpec)) -> Result<Term, ApiError> {
        let key = &self.options.lease;
        let term = |lease: &Lease| lease.spec.clone().map(|spec| (spec.holder_identity, spec.acquire_time));
        loop {
            let mut changed = lease.clone();
            change(changed.spec.get_or_insert_default());
            match self.connection.replace(&Resource::LEASES, key, changed).await {
                Ok(written) => {
                    *lease = written.parse()?;
                    return Ok(Term::Ours);
                }
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => return Err(error),
            }
            match self.connection.get_opt(&Resource::LEASES, key).await?.map(|found| found.parse()).transpose()? {
                Some(found) if term(&found) == term(lease) => *lease = found,
                _ => return Ok(Term::Over),
            }
        }
    }
}

enum Term {
    Ours,
    Over,
}

fn now() -> MicroTime {
    MicroTime(jiff::Timestamp::now())
}
