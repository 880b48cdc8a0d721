//! Plays the numbered steps of a kuttl suite from its own files.
//!
//! A step applies its `NN-install*.yaml`, and then waits until the cluster holds all of `NN-assert.yaml` at once. The
//! commands of a `TestStep` are left to the caller. An asserted list need only have its entries somewhere in the real
//! one, since Kubernetes has added Job conditions that older suites do not know.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Cluster, Object, eventually, peer_data};

/// One step of a suite.
pub struct Step {
    /// Its number.
    pub number: u32,
    /// What it applies.
    pub install: Vec<Object>,
    /// What the cluster must come to hold.
    pub assert: Vec<Object>,
}

impl Step {
    /// Reads the files of one step.
    pub fn read(suite: &Path, number: u32) -> Result<Self> {
        let mut step = Self { number, install: Vec::new(), assert: Vec::new() };
        for entry in fs::read_dir(suite)? {
            let entry = entry?;
            let documents = match entry.file_name().to_string_lossy().strip_prefix(&format!("{number:02}-")) {
                Some(rest) if rest.starts_with("assert") => &mut step.assert,
                Some(_) => &mut step.install,
                None => continue,
            };
            let is_for_the_cluster = |document: &Object| !document.text("/apiVersion").starts_with("kuttl.dev/");
            documents.extend(peer_data::read(&entry.path())?.into_iter().filter(is_for_the_cluster));
        }
        ensure!(!step.assert.is_empty(), "step {number} of `{}` asserts nothing", suite.display());
        Ok(step)
    }

    /// Applies the step and waits for its assertions.
    pub async fn play(self, cluster: &Cluster) -> Result<()> {
        cluster.apply(self.install).await?;
        eventually(&format!("the assertions of step {} hold", self.number), async || {
            for expected in &self.assert {
                let found = candidates(cluster, expected).await?;
                let summaries = || found.iter().map(Object::summary).collect::<Value>();
                ensure!(
                    found.iter().any(|found| holds(found, expected)),
                    "wanted {}, found {}",
                    expected.0,
                    summaries()
                );
            }
            Ok(())
        })
        .await
    }
}

/// Plays some steps of a suite, in order.
pub async fn play(cluster: &Cluster, suite: &Path, steps: impl IntoIterator<Item = u32>) -> Result<()> {
    for number in steps {
        Step::read(suite, number)?.play(cluster).await?;
    }
    Ok(())
}

/// An assertion with no name is about any object of its kind.
async fn candidates(cluster: &Cluster, expected: &Object) -> Result<Vec<Object>> {
    if !expected.name().is_empty() {
        return Ok(cluster.find(expected).await?.into_iter().collect());
    }
    let resource = cluster.resource(expected.text("/apiVersion"), expected.kind()).await?;
    cluster.list(&resource, expected.namespace(), "").await
}

fn holds(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(key, value)| holds(&found[key], value)),
        (Value::Array(found), Value::Array(expected)) => {
            expected.iter().all(|expected| found.iter().any(|found| holds(found, expected)))
        }
        _ => found == expected,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_assertion_is_a_subset() {
        let found = json!({"state": "Running", "conditions": [{"type": "A", "status": "False"}, {"type": "B"}]});
        for (expected, verdict) in [
            (json!({"state": "Running"}), true),
            (json!({"conditions": [{"type": "B"}]}), true),
            (json!({"state": "Pending"}), false),
            (json!({"absent": {"state": "Running"}}), false),
            (json!({"conditions": [{"type": "B", "status": "False"}]}), false),
        ] {
            assert_eq!(holds(&found, &expected), verdict, "{expected}");
        }
    }
}
