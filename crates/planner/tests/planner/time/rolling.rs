//! A repeating reservation is booked only so far ahead. From time to time it is booked again with later windows.

use super::*;

/// All of the machine is reserved for the first hour of every two, as far as the hour `last`.
fn class(first: u64, last: u64) -> Reservation {
    let windows: Vec<_> = (first..=last).step_by(2).map(|hour| (hour * 60, hour * 60 + 60)).collect();
    charged("q", reservation("class", pods(4, "1"), &windows))
}

fn roll(world: &mut World, minute: u64, rolled: Reservation) -> String {
    let placement = world.booking(&rolled.key).expect("a booking").1.clone();
    world.book(rolled, placement, at(minute));
    world.plan_at(minute)
}

#[test]
fn work_inside_the_open_window_is_not_disturbed() {
    let mut world = machine("4", TimePolicy::default());
    world.reserve(class(0, 2));
    assert_eq!(world.run([job("a", "3").queue("q").joins("class"), job("outsider", "1").queue("q")]), "a");
    let before = (world.all_held_room(), world.status("q"));
    assert_eq!(roll(&mut world, 30, class(0, 4)), "");
    assert_eq!((world.all_held_room(), world.status("q")), before);
}

#[test]
fn a_window_that_is_added_is_kept_like_any_other() {
    let mut world = machine("4", TimePolicy::default());
    world.reserve(class(0, 0));
    assert_eq!(world.skip_to(60).run([job("early", "4").queue("q").grace(5)]), "early");
    assert_eq!(roll(&mut world, 70, class(2, 4)), "");
    assert_eq!(world.reserve(reservation("rival", pods(1, "1"), &[(240, 250)])), "NoRoom until 300");
    assert_eq!((world.next_wake(), world.plan_at(115).as_str()), (Some(at(115)), "-early"));
    world.finish("early");
    assert_eq!(world.run([job("member", "4").queue("q").joins("class")]), "");
    assert_eq!(world.plan_at(120), "member");
}

#[test]
fn a_window_that_is_added_on_top_of_another_is_at_risk_until_it_has_moved() {
    let mut world = World::with_options(instant(), [node("a", "4"), node("b", "4")]);
    world.set_quota(queues(&[("q", "4")]));
    assert_eq!(world.reserve(class(2, 2)), "a*4");
    assert_eq!(world.reserve(reservation("other", pods(4, "1"), &[(240, 300)])), "a*4");
    world.take_changed_reservations();
    roll(&mut world, 10, class(2, 4));
    assert!(world.take_changed_reservations().contains(&"class".into()));
    assert_ne!(world.risk_to("class"), "");
    assert_eq!(world.reserve(class(2, 4)), "b*4");
    assert_eq!([world.risk_to("class"), world.risk_to("other")], ["", ""]);
}
