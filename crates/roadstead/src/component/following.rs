//! The flags of what goes along with offloaded pods: Services, logs and exec, and the sources that are served.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::ArgAction;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use roadstead_offload::{follow, host, kubelet};
use roadstead_runtime::ObjectKey;

use crate::controller::Process;
use crate::controller::settings::address;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "following")]
pub struct Settings {
    /// For logs, exec, attach and port-forward on offloaded pods. It opens once there is a target
    #[arg(long, env = "ROADSTEAD_KUBELET_LISTEN", value_name = "ADDRESS", default_value = ":10250", value_parser = address)]
    pub kubelet_listen: SocketAddr,
    /// The IP address by which the API server reaches that listener [default: its own, or this machine's]
    #[arg(long, env = "ROADSTEAD_KUBELET_ADDRESS", value_name = "IP")]
    pub kubelet_address: Option<IpAddr>,
    /// The signer that is asked for that listener's certificate
    #[arg(long, env = "ROADSTEAD_KUBELET_SIGNER", value_name = "NAME", default_value = kubelet::DEFAULT_SIGNER)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub kubelet_signer: String,
    /// A folder with tls.crt and tls.key, in place of a certificate from that signer
    #[arg(long, env = "ROADSTEAD_KUBELET_CERT_DIR", value_name = "FOLDER")]
    pub kubelet_cert_dir: Option<PathBuf>,
    /// Give each cluster a Service's endpoints in the others. Pods must reach each other's addresses
    #[arg(long, env = "ROADSTEAD_MIRROR_ENDPOINTS", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub mirror_endpoints: bool,
    /// Whether a Service follows because it is global for Cilium.
    #[arg(skip)]
    pub copy_global_services: bool,
    /// The roles that sources get.
    #[arg(skip)]
    pub host: host::Options,
}

impl Settings {
    pub fn follow(&self) -> follow::Options {
        follow::Options { mirror_endpoints: self.mirror_endpoints, copy_global_services: self.copy_global_services }
    }

    pub fn kubelet(&self) -> kubelet::Options {
        kubelet::Options {
            listen: self.kubelet_listen,
            address: self.kubelet_address,
            cert_dir: self.kubelet_cert_dir.clone(),
            signer: self.kubelet_signer.clone(),
        }
    }

    pub fn host(&self, process: &Process) -> host::Options {
        let own_lease = process.settings.clusters.lease.as_ref().map(|name| ObjectKey::new(&process.namespace, name));
        host::Options { own_lease, ..self.host.clone() }
    }
}
