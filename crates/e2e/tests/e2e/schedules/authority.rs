//! A schedule gives its author no right that they lack.

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Scenario, Scene, eventually, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

use super::{RARELY, RUN_NOW, grant, job_schedule, rule, schedule};

const SEAL: &str = "roadstead.dev/seal";
const AUTHOR: &str = "roadstead.dev/author";

pub fn scenarios() -> Vec<Scenario> {
    scenarios![authors_are_checked]
}

async fn authors_are_checked(scene: &Scene) -> Result<()> {
    let rules = json!([rule("roadstead.dev", &["schedules"], &["*"]), rule("batch", &["jobs"], &["create", "list"])]);
    grant(scene, "author", &scene.namespace, rules).await?;
    let author = scene.testbed.as_account(&scene.namespace, "author").await?;
    eventually("the Role is in force", async || author.list(&Resource::JOBS, &scene.namespace, "").await).await?;

    // Its Jobs are charged to its creator, whoever it or its template names.
    let forged = json!({"metadata": {"annotations": {AUTHOR: "another"}}});
    let own =
        job_schedule(scene, "job", RARELY, "true").with(forged.clone()).with_at("/spec/target/job", forged.clone());
    let own = author.create(own).await?;
    assert!(author.patch(&own, forged).await.is_err_and(|error| error.to_string().contains("cannot be edited")));
    author.patch(&own, json!({"metadata": {"annotations": {RUN_NOW: "1"}}})).await?;
    let job = eventually("its Job exists", async || {
        author.list(&Resource::JOBS, &scene.namespace, "").await?.pop().context("there is none")
    });
    assert_eq!(
        job.await?["metadata"]["annotations"][AUTHOR],
        format!("system:serviceaccount:{}:author", scene.namespace)
    );

    let backup = json!({"pgBackRest": {"podLabels": {"app": "db"}, "stanza": "db", "type": "Full"}});
    let room = json!({"reservation": {"length": "1h", "podSets": [{"count": 1, "requests": {"cpu": "1"}}]}});
    for (wanted, right) in [
        (schedule("exec", RARELY, backup.clone()), "create pods/exec"),
        (schedule("cnpg", RARELY, json!({"cloudNativePG": {"cluster": "db"}})), "create backups.postgresql.cnpg.io"),
        (schedule("pgo", RARELY, json!({"postgresCluster": {"name": "db", "type": "Full"}})), "patch postgresclusters"),
        (job_schedule(scene, "room", RARELY, "true").spec(room), "create reservations"),
    ] {
        let refusal = author.refusal(wanted).await?;
        ensure!(refusal.contains(&format!("may not {right}")), "{refusal}");
    }

    // Another's schedule may be stopped and relabelled, and neither changed, run nor resumed.
    let theirs = scene.submit(schedule("theirs", RARELY, backup)).await?;
    scene.hub().until(&theirs, "warns of its retention", |it| it.is("Ready") && it.says("No retention")).await?;
    for (patch, is_allowed) in [
        (json!({"spec": {"schedule": "* * * * *"}}), false),
        (json!({"spec": {"suspend": true, "target": {"pgBackRest": {"stanza": "other"}}}}), false),
        (json!({"metadata": {"annotations": {RUN_NOW: "1"}}}), false),
        (json!({"spec": {"suspend": true}}), true),
        (json!({"metadata": {"labels": {"team": "a"}}}), true),
        (json!({"spec": {"suspend": null}}), false),
        (json!({"metadata": {"annotations": {SEAL: "forged"}}}), true),
        (json!({"metadata": {"annotations": null}}), true),
    ] {
        let outcome = author.patch(&theirs, patch.clone()).await.map(drop).map_err(|error| error.to_string());
        ensure!(
            outcome.as_ref().map_or_else(|it| !is_allowed && it.contains("pods/exec"), |()| is_allowed),
            "{patch}: {outcome:?}"
        );
    }
    assert_eq!(
        scene.hub().get(&theirs).await?["metadata"]["annotations"][SEAL],
        theirs["metadata"]["annotations"][SEAL]
    );
    Ok(())
}
