use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use roadstead_api::hobbyfarm::VirtualMachineClaim;
use roadstead_api::hobbyfarm::names::*;
use roadstead_labs_core::{Meta as _, machines};
use serde_json::json;

use crate::scene::{Scene, options};

async fn learners_wait_in_line(mode: &str) {
    let scene = Scene::new(&format!("line-{mode}")).await;
    let records = &scene.records;
    let (most, table) = (Arc::new(AtomicUsize::new(0)), records.machines.clone());
    let seen = most.clone();
    records.machines.observe(move |_, _| {
        seen.fetch_max(table.all().iter().filter(|it| machines::is_sound(it)).count(), Ordering::SeqCst);
    });
    scene.schedule("class", json!({"on_demand": mode == "dynamic"})).await;
    let ada = scene.start("ada", "class", "one").await;
    let hers = scene.ready(&ada).await.remove(0);
    assert_eq!(scene.claim(&ada, "it is there", |_| true).await.status.bind_mode, mode);
    assert_eq!(hers.owner::<VirtualMachineClaim>().is_some(), mode == "dynamic");

    let (bo, cy) = (scene.start("bo", "class", "two").await, scene.start("cy", "class", "one").await);
    let waiting = scene.claim(&bo, "bo is first", |it| it.status.place_in_line == 1).await;
    scene.claim(&cy, "cy is second", |it| it.status.place_in_line == 2).await;
    assert!(waiting.status.message.contains("come free") && records.machines.keyed(waiting.name()).is_empty());
    let never = scene.start("di", "class", "broken").await;
    assert!(scene.claim(&never, "it fails", |it| it.status.error).await.status.message.contains("`required_vms`"));

    scene.finish(&ada).await;
    assert!(scene.ready(&bo).await.iter().all(|it| it.name() != hers.name() && it.spec.user == "bo"));
    scene.claim(&cy, "cy is first", |it| it.status.place_in_line == 1).await;
    assert_eq!(most.load(Ordering::SeqCst), 2);
    scene.edit("class", json!({"required_vms": {"lab": {"small": 3}}})).await;
    scene.ready(&cy).await;
    scene.claim(&cy, "cy has left the line", |it| it.status.place_in_line == 0 && it.status.message.is_empty()).await;
}

#[tokio::test]
async fn learners_wait_in_line_for_a_pool() {
    learners_wait_in_line("static").await;
}

#[tokio::test]
async fn learners_wait_in_line_for_room() {
    learners_wait_in_line("dynamic").await;
}

#[tokio::test]
async fn a_lost_machine_is_replaced_and_its_neighbour_stays() {
    let scene = Scene::new("replacement").await;
    let table = &scene.records.machines;
    let replace = async |event: &str, on_demand: bool| {
        scene.schedule(event, json!({"on_demand": on_demand})).await;
        let session = scene.start(event, event, "two").await;
        let first = scene.ready(&session).await;
        table.update_status(&first[0], |it| it.status.failure = "the host died".into()).await.unwrap();
        let second = scene.ready(&session).await;
        assert!(second[0].name() != first[0].name() && second[1].uid() == first[1].uid());
        table.delete(&second[1]).await.unwrap();
        let third = scene.ready(&session).await;
        assert!(third[0].uid() == second[0].uid() && third[1].name() != second[1].name());
        scene.until("the lost are gone", || table.labelled(EVENT_LABEL, event).len() == 2).await;
        scene.records.events.delete(&scene.records.events.get(event).unwrap()).await.unwrap();
        scene.until_nothing_runs().await;
    };
    replace("pooled", false).await;
    replace("made", true).await;
}

#[tokio::test]
async fn machines_that_keep_failing_are_reported_and_a_claim_gives_up() {
    let scene = Scene::new("failing").await;
    let broken = json!({"lab": {"broken": 1}});
    scene.schedule("made", json!({"required_vms": broken, "on_demand": true})).await;
    scene.schedule("pooled", json!({"required_vms": broken})).await;
    let session = scene.start("ada", "made", "broken").await;
    let message = &scene.claim(&session, "it gives up", |it| it.status.error).await.status.message;
    assert!(message.contains("5 times") && message.contains("no such image"), "{message}");
    for event in ["made", "pooled"] {
        assert!(scene.condition(event, "Ready", "MachinesFailing").await.message.contains("no such image"));
    }
    scene
        .until("the set says why", || {
            scene.records.sets.all().iter().any(|it| it.status.message.contains("no such image"))
        })
        .await;
    scene.finish(&session).await;
    scene.condition("made", "Ready", "OnDemand").await;
}

#[tokio::test]
async fn unrestricted_events_share_their_pools_and_others_do_not() {
    let scene = Scene::new("sharing").await;
    for (event, is_restricted) in [("a", false), ("b", false), ("c", true)] {
        scene.schedule(event, json!({"restricted_bind": is_restricted, "required_vms": {"lab": {"small": 1}}})).await;
        scene.condition(event, "Ready", "Running").await;
    }
    let ada = scene.start("ada", "b", "two").await;
    assert!(scene.ready(&ada).await.iter().map(|it| it.label(EVENT_LABEL)).eq(["b", "a"]));
    scene.claim(&*scene.start("bo", "a", "one").await, "bo waits", |it| it.status.place_in_line == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_leaders_at_once_share_no_machine_and_leak_none() {
    let scene = Scene::new("race").await;
    scene.run(options()).await;
    let records = &scene.records;
    scene.schedule("pooled", json!({"required_vms": {"lab": {"big": 1, "small": 8}}})).await;
    scene.schedule("made", json!({"required_vms": {"lab": {"small": 4}}, "on_demand": true})).await;
    scene.condition("pooled", "Ready", "Running").await;
    let environment = records.environments.fresh("lab").await.unwrap().unwrap();
    let widen = records.environments.update(&environment, |it| it.spec.count_capacity.extend([("small".into(), 99)]));
    widen.await.unwrap();

    let learner = async |index: usize| {
        let (name, event) = (format!("learner-{index}"), if index.is_multiple_of(3) { "made" } else { "pooled" });
        let session = scene.start(&name, event, if index.is_multiple_of(2) { "one" } else { "two" }).await;
        let machines = scene.ready(&session).await;
        assert!(machines.iter().all(|it| it.spec.user == name && it.spec.vm_claim_id == session.spec.vm_claim[0]));
        scene.finish(&session).await;
        machines
    };
    let used = join_all((0..18).map(learner)).await.concat();
    assert_eq!(used.iter().map(|it| it.uid()).collect::<BTreeSet<_>>().len(), 27);

    let is_pool_alone = || records.machines.all().len() == 9 && records.machines.keyed("").len() == 9;
    scene.until("only the pool is left", || is_pool_alone() && records.claims.all().is_empty()).await;
    assert_eq!(records.sets.all().len(), 2);
}
