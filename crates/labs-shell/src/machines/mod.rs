//! Shells, commands and ports on a machine, whether it is a pod or a host with sshd.

mod channel;
mod check;
mod pod;
mod process;
mod ssh;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use roadstead_api::hobbyfarm::{Task, VirtualMachine};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{ApiError, ObjectKey, Resource, Shutdown};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

pub(crate) use self::channel::{Channel, Input, Output, Reader, Size, Target, Writer};
use self::check::Expectation;
pub use self::check::Verdict;
pub use self::ssh::HOST_KEY_ANNOTATION;
use crate::Options;

/// How long it may take to reach a machine and start something there.
const OPENING_TIME: Duration = Duration::from_secs(30);
/// How much of a command's output is kept, in bytes.
const LONGEST_OUTPUT: usize = 64 << 10;
pub(crate) const CHECKS_AT_ONCE: usize = 3;

/// Why something could not be done on a machine. The message is fit for its user.
#[derive(Debug, thiserror::Error)]
pub enum MachineError {
    /// Its objects do not say how to reach it, or say it wrongly.
    #[error("{0}")]
    Misconfigured(String),
    /// It does not answer, which may pass.
    #[error("cannot reach the machine: {0}")]
    Unreachable(String),
    /// It answers, and says no.
    #[error("the machine refused: {0}")]
    Refused(String),
    /// It is not the host that it was.
    #[error("the machine's host key is now {0}, which is not the one that is pinned for it")]
    HostKeyChanged(String),
    /// Nothing that speaks HTTP is on one of its ports.
    #[error("no web service answers on port {0}")]
    NoService(u16),
    /// The connection broke while in use.
    #[error("the connection to the machine was lost")]
    Lost,
    /// A command was ended at its deadline.
    #[error("the command did not end within {0:?}")]
    TimedOut(Duration),
    /// Too much is being done on it already.
    #[error("the machine is busy with too many {0}; try again")]
    Busy(&'static str),
    /// A task cannot be judged.
    #[error("{0}")]
    BadTask(String),
}

impl From<ApiError> for MachineError {
    fn from(error: ApiError) -> Self {
        Self::Unreachable(error.message())
    }
}

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Its standard output and error, up to 64 KiB. Bytes that are not UTF-8 are replaced.
    pub output: String,
    /// Whether it wrote more than that.
    pub is_truncated: bool,
    /// Its exit code.
    pub code: i64,
}

/// The way to every machine. It checks nobody's access: its caller does. Clones share connections.
#[derive(Clone)]
pub struct Machines(Arc<Shared>);

struct Shared {
    ssh: ssh::Hosts,
    pods: pod::Pods,
    checks: PerMachine<Semaphore>,
    check_time: Duration,
    shutdown: Shutdown,
}

impl Machines {
    /// No table needs to be open. Draining `shutdown` waits until abandoned commands have been ended.
    pub fn new(records: Records, shutdown: &Shutdown, options: Options) -> Self {
        Self(Arc::new(Shared {
            checks: PerMachine::default(),
            check_time: options.check_time,
            ssh: ssh::Hosts::new(records.clone(), shutdown.clone(), options.clone()),
            pods: pod::Pods::new(records, options),
            shutdown: shutdown.clone(),
        }))
    }

    /// Runs a shell command with no input, and ends it if it takes longer than `limit`.
    pub async fn run(&self, machine: &VirtualMachine, command: &str, limit: Duration) -> Result<Outcome, MachineError> {
        // Started in a task, since a command cannot be ended if its caller leaves before its process id has come.
        let (report, started) = oneshot::channel();
        let (machines, machine, command) = (self.clone(), machine.clone(), command.to_owned());
        self.0
            .shutdown
            .spawn(async move { drop(report.send(machines.open(&machine, Target::Command(&command)).await)) });
        let mut channel = started.await.map_err(|_| MachineError::Lost)??;
        timeout(limit, collect(&mut channel.reader)).await.map_err(|_| MachineError::TimedOut(limit))?
    }

    /// Runs a task's command and judges the result. Three run at a time on one machine.
    pub async fn check(&self, machine: &VirtualMachine, task: &Task) -> Result<Verdict, MachineError> {
        let expectation = Expectation::of(task)?;
        let turns = self.0.checks.get(machine, || Semaphore::new(CHECKS_AT_ONCE));
        let _turn = timeout(OPENING_TIME + self.0.check_time, turns.acquire())
            .await
            .map_err(|_| MachineError::Busy("checks"))?;
        expectation.judge(self.run(machine, &task.command, self.0.check_time).await?)
    }

    pub(crate) async fn open(&self, machine: &VirtualMachine, target: Target<'_>) -> Result<Channel, MachineError> {
        // Boxed, since a terminal's task would otherwise keep room for a handshake all its life.
        let opening = Box::pin(async {
            let channel = self.connect(machine, target).await?;
            match target {
                Target::Command(_) => process::track(self, machine, channel).await,
                Target::Shell(_) if is_pod(machine) => process::track(self, machine, channel).await,
                Target::Shell(_) | Target::Port(_) => Ok(channel),
            }
        });
        let silent = |_| MachineError::Unreachable(format!("it did not answer within {OPENING_TIME:?}"));
        timeout(OPENING_TIME, opening).await.map_err(silent)?
    }

    /// A command, and a pod's shell, start their output with [`process::ANNOUNCEMENT`].
    async fn connect(&self, machine: &VirtualMachine, target: Target<'_>) -> Result<Channel, MachineError> {
        match is_pod(machine) {
            true => self.0.pods.open(machine, target).await,
            false => self.0.ssh.open(machine, target).await,
        }
    }
}

fn is_pod(machine: &VirtualMachine) -> bool {
    !machine.status.cluster.is_empty()
}

async fn collect(reader: &mut Reader) -> Result<Outcome, MachineError> {
    let (mut output, mut is_truncated) = (Vec::new(), false);
    loop {
        match reader.read().await? {
            Output::Data(data) => {
                let room = LONGEST_OUTPUT - output.len();
                is_truncated |= data.len() > room;
                output.extend_from_slice(&data[..data.len().min(room)]);
            }
            Output::Exit(code) => {
                return Ok(Outcome { output: String::from_utf8_lossy(&output).into_owned(), is_truncated, code });
            }
        }
    }
}

/// Something that each machine has one of, for as long as anybody holds it.
pub(crate) struct PerMachine<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for PerMachine<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerMachine<T> {
    pub fn get(&self, machine: &VirtualMachine, make: impl FnOnce() -> T) -> Arc<T> {
        let mut all = self.0.lock();
        all.get(machine.uid()).and_then(Weak::upgrade).unwrap_or_else(|| {
            let made = Arc::new(make());
            all.retain(|_, held| held.strong_count() > 0);
            all.insert(machine.uid().to_owned(), Arc::downgrade(&made));
            made
        })
    }
}

/// The text in a Secret, by key.
pub(crate) struct Secrets(BTreeMap<String, String>);

impl Secrets {
    async fn named(records: &Records, name: &str) -> Result<Option<Self>, ApiError> {
        let found = records.hub.get_opt(&Resource::SECRETS, &ObjectKey::new(&records.namespace, name)).await?;
        let Some(found) = found else { return Ok(None) };
        let data = found.parse::<Secret>()?.data.into_iter().flatten();
        Ok(Some(Self(data.map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into_owned())).collect())))
    }

    /// A machine's key and password.
    pub async fn of(records: &Records, machine: &VirtualMachine) -> Result<Self, MachineError> {
        let name = &machine.spec.secret_name;
        if name.is_empty() {
            return Err(MachineError::Misconfigured("the machine has no Secret yet".to_owned()));
        }
        let missing = || MachineError::Misconfigured(format!("the machine's Secret `{name}` does not exist"));
        Self::named(records, name).await?.ok_or_else(missing)
    }

    /// Empty if it is absent.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }
}

/// The account to log in to.
pub(crate) fn account(machine: &VirtualMachine) -> &str {
    Some(machine.spec.ssh_username.as_str()).filter(|name| !name.is_empty()).unwrap_or("ubuntu")
}

/// Runs what a `Drop` cannot wait for. A runtime that has ended has closed the connections already.
fn clean_up(shutdown: &Shutdown, task: impl Future<Output = ()> + Send + 'static) {
    if tokio::runtime::Handle::try_current().is_ok() {
        shutdown.spawn(task);
    }
}
