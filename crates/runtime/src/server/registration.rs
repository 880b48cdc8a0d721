//! Telling the API server where our webhooks and our aggregated API are, and by which authority to trust them.
//!
//! Each replica registers as it starts, so that it is never ready before the API server knows of it. From then on
//! only the leader repairs the objects, so that replicas which disagree do not fight.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::Context as _;
use base64::{Engine as _, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{Certificates, Hook, HookKind, changes::Changes};
use crate::{ApiError, Backoff, Connection, Fence, ObjectKey, Propagation, Raw, Resource, Rights, Scope, Shutdown};

const MANAGER: &str = "roadstead";
/// An APIService can only point at a Service, so this one stands in for a process outside the cluster.
const STAND_IN_SERVICE: &str = "roadstead-external";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Holds a digest of what was applied, by which a field that is no longer wanted is noticed.
const INTENT: &str = "roadstead.dev/intent";

/// Server-side apply names the object even as it creates it, so every rule can be by name.
const VERBS: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

const ADMISSION: &str = "admissionregistration.k8s.io";
const MUTATING: Resource =
    Resource::cluster_scoped(ADMISSION, "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration");
const VALIDATING: Resource =
    Resource::cluster_scoped(ADMISSION, "v1", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration");
const API_SERVICES: Resource = Resource::cluster_scoped("apiregistration.k8s.io", "v1", "apiservices", "APIService");

/// Where the API server reaches our TLS server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// Through a Service, for replicas in the cluster.
    Service {
        /// The Service's namespace.
        namespace: String,
        /// The Service's name.
        name: String,
        /// The Service's port.
        port: u16,
    },
    /// Directly, for a process outside the cluster.
    Host {
        /// A host name or an IP address, as the API server would dial it.
        host: String,
        /// The TLS server's port.
        port: u16,
    },
}

impl Endpoint {
    /// The names that the serving certificate must cover, for a controller whose own namespace is `home`.
    pub fn names(&self, home: &str) -> BTreeSet<String> {
        let (namespace, name, _) = self.service(home);
        let mut names = BTreeSet::from([format!("{name}.{namespace}.svc")]);
        if let Self::Host { host, .. } = self {
            // An address has many spellings, and certificates are compared with this one.
            names.insert(host.parse::<IpAddr>().map_or_else(|_| host.clone(), |address| address.to_string()));
        }
        names
    }

    fn service<'a>(&'a self, home: &'a str) -> (&'a str, &'a str, u16) {
        match self {
            Self::Service { namespace, name, port } => (namespace, name, *port),
            Self::Host { port, .. } => (home, STAND_IN_SERVICE, *port),
        }
    }

    /// How the API server is to call `path`, trusting the authorities of `bundle`, which is PEM in base64.
    pub fn client_config(&self, path: &str, bundle: &str) -> Value {
        match self {
            Self::Service { namespace, name, port } => {
                json!({"caBundle": bundle, "service": {"namespace": namespace, "name": name, "port": port, "path": path}})
            }
            Self::Host { host, port } => {
                let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
                json!({"caBundle": bundle, "url": format!("https://{host}:{port}{path}")})
            }
        }
    }
}

/// An API group and version that the API server passes on to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AggregatedApi {
    /// Such as `live.roadstead.dev`.
    pub group: &'static str,
    /// Such as `v1alpha1`.
    pub version: &'static str,
}

impl AggregatedApi {
    fn key(&self) -> ObjectKey {
        ObjectKey::cluster(format!("{}.{}", self.version, self.group))
    }
}

/// Everything that the API server should send to our TLS server.
#[derive(Clone, Debug)]
pub struct Registration {
    /// The name of the two webhook configurations.
    pub name: &'static str,
    /// The controller's own namespace.
    pub namespace: String,
    /// Where the server is.
    pub endpoint: Endpoint,
    /// These go into those configurations.
    pub hooks: Vec<Hook>,
    /// Each of these becomes an APIService.
    pub apis: Vec<AggregatedApi>,
}

/// An object of ours, and what it should hold. `None` means that it should not exist.
struct Intent {
    resource: Resource,
    key: ObjectKey,
    content: Option<Value>,
}

impl Registration {
    /// Registers now. Then, while `fence` is open, follows the CA bundle and undoes changes made by others.
    pub async fn start(
        self,
        connection: &Connection,
        certificates: &Certificates,
        fence: Fence,
        shutdown: &Shutdown,
    ) -> anyhow::Result<()> {
        let mut bundle = certificates.ca_bundle();
        let intents = self.intents(&bundle.borrow());
        realize(&connection.unfenced(), &intents).await?;

        let connection = connection.fenced(fence.clone());
        shutdown.spawn_cancellable(async move {
            fence.opened().await;
            let changes = Changes::of(&connection, intents.into_iter().map(|it| Scope::object(it.resource, &it.key)));
            let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
            while fence.is_open() {
                let intents = self.intents(&bundle.borrow_and_update());
                if let Err(error) = realize(&connection, &intents).await {
                    tracing::warn!("will retry: {error:#}");
                    backoff.wait().await;
                    continue;
                }
                backoff.reset();
                tokio::select! {
                    Ok(()) = bundle.changed() => {}
                    () = changes.next() => {}
                }
            }
        });
        Ok(())
    }

    /// Removes what an earlier run registered, so that the API server stops calling a server that is not there.
    /// Objects that are absent, that are not ours or that we may not touch are left alone.
    pub async fn unregister(connection: &Connection, name: &str, namespace: &str, apis: &[AggregatedApi]) {
        let ours = [(MUTATING, ObjectKey::cluster(name)), (VALIDATING, ObjectKey::cluster(name))]
            .into_iter()
            .chain(apis.iter().map(|api| (API_SERVICES, api.key())))
            .chain((!apis.is_empty()).then(|| (Resource::SERVICES, ObjectKey::new(namespace, STAND_IN_SERVICE))));
        remove(connection, ours).await;
    }

    /// Removes the APIServices alone. One that leads nowhere stops every namespace from being deleted, while a webhook
    /// that leads nowhere still guards what it is for.
    pub async fn unregister_apis(connection: &Connection, apis: &[AggregatedApi]) {
        remove(connection, apis.iter().map(|api| (API_SERVICES, api.key()))).await;
    }

    /// What registering webhooks under this name needs.
    pub fn rights(name: &str) -> Rights {
        Rights::new().allow_named(&MUTATING, name, VERBS).allow_named(&VALIDATING, name, VERBS)
    }

    /// What registering these APIs needs besides.
    pub fn api_rights(namespace: &str, apis: &[AggregatedApi]) -> Rights {
        let rights = Rights::new().allow_named(&Resource::SERVICES, STAND_IN_SERVICE, VERBS).within(namespace);
        apis.iter().fold(rights, |rights, api| rights.allow_named(&API_SERVICES, &api.key().name, VERBS))
    }

    fn intents(&self, bundle: &str) -> Vec<Intent> {
        let bundle = BASE64_STANDARD.encode(bundle);
        let mut intents = Vec::new();
        for (kind, resource) in [(HookKind::Mutating, MUTATING), (HookKind::Validating, VALIDATING)] {
            let hooks = self.hooks.iter().filter(|hook| hook.kind == kind);
            let hooks: Vec<_> = hooks.map(|hook| self.webhook(hook, &bundle)).collect();
            let content = (!hooks.is_empty()).then(|| json!({"webhooks": hooks}));
            intents.push(Intent { resource, key: ObjectKey::cluster(self.name), content });
        }

        let (namespace, name, port) = self.endpoint.service(&self.namespace);
        if let Endpoint::Host { host, .. } = &self.endpoint
            && !self.apis.is_empty()
        {
            let host = if host == "127.0.0.1" || host == "::1" { "localhost" } else { host };
            let content = Some(json!({"spec": {"type": "ExternalName", "externalName": host}}));
            intents.push(Intent { resource: Resource::SERVICES, key: ObjectKey::new(namespace, name), content });
        }
        intents.extend(self.apis.iter().map(|api| {
            let spec = json!({
                "group": api.group,
                "version": api.version,
                // Below every built-in group and CRD, so that our resources never win a short name.
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "service": {"namespace": namespace, "name": name, "port": port},
                "caBundle": bundle,
            });
            Intent { resource: API_SERVICES, key: api.key(), content: Some(json!({"spec": spec})) }
        }));
        intents
    }

    fn webhook(&self, hook: &Hook, bundle: &str) -> Value {
        json!({
            "name": hook.name,
            "clientConfig": self.endpoint.client_config(&hook.path, bundle),
            "rules": hook.rules,
            "objectSelector": hook.object_selector.clone().unwrap_or_default(),
            "namespaceSelector": hook.namespace_selector.clone().unwrap_or_default(),
            "matchConditions": hook.match_conditions,
            "failurePolicy": hook.failure_policy,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        })
    }
}

async fn remove(connection: &Connection, objects: impl Iterator<Item = (Resource, ObjectKey)>) {
    for (resource, key) in objects {
        let intent = Intent { resource, key, content: None };
        match intent.realize(connection).await {
            Err(error) if !error.is_forbidden() => {
                tracing::warn!("cannot remove {} `{}`: {error}", intent.resource.kind, intent.key);
            }
            _ => {}
        }
    }
}

async fn realize(connection: &Connection, intents: &[Intent]) -> anyhow::Result<()> {
    for intent in intents {
        let context = || format!("cannot register {} `{}`", intent.resource.kind, intent.key);
        intent.realize(connection).await.with_context(context)?;
    }
    Ok(())
}

impl Intent {
    async fn realize(&self, connection: &Connection) -> Result<(), ApiError> {
        let Self { resource, key, content } = self;
        let found = connection.get_opt(resource, key).await?;
        let live: Value = found.as_ref().map(Raw::parse).transpose()?.unwrap_or_default();
        let Some(mut object) = content.clone() else {
            if live["metadata"]["labels"][MANAGED_BY] == MANAGER {
                connection.delete(resource, key, found.as_ref().map(Raw::uid), Propagation::Background).await?;
            }
            return Ok(());
        };
        let intent = BASE64_STANDARD.encode(digest(&SHA256, object.to_string().as_bytes()));
        object["apiVersion"] = json!(resource.api_version());
        object["kind"] = json!(resource.kind);
        object["metadata"] =
            json!({"name": key.name, "labels": {MANAGED_BY: MANAGER}, "annotations": {INTENT: intent}});
        if !includes(&live, &object) {
            connection.apply(resource, key, object).await?;
        }
        Ok(())
    }
}

/// Whether `live` says all that `wanted` does. The API server adds defaults, and leaves out what is empty.
fn includes(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, wanted)| includes(&live[name], wanted)),
        Value::Array(wanted) => {
            let live = live.as_array().map_or(&[][..], Vec::as_slice);
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| includes(live, wanted))
        }
        _ => live == wanted,
    }
}
