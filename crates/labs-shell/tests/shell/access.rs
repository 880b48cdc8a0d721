//! Who gets in, and for how long.

use axum::http::Method;
use futures::StreamExt as _;
use roadstead_labs_core::Records;
use roadstead_labs_shell::Options;
use roadstead_runtime::{Resource, Scope};
use serde_json::{Value, json};

use crate::desktops::Tunnel;
use crate::lab::{Lab, eventually, id, soon, stored};
use crate::proxy::Service;
use crate::sshd::{Sshd, has_ended};

pub async fn every_route_knows_who_is_asking(lab: Lab) {
    let (sshd, service, tunnel) = (Sshd::start().await, Service::start().await, Tunnel::start().await);
    lab.host("vm", &sshd).await;
    let replica = lab.replica(Options { guacamole: Some(tunnel.address.clone()), ..Options::default() }).await;
    let port = service.port;

    // The terminal, desktop and checks, and then `/auth/`, `/pa/` and `/p/`.
    let table = [
        ("nobody", "none", [403, 403, 403, 403, 403, 403]),
        ("another learner", &lab.bob, [403, 403, 403, 403, 403, 403]),
        ("two permissions", &lab.clerk, [403, 403, 403, 403, 403, 403]),
        ("the owner", &lab.ada, [101, 101, 200, 302, 307, 200]),
        ("three permissions", &lab.proctor, [101, 403, 200, 302, 307, 200]),
        ("the narrow permission", &lab.tutor, [101, 403, 200, 302, 307, 200]),
    ];
    let handshake = async |path: &str| replica.socket(path, &[]).await.map_or_else(|(status, _)| status, |_| 101);
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
    for (who, token, expected) in table {
        let statuses = [
            handshake(&format!("/shell/vm/connect?auth={token}")).await,
            handshake(&format!("/guacShell/vm/connect?auth={token}")).await,
            replica.verify(token, json!([{"vm_id": "vm", "tasks": null}])).await.0,
            status(replica.get(&format!("/auth/{token}/p/vm/{port}/"))).await,
            status(replica.get(&format!("/pa/{token}/vm/{port}/"))).await,
            status(replica.get(&format!("/p/vm/{port}/")).header("cookie", format!("jwt={token}"))).await,
        ];
        assert_eq!(statuses, expected, "{who}");
    }

    for (path, expected) in
        [("/shell/vm/connect", 403), ("/guacShell/vm/connect", 403), ("/shell/verify", 403), ("/p/vm/1/", 400)]
    {
        assert_eq!(status(replica.get(path)).await, expected, "{path}");
    }
    assert_eq!(status(replica.get(&format!("/shell/vm/connect?auth={}", lab.ada))).await, 400);
    assert_eq!(replica.refusal("unknown", "none").await.0, 403);
    assert_eq!(replica.refusal("unknown", &lab.ada).await.0, 500);

    let health = replica.get("/shell/healthz").header("origin", "https://ui.example").send().await.unwrap();
    assert_eq!(health.headers()["access-control-allow-origin"], "*");
    let health = health.text().await.unwrap();
    assert!(health.ends_with("}\n") && serde_json::from_str::<Value>(&health).unwrap()["type"] == "ok");
    let preflight = replica.request(Method::OPTIONS, "/shell/verify").header("access-control-request-method", "POST");
    assert_eq!(preflight.send().await.unwrap().headers()["access-control-allow-headers"], "authorization,content-type");
    let mut probe = replica.socket("/shell/websocketTest", &[]).await.unwrap();
    probe.send("ping").await;
    assert_eq!(probe.until("pong").await, "pong");
    assert_eq!(probe.closed().await.0, 1000);

    let events = Scope::all(Resource::EVENTS).in_namespace(&lab.records.namespace);
    let audited = async || {
        let events = lab.records.hub.list(&events).await.unwrap();
        Vec::from_iter(events.iter().map(|event| event.parse::<Value>().unwrap()["message"].to_string()))
    };
    eventually("each of the staff has three Events", async || audited().await.len() >= 6).await;
    let audited = audited().await.concat();
    assert!(audited.contains(&format!("User {} (tutor) opened a terminal", id("tutor"))) && !audited.contains("(ada)"));
    replica.shows(r#"requests_total{route="desktop",code="101"} 1"#).await;
    assert!(!replica.metrics().await.contains(&lab.ada[..20]));
}

pub async fn it_is_cut_when_its_grounds_go(lab: Lab) {
    let (sshd, service) = (Sshd::start().await, Service::start().await);
    for name in ["tainted", "deleted", "passed-on", "kept"] {
        lab.host(name, &sshd).await;
    }
    let replica = lab.replica(Options::default()).await;
    let Records { machines, users, role_bindings, .. } = &lab.records;
    let table = [
        ("tainted", &lab.ada, "no longer in use"),
        ("deleted", &lab.ada, "machine has been deleted"),
        ("passed-on", &lab.ada, "changed hands"),
        ("kept", &lab.tutor, "withdrawn"),
        ("kept", &lab.proctor, "password changed"),
        ("kept", &lab.ada, "account has been deleted"),
    ];
    for (name, token, reason) in table {
        let mut terminal = replica.terminal(name, token).await;
        let shell = terminal.ask("echo $$").await;
        let mut socket = replica.socket(&format!("/pa/{token}/{name}/{}/echo", service.port), &[]).await.unwrap();
        let machine = stored(machines, name).await;
        match reason {
            "no longer in use" => machines.swap_status(&machine, |it| it.status.tainted = true).await.map(drop),
            "machine has been deleted" => machines.delete(&machine).await,
            "changed hands" => machines.swap(&machine, |it| it.spec.user = id("bob")).await.map(drop),
            "withdrawn" => role_bindings.delete(&*stored(role_bindings, "tutor").await).await,
            "password changed" => {
                users.swap(&stored(users, &id("proctor")).await, |it| it.spec.password = "new".into()).await.map(drop)
            }
            _ => users.delete(&*stored(users, &id("ada")).await).await,
        }
        .unwrap();

        let (code, said) = terminal.closed().await;
        assert!(code == 1000 && said.contains(reason), "{code} {said}");
        assert!(!matches!(soon("the service's socket closes", socket.0.next()).await, Some(Ok(_))));
        has_ended(&shell).await;
        assert!(replica.try_terminal(name, token).await.is_err(), "{reason}");
    }
}
