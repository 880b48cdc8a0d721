//! Work goes where its volumes are, and returns there.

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
