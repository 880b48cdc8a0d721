//! Scenarios, courses and quizzes.

use futures::future::join_all;
use roadstead_api::hobbyfarm::encode;
use roadstead_labs_core::{Meta as _, ids};
use serde_json::json;

use crate::scene::*;

#[tokio::test]
async fn an_author_writes_scenarios_and_courses() {
    let scene = Scene::new("content").await;
    scene.class().await;
    let (author, learner) = (scene.staff("author", &["content-creator"]).await, scene.user("learner", &[]).await);
    let form = json!({
        "name": encode("Päth"), "description": encode("Words"),
        "steps": [{"title": encode("A"), "content": encode("B")}],
        "categories": ["linux"], "tags": "undefined", "virtualmachines": [{"node": "box"}], "vm_tasks": null,
        "keepalive_duration": "10m", "pauseable": "TRUE",
    });
    let task = |kind: &str| {
        let task = json!({"return_type": kind, "expected_output_value": "(", "expected_return_code": null});
        json!([{"tasks": [task]}])
    };
    let refused = [
        (json!({"description": ""}), 400, "`description` is required"),
        (json!({"name": "plain words!"}), 400, "`name` must be base64"),
        (json!({"steps": "[{"}), 500, "`steps`"),
        (json!({"steps": [{"quiz": "absent"}]}), 400, "no Quiz `absent`"),
        (json!({"pause_duration": "2 hours"}), 400, "`pause_duration`"),
        (json!({"categories": ["two words"]}), 400, "Kubernetes label"),
        (json!({"virtualmachines": [{"node": "absent"}]}), 400, "no VirtualMachineTemplate"),
        (json!({"vm_tasks": task("Match_Regex")}), 400, "regular expression"),
        (json!({"vm_tasks": task("Other")}), 400, "`return_type`"),
    ];
    for (fault, status, words) in refused {
        author.form("POST /a/scenario/new", with(&form, fault)).await.says(status, words);
    }
    let id = author.form("POST /a/scenario/new", form.clone()).await.created();
    assert_eq!(id, format!("s-{}", ids::hash(&encode("Päth"), 10)));
    author.form("POST /a/scenario/new", form).await.says(500, "already exists");
    author.form(&format!("PUT /a/scenario/{id}"), json!({"categories": ["hard"], "name": ""})).await.is(200, "updated");
    let stored = scene.records.scenarios.get(&id).unwrap();
    assert_eq!(
        (stored.label("category-linux"), stored.label("category-hard"), stored.spec.pauseable),
        ("false", "true", true)
    );
    assert_eq!(author.ask(&format!("GET /a/scenario/{id}/printable")).await.text, "# Päth\nWords\n\n## Step 1: A\nB\n");

    author.ask(&format!("POST /a/scenario/copy/{id}")).await.is(200, "copied scenario");
    let copy = format!("s-{}", ids::hash(&encode("Päth - Copy"), 10));
    let (whole, listed) =
        (author.ask(&format!("GET /a/scenario/{copy}")).await.ok(), author.ask("GET /a/scenario/list/hard").await.ok());
    let fields = "categories description id keepalive_duration name pause_duration pauseable steps tags \
        virtualmachines vm_tasks";
    assert_eq!((keys(&whole), keys(&listed[1]), &listed[1]["steps"]), (fields.into(), fields.into(), &json!(null)));
    assert_eq!(author.ask("GET /a/scenario/categories").await.ok(), json!(["hard"]));
    author.ask("DELETE /a/scenario/intro").await.says(403, "the ScheduledEvent `class` uses it");

    learner.ask(&format!("GET /scenario/{id}")).await.is(403, "forbidden");
    let form = json!({
        "name": encode("All"), "description": encode("Words"), "scenarios": [copy], "categories": ["hard"],
        "pauseable": false, "keep_vm": "undefined", "in_catalog": true, "header_image_path": r#""/a.png""#,
    });
    let course = author.form("POST /a/course/new", form).await.created();
    let catalog = learner.ask("GET /course/list/catalog").await.ok();
    let expected = json!({
        "id": course, "name": encode("All"), "description": encode("Words"), "scenarios": [copy, id],
        "categories": ["hard"], "virtualmachines": [], "keepalive_duration": "", "pause_duration": "",
        "pauseable": false, "keep_vm": false, "is_learnpath": false, "is_learnpath_strict": false, "in_catalog": true,
        "header_image_path": "/a.png",
    });
    assert_eq!(catalog, json!([expected]));
    learner.ask(&format!("GET /scenario/{id}")).await.ok();
    learner.ask(&format!("GET /scenario/{id}/step/0")).await.is(403, "forbidden");
    author.ask(&format!("DELETE /a/scenario/{copy}")).await.says(403, "the Course");

    // What the admin UI was shown, sent back.
    author.form("PUT /a/course/basics", author.ask("GET /a/course/basics").await.ok()).await.is(200, "updated");
    assert_eq!(scene.records.courses.get("basics").unwrap().spec.virtualmachines, None);
}

#[tokio::test]
async fn a_quiz_is_marked_once_an_attempt_and_tells_no_answer_before() {
    let scene = Scene::new("quizzes").await;
    scene.class().await;
    let (admin, learner) = (scene.admin().await, scene.user("learner", &[CODE]).await);
    admin.json("POST /a/quiz/create", with(&quiz(), json!({"pool_size": 3}))).await.says(400, "`pool_size`");
    let unused = admin.json("POST /a/quiz/create", quiz()).await.created();
    learner.ask(&format!("GET /quiz/{unused}")).await.is(403, "forbidden");
    learner
        .json("POST /quiz/evaluation/start", json!({"quiz": "exam", "scenario": "other"}))
        .await
        .is(403, "forbidden");

    let shown = learner.ask("GET /quiz/exam").await.ok();
    assert!(!shown.to_string().contains("correct"));
    let [one, two] = ["One?", "Two?"].map(|title| format!("qsn-{}", ids::hash(title, 16)));
    let yes = json!({"id": format!("answ-{}", ids::hash("yes", 16)), "title": "yes"});
    assert_eq!(shown["questions"][0]["answers"][0], yes);

    let sitting = json!({"quiz": "exam", "scenario": "intro"});
    let start = || learner.json("POST /quiz/evaluation/start", sitting.clone());
    let record = |answers| learner.json("POST /quiz/evaluation/record", with(&sitting, json!({"answers": answers})));
    let begun = start().await.is(201, "created");
    assert_eq!(keys(&begun), "attempt creation_timestamp id questions quiz scenario");
    assert_eq!(begun["questions"], json!([one, two]));
    let own = learner.ask("GET /quiz/evaluation/exam/intro").await.ok();
    assert_eq!(keys(&own["attempts"][0]), "attempt creation_timestamp pass score selects");

    let marked = record(json!({&one: [yes["id"]]})).await.is(201, "created")["attempt"].clone();
    assert_eq!(
        (&marked["score"], &marked["pass"], keys(&marked["corrects"])),
        (&json!(50), &json!(false), one.clone())
    );
    let all_right = json!({&one: [yes["id"]], &two: [yes["id"]]});
    record(all_right.clone()).await.says(409, "handed in");
    let raced = join_all([start(), start(), start()]).await;
    assert_eq!(raced.iter().filter(|answer| answer.status == 201).count(), 1, "{raced:?}");
    let copies = join_all([(); 4].map(|()| record(all_right.clone()))).await;
    let verdicts: Vec<_> = copies.iter().map(|copy| copy.is(201, "created")["attempt"].clone()).collect();
    assert!(verdicts.iter().all(|it| it["pass"] == true && *it == verdicts[0]), "{verdicts:?}");
    start().await.says(409, "no attempt is left");

    let seen = admin.ask(&format!("GET /a/quiz/evaluation/{}", text(&begun["id"]))).await.ok();
    assert_eq!((text(&seen["user"]), seen["attempts"][0]["corrects"].as_object().unwrap().len()), (learner.id, 2));
}
