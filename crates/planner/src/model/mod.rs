//! What goes into the planner and what comes out: plain data, with public fields wherever no invariant needs guarding.

mod allocation;
mod cluster;
mod constraints;
mod explanation;
mod forecast;
mod job;
mod names;
mod options;
mod quota;
mod reason;
mod reservation;
mod resources;
mod selector;
mod selector_syntax;
mod status;
mod storage;
mod time;
mod users;

pub use self::{
    allocation::*, cluster::*, constraints::*, explanation::*, forecast::*, job::*, names::*, options::*, quota::*,
    reason::*, reservation::*, resources::*, selector::*, selector_syntax::*, status::*, storage::*, time::*, users::*,
};
