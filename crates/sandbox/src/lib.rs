//! A local fleet of real Kubernetes clusters.

mod control_plane;
mod files;
mod kubeconfig;
mod pki;
mod programs;
mod service;

pub use control_plane::{Components, ControlPlane, ControlPlaneOptions, Durability};
pub use programs::{KUBERNETES_VERSION, Program};

/// rustls has no provider until one is installed. One that is there already is as good.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that kube builds")]
fn install_crypto_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
