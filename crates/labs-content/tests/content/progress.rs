use roadstead_api::hobbyfarm::{Attempt, ProgressSpec, QuizEvaluationSpec};
use roadstead_labs_content::progress::{self, Class};

#[test]
fn sessions_add_up_and_the_absent_are_listed() {
    let session = |user: &str, max_step, [start, end]: [&str; 2], finished: bool| ProgressSpec {
        user: user.into(),
        scenario: "intro".into(),
        max_step,
        total_step: 3,
        started: format!("Tue Mar  2 {start}:00 UTC 2027"),
        last_update: format!("Tue Mar  2 {end}:00 UTC 2027"),
        finished: finished.to_string(),
        ..ProgressSpec::default()
    };
    let sessions = [
        session("u-a", 2, ["09:00", "09:10"], true),
        session("u-a", 0, ["08:00", "08:05"], true),
        session("u-b", 1, ["08:00", "08:01"], false),
        session("u-gone", 1, ["08:00", "never"], true),
    ];
    let attempt =
        |score, timestamp: &str| Attempt { score, pass: score > 50, timestamp: timestamp.into(), ..Attempt::default() };
    let attempts = vec![attempt(80, "then"), attempt(40, "later"), attempt(0, "")];
    let evaluation = QuizEvaluationSpec { quiz: "q".into(), user: "u-a".into(), scenario: "intro".into(), attempts };
    let class = Class {
        roster: ["u-a", "u-c"].into(),
        emails: [("u-a", "ada@example.org"), ("u-b", "Bo@example.org"), ("u-c", "=cmd()")].into(),
        scenario_titles: [("intro", "One, two".to_owned())].into(),
        quiz_titles: [("q", "Pipes")].into(),
        progress: sessions.iter().collect(),
        evaluations: vec![&evaluation],
    };
    let expected = [
        "'=cmd(),,,NotStarted,0,0,0,,,0,0,",
        "ada@example.org,intro,\"One, two\",Completed,3,3,2,2027-03-02 08:00:00,2027-03-02 09:10:00,15,1,Pipes: 80% passed",
        "Bo@example.org,intro,\"One, two\",Active,2,3,1,2027-03-02 08:00:00,2027-03-02 08:01:00,1,0,",
        "u-gone,intro,\"One, two\",Stopped,2,3,1,2027-03-02 08:00:00,,0,0,",
    ];
    assert_eq!(Vec::from_iter(progress::csv(&class.rows()).lines().skip(1)), expected);
}
