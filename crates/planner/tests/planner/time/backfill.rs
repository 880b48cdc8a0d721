//! Time limits, and which jobs may pass the first.

use super::*;

fn queued(name: &str, cpus: &str, limit: u64) -> Job {
    job(name, cpus).queue("q").limit(limit)
}

/// Six of ten CPUs are taken until minute 60, and the first job in line needs eight.
fn blocked(order: Backfill) -> World {
    let mut world = machine("10", backfilling(order));
    assert_eq!(world.skip_to(0).run([queued("running", "6", 60)]), "running");
    assert_eq!(world.skip_to(0).run([queued("first", "8", 1)]), "");
    world.skip_to(0);
    world
}

#[test]
fn a_queue_gives_a_default_limit_and_refuses_a_longer_one_than_its_maximum() {
    let cases = [
        (None, None, None, Ok(None)),
        (Some(30), None, None, Ok(Some(30))),
        (Some(30), Some(90), Some(90), Ok(Some(90))),
        (None, Some(90), None, Ok(Some(90))),
        (Some(120), Some(90), None, Ok(Some(90))),
        (Some(30), Some(90), Some(91), Err("OverTimeLimit")),
    ];
    for (default, most, own, expected) in cases {
        let time = TimePolicy {
            default_time_limit: default.map(minutes),
            max_time_limit: most.map(minutes),
            ..TimePolicy::default()
        };
        let mut world = machine("1", time);
        let admitted = world.skip_to(0).run([job("j", "1").queue("q").with(|it| it.time_limit = own.map(minutes))]);
        let outcome = if admitted == "j" { Ok(world.granted("j").end) } else { Err(world.why("j")) };
        assert_eq!(outcome, expected.map(|end: Option<u64>| end.map(at)));
    }
}

#[test]
fn a_job_passes_the_first_only_if_that_does_not_delay_it() {
    let cases = [
        ("it ends in time", queued("j", "4", 60), "j"),
        ("it ends too late", queued("j", "4", 61), ""),
        ("it is too slow to stop", queued("j", "4", 60).grace(1), ""),
        ("it takes only what the first leaves", queued("j", "2", 600), "j"),
        ("it has no limit", job("j", "3").queue("q"), ""),
        ("it has a higher priority", queued("j", "4", 600).priority(1), "j"),
        ("it is in another queue", job("j", "4").limit(61), ""),
        ("it is in another queue, and came earlier", job("j", "4").limit(61).created(-2), "j"),
    ];
    for order in [Backfill::Easy, Backfill::Balanced] {
        for (name, job, expected) in cases.clone() {
            let mut world = blocked(order);
            assert_eq!(world.run([Job { created: job.created + Duration::from_secs(1), ..job }]), expected, "{name}");
            assert_eq!(world.why("j"), if expected.is_empty() { "WouldDelayFirstJob" } else { "" }, "{name}");
        }
    }
}

#[test]
fn what_the_first_job_leaves_is_given_once() {
    let mut world = blocked(Backfill::Easy);
    assert_eq!(world.run([queued("x", "2", 600), queued("y", "2", 600)]), "x");
    let why = world.explanation("y");
    assert_eq!((why.waiting_on, &why.clusters[0].verdict), (vec!["first".into()], &ClusterVerdict::Promised));
    assert_eq!(world.finish("first"), "y");
}

#[test]
fn an_early_end_brings_the_promise_forward() {
    let mut world = machine("10", backfilling(Backfill::Easy));
    world.skip_to(0).run([queued("a", "3", 10), queued("b", "3", 600), queued("first", "10", 10)]);
    world.finish("b");
    assert_eq!(world.run([queued("late", "1", 60)]), "");
    assert_eq!(world.finish("a"), "first");
}

#[test]
fn jobs_without_limits_do_not_starve_the_first() {
    let mut world = machine("4", backfilling(Backfill::Easy));
    let unlimited = |name, cpus| job(name, cpus).queue("q");
    assert_eq!(
        world.run([unlimited("a", "2"), unlimited("first", "4"), unlimited("x", "2"), queued("y", "2", 600)]),
        "a y"
    );
    assert_eq!([world.finish("y"), world.finish("a")], ["", "first"]);
}

#[test]
fn the_first_job_is_protected_in_quota_as_on_nodes() {
    let mut world =
        World::roomy(instant(), queues(&[("q", "10")]).edit("q", |it| it.time = backfilling(Backfill::Easy)));
    let jobs = [queued("a", "6", 60), queued("first", "8", 1), queued("x", "4", 61), queued("y", "4", 60)];
    assert_eq!(world.run(jobs), "a y");
}

#[test]
fn a_first_job_that_borrows_holds_up_no_owner() {
    let config = queues(&[("lab/q", "6"), ("lab/owner", "4")]).edit("q", |it| it.time = backfilling(Backfill::Easy));
    let mut world = World::roomy(instant(), config);
    assert_eq!(world.run([queued("a", "6", 60), queued("first", "10", 1), queued("x", "4", 90)]), "a");
    assert_eq!(world.run([queued("y", "4", 90).queue("owner")]), "y");
}

#[test]
fn the_first_job_waits_for_a_window_to_pass_and_others_fill_the_time() {
    let mut world = machine("10", backfilling(Backfill::Easy));
    world.reserve(reservation("class", pods(4, "1"), &[(60, 120)]));
    let jobs = [queued("first", "8", 90), queued("x", "6", 121), queued("y", "6", 120)];
    assert_eq!(world.skip_to(0).run(jobs.map(Job::never_borrows)), "y");
    assert_eq!(world.skip_to(120).finish("y"), "first");
}

#[test]
fn a_job_that_can_never_start_is_not_first() {
    let mut world = blocked(Backfill::Easy);
    let impossible = gang("impossible", [constrained(1, "1", |it| it.node_selector = labels("disk=ssd"))]);
    assert_eq!(world.run([impossible.queue("q").created(-1), queued("late", "4", 90)]), "");
    assert_eq!([world.why("impossible"), world.why("late")], ["NeverFitsNodes", "WouldDelayFirstJob"]);
}

#[test]
fn a_first_job_is_protected_while_it_waits_for_that_of_another_queue() {
    let easy = |queue: &mut ClusterQueue| queue.time = backfilling(Backfill::Easy);
    let mut world = World::with_options(instant(), [node("n", "10")]);
    world.set_quota(queues(&[("q", "100"), ("other", "100")]).edit("q", easy).edit("other", easy));
    let ahead =
        ["running", "ahead"].map(|name| queued(name, "6", 60).queue("other").created(i64::from(name == "ahead")));
    assert_eq!(world.skip_to(0).run(ahead), "running");
    let jobs =
        [queued("first", "8", 60).created(2), queued("x", "4", 121).created(3), queued("y", "4", 120).created(4)];
    assert_eq!(world.skip_to(0).run(jobs), "y");
}

#[test]
fn a_job_that_can_never_start_does_not_hide_the_first_from_other_queues() {
    let balanced = |queue: &mut ClusterQueue| queue.time = backfilling(Backfill::Balanced);
    let mut world = World::with_options(instant(), [node("n", "10")]);
    world.set_quota(queues(&[("q", "100"), ("other", "100")]).edit("q", balanced).edit("other", balanced));
    assert_eq!(world.skip_to(0).run([queued("running", "6", 60)]), "running");
    // The oldest job gives its queue the first turn, before any job of `q` has been tried.
    let jobs = [
        queued("oldest", "11", 600).queue("other").created(1),
        queued("first", "8", 60).created(2),
        queued("late", "4", 90).queue("other").created(3),
        queued("impossible", "11", 1).created(4),
    ];
    assert_eq!((world.skip_to(0).run(jobs).as_str(), world.why("late")), ("", "WouldDelayFirstJob"));
}

#[test]
fn a_job_that_had_no_start_is_first_again_once_it_has_one() {
    let mut world = machine("10", backfilling(Backfill::Easy));
    world.put_pod(&hub(), pod("service", "n", "5"));
    let jobs = [queued("a", "3", 60), queued("first", "8", 1), queued("x", "1", 90)];
    assert_eq!(world.skip_to(0).run(jobs), "a x");
    world.remove_pod(&hub(), NAMESPACE, "service");
    assert_eq!((world.run([queued("y", "4", 90)]).as_str(), world.why("y")), ("", "WouldDelayFirstJob"));
}

#[test]
fn easy_backfills_by_arrival_and_balanced_the_shortest() {
    for (order, expected) in [(Backfill::Easy, "long"), (Backfill::Balanced, "short")] {
        let mut world = blocked(order);
        assert_eq!(world.run([queued("long", "3", 30).created(1), queued("short", "4", 25).created(2)]), expected);
    }
}

#[test]
fn balanced_starts_the_least_work_first_until_a_job_has_waited_a_day() {
    for (minute, expected) in [(1439, "small"), (1440, "large")] {
        let mut world = machine("10", backfilling(Backfill::Balanced));
        world.skip_to(0).run([queued("running", "10", 2000)]);
        world.run([queued("large", "10", 60), queued("small", "6", 90).created(60)]);
        assert_eq!(world.next_wake(), Some(at(1440)));
        assert_eq!(world.skip_to(minute).finish("running"), expected);
    }
}
