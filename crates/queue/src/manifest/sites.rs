//! Where the pod templates of a workload are, and how many pods each makes.

use serde_json::Value;

use super::{Header, pointer_of};

/// One pod template in a manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    /// As an AppWrapper spells it: `template.spec.template`.
    pub path: String,
    /// The same place as a JSON pointer.
    pub pointer: String,
    /// Pods that run at once.
    pub count: u32,
    /// Pods that must succeed, where the workload ends by itself.
    pub completions: Option<u32>,
    pub pinning: Pinning,
}

/// How the pods of a template can be held to their planned nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pinning {
    /// In the template when they share a node, which costs no write; else by gates.
    Template,
    /// Always by gates. A service outlives its nodes, so its template must not name one.
    Gates,
    /// Not at all: something that the plan does not know decides where they go or how many there are.
    Never,
}

impl Site {
    /// A template of a kind that we do not know, which its author pointed at.
    pub fn declared(path: &str, count: u32) -> Result<Site, String> {
        Site::new(path.to_owned(), count, None, Pinning::Gates)
    }

    /// What MCAD takes any other kind to run: `spec.replicas` pods of `spec.template`, if it has that shape.
    pub fn guessed(manifest: &Value) -> Result<Option<Site>, String> {
        let spec = Place { manifest, path: "template.spec".to_owned() };
        if spec.at("template.spec.containers").value().is_none() {
            return Ok(None);
        }
        spec.site(spec.count("replicas")?.unwrap_or(1), None, Pinning::Never).map(Some)
    }

    fn new(path: String, count: u32, completions: Option<u32>, pinning: Pinning) -> Result<Site, String> {
        Ok(Site { pointer: pointer_of(&path)?, path, count, completions, pinning })
    }
}

/// The pod templates of a kind that we know, or `None` for any other kind.
pub(crate) fn sites_of(header: &Header, manifest: &Value) -> Result<Option<Vec<Site>>, String> {
    let root = Place { manifest, path: "template".to_owned() };
    let spec = root.at("spec");
    let sites = match (header.group(), header.kind.as_str()) {
        ("", "Pod") => vec![Site::new(root.path, 1, Some(1), Pinning::Template)?],
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") => {
            // Each pod's own volume may be within reach of only some nodes.
            let pinning =
                if spec.each("volumeClaimTemplates").next().is_some() { Pinning::Never } else { Pinning::Gates };
            vec![spec.site(spec.count("replicas")?.unwrap_or(1), None, pinning)?]
        }
        ("batch", "Job") => vec![job(&spec, 1)?],
        ("jobset.x-k8s.io", "JobSet") => job_set(&root)?,
        ("kubeflow.org", "PyTorchJob") => ["Master", "Worker"]
            .into_iter()
            .map(|role| spec.at("pytorchReplicaSpecs").at(role))
            .filter(|role| role.value().is_some())
            .map(|role| role.site(role.count("replicas")?.unwrap_or(1), None, Pinning::Template))
            .collect::<Result<_, _>>()?,
        ("ray.io", "RayCluster") => ray(&spec)?,
        // A RayJob may instead select a cluster that exists already.
        ("ray.io", "RayJob") if spec.at("rayClusterSpec").value().is_none() => Vec::new(),
        ("ray.io", "RayJob") => ray(&spec.at("rayClusterSpec"))?,
        _ => return Ok(None),
    };
    Ok(Some(sites))
}

fn job(spec: &Place<'_>, copies: u32) -> Result<Site, String> {
    let parallelism = spec.count("parallelism")?.unwrap_or(1);
    let completions = spec.count("completions")?.unwrap_or(parallelism);
    let count = parallelism.min(completions).saturating_mul(copies);
    spec.site(count, Some(completions.saturating_mul(copies)), Pinning::Template)
}

fn job_set(root: &Place<'_>) -> Result<Vec<Site>, String> {
    const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
    let is_exclusive =
        |place: &Place<'_>| place.value().is_some_and(|it| it["metadata"]["annotations"][EXCLUSIVE].is_string());
    let spec = root.at("spec");
    let site = |jobs: Place<'_>| {
        let site = job(&jobs.at("template.spec"), jobs.count("replicas")?.unwrap_or(1))?;
        // The operator gives these pods affinities or volumes that their template does not show.
        let has_a_say = is_exclusive(root)
            || is_exclusive(&jobs.at("template"))
            || spec.each("volumeClaimPolicies").next().is_some();
        Ok(if has_a_say { Site { pinning: Pinning::Never, ..site } } else { site })
    };
    spec.each("replicatedJobs").map(site).collect()
}

fn ray(cluster: &Place<'_>) -> Result<Vec<Site>, String> {
    let mut sites = vec![cluster.at("headGroupSpec").site(1, None, Pinning::Gates)?];
    let autoscaling = cluster.at("enableInTreeAutoscaling");
    for group in cluster.each("workerGroupSpecs") {
        let (least, most) = (group.count("minReplicas")?.unwrap_or(0), group.count("maxReplicas")?.unwrap_or(u32::MAX));
        let replicas = group.count("replicas")?.unwrap_or(1).max(least).min(most);
        if autoscaling.value() == Some(&Value::Bool(true)) && (least, most) != (replicas, replicas) {
            return Err(format!(
                "sets `{}`, so its workers cannot be counted; turn that off, or give `{}` equal `minReplicas` and `maxReplicas`",
                autoscaling.field(),
                group.field()
            ));
        }
        let replicas = if group.at("suspend").value() == Some(&Value::Bool(true)) { 0 } else { replicas };
        let count = replicas.saturating_mul(group.count("numOfHosts")?.unwrap_or(1));
        sites.push(group.site(count, None, Pinning::Gates)?);
    }
    Ok(sites)
}

/// A place in a manifest, which may hold nothing.
struct Place<'a> {
    manifest: &'a Value,
    path: String,
}

impl<'a> Place<'a> {
    fn at(&self, step: &str) -> Place<'a> {
        Place { manifest: self.manifest, path: format!("{}.{step}", self.path) }
    }

    fn value(&self) -> Option<&'a Value> {
        self.manifest.pointer(&pointer_of(&self.path).ok()?).filter(|value| !value.is_null())
    }

    /// The path as the author of the manifest would write it.
    fn field(&self) -> &str {
        self.path.strip_prefix("template.").unwrap_or(&self.path)
    }

    fn each(&self, list: &'static str) -> impl Iterator<Item = Place<'a>> {
        let length = self.at(list).value().and_then(Value::as_array).map_or(0, Vec::len);
        (0..length).map(move |index| self.at(&format!("{list}[{index}]")))
    }

    fn count(&self, field: &str) -> Result<Option<u32>, String> {
        let place = self.at(field);
        let Some(value) = place.value() else { return Ok(None) };
        let count = value.as_u64().and_then(|count| u32::try_from(count).ok());
        count.map(Some).ok_or_else(|| format!("`{}` must be a whole number of 0 or more, not {value}", place.field()))
    }

    fn site(&self, count: u32, completions: Option<u32>, pinning: Pinning) -> Result<Site, String> {
        let template = self.at("template");
        if template.value().is_none() {
            return Err(format!("has no pod template at `{}`", template.field()));
        }
        Site::new(template.path, count, completions, pinning)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(api_version: &str, kind: &str, spec: Value) -> Result<Option<Vec<(String, u32)>>, String> {
        let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let sites = sites_of(&Header::read(&manifest)?, &manifest)?;
        Ok(sites.map(|sites| sites.into_iter().map(|site| (site.path, site.count)).collect()))
    }

    #[test]
    fn each_known_kind_is_counted() {
        let t = json!({"spec": {}});
        let ray = json!({
            "headGroupSpec": {"template": t},
            "workerGroupSpecs": [{"replicas": 3, "template": t}, {"replicas": 2, "numOfHosts": 4, "template": t}],
        });
        let cases = [
            ("v1", "Pod", json!({}), vec![("template", 1)]),
            ("apps/v1", "Deployment", json!({"template": t}), vec![("template.spec.template", 1)]),
            ("apps/v1", "StatefulSet", json!({"replicas": 5, "template": t}), vec![("template.spec.template", 5)]),
            (
                "batch/v1",
                "Job",
                json!({"parallelism": 8, "completions": 3, "template": t}),
                vec![("template.spec.template", 3)],
            ),
            (
                "jobset.x-k8s.io/v1alpha2",
                "JobSet",
                json!({"replicatedJobs": [
                    {"template": {"spec": {"template": t}}},
                    {"replicas": 3, "template": {"spec": {"parallelism": 2, "completions": 9, "template": t}}},
                ]}),
                vec![
                    ("template.spec.replicatedJobs[0].template.spec.template", 1),
                    ("template.spec.replicatedJobs[1].template.spec.template", 6),
                ],
            ),
            (
                "kubeflow.org/v1",
                "PyTorchJob",
                json!({"pytorchReplicaSpecs": {"Worker": {"replicas": 4, "template": t}}}),
                vec![("template.spec.pytorchReplicaSpecs.Worker.template", 4)],
            ),
            (
                "ray.io/v1",
                "RayCluster",
                ray.clone(),
                vec![
                    ("template.spec.headGroupSpec.template", 1),
                    ("template.spec.workerGroupSpecs[0].template", 3),
                    ("template.spec.workerGroupSpecs[1].template", 8),
                ],
            ),
            (
                "ray.io/v1",
                "RayJob",
                json!({"rayClusterSpec": {"headGroupSpec": {"template": t}}}),
                vec![("template.spec.rayClusterSpec.headGroupSpec.template", 1)],
            ),
        ];
        for (api_version, kind, spec, expected) in cases {
            let expected = expected.into_iter().map(|(path, count)| (path.to_owned(), count)).collect();
            assert_eq!(found(api_version, kind, spec), Ok(Some(expected)), "{kind}");
        }
        assert_eq!(found("example.org/v1", "Job", json!({"template": t})), Ok(None));
    }

    #[test]
    fn ray_workers_are_counted_within_their_bounds_and_must_not_scale() {
        let workers = |scales: bool, mut group: Value| {
            group["template"] = json!({});
            let spec = json!({"enableInTreeAutoscaling": scales, "headGroupSpec": {"template": {}}, "workerGroupSpecs": [group]});
            found("ray.io/v1", "RayCluster", spec).map(|sites| sites.unwrap()[1].1)
        };
        assert_eq!(workers(false, json!({"replicas": 1, "minReplicas": 4})), Ok(4));
        assert_eq!(workers(false, json!({"replicas": 9, "maxReplicas": 2})), Ok(2));
        assert_eq!(workers(false, json!({"replicas": 9, "suspend": true})), Ok(0));
        assert_eq!(workers(true, json!({"minReplicas": 3, "maxReplicas": 3})), Ok(3));
        let error = workers(true, json!({"replicas": 1, "minReplicas": 1, "maxReplicas": 5})).unwrap_err();
        assert!(
            error.contains("`spec.enableInTreeAutoscaling`") && error.contains("`spec.workerGroupSpecs[0]`"),
            "{error}"
        );
    }

    #[test]
    fn pods_with_volumes_of_their_own_are_not_pinned() {
        for (claims, pinning) in [(json!([]), Pinning::Gates), (json!([{}]), Pinning::Never)] {
            let spec = json!({"template": {}, "volumeClaimTemplates": claims});
            let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "a"}, "spec": spec});
            assert_eq!(sites_of(&Header::read(&set).unwrap(), &set).unwrap().unwrap()[0].pinning, pinning);
        }
    }

    #[test]
    fn a_bad_shape_names_its_field() {
        let error = found("apps/v1", "Deployment", json!({"replicas": -1, "template": {}})).unwrap_err();
        assert_eq!(error, "`spec.replicas` must be a whole number of 0 or more, not -1");
        assert_eq!(found("batch/v1", "Job", json!({})).unwrap_err(), "has no pod template at `spec.template`");
    }
}
