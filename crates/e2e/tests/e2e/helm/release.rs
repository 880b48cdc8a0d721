//! A sandbox that serves our image, and the chart installed in its hub.

use std::{fmt::Write as _, iter, net::SocketAddr, process::Stdio, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{NAMESPACE, Object, Testbed, binary, eventually, manifest, skip, ssh::succeed};
use roadstead_runtime::Resource;
use roadstead_sandbox::{NodeShape, Nodes, Options, Program};
use serde_json::json;
use tokio::process::Command;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

const JUMP_HOST_PORT: u16 = 30022;

pub struct Release {
    pub testbed: Arc<Testbed>,
}

impl Release {
    /// With every component on, and a member that has joined. There is none where containers cannot run.
    ///
    /// Each of `revisions` is what one revision sets besides.
    pub async fn install(revisions: &[&str]) -> Result<Option<Self>> {
        let folder = tempfile::tempdir()?;
        let image = folder.path().join("image.tar");
        succeed(Command::new(format!("{ROOT}/scripts/image.sh")).arg(binary()?).arg(&image)).await?;
        let (shape, archives) = (NodeShape { cpus: 16, ..NodeShape::default() }, vec![image]);
        let testbed =
            Testbed::start_empty(|options| Options { members: 1, nodes: None, shape, archives, ..options }).await?;
        if testbed.sandbox.nodes() == Nodes::Simulated {
            skip("containers cannot run on this machine");
            return Ok(None);
        }
        let release = Self { testbed };
        release.explain(release.set_up(revisions).await).await?;
        Ok(Some(release))
    }

    async fn set_up(&self, revisions: &[&str]) -> Result<()> {
        let Self { testbed } = self;
        let namespace = manifest::object("v1", "Namespace", NAMESPACE);
        testbed.hub.create(namespace.label("pod-security.kubernetes.io/enforce", "restricted")).await?;
        let node = testbed.hub.get(&manifest::object("v1", "Node", "hub-node-1")).await?;
        let values = json!({
            "offload": {"enabled": true},
            "schedules": {"enabled": true},
            "labs": {"enabled": true, "shell": {"ingress": {"host": "shell.example.org"}}},
            "console": {"ingress": {"host": "console.example.org", "tlsSecret": "console"}},
            "bastion": {
                "enabled": true,
                "advertise": format!("{}:{JUMP_HOST_PORT}", node.text("/status/addresses/0/address")),
                "service": {"type": "NodePort", "nodePort": JUMP_HOST_PORT},
            },
            "flags": {"log-format": "text"},
        });
        let values = testbed.write("values.json", &values.to_string())?;
        for (verb, settings) in iter::once("install").chain(iter::repeat("upgrade")).zip(revisions) {
            helm(testbed, &[verb, "roadstead", CHART, "--values", &values, "--set", settings, "--wait"]).await?;
        }
        testbed.hub.create(manifest::object(manifest::KUEUE, "ResourceFlavor", manifest::ANY_FLAVOR)).await?;
        join(testbed).await
    }

    /// Fails if `roadstead doctor` finds an error.
    pub async fn is_healthy(&self) -> Result<()> {
        let output = self.testbed.hub.try_roadstead(&["doctor"]).await?;
        println!("{}", output.stdout);
        ensure!(output.code == Some(0), "the doctor says:\n{}{}", output.stdout, output.stderr);
        Ok(())
    }

    /// A right that the chart leaves out shows in the log, even where a retry hides it from the user.
    pub async fn was_never_refused_or_restarted(&self) -> Result<()> {
        let pods = self.testbed.hub.list(&Resource::PODS, NAMESPACE, "app.kubernetes.io/name=roadstead").await?;
        ensure!(pods.len() == 8, "four Deployments have {} pods", pods.len());
        for pod in &pods {
            ensure!(pod.count("/status/containerStatuses/0/restartCount") == 0, "{pod} has {}", pod.summary());
            let log = self.log(pod, &[]).await?;
            let bad = log.lines().find(|line| line.contains("is forbidden: User") || line.contains("panicked"));
            ensure!(bad.is_none(), "{pod} logs {bad:?}");
        }
        Ok(())
    }

    /// Adds the state and the log of each pod to a failure.
    pub async fn explain(&self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        let mut report = kubectl(&self.testbed, &["get", "pods", "-A", "-o=wide"]).await.unwrap_or_default();
        for pod in self.testbed.hub.list(&Resource::PODS, NAMESPACE, "").await.unwrap_or_default() {
            for flags in [&["--tail=30", "--previous"][..], &["--tail=30"]] {
                if let Ok(log) = self.log(&pod, flags).await {
                    write!(report, "{pod} {flags:?}:\n{log}")?;
                }
            }
        }
        anyhow::bail!("{error:#}\n{report}")
    }

    async fn log(&self, pod: &Object, flags: &[&str]) -> Result<String> {
        kubectl(&self.testbed, &[&["logs", "-n", NAMESPACE, pod.name()], flags].concat()).await
    }
}

/// Adds the member by the address that it has for pods.
async fn join(testbed: &Testbed) -> Result<()> {
    let member = &testbed.members[0];
    let slice = manifest::object("discovery.k8s.io/v1", "EndpointSlice", "kubernetes").in_namespace("default");
    let slice = member.get(&slice).await?;
    let server =
        format!("--server=https://{}:{}", slice.text("/endpoints/0/addresses/0"), slice.count("/ports/0/port"));
    let mut add = Command::from(testbed.sandbox.command(binary()?)?);
    succeed(add.args(["cluster", "add", &member.name, "--member-context", &member.name, "-n", NAMESPACE, &server]))
        .await?;
    testbed.hub.until(&manifest::member_cluster(&member.name), "is ready", |it| it.is("Ready")).await.map(drop)
}

/// Runs Helm on the release's namespace. It must succeed, and has a deadline of its own.
pub async fn helm(testbed: &Testbed, arguments: &[&str]) -> Result<()> {
    let mut helm = Command::new(Program::Helm.fetch().await?);
    helm.args(arguments).args(["--namespace", NAMESPACE]).env("KUBECONFIG", testbed.sandbox.kubeconfig());
    let home = tempfile::tempdir()?;
    let output = helm.env("HOME", home.path()).stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "`helm {}` failed: {text}", arguments.join(" "));
    println!("{text}");
    Ok(())
}

pub async fn kubectl(testbed: &Testbed, arguments: &[&str]) -> Result<String> {
    succeed(Command::from(testbed.sandbox.kubectl()).args(arguments)).await
}

/// Where this process reaches a ready pod behind one of the chart's Services.
pub async fn reach(testbed: &Testbed, service: &str) -> Result<SocketAddr> {
    let kind = testbed.hub.resource("discovery.k8s.io/v1", "EndpointSlice").await?;
    let address = eventually("the Service has an endpoint", async || {
        let slices = testbed.hub.list(&kind, NAMESPACE, &format!("kubernetes.io/service-name={service}")).await?;
        let slice = slices.first().context("it has no slice")?;
        let ready = slice.items("/endpoints").iter().find(|endpoint| endpoint["conditions"]["ready"] == true);
        let host = ready.and_then(|endpoint| endpoint["addresses"][0].as_str()).context("none is ready")?;
        Ok(format!("{host}:{}", slice.count("/ports/0/port")).parse()?)
    });
    testbed.sandbox.forward_to(address.await?).await
}
