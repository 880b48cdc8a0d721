//! The records of failed tasks, in one ConfigMap that belongs to the sweep.

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use roadstead_api::live::QueuedJob;
use roadstead_api::sweep::{IndexSet, Sweep, TaskRecord, records_name};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource};
use serde_json::json;

use crate::task::{Reading, owned_by};

const LONGEST_MESSAGE: usize = 300;

/// What is kept of a task that failed.
pub(crate) fn record_of(Reading { job, summary, log_tail, .. }: Reading) -> TaskRecord {
    let QueuedJob { reason, message, cluster, attempts, admitted_at, finished_at, ending, .. } = summary;
    let message = message.map(|message| message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned());
    TaskRecord { uid: job.uid, reason, message, cluster, attempts, admitted_at, finished_at, ending, log_tail }
}

/// Adds records, and drops those that are not `listed`. This comes before the status that lists them.
pub(crate) async fn store(
    hub: &Connection,
    sweep: &Sweep,
    listed: &IndexSet,
    new: &[(u32, &TaskRecord)],
) -> Result<()> {
    let [namespace, name, uid] = [&sweep.metadata.namespace, &sweep.metadata.name, &sweep.metadata.uid]
        .map(|field| field.as_deref().unwrap_or_default());
    let key = ObjectKey::new(namespace, records_name(name, uid));
    let found = hub.get_opt(&Resource::CONFIG_MAPS, &key).await?;
    let mut map: ConfigMap = match &found {
        Some(raw) => raw.parse()?,
        None => serde_json::from_value(json!({"metadata": {"name": key.name, "ownerReferences": owned_by(sweep)}}))?,
    };
    ensure!(map.metadata.owner_references.iter().flatten().any(|owner| owner.uid == uid), Foreign(key.name));

    let data = map.data.get_or_insert_default();
    data.retain(|index, _| index.parse().is_ok_and(|index| listed.contains(index)));
    for (index, record) in new {
        data.insert(index.to_string(), serde_json::to_string(record)?);
    }
    let written = match found {
        Some(_) => hub.replace(&Resource::CONFIG_MAPS, &key, &map).await,
        None => hub.create(&Resource::CONFIG_MAPS, namespace, &map).await,
    };
    written.map(drop).with_context(|| format!("cannot write ConfigMap {key}"))
}

/// Whether trying again would not help.
pub(crate) fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<Foreign>() || error.downcast_ref().is_some_and(ApiError::is_refusal)
}

#[derive(Debug, thiserror::Error)]
#[error("ConfigMap `{0}` is not the sweep's own")]
struct Foreign(String);

#[cfg(test)]
mod tests {
    use roadstead_api::live::Ending;

    use super::*;
    use crate::tally::MOST_RECORDS;
    use crate::task::{Phase, TaskJob};

    #[test]
    fn the_most_records_fit_in_a_config_map_at_their_largest() {
        let (label, name) = ("x".repeat(63), "x".repeat(253));
        let (reason, container, node) = (label.clone(), label.clone(), Some(name.clone()));
        let summary = QueuedJob {
            ending: Some(Ending {
                reason,
                exit_code: Some(i32::MIN),
                pod: name.clone(),
                container,
                node,
                has_log: true,
            }),
            reason: Some(label.clone()),
            message: Some("\"€".repeat(9000)),
            cluster: Some(name),
            ..QueuedJob::default()
        };
        // 4 kB, with a nonce and a tag, in base64.
        let (job, log_tail) = (TaskJob { uid: label, phase: Phase::Failed }, Some("x".repeat(5500)));
        let record = record_of(Reading { owner: String::new(), job, summary, log_tail });
        assert!((serde_json::to_string(&record).unwrap().len() + 100) * (MOST_RECORDS as usize) < 1 << 20);
    }
}
