//! The jobs as the rival has them, and the planner's verdict on each. There is no I/O here, and no clock.
//!
//! Between calls the planner holds what is real and nothing else. A plan is only a rehearsal: whatever it admits or
//! preempts is put back before the call returns. So the picture cannot drift, however long the two disagree.
//!
//! The rival often starts a job before it has been seen to wait, or in the instant in which room comes free. So a start
//! is not held against the last verdict. It is put on trial: the job is planned for as if it still waited.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_api::names::HUB;
use roadstead_planner::{Allocation, Decision, Job, JobKey, Planner, PreemptionReason, Reason, Time};

use crate::workload::Invalid;

/// For how long a start is tried again, since news of the room that it took may come by a slower watch.
const TRIAL: Duration = Duration::from_secs(1);
/// For how long the rival may hold a job that would start, before that counts as a disagreement.
const PATIENCE: Duration = Duration::from_secs(10);
/// For how long a job that has started keeps its planned nodes, so that they do not look free until its pods come.
const BINDING: Duration = Duration::from_secs(10);

/// One version of a job that waits or runs.
pub(super) struct Sighting {
    pub kind: Cow<'static, str>,
    pub job: Job,
    /// Why it could not be queued. It then asks for nothing.
    pub fault: Option<Invalid>,
    pub standing: Standing,
}

/// What the rival has done with a job.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    Waiting,
    /// It runs on the hub, by the rival's leave.
    Started,
    /// It runs here, and nobody had a choice to make that could be judged.
    Placed(Allocation),
}

/// What Roadstead would do with a job.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Admit(Allocation),
    /// Stop these jobs, each as `namespace/name`, to admit this one.
    Preempt(Vec<(String, PreemptionReason)>),
    Wait(Reason),
    Refuse(Invalid),
    /// Stop this one, which runs, for the sake of no other job.
    Stop(PreemptionReason),
}

/// Where the rival did otherwise.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Disagreement {
    /// It started a job on which this was the verdict.
    Started(Verdict),
    /// It holds a job on which this is the verdict.
    Held(Verdict),
}

/// What there is to say of a job.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum News {
    Decided(Verdict),
    /// The rival started it, and so would Roadstead have.
    Agreed,
    Disagreed(Disagreement),
}

#[derive(Default)]
pub(super) struct Picture {
    jobs: BTreeMap<JobKey, Entry>,
    /// What ran before the first decision cannot be judged, since what else ran at its start is not known.
    has_decided: bool,
    next_plan: Option<Time>,
}

pub(super) struct Entry {
    pub seen: Sighting,
    /// What it is charged, while it runs.
    pub allocation: Option<Allocation>,
    pub verdict: Option<Verdict>,
    pub disagreement: Option<Disagreement>,
    /// Since when it would have been started.
    startable_since: Option<Time>,
    trial_ends: Option<Time>,
}

impl Picture {
    pub fn get(&self, key: &JobKey) -> Option<&Entry> {
        self.jobs.get(key)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.jobs.values()
    }

    pub fn put(&mut self, planner: &mut Planner, mut seen: Sighting, now: Time) {
        let key = seen.job.key.clone();
        let entry = match self.jobs.remove(&key) {
            Some(old) if old.seen.standing == seen.standing => {
                // What runs stays charged, though its priority class is deleted.
                if seen.fault.is_some() && old.allocation.is_some() {
                    seen.job = old.seen.job;
                }
                Entry { seen, ..old }
            }
            old => {
                let is_tried = self.has_decided && seen.standing == Standing::Started;
                Entry {
                    allocation: allocation_of(planner, &seen, now),
                    verdict: old.and_then(|old| old.verdict).filter(|_| is_tried),
                    disagreement: None,
                    startable_since: None,
                    trial_ends: is_tried.then(|| now + TRIAL),
                    seen,
                }
            }
        };
        entry.place(planner);
        self.jobs.insert(key, entry);
    }

    /// Time that nobody watched is not held against the rival.
    pub fn look_away(&mut self) {
        for entry in self.jobs.values_mut().filter(|entry| entry.disagreement.is_none()) {
            entry.startable_since = None;
        }
    }

    pub fn remove(&mut self, planner: &mut Planner, key: &JobKey) {
        self.jobs.remove(key);
        planner.remove(key);
    }

    /// The jobs that the rival has started, and that are yet to be judged.
    pub fn on_trial(&self) -> Vec<JobKey> {
        self.jobs.iter().filter(|(_, entry)| entry.trial_ends.is_some()).map(|(key, _)| key.clone()).collect()
    }

    /// Asks whether the jobs on trial would have been started. Their pods must be out of `planner` meanwhile.
    pub fn judge(&mut self, planner: &mut Planner, now: Time) -> Vec<(JobKey, News)> {
        let (on_trial, mut news) = (self.on_trial(), Vec::new());
        if on_trial.is_empty() {
            return news;
        }
        on_trial.iter().filter_map(|key| self.jobs.get(key)).for_each(|entry| entry.queue(planner));
        let mut verdicts = self.rehearse(planner, on_trial, now);
        for (key, entry) in &mut self.jobs {
            let Some(ends) = entry.trial_ends else { continue };
            let mut say = |item| news.push((key.clone(), item));
            match verdicts.remove(key) {
                Some(Verdict::Admit(granted)) => {
                    entry.revise(Some(Verdict::Admit(granted.clone()))).into_iter().for_each(&mut say);
                    say(News::Agreed);
                    if granted.cluster.as_str() == HUB {
                        entry.allocation = Some(granted);
                        entry.place(planner);
                    }
                }
                _ if now < ends => continue,
                // The ResourceQuota's own count has the job's pods in it by now, so this proves nothing.
                Some(Verdict::Wait(Reason::NamespaceQuotaShort)) => {}
                verdict => {
                    entry.disagreement = verdict.map(Disagreement::Started);
                    entry.disagreement.clone().map(News::Disagreed).into_iter().for_each(say);
                }
            }
            (entry.verdict, entry.trial_ends) = (None, None);
        }
        news
    }

    /// Works out what would be done now, and returns what has changed.
    pub fn decide(&mut self, planner: &mut Planner, now: Time) -> Vec<(JobKey, News)> {
        self.has_decided = true;
        self.jobs.values_mut().for_each(|entry| entry.settle(planner, now));
        let (mut verdicts, mut news) = (self.rehearse(planner, Vec::new(), now), Vec::new());
        for (key, entry) in self.jobs.iter_mut().filter(|(_, entry)| entry.trial_ends.is_none()) {
            let items = [entry.revise(verdicts.remove(key)), entry.check_patience(now)];
            news.extend(items.into_iter().flatten().map(|item| (key.clone(), item)));
        }
        news
    }

    /// When time alone may change something.
    pub fn next_round(&self) -> Option<Time> {
        let deadlines = self.entries().flat_map(|it| [it.trial_ends, it.patience_ends(), it.binding_ends()]);
        deadlines.flatten().chain(self.next_plan).min()
    }

    /// Plans, and then puts back as they really are all jobs that the plan moved, and those that were `moved` before.
    fn rehearse(&mut self, planner: &mut Planner, mut moved: Vec<JobKey>, now: Time) -> BTreeMap<JobKey, Verdict> {
        let mut verdicts = BTreeMap::new();
        for decision in planner.plan(now, usize::MAX) {
            match decision {
                Decision::Admit { job, allocation } => drop(verdicts.insert(job, Verdict::Admit(allocation))),
                Decision::Preempt { victim, by: None, reason } => drop(verdicts.insert(victim, Verdict::Stop(reason))),
                Decision::Preempt { victim, by: Some(by), reason } => {
                    if let Verdict::Preempt(victims) = verdicts.entry(by).or_insert(Verdict::Preempt(Vec::new())) {
                        victims.extend(self.jobs.get(&victim).map(|victim| (victim.name(), reason)));
                    }
                    moved.push(victim);
                }
            }
        }
        moved.extend(verdicts.keys().cloned());
        for (key, entry) in self.jobs.iter().filter(|(key, _)| planner.allocation(key).is_none()) {
            let reason = planner.reason(key);
            // It has claimed room that another job's victims will leave.
            moved.extend((reason == Some(Reason::WaitingForVictims)).then(|| key.clone()));
            if let Some(verdict) = entry.seen.fault.clone().map(Verdict::Refuse).or(reason.map(Verdict::Wait)) {
                verdicts.entry(key.clone()).or_insert(verdict);
            }
        }
        self.next_plan = planner.next_wake();

        moved.iter().for_each(|key| planner.remove(key));
        moved.iter().filter_map(|key| self.jobs.get(key)).for_each(|entry| entry.place(planner));
        // Or what was only rehearsed would count as past use until the next round.
        planner.advance(now);
        verdicts
    }
}

impl Entry {
    /// As `namespace/name`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.seen.job.namespace, self.seen.job.name)
    }

    /// Tells the planner how the job really stands.
    fn place(&self, planner: &mut Planner) {
        match &self.allocation {
            Some(allocation) => planner.restore(self.seen.job.clone(), allocation.clone()),
            None => self.queue(planner),
        }
    }

    fn queue(&self, planner: &mut Planner) {
        match self.seen.fault {
            Some(_) => planner.remove(&self.seen.job.key),
            None => planner.submit(self.seen.job.clone()),
        }
    }

    /// Keeps a started job charged to the queue that it names, and in time leaves its nodes to its real pods.
    fn settle(&mut self, planner: &mut Planner, now: Time) {
        let is_bound = self.binding_ends().is_some_and(|ends| ends <= now);
        let Some(allocation) = self.allocation.as_mut().filter(|_| self.seen.standing == Standing::Started) else {
            return;
        };
        let cluster_queue = cluster_queue_of(planner, &self.seen.job);
        if is_bound || cluster_queue != allocation.cluster_queue {
            allocation.cluster_queue = cluster_queue;
            allocation.pod_sets.iter_mut().for_each(|set| set.nodes.clear());
            self.place(planner);
        }
    }

    /// Takes a new verdict, and returns it if it is worth telling. Other nodes in the same cluster are not.
    fn revise(&mut self, verdict: Option<Verdict>) -> Option<News> {
        let is_same = match (&self.verdict, &verdict) {
            (Some(Verdict::Admit(old)), Some(Verdict::Admit(new))) => old.cluster == new.cluster,
            (old, new) => old == new,
        };
        self.verdict = verdict;
        self.verdict.as_ref().filter(|_| !is_same).cloned().map(News::Decided)
    }

    /// Says once that the rival holds a job which would have started.
    fn check_patience(&mut self, now: Time) -> Option<News> {
        if self.allocation.is_some() {
            return None;
        }
        let verdict = self.verdict.as_ref().filter(|it| matches!(it, Verdict::Admit(_) | Verdict::Preempt(_)));
        self.startable_since = verdict.map(|_| self.startable_since.unwrap_or(now));
        let is_overdue = self.startable_since.is_some_and(|since| since + PATIENCE <= now);
        let held = verdict.filter(|_| is_overdue).cloned().map(Disagreement::Held);
        let was_told = std::mem::replace(&mut self.disagreement, held).is_some();
        self.disagreement.as_ref().filter(|_| !was_told).cloned().map(News::Disagreed)
    }

    fn patience_ends(&self) -> Option<Time> {
        self.startable_since.filter(|_| self.disagreement.is_none()).map(|since| since + PATIENCE)
    }

    fn binding_ends(&self) -> Option<Time> {
        let allocation = self.allocation.as_ref().filter(|_| self.seen.standing == Standing::Started)?;
        allocation.pod_sets.iter().any(|set| !set.nodes.is_empty()).then(|| allocation.start + BINDING)
    }
}

/// What a job is charged when it is first seen to run: quota by what it asks for, and nodes by where its pods are.
fn allocation_of(planner: &Planner, seen: &Sighting, now: Time) -> Option<Allocation> {
    match &seen.standing {
        Standing::Waiting => None,
        Standing::Placed(allocation) => Some(allocation.clone()),
        Standing::Started => Some(Allocation {
            cluster_queue: cluster_queue_of(planner, &seen.job),
            end: seen.job.demand.time_limit.map(|limit| now + limit),
            ..Allocation::new(HUB.into(), now)
        }),
    }
}

fn cluster_queue_of(planner: &Planner, job: &Job) -> Option<String> {
    let local = planner.quota().local_queues.get(&(job.namespace.clone(), job.queue.clone()?))?;
    Some(local.cluster_queue.clone())
}
