//! The programs that make a cluster run pods: containerd, a kubelet and kube-proxy on each node, and CoreDNS.
//!
//! Nothing here may use cgroups, so limits are not enforced. Requests are scheduled and admitted as anywhere else.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node as NodeObject};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use nix::unistd::sethostname;
use serde_json::json;
use tokio::net::TcpSocket;

use super::{Machine, Subnet, machine::run, mounts, registry::PAUSE_IMAGE};
use crate::{
    ControlPlane, GPU_RESOURCE, NodeShape, Program, files, folder::Folder, kubeconfig, loopback, options::node_name,
    pki::ADMINISTRATORS, programs, service::Services,
};

const RUNTIME_SOCKET: &str = "/run/containerd/containerd.sock";

/// CoreDNS opens this once it has read the cluster's Services.
const DNS_PORT: u16 = 53;

const KUBELET: &str = "kubelet";
const PROXY: &str = "kube-proxy";
const DNS: &str = "coredns";

/// The taints of a node that has not been seen to be ready.
const UNREADY: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// One cluster's nodes and DNS server.
pub(crate) struct ContainerNodes {
    /// With their names.
    nodes: Vec<(String, Services)>,
    dns: Services,
    control: Arc<Machine>,
    gpus: u32,
}

/// What a cluster's nodes have in common.
struct Cluster<'a> {
    name: &'a str,
    plane: &'a ControlPlane,
    /// Where the API server and DNS listen.
    control_address: Ipv4Addr,
    subnet: &'a Subnet,
    shape: &'a NodeShape,
    sandbox: &'a Folder,
}

struct Node<'a> {
    cluster: &'a Cluster<'a>,
    name: String,
    number: u8,
    folder: PathBuf,
    machine: Machine,
    services: Services,
}

impl ContainerNodes {
    /// Starts them all, and waits until they can run pods.
    pub async fn start(
        name: &str,
        plane: &ControlPlane,
        control: &Arc<Machine>,
        subnet: &Subnet,
        shape: &NodeShape,
        sandbox: &Folder,
    ) -> Result<Self> {
        let cluster = Cluster { name, plane, control_address: control.address, subnet, shape, sandbox };
        let nodes = try_join_all((1..=u8::try_from(shape.count)?).map(|number| Node::start(&cluster, number)));
        let (nodes, dns) = tokio::try_join!(nodes, start_dns(&cluster, control))?;
        Ok(Self { nodes, dns, control: control.clone(), gpus: shape.gpus })
    }

    /// Fails if one of the programs has exited.
    pub fn check(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(|(_, services)| services.check())?;
        self.dns.check()
    }

    /// Stops the programs that watch the API server. Containers keep running.
    pub fn stop(&mut self) {
        for (_, services) in &mut self.nodes {
            services.stop(&[KUBELET, PROXY]);
        }
        self.dns.stop(&[DNS]);
    }

    /// Undoes [`stop`](Self::stop), and waits until the nodes can run pods.
    pub async fn resume(&mut self, client: &Client) -> Result<()> {
        let (since, gpus) = (Timestamp::now(), self.gpus);
        self.dns.resume(&[DNS])?;
        try_join_all(self.nodes.iter_mut().map(|(name, services)| async move {
            let name = name.as_str();
            services.resume(&[KUBELET, PROXY])?;
            // Until then, the Node says what an earlier kubelet reported.
            services.wait_for(&format!("the kubelet of `{name}`"), || has_renewed(client, name, since)).await?;
            become_ready(name, services, client, gpus).await
        }))
        .await?;
        wait_for_dns(&mut self.dns, &self.control).await
    }
}

async fn start_dns(cluster: &Cluster<'_>, control: &Machine) -> Result<Services> {
    let folder = cluster.sandbox.cluster(cluster.name).join("dns");
    cluster.write_kubeconfig(folder.join("kubeconfig"), "coredns", &[ADMINISTRATORS])?;
    // Names outside the cluster do not exist here, and saying so at once is kinder than a timeout.
    let corefile = format!(
        "cluster.local in-addr.arpa {{
            errors
            kubernetes cluster.local in-addr.arpa {{
                kubeconfig kubeconfig {}
                pods insecure
            }}
        }}
        . {{
            template ANY ANY {{
                rcode NXDOMAIN
            }}
        }}",
        cluster.name
    );
    files::write(folder.join("Corefile"), corefile)?;
    let mut services = Services::new(&folder);
    services.start(DNS, control.command(Program::CoreDns.path()?))?;
    wait_for_dns(&mut services, control).await?;
    Ok(services)
}

async fn wait_for_dns(services: &mut Services, control: &Machine) -> Result<()> {
    let answers = || async {
        control.within(TcpSocket::new_v4)?.connect(loopback(DNS_PORT)).await?;
        Ok(())
    };
    services.wait_for("the DNS server", answers).await
}

impl Cluster<'_> {
    fn write_kubeconfig(&self, path: PathBuf, user: &str, groups: &[&str]) -> Result<PathBuf> {
        let server = SocketAddr::from((self.control_address, self.plane.address().port()));
        let context = kubeconfig::Context { name: self.name, server, authority: self.plane.authority() };
        files::write(path, kubeconfig::render(&[context], user, groups)?)
    }
}

impl<'a> Node<'a> {
    async fn start(cluster: &'a Cluster<'a>, number: u8) -> Result<(String, Services)> {
        let name = node_name(cluster.name, number.into());
        let folder = cluster.sandbox.cluster(cluster.name).join(&name);
        let (cache, sandbox, shape) = (programs::cache()?, cluster.sandbox.path(), cluster.shape);
        let resolver = files::write(folder.join("resolv.conf"), format!("nameserver {}\n", cluster.control_address))?;
        let machine = cluster.subnet.add_node(number, || {
            sethostname(&name)?;
            mounts::cover_state(&[&cache, sandbox])?;
            mounts::use_resolver(&resolver)?;
            mounts::pose_as(shape)
        })?;
        let mut node = Self { cluster, name, number, services: Services::new(&folder), folder, machine };
        node.start_containerd().await?;
        node.start_kubelet()?;
        node.start_proxy()?;
        become_ready(&node.name, &mut node.services, &cluster.plane.client(), shape.gpus).await?;
        Ok((node.name, node.services))
    }

    async fn start_containerd(&mut self) -> Result<()> {
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [
            {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
             "ipam": {"type": "host-local", "subnet": self.cluster.subnet.pod_range(self.number)}},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ]});
        files::write(self.folder.join("cni/pods.conflist"), network.to_string())?;

        // A JSON string is a TOML string too.
        let quoted = |path: &Path| json!(path.to_string_lossy());
        let config = format!(
            r#"version = 2
            # This one would create a folder on the host.
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            disable_cgroup = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
            # Copying a small image works on any kernel, where an overlay in a user namespace does not.
            containerd.snapshotter = "native"
            cni.bin_dir = {plugins}
            cni.conf_dir = {networks}
            registry.config_path = ""
            registry.mirrors."*".endpoint = ["http://{registry}"]
            "#,
            plugins = quoted(&Program::CniPlugins.path()?),
            networks = quoted(&self.folder.join("cni")),
            registry = self.cluster.subnet.registry(),
        );
        let mut command = self.machine.command("containerd");
        command.arg("--config").arg(files::write(self.folder.join("containerd.toml"), config)?);
        self.services.start("containerd", command)?;

        // The kubelet gives up if the runtime is not there when it starts.
        let machine = &self.machine;
        let listens = || async { run(machine.command("test").args(["-S", RUNTIME_SOCKET])) };
        self.services.wait_for("containerd", listens).await
    }

    fn start_kubelet(&mut self) -> Result<()> {
        let authority = self.cluster.plane.authority();
        let address = self.machine.address;
        let serving = authority.server(&self.name, vec![address.to_string()])?.save(&self.folder, "kubelet")?;
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{RUNTIME_SOCKET}"),
            "authentication": {"x509": {
                "clientCAFile": files::write(self.folder.join("ca.crt"), &authority.root.certificate)?,
            }},
            "tlsCertFile": serving.certificate,
            "tlsPrivateKeyFile": serving.key,
            "clusterDomain": "cluster.local",
            "clusterDNS": [self.cluster.control_address],
            "resolvConf": self.folder.join("resolv.conf"),
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            // With no cgroups, the code that resizes pods panics, and a pod deleted as it starts can lead there.
            "featureGates": {"KubeletInUserNamespace": true, "InPlacePodVerticalScaling": false},
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            // The memory and disks that it could measure are the host's, which say nothing of this node.
            "localStorageCapacityIsolation": false,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "serializeImagePulls": false,
            "registryPullQPS": 0,
        });
        let user = format!("system:node:{}", self.name);
        let kubeconfig = self.cluster.write_kubeconfig(self.folder.join("kubelet.conf"), &user, &["system:nodes"])?;
        let mut command = self.machine.command(Program::Kubelet.path()?);
        command.arg("--config").arg(files::write(self.folder.join("kubelet.json"), config.to_string())?);
        command.arg("--kubeconfig").arg(kubeconfig).arg(format!("--node-ip={address}"));
        self.services.start(KUBELET, command)
    }

    fn start_proxy(&mut self) -> Result<()> {
        let kubeconfig =
            self.cluster.write_kubeconfig(self.folder.join("kube-proxy.conf"), "system:kube-proxy", &[])?;
        let mut command = self.machine.command(Program::KubeProxy.path()?);
        command.arg("--kubeconfig").arg(kubeconfig).args([
            "--proxy-mode=iptables",
            // Replies then return through the node, even where bridged traffic bypasses iptables.
            "--masquerade-all",
            // Zero leaves alone the settings that belong to the host.
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        ]);
        self.services.start(PROXY, command)
    }
}

async fn has_renewed(client: &Client, node: &str, since: Timestamp) -> Result<()> {
    let lease = Api::<Lease>::namespaced(client.clone(), "kube-node-lease").get(node).await?;
    let renewed = lease.spec.and_then(|spec| spec.renew_time);
    ensure!(renewed.is_some_and(|time| time.0 > since), "it has not renewed its Lease yet");
    Ok(())
}

/// Waits until the node is ready, and then gives it its GPUs.
async fn become_ready(name: &str, services: &mut Services, client: &Client, gpus: u32) -> Result<()> {
    let nodes = Api::<NodeObject>::all(client.clone());
    let is_ready = || async {
        let node = nodes.get(name).await?;
        let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
        let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready");
        let ready = ready.context("the kubelet has not reported yet")?;
        ensure!(ready.status == "True", "{}", ready.message.unwrap_or_default());
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        ensure!(!taints.iter().any(|taint| UNREADY.contains(&taint.key.as_str())), "the node is still tainted");
        Ok(())
    };
    services.wait_for(&format!("node `{name}`"), is_ready).await?;

    if gpus > 0 {
        let gpus = json!({GPU_RESOURCE: gpus.to_string()});
        let patch = Patch::Merge(json!({"status": {"capacity": gpus, "allocatable": gpus}}));
        nodes.patch_status(name, &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
