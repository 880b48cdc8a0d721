//! Runs ordinary pods in other clusters, behind virtual nodes.
//!
//! The [`webhook`] turns an elected pod into a *proxy*, which runs nothing. Each *target* shows in the hub as one
//! virtual node. A *delegate* runs in one target; the proxy is bound to that target's node and shows its status.
//!
//! ```text
//! Targets, members ─> a supervisor each ─> targets ─> upkeep ─> virtual nodes, leases, conditions
//!                                             │
//! proxies ─────────────┐                      v
//! delegates ───────────┼─> turn: place, bind, feed back, release <─> board (which target), ledger (which node)
//! room that came free ─┘
//! ```
//!
//! # Invariants
//!
//! - A proxy names its target, and has that target's finalizer, before anything is created there. It names another
//!   only after a live read has shown that nothing is left in the first. So at most one of its delegates can run.
//! - A proxy is bound only after the target's own scheduler has bound its delegate, and it never moves afterwards.
//! - A call to a target holds nothing that the pods of another target wait for.

mod board;
mod context;
mod delegate;
mod document;
pub mod follow;
pub mod host;
pub mod kubelet;
pub mod labels;
pub mod marks;
mod metrics;
pub mod names;
mod offload;
mod options;
pub mod proxy;
pub mod target;
mod turn;
mod watched;
pub mod webhook;

pub use crate::context::Context;
pub use crate::offload::{Offload, rights};
pub use crate::options::{FileTarget, Options};
