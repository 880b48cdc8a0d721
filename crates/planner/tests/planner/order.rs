//! Whose turn it is.

use std::time::Duration;

use crate::world::*;

fn strict() -> QuotaConfig {
    queues(&[("q", "4"), ("other", "4")]).edit("q", |queue| queue.strategy = QueueingStrategy::StrictFifo)
}

#[test]
fn priority_then_age_then_namespace_then_name() {
    let jobs = [
        job("e", "1").created(2),
        job("d", "2").created(2),
        Job { namespace: "earlier".into(), ..job("z", "1").created(2) },
        job("old", "3").created(1),
        job("urgent", "1").created(3).priority(1),
    ];
    assert_eq!(World::new([node("n", "100")]).run(jobs), "urgent old z d e");
}

#[test]
fn a_job_that_does_not_fit_stalls_nothing() {
    let mut world = World::new([node("n", "4")]);
    assert_eq!(world.run([job("a", "2"), job("b", "100"), job("c", "3"), job("d", "2")]), "a d");
    assert_eq!([world.why("b"), world.why("c")], ["NeverFitsNodes", "NoRoom"]);
    assert_eq!(world.finish("a d"), "c");
}

#[test]
fn a_strict_queue_waits_for_its_first_job() {
    let mut world = World::roomy(Options::default(), strict());
    let jobs = [("a", "2", "q"), ("b", "3", "q"), ("c", "1", "q"), ("d", "3", "q"), ("e", "1", "other")];
    assert_eq!(world.run(jobs.map(|(name, cpu, queue)| job(name, cpu).queue(queue))), "a e");
    assert_eq!(["b", "c", "d"].map(|job| world.why(job)), ["QuotaShort", "BehindAnotherJob", "BehindAnotherJob"]);
    assert_eq!(world.explanation("c").waiting_on, ["b".into()]);
    assert_eq!(world.finish("b"), "c");
}

#[test]
fn a_job_that_backs_off_waits_for_its_time_and_blocks_nobody() {
    let mut world = World::roomy(Options::default(), strict());
    let resting = Job { not_before: Some(Time(3000)), ..job("a", "1").queue("q") };
    assert_eq!(world.run([resting, job("b", "1").queue("q")]), "b");
    assert_eq!((world.why("a"), world.next_wake()), ("BackingOff", Some(Time(3000))));
    assert_eq!([world.plan(), world.plan()], ["", "a"]);
    assert_eq!(world.next_wake(), None);
}

#[test]
fn the_head_of_the_line_is_held_once() {
    let options = Options { head_of_line_hold: Duration::from_secs(2), ..Options::default() };
    let mut world = World::with_options(options, [node("n", "4")]);
    assert_eq!(world.run([job("a", "2"), job("b", "3"), job("c", "1")]), "a");
    assert_eq!((world.why("c"), world.next_wake()), ("BehindAnotherJob", Some(Time(3000))));
    assert_eq!([world.plan(), world.plan()], ["", "c"]);
    assert_eq!(world.run([job("d", "1")]), "d");
}

#[test]
fn dynamic_priority_grows_with_age() {
    for (dynamic_priority, seconds, expected) in [(true, 5, "high"), (true, 20, "aging"), (false, 20, "high")] {
        let mut world = World::with_options(Options { dynamic_priority, ..Options::default() }, [node("n", "1")]);
        world.run([job("first", "1")]);
        world.run([Job { slope: 1.0, ..job("aging", "1") }, job("high", "1").priority(10)]);
        world.now = Time(seconds * 1000);
        assert_eq!(world.finish("first"), expected);
    }
}

#[test]
fn a_plan_stops_at_its_limit_and_goes_on_from_there() {
    let mut planner = World::new([node("n", "5")]);
    (0..9).for_each(|index| planner.submit(job(&format!("job-{index}"), "1")));
    assert_eq!([0, 2, 2, 2, 2].map(|limit| Planner::plan(&mut planner, Time(0), limit).len()), [0, 2, 2, 1, 0]);
}
