//! The process that runs a sandbox: it starts the clusters, relays to them and answers on the control socket.
//!
//! It always stays on the host's network, where it listens for kubectl. With containers it is root in user, mount and
//! process namespaces of its own, and makes a network namespace for each machine of the fleet.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::{
    io::BufReader,
    net::{TcpListener, UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    sync::{Mutex, oneshot, watch},
};

use crate::{
    ClusterStatus, Components, ControlPlane, ControlPlaneOptions, HUB, Link, Nodes, Options, SimulatedNodes, Status,
    containers::{ContainerNodes, Machine, Network, Subnet, mounts},
    control::{self, Description, Operation, Reply, Request},
    control_plane::Site,
    etcd, files,
    folder::Folder,
    kubeconfig,
    launch::DETACH,
    lifeline, loopback,
    relay::{self, Target},
};

/// Runs a sandbox until it is told to stop. This is the whole of `roadstead sandbox supervise`, which only
/// [`Sandbox::up`](crate::Sandbox::up) starts.
pub async fn supervise() -> Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let options: Options = serde_json::from_str(&line).context("start a sandbox with `roadstead sandbox up`")?;
    let folder = Folder::new(&options.dir)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Ok(()) = owner_gone() => {}
        // The folder is left as it is, since its logs tell what went wrong.
        Err(error) = run(&options, &folder) => {
            report(&Err(format!("{error:#}")));
            return Err(error);
        }
    }
    folder.clear()
}

/// Resolves when standard input closes, or to an error if the owner has let go first.
fn owner_gone() -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    // Tokio's own standard input would keep the runtime from shutting down.
    thread::spawn(move || {
        if !io::stdin().lines().map_while(Result::ok).any(|line| line == DETACH) {
            let _ = sender.send(());
        }
    });
    receiver
}

fn report(outcome: &Reply<()>) {
    // An owner that no longer listens has closed our input too, which stops us.
    let _ = writeln!(io::stdout(), "{}", json!(outcome));
}

async fn run(options: &Options, folder: &Folder) -> Result<()> {
    // A relayed connection takes two descriptors, and every watch is a connection.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let listener = folder.listen()?;
    let _lifeline = lifeline::hold(&folder.lifeline())?;
    let fleet = Fleet::start(options, folder).await?;
    report(&Ok(()));
    serve(&listener, &fleet).await
}

async fn serve(listener: &UnixListener, fleet: &Fleet) -> Result<()> {
    let mut conversations = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => conversations.push(converse(accepted?.0, fleet)),
            Some(outcome) = conversations.next() => {
                if let Err(error) = outcome {
                    eprintln!("a control request failed: {error:#}");
                }
            }
        }
    }
}

async fn converse(stream: UnixStream, fleet: &Fleet) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let Some(request) = control::receive(&mut stream).await? else { return Ok(()) };
    let reply: Reply<Value> = fleet.answer(request).await.map_err(|error| format!("{error:#}"));
    control::send(&mut stream, &reply).await
}

struct Fleet {
    options: Options,
    /// The hub is first.
    clusters: Vec<Cluster>,
    /// The host address for each forwarded address of the hub.
    forwards: Mutex<HashMap<SocketAddr, SocketAddr>>,
}

struct Cluster {
    name: String,
    /// Held for the length of an operation, which other requests do not wait for.
    programs: Mutex<Programs>,
    /// With containers.
    subnet: Option<Subnet>,
    /// The API server itself.
    target: Target,
    server: SocketAddr,
    direct: SocketAddr,
    link: watch::Sender<Link>,
}

struct Programs {
    workers: Workers,
    plane: ControlPlane,
}

enum Workers {
    Containers(ContainerNodes),
    Simulated(SimulatedNodes),
}

impl Fleet {
    async fn start(options: &Options, folder: &Folder) -> Result<Self> {
        let network = if options.nodes == Some(Nodes::Containers) {
            mounts::protect_host()?;
            Some(Network::create(&options.images, &options.archives)?)
        } else {
            None
        };
        let network = network.as_ref();
        let clusters = try_join_all((0..).zip(options.cluster_names()).map(|(index, name)| async move {
            let started = match network {
                Some(network) => Cluster::with_containers(&name, network.add_subnet(index)?, options, folder).await,
                None => Cluster::simulated(&name, options, folder).await,
            };
            started.with_context(|| format!("cannot start cluster `{name}`"))
        }))
        .await?;

        let mut fleet = Self { options: options.clone(), clusters, forwards: Mutex::default() };
        if let Some(hub) = fleet.hub_machine() {
            for member in fleet.clusters.iter().skip(1) {
                relay::spawn(hub.listen(member.server)?, member.target.clone(), Some(member.link.subscribe()));
            }
        }
        let contexts = Vec::from_iter(fleet.clusters.iter_mut().map(|cluster| kubeconfig::Context {
            name: &cluster.name,
            server: cluster.server,
            authority: cluster.programs.get_mut().plane.authority(),
        }));
        files::write(folder.kubeconfig(), kubeconfig::for_administrator(&contexts)?)?;
        Ok(fleet)
    }

    fn hub_machine(&self) -> Option<&Arc<Machine>> {
        self.clusters.first()?.target.machine.as_ref()
    }

    async fn answer(&self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Describe => json!(self.describe()),
            Request::SetLink { member, link } => self.set_link(&member, link).map(|()| Value::Null)?,
            Request::Forward { address } => json!(self.forward(address).await?),
            Request::Operate { cluster, operation } => self.operate(&cluster, operation).await.map(|()| Value::Null)?,
        })
    }

    fn describe(&self) -> Description {
        let hub_network = self.hub_machine().map(|hub| hub.network_descriptor());
        let nodes = if hub_network.is_some() { Nodes::Containers } else { Nodes::Simulated };
        let clusters = self.clusters.iter().map(Cluster::status).collect();
        Description { status: Status { nodes, shape: self.options.shape, clusters }, hub_network }
    }

    fn set_link(&self, name: &str, link: Link) -> Result<()> {
        ensure!(name != HUB, "the hub cannot be cut off, only a member");
        let members = self.clusters.get(1..).unwrap_or_default();
        let member = members.iter().find(|member| member.name == name).with_context(|| {
            let names = Vec::from_iter(members.iter().map(|member| member.name.as_str()));
            format!("the sandbox has no member `{name}`; its members are [{}]", names.join(", "))
        })?;
        if *member.link.borrow() != link {
            if let Some(subnet) = &member.subnet {
                subnet.set_link(link)?;
            }
            member.link.send_replace(link);
        }
        Ok(())
    }

    async fn forward(&self, address: SocketAddr) -> Result<SocketAddr> {
        let Some(hub) = self.hub_machine().cloned() else { return Ok(address) };
        ensure!(address.is_ipv4(), "the sandbox's network has only IPv4, so it cannot reach `{address}`");
        match self.forwards.lock().await.entry(address) {
            Entry::Occupied(entry) => Ok(*entry.get()),
            Entry::Vacant(entry) => Ok(*entry.insert(expose(Target { machine: Some(hub), address }, None).await?)),
        }
    }

    async fn operate(&self, name: &str, operation: Operation) -> Result<()> {
        let cluster = self.clusters.iter().find(|cluster| cluster.name == name);
        let cluster = cluster.with_context(|| format!("the sandbox has no cluster `{name}`"))?;
        cluster.programs.lock().await.operate(operation).await
    }
}

impl Cluster {
    async fn simulated(name: &str, options: &Options, folder: &Folder) -> Result<Self> {
        let plane = start_control_plane(Site::loopback(name, folder.cluster(name))?, options).await?;
        let nodes = SimulatedNodes::start(plane.client(), name, &options.shape, options.time_scale).await?;
        let link = watch::Sender::new(Link::Connected);
        let direct = plane.address();
        let target = Target { machine: None, address: direct };
        // The hub is never cut, so it needs no relay, and benchmarks pay for none.
        let server = if name == HUB { direct } else { expose(target.clone(), Some(link.subscribe())).await? };
        let programs = Mutex::new(Programs { workers: Workers::Simulated(nodes), plane });
        Ok(Self { name: name.to_owned(), programs, subnet: None, target, server, direct, link })
    }

    async fn with_containers(name: &str, subnet: Subnet, options: &Options, folder: &Folder) -> Result<Self> {
        // The host chooses the port, and the API server takes the same one on its own machine, where all are free.
        let listener = TcpListener::bind(loopback(0)).await?;
        let server = listener.local_addr()?;
        let machine = Arc::new(subnet.add_control_machine()?);
        let link = watch::Sender::new(Link::Connected);
        let target = Target { machine: Some(machine.clone()), address: server };
        relay::spawn(listener, target.clone(), Some(link.subscribe()));
        let direct = expose(target.clone(), None).await?;

        let site = Site::machine(name, folder.cluster(name), machine.clone(), server.port());
        let plane = start_control_plane(site, options).await?;
        let nodes = ContainerNodes::start(name, &plane, &machine, &subnet, &options.shape, folder).await?;
        let programs = Mutex::new(Programs { workers: Workers::Containers(nodes), plane });
        Ok(Self { name: name.to_owned(), programs, subnet: Some(subnet), target, server, direct, link })
    }

    fn status(&self) -> ClusterStatus {
        // During an operation, programs are stopped on purpose.
        let health = self.programs.try_lock().map_or(Ok(()), |mut programs| programs.check());
        let (name, link, fault) = (self.name.clone(), *self.link.borrow(), health.err().map(|error| error.to_string()));
        ClusterStatus { name, server: self.server, direct: self.direct, link, fault }
    }
}

impl Programs {
    fn check(&mut self) -> Result<()> {
        self.plane.check()?;
        match &mut self.workers {
            Workers::Containers(nodes) => nodes.check(),
            Workers::Simulated(_) => Ok(()),
        }
    }

    async fn operate(&mut self, operation: Operation) -> Result<()> {
        match operation {
            Operation::RestartApiServer => self.plane.restart_api_server().await,
            Operation::RestartControllerManager => self.plane.restart_controller_manager().await,
            Operation::Compact => etcd::compact(self.plane.folder()).await,
            Operation::Snapshot(file) => etcd::save(self.plane.folder(), &file).await,
            Operation::Restore(file) => self.restore(&file).await,
        }
    }

    async fn restore(&mut self, file: &Path) -> Result<()> {
        etcd::unpack(self.plane.folder(), file).await?;
        match &mut self.workers {
            Workers::Containers(nodes) => {
                nodes.stop();
                self.plane.restart_on_snapshot().await?;
                nodes.resume(&self.plane.client()).await
            }
            Workers::Simulated(nodes) => {
                nodes.stop();
                self.plane.restart_on_snapshot().await?;
                nodes.resume();
                Ok(())
            }
        }
    }
}

async fn start_control_plane(site: Site, options: &Options) -> Result<ControlPlane> {
    let options = ControlPlaneOptions { components: Components::Scheduler, durability: options.durability };
    ControlPlane::start_at(site, options).await
}

/// Relays a free loopback port of the host to `target`.
async fn expose(target: Target, link: Option<watch::Receiver<Link>>) -> Result<SocketAddr> {
    let listener = TcpListener::bind(loopback(0)).await?;
    let address = listener.local_addr()?;
    relay::spawn(listener, target, link);
    Ok(address)
}
