//! Task checks and commands, on sshd.

use std::time::Duration;

use futures::future::join_all;
use roadstead_api::hobbyfarm::Task;
use roadstead_api::hobbyfarm::names::SESSION_LABEL;
use roadstead_labs_shell::{MachineError, Machines, Options};
use roadstead_runtime::Shutdown;
use serde_json::{Value, json};

use crate::lab::{Lab, create, eventually};
use crate::sshd::{Sshd, has_ended};

pub const MINUTE: Duration = Duration::from_secs(60);

fn task(name: &str, command: &str, return_type: &str, expected: &str) -> Task {
    let [name, command, return_type, expected_output_value] = [name, command, return_type, expected].map(str::to_owned);
    Task { name, command, return_type, expected_output_value, ..Task::default() }
}

pub async fn tasks_come_from_the_scenario(lab: Lab) {
    let sshd = Sshd::start().await;
    lab.host("vm", &sshd).await;
    let tasks = [
        task("greets", "echo hello >&2", "Return_Code_And_Text", "hello"),
        task("fails", "echo no; exit 4", "Return_Code", ""),
        task("matches", "echo port 80", "Match_Regex", r"\d+$"),
        task("broken", "true", "Match_Regex", "("),
    ];
    let groups = json!([{"vm_name": "Node", "tasks": tasks}, {"vm_name": "other", "tasks": [task("foreign", "true", "Return_Code", "")]}]);
    create(&lab.records.scenarios, "lesson", json!({"spec": {"vm_tasks": groups}})).await;
    create(&lab.records.sessions, "session", json!({"spec": {"scenario": "lesson"}})).await;
    let claim = json!({"metadata": {"labels": {SESSION_LABEL: "session"}}, "spec": {"vm": {"node": {}}}});
    create(&lab.records.claims, "vm", claim).await;
    let replica = lab.replica(Options::default()).await;

    let picked = ["greets", "fails", "matches", "greets", "broken", "foreign"];
    let picked = picked.map(|name| task(name, "echo mine > ~/ran", "Return_Code", ""));
    let (status, results) =
        replica.verify(&lab.ada, json!([{"vm_id": "vm", "vm_name": "other", "tasks": picked}])).await;
    assert_eq!((status, &results[0]["vm_id"], &results[0]["vm_name"]), (200, &json!("vm"), &json!("other")));
    let rows = results[0]["task_outputs"].as_array().unwrap();
    let output = json!({"actual_output_value": "hello", "actual_return_code": 0, "success": true});
    assert_eq!(rows[0], json!({"task": tasks[0], "task_output": output, "error": ""}));
    assert_eq!(rows[1]["task_output"], json!({"actual_output_value": "no", "actual_return_code": 4, "success": false}));
    let summary =
        Value::from_iter(rows[2..].iter().map(|row| json!([row["task_output"]["success"], row["error"] != ""])));
    assert_eq!(summary, json!([[true, false], [false, true], [false, true]]));
    assert_eq!((sshd.read("ran").as_str(), sshd.accepted()), ("", 1));

    assert_eq!(replica.verify(&lab.ada, "{").await.0, 400);
    assert_eq!(replica.verify(&lab.ada, json!(vec![json!({"vm_id": "vm"}); 17])).await.0, 400);
    assert_eq!(replica.verify(&lab.ada, " ".repeat((1 << 20) + 1)).await.0, 413);
}

pub async fn commands_are_bounded(lab: Lab) {
    let sshd = Sshd::with(&["-t", "ecdsa"], "MaxSessions 2").await;
    let (machine, shutdown) = (lab.host("vm", &sshd).await, Shutdown::new());
    let machines = Machines::new(lab.own_records(), &shutdown, Options::default());

    let long = machines.run(&machine, "cat; seq 100000; exit 7", MINUTE).await.unwrap();
    assert_eq!((long.output.len(), long.is_truncated, long.code), (64 << 10, true, 7));
    let quoted =
        machines.run(&machine, r#"printf '%s|' "it's" 'a\b' $((6 * 7)); kill -KILL $$"#, MINUTE).await.unwrap();
    assert_eq!((quoted.output.as_str(), quoted.code), (r"it's|a\b|42|", 255));
    let endless = machines.run(&machine, "exec sleep 600", Duration::from_millis(100)).await;
    assert!(matches!(endless, Err(MachineError::TimedOut(_))), "{endless:?}");
    tokio::select! {
        ended = machines.run(&machine, "trap '' HUP; sleep 600 & echo $! > ~/id; wait", MINUTE) => panic!("{ended:?}"),
        () = eventually("it has started", async || sshd.read("id").ends_with('\n')) => has_ended(&sshd.read("id")).await,
    }

    // Each waits until three have started, and then counts those that are running.
    let script = "cd; touch started.$$ running.$$; until [ $(ls started.* | wc -l) -ge 3 ]; do sleep 0.05; done
        ls | grep -c running; rm running.$$";
    let task = task("crowd", script, "Match_Regex", "^[123]$");
    for verdict in join_all([&task; 7].map(|task| machines.check(&machine, task))).await {
        assert!(verdict.as_ref().unwrap().success, "{verdict:?}");
    }
}
