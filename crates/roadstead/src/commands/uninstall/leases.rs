//! Whether the controllers have stopped.
//!
//! A pod whose account was deleted cannot release its Lease. So, as for a standby, a Lease that nobody renews for its
//! whole duration is as good as a free one.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum as _;
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use roadstead_runtime::{ObjectKey, Resource, Rights, Scope};
use serde_json::Value;
use tokio::time::Instant;

use super::Removal;
use super::cleaner::{Cleaner, Step, is_deleting, items, key_of, text};
use crate::component::Component;
use crate::error::UserError;
use crate::output::{self, printable};

/// Selects the chart's pods that stand for the Lease.
const CONTROLLERS: &str = "app.kubernetes.io/name=roadstead,app.kubernetes.io/component=controllers";
const POLL: Duration = Duration::from_millis(250);
/// How far another machine's clock may be behind.
const SKEW: SignedDuration = SignedDuration::from_secs(60);
/// No election has a longer term.
const LONGEST_TERM: u64 = 3600;

/// What became of the processes that might have run the components.
#[derive(Default)]
pub(super) struct Leases {
    /// The components that go on, in a process that runs none of those that are being removed.
    pub staying: Vec<Component>,
    /// The Leases that nobody holds, as they were last seen.
    abandoned: Vec<Value>,
}

pub(super) fn rights(namespace: &str) -> Rights {
    let allow = |rights: Rights, name| rights.allow_named(&Resource::LEASES, name, &["get", "delete"]);
    names(&Component::chosen(&[]))
        .into_iter()
        .fold(Rights::new(), allow)
        .allow(&Resource::PODS, &["get", "list"])
        .within(namespace)
}

/// Waits until no process runs what is being removed. Fails if one still renews its Lease after `timeout`.
pub(super) async fn wait(hub: &Cleaner<'_>, removal: &Removal, timeout: Duration) -> Result<Leases> {
    let waits = names(&removal.components).into_iter().map(|name| wait_for(hub, removal, name, timeout));
    let mut all = Leases::default();
    for Leases { staying, abandoned } in try_join_all(waits).await? {
        all.staying.extend(staying);
        all.abandoned.extend(abandoned);
    }
    // A Lease is also free between two leaders, as it is just after an upgrade.
    if !Component::chosen(&[]).into_iter().all(|component| removal.takes(component)) {
        let standing = wait_for_pods(hub, removal, timeout).await?;
        all.abandoned.retain(|lease| !standing.iter().any(|it| lease["metadata"]["name"] == it.facts().family));
        all.staying.extend(standing);
    }
    Ok(all)
}

/// Waits until no pod of the controllers could take up what is being removed. Returns what they run.
async fn wait_for_pods(hub: &Cleaner<'_>, removal: &Removal, timeout: Duration) -> Result<Vec<Component>> {
    let scope = Scope::all(Resource::PODS).in_namespace(&removal.namespace).with_labels(CONTROLLERS);
    let start = Instant::now();
    loop {
        let pods = hub.list(&scope).await?;
        match standing(&pods, removal) {
            Ok(staying) => return Ok(staying),
            Err(_) if hub.is_dry() => return Ok(Vec::new()),
            Err(pod) if start.elapsed() >= timeout => {
                let error = UserError::new(format!("Roadstead still runs: the pod `{pod}` may take the Lease"));
                bail!(error.with_hint("turn the components off, or stop the controllers; nothing was changed"));
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

/// What the pods that may yet lead run, or else one of them that may run what is being removed.
fn standing(pods: &[Value], removal: &Removal) -> Result<Vec<Component>, ObjectKey> {
    let has_ended = |pod: &Value| is_deleting(pod) || matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
    let mut staying = Vec::new();
    for pod in pods.iter().filter(|pod| !has_ended(pod) && !observes(pod)) {
        staying.extend(staying_in(pod, removal).ok_or_else(|| key_of(pod))?);
    }
    Ok(staying)
}

/// An observer stands for no Lease, and leaves nothing behind.
fn observes(pod: &Value) -> bool {
    let mut variables = items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["env"]));
    variables.any(|variable| variable["name"] == "ROADSTEAD_OBSERVE" && variable["value"] == "true")
}

/// What a pod runs, if that is known to be none of what is being removed.
fn staying_in(pod: &Value, removal: &Removal) -> Option<Vec<Component>> {
    components_of(pod).filter(|runs| !runs.iter().any(|it| removal.takes(*it)))
}

impl Leases {
    /// Deletes those that nobody held. One that has been taken since shows that the work may have been undone.
    pub async fn remove(&self, hub: &Cleaner<'_>) {
        for seen in &self.abandoned {
            let key = key_of(seen);
            let remove = async {
                let found = hub.get(&Resource::LEASES, &key).await?;
                let is_taken = found.as_ref().is_some_and(|found| found["spec"] != seen["spec"]);
                ensure!(!is_taken, "a controller has taken the Lease `{key}` meanwhile; stop it");
                hub.change(&Resource::LEASES, found.as_slice(), |_| Some(Step::DELETE)).await;
                Ok(())
            };
            hub.tolerate(remove.await);
        }
    }
}

/// The Leases of the processes that could run some of `components`. Each is named after its first component.
fn names(components: &[Component]) -> Vec<&'static str> {
    let could_be_first = |first: &Component| *first != Component::Console && components.iter().any(|it| first <= it);
    let mut names =
        Vec::from_iter(Component::chosen(&[]).into_iter().filter(could_be_first).map(|it| it.facts().family));
    names.dedup();
    names
}

async fn wait_for(hub: &Cleaner<'_>, removal: &Removal, name: &str, timeout: Duration) -> Result<Leases> {
    let (key, start) = (ObjectKey::new(&removal.namespace, name), Instant::now());
    let abandoned = |lease| Ok(Leases { abandoned: Vec::from_iter(lease), ..Leases::default() });
    let Some(mut lease) = hub.get(&Resource::LEASES, &key).await? else { return abandoned(None) };
    let (mut renewed, mut known) = (start, None);
    while term(&lease, Timestamp::now()).is_some_and(|term| renewed.elapsed() < term) {
        let holder = text(&lease["spec"]["holderIdentity"]).to_owned();
        if known.as_ref() != Some(&holder) {
            // A holder need not be a pod, nor have a name that a pod could have.
            let pod = hub.get(&Resource::PODS, &ObjectKey::new(&removal.namespace, &holder)).await.ok().flatten();
            if let Some(staying) = pod.and_then(|pod| staying_in(&pod, removal)) {
                return Ok(Leases { staying, ..Leases::default() });
            }
            if hub.is_dry() {
                output::warn(format_args!("`{holder}` holds the Lease `{key}`; a real run waits for it to stop"));
                return abandoned(None);
            }
            output::note(format_args!("Waiting for `{}` to give up the Lease `{key}`", printable(&holder)));
        }
        if renewed > start && renewed.duration_since(start) >= timeout {
            let error = UserError::new(format!("Roadstead still runs: `{holder}` keeps renewing the Lease `{key}`"));
            bail!(error.with_hint("stop the controllers first, as `helm uninstall` does; nothing was changed"));
        }
        known = Some(holder);

        tokio::time::sleep(POLL).await;
        let Some(found) = hub.get(&Resource::LEASES, &key).await? else { return abandoned(None) };
        if found["spec"] != lease["spec"] {
            (lease, renewed) = (found, Instant::now());
        }
    }
    abandoned(Some(lease))
}

/// How long a Lease must go unrenewed for its holder to have stopped. `None` if it is free, or ran out long ago.
fn term(lease: &Value, now: Timestamp) -> Option<Duration> {
    let spec = &lease["spec"];
    let term = Duration::from_secs(spec["leaseDurationSeconds"].as_u64()?.min(LONGEST_TERM));
    let age = text(&spec["renewTime"]).parse().ok().map(|renewed| now.duration_since(renewed));
    let is_stale = age.is_some_and(|age| age > SKEW && (age - SKEW).unsigned_abs() > term);
    (!text(&spec["holderIdentity"]).is_empty() && !is_stale).then_some(term)
}

/// The components that a controller's pod runs, if its variables say so and no flag overrides them.
fn components_of(pod: &Value) -> Option<Vec<Component>> {
    items(&pod["spec"]["containers"]).iter().find_map(|container| {
        let mut words = items(&container["command"]).iter().chain(items(&container["args"]));
        let variable = items(&container["env"]).iter().rfind(|variable| variable["name"] == "ROADSTEAD_COMPONENTS");
        let list = variable.filter(|_| !words.any(|word| text(word).contains("--components")))?["value"].as_str()?;
        list.split(',').map(|name| Component::from_str(name, false).ok()).collect()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_component_may_run_under_the_lease_of_any_before_it() {
        assert_eq!(names(&[Component::Offload]), ["roadstead"]);
        assert_eq!(names(&[Component::Bastion]), ["roadstead", "roadstead-schedules", "roadstead-bastion"]);
        assert_eq!(names(&[Component::Console]), names(&[Component::Labs]));
    }

    #[test]
    fn a_lease_is_waited_out_unless_it_is_free_or_plainly_stale() {
        for (case, holder, renewed, seconds, expected) in [
            ("just renewed", "a", "2025-01-01T00:10:00Z", 14, Some(14)),
            ("released", "", "2025-01-01T00:10:00Z", 14, None),
            ("run out, unless its clock is behind", "a", "2025-01-01T00:09:00Z", 14, Some(14)),
            ("run out long ago", "a", "2025-01-01T00:08:00Z", 14, None),
            ("from a clock that is ahead", "a", "2025-01-01T01:00:00Z", 14, Some(14)),
            ("with no time and no bound", "a", "", i32::MAX, Some(LONGEST_TERM)),
        ] {
            let lease =
                json!({"spec": {"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": seconds}});
            let term = term(&lease, "2025-01-01T00:10:00Z".parse().unwrap());
            assert_eq!(term.map(|term| term.as_secs()), expected, "{case}");
        }
    }

    #[test]
    fn pods_that_may_yet_lead_count_though_the_lease_is_free() {
        let removal = Removal {
            components: vec![Component::Offload],
            staying: Vec::new(),
            namespace: "own".to_owned(),
            labs_namespace: "labs".to_owned(),
        };
        let pod = |runs: &str, deleted: Option<&str>| {
            let container = json!({"env": [{"name": "ROADSTEAD_COMPONENTS", "value": runs}]});
            json!({"metadata": {"name": "a", "deletionTimestamp": deleted}, "spec": {"containers": [container]}})
        };
        let observer = json!({"spec": {"containers": [{"env": [{"name": "ROADSTEAD_OBSERVE", "value": "true"}]}]}});
        for (case, pods, expected) in [
            ("rolled back to an observer", vec![observer], Some(vec![])),
            ("none", vec![], Some(vec![])),
            ("upgraded", vec![pod("queue,offload", Some("t")), pod("queue", None)], Some(vec![Component::Queue])),
            ("being upgraded", vec![pod("queue,offload", None), pod("queue", None)], None),
        ] {
            assert_eq!(standing(&pods, &removal).ok(), expected, "{case}");
        }
    }

    #[test]
    fn a_pod_says_what_it_runs_or_is_taken_to_run_everything() {
        for (args, value, expected) in [
            (json!(["run"]), json!("queue,labs"), Some(vec![Component::Queue, Component::Labs])),
            (json!(["run", "--components=offload"]), json!("queue"), None),
            (json!(["run"]), json!("queue,later"), None),
            (json!(["run"]), json!(""), None),
            (json!(["run"]), Value::Null, None),
        ] {
            let container = json!({"args": args, "env": [{"name": "ROADSTEAD_COMPONENTS", "value": value}]});
            assert_eq!(components_of(&json!({"spec": {"containers": [{}, container]}})), expected, "{container}");
        }
    }
}
