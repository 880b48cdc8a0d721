//! Backups that a PostgreSQL operator makes when asked: CloudNativePG, and PGO from v5 on.

use roadstead_api::schedule::{CloudNativePgTarget, PostgresClusterTarget, SCHEDULE_LABEL, WorkKind};
use roadstead_runtime::{ApiError, Raw, Resource};
use serde_json::{Value, json};

use super::{Attempt, dispatched, options};
use crate::names;
use crate::run::{Findings, Progress};

pub(crate) const BACKUPS: Resource = Resource::namespaced("postgresql.cnpg.io", "v1", "backups", "Backup");
pub(crate) const POSTGRES_CLUSTERS: Resource =
    Resource::namespaced("postgres-operator.crunchydata.com", "v1beta1", "postgresclusters", "PostgresCluster");

/// PGO makes a manual backup for each new value of this annotation, and names the value in its status.
const BACKUP_ID_ANNOTATION: &str = "postgres-operator.crunchydata.com/pgbackrest-backup";

/// The Backup has no owner: deleting one can delete its snapshots, so pruning a run's record must not.
pub(super) async fn start_backup(attempt: &Attempt<'_>, target: &CloudNativePgTarget) -> Result<Progress, ApiError> {
    let labels =
        json!({SCHEDULE_LABEL: names::label_value(&attempt.handle.key.name), "cnpg.io/cluster": target.cluster});
    let mut backup = json!({
        "apiVersion": BACKUPS.api_version(),
        "kind": BACKUPS.kind,
        "metadata": {"name": attempt.name, "labels": labels, "annotations": attempt.stamp()},
        "spec": target.backup,
    });
    json_patch::merge(&mut backup, &json!({"spec": {"cluster": {"name": target.cluster}}}));
    match attempt.hub().create(&BACKUPS, attempt.namespace(), backup).await {
        Err(error) if error.is_not_found() => Ok(Progress::failed("NotInstalled", "CloudNativePG is not installed")),
        Err(error) if !error.is_already_exists() => Err(error),
        _ => Ok(dispatched(WorkKind::Backup, &attempt.name)),
    }
}

pub(super) async fn follow_backup(attempt: &Attempt<'_>, name: &str) -> Result<Progress, ApiError> {
    let Some(backup) = observe(attempt, &BACKUPS, name).await? else { return Ok(Progress::Gone) };
    let said = |field: &str| backup["status"][field].as_str().unwrap_or_default();
    Ok(match said("phase") {
        "completed" => Progress::succeeded(Findings { backup: said("backupId").to_owned(), ..Findings::default() }),
        phase @ ("failed" | "walArchivingFailing") => {
            Progress::failed("BackupFailed", format!("Backup `{name}` is {phase}: {}", said("error")))
        }
        "" | "pending" => Progress::Waiting(format!("CloudNativePG has not begun Backup `{name}`")),
        _ => Progress::UNDER_WAY,
    })
}

pub(super) fn manual_options(target: &PostgresClusterTarget) -> Result<Vec<String>, String> {
    options::assemble(target.r#type, target.repo.unwrap_or(1), target.retention, &target.options)
}

pub(super) async fn start_cluster(attempt: &Attempt<'_>, target: &PostgresClusterTarget) -> Result<Progress, ApiError> {
    let name = &target.name;
    let Some(cluster) = observe(attempt, &POSTGRES_CLUSTERS, name).await? else {
        return Ok(Progress::failed("NoCluster", format!("There is no PostgresCluster `{name}`")));
    };
    let (spec, manual) = (&cluster["spec"], &cluster["status"]["pgbackrest"]["manualBackup"]);
    let (asked, repo) =
        (&cluster["metadata"]["annotations"][BACKUP_ID_ANNOTATION], format!("repo{}", target.repo.unwrap_or(1)));
    if *asked == attempt.name {
        return Ok(dispatched(WorkKind::PostgresCluster, name));
    } else if spec["shutdown"] == true || spec["standby"]["enabled"] == true {
        return Ok(Progress::skipped("ClusterInactive", format!("PostgresCluster `{name}` is shut down or a standby")));
    } else if !spec["backups"]["pgbackrest"]["repos"]
        .as_array()
        .is_some_and(|all| all.iter().any(|it| it["name"] == repo))
    {
        return Ok(Progress::failed("NoRepo", format!("PostgresCluster `{name}` has no `{repo}`")));
    } else if manual["id"] == *asked && manual["finished"] == false {
        return Ok(Progress::Waiting(format!("PostgresCluster `{name}` is making another manual backup")));
    }
    let manual = json!({"repoName": repo, "options": manual_options(target).map_err(ApiError::BadRequest)?});
    let version = &cluster["metadata"]["resourceVersion"];
    let patch = json!({
        "metadata": {"resourceVersion": version, "annotations": {BACKUP_ID_ANNOTATION: attempt.name}},
        "spec": {"backups": {"pgbackrest": {"manual": manual}}},
    });
    attempt.hub().merge_patch(&POSTGRES_CLUSTERS, &attempt.handle.beside(name), patch).await?;
    Ok(dispatched(WorkKind::PostgresCluster, name))
}

pub(super) async fn follow_cluster(attempt: &Attempt<'_>, name: &str) -> Result<Progress, ApiError> {
    let Some(cluster) = observe(attempt, &POSTGRES_CLUSTERS, name).await? else { return Ok(Progress::Gone) };
    let manual = &cluster["status"]["pgbackrest"]["manualBackup"];
    Ok(if manual["id"] == attempt.name {
        match (manual["finished"] == true, manual["succeeded"].as_u64().unwrap_or(0)) {
            (false, _) => Progress::UNDER_WAY,
            (true, 0) => Progress::failed("BackupFailed", format!("The backup Job of PostgresCluster `{name}` failed")),
            (true, _) => Progress::succeeded(Findings::default()),
        }
    } else if cluster["metadata"]["annotations"][BACKUP_ID_ANNOTATION] == attempt.name {
        Progress::Waiting(format!("PGO has not begun the backup of PostgresCluster `{name}`"))
    } else {
        Progress::failed("Superseded", format!("Somebody else asked PostgresCluster `{name}` for a manual backup"))
    })
}

async fn observe(attempt: &Attempt<'_>, resource: &Resource, name: &str) -> Result<Option<Value>, ApiError> {
    Ok(attempt.observe(resource, name).await?.as_ref().map(Raw::parse).transpose()?)
}
