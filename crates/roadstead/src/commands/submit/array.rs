//! Turns a Job into a sweep of it, and a sweep into the Job that can be checked in its place.

use std::str::FromStr;

use anyhow::{Context as _, ensure};
use roadstead_api::sweep::{HIGHEST_LIMIT, IndexSet, LONGEST_NAME, Sweep};
use roadstead_runtime::Resource;
use serde::Deserialize as _;
use serde_json::{Value, json};

/// The API server adds this many characters to a `generateName`.
const RANDOM_ENDING: usize = 5;

/// The value of `--array`: `0-999%50`.
#[derive(Clone, Debug)]
pub struct Array {
    indexes: String,
    limit: Option<u32>,
}

impl FromStr for Array {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (indexes, limit) = text.split_once('%').map_or((text, None), |(indexes, limit)| (indexes, Some(limit)));
        let parsed = indexes.parse::<IndexSet>().map_err(|error| error.to_string())?.to_string();
        let limit = limit.map(|limit| {
            let count = limit.trim().parse().ok().filter(|count| (1..=HIGHEST_LIMIT).contains(count));
            count.ok_or(format!("after `%` comes how many tasks may wait or run at once, from 1 to {HIGHEST_LIMIT}"))
        });
        // Stepped ranges that overlap can take more room when written out.
        let indexes = if parsed.len() <= indexes.len() { parsed } else { indexes.to_owned() };
        Ok(Self { indexes, limit: limit.transpose()? })
    }
}

impl Array {
    /// A sweep of `job`, which has been checked. It takes the Job's name.
    pub fn of(&self, job: &Value) -> Value {
        let (resource, metadata) = (Resource::of::<Sweep>(), &job["metadata"]);
        let mut sweep = json!({});
        // A merge leaves out what is null.
        json_patch::merge(
            &mut sweep,
            &json!({
                "apiVersion": resource.api_version(),
                "kind": resource.kind,
                "metadata": {"name": metadata["name"], "generateName": metadata["generateName"], "namespace": metadata["namespace"]},
                "spec": {"indexes": self.indexes, "limit": self.limit, "jobTemplate": template_of(job)},
            }),
        );
        sweep
    }
}

/// A Job as a sweep holds it.
pub fn template_of(job: &Value) -> Value {
    let (mut template, metadata) = (json!({}), &job["metadata"]);
    let metadata = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    json_patch::merge(&mut template, &json!({"metadata": metadata}));
    template["spec"] = job["spec"].clone();
    template
}

/// Checks what the sweep itself says, and gives the Job of its first task.
pub fn first_task(object: &Value) -> anyhow::Result<Value> {
    let mut sweep = Sweep::deserialize(object)?;
    let indexes: IndexSet = sweep.spec.indexes.parse().context("`spec.indexes`")?;
    let made_up = sweep.metadata.generate_name.as_ref().map(|start| format!("{start}{}", "x".repeat(RANDOM_ENDING)));
    sweep.metadata.name = sweep.metadata.name.take().filter(|name| !name.is_empty()).or(made_up);
    ensure!(
        sweep.metadata.name.as_ref().is_none_or(|name| name.len() <= LONGEST_NAME),
        "tasks are named after their sweep, so its name may have at most {LONGEST_NAME} characters"
    );
    Ok(roadstead_sweeps::job_of(&sweep, indexes.iter().next().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_arrays_are_read() {
        for (text, indexes, limit) in [("0-999%50", "0-999", Some(50)), ("3, 1,2", "1-3", None), ("7% 1", "7", Some(1))]
        {
            let array: Array = text.parse().unwrap();
            assert_eq!((array.indexes.as_str(), array.limit), (indexes, limit));
        }
        for (text, words) in
            [("%5", "not an index"), ("0-9%0", "from 1 to 5000"), ("0-9%", "after `%`"), ("9-0", "backwards")]
        {
            assert!(text.parse::<Array>().unwrap_err().contains(words), "{text}");
        }
    }

    #[test]
    fn a_sweep_takes_its_jobs_name_if_that_leaves_room_for_an_index() {
        let sweep = |metadata: Value| "4-9".parse::<Array>().unwrap().of(&json!({"metadata": metadata, "spec": {}}));
        let task = first_task(&sweep(json!({"name": "grid", "labels": {"app": "a"}}))).unwrap();
        assert_eq!((&task["metadata"]["name"], &task["metadata"]["labels"]["app"]), (&json!("grid-4"), &json!("a")));
        assert!(first_task(&sweep(json!({"generateName": "x".repeat(47)}))).is_ok());
        assert!(first_task(&sweep(json!({"generateName": "x".repeat(48)}))).is_err());
    }
}
