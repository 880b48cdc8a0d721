//! How much of the jump host anyone can take up.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) struct Quotas {
    /// Connections from a load balancer whose PROXY header is still to come.
    pub unnamed: Quota<()>,
    /// Logins under way from addresses that some Bastion names by a narrow range.
    expected: Quota<IpAddr>,
    /// Those from anywhere else, kept apart so that the whole Internet cannot crowd out one user.
    strangers: Quota<IpAddr>,
    /// By namespace, like tunnels: keys and Bastions cost a user nothing to make.
    pub logins: Quota<String>,
    pub tunnels: Quota<String>,
}

impl Quotas {
    pub fn new(connections: usize) -> Self {
        Self {
            unnamed: Quota::new(1024, 1024),
            expected: Quota::new(512, 32),
            strangers: Quota::new(64, 8),
            logins: Quota::new(connections, connections.div_ceil(4)),
            tunnels: Quota::new(connections, connections.div_ceil(4)),
        }
    }

    /// A place among the logins that are under way. Anyone can have a whole /64 of IPv6, so that counts as one address.
    pub fn pending(&self, source: IpAddr, is_expected: bool) -> Option<Slot<IpAddr>> {
        let holder = match source {
            IpAddr::V4(_) => source,
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        };
        if is_expected { self.expected.take(holder) } else { self.strangers.take(holder) }
    }
}

/// So many slots, of which one holder may have so many.
pub(super) struct Quota<K> {
    total: usize,
    each: usize,
    taken: Arc<Mutex<Taken<K>>>,
}

struct Taken<K> {
    total: usize,
    by_holder: HashMap<K, usize>,
}

/// Given back when dropped.
pub(super) struct Slot<K: Eq + Hash> {
    holder: K,
    taken: Arc<Mutex<Taken<K>>>,
}

impl<K: Clone + Eq + Hash> Quota<K> {
    fn new(total: usize, each: usize) -> Self {
        Self { total, each, taken: Arc::new(Mutex::new(Taken { total: 0, by_holder: HashMap::new() })) }
    }

    pub fn take(&self, holder: K) -> Option<Slot<K>> {
        let mut taken = self.taken.lock();
        if taken.total >= self.total || taken.by_holder.get(&holder).is_some_and(|held| *held >= self.each) {
            return None;
        }
        taken.total += 1;
        *taken.by_holder.entry(holder.clone()).or_default() += 1;
        Some(Slot { holder, taken: self.taken.clone() })
    }
}

impl<K: Eq + Hash> Drop for Slot<K> {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        taken.total -= 1;
        match taken.by_holder.get_mut(&self.holder) {
            Some(held @ 2..) => *held -= 1,
            _ => drop(taken.by_holder.remove(&self.holder)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_gets_its_share_and_leaves_nothing_behind() {
        let quota = Quota::new(3, 2);
        let mut slots: Vec<_> = ["a", "a", "a", "b", "c"].map(|holder| quota.take(holder)).into();
        assert_eq!(slots.iter().map(Option::is_some).collect::<Vec<_>>(), [true, true, false, true, false]);
        slots.remove(0);
        assert!(quota.take("a").is_some());
        drop(slots);
        assert!(quota.taken.lock().by_holder.is_empty());
    }

    #[test]
    fn strangers_cannot_crowd_out_users_and_an_ipv6_network_is_one_of_them() {
        let quotas = Quotas::new(4);
        let crowd = |address: fn(u32) -> String| -> Vec<_> {
            (0..200).filter_map(|number| quotas.pending(address(number).parse().unwrap(), false)).collect()
        };
        assert_eq!(crowd(|number| format!("2001:db8::{number}")).len(), 8);
        let strangers = crowd(|number| format!("192.0.2.{number}"));
        assert_eq!(strangers.len(), 64);
        assert!(quotas.pending("198.51.100.1".parse().unwrap(), true).is_some());
    }
}
