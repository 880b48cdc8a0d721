//! Quizzes.

use roadstead_api::hobbyfarm::{Answer, Question, Quiz, QuizSpec};
use roadstead_labs_core::{Meta as _, ids};
use schemars::JsonSchema;
use serde::Serialize;

use super::{edit, find, stored};
use crate::access::Needs::{Or, Right};
use crate::access::Tie;
use crate::marking;
use crate::server::*;

pub fn routes() -> Vec<Route> {
    let routes = [
        route("GET /quiz/{id}", Or(Tie::OpenQuiz, "quizes:get"), get_unsolved, "A quiz, without what is correct"),
        route("GET /a/quiz/list", Right("quizes:list"), list, "Every quiz"),
        route("GET /a/quiz/{id}", Right("quizes:get"), get, "A quiz"),
        route("POST /a/quiz/create", Right("quizes:create"), create, "Creates a quiz").large(),
        route("PUT /a/quiz/{id}/update", Right("quizes:update"), update, "Replaces a quiz").large(),
        route("DELETE /a/quiz/{id}/delete", Right("quizes:delete"), delete, "Deletes a quiz, and all attempts at it"),
    ];
    routes.map(|route| route.denies(401, 403)).into()
}

#[derive(Serialize, JsonSchema)]
struct QuizView {
    id: String,
    title: String,
    issuer: String,
    shuffle: bool,
    pool_size: u32,
    max_attempts: u32,
    success_threshold: u32,
    validation_type: &'static str,
    questions: Vec<QuestionView>,
}

#[derive(Serialize, JsonSchema)]
struct QuestionView {
    id: String,
    title: String,
    description: String,
    r#type: String,
    shuffle: bool,
    failure_message: String,
    success_message: String,
    weight: u32,
    answers: Vec<AnswerView>,
}

#[derive(Serialize, JsonSchema)]
struct AnswerView {
    id: String,
    title: String,
    /// For authors only.
    #[serde(skip_serializing_if = "Option::is_none")]
    correct: Option<bool>,
}

fn view(quiz: &Quiz, is_solved: bool) -> QuizView {
    let answer = |answer: Answer| AnswerView {
        id: marking::answer_id(&answer),
        title: answer.title,
        correct: is_solved.then_some(answer.correct),
    };
    let question = |question: Question| QuestionView {
        id: marking::question_id(&question),
        title: question.title,
        description: question.description,
        r#type: question.r#type,
        shuffle: question.shuffle,
        failure_message: question.failure_message,
        success_message: question.success_message,
        weight: question.weight,
        answers: question.answers.into_iter().map(answer).collect(),
    };
    let spec = quiz.spec.clone();
    QuizView {
        id: quiz.name().to_owned(),
        max_attempts: marking::attempts(&spec),
        validation_type: marking::validation(&spec.validation_type),
        title: spec.title,
        issuer: spec.issuer,
        shuffle: spec.shuffle,
        pool_size: spec.pool_size,
        success_threshold: spec.success_threshold,
        questions: spec.questions.into_iter().map(question).collect(),
    }
}

async fn get_unsolved(call: Call, _: ()) -> Result<Content<QuizView>> {
    content(view(&*find(&call.records.quizzes, call.id()).await?, false))
}

async fn get(call: Call, _: ()) -> Result<Content<QuizView>> {
    content(view(&*find(&call.records.quizzes, call.id()).await?, true))
}

async fn list(call: Call, _: ()) -> Result<Content<Vec<QuizView>>> {
    content(call.records.quizzes.all().iter().map(|quiz| view(quiz, true)).collect())
}

fn checked(spec: QuizSpec) -> Result<QuizSpec> {
    marking::check(&spec).map_err(Refusal::bad)?;
    Ok(QuizSpec { validation_type: marking::validation(&spec.validation_type).to_owned(), ..spec })
}

async fn create(call: Call, Json(spec): Json<QuizSpec>) -> Result<Message<201>> {
    let quiz = Quiz::new(format!("quiz-{}", ids::random(16)), checked(spec)?);
    message("created", call.records.quizzes.create(&quiz).await?.name())
}

async fn update(call: Call, Json(spec): Json<QuizSpec>) -> Result<Message> {
    let (old, spec) = (stored(&call.records.quizzes, call.id()).await?, checked(spec)?);
    edit(&call.records.quizzes, &old, |quiz| quiz.spec.clone_from(&spec)).await?;
    message("updated", "")
}

async fn delete(call: Call, _: ()) -> Result<Message> {
    call.records.quizzes.delete(&*stored(&call.records.quizzes, call.id()).await?).await?;
    message("deleted", "quiz deleted")
}
