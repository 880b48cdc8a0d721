//! SSH access that expires, used through OpenSSH's own client.
//!
//! Most scenarios have a Shoot whose nodes are listeners of their own on loopback. [`node`] has a real sshd.

mod admission;
mod gardener;
mod jump_host;
mod lifecycle;
mod node;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::ssh::{Client, Key, READY};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scene, Testbed, eventually, manifest};
use roadstead_runtime::{ApiError, Resource};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const OURS: &str = "roadstead.dev/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io";
const OPERATION: &str = "gardener.cloud/operation";
const SHOOT: &str = "dev";
const FLAGS: [&str; 4] = ["--components", "bastion", "--ssh-allow-targets", "127.0.0.0/16"];

/// The kubeconfig of the jump host's own account.
static JUMP_HOST_ACCOUNT: OnceLock<String> = OnceLock::new();

#[tokio::test]
async fn bastions_give_access_and_end_it() -> Result<()> {
    let testbed = Testbed::start(1).await?;
    confine(&testbed).await?;
    let account = testbed.as_account(NAMESPACE, "roadstead-jump-host").await?;
    JUMP_HOST_ACCOUNT.get_or_init(|| account.kubeconfig.to_string_lossy().into_owned());
    let controller = testbed.run(&FLAGS).await?;
    // Only the queue or offloading writes a member's status, so there is none to wait for.
    let (member, kubeconfig) = (&testbed.members[0].name, testbed.sandbox.kubeconfig().to_string_lossy());
    let add = ["cluster", "add", member, "--member-context", member, "--kubeconfig", &kubeconfig, "-n", NAMESPACE];
    testbed.hub.roadstead(&add).await?;
    until_admission_is(&testbed.hub, true).await?;
    testbed
        .play([lifecycle::scenarios(), admission::scenarios(), jump_host::scenarios()].into_iter().flatten().collect())
        .await?;
    controller.stop().await?;
    testbed.play_in_turn(gardener::scenarios()).await
}

/// Leaves the controller's account only the rights of this component.
async fn confine(testbed: &Testbed) -> Result<()> {
    let rights = testbed.hub.roadstead(&["rbac", "-n", NAMESPACE, "--components", "bastion"]).await?;
    testbed.hub.apply(Object::from_yaml(&rights)?).await
}

/// The API server takes a moment to notice that a webhook has come or gone.
async fn until_admission_is(hub: &Cluster, is_called: bool) -> Result<()> {
    let probe = Key::generate("ed25519").await?.bastion("probe", "nowhere").in_namespace("default");
    let is_invalid = |error: &anyhow::Error| error.downcast_ref().is_some_and(ApiError::is_invalid);
    eventually("admission has settled", async || {
        let answer = hub.dry_run(&probe).await;
        ensure!(if is_called { answer.as_ref().is_err_and(is_invalid) } else { answer.is_ok() }, "{answer:?}");
        Ok(())
    })
    .await
}

/// A listener that echoes, and counts its callers.
struct Echo {
    address: SocketAddr,
    callers: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Echo {
    async fn at(host: &str, port: u16) -> Result<Self> {
        let (listener, callers) = (TcpListener::bind((host, port)).await?, Arc::new(AtomicUsize::new(0)));
        let (address, counted) = (listener.local_addr()?, callers.clone());
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                counted.fetch_add(1, Ordering::Relaxed);
                let (mut input, mut output) = stream.into_split();
                tokio::spawn(async move { tokio::io::copy(&mut input, &mut output).await });
            }
        });
        Ok(Self { address, callers, task })
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn shoot(name: &str) -> Object {
    manifest::object("core.gardener.cloud/v1beta1", "Shoot", name).spec(json!({
        "seedName": "north",
        "provider": {"type": "local", "workers": [{"name": "pool"}]},
        "networking": {"nodes": "127.0.1.0/24"},
    }))
}

fn policy(spec: Value) -> Object {
    manifest::object(OURS, "BastionPolicy", "ceiling").spec(spec)
}

fn from(cidr: &str) -> Value {
    json!({"ingress": [{"ipBlock": {"cidr": cidr}}]})
}

fn heartbeat() -> Value {
    json!({"metadata": {"annotations": {OPERATION: "keepalive"}}})
}

/// A Shoot with one node, a policy that allows that node's port, and a key.
struct Site<'a> {
    scene: &'a Scene,
    shoot: Object,
    policy: Object,
    node: Echo,
    key: Key,
}

impl<'a> Site<'a> {
    async fn new(scene: &'a Scene) -> Result<Self> {
        let node = Echo::at("127.0.1.1", 0).await?;
        let policy = scene.submit(policy(json!({"ports": [node.address.port()]}))).await?;
        Ok(Self { scene, shoot: scene.submit(shoot(SHOOT)).await?, policy, node, key: Key::generate("ed25519").await? })
    }

    /// A listener on the node's port, which the policy allows, at an address that no other scenario uses.
    async fn beside_node(&self, host: &str) -> Result<Echo> {
        Echo::at(host, self.node.address.port()).await
    }

    /// Creates a Bastion, and returns it once it reaches the node.
    async fn open(&self, manifest: Object) -> Result<Object> {
        self.ready(&self.scene.submit(manifest).await?).await
    }

    /// The same for the site's own key, with a client.
    async fn enter(&self) -> Result<(Object, Client)> {
        let bastion = self.open(self.key.bastion("mine", SHOOT)).await?;
        let client = self.key.client(&self.scene.testbed, &bastion)?;
        Ok((bastion, client))
    }

    async fn ready(&self, bastion: &Object) -> Result<Object> {
        let port = json!(self.node.address.port());
        let is_ready = |it: &Object| it.is(READY) && it.items("/status/grant/ports").contains(&port) && is_current(it);
        self.scene.hub().until(bastion, "is ready", is_ready).await
    }

    async fn lower(&self, spec: Value) -> Result<()> {
        self.scene.hub().patch(&self.policy, json!({"spec": spec})).await.map(drop)
    }
}

fn is_current(bastion: &Object) -> bool {
    bastion.count("/status/observedGeneration") == bastion.count("/metadata/generation")
}

fn has(text: &str, words: &str) -> Result<()> {
    ensure!(text.contains(words), "expected {words:?} in: {text}");
    Ok(())
}

/// Waits for a line of the log that has all of `words`.
async fn logged(testbed: &Testbed, words: &[&str]) -> Result<String> {
    eventually(&format!("the log has {words:?}"), async || {
        let log = testbed.log();
        log.lines().find(|line| words.iter().all(|word| line.contains(word))).map(str::to_owned).context("it has not")
    })
    .await
}

/// Waits for an Event of this reason about an object, and returns its message.
async fn event(scene: &Scene, about: &Object, reason: &str) -> Result<String> {
    eventually(&format!("{about} has the Event {reason}"), async || {
        let events = scene.hub().list(&Resource::EVENTS, &scene.namespace, "").await?;
        let found =
            events.iter().find(|it| it.text("/involvedObject/uid") == about.uid() && it.text("/reason") == reason);
        Ok(found.context("it has not")?.text("/message").to_owned())
    })
    .await
}

/// The hub as a user who has what Roadstead adds to the built-in roles of these `levels`, in the scene's namespace.
async fn user(scene: &Scene, name: &str, levels: &[&str]) -> Result<Cluster> {
    for level in levels {
        let role = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": format!("roadstead-{level}")});
        let binding = manifest::object(&format!("{RBAC}/v1"), "RoleBinding", &format!("{name}-{level}"));
        scene.submit(binding.with(json!({"roleRef": role, "subjects": [{"kind": "User", "name": name}]}))).await?;
    }
    let user = Cluster::connect("hub", &scene.testbed.sandbox.kubeconfig_for(name, &[])?).await?;
    for (verb, _) in [("list", "view"), ("create", "edit")].iter().filter(|(_, level)| levels.contains(level)) {
        let action = json!({"verb": verb, "group": "operations.gardener.cloud", "resource": "bastions", "namespace": scene.namespace});
        until_allowed(scene, &json!({"user": name, "resourceAttributes": action})).await?;
    }
    Ok(user)
}

/// Lets a user reach the nodes of one member.
async fn let_reach(scene: &Scene, user: &str, member: &str) -> Result<Object> {
    let (name, api_version) = (scene.name(member), format!("{RBAC}/v1"));
    let rule = json!({"apiGroups": ["roadstead.dev"], "resources": ["memberclusters/ssh"], "resourceNames": [member], "verbs": ["create"]});
    scene.hub().create(manifest::object(&api_version, "ClusterRole", &name).with(json!({"rules": [rule]}))).await?;
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": user}]});
    let binding = scene.hub().create(manifest::object(&api_version, "ClusterRoleBinding", &name).with(binding)).await?;
    let action = json!({"verb": "create", "group": "roadstead.dev", "resource": "memberclusters", "subresource": "ssh", "name": member});
    until_allowed(scene, &json!({"user": user, "resourceAttributes": action})).await?;
    Ok(binding)
}

async fn until_allowed(scene: &Scene, spec: &Value) -> Result<()> {
    eventually("a role takes effect", async || {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let review: Value = scene.hub().connection.post_json(path, json!({"spec": spec})).await?;
        ensure!(review["status"]["allowed"] == true, "{review}");
        Ok(())
    })
    .await
}

/// Waits until a patch is refused, and returns the API server's words.
async fn patch_refusal(cluster: &Cluster, object: &Object, patch: Value) -> Result<String> {
    eventually(&format!("{patch} is refused"), async || {
        Ok(format!("{:#}", cluster.patch(object, patch.clone()).await.err().context("it is accepted")?))
    })
    .await
}
