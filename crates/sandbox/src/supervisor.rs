//! The process that runs a sandbox: it starts the clusters, relays to them and answers on the control socket.
//!
//! It always stays on the host's network, where it listens for kubectl. With containers it is root in user, mount and
//! process namespaces of its own, and makes a network namespace for each machine of the fleet.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::{self, Write},
    net::SocketAddr,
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
    control::{self, Description, Reply, Request},
    control_plane::Site,
    files,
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
    serve(&listener, &Mutex::new(fleet)).await
}

async fn serve(listener: &UnixListener, fleet: &Mutex<Fleet>) -> Result<()> {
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

async fn converse(stream: UnixStream, fleet: &Mutex<Fleet>) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let Some(request) = control::receive(&mut stream).await? else { return Ok(()) };
    let reply: Reply<Value> = fleet.lock().await.answer(request).await.map_err(|error| format!("{error:#}"));
    control::send(&mut stream, &reply).await
}

struct Fleet {
    options: Options,
    /// The hub is first.
    clusters: Vec<Cluster>,
    /// The host address for each forwarded port of the hub.
    forwards: HashMap<u16, SocketAddr>,
}

struct Cluster {
    name: String,
    workers: Workers,
    plane: ControlPlane,
    /// The API server itself.
    target: Target,
    server: SocketAddr,
    direct: SocketAddr,
    link: watch::Sender<Link>,
}

enum Workers {
    Containers { nodes: ContainerNodes, subnet: Subnet },
    Simulated { _nodes: SimulatedNodes },
}

impl Fleet {
    async fn start(options: &Options, folder: &Folder) -> Result<Self> {
        let network = if options.nodes == Some(Nodes::Containers) {
            mounts::protect_host()?;
            Some(Network::create(&options.images)?)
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

        let fleet = Self { options: options.clone(), clusters, forwards: HashMap::new() };
        if let Some(hub) = fleet.hub_machine() {
            for member in fleet.clusters.iter().skip(1) {
                relay::spawn(hub.listen(member.server)?, member.target.clone(), Some(member.link.subscribe()));
            }
        }
        let contexts = Vec::from_iter(fleet.clusters.iter().map(|cluster| kubeconfig::Context {
            name: &cluster.name,
            server: cluster.server,
            authority: cluster.plane.authority(),
        }));
        files::write(folder.kubeconfig(), kubeconfig::for_administrator(&contexts)?)?;
        Ok(fleet)
    }

    fn hub_machine(&self) -> Option<&Arc<Machine>> {
        self.clusters.first()?.target.machine.as_ref()
    }

    async fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Describe => json!(self.describe()),
            Request::SetLink { member, link } => self.set_link(&member, link).map(|()| Value::Null)?,
            Request::Forward { port } => json!(self.forward(port).await?),
        })
    }

    fn describe(&mut self) -> Description {
        let hub_network = self.hub_machine().map(|hub| hub.network_descriptor());
        let nodes = if hub_network.is_some() { Nodes::Containers } else { Nodes::Simulated };
        let clusters = self.clusters.iter_mut().map(Cluster::status).collect();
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
            if let Workers::Containers { subnet, .. } = &member.workers {
                subnet.set_link(link)?;
            }
            member.link.send_replace(link);
        }
        Ok(())
    }

    async fn forward(&mut self, port: u16) -> Result<SocketAddr> {
        let Some(hub) = self.hub_machine().cloned() else { return Ok(loopback(port)) };
        match self.forwards.entry(port) {
            Entry::Occupied(entry) => Ok(*entry.get()),
            Entry::Vacant(entry) => {
                Ok(*entry.insert(expose(Target { machine: Some(hub), address: loopback(port) }, None).await?))
            }
        }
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
        let workers = Workers::Simulated { _nodes: nodes };
        Ok(Self { name: name.to_owned(), workers, plane, target, server, direct, link })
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
        let workers = Workers::Containers { nodes, subnet };
        Ok(Self { name: name.to_owned(), workers, plane, target, server, direct, link })
    }

    fn status(&mut self) -> ClusterStatus {
        let health = self.plane.check().and_then(|()| match &mut self.workers {
            Workers::Containers { nodes, .. } => nodes.check(),
            Workers::Simulated { .. } => Ok(()),
        });
        let (name, link, fault) = (self.name.clone(), *self.link.borrow(), health.err().map(|error| error.to_string()));
        ClusterStatus { name, server: self.server, direct: self.direct, link, fault }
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
