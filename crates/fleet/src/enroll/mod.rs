//! Adding a member to a hub and taking it out again, with an administrator's credentials.
//!
//! The administrator's own credentials are never stored: the hub gets those of an account made for it. Every step can
//! be repeated, so a run that was cut short is mended by running it again.

mod account;
mod shell;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::core::PartialObjectMeta;
use roadstead_api::MemberCluster;
use roadstead_api::names::{CLUSTER_LABEL, HUB, READY_CONDITION, WITHDRAW_FINALIZER};
use roadstead_api::roadstead::KubeconfigSecret;
use roadstead_api::syntax::is_short_name;
use roadstead_runtime::{ApiError, ClientOptions, Connection, ObjectKey, Propagation, Resource, Scope, Trust};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use self::account::Account;
pub use self::account::member_rights;
pub use self::shell::{ShellAccess, add_shell};
use crate::{IDENTITY_KEY, identify, version};

/// The namespace in a member that holds the hub's account and its placeholders, unless another is chosen.
pub const DEFAULT_ACCOUNT_NAMESPACE: &str = "roadstead-system";

/// A ClusterRole in a member with this label set to `true` adds its rules to the hub's account.
pub const AGGREGATION_LABEL: &str = "roadstead.dev/aggregate-to-member";

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// On a member's Secret: the address that the hub was told to use, which holds until it is told another.
const SERVER_ANNOTATION: &str = "roadstead.dev/server";

/// An API server learns of a new role or token through caches.
const RIGHTS_WAIT: Duration = Duration::from_secs(15);

/// A member to add or update.
#[derive(Clone, Debug, Default)]
pub struct Enrolment {
    /// Its name in the fleet.
    pub name: String,
    /// The namespace in the hub for its kubeconfig, which should be Roadstead's own.
    pub secret_namespace: String,
    /// The namespace in the member for the account.
    pub account_namespace: String,
    /// Its address as the hub reaches it, if that is not how the administrator does.
    pub server: Option<String>,
    /// Labels for the MemberCluster, beside those that it has.
    pub labels: BTreeMap<String, String>,
    /// Fields of the MemberCluster's `spec`, as a merge patch.
    pub settings: Map<String, Value>,
}

/// What [`add`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Enrolled {
    /// Whether the MemberCluster was created, and not updated.
    pub is_new: bool,
    /// The ServiceAccount in the member, as `namespace/name`.
    pub account: String,
    /// The address in the stored kubeconfig.
    pub server: String,
    /// The member's version of Kubernetes.
    pub version: String,
}

/// A member to remove.
#[derive(Clone, Debug)]
pub struct Removal {
    /// Its name in the fleet.
    pub name: String,
    /// Do not wait for its work to be withdrawn. What runs there is left behind, and its jobs show as unknown.
    pub force: bool,
    /// How long to wait for the MemberCluster to go.
    pub timeout: Duration,
}

/// What [`remove`] deleted beside the MemberCluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removed {
    /// The Secrets that [`add`] and [`add_shell`] made. One that an administrator made is kept.
    pub secret_deleted: bool,
    /// The hub's account in the member.
    pub account_deleted: bool,
}

/// Makes an account for the hub in `member`, proves that it works, and registers the member with it.
pub async fn add(hub: &Connection, member: &Connection, enrolment: &Enrolment) -> Result<Enrolled> {
    let name = enrolment.name.as_str();
    check_name(name)?;
    if let Some(server) = &enrolment.server {
        let is_url = server.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
        ensure!(is_url, "`{server}` is not a server's address; write one such as `https://10.0.0.1:6443`");
    }
    let hub_id = identify(hub).await.context("cannot reach the hub")?;
    let member_id = identify(member).await.context("cannot reach the member")?;
    ensure!(member_id != hub_id, "the member's kubeconfig leads to the hub, which is in the fleet already as `{HUB}`");
    let secrets = made_secrets(hub).await?;
    check_pairing(&secrets, name, &member_id)?;
    let secret = ObjectKey::new(&enrolment.secret_namespace, format!("member-{name}"));
    let earlier = hub.get_opt(&Resource::SECRETS, &secret).await.context("cannot read the hub's Secrets")?;
    let is_foreign = earlier.is_some() && secrets.iter().all(|made| made.key != secret);
    ensure!(!is_foreign, "Secret `{secret}` exists and was not made by `roadstead cluster add`; delete or rename it");
    let registration = Registration::new(hub, enrolment, &secret).await?;
    let earlier: Value = earlier.map(|secret| secret.parse()).transpose()?.unwrap_or_default();
    let kept = earlier["metadata"]["annotations"][SERVER_ANNOTATION].as_str();
    let own_route = account::server_of(member.config());
    let server = enrolment.server.as_deref().or(kept).filter(|server| *server != own_route);

    let account = Account { member, hub_id: &hub_id };
    let namespace = &enrolment.account_namespace;
    let user = account.make(namespace, registration.creates_namespaces).await?;
    // Tried by the administrator's route, since the hub's may be closed to this machine.
    let version = try_out(&account::kubeconfig(name, namespace, member.config(), None, &user)?, name).await?;
    let kubeconfig = account::kubeconfig(name, namespace, member.config(), server, &user)?;

    ensure_namespace(hub, &secret.namespace).await.context("cannot create the Secret's namespace in the hub")?;
    let stored = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": secret.name,
            "labels": {CLUSTER_LABEL: name, IDENTITY_KEY: member_id},
            "annotations": server.map_or_else(|| json!({}), |server| json!({SERVER_ANNOTATION: server})),
        },
        "data": {KubeconfigSecret::DEFAULT_KEY: BASE64.encode(kubeconfig)},
    });
    let applied = hub.apply(&Resource::SECRETS, &secret, stored).await;
    applied.with_context(|| format!("cannot write Secret `{secret}` in the hub"))?;
    registration.write(hub).await?;
    Ok(Enrolled {
        is_new: registration.is_new,
        account: ObjectKey::new(namespace, account.name()).to_string(),
        server: server.map_or(own_route, str::to_owned),
        version,
    })
}

/// Removes a member once its work is withdrawn. With `member`, an administrator's connection, the account goes too.
pub async fn remove(hub: &Connection, member: Option<&Connection>, removal: &Removal) -> Result<Removed> {
    let name = removal.name.as_str();
    ensure!(
        name != HUB,
        "the hub cannot be removed; to keep jobs off it, set `spec.unschedulable` on its MemberCluster"
    );
    let hub_id = identify(hub).await.context("cannot reach the hub")?;
    let mut secrets = made_secrets(hub).await?;
    if let Some(member) = member {
        check_pairing(&secrets, name, &identify(member).await.context("cannot reach the member")?)?;
    }
    secrets.retain(|secret| secret.cluster == name);

    let (resource, key) = (Resource::of::<MemberCluster>(), ObjectKey::cluster(name));
    match hub.get_opt(&resource, &key).await.context("cannot read the MemberCluster")? {
        Some(object) => {
            let deleted = hub.delete(&resource, &key, Some(object.uid()), Propagation::Background).await;
            deleted.context("cannot delete the MemberCluster")?;
            poll(removal.timeout, async || is_gone(hub, &key, object.uid(), removal.force).await).await?;
        }
        // An earlier run may have stopped waiting before the MemberCluster went.
        None => ensure!(!secrets.is_empty(), "there is no member `{name}`; `roadstead cluster list` shows the fleet"),
    }

    // The Secret goes last, since it is how a second run knows that there is something to finish.
    let account_deleted = match member {
        Some(member) => Account { member, hub_id: &hub_id }.delete().await?,
        None => false,
    };
    for secret in &secrets {
        let deleted = hub.delete(&Resource::SECRETS, &secret.key, Some(&secret.uid), Propagation::Background).await;
        deleted.with_context(|| format!("cannot delete Secret `{}`", secret.key))?;
    }
    Ok(Removed { secret_deleted: !secrets.is_empty(), account_deleted })
}

async fn is_gone(hub: &Connection, key: &ObjectKey, uid: &str, force: bool) -> Result<()> {
    let resource = Resource::of::<MemberCluster>();
    let Some(object) = hub.get_opt(&resource, key).await?.filter(|object| object.uid() == uid) else { return Ok(()) };
    let MemberCluster { metadata, status, .. } = object.parse()?;
    let (ours, others): (Vec<_>, Vec<_>) =
        metadata.finalizers.into_iter().flatten().partition(|it| it == WITHDRAW_FINALIZER);
    if ours.is_empty() {
        bail!("`{key}` is held by the finalizers of other controllers: {}", others.join(", "));
    }
    if force {
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": others}});
        hub.merge_patch(&resource, key, patch).await?;
        return Box::pin(is_gone(hub, key, uid, false)).await;
    }
    let mut conditions = status.into_iter().flat_map(|status| status.conditions);
    match conditions.find(|condition| condition.type_ == READY_CONDITION && condition.reason == "Leaving") {
        Some(leaving) => bail!("`{key}` has not left yet. {}. Run this again to go on waiting", leaving.message),
        None => bail!("`{key}` has not begun to leave; check that Roadstead is running, or use `--force`"),
    }
}

/// The write that creates or updates a MemberCluster.
struct Registration {
    key: ObjectKey,
    object: Value,
    is_new: bool,
    /// What the object says of this once it is written. The account's rights follow it.
    creates_namespaces: bool,
}

impl Registration {
    /// Also has the hub check the write, so that a mistake in it is found before the member is touched.
    async fn new(hub: &Connection, enrolment: &Enrolment, secret: &ObjectKey) -> Result<Self> {
        let (resource, key) = (Resource::of::<MemberCluster>(), ObjectKey::cluster(&enrolment.name));
        let is_served = hub.resolve(&resource.api_version(), &resource.kind).await?.is_some();
        ensure!(is_served, "the hub does not serve MemberClusters; run `roadstead crds | kubectl apply -f -`");
        let present = hub.get_opt(&resource, &key).await?.map(|it| it.parse::<MemberCluster>()).transpose()?;
        let is_leaving = present.as_ref().is_some_and(|present| present.metadata.deletion_timestamp.is_some());

        let asked = enrolment.settings.get("createNamespaces").map(|value| *value == true);
        let creates_namespaces = asked.or(present.as_ref().map(|it| it.spec.create_namespaces)).unwrap_or(false);

        let mut spec = enrolment.settings.clone();
        let reference =
            json!({"namespace": secret.namespace, "name": secret.name, "key": KubeconfigSecret::DEFAULT_KEY});
        spec.insert("kubeconfigSecret".to_owned(), reference);
        let object = json!({
            "apiVersion": resource.api_version(),
            "kind": resource.kind,
            "metadata": {"name": key.name, "labels": enrolment.labels},
            "spec": spec,
        });
        if is_leaving {
            tracing::warn!("`{key}` is being removed; new credentials will only let that finish");
        }
        if present.is_none() {
            let path = resource.collection_path("")? + "?dryRun=All&fieldValidation=Strict";
            hub.post_json::<Value>(&path, &object).await.context("the hub refuses the MemberCluster")?;
        }
        Ok(Self { key, object, is_new: present.is_none(), creates_namespaces })
    }

    async fn write(&self, hub: &Connection) -> Result<()> {
        let resource = Resource::of::<MemberCluster>();
        let written = match self.is_new {
            true => hub.create(&resource, "", &self.object).await,
            false => hub.merge_patch(&resource, &self.key, &self.object).await,
        };
        written.map(drop).with_context(|| format!("cannot write MemberCluster `{}`", self.key))
    }
}

/// A kubeconfig Secret that [`add`] or [`add_shell`] made.
struct MadeSecret {
    key: ObjectKey,
    uid: String,
    cluster: String,
    identity: String,
}

async fn made_secrets(hub: &Connection) -> Result<Vec<MadeSecret>> {
    let scope = Scope::all(Resource::SECRETS).with_labels(format!("{CLUSTER_LABEL},{IDENTITY_KEY}")).metadata_only();
    let secrets = hub.list(&scope).await.context("cannot list the members' Secrets in the hub")?;
    let read = secrets.iter().filter_map(|secret| {
        let mut labels = secret.parse::<PartialObjectMeta>().ok()?.metadata.labels?;
        let (cluster, identity) = (labels.remove(CLUSTER_LABEL)?, labels.remove(IDENTITY_KEY)?);
        Some(MadeSecret { key: secret.key().clone(), uid: secret.uid().to_owned(), cluster, identity })
    });
    Ok(read.collect())
}

/// A slip of the context must not move a name to another cluster, or delete the account of another member.
fn check_pairing(secrets: &[MadeSecret], name: &str, identity: &str) -> Result<()> {
    for secret in secrets {
        let other = &secret.cluster;
        match (other == name, secret.identity == identity) {
            (false, true) => bail!("the member's kubeconfig leads to the cluster that was added as `{other}`"),
            (true, false) => bail!(
                "`{name}` was added as a different cluster from the one that this kubeconfig leads to; \
                 check the context, or first run `roadstead cluster remove {name}` without it"
            ),
            _ => {}
        }
    }
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    ensure!(name != HUB, "`{HUB}` names the hub itself; give the member another name");
    ensure!(
        is_short_name(name),
        "`{name}` cannot name a cluster; use at most 63 lower-case letters and digits, with `-` or `.` between them"
    );
    Ok(())
}

/// Uses the new kubeconfig as the hub will, and returns the member's version.
async fn try_out(kubeconfig: &str, name: &str) -> Result<String> {
    let options = ClientOptions { cluster: name.to_owned(), ..ClientOptions::default() };
    let connection = Connection::from_kubeconfig(kubeconfig, Trust::Tenant, options).await?;
    poll(RIGHTS_WAIT, async || Ok(identify(&connection).await?)).await.context("the new account does not work")?;
    Ok(version(&connection).await?)
}

async fn ensure_namespace(cluster: &Connection, name: &str) -> Result<(), ApiError> {
    match cluster.create(&Resource::NAMESPACES, "", json!({"metadata": {"name": name}})).await {
        Err(error) if error.is_already_exists() => Ok(()),
        created => created.map(drop),
    }
}

/// Tries until `attempt` succeeds, and after `patience` gives its last error.
async fn poll<T>(patience: Duration, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < patience => tokio::time::sleep(POLL_INTERVAL).await,
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_suit_an_object_and_a_label() {
        let long = "a".repeat(64);
        for name in ["east", "gpu-2", "a.b", &long[1..]] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "hub", "East", "-a", "a-", "a..b", "a_b", "a/b", &long] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
