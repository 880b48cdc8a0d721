//! Where a reservation goes when its room fails, and where its plain pods go within it.

use super::*;

fn class(slots: u32) -> Reservation {
    reservation("class", pods(slots, "1"), &[(60, 120)])
}

/// The same, on any cluster that is not labelled `spot`.
fn selecting(slots: u32) -> Reservation {
    let selector = from_json(json!({"matchExpressions": [{"key": "spot", "operator": "DoesNotExist"}]}));
    let clusters = ClusterFilter { selector, ..ClusterFilter::default() };
    Reservation { room: ReservedRoom::Pods { pod_sets: vec![pods(slots, "1")], clusters }, ..class(slots) }
}

/// The hub has two CPUs, and a member that is preferred to it has four.
fn fleet() -> World {
    let mut world = World::with_options(instant(), [node("h", "2")]);
    world.join(east(), [node("e", "4")]);
    world
}

fn east() -> Cluster {
    Cluster { preference: 1, ..Cluster::new("east") }
}

fn student(name: &str, node: &str) -> Pod {
    Pod { reservation: Some("class".into()), ..pod(name, node, "1") }
}

#[test]
fn without_a_selector_the_hub_comes_first() {
    let cases = [
        ("it fits the hub", class(2), "h*2"),
        ("it does not", class(3), "e*3"),
        ("it selects clusters", selecting(2), "e*2"),
    ];
    for (name, reservation, expected) in cases {
        let mut world = fleet();
        world.run([job("borrower", "2").filter(ClusterFilter { hub_only: true, ..ClusterFilter::default() })]);
        assert_eq!(world.reserve(reservation), expected, "{name}");
    }
}

#[test]
fn only_a_selector_lets_it_leave_the_hub() {
    for (reservation, expected, is_at_risk) in [(class(2), "NoRoom", true), (selecting(2), "e*2", false)] {
        let mut world = World::with_options(instant(), [node("h", "2")]);
        assert_eq!(world.reserve(reservation.clone()), "h*2");
        world.join(east(), [node("e", "4")]);
        world.put_pod(&hub(), pod("web", "h", "1"));
        assert_eq!((world.reserve(reservation).as_str(), !world.risk_to("class").is_empty()), (expected, is_at_risk));
    }
}

#[test]
fn a_cluster_that_closes_puts_it_at_risk_until_it_has_moved() {
    type Change = fn(&mut World);
    let cases: [(Change, &str); 4] = [
        (|it| it.put_cluster(Cluster { leaving: true, ..east() }), "it takes no new work"),
        (|it| it.put_cluster(Cluster { labels: labels("spot=yes"), ..east() }), "`clusterSelector` does not match"),
        (|it| it.set_namespace_access(&east().name, NAMESPACE, Some(NamespaceAccess::Forbidden)), "may not use it"),
        (|it| it.set_namespace_access(&east().name, NAMESPACE, Some(NamespaceAccess::Missing)), "does not exist there"),
    ];
    for (change, cause) in cases {
        let mut world = fleet();
        assert_eq!(world.reserve(selecting(2)), "e*2");
        world.take_changed_reservations();
        change(&mut world);
        assert_eq!(world.take_changed_reservations(), ["class".into()], "{cause}");
        let risk = world.risk_to("class");
        assert!(risk.starts_with("Cluster `east` can no longer be used") && risk.contains(cause), "{cause}: {risk}");
        assert_eq!([world.reserve(selecting(2)), world.risk_to("class")], ["h*2", ""]);
    }
}

#[test]
fn maintenance_is_safe_on_a_cluster_that_takes_no_work() {
    let mut world = fleet();
    world.reserve(maintenance("repair", "h", &[(60, 120)]));
    world.put_cluster(Cluster { is_hub: true, leaving: true, ..Cluster::new("hub") });
    assert_eq!(world.risk_to("repair"), "");
}

#[test]
fn slots_leave_a_dead_node_although_its_pods_linger() {
    type Change = fn(&mut World);
    let cases: [(&str, Change, &str, bool); 3] = [
        ("not ready", |it| it.put_node(&hub(), Node { ready: false, ..node("a", "2") }), "spare", false),
        ("deleted", |it| it.remove_node(&hub(), "a"), "spare", false),
        ("only cordoned", |it| it.put_node(&hub(), Node { cordoned: true, ..node("a", "2") }), "a", true),
    ];
    for (name, change, expected, is_at_risk) in cases {
        for (slots, windows) in [(1, &[(0, 60)][..]), (2, &[(0, 60)]), (2, &[(0, 60), (120, 180)])] {
            let mut world = World::with_options(instant(), [node("a", "2")]);
            let class = reservation("class", pods(slots, "1"), windows);
            world.reserve(class.clone());
            world.put_pod(&hub(), student("ada", "a"));
            if let Some(released) = world.without_unused_slots(&class.key, at(0)) {
                world.book(class.clone(), released, at(0));
            }
            world.put_node(&hub(), node("spare", "2"));
            change(&mut world);
            assert_ne!(world.risk_to("class"), "");

            world.reserve(class.clone());
            let held: Vec<_> = world.held_room(&class.key).unwrap().nodes.into_iter().map(|it| it.node).collect();
            let outcome = (held, !world.risk_to("class").is_empty());
            assert_eq!(outcome, (vec![expected.to_owned()], is_at_risk), "{name}: {slots} slots in {windows:?}");
        }
    }
}

#[test]
fn plain_pods_are_seated_with_regard_to_their_neighbours() {
    const HOST: &str = "kubernetes.io/hostname";
    type Rules = fn(&mut Constraints);
    let cases: [(&str, Rules, &[&str]); 4] = [
        ("no rule", |_| {}, &["a", "a", "b", "b"]),
        ("a host port", |it| it.host_ports = vec![from_json(json!({"hostPort": 80}))], &["a", "b"]),
        ("anti-affinity", |it| it.pod_anti_affinity = vec![term("web", HOST)], &["a", "b"]),
        ("affinity", |it| it.pod_affinity = vec![term("web", HOST)], &["a", "a"]),
    ];
    for (name, rules, expected) in cases {
        let mut world = World::with_options(instant(), [node("a", "2"), node("b", "2")]);
        world.reserve(class(4));
        world.plan_at(60);
        let mut replica = constrained(1, "1", rules);
        replica.constraints.labels = labels("app=web");
        let mut seats = Vec::new();
        while let Some(node) = world.reserved_seat(NAMESPACE, "class", &replica, None) {
            let Constraints { labels, host_ports, pod_anti_affinity: anti_affinity, .. } = replica.constraints.clone();
            world
                .put_pod(&hub(), Pod { labels, host_ports, anti_affinity, ..student(&seats.len().to_string(), &node) });
            seats.push(node);
        }
        assert_eq!(seats, expected, "{name}");
    }
}

#[test]
fn a_pod_that_names_its_node_is_seated_there_or_nowhere() {
    let mut world = World::with_options(instant(), [node("a", "2"), node("b", "2")]);
    world.reserve(class(4));
    world.put_node(&hub(), node("unreserved", "2"));
    world.plan_at(60);
    let seat = |cpus, node| world.reserved_seat(NAMESPACE, "class", &pods(1, cpus), Some(node));
    assert_eq!([seat("1", "b"), seat("3", "b"), seat("1", "unreserved")], [Some("b".into()), None, None]);
}
