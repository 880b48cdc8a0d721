//! What a waiting job is told.

use crate::world::*;

#[test]
fn each_cluster_says_what_is_short_and_by_how_much() {
    let tainted = Node { taints: from_json(json!([{"key": "gpu", "effect": "NoSchedule"}])), ..node("d", "64") };
    let mut world = World::new([node("a", "5"), node("b", "3"), Node { cordoned: true, ..node("c", "64") }, tainted]);
    world.join(Cluster::new("east"), [node("a", "3"), node("b", "3500m"), node("c", "2")]);
    world.join(Cluster { reachable: false, ..Cluster::new("north") }, []);
    world.join(Cluster::new("south"), [node("a", "6")]);
    world.join(Cluster::new("west"), []);
    world.run([gang("job", [pods(2, "4")])]);

    let lines: Vec<_> =
        world.explanation("job").clusters.iter().map(|it| format!("{}: {}", it.cluster, it.verdict)).collect();
    assert_eq!(
        lines,
        [
            "east: 0 of 2 pods fit; on the best node, cpu is short by 500m (needs 4, has 3500m); nodes: 3 short of cpu",
            "hub: 1 of 2 pods fit; on the best node, cpu is short by 1 (needs 4, has 3); \
             nodes: 2 short of cpu, 1 cordoned, 1 with the taint `gpu`",
            "north: it is unreachable",
            "south: 1 of 2 pods fit; in all, cpu is short by 2 (needs 8, has 6); nodes: 1 short of cpu",
            "west: it has no nodes",
        ]
    );
}

#[test]
fn quota_and_position_are_given_in_figures() {
    let mut world = World::roomy(Options::default(), queues(&[("q", "4")]));
    world.run([("a", "3"), ("b", "2500m"), ("c", "2"), ("d", "5")].map(|(name, cpu)| job(name, cpu).queue("q")));
    let explanation = world.explanation("c");
    assert_eq!(explanation.reason, Some(Reason::QuotaShort { queue: "q".into() }));
    assert_eq!(explanation.position.unwrap().to_string(), "2 of 3");
    assert_eq!(explanation.quota[0].to_string(), "in `q`, flavor `any`, cpu is short by 1 (needs 2, has 1)");
    assert_eq!(explanation.clusters[0].verdict, ClusterVerdict::Fits);
    assert_eq!(from_json::<Explanation>(json!(explanation)), explanation);
    assert!(world.explanation("d").quota[0].to_string().ends_with("it never has more than 4"));

    let places = world.positions(&["d", "a", "b", "d"].map(JobKey::from), world.now);
    assert_eq!(places.iter().map(|it| it.map(|it| it.place)).collect::<Vec<_>>(), [Some(3), None, Some(1), Some(3)]);
}

#[test]
fn a_reason_is_reported_once_for_each_change() {
    let mut world = World::new([node("n", "2")]);
    let take = |world: &mut World, limit| {
        let changes = world.take_changed_reasons(limit);
        changes.iter().map(|(job, reason)| format!("{job}:{}", reason.code())).collect::<Vec<_>>().join(" ")
    };
    world.run(["a", "b", "c", "d"].map(|name| job(name, "2")));
    assert_eq!([take(&mut world, 2), take(&mut world, 2), take(&mut world, 2)], ["b:NoRoom c:NoRoom", "d:NoRoom", ""]);

    world.finish("a");
    world.run([job("d", "2").priority(1)]);
    assert_eq!(take(&mut world, 9), "");

    world.put_node(&hub(), node("n", "1"));
    world.plan();
    assert_eq!(take(&mut world, 9), "c:NeverFitsNodes d:NeverFitsNodes");
}

#[test]
fn an_allocation_is_stored_compactly() {
    let mut world = World::roomy(Options::default(), queues(&[("q", "4")]));
    let demand = Demand {
        pod_sets: vec![pods(2, "1")],
        time_limit: Some(std::time::Duration::from_secs(60)),
        ..Demand::default()
    };
    world.run([Job { demand: demand.into(), ..job("job", "").queue("q") }]);
    let sets = json!([{"nodes": [["big", 2]], "flavors": {"cpu": "any"}}]);
    let stored = json!({"cluster": "hub", "clusterQueue": "q", "podSets": sets, "start": 1000, "end": 61000});
    assert_eq!(json!(world.granted("job")), stored);
    assert_eq!(&from_json::<Allocation>(stored), world.granted("job"));
}
