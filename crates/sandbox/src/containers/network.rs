//! The sandbox's private network: one router, with a bridge for each cluster and no way out.
//!
//! Cluster number `c` (the hub is 0) has all of `10.(100+c).0.0/16`, so cutting it off takes two routing rules:
//!
//! | Addresses | Belong to |
//! |---|---|
//! | `.0.254` | the router, which also serves images |
//! | `.0.253` | the control plane and DNS |
//! | `.0.N` | node N |
//! | `.N.0/24` | the pods of node N |

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;

use super::{HostImage, Machine, machine::run, registry};
use crate::{Link, control_plane::SERVICE_RANGE};

const ROUTER: u8 = 254;
const CONTROL_PLANE: u8 = 253;
const REGISTRY_PORT: u16 = 5000;

pub(crate) struct Network {
    router: Arc<Machine>,
}

/// One cluster's part of the network.
pub(crate) struct Subnet {
    router: Arc<Machine>,
    /// The second byte of its addresses.
    prefix: u8,
}

impl Network {
    pub fn create(images: &[HostImage], archives: &[PathBuf]) -> Result<Self> {
        let router = Machine::networked(Ipv4Addr::UNSPECIFIED)?;
        forward_packets(&router)?;
        ip(&router, "link set lo up")?;
        registry::spawn(router.listen(SocketAddr::from((Ipv4Addr::UNSPECIFIED, REGISTRY_PORT)))?, images, archives)?;
        Ok(Self { router: Arc::new(router) })
    }

    pub fn add_subnet(&self, cluster: u8) -> Result<Subnet> {
        let subnet = Subnet { router: self.router.clone(), prefix: 100 + cluster };
        let (bridge, range) = (subnet.bridge(), subnet.range());
        ip(&self.router, &format!("link add {bridge} up type bridge"))?;
        ip(&self.router, &format!("address add {}/24 dev {bridge}", subnet.address(ROUTER)))?;
        // Comes before the rules of a cut, so that a cluster's own traffic still flows.
        ip(&self.router, &format!("rule add priority 100 from {range} to {range} table main"))?;
        Ok(subnet)
    }
}

impl Subnet {
    pub fn add_control_machine(&self) -> Result<Machine> {
        let machine = Machine::networked(self.address(CONTROL_PLANE))?;
        self.plug_in(&machine, CONTROL_PLANE)?;
        // It runs no kube-proxy, and reaches Services through a node that does.
        ip(&machine, &format!("route add {SERVICE_RANGE} via {}", self.address(1)))?;
        // Until a Service has endpoints that node points to the router, which would be believed for five minutes.
        for scope in ["all", "eth0"] {
            machine.within(|| fs::write(format!("/proc/sys/net/ipv4/conf/{scope}/accept_redirects"), "0"))?;
        }
        Ok(machine)
    }

    /// Adds the machine of node `number`, which `prepare` sets up from inside.
    pub fn add_node(&self, number: u8, prepare: impl FnOnce() -> Result<()> + Send) -> Result<Machine> {
        let machine = Machine::separate(self.address(number), prepare)?;
        self.plug_in(&machine, number)?;
        forward_packets(&machine)?;
        ip(&self.router, &format!("route add {} via {}", self.pod_range(number), machine.address))?;
        Ok(machine)
    }

    /// Starts or stops dropping all that passes between this cluster and the others.
    pub fn set_link(&self, link: Link) -> Result<()> {
        let action = match link {
            Link::Cut => "add",
            Link::Connected => "delete",
        };
        let rule = |direction| format!("rule {action} priority 200 {direction} {} blackhole", self.range());
        ["from", "to"].into_iter().try_for_each(|direction| ip(&self.router, &rule(direction)))
    }

    pub fn pod_range(&self, node: u8) -> String {
        format!("10.{}.{node}.0/24", self.prefix)
    }

    pub fn registry(&self) -> SocketAddr {
        SocketAddr::from((self.address(ROUTER), REGISTRY_PORT))
    }

    fn plug_in(&self, machine: &Machine, number: u8) -> Result<()> {
        let (cable, far_end) = (format!("veth{}-{number}", self.prefix), machine.network_path());
        ip(&self.router, &format!("link add {cable} type veth peer name eth0 netns {far_end}"))?;
        ip(&self.router, &format!("link set {cable} master {} up", self.bridge()))?;
        ip(machine, "link set lo up")?;
        ip(machine, "link set eth0 up")?;
        ip(machine, &format!("address add {}/24 dev eth0", machine.address))?;
        ip(machine, &format!("route add default via {}", self.address(ROUTER)))
    }

    fn address(&self, machine: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, self.prefix, 0, machine)
    }

    fn range(&self) -> String {
        format!("10.{}.0.0/16", self.prefix)
    }

    fn bridge(&self) -> String {
        format!("bridge{}", self.prefix)
    }
}

fn ip(machine: &Machine, arguments: &str) -> Result<()> {
    run(machine.command("ip").args(arguments.split(' ')))
}

fn forward_packets(machine: &Machine) -> Result<()> {
    machine.within(|| fs::write("/proc/sys/net/ipv4/ip_forward", "1"))
}
