//! Whether the controllers have stopped.
//!
//! A pod whose account was deleted cannot release its Lease. So, as for a standby, a Lease that nobody renews for its
//! whole duration is as good as a free one.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum as _;
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use roadstead_runtime::{ObjectKey, Resource, Rights};
use serde_json::Value;
use tokio::time::Instant;

use super::Removal;
use super::cleaner::{Cleaner, Step, items, key_of, text};
use crate::component::Component;
use crate::error::UserError;
use crate::output::{self, printable};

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
        .allow(&Resource::PODS, &["get"])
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
    Ok(all)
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
    if term(&lease, Timestamp::now()).is_none() {
        return abandoned(Some(lease));
    }

    let holder = text(&lease["spec"]["holderIdentity"]).to_owned();
    // A holder need not be a pod, nor have a name that a pod could have.
    let pod = hub.get(&Resource::PODS, &ObjectKey::new(&removal.namespace, &holder)).await.ok().flatten();
    if let Some(staying) = pod.as_ref().and_then(components_of).filter(|runs| !runs.iter().any(|it| removal.takes(*it)))
    {
        return Ok(Leases { staying, ..Leases::default() });
    }
    if hub.is_dry() {
        output::warn(format_args!("`{holder}` holds the Lease `{key}`; a real run waits for it to stop"));
        return abandoned(None);
    }

    output::note(format_args!("Waiting for `{}` to give up the Lease `{key}`", printable(&holder)));
    let mut renewed = start;
    while term(&lease, Timestamp::now()).is_some_and(|term| renewed.elapsed() < term) {
        tokio::time::sleep(POLL).await;
        let Some(found) = hub.get(&Resource::LEASES, &key).await? else { return abandoned(None) };
        if found["spec"] != lease["spec"] {
            (lease, renewed) = (found, Instant::now());
            if start.elapsed() >= timeout && term(&lease, Timestamp::now()).is_some() {
                let holder = text(&lease["spec"]["holderIdentity"]);
                let error =
                    UserError::new(format!("Roadstead still runs: `{holder}` keeps renewing the Lease `{key}`"));
                bail!(error.with_hint("stop the controllers first, as `helm uninstall` does; nothing was changed"));
            }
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
