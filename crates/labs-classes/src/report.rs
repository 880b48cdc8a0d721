//! The writes that no learner waits for. They give way to binding, and many changes share one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_api::hobbyfarm::Session;
use roadstead_labs_core::sessions::{self, Terms};
use tokio::time::Instant;

use crate::controller::{Controller, Outcome};
use crate::{claim, set};

/// A pause in binding that ends a rush.
const LULL: Duration = Duration::from_millis(200);
/// Reports are held back for this much of a rush at most.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Report {
    Claim(String),
    /// A claim whose place in line has changed, and may soon change again.
    Place(String),
    Session(String),
    Set(String),
}

impl Report {
    /// How long changes are gathered.
    pub fn delay(&self) -> Duration {
        match self {
            Self::Place(_) => Duration::from_secs(1),
            Self::Claim(_) | Self::Session(_) | Self::Set(_) => LULL,
        }
    }
}

/// Whether a class is starting: when the present run of bindings began, and when its latest was.
#[derive(Default)]
pub(crate) struct Rush(Mutex<Option<(Instant, Instant)>>);

impl Rush {
    pub fn note_binding(&self) {
        let (mut rush, now) = (self.0.lock(), Instant::now());
        let began = rush.filter(|(_, latest)| now < *latest + LULL).map_or(now, |(began, _)| began);
        *rush = Some((began, now));
    }

    fn is_on(&self) -> bool {
        self.0.lock().is_some_and(|(began, latest)| latest.elapsed() < LULL && began.elapsed() < PATIENCE)
    }
}

pub(crate) async fn write(controller: Arc<Controller>, report: Report) -> Outcome {
    while controller.rush.is_on() {
        tokio::time::sleep(LULL).await;
    }
    let records = &controller.background;
    let written = match report {
        Report::Claim(name) | Report::Place(name) => claim::report(&controller, &name).await,
        Report::Session(name) => {
            let Some(session) = records.sessions.get(&name) else { return Ok(None) };
            let terms = Terms::of(records, &session);
            let fill = |session: &mut Session| session.status = sessions::status(session, terms);
            records.sessions.swap_status(&session, fill).await.map(drop)
        }
        Report::Set(name) => {
            let Some(seen) = records.sets.get(&name) else { return Ok(None) };
            let status = set::status(&controller, &seen);
            records.sets.swap_status(&seen, |it| it.status = status).await.map(drop)
        }
    };
    match written {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rush_holds_reports_back_until_a_lull_but_not_for_ever() {
        let (rush, start) = (Rush::default(), Instant::now());
        rush.note_binding();
        while rush.is_on() {
            tokio::time::advance(LULL / 2).await;
            rush.note_binding();
        }
        assert_eq!(start.elapsed(), PATIENCE);
        tokio::time::advance(LULL).await;
        rush.note_binding();
        assert!(rush.is_on());
        tokio::time::advance(LULL).await;
        assert!(!rush.is_on());
    }
}
