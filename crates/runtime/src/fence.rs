//! Whether this process may write.
//!
//! A Lease stops nobody: a leader that was frozen wakes up believing that it still leads. So the right to write is
//! a deadline on the monotonic clock, which each renewal moves and which passes without any task having to run.
//! A fence opens once and closes once. Whatever was decided before a loss is stale, so the process should exit.

use tokio::{sync::watch, time::Instant};

/// A cheap handle on the right to write. See [`Connection::fenced`](crate::Connection::fenced).
#[derive(Clone, Debug)]
pub struct Fence(watch::Sender<State>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    NotYet,
    OpenUntil(Instant),
    Lost,
    Always,
}

impl State {
    fn now(self) -> Self {
        match self {
            Self::OpenUntil(deadline) if deadline <= Instant::now() => Self::Lost,
            state => state,
        }
    }
}

impl Fence {
    /// A fence that is open for good, for a process that runs without an election.
    pub fn always() -> Self {
        Self(watch::Sender::new(State::Always))
    }

    /// A fence that has not opened yet.
    pub fn closed() -> Self {
        Self(watch::Sender::new(State::NotYet))
    }

    /// Whether a write may be sent at this instant.
    pub fn is_open(&self) -> bool {
        matches!(self.0.borrow().now(), State::OpenUntil(_) | State::Always)
    }

    /// Waits until the fence is open. After a loss, that is never.
    pub async fn opened(&self) {
        let mut changes = self.0.subscribe();
        while !self.is_open() {
            // `self` is a sender, so the channel cannot close.
            let _ = changes.changed().await;
        }
    }

    /// Waits until the fence has been open and is no longer.
    pub async fn lost(&self) {
        let mut changes = self.0.subscribe();
        loop {
            let state = changes.borrow_and_update().now();
            match state {
                State::Lost => return,
                State::OpenUntil(deadline) => drop(tokio::time::timeout_at(deadline, changes.changed()).await),
                State::NotYet | State::Always => drop(changes.changed().await),
            }
        }
    }

    /// Opens the fence or moves its deadline, unless it is lost.
    pub(crate) fn hold_until(&self, deadline: Instant) {
        self.0.send_modify(|state| {
            if state.now() != State::Lost {
                *state = State::OpenUntil(deadline);
            }
        });
    }

    pub(crate) fn close(&self) {
        self.0.send_replace(State::Lost);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_fence_closes_by_itself_and_a_late_renewal_does_not_reopen_it() {
        let (fence, start) = (Fence::closed(), Instant::now());
        assert!(!fence.is_open());
        fence.hold_until(start + Duration::from_secs(5));
        fence.opened().await;
        fence.hold_until(start + Duration::from_secs(10));

        fence.lost().await;
        assert_eq!(start.elapsed(), Duration::from_secs(10));
        fence.hold_until(start + Duration::from_secs(60));
        assert!(!fence.is_open());
    }
}
