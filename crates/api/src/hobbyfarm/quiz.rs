//! Quizzes that are marked on the server.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{kind, plain};
use crate::CustomResourceDefinition;
use crate::object::is_default;

kind! {
    /// Questions, with their answers.
    Quiz, "quizes", QuizSpec
}

/// A quiz's questions and rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QuizSpec {
    /// The title.
    pub title: String,
    /// Who stands behind it.
    pub issuer: String,
    /// Whether the questions come in a random order.
    pub shuffle: bool,
    /// How many of the questions are asked. 0 means all.
    pub pool_size: u32,
    /// How often a learner may try.
    pub max_attempts: u32,
    /// The percentage that passes.
    pub success_threshold: u32,
    /// How much of the marking the learner sees: `none`, `standard` or `detailed`.
    pub validation_type: String,
    /// The questions.
    pub questions: Vec<Question>,
}

/// One question.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Question {
    /// The question.
    pub title: String,
    /// More about it.
    pub description: String,
    /// `radio` or `checkbox`.
    pub r#type: String,
    /// Whether the answers come in a random order.
    pub shuffle: bool,
    /// What a wrong answer is told.
    pub failure_message: String,
    /// What a right answer is told.
    pub success_message: String,
    /// Its share of the score.
    pub weight: u32,
    /// The answers to choose from.
    pub answers: Vec<Answer>,
}

/// One answer to choose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Answer {
    /// The answer.
    pub title: String,
    /// Whether it is right.
    pub correct: bool,
}

kind! {
    /// One learner's attempts at one quiz in one scenario.
    QuizEvaluation, "quizevaluations", QuizEvaluationSpec
}

/// Who tried what, and how it went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QuizEvaluationSpec {
    /// The Quiz.
    pub quiz: String,
    /// The User.
    pub user: String,
    /// The Scenario.
    pub scenario: String,
    /// The attempts, oldest first.
    pub attempts: Vec<Attempt>,
}

/// One attempt at a quiz.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attempt {
    /// When it began.
    pub creation_timestamp: String,
    /// When it was handed in. Empty until then.
    #[serde(skip_serializing_if = "is_default")]
    pub timestamp: String,
    /// Its number, from 1.
    pub attempt: u32,
    /// In percent.
    pub score: u32,
    /// Whether that is enough.
    pub pass: bool,
    /// The right answers, by question.
    #[serde(skip_serializing_if = "is_default")]
    pub corrects: BTreeMap<String, Vec<String>>,
    /// The chosen answers, by question.
    pub selects: BTreeMap<String, Vec<String>>,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        plain::<Quiz>(&[("Title", ".spec.title")]),
        plain::<QuizEvaluation>(&[("Quiz", ".spec.quiz"), ("User", ".spec.user")]),
    ]
}
