//! Which flavors a job could be given, and what each choice would be charged.

use std::collections::BTreeMap;

use super::{Charge, LineId, QueueId, Quota};
use crate::fleet::barring_taint;
use crate::fleet::room::needed;
use crate::{Constraints, Demand, Flavor, PODS, PodSet, PodSetAllocation, Reason, ResourceGroup};

/// The most choices that are tried for one job.
const MAX_CHOICES: usize = 64;

/// A flavor for each pod set and resource group that needs one.
pub type Choice = Vec<Pick>;

#[derive(Clone, Copy)]
pub struct Pick {
    set: usize,
    group: usize,
    flavor: usize,
}

/// A pod set's need of a resource group, and the flavors that suit it.
struct Need {
    set: usize,
    group: usize,
    suitable: Vec<usize>,
}

impl Quota {
    /// The ways to give flavors to `demand`, in the order in which they are tried. There is at least one.
    pub fn choices(&self, queue: QueueId, demand: &Demand) -> Result<Vec<Choice>, Reason> {
        let needs = self.needs(queue, demand)?;
        let count = needs.iter().fold(1usize, |count, need| count.saturating_mul(need.suitable.len()));
        // Where there are too many ways, the pod sets move to their next flavor together.
        let moves_together = |a: &Need, b: &Need| count > MAX_CHOICES && a.group == b.group;

        let mut choices = vec![Choice::new()];
        for together in needs.chunk_by(moves_together) {
            let steps = together.iter().map(|need| need.suitable.len()).max().unwrap_or(0);
            let extended = |choice: &Choice, step: usize| {
                let picks = together.iter().map(|Need { set, group, suitable }| Pick {
                    set: *set,
                    group: *group,
                    flavor: suitable[step.min(suitable.len() - 1)],
                });
                choice.iter().copied().chain(picks).collect::<Choice>()
            };
            let all = choices.iter().flat_map(|choice| (0..steps).map(move |step| extended(choice, step)));
            choices = all.take(MAX_CHOICES).collect();
        }
        choices.retain(|choice| (0..demand.pod_sets.len()).all(|set| agree(&self.flavors_of(queue, choice, set))));
        if choices.is_empty() {
            return Err(Reason::NoMatchingFlavor { queue: self.accounts[queue].name.clone() });
        }
        Ok(choices)
    }

    /// The flavors that `choice` gives to a pod set.
    pub fn flavors_of(&self, queue: QueueId, choice: &Choice, set: usize) -> Vec<(&str, &Flavor)> {
        let names = choice
            .iter()
            .filter(|pick| pick.set == set)
            .map(|it| &self.groups(queue)[it.group].flavors[it.flavor].name);
        names.filter_map(|name| Some((name.as_str(), self.config.flavors.get(name)?))).collect()
    }

    /// `choice` as it is recorded in an allocation, with no nodes yet.
    pub fn record(&self, queue: QueueId, demand: &Demand, choice: &Choice) -> Vec<PodSetAllocation> {
        let mut sets = vec![PodSetAllocation::default(); demand.pod_sets.len()];
        for pick in choice {
            let group = &self.groups(queue)[pick.group];
            for (resource, _) in taken_from(group, &demand.pod_sets[pick.set]) {
                sets[pick.set].flavors.insert(resource.to_owned(), group.flavors[pick.flavor].name.clone());
            }
        }
        sets
    }

    /// What `counts` pods of each set cost a ClusterQueue, even if it has changed since they were given `recorded`.
    pub fn queue_charge(
        &self,
        queue: QueueId,
        demand: &Demand,
        counts: &[u32],
        recorded: &[PodSetAllocation],
    ) -> Charge {
        let mut charge: BTreeMap<LineId, i128> = BTreeMap::new();
        for (index, (set, count)) in demand.pod_sets.iter().zip(counts).enumerate().filter(|(_, (_, n))| **n > 0) {
            let flavor_of = |resource: &str| recorded.get(index)?.flavors.get(resource);
            // A resource that was not covered at admission goes with the rest of its group, or else to the first
            // flavor that suits the pods. What is free plays no part, so that the order of restoring does not.
            let fallback = |resource: &str| {
                let group = self.groups(queue).iter().find(|group| covers(group, resource))?;
                let of_the_rest = group.covered_resources.iter().find_map(|other| flavor_of(other));
                let mut names = group.flavors.iter().map(|flavor| &flavor.name);
                let will_do =
                    |name: &&String| self.config.flavors.get(*name).is_some_and(|it| suits(it, &set.constraints));
                of_the_rest.or_else(|| names.clone().find(will_do).or(names.next()))
            };
            for (resource, amount) in per_pod(set) {
                let Some(flavor) = flavor_of(resource).or_else(|| fallback(resource)) else { continue };
                // A flavor that the queue has lost is still taken from its cohort.
                if let Some(line) = self.path(queue).find_map(|account| self.find_line(account, Some(flavor), resource))
                {
                    *charge.entry(line).or_default() += i128::from(amount) * i128::from(*count);
                }
            }
        }
        charge.into_iter().collect()
    }

    fn groups(&self, queue: QueueId) -> &[ResourceGroup] {
        self.spec(queue).map_or(&[], |spec| &spec.resource_groups)
    }

    /// Sorted by resource group.
    fn needs(&self, queue: QueueId, demand: &Demand) -> Result<Vec<Need>, Reason> {
        let (groups, name) = (self.groups(queue), || self.accounts[queue].name.clone());
        let sets = || demand.pod_sets.iter().enumerate().filter(|(_, set)| set.count > 0);
        let mut requested = sets().flat_map(|(_, set)| needed(&set.requests)).map(|(resource, _)| resource);
        if let Some(resource) = requested.find(|resource| !groups.iter().any(|group| covers(group, resource))) {
            return Err(Reason::ResourceNotCovered { queue: name(), resource: resource.to_owned() });
        }

        let mut needs = Vec::new();
        for (group, spec) in groups.iter().enumerate() {
            for (set, pods) in sets().filter(|(_, pods)| taken_from(spec, pods).next().is_some()) {
                let flavors = spec.flavors.iter().map(|flavor| self.config.flavors.get(&flavor.name)).enumerate();
                let suitable = flavors.filter(|(_, flavor)| flavor.is_some_and(|it| suits(it, &pods.constraints)));
                let suitable: Vec<usize> = suitable.map(|(index, _)| index).collect();
                if suitable.is_empty() {
                    return Err(Reason::NoMatchingFlavor { queue: name() });
                }
                needs.push(Need { set, group, suitable });
            }
        }
        Ok(needs)
    }
}

/// What one pod counts for in quota.
pub(super) fn per_pod(set: &PodSet) -> impl Iterator<Item = (&str, u64)> {
    needed(&set.requests).chain([(PODS, 1)])
}

fn covers(group: &ResourceGroup, resource: &str) -> bool {
    group.covered_resources.iter().any(|covered| covered == resource)
}

fn taken_from<'a>(group: &'a ResourceGroup, set: &'a PodSet) -> impl Iterator<Item = (&'a str, u64)> {
    per_pod(set).filter(|(resource, _)| covers(group, resource))
}

/// As in Kueue, a pod's rules are judged only on the labels that the flavor states.
fn suits(flavor: &Flavor, rules: &Constraints) -> bool {
    let labels = &flavor.node_labels;
    barring_taint(&flavor.node_taints, rules.tolerations.iter().chain(&flavor.tolerations)).is_none()
        && rules.node_selector.iter().all(|(key, value)| labels.get(key).is_none_or(|stated| stated == value))
        && rules.node_affinity.required.as_ref().is_none_or(|affinity| {
            affinity.node_selector_terms.iter().any(|term| {
                term.match_expressions.iter().all(|rule| !labels.contains_key(&rule.key) || rule.matches(labels))
            })
        })
}

/// Whether one node could be of all these flavors.
fn agree(flavors: &[(&str, &Flavor)]) -> bool {
    let mut labels = BTreeMap::new();
    let mut stated = flavors.iter().flat_map(|(_, flavor)| &flavor.node_labels);
    stated.all(|(key, value)| labels.insert(key, value).is_none_or(|other| other == value))
}
