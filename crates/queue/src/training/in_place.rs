//! A job that the hub's operator runs. Its templates are pinned in the write that resumes it, and put back afterwards.
//!
//! JobSet lets only labels, node selectors, tolerations and gates change on a suspended job, so pods are pinned by gates.

use anyhow::Result;
use roadstead_api::names;
use roadstead_api::training::Framework;
use serde::Deserialize as _;
use serde_json::{Map, Value, json};

use super::Pods;
use crate::admission::{Admission, Stop, Then, encode, reason};
use crate::attempt::Attempt;
use crate::manifest::{Scheduling, unpin};
use crate::turn::{Turn, Write};

/// Pins the job's templates, in one write with `resume`.
pub(super) async fn start(framework: Framework, attempt: &Attempt<'_>, resume: &Value) -> Result<Option<Stop>> {
    let turn = attempt.turn;
    let Some(raw) = turn.fetch().await? else { return Ok(None) };
    let written: Value = raw.parse()?;
    let refused = |message| Ok(Some(Stop::new(Then::BackOff, reason::REFUSED, message)));
    let Pods { mut contents, pointers, .. } =
        match Pods::to_run(framework, written.clone(), &turn.queue.ledger.defaults(attempt.namespace())) {
            Ok(pods) => pods,
            Err(problem) => return refused(problem),
        };
    let scheduling = |pointer: String| {
        let said = written.pointer(&pointer).and_then(|template| Scheduling::deserialize(&template["spec"]).ok());
        (pointer, json!(said.unwrap_or_default()))
    };
    let original = Value::Object(pointers.into_iter().map(scheduling).collect::<Map<_, _>>());
    contents.pin_by_gates(attempt.admission);
    let Some((_, mut job)) = contents.place(attempt).0.pop() else { return Ok(None) };
    json_patch::merge(&mut job, resume);
    job["metadata"]["annotations"][names::ADMISSION_ANNOTATION] =
        encode(&Admission { original: Some(original), ..attempt.admission.clone() });
    match turn.replace(job).await {
        Err(error) if error.is_refusal() => refused(format!("The hub refused to resume the job: {}", error.message())),
        answer => Ok(answer.map(|_| None)?),
    }
}

/// Puts back what each template said by the `original`, in one write with `patch`.
pub(super) async fn restore(turn: &Turn<'_>, original: &Value, patch: &Value) -> Result<Write> {
    let Some(raw) = turn.fetch().await? else { return Ok(Write::Stale) };
    let mut job: Value = raw.parse()?;
    json_patch::merge(&mut job, patch);
    for (pointer, scheduling) in original.as_object().into_iter().flatten() {
        if let Some(template) = job.pointer_mut(pointer).filter(|template| template.is_object()) {
            unpin(template, Some(scheduling));
        }
    }
    Ok(turn.replace(job).await?)
}
