//! Tests of the whole product on sandboxes of real Kubernetes, one file a feature.
//!
//! A feature with no test of its own lists its scenarios for another's sandbox. `SCENARIO=word` picks among them.

mod appwrapper;
mod authority;
mod bad_input;
mod bastion;
mod chaos;
mod commands;
mod compat;
mod console;
mod demo;
mod dispatch;
mod doctor;
mod estimates;
mod fit;
mod gangs;
mod helm;
mod jobs;
mod labs;
mod lone_hub;
mod manual;
mod mcad;
mod members;
mod observe;
mod offload;
mod offload_following;
mod operations;
mod placement;
mod preemption;
mod quota;
mod research;
mod reservations;
mod reservations_held;
mod reservations_kept;
mod sandbox;
mod schedules;
mod soak;
mod takeover;
mod uninstall;
