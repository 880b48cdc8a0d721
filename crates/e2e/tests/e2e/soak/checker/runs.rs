//! Each job, offloaded pod and machine runs once, and what was asked for runs to its end.
//!
//! A run is one attempt of one Job, or else a lone pod. Kubernetes' Job controller makes a pod too many when an API
//! server dies before answering it, so pods within a run are not counted against the product.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use roadstead_e2e::Object;

use super::{annotation, label, owner};

/// On a pod: the name of the work that it is for. Labels would not do, since a delegate's are rewritten.
pub const WORK_ANNOTATION: &str = "e2e.roadstead.dev/work";
/// On a pod: the quota that it counts against.
pub const QUEUE_ANNOTATION: &str = "e2e.roadstead.dev/queue";

/// How soon what a frozen leader writes late must be undone.
pub const TIME_TO_UNDO: Duration = Duration::from_secs(5);

/// Pods that no client wrote are known by one of these.
const ORIGINS: [&str; 2] = ["roadstead.dev/lab-machine", "roadstead.dev/job-uid"];

#[derive(Default)]
pub struct Runs {
    pub freezes: Freezes,
    /// How many pods each piece of work needs.
    expected: BTreeMap<String, usize>,
    /// By work, and then by what tells its runs apart.
    seen: BTreeMap<String, BTreeMap<String, Run>>,
    charges: Vec<Charge>,
}

#[derive(Default)]
struct Run {
    /// By UID: when each pod surely existed.
    pods: BTreeMap<String, Timestamp>,
    ended: BTreeSet<String>,
    /// Of the pods that have ended.
    last_end: Option<Timestamp>,
    succeeded: usize,
    had_a_node: bool,
    is_queued: bool,
}

/// A time throughout which a pod surely held quota.
pub struct Charge {
    pub queue: String,
    pub pod: String,
    pub cpus: i64,
    pub time: Range<Timestamp>,
}

/// The times in which a frozen leader's write can take effect.
#[derive(Default)]
pub struct Freezes(Vec<Range<Timestamp>>);

impl Freezes {
    pub fn begin(&mut self, now: Timestamp) {
        self.0.push(now..Timestamp::MAX);
    }

    pub fn end(&mut self, now: Timestamp) {
        self.0.last_mut().expect("a freeze has begun").end = now + TIME_TO_UNDO;
    }

    pub fn cover(&self, time: Timestamp) -> bool {
        self.0.iter().any(|freeze| freeze.contains(&time))
    }

    /// Whether one of them covers all from `start` to `end`.
    fn span(&self, start: Timestamp, end: Timestamp) -> bool {
        self.0.iter().any(|freeze| freeze.contains(&start) && end <= freeze.end)
    }
}

impl Runs {
    pub fn expect(&mut self, work: &str, pods: usize) {
        self.expected.insert(work.to_owned(), pods);
    }

    pub fn pods(&self) -> usize {
        self.seen.values().flat_map(BTreeMap::values).map(|run| run.pods.len()).sum()
    }

    /// Those of the pods that have ended.
    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    pub fn see(&mut self, pod: &Object, exists: bool, now: Timestamp) {
        let work = annotation(pod, WORK_ANNOTATION).or_else(|| ORIGINS.iter().find_map(|key| label(pod, key)));
        let Some(work) = work.filter(|_| pod.text("/spec/schedulerName") != "admiralty-proxy") else { return };
        let attempt = label(pod, "roadstead.dev/attempt").unwrap_or_default();
        let key = format!("{}/{attempt}", owner(pod, "Job").unwrap_or(pod.uid()));
        let (run, queue) = (self.seen.entry(work.to_owned()).or_default().entry(key).or_default(), queue_of(pod));

        // Kubernetes rounds its times down to the second.
        let created = time(pod, "/metadata/creationTimestamp").map_or(now, |time| time + Duration::from_secs(1));
        let since = *run.pods.entry(pod.uid().to_owned()).or_insert(created.min(now));
        run.had_a_node |= !pod.node().is_empty();
        run.is_queued |= queue.is_some();

        let has_ended = !exists || matches!(pod.phase(), "Succeeded" | "Failed");
        if !has_ended || !run.ended.insert(pod.uid().to_owned()) {
            return;
        }
        run.succeeded += usize::from(pod.phase() == "Succeeded");
        run.last_end = run.last_end.max(end_of(pod));
        // No client announces a slot's Job, which has one pod.
        let is_needed = run.ended.len() <= self.expected.get(work).copied().unwrap_or(1);
        if let (Some((queue, cpus)), Some(until), true) = (queue, end_of(pod), is_needed) {
            self.charges.push(Charge { queue: queue.to_owned(), pod: pod.name().to_owned(), cpus, time: since..until });
        }
    }

    pub fn check_none_is_doubled(&self) -> Result<()> {
        for (work, runs) in self.seen.iter().filter(|(_, runs)| runs.len() > 1) {
            let counted = runs.iter().filter(|(_, run)| run.had_a_node && !self.may_be_undone(run));
            let counted: Vec<_> = counted.map(|(key, _)| key).collect();
            ensure!(counted.len() <= 1, "`{work}` ran {} times, by owner and attempt: {counted:?}", counted.len());
        }
        Ok(())
    }

    pub fn check_none_is_lost(&self) -> Result<()> {
        for (work, needed) in &self.expected {
            let succeeded: usize = self.seen.get(work).into_iter().flatten().map(|(_, run)| run.succeeded).sum();
            if succeeded < *needed {
                bail!("`{work}` is lost: {succeeded} of its {needed} pods succeeded");
            }
        }
        Ok(())
    }

    /// Whether a frozen leader may have admitted a run, which came to nothing and was stopped in time. A pod is judged
    /// only once it has ended, since its trail may lag.
    fn may_be_undone(&self, run: &Run) -> bool {
        let is_in_time = |&began: &Timestamp| self.freezes.span(began, run.last_end.unwrap_or(began));
        run.is_queued && run.succeeded == 0 && run.pods.values().min().is_some_and(is_in_time)
    }
}

/// Its queue and its CPUs, which are a whole number.
fn queue_of(pod: &Object) -> Option<(&str, i64)> {
    annotation(pod, QUEUE_ANNOTATION).zip(pod.text("/spec/containers/0/resources/requests/cpu").parse().ok())
}

/// When its container ended, or else when it was deleted.
fn end_of(pod: &Object) -> Option<Timestamp> {
    let grace = Duration::from_secs(pod.count("/metadata/deletionGracePeriodSeconds"));
    let deleted = time(pod, "/metadata/deletionTimestamp").map(|deadline| deadline - grace);
    time(pod, "/status/containerStatuses/0/state/terminated/finishedAt").or(deleted)
}

fn time(pod: &Object, pointer: &str) -> Option<Timestamp> {
    pod.text(pointer).parse().ok()
}

#[cfg(test)]
pub mod tests {
    use roadstead_e2e::manifest;
    use serde_json::json;

    use super::{super::complaint, *};

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A pod of one CPU in the queue `q`, which has a node.
    pub fn pod(work: &str, job: &str, name: &str, created: i64) -> Object {
        let owners = json!([{"kind": "Job", "uid": job}]);
        (manifest::pod(name).annotate(WORK_ANNOTATION, work).annotate(QUEUE_ANNOTATION, "q"))
            .with(json!({"metadata": {"uid": name, "creationTimestamp": at(created), "ownerReferences": owners}}))
            .spec(json!({"nodeName": "n"}))
    }

    pub fn ended(pod: Object, phase: &str, second: i64) -> Object {
        let container = json!({"state": {"terminated": {"finishedAt": at(second)}}});
        pod.with(json!({"status": {"phase": phase, "containerStatuses": [container]}}))
    }

    fn after(pods: impl IntoIterator<Item = Object>) -> Runs {
        let mut runs = Runs::default();
        runs.freezes.begin(at(100));
        runs.freezes.end(at(110));
        runs.expect("w", 2);
        pods.into_iter().for_each(|pod| runs.see(&pod, pod.phase().is_empty(), at(1000)));
        runs
    }

    #[test]
    fn a_second_job_or_attempt_is_caught_even_after_the_first_is_gone() {
        let first = ended(pod("w", "a", "1", 0), "Succeeded", 5);
        after([first.clone(), pod("w", "a", "2", 0), pod("w", "a", "3", 0)]).check_none_is_doubled().unwrap();
        for second in [pod("w", "b", "2", 9), pod("w", "a", "2", 9).label("roadstead.dev/attempt", "2")] {
            assert!(complaint(after([first.clone(), second]).check_none_is_doubled()).contains("`w` ran 2 times"));
        }
    }

    #[test]
    fn a_second_delegate_or_pod_of_a_machine_is_caught_once_it_has_a_node() {
        let bare = |name: &str| manifest::pod(name).with(json!({"metadata": {"uid": name}}));
        let bound = |pod: Object| pod.spec(json!({"nodeName": "n"}));
        let delegate = |name| bare(name).annotate(WORK_ANNOTATION, "w");
        let proxy = bound(delegate("proxy")).spec(json!({"schedulerName": "admiralty-proxy"}));
        after([proxy, delegate("1"), bound(delegate("2"))]).check_none_is_doubled().unwrap();
        complaint(after(["1", "2"].map(delegate).map(bound)).check_none_is_doubled());
        complaint(after(["1", "2"].map(|name| bound(bare(name).label(ORIGINS[0], "m")))).check_none_is_doubled());
    }

    #[test]
    fn only_a_run_that_a_frozen_leader_began_and_that_was_stopped_in_time_is_excused() {
        let check = |began, phase, end| {
            after([ended(pod("w", "a", "1", began), phase, end), pod("w", "b", "2", 200)]).check_none_is_doubled()
        };
        check(111, "Failed", 115).unwrap();
        complaint(check(111, "Failed", 116));
        complaint(check(111, "Succeeded", 113));
        complaint(check(120, "Failed", 122));
    }

    #[test]
    fn a_late_run_is_judged_by_the_last_of_its_pods_to_end() {
        let mut runs = after([pod("w", "a", "1", 111), pod("w", "a", "2", 111), pod("w", "b", "3", 200)]);
        runs.check_none_is_doubled().unwrap();
        for (name, end) in [("1", 121), ("2", 113)] {
            runs.see(&ended(pod("w", "a", name, 111), "Failed", end), false, at(1000));
        }
        complaint(runs.check_none_is_doubled());
    }

    #[test]
    fn work_is_lost_until_all_its_pods_have_succeeded() {
        let done = |name, phase| ended(pod("w", "a", name, 0), phase, 5);
        assert!(complaint(after([]).check_none_is_lost()).contains("0 of its 2"));
        complaint(after([done("1", "Succeeded"), done("1", "Succeeded"), done("2", "Failed")]).check_none_is_lost());
        after([done("1", "Succeeded"), done("2", "Succeeded")]).check_none_is_lost().unwrap();
    }
}
