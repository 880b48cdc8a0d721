//! Pods that are part of no job share the room of jobs, and keep clear of reservations.

use super::*;

/// Takes room for a pod, and returns its node or why it has none.
fn seat(world: &mut World, name: &str, requests: &str) -> String {
    let found = world.node_for(&hub(), NAMESPACE, &pods(1, requests), world.now).map(str::to_owned);
    found.inspect(|node| world.put_pod(&hub(), pod(name, node, requests))).unwrap_or_else(|verdict| verdict.to_string())
}

#[test]
fn they_spread_over_the_nodes_until_those_are_full() {
    let mut world = World::new([node("a", "2"), node("b", "2")]);
    assert_eq!(["1", "2", "3", "4"].map(|name| seat(&mut world, name, "1")), ["a", "b", "a", "b"]);
    assert!(seat(&mut world, "5", "1").contains("2 short of cpu"));
}

#[test]
fn they_and_admitted_jobs_never_get_the_same_room() {
    let mut world = World::new([node("a", "4")]);
    assert_eq!(world.run([job("first", "2")]), "first");
    assert!(seat(&mut world, "large", "3").contains("short of cpu"));
    assert_eq!(seat(&mut world, "small", "1"), "a");
    assert_eq!(world.run([job("second", "2")]), "");
}

#[test]
fn they_keep_off_room_that_is_reserved_however_far_ahead() {
    let mut world = World::new([node("a", "4"), node("b", "1")]);
    assert_eq!(world.reserve(reservation("class", pods(1, "3"), &[(100_000, 100_060)])), "a*1");
    assert!(world.has_reservations_on(&hub()));
    assert_eq!(seat(&mut world, "large", "2"), ClusterVerdict::Reserved.to_string());
    assert_eq!(["1", "2"].map(|name| seat(&mut world, name, "1")), ["b", "a"]);
    assert_eq!(world.risk_to("class"), "");
}
