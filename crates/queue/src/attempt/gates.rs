//! Lets gated pods go, each to a node of the plan.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt as _, stream};
use roadstead_api::names;
use roadstead_ledger::PodRecord;
use roadstead_runtime::{ApiError, ObjectKey};

use super::Attempt;

const AT_ONCE: usize = 16;
const RETRY: Duration = Duration::from_secs(1);

impl Attempt<'_> {
    /// Lifts the gate of every pod that has somewhere to go. One that stays gated runs into the start timeout.
    pub async fn lift_gates(&self) {
        let gated_sets: BTreeSet<_> = self.pods.iter().filter(|pod| pod.is_gated).map(|pod| pod.pod_set).collect();
        let mut lifts = Vec::new();
        for pod_set in gated_sets {
            let key = &self.turn.workload.key;
            let open = pod_set.map(|index| self.turn.queue.ledger.read(|planner| planner.open_slots(key, index)));
            let pods: Vec<_> = self.live_pods().filter(|pod| pod.pod_set == pod_set).collect();
            lifts.extend(assign(&pods, open.unwrap_or_default()).into_iter().map(|(pod, node)| self.lift(pod, node)));
        }
        let outcomes: Vec<_> = stream::iter(lifts).buffer_unordered(AT_ONCE).collect().await;
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            self.turn.clock.look_again_in(RETRY);
            if !error.is_conflict() && !error.is_not_found() {
                self.turn.warn("GateNotLifted", &format!("Cannot let a pod go to its node: {}", error.message()));
            }
        }
    }

    async fn lift(&self, pod: &PodRecord, node: Option<String>) -> Result<(), ApiError> {
        let key = ObjectKey::new(self.namespace(), &pod.name);
        self.turn.queue.ledger.lift_gate(&self.cluster, (&key, &pod.uid), names::PLACEMENT_GATE, node.as_deref()).await
    }
}

/// Gives each gated one of a set's live pods one of the `open` slots, which are those that no bound pod fills.
///
/// A pod beyond those goes unpinned: its planned node is lost, or the workload has grown. But while a pod of the set
/// is terminating, the pod waits for that one's slot.
fn assign<'a>(pods: &[&'a PodRecord], mut open: Vec<(String, u32)>) -> Vec<(&'a PodRecord, Option<String>)> {
    let live = || pods.iter().copied();
    let on_their_way = live().filter(|pod| pod.node.is_none() && !pod.is_terminating);
    for node in on_their_way.filter_map(|pod| pod.planned_node.as_ref()) {
        if let Some((_, count)) = open.iter_mut().find(|(name, _)| name == node) {
            *count = count.saturating_sub(1);
        }
    }
    let mut slots = open.into_iter().flat_map(|(node, count)| std::iter::repeat_n(node, count as usize));
    let mut leaving = live().filter(|pod| pod.is_terminating && pod.node.is_some());
    let mut gated: Vec<_> = live().filter(|pod| pod.is_gated && !pod.is_terminating).collect();
    gated.sort_by_key(|pod| (pod.created, &pod.name));
    let lift = |pod| match slots.next() {
        Some(node) => Some((pod, Some(node))),
        None => leaving.next().is_none().then_some((pod, None)),
    };
    gated.into_iter().filter_map(lift).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attempt::tests::pod;

    fn gated(name: &str) -> PodRecord {
        PodRecord { is_gated: true, ..pod(name) }
    }

    fn assigned(pods: &[PodRecord], open: &[(&str, u32)]) -> Vec<String> {
        let open = open.iter().map(|(node, count)| (node.to_string(), *count)).collect();
        let lifts = assign(&pods.iter().collect::<Vec<_>>(), open);
        lifts.into_iter().map(|(pod, node)| format!("{}:{}", pod.name, node.as_deref().unwrap_or("any"))).collect()
    }

    #[test]
    fn each_slot_is_given_once() {
        let sent = PodRecord { planned_node: Some("n1".into()), ..pod("a") };
        assert_eq!(assigned(&[sent, gated("c"), gated("b")], &[("n1", 2), ("n2", 1)]), ["b:n1", "c:n2"]);
    }

    #[test]
    fn a_replacement_waits_for_the_slot_of_the_pod_that_it_replaces() {
        let leaving = PodRecord { node: Some("n1".into()), is_terminating: true, ..pod("a") };
        assert_eq!(assigned(&[leaving, gated("b")], &[]), [""; 0]);
    }

    #[test]
    fn a_pod_beyond_the_plan_goes_anywhere() {
        assert_eq!(assigned(&[gated("a"), gated("b")], &[("n1", 1)]), ["a:n1", "b:any"]);
    }
}
