//! The routes of the console's pages.

use futures::FutureExt as _;
use roadstead_api::hobbyfarm::encode;
use roadstead_labs_api::Options;
use serde_json::{Value, json};

use crate::scene::*;

/// What a long poll of `path` answers after `change`, which it must have waited for.
async fn after(client: &Client, path: &str, change: impl Future<Output = ()>) -> Value {
    let seen = client.ask(&format!("GET {path}")).await.ok();
    let line = format!("GET {path}?after={}", text(&seen["version"]));
    let mut poll = Box::pin(client.ask(&line));
    assert!((&mut poll).now_or_never().is_none(), "it answered with nothing new");
    change.await;
    let next = poll.await.ok();
    assert_ne!(next["version"], seen["version"]);
    next
}

#[tokio::test]
async fn a_learner_and_an_organiser_follow_a_session_from_the_line_to_its_end() {
    let scene = Scene::new("classroom").await;
    scene.class().await;
    let (learner, _idle) = (scene.user("=ada", &[CODE, "mistyped"]).await, scene.user("bob", &[CODE]).await);
    let proctor = scene.staff("proctor", &["scheduledevent-proctor"]).await;
    let home = learner.ask("GET /classroom/home").await.ok();
    assert_eq!((&home["classes"][0]["name"], &home["idle_codes"]), (&json!("Linux"), &json!(["mistyped"])));
    assert_eq!(home["classes"][0]["courses"][0]["scenarios"], json!(["intro"]));
    let lesson = json!({"name": "Intro", "description": "First", "steps": 1, "steps_seen": 0, "is_completed": false});
    assert_eq!(home["scenarios"], json!({"intro": lesson}));
    let steps = json!([{"title": "One", "content": "Type é", "quiz": "exam"}]);
    assert_eq!(learner.ask("GET /classroom/scenario/intro").await.ok()["steps"], steps);

    let session = learner.form("POST /session/new", json!({"scenario": "intro"})).await.is(201, "created");
    let (id, claim) = (text(&session["id"]), text(&session["vm_claim"][0]));
    let (path, class) = (format!("/classroom/session/{id}"), "/classroom/class/class");
    let page = after(&learner, &path, async {
        let claim = scene.records.claims.get(&claim).unwrap();
        scene.store.claims.swap_status(&claim, |it| it.status.place_in_line = 3).await.unwrap();
    });
    let page = page.await;
    assert_eq!((&page["state"], &page["place_in_line"], &page["machines"]), (&json!("waiting"), &json!(3), &json!([])));

    let board = after(&proctor, class, scene.bind("machine", &claim, &learner)).await;
    let seat = |board: &Value, email: &str| {
        board["seats"].as_array().unwrap().iter().find(|seat| seat["email"] == email).unwrap().clone()
    };
    assert_eq!(seat(&board, "=ada")["session"]["machines"], json!({"node": "machine"}));
    assert_eq!((&seat(&board, "bob")["work"], &board["titles"]), (&json!(null), &json!({"intro": "Intro"})));
    assert_eq!(board["machines"], json!({"free": 0, "in_use": 1, "starting": 0, "failed": 0}));
    let page = learner.ask(&format!("GET {path}")).await.ok();
    assert_eq!((&page["state"], &page["pause_seconds"]), (&json!("ready"), &json!(7200)));
    assert_eq!(page["access_code"], CODE);
    assert_eq!(page["machines"][0]["fields"], learner.ask("GET /vm/machine").await.ok());
    assert_eq!(page["machines"][0]["web_interfaces"], r#"[{"name":"web","port":80}]"#);

    let tell = async |what: &str| assert!(learner.ask(&format!("PUT /session/{id}/{what}")).await.status < 300);
    tell("keepalive").await;
    assert_eq!(proctor.ask(&format!("GET {class}")).await.ok()["version"], board["version"]);
    let page = after(&learner, &path, tell("pause")).await;
    assert!(page["state"] == "paused" && page["paused_until"].is_string(), "{page}");

    // The right to read sessions is not the right to read users or machines.
    let rules = json!([{"apiGroups": ["hobbyfarm.io"], "resources": ["sessions"], "verbs": ["get"]}]);
    put(&scene.store.roles, "sessions", json!({"rules": rules})).await;
    let page = scene.staff("clerk", &["sessions"]).await.ask(&format!("GET {path}")).await.ok();
    assert_eq!((&page["is_own"], &page["email"], &page["machines"]), (&json!(false), &json!(""), &json!([])));
    assert_eq!(page["access_code"], json!(null));

    let sitting = json!({"quiz": "exam", "scenario": "intro"});
    learner.json("POST /quiz/evaluation/start", sitting.clone()).await.is(201, "created");
    learner.json("POST /quiz/evaluation/record", sitting).await.is(201, "created");
    let export = proctor.ask(&format!("GET {class}/progress")).await;
    let lines: Vec<_> = export.text.lines().collect();
    assert_eq!((lines.len(), export.headers["content-type"].to_str().unwrap()), (3, "text/csv; charset=utf-8"));
    assert!(
        lines[1].starts_with("'=ada,intro,Intro,Active,1,1,") && lines[1].ends_with("Exam: 0% failed"),
        "{lines:?}"
    );
    assert!(lines[2].starts_with("bob,,,NotStarted"), "{lines:?}");

    let board = after(&proctor, class, tell("finished")).await;
    assert_eq!(seat(&board, "=ada")["session"], json!(null));
    assert_eq!(learner.ask(&format!("GET {path}")).await.ok()["state"], "over");
    assert_eq!(learner.ask("GET /classroom/home").await.ok()["sessions"], json!([]));
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_never_guesses_that_there_is_room() {
    let mut scene = Scene::new("fit").await;
    scene.class().await;
    let organiser = scene.staff("organiser", &["scheduledevent-creator"]).await;
    let form = json!({
        "start_time": from_now(0), "end_time": from_now(1), "required_vms": {"lab": {"box": 8}}, "scenarios": ["intro"],
    });
    let fit = organiser.form("POST /classroom/fit", form.clone()).await.ok();
    assert!(fit["verdict"] == "unknown" && text(&fit["reasons"][0]).contains("no ledger answered"), "{fit}");
    assert_eq!(fit["crowded"], json!([{"environment": "lab", "template": "box", "spare": 7}]));
    let edit = organiser.form("POST /classroom/class/class/fit", form.clone()).await.ok();
    assert_eq!(edit["crowded"], json!([]), "an event is not in its own way");
    let ask = async |more| organiser.form("POST /classroom/fit", with(&form, more)).await;
    ask(json!({"access_code": CODE})).await.says(409, "has this access code");
    ask(json!({"end_time": from_now(-1)})).await.says(400, "must be after");
    assert_eq!(ask(json!({"required_vms": {}})).await.ok()["verdict"], "nothing_to_book");

    scene.reroute(Options { booking_lead: None, ..Options::default() });
    let organiser = Client { router: scene.router.clone(), ..organiser };
    assert_eq!(organiser.form("POST /classroom/fit", form).await.ok()["verdict"], "nothing_to_book");
    assert_eq!(Vec::from_iter(scene.records.events.all().iter().map(|it| it.metadata.generation)), [Some(1)]);

    let step = |content: &str| json!({"title": encode("T"), "content": encode(content)});
    let steps = [step("Fine"), step("Look:\n\n```ctr:nod\nls\n```")];
    let spec = json!({"name": encode("N"), "keepalive_duration": "soon", "virtualmachines": [{"node": "box"}], "steps": steps});
    let problems = organiser.json("POST /classroom/lint", spec).await.ok();
    let message = "unknown machine `nod`; did you mean `node`?";
    assert!(problems[0]["step"].is_null() && text(&problems[0]["message"]).contains("soon"), "{problems}");
    assert_eq!(problems[1], json!({"step": 1, "line": 3, "is_error": true, "message": message}));
}
