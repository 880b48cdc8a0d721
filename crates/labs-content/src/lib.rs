//! What authors and organisers keep in files: scenario folders, rosters and progress reports.
//!
//! ```text
//! disk ◀─▶ Files ── lint ──▶ Folder ──▶ ScenarioSpec ── render ──▶ Files
//!                     │         └─ play ─▶ actions for a Terminal
//!                     └─▶ findings, with file and line
//! ```
//!
//! Only [`folder::disk`] touches files, and nothing here knows of a cluster.

#![warn(missing_docs)]

mod finding;
pub mod folder;
mod lint;
mod markdown;
pub mod play;
pub mod progress;
pub mod roster;
pub mod sheet;
pub mod terminal;
mod text;
pub mod variables;

pub use crate::finding::{Finding, Place, Severity};
pub use crate::lint::{Linted, RETURN_TYPES, Remark, check_pattern, lint, lint_spec};
