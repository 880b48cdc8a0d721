//! What the quota configuration alone says about a group of jobs: its queue, and the ways in which it could be admitted.

use std::time::Duration;

use super::GroupKey;
use crate::fit::Gang;
use crate::fleet::{Fleet, PodKind, Tracked};
use crate::quota::{BUILT_IN, Charge, Choice, QueueId, Quota};
use crate::{CapEntry, Inactive, Reason};

pub struct Route {
    /// `None` if its LocalQueue leads nowhere.
    pub queue: Option<QueueId>,
    /// In the order in which they are tried.
    pub variants: Vec<Variant>,
    /// Why it cannot be admitted under this configuration.
    pub refusal: Option<Reason>,
    /// Whether the queue lets it stand in line. Only then can it hold up a strict queue.
    pub is_in_line: bool,
    /// Its own limit, or else its queue's.
    pub time_limit: Option<Duration>,
    /// The largest share that it takes of any quota, times its limit. Only the order has a meaning.
    pub area: u128,
}

/// One choice of flavors.
pub struct Variant {
    pub choice: Choice,
    pub charge: Charge,
    /// By pod set.
    pub kinds: Vec<Tracked>,
}

impl Route {
    pub fn new(key: &GroupKey, quota: &Quota, fleet: &mut Fleet) -> Self {
        let (queue, admission) = find_queue(key, quota, fleet);
        let refused =
            |refusal, is_in_line| Self { queue, variants: Vec::new(), refusal, is_in_line, time_limit: None, area: 0 };
        let (Some(id), Ok(())) = (queue, &admission) else { return refused(admission.err(), false) };
        let time_limit = match time_limit(key, id, quota) {
            Ok(limit) => limit,
            Err(reason) => return refused(Some(reason), false),
        };
        if let Some(reason) = over_cap(key, id, quota) {
            return refused(Some(reason), false);
        }
        let choices = if id == BUILT_IN { Ok(vec![Choice::new()]) } else { quota.choices(id, &key.demand) };
        match choices {
            Ok(choices) => {
                let variants: Vec<_> = choices.into_iter().map(|it| Variant::new(key, id, it, quota, fleet)).collect();
                let area = time_limit.zip(variants.first()).map_or(u128::MAX, |(limit, it)| area(it, limit, quota));
                Self { queue, refusal: too_large(&variants, quota), variants, is_in_line: true, time_limit, area }
            }
            Err(reason) => refused(Some(reason), true),
        }
    }
}

impl Variant {
    fn new(key: &GroupKey, queue: QueueId, choice: Choice, quota: &Quota, fleet: &mut Fleet) -> Self {
        let demand = &key.demand;
        let counts: Vec<u32> = demand.pod_sets.iter().map(|set| set.count).collect();
        let charge = match queue {
            BUILT_IN => quota.tree_charge(&key.leaves, demand, &counts),
            _ => quota.queue_charge(queue, demand, &counts, &quota.record(queue, demand, &choice)),
        };
        let sets = demand.pod_sets.iter().enumerate();
        let kinds = sets.map(|(index, set)| {
            let kind = PodKind::new(set, &quota.flavors_of(queue, &choice, index));
            fleet.track(kind.within(fleet.reaches(&key.namespace, set)))
        });
        Self { kinds: kinds.collect(), choice, charge }
    }

    pub fn gang<'a>(&'a self, key: &'a GroupKey) -> Gang<'a> {
        Gang { namespace: &key.namespace, demand: &key.demand, kinds: &self.kinds }
    }
}

/// The group's queue, and whether that admits the group.
fn find_queue(key: &GroupKey, quota: &Quota, fleet: &Fleet) -> (Option<QueueId>, Result<(), Reason>) {
    match &key.local_queue {
        Some(name) => find_cluster_queue(&key.namespace, name, quota, fleet),
        None => (Some(BUILT_IN), quota.check_leaves(&key.namespace, &key.leaves)),
    }
}

/// The ClusterQueue behind a LocalQueue, and whether both admit the namespace.
pub fn find_cluster_queue(
    namespace: &str,
    name: &str,
    quota: &Quota,
    fleet: &Fleet,
) -> (Option<QueueId>, Result<(), Reason>) {
    let Some(local) = quota.config.local_queues.get(&(namespace.to_owned(), name.to_owned())) else {
        return (None, Err(Reason::UnknownQueue { queue: name.to_owned() }));
    };
    let is_active = |queue: &str, problem: Option<Inactive>| match problem {
        None => Ok(()),
        Some(Inactive::Stopped) => Err(Reason::QueueStopped { queue: queue.to_owned() }),
        Some(cause) => Err(Reason::InactiveQueue { queue: queue.to_owned(), cause }),
    };
    let queue = quota.find_queue(&local.cluster_queue);
    let admission = is_active(name, quota.local_problem(local)).and_then(|()| {
        is_active(&local.cluster_queue, queue.and_then(|id| quota.accounts[id].inactive.clone()))?;
        match queue.and_then(|id| quota.spec(id)?.namespace_selector.as_ref()) {
            Some(selector) if selector.matches(fleet.namespace_labels(namespace)) => Ok(()),
            _ => Err(Reason::NamespaceNotAllowed { queue: local.cluster_queue.clone() }),
        }
    });
    (queue, admission)
}

fn time_limit(key: &GroupKey, queue: QueueId, quota: &Quota) -> Result<Option<Duration>, Reason> {
    let policy = quota.spec(queue).map(|spec| spec.time).unwrap_or_default();
    match (key.demand.time_limit, policy.max_time_limit) {
        (Some(own), Some(most)) if own > most => {
            Err(Reason::OverTimeLimit { queue: quota.accounts[queue].name.clone(), most })
        }
        (Some(own), _) => Ok(Some(own)),
        (None, most) => Ok(policy.default_time_limit.into_iter().chain(most).min()),
    }
}

/// The refusal, if one job is more than its author may ever hold.
fn over_cap(key: &GroupKey, queue: QueueId, quota: &Quota) -> Option<Reason> {
    let cap = quota.spec(queue)?.users.cap_of(key.author.as_ref());
    let take = (!cap.is_empty() && key.demand.reservation.is_none()).then(|| key.take())?;
    let (resource, most) = cap.iter().find(|(resource, most)| take.get(resource) > *most)?;
    let cap = CapEntry { user: key.author.clone(), resource: resource.to_owned(), most };
    Some(Reason::OverUserCap { queue: quota.accounts[queue].name.clone(), cap })
}

fn area(variant: &Variant, limit: Duration, quota: &Quota) -> u128 {
    let idle = quota.idle_books();
    let of = |&(line, amount): &(_, i128)| {
        amount.unsigned_abs().saturating_mul(limit.as_millis()).saturating_mul(1 << 20)
            / idle.available(line).unsigned_abs().max(1)
    };
    variant.charge.iter().map(of).max().unwrap_or(limit.as_millis())
}

/// The refusal, if no variant would fit the quota even with nothing else running.
fn too_large(variants: &[Variant], quota: &Quota) -> Option<Reason> {
    let idle = quota.idle_books();
    let shortages: Option<Vec<_>> = variants.iter().map(|variant| idle.first_short(&variant.charge)).collect();
    let (line, _) = *shortages?.first()?;
    Some(Reason::NeverFitsQuota {
        queue: quota.owner_name(line).to_owned(),
        resource: quota.lines[line].resource.clone(),
    })
}
