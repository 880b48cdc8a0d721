//! The commands, one a module. Each has its arguments and a `run`, and none calls another.

pub mod calendar;
pub mod cancel;
pub mod cluster;
pub mod compat;
pub mod completions;
pub mod console;
pub mod crds;
#[cfg(feature = "sandbox")]
pub mod demo;
pub mod doctor;
mod flags;
pub mod group;
pub mod jobs;
pub mod lab;
pub mod logs;
pub mod quota;
pub mod rbac;
pub mod reserve;
pub mod retry;
#[cfg(feature = "sandbox")]
pub mod sandbox;
pub mod schedule;
pub mod simulate;
pub mod ssh;
pub mod submit;
pub mod uninstall;
pub mod usage;
pub mod why;

use self::flags::{RequestArgs, ZoneArgs, key_value, label_value, reservation_name};
