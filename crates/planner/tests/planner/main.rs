//! The planner's behaviour, through its public interface: tables of cases, and properties of random histories.

mod clusters;
mod explain;
mod fit;
mod order;
mod pods;
mod preemption;
mod properties;
mod quota;
mod time;
mod trees;
mod users;
mod volumes;
mod world;
