//! GPUs for which no quota was charged.

use super::*;

#[test]
fn a_pod_with_gpus_is_unqueued_unless_its_job_was_granted_them() {
    let mut world = World::new([node("n", "100 a.io/gpu=100")]);
    world.set_quota(queues(&[("q", "100 a.io/gpu=100")]));
    assert_eq!(world.run([gang("train", [pods(2, "1 a.io/gpu=2")]).queue("q")]), "train");
    let unqueued = |world: &World| {
        let line = |it: UnqueuedUse| format!("{} {} {} {}", it.namespace, it.cluster, it.pods, it.gpus);
        world.unqueued_use().into_iter().map(line).collect::<Vec<_>>().join("; ")
    };
    let unbooked = Pod { reservation: Some("class".into()), ..pod("h", "n", "a.io/gpu=1") };
    for (pod, expected) in [
        (pod("a", "n", "1 a.io/fpga=1 a.io/gpu=0"), ""),
        (pod_of("train", "b", "n", "1 a.io/gpu=2"), ""),
        (pod_of("train", "c", "n", "1 a.io/gpu=2"), ""),
        (pod_of("train", "d", "n", "1 a.io/gpu=2"), "team hub 1 a.io/gpu=2"),
        (pod_of("gone", "e", "n", "a.io/gpu=1"), "team hub 2 a.io/gpu=3"),
        (unbooked, "team hub 3 a.io/gpu=4"),
        (
            Pod { namespace: "lab".into(), ..pod("f", "n", "1 nvidia.com/mig-1g.5gb=1") },
            "lab hub 1 nvidia.com/mig-1g.5gb=1; team hub 3 a.io/gpu=4",
        ),
    ] {
        world.put_pod(&hub(), pod);
        assert_eq!(unqueued(&world), expected);
    }
    world.remove_pod(&hub(), "lab", "f");
    assert_eq!(unqueued(&world), "team hub 3 a.io/gpu=4");

    assert_eq!(world.run([job("in-no-queue", "1 a.io/gpu=1")]), "in-no-queue");
    world.put_pod(&hub(), pod_of("in-no-queue", "g", "n", "1 a.io/gpu=1"));
    assert_eq!(unqueued(&world), "team hub 4 a.io/gpu=5");
}
