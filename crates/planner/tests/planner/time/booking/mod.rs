//! Confirming, refusing and moving reservations.

mod moving;

use super::*;

#[test]
fn a_reservation_must_fit_beside_the_others_at_every_instant() {
    let cases = [
        ("beside another", pods(2, "1"), &[(60, 120)][..], "n*2"),
        ("over another", pods(3, "1"), &[(90, 150)], "NoRoom until 120"),
        ("right after another", pods(4, "1"), &[(120, 180)], "n*4"),
        ("past a gap that is too short", pods(4, "1"), &[(100, 200)], "NoRoom until 240"),
        ("with only a later window in the way", pods(4, "1"), &[(10, 20), (170, 200)], "NoRoom until 120"),
        ("larger than any node", pods(1, "5"), &[(10, 20)], "NoRoom"),
        ("without a window", pods(1, "1"), &[(20, 20)], "NoWindow"),
    ];
    for (name, slots, windows, expected) in cases {
        let mut world = World::with_options(instant(), [node("n", "4")]);
        assert_eq!(world.reserve(reservation("first", pods(2, "1"), &[(60, 120), (180, 240)])), "n*2");
        assert_eq!(world.reserve(reservation("second", slots, windows)), expected, "{name}");
    }
}

#[test]
fn a_refusal_says_what_is_short_and_where() {
    let world = World::new([node("a", "4"), node("b", "4")]);
    let refusal = world.propose(&reservation("r", pods(3, "3"), &[(60, 120)]), at(0)).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "No cluster has room for the whole time: on `hub`, 2 of 3 pods fit; \
         in all, cpu is short by 1 (needs 9, has 8); nodes: 2 short of cpu"
    );
}

#[test]
fn only_what_will_not_move_is_in_the_way() {
    let cases = [
        ("a job that gives way", job("j", "4"), "n*1"),
        ("one that opted out and ends in time", job("j", "4").never_borrows().limit(60), "n*1"),
        ("one that opted out and ends late", job("j", "4").never_borrows().limit(90), "NoRoom until 90"),
        ("one that is slow to stop", job("j", "4").never_borrows().limit(60).grace(5), "NoRoom until 65"),
        ("one that is not preemptible and has no limit", Job { preemptible: false, ..job("j", "4") }, "NoRoom"),
    ];
    for (name, running, expected) in cases {
        let mut world = World::with_options(instant(), [node("n", "4")]);
        assert_eq!(world.skip_to(0).run([running]), "j");
        assert_eq!(world.reserve(reservation("r", pods(1, "1"), &[(60, 120)])), expected, "{name}");
    }
}

#[test]
fn it_prefers_nodes_that_no_job_would_have_to_leave() {
    let mut world = World::new([node("a", "4"), node("b", "4"), node("c", "4")]);
    world.run([job("j", "4")]);
    world.put_pod(&hub(), pod("foreign", "b", "1"));
    assert_eq!(world.reserve(reservation("r", pods(1, "4"), &[(60, 120)])), "c*1");
    assert_eq!(world.reserve(reservation("s", pods(1, "4"), &[(60, 120)])), "a*1");
}

#[test]
fn it_is_charged_to_nominal_quota_and_never_borrows() {
    let mut world = World::roomy(instant(), queues(&[("lab/a", "4"), ("lab/b", "100")]));
    assert_eq!(world.reserve(charged("a", reservation("r", pods(5, "1"), &[(60, 120)]))), "QuotaShort");
    assert_eq!(world.reserve(charged("a", reservation("r", pods(3, "1"), &[(60, 120)]))), "big*3");
    assert_eq!(world.reserve(charged("a", reservation("s", pods(2, "1"), &[(90, 100)]))), "QuotaShort until 120");
    assert_eq!(world.reserve(charged("c", reservation("s", pods(2, "1"), &[(90, 100)]))), "UnknownQueue");
    let used = [59, 60, 120].map(|minute| {
        world.plan_at(minute);
        world.status("a").usage[0].used
    });
    assert_eq!(used, [0, 3000, 0]);
}

#[test]
fn a_queue_limits_length_and_lead() {
    let limits = TimePolicy {
        max_reservation_length: Some(minutes(90)),
        max_reservation_lead: Some(minutes(600)),
        ..TimePolicy::default()
    };
    let mut world = machine("4", limits);
    let asking = |windows| charged("q", reservation("r", pods(1, "1"), windows));
    let too_long = world.propose(&asking(&[(0, 91)]), at(0)).unwrap_err();
    assert_eq!(too_long.to_string(), "ClusterQueue `q` allows windows of at most 1h30m; shorten the reservation");
    assert_eq!(world.reserve(asking(&[(0, 10), (601, 610)])), "TooFarAhead");
    assert_eq!(world.reserve(asking(&[(600, 690)])), "n*1");

    world.set_quota(queues(&[("q", "4")]).edit("q", |it| it.time.max_reservation_length = Some(minutes(1))));
    assert_eq!(world.reserve(asking(&[(600, 690)])), "n*1", "what is booked stays");
}

#[test]
fn a_late_write_shows_as_overbooked() {
    let mut world = World::new([node("n", "4")]);
    let [first, second] = ["first", "second"].map(|name| reservation(name, pods(3, "1"), &[(60, 120)]));
    let placement = world.propose(&first, at(0)).unwrap();
    world.book(first, placement.clone(), at(0));
    assert!(!world.is_reservation_overbooked(&"first".into(), at(0)));
    world.book(second, placement, at(0));
    assert!(world.is_reservation_overbooked(&"second".into(), at(0)));
    assert_eq!(world.take_changed_reservations(), ["first".into(), "second".into()]);
    world.cancel(&"second".into());
    assert_eq!(world.take_changed_reservations(), ["first".into(), "second".into()]);
    assert_eq!(world.risk_to("first"), "");
}

#[test]
fn what_threatens_a_reservation_is_reported() {
    type Change = fn(&mut World);
    let cases: [(Change, &str); 8] = [
        (|it| it.remove_node(&hub(), "n"), "Node `n` is gone or can no longer take the reserved pods"),
        (
            |it| it.put_node(&hub(), Node { cordoned: true, ..node("n", "4") }),
            "Node `n` is gone or can no longer take the reserved pods",
        ),
        (|it| it.put_node(&hub(), node("n", "2")), "On node `n`, cpu is short by 1 (needs 3, has 2)"),
        (|it| it.put_pod(&hub(), pod("web", "n", "2")), "On node `n`, reserved room is taken by team/web"),
        (|it| it.put_cluster(Cluster { reachable: false, ..Cluster::new("hub") }), "Cluster `hub` is unreachable"),
        (|it| it.remove_cluster(&hub()), "Cluster `hub` is unreachable"),
        (|it| it.set_quota(QuotaConfig::default()), "ClusterQueue `q` no longer exists"),
        (
            |it| it.set_quota(queues(&[("q", "2")])),
            "There is too little quota: in `q`, flavor `any`, cpu is short by 1 (needs 3, has 2), \
             and it never has more than 2",
        ),
    ];
    for (change, expected) in cases {
        let mut world = machine("4", TimePolicy::default());
        world.reserve(charged("q", reservation("r", pods(3, "1"), &[(60, 120)])));
        world.take_changed_reservations();
        world.put_pod(&hub(), pod("harmless", "n", "0"));
        world.run([job("borrower", "1")]);
        assert_eq!((world.take_changed_reservations(), world.risk_to("r").as_str()), (vec![], ""));
        change(&mut world);
        assert_eq!((world.take_changed_reservations(), world.risk_to("r").as_str()), (vec!["r".into()], expected));
    }
}

#[test]
fn proposing_again_moves_only_the_slots_that_must_move() {
    let mut world = World::new([node("a", "2"), node("b", "2")]);
    let class = reservation("r", pods(4, "1"), &[(60, 120)]);
    assert_eq!(world.reserve(class.clone()), "a*2 b*2");
    world.put_pod(&hub(), pod("web", "b", "1"));
    assert_eq!(world.reserve(class.clone()), "NoRoom");
    world.put_node(&hub(), node("c", "8"));
    assert_eq!(world.reserve(class.clone()), "a*2 b*1 c*1");
    assert_eq!(world.risk_to("r"), "");

    world.remove_cluster(&hub());
    world.join(Cluster::new("east"), [node("e", "4")]);
    assert_eq!(world.reserve(class), "e*4");
}

#[test]
fn a_booking_may_come_before_its_nodes_and_quota() {
    let class = charged("q", reservation("r", pods(4, "1"), &[(0, 120)]));
    let placement = machine("4", TimePolicy::default()).propose(&class, at(0)).unwrap();
    let placement: ReservationPlacement = from_json(json!(placement));
    let mut world = World::new([]);
    world.book(class, placement, at(0));
    world.put_node(&hub(), node("n", "4"));
    world.set_quota(queues(&[("q", "4")]));
    assert_eq!(world.run([job("j", "1")]), "");
    assert_eq!((world.why("j"), world.status("q").usage[0].used), ("RoomReserved", 4000));
    world.cancel(&"r".into());
    assert_eq!(world.plan(), "j");
}

#[test]
fn maintenance_empties_a_node_of_jobs_and_ignores_other_pods() {
    let mut world = World::with_options(instant(), [node("a", "4"), node("b", "4")]);
    world.put_pod(&hub(), pod("daemon", "a", "1"));
    world.run([job("small", "1"), job("idle", "0")]);
    assert_eq!(world.reserve(reservation("class", pods(1, "4"), &[(60, 120)])), "b*1");
    assert_eq!(world.reserve(maintenance("m", "z", &[(60, 120)])), "UnknownNode");
    assert_eq!(world.reserve(maintenance("m", "b", &[(90, 100)])), "NodeTaken until 120");
    assert_eq!(world.reserve(maintenance("m", "a", &[(30, 40)])), "");
    assert_eq!(world.reserve(reservation("other", pods(2, "3"), &[(35, 45)])), "NoRoom until 40");
    assert_eq!(world.plan_at(30), "-idle -small");
    assert_eq!(world.requeue("small"), "small");
    assert_eq!([world.placed("small"), world.risk_to("m")], ["b", ""]);
}

#[test]
fn the_calendar_shows_jobs_and_windows_within_an_interval() {
    let mut world = machine("4", TimePolicy::default());
    world.skip_to(0).run([job("short", "1").limit(10), job("long", "2")]);
    world.reserve(reservation("r", pods(3, "1"), &[(10, 20), (60, 120), (300, 360)]));
    let [calendar] = &world.calendar(window(30, 300))[..] else { panic!("one cluster") };
    assert_eq!(calendar.capacity.get("cpu"), 4000);
    assert_eq!(calendar.jobs.iter().map(|job| job.name.as_str()).collect::<Vec<_>>(), ["long"]);
    let windows: Vec<_> = calendar.reservations.iter().map(|it| (it.window, it.requests.get("cpu"))).collect();
    assert_eq!(windows, [(window(60, 120), 3000)]);
}
