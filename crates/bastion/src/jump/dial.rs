//! From the host and port that a client names to a connection: resolve once, check the result, dial that address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs as _, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::audit::Refusal;
use super::permits::Permit;
use crate::rules::target::special;

const DEADLINE: Duration = Duration::from_secs(5);
/// Each takes a thread until the system's resolver gives up.
const LOOKUPS: usize = 16;
/// How many of a name's addresses are tried.
const ATTEMPTS: usize = 3;
const SSH_PORT: u16 = 22;

/// An address that one permit allows.
pub(super) struct Target {
    pub permit: Arc<Permit>,
    pub node: String,
    pub address: SocketAddr,
}

pub(super) struct Dialer {
    allowed: Vec<IpNet>,
    own_port: u16,
    lookups: Arc<Semaphore>,
}

impl Dialer {
    pub fn new(allowed: Vec<IpNet>, own_port: u16) -> Self {
        Self { allowed, own_port, lookups: Arc::new(Semaphore::new(LOOKUPS)) }
    }

    /// Connects under the first of `permits` that allows both the port and the address.
    pub async fn dial(
        &self,
        mut permits: Vec<Arc<Permit>>,
        host: &str,
        port: u32,
    ) -> Result<(Target, TcpStream), Refusal> {
        let port = u16::try_from(port).map_err(|_| Refusal::WrongPort)?;
        permits.retain(|permit| permit.grant.ports.contains(&port));
        if permits.is_empty() {
            return Err(Refusal::WrongPort);
        }
        let mut targets = self.targets(&permits, port, |permit| permit.reach.addresses_of(host).unwrap_or_default());
        if permits.iter().all(|permit| permit.reach.addresses_of(host).is_none()) {
            let resolved = timeout(DEADLINE, self.resolve(host)).await.ok().flatten().unwrap_or_default();
            targets = self.targets(&permits, port, |_| resolved.clone());
        }
        let mut refusal = Refusal::NotANode;
        for target in targets?.into_iter().take(ATTEMPTS) {
            refusal = Refusal::Unreachable(match timeout(DEADLINE, TcpStream::connect(target.address)).await {
                Ok(Ok(stream)) => return Ok((target, stream)),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("it did not answer within {DEADLINE:?}"),
            });
        }
        Err(refusal)
    }

    /// Those of the candidates that may be dialled, or why none may.
    fn targets(
        &self,
        permits: &[Arc<Permit>],
        port: u16,
        candidates: impl Fn(&Permit) -> Vec<IpAddr>,
    ) -> Result<Vec<Target>, Refusal> {
        let (mut targets, mut refusal) = (Vec::<Target>::new(), Refusal::NotANode);
        for permit in permits {
            for address in candidates(permit).into_iter().map(|address| SocketAddr::new(address.to_canonical(), port)) {
                let Some(node) = permit.reach.node_at(address.ip()) else { continue };
                match self.objection(address, is_this_machine) {
                    Some(kind) => refusal = Refusal::SpecialAddress(kind),
                    None if targets.iter().any(|known| known.address == address) => {}
                    None => targets.push(Target { permit: permit.clone(), node, address }),
                }
            }
        }
        if targets.is_empty() { Err(refusal) } else { Ok(targets) }
    }

    /// Why an address must not be dialled even though it is a node's.
    fn objection(&self, target: SocketAddr, is_own: impl Fn(SocketAddr) -> bool) -> Option<&'static str> {
        if self.allowed.iter().any(|range| range.contains(&target.ip())) {
            return None;
        }
        // The jump host may run on a node. That node's sshd is a fair target, and the listeners beside ours are not.
        let is_sshd = target.port() == SSH_PORT && self.own_port != SSH_PORT;
        special(target.ip()).or_else(|| (!is_sshd && is_own(target)).then_some("the jump host's own machine"))
    }

    async fn resolve(&self, host: &str) -> Option<Vec<IpAddr>> {
        let name = (host.len() <= 253).then(|| (host.to_owned(), 0))?;
        let turn = self.lookups.clone().acquire_owned().await.ok()?;
        let lookup = tokio::task::spawn_blocking(move || (name.to_socket_addrs(), turn));
        Some(lookup.await.ok()?.0.ok()?.map(|address| address.ip()).collect())
    }
}

/// Connecting a UDP socket sends nothing, and has the kernel choose a source address: for one of its own, that one.
fn is_this_machine(target: SocketAddr) -> bool {
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(target).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == target.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_operator_can_lift_an_objection() {
        let is_own = |target: SocketAddr| target.ip() == Ipv4Addr::new(192, 0, 2, 1);
        for (allowed, own_port, target, is_refused) in [
            (None, 2222, "192.0.2.9:9100", false),
            (None, 2222, "192.0.2.1:22", false),
            (None, 22, "192.0.2.1:22", true),
            (None, 2222, "192.0.2.1:2222", true),
            (None, 2222, "192.0.2.1:9443", true),
            (Some("192.0.2.1/32"), 2222, "192.0.2.1:9443", false),
            (None, 2222, "127.0.0.1:22", true),
            (Some("127.0.0.0/24"), 2222, "127.0.0.1:22", false),
            (Some("127.0.0.0/24"), 2222, "169.254.169.254:80", true),
        ] {
            let dialer = Dialer::new(allowed.iter().map(|range| range.parse().unwrap()).collect(), own_port);
            assert_eq!(dialer.objection(target.parse().unwrap(), is_own).is_some(), is_refused, "{allowed:?} {target}");
        }
    }
}
