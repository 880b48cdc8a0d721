//! A group is set up on the hub, and in members when it first needs them.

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
