//! Events, sessions and machines.

use std::time::Duration;

use roadstead_api::hobbyfarm::ScheduledEvent;
use roadstead_labs_api::Options;
use roadstead_labs_core::Meta as _;
use serde_json::{Value, json};

use crate::scene::*;

#[tokio::test]
async fn a_learner_starts_works_pauses_and_finishes() {
    let scene = Scene::with("session", Options { shell_endpoint: "shell.test".into(), ..Options::default() }).await;
    scene.class().await;
    let (admin, learner) = (scene.admin().await, scene.user("learner", &[CODE]).await);
    let card = &learner.ask("GET /scenario/list/LINUX-101").await.ok()[0];
    assert_eq!(keys(card), "description id name pauseable printable stepcount virtualmachines vm_tasks");
    assert_eq!(
        keys(&card["vm_tasks"][0]["tasks"][0]),
        "command description expected_output_value expected_return_code name return_type"
    );
    assert_eq!(learner.ask("GET /scenario/intro/printable").await.text, "# Intro\nFirst\n\n\n## Step 1: One\nType é\n");
    learner.ask("GET /scenario/intro/step/1").await.is(404, "not found");

    let start = || learner.form("POST /session/new", json!({"scenario": "intro", "access_code": CODE}));
    let session = start().await.is(201, "created");
    assert_eq!(keys(&session), "access_code course id keep_course_vm scenario user vm_claim");
    assert_eq!(start().await.is(200, "exists"), session);
    let (id, claim) = (text(&session["id"]), text(&session["vm_claim"][0]));
    assert_eq!(learner.ask(&format!("GET /vmclaim/{claim}")).await.ok()["ready"], false);
    scene.bind("machine", &claim, &learner).await;
    let bound = learner.ask(&format!("GET /vmclaim/{claim}")).await.ok();
    assert_eq!(
        (&bound["ready"], &bound["vm"]),
        (&json!(true), &json!({"node": {"template": "box", "vm_id": "machine"}}))
    );
    let machine = learner.ask("GET /vm/machine").await.ok();
    let fields = "allocated creation_timestamp environment_id hostname id private_ip protocol provision public_ip \
        secret_name ssh_username status tainted user vm_claim_id vm_set_id vm_template_id ws_endpoint";
    assert_eq!(
        (keys(&machine), &machine["allocated"], text(&machine["ws_endpoint"])),
        (fields.into(), &json!(true), "shell.test".into())
    );
    assert_eq!(learner.ask("GET /vm/getwebinterfaces/machine").await.ok(), r#"[{"name":"web","port":80}]"#);

    let progress = &scene.records.progress.all()[0];
    scene.store.progress.swap(progress, |it| it.spec.steps = vec![Default::default(); 500]).await.unwrap();
    for step in [2, 1] {
        learner.form(&format!("POST /progress/update/{id}"), json!({"step": step})).await.ok();
    }
    let row = &learner.ask("GET /progress/list").await.ok()[0];
    assert_eq!(
        [&row["current_step"], &row["max_step"], &row["steps"][499]["step"], &row["steps"][500]],
        [&json!(1), &json!(2), &json!(1), &json!(null)]
    );
    assert_eq!((text(&row["session"]), text(&row["finished"])), (id.clone(), "false".into()));
    assert_eq!(admin.ask("GET /a/progress/count").await.ok(), json!({"class": 1}));
    let range = "from=Wed+Jan+01+00:00:00+UTC+2020&to=Tue%20Jan%2001%2000:00:00%20UTC%202999";
    assert_eq!(admin.ask(&format!("GET /a/progress/range?{range}")).await.ok()[0]["scheduled_event"], "class");
    admin.ask(&format!("DELETE /a/user/{}", learner.id)).await.says(409, "session");

    let tell = async |what: &str| learner.json(&format!("PUT /session/{id}/{what}"), json!({})).await;
    tell("keepalive").await.is(202, "keepalived");
    tell("pause").await.says(204, "");
    assert!(text(&tell("keepalive").await.is(202, "paused")).starts_with("1h5"));
    tell("resume").await.says(204, "");
    tell("keepalive").await.is(202, "keepalived");
    tell("finished").await.is(200, "updated");
    tell("keepalive").await.is(404, "notfound");
    scene.store.sessions.delete(&scene.records.sessions.get(&id).unwrap()).await.unwrap();
    tell("keepalive").await.is(403, "forbidden");

    let machine = scene.records.machines.get("machine").unwrap();
    scene.store.machines.swap(&machine, |it| it.set_finalizer("example.com/stuck", true)).await.unwrap();
    assert_eq!(admin.ask("DELETE /vm/machine").await.ok(), "deleted successfully");
    assert!(scene.store.machines.fresh("machine").await.unwrap().unwrap().is_deleting());
    assert_eq!(admin.ask("DELETE /vm/machine").await.ok(), "deleted successfully");
    assert_eq!(scene.store.machines.fresh("machine").await.unwrap(), None);
}

fn event_form() -> Value {
    json!({
        "name": "Evening", "description": "Words", "start_time": "Tue Mar 06 08:00:00 UTC 2096",
        "end_time": "2096-03-06T12:00:00+01:00", "required_vms": {"lab": {"box": 4}}, "access_code": "Evening",
        "scenarios": ["intro"], "disable_restriction": "undefined", "on_demand": true, "printable": "undefined",
    })
}

#[tokio::test]
async fn an_event_is_checked_as_it_is_saved() {
    let scene = Scene::with("events", Options { booking_wait: Duration::ZERO, ..Options::default() }).await;
    scene.class().await;
    let (admin, form) = (scene.admin().await, event_form());
    let refused = [
        (json!({"start_time": "tomorrow"}), 400, "`start_time`"),
        (json!({"end_time": "2096-03-06T07:00:00Z"}), 400, "must be after"),
        (json!({"required_vms": {"lab": {"box": -1}}}), 400, "count of `box`"),
        (json!({"required_vms": {"absent": {"box": 1}}}), 400, "no Environment"),
        (json!({"required_vms": {"lab": {"absent": 1}}}), 400, "no VirtualMachineTemplate"),
        (json!({"scenarios": []}), 400, "`scenarios` or `courses`"),
        (json!({"courses": ["absent"]}), 400, "no Course"),
        (json!({"access_code": "ab..cd"}), 400, "a dot"),
        (json!({"access_code": "LINUX-101"}), 409, "has this access code"),
        (json!({"repeat": {"time_zone": "Mars"}}), 400, "not a time zone"),
    ];
    for (fault, status, words) in refused {
        admin.form("POST /a/scheduledevent/new", with(&form, fault)).await.says(status, words);
    }

    let weekly = with(&form, json!({"repeat": {"except": ["2096-03-20"]}, "queue_name": "classes"}));
    let raced =
        futures::future::join_all([(); 2].map(|()| admin.form("POST /a/scheduledevent/new", weekly.clone()))).await;
    let [made] = &raced.iter().filter(|answer| answer.status != 409).collect::<Vec<_>>()[..] else {
        panic!("{raced:?}")
    };
    let id = made.created();
    let expected = json!({
        "id": id, "creator": admin.id, "event_name": "Evening", "description": "Words", "access_code": "evening",
        "start_time": "Tue Mar  6 08:00:00 UTC 2096", "end_time": "Tue Mar  6 11:00:00 UTC 2096", "on_demand": true,
        "required_vms": form["required_vms"], "restricted_bind": true, "restricted_bind_value": id, "printable": false,
        "scenarios": ["intro"], "courses": [], "repeat": weekly["repeat"], "queue_name": "classes", "vmsets": [],
        "active": true, "provisioned": false, "ready": false, "finished": false,
    });
    assert_eq!(admin.ask(&format!("GET /a/scheduledevent/{id}")).await.ok(), expected);

    let spare = async |day: u32| {
        let window = json!({"start": format!("2096-03-{day}T09:00:00Z"), "end": format!("2096-03-{day}T10:00:00Z")});
        admin.form("POST /a/environment/lab/available", window).await.ok()["available_count"]["box"].clone()
    };
    assert_eq!([spare(13).await, spare(20).await], [6, 10]);
    let update = async |fields| admin.form(&format!("PUT /a/scheduledevent/{id}"), fields).await;
    update(json!({"access_code": CODE})).await.is(409, "conflict");
    update(json!({"repeat": null})).await.is(200, "updated");
    assert_eq!(spare(13).await, 10);
    assert!(scene.records.events.get(&id).unwrap().spec.restricted_bind);
    update(json!({"disable_restriction": true})).await.is(200, "updated");
    assert_eq!(scene.records.events.get(&id).unwrap().spec.restricted_bind_value, "");

    admin.ask("DELETE /a/vmtemplate/box/delete").await.is(409, "conflict");
    assert_eq!(admin.ask("GET /a/vmtemplate/box").await.ok()["image"], "busybox");
    assert_eq!(admin.ask("GET /a/environment/list").await.ok()[0]["template_mapping"], json!({"box": {}}));
}

/// Plays the controller for the next version of the event that has the code `evening`.
async fn book(scene: &Scene, generation: i64, status: &str) {
    let find = || scene.records.events.keyed("evening").pop().filter(|it| it.metadata.generation == Some(generation));
    eventually("the event is written", async || find().is_some()).await;
    let condition = json!({
        "type": "Booked", "status": status, "reason": "Tested", "message": "4 CPUs short",
        "observedGeneration": generation, "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    let answer = |it: &mut ScheduledEvent| it.status.conditions = vec![serde_json::from_value(condition).unwrap()];
    scene.store.events.swap_status(&find().unwrap(), answer).await.unwrap();
}

#[tokio::test]
async fn an_event_without_room_is_undone_and_its_organiser_told() {
    let scene = Scene::with("booking", Options { booking_wait: HOUR, ..Options::default() }).await;
    scene.class().await;
    let organiser = scene.staff("organiser", &["scheduledevent-creator"]).await;
    let create = || organiser.form("POST /a/scheduledevent/new", event_form());
    assert_eq!(tokio::join!(create(), book(&scene, 1, "False")).0.is(409, "conflict"), "4 CPUs short");
    eventually("it is gone", async || scene.records.events.keyed("evening").is_empty()).await;

    let id = tokio::join!(create(), book(&scene, 1, "True")).0.created();
    let (before, line) = (scene.records.events.get(&id).unwrap(), format!("PUT /a/scheduledevent/{id}"));
    let grow = organiser.form(&line, json!({"required_vms": {"lab": {"box": 9}}, "repeat": {}}));
    tokio::join!(grow, book(&scene, 2, "False")).0.says(409, "4 CPUs short");
    assert_eq!(scene.records.events.get(&id).unwrap().spec, before.spec);

    // Neither of these has anything to book.
    soon("saving no change", organiser.form(&line, event_form())).await.is(200, "updated");
    soon("saving no pods", organiser.form(&line, json!({"required_vms": {}}))).await.is(200, "updated");
}

#[tokio::test]
async fn the_default_shell_address_survives_a_form_that_takes_no_port() {
    let options = Options { shell_endpoint: "shell.test:8001".into(), ..Options::default() };
    let scene = Scene::with("endpoint", options).await;
    scene.class().await;
    let admin = scene.admin().await;
    let stored = |name: &str| scene.records.environments.get(name).unwrap().spec.ws_endpoint.clone();
    assert_eq!(admin.ask("GET /a/environment/lab").await.ok()["ws_endpoint"], "shell.test");
    for (given, kept) in [("shell.test", ""), ("other.test:81", "other.test:81"), ("shell.test", "shell.test")] {
        admin.form("PUT /a/environment/lab/update", json!({"ws_endpoint": given})).await.is(200, "updated");
        assert_eq!(stored("lab"), kept);
        assert_eq!(admin.ask("GET /a/environment/lab").await.ok()["ws_endpoint"], given);
    }
    let form = json!({
        "display_name": "More", "provider": "pods", "ws_endpoint": "shell.test",
        "template_mapping": {}, "environment_specifics": {}, "ip_translation_map": {},
    });
    assert_eq!(stored(&admin.form("POST /a/environment/create", form).await.created()), "");
}
