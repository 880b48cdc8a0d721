//! How real pods and planned slots are counted.

use crate::world::*;

/// A job of two 2-CPU pods, one planned on each of `a` and `b`. `c` is too small to have been chosen.
fn running() -> World {
    let mut world = World::new([node("a", "3"), node("b", "3"), node("c", "1")]);
    world.set_quota(queues(&[("q", "4")]));
    assert_eq!(world.run([gang("job", [pods(2, "2")]).queue("q")]), "job");
    world
}

fn used(world: &World) -> u64 {
    world.cluster_usage(&hub()).expect("the hub").used.get("cpu") / 1000
}

fn open(world: &World) -> String {
    world.open_slots(&"job".into(), 0).into_iter().map(|(node, _)| node).collect()
}

#[test]
fn a_pod_is_counted_once() {
    let unlabelled = Pod { owner: Some(PodOwner { job: "job".into(), pod_set: None }), ..pod("p", "a", "2") };
    for (behaviour, pod, expected_use, expected_open) in [
        ("it fills its slot", pod_of("job", "p", "a", "2"), 4, "b"),
        ("even without naming its set", unlabelled, 4, "b"),
        ("its excess is charged", pod_of("job", "p", "a", "3"), 5, "b"),
        ("a smaller one keeps the whole slot", pod_of("job", "p", "a", "1"), 4, "b"),
        ("on another node it frees a slot", pod_of("job", "p", "c", "2"), 4, "a"),
        ("a foreign pod takes room of its own", pod("p", "a", "1"), 5, "ab"),
        ("so does one whose owner holds nothing", pod_of("other", "p", "a", "1"), 5, "ab"),
    ] {
        let mut world = running();
        world.put_pod(&hub(), pod);
        assert_eq!((used(&world), open(&world).as_str()), (expected_use, expected_open), "{behaviour}");
        world.remove_pod(&hub(), NAMESPACE, "p");
        assert_eq!((used(&world), open(&world).as_str()), (4, "ab"), "{behaviour}, and is forgotten");
    }
}

#[test]
fn pods_that_outlive_their_job_keep_their_room() {
    let mut world = running();
    world.put_pod(&hub(), pod_of("job", "p", "a", "2"));
    world.remove(&"job".into());
    assert_eq!(world.run([gang("next", [pods(2, "3")])]), "");
    world.remove_pod(&hub(), NAMESPACE, "p");
    assert_eq!(world.plan(), "next");
}

#[test]
fn shrinking_frees_slots_and_quota_and_survives_a_restore() {
    let mut world = running();
    world.put_pod(&hub(), pod_of("job", "p", "b", "2"));
    assert_eq!(world.run([job("next", "2").queue("q")]), "");
    world.shrink(&"job".into(), 0, 1);
    let allocation = world.granted("job").clone();
    world.restore(gang("job", [pods(2, "2")]).queue("q").priority(1), allocation);
    assert_eq!(world.plan(), "next");
    assert_eq!(world.placed("next"), "a");
}

#[test]
fn a_late_admission_shows_as_overbooked() {
    let mut world = running();
    assert!(!world.is_overbooked(&"job".into()));
    let granted = world.granted("job").clone();
    let only_nodes = Allocation { cluster_queue: None, ..granted.clone() };
    let only_quota = Allocation { pod_sets: Vec::new(), ..granted };
    for allocation in [only_nodes, only_quota] {
        world.restore(gang("late", [pods(2, "2")]), allocation);
        assert!(world.is_overbooked(&"late".into()));
    }
    world.remove(&"late".into());
    assert!(!world.is_overbooked(&"job".into()));
}

#[test]
fn losing_a_node_strands_only_open_slots() {
    let mut world = running();
    world.put_pod(&hub(), pod_of("job", "p", "a", "2"));
    world.put_node(&hub(), Node { cordoned: true, ..node("a", "3") });
    assert!(!world.is_stranded(&"job".into()));

    world.put_node(&hub(), Node { taints: from_json(json!([{"key": "k", "effect": "NoSchedule"}])), ..node("b", "3") });
    assert!(world.is_stranded(&"job".into()));
    world.remove_node(&hub(), "b");
    assert_eq!(world.stranded_on(&hub(), "b"), ["job".into()]);
    assert_eq!(open(&world), "");
}

#[test]
fn adopted_work_is_counted_where_its_pods_land() {
    let mut world = World::new([node("a", "4")]);
    world.restore(gang("job", [pods(2, "2")]), from_json(json!({"cluster": "hub", "start": 0})));
    world.put_pod(&hub(), pod_of("job", "p", "a", "2"));
    assert_eq!(used(&world), 2);
}
