//! Decides which job runs where and when, with no I/O and no clock.

mod model;
pub mod quantity;

pub use model::*;
pub use quantity::QuantityError;
