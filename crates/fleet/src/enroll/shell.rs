//! The way into a member for labs' shell server, which faces learners and so must not hold the hub's own account.

use anyhow::{Context as _, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::Secret;
use roadstead_api::MemberCluster;
use roadstead_api::names::CLUSTER_LABEL;
use roadstead_api::roadstead::KubeconfigSecret;
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Resource, Trust};
use serde_json::json;

use super::account::{self, Account};
use super::{RIGHTS_WAIT, check_name, ensure_namespace, made_secrets, poll};
use crate::{IDENTITY_KEY, identify};

/// What [`add_shell`] made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShellAccess {
    /// The ServiceAccount in the member.
    pub account: ObjectKey,
    /// The Secret in the hub that has its kubeconfig.
    pub secret: ObjectKey,
}

/// Makes `namespace` in the member `name`, and an account that can only exec and port-forward there. Its kubeconfig is
/// tried, and stored in the hub's namespace of the same name. [`remove`](super::remove) deletes both.
pub async fn add_shell(hub: &Connection, member: &Connection, name: &str, namespace: &str) -> Result<ShellAccess> {
    check_name(name)?;
    let hub_id = identify(hub).await.context("cannot reach the hub")?;
    let member_id = identify(member).await.context("cannot reach the member")?;
    let registered = hub.get_opt(&Resource::of::<MemberCluster>(), &ObjectKey::cluster(name)).await?;
    let registered: MemberCluster = registered
        .with_context(|| format!("there is no member `{name}`; first run `roadstead cluster add`"))?
        .parse()?;
    let made = made_secrets(hub).await?;
    let recorded = registered.metadata.annotations.as_ref().and_then(|annotations| annotations.get(IDENTITY_KEY));
    let mut identities = made.iter().filter(|it| it.cluster == name).map(|it| &it.identity).chain(recorded);
    ensure!(
        member_id != hub_id && identities.all(|identity| *identity == member_id),
        "the member's kubeconfig leads to another cluster than `{name}`; check the context"
    );
    let secret = ObjectKey::new(namespace, format!("roadstead-shell-{name}"));
    let is_foreign = hub.get_opt(&Resource::SECRETS, &secret).await.context("cannot read the hub's Secrets")?.is_some()
        && made.iter().all(|made| made.key != secret);
    ensure!(!is_foreign, "Secret `{secret}` exists and was not made by `roadstead lab enroll`; delete or rename it");

    let (account, user) = Account { member, hub_id: &hub_id }.make_for_shell(namespace).await?;
    // Tried by the administrator's route, since the hub's may be closed to this machine.
    try_out(&account::kubeconfig(name, namespace, member.config(), None, &user)?, namespace).await?;
    let server = hubs_route(hub, &registered).await?.filter(|server| *server != account::server_of(member.config()));
    let kubeconfig = account::kubeconfig(name, namespace, member.config(), server.as_deref(), &user)?;

    ensure_namespace(hub, namespace).await.context("cannot create the Secret's namespace in the hub")?;
    let stored = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret.name, "labels": {CLUSTER_LABEL: name, IDENTITY_KEY: member_id}},
        "data": {KubeconfigSecret::DEFAULT_KEY: BASE64.encode(kubeconfig)},
    });
    let applied = hub.apply(&Resource::SECRETS, &secret, stored).await;
    applied.with_context(|| format!("cannot write Secret `{secret}` in the hub"))?;
    Ok(ShellAccess { account, secret })
}

/// The address at which the hub reaches a member, if its kubeconfig is one that stands alone.
async fn hubs_route(hub: &Connection, member: &MemberCluster) -> Result<Option<String>> {
    let Some(source) = &member.spec.kubeconfig_secret else { return Ok(None) };
    let key = ObjectKey::new(&source.namespace, &source.name);
    let secret = hub.get(&Resource::SECRETS, &key).await.with_context(|| format!("cannot read Secret `{key}`"))?;
    let kubeconfig = secret.parse::<Secret>()?.data.unwrap_or_default().remove(&source.key).unwrap_or_default();
    let kubeconfig = String::from_utf8_lossy(&kubeconfig.0);
    let connection = Connection::from_kubeconfig(&kubeconfig, Trust::Tenant, ClientOptions::default()).await;
    Ok(connection.ok().map(|connection| account::server_of(connection.config())))
}

async fn try_out(kubeconfig: &str, namespace: &str) -> Result<()> {
    let shell = Connection::from_kubeconfig(kubeconfig, Trust::Tenant, ClientOptions::default()).await?;
    let exec = json!({"namespace": namespace, "verb": "create", "resource": "pods", "subresource": "exec"});
    let review = json!({"spec": {"resourceAttributes": exec}});
    let allowed = poll(RIGHTS_WAIT, async || {
        let answer: SelfSubjectAccessReview =
            shell.post_json("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
        ensure!(answer.status.is_some_and(|status| status.allowed), "it may not exec");
        Ok(())
    });
    allowed.await.context("the new account does not work")
}
