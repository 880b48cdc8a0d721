//! Learners' attempts at quizzes. They are not cached: each is read by name, and decides by compare-and-swap.

use std::sync::Arc;

use roadstead_api::hobbyfarm::names::{QUIZ_LABEL, USER_LABEL};
use roadstead_api::hobbyfarm::{Attempt, Quiz, QuizEvaluation, QuizEvaluationSpec, time};
use roadstead_labs_core::{Meta as _, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flat, edit, find, stored};
use crate::access;
use crate::access::Needs::{Right, Token};
use crate::marking::{self, Choices};
use crate::server::*;

pub fn routes() -> Vec<Route> {
    let routes = [
        route("POST /quiz/evaluation/start", Token, start, "Begins an attempt, in a scenario that a code covers"),
        route("POST /quiz/evaluation/record", Token, record, "Hands in the attempt that is open, and has it marked"),
        route("GET /quiz/evaluation/{quiz}/{scenario}", Token, get_own, "The caller's attempts"),
        route("GET /a/quiz/evaluation/{id}", Right("quizevaluations:get"), get, "A learner's attempts"),
        route("DELETE /a/quiz/evaluation/{id}/delete", Right("quizevaluations:delete"), delete, "Lets them start over"),
    ];
    routes.map(|route| route.denies(401, 403)).into()
}

fn name_for(call: &Call, quiz: &str, scenario: &str) -> String {
    format!("quizeval-{}", ids::hash(&[quiz, call.user.name(), scenario].concat(), 16))
}

/// A reply about the caller's own evaluation.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Own<T> {
    id: String,
    quiz: String,
    scenario: String,
    #[serde(flatten)]
    rest: T,
}

fn own<T>(evaluation: &QuizEvaluation, rest: T) -> Own<T> {
    let QuizEvaluationSpec { quiz, scenario, .. } = &evaluation.spec;
    Own { id: evaluation.name().to_owned(), quiz: quiz.clone(), scenario: scenario.clone(), rest }
}

#[derive(Deserialize, JsonSchema)]
struct Sitting {
    quiz: String,
    scenario: String,
}

#[derive(Serialize, JsonSchema)]
struct Begun {
    creation_timestamp: String,
    attempt: u32,
    /// Ids, in the order to ask them.
    questions: Vec<String>,
}

async fn start(call: Call, Json(Sitting { quiz, scenario }): Json<Sitting>) -> Result<Content<Own<Begun>, 201>> {
    let (records, quiz) = (&call.records, find(&call.records.quizzes, &quiz).await?);
    // Attempts are counted by scenario, so naming another would be a way to get more.
    let shows_it =
        records.scenarios.get(&scenario).is_some_and(|it| it.spec.steps.iter().any(|it| it.quiz == quiz.name()));
    if !shows_it || !access::may_work_on(&call, &scenario) {
        return Err(Refusal::denied(403, "the quiz must be in a step of a scenario that your codes cover"));
    }
    let questions = marking::draw(&quiz.spec, &mut fastrand::Rng::new());
    let selects = questions.iter().map(|id| (id.clone(), Vec::new())).collect();
    let attempt = Attempt { creation_timestamp: time::format(call.now), attempt: 1, selects, ..Attempt::default() };
    let evaluation = append(&call, &quiz, scenario, &attempt).await?;
    let (creation_timestamp, attempt) = (attempt.creation_timestamp, evaluation.spec.attempts.len() as u32);
    Ok(Content("created", own(&evaluation, Begun { creation_timestamp, attempt, questions })))
}

async fn append(call: &Call, quiz: &Quiz, scenario: String, attempt: &Attempt) -> Result<Arc<QuizEvaluation>> {
    let (table, name) = (&call.records.quiz_evaluations, name_for(call, quiz.name(), &scenario));
    let (user, attempts) = (call.user.name().to_owned(), vec![attempt.clone()]);
    let first = QuizEvaluation::new(&name, QuizEvaluationSpec { quiz: quiz.name().into(), user, scenario, attempts });
    let first = first.owned_by(quiz).with_labels([(QUIZ_LABEL, quiz.name()), (USER_LABEL, call.user.name())]);
    match table.create(&first).await {
        Err(error) if error.is_already_exists() => {}
        created => return Ok(created?),
    }
    let (most, mut is_allowed) = (marking::attempts(&quiz.spec), false);
    let add = |evaluation: &mut QuizEvaluation| {
        let number = evaluation.spec.attempts.len() as u32 + 1;
        is_allowed = number <= most;
        evaluation.spec.attempts.extend(is_allowed.then(|| Attempt { attempt: number, ..attempt.clone() }));
    };
    let evaluation = edit(table, &stored(table, &name).await?, add).await?;
    is_allowed
        .then_some(evaluation)
        .ok_or_else(|| Refusal::conflict(format!("no attempt is left of this quiz's {most}")))
}

#[derive(Deserialize, JsonSchema)]
struct Answers {
    quiz: String,
    scenario: String,
    /// The ids of the chosen answers, by their question's.
    #[serde(default)]
    answers: Choices,
}

#[derive(Serialize, JsonSchema)]
struct Marked {
    attempt: Attempt,
}

async fn record(call: Call, Json(given): Json<Answers>) -> Result<Content<Own<Marked>, 201>> {
    let (table, quiz) = (&call.records.quiz_evaluations, find(&call.records.quizzes, &given.quiz).await?);
    let evaluation = stored(table, &name_for(&call, &given.quiz, &given.scenario)).await?;
    let mut marked = None;
    let hand_in = |evaluation: &mut QuizEvaluation| {
        marked = evaluation.spec.attempts.last_mut().and_then(|attempt| {
            let mut handed_in = Attempt { timestamp: time::format(call.now), ..attempt.clone() };
            marking::mark(&quiz.spec, &mut handed_in, &given.answers);
            if attempt.timestamp.is_empty() {
                attempt.clone_from(&handed_in);
            }
            // The learner UI sends its answers once for each part of the page, and shows a refusal as a wrong answer.
            (attempt.selects == handed_in.selects).then(|| attempt.clone())
        });
    };
    edit(table, &evaluation, hand_in).await?;
    let marked = marked.ok_or_else(|| Refusal::conflict("this attempt has been handed in; start another"))?;
    Ok(Content("created", own(&evaluation, Marked { attempt: marking::disclosed(&quiz.spec, marked) })))
}

#[derive(Serialize, JsonSchema)]
struct Attempts {
    attempts: Vec<Attempt>,
}

async fn get_own(call: Call, _: ()) -> Result<Content<Own<Attempts>>> {
    let quiz = find(&call.records.quizzes, call.id()).await?;
    let evaluation = stored(&call.records.quiz_evaluations, &name_for(&call, call.id(), call.parameter(1))).await?;
    let attempts = evaluation.spec.attempts.iter().map(|it| marking::disclosed(&quiz.spec, it.clone())).collect();
    content(own(&evaluation, Attempts { attempts }))
}

async fn get(call: Call, _: ()) -> Result<Content<Flat<QuizEvaluationSpec>>> {
    content(Flat::new(call.id(), stored(&call.records.quiz_evaluations, call.id()).await?.spec.clone()))
}

async fn delete(call: Call, _: ()) -> Result<Message> {
    let table = &call.records.quiz_evaluations;
    table.delete(&*stored(table, call.id()).await?).await?;
    message("deleted", "quiz evaluation deleted")
}
