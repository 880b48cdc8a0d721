//! What a schedule runs. Everything that a target names is in the schedule's own namespace.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::is_default;
use crate::schema::{any_object, any_objects, object_name, rule};

/// What to run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    /// Any Job, written as a CronJob's `jobTemplate` is.
    pub job: Option<JobTarget>,
    /// SQL on PostgreSQL, run by psql in a Job. It stops at the first error.
    #[schemars(extend("x-kubernetes-validations" = [
        rule("has(self.script) != has(self.scriptFrom)", "give either script or scriptFrom"),
    ]))]
    pub sql: Option<SqlTarget>,
    /// A backup by the pgBackRest of a running pod. The author must have the right to exec in pods.
    pub pg_back_rest: Option<PgBackRestTarget>,
    /// Restores the newest pgBackRest backup in a Job, starts PostgreSQL on it and runs a query.
    pub verify_restore: Option<VerifyRestoreTarget>,
    /// A Backup of a CloudNativePG cluster.
    #[serde(rename = "cloudNativePG")]
    pub cloud_native_pg: Option<CloudNativePgTarget>,
    /// A manual backup of a PostgresCluster of PGO v5 or v6.
    pub postgres_cluster: Option<PostgresClusterTarget>,
}

/// The template of a Job.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"]))]
pub struct JobTarget {
    /// The Job's labels and annotations.
    pub metadata: JobMetadata,
    /// The Job's spec. `ttlSecondsAfterFinished` is dropped: the Job goes with its run.
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
}

/// Labels and annotations.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobMetadata {
    /// The labels.
    pub labels: BTreeMap<String, String>,
    /// The annotations.
    pub annotations: BTreeMap<String, String>,
}

/// SQL, and the database to run it on.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["host", "database", "secretName"]))]
pub struct SqlTarget {
    /// The server's name or address.
    #[schemars(length(min = 1, max = 253))]
    pub host: String,
    /// Absent means 5432.
    #[schemars(range(min = 1, max = 65_535))]
    pub port: Option<u16>,
    /// The database.
    #[schemars(length(min = 1, max = 63))]
    pub database: String,
    /// A Secret with the keys `username` and `password`. Only the pod reads it.
    #[schemars(transform = object_name)]
    pub secret_name: String,
    /// The SQL, as psql would read it from a file.
    #[schemars(length(min = 1, max = 60_000))]
    pub script: Option<String>,
    /// In place of `script`: where a ConfigMap has it.
    pub script_from: Option<ConfigMapKey>,
    /// Runs all of it in one transaction, so that an error undoes what came before.
    pub single_transaction: bool,
    /// The pod that runs psql. Its `env` may set `PGSSLMODE` and any other variable of libpq.
    pub pod: PodSettings,
}

/// One value of a ConfigMap.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["configMapName", "key"]))]
pub struct ConfigMapKey {
    /// The ConfigMap.
    #[schemars(transform = object_name)]
    pub config_map_name: String,
    /// The key.
    pub key: String,
}

/// Settings for a pod of one container. Each is as in a Pod.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSettings {
    /// The container's image.
    pub image: Option<String>,
    /// Variables for the container, which win over Roadstead's.
    #[schemars(schema_with = "any_objects")]
    pub env: Vec<Value>,
    /// Sources of more variables.
    #[schemars(schema_with = "any_objects")]
    pub env_from: Vec<Value>,
    /// The container's requests and limits.
    #[schemars(schema_with = "any_object")]
    pub resources: Value,
    /// The container's mounts.
    #[schemars(schema_with = "any_objects")]
    pub volume_mounts: Vec<Value>,
    /// The pod's volumes.
    #[schemars(schema_with = "any_objects")]
    pub volumes: Vec<Value>,
    /// The pod's security context.
    #[schemars(schema_with = "any_object")]
    pub security_context: Value,
    /// The pod's account.
    pub service_account_name: Option<String>,
    /// The labels that its node must have.
    pub node_selector: BTreeMap<String, String>,
    /// The taints that its node may have.
    #[schemars(schema_with = "any_objects")]
    pub tolerations: Vec<Value>,
    /// The Secrets to pull the image with.
    #[schemars(schema_with = "any_objects")]
    pub image_pull_secrets: Vec<Value>,
}

/// A backup by pgBackRest.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["podLabels", "stanza", "type"]))]
pub struct PgBackRestTarget {
    /// The labels of the pod to run in: the repository's host, or the database. Exactly one running pod must have them.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16))]
    pub pod_labels: BTreeMap<String, String>,
    /// The container that has pgBackRest and its configuration. It may be left out if the pod has only one.
    pub container: Option<String>,
    /// The stanza.
    #[schemars(length(min = 1, max = 63))]
    pub stanza: String,
    /// `Full`, `Differential` or `Incremental`.
    #[serde_with(skip_apply)]
    pub r#type: BackupType,
    /// The number of the repository. Absent means 1.
    #[schemars(range(min = 1, max = 256))]
    pub repo: Option<u16>,
    /// What pgBackRest keeps.
    pub retention: Retention,
    /// More options, such as `--start-fast`. Those that name a program, a host or a path are refused.
    #[schemars(length(max = 32), inner(length(max = 256)))]
    pub options: Vec<String>,
}

/// How much a backup copies. The largest sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum BackupType {
    /// Everything.
    #[default]
    Full,
    /// What changed since the last full backup.
    Differential,
    /// What changed since the last backup of any type.
    Incremental,
}

/// How many backups pgBackRest keeps. It does the deleting, after each backup.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Retention {
    /// Full backups.
    #[schemars(range(min = 1, max = 9_999_999))]
    pub full: Option<u32>,
    /// Differential backups.
    #[schemars(range(min = 1, max = 9_999_999))]
    pub differential: Option<u32>,
    /// Full backups whose continuous WAL is kept.
    #[schemars(range(min = 1, max = 9_999_999))]
    pub archive: Option<u32>,
}

/// A trial of the newest backup.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["stanza", "query", "pod"]))]
pub struct VerifyRestoreTarget {
    /// The stanza.
    #[schemars(length(min = 1, max = 63))]
    pub stanza: String,
    /// The number of the repository. Absent means the first that has a backup.
    #[schemars(range(min = 1, max = 256))]
    pub repo: Option<u16>,
    /// The database to query. Absent means `postgres`.
    pub database: Option<String>,
    /// The role to query as. Absent means `postgres`.
    pub user: Option<String>,
    /// The query. It must succeed.
    #[schemars(length(min = 1, max = 30_000))]
    pub query: String,
    /// What it must return, as `psql -At` prints it. Absent means anything but false, NULL or no row.
    #[schemars(length(max = 1000))]
    pub expect: Option<String>,
    /// Settings for PostgreSQL, such as `shared_preload_libraries`. The backup's `postgresql.conf` is not used.
    pub parameters: BTreeMap<String, String>,
    /// The pod. Its image needs `sh`, pgBackRest and PostgreSQL, and its variables or mounts must lead pgBackRest to
    /// the repository. A volume named `scratch` takes the place of the emptyDir that is restored to.
    #[schemars(extend("required" = ["image"]))]
    pub pod: PodSettings,
}

/// A backup by CloudNativePG.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["cluster"]))]
pub struct CloudNativePgTarget {
    /// The Cluster.
    #[schemars(transform = object_name)]
    pub cluster: String,
    /// The rest of the Backup's spec, such as `method`, `target` and `pluginConfiguration`.
    #[schemars(schema_with = "any_object")]
    pub backup: Value,
}

/// A backup by PGO.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "type"]))]
pub struct PostgresClusterTarget {
    /// The PostgresCluster.
    #[schemars(transform = object_name)]
    pub name: String,
    /// `Full`, `Differential` or `Incremental`.
    #[serde_with(skip_apply)]
    pub r#type: BackupType,
    /// The number of the repository. Absent means 1, which PGO calls `repo1`.
    #[schemars(range(min = 1, max = 4))]
    pub repo: Option<u16>,
    /// What pgBackRest keeps.
    pub retention: Retention,
    /// More options, such as `--start-fast`. Those that name a program, a host or a path are refused.
    #[schemars(length(max = 32), inner(length(max = 256)))]
    pub options: Vec<String>,
}
