//! Runs ordinary pods in other clusters, behind virtual nodes.
//!
//! The webhook turns an elected pod into a *proxy*, which runs nothing. Each *target* shows in the hub as one virtual
//! node. A *delegate* runs in one target, and the proxy is bound to that target's node and shows the delegate's status.

mod context;
mod document;
pub mod follow;
pub mod host;
pub mod kubelet;
pub mod labels;
pub mod marks;
pub mod names;
mod options;
pub mod proxy;
pub mod target;
mod watched;

pub use crate::context::Context;
pub use crate::options::{FileTarget, Options};
