//! Tells the caller when a job's reason changes. Reasons are kept by group, and spread to jobs only as they are taken.

use std::sync::{Arc, LazyLock};

use super::{GroupId, Waiter, Waiting};
use crate::{JobKey, Reason};

static BACKING_OFF: LazyLock<Arc<Reason>> = LazyLock::new(|| Arc::new(Reason::BackingOff));
static BEHIND: LazyLock<Arc<Reason>> = LazyLock::new(|| Arc::new(Reason::BehindAnotherJob));

impl Waiting {
    pub fn reason(&self, job: &JobKey) -> Option<Reason> {
        self.reason_of(self.jobs.get(job)?).map(|reason| Reason::clone(reason))
    }

    pub fn take_changed_reasons(&mut self, limit: usize) -> Vec<(JobKey, Reason)> {
        let mut changes = Vec::new();
        while changes.len() < limit {
            let Some(job) = self.unreported_jobs.pop_first().or_else(|| self.spreading.pop_front()) else {
                let Some(group) = self.unreported_groups.pop_first() else { break };
                self.spreading.extend(self.groups[group].jobs().map(|rank| rank.job.key.clone()));
                self.spreading.make_contiguous().sort_unstable();
                continue;
            };
            let reason = self.jobs.get(&job).and_then(|waiter| self.reason_of(waiter)).cloned();
            if let Some((waiter, reason)) = self.jobs.get_mut(&job).zip(reason)
                && waiter.reported.replace(reason.clone()).as_ref() != Some(&reason)
            {
                changes.push((job, Reason::clone(&reason)));
            }
        }
        changes
    }

    pub(super) fn set_reason(&mut self, id: GroupId, reason: Reason) {
        if self.groups[id].reason.as_deref() != Some(&reason) {
            self.groups[id].reason = Some(Arc::new(reason));
            self.unreported_groups.insert(id);
            self.groups[id].route.queue.into_iter().for_each(|queue| self.note_reordered(queue));
        }
    }

    fn reason_of(&self, waiter: &Waiter) -> Option<&Arc<Reason>> {
        let group = &self.groups[waiter.group];
        let is_behind = |queue: usize| {
            self.queues[queue].is_strict()
                && !group.joins()
                && self.blocker(queue, &waiter.rank, group.standing).is_some()
        };
        let is_capped = matches!(group.reason.as_deref(), Some(Reason::UserCapReached { .. }));
        match group.route.queue {
            _ if group.route.refusal.is_some() => group.reason.as_ref(),
            _ if waiter.is_resting => Some(&BACKING_OFF),
            Some(queue) if !group.is_claimant && !is_capped && is_behind(queue) => Some(&BEHIND),
            _ => group.reason.as_ref(),
        }
    }
}
