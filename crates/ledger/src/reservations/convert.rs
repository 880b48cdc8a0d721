//! Between Reservations and the planner's types.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as ApiTime;
use roadstead_api::duration;
use roadstead_api::names::HUB;
use roadstead_api::reservation::{Placement, PodSetPlacement, ReservationSpec, ReservedPodSet, Window as ApiWindow};
use roadstead_planner::{
    ClusterFilter, Constraints, PodSet, PodSetAllocation, Release, Reservation, ReservationKey, ReservationPlacement,
    ReservedRoom, Resources, Time, Window,
};
use roadstead_runtime::ObjectKey;
use serde_json::json;

use crate::podspec::SpecError;

/// The planner's key for the Reservation with this namespace and name.
pub fn reservation_key(namespace: &str, name: &str) -> ReservationKey {
    format!("{namespace}/{name}").into()
}

pub(crate) fn object_key(key: &ReservationKey) -> ObjectKey {
    let (namespace, name) = key.as_str().split_once('/').unwrap_or_default();
    ObjectKey::new(namespace, name)
}

pub(super) fn time(timestamp: Timestamp) -> Time {
    Time(timestamp.as_millisecond())
}

pub(super) fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.0).unwrap_or(Timestamp::MAX)
}

/// What `spec` asks of the planner in `windows`, which come from its schedule.
pub fn reservation(key: &ObjectKey, spec: &ReservationSpec, windows: &[ApiWindow]) -> Result<Reservation, SpecError> {
    let room = match &spec.maintenance {
        Some(maintenance) => ReservedRoom::Maintenance {
            cluster: maintenance.cluster.as_deref().unwrap_or(HUB).into(),
            nodes: maintenance.nodes.clone(),
        },
        None => {
            let selector = SpecError::read::<Option<_>>(&json!(spec.cluster_selector), "spec.clusterSelector")?;
            ReservedRoom::Pods {
                pod_sets: spec.pod_sets.iter().enumerate().map(pod_set).collect::<Result<_, _>>()?,
                clusters: ClusterFilter { selector: selector.unwrap_or_default(), ..ClusterFilter::default() },
            }
        }
    };
    Ok(Reservation {
        key: reservation_key(&key.namespace, &key.name),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        queue: spec.queue_name.clone(),
        windows: windows.iter().map(|window| Window { start: time(window.start), end: time(window.end) }).collect(),
        room,
    })
}

fn pod_set((index, set): (usize, &ReservedPodSet)) -> Result<PodSet, SpecError> {
    let field = |name: &str| format!("spec.podSets[{index}].{name}");
    let requests = Resources::parse(set.requests.iter().map(|(name, amount)| (name.as_str(), amount.as_str())))
        .map_err(|error| SpecError { field: field("requests"), problem: error.to_string() })?;
    if requests.iter().all(|(_, amount)| amount == 0) {
        return Err(SpecError {
            field: field("requests"),
            problem: "it asks for nothing; write such as `cpu: 2`".into(),
        });
    }
    let constraints = Constraints {
        node_selector: set.node_selector.clone(),
        tolerations: SpecError::read(&json!(set.tolerations), &field("tolerations"))?,
        ..Constraints::default()
    };
    Ok(PodSet { count: set.count, requests, constraints, ..PodSet::default() })
}

pub(super) fn release_after(spec: &ReservationSpec) -> Result<Option<Duration>, SpecError> {
    let after = spec.release_unused_after.as_deref().map(duration::parse).transpose();
    after.map_err(|error| SpecError { field: "spec.releaseUnusedAfter".to_owned(), problem: error.to_string() })
}

pub(super) fn stored(placement: &ReservationPlacement) -> Placement {
    let by_node = |nodes: &[(String, u32)]| {
        let mut counts = BTreeMap::<String, u32>::new();
        nodes.iter().for_each(|(node, count)| *counts.entry(node.clone()).or_default() += count);
        counts
    };
    let kept = |index| placement.released.as_ref().and_then(|release| release.kept.get(index));
    let pod_set = |(index, set): (usize, &PodSetAllocation)| PodSetPlacement {
        nodes: by_node(&set.nodes),
        flavors: set.flavors.clone(),
        kept: kept(index).map(|nodes: &Vec<_>| by_node(nodes)).unwrap_or_default(),
    };
    Placement {
        cluster: placement.cluster.to_string(),
        cluster_queue: placement.cluster_queue.clone(),
        pod_sets: placement.pod_sets.iter().enumerate().map(pod_set).collect(),
        released_window: placement.released.as_ref().map(|release| ApiTime(timestamp(release.window))),
    }
}

pub(super) fn restored(placement: &Placement) -> ReservationPlacement {
    let listed = |nodes: &BTreeMap<String, u32>| nodes.clone().into_iter().collect();
    let sets = || placement.pod_sets.iter();
    let release =
        |window: &ApiTime| Release { window: time(window.0), kept: sets().map(|set| listed(&set.kept)).collect() };
    ReservationPlacement {
        cluster: placement.cluster.as_str().into(),
        cluster_queue: placement.cluster_queue.clone(),
        pod_sets: sets()
            .map(|set| PodSetAllocation { nodes: listed(&set.nodes), flavors: set.flavors.clone() })
            .collect(),
        released: placement.released_window.as_ref().map(release),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placement_survives_being_stored() {
        let nodes = |count| vec![("a".to_owned(), count), ("b".to_owned(), 1)];
        let placement = ReservationPlacement {
            cluster: "east".into(),
            cluster_queue: Some("teaching".to_owned()),
            pod_sets: vec![PodSetAllocation { nodes: nodes(3), flavors: [("cpu".into(), "any".into())].into() }],
            released: Some(Release { window: Time(5000), kept: vec![nodes(2)] }),
        };
        assert_eq!(restored(&serde_json::from_value(json!(stored(&placement))).unwrap()), placement);
    }

    #[test]
    fn a_field_that_cannot_be_used_is_named() {
        let with_requests = |requests| json!({"podSets": [{"count": 1, "requests": requests}]});
        let selector = json!({"matchExpressions": [{"key": "zone", "operator": "Like"}]});
        for (spec, field) in [
            (with_requests(json!({"cpu": "-1"})), "spec.podSets[0].requests"),
            (with_requests(json!({"cpu": 0})), "spec.podSets[0].requests"),
            (json!({"clusterSelector": selector}), "spec.clusterSelector.matchExpressions[0].operator"),
        ] {
            let error = reservation(&ObjectKey::new("team", "class"), &serde_json::from_value(spec).unwrap(), &[]);
            assert_eq!(error.unwrap_err().field, field);
        }
    }
}
