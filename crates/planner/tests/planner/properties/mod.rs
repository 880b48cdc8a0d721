//! What must hold after any history. Every admission in every test here is also judged by the checker.
//!
//! Each history comes from a seed, which a failure prints. `PLANNER_SEEDS=5000` tries more of them, and
//! `PLANNER_SEEDS=39..40` just one.

mod checker;
mod generate;
mod objects;

use std::collections::BTreeSet;

use self::objects::Simulation;
use crate::world::*;

const STEPS: usize = 60;

fn for_each_history(preempts: bool, test: impl Fn(&mut Simulation)) {
    for_each_seed(|seed| test(&mut Simulation::new(seed, preempts, false)));
}

/// A rebuilt planner has no past, so this is for what holds without one to compare with.
fn with_and_without_past_use(test: impl Fn(&mut Simulation)) {
    for_each_seed(|seed| [false, true].into_iter().for_each(|weighs| test(&mut Simulation::new(seed, true, weighs))));
}

impl Simulation {
    fn plan(&mut self) -> Vec<Decision> {
        self.plan_up_to(usize::MAX)
    }

    fn plan_up_to(&mut self, limit: usize) -> Vec<Decision> {
        let decisions = self.planner.plan(self.now, limit);
        for decision in &decisions {
            self.objects.apply(decision);
            if let Decision::Admit { job, .. } = decision {
                checker::check_admission(&self.objects, job);
                assert!(!self.planner.is_overbooked(job));
            }
        }
        decisions
    }

    /// Plans until the reviews that are due have all been done.
    fn settle(&mut self) -> Vec<Decision> {
        let mut decisions = self.plan();
        let next_second = Time(self.now.0 / 1000 * 1000 + 1000);
        while let Some(wake) = self.planner.next_wake().filter(|wake| *wake < next_second) {
            self.now = wake;
            decisions.extend(self.plan());
        }
        decisions
    }

    /// Lets every victim stop, and the victims of what follows. Returns who preempted whom.
    fn finish_preempting(&mut self, mut decisions: Vec<Decision>) -> Vec<(JobKey, JobKey)> {
        for _ in 0..50 {
            let stopping = self.objects.stopping();
            if stopping.is_empty() {
                let pairs = decisions.into_iter().filter_map(|decision| match decision {
                    Decision::Preempt { victim, by, .. } => Some((by?, victim)),
                    Decision::Admit { .. } => None,
                });
                return pairs.collect();
            }
            stopping.iter().for_each(|job| self.requeue(job));
            decisions.extend(self.settle());
        }
        panic!("preemption does not end: {decisions:?}");
    }
}

#[test]
fn planning_again_changes_nothing() {
    with_and_without_past_use(|it| {
        for _ in 0..STEPS {
            it.step();
            it.plan();
            assert_eq!(it.plan(), []);
        }
    });
}

#[test]
fn a_rebuilt_ledger_equals_the_running_one() {
    for_each_history(true, |it| {
        for _ in 0..STEPS {
            it.step();
            it.settle();
            let ledger = |planner: &Planner| {
                let statuses: Vec<_> = planner.queues().iter().map(|queue| planner.queue_status(queue)).collect();
                let usage: Vec<_> = it.objects.clusters.keys().map(|name| planner.cluster_usage(name)).collect();
                let state = |job| (planner.open_slots(job, 0), planner.is_overbooked(job), planner.is_stranded(job));
                let running: Vec<_> = it.objects.running.keys().map(state).collect();
                let positions = planner.positions(&it.objects.waiting.keys().cloned().collect::<Vec<_>>(), it.now);
                let users: Vec<_> =
                    it.objects.config.cluster_queues.keys().map(|name| planner.users_of(name, it.now)).collect();
                (statuses, usage, planner.quota_view(), users, running, positions)
            };
            assert_eq!(ledger(&it.objects.rebuild(&mut it.rng)), ledger(&it.planner));
        }
    });
}

#[test]
fn incremental_plans_equal_plans_from_scratch() {
    for_each_history(false, |it| {
        for _ in 0..STEPS {
            it.step();
            let from_scratch = it.objects.rebuild(&mut it.rng).plan(it.now, usize::MAX);
            assert_eq!(it.plan(), from_scratch);
        }
    });
}

#[test]
fn a_new_job_preempts_the_jobs_that_a_plan_from_scratch_would() {
    for_each_history(true, |it| {
        for _ in 0..STEPS {
            it.step();
            let decisions = it.settle();
            it.finish_preempting(decisions);
            // Only the running planner keeps a victim from striking back.
            if it.objects.rebuild(&mut it.rng).plan(it.now, 1).is_empty() {
                it.submit_new();
                let from_scratch = it.objects.rebuild(&mut it.rng).plan(it.now, 1);
                assert_eq!(it.plan_up_to(1), from_scratch);
            }
        }
    });
}

#[test]
fn nothing_is_left_undone_that_a_new_planner_would_do() {
    for_each_history(true, |it| {
        let mut victims = BTreeSet::new();
        for _ in 0..STEPS {
            it.step();
            let decisions = it.settle();
            victims.extend(it.finish_preempting(decisions).into_iter().map(|(_, victim)| victim));
            // Only the running planner remembers who has been preempted, and keeps those from striking back.
            match it.objects.rebuild(&mut it.rng).plan(it.now, 1).first() {
                Some(Decision::Preempt { by: Some(by), .. }) if victims.contains(by) => {}
                decision => assert_eq!(decision, None),
            }
            for job in it.objects.waiting.keys() {
                assert!(it.planner.reason(job).is_some(), "{job} has no reason");
                assert!(it.planner.explain(job, it.now).is_some_and(|why| why.reason.is_some()), "{job} would fit");
            }
        }
    });
}

#[test]
fn preemption_ends_and_no_two_jobs_preempt_each_other() {
    with_and_without_past_use(|it| {
        for step in 0..STEPS {
            it.step();
            let decisions = it.settle();
            if step % 4 == 0 {
                let pairs = it.finish_preempting(decisions);
                assert!(pairs.iter().all(|(by, victim)| !pairs.contains(&(victim.clone(), by.clone()))), "{pairs:?}");
            }
        }
    });
}

#[test]
fn a_preemptor_starts_once_its_victims_are_gone() {
    with_and_without_past_use(|it| {
        for _ in 0..STEPS {
            it.step();
            let mut decisions = it.settle();
            let waits_for_victims = |job: &&JobKey| it.planner.reason(job) == Some(Reason::WaitingForVictims);
            let preemptors: Vec<JobKey> = it.objects.waiting.keys().filter(waits_for_victims).cloned().collect();
            it.objects.stopping().iter().for_each(|job| it.requeue(job));
            decisions.extend(it.settle());
            assert!(preemptors.iter().all(|job| it.objects.running.contains_key(job)), "{preemptors:?}: {decisions:?}");
            it.finish_preempting(decisions);
        }
    });
}
