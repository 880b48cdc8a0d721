//! ClusterQueues, cohorts and flavors, short of preemption.

use crate::world::*;

fn world(config: QuotaConfig) -> World {
    World::roomy(Options::default(), config)
}

/// How many 1-CPU jobs `queue` is granted out of twenty.
fn intake(world: &mut World, queue: &str) -> usize {
    world.run((0..20).map(|index| job(&format!("{queue}{index:02}"), "1").queue(queue))).split_whitespace().count()
}

fn quota(queue: &mut ClusterQueue) -> &mut FlavorQuota {
    &mut queue.resource_groups[0].flavors[0]
}

/// The flavors `fast` and `slow`, each with a node of `cpu` and a quota of 2 in both `q` and its cohort's `lender`.
pub fn two_flavors(cpu: &str, edit: impl FnOnce(&mut ClusterQueue)) -> World {
    let mut world = World::new(["fast", "slow"].map(|name| labelled_node(name, cpu, &format!("speed={name}"))));
    let set_groups = |queue: &mut ClusterQueue| queue.resource_groups = vec![group(&[("fast", "2"), ("slow", "2")])];
    let mut config = queues(&[("lab/q", "0"), ("lab/lender", "0")]).edit("q", set_groups).edit("lender", set_groups);
    for name in ["fast", "slow"] {
        config.flavors.insert(name.into(), from_json(json!({"nodeLabels": {"speed": name}})));
    }
    world.set_quota(config.edit("q", edit));
    world
}

#[test]
fn a_queue_borrows_within_its_limits() {
    let pair = || queues(&[("lab/a", "2"), ("lab/b", "6")]);
    let tree =
        || queues(&[("left/a", "2"), ("left/b", "1"), ("right/c", "6")]).cohort("left", "top").cohort("right", "top");
    let with_cohort = |mut config: QuotaConfig, name: &str, quota: FlavorQuota| {
        let flavors = vec![FlavorQuota { name: "any".into(), ..quota }];
        config.cohorts.entry(name.into()).or_default().resource_groups =
            vec![ResourceGroup { flavors, ..group(&[("any", "0")]) }];
        config
    };
    let (one, none) = (|| resources("1"), FlavorQuota::default);
    for (behaviour, config, expected) in [
        ("alone", queues(&[("a", "2"), ("b", "6")]), 2),
        ("in a cohort", pair(), 8),
        ("a borrowing limit", pair().edit("a", |queue| quota(queue).borrowing_limit = one()), 3),
        ("a lending limit", pair().edit("b", |queue| quota(queue).lending_limit = resources("2")), 4),
        ("a stopped queue lends nothing", pair().edit("b", |queue| queue.stop_policy = StopPolicy::Hold), 2),
        ("a cohort's own quota", with_cohort(pair(), "lab", FlavorQuota { nominal: one(), ..none() }), 9),
        ("across a tree", tree(), 9),
        (
            "a cohort's borrowing limit",
            with_cohort(tree(), "left", FlavorQuota { borrowing_limit: one(), ..none() }),
            4,
        ),
        ("a cohort's lending limit", with_cohort(tree(), "right", FlavorQuota { lending_limit: one(), ..none() }), 4),
        ("quota of pods", queues(&[("a", "100 pods=3")]), 3),
    ] {
        assert_eq!(intake(&mut world(config), "a"), expected, "{behaviour}");
    }
}

#[test]
fn what_is_not_lent_stays_available_to_its_owner() {
    let mut world =
        world(queues(&[("lab/a", "2"), ("lab/b", "6")]).edit("b", |it| quota(it).lending_limit = resources("2")));
    assert_eq!([intake(&mut world, "a"), intake(&mut world, "b")], [4, 4]);
    assert_eq!(world.finish("a00"), "b04", "an owner goes before a borrower");
}

#[test]
fn a_job_is_told_what_is_wrong_with_its_queue() {
    let plain = || queues(&[("lab/q", "2")]);
    let too_deep = (0..40).fold(plain().cohort("lab", "0"), |it, n| it.cohort(&n.to_string(), &(n + 1).to_string()));
    for (config, requests, expected) in [
        (QuotaConfig::default(), "1", "LocalQueue `q` does not exist"),
        (plain().edit_local("q", |it| it.cluster_queue = "gone".into()), "1", "ClusterQueue `gone` does not exist"),
        (plain().edit_local("q", |it| it.stop_policy = StopPolicy::Hold), "1", "is stopped"),
        (plain().edit("q", |it| it.stop_policy = StopPolicy::Hold), "1", "is stopped"),
        (plain().edit("q", |it| it.namespace_selector = None), "1", "does not admit this namespace"),
        (
            plain().edit("q", |it| it.unsupported = vec!["no admission checks".into()]),
            "1",
            "inactive: no admission checks",
        ),
        (plain().edit("q", |it| quota(it).name = "gone".into()), "1", "ResourceFlavor `gone` does not exist"),
        (plain().edit("q", |it| it.resource_groups.push(group(&[("any", "1")]))), "1", "`cpu` appears twice"),
        (plain().cohort("lab", "x").cohort("x", "y").cohort("y", "x"), "1", "Cohort `x` is its own ancestor"),
        (too_deep, "1", "nested more than 32 deep"),
        (plain(), "1 memory=1Gi", "has no quota for memory"),
        (plain(), "3", "needs more cpu than `q` can ever grant"),
    ] {
        let mut world = world(config);
        assert_eq!(world.run([job("job", requests).queue("q")]), "");
        let reason = world.reason(&"job".into()).unwrap();
        assert!(reason.to_string().contains(expected) && !reason.passes_by_itself(), "{reason}");
        world.set_quota(queues(&[("q", "3 memory=1Gi")]));
        assert_eq!(world.plan(), "job", "once mended: {expected}");
    }
}

#[test]
fn a_namespace_is_admitted_by_its_labels() {
    let mut world = world(queues(&[("q", "2")]).edit("q", |it| it.namespace_selector = "unit=lab".parse().ok()));
    assert_eq!(world.run([job("job", "1").queue("q")]), "");
    world.put_namespace(NAMESPACE, labels("unit=lab"));
    assert_eq!(world.plan(), "job");
}

#[test]
fn flavors_are_tried_in_order() {
    let try_next = |queue: &mut ClusterQueue| queue.flavor_fungibility.when_can_borrow = FlavorSearch::TryNextFlavor;
    for (behaviour, mut world, expected) in [
        ("borrowing before the next", two_flavors("9", |_| ()), ["fast", "fast", "slow", "slow"]),
        ("the next before borrowing", two_flavors("9", try_next), ["fast", "slow", "fast", "slow"]),
        ("the next when nodes are full", two_flavors("2", |_| ()), ["fast", "slow", "NoRoom", "NoRoom"]),
    ] {
        let names = ["a", "b", "c", "d"];
        world.run(names.map(|name| job(name, "2").queue("q")));
        assert_eq!(names.map(|name| world.placed(name)), expected, "{behaviour}");
        assert_eq!(world.granted("b").pod_sets[0].flavors["cpu"], expected[1]);
    }
}

#[test]
fn each_pod_set_gets_a_flavor_that_suits_it() {
    let wanting = |speed: &str| constrained(1, "1", |rules| rules.node_selector = labels(&format!("speed={speed}")));
    let mut world = two_flavors("9", |_| ());
    world.run([gang("mixed", [wanting("slow"), pods(1, "1")]).queue("q"), gang("odd", [wanting("warp")]).queue("q")]);
    assert_eq!([world.placed("mixed"), world.placed("odd")], ["slow, fast", "NoMatchingFlavor"]);
}

#[test]
fn a_job_of_many_sets_still_reaches_the_last_flavor() {
    let mut world = two_flavors("9", |_| ());
    world.remove_node(&hub(), "fast");
    assert_eq!(world.run([gang("job", vec![pods(1, "100m"); 12]).queue("q")]), "job");
}

#[test]
fn a_flavors_taints_must_be_tolerated_by_the_job_or_the_flavor() {
    let (taints, tolerations) =
        (json!([{"key": "spot", "effect": "NoSchedule"}]), json!([{"key": "spot", "operator": "Exists"}]));
    for (flavor, expected) in [
        (json!({"nodeTaints": taints}), "NoMatchingFlavor"),
        (json!({"nodeTaints": taints, "tolerations": tolerations}), "n"),
    ] {
        let mut world = World::new([Node { taints: from_json(taints.clone()), ..node("n", "1") }]);
        world.set_quota(QuotaConfig { flavors: [("any".into(), from_json(flavor))].into(), ..queues(&[("q", "1")]) });
        world.run([job("job", "1").queue("q")]);
        assert_eq!(world.placed("job"), expected);
    }
}

#[test]
fn running_work_stays_charged_under_any_configuration() {
    let mut world = world(queues(&[("q", "4")]));
    world.run([job("a", "4 memory=0").queue("q")]);
    world.set_quota(QuotaConfig::default());
    world.set_quota(queues(&[("q", "2 pods=9")]));
    assert_eq!(world.status("q").usage.iter().map(|it| it.used).collect::<Vec<_>>(), [4000, 1]);
    assert_eq!(world.run([job("b", "1").queue("q")]), "");
    assert_eq!(world.finish("a"), "b");
}

#[test]
fn work_that_is_found_running_without_flavors_is_charged_to_the_first_that_suits_it() {
    for (selector, expected) in [("", [1000, 0]), ("speed=slow", [0, 1000]), ("speed=other", [1000, 0])] {
        let mut world = two_flavors("9", |_| {});
        let found = gang("found", [constrained(1, "1", |it| it.node_selector = labels(selector))]).queue("q");
        world.restore(found, from_json(json!({"cluster": "hub", "clusterQueue": "q", "podSets": [], "start": 0})));
        assert_eq!(world.status("q").usage.iter().map(|it| it.used).collect::<Vec<_>>(), expected, "{selector}");
    }
}

#[test]
fn fair_sharing_divides_spare_quota_by_weight() {
    for (fair_sharing, weight, expected) in
        [(false, "1", [12, 0]), (true, "1", [6, 6]), (true, "3", [3, 9]), (true, "0", [12, 0])]
    {
        let config = queues(&[("lab/a", "0"), ("lab/b", "0"), ("lab/idle", "12")]);
        let mut world = World::roomy(
            Options { fair_sharing, ..Options::default() },
            config.edit("b", |it| it.weight = Weight::parse(weight).unwrap()),
        );
        world.run((0..20).flat_map(|n| ["a", "b"].map(|queue| job(&format!("{queue}{n}"), "1").queue(queue))));
        assert_eq!(["a", "b"].map(|queue| world.status(queue).admitted), expected, "weight {weight}");
    }
}

#[test]
fn fair_sharing_goes_by_branch_and_also_divides_scarce_nodes() {
    let config = queues(&[("left/a", "0"), ("left/b", "0"), ("right/c", "0"), ("top/idle", "100")]);
    let mut world = World::with_options(Options { fair_sharing: true, ..Options::default() }, []);
    world.set_quota(config.cohort("left", "top").cohort("right", "top"));
    world.run((0..20).flat_map(|n| ["a", "b", "c"].map(|queue| job(&format!("{queue}{n}"), "1").queue(queue))));
    world.put_node(&hub(), node("n", "12"));
    world.plan();
    assert_eq!(["a", "b", "c"].map(|queue| world.status(queue).admitted), [3, 3, 6]);
    assert_eq!((world.status("a").weighted_share, world.cohort_share("left")), (Some(30), Some(60)));
}

#[test]
fn statuses_show_use_and_borrowing() {
    let mut world = world(queues(&[("lab/a", "2"), ("lab/b", "3")]));
    world.take_changed_queues();
    intake(&mut world, "a");
    let local = QueueName::Local { namespace: NAMESPACE.into(), name: "a".into() };
    assert_eq!(world.take_changed_queues(), [QueueName::Cluster("a".into()), local.clone()]);

    let usage = |nominal, borrowed| {
        vec![QuotaUsage { flavor: Some("any".into()), resource: "cpu".into(), nominal, used: 5000, borrowed }]
    };
    let status = |usage| QueueStatus { pending: 15, admitted: 5, usage, ..QueueStatus::default() };
    assert_eq!(world.status("a"), status(usage(2000, 3000)));
    assert_eq!(world.queue_status(&local), Some(status(usage(0, 0))));
    let [lab] = &world.quota_view()[..] else { panic!("one cohort") };
    assert_eq!((lab.kind, lab.pending, &lab.usage, lab.children.len()), (QuotaKind::Cohort, 15, &usage(5000, 0), 2));
}
