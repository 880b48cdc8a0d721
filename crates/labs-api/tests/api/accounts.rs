//! Accounts and codes, and the conventions of every route.

use axum::Router;
use roadstead_labs_api::Options;
use serde_json::json;

use crate::scene::*;

#[tokio::test]
async fn a_learner_registers_and_keeps_an_account() {
    let mut scene = Scene::new("accounts").await;
    scene.class().await;
    let (stranger, admin) = (scene.stranger(), scene.admin().await);
    stranger.register("Ada@example.com", "no").await.says(400, "5 to 63");
    stranger.register("", CODE).await.says(400, "`email` is required");
    assert_eq!(stranger.register("Ada@example.com", "Linux-101").await.is(201, "info"), "created user");
    assert_eq!(stranger.sign_in("ada@example.com", "wrong").await.is(401, "unauthorized"), "login failed");
    let token = text(&stranger.sign_in("ADA@example.com", PASSWORD).await.is(200, "authorized"));
    let ada = Client { token, ..scene.stranger() };

    let users = admin.ask("GET /a/user/list").await.ok();
    assert_eq!(keys(&users[0]), "access_codes email id last_login_timestamp registered_timestamp");
    let events = ada.ask("GET /auth/scheduledevents").await.ok();
    assert_eq!(
        (keys(&events[CODE]).as_str(), &events[CODE]["id"]),
        ("description end_timestamp id name", &json!("class"))
    );
    ada.form("POST /auth/settings", json!({"ctxAccessCode": ""})).await.ok();
    assert_eq!(ada.ask("GET /auth/settings").await.ok(), json!({"ctxAccessCode": "", "terminal_theme": "default"}));
    ada.form("POST /auth/accesscode", json!({"access_code": CODE})).await.says(500, "already");

    let made = admin.form("POST /a/scheduledevent/class/otacs/add/2", json!({"max_duration": "2d"})).await.ok();
    assert_eq!(keys(&made[1]), "max_duration name redeemed_timestamp user");
    let once = text(&made[0]["name"]);
    stranger.register("bob", &once).await.is(201, "info");
    ada.form("POST /auth/accesscode", json!({"access_code": once})).await.says(500, "another user");
    let bob = scene.signed_in(&scene.records.users.keyed("bob")[0]);
    assert_eq!(bob.ask(&format!("GET /scenario/list/{once}")).await.ok()[0]["id"], "intro");
    admin
        .form("PUT /a/user", json!({"id": bob.id, "accesscodes": [made[1]["name"], "Other"]}))
        .await
        .is(200, "updated");
    assert_eq!(bob.ask("GET /auth/accesscode").await.ok(), json!([made[1]["name"], "other"]));
    assert_eq!(scene.records.one_time_codes.get(&text(&made[1]["name"])).unwrap().spec.user, bob.id);
    bob.json("DELETE /auth/accesscodes", json!([made[1]["name"], "OTHER"])).await.ok();
    assert_eq!(bob.ask("GET /auth/accesscode").await.ok(), json!(null));

    let turn_on = async |name: &str| admin.json("PUT /setting/update/any", json!({"name": name, "value": true})).await;
    turn_on("strict-accesscode-validation").await.is(200, "updated");
    stranger.register("eve", "unknown").await.says(400, "no event has");
    turn_on("registration-disabled").await.is(200, "updated");
    stranger.register("eve", CODE).await.is(409, "disabled");

    scene.reroute(Options { legacy_replies: true, ..Options::default() });
    let [old_ada, old_admin] = [&ada, &admin].map(|it| Client { router: scene.router.clone(), ..it.clone() });
    assert_eq!(old_ada.ask("GET /auth/scheduledevents").await.ok(), json!({CODE: "Linux"}));
    assert_eq!(keys(&old_ada.ask("GET /scenario/intro/step/0").await.ok()), "content title");
    assert_eq!(keys(&old_admin.ask("GET /a/user/list").await.ok()[0]), "access_codes email id settings");
    assert_eq!(old_admin.ask("GET /a/scenario/categories").await.ok(), json!(null));
    old_ada.form("POST /auth/settings", json!({"only": "this"})).await.ok();
    assert_eq!(ada.ask("GET /auth/settings").await.ok(), json!({"only": "this"}));

    let change = async |old: &str| {
        ada.form("POST /auth/changepassword", json!({"old_password": old, "new_password": "n+w; é"})).await
    };
    change("wrong").await.says(500, "old password is wrong");
    change(PASSWORD).await.ok();
    ada.ask("GET /auth/settings").await.is(403, "forbidden");
    stranger.sign_in("ada@example.com", "n+w; é").await.is(200, "authorized");
}

#[tokio::test]
async fn paths_headers_and_forms_are_read_as_the_uis_send_them() {
    let mut scene = Scene::new("conventions").await;
    let (stranger, admin) = (scene.stranger(), scene.admin().await);
    for (path, location) in [("/a/user//list?a=b", "/a/user/list?a=b"), ("/x/../y", "/y"), ("//\\host", "/%5Chost")] {
        let answer = stranger.ask(&format!("GET {path}")).await;
        assert_eq!((answer.status, answer.headers["location"].to_str().unwrap()), (301, location));
        assert_eq!(answer.headers["access-control-allow-origin"], "*");
    }
    let preflight = stranger.send(stranger.request("OPTIONS /course/list//catalog").header("origin", "a"), "").await;
    assert_eq!(preflight.status, 200);
    assert_eq!(preflight.headers["access-control-allow-headers"], "authorization,content-type");
    admin.ask("GET /a/cost/list").await.says(404, "404 page not found");
    admin.ask("DELETE /a/vmset").await.says(405, "");
    admin.ask("GET /a/course/new").await.says(404, "no Course `new`");
    admin.ask("GET /a/course/..%2Fusers").await.says(404, "no Course");
    for header in ["", "Bearer", "Basic a", &admin.token] {
        stranger
            .send(stranger.request("GET /vm/absent").header("authorization", header), "")
            .await
            .is(403, "forbidden");
    }

    let part = |name, text| format!("--x\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{text}\r\n");
    let request =
        || stranger.request("POST /auth/authenticate").header("content-type", "multipart/form-data; boundary=x");
    let parts = part("email", "admin") + &part("password", PASSWORD);
    stranger.send(request(), parts.clone() + "--x--\r\n").await.is(200, "authorized");
    stranger.send(request(), parts).await.is(400, "badrequest");
    // The admin UI of HobbyFarm 3.0 escapes neither `+` nor `;`.
    let id =
        admin.send(admin.request("POST /a/scenario/new"), r#"name=Pj4+&description=YQ==&tags=["a;b"]"#).await.created();
    let scenario = admin.ask(&format!("GET /a/scenario/{id}")).await.ok();
    assert_eq!((&scenario["name"], &scenario["tags"]), (&json!("Pj4+"), &json!(["a;b"])));

    let metrics = Client { router: scene.metrics.router(), ..scene.stranger() }.ask("GET /metrics").await;
    metrics.says(200, r#"roadstead_labs_http_requests_total{method="GET",route="/vm/{id}",code="403"} 4"#);

    scene.reroute(Options { fallback: Some(Router::new().fallback(async || "shell")), ..Options::default() });
    for line in ["GET /auth/token/p/vm/80/", "GET /pa/token/vm/80//a", "OPTIONS /shell/verify"] {
        assert_eq!(scene.stranger().ask(line).await.text, "shell");
    }
    assert_eq!(scene.stranger().ask("DELETE /auth/accesscode/a").await.status, 403);
    assert_eq!(scene.stranger().ask("GET /course/list//catalog").await.status, 301);
}

#[tokio::test]
async fn a_one_time_code_counts_down_to_its_own_end_or_the_class_s_whichever_is_first() {
    let scene = Scene::new("countdown").await;
    scene.class().await;
    let (admin, learner) = (scene.admin().await, scene.user("learner", &[CODE]).await);
    for (duration, ends_with_class) in [("30d", true), ("5m", false)] {
        let made = admin.form("POST /a/scheduledevent/class/otacs/add/1", json!({"max_duration": duration})).await.ok();
        let code = text(&made[0]["name"]);
        learner.form("POST /auth/accesscode", json!({"access_code": code})).await.ok();
        let events = learner.ask("GET /auth/scheduledevents").await.ok();
        let [own, class] = [&code, CODE].map(|code| text(&events[code]["end_timestamp"]));
        assert_eq!(own == class, ends_with_class, "{events}");
    }
}

#[tokio::test]
async fn a_refusal_says_what_the_caller_lacks() {
    let scene = Scene::new("lacks").await;
    let learner = scene.user("learner", &[]).await;
    learner.ask("GET /setting/list/user-ui").await.says(403, "this needs settings/user-ui:list");
    learner.ask("PUT /session/ended/keepalive").await.says(403, "not yours, or is gone");
}
