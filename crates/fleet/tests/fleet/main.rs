//! The fleet on two real control planes, with only the rights that it declares.
//!
//! Control planes are costly, so the parts share them and run in turn, as the life of one member.

#![cfg(test)]

mod copies;
mod enrolment;
mod membership;
mod relay;
mod world;

#[tokio::test]
async fn the_life_of_a_member() {
    let world = world::World::start().await;
    enrolment::mistakes_are_refused_before_anything_is_made(&world).await;
    enrolment::the_account_can_do_what_it_needs_and_no_more(&world).await;
    enrolment::running_it_again_updates(&world).await;
    enrolment::the_shell_can_only_open_streams_in_its_namespace(&world).await;
    enrolment::an_administrator_can_add_kinds(&world).await;
    membership::a_broken_member_says_why_and_stalls_nothing(&world).await;
    membership::credentials_are_rotated_without_an_outage(&world).await;
    membership::a_refused_secret_is_asked_for_again(&world).await;
    membership::an_outage_is_noticed_and_so_is_its_end(&world).await;
    membership::a_follower_connects_but_does_not_write(&world).await;
    copies::configuration_follows_and_goes_with_the_last_anchor(&world).await;
    copies::what_cannot_follow_is_named(&world).await;
    membership::removal_waits_for_the_work_to_be_withdrawn(&world).await;
    membership::force_removes_a_dead_member(&world).await;
}
