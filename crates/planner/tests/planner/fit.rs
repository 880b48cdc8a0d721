//! Which nodes a job's pods are given.

use crate::world::*;

const HOST: &str = "kubernetes.io/hostname";

fn place(nodes: &[Node], existing: &[Pod], sets: &[PodSet]) -> String {
    let mut world = World::new(nodes.to_vec());
    existing.iter().for_each(|pod| world.put_pod(&hub(), pod.clone()));
    world.run([gang("job", sets)]);
    world.placed("job")
}

fn zones() -> [Node; 4] {
    [("a1", "2", "a"), ("a2", "2", "a"), ("b1", "3", "b"), ("b2", "3", "b")]
        .map(|(name, cpu, zone)| labelled_node(name, cpu, &format!("zone={zone}")))
}

fn app(name: &str, node: &str) -> Pod {
    Pod { labels: labels(&format!("app={name}")), ..pod(&format!("{name}-{node}"), node, "") }
}

fn of_app(name: &str, count: u32, constrain: impl FnOnce(&mut Constraints)) -> PodSet {
    constrained(count, "1", |rules| {
        rules.labels = labels(&format!("app={name}"));
        constrain(rules);
    })
}

#[test]
fn pods_are_packed_onto_real_nodes() {
    for (behaviour, sizes, sets, expected) in [
        ("the tightest node is taken", &["8", "2", "4"][..], vec![pods(1, "2")], "b"),
        ("a set stays on one node if it can", &["2", "2", "4"], vec![pods(4, "1")], "c*4"),
        ("the rest of a set goes where it is tight", &["6", "5", "2"], vec![pods(8, "1")], "a*6 c*2"),
        ("the sum of the nodes is not enough", &["3", "3"], vec![pods(1, "4")], "NeverFitsNodes"),
        ("the large pod is not stranded", &["4", "4"], vec![pods(2, "2"), pods(1, "4")], "b*2, a"),
        ("another order is tried", &["7", "7"], vec![pods(2, "3"), pods(4, "2")], "a b, a*2 b*2"),
        ("like pods stay together", &["6", "6"], vec![pods(2, "3"), pods(3, "2")], "a*2, b*3"),
        ("every resource counts", &["8 memory=1Gi", "9 memory=4Gi"], vec![pods(1, "1 memory=2Gi")], "b"),
        ("a resource that no node has", &["8"], vec![pods(1, "gpu=1")], "NeverFitsNodes"),
        ("a request of zero is no request", &["8"], vec![pods(1, "1 gpu=0")], "a"),
        ("GPU nodes are left for GPU jobs", &["4 gpu=4", "16"], vec![pods(1, "1")], "b"),
        ("pods are counted too", &["8 pods=2"], vec![pods(3, "")], "NeverFitsNodes"),
        ("a huge count is refused", &["8"], vec![pods(u32::MAX, "1m memory=7Ei")], "NeverFitsNodes"),
        ("a job with no pods is admitted", &[], vec![pods(0, "100")], ""),
    ] {
        let nodes: Vec<_> = ["a", "b", "c"].iter().zip(sizes).map(|(name, size)| node(name, size)).collect();
        assert_eq!(place(&nodes, &[], &sets), expected, "{behaviour}");
    }
}

#[test]
fn backtracking_finds_what_greed_misses() {
    let sets = ["3", "3", "2", "2", "2", "2"].map(|cpu| pods(1, cpu));
    assert_eq!(place(&[node("a", "7"), node("b", "7")], &[], &sets), "a, b, a, b, b, a");
}

#[test]
fn a_node_must_accept_the_pod() {
    let tainted = |effect| Node {
        taints: from_json(json!([{"key": "gpu", "value": "yes", "effect": effect}])),
        ..node("a", "1")
    };
    let tolerating = |toleration| constrained(1, "1", |rules| rules.tolerations = vec![from_json(toleration)]);
    let with_affinity = |affinity| constrained(1, "1", |rules| rules.node_affinity = from_json(affinity));
    let requiring =
        |terms| with_affinity(json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}));
    let fast = json!({"matchExpressions": [{"key": "speed", "operator": "Gt", "values": ["5"]}]});
    let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]});
    let preferring_fast =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": fast}]});

    // The first node is the tighter, so it is taken unless something speaks against it.
    for (behaviour, first, set, expected) in [
        ("not ready", Node { ready: false, ..node("a", "1") }, pods(1, "1"), "b"),
        ("cordoned", Node { cordoned: true, ..node("a", "1") }, pods(1, "1"), "b"),
        ("selector", node("a", "1"), constrained(1, "1", |rules| rules.node_selector = labels("speed=9")), "b"),
        ("affinity by label", labelled_node("a", "1", "speed=5"), requiring(json!([fast])), "b"),
        ("affinity by name", node("a", "1"), requiring(json!([{}, by_name])), "b"),
        ("an empty term", node("a", "1"), requiring(json!([{}])), "NeverFitsNodes"),
        ("preferred affinity", node("a", "1"), with_affinity(preferring_fast), "b"),
        ("a taint", tainted("NoSchedule"), pods(1, "1"), "b"),
        ("a soft taint", tainted("PreferNoSchedule"), pods(1, "1"), "b"),
        ("a soft taint, for want of room", tainted("PreferNoSchedule"), pods(3, "1"), "a b*2"),
        ("a toleration", tainted("NoExecute"), tolerating(json!({"key": "gpu", "value": "yes", "effect": ""})), "a"),
        ("a toleration of all", tainted("NoSchedule"), tolerating(json!({"operator": "Exists"})), "a"),
        ("a toleration of another value", tainted("NoSchedule"), tolerating(json!({"key": "gpu", "value": "no"})), "b"),
    ] {
        assert_eq!(place(&[first, labelled_node("b", "2", "speed=9")], &[], &[set]), expected, "{behaviour}");
    }
}

#[test]
fn rules_between_pods_hold() {
    let apart = |from: &str, key: &str| {
        let term = term(from, key);
        |rules: &mut Constraints| rules.pod_anti_affinity = vec![term]
    };
    let near = |to: &str, key: &str| {
        let term = term(to, key);
        |rules: &mut Constraints| rules.pod_affinity = vec![term]
    };
    let spread = |min_domains: u32| {
        let rule = json!({"maxSkew": 1, "topologyKey": "zone", "minDomains": min_domains, "labelSelector": {"matchLabels": {"app": "x"}}});
        |rules: &mut Constraints| rules.topology_spread = vec![from_json(rule)]
    };
    let port = |port| vec![from_json(port)];
    let listening = |count| of_app("x", count, |rules| rules.host_ports = port(json!({"hostPort": 80})));
    let listener = |spec| Pod { host_ports: port(spec), ..pod("web", "a1", "") };
    let hermit = Pod { anti_affinity: vec![term("x", "zone")], ..pod("hermit", "a1", "") };
    let stranger = Pod { namespace: "other".into(), ..app("db", "a1") };

    for (behaviour, existing, sets, expected) in [
        ("a port is taken once a node", vec![], vec![listening(2)], "a1 a2"),
        ("a port in use", vec![listener(json!({"hostPort": 80, "protocol": "TCP"}))], vec![listening(1)], "a2"),
        (
            "a port of another protocol",
            vec![listener(json!({"hostPort": 80, "protocol": "UDP"}))],
            vec![listening(1)],
            "a1",
        ),
        ("one a node", vec![], vec![of_app("x", 4, apart("x", HOST))], "a1 a2 b1 b2"),
        ("one a zone, with too few zones", vec![], vec![of_app("x", 3, apart("x", "zone"))], "NeverFitsNodes"),
        ("away from an existing pod", vec![app("db", "a1")], vec![of_app("x", 1, apart("db", "zone"))], "b1"),
        ("but not one of another namespace", vec![stranger], vec![of_app("x", 1, apart("db", "zone"))], "a1"),
        ("kept away by an existing pod", vec![hermit], vec![of_app("x", 1, |_| ())], "b1"),
        (
            "kept away by its own job",
            vec![],
            vec![of_app("x", 1, apart("y", "zone")), of_app("y", 1, |_| ())],
            "a1, b1",
        ),
        ("near an existing pod", vec![app("db", "b2")], vec![of_app("x", 1, near("db", HOST))], "b2"),
        ("near a pod that is missing", vec![], vec![of_app("x", 1, near("db", HOST))], "NoRoom"),
        ("together in the zone that is large enough", vec![], vec![of_app("x", 5, near("x", "zone"))], "b1*3 b2*2"),
        (
            "a leader goes where its workers fit",
            vec![],
            vec![of_app("w", 4, near("x", "zone")), of_app("x", 1, |_| ())],
            "b1 b2*3, b1",
        ),
        ("spread evenly", vec![], vec![of_app("x", 4, spread(1))], "a1 a2 b1*2"),
        ("spread around existing pods", vec![app("x", "a1"), app("x", "a2")], vec![of_app("x", 2, spread(1))], "b1 b2"),
        ("spread beyond what a zone holds", vec![], vec![of_app("x", 10, spread(1))], "NoRoom"),
        ("spread over too few zones", vec![], vec![of_app("x", 3, spread(3))], "NoRoom"),
    ] {
        assert_eq!(place(&zones(), &existing, &sets), expected, "{behaviour}");
    }
}

#[test]
fn planned_pods_repel_until_their_job_is_gone() {
    let mut world = World::new([node("a", "8")]);
    let hermit = gang("hermit", [of_app("h", 1, |rules| rules.pod_anti_affinity = vec![term("x", HOST)])]);
    assert_eq!(world.run([hermit, gang("x", [of_app("x", 1, |_| ())])]), "hermit");
    assert_eq!(world.finish("hermit"), "x");
}

#[test]
fn a_job_starts_when_the_pod_that_it_must_be_near_appears() {
    let mut world = World::new(zones());
    assert_eq!(world.run([gang("x", [of_app("x", 1, |rules| rules.pod_affinity = vec![term("db", "zone")])])]), "");
    world.put_pod(&hub(), app("db", "b1"));
    assert_eq!(world.plan(), "x");
}
