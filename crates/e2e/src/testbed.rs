//! A sandbox with Roadstead installed as its manual says.
//!
//! Tests see and change the clusters as administrators, by a way that a cut leaves open. The controller gets only the
//! rights that `roadstead rbac` and `roadstead cluster add` give it, so a missing right fails a test.

use std::{
    fs, iter,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use roadstead_sandbox::{HUB, NodeShape, Nodes, Options, Sandbox};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    Cluster, Controller, Object, binary,
    manifest::{self, ANY_FLAVOR, KUEUE},
};

/// The namespace of the controller's account, Lease and keys.
pub const NAMESPACE: &str = "roadstead-system";

/// A control plane keeps a core busy while it starts, and a fleet takes a gigabyte.
static SANDBOXES: Semaphore = Semaphore::const_new(3);

/// A sandbox with the CRDs and the controller's account in its hub, whose garbage collector knows those kinds.
pub struct Testbed {
    /// The sandbox, for cuts and for stock kubectl.
    pub sandbox: Sandbox,
    /// The hub, as its administrator.
    pub hub: Cluster,
    /// The members, as their administrators, whether or not they have joined.
    pub members: Vec<Cluster>,
    /// The hub, as the controller's account.
    pub account: Cluster,
    folder: TempDir,
    logs: AtomicUsize,
    pub(crate) scenes: AtomicUsize,
    _turn: SemaphorePermit<'static>,
}

impl Testbed {
    /// Starts a hub and so many members, with no nodes. Nodes that a test adds are simulated.
    pub async fn start(members: u8) -> Result<Arc<Self>> {
        Self::start_with(|options| Options { members, ..options }).await
    }

    /// Like [`start`](Self::start) for a lone hub, but `adjust` has the last word on the sandbox.
    pub async fn start_with(adjust: impl FnOnce(Options) -> Options) -> Result<Arc<Self>> {
        let mut testbed = Self::launch(adjust).await?;
        let hub = &testbed.hub;
        hub.install(&Object::from_yaml(&hub.roadstead(&["crds"]).await?)?).await?;
        hub.apply(Object::from_yaml(&hub.roadstead(&["rbac", "-n", NAMESPACE]).await?)?).await?;
        hub.create(manifest::object(KUEUE, "ResourceFlavor", ANY_FLAVOR)).await?;
        testbed.sandbox.restart_controller_manager(HUB).await?;
        testbed.account = testbed.as_account(NAMESPACE, "roadstead").await?;
        Ok(Arc::new(testbed))
    }

    /// Like [`start_with`](Self::start_with), but nothing is installed, and [`account`](Self::account) is the
    /// administrator.
    pub async fn start_empty(adjust: impl FnOnce(Options) -> Options) -> Result<Arc<Self>> {
        Self::launch(adjust).await.map(Arc::new)
    }

    async fn launch(adjust: impl FnOnce(Options) -> Options) -> Result<Self> {
        roadstead_runtime::install_crypto();
        let turn = SANDBOXES.acquire().await?;
        let folder = tempfile::Builder::new().prefix("roadstead-e2e-").tempdir()?;
        let sandbox = Sandbox::up(adjust(Options {
            members: 0,
            nodes: Some(Nodes::Simulated),
            shape: NodeShape { count: 0, ..NodeShape::default() },
            ..Options::new(binary()?, folder.path().join("sandbox"))
        }))
        .await?;

        let connect = async |name: &str| Cluster::connect(name, &sandbox.direct_kubeconfig(name)?).await;
        let (hub, members) = (connect(HUB).await?, try_join_all(sandbox.members().map(connect)).await?);
        let (logs, scenes) = Default::default();
        Ok(Self { sandbox, account: hub.clone(), hub, members, folder, logs, scenes, _turn: turn })
    }

    /// The hub, then the members.
    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        iter::once(&self.hub).chain(&self.members)
    }

    /// Starts `roadstead run` with these flags, without waiting for it.
    pub fn spawn(self: &Arc<Self>, flags: &[&str]) -> Result<Controller> {
        Controller::spawn(self, &[&["run", "--namespace", NAMESPACE], flags].concat())
    }

    /// Starts `roadstead run` with these flags, and waits until it is ready.
    pub async fn run(self: &Arc<Self>, flags: &[&str]) -> Result<Controller> {
        self.spawn(flags)?.ready().await
    }

    /// Adds a member with `roadstead cluster add`, and returns its MemberCluster once that is ready.
    pub async fn join(&self, member: &Cluster) -> Result<Object> {
        let (name, kubeconfig) = (&member.name, self.sandbox.kubeconfig().to_string_lossy());
        let add = ["cluster", "add", name, "--member-context", name, "--kubeconfig", &kubeconfig, "-n", NAMESPACE];
        self.hub.roadstead(&add).await?;
        self.hub.until(&manifest::member_cluster(name), "is ready", |member| member.is("Ready")).await
    }

    /// Adds every member.
    pub async fn join_all(&self) -> Result<()> {
        try_join_all(self.members.iter().map(|member| self.join(member))).await.map(drop)
    }

    /// The hub as one of its ServiceAccounts, whose namespace is the context's.
    pub async fn as_account(&self, namespace: &str, name: &str) -> Result<Cluster> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request: Value =
            self.hub.connection.post_json(&path, json!({"spec": {"expirationSeconds": 86_400}})).await?;

        let administrator = fs::read_to_string(self.sandbox.cluster_kubeconfig(HUB)?)?;
        let kubeconfig = Object::from_yaml(&administrator)?.pop().context("the hub's kubeconfig is empty")?;
        let kubeconfig = kubeconfig
            .with(json!({"users": [{"name": HUB, "user": {"token": request["status"]["token"]}}]}))
            .with_at("/contexts/0/context", json!({"user": HUB, "namespace": namespace}));
        let path = self.folder.path().join(format!("{namespace}.{name}.kubeconfig"));
        fs::write(&path, kubeconfig.0.to_string())?;
        Cluster::connect(HUB, &path).await
    }

    /// Writes a file that lasts as long as the testbed, and returns its path.
    pub fn write(&self, name: &str, content: &str) -> Result<String> {
        let path = self.folder.path().join(name);
        fs::write(&path, content)?;
        Ok(path.to_string_lossy().into_owned())
    }

    /// The logs of all controllers so far, in the order in which they were started.
    pub fn log(&self) -> String {
        let read = |number| fs::read_to_string(self.log_path(number)).unwrap_or_default();
        (0..self.logs.load(Ordering::Relaxed)).map(read).collect()
    }

    pub(crate) fn new_log(&self) -> PathBuf {
        self.log_path(self.logs.fetch_add(1, Ordering::Relaxed))
    }

    fn log_path(&self, number: usize) -> PathBuf {
        self.folder.path().join(format!("controller-{number}.log"))
    }
}
