//! A session's life: how it starts, how long it lasts, and how it ends.

mod start;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::duration;
use roadstead_api::hobbyfarm::names::{FINISHED_LABEL, SESSION_LABEL};
use roadstead_api::hobbyfarm::{Course, Progress, Scenario, Session, SessionStatus, time};
use roadstead_api::timestamp::later;
use roadstead_runtime::ApiError;

pub use self::start::{Request, StartError, Started, ensure_claims, start};
use crate::{Meta as _, Records};

const DEFAULT_KEEPALIVE: Duration = Duration::from_secs(5 * 60);
const DEFAULT_PAUSE: Duration = Duration::from_secs(2 * 3600);

/// How long a session lasts unattended: the course's word, or else the scenario's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// After the learner was last heard from.
    pub keepalive: Duration,
    /// After a pause began. `None` if it cannot be paused.
    pub pause: Option<Duration>,
}

impl Terms {
    /// A duration that cannot be read counts as not given.
    pub fn new(course: Option<&Course>, scenario: Option<&Scenario>) -> Self {
        let course = course.map(|it| (&it.spec.keepalive_duration, &it.spec.pause_duration, it.spec.pauseable));
        let scenario = scenario.map(|it| (&it.spec.keepalive_duration, &it.spec.pause_duration, it.spec.pauseable));
        let sources = || course.into_iter().chain(scenario);
        let read = |text: &str| duration::parse(text).ok().filter(|duration| !duration.is_zero());
        let pause = sources().find_map(|(_, pause, _)| read(pause)).unwrap_or(DEFAULT_PAUSE);
        Self {
            keepalive: sources().find_map(|(keepalive, ..)| read(keepalive)).unwrap_or(DEFAULT_KEEPALIVE),
            pause: sources().any(|(.., is_pauseable)| is_pauseable).then_some(pause),
        }
    }

    /// Those of a session's content.
    pub fn of(records: &Records, session: &Session) -> Self {
        let (course, scenario) =
            (records.courses.get(&session.spec.course), records.scenarios.get(&session.spec.scenario));
        Self::new(course.as_deref(), scenario.as_deref())
    }
}

/// A session's status. One that has none yet started when it was created, which saves a write while a learner waits.
pub fn status(session: &Session, terms: Terms) -> SessionStatus {
    if session.status != SessionStatus::default() {
        return session.status.clone();
    }
    let (start_time, end_time) = (time::format(session.created()), after(session.created(), terms.keepalive));
    SessionStatus { active: true, start_time, end_time, ..SessionStatus::default() }
}

/// When a session is over, unless the learner is heard from. For one that has been ended, that is long ago.
pub fn deadline(status: &SessionStatus) -> Timestamp {
    let read = |text: &str| time::parse(text).unwrap_or(Timestamp::UNIX_EPOCH);
    match status {
        SessionStatus { active: false, .. } | SessionStatus { finished: true, .. } => Timestamp::UNIX_EPOCH,
        SessionStatus { paused: true, .. } => read(&status.end_time).max(read(&status.paused_time)),
        _ => read(&status.end_time),
    }
}

/// Whether a session goes on at `now`.
pub fn is_live(records: &Records, session: &Session, now: Timestamp) -> bool {
    !session.is_deleting() && now < deadline(&status(session, Terms::of(records, session)))
}

/// What a learner, or the end of a class, does to a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The learner is still there.
    KeepAlive,
    /// The learner is away, and will be back. It does nothing where the terms allow no pause.
    Pause,
    /// The learner is back.
    Resume,
    /// It is over.
    End,
}

impl Change {
    /// Nothing revives a session that is over.
    pub fn apply(self, status: &mut SessionStatus, terms: Terms, now: Timestamp) {
        match (self, terms.pause) {
            (Self::End, _) if status.active => (status.active, status.end_time) = (false, time::format(now)),
            _ if deadline(status) <= now => {}
            (Self::KeepAlive, _) if !status.paused => status.end_time = after(now, terms.keepalive),
            (Self::Pause, Some(pause)) => (status.paused, status.paused_time) = (true, after(now, pause)),
            (Self::Resume, _) => {
                (status.paused, status.paused_time, status.end_time) =
                    (false, String::new(), after(now, terms.keepalive));
            }
            _ => {}
        }
    }
}

/// Stores a change, and returns the status after it. `None` if the session is gone.
pub async fn change(
    records: &Records,
    session: &Arc<Session>,
    change: Change,
    now: Timestamp,
) -> Result<Option<SessionStatus>, ApiError> {
    let terms = Terms::of(records, session);
    let edit = |session: &mut Session| {
        session.status = status(session, terms);
        change.apply(&mut session.status, terms, now);
    };
    Ok(records.sessions.update_status(session, edit).await?.map(|session| session.status.clone()))
}

/// Whether a learner is still working on it.
pub fn is_open(progress: &Progress) -> bool {
    progress.spec.finished != "true"
}

/// The cached Progress of a session that is open.
pub fn open_progress(records: &Records, session: &str) -> Vec<Arc<Progress>> {
    records.progress.labelled(SESSION_LABEL, session).into_iter().filter(|progress| is_open(progress)).collect()
}

/// Marks a Progress as finished.
pub async fn finish_progress(records: &Records, progress: &Arc<Progress>, now: Timestamp) -> Result<(), ApiError> {
    let finish = |progress: &mut Progress| {
        if is_open(progress) {
            (progress.spec.finished, progress.spec.last_update) = ("true".to_owned(), time::format(now));
        }
        progress.set_label(FINISHED_LABEL, true);
    };
    records.progress.update(progress, finish).await.map(drop)
}

fn after(now: Timestamp, duration: Duration) -> String {
    time::format(later(now, duration))
}

#[cfg(test)]
mod tests {
    use roadstead_api::hobbyfarm::{CourseSpec, ScenarioSpec};

    use super::Change::*;
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_session_lasts_by_its_changes() {
        let terms = Terms { keepalive: 5 * MINUTE, pause: Some(60 * MINUTE) };
        let table: [(&[(u32, Change)], u32); 7] = [
            (&[], 5),
            (&[(4, KeepAlive)], 9),
            (&[(5, KeepAlive), (6, Resume), (7, Pause)], 5),
            (&[(1, Pause), (59, KeepAlive)], 61),
            (&[(1, Pause), (30, Resume)], 35),
            (&[(1, Pause), (2, End)], 0),
            (&[(1, End), (1, Resume), (1, KeepAlive)], 0),
        ];
        for (changes, expected) in table {
            let mut status = status(&Session::default(), terms);
            for &(minute, change) in changes {
                change.apply(&mut status, terms, Timestamp::UNIX_EPOCH + minute * MINUTE);
            }
            assert_eq!(deadline(&status), Timestamp::UNIX_EPOCH + expected * MINUTE, "{changes:?}");
        }
    }

    #[test]
    fn the_course_wins_unless_its_duration_is_unreadable() {
        let (keepalive_duration, pause_duration) = ("soon".to_owned(), "3m".to_owned());
        let course = Course::new("c", CourseSpec { keepalive_duration, pause_duration, ..CourseSpec::default() });
        let (keepalive_duration, pause_duration) = ("7m".to_owned(), "9m".to_owned());
        let spec = ScenarioSpec { keepalive_duration, pause_duration, pauseable: true, ..ScenarioSpec::default() };
        let terms = Terms::new(Some(&course), Some(&Scenario::new("s", spec)));
        assert_eq!(terms, Terms { keepalive: 7 * MINUTE, pause: Some(3 * MINUTE) });
        assert_eq!(Terms::new(Some(&course), None), Terms { keepalive: DEFAULT_KEEPALIVE, pause: None });
    }
}
