//! What the scenarios share: targets, pods that are sent to them, and stock kubectl.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Cluster, Object, PATIENCE, Scene, Testbed, eventually, manifest};
use roadstead_runtime::Resource;
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use crate::offload::until_elected;

pub const ADMIRALTY: &str = "multicluster.admiralty.io/v1alpha1";

/// A key of Admiralty's group.
pub fn key(name: &str) -> String {
    format!("multicluster.admiralty.io/{name}")
}

/// An object of the scene's namespace that has only a name.
pub fn named(scene: &Scene, api_version: &str, kind: &str, name: &str) -> Object {
    manifest::object(api_version, kind, name).in_namespace(&scene.namespace)
}

/// Lets the scene's pods be offloaded, and waits until they are.
pub async fn enable(scene: &Scene) -> Result<()> {
    let namespace = manifest::object("v1", "Namespace", &scene.namespace);
    scene.hub().patch(&namespace, json!({"metadata": {"labels": {"multicluster-scheduler": "enabled"}}})).await?;
    let probe = manifest::pod("probe").in_namespace(&scene.namespace).annotate(&key("elect"), "");
    until_elected(scene.hub(), &probe).await
}

/// Makes a Source in `member`, and returns that cluster as the Source's account.
pub async fn admit(scene: &Scene, member: &Cluster) -> Result<Cluster> {
    member.create(named(scene, ADMIRALTY, "Source", "c1").spec(json!({"serviceAccountName": "c1"}))).await?;
    member.until(&named(scene, "v1", "ServiceAccount", "c1"), "exists", |_| true).await?;
    let source = as_account(&scene.testbed, member, &scene.namespace, "c1").await?;
    eventually("the Source has its rights", async || {
        source.list(&Resource::PODS, &scene.namespace, "").await?;
        source.get(&manifest::object(ADMIRALTY, "ClusterSummary", "singleton")).await
    })
    .await?;
    Ok(source)
}

/// Makes `member-1` the scene's Target `c2`, by a Source's token.
pub async fn target_first_member(scene: &Scene) -> Result<()> {
    let config = fs::read_to_string(admit(scene, scene.member(1)).await?.kubeconfig)?;
    scene.submit(named(scene, "v1", "Secret", "c2").with(json!({"stringData": {"config": config}}))).await?;
    let target = named(scene, ADMIRALTY, "Target", "c2").spec(json!({"kubeconfigSecret": {"name": "c2"}}));
    scene.hub().until(&scene.submit(target).await?, "is ready", |target| target.is("Ready")).await?;
    enable(scene).await
}

/// `cluster` as one of its ServiceAccounts.
pub async fn as_account(testbed: &Testbed, cluster: &Cluster, namespace: &str, name: &str) -> Result<Cluster> {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
    let request: Value = cluster.connection.post_json(&path, json!({"spec": {}})).await?;
    as_user(testbed, cluster, &format!("{namespace}.{name}"), json!({"token": request["status"]["token"]})).await
}

/// `cluster` with `user` for a kubeconfig's credentials. `label` tells its file from others.
pub async fn as_user(testbed: &Testbed, cluster: &Cluster, label: &str, user: Value) -> Result<Cluster> {
    let kubeconfig = administrator(testbed, cluster)?
        .with(json!({"users": [{"name": label, "user": user}]}))
        .with_at("/contexts/0/context", json!({"user": label}));
    let path = testbed.write(&format!("{}.{label}", cluster.name), &kubeconfig.0.to_string())?;
    Cluster::connect(&cluster.name, Path::new(&path)).await
}

/// The kubeconfig of a cluster's administrator.
pub fn administrator(testbed: &Testbed, cluster: &Cluster) -> Result<Object> {
    let text = fs::read_to_string(testbed.sandbox.cluster_kubeconfig(&cluster.name)?)?;
    Object::from_yaml(&text)?.pop().context("the kubeconfig is empty")
}

/// A small pod that only `member` can run, and that the hub offloads.
pub fn offloaded(name: &str, member: &Cluster) -> Object {
    let node = json!({"kubernetes.io/hostname": format!("{}-node-1", member.name)});
    manifest::pod(name).cpu("10m").annotate(&key("elect"), "").pod_spec(json!({"nodeSelector": node}))
}

/// Submits a pod to the hub, and waits until it runs.
pub async fn start(scene: &Scene, pod: Object) -> Result<Object> {
    scene.in_phase(&scene.submit(pod).await?, "Running").await
}

/// Waits until an original in the hub bears nothing of Admiralty's group, nor of Roadstead's.
pub async fn until_unmarked(scene: &Scene, original: &Object) -> Result<Object> {
    eventually(&format!("{original} is unmarked"), async || {
        let found = scene.hub().get(original).await?;
        let marks = json!(["labels", "annotations", "finalizers"].map(|field| &found["metadata"][field])).to_string();
        ensure!(!["admiralty", "roadstead", "cilium"].iter().any(|word| marks.contains(word)), "it has {marks}");
        Ok(found)
    })
    .await
}

/// Runs a shell script in which `kubectl` is stock kubectl, as the hub's administrator in the scene's namespace.
pub fn shell(scene: &Scene, script: &str) -> Result<Command> {
    let sandbox = &scene.testbed.sandbox;
    let kubeconfig = administrator(&scene.testbed, scene.hub())?;
    let kubeconfig = kubeconfig.with_at("/contexts/0/context", json!({"namespace": scene.namespace}));
    let path = scene.testbed.write(&format!("{}.{}", scene.namespace, fastrand::u64(..)), &kubeconfig.0.to_string())?;
    let (programs, folder) = (sandbox.kubectl_path().parent(), Path::new(&path).parent());
    let (programs, folder) = programs.zip(folder).context("a file has no folder")?;
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(folder).env("KUBECONFIG", &path).env("KUBECACHEDIR", folder.join("cache"));
    command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH")?));
    command.stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

/// What a [`shell`] script prints, on either stream. It must succeed.
pub async fn run(scene: &Scene, script: &str) -> Result<String> {
    let output = timeout(PATIENCE, shell(scene, script)?.output()).await;
    let output = output.with_context(|| format!("`{script}` did not end"))??;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "`{script}` ended with {}: {text}", output.status);
    Ok(text)
}

/// Runs a [`shell`] script, which must print `words`.
pub async fn prints(scene: &Scene, script: &str, words: &str) -> Result<()> {
    let text = run(scene, script).await?;
    ensure!(text.contains(words), "`{script}` printed {text:?}, without {words:?}");
    Ok(())
}
