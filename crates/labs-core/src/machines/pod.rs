//! What a pod machine takes up. Booking its room and making its pod both start from here, so that they agree.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use roadstead_api::Quantities;
use roadstead_api::names::HUB;

use super::{ConfigError, MachineConfig};

/// The name of the one container of a pod machine.
pub const CONTAINER: &str = "machine";

const DEFAULTS: [(&str, &str); 2] = [("cpu", "500m"), ("memory", "512Mi")];

/// Where a pod machine may run, and what it needs there.
#[derive(Clone, Debug, PartialEq)]
pub struct PodShape {
    /// The setting `cluster`: the hub or a member.
    pub cluster: String,
    /// The setting `image`.
    pub image: String,
    /// The settings `cpu`, `memory` and `resources`. These are its limits too.
    pub requests: Quantities,
    /// The setting `node_selector`.
    pub node_selector: BTreeMap<String, String>,
    /// The setting `tolerations`.
    pub tolerations: Vec<Toleration>,
}

impl MachineConfig {
    /// The shape of the pod, for a machine that is one.
    pub fn pod_shape(&self) -> Result<PodShape, ConfigError> {
        let image = self.get("image").ok_or_else(|| ConfigError("the template has no `image`".to_owned()))?;
        let mut requests = self.pairs("resources", "nvidia.com/gpu=1")?;
        for (resource, default) in DEFAULTS {
            requests.entry(resource.to_owned()).or_insert_with(|| self.get(resource).unwrap_or(default).to_owned());
        }
        Ok(PodShape {
            cluster: self.get("cluster").unwrap_or(HUB).to_owned(),
            image: image.to_owned(),
            requests: requests
                .into_iter()
                .map(|(resource, amount)| quantity(resource, amount))
                .collect::<Result<_, _>>()?,
            node_selector: self.pairs("node_selector", "pool=classes")?,
            tolerations: self.list("tolerations").map(toleration).collect(),
        })
    }

    /// A setting that is a list of `KEY=VALUE`. An error shows `example`.
    pub fn pairs(&self, key: &str, example: &str) -> Result<BTreeMap<String, String>, ConfigError> {
        let pair = |item: &str| item.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
        let pairs: Option<_> = self.list(key).map(pair).collect();
        pairs.ok_or_else(|| ConfigError(format!("each item of the setting `{key}` must be written like `{example}`")))
    }
}

fn quantity(resource: String, amount: String) -> Result<(String, roadstead_api::Quantity), ConfigError> {
    let suffix = amount.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let is_positive = amount[..amount.len() - suffix.len()].parse::<f64>().is_ok_and(|number| number > 0.0);
    if !is_positive || !["", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"].contains(&suffix) {
        return Err(ConfigError(format!("`{amount}` is no amount of {resource}: write it like `2`, `500m` or `4Gi`")));
    }
    Ok((resource, amount.as_str().into()))
}

/// Reads `KEY[=VALUE][:EFFECT]`, as kubectl writes a taint.
fn toleration(text: &str) -> Toleration {
    let (taint, effect) = text.split_once(':').map_or((text, None), |(taint, effect)| (taint, Some(effect.into())));
    let (key, value) = taint.split_once('=').map_or((taint, None), |(key, value)| (key, Some(value.to_owned())));
    let operator = Some(if value.is_some() { "Equal" } else { "Exists" }.to_owned());
    Toleration { key: Some(key.to_owned()), operator, value, effect, toleration_seconds: None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::machines::Provisioner;

    fn config(values: &[(&str, &str)]) -> MachineConfig {
        let values = [("image", "busybox")].iter().chain(values).map(|&(key, value)| (key.into(), value.into()));
        MachineConfig { values: values.collect(), provisioner: Provisioner::Pod, is_mapped: true }
    }

    #[test]
    fn settings_fill_in_the_defaults() {
        let values = [("cpu", " 2 "), ("resources", "gpu = 1,\r\n"), ("tolerations", "gpu, pool=a:NoSchedule")];
        let shape = config(&values).pod_shape().unwrap();
        assert_eq!(json!(shape.requests), json!({"cpu": "2", "memory": "512Mi", "gpu": "1"}));
        let exact = json!({"key": "pool", "operator": "Equal", "value": "a", "effect": "NoSchedule"});
        assert_eq!(json!(shape.tolerations), json!([{"key": "gpu", "operator": "Exists"}, exact]));
    }

    #[test]
    fn a_bad_setting_is_named() {
        let table = [
            ("memory", "4GB", "`4GB`"),
            ("cpu", "0", "`0`"),
            ("image", " ", "`image`"),
            ("node_selector", "a", "`node_selector`"),
        ];
        for (key, value, named) in table {
            assert!(config(&[(key, value)]).pod_shape().unwrap_err().0.contains(named), "{key}");
        }
    }
}
