//! MCAD's quota trees.

use crate::world::*;

/// A subtree named for its first node. A `!` after a name makes the limit hard.
pub fn subtree(tree: &str, parent: &str, nodes: &[(&str, &str)]) -> ((String, String), QuotaSubtree) {
    let node = |(name, quota): &(&str, &str)| TreeNode {
        name: name.trim_end_matches('!').into(),
        quota: resources(quota),
        hard_limit: name.ends_with('!'),
        namespaces: None,
    };
    let subtree =
        QuotaSubtree { tree: tree.into(), parent: Some(parent.into()), children: nodes.iter().map(node).collect() };
    (("admin".into(), format!("{tree}-{parent}-{}", nodes[0].0)), subtree)
}

/// Two trees with roots of 10 CPUs and 16 GPUs: one by team, one by service.
fn forest() -> QuotaConfig {
    let teams = [("gold", "10 gpu=8"), ("silver", "10 gpu=8"), ("bronze!", "9 gpu=8"), ("default", "0")];
    let subtrees = [
        subtree("team", "", &[("all", "10 gpu=16")]),
        subtree("team", "all", &teams),
        subtree("service", "", &[("all", "10 gpu=16")]),
        subtree("service", "all", &[("batch", "10 gpu=16"), ("default", "0")]),
    ];
    QuotaConfig { subtrees: subtrees.into(), ..QuotaConfig::default() }
}

fn world(preemption: bool, config: QuotaConfig) -> World {
    World::roomy(Options { quota_trees: true, preemption, ..Options::default() }, config)
}

fn of(team: &str, name: &str, requests: &str) -> Job {
    job(name, requests).leaves(&format!("team={team} service=batch"))
}

#[test]
fn priority_preempts_within_a_leaf_and_the_root_limits_all() {
    let mut world = world(true, forest());
    assert_eq!(world.run([of("gold", "low", "6"), of("tin", "lost", "1"), of("all", "inner", "1")]), "low");
    assert_eq!([world.why("lost"), world.why("inner")], ["UnknownLeaf"; 2]);
    assert_eq!(world.run([of("gold", "high", "6").priority(1000)]), "-low");
    assert_eq!(world.requeue("low"), "high");
    assert_eq!(world.run(["b1", "b2"].map(|name| of("bronze", name, "4").priority(1000))), "b1");
    assert_eq!([world.why("low"), world.why("b2")], ["QuotaShort"; 2]);
}

#[test]
fn a_hard_limit_cannot_be_borrowed_past() {
    let mut world = world(true, forest());
    assert_eq!(world.run([of("bronze", "a", "9"), of("bronze", "b", "1"), of("bronze", "c", "10")]), "a");
    assert_eq!(world.explanation("b").quota[0].to_string(), "in `team/bronze`, cpu is short by 1 (needs 1, has 0)");
    assert_eq!(world.why("c"), "NeverFitsQuota");
    assert_eq!(world.finish("a"), "b");
}

#[test]
fn a_job_without_labels_borrows_through_the_default_leaf() {
    let mut world = world(true, forest());
    assert_eq!(world.run([job("a", "9 memory=1Gi"), job("b", "9").leaves("app=x")]), "a");
    assert_eq!(world.finish("a"), "b");
    let default = &world.quota_view()[1].children[0].children[1];
    assert_eq!((default.name.as_str(), default.admitted, default.usage[0].borrowed), ("default", 1, 9000));
}

#[test]
fn an_owner_reclaims_from_a_borrower_of_any_priority() {
    for (preemption, expected) in [(true, "-borrower"), (false, "")] {
        let mut world = world(preemption, forest());
        assert_eq!(world.run([of("silver", "borrower", "9 gpu=16").priority(5)]), "borrower");
        assert_eq!(world.run([of("gold", "owner", "5 gpu=8")]), expected);
        if preemption {
            assert_eq!([world.requeue("borrower"), world.plan()], ["owner", ""]);
        }
    }
}

#[test]
fn priority_does_not_reach_into_another_leafs_own_quota() {
    let mut config = forest();
    config.subtrees.retain(|_, subtree| subtree.tree == "team");
    let mut world = world(true, config);
    assert_eq!(world.run([of("silver", "low", "6")]), "low");
    assert_eq!(world.run([of("gold", "high", "6").priority(9)]), "");
}

#[test]
fn jobs_that_each_borrow_from_the_other_do_not_take_turns() {
    let mut world = world(true, forest());
    assert_eq!(world.run([job("a", "6").leaves("team=gold")]), "a");
    assert_eq!(world.run([job("b", "6").leaves("service=batch")]), "-a");
    assert_eq!([world.requeue("a"), world.plan()], ["b", ""]);
}

#[test]
fn a_tree_may_arrive_when_more_than_its_quota_is_in_use() {
    let mut world = world(true, QuotaConfig::default());
    assert_eq!(world.run([job("a", "3"), job("b", "15").leaves("team=tin")]), "a b");
    world.set_quota(forest());
    assert_eq!(world.run([job("c", "7")]), "");
    assert_eq!([world.finish("a"), world.finish("b")], ["", "c"]);
    assert_eq!(world.run([of("bronze", "d", "3")]), "d");
}

#[test]
fn a_leaf_can_be_kept_for_some_namespaces() {
    let mut config = forest();
    let gold = config.subtrees.values_mut().flat_map(|it| &mut it.children).find(|node| node.name == "gold").unwrap();
    gold.namespaces = Some(["rich".into()].into());
    let mut world = world(false, config);
    assert_eq!(world.run([of("gold", "a", "1"), Job { namespace: "rich".into(), ..of("gold", "b", "1") }]), "b");
    assert_eq!(world.why("a"), "LeafNotAllowed");
}

#[test]
fn a_faulty_subtree_is_reported_and_the_rest_stays_in_force() {
    for (faulty, expected) in [
        (subtree("team", "gone", &[("tin", "1")]), "the parent `gone` of `tin` is not a node"),
        (subtree("team", "", &[("aaa", "1")]), "`aaa` would be a second root"),
        (subtree("team", "silver", &[("gold", "1")]), "already has a node `gold`"),
        (subtree("other", "loop", &[("loop", "1")]), "check its ancestors"),
    ] {
        let mut config = forest();
        config.subtrees.extend([faulty.clone()]);
        let mut world = world(false, config);
        let [problem] = world.subtree_problems() else { panic!("one problem: {expected}") };
        assert!(problem.name == faulty.0.1 && problem.message.contains(expected), "{problem:?}");
        assert_eq!(world.run([of("gold", "a", "10"), of("gold", "b", "1")]), "a");
    }
}
