//! What a log is replayed on: the size of the machine, its queues, and what is reserved.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use roadstead_planner::{
    Backfill, Cluster, ClusterQueue, Flavor, FlavorQuota, LabelSelector, LocalQueue, Node, Options, PODS, Planner,
    QueueingStrategy, QuotaConfig, ResourceGroup, Resources, Time, UserName, UserPolicy, Window,
};

use crate::Owner;

/// The LocalQueue of jobs that have none of their own.
const DEFAULT: &str = "default";

/// The name of the one cluster, and of its one node.
pub(crate) const MACHINE: &str = "machine";

/// Everything about a replay but the jobs.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The size of the machine.
    pub processors: u32,
    /// The instant from which the log counts.
    pub start: Time,
    /// The policy of every ClusterQueue. Without one, each in `quota` keeps its own.
    pub policy: Option<Policy>,
    /// The queues. Without them there is one, which owns the whole machine.
    pub quota: Option<QuotaConfig>,
    /// How a job finds its LocalQueue in `quota`.
    pub queue_by: QueueBy,
    /// The reservations, which are booked in this order before any job arrives.
    pub bookings: Vec<Booking>,
    /// Whether jobs that state a time limit stay out of reserved room that they might have to give back.
    pub no_borrowing: bool,
}

/// The order in which a queue starts its jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// In order of arrival, and none passes another.
    Fifo,
    /// In order of arrival, and any that fits passes those that do not.
    BestEffort,
    /// In order of arrival, and a job passes only if it will not delay the first.
    Easy,
    /// As `Easy`, but small jobs go first until a job has waited for a day.
    #[default]
    Balanced,
}

/// The field of the log that names a job's LocalQueue, as in `group-3`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueBy {
    /// Its user's group.
    #[default]
    Group,
    /// Its user.
    User,
    /// Its queue.
    Queue,
}

/// A reservation, whose owner is taken to use all of every window.
#[derive(Clone, Debug)]
pub struct Booking {
    /// Its name.
    pub name: String,
    /// The namespace and name of the LocalQueue that it is charged to. It counts only where there is quota.
    pub queue: Option<(String, String)>,
    /// How many processors it holds.
    pub processors: u32,
    /// When.
    pub windows: Arc<dyn Windows>,
}

/// The windows of a reservation. They may repeat for ever, since nobody knows beforehand how long a replay lasts.
pub trait Windows: fmt::Debug {
    /// Those that overlap `span`: whole, in order and without overlap.
    fn within(&self, span: Window) -> Vec<Window>;
}

impl Windows for Vec<Window> {
    fn within(&self, span: Window) -> Vec<Window> {
        self.iter().copied().filter(|window| window.overlaps(span)).collect()
    }
}

/// Why a log cannot be replayed on a [`Setup`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetupError {
    /// A job has no queue to go to.
    #[error("the job on line {line} has no queue: there is no LocalQueue {}", either(.wanted.as_deref()))]
    NoQueue {
        /// The job's line.
        line: usize,
        /// The name that its owner gives.
        wanted: Option<String>,
    },
    /// Jobs have no namespace, so they could go to either.
    #[error("two namespaces have a LocalQueue `{0}`; keep one")]
    AmbiguousQueue(String),
    /// A queue would admit nothing.
    #[error("queue `{queue}` is inactive: {cause}")]
    InactiveQueue {
        /// Its name.
        queue: String,
        /// Why.
        cause: String,
    },
    /// The planner does not confirm a reservation.
    #[error("reservation `{name}` is refused: {cause}")]
    Refused {
        /// Its name.
        name: String,
        /// What is short.
        cause: String,
    },
}

fn either(wanted: Option<&str>) -> String {
    wanted.map_or_else(|| format!("`{DEFAULT}`"), |wanted| format!("`{wanted}` or `{DEFAULT}`"))
}

impl Setup {
    /// The policy of every queue, unless each keeps its own.
    pub fn common_policy(&self) -> Option<Policy> {
        self.policy.or(self.quota.is_none().then(Policy::default))
    }

    /// A planner that knows the machine and its queues.
    pub(crate) fn planner(&self) -> Planner {
        // A simulated job is gone the moment that it is told to stop.
        let mut planner = Planner::new(Options { margin: Duration::ZERO, ..Options::default() });
        let mut allocatable = cpus(self.processors);
        allocatable.set(PODS, self.processors.into());
        planner.put_cluster(Cluster::new(MACHINE));
        planner.put_node(&MACHINE.into(), Node { name: MACHINE.into(), allocatable, ready: true, ..Node::default() });
        planner.set_quota(self.effective_quota());
        planner
    }

    /// The time limit that a LocalQueue gives to the jobs that state none.
    pub(crate) fn default_limit(&self, namespace: &str, queue: &str) -> Option<Duration> {
        let quota = self.quota.as_ref()?;
        let local = quota.local_queues.get(&(namespace.to_owned(), queue.to_owned()))?;
        let policy = quota.cluster_queues.get(&local.cluster_queue)?.time;
        policy.default_time_limit.into_iter().chain(policy.max_time_limit).min()
    }

    /// A job's author, if any queue has a use for it. The planner has less to do while like jobs share a group.
    pub(crate) fn author(&self, owner: Owner) -> Option<UserName> {
        let matters = self.quota.as_ref()?.cluster_queues.values().any(|queue| queue.users != UserPolicy::default());
        owner.user.filter(|_| matters).map(|number| format!("user-{number}").into())
    }

    /// The quota as the planner is given it. The machine is of one kind and a log has no namespaces, so whatever
    /// selects nodes or namespaces is left out.
    fn effective_quota(&self) -> QuotaConfig {
        let mut quota = self.quota.clone().unwrap_or_else(|| self.whole_machine());
        for queue in quota.cluster_queues.values_mut() {
            queue.namespace_selector = Some(LabelSelector::default());
            // Windows are booked at least a year ahead.
            queue.time.max_reservation_lead = None;
            self.common_policy().inspect(|policy| policy.apply(queue));
        }
        for flavor in quota.flavors.values_mut() {
            *flavor = Flavor { unsupported: std::mem::take(&mut flavor.unsupported), ..Flavor::default() };
        }
        quota
    }

    fn whole_machine(&self) -> QuotaConfig {
        let flavor = FlavorQuota { name: DEFAULT.into(), nominal: cpus(self.processors), ..FlavorQuota::default() };
        let resource_groups = vec![ResourceGroup { covered_resources: vec!["cpu".into()], flavors: vec![flavor] }];
        let door = LocalQueue { cluster_queue: DEFAULT.into(), ..LocalQueue::default() };
        QuotaConfig {
            flavors: [(DEFAULT.into(), Flavor::default())].into(),
            cluster_queues: [(DEFAULT.into(), ClusterQueue { resource_groups, ..ClusterQueue::default() })].into(),
            local_queues: [((DEFAULT.into(), DEFAULT.into()), door)].into(),
            ..QuotaConfig::default()
        }
    }

    /// The namespace and name of the LocalQueue that `booking` is charged to. As on a hub, `default` need not exist.
    pub(crate) fn charged_for<'a>(&self, booking: &'a Booking) -> Option<(&'a str, &'a str)> {
        let (quota, queue) = self.quota.as_ref().zip(booking.queue.as_ref())?;
        (queue.1 != DEFAULT || quota.local_queues.contains_key(queue)).then_some((&queue.0, &queue.1))
    }

    /// The namespace and name of the LocalQueue for the job on `line`.
    pub(crate) fn queue_for(&self, line: usize, owner: Owner) -> Result<(&str, &str), SetupError> {
        let Some(quota) = &self.quota else { return Ok((DEFAULT, DEFAULT)) };
        let wanted = match self.queue_by {
            QueueBy::Group => owner.group.map(|number| format!("group-{number}")),
            QueueBy::User => owner.user.map(|number| format!("user-{number}")),
            QueueBy::Queue => owner.queue.map(|number| format!("queue-{number}")),
        };
        for name in wanted.as_deref().into_iter().chain([DEFAULT]) {
            let mut found = quota.local_queues.keys().filter(|(_, it)| it == name);
            match (found.next(), found.next()) {
                (Some((namespace, name)), None) => return Ok((namespace, name)),
                (Some(_), Some(_)) => return Err(SetupError::AmbiguousQueue(name.to_owned())),
                (None, _) => {}
            }
        }
        Err(SetupError::NoQueue { line, wanted })
    }
}

/// So many processors, as the planner counts them.
pub(crate) fn cpus(processors: u32) -> Resources {
    [("cpu", u64::from(processors) * 1000)].into_iter().collect()
}

impl Policy {
    fn apply(self, queue: &mut ClusterQueue) {
        (queue.strategy, queue.time.backfill) = match self {
            Self::Fifo => (QueueingStrategy::StrictFifo, None),
            Self::BestEffort => (QueueingStrategy::BestEffortFifo, None),
            Self::Easy => (queue.strategy, Some(Backfill::Easy)),
            Self::Balanced => (queue.strategy, Some(Backfill::Balanced)),
        };
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fifo => "fifo",
            Self::BestEffort => "best-effort",
            Self::Easy => "easy",
            Self::Balanced => "balanced",
        })
    }
}
