//! Quizzes: which questions an attempt asks, what it scores, and how much of that the learner sees.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::hobbyfarm::{Answer, Attempt, Question, QuizSpec};
use roadstead_labs_core::ids;

/// Every attempt is kept in one object.
const MOST_ATTEMPTS: u32 = 100;

/// Answers' ids, by their question's.
pub type Choices = BTreeMap<String, Vec<String>>;

/// Ids are not stored: they follow from titles.
pub fn question_id(question: &Question) -> String {
    format!("qsn-{}", ids::hash(&question.title, 16))
}

pub fn answer_id(answer: &Answer) -> String {
    format!("answ-{}", ids::hash(&answer.title, 16))
}

/// `none`, `standard` or `detailed`.
pub fn validation(written: &str) -> &'static str {
    ["standard", "detailed"].into_iter().find(|it| it.eq_ignore_ascii_case(written)).unwrap_or("none")
}

/// How often a learner may try.
pub fn attempts(quiz: &QuizSpec) -> u32 {
    quiz.max_attempts.clamp(1, MOST_ATTEMPTS)
}

/// Says what would keep a quiz from being marked fairly.
pub fn check(quiz: &QuizSpec) -> Result<(), String> {
    let require = |holds: bool, rule: String| if holds { Ok(()) } else { Err(rule) };
    let count = quiz.questions.len();
    let has_pool = (1..=count).contains(&(quiz.pool_size as usize));
    require(has_pool, format!("`pool_size` must be from 1 to the number of questions, {count}"))?;
    let has_attempts = (1..=MOST_ATTEMPTS).contains(&quiz.max_attempts);
    require(has_attempts, format!("`max_attempts` must be from 1 to {MOST_ATTEMPTS}"))?;
    require(quiz.success_threshold <= 100, "`success_threshold` must be from 0 to 100".to_owned())?;
    let mut titles = BTreeSet::new();
    for (number, question) in (1..).zip(&quiz.questions) {
        let answers: BTreeSet<_> = question.answers.iter().map(|answer| &answer.title).collect();
        require(titles.insert(&question.title), format!("question {number} has the title of an earlier one"))?;
        require(answers.len() == question.answers.len(), format!("question {number} has one answer twice"))?;
        require(question.weight > 0, format!("question {number} needs a `weight` above 0"))?;
        require(question.answers.iter().any(|it| it.correct), format!("question {number} has no correct answer"))?;
    }
    Ok(())
}

/// The ids of the questions for a new attempt, in the order that they are asked.
pub fn draw(quiz: &QuizSpec, random: &mut fastrand::Rng) -> Vec<String> {
    let mut questions: Vec<_> = quiz.questions.iter().map(question_id).collect();
    if quiz.shuffle {
        random.shuffle(&mut questions);
    }
    if quiz.pool_size > 0 {
        questions.truncate(quiz.pool_size as usize);
    }
    questions
}

/// Marks the questions that `attempt` asked. One that is left out is wrong, and one that was not asked is ignored.
pub fn mark(quiz: &QuizSpec, attempt: &mut Attempt, answers: &Choices) {
    let (mut earned, mut possible) = (0, 0);
    for question in &quiz.questions {
        let id = question_id(question);
        let Some(selected) = attempt.selects.get_mut(&id) else { continue };
        let given = answers.get(&id).map_or(&[][..], Vec::as_slice);
        *selected = question.answers.iter().map(answer_id).filter(|answer| given.contains(answer)).collect();
        let correct: Vec<_> = question.answers.iter().filter(|answer| answer.correct).map(answer_id).collect();
        let weight = u64::from(question.weight.max(1));
        possible += weight;
        earned += if *selected == correct { weight } else { 0 };
        attempt.corrects.insert(id, correct);
    }
    attempt.score = (100 * earned).checked_div(possible).unwrap_or(0) as u32;
    attempt.pass = attempt.score >= quiz.success_threshold;
}

/// An attempt with only those of the right answers that the quiz lets a learner see.
pub fn disclosed(quiz: &QuizSpec, mut attempt: Attempt) -> Attempt {
    let Attempt { corrects, selects, .. } = &mut attempt;
    let as_set = |answers: &Vec<String>| answers.iter().cloned().collect::<BTreeSet<_>>();
    match validation(&quiz.validation_type) {
        "detailed" => {}
        "standard" => corrects.retain(|question, right| selects.get(question).map(as_set) == Some(as_set(right))),
        _ => corrects.clear(),
    }
    attempt
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three questions that weigh 1, 2 and 3. Of the answers `a`, `b` and `c`, the first two are right.
    fn quiz() -> QuizSpec {
        let answers = ["a", "b", "c"].map(|title| Answer { title: title.into(), correct: title != "c" }).to_vec();
        let question = |weight: u32| Question {
            title: weight.to_string(),
            weight,
            answers: answers.clone(),
            ..Question::default()
        };
        let questions = (1..=3).map(question).collect();
        QuizSpec { questions, pool_size: 2, max_attempts: 1, success_threshold: 66, ..QuizSpec::default() }
    }

    fn marked(quiz: &QuizSpec, chosen: [&str; 3]) -> Attempt {
        let selects = draw(quiz, &mut fastrand::Rng::with_seed(1)).into_iter().map(|id| (id, Vec::new())).collect();
        let mut attempt = Attempt { selects, ..Attempt::default() };
        let id = |title: char| answer_id(&Answer { title: title.into(), correct: false });
        let answers = quiz.questions.iter().zip(chosen).filter(|(_, titles)| !titles.is_empty());
        let answers = answers.map(|(question, titles)| (question_id(question), titles.chars().map(id).collect()));
        mark(quiz, &mut attempt, &answers.collect());
        attempt
    }

    #[test]
    fn the_score_is_out_of_what_was_asked() {
        let table = [
            (["ab", "baa", ""], 100, true),
            (["abc", "ab", ""], 66, true),
            (["ab", "", "ab"], 33, false),
            (["", "", ""], 0, false),
        ];
        for (chosen, score, pass) in table {
            let attempt = marked(&quiz(), chosen);
            assert_eq!((attempt.score, attempt.pass, attempt.selects.len()), (score, pass, 2), "{chosen:?}");
        }
    }

    #[test]
    fn the_quiz_says_which_answers_are_shown() {
        for (validation, shown) in [("none", 0), ("", 0), ("Standard", 1), ("detailed", 2)] {
            let quiz = QuizSpec { validation_type: validation.into(), ..quiz() };
            assert_eq!(disclosed(&quiz, marked(&quiz, ["ab", "c", ""])).corrects.len(), shown, "{validation}");
        }
    }

    #[test]
    fn a_shuffled_draw_reaches_every_question_and_repeats_none() {
        let quiz = QuizSpec { shuffle: true, ..quiz() };
        let draws: Vec<_> = (0..20).map(|seed| draw(&quiz, &mut fastrand::Rng::with_seed(seed))).collect();
        assert!(draws.iter().all(|draw| draw.len() == 2 && draw[0] != draw[1]));
        assert_eq!(draws.iter().flatten().collect::<BTreeSet<_>>().len(), 3);
    }

    #[test]
    fn questions_that_would_share_an_id_are_refused() {
        let mut quiz = quiz();
        assert_eq!(check(&quiz), Ok(()));
        quiz.questions[2].title = "1".into();
        assert!(check(&quiz).unwrap_err().starts_with("question 3"));
    }
}
