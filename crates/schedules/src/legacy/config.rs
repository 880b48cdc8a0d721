//! The operator's ConfigMap `pgo-config`.

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use roadstead_api::crunchy::Pgcluster;
use roadstead_runtime::{Connection, ObjectKey, Resource};
use serde_json::Value;

use super::template::Template;
use super::{Generation, Options};

const NAME: &str = "pgo-config";
const SETTINGS_KEY: &str = "pgo.yaml";
const TEMPLATE_KEY: &str = "pgo.sqlrunner-template.json";

#[derive(Debug, Default)]
pub(crate) struct Config {
    /// `Cluster.BackrestS3VerifyTLS`.
    verifies_tls: Option<bool>,
    /// In place of the policy Job that is built in.
    pub(super) template: Option<Template>,
    generation: Option<Generation>,
}

impl Config {
    /// Where there is none, the defaults hold. It is not created, since the operator would take ours for its own.
    pub(super) async fn load(hub: &Connection, options: &Options) -> Result<Self> {
        let key = ObjectKey::new(&options.operator_namespace, NAME);
        let found = hub.get_opt(&Resource::CONFIG_MAPS, &key).await;
        let found = found.with_context(|| format!("cannot read ConfigMap `{key}`"))?;
        let map: ConfigMap = found.map(|found| found.parse()).transpose()?.unwrap_or_default();
        let config = Self::read(&map).with_context(|| format!("cannot use ConfigMap `{key}`"))?;
        Ok(Self { generation: options.generation, ..config })
    }

    fn read(map: &ConfigMap) -> Result<Self> {
        let text =
            |key| Some(map.data.as_ref()?.get(key)?.trim_start_matches('\u{feff}')).filter(|it| !it.trim().is_empty());
        let settings = text(SETTINGS_KEY).map(serde_saphyr::from_str::<Value>).transpose();
        // The parser's message quotes the file, which may hold keys to the storage.
        let settings = settings.map_err(|error| {
            let line = error.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
            anyhow!("`{SETTINGS_KEY}` is not valid YAML{line}")
        })?;
        let verifies_tls = match &settings.unwrap_or_default()["Cluster"]["BackrestS3VerifyTLS"] {
            Value::Bool(verifies) => Some(*verifies),
            other => other.as_str().and_then(go_bool),
        };
        let template = text(TEMPLATE_KEY).map(Template::parse).transpose();
        let template = template.map_err(|cause| anyhow!("`{TEMPLATE_KEY}` {cause}"))?;
        Ok(Self { verifies_tls, template, generation: None })
    }

    /// Only an explicit no turns the check of the S3 server's certificate off.
    pub(super) fn verifies_tls(&self, cluster: &Pgcluster) -> bool {
        go_bool(&cluster.spec.backrest_s3_verify_tls).or(self.verifies_tls).unwrap_or(true)
    }

    pub(super) fn generation(&self, cluster: &Pgcluster) -> Generation {
        let version = cluster.metadata.labels.as_ref().and_then(|labels| labels.get("pgo-version"));
        let minor = version.and_then(|version| version.strip_prefix("4.")?.split('.').next()?.parse::<u32>().ok());
        self.generation.unwrap_or(if minor >= Some(6) { Generation::Late } else { Generation::Early })
    }
}

pub(super) fn go_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(settings: &str) -> Result<Config> {
        Config::read(&ConfigMap { data: Some([(SETTINGS_KEY.into(), settings.into())].into()), ..ConfigMap::default() })
    }

    #[test]
    fn the_cluster_has_the_last_word_on_tls() {
        for (settings, own, verifies) in [
            ("", "", true),
            ("Cluster:\n  BackrestS3VerifyTLS: \"false\"", "", false),
            ("\u{feff}Cluster:\r\n  BackrestS3VerifyTLS: false\r\n", "", false),
            ("Cluster:\n  BackrestS3VerifyTLS: false", "true", true),
            ("Cluster:\n  BackrestS3VerifyTLS: true", "False", false),
            ("Cluster: {}", "perhaps", true),
        ] {
            let mut cluster = Pgcluster::default();
            cluster.spec.backrest_s3_verify_tls = own.to_owned();
            assert_eq!(config(settings).unwrap().verifies_tls(&cluster), verifies, "{settings:?} and {own:?}");
        }
    }

    #[test]
    fn broken_settings_are_refused_without_being_quoted() {
        let error = format!("{:#}", config("Cluster:\n  Key: [hunter2").unwrap_err());
        assert!(error.contains("not valid YAML") && !error.contains("hunter2"), "{error}");
    }
}
