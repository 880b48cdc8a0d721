//! What the planner is told about volume claims and storage classes. A change touches only the jobs that mount them.

use std::collections::BTreeMap;

use super::Planner;
use crate::waiting::GroupId;
use crate::{Binding, ClusterName, NodeSelector, Volume, VolumeClaim};

impl Planner {
    /// States what a claim on a cluster is like. `None` says that it is gone.
    pub fn set_volume_claim(&mut self, cluster: &ClusterName, namespace: &str, name: &str, claim: Option<VolumeClaim>) {
        let site = self.fleet.find_or_add(cluster);
        if self.fleet[site].storage.claim(namespace, name) != claim.as_ref() {
            self.fleet.change(site, |site| site.storage.set_claim(namespace, name, claim));
            let groups = self.mounting(self.waiting.in_namespace(namespace), |volume| volume.claim() == Some(name));
            self.volumes_changed(&groups);
        }
    }

    /// States the classes in which a cluster gives new volumes, each with the nodes that it serves unless that is all.
    /// The default class is listed under the empty name.
    pub fn set_storage_classes(&mut self, cluster: &ClusterName, classes: BTreeMap<String, Option<NodeSelector>>) {
        let site = self.fleet.find_or_add(cluster);
        if self.fleet[site].storage.classes != classes {
            self.fleet.change(site, |site| site.storage.classes = classes);
            let groups = self.mounting(self.waiting.groups.iter().map(|(id, _)| id), |it| it.claim().is_none());
            self.volumes_changed(&groups);
        }
    }

    /// Says whether a cluster's storage is out of sight. While it is, that cluster takes only work without volumes.
    pub fn hide_storage(&mut self, cluster: &ClusterName, is_hidden: bool) {
        let site = self.fleet.find_or_add(cluster);
        if self.fleet[site].storage.is_hidden != is_hidden {
            self.fleet.change(site, |site| site.storage.is_hidden = is_hidden);
            let groups = self.mounting(self.waiting.groups.iter().map(|(id, _)| id), |_| true);
            self.volumes_changed(&groups);
        }
    }

    /// Whether all of `volumes` exist on a cluster. One that does not yet may prove to be out of a planned node's reach.
    pub fn are_bound<'a>(
        &self,
        cluster: &ClusterName,
        namespace: &str,
        volumes: impl IntoIterator<Item = &'a Volume>,
    ) -> bool {
        let claim = |volume: &Volume| self.fleet[self.fleet.find(cluster)?].storage.claim(namespace, volume.claim()?);
        volumes.into_iter().all(|volume| claim(volume).is_some_and(|claim| claim.binding == Binding::Bound))
    }

    fn mounting(&self, groups: impl Iterator<Item = GroupId>, is_meant: impl Fn(&Volume) -> bool) -> Vec<GroupId> {
        groups.filter(|id| self.waiting.groups[*id].key.demand.volumes().any(&is_meant)).collect()
    }

    /// A preemptor keeps its claim on room: its nodes are checked again before it is admitted.
    fn volumes_changed(&mut self, groups: &[GroupId]) {
        for &group in groups {
            self.waiting.reroute_group(group, &self.quota, &mut self.fleet);
            self.waiting.forget_sites(group);
        }
        if !groups.is_empty() {
            self.backfilling.start_over();
        }
    }
}
