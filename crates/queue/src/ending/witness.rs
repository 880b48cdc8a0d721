//! Which of a job's pods says most about its end.

use std::cmp::Reverse;

use roadstead_api::live::{Ending, JobState};
use roadstead_ledger::{PodPhase, PodRecord};
use roadstead_planner::Time;

/// The reason of a pod that was last seen on its way out, with its containers still running.
pub(super) const STOPPED: &str = "Stopped";

/// How a pod comes to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Failed,
    Stopped,
    Succeeded,
}

impl Fate {
    pub fn befell(self, pod: &PodRecord) -> bool {
        match self {
            Fate::Failed => pod.phase == PodPhase::Failed && !pod.is_terminating,
            Fate::Stopped => pod.is_terminating && pod.has_started,
            Fate::Succeeded => pod.phase == PodPhase::Succeeded,
        }
    }
}

/// What one pod showed when it was looked at.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Glimpse {
    pub ending: Ending,
    pub tail: Option<Vec<u8>>,
    pub created: Time,
    /// Whether the pod had finished, and so has no more to show.
    pub is_final: bool,
}

/// One pod of each fate, from one attempt.
#[derive(Clone, Debug)]
pub(super) struct Witness {
    pub attempt: u32,
    glimpses: [Option<Glimpse>; 3],
}

impl Witness {
    pub fn new(attempt: u32) -> Witness {
        Witness { attempt, glimpses: Default::default() }
    }

    /// The pod that would add to what is known. That is the newest, since the last try is the one that ends a job. Of a
    /// gang that was created together it is the first to be seen, which is likely to have brought the others down.
    pub fn wants<'a>(&self, fate: Fate, pods: &'a [PodRecord]) -> Option<&'a PodRecord> {
        let adds = |pod: &&PodRecord| match &self.glimpses[fate as usize] {
            Some(seen) if seen.ending.pod == pod.name => !seen.is_final && pod.phase.is_finished(),
            Some(seen) => pod.created > seen.created,
            None => true,
        };
        pods.iter().filter(|pod| fate.befell(pod)).filter(adds).min_by_key(|pod| (Reverse(pod.created), &pod.name))
    }

    /// A second look at a pod may find less than the first, if the pod has gone meanwhile.
    pub fn record(&mut self, fate: Fate, mut glimpse: Glimpse) {
        let slot = &mut self.glimpses[fate as usize];
        if let Some(earlier) = slot.take().filter(|earlier| earlier.ending.pod == glimpse.ending.pod) {
            glimpse.tail = glimpse.tail.or(earlier.tail);
            if glimpse.ending.reason == STOPPED {
                glimpse.ending = earlier.ending;
            }
        }
        *slot = Some(glimpse);
    }

    /// What to keep of a job that ended in `state`, for a `reason` of its own.
    pub fn conclude(self, state: JobState, reason: Option<&str>) -> Option<Glimpse> {
        let [failed, stopped, succeeded] = self.glimpses;
        if state == JobState::Succeeded {
            return succeeded.or(stopped.filter(|glimpse| glimpse.ending.exit_code == Some(0)));
        }
        let is_overdue = reason == Some(Ending::DEADLINE_EXCEEDED);
        let stopped = stopped.map(|mut glimpse| {
            if let Some(reason) = reason.filter(|_| is_overdue || glimpse.ending.reason == STOPPED) {
                reason.clone_into(&mut glimpse.ending.reason);
            }
            glimpse
        });
        if is_overdue { stopped.or(failed) } else { failed.or(stopped) }
    }
}

#[cfg(test)]
mod tests {
    use super::PodPhase::{Failed, Running, Succeeded};
    use super::*;
    use crate::attempt::tests::pod;

    fn at(name: &str, created: i64, phase: PodPhase) -> PodRecord {
        PodRecord { created: Time(created), phase, has_started: true, ..pod(name) }
    }

    fn going(pod: PodRecord) -> PodRecord {
        PodRecord { is_terminating: true, ..pod }
    }

    /// Shows a witness each list of pods in turn. Returns it, and how many looks it took.
    fn watch(moments: &[&[PodRecord]]) -> (Witness, usize) {
        let (mut witness, mut looks) = (Witness::new(1), 0);
        for (pods, fate) in
            moments.iter().flat_map(|it| [Fate::Failed, Fate::Stopped, Fate::Succeeded].map(|f| (it, f)))
        {
            let Some(pod) = witness.wants(fate, pods) else { continue };
            let (is_final, reason) = (pod.phase.is_finished(), if pod.phase == Running { STOPPED } else { "Exited" });
            let ending = Ending { pod: pod.name.clone(), reason: reason.to_owned(), ..Ending::default() };
            let tail = (looks == 0).then(|| b"first".to_vec());
            witness.record(fate, Glimpse { ending, tail, created: pod.created, is_final });
            looks += 1;
        }
        (witness, looks)
    }

    fn told(witness: &Witness, state: JobState, reason: &str) -> String {
        let ending = witness.clone().conclude(state, Some(reason)).unwrap_or_default().ending;
        format!("{} {}", ending.pod, ending.reason)
    }

    #[test]
    fn the_first_of_a_gang_to_fail_speaks_for_it() {
        let (witness, looks) = watch(&[
            &[at("a", 1, Running), at("b", 1, Failed), at("c", 1, Running)],
            &[at("a", 1, Failed), at("b", 1, Failed), going(at("c", 1, Running))],
        ]);
        assert_eq!((told(&witness, JobState::Failed, "BackoffLimitExceeded").as_str(), looks), ("b Exited", 2));
    }

    #[test]
    fn the_last_try_speaks_for_a_job_however_that_ended() {
        let tries = [at("z", 1, Failed), at("y", 2, Failed)];
        let (witness, _) = watch(&[&tries[..1], &tries, &[going(at("x", 3, Running))], &[at("w", 4, Succeeded)]]);
        assert_eq!(told(&witness, JobState::Failed, "BackoffLimitExceeded"), "y Exited");
        assert_eq!(told(&witness, JobState::Failed, "DeadlineExceeded"), "x DeadlineExceeded");
        assert_eq!(told(&witness, JobState::Succeeded, "CompletionsReached"), "w Exited");
        assert_eq!(watch(&[&tries]).0.conclude(JobState::Succeeded, None), None);
    }

    #[test]
    fn a_stopped_pod_is_looked_at_once_more_when_it_exits_and_loses_nothing() {
        let (running, exited) = ([going(at("a", 1, Running))], [going(at("a", 1, Failed))]);
        assert_eq!(told(&watch(&[&running]).0, JobState::Failed, "CopyDeleted"), "a CopyDeleted");
        let (witness, looks) = watch(&[&running, &running, &exited, &exited, &[]]);
        let kept = witness.conclude(JobState::Failed, None).unwrap();
        assert_eq!((kept.ending.reason.as_str(), kept.tail.unwrap(), looks), ("Exited", b"first".to_vec(), 2));
    }
}
