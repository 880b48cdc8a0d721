//! Tests of the whole product on sandboxes of real Kubernetes, one file a feature.

mod appwrapper;
mod authority;
mod bad_input;
mod bastion;
mod chaos;
mod commands;
mod compat;
mod demo;
mod dispatch;
mod estimates;
mod fit;
mod gangs;
mod jobs;
mod mcad;
mod members;
mod offload;
mod operations;
mod placement;
mod preemption;
mod quota;
mod reservations;
mod reservations_held;
mod reservations_kept;
mod sandbox;
mod schedules;
mod takeover;
