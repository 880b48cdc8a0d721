//! Guards reserved room against pods that Roadstead does not queue, and hands it to its owners.
//!
//! ```text
//! Planner::all_held_room ─┬─> survey ─> a need for each node ─┬─> steps ─> taints, placeholders, gates, evictions
//! pods that join ─────────┘                 watches ─> marks ─┘
//! ```
//!
//! Nothing is remembered about what was written. Each node's marks are compared with its need whenever either changes,
//! and when a leader starts or a cluster returns, so marks that a crash or an outage left are removed like any others.

mod eviction;
mod joiners;
mod marks;
mod steps;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, stream};
use parking_lot::Mutex;
use roadstead_api::names::{JOB_UID_LABEL, PLACEHOLDER_PRIORITY_CLASS, RESERVATION_GATE};
use roadstead_fleet::{Cluster, hold};
use roadstead_planner::{ClusterName, HeldRoom, Resources};
use roadstead_runtime::{ApiError, Connection, Events, ObjectKey, Raw, Resource, Rights, Shutdown, WorkQueue};
use serde_json::Value;
use tokio::sync::Notify;

pub(crate) use self::joiners::{Joiner, Joiners};
pub(crate) use self::marks::{Marks, NodeMarks, Placeholder, PlaceholderState};
use self::steps::{Need, steps};
use crate::pinning::pin_to_node;
use crate::{Ledger, job_key};

const WORKERS: usize = 32;
const WRITES_AT_ONCE: usize = 8;
const RETRY: Duration = Duration::from_secs(2);
/// How often a node under maintenance is checked for pods that tolerate the taint.
const EVICTION_INTERVAL: Duration = Duration::from_secs(15);
/// The scheduler learns of nodes and of pods by separate watches. It must know of a taint before it sees room come free.
const TAINT_HEAD_START: Duration = Duration::from_millis(250);

/// By cluster and node.
type Needs = BTreeMap<ClusterName, BTreeMap<String, Need>>;

pub(crate) struct Holder {
    /// As of the last survey. A cluster that is absent was not fresh, and is left alone.
    needs: Mutex<Needs>,
    obstacles: Mutex<BTreeMap<(ClusterName, String), Obstacle>>,
    changed: Notify,
    work: WorkQueue<Task>,
}

/// Why a node cannot be held or emptied.
#[derive(Clone, PartialEq)]
pub(crate) struct Obstacle {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    /// Brings a node's marks in line with its need.
    Hold(ClusterName, String),
    /// Lifts the gate of the pod with this key and UID, which gets no slot.
    LetGo(ClusterName, ObjectKey, String),
}

impl Holder {
    pub(crate) fn new() -> Self {
        Self { needs: Mutex::default(), obstacles: Mutex::default(), changed: Notify::new(), work: WorkQueue::new() }
    }

    /// Held room, the marks or the pods that join may have changed.
    pub(crate) fn wake(&self) {
        self.changed.notify_one();
    }

    /// What keeps one of the room's nodes from being held or emptied.
    pub(crate) fn obstacle(&self, room: &HeldRoom) -> Option<Obstacle> {
        let obstacles = self.obstacles.lock();
        room.nodes.iter().find_map(|held| obstacles.get(&(room.cluster.clone(), held.node.clone())).cloned())
    }
}

pub(crate) fn rights(namespace: &str) -> Rights {
    let placeholders = Rights::new().allow(&Resource::PODS, &["create", "delete"]).within(namespace);
    placeholders.allow(&Resource::PODS, &["patch"]).and(hold::rights())
}

pub(crate) fn start(ledger: &Arc<Ledger>, events: Events, shutdown: &Shutdown) {
    let (ledger, stopping) = (ledger.clone(), shutdown.clone());
    shutdown.spawn_cancellable(async move {
        ledger.leading().await;
        let work = |task| {
            let ledger = ledger.clone();
            async move {
                match task {
                    Task::Hold(cluster, node) => hold_node(&ledger, &cluster, &node).await,
                    Task::LetGo(cluster, pod, uid) => {
                        if let Some(cluster) = ledger.fleet.cluster(cluster.as_str()) {
                            ledger.lift_gate(&cluster, (&pod, &uid), RESERVATION_GATE, None).await?;
                        }
                        Ok(None)
                    }
                }
            }
        };
        tokio::join!(survey::run(&ledger, &events), ledger.holder.work.run(WORKERS, &stopping, work));
    });
}

/// Where placeholders are kept in `cluster`.
pub(crate) fn namespace<'a>(ledger: &'a Ledger, cluster: &'a Cluster) -> &'a str {
    match cluster.connection() {
        Some(member) if !cluster.is_hub() => member.default_namespace(),
        _ => &ledger.options.namespace,
    }
}

async fn hold_node(ledger: &Ledger, name: &ClusterName, node: &str) -> Result<Option<Duration>> {
    let need = ledger.holder.needs.lock().get(name).map(|needs| needs.get(node).cloned().unwrap_or_default());
    let Some(need) = need else { return Ok(None) };
    let Some((cluster, marks)) = ledger.books.lock().marks_on(name, node) else { return Ok(Some(RETRY)) };
    let Some(connection) = cluster.connection() else { return Ok(None) };
    let visit = Visit { ledger, cluster: &cluster, connection, node };

    let outcome = visit.run(&need, &marks).await;
    let obstacle = match &outcome {
        Ok(Outcome::Blocked(message)) => Some(Obstacle { reason: "EvictionBlocked", message: message.clone() }),
        // Where only a placeholder is refused, the taint stays on and holds the room in its place.
        Err(error) if error.is_refusal() && (need.is_emptied || need.awaits_owner || !visit.is_tainted()) => {
            let message = format!("The room on node `{node}` cannot be held: {}", error.message());
            Some(Obstacle { reason: "NotHeld", message })
        }
        _ => None,
    };
    let (key, obstacle) = ((name.clone(), node.to_owned()), obstacle.filter(|_| !need.reservations.is_empty()));
    let before = match &obstacle {
        Some(obstacle) => ledger.holder.obstacles.lock().insert(key, obstacle.clone()),
        None => ledger.holder.obstacles.lock().remove(&key),
    };
    if before != obstacle {
        ledger.register.review(&need.reservations);
    }
    Ok(match outcome.with_context(|| format!("cannot hold reserved room on node `{node}` of `{name}`"))? {
        Outcome::Done => need.is_emptied.then_some(EVICTION_INTERVAL),
        Outcome::NotYet | Outcome::Blocked(_) => Some(RETRY),
    })
}

enum Outcome {
    Done,
    /// The node is missing, or another hub's taint is in the place of ours.
    NotYet,
    /// A pod cannot be evicted, for this reason.
    Blocked(String),
}

/// One turn at one node.
struct Visit<'a> {
    ledger: &'a Ledger,
    cluster: &'a Cluster,
    connection: &'a Connection,
    node: &'a str,
}

impl Visit<'_> {
    async fn run(&self, need: &Need, marks: &NodeMarks) -> Result<Outcome, ApiError> {
        let steps = steps(need, marks);
        if steps.wants_taint && !marks.is_tainted {
            if !self.set_taint(true).await? {
                return Ok(Outcome::NotYet);
            }
            if !steps.delete.is_empty() {
                tokio::time::sleep(TAINT_HEAD_START).await;
            }
        }
        all(steps.delete.iter().map(|placeholder| self.delete(placeholder)).collect()).await?;
        // Only now: an owner that found no room might preempt a neighbour, and would spare the placeholder.
        all(need.gated.iter().map(|(pod, uid)| self.send_in(pod, uid)).collect()).await?;
        // A kubelet that refuses one placeholder is likely to refuse the next.
        if steps.delete.iter().any(|placeholder| placeholder.state == PlaceholderState::Ended) {
            tokio::time::sleep(RETRY).await;
        }
        all(steps.create.iter().map(|requests| self.create(requests)).collect()).await?;
        if !steps.wants_taint && marks.is_tainted {
            self.set_taint(false).await?;
        }
        if need.is_emptied
            && let Some(cause) = eviction::empty(self.connection, self.node, |pod| self.is_admitted(pod)).await?
        {
            return Ok(Outcome::Blocked(cause));
        }
        Ok(Outcome::Done)
    }

    /// Says whether the node has the taint afterwards.
    async fn set_taint(&self, is_wanted: bool) -> Result<bool, ApiError> {
        let name = self.cluster.name();
        if let Some(node) = hold::set_taint(self.connection, self.ledger.fleet.hub_id(), self.node, is_wanted).await? {
            let watch = self.ledger.books.lock().node_watch(name.as_str());
            watch.inspect(|watch| watch.assume(&node));
        }
        Ok(self.is_tainted())
    }

    fn is_tainted(&self) -> bool {
        self.ledger.books.lock().marks_on(self.cluster.name(), self.node).is_some_and(|(_, marks)| marks.is_tainted)
    }

    async fn send_in(&self, pod: &ObjectKey, uid: &str) -> Result<(), ApiError> {
        self.ledger.lift_gate(self.cluster, (pod, uid), RESERVATION_GATE, Some(self.node)).await
    }

    async fn create(&self, requests: &Resources) -> Result<(), ApiError> {
        let (ledger, namespace) = (self.ledger, namespace(self.ledger, self.cluster));
        let mut pod = hold::placeholder(ledger.fleet.hub_id(), &ledger.options.placeholder_image, self.node, requests);
        pin_to_node(&mut pod, self.node);
        let created = self.connection.create(&Resource::PODS, namespace, &pod).await;
        // `roadstead rbac` and `roadstead cluster add` make the class. Under wider rights, that is not left to the user.
        if created.as_ref().is_err_and(|error| error.message().contains(PLACEHOLDER_PRIORITY_CLASS)) {
            let _ = self.connection.create(&Resource::PRIORITY_CLASSES, "", hold::priority_class()).await;
        }
        ledger.assume_pod(self.cluster.name().as_str(), &created?);
        Ok(())
    }

    async fn delete(&self, placeholder: &Placeholder) -> Result<(), ApiError> {
        let key = ObjectKey::new(namespace(self.ledger, self.cluster), &placeholder.name);
        self.connection.delete_now(&Resource::PODS, &key, Some(&placeholder.uid)).await?;
        self.ledger.books.lock().sight_placeholder(self.cluster.name(), &placeholder.name, None);
        Ok(())
    }

    /// The planner stops a job whole, and without counting against its retries.
    fn is_admitted(&self, pod: &Raw) -> bool {
        let object: Value = pod.parse().unwrap_or_default();
        let job = object["metadata"]["labels"][JOB_UID_LABEL].as_str().map(|uid| job_key(pod.namespace(), uid));
        job.is_some_and(|job| self.ledger.read(|planner| planner.allocation(&job).is_some()))
    }
}

/// Makes every write, even if one fails.
async fn all(writes: Vec<impl Future<Output = Result<(), ApiError>>>) -> Result<(), ApiError> {
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}
