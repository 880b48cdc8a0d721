//! Reservations are confirmed, refused, moved and put at risk, on simulated nodes.

use std::env;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use roadstead_api::names::{
    MAX_RESERVATION_LEAD_ANNOTATION, MAX_RESERVATION_LENGTH_ANNOTATION, NODE_ANNOTATION, PLACEHOLDER_LABEL,
    RESERVED_TAINT,
};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scene, Testbed, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use crate::estimates;

pub const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

#[tokio::test(flavor = "multi_thread")]
async fn on_a_hub() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    let controller = testbed.run(&[]).await?;
    testbed.play(estimates::first()).await?;
    testbed.play(estimates::scenarios()).await?;
    testbed
        .play(scenarios![
            a_refusal_says_what_is_short_and_when_it_would_fit,
            an_edit_that_does_not_fit_changes_nothing,
            of_those_that_race_only_as_many_win_as_fit,
            a_repeating_window_is_booked_in_every_week_and_comes_round,
            a_lost_node_moves_it_or_puts_it_at_risk,
            a_foreign_pod_moves_it_or_puts_it_at_risk,
            a_queue_limits_how_long_and_how_far_ahead,
            bad_specs_are_refused_with_the_cause,
        ])
        .await?;
    // The scenarios that were picked may have booked nothing.
    if env::var_os("SCENARIO").is_some() {
        return Ok(());
    }
    assert!(controller.metric("roadstead_reservations", &[("phase", "Confirmed")]).await? >= 1.0);
    assert!(controller.metric("roadstead_reservation_events_total", &[("reason", "Confirmed")]).await? >= 1.0);
    Ok(())
}

/// So many seconds after the start of the present one.
pub fn in_seconds(seconds: i64) -> Timestamp {
    after(Timestamp::UNIX_EPOCH, Timestamp::now().as_second() + seconds)
}

pub fn after(time: Timestamp, seconds: i64) -> Timestamp {
    time + SignedDuration::from_secs(seconds)
}

/// A Reservation that says only when.
pub fn window(name: &str, start: Timestamp, seconds: i64) -> Object {
    let times = json!({"start": start, "end": after(start, seconds)});
    manifest::object("roadstead.dev/v1alpha1", "Reservation", name).spec(times)
}

/// A Reservation of so many pods of so many CPUs, on the scene's nodes and in its queue.
pub fn reservation(scene: &Scene, window: Object, count: u32, cpu: &str) -> Object {
    window.spec(json!({"queueName": "main", "podSets": pod_sets(scene, count, cpu)}))
}

fn pod_sets(scene: &Scene, count: u32, cpu: &str) -> Value {
    json!([{"count": count, "requests": {"cpu": cpu}, "nodeSelector": scene.pod("any")["spec"]["nodeSelector"]}])
}

/// Waits until the spec, as it now reads, is confirmed or refused.
pub async fn decided(scene: &Scene, reservation: &Object) -> Result<Object> {
    let is_decided = |it: &Object| it["status"]["observedGeneration"] == it["metadata"]["generation"];
    scene.hub().until(reservation, "is decided", is_decided).await
}

/// Creates a Reservation that must be confirmed.
pub async fn book(scene: &Scene, manifest: Object) -> Result<Object> {
    let booked = decided(scene, &scene.submit(manifest).await?).await?;
    ensure!(booked.is("Confirmed"), "{booked} is refused: {}", booked.summary());
    Ok(booked)
}

/// Creates a Reservation that must be refused for this reason.
pub async fn refused(scene: &Scene, manifest: Object, reason: &str) -> Result<Object> {
    let found = decided(scene, &scene.submit(manifest).await?).await?;
    let is_refused = found.phase() == "Refused" && found["status"]["placement"].is_null();
    ensure!(is_refused && found.has_condition("Confirmed", reason), "{found} has {}", found.summary());
    Ok(found)
}

/// Brings the end of an open window forward to a moment from now. An edit that is decided only after that moment is
/// refused, and is then made again.
pub async fn end_soon(scene: &Scene, reservation: &Object) -> Result<()> {
    eventually(&format!("{reservation} has an early end"), async || {
        scene.hub().patch(reservation, json!({"spec": {"end": in_seconds(3)}})).await?;
        let edited = decided(scene, reservation).await?;
        ensure!(!edited.has_condition("Confirmed", "NoWindow"), "it has {}", edited.summary());
        Ok(())
    })
    .await
}

/// Like [`Scene::queue`], for a ClusterQueue that has these annotations from the start.
pub async fn annotated_queue(scene: &Scene, cpus: u32, annotations: Value) -> Result<Object> {
    let metadata = json!({"metadata": {"annotations": annotations}});
    let queue = scene.hub().create(manifest::cluster_queue(&scene.name("main"), cpus).with(metadata)).await?;
    let local = scene.submit(manifest::local_queue("main", queue.name())).await?;
    scene.hub().until(&local, "is active", |local| local.is("Active")).await?;
    Ok(queue)
}

/// The nodes of a reservation's first pod set.
pub fn nodes_of(reservation: &Object) -> Vec<String> {
    let nodes = reservation["status"]["placement"]["podSets"][0]["nodes"].as_object();
    nodes.into_iter().flat_map(|nodes| nodes.keys().cloned()).collect()
}

/// Waits until a node has the taint or not, and exactly so many placeholders, all of them bound.
pub async fn marked(cluster: &Cluster, node: &str, is_tainted: bool, placeholders: usize) -> Result<()> {
    eventually(&format!("`{node}` is tainted: {is_tainted}, and has {placeholders} placeholders"), async || {
        let found = cluster.get(&manifest::object("v1", "Node", node)).await?;
        let has_taint = found.items("/spec/taints").iter().any(|taint| taint["key"] == RESERVED_TAINT);
        let mut pods = cluster.list(&Resource::PODS, NAMESPACE, PLACEHOLDER_LABEL).await?;
        pods.retain(|pod| pod["metadata"]["annotations"][NODE_ANNOTATION] == node);
        let bound = pods.iter().filter(|pod| pod.node() == node).count();
        let is_so = (has_taint, pods.len(), bound) == (is_tainted, placeholders, placeholders);
        ensure!(is_so, "tainted: {has_taint}, and {bound} of {} placeholders are bound", pods.len());
        Ok(())
    })
    .await
}

/// Waits until an object has had an Event with this reason.
pub async fn announced(scene: &Scene, object: &Object, reason: &str) -> Result<()> {
    eventually(&format!("{object} has the Event {reason}"), async || {
        let events = scene.hub().list(&Resource::EVENTS, &scene.namespace, "").await?;
        let own = events.iter().filter(|event| event.text("/involvedObject/uid") == object.uid());
        let reasons: Vec<_> = own.map(|event| event.text("/reason")).collect();
        ensure!(reasons.contains(&reason), "it has {reasons:?}");
        Ok(())
    })
    .await
}

async fn a_refusal_says_what_is_short_and_when_it_would_fit(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    let queue = scene.queue(10).await?;
    let start = in_seconds(DAY);
    let first = book(scene, reservation(scene, window("first", start, HOUR), 2, "3")).await?;
    assert_eq!((first.phase(), first.text("/status/nextStart")), ("Confirmed", start.to_string().as_str()));
    assert_eq!((nodes_of(&first).len(), first.text("/status/placement/clusterQueue")), (2, queue.name()));

    // Two CPUs are left, but on different nodes.
    let overlapping = |name| window(name, after(start, HOUR / 2), HOUR);
    let second = refused(scene, reservation(scene, overlapping("second"), 1, "2"), "NoRoom").await?;
    assert_eq!(second.text("/status/earliestStart"), after(start, HOUR).to_string());
    assert!(second.says("cpu") && second.says("It would fit if it started at"), "{}", second.summary());
    announced(scene, &second, "Refused").await?;
    refused(scene, reservation(scene, overlapping("beyond-quota"), 5, "1"), "QuotaShort").await?;
    book(scene, reservation(scene, overlapping("beside"), 2, "1")).await?;

    let later = json!({"spec": {"start": after(start, HOUR), "end": after(start, 2 * HOUR)}});
    let second = decided(scene, &scene.hub().patch(&second, later).await?).await?;
    assert_eq!((second.phase(), second.text("/status/earliestStart")), ("Confirmed", ""));

    scene.hub().delete(&first).await?;
    book(scene, reservation(scene, window("in-its-place", start, HOUR), 2, "3")).await.map(drop)
}

async fn an_edit_that_does_not_fit_changes_nothing(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(8).await?;
    let start = in_seconds(DAY);
    let class = book(scene, reservation(scene, window("class", start, HOUR), 3, "1")).await?;
    let resize = async |count| {
        decided(scene, &scene.hub().patch(&class, json!({"spec": {"podSets": pod_sets(scene, count, "1")}})).await?)
            .await
    };

    let too_large = resize(5).await?;
    assert!(too_large.phase() == "Confirmed" && too_large.says("keeps what it had"), "{}", too_large.summary());
    assert_eq!(too_large["status"]["placement"], class["status"]["placement"]);
    refused(scene, reservation(scene, window("rival", start, HOUR), 2, "1"), "NoRoom").await?;

    assert!(resize(2).await?.is("Confirmed"));
    book(scene, reservation(scene, window("neighbour", start, HOUR), 2, "1")).await.map(drop)
}

async fn of_those_that_race_only_as_many_win_as_fit(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 3, "4").await?;
    scene.queue(100).await?;
    let start = in_seconds(DAY);
    let race = async |number| {
        let racer = reservation(scene, window(&format!("racer-{number}"), start, HOUR), 1, "3");
        decided(scene, &scene.submit(racer).await?).await
    };
    let mut won: Vec<_> = try_join_all((0..12).map(race)).await?.iter().flat_map(nodes_of).collect();
    won.sort();
    assert!(won.len() == 3 && won.windows(2).all(|pair| pair[0] != pair[1]), "{won:?}");
    Ok(())
}

async fn a_repeating_window_is_booked_in_every_week_and_comes_round(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(8).await?;
    let start = in_seconds(-HOUR);
    let week = |number: i64| after(start, number * 7 * DAY);
    let repeat =
        json!({"repeat": {"every": "Week", "timeZone": "UTC", "except": [week(2).strftime("%F").to_string()]}});
    let class = book(scene, reservation(scene, window("class", start, HOUR + 12), 1, "4").spec(repeat)).await?;

    refused(scene, reservation(scene, window("clash", week(50), 60), 1, "1"), "NoRoom").await?;
    book(scene, reservation(scene, window("holiday", week(2), HOUR), 1, "4")).await?;
    let next = |it: &Object| it.phase() == "Confirmed" && it.text("/status/nextStart") == week(1).to_string();
    scene.hub().until(&class, "waits for next week", next).await?;
    marked(scene.hub(), &nodes_of(&class)[0], false, 0).await
}

async fn a_lost_node_moves_it_or_puts_it_at_risk(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    scene.queue(8).await?;
    let class = book(scene, reservation(scene, window("class", in_seconds(DAY), HOUR), 1, "3")).await?;
    let node = |reservation: &Object| manifest::object("v1", "Node", &nodes_of(reservation)[0]);

    scene.hub().delete(&node(&class)).await?;
    let moved = scene.hub().until(&class, "has moved", |it| nodes_of(it) != nodes_of(&class)).await?;
    assert!(!moved.is("AtRisk"));
    announced(scene, &class, "Moved").await?;

    scene.hub().patch(&node(&moved), json!({"spec": {"unschedulable": true}})).await?;
    let at_risk = scene.hub().until(&class, "is at risk", |it| it.is("AtRisk")).await?;
    assert!(at_risk.has_condition("AtRisk", "NodeLost") && at_risk.says(node(&moved).name()));

    let added = scene.nodes(scene.hub(), 1, "4").await?;
    scene.hub().until(&class, "is safe", |it| !it.is("AtRisk") && nodes_of(it) == [added[0].name()]).await.map(drop)
}

async fn a_foreign_pod_moves_it_or_puts_it_at_risk(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    scene.queue(8).await?;
    let class = book(scene, reservation(scene, window("class", in_seconds(HOUR), HOUR), 1, "3")).await?;
    let intruder = |name, on: &Object| scene.pod(name).cpu("2").pod_spec(json!({"nodeName": nodes_of(on)[0]}));

    scene.submit(intruder("first", &class)).await?;
    let moved = scene.hub().until(&class, "has moved", |it| nodes_of(it) != nodes_of(&class)).await?;
    let second = scene.submit(intruder("second", &moved)).await?;
    scene.hub().until(&class, "names the pod", |it| it.is("AtRisk") && it.says("/second")).await?;
    refused(scene, reservation(scene, window("late", in_seconds(DAY), HOUR), 1, "3"), "NoRoom").await?;

    scene.hub().delete(&second).await?;
    scene.hub().until(&class, "is safe", |it| !it.is("AtRisk")).await.map(drop)
}

async fn a_queue_limits_how_long_and_how_far_ahead(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let limits = json!({MAX_RESERVATION_LENGTH_ANNOTATION: "2h", MAX_RESERVATION_LEAD_ANNOTATION: "48h"});
    let queue = annotated_queue(scene, 8, limits).await?;
    let small = |name, start, length| reservation(scene, window(name, in_seconds(start), length), 1, "1");

    book(scene, small("within", DAY, 2 * HOUR)).await?;
    tokio::try_join!(
        refused(scene, small("long", DAY, 3 * HOUR), "TooLong"),
        refused(scene, small("far", 3 * DAY, HOUR), "TooFarAhead"),
        refused(scene, small("unqueued", DAY, HOUR).spec(json!({"queueName": null})), "NoQueue"),
    )?;

    scene.hub().patch(&queue, json!({"metadata": {"annotations": {MAX_RESERVATION_LEAD_ANNOTATION: "2d"}}})).await?;
    let names_it = |queue: &Object| !queue.is("Active") && queue.says(MAX_RESERVATION_LEAD_ANNOTATION);
    scene.hub().until(&queue, "names its bad annotation", names_it).await.map(drop)
}

async fn bad_specs_are_refused_with_the_cause(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(8).await?;
    let plain = |name| reservation(scene, window(name, in_seconds(DAY), HOUR), 1, "1").in_namespace(&scene.namespace);
    for (spec, words) in [
        (json!({"end": in_seconds(0)}), "end must be after start"),
        (json!({"start": "Tuesday"}), "spec.start"),
        (json!({"podSets": null}), "either podSets or maintenance"),
        (json!({"podSets": pod_sets(scene, 0, "1")}), "count"),
        (json!({"releaseUnusedAfter": "soon"}), "releaseUnusedAfter"),
        (json!({"repeat": {"every": "Day"}}), "timeZone"),
    ] {
        let refusal = scene.hub().refusal(plain("bad").spec(spec)).await?;
        assert!(refusal.contains(words), "{refusal}");
    }

    let daily = |zone: &str| json!({"every": "Day", "timeZone": zone});
    let cases = [
        ("zone", json!({"repeat": daily("Mars/Olympus")}), "Invalid", "Mars/Olympus"),
        ("overlap", json!({"end": in_seconds(3 * DAY), "repeat": daily("UTC")}), "Invalid", "overlap"),
        ("negative", json!({"podSets": pod_sets(scene, 1, "-1")}), "Invalid", "spec.podSets[0].requests"),
        ("doomsday", json!({"end": "9999-12-31T23:59:59Z"}), "Invalid", "cannot be read"),
        ("past", json!({"start": in_seconds(-DAY), "end": in_seconds(-HOUR)}), "NoWindow", "future"),
        ("far", json!({"end": in_seconds(400 * DAY)}), "TooFarAhead", "366 days"),
    ];
    try_join_all(cases.map(async |(name, spec, reason, words)| {
        let found = refused(scene, plain(name).spec(spec), reason).await?;
        ensure!(found.says(words), "{}", found.summary());
        Ok(())
    }))
    .await
    .map(drop)
}
