//! Whom a job preempts, and what happens until it starts.

use crate::quota::two_flavors;
use crate::world::*;

fn policy(policy: serde_json::Value) -> impl FnOnce(&mut ClusterQueue) {
    |queue| queue.preemption = from_json(policy)
}

fn by_priority(quota: &str) -> QuotaConfig {
    queues(&[("q", quota)]).edit("q", policy(json!({"withinClusterQueue": "LowerPriority"})))
}

/// Admits jobs one at a time, so that each is newer than the last.
fn fill(world: &mut World, queue: &str, jobs: &[(&str, &str, i32)]) {
    for (name, cpu, priority) in jobs {
        assert_eq!(world.run([job(name, cpu).queue(queue).priority(*priority).created(5)]), *name);
    }
}

#[test]
fn within_a_queue_the_lowest_and_newest_go_and_no_more_than_suffice() {
    for (behaviour, within, preemptor, expected) in [
        ("never", "Never", job("new", "1").priority(9), ""),
        ("the newest of the lowest", "LowerPriority", job("new", "1").priority(9), "-c"),
        ("as many as it takes", "LowerPriority", job("new", "2").priority(9), "-c -b"),
        ("small ones are spared if a large one must go", "LowerPriority", job("new", "4").priority(9), "-a"),
        ("nobody, if all are not enough", "LowerPriority", job("new", "3").priority(1), ""),
        ("not an equal", "LowerPriority", job("new", "1"), ""),
        ("a newer equal", "LowerOrNewerEqualPriority", job("new", "1").created(1), "-c"),
        ("not an older equal", "LowerOrNewerEqualPriority", job("new", "1").created(9), ""),
    ] {
        let config = queues(&[("q", "6")]).edit("q", policy(json!({"withinClusterQueue": within})));
        let mut world = World::roomy(Options::default(), config);
        fill(&mut world, "q", &[("a", "4", 1), ("b", "1", 0), ("c", "1", 0)]);
        assert_eq!(world.run([preemptor.queue("q")]), expected, "{behaviour}");
    }
}

#[test]
fn across_a_cohort_only_borrowers_go() {
    let reclaim = |policy: &str| json!({"reclaimWithinCohort": policy});
    let borrowing = |threshold: i32| json!({"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": threshold}});
    for (behaviour, preemption, preemptor, expected) in [
        ("never", reclaim("Never"), job("new", "2").priority(9), ""),
        ("any priority", reclaim("Any"), job("new", "2"), "-c"),
        ("not a higher priority", reclaim("LowerPriority"), job("new", "2"), ""),
        ("a lower priority", reclaim("LowerPriority"), job("new", "2").priority(9), "-c"),
        ("not in order to borrow", reclaim("Any"), job("new", "3").priority(9), ""),
        ("unless that is allowed", borrowing(5), job("new", "4").priority(9), "-c -b"),
        ("up to a threshold", borrowing(4), job("new", "4").priority(9), ""),
        ("and never below their own quota", borrowing(5), job("new", "6").priority(9), ""),
    ] {
        let config =
            queues(&[("lab/owner", "2"), ("lab/other", "2"), ("lab/idle", "2")]).edit("owner", policy(preemption));
        let mut world = World::roomy(Options::default(), config);
        fill(&mut world, "other", &[("a", "2", 5), ("b", "2", 5), ("c", "2", 5)]);
        assert_eq!(world.run([preemptor.queue("owner")]), expected, "{behaviour}");
    }
}

#[test]
fn a_branch_reclaims_its_quota_for_a_queue_that_has_none() {
    let config =
        queues(&[("left/a", "0"), ("left/idle", "2"), ("right/b", "1")]).cohort("left", "top").cohort("right", "top");
    let mut world = World::roomy(Options::default(), config.edit("a", policy(json!({"reclaimWithinCohort": "Any"}))));
    fill(&mut world, "b", &[("b1", "1", 0), ("b2", "2", 0)]);
    assert_eq!(world.run([job("new", "2").queue("a")]), "-b2");
    assert_eq!(
        world.preemption(&"b2".into()),
        Some(&Eviction { by: Some("new".into()), reason: PreemptionReason::Reclaim, reservation: None })
    );
}

#[test]
fn fair_sharing_preempts_until_shares_are_even() {
    let any = || policy(json!({"reclaimWithinCohort": "Any"}));
    let config = queues(&[("lab/a", "0"), ("lab/b", "0"), ("lab/idle", "4")]).edit("a", any()).edit("b", any());
    let mut world = World::roomy(Options { fair_sharing: true, ..Options::default() }, config);
    fill(&mut world, "a", &[("a1", "1", 0), ("a2", "1", 0), ("a3", "1", 0), ("a4", "1", 0)]);
    assert_eq!(world.run(["b1", "b2", "b3"].map(|name| job(name, "1").queue("b"))), "-a4 -a3");
    assert_eq!(world.requeue("a3 a4"), "b1 b2");
}

#[test]
fn the_room_being_freed_is_held_for_the_preemptor() {
    let mut world = World::new([node("n", "4")]);
    world.set_quota(by_priority("4"));
    fill(&mut world, "q", &[("a", "1", 0), ("b", "1", 0), ("c", "1", 0), ("d", "1", 0)]);
    world.put_pod(&hub(), pod_of("c", "c-0", "n", "1"));
    assert_eq!(world.run([job("high", "2").queue("q").priority(9)]), "-d -c");
    assert_eq!((world.plan().as_str(), world.why("high")), ("", "WaitingForVictims"));
    assert_eq!(world.status("q").usage[0].used, 4000);
    assert!(!world.is_overbooked(&"a".into()));

    assert_eq!(world.requeue("d"), "", "the victim does not take its room back");
    assert_eq!(world.explanation("high").waiting_on, ["c".into()]);
    assert_eq!(world.finish("c"), "", "its pod is still there");
    world.remove_pod(&hub(), NAMESPACE, "c-0");
    assert_eq!(world.plan(), "high");
}

#[test]
fn each_preemptor_starts_when_its_own_victims_are_gone() {
    let mut world = World::roomy(Options::default(), by_priority("2"));
    fill(&mut world, "q", &[("a", "1", 0), ("b", "1", 0)]);
    assert_eq!(world.run(["x", "y"].map(|name| job(name, "1").queue("q").priority(9))), "-b -a");
    assert_eq!([world.requeue("b"), world.requeue("a")], ["x", "y"]);
}

#[test]
fn a_preemptor_takes_room_that_comes_free_sooner() {
    let mut world = World::roomy(Options::default(), by_priority("2"));
    fill(&mut world, "q", &[("a", "1", 0), ("slow", "1", 0)]);
    assert_eq!(world.run([job("high", "1").queue("q").priority(9)]), "-slow");
    assert_eq!(world.finish("a"), "high");
}

#[test]
fn a_job_that_is_stopping_anyway_spares_the_others() {
    let mut world = World::roomy(Options::default(), by_priority("2"));
    fill(&mut world, "q", &[("a", "1", 0), ("b", "1", 0)]);
    world.stopping(&"a".into());
    assert_eq!(world.run([job("high", "1").queue("q").priority(9)]), "");
    world.set_quota(by_priority("2001m"));
    assert_eq!([world.plan(), world.requeue("a")], ["", "high"]);
}

#[test]
fn a_job_that_stopped_by_itself_may_preempt_the_one_that_took_its_room() {
    let mut world = World::roomy(Options::default(), by_priority("2"));
    fill(&mut world, "q", &[("high", "1", 9), ("low", "1", 0)]);
    world.stopping(&"high".into());
    assert_eq!(world.run([job("middle", "2").queue("q").priority(5)]), "-low");
    assert_eq!(world.finish("high low"), "middle");
    assert_eq!(world.requeue("high"), "-middle");
}

#[test]
fn victims_must_make_room_on_real_nodes() {
    let mut world = World::new([node("m", "2"), node("n", "2")]);
    world.set_quota(by_priority("100"));
    fill(&mut world, "q", &[("m1", "1", 0), ("m2", "1", 0), ("n1", "1", 9), ("n2", "1", 0)]);
    assert_eq!(world.run([gang("both", [pods(2, "2")]).queue("q").priority(5)]), "", "it would not fit even then");
    assert_eq!(world.run([job("one", "2").queue("q").priority(5)]), "-m2 -m1", "the newest is of no use");
    assert_eq!(world.requeue("m1 m2"), "one");
}

#[test]
fn quota_may_be_reclaimed_on_one_cluster_and_used_on_another() {
    let mut world = World::new([node("n", "1")]);
    world.set_quota(by_priority("2"));
    fill(&mut world, "q", &[("low", "1", 0)]);
    world.join(Cluster::new("west"), [node("n", "2")]);
    assert_eq!(world.run([job("high", "2").queue("q").priority(1)]), "-low");
    assert_eq!(world.requeue("low"), "high");
    assert_eq!(world.granted("high").cluster.as_str(), "west");
}

#[test]
fn a_job_that_cannot_be_stopped_is_no_victim() {
    let mut world = World::with_options(Options { preemption: true, ..Options::default() }, [node("n", "1")]);
    world.join(Cluster::new("west"), [node("n", "1")]);
    assert_eq!(world.run([Job { preemptible: false, ..job("a", "1") }, job("b", "1")]), "a b");
    world.put_cluster(Cluster { reachable: false, ..Cluster::new("west") });
    assert_eq!(world.run([job("high", "1").priority(1)]), "");
    world.put_cluster(Cluster::new("west"));
    assert_eq!(world.plan(), "-b");
}

#[test]
fn a_running_job_is_a_victim_once_its_priority_is_lowered() {
    let mut world = World::roomy(Options::default(), by_priority("1"));
    fill(&mut world, "q", &[("a", "1", 9)]);
    assert_eq!(world.run([job("b", "1").queue("q").priority(5)]), "");
    let allocation = world.granted("a").clone();
    world.restore(job("a", "1").queue("q"), allocation);
    assert_eq!(world.plan(), "-a");
}

#[test]
fn fungibility_chooses_between_preempting_and_the_next_flavor() {
    for (fungibility, running, expected) in [
        (json!({}), &[("a", "2", 0), ("b", "2", 0)][..], "high"),
        (json!({"whenCanPreempt": "MayStopSearch"}), &[("a", "2", 0), ("b", "2", 0)], "-b"),
        (json!({"whenCanBorrow": "TryNextFlavor"}), &[("a", "2", 0), ("b", "2", 0), ("c", "2", 0)], "high"),
        (
            json!({"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"}),
            &[("a", "2", 0), ("b", "2", 0), ("c", "2", 0)],
            "-c",
        ),
    ] {
        let mut world = two_flavors("9", |queue| {
            queue.preemption.within_cluster_queue = PreemptionPolicy::LowerPriority;
            queue.flavor_fungibility = from_json(fungibility.clone());
        });
        fill(&mut world, "q", running);
        assert_eq!(world.run([job("high", "2").queue("q").priority(1)]), expected, "{fungibility}");
    }
}

#[test]
fn draining_stops_running_jobs_once() {
    let plain = || queues(&[("q", "2")]);
    for (config, expected) in [
        (plain().edit("q", |it| it.stop_policy = StopPolicy::Hold), None),
        (
            plain().edit("q", |it| it.stop_policy = StopPolicy::HoldAndDrain),
            Some(PreemptionReason::ClusterQueueStopped),
        ),
        (
            plain().edit_local("q", |it| it.stop_policy = StopPolicy::HoldAndDrain),
            Some(PreemptionReason::LocalQueueStopped),
        ),
    ] {
        let mut world = World::roomy(Options::default(), plain());
        fill(&mut world, "q", &[("a", "1", 0)]);
        world.set_quota(config);
        assert_eq!([world.plan(), world.plan()], [expected.map_or("", |_| "-a"), ""]);
        assert_eq!(world.preemption(&"a".into()).map(|eviction| eviction.reason), expected);
    }
}

/// One pod of `app`, which must be on a node with a pod of the app `y`.
fn near_y(name: &str, app: &str) -> Job {
    let pod = constrained(1, "2", |rules| {
        rules.labels = labels(&format!("app={app}"));
        rules.pod_affinity = vec![term("y", "kubernetes.io/hostname")];
    });
    gang(name, [pod]).queue("q").priority(9)
}

#[test]
fn nobody_is_preempted_for_a_job_that_must_be_near_one_that_is_stopping() {
    for (is_stopping, expected) in [(false, "-low"), (true, "")] {
        let mut world = World::new([node("a", "8")]);
        let config = queues(&[("q", "2"), ("other", "2")]);
        world.set_quota(config.edit("q", policy(json!({"withinClusterQueue": "LowerPriority"}))));
        assert_eq!(world.run([near_y("anchor", "y").queue("other")]), "anchor");
        fill(&mut world, "q", &[("low", "2", 0)]);
        if is_stopping {
            world.stopping(&"anchor".into());
        }
        assert_eq!(world.run([near_y("new", "x")]), expected);
    }
}

#[test]
fn two_preemptors_that_keep_together_do_not_claim_room_apart() {
    let mut world = World::new([node("a", "2"), node("b", "2")]);
    world.set_quota(by_priority("100"));
    fill(&mut world, "q", &[("left", "2", 0), ("right", "2", 0)]);
    assert_eq!(world.run([near_y("first", "y")]), "-right");
    assert_eq!(world.run([near_y("second", "y")]), "");
    assert_eq!(world.finish("right"), "first");
}
