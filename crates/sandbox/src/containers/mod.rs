//! Nodes that run real containers, as an ordinary user.
//!
//! [`isolation`] puts the supervisor in a user namespace, where it may make further namespaces. There a [`Machine`]
//! stands for a computer, a [`Network`] joins the machines, and each node runs containerd, a kubelet and kube-proxy.

mod archive;
mod host_image;
mod image;
pub(crate) mod isolation;
mod machine;
pub(crate) mod mounts;
mod network;
mod node;
pub(crate) mod preflight;
mod registry;

pub use host_image::HostImage;
pub(crate) use machine::Machine;
pub(crate) use network::{Network, Subnet};
pub(crate) use node::ContainerNodes;
