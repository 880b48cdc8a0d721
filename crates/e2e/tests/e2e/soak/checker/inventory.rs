//! Once the clients have deleted what they made, no cluster has anything that it did not have before the load.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use roadstead_e2e::{Cluster, Object, Testbed};

use super::super::persist;

const IN_EVERY_CLUSTER: &[(&str, &[&str])] =
    &[("v1", &["Pod", "ConfigMap", "Secret", "Service", "Node"]), ("batch/v1", &["Job"])];
const IN_THE_HUB: &[(&str, &[&str])] = &[
    ("workload.codeflare.dev/v1beta2", &["AppWrapper"]),
    ("operations.gardener.cloud/v1alpha1", &["Bastion"]),
    ("roadstead.dev/v1alpha1", &["Reservation", "Schedule", "ScheduleRun"]),
    ("hobbyfarm.io/v1", &["ScheduledEvent", "AccessCode", "DynamicBindConfiguration", "Session", "Progress"]),
    ("hobbyfarm.io/v1", &["VirtualMachine", "VirtualMachineClaim", "VirtualMachineSet"]),
];

/// Roadstead's own: the first reservation makes it, and all later ones are confirmed through it.
const TURNSTILE: &str = "ConfigMap `roadstead-reservations` in hub/roadstead-system";

/// A line for each object, and for each taint of a node.
#[derive(Default)]
pub struct Inventory(BTreeSet<String>);

impl Inventory {
    pub async fn take(testbed: &Testbed) -> Result<Self> {
        let mut inventory = Self::default();
        inventory.gather(&testbed.hub, IN_THE_HUB).await?;
        for cluster in testbed.clusters() {
            inventory.gather(cluster, IN_EVERY_CLUSTER).await?;
        }
        Ok(inventory)
    }

    pub async fn until_restored(&self, testbed: &Testbed) -> Result<()> {
        persist("no orphan is left", async || self.check(&Self::take(testbed).await?)).await
    }

    async fn gather(&mut self, cluster: &Cluster, kinds: &[(&str, &[&str])]) -> Result<()> {
        for (api_version, kinds) in kinds {
            for kind in *kinds {
                for object in cluster.list(&cluster.resource(api_version, kind).await?, "", "").await? {
                    self.add(&cluster.name, &object);
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, cluster: &str, object: &Object) {
        let line = format!("{object} in {cluster}/{}", object.namespace());
        self.0.extend(object.items("/spec/taints").iter().map(|taint| format!("the taint {} on {line}", taint["key"])));
        self.0.insert(line);
    }

    fn check(&self, later: &Self) -> Result<()> {
        let orphans: Vec<_> = later.0.difference(&self.0).map(String::as_str).filter(|it| *it != TURNSTILE).collect();
        ensure!(orphans.is_empty(), "there are {}", orphans.join(", "));
        Ok(())
    }
}

#[test]
fn an_object_or_a_taint_that_stays_is_caught() {
    use roadstead_e2e::manifest;

    let of = |objects: &[&Object]| {
        let mut inventory = Inventory::default();
        objects.iter().for_each(|object| inventory.add("east", object));
        inventory
    };
    let (node, pod) = (manifest::object("v1", "Node", "n"), manifest::pod("p"));
    let tainted = node.clone().spec(serde_json::json!({"taints": [{"key": "held"}]}));
    of(&[&node]).check(&of(&[&node])).unwrap();
    assert!(super::complaint(of(&[&node]).check(&of(&[&node, &pod]))).contains("Pod `p`"));
    assert!(super::complaint(of(&[&node]).check(&of(&[&tainted]))).contains("held"));
}
