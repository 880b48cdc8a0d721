//! A policy's SQL, run by a Job of the operator's own image.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::EnvVar;
use roadstead_api::crunchy::{Pgcluster, Pgpolicy};
use roadstead_api::schedule::WorkKind;
use roadstead_runtime::{ApiError, Propagation, Raw, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::template::Template;
use super::{Config, Generation, cluster, make_way, observe_job};
use crate::run::Progress;
use crate::target::{Attempt, dispatched};

/// The image's script runs psql on each `*.sql` in this folder, and lets errors pass. psql also reads the file that
/// `PSQLRC` names, which is how it is told to stop at the first.
const FOLDER: &str = "/pgconf";
const STARTUP_FILE: (&str, &str) = ("psqlrc", "\\set ON_ERROR_STOP on\n");

/// As a ConfigMap's JSON has it, with keys in lower case.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    #[serde(skip)]
    pub cluster: String,
    pub name: String,
    pub database: String,
    pub secret: String,
    pub imageprefix: String,
    pub imagetag: String,
}

impl Request {
    pub async fn start(&self, attempt: &Attempt<'_>, config: &Config) -> Result<Progress, ApiError> {
        let (name, hub) = (format!("policy-{}-{}-schedule", self.cluster, self.name), attempt.hub());
        let earlier = observe_job(attempt, &name).await?;
        if earlier.as_ref().is_some_and(|job| job.attempt == attempt.name) {
            return Ok(dispatched(WorkKind::Job, &name));
        }
        let cluster = match cluster(attempt, &self.cluster).await? {
            Ok(cluster) => cluster,
            Err(ended) => return Ok(ended),
        };
        let Some(policy) = hub.get_opt(&Resource::of::<Pgpolicy>(), &attempt.handle.beside(&self.name)).await? else {
            return Ok(Progress::failed("NoPolicy", format!("There is no Pgpolicy `{}`", self.name)));
        };
        let sql =
            policy.parse::<Pgpolicy>().map_err(|error| ApiError::BadRequest(format!("Pgpolicy: {error}")))?.spec.sql;
        let mut job = match self.job(&name, &cluster, config) {
            Ok(job) => json!(job),
            Err(message) => return Ok(Progress::failed("InvalidTemplate", message)),
        };
        if let Some(waiting) = make_way(attempt, &name, earlier).await? {
            return Ok(waiting);
        }

        let labels = json!({"pg-cluster": self.cluster, "pg-policy": self.name, "pg-schedule": "true"});
        let data = json!({format!("{}.sql", self.name): sql, STARTUP_FILE.0: STARTUP_FILE.1});
        let map = json!({"metadata": {"name": name, "labels": labels}, "data": data});
        hub.delete(&Resource::CONFIG_MAPS, &attempt.handle.beside(&name), None, Propagation::Background).await?;
        hub.create(&Resource::CONFIG_MAPS, attempt.namespace(), map).await?;
        json_patch::merge(&mut job, &json!({"metadata": {"annotations": attempt.stamp()}}));
        hub.create(&Resource::JOBS, attempt.namespace(), job).await?;
        Ok(dispatched(WorkKind::Job, &name))
    }

    fn job(&self, name: &str, cluster: &Pgcluster, config: &Config) -> Result<Job, String> {
        let json = match &config.template {
            Some(template) => self.rendered(template, name, cluster),
            None => self.built_in(name, cluster, config.generation(cluster)).to_string(),
        };
        let job = Raw::from_json(json).and_then(|raw| raw.parse::<Job>());
        let mut job = job.map_err(|error| format!("The policy's Job is malformed; check `pgo-config`: {error}"))?;
        (job.metadata.name, job.metadata.namespace) = (Some(name.to_owned()), None);
        let spec = job.spec.get_or_insert_default();
        spec.backoff_limit.get_or_insert(0);
        spec.ttl_seconds_after_finished = None;
        for container in spec.template.spec.iter_mut().flat_map(|pod| &mut pod.containers).take(1) {
            let path = format!("{FOLDER}/{}", STARTUP_FILE.0);
            container.env.get_or_insert_default().push(EnvVar {
                name: "PSQLRC".into(),
                value: Some(path),
                value_from: None,
            });
            container.termination_message_policy.get_or_insert_with(|| "FallbackToLogsOnError".to_owned());
        }
        Ok(job)
    }

    fn image_prefix<'a>(&'a self, cluster: &'a Pgcluster) -> &'a str {
        if cluster.spec.ccpimageprefix.is_empty() { &self.imageprefix } else { &cluster.spec.ccpimageprefix }
    }

    /// Each value is escaped, so none can leave the JSON string that the template puts it in.
    fn rendered(&self, template: &Template, name: &str, cluster: &Pgcluster) -> String {
        let text = |value: &str| {
            let quoted = json!(value).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let labels = custom_labels(cluster).map(|(key, value)| format!("{}: {},", json!(key), json!(value))).collect();
        let tolerations = cluster.spec.tolerations.as_ref().filter(|tolerations| !tolerations.is_empty());
        template.render(&[
            text(name),
            text(&self.cluster),
            text(self.image_prefix(cluster)),
            text(&self.imagetag),
            labels,
            tolerations.map(|tolerations| json!(tolerations).to_string()).unwrap_or_default(),
            text(&self.cluster),
            text(&cluster.spec.port),
            text(&self.database),
            text(&self.secret),
            text(name),
        ])
    }

    fn built_in(&self, name: &str, cluster: &Pgcluster, generation: Generation) -> Value {
        let is_late = generation == Generation::Late;
        let mut labels: Value =
            custom_labels(cluster).filter(|_| is_late).map(|(key, value)| (key, json!(value))).collect();
        json_patch::merge(
            &mut labels,
            &json!({"vendor": "crunchydata", "pgo-sqlrunner": "true", "pg-cluster": self.cluster}),
        );
        let plain = |name, value: &str| json!({"name": name, "value": value});
        let secret =
            |name, key| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": self.secret, "key": key}}});
        let env = is_late.then(|| plain("MODE", "sqlrunner")).into_iter().chain([
            plain("PG_HOST", &self.cluster),
            plain("PG_PORT", &cluster.spec.port),
            plain("PG_DATABASE", &self.database),
            secret("PG_USER", "username"),
            secret("PG_PASSWORD", "password"),
        ]);
        let image = if is_late { "crunchy-postgres-ha" } else { "pgo-sqlrunner" };
        let mut container = json!({
            "name": "sqlrunner",
            "image": format!("{}/{image}:{}", self.image_prefix(cluster), self.imagetag),
            "env": Vec::from_iter(env),
            "volumeMounts": [{"name": "pgconf", "mountPath": FOLDER, "readOnly": true}],
        });
        let mut pod = json!({
            "serviceAccountName": "pgo-default",
            "restartPolicy": "Never",
            "volumes": [{"name": "pgconf", "configMap": {"name": name}}],
        });
        if is_late {
            container["command"] = json!(["/opt/crunchy/bin/uid_postgres.sh"]);
            container["args"] = json!(["/opt/crunchy/bin/start.sh"]);
            container["securityContext"] =
                json!({"allowPrivilegeEscalation": false, "privileged": false, "readOnlyRootFilesystem": true});
            pod["securityContext"] = json!({"runAsNonRoot": true});
            pod["tolerations"] = json!(cluster.spec.tolerations);
        }
        pod["containers"] = json!([container]);
        let metadata = json!({"name": name, "labels": labels});
        json!({"metadata": metadata, "spec": {"template": {"metadata": metadata, "spec": pod}}})
    }
}

/// The user's own labels. The operator's would make a policy's pod pass for one of the database's.
fn custom_labels(cluster: &Pgcluster) -> impl Iterator<Item = (&String, &String)> {
    const RESERVED: [&str; 8] =
        ["vendor", "name", "role", "deployment-name", "service-name", "crunchy-pgha-scope", "workflowid", "pg-cluster"];
    let labels = cluster.spec.userlabels.iter().flatten();
    labels.filter(|(key, _)| !RESERVED.contains(&key.as_str()) && !key.starts_with("pgo"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(database: &str, template: Option<&str>) -> Value {
        let spec =
            json!({"port": "5432", "userlabels": {"team": "a", "role": "master"}, "tolerations": [{"key": "db"}]});
        let cluster = json!({"metadata": {"labels": {"pgo-version": "4.7.10"}}, "spec": spec});
        let (imageprefix, imagetag, database) = ("crunchy".to_owned(), "13".to_owned(), database.to_owned());
        let request = Request { cluster: "db".into(), database, imageprefix, imagetag, ..Request::default() };
        let mut config = Config::default();
        config.template = template.map(|text| Template::parse(text).unwrap());
        json!(request.job("j", &serde_json::from_value(cluster).unwrap(), &config).unwrap())
    }

    #[test]
    fn a_late_cluster_gets_its_image_labels_and_tolerations() {
        let job = job("app", None);
        let pod = &job["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], "crunchy/crunchy-postgres-ha:13");
        assert_eq!(pod["containers"][0]["env"][0], json!({"name": "MODE", "value": "sqlrunner"}));
        assert_eq!((&pod["tolerations"], &job["spec"]["backoffLimit"]), (&json!([{"key": "db"}]), &json!(0)));
        let labels = json!({"team": "a", "vendor": "crunchydata", "pgo-sqlrunner": "true", "pg-cluster": "db"});
        assert_eq!(job["metadata"]["labels"], labels);
    }

    #[test]
    fn a_value_cannot_add_to_a_template() {
        let template = r#"{"metadata": {"labels": { {{.CustomLabels}} "a": "b"} },
            "spec": {"template": {"spec": {"containers": [{"name": "c", "args": ["{{.PGDatabase}}"]}]} } } }"#;
        let hostile = r#"x"], "command": ["sh"#;
        let job = job(hostile, Some(template));
        let container = &job["spec"]["template"]["spec"]["containers"][0];
        assert_eq!((&container["args"], &container["command"]), (&json!([hostile]), &Value::Null));
        assert_eq!(job["metadata"]["labels"], json!({"team": "a", "a": "b"}));
    }
}
