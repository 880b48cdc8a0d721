//! Fairness among the people in one ClusterQueue: caps on what each holds, and an order by what each has used.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{PODS, Resources, UserName};
use crate::quantity::{self, QuantityError};

/// In a [`UserCap`], the resource that counts jobs.
pub const JOBS: &str = "jobs";

/// How a ClusterQueue treats its users. The default does not tell them apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserPolicy {
    /// The cap of each user.
    pub cap: UserCap,
    /// For named users, amounts that take the place of those in `cap`.
    pub exceptions: BTreeMap<UserName, UserCap>,
    /// If set, whoever has used least goes first among jobs of one priority. Use counts half once it is this old.
    pub half_life: Option<Duration>,
}

impl UserPolicy {
    /// The most that `user` may hold.
    pub fn cap_of(&self, user: Option<&UserName>) -> Resources {
        let exception = user.and_then(|user| self.exceptions.get(user));
        self.cap.0.iter().chain(exception.into_iter().flat_map(|cap| cap.0.iter())).collect()
    }
}

/// The most that one user's jobs may hold at once, over all flavors. A resource that is not stated has no cap.
///
/// ```
/// let cap: roadstead_planner::UserCap = "nvidia.com/gpu=4, jobs=10".parse()?;
/// assert_eq!(cap.0.get("jobs"), 10);
/// # Ok::<(), roadstead_planner::UserCapError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserCap(pub Resources);

/// Why a text is not a [`UserCap`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UserCapError {
    /// An entry has no name, or no `=`.
    #[error("`{0}` is not RESOURCE=AMOUNT; write caps such as `nvidia.com/gpu=4, jobs=10`")]
    Malformed(String),
    /// A resource has two entries.
    #[error("`{0}` is capped twice; state it once")]
    Repeated(String),
    /// An amount cannot be read.
    #[error(transparent)]
    Amount(#[from] QuantityError),
}

impl FromStr for UserCap {
    type Err = UserCapError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut cap = Resources::default();
        let entries = text.trim_start_matches('\u{feff}').split([',', ';', '\n']).map(str::trim);
        for entry in entries.filter(|entry| !entry.is_empty()) {
            let pair = entry.split_once('=').map(|(name, amount)| (name.trim(), amount));
            let Some((name, amount)) = pair.filter(|(name, _)| !name.is_empty()) else {
                return Err(UserCapError::Malformed(entry.chars().take(64).collect()));
            };
            let name =
                ["cpu", "memory", PODS, JOBS].into_iter().find(|it| it.eq_ignore_ascii_case(name)).unwrap_or(name);
            if cap.stated(name).is_some() {
                return Err(UserCapError::Repeated(name.to_owned()));
            }
            cap.set(name, quantity::parse(name, amount)?);
        }
        Ok(Self(cap))
    }
}

impl fmt::Display for UserCap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whose use is counted within a ClusterQueue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Holder {
    /// All jobs of a LocalQueue.
    LocalQueue { namespace: String, name: String },
    /// All jobs of one author, or all that have none.
    User(Option<UserName>),
}

/// What one holder has used. No job shows that once it is gone, so the caller stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastUse {
    /// The ClusterQueue.
    pub cluster_queue: String,
    /// Whose it is.
    pub holder: Holder,
    /// By resource, the mean amount held, with each moment weighed by its age.
    pub average: BTreeMap<String, f64>,
}

/// One user of a ClusterQueue that has a [`UserPolicy`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserView {
    /// Absent for the jobs that have no author.
    pub user: Option<UserName>,
    /// How many of the user's jobs wait.
    pub pending: usize,
    /// What the user's admitted jobs hold, with [`JOBS`] and pods.
    pub held: Resources,
    /// The user's cap.
    pub cap: Resources,
    /// Where past use is weighed: the user's largest mean share of any resource, in millionths.
    pub past_use: Option<u64>,
}

/// The one entry of a user's cap that stops a job. It displays as a phrase that follows the name of the queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapEntry {
    /// Absent for the jobs that have no author.
    pub user: Option<UserName>,
    /// The resource.
    pub resource: String,
    /// The cap.
    pub most: u64,
}

impl fmt::Display for CapEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "caps `{user}`")?,
            None => f.write_str("caps the jobs that have no author")?,
        }
        write!(f, " at {}={}", self.resource, quantity::format(&self.resource, self.most))
    }
}
