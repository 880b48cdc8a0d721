//! Turns ClusterQueues and Cohorts into accounts, and finds out which of them are inactive.

use std::collections::{BTreeMap, BTreeSet};

use super::{AccountId, MAX_DEPTH, Quota};
use crate::{ClusterQueue, Cohort, Inactive, LocalQueue, QuotaConfig, QuotaKind, ResourceGroup, StopPolicy};

/// What is directly below each cohort. `None` stands above the roots.
type Members<'a> = BTreeMap<Option<&'a str>, BTreeSet<Member<'a>>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Member<'a> {
    Cohort(&'a str),
    Queue(&'a str),
}

impl Quota {
    /// Why a LocalQueue admits nothing, apart from its ClusterQueue.
    pub fn local_problem(&self, queue: &LocalQueue) -> Option<Inactive> {
        let is_missing = self.find_queue(&queue.cluster_queue).is_none();
        unsupported("", &queue.unsupported)
            .or_else(|| is_missing.then(|| Inactive::ClusterQueueMissing(queue.cluster_queue.clone())))
            .or_else(|| (queue.stop_policy != StopPolicy::None).then_some(Inactive::Stopped))
    }

    pub(super) fn add_cohorts(&mut self, config: &QuotaConfig) {
        let mut members = Members::new();
        for (name, queue) in &config.cluster_queues {
            members.entry(queue.cohort.as_deref()).or_default().insert(Member::Queue(name));
        }
        let named_by_queues = config.cluster_queues.values().filter_map(|queue| queue.cohort.as_ref());
        let named_by_cohorts = config.cohorts.values().filter_map(|cohort| cohort.parent.as_ref());
        for name in config.cohorts.keys().chain(named_by_queues).chain(named_by_cohorts) {
            // A cohort whose ancestry is broken stands alone, so that its running jobs are still charged.
            let parent = parent_of(config, name).filter(|_| broken_ancestry(config, name).is_none());
            members.entry(parent).or_default().insert(Member::Cohort(name));
        }
        self.add_members(config, &members, None);
    }

    fn add_members(&mut self, config: &QuotaConfig, members: &Members, above: Option<(&str, AccountId)>) {
        let parent = above.map(|(_, account)| account);
        for member in members.get(&above.map(|(name, _)| name)).into_iter().flatten() {
            let inherited = parent.and_then(|parent| self.accounts[parent].inactive.clone());
            match *member {
                Member::Queue(name) => {
                    let queue = &config.cluster_queues[name];
                    let id = self.open_account(name, QuotaKind::ClusterQueue, parent);
                    self.queues.insert(name.to_owned(), id);
                    self.accounts[id].weight = queue.weight;
                    self.accounts[id].inactive = queue_problem(config, queue).or(inherited);
                    self.add_lines(id, &queue.resource_groups);
                }
                Member::Cohort(name) => {
                    let implicit = Cohort::default();
                    let cohort = config.cohorts.get(name).unwrap_or(&implicit);
                    let id = self.open_account(name, QuotaKind::Cohort, parent);
                    self.cohorts.insert(name.to_owned(), id);
                    self.accounts[id].weight = cohort.weight;
                    self.accounts[id].inactive = cohort_problem(config, name, cohort).or(inherited);
                    self.add_members(config, members, Some((name, id)));
                    self.add_lines(id, &cohort.resource_groups);
                }
            }
        }
    }

    /// Gives an account its own quota, on top of what its members have lent it, and lends on what it may.
    fn add_lines(&mut self, account: AccountId, groups: &[ResourceGroup]) {
        for group in groups {
            for flavor in &group.flavors {
                for resource in &group.covered_resources {
                    let id = self.find_or_add_line(account, Some(&flavor.name), resource);
                    let line = &mut self.lines[id];
                    line.quota += i128::from(flavor.nominal.get(resource));
                    line.borrowing_limit = flavor.borrowing_limit.stated(resource).map(i128::from);
                    let lent = flavor.lending_limit.stated(resource).map_or(line.quota, i128::from);
                    line.guaranteed = (line.quota - lent).max(0);
                }
            }
        }
        let Some(parent) = self.accounts[account].parent else { return };
        for id in self.accounts[account].lines.clone() {
            // As in Kueue, the quota of an inactive queue is not there to be borrowed.
            if self.accounts[account].inactive.is_some() {
                self.lines[id].guaranteed = self.lines[id].quota;
            }
            let (flavor, resource) = (self.lines[id].flavor.clone(), self.lines[id].resource.clone());
            let above = self.find_or_add_line(parent, flavor.as_deref(), &resource);
            self.lines[id].parent = Some(above);
            self.lines[above].quota += self.lines[id].quota - self.lines[id].guaranteed;
        }
    }
}

fn parent_of<'a>(config: &'a QuotaConfig, cohort: &str) -> Option<&'a str> {
    config.cohorts.get(cohort)?.parent.as_deref()
}

fn broken_ancestry(config: &QuotaConfig, cohort: &str) -> Option<Inactive> {
    let mut seen = Vec::new();
    for name in std::iter::successors(Some(cohort), |name| parent_of(config, name)) {
        if seen.contains(&name) {
            return Some(Inactive::CohortCycle(name.to_owned()));
        }
        if seen.len() == MAX_DEPTH {
            return Some(Inactive::Unsupported(format!("Cohort `{cohort}` is nested more than {MAX_DEPTH} deep")));
        }
        seen.push(name);
    }
    None
}

fn cohort_problem(config: &QuotaConfig, name: &str, cohort: &Cohort) -> Option<Inactive> {
    broken_ancestry(config, name).or_else(|| unsupported(&format!("in Cohort `{name}`, "), &cohort.unsupported))
}

fn queue_problem(config: &QuotaConfig, queue: &ClusterQueue) -> Option<Inactive> {
    let flavor_problem = |name: &String| match config.flavors.get(name) {
        Some(flavor) => unsupported(&format!("in ResourceFlavor `{name}`, "), &flavor.unsupported),
        None => Some(Inactive::FlavorMissing(name.clone())),
    };
    let groups = &queue.resource_groups;
    unsupported("", &queue.unsupported)
        .or_else(|| ambiguity(groups))
        .or_else(|| groups.iter().flat_map(|group| &group.flavors).find_map(|flavor| flavor_problem(&flavor.name)))
        .or_else(|| (queue.stop_policy != StopPolicy::None).then_some(Inactive::Stopped))
}

fn ambiguity(groups: &[ResourceGroup]) -> Option<Inactive> {
    let resource = repeated(groups.iter().flat_map(|group| &group.covered_resources));
    let flavor = || repeated(groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name));
    let name = resource.or_else(flavor)?;
    Some(Inactive::Unsupported(format!("`{name}` appears twice in `resourceGroups`; list it once")))
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = BTreeSet::new();
    names.find(|name| !seen.insert(*name))
}

fn unsupported(place: &str, settings: &[String]) -> Option<Inactive> {
    (!settings.is_empty()).then(|| Inactive::Unsupported(format!("{place}{}", settings.join("; "))))
}
