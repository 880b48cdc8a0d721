//! `roadstead run --observe`: a process that follows the queue's jobs, and writes nothing.
//!
//! Its fence never opens, so whatever waits to lead never starts. Its connections are read-only besides, so a write
//! that was attempted all the same would not leave the process.

use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum as _;
use roadstead_queue::observer::{self, Observer};
use roadstead_runtime::Rights;

use super::{Process, Settings, host_with};
use crate::component::Component;
use crate::error::UserError;

/// What an observer needs in the hub, when its own namespace is `namespace`.
pub fn observer_rights(namespace: &str) -> Rights {
    roadstead_fleet::observer_rights(namespace)
        .and(roadstead_ledger::observing::rights(namespace))
        .and(observer::rights(namespace))
}

pub(super) async fn run(settings: Settings) -> Result<()> {
    check(&settings.components)?;
    let settings = Settings { components: vec![Component::Queue], webhooks: false, ..settings };
    let observer = Arc::new(Observer::default());
    host_with(settings, observer.router(), async move |process: &Process| start(process, observer).await).await
}

async fn start(process: &Process, observer: Arc<Observer>) -> Result<()> {
    let Process { namespace, health, metrics, shutdown, .. } = process;
    tracing::info!("observing: nothing is written to any cluster");
    observer.start(process.fleet().await?, process.ledger().await?, namespace, metrics, shutdown).await?;
    health.wait_for("caches", move || observer.is_synced());
    Ok(())
}

fn check(components: &[Component]) -> Result<(), UserError> {
    let other = components.iter().filter(|it| **it != Component::Queue).find_map(Component::to_possible_value);
    let Some(name) = other.as_ref().map(|other| other.get_name()) else { return Ok(()) };
    let error = UserError::new(format!("`--observe` covers only the queue: `{name}` cannot work without writing"));
    Err(error.with_hint("leave out `--components`, or pass `--components queue`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_queue_is_observed() {
        assert!(check(&[]).is_ok() && check(&[Component::Queue]).is_ok());
        let error = check(&[Component::Queue, Component::Labs]).unwrap_err();
        assert!(error.to_string().contains("`labs` cannot work without writing"), "{error}");
    }

    #[test]
    fn an_observer_only_reads_and_sees_no_secret_of_another_namespace() {
        let Rights { cluster, namespaced } = observer_rights("own");
        assert_eq!(Vec::from_iter(namespaced.keys()), ["own"]);
        let mut verbs = cluster.iter().chain(namespaced.values().flatten()).flat_map(|rule| &rule.verbs);
        assert!(verbs.all(|verb| Rights::READ.contains(&verb.as_str())));
        let mut kinds = cluster.iter().flat_map(|rule| rule.resources.iter().flatten());
        assert!(kinds.all(|kind| !["*", "secrets", "configmaps"].contains(&kind.as_str())));
    }
}
