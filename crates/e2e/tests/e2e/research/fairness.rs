//! Fairness among the people in one queue.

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
