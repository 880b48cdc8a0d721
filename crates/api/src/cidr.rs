//! Ranges of addresses, as objects and flags spell them: `192.0.2.0/24`.

use ipnet::IpNet;

/// Reads a range. Its host bits are dropped.
pub fn range(text: &str) -> Result<IpNet, String> {
    let parts = text.split_once('/').filter(|(_, length)| length.bytes().all(|byte| byte.is_ascii_digit()));
    let range = parts.and_then(|(address, length)| IpNet::new(address.parse().ok()?, length.parse().ok()?).ok());
    match range {
        // Peers count as IPv4 however they arrive, so such a range would hold nobody.
        Some(range) if range.addr().to_canonical() != range.addr() => Err(format!("write {text:?} as an IPv4 range")),
        Some(range) => Ok(range.trunc()),
        None => Err(format!("{text:?} is not a range such as 192.0.2.0/24, or 192.0.2.7/32 for one address")),
    }
}
