//! Task checks. The client only names tasks: commands and answers come from the Scenario of the machine's session.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use futures::future::try_join_all;
use futures::{StreamExt as _, stream};
use roadstead_api::hobbyfarm::names::SESSION_LABEL;
use roadstead_api::hobbyfarm::{self, Task, VirtualMachine};
use roadstead_labs_core::{Meta as _, Records, machines};
use roadstead_runtime::ApiError;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::access::{Pass, bearer};
use crate::machines::CHECKS_AT_ONCE;
use crate::reply::{Reply, content};
use crate::server::Server;
use crate::{MachineError, Verdict};

const LARGEST_BODY: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
const MOST_MACHINES: usize = 16;
const MOST_TASKS: usize = 100;
/// How much of an output is shown, in bytes. The learner UI sends it all back with its next request.
const LONGEST_SHOWN: usize = 4 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    vm_id: String,
    vm_name: String,
    tasks: Vec<Picked>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Picked {
    name: String,
}

pub async fn verify(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Reply> {
    let user = server.gate.user(bearer(request.headers())).await?;
    let asked = read(request).await?;
    // Nothing runs unless all of it may.
    let passes = try_join_all(asked.iter().map(|asked| server.gate.admit(user.clone(), &asked.vm_id))).await?;
    let results = try_join_all(asked.iter().zip(&passes).map(|(asked, pass)| verify_machine(&server, pass, asked)));
    Ok(content(&results.await?.into()))
}

async fn read(request: Request) -> Result<Vec<Asked>, Reply> {
    let body = timeout(BODY_TIME, axum::body::to_bytes(request.into_body(), LARGEST_BODY)).await;
    let body = body.map_err(|_| Reply::bad_request(format!("the body did not arrive within {BODY_TIME:?}")))?;
    let too_large = format!("the body may have {LARGEST_BODY} bytes at most");
    let body = body.map_err(|_| Reply(StatusCode::PAYLOAD_TOO_LARGE, "badrequest", too_large))?;
    let asked: Vec<Asked> = serde_json::from_slice(&body)
        .and_then(hobbyfarm::from_value)
        .map_err(|error| Reply::bad_request(format!("the body is not a list of machines and their tasks: {error}")))?;
    if asked.len() > MOST_MACHINES || asked.iter().any(|asked| asked.tasks.len() > MOST_TASKS) {
        return Err(Reply::bad_request(format!(
            "ask for {MOST_MACHINES} machines at most, and {MOST_TASKS} tasks on each"
        )));
    }
    Ok(asked)
}

async fn verify_machine(server: &Server, pass: &Pass, asked: &Asked) -> Result<Value, Reply> {
    pass.audit("task checks");
    let tasks = tasks_of(&server.records, &pass.machine).await?;
    let mut seen = HashSet::new();
    let names = asked.tasks.iter().map(|picked| picked.name.as_str()).filter(|name| seen.insert(*name));
    let checks: Vec<_> = names.map(|name| check(server, &pass.machine, name, &tasks)).collect();
    let outputs: Vec<_> = pass.guard(stream::iter(checks).buffered(CHECKS_AT_ONCE).collect()).await?;
    Ok(json!({"vm_id": asked.vm_id, "vm_name": asked.vm_name, "task_outputs": outputs}))
}

/// Read afresh: a course's session moves on to its next scenario, and checks are too rare to be worth three caches.
async fn tasks_of(records: &Records, machine: &VirtualMachine) -> Result<Vec<Task>, ApiError> {
    let Some(claim) = records.claims.fresh(&machine.spec.vm_claim_id).await? else { return Ok(Vec::new()) };
    let Some(name) = machines::name_in(&claim, machine) else { return Ok(Vec::new()) };
    let Some(session) = records.sessions.fresh(claim.label(SESSION_LABEL)).await? else { return Ok(Vec::new()) };
    let Some(scenario) = records.scenarios.fresh(&session.spec.scenario).await? else { return Ok(Vec::new()) };
    let groups = scenario.spec.vm_tasks.iter().filter(|group| group.vm_name.eq_ignore_ascii_case(name));
    Ok(groups.flat_map(|group| group.tasks.iter().cloned()).collect())
}

async fn check(server: &Server, machine: &VirtualMachine, name: &str, tasks: &[Task]) -> Value {
    let unknown = Task { name: name.to_owned(), ..Task::default() };
    let (task, checked) = match tasks.iter().find(|task| task.name == name) {
        Some(task) => (task, server.machines.check(machine, task).await),
        None => (&unknown, Err(MachineError::BadTask("the scenario has no such task for this machine".to_owned()))),
    };
    let (result, verdict, error) = match checked {
        Ok(verdict) => (if verdict.success { "passed" } else { "failed" }, verdict, String::new()),
        Err(error) => ("error", Verdict::default(), error.to_string()),
    };
    server.meters.checks.get_or_create(&[("result", result)]).inc();
    let Verdict { output, code, success } = verdict;
    let shown = &output[..output.floor_char_boundary(LONGEST_SHOWN)];
    let output = json!({"actual_output_value": shown, "actual_return_code": code, "success": success});
    json!({"task": task, "task_output": output, "error": error})
}
