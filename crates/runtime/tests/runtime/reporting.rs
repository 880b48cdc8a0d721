use std::time::Duration;

use roadstead_runtime::{Events, Health, Metrics, ObjectRef, Resource, Scope, Shutdown, serve_http};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
};

use crate::scene::{Scene, get};

#[tokio::test]
async fn events_are_coalesced_shortened_and_flushed_on_shutdown() {
    let scene = Scene::new("events").await;
    let shutdown = Shutdown::new();
    let events = Events::start(scene.user_with(roadstead_runtime::rights(scene.namespace)).await, "me", &shutdown);
    let object = ObjectRef::of(&Resource::CONFIG_MAPS, &scene.put(&"a".repeat(253), "1").await);
    for _ in 0..3 {
        events.normal(&object, "Repeated", "again");
    }
    events.warning(&object, "Wordy", "é".repeat(5000));
    shutdown.request();
    // Flushing gets only two seconds, so the clock stands still until the server has answered. A paused clock does not
    // advance while a blocking task runs.
    tokio::time::pause();
    for _ in 0..3600 {
        if scene.requests("").await >= 2 {
            break;
        }
        tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(25))).await.unwrap();
    }
    tokio::time::resume();
    assert!(shutdown.drain(Duration::from_secs(60)).await);

    let written = scene.admin.list(&Scope::all(Resource::EVENTS).in_namespace(scene.namespace)).await.unwrap();
    let summary =
        |event: Value| format!("{} {} {}", event["type"], event["count"], event["message"].as_str().unwrap().len());
    let written: Vec<_> = written.iter().map(|event| summary(event.parse().unwrap())).collect();
    assert_eq!(written, [r#""Normal" 3 5"#, r#""Warning" 1 1023"#]);
    assert_eq!(scene.requests("").await, 2);
}

#[tokio::test]
async fn readiness_names_what_it_waits_for_and_ends_when_stopping_begins() {
    let (health, shutdown) = (Health::new(), Shutdown::new());
    let starting = health.hold("start-up");
    health.wait_for("caches", || true);
    let address = serve_http("127.0.0.1:0".parse().unwrap(), health.router(&shutdown), &shutdown).await.unwrap();
    let probe = async |path: &str| {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        format!("{} {}", answer.split(' ').nth(1).unwrap(), answer.lines().last().unwrap())
    };
    assert_eq!(probe("/readyz").await, "503 waiting for: start-up");
    drop(starting);
    assert_eq!(probe("/readyz").await, "200 ok");
    shutdown.request();
    assert_eq!(probe("/readyz").await, "503 stopping");
    assert_eq!(probe("/healthz").await, "200 ok");
}

#[tokio::test]
async fn metrics_describe_the_process() {
    let (_, page) = get(Metrics::new("1.2.3").router(), "/metrics").await;
    for start in
        [r#"roadstead_build_info{version="1.2.3"} 1"#, "process_cpu_seconds_total ", "process_resident_memory_bytes "]
    {
        assert!(page.lines().any(|line| line.starts_with(start)), "no {start} in {page}");
    }
}
