//! What the jump host lets through, what it turns away, and what it records.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, Result, ensure};
use nix::sys::signal::Signal;
use roadstead_e2e::ssh::{self, Client, Key};
use roadstead_e2e::{Controller, Object, PATIENCE, Scenario, Scene, eventually, scenarios};
use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

use super::{Echo, FLAGS, JUMP_HOST_ACCOUNT, OURS, SHOOT, Site, from, has, logged, shoot, user};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        only_the_right_key_from_the_right_source_logs_in,
        only_nodes_are_reached_and_only_by_forwarding,
        one_bastion_must_allow_both_source_and_target,
        a_narrowed_ingress_and_idleness_end_connections,
        connections_are_listed_and_cut_across_replicas,
        silent_and_numerous_clients_are_bounded,
        a_load_balancer_says_where_a_client_is,
        a_replica_drains_and_the_bastion_stays,
    ]
}

/// Another jump host, alone in its process and under its own account, with a client that knows the first one's key.
async fn replica(site: &Site<'_>, bastion: &Object, flags: &[&str]) -> Result<(Controller, Client)> {
    let testbed = &site.scene.testbed;
    let kubeconfig = JUMP_HOST_ACCOUNT.get().context("the account has no kubeconfig")?;
    let replica = testbed
        .run(&[&FLAGS[..], &["--bastion-parts", "jump-host", "--kubeconfig", kubeconfig], flags].concat())
        .await?;
    let client = site.key.client_of(testbed, "gardener", replica.ssh_address()?, bastion.text("/status/hostKey"))?;
    Ok((replica, client))
}

async fn connect_from(source: &str, target: SocketAddr) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(SocketAddr::new(source.parse()?, 0))?;
    Ok(socket.connect(target).await?)
}

/// The first line that a server sends.
async fn greeting(stream: &mut TcpStream) -> Result<String> {
    let mut line = String::new();
    timeout(PATIENCE, BufReader::new(stream).read_line(&mut line)).await??;
    Ok(line)
}

async fn only_the_right_key_from_the_right_source_logs_in(scene: &Scene) -> Result<()> {
    let (site, testbed) = (Site::new(scene).await?, &scene.testbed);
    let key = Key::generate("ecdsa").await?;
    let ingress = json!({"ingress": [{"ipBlock": {"cidr": "127.0.0.9/24", "except": ["127.0.0.2/32"]}}], "reason": "a \"full\"\ndisk"});
    let bastion = site.open(key.bastion("mine", SHOOT).spec(ingress)).await?;
    let (client, stranger) = (key.client(testbed, &bastion)?, site.key.client(testbed, &bastion)?);

    for (client, key, arguments, cause) in [
        (&stranger, &site.key, &[][..], "UnknownKey"),
        (&client, &key, &["-b", "127.0.0.2"], "WrongSource"),
        (&client, &key, &["-l", "root"], "WrongUser"),
    ] {
        has(&client.refusal(&[arguments, &["-N", "jump"]].concat()).await?, "Permission denied (publickey)")?;
        logged(testbed, &["ssh login refused", &fingerprint(key).await?, cause]).await?;
    }

    let mut tunnel = client.tunnel(site.node.address).await?;
    drop(tunnel.0.stdin.take());
    tunnel.ended().await?;
    let record = logged(testbed, &["ssh channel closed", bastion.uid()]).await?;
    let (fingerprint, node) = (fingerprint(&key).await?, site.node.address.to_string());
    let fields = [
        "source=127.0.0.1:",
        "creator_verified=true",
        "bytes_to_node=5",
        "bytes_from_node=5",
        "seconds=",
        "cause=ByClient",
    ];
    fields
        .iter()
        .chain(&[&fingerprint, &node, r#"reason="a \"full\"\ndisk""#])
        .try_for_each(|field| has(&record, field))
}

async fn fingerprint(key: &Key) -> Result<String> {
    let line = ssh::succeed(tokio::process::Command::new("ssh-keygen").args(["-l", "-f", &key.path()])).await?;
    Ok(line.split(' ').nth(1).context("it printed no fingerprint")?.to_owned())
}

async fn only_nodes_are_reached_and_only_by_forwarding(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let (no_node, other_port, not_allowed) =
        tokio::try_join!(site.beside_node("127.0.2.1"), Echo::at("127.0.1.1", 0), site.beside_node("127.1.0.1"))?;
    // The Shoot claims a range that the operator has not taken off the list of special addresses.
    scene.hub().patch_status(&site.shoot, json!({"networking": {"nodes": ["127.1.0.0/24"]}})).await?;
    let (bastion, client) = site.enter().await?;
    scene.hub().until(&bastion, "has both ranges", |it| it.items("/status/grant/nodeRanges").len() == 2).await?;

    for (listener, words) in
        [(&no_node, "not a node"), (&other_port, "does not allow this port"), (&not_allowed, "a loopback address")]
    {
        let target = listener.address.to_string();
        has(&client.refusal(&["-W", &target, "jump"]).await?, words)?;
        logged(&scene.testbed, &["ssh channel refused", bastion.uid(), &target]).await?;
        ensure!(listener.callers.load(Ordering::Relaxed) == 0, "{target} was dialled");
    }
    for session in [&["jump", "id"][..], &["-A", "-tt", "jump"], &["-s", "jump", "sftp"]] {
        has(&client.refusal(session).await?, "only forwards")?;
    }
    let remote = format!("127.0.0.1:0:{}", site.node.address);
    has(&client.refusal(&["-o", "ExitOnForwardFailure=yes", "-N", "-R", &remote, "jump"]).await?, "forwarding failed")
}

async fn one_bastion_must_allow_both_source_and_target(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let far = site.beside_node("127.0.4.1").await?;
    scene.submit(shoot("far").spec(json!({"networking": {"nodes": "127.0.4.0/24"}}))).await?;
    let (near_bastion, client) = site.enter().await?;
    let far_bastion = site.open(site.key.bastion("far", "far").spec(from("127.0.0.2/32"))).await?;
    has(&client.refusal(&["-W", &far.address.to_string(), "jump"]).await?, "not a node")?;

    site.ready(&scene.hub().patch(&far_bastion, json!({"spec": from("127.0.0.1/32")})).await?).await?;
    let (near, mut far) = (client.tunnel(site.node.address).await?, client.tunnel(far.address).await?);
    scene.hub().delete(&near_bastion).await?;
    near.ended().await?;
    far.echo().await
}

async fn a_narrowed_ingress_and_idleness_end_connections(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let (bastion, client) = site.enter().await?;
    let tunnel = client.tunnel(site.node.address).await?;
    scene.hub().patch(&bastion, json!({"spec": from("127.0.0.2/32")})).await?;
    has(&tunnel.ended().await?, "no longer allows this source")?;

    site.ready(&scene.hub().patch(&bastion, json!({"spec": from("127.0.0.1/32")})).await?).await?;
    let tunnel = client.tunnel(site.node.address).await?;
    site.lower(json!({"idleTimeout": "1s"})).await?;
    has(&tunnel.ended().await?, "idle for too long")?;
    has(&client.refusal(&["-N", "jump"]).await?, "idle for too long")
}

async fn connections_are_listed_and_cut_across_replicas(scene: &Scene) -> Result<()> {
    let (site, namespace) = (Site::new(scene).await?, scene.namespace.as_str());
    let (bastion, first) = site.enter().await?;
    let (replica, second) = replica(&site, &bastion, &[]).await?;
    let (viewer, editor) = (user(scene, "vera", &["view"]).await?, user(scene, "ed", &["view", "edit"]).await?);
    let listed = async |count: usize| {
        eventually(&format!("{count} are listed"), async || {
            let names = viewer.roadstead(&["ssh", "--list", "-n", namespace, "-o", "name"]).await?;
            ensure!(names.lines().count() == count, "these are: {names}");
            Ok(names)
        })
        .await
    };
    let doomed = second.tunnel(site.node.address).await?;
    let name = listed(1).await?.trim().to_owned();
    let mut spared = first.tunnel(site.node.address).await?;
    listed(2).await?;
    has(&viewer.roadstead(&["ssh", "--list", "-n", namespace]).await?, "127.0.1.1")?;
    ensure!(replica.metric("roadstead_ssh_tunnels", &[]).await? == 1.0);

    has(&viewer.roadstead_error(&["ssh", "--list", "-A"]).await?, "forbidden")?;
    has(&viewer.roadstead_error(&["ssh", "--cut", &name, "-n", namespace]).await?, "forbidden")?;
    has(&editor.roadstead_error(&["ssh", "--cut", &name, "typo", "-n", namespace]).await?, "no connection `typo`")?;
    editor.roadstead(&["ssh", "--cut", &name, "-n", namespace]).await?;
    has(&doomed.ended().await?, "cut on request")?;
    spared.echo().await?;
    drop(spared);
    listed(0).await?;
    replica.stop().await
}

async fn silent_and_numerous_clients_are_bounded(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let (bastion, _) = site.enter().await?;
    let (replica, client) =
        replica(&site, &bastion, &["--ssh-login-timeout", "10s", "--ssh-max-connections", "8"]).await?;
    let (address, mut silent) = (replica.ssh_address()?, Vec::new());
    // A stranger may have eight logins under way, and a namespace a quarter of the connections.
    for _ in 0..9 {
        let mut stream = connect_from("127.0.7.7", address).await?;
        has(&greeting(&mut stream).await?, "peer=127.0.7.7")?;
        silent.push(stream);
    }

    let mut tunnels = [client.tunnel(site.node.address).await?, client.tunnel(site.node.address).await?];
    has(&client.refusal(&["-N", "jump"]).await?, "Permission denied")?;
    ensure!(replica.metric("roadstead_ssh_refusals_total", &[("reason", "TooMany")]).await? == 2.0);
    for mut stream in silent {
        timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.context("a silent client was kept")??;
    }
    ensure!(replica.metric("roadstead_ssh_refusals_total", &[("reason", "NoLogin")]).await? >= 1.0);
    tunnels[0].echo().await
}

async fn a_load_balancer_says_where_a_client_is(scene: &Scene) -> Result<()> {
    const HEADER: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 50022 22\r\n";
    let site = Site::new(scene).await?;
    let bastion = site.open(site.key.bastion("mine", SHOOT).spec(from("192.0.2.7/32"))).await?;
    let (replica, _) = replica(&site, &bastion, &["--ssh-proxies", "127.0.9.1/32"]).await?;
    let (address, balancer) = (replica.ssh_address()?, TcpListener::bind("127.0.0.1:0").await?);
    let client =
        site.key.client_of(&scene.testbed, "gardener", balancer.local_addr()?, bastion.text("/status/hostKey"))?;
    let relay = async {
        let (mut near, mut far) = (balancer.accept().await?.0, connect_from("127.0.9.1", address).await?);
        far.write_all(HEADER).await?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        Ok(())
    };
    tokio::try_join!(relay, client.tunnel(site.node.address))?;
    logged(&scene.testbed, &["ssh channel opened", bastion.uid(), "source=192.0.2.7:50022"]).await?;

    let mut unlisted = connect_from("127.0.9.2", address).await?;
    unlisted.write_all(HEADER).await?;
    has(&greeting(&mut unlisted).await?, "peer=127.0.9.2")?;
    connect_from("127.0.9.1", address).await?.write_all(b"SSH-2.0-NoHeader\r\n").await?;
    logged(&scene.testbed, &["source=127.0.9.1:", "NoProxyHeader"]).await.map(drop)
}

async fn a_replica_drains_and_the_bastion_stays(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let (bastion, first) = site.enter().await?;
    let (mut replica, client) = replica(&site, &bastion, &["--ssh-drain", "8s"]).await?;
    let (address, mut tunnel) = (replica.ssh_address()?, client.tunnel(site.node.address).await?);
    let records = scene.hub().resource(OURS, "BastionConnection").await?;
    let record = eventually("it is listed", async || {
        scene.hub().list(&records, &scene.namespace, "").await?.pop().context("it is not")
    })
    .await?;

    replica.signal(Signal::SIGTERM)?;
    eventually("it stops accepting", async || TcpStream::connect(address).await.err().map(drop).context("it accepts"))
        .await?;
    tunnel.echo().await?;
    has(&tunnel.ended().await?, "the jump host is stopping")?;
    ensure!(replica.ended().await?.success());
    ensure!(scene.hub().find(&record).await?.is_none(), "it left its record");
    first.tunnel(site.node.address).await?;
    ensure!(!replica.log().contains("forbidden"), "it needs more than its rights:\n{}", replica.log());
    Ok(())
}
