//! The room that an event's pod machines need, as Reservations. The controller books it, and the API asks if it fits.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use roadstead_api::hobbyfarm::{ScheduledEventSpec, time};
use roadstead_api::names::CLUSTER_LABEL;
use roadstead_api::reservation::{ReservationSpec, ReservedPodSet};

use crate::Records;
use crate::machines::{MachineConfig, PodShape, Provisioner};

/// The most machines of one template in one of an event's environments.
pub const MOST_MACHINES: u32 = 10_000;
const MOST_POD_SETS: usize = 8;

/// By cluster.
pub type Rooms = BTreeMap<String, ReservationSpec>;

/// Environment, template and count, for each count above zero.
pub fn required(spec: &ScheduledEventSpec) -> impl Iterator<Item = (&str, &str, i64)> {
    let counts = spec.required_vms.iter().flat_map(|(place, counts)| counts.iter().map(move |it| (place, it)));
    counts.map(|(place, (template, count))| (place.as_str(), template.as_str(), *count)).filter(|it| it.2 > 0)
}

/// The pod machines among them, and how many of each. The error says which entry cannot be made.
pub fn pods(records: &Records, spec: &ScheduledEventSpec) -> Result<Vec<(PodShape, u32)>, String> {
    let mut pods = Vec::new();
    for (environment, template, count) in required(spec) {
        let at_fault = |error| format!("`required_vms` has `{template}` in `{environment}`, but {error}");
        let count = u32::try_from(count).ok().filter(|count| *count <= MOST_MACHINES);
        let count = count.ok_or_else(|| at_fault(format!("more than {MOST_MACHINES} cannot be made")))?;
        let config = MachineConfig::of(records, environment, template).map_err(|it| at_fault(it.0))?;
        if config.provisioner == Provisioner::Pod {
            pods.push((config.pod_shape().map_err(|it| at_fault(it.0))?, count));
        }
    }
    Ok(pods)
}

/// One Reservation for each cluster, at `times`. Machines of the same size share a pod set.
pub fn rooms(times: &ReservationSpec, queue: &str, pods: Vec<(PodShape, u32)>) -> Result<Rooms, String> {
    let mut rooms = Rooms::new();
    for (PodShape { cluster, requests, node_selector, tolerations, .. }, count) in pods {
        let match_labels = Some([(CLUSTER_LABEL.to_owned(), cluster.clone())].into());
        let room = rooms.entry(cluster.clone()).or_insert_with(|| ReservationSpec {
            cluster_selector: Some(LabelSelector { match_labels, match_expressions: None }),
            queue_name: (!queue.is_empty()).then(|| queue.to_owned()),
            ..times.clone()
        });
        let shape = ReservedPodSet { count, requests, node_selector, tolerations };
        match room.pod_sets.iter_mut().find(|known| ReservedPodSet { count, ..(*known).clone() } == shape) {
            Some(known) => known.count = known.count.saturating_add(count),
            None => room.pod_sets.push(shape),
        }
        if room.pod_sets.len() > MOST_POD_SETS {
            return Err(format!(
                "cluster `{cluster}` would have machines of more than {MOST_POD_SETS} sizes, which is the most that \
                 can be booked: give some templates the same requests, node selector and tolerations"
            ));
        }
    }
    Ok(rooms)
}

/// The ledger's refusal, in words for an organiser.
pub fn refusal(cluster: &str, message: &str, earliest: Option<&Time>, lead: Duration) -> String {
    // The ledger's time is that of the room, which is needed a lead before the class.
    let start = earliest.and_then(|Time(opens)| opens.checked_add(lead).ok());
    let advice = start.map(|start| format!(", so the class could start on {}", time::format(start)));
    format!("cluster `{cluster}` cannot be booked: {message}{}", advice.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(cluster: &str, cpu: u32, count: u32) -> (PodShape, u32) {
        let requests = [("cpu".to_owned(), cpu.to_string().into())].into();
        let (image, node_selector, tolerations) = Default::default();
        (PodShape { cluster: cluster.into(), image, requests, node_selector, tolerations }, count)
    }

    #[test]
    fn machines_of_one_size_share_a_pod_set_and_nine_sizes_are_too_many() {
        let pods = vec![pod("hub", 1, 2), pod("east", 1, 3), pod("hub", 2, 4), pod("hub", 1, 5)];
        let found = rooms(&ReservationSpec::default(), "", pods).unwrap();
        let counts = |cluster: &str| Vec::from_iter(found[cluster].pod_sets.iter().map(|set| set.count));
        assert_eq!((found.len(), counts("east"), counts("hub")), (2, vec![3], vec![7, 4]));
        let nine = (1..=9).map(|cpu| pod("hub", cpu, 1)).collect();
        assert!(rooms(&ReservationSpec::default(), "", nine).unwrap_err().contains("more than 8 sizes"));
    }
}
