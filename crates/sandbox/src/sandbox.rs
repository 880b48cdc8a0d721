//! The handle on a running sandbox, for tests, the demo and the command line.

use std::{
    ffi::OsStr,
    net::SocketAddr,
    path::{self, Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Error, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config, api::ListParams};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncReadExt, BufReader},
    net::UnixStream,
};

use crate::{
    ClusterStatus, ControlPlane, HUB, Lifetime, Link, Nodes, Options, Program, Status,
    containers::{isolation, preflight},
    control::{self, Description, Operation, Reply, Request},
    folder::Folder,
    kubeconfig,
    launch::Supervisor,
    lifeline, loopback,
    pki::Authority,
    programs,
};

/// How long a supervisor gets to stop in order, and then again to die.
const STOP_DEADLINE: Duration = Duration::from_secs(20);

/// A hub and its members.
pub struct Sandbox {
    folder: Folder,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    description: Description,
    clusters: Vec<Cluster>,
    supervisor_pid: Pid,
    owned: Option<Supervisor>,
}

struct Cluster {
    name: String,
    server: SocketAddr,
    direct: SocketAddr,
    authority: Authority,
    config: Config,
    direct_config: Config,
}

impl Sandbox {
    /// Starts a sandbox and waits until every cluster can run pods. Giving up on the wait takes it down again.
    pub async fn up(mut options: Options) -> Result<Self> {
        options.check()?;
        let folder = Folder::new(&options.dir)?;
        let nodes = choose_nodes(options.nodes)?;
        options.nodes = Some(nodes);
        options.dir = folder.path().to_owned();
        options.archives = options.archives.iter().map(path::absolute).collect::<Result<_, _>>()?;
        programs::fetch_all(match nodes {
            Nodes::Containers => &Program::FOR_CONTAINERS,
            Nodes::Simulated => &[Program::Etcd, Program::ApiServer, Program::Kubectl],
        })
        .await?;

        let log = folder.claim().await?;
        let supervisor = Supervisor::start(&options, &folder, log).await?;
        let mut sandbox = Self::open(folder.path()).await?;
        match options.lifetime {
            Lifetime::WithOwner => sandbox.owned = Some(supervisor),
            Lifetime::Detached => supervisor.detach()?,
        }
        Ok(sandbox)
    }

    /// A handle on the sandbox that is running in `dir`. Dropping it leaves the sandbox up.
    pub async fn open(dir: &Path) -> Result<Self> {
        let folder = Folder::new(dir)?;
        let supervisor_pid = peer(&folder.connect().await?)?;
        let description: Description = ask(&folder, &Request::Describe).await?;
        let mut clusters = Vec::new();
        for status in &description.status.clusters {
            clusters.push(Cluster::load(&folder, status).await?);
        }
        let (kubeconfig, kubectl) = (folder.kubeconfig(), Program::Kubectl.path()?);
        Ok(Self { folder, kubeconfig, kubectl, description, clusters, supervisor_pid, owned: None })
    }

    /// Stops the sandbox, waits until all of its processes are gone, and removes its folder.
    pub async fn down(self) -> Result<()> {
        Self::down_in(self.folder.path()).await.map(drop)
    }

    /// Takes down whatever is in `dir`: a sandbox that is running, starting or dead. Returns whether one was running.
    pub async fn down_in(dir: &Path) -> Result<bool> {
        let folder = Folder::new(dir)?;
        if !folder.log().exists() {
            return Ok(false);
        }
        let supervisor = folder.connect().await.ok().map(|stream| peer(&stream)).transpose()?;
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if let Some(pid) = supervisor {
                // It may have just ended by itself, which the lock tells.
                let _ = kill(pid, signal);
            }
            if let Some(_lock) = folder.lock(STOP_DEADLINE).await? {
                folder.remove()?;
                return Ok(supervisor.is_some());
            }
        }
        bail!("the sandbox does not stop; end the processes that have `{}` open", folder.log().display())
    }

    /// Waits until the sandbox is taken down from elsewhere, or dies.
    pub async fn ended(&self) {
        // The supervisor waits for a request that never comes, so only its end ends the read.
        if let Ok(mut stream) = self.folder.connect().await {
            let _ = stream.read_u8().await;
        }
    }

    /// The sandbox's folder.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// What runs the pods.
    pub fn nodes(&self) -> Nodes {
        self.description.status.nodes
    }

    /// The names of the clusters other than the hub.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.clusters.iter().skip(1).map(|cluster| cluster.name.as_str())
    }

    /// The supervisor's process id.
    pub fn supervisor_pid(&self) -> i32 {
        self.supervisor_pid.as_raw()
    }

    /// The present state of each cluster.
    pub async fn status(&self) -> Result<Status> {
        Ok(ask::<Description>(&self.folder, &Request::Describe).await?.status)
    }

    /// How many of a cluster's nodes are ready, and how many it has. This works during a cut.
    pub async fn ready_nodes(&self, cluster: &str) -> Result<(usize, usize)> {
        let nodes = Api::<Node>::all(self.direct_client(cluster)?).list(&ListParams::default()).await?.items;
        let conditions = nodes.iter().filter_map(|node| node.status.as_ref()?.conditions.as_ref()).flatten();
        let ready = conditions.filter(|condition| condition.type_ == "Ready" && condition.status == "True");
        Ok((ready.count(), nodes.len()))
    }

    /// An administrator's kubeconfig, with a context for each cluster. The hub's is current.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a kubeconfig for `user` in up to two `groups`, who has only the rights that RBAC grants.
    /// It reaches the hub alone, as a user's would.
    pub fn kubeconfig_for(&self, user: &str, groups: &[&str]) -> Result<PathBuf> {
        let hub = self.cluster(HUB)?;
        self.write_kubeconfig(&kubeconfig::render(&[hub.context(hub.server)], user, groups)?)
    }

    /// Writes an administrator's kubeconfig for one cluster.
    pub fn cluster_kubeconfig(&self, cluster: &str) -> Result<PathBuf> {
        let cluster = self.cluster(cluster)?;
        self.write_kubeconfig(&kubeconfig::for_administrator(&[cluster.context(cluster.server)])?)
    }

    /// Like [`cluster_kubeconfig`](Self::cluster_kubeconfig), but one that still works from the host during a cut.
    pub fn direct_kubeconfig(&self, cluster: &str) -> Result<PathBuf> {
        let cluster = self.cluster(cluster)?;
        self.write_kubeconfig(&kubeconfig::for_administrator(&[cluster.context(cluster.direct)])?)
    }

    /// A new administrator's client for a cluster, tied to the calling Tokio runtime.
    pub fn client(&self, cluster: &str) -> Result<Client> {
        kubeconfig::connect(&self.cluster(cluster)?.config)
    }

    /// Like [`client`](Self::client), but one that still works while the cluster is cut off.
    pub fn direct_client(&self, cluster: &str) -> Result<Client> {
        kubeconfig::connect(&self.cluster(cluster)?.direct_config)
    }

    /// The path of stock kubectl.
    pub fn kubectl_path(&self) -> &Path {
        &self.kubectl
    }

    /// A command for stock kubectl, as the administrator.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.folder.users().join("kubectl-cache"));
        command
    }

    /// A command that runs `program` beside the hub's API server, with `KUBECONFIG` set.
    ///
    /// The two share a loopback, so the server can call the program's webhooks at `127.0.0.1`. Every cluster has the
    /// same URL there as on the host. The child is the program itself, and is killed when the sandbox ends.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = match self.description.hub_network {
            Some(network) => isolation::join(program.as_ref(), self.supervisor_pid, network),
            None => Command::new(program),
        };
        command.env("KUBECONFIG", &self.kubeconfig);
        lifeline::tie(&mut command, &self.folder.lifeline())?;
        Ok(command)
    }

    /// The address at which the host reaches a loopback `port` of a program started by [`command`](Self::command).
    pub async fn forward(&self, port: u16) -> Result<SocketAddr> {
        self.forward_to(loopback(port)).await
    }

    /// The address at which the host reaches whatever the hub's API server reaches at `address`: a pod, a Service or
    /// a node's port. With simulated nodes that is `address` itself.
    pub async fn forward_to(&self, address: SocketAddr) -> Result<SocketAddr> {
        ask(&self.folder, &Request::Forward { address }).await
    }

    /// Kills a cluster's API server, starts it again, and waits until it is ready.
    pub async fn restart_api_server(&self, cluster: &str) -> Result<()> {
        self.operate(cluster, Operation::RestartApiServer).await
    }

    /// Does the same to its controller manager. Its garbage collector then knows the kinds that have been defined,
    /// which it would otherwise look for only every 30 seconds.
    pub async fn restart_controller_manager(&self, cluster: &str) -> Result<()> {
        self.operate(cluster, Operation::RestartControllerManager).await
    }

    /// Compacts a cluster's etcd to its present revision.
    pub async fn compact(&self, cluster: &str) -> Result<()> {
        self.operate(cluster, Operation::Compact).await
    }

    /// Saves a snapshot of a cluster's etcd to `file`.
    pub async fn snapshot(&self, cluster: &str, file: &Path) -> Result<()> {
        self.operate(cluster, Operation::Snapshot(path::absolute(file)?)).await
    }

    /// Takes a cluster back to its [`snapshot`](Self::snapshot), and waits until it is ready. Resource versions go
    /// back too. A file that is no snapshot is refused before anything stops.
    ///
    /// The control plane, kubelets, kube-proxy and DNS restart, so that none keeps a cache of the future. Containers
    /// keep running if the snapshot has their pods, and simulated pods begin their scripts again.
    pub async fn restore(&self, cluster: &str, file: &Path) -> Result<()> {
        self.operate(cluster, Operation::Restore(path::absolute(file)?)).await
    }

    /// Severs a member from the host and the other clusters. It keeps running its pods.
    pub async fn cut(&self, member: &str) -> Result<()> {
        self.set_link(member, Link::Cut).await
    }

    /// Undoes [`cut`](Self::cut).
    pub async fn heal(&self, member: &str) -> Result<()> {
        self.set_link(member, Link::Connected).await
    }

    async fn set_link(&self, member: &str, link: Link) -> Result<()> {
        ask(&self.folder, &Request::SetLink { member: member.to_owned(), link }).await
    }

    async fn operate(&self, cluster: &str, operation: Operation) -> Result<()> {
        if matches!(operation, Operation::Compact | Operation::Snapshot(_) | Operation::Restore(_)) {
            Program::Etcdctl.fetch().await?;
        }
        ask(&self.folder, &Request::Operate { cluster: cluster.to_owned(), operation }).await
    }

    fn write_kubeconfig(&self, text: &str) -> Result<PathBuf> {
        kubeconfig::write_for_user(&self.folder.users(), text)
    }

    fn cluster(&self, name: &str) -> Result<&Cluster> {
        let found = self.clusters.iter().find(|cluster| cluster.name == name);
        found.with_context(|| format!("the sandbox has no cluster `{name}`"))
    }
}

impl Cluster {
    async fn load(folder: &Folder, status: &ClusterStatus) -> Result<Self> {
        let ClusterStatus { name, server, direct, .. } = status;
        let authority = ControlPlane::load_authority(&folder.cluster(name))?;
        let context = kubeconfig::Context { name, server: *server, authority: &authority };
        let config = kubeconfig::load(&kubeconfig::for_administrator(&[context])?).await?;
        let mut direct_config = config.clone();
        direct_config.cluster_url = kubeconfig::url(*direct).parse()?;
        Ok(Self { name: name.clone(), server: *server, direct: *direct, authority, config, direct_config })
    }

    fn context(&self, server: SocketAddr) -> kubeconfig::Context<'_> {
        kubeconfig::Context { name: &self.name, server, authority: &self.authority }
    }
}

fn choose_nodes(wanted: Option<Nodes>) -> Result<Nodes> {
    if wanted == Some(Nodes::Simulated) {
        return Ok(Nodes::Simulated);
    }
    match preflight::check() {
        Ok(()) => Ok(Nodes::Containers),
        Err(obstacle) if wanted.is_some() => Err(obstacle.context("containers cannot run here")),
        Err(obstacle) => {
            eprintln!("warning: using simulated nodes, whose pods run nothing, because containers cannot run here");
            eprintln!("  {obstacle:#}");
            Ok(Nodes::Simulated)
        }
    }
}

async fn ask<T: DeserializeOwned>(folder: &Folder, request: &Request) -> Result<T> {
    let mut stream = BufReader::new(folder.connect().await?);
    control::send(&mut stream, request).await?;
    let reply: Option<Reply<T>> = control::receive(&mut stream).await?;
    reply.context("the sandbox stopped before it answered")?.map_err(Error::msg)
}

/// The supervisor's process id as we know it, which it cannot tell us from inside a process namespace of its own.
fn peer(stream: &UnixStream) -> Result<Pid> {
    let pid = stream.peer_cred()?.pid().filter(|pid| *pid > 0);
    pid.map(Pid::from_raw).context("the sandbox runs in a process namespace that is out of reach from here")
}
