use jiff::Timestamp;
use roadstead_api::hobbyfarm::Session;
use roadstead_api::hobbyfarm::names::*;
use roadstead_labs_core::sessions::{self, Change};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::Watches;
use serde_json::json;

use crate::scene::{Scene, create, from_now, options};

#[tokio::test]
async fn a_session_ends_at_its_deadline_unless_it_is_kept_alive_or_paused() {
    let scene = Scene::new("deadlines").await;
    let records = &scene.records;
    scene.schedule("class", json!({"required_vms": {"lab": {"small": 3}}})).await;
    let start = async |learner| scene.start(learner, "class", "one").await;
    let (quiet, paused, busy) = (start("quiet").await, start("paused").await, start("busy").await);
    let machine = scene.ready(&quiet).await.remove(0);
    let has_status = |it: &Session| records.sessions.get(it.name()).unwrap().status.active;
    scene.until("statuses are filled in", || [&quiet, &paused, &busy].iter().all(|it| has_status(it))).await;

    sessions::change(records, &paused, Change::Pause, Timestamp::now()).await.unwrap();
    let soon = from_now(2);
    for session in [&paused, &busy, &quiet] {
        records.sessions.update_status(session, |it| it.status.end_time = soon.clone()).await.unwrap();
    }
    let kept = sessions::change(records, &busy, Change::KeepAlive, Timestamp::now()).await.unwrap();
    scene.until("the quiet one's machine is gone", || records.machines.get(machine.name()).is_none()).await;
    scene.until("it is gone too", || records.sessions.get(quiet.name()).is_none()).await;
    let is_finished = || records.progress.labelled(FINISHED_LABEL, "true").iter().any(|it| it.spec.user == "quiet");
    scene.until("its progress is finished", is_finished).await;
    scene.ready(&paused).await;
    // On a very slow machine the keepalive comes too late, and then says so.
    if kept.is_some_and(|status| status.active && status.end_time != soon) {
        scene.ready(&busy).await;
    }

    records.sessions.update_status(&paused, |it| it.status.paused_time = from_now(1)).await.unwrap();
    scene.until("the pause has run out", || records.claims.get(&paused.spec.vm_claim[0]).is_none()).await;
}

#[tokio::test]
async fn a_second_try_begins_the_progress_even_where_the_session_is_not_cached() {
    let scene = Scene::new("second-try").await;
    let records = &scene.records;
    scene.schedule("class", json!({})).await;
    scene.condition("class", "Ready", "Running").await;
    let session = scene.start("ada", "class", "one").await;
    let progress = || sessions::open_progress(records, session.name());
    records.progress.delete(&progress().remove(0)).await.unwrap();
    scene.until("the session has no progress", || progress().is_empty()).await;

    let sessions = Records::new(&Watches::new(records.hub.clone()), &records.namespace).sessions;
    sessions.leave_empty();
    let lagging = Records { sessions, ..records.clone() };
    assert_eq!(scene.start_at(&lagging, "ada", "class", "one").await.uid(), session.uid());
    assert_eq!(progress().len(), 1);
}

#[tokio::test]
async fn what_a_crash_left_half_done_is_completed_or_swept() {
    let scene = Scene::idle("crash").await;
    let records = &scene.records;
    let session = async |name: &str, course: &str| {
        let metadata = json!({"name": name, "labels": {ACCESS_CODE_LABEL: "class-code", EVENT_LABEL: "class"}});
        let spec = json!({"scenario": "one", "course": course, "vm_claim": [format!("vmc-{name}")]});
        create(&records.sessions, json!({"metadata": metadata, "spec": spec})).await
    };
    let progress = async |name: &str, scenario: &str| {
        let metadata = json!({"name": name, "labels": {SESSION_LABEL: name, EVENT_LABEL: "class"}});
        create(&records.progress, json!({"metadata": metadata, "spec": {"scenario": scenario}})).await
    };
    scene.schedule("class", json!({})).await;
    for (name, labels, claim) in [("of-no-set", json!({SET_LABEL: "lost"}), ""), ("of-no-claim", json!({}), "lost")] {
        create(
            &records.machines,
            json!({"metadata": {"name": name, "labels": labels}, "spec": {"vm_claim_id": claim}}),
        )
        .await;
    }
    create(&records.machines, json!({"metadata": {"name": "by-hand"}})).await;
    create(&records.sets, json!({"metadata": {"name": "of-no-event", "labels": {EVENT_LABEL: "lost"}}})).await;
    create(&records.progress, json!({"metadata": {"name": "restored", "labels": {EVENT_LABEL: "lost"}}})).await;
    create(&records.courses, json!({"metadata": {"name": "course"}})).await;
    progress("lost", "one").await;
    progress("moved-on", "two").await;
    scene.run(options()).await;
    scene.condition("class", "Ready", "Running").await;

    let metadata = json!({"name": "stray", "labels": {SESSION_LABEL: "lost", EVENT_LABEL: "class"}});
    create(&records.claims, json!({"metadata": metadata, "spec": {"vm": {"node": {"template": "small"}}}})).await;
    session("moved-on", "course").await;
    let machine = scene.ready(&*session("bare", "").await).await.remove(0);
    scene.until("only its claim is left", || records.claims.all().iter().map(|it| it.name()).eq(["vmc-bare"])).await;
    scene.until("only it is left", || records.sessions.all().len() == 1).await;
    let is_swept = || ["of-no-set", "of-no-claim"].iter().all(|name| records.machines.get(name).is_none());
    scene.until("orphans are swept", || is_swept() && records.sets.get("of-no-event").is_none()).await;
    scene.until("progress is finished", || records.progress.labelled(FINISHED_LABEL, "true").len() == 2).await;
    assert!(records.machines.get("by-hand").is_some() && records.progress.get("restored").is_some());

    records.sessions.delete(&records.sessions.get("bare").unwrap()).await.unwrap();
    scene.until("its machine has followed", || records.machines.get(machine.name()).is_none()).await;

    let metadata = json!({"name": "by-hand", "labels": {EVENT_LABEL: "class"}});
    create(&records.claims, json!({"metadata": metadata, "spec": {"vm": {"node": {"template": "small"}}}})).await;
    scene.until("a claim with no session is served", || records.machines.keyed("by-hand").len() == 1).await;
    records.events.delete(&records.events.get("class").unwrap()).await.unwrap();
    scene.until("it goes with its event", || records.machines.labelled(EVENT_LABEL, "class").is_empty()).await;
}
