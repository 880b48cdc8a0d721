//! Which targets a proxy may have, and in which order. Nothing here does I/O.
//!
//! The virtual nodes are a cluster like any other to a planner of their own, which so applies Kubernetes' rules on
//! selectors, taints, affinity and spread. Room is not its business: that is asked of the ledger, or of the target.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use roadstead_planner::{ClusterName, Constraints, Node, NodeRule, Planner, Pod, PodSet, TaintEffect};
use roadstead_runtime::ObjectKey;

use crate::proxy::Proxy;

/// The proxies that have a target, those that are only being tried there included.
pub(crate) struct Board {
    planner: Planner,
    cluster: ClusterName,
    nodes: BTreeSet<String>,
    placed: HashMap<ObjectKey, Tally>,
    /// How many proxies a node has of one owner, and under `None` of all.
    counts: HashMap<Tally, usize>,
}

/// A node and an owner's UID.
type Tally = (String, Option<String>);

/// A virtual node that a proxy may have.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ranked {
    /// Lower is better. A node is used only when those of better tiers are full.
    pub(crate) tier: Tier,
    siblings: usize,
    load: usize,
    pub(crate) node: String,
}

/// The soft taints that the pod does not tolerate, the weight of its preferences, and the administrator's.
pub(crate) type Tier = (usize, Reverse<i64>, Reverse<i32>);

impl Default for Board {
    fn default() -> Self {
        let (nodes, placed, counts) = Default::default();
        Self { planner: Planner::new(Default::default()), cluster: "virtual".into(), nodes, placed, counts }
    }
}

impl Board {
    /// Takes in a change to a proxy. One that says nothing new must not undo a choice that is still being written.
    pub(crate) fn sight(&mut self, old: Option<&Proxy>, new: Option<&Proxy>) {
        match (old, new) {
            (Some(old), Some(new)) if (old.live_target(), &old.labels) == (new.live_target(), &new.labels) => {}
            (_, Some(new)) => self.place(new, new.live_target()),
            (Some(old), None) => self.place(old, None),
            (None, None) => {}
        }
    }

    /// Counts a proxy on `node`, and nowhere else.
    pub(crate) fn place(&mut self, proxy: &Proxy, node: Option<&str>) {
        let ObjectKey { namespace, name } = proxy.key.clone();
        if let Some(tally) = self.placed.remove(&proxy.key) {
            self.planner.remove_pod(&self.cluster, &namespace, &name);
            self.count(tally, -1);
        }
        let Some(node) = node.map(str::to_owned) else { return };
        let tally = (node.clone(), proxy.owner.as_ref().map(|owner| owner.uid.clone()));
        self.placed.insert(proxy.key.clone(), tally.clone());
        self.count(tally, 1);
        let (labels, anti_affinity) = (proxy.labels.clone(), proxy.anti_affinity.clone());
        self.planner.put_pod(&self.cluster, Pod { namespace, name, node, labels, anti_affinity, ..Pod::default() });
    }

    /// Sorts `nodes`, each with its preference, into those that `proxy` may have, best first, and those it may not.
    ///
    /// Among equals, a node with fewer pods of the same owner comes first, so replicas spread over the fleet.
    pub(crate) fn rank(
        &mut self,
        proxy: &Proxy,
        constraints: &Constraints,
        nodes: Vec<(Node, i32)>,
    ) -> (Vec<Ranked>, Vec<(String, NodeRule)>) {
        self.place(proxy, None);
        // Only the targets on offer may count as domains to spread over.
        let preferences: HashMap<_, _> =
            nodes.iter().map(|(node, preference)| (node.name.clone(), *preference)).collect();
        for gone in std::mem::replace(&mut self.nodes, preferences.keys().cloned().collect()).difference(&self.nodes) {
            self.planner.remove_node(&self.cluster, gone);
        }
        nodes.into_iter().for_each(|(node, _)| self.planner.put_node(&self.cluster, node));

        let pod = PodSet { count: 1, constraints: constraints.clone(), ..PodSet::default() };
        let (mut ranked, mut ruled_out) = (Vec::new(), Vec::new());
        for (node, objection) in self.planner.objections(&self.cluster, &proxy.key.namespace, &pod) {
            if let Some(rule) = objection {
                ruled_out.push((node.name.clone(), rule));
                continue;
            }
            let soft = node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
            let dislike = soft.filter(|taint| !constraints.tolerations.iter().any(|it| it.tolerates(taint))).count();
            let met = constraints.node_affinity.preferred.iter();
            let liking =
                met.filter(|it| it.preference.matches(&node.name, &node.labels)).map(|it| i64::from(it.weight));
            let count = |owner| self.counts.get(&(node.name.clone(), owner)).copied().unwrap_or(0);
            ranked.push(Ranked {
                tier: (dislike, Reverse(liking.sum()), Reverse(preferences.get(&node.name).copied().unwrap_or(0))),
                siblings: proxy.owner.as_ref().map_or(0, |owner| count(Some(owner.uid.clone()))),
                load: count(None),
                node: node.name.clone(),
            });
        }
        ranked.sort_unstable();
        (ranked, ruled_out)
    }

    fn count(&mut self, (node, owner): Tally, change: isize) {
        for tally in owner.map(|owner| (node.clone(), Some(owner))).into_iter().chain([(node.clone(), None)]) {
            match self.counts.remove(&tally).unwrap_or(0).saturating_add_signed(change) {
                0 => {}
                count => drop(self.counts.insert(tally, count)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use roadstead_ledger::podspec::PodTemplate;
    use roadstead_runtime::Raw;
    use serde_json::{Value, json};

    use super::*;

    /// `a` and `b` are in one zone, and `c` in another.
    fn nodes(preference_of_c: i32) -> Vec<(Node, i32)> {
        let node = |name: &str, zone: &str| {
            let labels = [("zone".to_owned(), zone.to_owned())].into();
            Node { name: name.to_owned(), labels, ready: true, ..Node::default() }
        };
        vec![(node("a", "eu"), 0), (node("b", "eu"), 0), (node("c", "us"), preference_of_c)]
    }

    /// Places so many pods of one owner in turn, and spells where each went.
    fn spread(board: &mut Board, owner: &str, spec: &Value, pods: usize, nodes: &[(Node, i32)]) -> String {
        let place = |number| {
            let owners = json!([{"kind": "ReplicaSet", "uid": owner, "controller": true}]);
            let name = format!("{owner}-{number}");
            let metadata = json!({"name": name, "namespace": "n", "labels": {"app": owner}, "ownerReferences": owners});
            let pod = json!({"metadata": metadata, "spec": spec});
            let proxy = Proxy::read(&Raw::from_object(&pod).unwrap()).unwrap();
            let constraints = PodTemplate::from_value(&pod).unwrap().constraints().unwrap();
            let best = board.rank(&proxy, &constraints, nodes.to_vec()).0.into_iter().next().map(|best| best.node);
            board.place(&proxy, best.as_deref());
            best.unwrap_or("-".to_owned())
        };
        (0..pods).map(place).collect()
    }

    #[test]
    fn constraints_choose_among_virtual_nodes() {
        let in_zone = |zone| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]});
        let likes = |zone| {
            let terms = json!([{"weight": 1, "preference": in_zone(zone)}]);
            json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}})
        };
        let own = json!({"matchLabels": {"app": "web"}});
        let term =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": own, "topologyKey": "zone"}]});
        let even = json!([{"maxSkew": 1, "topologyKey": "zone", "labelSelector": own}]);
        let cases = [
            ("replicas spread", json!({}), 0, "abca"),
            ("a preferred cluster takes all", json!({}), 1, "cccc"),
            ("the pod's own preference counts for more", likes("eu"), 1, "abab"),
            ("a selector", json!({"nodeSelector": {"zone": "us"}}), 0, "cccc"),
            ("anti-affinity", json!({"affinity": {"podAntiAffinity": term}}), 0, "ac--"),
            ("affinity", json!({"affinity": {"podAffinity": term}}), 0, "abab"),
            ("topology spread", json!({"topologySpreadConstraints": even}), 0, "acbc"),
        ];
        for (case, spec, preference, expected) in cases {
            assert_eq!(spread(&mut Board::default(), "web", &spec, 4, &nodes(preference)), expected, "{case}");
        }
    }

    #[test]
    fn each_owner_spreads_whatever_the_others_do() {
        let mut board = Board::default();
        assert_eq!(spread(&mut board, "db", &json!({"nodeSelector": {"zone": "us"}}), 3, &nodes(0)), "ccc");
        assert_eq!(spread(&mut board, "web", &json!({}), 3, &nodes(0)), "abc");
    }

    #[test]
    fn a_target_that_is_not_on_offer_holds_up_no_spread() {
        let mut board = Board::default();
        let even = json!([{"maxSkew": 1, "topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}]);
        spread(&mut board, "db", &json!({}), 1, &nodes(0));
        assert_eq!(spread(&mut board, "web", &json!({"topologySpreadConstraints": even}), 3, &nodes(0)[..2]), "bab");
    }

    /// One of a few proxies, in one of its states. Odd ones keep away from the even ones' zones.
    fn proxy((number, node, phase): (u8, Option<&str>, &str)) -> (Proxy, Constraints) {
        let apart = json!([{"labelSelector": {"matchLabels": {"app": "0"}}, "topologyKey": "zone"}]);
        let affinity = (number % 2 == 1)
            .then(|| json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}));
        let owners = json!([{"uid": (number % 3).to_string(), "controller": true}]);
        let labels = json!({"app": (number % 2).to_string()});
        let metadata =
            json!({"name": number.to_string(), "namespace": "n", "labels": labels, "ownerReferences": owners});
        let pod =
            json!({"metadata": metadata, "spec": {"nodeName": node, "affinity": affinity}, "status": {"phase": phase}});
        let constraints = PodTemplate::from_value(&pod).unwrap().constraints().unwrap();
        (Proxy::read(&Raw::from_object(&pod).unwrap()).unwrap(), constraints)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_board_that_saw_every_change_ranks_as_a_new_leaders_does(
            changes in prop::collection::vec(
                (0..6u8, prop::option::of(prop::sample::select(&["a", "b", "c"][..])), 0..4u8),
                0..24,
            ),
        ) {
            let (mut old, mut new, mut proxies) = (Board::default(), Board::default(), HashMap::new());
            for (number, node, fate) in changes {
                let after = (fate > 0).then(|| proxy((number, node, if fate == 1 { "Failed" } else { "Running" })).0);
                let before = proxies.insert(number, after.clone()).flatten();
                old.sight(before.as_ref(), after.as_ref());
            }
            proxies.values().flatten().for_each(|proxy| new.sight(None, Some(proxy)));
            for (asker, constraints) in [6, 7].map(|number| proxy((number, None, "Pending"))) {
                let [first, second] = [&mut old, &mut new].map(|board| {
                    let (ranked, mut ruled_out) = board.rank(&asker, &constraints, nodes(0));
                    ruled_out.sort();
                    (ranked, ruled_out)
                });
                prop_assert_eq!(first, second);
            }
        }
    }
}
