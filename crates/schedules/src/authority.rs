//! A schedule gives its author no right that they lack.
//!
//! The webhook checks that the author could do by hand all that the schedule does, and seals the spec to say so. A
//! schedule without a seal may have been written by anyone who can write schedules, so it gets only Jobs.

use roadstead_access::{Action, Seal};
use roadstead_api::Reservation;
use roadstead_api::names::SEAL_ANNOTATION;
use roadstead_api::schedule::{Schedule, ScheduleSpec, Target};
use roadstead_runtime::Resource;
use serde_json::json;

use crate::Problem;
use crate::target::operators::{BACKUPS, POSTGRES_CLUSTERS};

const PURPOSE: &[u8] = b"the author may do what this schedule does";

/// What the schedule does in its author's stead.
pub(crate) fn actions(namespace: &str, spec: &ScheduleSpec) -> Vec<Action> {
    let Target { job, sql, verify_restore, pg_back_rest, cloud_native_pg, postgres_cluster } = &spec.target;
    let create = |resource: &Resource| Action::new("create", resource);
    let actions = [
        (job.is_some() || sql.is_some() || verify_restore.is_some()).then(|| create(&Resource::JOBS)),
        pg_back_rest.as_ref().map(|_| create(&Resource::PODS).subresource("exec")),
        cloud_native_pg.as_ref().map(|_| create(&BACKUPS)),
        postgres_cluster.as_ref().map(|cluster| Action::new("patch", &POSTGRES_CLUSTERS).named(&cluster.name)),
        spec.reservation.as_ref().map(|_| create(&Resource::of::<Reservation>())),
    ];
    actions.into_iter().flatten().map(|action| action.in_namespace(namespace)).collect()
}

pub(crate) fn seal_of(seal: &Seal, namespace: &str, spec: &ScheduleSpec) -> String {
    seal.sign(&[PURPOSE, &sealed_part(namespace, spec)])
}

pub(crate) fn check(seal: Option<&Seal>, Schedule { metadata, spec, .. }: &Schedule) -> Result<(), Problem> {
    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    let create_jobs = Action::new("create", &Resource::JOBS).in_namespace(namespace);
    let Some(action) = actions(namespace, spec).into_iter().find(|action| *action != create_jobs) else {
        return Ok(());
    };
    let mark = metadata.annotations.as_ref().and_then(|annotations| annotations.get(SEAL_ANNOTATION));
    let remedy = match seal {
        Some(seal) if mark.is_some_and(|mark| seal.verify(&[PURPOSE, &sealed_part(namespace, spec)], mark)) => {
            return Ok(());
        }
        Some(_) => "edit its spec or create it again, now that Roadstead's webhooks are on",
        None => "that takes Roadstead's webhooks, which are off",
    };
    Err(Problem::new("AuthorNotChecked", format!("Nobody checked that the author may {action}; {remedy}")))
}

/// Whoever may edit a schedule may suspend it, so that is no part of what is sealed.
fn sealed_part(namespace: &str, spec: &ScheduleSpec) -> Vec<u8> {
    let mut part = json!([namespace, ScheduleSpec { suspend: false, ..spec.clone() }]);
    part.sort_all_objects();
    part.to_string().into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_holds_for_one_spec_in_one_namespace() {
        let seal = Seal::from_key(b"key");
        let spec = json!({"schedule": "@daily", "target": {"cloudNativePG": {"cluster": "db"}}});
        let mark = seal_of(&seal, "team", &serde_json::from_value(spec.clone()).unwrap());
        for (change, holds) in [
            (json!({}), true),
            (json!({"spec": {"suspend": true}}), true),
            (json!({"spec": {"schedule": "@hourly"}}), false),
            (json!({"spec": {"target": {"cloudNativePG": {"cluster": "other"}}}}), false),
            (json!({"metadata": {"namespace": "other"}}), false),
            (json!({"metadata": {"annotations": null}}), false),
        ] {
            let metadata = json!({"namespace": "team", "annotations": {SEAL_ANNOTATION: mark}});
            let mut schedule = json!({"metadata": metadata, "spec": spec});
            json_patch::merge(&mut schedule, &change);
            assert_eq!(check(Some(&seal), &serde_json::from_value(schedule).unwrap()).is_ok(), holds, "{change}");
        }
    }
}
