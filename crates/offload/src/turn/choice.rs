//! Which target to try next, or why there is none.
//!
//! The room of a cluster of the fleet is known, whichever target leads there, and is taken from the ledger. Any other
//! target is simply tried, and its own scheduler decides.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::names::CLUSTER_SELECTOR_ANNOTATION;
use roadstead_fleet::Cluster;
use roadstead_ledger::Seat;
use roadstead_ledger::podspec::PodTemplate;
use roadstead_planner::{ClusterVerdict, Constraints, LabelSelector, Node};
use roadstead_runtime::{ObjectKey, Raw};
use serde_json::Value;

use super::Turn;
use crate::Offload;
use crate::board::Tier;
use crate::delegate::Blueprint;
use crate::proxy::Proxy;
use crate::target::{self, Link, Outpost, Target};

/// The most targets whose reasons are spelled out.
const REASONS_SHOWN: usize = 8;

/// What an unbound proxy asks for.
pub(super) struct Request {
    pub(super) blueprint: Blueprint,
    /// Those on virtual nodes.
    constraints: Constraints,
    selector: LabelSelector,
}

impl Request {
    /// The error is a sentence for the pod's author.
    pub(super) fn of(proxy: &Proxy, pod: &Raw, cluster_name: &str) -> Result<Self, String> {
        let pod: Value = pod.parse().map_err(|error| error.to_string())?;
        let constraints = PodTemplate::from_value(&pod).and_then(|it| it.constraints()).map_err(|it| it.to_string())?;
        let selector = proxy.annotations.get(CLUSTER_SELECTOR_ANNOTATION).map(|text| text.parse()).transpose();
        Ok(Self {
            blueprint: Blueprint::of(proxy, &pod, cluster_name)?,
            // A port is taken on one of the target's nodes, and not on all of them. Volumes are the target's too.
            constraints: Constraints { host_ports: Vec::new(), volumes: Vec::new(), ..constraints },
            selector: selector
                .map_err(|it| format!("annotation `{CLUSTER_SELECTOR_ANNOTATION}`: {it}"))?
                .unwrap_or_default(),
        })
    }
}

/// A target to try.
pub(super) struct Choice {
    pub(super) target: Arc<Target>,
    pub(super) outpost: Arc<Outpost>,
    pub(super) seat: Option<Seat>,
}

impl Offload {
    /// The cluster of the fleet that `link` leads to, if any.
    pub(super) fn cluster_behind(&self, link: &Link) -> Option<Arc<Cluster>> {
        self.context.fleet.clusters().into_iter().find(|cluster| {
            cluster.identity() == Some(&link.identity)
                || cluster.connection().is_some_and(|it| target::server(it) == link.identity)
        })
    }
}

impl Turn<'_> {
    /// Chooses a target and counts the proxy there, or says why none will do.
    pub(super) fn choose(&self, request: &Request) -> Result<Choice, String> {
        let (offload, proxy) = (self.offload, self.proxy);
        // Before looking, so that room which comes free meanwhile is not missed.
        offload.waiting.lock().insert(proxy.key.clone());
        let (mut offers, mut nodes, mut reasons) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for target in offload.context.targets.all().into_iter().filter(|it| it.serves(&proxy.key.namespace)) {
            match self.offer(&target, request) {
                Ok((outpost, node)) => {
                    nodes.push((node, target.settings.preference));
                    offers.insert(target.node.clone(), Choice { target, outpost, seat: None });
                }
                Err(reason) => drop(reasons.insert(target.node.clone(), reason)),
            }
        }

        let mut board = offload.board.lock();
        let (mut ranked, ruled_out) = board.rank(proxy, &request.constraints, nodes);
        reasons.extend(ruled_out.into_iter().map(|(node, rule)| (node, format!("its virtual node is {rule}"))));
        // A create that an earlier leader sent to the target that is named may still land.
        ranked.sort_by_key(|it| proxy.target.as_ref() != Some(&it.node));
        let (mut found, mut growing) = (None, None::<(Tier, Choice)>);
        for rank in ranked {
            if growing.as_ref().is_some_and(|(tier, _)| *tier < rank.tier) {
                break;
            }
            let Some(choice) = offers.remove(&rank.node) else { continue };
            if let Some(refusal) = self.attempt.refusal_by(&rank.node) {
                reasons.insert(rank.node, refusal.to_owned());
                continue;
            }
            let Blueprint { key, set, .. } = &request.blueprint;
            let cluster = offload.cluster_behind(&choice.outpost.link);
            match cluster.map(|cluster| offload.ledger.seat(cluster.name(), key, set)).transpose() {
                Ok(seat) => {
                    found = Some(Choice { seat, ..choice });
                    break;
                }
                // Among equals, nodes that exist beat nodes that are to be added.
                Err(ClusterVerdict::WouldGrow) => _ = growing.get_or_insert((rank.tier, choice)),
                Err(ClusterVerdict::Reserved) => {
                    drop(reasons.insert(rank.node, "its free room is reserved".to_owned()))
                }
                Err(verdict) => drop(reasons.insert(rank.node, verdict.to_string())),
            }
        }
        let choice = found.or(growing.map(|(_, choice)| choice)).ok_or_else(|| sum_up(&proxy.key, &reasons))?;
        board.place(proxy, Some(&choice.target.node));
        offload.waiting.lock().remove(&proxy.key);
        Ok(choice)
    }

    /// A target's outpost and virtual node, or why it takes no pods.
    fn offer(&self, target: &Target, request: &Request) -> Result<(Arc<Outpost>, Node), String> {
        if let Some(outage) = &target.outage {
            return Err(outage.message.clone());
        }
        if target.is_leaving || target.settings.is_closed {
            return Err("it takes no new pods".to_owned());
        }
        let outpost = self.offload.outpost(&target.node).filter(|outpost| outpost.is_fresh());
        let node = self.offload.catalog.nodes.get(&ObjectKey::cluster(&target.node));
        let (outpost, node) = outpost.zip(node.as_deref().map(target::as_planned)).ok_or("it is not ready")?;
        if !request.selector.matches(&node.labels) {
            return Err("the pod's cluster selector does not match it".to_owned());
        }
        Ok((outpost, node))
    }
}

fn sum_up(proxy: &ObjectKey, reasons: &BTreeMap<String, String>) -> String {
    if reasons.is_empty() {
        return format!(
            "No target serves namespace `{}`; label it `multicluster-scheduler=enabled`, and add a member or a Target",
            proxy.namespace
        );
    }
    let shown =
        reasons.iter().take(REASONS_SHOWN).map(|(node, why)| format!(" `{node}`: {}.", why.trim_end_matches('.')));
    let more = reasons.len().checked_sub(REASONS_SHOWN + 1).map(|more| format!(" And {} more.", more + 1));
    format!("No target can take the pod.{}", shown.chain(more).collect::<String>())
}
