//! Backups by the pgBackRest of a running pod.
//!
//! An exec is no object, so nothing in Kubernetes says whether one ran. The repository does: whoever takes up an
//! attempt that another process began asks it whether a backup is under way or was made since, and only if neither
//! is so runs the command.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_api::schedule::{BackupType, PgBackRestTarget, WorkKind};
use roadstead_runtime::{ApiError, Backoff, Connection, Fence};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::exec::{Container, Output, only_pod};
use super::{Attempt, dispatched, options};
use crate::Problem;
use crate::run::{Findings, Outcome, Progress};

/// pgBackRest's exit code when another process has the stanza's lock.
const LOCKED: i32 = 50;
const PAUSE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
const MOST_INTERRUPTIONS: u32 = 3;

/// One `pgbackrest backup`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Command {
    pub kind: BackupType,
    /// The options that say which stanza and repository, which `info` takes too.
    pub place: Vec<String>,
    pub options: Vec<String>,
}

/// A backup that this process is seeing to. Dropping it stops the waiting, and not pgBackRest.
pub(crate) struct Running {
    outcome: Arc<OnceLock<Outcome>>,
    _task: AbortOnDropHandle<()>,
}

impl Command {
    pub(super) fn of(target: &PgBackRestTarget) -> Result<Self, String> {
        if !options::is_plain(&target.stanza) {
            return Err("the stanza may have only letters, digits, `-`, `_` and `.`".to_owned());
        }
        let mut place = vec![format!("--stanza={}", target.stanza)];
        place.extend(target.repo.map(|repo| format!("--repo={repo}")));
        let options = options::assemble(target.r#type, target.repo.unwrap_or(1), target.retention, &target.options)?;
        Ok(Self { kind: target.r#type, place, options })
    }

    fn arguments(&self, command: &str, options: &[String]) -> Vec<String> {
        [&["pgbackrest".to_owned(), command.to_owned()], &self.place[..], options].concat()
    }
}

/// Chooses the pod. The command runs once that choice is on record.
pub(super) async fn find_pod(attempt: &Attempt<'_>, target: &PgBackRestTarget) -> Result<Progress, ApiError> {
    let labels = Vec::from_iter(target.pod_labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
    Ok(match only_pod(attempt.hub(), attempt.namespace(), &labels).await? {
        Ok(pod) => dispatched(WorkKind::Pod, &pod.metadata.name.unwrap_or_default()),
        Err(message) => Progress::failed("NoPod", message),
    })
}

pub(super) fn follow(attempt: &Attempt<'_>, pod: &str) -> Progress {
    let known = attempt.attached(|it| it.backup.as_ref().map(|running| running.outcome.get().cloned()));
    if let Some(outcome) = known {
        return outcome.map_or(Progress::UNDER_WAY, |outcome| Progress::Ended(outcome, None));
    }
    let Some((Ok(command), target)) = attempt.target().pg_back_rest.map(|target| (Command::of(&target), target)) else {
        return Progress::failed("Interrupted", "The schedule no longer says which backup this was");
    };
    let (scheduler, key, began) = (attempt.scheduler, attempt.handle.key.clone(), attempt.run.started());
    let backup = Backup {
        hub: attempt.hub().clone(),
        fence: scheduler.context.fence.clone(),
        container: Container { pod: attempt.handle.beside(pod), name: target.container.unwrap_or_default() },
        began,
        is_resumed: began <= *scheduler.leading_since.lock(),
    };
    let (outcome, registry) = (Arc::new(OnceLock::new()), scheduler.registry.clone());
    let task = tokio::spawn({
        let outcome = outcome.clone();
        async move {
            let _ = outcome.set(backup.make(&command).await);
            registry.wake(key);
        }
    });
    attempt.attached(|it| it.backup = Some(Running { outcome, _task: AbortOnDropHandle::new(task) }));
    Progress::UNDER_WAY
}

/// Where and since when a backup is wanted.
pub(crate) struct Backup {
    pub hub: Connection,
    pub fence: Fence,
    pub container: Container,
    pub began: Timestamp,
    /// Whether another process may have run the command.
    pub is_resumed: bool,
}

impl Backup {
    pub async fn make(&self, command: &Command) -> Outcome {
        let (mut pause, mut interruptions, mut may_have_run) = (PAUSE, 0, self.is_resumed);
        loop {
            match self.try_once(command, may_have_run).await {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(error) if interruptions == MOST_INTERRUPTIONS => {
                    let message = format!("Cannot run pgBackRest in pod `{}`: {error}", self.container.pod.name);
                    return Outcome::Failed(Problem::new("ExecFailed", message));
                }
                Err(_) => interruptions += 1,
            }
            // Whoever held the lock may have been making this very backup.
            may_have_run = true;
            pause.wait().await;
        }
    }

    /// `None` while the stanza is busy.
    async fn try_once(&self, command: &Command, may_have_run: bool) -> Result<Option<Outcome>> {
        let made = |backup: String| Some(Outcome::Succeeded(Findings { backup, ..Findings::default() }));
        if may_have_run {
            // A repository that cannot be read has nothing to show, and the backup will say what is wrong with it.
            let info = self.info(command).await?.unwrap_or_default();
            if let Some(label) = info.made_since(self.began, command.kind) {
                return Ok(made(label));
            } else if info.status.lock.backup.held {
                return Ok(None);
            }
        }
        // An exec begins as a GET, which the connection's fence lets through.
        ensure!(self.fence.is_open(), ApiError::Fenced);
        let output = self.container.run(&self.hub, &command.arguments("backup", &command.options)).await?;
        Ok(match output.code {
            0 => {
                let info = self.info(command).await.ok().flatten().unwrap_or_default();
                made(info.backup.last().map(|backup| backup.label.clone()).unwrap_or_default())
            }
            LOCKED => None,
            _ => Some(Outcome::Failed(Problem::new("BackupFailed", complaint(&output)))),
        })
    }

    async fn info(&self, command: &Command) -> Result<Option<Info>> {
        let arguments = command.arguments("info", &["--output=json".to_owned()]);
        let output = self.container.run(&self.hub, &arguments).await?;
        Ok(serde_json::from_str::<Vec<Info>>(&output.stdout).ok().and_then(|mut stanzas| stanzas.pop()))
    }
}

/// pgBackRest writes its error to one stream or the other, as its log levels have it.
fn complaint(Output { code, stdout, stderr }: &Output) -> String {
    let error = [stderr, stdout].into_iter().find_map(|text| Some(&text[text.find("ERROR")?..])).unwrap_or(stderr);
    format!("pgBackRest ended with {code}: {}", Vec::from_iter(error.split_whitespace().take(150)).join(" "))
}

/// What `pgbackrest info` says of a stanza.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    backup: Vec<Made>,
    status: Status,
}

#[derive(Deserialize)]
struct Made {
    label: String,
    r#type: String,
    timestamp: Times,
}

#[derive(Deserialize)]
struct Times {
    start: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    lock: Locks,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Locks {
    backup: Lock,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lock {
    held: bool,
}

impl Info {
    /// A larger backup will do, since pgBackRest makes one where there is none to build on.
    fn made_since(&self, began: Timestamp, kind: BackupType) -> Option<String> {
        let is_enough = |made: &&Made| options::type_named(&made.r#type).is_some_and(|made| made <= kind);
        let since = self.backup.iter().filter(|made| made.timestamp.start >= began.as_second());
        since.filter(is_enough).map(|made| made.label.clone()).next()
    }
}
