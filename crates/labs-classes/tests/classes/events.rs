use std::time::Duration;

use roadstead_api::hobbyfarm::names::*;
use roadstead_api::hobbyfarm::{ScheduledEvent, VirtualMachineSet, time};
use roadstead_labs_classes::Options;
use roadstead_labs_core::{Meta as _, sessions, settings};
use roadstead_runtime::Fence;
use serde_json::json;

use crate::scene::{Scene, create, from_now, options};

const WEEK: i64 = 7 * 24 * 3600;

#[tokio::test]
async fn an_event_is_prepared_run_ended_and_forgotten() {
    let scene = Scene::idle("life").await;
    scene.run(Options { lead: Duration::from_secs(600), ..options() }).await;
    let records = &scene.records;

    let event = scene.schedule("class", json!({"start_time": from_now(1800), "printable": true})).await;
    assert_eq!(scene.condition("class", "Booked", "NoPodMachines").await.status, "True");
    scene.condition("class", "Ready", "Waiting").await;
    let code = records.access_codes.fresh("class-code").await.unwrap().unwrap();
    assert_eq!((&code.spec.expiration, code.spec.printable), (&event.spec.end_time, true));
    assert_eq!(code.owner::<ScheduledEvent>().unwrap().uid, event.uid());
    assert!(records.sets.fresh_labelled(EVENT_LABEL, "class").await.unwrap().is_empty());

    scene.edit("class", json!({"start_time": from_now(602)})).await;
    scene.condition("class", "Ready", "Running").await;
    let status = &records.events.get("class").unwrap().status;
    assert!(status.active == Some(true) && status.provisioned && status.ready && !status.finished);
    let set = scene.wait("the set is full", || records.sets.all().pop().filter(|it| it.status.available == 2)).await;
    assert_eq!(status.vmsets, [set.name()]);

    scene.edit("class", json!({"start_time": from_now(-60)})).await;
    scene.condition("class", "Booked", "NoPodMachines").await;
    let machine = scene.ready(&*scene.start("ada", "class", "one").await).await.remove(0);
    let labels = json!({
        "dynamic": "false", "bound": "true", "ready": "false", "vmset": set.name(), TEMPLATE_LABEL: "small",
        ENVIRONMENT_LABEL: "lab", EVENT_LABEL: "class", PROVISIONER_KEY: "test",
        "restrictedbind": "true", "restrictedbindvalue": "class",
    });
    assert_eq!(json!(machine.metadata.labels), labels);
    assert_eq!((&*machine.spec.user, &*machine.spec.ssh_username, machine.spec.provision), ("ada", "learner", false));
    assert_eq!(machine.status.ws_endpoint, "shell.example");
    assert_eq!(machine.owner::<VirtualMachineSet>().unwrap().uid, set.uid());
    for line in ["machines{state=\"in_use\"} 1", "sessions{state=\"active\"} 1", "claim_ready_seconds_count 1"] {
        scene.until_metric(&format!("roadstead_labs_{line}")).await;
    }

    scene.edit("class", json!({"end_time": from_now(2)})).await;
    scene.condition("class", "Ready", "Finished").await;
    scene.until_nothing_runs().await;
    scene.until("progress is kept", || records.progress.all().iter().any(|it| !sessions::is_open(it))).await;

    create(
        &records.settings,
        json!({"metadata": {"name": settings::EVENT_RETENTION}, "value": "0",
        "dataType": "integer", "valueType": "scalar", "displayName": "Retention"}),
    )
    .await;
    let left = || records.events.all().len() + records.progress.all().len() + records.access_codes.all().len();
    scene.until("the event is forgotten", || left() == 0).await;
}

#[tokio::test]
async fn between_weekly_classes_only_the_code_and_progress_remain() {
    let scene = Scene::new("weekly").await;
    let records = &scene.records;
    let until = time::parse(&from_now(3 * WEEK)).unwrap().strftime("%F").to_string();
    scene.schedule("class", json!({"repeat": {"until": until}})).await;
    scene.ready(&*scene.start("ada", "class", "one").await).await;

    scene.edit("class", json!({"end_time": from_now(1)})).await;
    scene.condition("class", "Ready", "Waiting").await;
    scene.until_nothing_runs().await;
    assert!(!records.events.get("class").unwrap().status.finished);
    let expires = time::parse(&records.access_codes.get("class-code").unwrap().spec.expiration).unwrap();
    assert!(expires > time::parse(&from_now(2 * WEEK)).unwrap());

    // A week passes.
    scene.edit("class", json!({"start_time": from_now(-WEEK - 60), "end_time": from_now(-WEEK + 3600)})).await;
    scene.condition("class", "Booked", "NoPodMachines").await;
    scene.ready(&*scene.start("ada", "class", "one").await).await;
    assert_eq!(records.progress.all().len(), 2);
}

#[tokio::test]
async fn edits_leave_learners_their_machines_and_deletion_leaves_nothing() {
    let scene = Scene::new("edits").await;
    let records = &scene.records;
    scene.schedule("class", json!({"required_vms": {"lab": {"small": 3, "big": 1}}})).await;
    scene.condition("class", "Ready", "Running").await;
    let ada = scene.start("ada", "class", "one").await;
    let hers = scene.ready(&ada).await.remove(0);

    scene.edit("class", json!({"required_vms": {"lab": {"small": 1, "big": null}}, "access_code": "New-Code"})).await;
    let is_alone = || scene.machine_uids() == [hers.uid().to_owned()].into();
    scene.until("only hers is left", || is_alone() && records.sets.all().len() == 1).await;
    scene
        .until("the code has changed", || records.access_codes.all().iter().map(|it| it.name()).eq(["new-code"]))
        .await;

    scene.edit("class", json!({"end_time": "soon"})).await;
    assert!(scene.condition("class", "Booked", "Invalid").await.message.contains("`end_time`"));
    let on_demand = json!({"end_time": from_now(3600), "on_demand": true, "required_vms": {"lab": {"small": 2}}});
    scene.edit("class", on_demand).await;
    scene.condition("class", "Ready", "OnDemand").await;
    let his = scene.ready(&*scene.start("bo", "new", "one").await).await.remove(0);
    assert_eq!(his.label(DYNAMIC_LABEL), "true");
    assert_eq!(scene.ready(&ada).await[0].uid(), hers.uid());

    records.events.delete(&records.events.get("class").unwrap()).await.unwrap();
    scene.until_nothing_runs().await;
    scene.until("all is gone", || records.progress.all().len() + records.access_codes.all().len() == 0).await;
}

#[tokio::test]
async fn what_is_wrong_with_an_event_is_named_and_can_be_mended() {
    let scene = Scene::new("mistakes").await;
    scene.schedule("first", json!({"required_vms": {}})).await;
    scene.condition("first", "Ready", "Running").await;
    let table = [
        ("times", json!({"end_time": from_now(-120)}), "Invalid", "must be after"),
        ("zone", json!({"repeat": {"time_zone": "Mars"}}), "Invalid", "is not a time zone"),
        ("template", json!({"required_vms": {"lab": {"huge": 1}}}), "Invalid", "no VirtualMachineTemplate `huge`"),
        ("many", json!({"required_vms": {"lab": {"small": i64::MAX}}}), "Invalid", "more than 10000"),
        ("spelling", json!({"access_code": "two words"}), "Invalid", "`access_code` must have"),
        ("second", json!({"access_code": "FIRST-code", "required_vms": {}}), "Invalid", "event `first` has this"),
        ("content", json!({"courses": ["lost"], "required_vms": {}}), "MissingContent", "no Course `lost`"),
        ("room", json!({"on_demand": true, "required_vms": {"lab": {"big": 1}}}), "NoCapacity", "`count_capacity`"),
    ];
    for (name, spec, reason, words) in table {
        scene.schedule(name, spec).await;
        let condition = scene.condition(name, "Ready", reason).await;
        assert!(condition.status == "False" && condition.message.contains(words), "{condition:?}");
    }
    assert!(scene.records.sets.all().is_empty());

    create(&scene.records.templates, json!({"metadata": {"name": "huge"}})).await;
    scene.condition("template", "Ready", "Running").await;
    scene.records.events.delete(&scene.records.events.get("first").unwrap()).await.unwrap();
    scene.condition("second", "Ready", "Running").await;

    let code = scene.records.access_codes.fresh("template-code").await.unwrap().unwrap();
    scene.records.access_codes.update(&code, |it| it.set_label(EVENT_LABEL, "")).await.unwrap();
    assert!(scene.condition("template", "Booked", "Invalid").await.message.contains("AccessCode of no event"));
}

#[tokio::test]
async fn a_class_that_hobbyfarm_started_is_adopted_as_it_is() {
    let scene = Scene::idle("adoption").await;
    scene.run_behind(Fence::closed(), options()).await;
    let records = &scene.records;
    let event = scene.schedule("class", json!({})).await;
    let child =
        |name: &str| json!({"name": name, "labels": {EVENT_LABEL: "class"}, "ownerReferences": [event.as_owner()]});
    let spec = json!({"count": 2, "environment": "lab", "vm_template": "small", "base_name": "scheduled-0badcafe"});
    let set = create(&records.sets, json!({"metadata": child("old-set"), "spec": spec})).await;
    for name in ["old-dbc", "old-dbc-again"] {
        create(&records.bind_configurations, json!({"metadata": child(name), "spec": {"environment": "lab"}})).await;
    }
    let code = create(&records.access_codes, json!({"metadata": child("class-code")})).await;
    for (name, claim) in [("taken", "vmc-old"), ("spare", "")] {
        let labels = json!({SET_LABEL: "old-set", EVENT_LABEL: "class", ENVIRONMENT_LABEL: "lab"});
        let object = json!({
            "metadata": {"name": name, "labels": labels, "finalizers": [SET_FINALIZER], "ownerReferences": [set.as_owner()]},
            "spec": {"vm_template_id": "small", "vm_set_id": "old-set", "vm_claim_id": claim},
            "status": {"status": "running", "environment_id": "lab", "allocated": !claim.is_empty()},
        });
        create(&records.machines, object).await;
    }
    let object = json!({
        "metadata": {"name": "vmc-old", "labels": {SESSION_LABEL: "ss-old", EVENT_LABEL: "class"}},
        "spec": {"vm": {"node": {"template": "small", "vm_id": "taken"}}},
        "status": {"bind_mode": "static", "bound": true, "ready": true},
    });
    create(&records.claims, object).await;
    let object = json!({
        "metadata": {"name": "ss-old", "labels": {ACCESS_CODE_LABEL: "class-code"}},
        "spec": {"scenario": "one", "vm_claim": ["vmc-old"]},
        "status": {"active": true, "end_time": from_now(600)},
    });
    let session = create(&records.sessions, object).await;
    let before = scene.machine_uids();
    assert_eq!(records.events.fresh("class").await.unwrap().unwrap(), event, "a standby has written");

    scene.run(options()).await;
    scene.condition("class", "Ready", "Running").await;
    let is_adopted = || records.access_codes.get("class-code").is_some_and(|it| it.uid() == code.uid() && *it != *code);
    scene.until("the code is adopted", is_adopted).await;
    assert_eq!(scene.ready(&*scene.start("bo", "class", "one").await).await[0].name(), "spare");
    assert_eq!(scene.ready(&session).await[0].name(), "taken");
    assert_eq!(scene.machine_uids(), before);
    assert_eq!(records.events.get("class").unwrap().status.vmsets, ["old-set"]);
    assert_eq!(records.bind_configurations.all().len(), 1);

    scene.edit("class", json!({"end_time": from_now(-1)})).await;
    scene.until_nothing_runs().await;
}
