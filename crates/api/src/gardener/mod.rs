//! Gardener's kinds, as far as SSH access needs them.
//!
//! | Module | Group | Defined by |
//! |---|---|---|
//! | [`operations`] | `operations.gardener.cloud` | us, unless Gardener serves it |
//! | [`shoot`] | `core.gardener.cloud` | likewise |
//! | [`extensions`] | `extensions.gardener.cloud` | Gardener alone, in its Seeds |

pub mod extensions;
pub mod operations;
pub mod shoot;

use crate::CustomResourceDefinition;

/// The annotation that names whoever created a Bastion.
pub const CREATED_BY_ANNOTATION: &str = "gardener.cloud/created-by";
/// The annotation that asks for something to be done once. It is removed when that has been done.
pub const OPERATION_ANNOTATION: &str = "gardener.cloud/operation";
/// The operation that is a heartbeat.
pub const KEEPALIVE: &str = "keepalive";
/// The operation that asks for a fresh look.
pub const RECONCILE: &str = "reconcile";
/// The code of a failure that lasts until somebody changes something.
pub const CONFIGURATION_PROBLEM: &str = "ERR_CONFIGURATION_PROBLEM";

/// The definitions for a cluster without Gardener. They must not be installed where Gardener serves these groups.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![operations::crd(), shoot::crd()]
}
