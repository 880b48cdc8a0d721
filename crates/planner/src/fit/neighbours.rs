//! The rules between pods: host ports, affinity, anti-affinity and topology spread, as kube-scheduler applies them,
//! and the access modes of the volume claims that they share.
//!
//! All have one form. A rule divides the nodes into domains, counts certain pods in each, and from the count in
//! a node's domain says how many more pods of one set may go there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Gang, View};
use crate::fleet::{Domains, NodeId, Nodes, Resident, Scope};
use crate::{
    Constraints, HostPort, InclusionPolicy, Labels, Node, NodeRule, PodAffinityTerm, Sharing, TopologySpread,
    WhenUnsatisfiable,
};

/// The rules that bear on one job on one cluster, with their counts as its pods are placed.
pub struct Neighbours {
    rules: Vec<Rule>,
}

struct Rule {
    /// The pod set that must obey.
    set: usize,
    kind: Kind,
    /// A node without the topology label is in no domain.
    domains: Arc<Domains>,
    /// By domain.
    counts: Vec<i64>,
    /// By pod set: whether the job's own pods are counted.
    counted: Vec<bool>,
    total: i64,
    /// The lowest count. It is kept only for [`Kind::Spread`].
    least: i64,
    /// The claim that [`Kind::OneNode`] and [`Kind::OnePod`] are about.
    claim: String,
    /// For [`Kind::Near`], the pods that would be counted but are only promised to a preemptor, by domain.
    expected: BTreeMap<usize, i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Port,
    Apart,
    Near,
    OneNode,
    OnePod,
    Spread { max_skew: i64, has_enough_domains: bool },
}

/// What selectors see of a pod.
#[derive(Clone, Copy)]
struct Who<'a> {
    namespace: &'a str,
    labels: &'a Labels,
}

impl Neighbours {
    pub fn none() -> Self {
        Self { rules: Vec::new() }
    }

    pub fn new(view: &View, gang: Gang) -> Self {
        let mut builder = Builder { view, gang, rules: Vec::new() };
        for (set, spec) in gang.demand.pod_sets.iter().enumerate().filter(|(_, spec)| spec.count > 0) {
            builder.ports(set, &spec.constraints.host_ports);
            spec.constraints.pod_anti_affinity.iter().for_each(|term| builder.anti_affinity(set, term));
            builder.repulsion(set);
            spec.constraints.claims().for_each(|claim| builder.sharing(set, claim));
            // These two can be satisfied by other pods, so an emptied cluster is no test of them.
            if !view.is_empty {
                builder.affinity(set, &spec.constraints.pod_affinity);
                builder.spread(set, &spec.constraints.topology_spread);
            }
        }
        builder.rules.iter_mut().for_each(Rule::update_least);
        Self { rules: builder.rules }
    }

    /// Whether no rule bears on the job.
    pub fn are_moot(view: &View, gang: Gang) -> bool {
        let has_own = |rules: &Constraints| {
            !(rules.host_ports.is_empty()
                && rules.pod_anti_affinity.is_empty()
                && rules.pod_affinity.is_empty()
                && rules.topology_spread.is_empty())
        };
        !gang.demand.pod_sets.iter().any(|set| has_own(&set.constraints)) && Self::new(view, gang).is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// How many more pods of `set` may go on `node`.
    pub fn allowance(&self, set: usize, node: NodeId) -> u32 {
        self.of(set).map(|rule| self.allowed_by(rule, node)).min().unwrap_or(u32::MAX)
    }

    /// The rule that keeps the next pod of `set` off `node`.
    pub fn objection(&self, set: usize, node: NodeId) -> Option<NodeRule> {
        self.of(set).find(|rule| self.allowed_by(rule, node) == 0).map(|rule| match rule.kind {
            Kind::Port => NodeRule::HostPort,
            Kind::Apart => NodeRule::PodAntiAffinity,
            Kind::Near => NodeRule::PodAffinity,
            Kind::OneNode => NodeRule::VolumeElsewhere(rule.claim.clone()),
            Kind::OnePod => NodeRule::VolumeTaken(rule.claim.clone()),
            Kind::Spread { .. } => NodeRule::TopologySpread,
        })
    }

    /// Counts `pods` more pods of `set` on `node`, or fewer if that is negative.
    pub fn add(&mut self, set: usize, node: NodeId, pods: i64) {
        for rule in self.rules.iter_mut().filter(|rule| rule.counted[set]) {
            rule.count(node, pods);
            rule.update_least();
        }
    }

    /// Whether the pods of `set` must be near those of another set, which therefore go first.
    pub fn follows_others(&self, set: usize) -> bool {
        self.of(set).any(|rule| rule.kind == Kind::Near && !rule.counted[set] && rule.counted.contains(&true))
    }

    /// If pods of `set` draw others of the job to them, a test for the nodes that are as near as `node`.
    pub fn surroundings(&self, set: usize, node: NodeId) -> Option<impl Fn(NodeId) -> bool> {
        let rule =
            self.rules.iter().find(|rule| matches!(rule.kind, Kind::Near | Kind::OneNode) && rule.counted[set])?;
        Some(move |other: NodeId| rule.domains.of(other) == rule.domains.of(node))
    }

    fn of(&self, set: usize) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.set == set)
    }

    fn allowed_by(&self, rule: &Rule, node: NodeId) -> u32 {
        let all_if = |allowed| if allowed { u32::MAX } else { 0 };
        let counts_itself = rule.counted[rule.set];
        let Some((domain, count)) = rule.domains.of(node).map(|domain| (domain, rule.counts[domain])) else {
            return all_if(matches!(rule.kind, Kind::Port | Kind::Apart));
        };
        match rule.kind {
            Kind::Port | Kind::Apart if counts_itself => u32::from(count == 0),
            Kind::Port | Kind::Apart => all_if(count == 0),
            Kind::Near => {
                // The first pod of a group that keeps together may go anywhere. But a preemptor that was to be the
                // first could then start only beside it.
                let is_first = || self.of(rule.set).all(|rule| rule.kind != Kind::Near || rule.total == 0);
                let strands_nobody = rule.expected.is_empty() || rule.expected.contains_key(&domain);
                all_if(count > 0 || (counts_itself && strands_nobody && is_first()))
            }
            Kind::OneNode => all_if(count > 0 || rule.total == 0),
            Kind::OnePod => u32::from(rule.total == 0),
            Kind::Spread { max_skew, .. } => match rule.least + max_skew - count {
                headroom if counts_itself => headroom.clamp(0, u32::MAX.into()) as u32,
                headroom => all_if(headroom >= 0),
            },
        }
    }
}

impl Rule {
    fn count(&mut self, node: NodeId, pods: i64) {
        if let Some(domain) = self.domains.of(node) {
            self.counts[domain] += pods;
            self.total += pods;
        }
    }

    fn update_least(&mut self) {
        if let Kind::Spread { has_enough_domains: true, .. } = self.kind {
            self.least = self.counts.iter().copied().min().unwrap_or(0);
        }
    }
}

struct Builder<'a> {
    view: &'a View<'a>,
    gang: Gang<'a>,
    rules: Vec<Rule>,
}

impl<'a> Builder<'a> {
    fn ports(&mut self, set: usize, ports: &[HostPort]) {
        if ports.is_empty() {
            return;
        }
        let clash = |others: &[HostPort]| ports.iter().any(|port| others.iter().any(|it| port.conflicts_with(it)));
        let mut rule = self.rule(set, Kind::Port, self.nodes().divide(|node| Some(&node.name)).into());
        rule.counted = self.gang.demand.pod_sets.iter().map(|other| clash(&other.constraints.host_ports)).collect();
        let scope = Scope::Repelling(self.gang.namespace);
        self.view.count_residents(scope, |pod| clash(&pod.host_ports), |_, node, n| rule.count(node, n));
        self.rules.push(rule);
    }

    /// kube-scheduler does not look at `ReadWriteOnce`. A pod that it puts on a second node waits there for ever.
    fn sharing(&mut self, set: usize, claim: &str) {
        let namespace = self.gang.namespace;
        let kind = match self.view.site.storage.claim(namespace, claim).map(|claim| claim.sharing) {
            Some(Sharing::OneNode) => Kind::OneNode,
            Some(Sharing::OnePod) => Kind::OnePod,
            Some(Sharing::Any) | None => return,
        };
        let mut rule = self.rule(set, kind, self.nodes().divide(|node| Some(&node.name)).into());
        rule.counted =
            self.gang.demand.pod_sets.iter().map(|it| it.constraints.claims().any(|it| it == claim)).collect();
        let mounts = |pod: &Resident| pod.namespace == namespace && pod.claims.iter().any(|it| it == claim);
        self.view.count_residents(Scope::Namespace(namespace), mounts, |_, node, pods| rule.count(node, pods));
        self.rules.push(Rule { claim: claim.to_owned(), ..rule });
    }

    fn anti_affinity(&mut self, set: usize, term: &PodAffinityTerm) {
        let rule = self.rule(set, Kind::Apart, self.nodes().domains(&term.topology_key));
        let rule = self.counting(rule, self.reach(term), |other| self.selects(term, self.who(set), other));
        self.rules.push(rule);
    }

    /// The anti-affinity that other pods, the job's own included, have against this set.
    fn repulsion(&mut self, set: usize) {
        let mut by_key: BTreeMap<&str, Rule> = BTreeMap::new();
        let new_rule = |key: &str| self.rule(set, Kind::Apart, self.nodes().domains(key));
        let repels = |term: &PodAffinityTerm, owner: Who| self.selects(term, owner, self.who(set));

        for (other, spec) in self.gang.demand.pod_sets.iter().enumerate().filter(|(other, _)| *other != set) {
            for term in spec.constraints.pod_anti_affinity.iter().filter(|term| repels(term, self.who(other))) {
                by_key.entry(&term.topology_key).or_insert_with_key(|key| new_rule(key)).counted[other] = true;
            }
        }
        self.view.count_residents(
            Scope::Repelling(self.gang.namespace),
            |pod| pod.anti_affinity.iter().any(|term| repels(term, pod.into())),
            |pod, node, pods| {
                for term in pod.anti_affinity.iter().filter(|term| repels(term, pod.into())) {
                    by_key.entry(&term.topology_key).or_insert_with_key(|key| new_rule(key)).count(node, pods);
                }
            },
        );
        let rules: Vec<Rule> = by_key.into_values().collect();
        self.rules.extend(rules);
    }

    fn affinity(&mut self, set: usize, terms: &[PodAffinityTerm]) {
        for term in terms {
            let rule = self.rule(set, Kind::Near, self.nodes().domains(&term.topology_key));
            // kube-scheduler counts only the pods that match every term.
            let matches_all = |other: Who| terms.iter().all(|term| self.selects(term, self.who(set), other));
            let mut rule = self.counting(rule, self.reach(term), matches_all);
            let is_expected = |pod: &Resident| pod.is_tentative && matches_all(pod.into());
            self.view.count_residents(self.reach(term), is_expected, |_, node, pods| {
                if let Some(domain) = rule.domains.of(node) {
                    *rule.expected.entry(domain).or_default() += pods;
                }
            });
            rule.expected.retain(|_, pods| *pods > 0);
            self.rules.push(rule);
        }
    }

    fn spread(&mut self, set: usize, constraints: &[TopologySpread]) {
        let required = || constraints.iter().filter(|it| it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule);
        let (kind, own) = (self.gang.kind(set), self.who(set));
        for spread in required() {
            let takes_part = |node: &Node| {
                required().all(|it| node.labels.contains_key(&it.topology_key))
                    && (spread.node_affinity_policy == Some(InclusionPolicy::Ignore) || kind.rules.selects(node))
                    && (spread.node_taints_policy != Some(InclusionPolicy::Honor)
                        || kind.rules.barring_taint(node).is_none())
            };
            let domains =
                self.nodes().divide(|node| node.labels.get(&spread.topology_key).filter(|_| takes_part(node)));
            let has_enough_domains = domains.count >= spread.min_domains.unwrap_or(1) as usize;
            let rule =
                self.rule(set, Kind::Spread { max_skew: spread.max_skew.into(), has_enough_domains }, domains.into());
            let rule = self.counting(rule, Scope::Namespace(own.namespace), |other| {
                other.namespace == own.namespace
                    && spread.label_selector.as_ref().is_some_and(|selector| selector.matches(other.labels))
                    && agreement(&spread.match_label_keys, own, other).all(|agrees| agrees)
            });
            self.rules.push(rule);
        }
    }

    /// A rule that counts nothing yet.
    fn rule(&self, set: usize, kind: Kind, domains: Arc<Domains>) -> Rule {
        let (counts, counted) = (vec![0; domains.count], vec![false; self.gang.demand.pod_sets.len()]);
        let (claim, expected) = Default::default();
        Rule { set, kind, counts, domains, counted, total: 0, least: 0, claim, expected }
    }

    fn nodes(&self) -> &'a Nodes {
        &self.view.site.nodes
    }

    /// Where the pods are that one of the job's own terms can mean.
    fn reach(&self, term: &PodAffinityTerm) -> Scope<'a> {
        if term.is_local() { Scope::Namespace(self.gang.namespace) } else { Scope::All }
    }

    fn counting(&self, mut rule: Rule, scope: Scope, is_counted: impl Fn(Who) -> bool) -> Rule {
        rule.counted = (0..rule.counted.len()).map(|set| is_counted(self.who(set))).collect();
        let repels = rule.kind == Kind::Apart;
        let select = |pod: &Resident| (repels || !pod.is_tentative) && is_counted(pod.into());
        self.view.count_residents(scope, select, |_, node, pods| rule.count(node, pods));
        rule
    }

    fn who(&self, set: usize) -> Who<'a> {
        Who { namespace: self.gang.namespace, labels: &self.gang.demand.pod_sets[set].constraints.labels }
    }

    /// Whether `term`, which belongs to `owner`, means the pod `other`.
    fn selects(&self, term: &PodAffinityTerm, owner: Who, other: Who) -> bool {
        let in_scope = || match &term.namespace_selector {
            _ if term.namespaces.iter().any(|namespace| namespace == other.namespace) => true,
            Some(selector) => selector.matches(self.view.fleet.namespace_labels(other.namespace)),
            None => term.namespaces.is_empty() && owner.namespace == other.namespace,
        };
        in_scope()
            && term.label_selector.as_ref().is_some_and(|selector| selector.matches(other.labels))
            && agreement(&term.match_label_keys, owner, other).all(|agrees| agrees)
            && agreement(&term.mismatch_label_keys, owner, other).all(|agrees| !agrees)
    }
}

/// For each of `keys` that `owner` has, whether `other` has the same value.
fn agreement<'a>(keys: &'a [String], owner: Who<'a>, other: Who<'a>) -> impl Iterator<Item = bool> + 'a {
    keys.iter().filter_map(move |key| owner.labels.get(key).map(|value| other.labels.get(key) == Some(value)))
}

impl<'a> From<&'a Resident> for Who<'a> {
    fn from(pod: &'a Resident) -> Self {
        Self { namespace: &pod.namespace, labels: &pod.labels }
    }
}
