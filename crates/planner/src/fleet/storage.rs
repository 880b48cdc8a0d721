//! What volumes each cluster can give, and so where a job with volumes may run.

use std::collections::{BTreeMap, HashMap};

use super::{Fleet, SiteId};
use crate::{Binding, Demand, Exclusion, NodeRule, NodeSelector, PodSet, Reason, Volume, VolumeClaim, VolumeFault};

/// The storage of one cluster.
#[derive(Default)]
pub struct Storage {
    /// What follows may be out of date.
    pub is_hidden: bool,
    /// By namespace, then name.
    claims: HashMap<String, HashMap<String, VolumeClaim>>,
    /// The nodes that each class makes volumes for, unless that is all. The default class has the empty name.
    pub classes: BTreeMap<String, Option<NodeSelector>>,
}

/// The nodes of one cluster that can reach one volume.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reach {
    pub site: SiteId,
    pub nodes: NodeSelector,
    /// What is said of the other nodes.
    pub rule: NodeRule,
}

impl Storage {
    pub fn claim(&self, namespace: &str, name: &str) -> Option<&VolumeClaim> {
        self.claims.get(namespace)?.get(name)
    }

    pub fn set_claim(&mut self, namespace: &str, name: &str, claim: Option<VolumeClaim>) {
        let claims = self.claims.entry(namespace.to_owned()).or_default();
        match claim {
            Some(claim) => claims.insert(name.to_owned(), claim),
            None => claims.remove(name),
        };
        if claims.is_empty() {
            self.claims.remove(namespace);
        }
    }

    /// The nodes from which `volume` can be mounted, if not from all, or why it cannot be at all.
    pub fn reach(&self, namespace: &str, volume: &Volume) -> Result<Option<&NodeSelector>, VolumeFault> {
        match volume {
            _ if self.is_hidden => Err(VolumeFault::Unknown),
            Volume::Claim { name, .. } => match self.claim(namespace, name) {
                None => Err(VolumeFault::Missing(name.clone())),
                Some(VolumeClaim { binding: Binding::Pending, .. }) => Err(VolumeFault::Unbound(name.clone())),
                Some(claim) => Ok(claim.reach.as_ref()),
            },
            Volume::New { class, .. } => match self.classes.get(class) {
                None if class.is_empty() => Err(VolumeFault::NoDefaultClass),
                None => Err(VolumeFault::NoClass(class.clone())),
                Some(nodes) => Ok(nodes.as_ref()),
            },
        }
    }

    pub fn faults<'a>(&'a self, namespace: &'a str, demand: &'a Demand) -> impl Iterator<Item = VolumeFault> + 'a {
        demand.volumes().filter_map(|volume| self.reach(namespace, volume).err())
    }
}

impl Fleet {
    /// Why a job cannot run on `site`, whatever room there is.
    pub fn exclusion(&self, site: SiteId, namespace: &str, demand: &Demand) -> Option<Exclusion> {
        let filter = &demand.clusters;
        let is_selected =
            |id: &SiteId| self[*id].cluster.as_ref().is_some_and(|it| filter.selector.matches(&it.labels));
        let home = filter.home.as_ref().and_then(|home| self.find(home)).filter(is_selected);
        self[site].exclusion(namespace, filter).or_else(|| match home {
            Some(home) if home != site => Some(Exclusion::AwayFromData(self[home].name.clone())),
            _ => self[site].storage.faults(namespace, demand).next().map(Exclusion::Volume),
        })
    }

    /// Why a job can use none of `sites`. A volume is blamed only if no cluster has them all, since a claim that was
    /// then created elsewhere would be an empty stand-in for the data.
    pub fn why_unusable(&self, sites: impl Iterator<Item = SiteId>, namespace: &str, demand: &Demand) -> Reason {
        let mut lacking = Vec::new();
        for site in sites {
            let faults = self[site].storage.faults(namespace, demand).count();
            match self.exclusion(site, namespace, demand) {
                Some(Exclusion::Volume(cause)) => lacking.push((faults, site, cause)),
                Some(Exclusion::AwayFromData(_)) => {}
                Some(Exclusion::Unreachable) => return Reason::NoUsableCluster,
                _ if faults == 0 => return Reason::NoUsableCluster,
                _ => {}
            }
        }
        let distance =
            |(faults, _, cause): &(usize, SiteId, VolumeFault)| (*faults, !matches!(cause, VolumeFault::Unbound(_)));
        match lacking.into_iter().min_by_key(distance) {
            Some((_, site, cause)) => Reason::VolumeUnavailable { cluster: self[site].name.clone(), cause },
            None => Reason::NoUsableCluster,
        }
    }

    /// What the volumes of a pod set say about the nodes of every cluster.
    pub fn reaches(&self, namespace: &str, set: &PodSet) -> Vec<Reach> {
        let of = |volume: &Volume, site: SiteId| {
            let nodes = self[site].storage.reach(namespace, volume).ok()??.clone();
            let rule = volume.claim().map_or(NodeRule::StorageClass, |name| NodeRule::Volume(name.to_owned()));
            Some(Reach { site, nodes, rule })
        };
        let volumes = set.constraints.volumes.iter();
        volumes.flat_map(|volume| (0..self.sites.len()).filter_map(move |site| of(volume, site))).collect()
    }
}
