//! Resource-hours that outlast the jobs.

use roadstead_e2e::{Scenario, scenarios};

pub fn simulated() -> Vec<Scenario> {
    scenarios![]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![]
}

pub fn real() -> Vec<Scenario> {
    scenarios![]
}
