//! Who may use reserved room before its window, and when they must go.

use super::*;

/// All four CPUs of the only node are reserved from minute 60 to 120.
fn reserved(options: Options) -> World {
    let mut world = World::with_options(options, [node("n", "4")]);
    world.reserve(reservation("class", pods(4, "1"), &[(60, 120)]));
    world.skip_to(0);
    world
}

#[test]
fn a_job_ends_before_the_window_or_borrows_or_waits() {
    let loan = Some((at(60), "team/class"));
    let cases = [
        ("its limit ends at the start", job("j", "1").limit(60), Ok(None)),
        ("its limit ends later", job("j", "1").limit(61), Ok(loan)),
        ("its grace period ends later", job("j", "1").limit(60).grace(1), Ok(loan)),
        ("it has no limit", job("j", "1"), Ok(loan)),
        ("it opted out, and ends in time", job("j", "1").never_borrows().limit(60), Ok(None)),
        ("it opted out", job("j", "1").never_borrows(), Err("RoomReserved")),
        ("it is not preemptible", Job { preemptible: false, ..job("j", "1") }, Err("RoomReserved")),
    ];
    for (name, job, expected) in cases {
        let mut world = reserved(instant());
        let outcome = if world.run([job]) == "j" { Ok(world.loan("j")) } else { Err(world.why("j")) };
        assert_eq!(outcome, expected, "{name}");
    }
}

#[test]
fn a_borrower_is_told_its_grace_and_a_margin_ahead_and_returns_afterwards() {
    let mut world = reserved(Options { margin: minutes(1), ..Options::default() });
    assert_eq!(world.run([job("slow", "2").grace(10), job("quick", "2").grace(2)]), "quick slow");
    assert_eq!(world.next_wake(), Some(at(49)));
    assert_eq!(world.plan_at(49), "-slow");
    let eviction = world.preemption(&"slow".into()).unwrap();
    assert_eq!((eviction.reason, eviction.reservation.as_deref()), (PreemptionReason::Reservation, Some("team/class")));
    assert_eq!(world.next_wake(), Some(at(57)));
    assert_eq!(world.plan_at(57), "-quick");
    assert_eq!(world.requeue("slow quick"), "", "it would only be stopped again");
    assert_eq!(world.explanation("slow").clusters[0].verdict, ClusterVerdict::Reserved);
    assert_eq!([world.plan_at(60), world.plan_at(119), world.plan_at(120)], ["", "", "quick slow"]);
}

#[test]
fn held_room_goes_to_no_job_however_short() {
    let mut world = reserved(Options { hold_lead: minutes(5), ..instant() });
    assert_eq!(world.skip_to(54).run([job("before", "1").limit(1)]), "before");
    assert_eq!(world.all_held_room(), []);
    assert_eq!(world.skip_to(55).run([job("within", "1").limit(1)]), "");
    assert_eq!(world.why("within"), "RoomReserved");
    let held = world.held_room(&"class".into()).unwrap();
    assert_eq!((held.is_open, held.nodes[0].is_whole, held.nodes[0].is_free), (false, true, false));
    world.finish("before");
    assert!(world.held_room(&"class".into()).unwrap().nodes[0].is_free);
}

#[test]
fn only_as_many_give_way_as_must_and_borrowers_first() {
    let mut world = World::with_options(instant(), [node("n", "6")]);
    world.reserve(reservation("class", pods(3, "1"), &[(60, 120)]));
    world.run([job("firm", "2")]);
    world.run([job("large", "2").priority(5)]);
    world.run([job("small", "1"), job("late", "1")]);
    assert_eq!(["firm", "large", "late", "small"].map(|job| world.loan(job).is_some()), [false, true, false, true]);
    assert_eq!(world.plan_at(60), "-small -large");

    let mut world = reserved(instant());
    world.run([job("borrower", "4")]);
    world.cancel(&"class".into());
    assert_eq!(world.plan_at(60), "", "a loan obliges nobody");
}

#[test]
fn room_that_a_short_job_leaves_in_time_counts_as_free_for_the_window() {
    let mut world = World::with_options(instant(), [node("n", "8")]);
    world.reserve(reservation("class", pods(4, "1"), &[(60, 120)]));
    assert_eq!(world.run([job("a-short", "4").limit(30), job("b-long", "4").never_borrows()]), "a-short b-long");
}

#[test]
fn an_earlier_job_and_one_that_overruns_give_way_too() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    world.run([job("earlier", "2"), job("overrun", "2").never_borrows().limit(30)]);
    world.reserve(reservation("class", pods(4, "1"), &[(60, 120)]));
    assert_eq!([world.plan_at(59), world.plan_at(60)], ["", "-overrun -earlier"]);
}

#[test]
fn a_job_prefers_room_that_it_can_keep_and_then_the_longest_loan() {
    let mut world = World::with_options(instant(), [node("a", "4"), node("b", "4")]);
    world.join(Cluster { preference: -1, ..Cluster::new("spare") }, [node("c", "4")]);
    world.reserve(maintenance("soon", "a", &[(60, 120)]));
    world.reserve(maintenance("later", "b", &[(600, 660)]));
    world.run([job("1", "4"), job("2", "4"), job("3", "4")]);
    assert_eq!(["1", "2", "3"].map(|job| world.placed(job)), ["c", "b", "a"]);
    assert_eq!(
        ["1", "2", "3"].map(|job| world.loan(job)),
        [None, Some((at(600), "team/later")), Some((at(60), "team/soon"))]
    );
}

#[test]
fn reserved_quota_is_lent_and_taken_back_across_the_cohort() {
    let mut world = World::roomy(instant(), queues(&[("lab/a", "4"), ("lab/b", "4")]));
    world.reserve(charged("a", reservation("class", pods(4, "1"), &[(60, 120)])));
    assert_eq!(world.run([job("own", "4").queue("b")]), "own");
    assert_eq!(world.run([job("opted-out", "2").queue("b").never_borrows(), job("guest", "2").queue("b")]), "guest");
    assert_eq!((world.loan("own"), world.loan("guest")), (None, Some((at(60), "team/class"))));
    assert_eq!(world.why("opted-out"), "RoomReserved");
    assert_eq!(world.plan_at(60), "-guest");
    assert_eq!([world.requeue("guest"), world.plan_at(120)], ["", "guest opted-out"]);
}

#[test]
fn quota_that_a_queue_keeps_to_itself_costs_its_cohort_nothing() {
    let config = queues(&[("lab/a", "4"), ("lab/b", "4")])
        .edit("a", |queue| queue.resource_groups[0].flavors[0].lending_limit = resources("1"));
    let mut world = World::roomy(instant(), config);
    world.reserve(charged("a", reservation("class", pods(3, "1"), &[(60, 120)])));
    assert_eq!(world.run([job("j", "5").queue("b").never_borrows()]), "j");
}

#[test]
fn nobody_is_preempted_for_room_that_is_reserved() {
    let mut world = World::with_options(Options { preemption: true, ..instant() }, [node("n", "4")]);
    world.reserve(reservation("class", pods(2, "1"), &[(0, 120)]));
    assert_eq!(world.run([job("low", "2"), job("member", "2").joins("class")]), "low member");
    assert_eq!(world.run([job("large", "4").priority(9)]), "");
    assert_eq!(world.run([job("small", "2").priority(9)]), "-low");
}

#[test]
fn no_job_counts_on_a_borrower_that_can_no_longer_be_told_in_time() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    world.reserve(reservation("class", pods(2, "1"), &[(60, 120)]));
    world.run([job("firm", "2")]);
    world.run([job("slow", "2").grace(10)]);
    assert_eq!([world.finish("firm"), world.plan_at(50)], ["", ""]);
    assert_eq!(world.skip_to(55).run([job("new", "2").never_borrows()]), "");
}
