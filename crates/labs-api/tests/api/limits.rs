//! What is refused for its size or its rate.

use std::convert::Infallible;

use axum::body::Body;
use futures::future::join_all;
use roadstead_api::hobbyfarm::encode;
use roadstead_labs_api::Options;
use serde_json::json;

use crate::scene::*;

#[tokio::test]
async fn what_is_too_large_is_refused_with_its_limit() {
    let scene = Scene::new("sizes").await;
    scene.class().await;
    let (stranger, admin) = (scene.stranger(), scene.admin().await);
    let endless = || Body::from_stream(futures::stream::repeat(Ok::<_, Infallible>("aaaaaaaa".repeat(1000))));
    stranger.send(stranger.request("POST /auth/authenticate"), endless()).await.says(413, "64 KiB");
    stranger.send(stranger.request("POST /a/scenario/new"), endless()).await.is(403, "forbidden");
    admin.send(admin.request("POST /a/scenario/new"), endless()).await.says(413, "2048 KiB");
    let scenario = json!({"name": encode("Long"), "description": "YWFh".repeat(450_000)});
    admin.form("POST /a/scenario/new", scenario).await.says(413, "1.5 MiB");

    stranger.register(&"a".repeat(255), CODE).await.says(400, "254 bytes");
    admin.form("PUT /a/user", json!({"id": admin.id, "password": "a".repeat(73)})).await.says(400, "72 bytes");
    admin.form("POST /auth/settings", json!({"a": "a".repeat(5000)})).await.ok();
    admin.form("POST /auth/settings", json!({"b": "b".repeat(5000)})).await.says(413, "8192 bytes");
    assert_eq!(keys(&admin.ask("GET /auth/settings").await.ok()), "a terminal_theme");
    admin.ask("GET /a/scheduledevent/class/otacs/add/1001").await.says(400, "at most 1000");
    admin.ask("GET /a/scheduledevent/class/otacs/add/-1").await.is(404, "not found");
    admin.form("POST /a/scheduledevent/class/otacs/add/1", json!({"max_duration": "long"})).await.says(400, "duration");
}

#[tokio::test]
async fn a_guesser_is_stopped_and_a_class_at_the_same_address_is_not() {
    let trusted_proxies = vec!["198.51.100.0/24".parse().unwrap()];
    let scene = Scene::with("rates", Options { trusted_proxies, ..Options::default() }).await;
    scene.class().await;
    let (classroom, guesser) = (scene.stranger(), scene.user("guesser", &[]).await);
    scene.admin().await;
    classroom.register("first", CODE).await.is(201, "info");

    // A token comes back now and then, so a slow machine may allow a few more.
    let tries = join_all([(); 30].map(|()| classroom.sign_in("admin", "guess"))).await;
    assert!((10..15).contains(&tries.iter().filter(|answer| answer.status == 401).count()));
    let refused = tries.iter().find(|answer| answer.status == 429).unwrap();
    refused.says(429, "too many failed sign-ins to this account from your address; try again in");
    assert!((1..=30).contains(&refused.headers["retry-after"].to_str().unwrap().parse().unwrap()));
    let proxy = Client { address: "198.51.100.1", ..scene.stranger() };
    let through = async |from: &str, password: &str| {
        let request = proxy.request("POST /auth/authenticate").header("x-forwarded-for", from);
        proxy.send(request, format!("email=admin&password={password}")).await.status
    };
    assert!(join_all([(); 4].map(|()| through(classroom.address, "guess"))).await.contains(&429));
    assert_eq!(through("192.0.2.2", PASSWORD).await, 200);

    let mut guesses = (0..30).map(|guess| json!({"access_code": format!("guess-{guess}")}));
    while guesser.form("POST /auth/accesscode", guesses.next().unwrap()).await.status == 200 {}
    assert!(guesses.len() < 10);

    let emails: Vec<_> = (0..500).map(|learner| format!("learner-{learner}")).collect();
    join_all(emails.iter().map(|email| scene.user(email, &[]))).await;
    for answer in join_all(emails.iter().map(|email| classroom.sign_in(email, PASSWORD))).await {
        answer.is(200, "authorized");
    }
    classroom.register("late", CODE).await.is(201, "info");
}
