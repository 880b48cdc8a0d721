//! The objects that Roadstead reads and serves, one module an API group: types and schemas only, with no I/O.
//!
//! | Module | Group |
//! |---|---|
//! | [`roadstead`], [`reservation`], [`schedule`], [`sweep`], [`bastion`], [`usage`], [`console`] | `roadstead.dev` |
//! | [`live`] | `live.roadstead.dev`, answered from memory and never stored |
//! | [`gardener`] | `operations.gardener.cloud`, and parts of `core` and `extensions` |
//! | [`kueue`] | `kueue.x-k8s.io` |
//! | [`workload`] | `workload.codeflare.dev` |
//! | [`training`] | parts of `jobset.x-k8s.io`, `kubeflow.org` and `ray.io` |
//! | [`quota`] | `quota.codeflare.dev` |
//! | [`legacy`] | `mcad.ibm.com` and `ibm.com`, the older names of the last two |
//! | [`admiralty`] | `multicluster.admiralty.io` |
//! | [`crunchy`] | `crunchydata.com` |
//! | [`hobbyfarm`] | `hobbyfarm.io` and `terraformcontroller.cattle.io` |
//!
//! The schemas are strict and the Rust types are lenient: every field has a default, so an odd object can be read and
//! told what is wrong with it. As in Go, a field at its zero value is left out when written. To clear one, replace the
//! object or its status; a merge patch made from these types would leave the old value in place.

#![warn(missing_docs)]

pub mod admiralty;
pub mod bastion;
pub mod cidr;
pub mod console;
pub mod crunchy;
mod definition;
pub mod duration;
pub mod gardener;
pub mod hobbyfarm;
pub mod kueue;
pub mod legacy;
pub mod live;
pub mod names;
mod object;
mod quantity;
pub mod quota;
pub mod reservation;
pub mod roadstead;
pub mod schedule;
mod schema;
pub mod sweep;
pub mod syntax;
pub mod timestamp;
pub mod training;
pub mod usage;
pub mod workload;

pub use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

pub use crate::object::{List, TypeOf, set_condition};
pub use crate::quantity::{Quantities, Quantity};
pub use crate::reservation::Reservation;
pub use crate::roadstead::MemberCluster;

/// The definition of every stored kind. Kueue's kinds are served at v1beta2 only: see [`kueue::crds_with_conversion`].
pub fn crds() -> Vec<CustomResourceDefinition> {
    [roadstead::crds(), vec![sweep::crd()], kueue::crds(), workload::crds(), quota::crds(), legacy::crds()]
        .into_iter()
        .flatten()
        .collect()
}
