//! Stopping in good order: every task is told at once, and then waited for, up to a deadline.

use std::time::Duration;

use anyhow::Context as _;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The request to stop, and the tasks that must finish before the process does. Clones share both.
#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    requested: CancellationToken,
    drained: CancellationToken,
    tasks: TaskTracker,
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
        self.request();
        self.tasks.close();
        let drained = tokio::time::timeout(deadline, self.tasks.wait()).await.is_ok();
        if !drained {
            tracing::warn!(tasks = self.tasks.len(), "some tasks did not stop within {deadline:?}");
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
    async fn draining_waits_for_tasks_up_to_the_deadline() {
        let shutdown = Shutdown::new();
        shutdown.spawn_cancellable(std::future::pending());
        shutdown.spawn(tokio::time::sleep(Duration::from_secs(3)));
        assert!(!shutdown.drain(Duration::from_secs(2)).await);
        assert!(shutdown.drain(Duration::from_secs(2)).await);
    }
}
