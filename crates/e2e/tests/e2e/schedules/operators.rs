//! Backups by CloudNativePG and PGO v5. The operators do not run here: the tests write the statuses that they would.

use anyhow::{Result, ensure};
use roadstead_e2e::{Cluster, Scenario, Scene, manifest, scenarios};
use serde_json::json;

use super::{RARELY, RUN_NOW, request, run_in, run_that, schedule};

const CNPG: &str = "postgresql.cnpg.io/v1";
const PGO: &str = "postgres-operator.crunchydata.com/v1beta1";
const BACKUP_ID: &str = "postgres-operator.crunchydata.com/pgbackrest-backup";

pub async fn define(hub: &Cluster) -> Result<()> {
    hub.define(CNPG, "Backup").await?;
    hub.define(PGO, "PostgresCluster").await
}

pub fn scenarios() -> Vec<Scenario> {
    scenarios![cloud_native_pg_backups, pgo_backups_go_one_at_a_time]
}

async fn cloud_native_pg_backups(scene: &Scene) -> Result<()> {
    let target = json!({"cloudNativePG": {"cluster": "db", "backup": {"method": "volumeSnapshot"}}});
    let nightly = scene.submit(schedule("nightly", RARELY, target)).await?;
    for (status, phase, field, words) in [
        (json!({"phase": "completed", "backupId": "20270302T0900"}), "Succeeded", "/status/backup", "20270302T0900"),
        (json!({"phase": "failed", "error": "the bucket is full"}), "Failed", "/status/message", "the bucket is full"),
    ] {
        request(scene, &nightly).await?;
        let run = run_in(scene, &nightly, "Running").await?;
        let backup =
            scene.hub().get(&manifest::object(CNPG, "Backup", run.name()).in_namespace(&scene.namespace)).await?;
        assert_eq!(backup["spec"], json!({"cluster": {"name": "db"}, "method": "volumeSnapshot"}));
        scene.hub().patch_status(&backup, status).await?;
        let run = scene.in_phase(&run, phase).await?;
        ensure!(run.text(field).contains(words), "{}", run.summary());
    }
    Ok(())
}

async fn pgo_backups_go_one_at_a_time(scene: &Scene) -> Result<()> {
    let spec = json!({"backups": {"pgbackrest": {"repos": [{"name": "repo1"}]}}});
    let cluster = scene.submit(manifest::object(PGO, "PostgresCluster", "db").spec(spec)).await?;
    let backup = async |name, kind| {
        let target = json!({"postgresCluster": {"name": "db", "type": kind, "retention": {"full": 2}}});
        scene.submit(schedule(name, RARELY, target).annotate(RUN_NOW, "1")).await
    };
    let differential = backup("differential", "Differential").await?;
    run_in(scene, &differential, "Running").await?;
    let (incremental, full) = (backup("incremental", "Incremental").await?, backup("full", "Full").await?);
    for waiting in [&incremental, &full] {
        run_that(scene, waiting, "waits", |run| run.text("/status/message").contains("waits for the backup")).await?;
    }

    for (schedule, kind, succeeded) in [(&differential, "diff", 1), (&full, "full", 1), (&incremental, "incr", 0)] {
        let run = run_in(scene, schedule, "Running").await?;
        let asked = scene.hub().get(&cluster).await?;
        assert_eq!(asked["metadata"]["annotations"][BACKUP_ID], run.name());
        let options = [format!("--type={kind}"), "--repo1-retention-full=2".to_owned()];
        assert_eq!(asked["spec"]["backups"]["pgbackrest"]["manual"], json!({"repoName": "repo1", "options": options}));
        let outcome = json!({"id": run.name(), "finished": true, "succeeded": succeeded});
        scene.hub().patch_status(&cluster, json!({"pgbackrest": {"manualBackup": outcome}})).await?;
        scene.in_phase(&run, if succeeded > 0 { "Succeeded" } else { "Failed" }).await?;
    }

    scene.hub().patch(&cluster, json!({"spec": {"shutdown": true}})).await?;
    request(scene, &full).await?;
    run_in(scene, &full, "Skipped").await.map(drop)
}
