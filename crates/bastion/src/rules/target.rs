//! Where a tunnel may lead.
//!
//! A node reports its own addresses, and a name resolves to whatever its owner likes. So the address that will be
//! dialled must pass two tests: it is a node's, and it is not one that means something special to the jump host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use roadstead_api::bastion::Node;
use roadstead_api::cidr::range;

use super::Invalid;

/// Clouds' metadata and host services that are not link-local: Alibaba's, Azure's, Oracle's, Amazon's and Google's.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// What kind of address this is, if it is one that no node has.
pub(crate) fn special(address: IpAddr) -> Option<&'static str> {
    let address = match address.to_canonical() {
        // NAT64 leads to the IPv4 address in the last four bytes.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        address => address,
    };
    let (is_link_local, is_nobodys) = match address {
        IpAddr::V4(v4) => (v4.is_link_local(), v4.octets()[0] == 0 || v4.is_broadcast()),
        IpAddr::V6(v6) => (v6.is_unicast_link_local(), v6.is_unspecified()),
    };
    [
        (address.is_loopback(), "a loopback address"),
        (is_link_local, "a link-local address"),
        (is_nobodys || address.is_multicast(), "not one machine's address"),
        (METADATA.contains(&address), "a cloud's metadata service"),
    ]
    .into_iter()
    .find_map(|(applies, kind)| applies.then_some(kind))
}

/// The nodes that a Bastion reaches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reach {
    pub nodes: Vec<Node>,
    pub ranges: Vec<IpNet>,
}

impl Reach {
    /// A range that cannot be read reaches nothing.
    pub fn new(nodes: Vec<Node>, ranges: &[String]) -> Self {
        Self { nodes, ranges: ranges.iter().filter_map(|text| range(text).ok()).collect() }
    }

    /// Only the nodes in `spec.nodes`, if that names any. Those that do not exist are left out, unless that is all.
    pub fn narrowed(self, wanted: &[String]) -> Result<Self, Invalid> {
        let Some(first) = wanted.first() else { return Ok(self) };
        let find = |host: &String| {
            let joined = self.nodes.iter().find(|node| node.answers_to(host)).cloned();
            let in_range = || host.parse().ok().and_then(|address| self.node_at(address));
            joined.or_else(|| in_range().map(|name| Node { name, addresses: vec![host.clone()] }))
        };
        let nodes: Vec<_> = wanted.iter().filter_map(find).collect();
        if nodes.is_empty() {
            let hint =
                if self.ranges.is_empty() { "" } else { "; for one that is known only by its range, give its address" };
            return Err(Invalid::new("spec.nodes", format!("the cluster has no node {first:?}{hint}")));
        }
        Ok(Self { nodes, ranges: Vec::new() })
    }

    /// The addresses that `host` stands for, if that takes no DNS: it is an address, or the name of a node.
    pub fn addresses_of(&self, host: &str) -> Option<Vec<IpAddr>> {
        if let Ok(address) = host.parse() {
            return Some(vec![address]);
        }
        self.nodes.iter().find(|node| node.answers_to(host)).map(|node| addresses(node).collect())
    }

    /// The name of the node that has `address`. One that is known only by its range goes by its address.
    pub fn node_at(&self, address: IpAddr) -> Option<String> {
        let address = address.to_canonical();
        let joined = self.nodes.iter().find(|node| addresses(node).any(|known| known == address));
        let is_in_range = || self.ranges.iter().any(|range| range.contains(&address));
        joined.map(|node| node.name.clone()).or_else(|| is_in_range().then(|| address.to_string()))
    }
}

fn addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    node.addresses.iter().filter_map(|text| text.parse().ok()).map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach() -> Reach {
        let node = |name: &str, addresses: &[&str]| Node {
            name: name.to_owned(),
            addresses: addresses.iter().map(|&text| text.to_owned()).collect(),
        };
        let nodes =
            vec![node("gpu-1", &["192.0.2.1", "2001:db8::1", "gpu-1.lab.example"]), node("gpu-2", &["192.0.2.2"])];
        Reach::new(nodes, &["10.0.0.0/24".to_owned(), "nonsense".to_owned()])
    }

    #[test]
    fn special_addresses_are_known_in_every_spelling() {
        for (kind, addresses) in [
            (
                Some("a loopback address"),
                &["127.0.0.1", "127.255.0.3", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1"][..],
            ),
            (
                Some("a link-local address"),
                &["169.254.169.254", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "fe80::1"],
            ),
            (
                Some("not one machine's address"),
                &["0.0.0.0", "0.1.2.3", "::", "255.255.255.255", "224.0.0.1", "ff02::1"],
            ),
            (Some("a cloud's metadata service"), &["100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254"]),
            (None, &["10.0.0.1", "100.64.0.1", "192.0.2.1", "2001:db8::1", "fd00::1", "64:ff9b::c000:201"]),
        ] {
            for address in addresses {
                assert_eq!(special(address.parse().unwrap()), kind, "{address}");
            }
        }
    }

    #[test]
    fn an_address_is_a_nodes_if_one_has_it_or_it_is_in_their_range() {
        for (address, node) in [
            ("192.0.2.1", Some("gpu-1")),
            ("::ffff:192.0.2.2", Some("gpu-2")),
            ("2001:db8:0::1", Some("gpu-1")),
            ("10.0.0.9", Some("10.0.0.9")),
            ("192.0.2.3", None),
            ("10.0.1.9", None),
        ] {
            assert_eq!(reach().node_at(address.parse().unwrap()).as_deref(), node, "{address}");
        }
    }

    #[test]
    fn a_nodes_names_need_no_dns() {
        let count = |host| reach().addresses_of(host).map(|addresses| addresses.len());
        assert_eq!(["gpu-1", "GPU-1.lab.example", "192.0.2.9", "gpu-3"].map(count), [Some(2), Some(2), Some(1), None]);
    }

    #[test]
    fn naming_nodes_puts_the_others_out_of_reach() {
        let narrowed = reach().narrowed(&["gpu-2", "10.0.0.9", "gone"].map(str::to_owned)).unwrap();
        let is_reached = |address: &str| narrowed.node_at(address.parse().unwrap()).is_some();
        assert_eq!(["192.0.2.2", "10.0.0.9", "192.0.2.1", "10.0.0.8"].map(is_reached), [true, true, false, false]);
        assert_eq!(reach().narrowed(&["10.0.1.9".to_owned()]).unwrap_err().field, "spec.nodes");
    }
}
