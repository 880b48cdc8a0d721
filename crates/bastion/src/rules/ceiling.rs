//! The most that a Bastion may have in one namespace, and what it gets under that.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use roadstead_api::bastion::{BastionPolicySpec, PrefixLengths};
use roadstead_api::cidr::range;
use roadstead_api::duration;
use roadstead_api::gardener::operations::BastionSpec;

use super::Invalid;
use super::key::Key;
use super::sources::Sources;

/// What holds in a namespace that has no BastionPolicy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How long a Bastion lasts after a heartbeat.
    pub time_to_live: Duration,
    /// The age at which it ends regardless.
    pub max_lifetime: Duration,
    /// How long a connection may carry nothing.
    pub idle_timeout: Option<Duration>,
    /// The ports that may be reached.
    pub ports: BTreeSet<u16>,
}

/// The operator's limits and all of a namespace's policies, as one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ceiling {
    pub limits: Limits,
    pub owner_only: bool,
    /// A list for each policy that has one.
    source_ranges: Vec<Vec<IpNet>>,
    min_prefix_length: PrefixLengths,
    require_reason: bool,
    /// A policy that cannot be read might have forbidden anything, so nothing is allowed.
    fault: Option<Invalid>,
}

/// What a Bastion gets.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Terms {
    pub key: Key,
    pub ports: BTreeSet<u16>,
    pub idle_timeout: Option<Duration>,
}

impl Ceiling {
    /// Each policy comes with its name, and is an error if it could not be read.
    pub fn new<'a>(
        limits: &Limits,
        policies: impl IntoIterator<Item = (&'a str, Result<&'a BastionPolicySpec, String>)>,
    ) -> Self {
        let mut ceiling = Self {
            limits: limits.clone(),
            owner_only: false,
            source_ranges: Vec::new(),
            min_prefix_length: PrefixLengths::default(),
            require_reason: false,
            fault: None,
        };
        let mut listed_ports = None;
        for (name, policy) in policies {
            let lowered = policy.and_then(|it| ceiling.lower(it, &mut listed_ports).map_err(|error| error.to_string()));
            if let Err(problem) = lowered {
                ceiling.fault = Some(Invalid::new(format!("BastionPolicy `{name}`"), problem));
            }
        }
        ceiling.limits.ports = listed_ports.unwrap_or(ceiling.limits.ports);
        ceiling
    }

    fn lower(&mut self, policy: &BastionPolicySpec, listed_ports: &mut Option<BTreeSet<u16>>) -> Result<(), Invalid> {
        let limits = &mut self.limits;
        for (field, text, limit) in [
            ("spec.maxLifetime", &policy.max_lifetime, &mut limits.max_lifetime),
            ("spec.timeToLive", &policy.time_to_live, &mut limits.time_to_live),
        ] {
            *limit = period(field, text)?.map_or(*limit, |given| given.min(*limit));
        }
        limits.idle_timeout = shorter(limits.idle_timeout, period("spec.idleTimeout", &policy.idle_timeout)?);
        if !policy.ports.is_empty() {
            let ports = listed_ports.get_or_insert_with(|| policy.ports.iter().copied().collect());
            ports.retain(|port| policy.ports.contains(port));
        }
        if !policy.source_ranges.is_empty() {
            let ranges: Result<_, _> = policy.source_ranges.iter().map(|text| range(text)).collect();
            self.source_ranges.push(ranges.map_err(|problem| Invalid::new("spec.sourceRanges", problem))?);
        }
        self.min_prefix_length.ipv4 = self.min_prefix_length.ipv4.max(policy.min_prefix_length.ipv4);
        self.min_prefix_length.ipv6 = self.min_prefix_length.ipv6.max(policy.min_prefix_length.ipv6);
        self.require_reason |= policy.require_reason;
        self.owner_only |= policy.owner_only;
        Ok(())
    }

    /// The age at which a Bastion ends.
    pub fn lifetime(&self, spec: &BastionSpec) -> Duration {
        let asked = period("", &spec.max_lifetime).ok().flatten();
        asked.map_or(self.limits.max_lifetime, |asked| asked.min(self.limits.max_lifetime))
    }

    /// What a Bastion gets, or why it gets nothing. Durations are cut to fit, so that a lowered ceiling shortens access.
    pub fn terms(&self, spec: &BastionSpec) -> Result<Terms, Invalid> {
        let key = Key::parse(&spec.ssh_public_key).map_err(|problem| Invalid::new("spec.sshPublicKey", problem))?;
        let sources = Sources::parse(&spec.ingress)?;
        period("spec.maxLifetime", &spec.max_lifetime)?;
        let idle_timeout = shorter(self.limits.idle_timeout, period("spec.idleTimeout", &spec.idle_timeout)?);
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        for (field, source) in sources.ranges() {
            self.check_source(source).map_err(|problem| Invalid::new(field, problem))?;
        }
        if self.require_reason && spec.reason.as_deref().is_none_or(|reason| reason.trim().is_empty()) {
            return Err(Invalid::new("spec.reason", "this namespace requires a reason for access"));
        }
        let allowed = &self.limits.ports;
        if let Some(port) = spec.ports.iter().find(|port| !allowed.contains(port)) {
            return Err(Invalid::new("spec.ports", format!("this namespace allows [{}], not {port}", list(allowed))));
        }
        let ports = if spec.ports.is_empty() { allowed.clone() } else { spec.ports.iter().copied().collect() };
        Ok(Terms { key, ports, idle_timeout })
    }

    /// Refuses durations that [`terms`](Self::terms) would cut, for when their author is there to hear it.
    pub fn check_durations(&self, spec: &BastionSpec) -> Result<(), Invalid> {
        for (field, text, limit) in [
            ("spec.maxLifetime", &spec.max_lifetime, Some(self.limits.max_lifetime)),
            ("spec.idleTimeout", &spec.idle_timeout, self.limits.idle_timeout),
        ] {
            if let Some((_, limit)) = period(field, text)?.zip(limit).filter(|(asked, limit)| asked > limit) {
                return Err(Invalid::new(field, format!("this namespace allows at most {}", duration::format(limit))));
            }
        }
        Ok(())
    }

    fn check_source(&self, source: IpNet) -> Result<(), String> {
        let shortest = if source.addr().is_ipv4() { self.min_prefix_length.ipv4 } else { self.min_prefix_length.ipv6 };
        if source.prefix_len() < shortest {
            return Err(format!("{source} is wider than the /{shortest} that this namespace allows"));
        }
        match self.source_ranges.iter().find(|ranges| !ranges.iter().any(|range| range.contains(&source))) {
            Some(ranges) => Err(format!("{source} is outside the ranges that this namespace allows: {}", list(ranges))),
            None => Ok(()),
        }
    }
}

fn period(field: &str, text: &Option<String>) -> Result<Option<Duration>, Invalid> {
    match text.as_deref().map(duration::parse).transpose() {
        Ok(Some(Duration::ZERO)) => Err(Invalid::new(field, "it must be longer than 0")),
        period => period.map_err(|error| Invalid::new(field, error)),
    }
}

fn shorter(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::rules::fixture;
    use crate::rules::key::KeyPair;

    const MINUTE: Duration = Duration::from_secs(60);

    /// An hour to live, a day at most, and port 22, under these policies.
    pub fn ceiling(policies: &[Value]) -> Ceiling {
        let limits = Limits {
            time_to_live: 60 * MINUTE,
            max_lifetime: 24 * 60 * MINUTE,
            idle_timeout: None,
            ports: [22].into(),
        };
        let policies: Vec<BastionPolicySpec> = policies.iter().cloned().map(fixture).collect();
        Ceiling::new(&limits, policies.iter().map(|policy| ("rules", Ok(policy))))
    }

    /// A sound spec, with `patch` merged in.
    pub fn spec(patch: &Value) -> BastionSpec {
        let key = KeyPair::generate().unwrap().public;
        let mut spec = json!({"shootRef": {"name": "dev"}, "sshPublicKey": key, "ingress": from("192.0.2.0/24")});
        json_patch::merge(&mut spec, patch);
        fixture(spec)
    }

    fn from(cidr: &str) -> Value {
        json!([{"ipBlock": {"cidr": cidr}}])
    }

    #[test]
    fn every_policy_holds_and_none_lengthens_a_limit() {
        let ceiling = ceiling(&[
            json!({"maxLifetime": "48h", "timeToLive": "10m", "idleTimeout": "5m", "ports": [22, 2022, 9100]}),
            json!({"timeToLive": "20m", "ports": [2022, 9100, 10250]}),
        ]);
        let expected = Limits {
            time_to_live: 10 * MINUTE,
            max_lifetime: 24 * 60 * MINUTE,
            idle_timeout: Some(5 * MINUTE),
            ports: [2022, 9100].into(),
        };
        assert_eq!(ceiling.limits, expected);
    }

    #[test]
    fn a_bastion_gets_the_shorter_of_what_it_asks_and_what_is_allowed() {
        let ceiling = ceiling(&[json!({"maxLifetime": "1h", "idleTimeout": "5m", "ports": [22, 9100]})]);
        for (asked, lifetime, idle, ports, refused) in [
            (json!({}), 60, 5, vec![22, 9100], None),
            (json!({"maxLifetime": "30m", "idleTimeout": "1m", "ports": [9100]}), 30, 1, vec![9100], None),
            (json!({"maxLifetime": "2h"}), 60, 5, vec![22, 9100], Some("spec.maxLifetime")),
            (json!({"idleTimeout": "6m"}), 60, 5, vec![22, 9100], Some("spec.idleTimeout")),
        ] {
            let spec = spec(&asked);
            let terms = ceiling.terms(&spec).unwrap();
            assert_eq!((ceiling.lifetime(&spec), terms.idle_timeout), (lifetime * MINUTE, Some(idle * MINUTE)));
            assert_eq!(Vec::from_iter(terms.ports), ports);
            assert_eq!(ceiling.check_durations(&spec).err().map(|error| error.field).as_deref(), refused);
        }
    }

    #[test]
    fn what_breaks_the_ceiling_is_refused_by_its_field() {
        let cidr = Some("spec.ingress[0].ipBlock.cidr");
        let prefixes = json!({"minPrefixLength": {"ipv4": 24, "ipv6": 64}});
        for (policy, asked, field) in [
            (json!({}), json!({"ports": [10250]}), Some("spec.ports")),
            (json!({}), json!({"sshPublicKey": "hello"}), Some("spec.sshPublicKey")),
            (json!({}), json!({"maxLifetime": "0s"}), Some("spec.maxLifetime")),
            (json!({"sourceRanges": ["192.0.0.0/16"]}), json!({}), None),
            (json!({"sourceRanges": ["192.0.2.0/25"]}), json!({}), cidr),
            (json!({"sourceRanges": ["0.0.0.0/0"]}), json!({"ingress": from("2001:db8::/64")}), cidr),
            (prefixes.clone(), json!({}), None),
            (prefixes.clone(), json!({"ingress": from("192.0.2.0/23")}), cidr),
            (prefixes, json!({"ingress": from("2001:db8::/48")}), cidr),
            (json!({"requireReason": true}), json!({"reason": " "}), Some("spec.reason")),
            (json!({"requireReason": true}), json!({"reason": "a full disk"}), None),
            (json!({"timeToLive": "0s"}), json!({}), Some("BastionPolicy `rules`")),
        ] {
            let refusal = ceiling(std::slice::from_ref(&policy)).terms(&spec(&asked)).err();
            assert_eq!(refusal.map(|error| error.field).as_deref(), field, "{policy} {asked}");
        }
    }
}
