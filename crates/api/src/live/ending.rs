//! How a job ended, as it is remembered when its pods are gone.

use serde::{Deserialize, Serialize};

/// How the pod ended that says most about a job: one that failed, one that was stopped, or one that succeeded.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ending {
    /// `Completed`, `Error`, `OOMKilled`, `Evicted` and so on. If the pod was stopped, why: `DeadlineExceeded`.
    pub reason: String,
    /// The container's exit code, if it was seen to exit.
    pub exit_code: Option<i32>,
    /// The pod. Empty if none was seen.
    pub pod: String,
    /// Its container.
    pub container: String,
    /// Its node.
    pub node: Option<String>,
    /// Whether the end of that container's log is kept. The job's `log` gives it to those who may read logs.
    pub has_log: bool,
}

impl Ending {
    /// The reason of a container that exited with a code other than 0, for no cause that Kubernetes knows.
    pub const ERROR: &str = "Error";

    /// The reason of a job that was stopped at its time limit.
    pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";

    /// The exit code, where that is all there is to say.
    pub fn bare_exit_code(&self) -> Option<i32> {
        self.exit_code.filter(|_| self.reason == Self::ERROR)
    }
}

/// The annotation `roadstead.dev/ending`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredEnding {
    /// The job's UID, so that a job created from a dump of this one does not inherit its end.
    pub uid: String,
    /// How it ended.
    #[serde(flatten)]
    pub ending: Ending,
}
