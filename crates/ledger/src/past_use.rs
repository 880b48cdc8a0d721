//! Stores the planner's past use, which no job shows once it is gone, so that it outlives a leader.
//!
//! The leader writes one ConfigMap, at most once for each of the planner's samples and only while something is held.
//! The other replicas follow it. A crash forgets only what jobs that have ended used since the last write.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_planner::{PastUse, Time};
use roadstead_runtime::{ObjectKey, Resource, Rights, Scope, Store, Watch, Watches};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Ledger, now};

const NAME: &str = "roadstead-past-use";
/// A ConfigMap holds 1 MiB. The lightest users are left out of a record that would be longer than this.
const MOST_BYTES: usize = 900_000;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct ConfigMap {
    data: Data,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Data {
    at: Timestamp,
    /// One [`PastUse`] a line, as JSON.
    holders: String,
}

/// The stored record, as last seen.
pub(crate) struct Record {
    key: ObjectKey,
    store: Arc<Store<ConfigMap>>,
    watch: Watch,
}

pub(crate) fn rights(namespace: &str) -> Rights {
    Rights::new().allow(&Resource::CONFIG_MAPS, &["list", "watch", "create", "patch"]).within(namespace)
}

impl Record {
    pub(crate) fn watch(hub: &Watches, namespace: &str) -> Self {
        let (key, store) = (ObjectKey::new(namespace, NAME), Store::new(|_| ()));
        Self { watch: hub.subscribe(Scope::object(Resource::CONFIG_MAPS, &key), store.clone()), key, store }
    }

    pub(crate) async fn synced(&self) {
        self.watch.synced().await;
    }

    /// When the record was written, if there is one.
    pub(crate) fn written(&self) -> Option<Timestamp> {
        Some(self.store.get(&self.key)?.data.at)
    }
}

/// Gives the planner the stored record. It must have its quota and its running jobs.
pub(crate) fn recall(ledger: &Ledger) {
    let Record { key, store, .. } = &ledger.past_use;
    let ignore = |error: &dyn std::fmt::Display| tracing::warn!("ignoring past use in ConfigMap `{key}`: {error}");
    let Some(record) = store.entry(key).and_then(|entry| entry.inspect_err(|error| ignore(error)).ok()) else { return };
    let lines = record.data.holders.lines();
    let past: Vec<_> =
        lines.filter_map(|line| serde_json::from_str(line).inspect_err(|error| ignore(error)).ok()).collect();
    ledger.read(|planner| planner.restore_past_use(&past, Time(record.data.at.as_millisecond()), now()));
}

pub(crate) async fn store_while_leader(ledger: Arc<Ledger>) {
    loop {
        // Only a leader plans, and only after it has recalled the record.
        ledger.signals.planned.notified().await;
        let at = Timestamp::now();
        let Some(past) = ledger.read(|planner| planner.take_past_use(Time(at.as_millisecond()))) else { continue };
        let (hub, key) = (ledger.fleet.hub_connection().background(), &ledger.past_use.key);
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "labels": {PART_OF_LABEL: PART_OF_VALUE}},
            "data": Data { at, holders: lines(&past) },
        });
        // Each record is whole, so the next makes up for one that fails, or that a deposed leader writes late.
        if let Err(error) = hub.apply(&Resource::CONFIG_MAPS, key, object).await {
            tracing::warn!("cannot store past use in ConfigMap `{key}`: {error}");
        }
    }
}

fn lines(past: &[PastUse]) -> String {
    let mut length = 0;
    let lines = past.iter().map(|past| format!("{}\n", json!(past)));
    lines
        .take_while(|line| {
            length += line.len();
            length <= MOST_BYTES
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use roadstead_planner::Holder;

    use super::*;

    fn of(holder: Holder) -> PastUse {
        PastUse { cluster_queue: "q".to_owned(), holder, average: [("cpu".to_owned(), 0.5)].into() }
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let door = Holder::LocalQueue { namespace: "team".to_owned(), name: "main".to_owned() };
        let past = [Holder::User(Some("ada\n".into())), Holder::User(None), door].map(of);
        let stored = [
            r#"{"clusterQueue":"q","holder":{"user":"ada\n"},"average":{"cpu":0.5}}"#,
            r#"{"clusterQueue":"q","holder":{"user":null},"average":{"cpu":0.5}}"#,
            r#"{"clusterQueue":"q","holder":{"localQueue":{"namespace":"team","name":"main"}},"average":{"cpu":0.5}}"#,
        ];
        let read = |line| serde_json::from_str::<PastUse>(line).unwrap();
        assert_eq!(stored.map(read), past);
        assert_eq!(Vec::from_iter(lines(&past).lines().map(read)), past);
    }

    #[test]
    fn a_record_that_is_too_long_keeps_its_first_lines_whole() {
        let past = Vec::from_iter((0..20_000).map(|number| of(Holder::User(Some(format!("user-{number}").into())))));
        let text = lines(&past);
        assert!(text.len() <= MOST_BYTES && text.len() > MOST_BYTES - 100 && text.ends_with("}\n"));
        assert!(text.lines().next().unwrap().contains("\"user-0\""));
    }
}
