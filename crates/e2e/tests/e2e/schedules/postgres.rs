//! SQL, backups and their verification, with this machine's PostgreSQL and pgBackRest in real containers.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Object, Scene, Testbed, manifest, scenarios, skip};
use roadstead_sandbox::{HostImage, NodeShape, Nodes, Options};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{RARELY, RUN_NOW, drain, history, legacy, request, run_in, schedule};

const FLAGS: [&str; 3] = ["--components=schedules", "--leader-elect=false", "--sql-image=postgres"];
const USER: u32 = 999;

/// The pod is both the primary and the repository's host, so its `ssh` only runs the command that it is given.
const DATABASE: &str = r#"
set -e
printf '#!/bin/sh\nfor last; do echo "$last" >>/tmp/ssh.log; done\neval "exec $last"\n' >/tmp/ssh && chmod +x /tmp/ssh
echo secret >/tmp/password
initdb -D /tmp/data --no-sync --pwfile=/tmp/password --auth-local=trust --auth-host=scram-sha-256 -E UTF8 --locale=C
echo 'host all all all scram-sha-256' >>/tmp/data/pg_hba.conf
pg_ctl start -D /tmp/data -w -o "-c listen_addresses=* -k /tmp -c archive_mode=on -c 'archive_command=pgbackrest archive-push %p'"
psql -h /tmp -c 'ALTER DATABASE template1 IS_TEMPLATE false' -c 'DROP DATABASE template1'
pgbackrest stanza-create
touch /tmp/ready
exec sleep inf
"#;

/// A template for policy Jobs. Like the operator's image, it runs psql with nothing to stop it at an error.
const SQL_RUNNER: &str = r#"{"spec": {"template": {"spec": {
    "restartPolicy": "Never",
    {{ if .Tolerations }} "tolerations": {{ .Tolerations }}, {{ end }}
    "volumes": [{"name": "sql", "configMap": {"name": "{{.PGSQLConfigMap}}"} }],
    "containers": [{
        "name": "sqlrunner",
        "image": "postgres",
        "command": ["sh", "-c", "psql -h ADDRESS -U postgres -d {{.PGDatabase}} -f /pgconf/*.sql"],
        "env": [{"name": "PGPASSWORD", "valueFrom": {"secretKeyRef": {"name": "{{.PGUserSecret}}", "key": "password"} } }],
        "volumeMounts": [{"name": "sql", "mountPath": "/pgconf"}]
    }]
} } } }"#;

#[tokio::test(flavor = "multi_thread")]
async fn with_containers() -> Result<()> {
    let images = vec![image().context("PostgreSQL or pgBackRest is not installed; `make test` installs both")?];
    let shape = NodeShape::default();
    let testbed = Testbed::start_with(|options| Options { nodes: None, shape, images, ..options }).await?;
    if testbed.sandbox.nodes() != Nodes::Containers {
        skip("this machine cannot run containers");
        return Ok(());
    }
    testbed.play(scenarios![backups_are_proven]).await
}

/// From Debian's packages.
fn image() -> Option<HostImage> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    let home = versions.filter(|home| home.join("bin/initdb").exists()).max()?;
    let tools = ["initdb", "pg_controldata", "pg_ctl", "postgres", "psql"];
    let mut programs = Vec::from_iter(tools.map(|tool| home.join("bin").join(tool)));
    let links = programs.iter().zip(tools).map(|(path, tool)| (Path::new("/usr/local/bin").join(tool), path.clone()));
    let links = links.collect();
    programs.extend(["plpgsql.so", "dict_snowball.so"].map(|module| home.join("lib").join(module)));
    programs.push(Some(PathBuf::from("/usr/bin/pgbackrest")).filter(|path| path.exists())?);
    let data = vec![Path::new("/usr/share/postgresql").join(home.file_name()?), "/usr/share/zoneinfo/Etc".into()];
    Some(HostImage {
        name: "postgres".to_owned(),
        programs,
        data,
        links,
        users: [("postgres".to_owned(), USER)].into(),
    })
}

fn variables(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn repository() -> Value {
    json!({"name": "repo", "hostPath": {"path": "/var/lib/backups", "type": "DirectoryOrCreate"}})
}

async fn start_database(scene: &Scene) -> Result<Object> {
    let mounts = json!([{"name": "repo", "mountPath": "/repo"}]);
    let env = variables(&[
        ("PGBACKREST_STANZA", "db"),
        ("PGBACKREST_DB_PATH", "/tmp/data"),
        ("PGBACKREST_PG1_SOCKET_PATH", "/tmp"),
        ("PGBACKREST_REPO1_PATH", "/repo"),
        ("PGBACKREST_LOG_LEVEL_FILE", "off"),
        ("PGBACKREST_START_FAST", "y"),
        ("PGBACKREST_COMPRESS_TYPE", "lz4"),
        ("PGBACKREST_CMD_SSH", "/tmp/ssh"),
    ]);
    let owner =
        json!({"name": "chown", "image": "busybox", "command": ["chown", "999:999", "/repo"], "volumeMounts": mounts});
    let pod =
        manifest::pod("db").runs(DATABASE).pod_spec(json!({"volumes": [repository()], "initContainers": [owner]}));
    let pod = pod.container(json!({
        "name": "database",
        "image": "postgres",
        "env": env,
        "volumeMounts": mounts,
        "securityContext": {"runAsUser": USER, "runAsGroup": USER},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1},
    }));
    let pod =
        scene.submit(pod.label("pg-cluster", "db").label("role", "master").label("pgo-backrest-repo", "true")).await?;
    let login = json!({"stringData": {"username": "postgres", "password": "secret"}});
    scene.submit(manifest::object("v1", "Secret", "login").with(login)).await?;
    let pod =
        scene.hub().until(&pod, "is ready or has failed", |pod| pod.is("Ready") || pod.phase() == "Failed").await?;
    ensure!(pod.is("Ready"), "{}", pod.summary());
    Ok(pod)
}

async fn in_database(scene: &Scene, script: &str) -> Result<String> {
    let mut kubectl = Command::from(scene.testbed.sandbox.kubectl());
    let output = kubectl
        .args(["exec", "-n", &scene.namespace, "db", "-c", "database", "--", "sh", "-c", script])
        .output()
        .await?;
    ensure!(output.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The labels of the backups in the repository, oldest first.
async fn backups(scene: &Scene) -> Result<Vec<String>> {
    let info: Object = serde_json::from_str(&in_database(scene, "pgbackrest info --output=json").await?)?;
    Ok(info.items("/0/backup").iter().filter_map(|backup| Some(backup["label"].as_str()?.to_owned())).collect())
}

fn backup(name: &str, expression: &str, kind: &str) -> Object {
    let target = json!({"podLabels": {"role": "master"}, "stanza": "db", "type": kind, "retention": {"full": 1}});
    schedule(name, expression, json!({"pgBackRest": target}))
}

fn verification(name: &str, expected: &str) -> Object {
    let pod = json!({
        "image": "postgres",
        "env": variables(&[("PGBACKREST_REPO1_PATH", "/repo")]),
        "securityContext": {"runAsUser": USER, "runAsGroup": USER},
        "volumes": [repository()],
        "volumeMounts": [{"name": "repo", "mountPath": "/repo", "readOnly": true}],
    });
    let query = "SELECT count(*), max(name) FROM ships WHERE name <> $$'$(HOME)$$";
    let target =
        json!({"stanza": "db", "query": query, "expect": expected, "pod": pod, "parameters": {"work_mem": "1MB"}});
    schedule(name, RARELY, json!({"verifyRestore": target})).annotate(RUN_NOW, "1")
}

/// Submits a schedule, and returns its first run once that has ended in `phase`, with `words` in its message.
async fn ends(scene: &Scene, schedule: Object, phase: &str, words: &str) -> Result<Object> {
    let schedule = scene.submit(schedule).await?;
    let run = super::run_that(scene, &schedule, "has ended", |run| run["status"]["finishTime"].is_string()).await?;
    ensure!(run.phase() == phase && run.text("/status/message").contains(words), "{schedule}: {}", run.summary());
    drain(scene, &schedule).await?;
    Ok(run)
}

async fn backups_are_proven(scene: &Scene) -> Result<()> {
    let (controller, database) = tokio::try_join!(scene.testbed.run(&FLAGS), start_database(scene))?;
    let sql = |name: &str, script: &str, more: Value| {
        let host = &database["status"]["podIP"];
        let target = json!({"host": host, "database": "postgres", "secretName": "login", "script": script});
        schedule(name, RARELY, json!({"sql": target})).with_at("/spec/target/sql", more).annotate(RUN_NOW, "1")
    };
    let create = "\u{feff}CREATE TABLE ships (name text);\r\nDO $$ BEGIN\r\n\
                  INSERT INTO ships SELECT 'ship ' || n FROM generate_series(1, 1000) n; END $$;\r\n";
    let without_secret = async {
        let locked_out = scene.submit(sql("locked-out", "SELECT 1", json!({"secretName": "absent"}))).await?;
        scene.hub().until(&locked_out, "says why", |it| it.says("secret \"absent\" not found")).await
    };
    tokio::try_join!(
        ends(scene, sql("create", create, json!({})), "Succeeded", ""),
        ends(scene, sql("down", "SELECT 1", json!({"port": 1})), "Failed", "Connection refused"),
        without_secret,
    )?;
    let full = ends(scene, backup("full", "@every 2s", "Full"), "Succeeded", "").await?;
    ensure!(full.text("/status/backup").ends_with('F'), "{}", full.summary());

    // Only the row before the error is written.
    let script = "INSERT INTO ships VALUES ('Åland $(HOME)'); SELECT nothing; INSERT INTO ships VALUES ('after');";
    scene.submit(manifest::object("v1", "ConfigMap", "sql").with(json!({"data": {"more.sql": script}}))).await?;
    let from_map = json!({"script": null, "scriptFrom": {"configMapName": "sql", "key": "more.sql"}});
    tokio::try_join!(
        ends(scene, sql("more", "", from_map), "Failed", "column \"nothing\" does not exist"),
        ends(scene, sql("undone", script, json!({"singleTransaction": true})), "Failed", "nothing"),
    )?;
    ends(scene, backup("incremental", "@every 2s", "Incremental"), "Succeeded", "").await?;
    let newest = backups(scene).await?.pop().context("there is no backup")?;
    ensure!(newest.ends_with('I'), "{newest}");

    let of_nothing = json!({"query": "SELECT max(name) > '' FROM ships WHERE false", "expect": null});
    let (verified, ..) = tokio::try_join!(
        ends(scene, verification("verify", "1001|Åland $(HOME)\n"), "Succeeded", ""),
        ends(scene, verification("mistaken", "7"), "Failed", "the query returned '1001|"),
        ends(scene, verification("null", "").with_at("/spec/target/verifyRestore", of_nothing), "Failed", "NULL"),
    )?;
    assert_eq!((verified.text("/status/backup"), verified.text("/status/result")), (&*newest, "1001|Åland $(HOME)"));
    ensure!(verified.text("/status/restoreDuration").ends_with('s'), "{}", verified.summary());

    // A backup that loses its controller is seen to its end, and made once.
    let before = backups(scene).await?.len();
    let interrupted = scene.submit(backup("interrupted", RARELY, "Differential")).await?;
    let has_begun = in_database(scene, "timeout 60 sh -c 'until ls -d /repo/backup/db/*D; do sleep 0.05; done'");
    tokio::try_join!(has_begun, request(scene, &interrupted))?;
    controller.kill().await?;
    let controller = scene.testbed.run(&FLAGS).await?;
    run_in(scene, &interrupted, "Succeeded").await?;
    assert_eq!((backups(scene).await?.len(), history(scene, &interrupted).await?.len()), (before + 1, 1));

    the_legacy_stand_in(scene, database.text("/status/podIP")).await?;

    let replacing = ends(scene, backup("replacing", RARELY, "Full").annotate(RUN_NOW, "1"), "Succeeded", "").await?;
    assert_eq!(backups(scene).await?, [replacing.text("/status/backup")], "the retention is one full backup");

    in_database(scene, "for file in /repo/backup/db/*F/pg_data/base/*/1259*; do echo damaged >$file; done").await?;
    ends(scene, verification("damaged", "1001|Åland $(HOME)"), "Failed", "ERROR").await?;
    controller.stop().await
}

fn policy_schedule(secret: &str) -> Object {
    let policy = json!({"name": "tidy", "database": "postgres", "secret": secret});
    let document = json!({"cluster": "db", "schedule": legacy::NEVER, "type": "policy", "policy": policy});
    let map = manifest::object("v1", "ConfigMap", "db-policy-tidy").label("crunchy-scheduler", "true");
    map.with(json!({"data": {"db-policy-tidy": document.to_string()}}))
}

async fn the_legacy_stand_in(scene: &Scene, address: &str) -> Result<()> {
    scene.submit(manifest::object(legacy::CRUNCHY, "Pgcluster", "db").spec(json!({"port": "5432"}))).await?;
    let template = json!({"data": {"pgo.sqlrunner-template.json": SQL_RUNNER.replace("ADDRESS", address)}});
    scene.submit(manifest::object("v1", "ConfigMap", "pgo-config").with(template)).await?;
    let stand_in = legacy::start(scene, &["--run-backups"], "").await?;
    scene
        .submit(manifest::object(legacy::CRUNCHY, "Pgpolicy", "tidy").spec(json!({"sql": "SELECT nothing; SELECT 1;"})))
        .await?;
    let policy = scene.submit(policy_schedule("absent").annotate(RUN_NOW, "1")).await?;
    let before = backups(scene).await?.len();
    let map = scene.submit(legacy::backup_schedule("incr", legacy::NEVER).annotate(RUN_NOW, "1")).await?;
    let run = super::run_that(scene, &map, "has ended", |run| run["status"]["finishTime"].is_string()).await?;
    ensure!(run.phase() == "Succeeded", "{}", run.summary());
    let task = scene
        .hub()
        .get(&manifest::object(legacy::CRUNCHY, "Pgtask", "db-incr-sch-backup").in_namespace(&scene.namespace))
        .await?;
    assert_eq!((task.text("/spec/status"), task.phase()), ("job completed", "pgtask Processed"));
    assert_eq!(backups(scene).await?.len(), before + 1);
    ensure!(in_database(scene, "cat /tmp/ssh.log").await?.contains(&format!("postgres@{address}")));

    let odd = json!({"status": null, "parameters": {"backrest-opts": "--type=full; touch /tmp/ran"}});
    let odd =
        scene.submit(manifest::object(legacy::CRUNCHY, "Pgtask", "odd").spec(task["spec"].clone()).spec(odd)).await?;
    let is_refused =
        |task: &Object| task["spec"]["status"] == "job error" && task.text("/status/message").contains("backrest-opts");
    scene.hub().until(&odd, "is refused", is_refused).await?;

    // A policy whose pod cannot start gives way to the next run, and an error in its SQL fails that.
    super::run_that(scene, &policy, "is stuck", |run| run.text("/status/reason") == "PodCannotStart").await?;
    scene.hub().patch(&policy, json!({"data": policy_schedule("login")["data"]})).await?;
    request(scene, &policy).await?;
    let failed = run_in(scene, &policy, "Failed").await?;
    ensure!(failed.text("/status/message").contains("exit code 3"), "{}", failed.summary());
    stand_in.stop().await
}
