//! Who is in a class, and how far each has come. The command and the API print the same rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::hobbyfarm::{self, Quiz, QuizEvaluation, ScheduledEvent, User};
use roadstead_labs_content::progress::{Class, Row};

use crate::{Meta as _, Records, codes};

/// The users who hold an event's code, or have redeemed one of its one-time codes.
pub fn roster(records: &Records, event: &ScheduledEvent) -> Vec<Arc<User>> {
    let one_time_codes = records.one_time_codes.labelled(EVENT_LABEL, event.name());
    let redeemers: BTreeSet<_> = one_time_codes.iter().map(|code| code.spec.user.as_str()).collect();
    let mut users = records.users.all();
    users.retain(|user| codes::holds(user, &event.spec.access_code) || redeemers.contains(user.name()));
    users
}

/// A row for each learner and scenario. Not every caller has quizzes in its tables, so they are given.
pub fn rows(
    records: &Records,
    event: &ScheduledEvent,
    quizzes: &[Arc<Quiz>],
    evaluations: &[Arc<QuizEvaluation>],
) -> Vec<Row> {
    let (users, scenarios, roster) = (records.users.all(), records.scenarios.all(), roster(records, event));
    let progress = records.progress.labelled(EVENT_LABEL, event.name());
    let class = Class {
        roster: roster.iter().map(|user| user.name()).collect(),
        emails: users.iter().map(|user| (user.name(), user.spec.email.as_str())).collect(),
        scenario_titles: scenarios
            .iter()
            .filter_map(|it| Some((it.name(), hobbyfarm::decode(&it.spec.name)?)))
            .collect(),
        quiz_titles: quizzes.iter().map(|quiz| (quiz.name(), quiz.spec.title.as_str())).collect(),
        progress: progress.iter().map(|progress| &progress.spec).collect(),
        evaluations: evaluations.iter().map(|evaluation| &evaluation.spec).collect(),
    };
    class.rows()
}
