//! Jobs and plain pods that run in a reservation.

use super::*;

/// Four of `n`'s eight CPUs, and all of the queue's quota, are reserved from minute 60 to 120.
fn class() -> World {
    let mut world = World::with_options(instant(), [node("n", "8"), node("other", "16")]);
    world.set_quota(queues(&[("q", "4")]).edit("q", |queue| queue.strategy = QueueingStrategy::StrictFifo));
    assert_eq!(world.reserve(charged("q", reservation("class", pods(4, "1"), &[(60, 120)]))), "n*4");
    world
}

fn member(name: &str, requests: &str) -> Job {
    job(name, requests).queue("q").joins("class")
}

fn filled(world: &World) -> (u32, u32) {
    let slots = &world.held_room(&"class".into()).expect("held").nodes[0].slots[0];
    (slots.filled, slots.count)
}

#[test]
fn a_job_that_cannot_join_yet_says_why() {
    let cases = [
        (0, member("j", "1"), "WaitingForWindow"),
        (0, member("j", "1").joins("seminar"), "UnknownReservation"),
        (0, Job { namespace: "others".into(), ..job("j", "1").joins("class") }, "UnknownReservation"),
        (0, job("j", "5").joins("class"), "ReservationTooSmall"),
        (60, job("j", "1 memory=1Gi").joins("class"), "ReservationTooSmall"),
        (120, member("j", "1"), "ReservationOver"),
    ];
    for (minute, job, expected) in cases {
        let mut world = class();
        assert_eq!((world.skip_to(minute).run([job]).as_str(), world.why("j")), ("", expected));
        assert_eq!(world.explanation("j").reason.map(|reason| reason.code()), Some(expected));
    }
}

#[test]
fn joined_jobs_share_the_slots_and_are_not_charged_twice() {
    let mut world = class();
    assert_eq!(world.run([member("a", "3"), member("b", "500m"), member("c", "1")]), "");
    assert_eq!(world.plan_at(60), "a b");
    assert_eq!([world.placed("a"), world.placed("c")], ["n", "ReservationFull"]);
    assert_eq!((world.status("q").usage[0].used, filled(&world)), (4000, (4, 4)));
    assert_eq!(world.finish("b"), "c");
    world.finish("a");
    world.plan_at(120);
    assert_eq!(world.status("q").usage[0].used, 1000, "it is an ordinary job now");
}

#[test]
fn a_joined_job_neither_holds_up_a_strict_queue_nor_waits_in_it() {
    let mut world = class();
    assert_eq!(world.run([member("a", "1"), job("b", "1").queue("q").limit(5)]), "b");
    world.finish("b");
    let stuck = job("stuck", "4").queue("q").priority(1);
    assert_eq!(world.skip_to(60).run([stuck]), "a");
}

#[test]
fn after_its_window_a_joined_job_gives_way_like_a_borrower() {
    let mut world = class();
    world.reserve(charged("q", reservation("next", pods(4, "1"), &[(180, 240)])));
    world.skip_to(60).run([member("a", "4").never_borrows()]);
    assert_eq!([world.plan_at(120), world.plan_at(179), world.plan_at(180)], ["", "", "-a"]);
}

#[test]
fn a_joined_job_stops_with_the_window_if_its_own_queue_is_full() {
    let mut world = World::roomy(instant(), queues(&[("q", "4"), ("full", "4")]));
    world.reserve(charged("q", reservation("class", pods(4, "1"), &[(0, 60)])));
    assert_eq!(world.run([job("a", "4").queue("full"), member("b", "4").queue("full")]), "a b");
    assert_eq!(world.plan_at(60), "-b");
    assert_eq!(world.preemption(&"b".into()).unwrap().reason, PreemptionReason::WindowOver);
}

#[test]
fn no_more_jobs_stop_with_a_window_than_their_queue_lacks_quota_for() {
    let mut world = World::roomy(instant(), queues(&[("q", "4"), ("half", "2")]));
    world.reserve(charged("q", reservation("class", pods(4, "1"), &[(0, 60)])));
    let admitted = ["older", "newer"].map(|name| world.run([member(name, "2").queue("half")]));
    assert_eq!(admitted, ["older", "newer"]);
    assert_eq!(world.plan_at(60), "-newer");
}

#[test]
fn a_joined_job_does_not_stop_for_quota_that_a_borrower_is_giving_back() {
    let mut world = World::roomy(instant(), queues(&[("q", "6")]));
    world.reserve(charged("q", reservation("class", pods(2, "1"), &[(0, 60)])));
    world.reserve(charged("q", reservation("next", pods(4, "1"), &[(60, 120)])));
    assert_eq!(world.run([member("joined", "2").priority(1), job("borrower", "4").queue("q")]), "joined borrower");
    assert_eq!(world.plan_at(60), "-borrower");
}

#[test]
fn a_joined_job_that_the_next_window_needs_gone_is_told_so() {
    let mut world = machine("4", TimePolicy::default());
    world.reserve(charged("q", reservation("class", pods(4, "1"), &[(0, 60), (60, 120)])));
    assert_eq!(world.run([member("a", "2")]), "a");
    assert_eq!(world.plan_at(60), "-a");
    assert_eq!(world.preemption(&"a".into()).unwrap().reason, PreemptionReason::Reservation);
}

#[test]
fn plain_pods_fill_slots() {
    let mut world = class();
    let seat = |world: &World, cpus| world.reserved_seat(NAMESPACE, "class", &pods(1, cpus), None);
    assert_eq!(seat(&world, "1"), None);
    world.plan_at(60);
    assert_eq!([seat(&world, "4"), seat(&world, "4001m")], [Some("n".into()), None]);
    world.take_changed_reservations();
    world.put_pod(&hub(), Pod { reservation: Some("class".into()), ..pod("notebook", "n", "1500m") });
    assert_eq!((seat(&world, "2500m"), seat(&world, "2501m"), filled(&world)), (Some("n".into()), None, (2, 4)));
    assert_eq!(world.take_changed_reservations(), ["class".into()]);
    assert_eq!(world.held_room(&"class".into()).unwrap().nodes[0].unused, resources("2500m"));
    assert_eq!(world.run([job("a", "16"), job("b", "4"), job("c", "1")]), "a b", "the pod is not counted twice");
}

#[test]
fn the_hold_awaits_the_pods_of_a_joined_job() {
    let mut world = class();
    let awaits = |world: &World| world.held_room(&"class".into()).expect("held").nodes[0].awaits_pods;
    world.skip_to(60).run([member("a", "1")]);
    assert!(awaits(&world));
    world.put_pod(&hub(), pod_of("a", "a-0", "n", "1"));
    assert_eq!((awaits(&world), filled(&world)), (false, (1, 4)));
}

#[test]
fn unused_slots_are_released_for_one_window() {
    let mut world = machine("4", TimePolicy::default());
    let class = charged("q", reservation("class", pods(4, "1"), &[(0, 60), (120, 180)]));
    world.reserve(class.clone());
    assert_eq!(world.run([member("a", "1"), job("other", "3").queue("q").limit(30)]), "a");

    let released = world.without_unused_slots(&class.key, at(10)).unwrap();
    world.book(class.clone(), released.clone(), at(10));
    assert_eq!((world.plan_at(10).as_str(), filled(&world)), ("other", (1, 1)));
    assert_eq!(world.without_unused_slots(&class.key, at(10)), None);
    assert_eq!(world.propose(&class, at(10)), Ok(released));
    world.finish("a other");
    world.plan_at(120);
    assert_eq!(filled(&world), (0, 4));
}

#[test]
fn slots_in_use_do_not_move() {
    let mut world = class();
    let class = world.booking(&"class".into()).unwrap().0.clone();
    world.skip_to(60).run([member("a", "2")]);
    world.put_pod(&hub(), pod("web", "n", "6"));
    assert_eq!(world.reserve(class), "n*2 other*2");
    assert_eq!((world.risk_to("class").as_str(), world.status("q").usage[0].used), ("", 4000));
}

#[test]
fn a_joined_job_is_gone_in_time_for_a_window_that_follows_at_once() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    world.reserve(reservation("class", pods(4, "1"), &[(0, 60), (60, 120)]));
    assert_eq!(world.run([job("early", "2").joins("class").grace(5)]), "early");
    assert_eq!(world.next_wake(), Some(at(55)));
    assert_eq!(world.skip_to(55).run([job("late", "2").joins("class").grace(5)]), "-early");
    assert_eq!((world.why("late"), world.plan_at(60).as_str()), ("WaitingForWindow", "late"));
}

#[test]
fn an_edit_cannot_take_the_time_of_the_next_reservation() {
    for releases in [false, true] {
        let mut world = World::with_options(instant(), [node("n", "4")]);
        let class = reservation("class", pods(4, "1"), &[(0, 60)]);
        world.reserve(class.clone());
        world.reserve(reservation("next", pods(4, "1"), &[(60, 120)]));
        if releases {
            let released = world.without_unused_slots(&class.key, at(1)).unwrap();
            world.book(class, released, at(1));
        } else {
            assert_eq!(world.run([job("a", "4").joins("class")]), "a");
        }
        world.plan_at(5);
        for start in [0, 1] {
            let answer = world.reserve(reservation("class", pods(4, "1"), &[(start, 120)]));
            assert!(answer.starts_with("NoRoom"), "{answer}, with releases: {releases}");
        }
    }
}

#[test]
fn a_plain_pod_is_inside_a_reservation_only_for_its_share_and_its_window() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    world.reserve(reservation("class", pods(1, "1"), &[(0, 60)]));
    world.reserve(reservation("next", pods(4, "1"), &[(60, 120)]));
    world.plan_at(1);
    world.put_pod(&hub(), Pod { reservation: Some("class".into()), ..pod("notebook", "n", "3") });
    world.plan_at(2);
    assert!(world.risk_to("next").contains("notebook"), "{}", world.risk_to("next"));
    assert!(world.reserve(reservation("beside", pods(2, "1"), &[(10, 20)])).starts_with("NoRoom"));
}

#[test]
fn work_of_another_namespace_is_not_named() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    world.reserve(reservation("class", pods(4, "1"), &[(60, 120)]));
    world.put_pod(&hub(), Pod { namespace: "private".into(), ..pod("secret", "n", "1") });
    assert_eq!(world.risk_to("class"), "On node `n`, reserved room is taken by work of another namespace");
}

#[test]
fn a_namespace_cannot_reserve_past_its_resource_quota() {
    let mut world = World::with_options(instant(), [node("n", "4")]);
    let hard = Resources::parse([("pods", "2")]).unwrap();
    let quota = ResourceQuota { namespace: NAMESPACE.into(), name: "small".into(), used: hard.clone(), hard };
    world.put_resource_quota(&hub(), quota);
    assert_eq!(world.reserve(reservation("class", pods(3, "1"), &[(60, 120)])), "NoRoom");
    assert_eq!(world.reserve(reservation("class", pods(2, "1"), &[(60, 120)])), "n*2");
}

#[test]
fn work_in_a_window_counts_against_no_cap_and_is_not_unqueued() {
    let mut world = class();
    let config = world.quota().clone().edit("q", |queue| queue.users.cap = UserCap(resources("1")));
    world.set_quota(config);
    assert_eq!(world.skip_to(60).run([member("a", "2"), member("b", "1")]), "a b");
    assert_eq!(world.users_of("q", world.now), []);
    world.put_pod(&hub(), Pod { reservation: Some("class".into()), ..pod("plain", "n", "a.io/gpu=1") });
    assert_eq!(world.unqueued_use(), []);
}
