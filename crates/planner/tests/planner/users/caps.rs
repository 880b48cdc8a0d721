//! The most that one user may hold.

use super::*;

fn capped(quota: &str, cap: &str) -> World {
    queue_of(quota, |queue| queue.users.cap = UserCap(resources(cap)))
}

#[test]
fn each_kind_of_cap_stops_one_user_and_is_named() {
    for (cap, admitted, named) in [
        ("4", "ada-1 ada-2 bob-4", "cpu=4"),
        ("jobs=1", "ada-1 bob-4", "jobs=1"),
        ("pods=2", "ada-1 ada-2 bob-4", "pods=2"),
        ("100 gpu=1", "ada-1 bob-4", "gpu=1"),
    ] {
        let mut world = capped("100 gpu=100", cap);
        assert_eq!(world.run(["ada-1", "ada-2", "ada-3", "bob-4"].map(|name| by(name, "2 gpu=1"))), admitted);
        let reason = world.reason(&"ada-3".into()).unwrap();
        assert!(reason.to_string().ends_with(&format!("ClusterQueue `q` caps `ada` at {named}")), "{reason}");
        assert!(reason.passes_by_itself() && world.explanation("ada-3").reason == Some(reason));
    }
}

#[test]
fn a_capped_user_holds_up_nobody_and_keeps_the_place() {
    for (strategy, backfill) in DISCIPLINES {
        let mut world = capped("4", "jobs=1");
        world.edit_queue(|queue| (queue.strategy, queue.time.backfill) = (strategy, backfill));
        let jobs = [by("ada-1", "1"), by("ada-2", "4"), by("bob-3", "3"), by("eve-4", "4")];
        assert_eq!(world.run(jobs), "ada-1 bob-3", "{strategy:?} {backfill:?}");
        assert_eq!([world.why("ada-2"), world.why("eve-4")], ["UserCapReached", "QuotaShort"]);
        assert_eq!(world.explanation("ada-2").waiting_on, []);
        assert_eq!(world.finish("ada-1 bob-3"), "ada-2", "{strategy:?} {backfill:?}");
    }
}

#[test]
fn a_job_that_is_over_the_cap_alone_needs_action() {
    let mut world = capped("10", "2");
    world.edit_queue(|queue| queue.strategy = QueueingStrategy::StrictFifo);
    assert_eq!(world.run([by("ada-1", "3"), by("ada-2", "2")]), "ada-2");
    let why = world.explanation("ada-1");
    assert_eq!(why.reason.map(|it| (it.code(), it.passes_by_itself())), Some(("OverUserCap", false)));
    assert_eq!(why.user_cap, [Shortfall { resource: "cpu".into(), needed: 3000, available: 0 }]);
    assert_eq!(world.edit_queue(|queue| queue.users.cap = UserCap(resources("5"))), "ada-1");
}

#[test]
fn an_exception_replaces_only_what_it_states() {
    let mut world = capped("100", "2 jobs=2");
    world.edit_queue(|queue| queue.users.exceptions = [("ada".into(), UserCap(resources("50")))].into());
    assert_eq!(world.run(["ada-1", "ada-2", "ada-3", "bob-4", "bob-5"].map(|it| by(it, "2"))), "ada-1 ada-2 bob-4");
    let view =
        |it: &UserView| format!("{:?} {} {} / {}", it.user.as_ref().map(UserName::as_str), it.pending, it.held, it.cap);
    assert_eq!(
        world.users_of("q", world.now).iter().map(view).collect::<Vec<_>>(),
        [
            r#"Some("ada") 1 cpu=4, jobs=2, pods=2 / cpu=50, jobs=2"#,
            r#"Some("bob") 1 cpu=2, jobs=1, pods=1 / cpu=2, jobs=2"#
        ]
    );
}

#[test]
fn jobs_without_an_author_share_one_cap() {
    let mut world = capped("10", "jobs=1");
    assert_eq!(world.run([job("a", "1").queue("q"), job("b", "2").queue("q"), by("ada-1", "1")]), "a ada-1");
    assert!(world.reason(&"b".into()).unwrap().to_string().ends_with("caps the jobs that have no author at jobs=1"));
}

#[test]
fn a_cap_spans_local_queues_and_not_cluster_queues() {
    let cap = |queue: &mut ClusterQueue| queue.users.cap = UserCap(resources("jobs=1"));
    let config = queues(&[("q", "9"), ("side", "9"), ("other", "9")]).edit("q", cap).edit("other", cap);
    let mut world = World::roomy(Options::default(), config.edit_local("side", |it| it.cluster_queue = "q".into()));
    assert_eq!(
        world.run([by("ada-1", "1"), by("ada-2", "1").queue("side"), by("ada-3", "1").queue("other")]),
        "ada-1 ada-3"
    );
}

#[test]
fn a_lowered_cap_stops_nothing_and_bars_only_what_it_caps() {
    let mut world = capped("10 gpu=10", "gpu=4");
    world.run([by("ada-1", "1 gpu=2"), by("ada-2", "1 gpu=2")]);
    assert_eq!(world.edit_queue(|queue| queue.users.cap = UserCap(resources("gpu=2"))), "");
    assert_eq!(world.run([by("ada-3", "1 gpu=1"), by("ada-4", "1")]), "ada-4");
    assert_eq!([world.finish("ada-1"), world.finish("ada-2")], ["", "ada-3"]);
}

#[test]
fn pods_that_are_done_free_their_part_of_the_cap() {
    let mut world = capped("10", "3");
    world.run([Job { demand: gang("", [pods(3, "1")]).demand, ..by("ada-1", "1") }, by("ada-2", "1")]);
    world.shrink(&"ada-1".into(), 0, 2);
    assert_eq!(world.plan(), "ada-2");
}

#[test]
fn a_preemptor_holds_its_part_of_the_cap_and_a_capped_job_preempts_nobody() {
    let mut world = capped("4", "jobs=1");
    world.edit_queue(|queue| queue.preemption.within_cluster_queue = PreemptionPolicy::LowerPriority);
    world.run([by("bob-1", "2"), by("eve-2", "2")]);
    assert_eq!(world.run([by("ada-3", "2").priority(1), by("ada-4", "2").priority(1)]), "-eve-2");
    assert_eq!([world.why("ada-3"), world.why("ada-4")], ["WaitingForVictims", "UserCapReached"]);
    assert_eq!(world.requeue("eve-2"), "ada-3");
}

#[test]
fn estimates_allow_for_caps() {
    let mut world = capped("10", "jobs=1");
    world.run(["ada-1", "ada-2", "ada-3"].map(|name| lasting(100, by(name, "1"))));
    let starts = ["ada-2", "ada-3"].map(|job| world.estimate(&job.into(), world.now).unwrap().start);
    let seconds = starts.map(|start| if let ExpectedStart::At(time) = start { time.0 / 1000 } else { -1 });
    assert_eq!(seconds, [101, 201]);
}

#[test]
fn a_cap_that_is_freed_and_filled_again_changes_no_reason() {
    for (strategy, backfill) in DISCIPLINES {
        let mut world = capped("10", "jobs=1");
        world.edit_queue(|queue| (queue.strategy, queue.time.backfill) = (strategy, backfill));
        world.run((1..=20).map(|second| by(&format!("ada-{second}"), if second % 2 == 0 { "1" } else { "2" })));
        assert_eq!(world.take_changed_reasons(usize::MAX).len(), 19);
        assert_eq!(world.finish("ada-1"), "ada-2");
        assert_eq!(world.take_changed_reasons(usize::MAX), []);
    }
}

#[test]
fn a_job_that_is_shut_out_while_up_for_review_can_be_removed() {
    let mut world = capped("2", "");
    world.edit_queue(|queue| queue.preemption.within_cluster_queue = PreemptionPolicy::LowerPriority);
    assert_eq!(world.run([by("bob-1", "1"), by("ada-2", "2")]), "bob-1");
    let config = world.quota().clone().edit("q", |queue| queue.users.cap = UserCap(resources("1")));
    world.set_quota(config);
    assert_eq!(world.finish("ada-2 bob-1"), "");
}
