//! The limits on open terminals and desktops.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_labs_core::Meta as _;

use crate::Options;
use crate::access::Grant;
use crate::websocket::{CloseCode, Farewell};

/// The UIDs of a user and a machine.
pub type Holder = (String, String);

pub fn holder(grant: &Grant) -> Holder {
    (grant.user.uid().to_owned(), grant.machine.uid().to_owned())
}

pub struct Seats {
    per_machine: usize,
    per_replica: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_holder: HashMap<Holder, usize>,
}

/// Free again when dropped.
pub struct Seat {
    seats: Arc<Seats>,
    holder: Holder,
    gauge: Gauge,
}

impl Seats {
    pub fn new(options: &Options) -> Arc<Self> {
        let (per_machine, per_replica) = (options.terminals_per_machine, options.terminals_per_replica);
        Arc::new(Self { per_machine, per_replica, taken: Mutex::default() })
    }

    /// The refusal is for a socket, since a browser hides the answer to a handshake that fails.
    pub fn take(self: &Arc<Self>, grant: &Grant, gauge: &Gauge) -> Result<Seat, Farewell> {
        let (holder, mut taken) = (holder(grant), self.taken.lock());
        let refusal = |reason| Err(Farewell(CloseCode::Again, reason));
        if taken.by_holder.get(&holder).copied().unwrap_or(0) >= self.per_machine {
            return refusal(format!("you may have {} terminals on one machine; close one first", self.per_machine));
        }
        if taken.total >= self.per_replica {
            return refusal(format!("this shell server is full, with {} terminals; try again soon", self.per_replica));
        }
        taken.total += 1;
        *taken.by_holder.entry(holder.clone()).or_default() += 1;
        gauge.inc();
        Ok(Seat { seats: self.clone(), holder, gauge: gauge.clone() })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.taken.lock();
        taken.total -= 1;
        if let Some(held @ 2..) = taken.by_holder.remove(&self.holder) {
            taken.by_holder.insert(self.holder.clone(), held - 1);
        }
        self.gauge.dec();
    }
}
