//! The Jobs that run SQL and verify restores. Pure.
//!
//! Users' text reaches them only as a file, a variable or one argument, and never as part of a script.

use std::time::Duration;

use roadstead_api::schedule::{PodSettings, SqlTarget, VerifyRestoreTarget};
use serde_json::{Value, json};

use crate::run::Findings;

/// On a Job whose pod reports what it found in its termination message.
pub(super) const FINDINGS_ANNOTATION: &str = "roadstead.dev/reports-findings";

/// On a pod: its SQL, which the downward API turns into a file. So a run needs no ConfigMap, on any cluster.
const SCRIPT_ANNOTATION: &str = "roadstead.dev/sql";

const VERIFY_RESTORE: &str = include_str!("verify-restore.sh");
const SCRATCH: &str = "scratch";

/// `nobody`, since psql needs no files of its own.
const UNPRIVILEGED_USER: u32 = 65_534;

pub(super) fn sql(target: &SqlTarget, default_image: &str) -> Value {
    let from_secret =
        |name, key| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": target.secret_name, "key": key}}});
    let env = vec![
        variable("PGHOST", &target.host),
        variable("PGPORT", &target.port.unwrap_or(5432).to_string()),
        variable("PGDATABASE", &target.database),
        from_secret("PGUSER", "username"),
        from_secret("PGPASSWORD", "password"),
        variable("PGCONNECT_TIMEOUT", "10"),
        variable("PGCLIENTENCODING", "UTF8"),
        variable("PGAPPNAME", "roadstead"),
    ];
    let mut command = vec!["psql", "--no-psqlrc", "--no-password", "--set=ON_ERROR_STOP=1", "--file=/sql/script.sql"];
    command.extend(target.single_transaction.then_some("--single-transaction"));
    let volume = match &target.script_from {
        Some(source) => {
            let item = json!({"key": source.key, "path": "script.sql"});
            json!({"name": "sql", "configMap": {"name": source.config_map_name, "items": [item]}})
        }
        None => {
            let field = json!({"fieldPath": format!("metadata.annotations['{SCRIPT_ANNOTATION}']")});
            json!({"name": "sql", "downwardAPI": {"items": [{"path": "script.sql", "fieldRef": field}]}})
        }
    };
    let mut settings = target.pod.clone();
    settings.image.get_or_insert_with(|| default_image.to_owned());
    if settings.security_context.is_null() {
        settings.security_context =
            json!({"runAsNonRoot": true, "runAsUser": UNPRIVILEGED_USER, "seccompProfile": {"type": "RuntimeDefault"}});
    }
    settings.volumes.push(volume);
    settings.volume_mounts.push(json!({"name": "sql", "mountPath": "/sql", "readOnly": true}));
    let mut job = job("psql", json!(command), env, settings);
    if let Some(script) = &target.script {
        job["spec"]["template"]["metadata"] = json!({"annotations": {SCRIPT_ANNOTATION: script}});
    }
    job
}

pub(super) fn verify_restore(target: &VerifyRestoreTarget) -> Value {
    let mut env = vec![
        variable("VERIFY_STANZA", &target.stanza),
        variable("VERIFY_DATABASE", target.database.as_deref().unwrap_or("postgres")),
        variable("VERIFY_USER", target.user.as_deref().unwrap_or("postgres")),
        variable("VERIFY_QUERY", &target.query),
    ];
    env.extend(target.repo.map(|repo| variable("VERIFY_REPO", &repo.to_string())));
    // A YAML block ends in a line break, which psql's output loses on its way into a variable.
    env.extend(
        target.expect.as_ref().map(|text| variable("VERIFY_EXPECT", text.replace("\r\n", "\n").trim_end_matches('\n'))),
    );
    let script = ["sh", "-c", VERIFY_RESTORE, "verify-restore"].map(literal);
    let parameters =
        target.parameters.iter().flat_map(|(name, value)| ["-c".to_owned(), literal(&format!("{name}={value}"))]);

    let mut settings = target.pod.clone();
    if !settings.volumes.iter().any(|volume| volume["name"] == SCRATCH) {
        settings.volumes.push(json!({"name": SCRATCH, "emptyDir": {}}));
    }
    settings.volume_mounts.push(json!({"name": SCRATCH, "mountPath": "/scratch"}));
    let mut job = job("verify-restore", script.into_iter().chain(parameters).collect(), env, settings);
    job["metadata"] = json!({"annotations": {FINDINGS_ANNOTATION: "true"}});
    job
}

/// Reads the termination message of a verification that passed.
pub(super) fn findings(message: &str) -> Findings {
    let (first, result) = message.split_once('\n').unwrap_or((message, ""));
    let (backup, seconds) = first.split_once(' ').unwrap_or((first, ""));
    let restore_duration = seconds.parse().ok().map(Duration::from_secs);
    Findings { backup: backup.to_owned(), restore_duration, result: result.to_owned() }
}

/// A Job of one pod that is tried once. Retries are the schedule's business.
fn job(name: &str, command: Value, mut env: Vec<Value>, settings: PodSettings) -> Value {
    env.retain(|ours| !settings.env.iter().any(|theirs| theirs["name"] == ours["name"]));
    env.extend(settings.env);
    let container = json!({
        "name": name,
        "image": settings.image,
        "command": command,
        "env": env,
        "envFrom": settings.env_from,
        "resources": settings.resources,
        "volumeMounts": settings.volume_mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "containers": [container],
        "volumes": settings.volumes,
        "securityContext": settings.security_context,
        "serviceAccountName": settings.service_account_name,
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "imagePullSecrets": settings.image_pull_secrets,
    });
    json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}})
}

fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": literal(value)})
}

/// The kubelet expands `$(NAME)` and `$$` in commands and variables.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
