//! The tests play the ledger.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::hobbyfarm::{from_value, time};
use roadstead_api::names::RESERVATION_LABEL;
use roadstead_api::reservation::Placement;
use roadstead_labs_classes::{Booking, Options};
use roadstead_labs_core::Meta as _;
use serde_json::{Value, json};

use crate::scene::{Scene, create, from_now, options, plane_without_reservations, serve_reservations, shared_plane};

fn pods(count: u32) -> Value {
    json!({"required_vms": {"pods": {"small": count}}})
}

async fn asked(scene: &Scene, event: &str, count: u32) -> Arc<Reservation> {
    let all = || scene.records.reservations.labelled(EVENT_LABEL, event);
    let found = || all().into_iter().find(|it| it.spec.pod_sets[0].count == count);
    scene.wait("the room is asked for", found).await
}

async fn decide(scene: &Scene, event: &str, count: u32, fits: bool, is_at_risk: bool) {
    let condition = |type_, holds, message| {
        let status = if holds { "True" } else { "False" };
        let time = "2027-01-01T00:00:00Z";
        from_value(
            json!({"type": type_, "status": status, "reason": "Test", "message": message, "lastTransitionTime": time}),
        )
    };
    let answer = |it: &mut Reservation| {
        let status = it.status.get_or_insert_default();
        status.observed_generation = it.metadata.generation;
        let conditions =
            [condition("Confirmed", fits, "2 cpu are short"), condition("AtRisk", is_at_risk, "a node is gone")];
        status.conditions = conditions.map(Result::unwrap).into();
        status.earliest_start = (!fits).then(|| Time("2030-01-01T08:55:00Z".parse().unwrap()));
        if fits {
            status.booked = Some(it.spec.clone());
            status.placement = Some(Placement { cluster: "hub".into(), ..Placement::default() });
        }
    };
    scene.records.reservations.update_status(&asked(scene, event, count).await, answer).await.unwrap();
}

async fn until_machines(scene: &Scene, count: usize, reservation: &str) {
    let all = || scene.records.machines.all();
    let holds = || all().len() == count && all().iter().all(|it| it.label(RESERVATION_LABEL) == reservation);
    scene.until("the machines are as booked", holds).await;
}

#[tokio::test]
async fn a_refused_event_does_not_start_and_a_refused_edit_changes_nothing() {
    let scene = Scene::new("booking").await;
    let records = &scene.records;
    let event = scene.schedule("class", json!({"required_vms": {"pods": {"small": 9}}, "queue_name": "courses"})).await;
    let reservation = asked(&scene, "class", 9).await;
    let spec = json!({
        "start": time::parse(&event.spec.start_time).unwrap() - SignedDuration::from_mins(5),
        "end": time::parse(&event.spec.end_time).unwrap(),
        "podSets": [{"count": 9, "requests": {"cpu": "500m", "memory": "512Mi"}}],
        "queueName": "courses",
        "clusterSelector": {"matchLabels": {"roadstead.dev/cluster": "hub"}},
    });
    assert_eq!(json!(reservation.spec), spec);
    decide(&scene, "class", 9, false, false).await;
    let refusal = scene.condition("class", "Booked", "Refused").await.message;
    assert!(refusal.contains("2 cpu are short") && refusal.contains("Jan  1 09:00:00 UTC 2030"), "{refusal}");
    assert!(records.sets.all().is_empty() && records.access_codes.all().is_empty());

    scene.edit("class", pods(2)).await;
    decide(&scene, "class", 2, true, false).await;
    scene.condition("class", "Booked", "Confirmed").await;
    until_machines(&scene, 2, reservation.name()).await;
    let before = scene.machine_uids();

    scene.edit("class", json!({"required_vms": {"pods": {"small": 5}}, "start_time": from_now(1800)})).await;
    decide(&scene, "class", 5, false, false).await;
    scene.condition("class", "Booked", "Refused").await;
    assert!(scene.condition("class", "Ready", "Starting").await.message.contains("0 of 2"));
    scene.edit("class", json!({"required_vms": {"pods": {"small": 2}}, "start_time": event.spec.start_time})).await;
    decide(&scene, "class", 2, true, true).await;
    assert!(scene.condition("class", "Ready", "AtRisk").await.message.contains("a node is gone"));
    assert_eq!(scene.machine_uids(), before);

    scene.edit("class", json!({"queue_name": "No Name"})).await;
    assert!(scene.condition("class", "Booked", "Invalid").await.message.contains("queueName"));
    records.events.delete(&event).await.unwrap();
    scene.until("the room is given up", || records.reservations.all().is_empty()).await;
}

#[tokio::test]
async fn machines_on_demand_are_booked_in_each_cluster_and_week() {
    let scene = Scene::new("on-demand").await;
    let east = json!({"metadata": {"name": "east"}, "spec": {"environment_specifics": {"cluster": "east", "tolerations": "gpu"}}});
    create(&scene.records.environments, east).await;
    let required = json!({"pods": {"small": 1, "big": 2}, "east": {"big": 4}});
    scene.schedule("class", json!({"required_vms": required, "on_demand": true, "repeat": {"time_zone": "UTC"}})).await;
    let reservations = || scene.records.reservations.all();
    scene.until("both are asked for", || reservations().len() == 2).await;
    assert!(reservations().iter().all(|it| it.spec.repeat.is_some()));
    decide(&scene, "class", 3, true, false).await;
    decide(&scene, "class", 4, true, false).await;
    scene.condition("class", "Booked", "Confirmed").await;
    scene.start("ada", "class", "one").await;
    until_machines(&scene, 1, asked(&scene, "class", 3).await.name()).await;
}

#[tokio::test]
async fn with_no_answer_an_event_goes_ahead_and_is_booked_when_one_comes() {
    let scene = Scene::idle("silence").await;
    scene.run(Options { booking_patience: Duration::from_millis(100), ..options() }).await;
    scene.schedule("class", pods(1)).await;
    assert_eq!(scene.condition("class", "Booked", "NoLedger").await.status, "True");
    until_machines(&scene, 1, "").await;
    decide(&scene, "class", 1, true, false).await;
    scene.condition("class", "Booked", "Confirmed").await;
    until_machines(&scene, 1, asked(&scene, "class", 1).await.name()).await;

    scene.schedule("later", json!({"required_vms": {"pods": {"small": 1}}, "start_time": from_now(1800)})).await;
    scene.condition("later", "Booked", "NoLedger").await;
    decide(&scene, "later", 1, false, false).await;
    scene.condition("later", "Ready", "Refused").await;
}

#[tokio::test]
async fn labs_run_alone_unless_booking_is_required() {
    // The shared one is held too, or it would have to be started again after this test.
    let (plane, _shared) = tokio::join!(plane_without_reservations(), shared_plane());
    let mut scenes = Vec::new();
    for (namespace, booking, reason) in [
        ("auto", Booking::Auto, "NoLedger"),
        ("off", Booking::Off, "NoLedger"),
        ("required", Booking::Required, "Refused"),
    ] {
        let scene = Scene::on(plane.clone(), namespace).await;
        scene.run(Options { booking, ..options() }).await;
        scene.schedule("class", pods(1)).await;
        scene.condition("class", "Booked", reason).await;
        until_machines(&scene, usize::from(booking != Booking::Required), "").await;
        scenes.push(scene);
    }
    let required = &scenes[2];
    serve_reservations(&required.records.hub).await;
    decide(required, "class", 1, true, false).await;
    required.condition("class", "Booked", "Confirmed").await;
}
