//! What a job is told when it has no start in sight, or will have to give way.

use super::*;

const DAY: u64 = 24 * 60;

/// Three of the four CPUs, for three hours of each of a hundred days.
fn daily_class() -> Reservation {
    let windows: Vec<_> = (0..100).map(|day| (day * DAY + 60, day * DAY + 240)).collect();
    reservation("class", pods(3, "1"), &windows)
}

fn outlook(world: &World, job: &str) -> (ExpectedStart, Vec<String>) {
    let Estimate { start, after, ahead, reservations, .. } = world.estimate(&job.into(), world.now).expect("waiting");
    (start, after.iter().chain(&ahead).map(JobKey::to_string).chain(reservations).collect())
}

#[test]
fn a_job_that_only_foreign_pods_hold_up_is_told_so() {
    for backfill in [None, Some(Backfill::Easy)] {
        let mut world = machine("4", TimePolicy { backfill, ..TimePolicy::default() });
        world.reserve(reservation("class", pods(1, "1"), &[(60, 120), (90 * DAY, 91 * DAY)]));
        world.put_pod(&hub(), pod("web", "n", "3"));
        assert_eq!(world.run([job("small", "1").queue("q"), job("wide", "2").queue("q")]), "small");
        assert_eq!(outlook(&world, "wide"), (ExpectedStart::AfterUnqueued, vec![]));
    }
}

#[test]
fn in_a_strict_queue_so_are_the_jobs_behind_it() {
    let mut world = machine("4", TimePolicy::default());
    world.set_quota(queues(&[("q", "4")]).edit("q", |it| it.strategy = QueueingStrategy::StrictFifo));
    world.put_pod(&hub(), pod("web", "n", "3"));
    assert_eq!(world.run([job("first", "2").queue("q"), job("second", "1").queue("q")]), "");
    assert_eq!(outlook(&world, "second"), (ExpectedStart::AfterUnqueued, vec!["first".into()]));
}

#[test]
fn a_job_that_is_too_long_for_any_gap_is_told_so() {
    let class = || vec!["team/class".to_owned()];
    let cases = [
        ("it fits a gap", 21 * 60, None, (ExpectedStart::At(at(240)), class())),
        ("it fits none", 22 * 60, None, (ExpectedStart::AfterGap, class())),
        ("a bystander has no limit", 22 * 60, Some(job("other", "1")), (ExpectedStart::AfterGap, class())),
    ];
    for (name, limit, running, expected) in cases {
        let mut world = machine("4", TimePolicy::default());
        world.reserve(daily_class());
        world.run(running);
        assert_eq!(world.run([job("long", "2").never_borrows().limit(limit)]), "");
        assert_eq!(outlook(&world, "long"), expected, "{name}");
    }
}

#[test]
fn a_job_that_finds_the_last_window_full_is_told_so() {
    let mut world = machine("4", TimePolicy::default());
    world.reserve(reservation("class", pods(1, "1"), &[(0, 60)]));
    world.put_pod(&hub(), Pod { reservation: Some("class".into()), ..pod("notebook", "n", "1") });
    assert_eq!(world.run([job("late", "1").joins("class")]), "");
    assert_eq!(outlook(&world, "late"), (ExpectedStart::AfterSlots, vec!["team/class".into()]));
}

/// As `job until minute`.
fn borrowers(world: &World) -> String {
    let loans = world.loans(world.now).into_iter().map(|(job, loan)| format!("{job} until {}", loan.until.0 / 60_000));
    loans.collect::<Vec<_>>().join(", ")
}

#[test]
fn the_jobs_that_a_later_booking_will_stop_are_known_ahead() {
    let cases = [
        ("there is room beside", 2, "", ""),
        ("one that ends in time makes room", 4, "", ""),
        ("the younger must go", 6, "young until 60", "-young"),
        ("both must go", 8, "old until 60, young until 60", "-young -old"),
    ];
    for (name, slots, expected, stopped) in cases {
        let mut world = World::with_options(instant(), [node("n", "8")]);
        world.run([job("old", "2")]);
        world.run([job("young", "2"), job("short", "2").limit(30)]);
        world.reserve(reservation("class", pods(slots, "1"), &[(60, 120)]));
        assert_eq!(borrowers(&world), expected, "{name}");
        world.finish("short");
        assert_eq!(world.plan_at(60), stopped, "{name}");
    }
}

#[test]
fn so_are_those_on_its_quota() {
    let mut world = World::roomy(instant(), queues(&[("q", "4"), ("other", "4")]));
    world.run([job("own", "4").queue("q"), job("bystander", "4").queue("other")]);
    world.reserve(charged("q", reservation("class", pods(1, "1"), &[(60, 120)])));
    assert_eq!(borrowers(&world), "own until 60");
}

#[test]
fn a_loan_follows_the_bookings() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    world.reserve(reservation("later", pods(4, "1"), &[(600, 660)]));
    world.run([job("j", "1")]);
    assert_eq!(borrowers(&world), "j until 600");
    world.reserve(reservation("sooner", pods(4, "1"), &[(60, 120)]));
    assert_eq!(borrowers(&world), "j until 60");
    world.reserve(reservation("sooner", pods(1, "1"), &[(60, 120)]));
    world.cancel(&"later".into());
    assert_eq!(borrowers(&world), "");
}

#[test]
fn a_job_inside_its_window_borrows_nothing_until_that_closes() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    world.reserve(reservation("class", pods(4, "1"), &[(0, 60), (120, 180)]));
    assert_eq!([world.run([job("member", "1").joins("class")]), borrowers(&world)], ["member", ""]);
    world.plan_at(60);
    assert_eq!(borrowers(&world), "member until 120");
}
