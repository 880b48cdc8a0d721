//! A local fleet of real Kubernetes clusters, with no Docker and no root.
//!
//! [`ControlPlane`] is one API server for a test, and [`SimulatedNodes`] gives it nodes. [`Sandbox`] is a hub and its
//! members, run by a supervisor process:
//!
//! ```text
//!  Sandbox ── control socket ──▶ supervisor ─┬─ a control plane for each cluster
//!  kubectl ── 127.0.0.1:PORT ──▶  (relays)   ├─ nodes: kubelet and containerd, or simulated
//!                                            └─ with containers: a router, DNS and an image registry
//! ```
//!
//! Whatever way its owner or supervisor ends, a sandbox leaves no process or mount behind, and it never changes the
//! host's network, kernel settings or cgroups. This crate knows nothing of Roadstead's resources or controllers.

mod containers;
mod control;
mod control_plane;
mod etcd;
mod files;
mod folder;
mod kubeconfig;
mod launch;
mod lifeline;
mod options;
mod pki;
mod programs;
mod relay;
mod sandbox;
mod service;
mod simulated;
mod supervisor;

use std::net::{Ipv4Addr, SocketAddr};

pub use containers::HostImage;
pub use control::{ClusterStatus, Link, Status};
pub use control_plane::{Components, ControlPlane, ControlPlaneOptions, Durability};
pub use folder::default_dir;
pub use options::{GPU_RESOURCE, HUB, Lifetime, Memory, NodeShape, Nodes, Options, TimeScale};
pub use programs::{KUBERNETES_VERSION, Program};
pub use sandbox::Sandbox;
pub use simulated::{
    EXIT_CODE_ANNOTATION, RUN_FOR_ANNOTATION, START_AFTER_ANNOTATION, STOP_AFTER_ANNOTATION, SimulatedNodes,
};
pub use supervisor::supervise;

fn loopback(port: u16) -> SocketAddr {
    SocketAddr::from((Ipv4Addr::LOCALHOST, port))
}

/// rustls has no provider until one is installed. One that is there already is as good.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that kube builds")]
fn install_crypto_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
