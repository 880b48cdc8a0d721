//! What several checks need of the hub, read once. A part that cannot be read becomes a finding of each that needs it.

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum as _;
use futures::future::try_join_all;
use jiff::Timestamp;
use roadstead_api::live;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Scope};
use serde_json::{Value, json};

use super::process::Deployment;
use super::report::Finding;
use crate::component::Component;

const ADMISSION: &str = "admissionregistration.k8s.io";
pub const MUTATING: Resource =
    Resource::cluster_scoped(ADMISSION, "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration");
pub const VALIDATING: Resource =
    Resource::cluster_scoped(ADMISSION, "v1", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration");
pub const API_SERVICES: Resource =
    Resource::cluster_scoped("apiregistration.k8s.io", "v1", "apiservices", "APIService");
const DEPLOYMENTS: Resource = Resource::namespaced("apps", "v1", "deployments", "Deployment");
const ENDPOINT_SLICES: Resource = Resource::namespaced("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice");

/// What was read, or why it was not.
pub type Seen<T> = Result<T, Finding>;

pub struct Survey {
    /// By the API server's clock, which is nearer to the controllers' than this machine's is.
    pub now: Timestamp,
    /// Those that are installed, of the definitions that any component has, by name.
    pub definitions: Seen<BTreeMap<String, Value>>,
    pub deployments: Seen<Vec<Deployment>>,
    pub leases: Seen<Vec<Lease>>,
    /// Everybody's webhook configurations, and the APIService of the live API.
    pub registrations: Seen<Vec<Registration>>,
    /// The ServiceAccounts with Roadstead's label, in any namespace. They are only a clue, so they may be missed.
    pub accounts: Vec<ObjectKey>,
    /// Whether Gardener's API server serves Bastions.
    pub is_garden: bool,
}

impl Survey {
    pub async fn take(hub: &Connection) -> Self {
        // First, so that no Lease looks older than it is.
        let now = clock(hub).await.unwrap_or_else(Timestamp::now);
        let leases = Scope::all(Resource::LEASES).with_fields("metadata.namespace!=kube-node-lease");
        let accounts = Scope::all(Resource::SERVICE_ACCOUNTS).with_labels(format!("{PART_OF_LABEL}={PART_OF_VALUE}"));
        let (definitions, deployments, leases, registrations, accounts, is_garden) = tokio::join!(
            definitions(hub),
            list(hub, Scope::all(DEPLOYMENTS), |object| Deployment::read(&object)),
            list(hub, leases, |object| Lease::read(&object)),
            registrations(hub),
            list(hub, accounts, |object| object.key()),
            roadstead_bastion::is_garden(hub),
        );
        let (accounts, is_garden) = (accounts.unwrap_or_default(), is_garden.unwrap_or(false));
        Self { now, definitions, deployments, leases, registrations, accounts, is_garden }
    }

    /// The Leases whose holders are alive.
    pub fn held_leases(&self) -> impl Iterator<Item = &Lease> {
        self.leases.iter().flatten().filter(|lease| lease.is_held(self.now))
    }
}

pub struct Lease {
    pub key: ObjectKey,
    /// Empty once it has been given up.
    pub holder: String,
    pub renewed: Option<Timestamp>,
    seconds: i64,
}

impl Lease {
    fn read(object: &Value) -> Self {
        Self {
            key: object.key(),
            holder: object.text("/spec/holderIdentity").to_owned(),
            renewed: object.text("/spec/renewTime").parse().ok(),
            seconds: object["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(0),
        }
    }

    pub fn is_held(&self, now: Timestamp) -> bool {
        !self.holder.is_empty() && self.renewed.is_some_and(|at| now.as_second() - at.as_second() <= self.seconds)
    }
}

/// An object that tells the API server whom to call.
pub struct Registration {
    pub resource: Resource,
    pub object: Value,
}

impl Registration {
    pub fn name(&self) -> &str {
        self.object.text("/metadata/name")
    }

    /// As kubectl takes it.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.resource.kind.to_lowercase(), self.name())
    }

    pub fn hooks(&self) -> &[Value] {
        self.object.items("/webhooks")
    }

    /// The part with `caBundle`, and with `service` or `url`. Roadstead gives all hooks the same, but for the path.
    pub fn client(&self) -> &Value {
        self.hooks().first().map_or(&self.object["spec"], |hook| &hook["clientConfig"])
    }

    pub fn service(&self) -> Option<ObjectKey> {
        service_of(self.client())
    }

    /// The components that it may be for. There are none if it is not Roadstead's.
    pub fn family(&self) -> Vec<Component> {
        if self.resource == API_SERVICES { vec![Component::Queue] } else { family(self.name()) }
    }
}

/// The components whose webhook configurations and Lease have this name.
pub fn family(name: &str) -> Vec<Component> {
    Component::value_variants().iter().copied().filter(|it| it.facts().family == name).collect()
}

/// The Service that a client configuration names.
pub fn service_of(client: &Value) -> Option<ObjectKey> {
    client.get("service").map(|service| ObjectKey::new(service.text("/namespace"), service.text("/name")))
}

/// The name of the live API's APIService.
pub fn live_api() -> String {
    format!("{}.{}", live::VERSION, live::GROUP)
}

/// Reads objects that anybody may have written: a field that is absent, or of another type, is empty.
pub trait Fields {
    fn text(&self, pointer: &str) -> &str;
    fn items(&self, pointer: &str) -> &[Value];

    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.text("/metadata/namespace"), self.text("/metadata/name"))
    }

    fn condition(&self, kind: &str) -> &Value {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }
}

impl Fields for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

/// A kind that is not served has no objects.
pub async fn list<T>(hub: &Connection, scope: Scope, read: impl Fn(Value) -> T) -> Seen<Vec<T>> {
    match hub.list(&scope).await {
        Ok(objects) => Ok(objects.iter().filter_map(|object| object.parse::<Value>().ok()).map(read).collect()),
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        Err(error) => Err(Finding::unable(&format!("list {}s", scope.resource.kind), &error)),
    }
}

pub async fn get(hub: &Connection, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
    Ok(hub.get_opt(resource, key).await?.map(|object| object.parse()).transpose()?)
}

/// What stands behind a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Absent,
    /// It names a host outside the cluster.
    External,
    /// So many endpoints are ready.
    Ready(usize),
}

pub async fn backing(hub: &Connection, service: &ObjectKey) -> Seen<Backing> {
    let found = get(hub, &Resource::SERVICES, service).await;
    match found.map_err(|error| Finding::unable(&format!("read Service `{service}`"), &error))? {
        None => return Ok(Backing::Absent),
        Some(found) if found["spec"]["type"] == "ExternalName" => return Ok(Backing::External),
        Some(_) => {}
    }
    let label = format!("kubernetes.io/service-name={}", service.name);
    let scope = Scope::all(ENDPOINT_SLICES).in_namespace(&service.namespace).with_labels(label);
    let ready = |slice: Value| slice.items("/endpoints").iter().filter(|it| it["conditions"]["ready"] != false).count();
    // A Service with two address families lists each pod in both.
    Ok(Backing::Ready(list(hub, scope, ready).await?.into_iter().max().unwrap_or(0)))
}

/// Every user may ask who they are, and the answer is dated.
async fn clock(hub: &Connection) -> Option<Timestamp> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer: Value = hub.post_json("/apis/authentication.k8s.io/v1/selfsubjectreviews", review).await.ok()?;
    answer.text("/metadata/creationTimestamp").parse().ok()
}

/// One by one, since a cluster's other definitions can come to many megabytes.
async fn definitions(hub: &Connection) -> Seen<BTreeMap<String, Value>> {
    let ours = Component::value_variants().iter().flat_map(|component| (component.facts().crds)());
    let keys: BTreeSet<_> = ours.filter_map(|definition| definition.metadata.name).map(ObjectKey::cluster).collect();
    let resource = Resource::CUSTOM_RESOURCE_DEFINITIONS;
    let found = try_join_all(keys.iter().map(|key| get(hub, &resource, key))).await;
    let found = found.map_err(|error| Finding::unable("read CustomResourceDefinitions", &error))?;
    Ok(found.into_iter().flatten().map(|definition| (definition.key().name, definition)).collect())
}

async fn registrations(hub: &Connection) -> Seen<Vec<Registration>> {
    let scopes =
        [Scope::all(MUTATING), Scope::all(VALIDATING), Scope::object(API_SERVICES, &ObjectKey::cluster(live_api()))];
    let lists = scopes.map(|scope| {
        let resource = scope.resource.clone();
        list(hub, scope, move |object| Registration { resource: resource.clone(), object })
    });
    Ok(try_join_all(lists).await?.into_iter().flatten().collect())
}

#[cfg(test)]
impl Survey {
    pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// A hub with nothing in it.
    pub fn empty() -> Self {
        Self {
            now: Self::NOW,
            definitions: Ok(BTreeMap::new()),
            deployments: Ok(Vec::new()),
            leases: Ok(Vec::new()),
            registrations: Ok(Vec::new()),
            accounts: Vec::new(),
            is_garden: false,
        }
    }

    /// Adds a Deployment of two ready pods. `line` is its image, and then its arguments.
    pub fn with_deployment(mut self, namespace: &str, name: &str, line: &str) -> Self {
        let words: Vec<_> = line.split(' ').collect();
        let container = json!({"name": "main", "image": words[0], "args": words[1..]});
        self.deployments.as_mut().unwrap().push(Deployment::read(&json!({
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"replicas": 2, "template": {"spec": {"serviceAccountName": name, "containers": [container]}}},
            "status": {"readyReplicas": 2},
        })));
        self
    }

    /// Changes the Deployment that was added last.
    pub fn with_replicas(mut self, ready: u64, wanted: u64) -> Self {
        let deployment = self.deployments.as_mut().unwrap().last_mut().unwrap();
        (deployment.ready, deployment.wanted) = (ready, wanted);
        self
    }

    /// Adds a Lease of 14 s that was renewed `age` seconds ago.
    pub fn with_lease(mut self, namespace: &str, name: &str, age: i64) -> Self {
        let renewed = Timestamp::from_second(Self::NOW.as_second() - age).unwrap();
        self.leases.as_mut().unwrap().push(Lease::read(&json!({
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"holderIdentity": "pod-a", "renewTime": renewed, "leaseDurationSeconds": 14},
        })));
        self
    }

    /// Adds a mutating configuration with one hook.
    pub fn with_hook(mut self, configuration: &str, hook: Value) -> Self {
        let object = json!({"metadata": {"name": configuration}, "webhooks": [hook]});
        self.registrations.as_mut().unwrap().push(Registration { resource: MUTATING, object });
        self
    }

    /// What is found with no flags.
    pub fn installation(&self) -> super::Installation {
        super::Installation::find(self, Default::default(), Default::default())
    }
}
