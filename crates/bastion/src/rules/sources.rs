//! The addresses from which a Bastion may be used.

use std::net::IpAddr;

use ipnet::IpNet;
use roadstead_api::cidr::range;
use roadstead_api::gardener::operations::IngressRule;

use super::Invalid;

/// A Bastion's `ingress`, checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources(Vec<Block>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Block {
    range: IpNet,
    except: Vec<IpNet>,
}

impl Sources {
    /// Reads `spec.ingress`.
    pub fn parse(rules: &[IngressRule]) -> Result<Self, Invalid> {
        if rules.is_empty() {
            return Err(Invalid::new("spec.ingress", "give at least one range to connect from"));
        }
        let block = |(index, IngressRule { ip_block }): (usize, &IngressRule)| {
            let whole = range(&ip_block.cidr).map_err(|problem| Invalid::new(field(index, "cidr"), problem))?;
            let part = |(number, text): (usize, &String)| {
                let invalid = |problem| Invalid::new(field(index, &format!("except[{number}]")), problem);
                let part = range(text).map_err(invalid)?;
                let is_part = whole.contains(&part) && whole != part;
                is_part.then_some(part).ok_or_else(|| invalid(format!("{part} is not a part of {whole}")))
            };
            Ok(Block { range: whole, except: ip_block.except.iter().enumerate().map(part).collect::<Result<_, _>>()? })
        };
        rules.iter().enumerate().map(block).collect::<Result<_, _>>().map(Self)
    }

    /// Whether `address` may connect.
    pub fn contains(&self, address: IpAddr) -> bool {
        let holds = |range: &IpNet| range.contains(&address.to_canonical());
        self.0.iter().any(|block| holds(&block.range) && !block.except.iter().any(holds))
    }

    /// Whether a range that is no wider than one site's holds `address`.
    pub fn singles_out(&self, address: IpAddr) -> bool {
        let shortest = if address.is_ipv4() { 16 } else { 48 };
        self.0.iter().any(|block| block.range.prefix_len() >= shortest && block.range.contains(&address))
    }

    /// Each range, with the path of its field.
    pub(super) fn ranges(&self) -> impl Iterator<Item = (String, IpNet)> {
        self.0.iter().enumerate().map(|(index, block)| (field(index, "cidr"), block.range))
    }
}

fn field(index: usize, name: &str) -> String {
    format!("spec.ingress[{index}].ipBlock.{name}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::rules::fixture;

    fn sources(blocks: &[Value]) -> Result<Sources, Invalid> {
        Sources::parse(&blocks.iter().map(|block| fixture(json!({"ipBlock": block}))).collect::<Vec<_>>())
    }

    #[test]
    fn an_address_must_be_in_a_range_and_in_none_of_its_exceptions() {
        let blocks = [
            json!({"cidr": "192.0.2.77/24", "except": ["192.0.2.128/25"]}),
            json!({"cidr": "192.0.2.200/32"}),
            json!({"cidr": "::/0", "except": ["2001:db8::/32"]}),
        ];
        let sources = sources(&blocks).unwrap();
        for (address, expected) in [
            ("192.0.2.1", true),
            ("192.0.2.129", false),
            ("192.0.2.200", true),
            ("198.51.100.1", false),
            ("::ffff:192.0.2.1", true),
            ("::ffff:198.51.100.1", false),
            ("2001:db9::1", true),
            ("2001:db8::1", false),
        ] {
            assert_eq!(sources.contains(address.parse().unwrap()), expected, "{address}");
        }
        assert_eq!(
            ["192.0.2.1", "2001:db9::1"].map(|address| sources.singles_out(address.parse().unwrap())),
            [true, false]
        );
    }

    #[test]
    fn a_bad_range_is_refused_by_its_field() {
        for cidr in
            ["", "192.0.2.1", "192.0.2.0/33", "192.0.2/24", "192.0.02.0/24", "192.0.2.0/+8", "::ffff:1.2.3.4/128"]
        {
            let error = sources(&[json!({"cidr": "10.0.0.0/8"}), json!({"cidr": cidr})]).unwrap_err();
            assert_eq!(error.field, "spec.ingress[1].ipBlock.cidr", "{cidr}");
        }
        for except in ["nonsense", "11.0.0.0/16", "10.0.0.0/8", "0.0.0.0/0", "::/64"] {
            let error = sources(&[json!({"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16", except]})]).unwrap_err();
            assert_eq!(error.field, "spec.ingress[0].ipBlock.except[1]", "{except}");
        }
        assert_eq!(sources(&[]).unwrap_err().field, "spec.ingress");
    }
}
