//! Checks what the user wrote, and marks each job for the queue. It needs no cluster.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::sweep::Sweep;
use roadstead_api::training::{Facts, Framework};
use roadstead_api::workload::AppWrapper;
use roadstead_api::{Quantity, duration, legacy, names, workload};
use roadstead_planner::quantity;
use roadstead_runtime::Resource;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::array::{self, Array};
use crate::commands::{label_value, reservation_name};
use crate::error::UserError;

const SWEEPS: Resource = Resource::namespaced("roadstead.dev", "v1alpha1", "sweeps", "Sweep");

const JOBS: [Resource; 9] = [
    Resource::JOBS,
    SWEEPS,
    Resource::namespaced(workload::GROUP, "v1beta1", "appwrappers", "AppWrapper"),
    Resource::namespaced(workload::GROUP, "v1beta2", "appwrappers", "AppWrapper"),
    Resource::namespaced(legacy::WORKLOAD_GROUP, "v1beta1", "appwrappers", "AppWrapper"),
    resource_for(Framework::JobSet),
    resource_for(Framework::PyTorchJob),
    resource_for(Framework::RayJob),
    resource_for(Framework::RayCluster),
];

const fn resource_for(framework: Framework) -> Resource {
    let Facts { group, version, plural, name, .. } = framework.facts();
    Resource::namespaced(group, version, plural, name)
}

/// What may come in the same file as a job.
const COMPANIONS: [Resource; 3] = [Resource::CONFIG_MAPS, Resource::SECRETS, Resource::SERVICES];

/// The flags that say how a job is queued. Each overrides what a manifest says.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Queueing")]
pub struct QueueArgs {
    /// The LocalQueue [default: the job's own, else `default`]
    #[arg(short, long, value_name = "NAME", value_parser = label_value)]
    queue: Option<String>,
    /// The WorkloadPriorityClass
    #[arg(long, value_name = "NAME", value_parser = label_value)]
    priority_class: Option<String>,
    /// Run only on this cluster
    #[arg(long, value_name = "NAME", value_parser = label_value, conflicts_with = "cluster_selector")]
    cluster: Option<String>,
    /// Run only on clusters whose labels match, as in `region=eu,tier!=spot`
    #[arg(long, value_name = "SELECTOR")]
    cluster_selector: Option<String>,
    /// Fail the job once it has run this long, such as 90m or 48h
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    time_limit: Option<i32>,
    /// Run in this Reservation's room, once its window opens
    #[arg(long, value_name = "NAME", value_parser = reservation_name)]
    reservation: Option<String>,
    /// Wait rather than borrow reserved room, which the job would be stopped to give back
    #[arg(long)]
    no_borrow: bool,
}

fn whole_seconds(text: &str) -> anyhow::Result<i32> {
    let seconds = (duration::parse(text)? + Duration::from_nanos(999_999_999)).as_secs();
    i32::try_from(seconds).ok().filter(|seconds| *seconds > 0).context("it must be above zero and under 68 years")
}

/// An object that is ready to be created.
#[derive(Debug)]
pub struct Prepared {
    /// Where it was written.
    pub origin: String,
    pub resource: Resource,
    pub object: Value,
}

impl Prepared {
    pub fn is_job(&self) -> bool {
        JOBS.contains(&self.resource)
    }

    /// Whose kind it is, if an operator's.
    pub fn framework(&self) -> Option<Framework> {
        Framework::named(&self.resource.group, &self.resource.kind)
    }

    /// Turns a Job into a sweep of it.
    pub fn make_sweep(&mut self, array: &Array) -> anyhow::Result<()> {
        let failure = UserError::new(format!("cannot make a sweep of {} from {}", self.title(), self.origin));
        ensure!(self.resource == Resource::JOBS, failure.with_hint("`--array` takes plain Jobs"));
        (self.resource, self.object) = (SWEEPS, array.of(&self.object));
        array::first_task(&self.object).map(drop).context(failure)
    }

    /// The Job of its first task, if it is a sweep.
    pub fn first_task(&self) -> Option<anyhow::Result<Prepared>> {
        let job = |object| Prepared { origin: self.origin.clone(), resource: Resource::JOBS, object };
        (self.resource == SWEEPS).then(|| array::first_task(&self.object).map(job))
    }

    /// Empty if the API server is to make one up.
    pub fn name(&self) -> &str {
        self.metadata("name")
    }

    /// Empty if none is set yet.
    pub fn namespace(&self) -> &str {
        self.metadata("namespace")
    }

    /// Puts it in `namespace`, unless it names its own.
    pub fn default_namespace(&mut self, namespace: &str) {
        if self.namespace().is_empty() {
            self.object["metadata"]["namespace"] = namespace.into();
        }
    }

    /// `job/train`, or `job/train-*` if the ending is still to be made up.
    pub fn title(&self) -> String {
        let kind = self.resource.kind.to_lowercase();
        match self.name() {
            "" => format!("{kind}/{}*", self.metadata("generateName")),
            name => format!("{kind}/{name}"),
        }
    }

    fn metadata(&self, field: &str) -> &str {
        self.object["metadata"][field].as_str().unwrap_or_default()
    }
}

/// Prepares objects, each given with its origin. Jobs come last, so that what they need exists before they do.
pub fn all(inputs: Vec<(String, Value)>, args: &QueueArgs, namespace: Option<&str>) -> anyhow::Result<Vec<Prepared>> {
    let mut objects = Vec::new();
    let mut origins = HashMap::new();
    for (origin, object) in inputs {
        let failure = format!("cannot submit {origin}");
        let prepared = one(origin, object, args, namespace).map_err(|error| match error.is::<UserError>() {
            true => error.context(failure),
            false => error.context(UserError::new(failure)),
        })?;
        let identity = (prepared.namespace().to_owned(), prepared.title());
        if !prepared.name().is_empty()
            && let Some(first) = origins.insert(identity, prepared.origin.clone())
        {
            bail!(UserError::new(format!("{} is in {first}, and again in {}", prepared.title(), prepared.origin)));
        }
        objects.push(prepared);
    }
    ensure!(
        objects.iter().any(Prepared::is_job),
        UserError::new("there is no job to submit").with_hint("use `kubectl apply` for other objects")
    );
    objects.sort_by_key(Prepared::is_job);
    Ok(objects)
}

fn one(origin: String, object: Value, args: &QueueArgs, namespace: Option<&str>) -> anyhow::Result<Prepared> {
    let resource = resource_of(&object)?;
    // From here on `metadata`, its labels and its annotations are known to be objects or absent, as a job's `spec` is.
    check_shape::<HasMetadata>(&object)?;
    let mut prepared = Prepared { origin, resource, object };
    ensure!(
        !prepared.name().is_empty() || !prepared.metadata("generateName").is_empty(),
        "it has neither `metadata.name` nor `metadata.generateName`"
    );
    if let Some(namespace) = namespace.filter(|namespace| !namespace.is_empty()) {
        prepared.default_namespace(namespace);
        let own = prepared.namespace();
        ensure!(own == namespace, "it is in namespace `{own}`, but `--namespace` says `{namespace}`");
    }
    if prepared.resource == SWEEPS {
        let template = check_shape::<Sweep>(&prepared.object)?.spec.job_template;
        array::first_task(&prepared.object)?;
        let mut job =
            Prepared { origin: String::new(), resource: Resource::JOBS, object: serde_json::to_value(template)? };
        check_job(&job).context("in `spec.jobTemplate`")?;
        enqueue(&mut job, args);
        prepared.object["spec"]["jobTemplate"] = array::template_of(&job.object);
    } else if prepared.is_job() {
        check_job(&prepared)?;
        enqueue(&mut prepared, args);
    }
    Ok(prepared)
}

fn resource_of(object: &Value) -> anyhow::Result<Resource> {
    let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
        bail!("it is not a Kubernetes object, which has `apiVersion` and `kind`");
    };
    let of_kind: Vec<_> = JOBS.into_iter().chain(COMPANIONS).filter(|resource| resource.kind == kind).collect();
    ensure!(
        !of_kind.is_empty(),
        UserError::new(format!("the kind `{kind}` cannot be submitted")).with_hint(
            "submit takes Jobs, JobSets, PyTorchJobs, RayJobs, RayClusters and AppWrappers, \
             with their ConfigMaps, Secrets and Services; to queue anything else, wrap it in an AppWrapper"
        )
    );
    let known = of_kind.iter().map(|resource| format!("`{}`", resource.api_version())).collect::<Vec<_>>().join(" or ");
    (of_kind.into_iter().find(|resource| resource.api_version() == api_version))
        .with_context(|| format!("the `apiVersion` of {kind} is {known}, not `{api_version}`"))
}

#[derive(Deserialize)]
struct HasMetadata {
    #[serde(rename = "metadata")]
    _metadata: Option<ObjectMeta>,
}

fn check_shape<T: DeserializeOwned>(object: &Value) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(object)
        .map_err(|error| anyhow!("`{}`: {}", error.path(), in_plain_words(&error.inner().to_string())))
}

/// Rewords serde's complaint about the two slips that YAML invites: quotes missing, and quotes too many.
fn in_plain_words(problem: &str) -> String {
    match problem.strip_prefix("invalid type: ").and_then(|types| types.rsplit_once(", expected ")) {
        Some((found @ ("sequence" | "map" | "null"), expected)) => format!("expected {expected}, found a {found}"),
        Some((found, "a string")) => format!("expected a string, found the {found}; put it in quotes"),
        Some((found, "i32" | "i64")) => format!("expected a whole number without quotes, found the {found}"),
        _ => problem.to_owned(),
    }
}

fn check_job(job: &Prepared) -> anyhow::Result<()> {
    let spec = &job.object["spec"];
    ensure!(spec.is_object(), "it has no `spec`");
    if job.resource == Resource::JOBS {
        check_shape::<Job>(&job.object)?;
        let has_containers = spec["template"]["spec"]["containers"].as_array().is_some_and(|list| !list.is_empty());
        ensure!(has_containers, "it has no `spec.template.spec.containers`");
    } else if let Some(framework) = job.framework() {
        ensure!(
            framework.needs_room(&job.object),
            "it runs within another job or cluster, so use `kubectl apply` for it"
        );
    } else {
        let wrapper = check_shape::<AppWrapper>(&job.object)?.spec;
        ensure!(
            wrapper.resources.is_some() != wrapper.components.is_some(),
            "it must have exactly one of `spec.resources` and `spec.components`"
        );
        ensure!(
            wrapper.resources.is_none_or(|resources| resources.items.is_empty()),
            "`spec.resources.Items` is no longer supported; move each template to `GenericItems[].generictemplate`"
        );
    }
    check_quantities(spec, "spec", false)
}

/// Checks every request and limit, at any depth, since a wrapper may hold pod templates anywhere.
fn check_quantities(value: &Value, path: &str, holds_amounts: bool) -> anyhow::Result<()> {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        check_quantities(item, &format!("{path}[{index}]"), holds_amounts)?;
    }
    for (field, child) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{field}");
        if !(holds_amounts && (field == "requests" || field == "limits")) {
            check_quantities(child, &path, field == "resources" || field == "custompodresources")?;
            continue;
        }
        for (resource, amount) in child.as_object().into_iter().flatten() {
            let amount = Quantity::deserialize(amount).map_err(|error| anyhow!("`{path}.{resource}`: {error}"))?;
            quantity::parse(resource, amount.as_str()).map_err(|error| anyhow!("`{path}`: {error}"))?;
        }
    }
    Ok(())
}

fn enqueue(job: &mut Prepared, args: &QueueArgs) {
    let (is_plain_job, framework) = (job.resource == Resource::JOBS, job.framework());
    let object = &mut job.object;
    // MCAD's wrappers create nothing until they are admitted, and need no LocalQueue.
    let is_suspendable = is_plain_job || framework.is_some() || object["spec"]["components"].is_array();
    if let Some(framework) = framework {
        json_patch::merge(object, &framework.setting("suspend", true));
    } else if is_suspendable {
        object["spec"]["suspend"] = true.into();
    }

    let lacks_queue = is_suspendable && object["metadata"]["labels"][names::QUEUE_NAME_LABEL].is_null();
    let labels = [
        (names::QUEUE_NAME_LABEL, args.queue.clone().or_else(|| lacks_queue.then(|| names::DEFAULT_QUEUE.to_owned()))),
        (names::PRIORITY_CLASS_LABEL, args.priority_class.clone()),
        (names::MAX_EXEC_TIME_SECONDS_LABEL, args.time_limit.map(|seconds| seconds.to_string())),
        (names::RESERVATION_LABEL, args.reservation.clone()),
    ];
    for (label, value) in labels {
        if let Some(value) = value {
            object["metadata"]["labels"][label] = value.into();
        }
    }

    if args.no_borrow {
        object["metadata"]["annotations"][names::BORROW_RESERVED_ROOM_ANNOTATION] = "false".into();
    }

    let by_name = args.cluster.as_ref().map(|cluster| format!("{}={cluster}", names::CLUSTER_LABEL));
    if let Some(selector) = by_name.or_else(|| args.cluster_selector.clone()) {
        object["metadata"]["annotations"][names::CLUSTER_SELECTOR_ANNOTATION] = selector.into();
        // Only such a Job can leave the hub. The webhook would set this too, but it may be off.
        let may_leave = args.cluster.as_deref() != Some(names::HUB);
        if is_plain_job && may_leave && object["spec"]["managedBy"].is_null() {
            object["spec"]["managedBy"] = names::MANAGED_BY_QUEUE.into();
        } else if let Some(framework) = framework.filter(|it| may_leave && it.control(object, "managedBy").is_null()) {
            json_patch::merge(object, &framework.setting("managedBy", framework.facts().delegate));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error::render;

    fn job(container: Value) -> Value {
        let spec = json!({ "template": { "spec": { "containers": [container] } } });
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "a" }, "spec": spec })
    }

    fn wrapper(spec: Value) -> Value {
        let api_version = "workload.codeflare.dev/v1beta1";
        json!({ "apiVersion": api_version, "kind": "AppWrapper", "metadata": { "name": "a" }, "spec": spec })
    }

    fn with(mut object: Value, pointer: &str, value: Value) -> Value {
        *object.pointer_mut(pointer).unwrap() = value;
        object
    }

    fn prepare(objects: impl IntoIterator<Item = Value>, args: &QueueArgs) -> anyhow::Result<Vec<Prepared>> {
        let inputs = objects.into_iter().enumerate().map(|(index, object)| (format!("input {}", index + 1), object));
        all(inputs.collect(), args, Some("lab"))
    }

    #[test]
    fn the_flag_outranks_the_jobs_own_queue_which_outranks_the_default() {
        let plain = job(json!({ "name": "main" }));
        let labelled =
            with(plain.clone(), "/metadata", json!({ "name": "a", "labels": { names::QUEUE_NAME_LABEL: "own" } }));
        for (object, flag, queue, is_suspended) in [
            (plain, None, Some("default"), true),
            (labelled.clone(), None, Some("own"), true),
            (labelled, Some("flag"), Some("flag"), true),
            (wrapper(json!({ "components": [] })), None, Some("default"), true),
            (wrapper(json!({ "resources": {} })), None, None, false),
            (wrapper(json!({ "resources": {} })), Some("flag"), Some("flag"), false),
        ] {
            let args = QueueArgs { queue: flag.map(str::to_owned), ..QueueArgs::default() };
            let object = prepare([object], &args).unwrap().remove(0).object;
            assert_eq!(object["metadata"]["labels"][names::QUEUE_NAME_LABEL].as_str(), queue);
            assert_eq!(object["spec"]["suspend"] == true, is_suspended);
        }
    }

    #[test]
    fn an_operators_kind_is_held_and_freed_to_leave_in_its_own_fields() {
        let job =
            json!({ "apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": { "name": "a" }, "spec": {} });
        let args = QueueArgs { cluster: Some("east".to_owned()), ..QueueArgs::default() };
        let object = prepare([job], &args).unwrap().remove(0).object;
        assert_eq!(
            object["spec"],
            json!({ "runPolicy": { "suspend": true, "managedBy": names::MANAGED_BY_MULTIKUEUE } })
        );
        assert_eq!(object["metadata"]["labels"][names::QUEUE_NAME_LABEL], "default");
    }

    #[test]
    fn what_a_job_needs_comes_before_it() {
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "a" } });
        let amounts = json!({ "name": "main", "resources": { "requests": { "cpu": 0.5, "memory": 1_000_000 } } });
        let prepared = prepare([job(amounts), secret], &QueueArgs::default()).unwrap();
        assert_eq!(prepared.iter().map(Prepared::title).collect::<Vec<_>>(), ["secret/a", "job/a"]);
    }

    #[test]
    fn errors_name_the_object_and_the_field() {
        let good = job(json!({ "name": "main" }));
        let declared = json!([{ "custompodresources": [{ "replicas": 1, "requests": { "memory": -1 } }] }]);
        let errors = [
            vec![json!("text")],
            vec![with(good.clone(), "/kind", json!("Deployment"))],
            vec![with(good.clone(), "/apiVersion", json!("v1"))],
            vec![with(good.clone(), "/metadata", json!([]))],
            vec![with(good.clone(), "/metadata", json!({}))],
            vec![with(good.clone(), "/metadata", json!({ "name": "a", "labels": ["x"] }))],
            vec![with(good.clone(), "/metadata", json!({ "name": "a", "namespace": "other" }))],
            vec![with(good.clone(), "/spec", json!({}))],
            vec![job(json!({ "name": "main", "env": [{ "name": "N", "value": 5 }] }))],
            vec![with(good.clone(), "/spec", json!({ "parallelism": "2" }))],
            vec![job(json!({ "name": "main", "resources": { "limits": { "cpu": "1E" } } }))],
            vec![wrapper(json!({ "resources": { "GenericItems": declared } }))],
            vec![wrapper(json!({ "resources": { "Items": [{}] } }))],
            vec![wrapper(json!({}))],
            vec![good.clone(), good],
            vec![json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "a" } })],
        ];
        let errors = errors.map(|objects| render(&prepare(objects, &QueueArgs::default()).unwrap_err()));
        insta::assert_snapshot!(errors.join("\n"));
    }
}
