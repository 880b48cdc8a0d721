//! When waiting jobs are expected to start.

mod outlook;

use super::*;

fn queued(name: &str, cpus: &str, limit: u64) -> Job {
    job(name, cpus).queue("q").limit(limit)
}

fn expected(world: &World, job: &str) -> Estimate {
    world.estimate(&job.into(), world.now).expect("a waiting job")
}

#[test]
fn each_queue_is_played_by_its_own_rules() {
    let cases = [
        (None, QueueingStrategy::BestEffortFifo, [120, 30, 130]),
        (None, QueueingStrategy::StrictFifo, [60, 70, 160]),
        (Some(Backfill::Easy), QueueingStrategy::StrictFifo, [60, 70, 30]),
    ];
    for (backfill, strategy, starts) in cases {
        let mut world = machine("4", TimePolicy::default());
        world.set_quota(queues(&[("q", "4")]).edit("q", |it| (it.time.backfill, it.strategy) = (backfill, strategy)));
        world.skip_to(0).run([queued("a", "3", 30), queued("b", "1", 60)]);
        world.skip_to(0).run([queued("x", "4", 10), queued("y", "3", 90), queued("z", "2", 30)]);
        let estimates = world.estimates(&["x".into(), "y".into(), "z".into(), "a".into()], at(0));
        let [x, y, z] = starts.map(|minute| Some(ExpectedStart::At(at(minute))));
        assert_eq!(estimates.iter().map(|it| it.as_ref().map(|it| it.start)).collect::<Vec<_>>(), [x, y, z, None]);
    }
}

#[test]
fn an_estimate_names_what_it_depends_on() {
    let mut world = machine("4", backfilling(Backfill::Easy));
    world.reserve(reservation("class", pods(1, "1"), &[(60, 120)]));
    world.skip_to(0).run([queued("a", "4", 30), queued("b", "4", 20), queued("c", "4", 20).never_borrows()]);
    let estimate = Estimate {
        start: ExpectedStart::At(at(120)),
        cluster: Some(hub()),
        after: vec!["a".into()],
        ahead: vec!["b".into()],
        ahead_count: 1,
        reservations: vec!["team/class".into()],
    };
    assert_eq!(expected(&world, "c"), estimate);
}

#[test]
fn there_is_no_time_behind_a_job_without_a_limit() {
    let mut world = machine("4", TimePolicy::default());
    world.run([job("endless", "3").queue("q"), queued("limited", "1", 30), queued("waiting", "2", 30)]);
    let estimate = expected(&world, "waiting");
    assert_eq!((estimate.start, estimate.after), (ExpectedStart::AfterUnlimited, vec!["endless".into()]));
}

#[test]
fn jobs_that_do_not_wait_in_line_have_estimates_too() {
    let mut world = machine("4", TimePolicy::default());
    world.reserve(reservation("class", pods(1, "1"), &[(60, 120)]));
    let resting = Job { not_before: Some(at(7)), ..queued("resting", "1", 1) };
    world.run([job("member", "1").joins("class"), job("huge", "5"), job("lost", "1").queue("nowhere"), resting]);
    let starts = ["member", "huge", "lost", "resting"].map(|job| expected(&world, job).start);
    assert_eq!(
        starts,
        [ExpectedStart::At(at(60)), ExpectedStart::Blocked, ExpectedStart::Blocked, ExpectedStart::At(at(7))]
    );
}

#[test]
fn the_back_of_a_long_queue_is_out_of_reach() {
    let mut world = machine("1", backfilling(Backfill::Easy));
    world.skip_to(0).run((0..5000).map(|index| queued(&format!("{index:04}"), "1", 1)));
    assert_eq!(expected(&world, "0100").start, ExpectedStart::At(at(100)));
    assert_eq!(expected(&world, "4999").start, ExpectedStart::TooFarBack);
}
