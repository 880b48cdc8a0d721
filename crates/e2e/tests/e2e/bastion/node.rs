//! A real sshd in the network of a real node, reached with stock tools and with `roadstead ssh`.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use roadstead_e2e::ssh::{Key, OPERATIONS, READY, Sshd, Tunnel, process_of, run, succeed};
use roadstead_e2e::{Object, Testbed, binary, eventually, skip};
use roadstead_runtime::{ApiError, Resource};
use roadstead_sandbox::{NodeShape, Nodes, Options};
use serde_json::json;
use tokio::process::Command;

use super::{confine, from, has, logged, policy, until_admission_is};

const LARGE: usize = 24 << 20;

struct Stage {
    testbed: Arc<Testbed>,
    node: String,
    address: String,
    /// It opens both the jump host and the node.
    key: Key,
}

#[tokio::test]
async fn stock_tools_and_roadstead_ssh_reach_a_real_node() -> Result<()> {
    let shape = NodeShape { count: 1, ..NodeShape::default() };
    let testbed = Testbed::start_with(|options| Options { nodes: None, shape, ..options }).await?;
    if testbed.sandbox.nodes() != Nodes::Containers {
        skip("containers cannot run here");
        return Ok(());
    }
    confine(&testbed).await?;
    // A leader that loses the API server exits, which would cut connections for another reason than their expiry.
    let _controller = testbed.run(&["--components", "bastion", "--leader-elect=false"]).await?;
    until_admission_is(&testbed.hub, true).await?;

    let node = testbed.hub.list(&Resource::NODES, "", "").await?.pop().context("the hub has no node")?;
    let (address, key) = (node.text("/status/addresses/0/address").to_owned(), Key::generate("ed25519").await?);
    let _sshd = Sshd::start(&testbed, Some(node.name()), SocketAddr::new(address.parse()?, 22), &key).await?;
    let stage = Stage { testbed, node: node.name().to_owned(), address, key };
    let outcome = async {
        tokio::try_join!(stage.stock_tools(), stage.one_command())?;
        stage.expiry_without_the_api_server().await
    };
    outcome.await.map_err(|error| error.context(stage.testbed.log()))
}

impl Stage {
    async fn open(&self, manifest: Object) -> Result<Object> {
        let hub = &self.testbed.hub;
        hub.until(&hub.create(manifest).await?, "is ready", |it| it.is(READY)).await
    }

    async fn stock_tools(&self) -> Result<()> {
        let Self { testbed, node, address, key } = self;
        let bastion = self.open(key.bastion("stock", "hub")).await?;
        let client = key.client(testbed, &bastion)?;
        for host in [node, address] {
            let seen = succeed(&mut client.command("ssh", &["-J", "jump", host, "echo $SSH_CONNECTION"])?).await?;
            has(&seen, &format!(" {address} 22"))?;
        }

        let mut bytes = vec![0; LARGE];
        fastrand::Rng::with_seed(7).fill(&mut bytes);
        let [original, there, back] = ["original", "there", "back"].map(|name| format!("{}.{name}", key.path()));
        fs::write(&original, &bytes)?;
        succeed(&mut client.command("scp", &["-J", "jump", &original, &format!("{node}:{there}")])?).await?;
        let shell = format!("ssh -F {} -J jump", client.config.display());
        let mut rsync = Command::from(testbed.sandbox.command("rsync")?);
        succeed(rsync.args(["-e", &shell, &format!("{node}:{there}"), &back])).await?;
        ensure!(fs::read(&back)? == bytes, "the copy differs");

        // Another sshd, which would let the key in, at an address that is no node's.
        let elsewhere = "127.0.0.5";
        let _sshd = Sshd::start(testbed, None, SocketAddr::new(elsewhere.parse()?, 22), key).await?;
        succeed(&mut client.command("ssh", &[elsewhere, "true"])?).await?;
        has(&client.refusal(&["-J", "jump", elsewhere, "true"]).await?, "not a node")?;
        let stranger = Key::generate("ed25519").await?;
        has(
            &stranger.client(testbed, &bastion)?.refusal(&["-J", "jump", node, "true"]).await?,
            "gardener@127.0.0.1: Permission denied",
        )?;
        testbed.hub.patch(&bastion, json!({"spec": from("192.0.2.0/24")})).await?;
        testbed.hub.until(&bastion, "has the new range", super::is_current).await?;
        has(&client.refusal(&["-J", "jump", node, "true"]).await?, "gardener@127.0.0.1: Permission denied")?;
        testbed.hub.delete(&bastion).await
    }

    async fn one_command(&self) -> Result<()> {
        let Self { testbed, node, key, .. } = self;
        let hub = &testbed.hub;
        hub.create_namespace("team").await?;
        // The first address of that range is not ours, so the command has to learn which is.
        let ceiling = json!({"timeToLive": "9s", "sourceRanges": ["127.0.0.0/8"], "minPrefixLength": {"ipv4": 32}, "requireReason": true});
        hub.create(policy(ceiling).in_namespace("team")).await?;
        let probe = key.bastion("probe", "hub").in_namespace("team");
        eventually("the policy is in force", async || {
            let refusal: ApiError = hub.dry_run(&probe).await.err().context("it is not")?.downcast()?;
            has(&refusal.message(), "spec.reason")
        })
        .await?;
        let (path, destination, temporary) = (key.path(), format!("root@{node}"), tempfile::tempdir()?);
        let options = [
            "-F",
            "none",
            "-i",
            &path,
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
            "-oBatchMode=yes",
        ];
        let ssh = |flags: &[&str], remote: &str| {
            let mut command = Command::from(testbed.sandbox.command(binary()?)?);
            command
                .env("TMPDIR", temporary.path())
                .args(["ssh", "-n", "team"])
                .args(flags)
                .arg("--")
                .args(options)
                .arg(remote);
            Ok::<_, anyhow::Error>(command)
        };
        let bastions = hub.resource(OPERATIONS, "Bastion").await?;
        let is_clean = async || {
            ensure!(hub.list(&bastions, "team", "").await?.is_empty(), "a Bastion is left");
            ensure!(fs::read_dir(temporary.path())?.next().is_none(), "a key is left");
            Ok(())
        };

        for (flags, words) in
            [(&[destination.as_str()][..], "spec.reason"), (&["--reason", "typo", "gpu-9"], "no node \"gpu-9\"")]
        {
            let refused = run(&mut ssh(flags, "true")?).await?;
            ensure!(refused.code == Some(1), "{refused:?}");
            has(&refused.stderr, words)?;
        }
        let flags = ["--reason", "a full disk", &destination];
        let output = run(&mut ssh(&flags, "echo ahoy; exit 7")?).await?;
        ensure!((output.code, output.stdout.as_str()) == (Some(7), "ahoy\n"), "{output:?}");
        is_clean().await?;

        let mut session = Tunnel::spawn(ssh(&flags, "cat")?)?;
        session.echo().await?;
        let bastion = hub.list(&bastions, "team", "").await?.pop().context("it has no Bastion")?;
        let is_renewed =
            |it: &Object| it.text("/status/lastHeartbeatTimestamp") > bastion.text("/status/expirationTimestamp");
        hub.until(&bastion, "outlives its first expiry", is_renewed).await?;
        session.echo().await?;
        has(&hub.roadstead(&["ssh", "--list", "-A"]).await?, "a full disk")?;
        kill(Pid::from_raw(session.0.id().context("it has ended")?.try_into()?), Signal::SIGTERM)?;
        session.ended().await?;
        is_clean().await?;

        let proxy = format!("-oProxyCommand={} ssh -n team --reason proxy --stdio -p %p %h", binary()?.display());
        let mut stock = Command::from(testbed.sandbox.command("ssh")?);
        has(
            &succeed(stock.env("TMPDIR", temporary.path()).args(options).args([&proxy, &destination, "echo ahoy"]))
                .await?,
            "ahoy",
        )?;
        eventually("the ProxyCommand has cleaned up", is_clean).await
    }

    async fn expiry_without_the_api_server(&self) -> Result<()> {
        let Self { testbed, node, key, .. } = self;
        let bastion = self.open(key.bastion("last", "hub")).await?;
        let client = key.client(testbed, &bastion)?;
        let mut session = Tunnel::spawn(client.command("ssh", &["-J", "jump", node, "cat"])?)?;
        session.echo().await?;

        let created: Timestamp = bastion.text("/metadata/creationTimestamp").parse()?;
        let lifetime = Timestamp::now().duration_since(created).as_secs() + 10;
        let end = (created + jiff::SignedDuration::from_secs(lifetime)).to_string();
        testbed.hub.patch(&bastion, json!({"spec": {"maxLifetime": format!("{lifetime}s")}})).await?;
        testbed.hub.until(&bastion, "ends soon", |it| it.text("/status/grant/notAfter") == end).await?;
        let server = Pid::from_raw(process_of(testbed, "kube-apiserver", "hub")?);
        kill(server, Signal::SIGSTOP)?;

        let outage = async {
            has(&session.ended().await?, "the Bastion has expired")?;
            ensure!(Timestamp::now() >= end.parse()?, "it was cut early");
            has(&client.refusal(&["-J", "jump", node, "true"]).await?, "gardener@127.0.0.1: Permission denied")?;
            logged(testbed, &["ssh login refused", "cause=Expired"]).await
        };
        let outcome = outage.await;
        kill(server, Signal::SIGCONT)?;
        outcome?;
        testbed.hub.until_gone(&bastion).await
    }
}
