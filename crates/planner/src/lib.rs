//! Decides which job runs where and when, with no I/O and no clock.
//!
//! The caller reports what it sees to a [`Planner`] and carries out the [`Decision`]s that come back. The same events
//! always give the same decisions, and everything that runs can be restored from the [`Allocation`]s.
//!
//! ```
//! use roadstead_planner::*;
//!
//! let mut planner = Planner::new(Options::default());
//! planner.put_cluster(Cluster::new("east"));
//! let allocatable = Resources::parse([("cpu", "4"), ("pods", "110")])?;
//! planner.put_node(&"east".into(), Node { name: "n1".into(), allocatable, ready: true, ..Node::default() });
//!
//! let pods = PodSet { count: 3, requests: Resources::parse([("cpu", "1")])?, ..PodSet::default() };
//! let demand = Demand { pod_sets: vec![pods], ..Demand::default() };
//! for name in ["first", "second"] {
//!     planner.submit(Job::new(name.into(), "research", name, Time(0), demand.clone()));
//! }
//!
//! let decisions = planner.plan(Time(0), usize::MAX);
//! assert!(matches!(&decisions[..], [Decision::Admit { job, .. }] if job.as_str() == "first"));
//! assert_eq!(planner.reason(&"second".into()), Some(Reason::NoRoom));
//! # Ok::<(), QuantityError>(())
//! ```
//!
//! # Inside
//!
//! | Module | Holds | Knows nothing of |
//! |---|---|---|
//! | `model` | the public data | any state |
//! | `fleet` | clusters, nodes, pods and the slots of admitted jobs | quota, waiting jobs |
//! | `fit` | whether one job fits one cluster, as it is or as it would be | quota, other waiting jobs |
//! | `quota` | cohorts, queues and trees as one forest of accounts | nodes |
//! | `waiting` | waiting jobs in groups, and what each group waits for | how a job is tried |
//! | `users` | what each user of a queue holds, and has used | waiting jobs |
//! | `running` | allocations, in the order in which they are preempted | nodes |
//! | `timetable` | what is reserved of a node or a cohort over time, reduced to the instants that matter | what it counts |
//! | `bookings` | the reservations, their phases and their timers | how they are placed |
//! | `planner` | the loop that joins them: whose turn, which flavors, which cluster, which victims; in `planner::time`, reservations, backfill and estimates | |

mod bookings;
mod fit;
mod fleet;
mod intern;
mod model;
mod planner;
pub mod quantity;
mod quota;
mod running;
mod sums;
mod timetable;
mod users;
mod waiting;

pub use model::*;
pub use planner::Planner;
pub use quantity::{QuantityError, QuantityProblem};
