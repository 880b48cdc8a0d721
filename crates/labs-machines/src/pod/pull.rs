//! Pulls a class's images onto its reserved nodes before it starts.
//!
//! One pod for each node and image names its node, requests nothing and ends at once, so it takes none of the reserved
//! room. It stays, finished, until the window opens: that is the record that the image has come.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::ScheduledEvent;
use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::reservation::Phase;
use roadstead_labs_core::machines::{MachineConfig, Provisioner};
use roadstead_labs_core::{Meta as _, events, ids, rooms};
use serde_json::{Value, json};

use super::settings::Settings;
use super::{Pods, ROLE_LABEL, SILENCE_RETRY};
use crate::reference;

const PREFIX: &str = "roadstead-pull-";
/// How soon a pod that was refused is tried again. Each refusal is an Event, and no learner waits yet.
const AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// The Reservation that the pod of this name pulls for.
pub(super) fn reservation_of(pod: &str) -> Option<&str> {
    Some(pod.strip_prefix(PREFIX)?.rsplit_once('-')?.0)
}

/// The pods that a Reservation's next window needs, by name.
fn pods(reservation: &Reservation, opens: Timestamp, machines: &[Settings]) -> BTreeMap<String, Value> {
    let Some((booked, placement)) = reservation.booking() else { return BTreeMap::new() };
    let mut pods = BTreeMap::new();
    for (set, placed) in booked.pod_sets.iter().zip(&placement.pod_sets) {
        let fits =
            |it: &&Settings| it.shape.cluster == placement.cluster && it.shape.node_selector == set.node_selector;
        for (settings, node) in
            machines.iter().filter(fits).flat_map(|it| placed.nodes.keys().map(move |node| (it, node)))
        {
            let purpose = json!([opens, node, settings.shape.image, settings.pull_secret, settings.runtime_class]);
            let name = format!("{PREFIX}{}-{}", reservation.name(), ids::hash(&purpose.to_string(), 10));
            pods.insert(name.clone(), pod(&name, node, settings));
        }
    }
    pods
}

fn pod(name: &str, node: &str, settings: &Settings) -> Value {
    json!({
        "metadata": {"name": name, "labels": {ROLE_LABEL: "pull"}},
        "spec": {
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "runtimeClassName": settings.runtime_class,
            "imagePullSecrets": settings.pull_secret.as_ref().map(|name| json!([{"name": name}])),
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "pull",
                "image": settings.shape.image,
                // In an image with no shell this fails, by when the image is there.
                "command": ["/bin/sh", "-c", ":"],
                // Zeroes are spelled out, or the limits and a LimitRange would fill them in.
                "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "100m", "memory": "64Mi"}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

impl Pods {
    /// Brings the pods that pull for a Reservation in line with the time.
    pub(crate) async fn pull_ahead(&self, name: &str) -> Result<Option<Duration>> {
        let reservation = self.records.reservations.get(name);
        let class = reservation.as_ref().and_then(|reservation| {
            let status = reservation.status.as_ref().filter(|status| status.phase == Phase::Confirmed)?;
            let opens = status.next_start.as_ref()?.0;
            let left = Duration::try_from(opens.duration_since(Timestamp::now())).ok()?;
            let event = self.records.events.get(reservation.label(EVENT_LABEL))?;
            Some((reservation, status.placement.as_ref()?.cluster.as_str(), event, opens, left))
        });
        let (due, mut look_again) = match class {
            Some((.., left)) if left > self.pull_ahead => (None, Some(left - self.pull_ahead)),
            Some((reservation, cluster, event, opens, left)) => {
                let pods = pods(reservation, opens, &self.machines_of(&event));
                (Some((cluster, event, pods)), Some(left))
            }
            None => (None, None),
        };
        for site in self.sites.all() {
            let due = due.as_ref().filter(|(cluster, ..)| *cluster == site.name);
            let is_spare =
                |pod: &str| reservation_of(pod) == Some(name) && !due.is_some_and(|it| it.2.contains_key(pod));
            let spare: Vec<_> = site.pods.all().filter(|(key, _)| is_spare(&key.name)).collect();
            if !site.answers() {
                look_again = if due.is_some() || !spare.is_empty() { Some(SILENCE_RETRY) } else { look_again };
                continue;
            }
            for (key, pod) in spare {
                site.connection.delete_now(&site.pods.resource, &key, Some(&pod.metadata.uid)).await?;
            }
            let Some((_, event, wanted)) = due else { continue };
            let warn = |pod: &Value, cause: &str| {
                let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
                let message = format!("The image `{image}` cannot be pulled in cluster `{}`: {cause}", site.name);
                self.events.warning(&reference(self.records.events.resource(), &**event), "ImageNotPulled", message);
            };
            for (name, pod) in wanted {
                if let Some(found) = site.pods.get(name) {
                    found.pull_error().inspect(|cause| warn(pod, cause));
                    continue;
                }
                match site.launch(pod.clone()).await {
                    Err(error) if error.is_refusal() => {
                        warn(pod, &error.message());
                        look_again = look_again.map(|delay| delay.min(AFTER_REFUSAL));
                    }
                    Err(error) if error.is_already_exists() => {}
                    created => drop(created.with_context(|| format!("cannot create pod `{name}` in `{}`", site.name))?),
                }
            }
        }
        Ok(look_again)
    }

    /// The settings of an event's pod machines. Those that are at fault are reported when a machine is made.
    fn machines_of(&self, event: &ScheduledEvent) -> Vec<Settings> {
        let spec = events::spec_in_force(event);
        rooms::required(&spec)
            .filter_map(|(environment, template, _)| MachineConfig::of(&self.records, environment, template).ok())
            .filter(|config| config.provisioner == Provisioner::Pod)
            .filter_map(|config| Settings::read(&config).ok())
            .collect()
    }
}
