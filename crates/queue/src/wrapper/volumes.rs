//! The volume claims that a wrapper brings with it. No cluster has them beforehand, so each needs only its class.

use roadstead_planner::{PodSet, Volume};
use serde_json::Value;

/// Allows for a PersistentVolumeClaim among the wrapper's objects, which is deleted with the others on a requeue.
pub(super) fn allow_for_claim(sets: &mut [PodSet], name: &str, claim: &Value) {
    let volumes = sets.iter_mut().flat_map(|set| &mut set.constraints.volumes);
    for volume in volumes.filter(|volume| volume.claim() == Some(name)) {
        *volume = new_volume(claim, false);
    }
}

/// Adds the claims that a StatefulSet makes for its pods, and leaves behind. Each replaces any volume of its name.
pub(super) fn add_claim_templates(set: &mut PodSet, stateful_set: &Value) {
    let (spec, volumes) = (&stateful_set["spec"], &mut set.constraints.volumes);
    let are_kept = spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] != "Delete";
    for template in items(&spec["volumeClaimTemplates"]) {
        let replaced =
            items(&spec["template"]["spec"]["volumes"]).find(|it| it["name"] == template["metadata"]["name"]);
        if let Some(name) = replaced.and_then(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()) {
            volumes.retain(|volume| volume.claim() != Some(name));
        }
        volumes.push(new_volume(template, are_kept));
    }
}

fn new_volume(claim: &Value, outlasts_attempt: bool) -> Volume {
    Volume::New { class: claim["spec"]["storageClassName"].as_str().unwrap_or_default().to_owned(), outlasts_attempt }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claim(name: &str) -> Volume {
        Volume::Claim { name: name.to_owned(), is_read_only: false }
    }

    fn mounting(names: [&str; 2]) -> PodSet {
        let mut set = PodSet::default();
        set.constraints.volumes.extend(names.map(claim));
        set
    }

    #[test]
    fn a_wrappers_own_claim_need_not_exist() {
        let mut sets = [mounting(["own", "data"])];
        allow_for_claim(&mut sets, "own", &json!({"spec": {"storageClassName": "ssd"}}));
        let own = Volume::New { class: "ssd".into(), outlasts_attempt: false };
        assert_eq!(sets[0].constraints.volumes, [own, claim("data")]);
    }

    #[test]
    fn a_claim_template_replaces_its_namesake_and_is_kept_unless_the_policy_says() {
        for (policy, outlasts_attempt) in [(Value::Null, true), (json!({"whenDeleted": "Delete"}), false)] {
            let mut set = mounting(["placeholder", "data"]);
            let volume = json!({"name": "state", "persistentVolumeClaim": {"claimName": "placeholder"}});
            let spec = json!({
                "template": {"spec": {"volumes": [volume]}},
                "volumeClaimTemplates": [{"metadata": {"name": "state"}}],
                "persistentVolumeClaimRetentionPolicy": policy,
            });
            add_claim_templates(&mut set, &json!({"spec": spec}));
            assert_eq!(
                set.constraints.volumes,
                [claim("data"), Volume::New { class: String::new(), outlasts_attempt }]
            );
        }
    }
}
