//! Whether a Bastion gets a grant, and what it says. No I/O happens here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::bastion::{Grant, Node};
use roadstead_api::duration;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::gardener::{CONFIGURATION_PROBLEM, CREATED_BY_ANNOTATION};

use super::Entrance;
use crate::rules::Invalid;
use crate::rules::ceiling::Ceiling;
use crate::rules::cluster::{Cluster, FIELD};
use crate::rules::lifetime::Lifetime;
use crate::rules::target::Reach;

/// What is known of whoever created a Bastion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Creator {
    /// Admission saw who it was, and that they may reach the cluster.
    Checked,
    /// Nobody saw, but anyone who can write in the namespace may reach the cluster.
    Unchecked,
    /// Nobody saw, and that matters, for this reason.
    Untrusted(String),
}

/// Why a Bastion has no grant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the jump host's address is not known; start Roadstead with `--ssh-advertise`")]
    NoEntrance,
    #[error("the cluster's nodes are not known yet: {0}")]
    NodesUnknown(String),
}

impl Obstacle {
    /// Gardener's classes for it.
    pub fn codes(&self) -> Vec<String> {
        match self {
            Self::NodesUnknown(_) => Vec::new(),
            Self::Invalid(_) | Self::NoEntrance => vec![CONFIGURATION_PROBLEM.to_owned()],
        }
    }
}

/// All that a grant depends on.
pub(super) struct Facts<'a> {
    pub bastion: &'a Bastion,
    pub cluster: &'a Cluster,
    /// Those that have joined, or why they are not known.
    pub nodes: Result<Vec<Node>, String>,
    pub ceiling: &'a Ceiling,
    pub creator: Creator,
    pub lifetime: Lifetime,
    pub entrance: &'a Entrance,
}

pub(super) fn decide(facts: Facts) -> Result<Grant, Obstacle> {
    let Facts { bastion, cluster, nodes, ceiling, creator, lifetime, entrance } = facts;
    let spec = &bastion.spec;
    let terms = ceiling.terms(spec)?;
    cluster.check_open()?;
    if let Creator::Untrusted(why) = creator {
        return Err(Invalid::new(FIELD, why).into());
    }
    entrance.address.as_ref().ok_or(Obstacle::NoEntrance)?;
    // A member that does not answer is just when its nodes are needed, so those granted earlier stay.
    let earlier = bastion.status.as_ref().and_then(|status| status.grant.as_ref());
    let nodes = nodes.or_else(|why| earlier.map(|grant| grant.nodes.clone()).ok_or(Obstacle::NodesUnknown(why)))?;
    let reach = Reach::new(nodes, &cluster.node_ranges).narrowed(&spec.nodes)?;
    Ok(Grant {
        uid: bastion.metadata.uid.clone().unwrap_or_default(),
        cluster: spec.shoot_ref.name.clone(),
        created_by: bastion.annotation(CREATED_BY_ANNOTATION).unwrap_or_default().chars().take(512).collect(),
        creator_verified: creator == Creator::Checked,
        reason: spec.reason.clone().unwrap_or_default(),
        public_key: terms.key.text(),
        ingress: spec.ingress.clone(),
        nodes: reach.nodes,
        node_ranges: reach.ranges.iter().map(ToString::to_string).collect(),
        ports: terms.ports.into_iter().collect(),
        idle_timeout: terms.idle_timeout.map(duration::format),
        not_after: Some(Time(lifetime.end())),
    })
}

/// What a grant comes to, for a condition.
pub(super) fn summary(grant: &Grant) -> &'static str {
    if grant.nodes.is_empty() && grant.node_ranges.is_empty() {
        "The jump host takes the key, but the cluster has neither nodes nor a range for them"
    } else {
        "The jump host takes the key"
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use roadstead_api::MemberCluster;
    use roadstead_api::gardener::operations::BastionStatus;
    use serde_json::json;

    use super::*;
    use crate::rules::ceiling::tests::{ceiling, spec};
    use crate::rules::cluster::tests::shoot;

    fn decided(bastion: &Bastion, cluster: &Cluster, adjust: impl FnOnce(&mut Facts)) -> Result<Grant, Obstacle> {
        let mut facts = Facts {
            bastion,
            cluster,
            nodes: Ok(vec![Node { name: "gpu-1".to_owned(), addresses: vec!["192.0.2.1".to_owned()] }]),
            ceiling: &ceiling(&[]),
            creator: Creator::Checked,
            lifetime: Lifetime::stated(bastion, Duration::from_secs(60)),
            entrance: &Entrance { address: Some(("jump.example".to_owned(), 22)), host_key: String::new() },
        };
        adjust(&mut facts);
        decide(facts)
    }

    #[test]
    fn a_grant_has_the_bare_key_and_says_whether_the_creator_was_checked() {
        let mut bastion = Bastion { spec: spec(&json!({})), ..Bastion::default() };
        let key = bastion.spec.ssh_public_key.clone();
        bastion.spec.ssh_public_key += " $(reboot)\n";
        let cluster = shoot(&json!({}));
        let grant = decided(&bastion, &cluster, |_| {}).unwrap();
        assert_eq!(
            (grant.public_key, grant.node_ranges, grant.creator_verified),
            (key, vec!["10.0.0.0/16".into()], true)
        );
        assert!(!decided(&bastion, &cluster, |facts| facts.creator = Creator::Unchecked).unwrap().creator_verified);
        assert!(decided(&bastion, &cluster, |facts| facts.creator = Creator::Untrusted(String::new())).is_err());
    }

    #[test]
    fn nodes_that_were_granted_stay_while_the_member_is_silent() {
        let mut bastion = Bastion { spec: spec(&json!({})), ..Bastion::default() };
        let member = Cluster::member(&MemberCluster::default(), false);
        let silent = |facts: &mut Facts| facts.nodes = Err("no answer".to_owned());
        assert_eq!(decided(&bastion, &member, silent), Err(Obstacle::NodesUnknown("no answer".to_owned())));

        let grant = decided(&bastion, &member, |_| {}).unwrap();
        bastion.status = Some(BastionStatus { grant: Some(grant.clone()), ..BastionStatus::default() });
        assert_eq!(decided(&bastion, &member, silent), Ok(grant));
    }
}
