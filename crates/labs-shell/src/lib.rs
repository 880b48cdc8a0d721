//! Terminals, web services, desktops and task checks on lab machines.
//!
//! ```text
//!                      ┌─▶ terminal ─┐                ┌─▶ sshd on a host
//! browser ─▶ access ───┼─▶ proxy ────┼─▶ Machines ────┤
//!                      ├─▶ verify ───┘                └─▶ API server ─▶ pod
//!                      └─▶ desktop ────▶ Guacamole
//! ```
//!
//! Replicas share nothing but objects. Every use of a machine holds a pass, which is revoked as soon as the caches
//! show that it would no longer be given.

#![warn(missing_docs)]

mod access;
mod desktop;
mod machines;
mod meters;
mod options;
mod proxy;
mod reply;
mod seats;
mod server;
mod terminal;
mod verify;
mod websocket;

use roadstead_api::hobbyfarm::GROUP;
use roadstead_runtime::{Resource, Rights};

pub use crate::machines::{HOST_KEY_ANNOTATION, MachineError, Machines, Outcome, Verdict};
pub use crate::options::{Members, Options};
pub use crate::server::router;

/// What the shell server needs in the hub, for the labs of `namespace`.
pub fn rights(namespace: &str) -> Rights {
    Rights::new()
        .allow_group(GROUP, &["environments", "virtualmachinetemplates"], Rights::READ)
        // A host key is pinned in an annotation.
        .allow_group(GROUP, &["virtualmachines"], &["get", "list", "watch", "patch"])
        .allow_group(GROUP, &["scenarios", "sessions", "virtualmachineclaims"], &["get"])
        // A WebSocket starts as a GET, and newer API servers ask for `create` as well.
        .allow_group("", &["pods/exec", "pods/portforward"], &["get", "create"])
        // Machines' keys, and the kubeconfigs for members.
        .allow(&Resource::SECRETS, &["get"])
        .allow(&Resource::EVENTS, &["create", "patch"])
        .within(namespace)
        .and(roadstead_labs_core::accounts::rights(namespace))
}
