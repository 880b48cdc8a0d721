//! Machines that are pods, in real containers.

use std::time::Duration;

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::names::HUB;
use roadstead_labs_core::machines::CONTAINER;
use roadstead_labs_shell::{MachineError, Machines, Options};
use roadstead_runtime::{ObjectKey, Resource, Shutdown};
use roadstead_sandbox::{Nodes, Sandbox};
use serde_json::{Value, json};

use crate::checks::MINUTE;
use crate::lab::{ACCOUNT, Hub, Lab, create, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn in_real_containers() {
    let (folder, executable) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let supervisor = executable.ancestors().nth(2).unwrap().join("roadstead");
    assert!(supervisor.is_file(), "`roadstead` is not built; run `cargo build -p roadstead` first");
    let options = roadstead_sandbox::Options::new(supervisor, folder.path().join("sandbox"));
    let sandbox = Sandbox::up(roadstead_sandbox::Options { members: 0, nodes: Some(Nodes::Containers), ..options })
        .await
        .unwrap();
    let own = sandbox.kubeconfig_for(ACCOUNT, &[]).unwrap();
    let hub = Hub::new(sandbox.kubeconfig(), &own).await;
    let lab = Lab::new(&hub).await;

    // The hub stands in for the member `far`, and is reached as a member is.
    lab.secret("roadstead-shell-far", json!({"kubeconfig": std::fs::read_to_string(&own).unwrap()})).await;
    create(&lab.records.environments, "fleet", json!({})).await;
    create(&lab.records.templates, "custom", json!({"spec": {"config_map": {"shell": "env FLAVOUR=own sh"}}})).await;
    let place = |cluster: &'static str, template: &'static str| {
        move |it: &mut VirtualMachine| {
            (it.status.cluster, it.status.environment_id) = (cluster.into(), "fleet".into());
            it.spec.vm_template_id = template.into();
        }
    };
    let (near, ..) = tokio::join!(
        lab.machine("near", place(HUB, "plain")),
        lab.machine("far", place("far", "custom")),
        lab.machine("unknown", place("unknown", "plain")),
        lab.machine("absent", place(HUB, "plain")),
        start_pod(&lab, "near"),
        start_pod(&lab, "far"),
    );
    let (replica, shutdown) = (lab.replica(Options::default()).await, Shutdown::new());
    let machines = Machines::new(lab.own_records(), &shutdown, Options::default());
    let run = async |command: &str| machines.run(&near, command, MINUTE).await.unwrap();
    let runs =
        async |pattern: &str| run(&format!("ps -o stat,args | grep -v ^Z | grep -q '{pattern}'")).await.code == 0;

    // Only the answers to its pings keep this from being given up after three heartbeats. A stall must last for two.
    let options = Options { heartbeat: Duration::from_secs(5), ..Options::default() };
    let (watchful, machine) = (Machines::new(lab.own_records(), &shutdown, options), near.clone());
    let quiet = tokio::spawn(async move { watchful.run(&machine, "sleep 17", MINUTE).await });

    let outcome = run("cat; echo \"it's\" $((6 * 7)); echo wrong >&2; exit 3").await;
    assert_eq!((outcome.output.as_str(), outcome.code), ("it's 42\nwrong\n", 3));
    let endless = machines.run(&near, "sleep 601 | cat", Duration::from_millis(200)).await;
    assert!(matches!(endless, Err(MachineError::TimedOut(_))), "{endless:?}");
    eventually("the command is ended", async || !runs("sleep 60[1]").await).await;

    // A resize travels apart from the keys.
    let mut terminal = replica.terminal("near", &lab.ada).await;
    eventually("it has its first size", async || terminal.ask("echo $TERM; stty size").await == "xterm\r\n40 80").await;
    terminal.send("\x1b[8;24;132t").await;
    eventually("it is resized", async || terminal.ask("stty size").await == "24 132").await;
    terminal.send("exit 5\n").await;
    assert_eq!(terminal.closed().await, (1000, "the shell exited with code 5".into()));

    for start in ["", "trap '' HUP; exec "] {
        let mut terminal = replica.terminal("near", &lab.ada).await;
        let shell = terminal.ask("echo $$").await;
        terminal.send(format!("{start}sleep 602\n")).await;
        eventually("the job runs", async || runs("sleep 60[2]").await).await;
        drop(terminal);
        eventually("the job is ended", async || !runs("sleep 60[2]").await).await;
        eventually("the shell is ended", async || run(&format!("kill -0 {shell}")).await.code != 0).await;
    }

    assert_eq!(replica.terminal("far", &lab.ada).await.ask("echo $FLAVOUR").await, "own");
    assert!(replica.refusal("unknown", &lab.ada).await.1.contains("roadstead lab enroll"));
    assert!(replica.refusal("absent", &lab.ada).await.1.contains("not found"));

    let fetch = async |path: &str| replica.get(path).header("cookie", format!("jwt={}", lab.ada)).send().await.unwrap();
    eventually("the service listens", async || fetch("/p/near/8080/numbers").await.status() == 200).await;
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(fetch("/p/near/8080/numbers").await.text().await.unwrap() == numbers);
    assert_eq!(fetch("/p/near/8081/").await.status(), 502);

    let mut terminal = replica.terminal("near", &lab.ada).await;
    let shell = terminal.ask("echo $$").await;
    assert_eq!(tokio::join!(terminal.closed(), replica.stop()).0.0, 1012);
    assert_ne!(run(&format!("kill -0 {shell}")).await.code, 0);
    assert_eq!(quiet.await.unwrap().unwrap().code, 0);
    sandbox.down().await.unwrap();
}

async fn start_pod(lab: &Lab, name: &str) {
    let (hub, key) = (&lab.records.hub, ObjectKey::new(&lab.records.namespace, name));
    let script = "mkdir /www; seq 100000 > /www/numbers; exec httpd -f -p 127.0.0.1:8080 -h /www";
    let container = json!({"name": CONTAINER, "image": "busybox", "command": ["sh", "-c", script]});
    let pod = json!({"metadata": {"name": name}, "spec": {"containers": [container]}});
    eventually("its account exists", async || hub.create(&Resource::PODS, &key.namespace, &pod).await.is_ok()).await;
    let phase =
        async || hub.get(&Resource::PODS, &key).await.unwrap().parse::<Value>().unwrap()["status"]["phase"].take();
    eventually("the pod runs", async || phase().await == "Running").await;
}
