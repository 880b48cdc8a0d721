//! The hub's account in a member: what it may do, and the kubeconfig that acts as it.
//!
//! Every object is named after the hub, so several hubs can share a member and leave it one by one. Only the
//! PriorityClass of placeholders is common to them, and goes with the last.

use std::time::Duration;

use anyhow::{Context as _, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use roadstead_api::names::{HUB_LABEL, PART_OF_LABEL, PART_OF_VALUE, PLACEHOLDER_PRIORITY_CLASS};
use roadstead_runtime::{Connection, ObjectKey, Propagation, Resource, Rights, Scope};
use serde_json::{Value, json};

use super::{AGGREGATION_LABEL, ensure_namespace, poll};
use crate::{furnish, hold, storage_rights, workload_rights};

const TOKEN_WAIT: Duration = Duration::from_secs(30);

/// What the hub may do in a member, before an administrator adds kinds.
pub fn member_rights(creates_namespaces: bool) -> Rights {
    Rights::new()
        .allow_group("", &["nodes", "namespaces", "resourcequotas", "events"], Rights::READ)
        // Some clusters ask for this before an object may hold up its owner's deletion.
        .allow_subresource(&Resource::CONFIG_MAPS, "finalizers", &["update"])
        .and(workload_rights())
        .and(hold::rights())
        .and(storage_rights())
        .and(if creates_namespaces { furnish::member_rights() } else { Rights::new() })
        // What follows an offloaded pod, and the streams that reach one.
        .allow_group("networking.k8s.io", &["ingresses"], &["get", "list", "watch", "create", "update", "delete"])
        .allow_group("discovery.k8s.io", &["endpointslices"], &["list", "watch", "create", "update", "delete"])
        .allow_group("", &["pods/exec", "pods/attach", "pods/portforward"], &["get", "create"])
        // Lab machines' homes, and what keeps learners apart. With `patch`, jobs could hold these kinds too.
        .allow_group("", &["persistentvolumeclaims"], &["get", "list", "watch", "create", "delete"])
        .allow_group("networking.k8s.io", &["networkpolicies"], &["list", "watch", "create", "update"])
}

pub(super) struct Account<'a> {
    pub(super) member: &'a Connection,
    pub(super) hub_id: &'a str,
}

impl Account<'_> {
    pub(super) fn name(&self) -> String {
        format!("roadstead-hub-{}", self.hub_id.chars().take(8).collect::<String>())
    }

    /// Makes or updates the account in `namespace`, and returns a kubeconfig's `user` for it.
    pub(super) async fn make(&self, namespace: &str, creates_namespaces: bool) -> Result<Value> {
        let name = self.name();
        let in_namespace = ObjectKey::new(namespace, &name);
        self.create(&in_namespace).await?;

        // Two roles, so that the fixed rights hold at once and do not wait for the aggregation controller.
        let selector = json!({"matchLabels": {AGGREGATION_LABEL: "true"}});
        let roles = [
            (name.clone(), json!({"rules": member_rights(creates_namespaces).cluster})),
            (format!("{name}-added"), json!({"aggregationRule": {"clusterRoleSelectors": [selector]}})),
        ];
        for (role, rules) in roles {
            let binding = json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
            });
            let key = ObjectKey::cluster(role);
            self.apply(&Resource::of::<ClusterRole>(), &key, rules).await?;
            self.apply(&Resource::of::<ClusterRoleBinding>(), &key, binding).await?;
        }

        let class = ObjectKey::cluster(PLACEHOLDER_PRIORITY_CLASS);
        let applied = self.member.apply(&Resource::PRIORITY_CLASSES, &class, hold::priority_class()).await;
        applied.with_context(|| format!("cannot write PriorityClass `{class}` in the member"))?;
        self.user(&in_namespace).await
    }

    /// Makes or updates a second account, which can only open streams to the pods of its `namespace`. Returns its key,
    /// and a kubeconfig's `user` for it.
    pub(super) async fn make_for_shell(&self, namespace: &str) -> Result<(ObjectKey, Value)> {
        let key = ObjectKey::new(namespace, format!("{}-shell", self.name()));
        self.create(&key).await?;
        // A WebSocket begins as a GET, and newer API servers ask for `create` too.
        let rights = Rights::new().allow_group("", &["pods/exec", "pods/portforward"], &["get", "create"]);
        self.apply(&Resource::of::<Role>(), &key, json!({"rules": rights.cluster})).await?;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": key.name},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": key.name}],
        });
        self.apply(&Resource::of::<RoleBinding>(), &key, binding).await?;
        let user = self.user(&key).await?;
        Ok((key, user))
    }

    async fn create(&self, account: &ObjectKey) -> Result<()> {
        ensure_namespace(self.member, &account.namespace).await.context("cannot create the account's namespace")?;
        self.apply(&Resource::SERVICE_ACCOUNTS, account, json!({"automountServiceAccountToken": false})).await
    }

    /// Has the member issue a long-lived token.
    async fn user(&self, account: &ObjectKey) -> Result<Value> {
        let token_request = json!({
            "metadata": {"annotations": {"kubernetes.io/service-account.name": account.name}},
            "type": "kubernetes.io/service-account-token",
        });
        self.apply(&Resource::SECRETS, account, token_request).await?;
        let token = poll(TOKEN_WAIT, async || {
            let secret: Secret = self.member.get(&Resource::SECRETS, account).await?.parse()?;
            secret.data.and_then(|mut data| data.remove("token")).with_context(|| {
                format!("Secret `{account}` was given no token; check that the member's controller manager runs")
            })
        });
        Ok(json!({"token": String::from_utf8_lossy(&token.await?.0)}))
    }

    /// Deletes the accounts wherever they were made, and says whether there was one. Their namespaces stay.
    pub(super) async fn delete(&self) -> Result<bool> {
        let kinds = [
            Resource::of::<ClusterRoleBinding>(),
            Resource::of::<ClusterRole>(),
            Resource::of::<RoleBinding>(),
            Resource::of::<Role>(),
            Resource::SECRETS,
            Resource::SERVICE_ACCOUNTS,
        ];
        let (name, mut found) = (self.name(), false);
        for resource in kinds {
            let labels = format!("{HUB_LABEL}={},{PART_OF_LABEL}={PART_OF_VALUE}", self.hub_id);
            let scope = Scope::all(resource.clone()).with_labels(labels).metadata_only();
            let objects =
                self.member.list(&scope).await.with_context(|| format!("cannot list the member's {resource}"))?;
            for object in objects.iter().filter(|object| object.name().starts_with(&name)) {
                let deleted = self.member.delete(&resource, object.key(), Some(object.uid()), Propagation::Background);
                deleted.await.with_context(|| format!("cannot delete {} `{}`", resource.kind, object.key()))?;
                found = true;
            }
        }
        self.delete_priority_class().await.context("cannot delete the placeholders' PriorityClass")?;
        Ok(found)
    }

    /// Keeps it for as long as any hub, or a Roadstead of the member's own, has a role there.
    async fn delete_priority_class(&self) -> Result<()> {
        let roles = Scope::all(Resource::of::<ClusterRole>()).with_labels(format!("{PART_OF_LABEL}={PART_OF_VALUE}"));
        if self.member.list(&roles.metadata_only()).await?.is_empty() {
            let class = ObjectKey::cluster(PLACEHOLDER_PRIORITY_CLASS);
            self.member.delete(&Resource::PRIORITY_CLASSES, &class, None, Propagation::Background).await?;
        }
        Ok(())
    }

    async fn apply(&self, resource: &Resource, key: &ObjectKey, mut object: Value) -> Result<()> {
        object["apiVersion"] = resource.api_version().into();
        object["kind"] = json!(resource.kind);
        object["metadata"]["name"] = json!(key.name);
        object["metadata"]["labels"] = json!({HUB_LABEL: self.hub_id, PART_OF_LABEL: PART_OF_VALUE});
        let applied = self.member.apply(resource, key, object).await;
        applied.map(drop).with_context(|| format!("cannot write {} `{key}` in the member", resource.kind))
    }
}

/// A kubeconfig that names no file or command, and trusts the server as `admin` does. Its `namespace` is where the hub
/// keeps placeholders.
///
/// Another `server` is reached directly and under its own name, without the proxy or TLS name that `admin` uses.
pub(super) fn kubeconfig(
    name: &str,
    namespace: &str,
    admin: &kube::Config,
    server: Option<&str>,
    user: &Value,
) -> Result<String> {
    let mut cluster = json!({"server": server.map_or_else(|| server_of(admin), str::to_owned)});
    let authority = match (&admin.root_cert, &admin.root_cert_file) {
        (Some(certificates), _) => Some(certificates.iter().map(|der| pem(der)).collect::<String>().into_bytes()),
        (None, Some(file)) => Some(std::fs::read(file).with_context(|| format!("cannot read `{}`", file.display()))?),
        (None, None) => None,
    };
    if admin.accept_invalid_certs {
        cluster["insecure-skip-tls-verify"] = true.into();
    } else if let Some(authority) = authority {
        cluster["certificate-authority-data"] = BASE64.encode(authority).into();
    }
    let route = [
        ("tls-server-name", admin.tls_server_name.clone()),
        ("proxy-url", admin.proxy_url.as_ref().map(ToString::to_string)),
    ];
    for (field, value) in route {
        if let (None, Some(value)) = (server, value) {
            cluster[field] = value.into();
        }
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "current-context": name,
    });
    Ok(format!("{kubeconfig:#}\n"))
}

pub(super) fn server_of(config: &kube::Config) -> String {
    config.cluster_url.to_string().trim_end_matches('/').to_owned()
}

fn pem(der: &[u8]) -> String {
    // 48 bytes make the 64 characters of a line.
    let lines: Vec<_> = der.chunks(48).map(|chunk| BASE64.encode(chunk)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
