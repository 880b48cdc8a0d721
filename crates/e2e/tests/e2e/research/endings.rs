//! What is kept of a job once its pods are gone.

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
