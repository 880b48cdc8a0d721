//! A sandbox with both jump hosts, a node's sshd, and plain listeners to carry bytes to and from.

use std::{
    env, fs,
    net::SocketAddr,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use roadstead_e2e::{
    Controller, Testbed, eventually, manifest,
    ssh::{Client, Key, READY, Sshd, Tunnel},
};
use roadstead_runtime::Resource;
use roadstead_sandbox::{NodeShape, Nodes, Options};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

/// The network is the sandbox's own, so these are free.
pub const FAR_END: &str = "127.0.1.1";
const SSHD: &str = "127.0.0.1:2022";
/// Sends nothing, and closes when the client has.
pub const EMPTY: u16 = 9000;
/// Sends one transfer.
pub const SOURCE: u16 = 9001;
/// Takes one transfer.
pub const SINK: u16 = 9002;

pub struct Contestant {
    pub client: Client,
    pub address: SocketAddr,
    pub user: &'static str,
    pub process: u32,
}

pub struct Stage {
    pub testbed: Arc<Testbed>,
    /// Roadstead, then sshd.
    pub contestants: [Contestant; 2],
    pub key: Key,
    /// The address of the real node.
    pub node: String,
    host_key: String,
    /// The far end writes a line here for each transfer that was whole.
    record: NamedTempFile,
    _running: (Controller, [Sshd; 2], Child),
}

impl Stage {
    pub async fn start(mebibytes: u64) -> Result<Self> {
        let (_, most) = getrlimit(RLIMIT_NOFILE)?;
        setrlimit(RLIMIT_NOFILE, most, most)?;
        let shape = NodeShape { count: 1, ..NodeShape::default() };
        let testbed =
            Testbed::start_with(|options| Options { nodes: Some(Nodes::Containers), shape, ..options }).await?;
        let (hub, ports) = (&testbed.hub, format!("22,{EMPTY},{SOURCE},{SINK}"));
        let range = format!("{FAR_END}/32");
        let controller =
            testbed.run(&["--components", "bastion", "--bastion-ports", &ports, "--ssh-allow-targets", &range]).await?;
        hub.create(manifest::member_cluster("hub").annotate("roadstead.dev/node-ranges", &range)).await?;

        let (key, record) = (Key::generate("ed25519").await?, NamedTempFile::new()?);
        let node = hub.list(&Resource::NODES, "", "").await?.pop().context("the hub has no node")?;
        let address = node.text("/status/addresses/0/address").to_owned();
        let on_node = Sshd::start(&testbed, Some(node.name()), SocketAddr::new(address.parse()?, 22), &key).await?;
        let rival = Sshd::start(&testbed, None, SSHD.parse()?, &key).await?;
        let mut far_end = Command::from(testbed.sandbox.command(env::current_exe()?)?);
        far_end.args(["--far-end", "--size", &mebibytes.to_string()]).stdout(record.reopen()?).kill_on_drop(true);
        let far_end = far_end.stdin(Stdio::null()).spawn()?;

        // Until the API server calls the webhook, a Bastion for the hub is not trusted.
        let bastion = eventually("a Bastion is ready", async || {
            let bastion = hub.create(key.bastion(&format!("b{}", fastrand::u32(..)), "hub")).await?;
            ensure!(!bastion.text("/metadata/annotations/roadstead.dev~1seal").is_empty(), "no webhook saw it");
            hub.until(&bastion, "is ready", |it| it.is(READY) && !it.items("/status/grant/nodeRanges").is_empty()).await
        })
        .await?;
        let host_key = bastion.text("/status/hostKey").to_owned();
        let contestant = |user, address, host_key: &str, process: Option<u32>| {
            let client = key.client_of(&testbed, user, address, host_key)?;
            anyhow::Ok(Contestant { client, address, user, process: process.context("it has ended")? })
        };
        let contestants = [
            contestant("gardener", controller.ssh_address()?, &host_key, controller.id())?,
            contestant("root", SSHD.parse()?, &rival.host_key.public, rival.process.id())?,
        ];
        let _running = (controller, [on_node, rival], far_end);
        Ok(Self { testbed, contestants, key, node: address, host_key, record, _running })
    }

    /// How many transfers the far end has seen whole.
    pub fn transfers(&self) -> Result<usize> {
        Ok(fs::read_to_string(self.record.path())?.lines().count())
    }

    pub async fn until_transfers(&self, count: usize) -> Result<()> {
        eventually("the far end has seen every byte", async || {
            (self.transfers()? == count).then_some(()).context("it has not")
        })
        .await
    }

    /// From the request that creates a Bastion, through its being ready, to the first byte from the node's sshd.
    /// And from the request that deletes it to the end of the client.
    pub async fn time_to_use(&self, key: &Key, name: &str) -> Result<(Duration, Duration)> {
        let (hub, ours) = (&self.testbed.hub, &self.contestants[0]);
        let client = key.client_of(&self.testbed, ours.user, ours.address, &self.host_key)?;
        let manifest = key.bastion(name, "hub").spec(json!({"nodes": [self.node]}));
        let started = Instant::now();
        let bastion = hub.create(manifest).await?;
        while !hub.get(&bastion).await?.is(READY) {
            ensure!(started.elapsed() < roadstead_e2e::PATIENCE, "{bastion} is not ready");
        }
        let mut tunnel = Tunnel::spawn(client.command("ssh", &["-W", &format!("{}:22", self.node), "jump"])?)?;
        tunnel.0.stdout.as_mut().context("it has no output")?.read_u8().await?;
        let (to_use, deleted) = (started.elapsed(), Instant::now());
        hub.delete(&bastion).await?;
        tunnel.ended().await.map(|_| (to_use, deleted.elapsed()))
    }
}

/// Serves the three ports for ever.
pub async fn far_end(size: u64) -> Result<()> {
    let serve = async |port| -> Result<()> {
        let listener = TcpListener::bind((FAR_END, port)).await?;
        loop {
            tokio::spawn(converse(listener.accept().await?.0, port, size));
        }
    };
    try_join_all([EMPTY, SOURCE, SINK].map(serve)).await.map(drop)
}

async fn converse(mut stream: TcpStream, port: u16, size: u64) -> Result<()> {
    let (mut buffer, mut carried) = (vec![0; if port == EMPTY { 1 } else { 1 << 20 }], 0);
    while port == SOURCE && carried < size {
        stream.write_all(&buffer).await?;
        carried += buffer.len() as u64;
    }
    // The client sends nothing for a download, and its end of input has long since arrived.
    while let count @ 1.. = stream.read(&mut buffer).await? {
        carried += count as u64;
    }
    if carried == size {
        println!("whole");
    }
    Ok(())
}
