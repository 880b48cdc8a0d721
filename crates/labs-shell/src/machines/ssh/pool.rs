//! The SSH connections to one machine.
//!
//! russh stops reading a whole connection while one of its channels is not being read. So a connection serves one
//! purpose at a time, and a terminal shares with nothing: no keystroke waits behind a download or a slow browser.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::MachineError;
use super::dial::Link;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Terminal,
    Commands,
    Tunnels,
}

impl Purpose {
    fn channels_per_link(self) -> usize {
        match self {
            Self::Terminal => 1,
            // Well under sshd's default `MaxSessions` of 10, which also counts those that are still closing.
            Self::Commands => 4,
            Self::Tunnels => 16,
        }
    }
}

pub struct Pool {
    entries: Mutex<Vec<Entry>>,
    /// One handshake at a time: a burst then shares its result, and stays under sshd's `MaxStartups`.
    dialling: tokio::sync::Mutex<()>,
    idle_time: Duration,
}

struct Entry {
    link: Arc<Link>,
    purpose: Purpose,
    leases: usize,
    /// While there are no leases: closes the link in time, and keeps the pool until then.
    expiry: Option<AbortOnDropHandle<()>>,
}

/// Room for one channel on a connection.
pub struct Lease {
    pool: Arc<Pool>,
    pub link: Arc<Link>,
    /// Whether the connection was made for this lease.
    pub is_new: bool,
    /// Whether the connection has been seen to work. If not, it gets no more channels once this is dropped.
    pub is_sound: bool,
}

impl Pool {
    pub fn new(idle_time: Duration) -> Self {
        Self { entries: Mutex::default(), dialling: tokio::sync::Mutex::default(), idle_time }
    }

    /// `dial` is awaited only if no connection has room.
    pub async fn lease(
        self: &Arc<Self>,
        purpose: Purpose,
        dial: impl Future<Output = Result<Link, MachineError>>,
    ) -> Result<Lease, MachineError> {
        if let Some(lease) = self.reuse(purpose) {
            return Ok(lease);
        }
        let _turn = self.dialling.lock().await;
        if let Some(lease) = self.reuse(purpose) {
            return Ok(lease);
        }
        let link = Arc::new(dial.await?);
        self.entries.lock().push(Entry { link: link.clone(), purpose, leases: 1, expiry: None });
        Ok(Lease { pool: self.clone(), link, is_new: true, is_sound: false })
    }

    fn reuse(self: &Arc<Self>, purpose: Purpose) -> Option<Lease> {
        let mut entries = self.entries.lock();
        entries.retain(|entry| !entry.link.is_closed());
        let has_room =
            |it: &&mut Entry| it.leases == 0 || (it.purpose == purpose && it.leases < purpose.channels_per_link());
        // The fullest, so that the others can fall idle.
        let entry = entries.iter_mut().filter(has_room).max_by_key(|entry| entry.leases)?;
        (entry.purpose, entry.leases, entry.expiry) = (purpose, entry.leases + 1, None);
        Some(Lease { pool: self.clone(), link: entry.link.clone(), is_new: false, is_sound: false })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut entries = self.pool.entries.lock();
        let Some(at) = entries.iter().position(|entry| Arc::ptr_eq(&entry.link, &self.link)) else { return };
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| self.is_sound) else {
            entries.swap_remove(at);
            return;
        };
        let entry = &mut entries[at];
        entry.leases -= 1;
        if entry.leases == 0 {
            let (pool, link) = (self.pool.clone(), self.link.clone());
            entry.expiry = Some(AbortOnDropHandle::new(runtime.spawn(async move {
                tokio::time::sleep(pool.idle_time).await;
                pool.entries.lock().retain(|entry| entry.leases > 0 || !Arc::ptr_eq(&entry.link, &link));
            })));
        }
    }
}
