//! What the queue stores on a job. These two annotations are all of its state, and a stored format.
//!
//! ```text
//!              admit                 stop                  release
//!   waiting ──────────▶ admission ─────────▶ admission.stop ─────────▶ requeue (waiting again)
//! ```
//!
//! Each arrow is one compare-and-swap, written before its effect. So whoever reads the job next, after any crash,
//! knows where to look for its pods and what remains to be done.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_planner::{Allocation, ClusterName, Demand, Loan};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::attempt::Item;

/// The annotation `roadstead.dev/admission`: the job holds this room, and may run there and nowhere else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Admission {
    /// The job's UID, so that a job created from a dump of this one does not inherit its room.
    pub uid: String,
    /// 1 for the first admission.
    pub attempt: u32,
    #[serde(flatten)]
    pub allocation: Allocation,
    /// The objects that a wrapper creates. They are named here so that no edit to the wrapper can orphan them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
    /// What the pod template of a Job that runs in place said about nodes before it was pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Value>,
    /// That Job's `activeDeadlineSeconds` was added by this admission, and is not its author's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adds_deadline: bool,
    /// Its volumes may not suit the planned nodes, so kube-scheduler chooses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unpinned: bool,
    /// Present once the attempt is being ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
}

impl Admission {
    /// Whether the job went through a queue. One that was found running did not, and its pods are not pinned.
    pub fn is_planned(&self) -> bool {
        !self.allocation.pod_sets.is_empty()
    }

    /// How long this attempt was granted, if it has an end.
    pub fn length(&self) -> Option<Duration> {
        self.allocation.end.map(|end| end.since(self.allocation.start))
    }

    /// Tells the owner of a job in `namespace` where it runs, and on what terms.
    pub fn summary(&self, namespace: &str) -> String {
        let Allocation { cluster, borrowed, reservation, .. } = &self.allocation;
        match (borrowed, reservation) {
            (Some(Loan { until, reservation }), _) => {
                let until = Timestamp::from_second(until.0 / 1000).unwrap_or(Timestamp::MAX);
                let reservation = name_within(namespace, reservation).unwrap_or(ELSEWHERE);
                format!(
                    "Admitted to cluster {cluster}, in room that is reserved for {reservation} from {until}; \
                     if it has not finished, it is requeued in time to be gone by then"
                )
            }
            (None, Some(reservation)) => format!("Admitted to cluster {cluster}, in the reservation {reservation}"),
            (None, None) => format!("Admitted to cluster {cluster}"),
        }
    }
}

/// Stands in a message for a name that its reader may not see.
pub(crate) const ELSEWHERE: &str = "another namespace";

/// `name`, which is `namespace/name`, if those who work in `namespace` may see it.
pub(crate) fn name_within<'a>(namespace: &str, name: &'a str) -> Option<&'a str> {
    name.split_once('/').is_some_and(|(its, _)| its == namespace).then_some(name)
}

/// Why an attempt is being ended, and what follows when its pods are gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stop {
    pub reason: String,
    pub message: String,
    pub then: Then,
    /// As `namespace/name`, or `reservation namespace/name`. What is in another namespace is not named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<String>,
}

/// What becomes of a job after an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Then {
    /// It did nothing wrong, and may be admitted at once.
    Requeue,
    /// It is held for a while first.
    BackOff,
    /// It may be admitted at once, but for a while not to the same cluster.
    Elsewhere,
    /// It is not tried again.
    Fail,
}

/// Values of [`Stop::reason`] that are the same for every kind of job.
pub(crate) mod reason {
    pub const PREEMPTED: &str = "Preempted";
    pub const SUSPENDED: &str = "Suspended";
    pub const RESIZED: &str = "Resized";
    pub const START_TIMEOUT: &str = "StartTimeout";
    pub const REFUSED: &str = "Refused";
    pub const MISSING_CONFIGURATION: &str = "MissingConfiguration";
    pub const OVERBOOKED: &str = "Overbooked";
    pub const CLUSTER_LEAVING: &str = "ClusterLeaving";
    pub const CLUSTER_LOST: &str = "ClusterLost";
}

impl Stop {
    pub fn new(then: Then, reason: &str, message: impl Into<String>) -> Stop {
        Stop { reason: reason.to_owned(), message: message.into(), then, preempted_by: None }
    }
}

/// The annotation `roadstead.dev/requeue`: how the job's last attempt ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Requeue {
    pub attempts: u32,
    /// How many of them went wrong, as opposed to being preempted or moved. The back-off grows with it.
    pub setbacks: u32,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<String>,
    /// When the back-off ends. It holds the job from the clusters in `avoid`, or from all if that is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub avoid: BTreeSet<ClusterName>,
    /// The cluster on whose volumes it may have left checkpoints, and to which it therefore returns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<ClusterName>,
    /// Its pods did not start on their planned nodes, perhaps since those could attach no more volumes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unpin: bool,
}

impl Requeue {
    /// The record that replaces `earlier` when `admission` ends. `backoff` gives its end by the number of setbacks.
    pub fn after(
        earlier: Option<&Requeue>,
        admission: &Admission,
        stop: &Stop,
        backoff: impl FnOnce(u32) -> Timestamp,
    ) -> Requeue {
        let is_setback = stop.then != Then::Requeue;
        let setbacks = earlier.map_or(0, |earlier| earlier.setbacks).saturating_add(is_setback.into());
        let mut avoid = BTreeSet::new();
        if stop.then == Then::Elsewhere {
            avoid.extend(earlier.into_iter().flat_map(|earlier| earlier.avoid.iter().cloned()));
            avoid.insert(admission.allocation.cluster.clone());
        }
        Requeue {
            attempts: admission.attempt,
            setbacks,
            reason: stop.reason.clone(),
            message: stop.message.clone(),
            preempted_by: stop.preempted_by.clone(),
            until: is_setback.then(|| backoff(setbacks)),
            avoid,
            home: earlier.and_then(|earlier| earlier.home.clone()),
            unpin: false,
        }
    }

    /// Adds what follows from the volumes of the job, whose `admission` has ended.
    pub fn with_volumes(self, demand: &Demand, admission: &Admission, stop: &Stop) -> Requeue {
        let home = match stop.reason.as_str() {
            _ if !demand.leaves_data() => None,
            // Its owner, or the fleet's, has chosen that it should start afresh rather than wait for that cluster.
            reason::CLUSTER_LOST | reason::CLUSTER_LEAVING => None,
            // It never ran.
            reason::REFUSED | reason::MISSING_CONFIGURATION => self.home,
            _ => Some(admission.allocation.cluster.clone()),
        };
        let unpin = stop.reason == reason::START_TIMEOUT && !admission.unpinned && demand.volumes().next().is_some();
        Requeue { home, unpin, ..self }
    }

    /// The time before which no cluster may take the job.
    pub fn not_before(&self) -> Option<Timestamp> {
        self.until.filter(|_| self.avoid.is_empty())
    }
}

/// An annotation's value.
pub(crate) fn encode(record: &impl Serialize) -> Value {
    // These records hold only strings, numbers and maps with string keys, which always serialize.
    serde_json::to_string(record).map_or(Value::Null, Value::String)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"uid":"u","attempt":2,"cluster":"east","clusterQueue":"research","podSets":[{"nodes":[["n1",2]],"flavors":{"cpu":"spot"}}],"start":1000,"stop":{"reason":"Preempted","message":"m","then":"Requeue","preemptedBy":"a/b"}}"#;

    fn requeue(earlier: Option<&Requeue>, cluster: &str, then: Then) -> Requeue {
        let mut admission: Admission = serde_json::from_str(STORED).unwrap();
        admission.allocation.cluster = cluster.into();
        let backoff = |setbacks| Timestamp::from_second(i64::from(setbacks)).unwrap();
        Requeue::after(earlier, &admission, &Stop::new(then, "Reason", "message"), backoff)
    }

    #[test]
    fn the_stored_form_reads_back_unchanged() {
        let admission: Admission = serde_json::from_str(STORED).unwrap();
        assert_eq!(admission.allocation.pod_sets[0].nodes, [("n1".to_owned(), 2)]);
        assert_eq!(encode(&admission), STORED);
    }

    #[test]
    fn a_borrower_is_told_from_whom_and_until_when() {
        let mut admission: Admission = serde_json::from_str(STORED).unwrap();
        assert_eq!(admission.summary("lab"), "Admitted to cluster east");
        admission.allocation.borrowed =
            Some(Loan { until: roadstead_planner::Time(60_000), reservation: "lab/class".into() });
        assert!(admission.summary("lab").contains("reserved for lab/class from 1970-01-01T00:01:00Z"));
        assert!(admission.summary("la").contains("reserved for another namespace from"));
    }

    #[test]
    fn only_setbacks_lengthen_the_back_off() {
        let first = requeue(None, "east", Then::BackOff);
        let preempted = requeue(Some(&first), "east", Then::Requeue);
        let second = requeue(Some(&preempted), "east", Then::BackOff);
        let ends = [first, preempted, second].map(|requeue| requeue.not_before().map(|time| time.as_second()));
        assert_eq!(ends, [Some(1), None, Some(2)]);
    }

    fn mounting(is_read_only: bool) -> Demand {
        let mut set = roadstead_planner::PodSet::default();
        set.constraints.volumes.push(roadstead_planner::Volume::Claim { name: "data".into(), is_read_only });
        Demand { pod_sets: vec![set], ..Demand::default() }
    }

    #[test]
    fn a_job_returns_to_where_it_may_have_written() {
        let admission: Admission = serde_json::from_str(STORED).unwrap();
        for (demand, earlier, reason, home) in [
            (mounting(false), None, reason::PREEMPTED, Some("east")),
            (mounting(false), Some("west"), reason::START_TIMEOUT, Some("east")),
            (mounting(false), None, reason::REFUSED, None),
            (mounting(false), Some("east"), reason::REFUSED, Some("east")),
            (mounting(false), Some("east"), reason::CLUSTER_LOST, None),
            (mounting(true), None, reason::PREEMPTED, None),
            (Demand::default(), None, reason::PREEMPTED, None),
        ] {
            let earlier = Requeue { home: earlier.map(ClusterName::from), ..Requeue::default() };
            let stop = Stop::new(Then::Requeue, reason, "message");
            let after = Requeue::after(Some(&earlier), &admission, &stop, |_| Timestamp::MAX);
            assert_eq!(after.with_volumes(&demand, &admission, &stop).home, home.map(ClusterName::from), "{reason}");
        }
    }

    #[test]
    fn a_job_with_volumes_that_does_not_start_is_tried_pinned_and_unpinned_in_turn() {
        let stop = Stop::new(Then::BackOff, reason::START_TIMEOUT, "message");
        for (demand, unpinned, unpin) in
            [(mounting(true), false, true), (mounting(true), true, false), (Demand::default(), false, false)]
        {
            let admission = Admission { unpinned, ..serde_json::from_str(STORED).unwrap() };
            assert_eq!(Requeue::default().with_volumes(&demand, &admission, &stop).unpin, unpin);
        }
    }

    #[test]
    fn clusters_that_refuse_in_a_row_are_all_avoided() {
        let both = requeue(Some(&requeue(None, "east", Then::Elsewhere)), "west", Then::Elsewhere);
        assert_eq!(both.avoid, ["east".into(), "west".into()].into());
        assert_eq!(both.not_before(), None);
    }
}
