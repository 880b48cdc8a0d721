//! How far each learner of a class has come.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use roadstead_api::hobbyfarm::{ProgressSpec, QuizEvaluationSpec, time};
use serde::Serialize;

use crate::sheet;

/// What is known of one class. Every key is an object's name.
#[derive(Debug, Default)]
pub struct Class<'a> {
    /// The users who hold one of its codes.
    pub roster: BTreeSet<&'a str>,
    /// Every user's email.
    pub emails: BTreeMap<&'a str, &'a str>,
    /// Every scenario's title.
    pub scenario_titles: BTreeMap<&'a str, String>,
    /// Every quiz's title.
    pub quiz_titles: BTreeMap<&'a str, &'a str>,
    /// The class's Progress objects.
    pub progress: Vec<&'a ProgressSpec>,
    /// Anyone's attempts at quizzes.
    pub evaluations: Vec<&'a QuizEvaluationSpec>,
}

/// One learner's work on one scenario, over all of their sessions.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// The email, or the User's name if the account is gone.
    pub learner: String,
    /// The Scenario. Empty for a learner who has started none.
    pub scenario: String,
    /// Its title.
    pub title: String,
    /// Whether they are at it.
    pub state: State,
    /// The furthest step that they opened, from 1.
    pub step: i64,
    /// How many steps there are.
    pub steps: i64,
    /// How often they started it.
    pub sessions: usize,
    /// When they first did.
    pub started: Option<Timestamp>,
    /// When they last moved, or their session ended.
    pub last_seen: Option<Timestamp>,
    /// The time in its sessions, to the nearest minute.
    pub minutes: i64,
    /// The quizzes that they handed in.
    pub quizzes: Vec<QuizResult>,
}

/// Whether a learner is at work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum State {
    /// They are on the roster, and no more.
    #[default]
    NotStarted,
    /// They have a session.
    Active,
    /// They have none, and came to the last step.
    Completed,
    /// They have none, and did not.
    Stopped,
}

/// A learner's best at one quiz.
#[derive(Debug, PartialEq, Serialize)]
pub struct QuizResult {
    /// The quiz's title.
    pub quiz: String,
    /// In percent.
    pub score: u32,
    /// Whether any attempt passed.
    pub passed: bool,
    /// How many were handed in.
    pub attempts: usize,
}

impl Class<'_> {
    /// In order of learner, and then of starting.
    pub fn rows(&self) -> Vec<Row> {
        let mut work: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for progress in &self.progress {
            work.entry((progress.user.as_str(), progress.scenario.as_str())).or_default().push(*progress);
        }
        let mut quizzes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for evaluation in &self.evaluations {
            let key = (evaluation.user.as_str(), evaluation.scenario.as_str());
            quizzes.entry(key).or_default().extend(self.result(evaluation));
        }
        let started: BTreeSet<_> = work.keys().map(|(user, _)| *user).collect();
        let mut rows: Vec<_> = self.roster.difference(&started).map(|user| self.blank(user)).collect();
        for (key @ (user, scenario), sessions) in &work {
            rows.push(Row { quizzes: quizzes.remove(key).unwrap_or_default(), ..self.row(user, scenario, sessions) });
        }
        rows.sort_by_cached_key(|row| (row.learner.to_lowercase(), row.started));
        rows
    }

    fn blank(&self, user: &str) -> Row {
        Row { learner: self.emails.get(user).copied().unwrap_or(user).to_owned(), ..Row::default() }
    }

    fn row(&self, user: &str, scenario: &str, sessions: &[&ProgressSpec]) -> Row {
        let spans = || sessions.iter().map(|it| (time::parse(&it.started).ok(), time::parse(&it.last_update).ok()));
        let seconds: i64 =
            spans().filter_map(|(start, end)| Some((end?.as_second() - start?.as_second()).max(0))).sum();
        let furthest =
            sessions.iter().map(|it| (it.max_step.saturating_add(1).min(it.total_step), it.total_step)).max();
        let (step, steps) = furthest.unwrap_or_default();
        Row {
            scenario: scenario.to_owned(),
            title: self.scenario_titles.get(scenario).map_or("", |title| title.trim()).to_owned(),
            state: match sessions.iter().any(|it| it.finished != "true") {
                true => State::Active,
                false if step == steps && steps > 0 => State::Completed,
                false => State::Stopped,
            },
            step,
            steps,
            sessions: sessions.len(),
            started: spans().filter_map(|(start, _)| start).min(),
            last_seen: spans().filter_map(|(_, end)| end).max(),
            minutes: (seconds + 30) / 60,
            ..self.blank(user)
        }
    }

    fn result(&self, evaluation: &QuizEvaluationSpec) -> Option<QuizResult> {
        let handed_in = || evaluation.attempts.iter().filter(|attempt| !attempt.timestamp.is_empty());
        Some(QuizResult {
            quiz: self.quiz_titles.get(evaluation.quiz.as_str()).copied().unwrap_or(&evaluation.quiz).to_owned(),
            score: handed_in().map(|attempt| attempt.score).max()?,
            passed: handed_in().any(|attempt| attempt.pass),
            attempts: handed_in().count(),
        })
    }
}

impl Row {
    /// The quizzes, in words.
    pub fn quiz_summary(&self) -> String {
        let words =
            |it: &QuizResult| format!("{}: {}% {}", it.quiz, it.score, if it.passed { "passed" } else { "failed" });
        Vec::from_iter(self.quizzes.iter().map(words)).join(", ")
    }
}

/// The rows as CSV, with a header. Times are in UTC, in the form that spreadsheets take for times.
pub fn csv(rows: &[Row]) -> String {
    let header =
        "learner,scenario,title,state,step,steps,sessions,started_utc,last_seen_utc,minutes,quizzes_passed,quizzes\n";
    let time = |time: Option<Timestamp>| time.map(|time| time.strftime("%F %T").to_string()).unwrap_or_default();
    let line = |row: &Row| {
        sheet::row([
            row.learner.clone(),
            row.scenario.clone(),
            row.title.clone(),
            format!("{:?}", row.state),
            row.step.to_string(),
            row.steps.to_string(),
            row.sessions.to_string(),
            time(row.started),
            time(row.last_seen),
            row.minutes.to_string(),
            row.quizzes.iter().filter(|quiz| quiz.passed).count().to_string(),
            row.quiz_summary(),
        ])
    };
    std::iter::once(header.to_owned()).chain(rows.iter().map(line)).collect()
}
