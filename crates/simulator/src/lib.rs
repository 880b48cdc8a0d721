//! Replays a workload log through the planner, with no I/O and no clock.
//!
//! The planner is the one that runs in production, and is told only what it would know there: each job's size and the
//! time that it asked for. How long a job really runs is known to the replay alone, which also keeps its own count of
//! the processors in use, so that no figure of a [`Report`] rests on the planner's word.

#![warn(missing_docs)]

mod diary;
mod history;
mod machine;
mod replay;
mod report;
mod setup;
mod trace;

pub use crate::history::{History, Load};
pub use crate::replay::replay;
pub use crate::report::{Report, Unstarted};
pub use crate::setup::{Booking, Policy, QueueBy, Setup, SetupError, Windows};
pub use crate::trace::{Dropped, Owner, Trace, TraceError, TraceJob};
