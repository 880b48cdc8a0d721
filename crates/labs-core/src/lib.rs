//! What the parts of labs share. They meet only through objects in one namespace, and this crate says what those mean.
//!
//! ```text
//! browser ─▶ labs-api ─▶ Session ─▶ Claim ─┐
//!    │                                     ├─▶ labs-classes ─▶ VirtualMachine ─▶ labs-machines ─▶ pod, or host
//!    │       ScheduledEvent ─▶ Set ────────┘        └─▶ Reservation                                  ▲
//!    └─────▶ labs-shell ─────────────────────────────────────────────────────────────────────────────┘
//! ```

#![warn(missing_docs)]

pub mod accounts;
pub mod calendar;
pub mod catalog;
pub mod codes;
pub mod events;
pub mod ids;
pub mod machines;
mod meta;
mod records;
pub mod report;
pub mod rooms;
pub mod sessions;
pub mod settings;
mod table;

pub use crate::meta::Meta;
pub use crate::records::Records;
pub use crate::table::{Kind, Table};
