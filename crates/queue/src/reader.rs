//! All that the reading of a job depends on, besides the object itself.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_access::Seal;
use roadstead_ledger::Ledger;
use roadstead_planner::Demand;

use crate::wrapper::SettingsStore;

pub(crate) struct Reader {
    /// For priority classes and LimitRanges.
    pub ledger: Arc<Ledger>,
    pub settings: Arc<SettingsStore>,
    pub vetting: Vetting,
    demands: Mutex<Demands>,
}

/// How it is known that a wrapper's author may create what is in it.
pub(crate) enum Vetting {
    /// The webhook has checked, and sealed the wrapper.
    Sealed(Seal),
    /// It is not known, since webhooks are off.
    Absent,
    /// It is taken for granted, since nothing will be created.
    Presumed,
}

#[derive(Default)]
struct Demands {
    distinct: HashSet<Arc<Demand>>,
    prune_at: usize,
}

impl Reader {
    pub fn new(ledger: Arc<Ledger>, vetting: Vetting) -> Reader {
        Reader { ledger, settings: Arc::default(), vetting, demands: Mutex::default() }
    }

    /// The one copy of `demand` that jobs share. A sweep of thousands of jobs has a handful of shapes.
    pub fn intern(&self, demand: Demand) -> Arc<Demand> {
        let mut demands = self.demands.lock();
        if let Some(shared) = demands.distinct.get(&demand) {
            return shared.clone();
        }
        if demands.distinct.len() >= demands.prune_at {
            demands.distinct.retain(|shared| Arc::strong_count(shared) > 1);
            demands.prune_at = 2 * demands.distinct.len() + 64;
        }
        let shared = Arc::new(demand);
        demands.distinct.insert(shared.clone());
        shared
    }
}
