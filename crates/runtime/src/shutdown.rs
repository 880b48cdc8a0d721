//! Stopping in good order: every task is told at once, and then waited for, up to a deadline.

use std::time::Duration;

use anyhow::Context as _;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The request to stop, and the tasks that must finish before the process does. Clones share both.
#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    requested: CancellationToken,
    drained: CancellationToken,
    tasks: TaskTracker,
    /// The tasks of [`serving`](Self::serving).
    servers: TaskTracker,
}

impl Shutdown {
    /// A shutdown that only [`request`](Self::request) starts.
    pub fn new() -> Self {
        Self::default()
    }

    /// A shutdown that SIGTERM or SIGINT starts. A second signal ends the process at once.
    pub fn on_signals() -> anyhow::Result<Self> {
        let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
        let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
        let shutdown = Self::new();
        let requested = shutdown.requested.clone();
        tokio::spawn(async move {
            let mut next_signal = async || {
                tokio::select! {
                    _ = terminate.recv() => SignalKind::terminate(),
                    _ = interrupt.recv() => SignalKind::interrupt(),
                }
            };
            next_signal().await;
            tracing::info!("stopping; a second signal exits at once");
            requested.cancel();
            // Shells report death by a signal as 128 plus its number.
            std::process::exit(128 + next_signal().await.as_raw_value());
        });
        Ok(shutdown)
    }

    /// The same shutdown, for tasks that only serve callers. They need no Lease, so a standby does not wait for them.
    pub fn serving(&self) -> Self {
        Self { tasks: self.servers.clone(), ..self.clone() }
    }

    /// Asks everything to stop.
    pub fn request(&self) {
        self.requested.cancel();
    }

    /// Whether stopping has begun.
    pub fn is_requested(&self) -> bool {
        self.requested.is_cancelled()
    }

    /// Waits until stopping begins.
    pub async fn requested(&self) {
        self.requested.cancelled().await;
    }

    /// Runs `future` until it ends, or drops it and returns `None` when stopping begins.
    pub async fn unless_requested<F: Future>(&self, future: F) -> Option<F::Output> {
        self.requested.run_until_cancelled(future).await
    }

    /// Spawns a task that watches for the request itself. [`drain`](Self::drain) waits for it.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Spawns a task that is simply dropped when stopping begins.
    pub fn spawn_cancellable(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.requested.clone().run_until_cancelled_owned(task));
    }

    /// Asks everything to stop, and waits for the spawned tasks. Returns whether they all ended within `deadline`.
    pub async fn drain(&self, deadline: Duration) -> bool {
        self.drain_and(deadline, async {}).await
    }

    /// Like [`drain`](Self::drain), and runs `hand_over` once only tasks that are [`serving`](Self::serving) are left.
    pub async fn drain_and(&self, deadline: Duration, hand_over: impl Future<Output = ()>) -> bool {
        self.request();
        let end = Instant::now() + deadline;
        let wait = async |tasks: &TaskTracker| {
            tasks.close();
            timeout_at(end, tasks.wait()).await.is_ok()
        };
        let writers_ended = wait(&self.tasks).await;
        hand_over.await;
        let drained = wait(&self.servers).await && writers_ended;
        if !drained {
            tracing::warn!(
                tasks = self.tasks.len() + self.servers.len(),
                "some tasks did not stop within {deadline:?}"
            );
        }
        self.drained.cancel();
        drained
    }

    /// Waits until [`drain`](Self::drain) has returned.
    pub(crate) async fn drained(&self) {
        self.drained.cancelled().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_hand_over_waits_for_writers_but_not_for_servers() {
        let (shutdown, start) = (Shutdown::new(), Instant::now());
        shutdown.spawn(tokio::time::sleep(Duration::from_secs(1)));
        shutdown.serving().spawn(tokio::time::sleep(Duration::from_secs(3)));
        let mut handed_over = None;
        assert!(shutdown.drain_and(Duration::from_secs(5), async { handed_over = Some(start.elapsed()) }).await);
        assert_eq!((handed_over, start.elapsed()), (Some(Duration::from_secs(1)), Duration::from_secs(3)));
    }

    #[tokio::test(start_paused = true)]
    async fn draining_waits_for_tasks_up_to_the_deadline() {
        let shutdown = Shutdown::new();
        shutdown.spawn_cancellable(std::future::pending());
        shutdown.spawn(tokio::time::sleep(Duration::from_secs(3)));
        assert!(!shutdown.drain(Duration::from_secs(2)).await);
        assert!(shutdown.drain(Duration::from_secs(2)).await);
    }
}
