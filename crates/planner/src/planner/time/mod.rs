//! The planner's time axis: reservations, backfill and estimates.
//!
//! Two kinds of claim lie in the future. A *booking* holds a reservation's room in each of its windows. A *promise*
//! holds room for the first job of a backfill queue, from the start that the running jobs' limits allow it. A job is
//! tried against both for as long as it may run; it may borrow from a booking, and never from a promise.
//!
//! | Module | Decides |
//! |---|---|
//! | `booking` | what booking, cancelling and the passing of time do to the ledger |
//! | `proposal` | where a reservation fits, or why not and when it would |
//! | `risk` | whether a booking can still count on its room |
//! | `holds` | what must be guarded now, and which slots are in use |
//! | `joining` | where a job goes that joins a reservation |
//! | `terms` | for how long a job needs room and quota, and whether it borrows them |
//! | `clearing` | who gives way to a window, and when |
//! | `loans` | which running jobs can expect to give way |
//! | `backfill` | which job is first, and what it is promised |
//! | `future` | how the ledger will stand as limits run out |
//! | `estimates`, `calendar` | what to expect |

mod backfill;
mod booking;
mod calendar;
mod clearing;
mod estimates;
mod future;
mod holds;
mod joining;
mod loans;
mod proposal;
mod risk;
mod terms;

pub use self::backfill::{Backfilling, Heads};
pub use self::terms::Attempt;
