//! What a terminal adds to a keystroke, beside a client that goes to the machine directly, and what many of them take.

use std::{fs, sync::Arc, time::Instant};

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::AttachParams};
use roadstead_e2e::{
    Controller, Testbed, eventually,
    labs::{self, Account, Site},
    manifest,
    ssh::{Key, Sshd},
};
use roadstead_sandbox::{NodeShape, Nodes, Options};
use russh::{
    client::{self, Config, Handler},
    keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate},
};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _},
    task::JoinSet,
};

use crate::row;

/// The network is the sandbox's own, so this is free.
const SSHD_PORT: u16 = 2022;
const KEYSTROKES: usize = 2000;
const PODS: usize = 10;
/// Leaves the echo to the terminal's driver, the same for both clients.
const IDLE: &str = "echo re$((1 + 1))ady; exec cat >/dev/null\n";

/// Each terminal is on a machine of its own, and so has its own SSH connection.
pub async fn over_ssh(count: usize) -> Result<()> {
    let stage = Stage::start().await?;
    let (hub, key) = (&stage.testbed.hub, Key::generate("ed25519").await?);
    let _sshd = Sshd::start(&stage.testbed, None, ([127, 0, 0, 1], SSHD_PORT).into(), &key).await?;
    let private_key = fs::read_to_string(key.path())?;
    let secret = manifest::object("v1", "Secret", "key").with(json!({"stringData": {"private_key": private_key}}));
    hub.create(secret.in_namespace(labs::NAMESPACE)).await?;
    let learner = stage.user("learner").await?;
    let make = async |number| {
        let spec = json!({"user": "learner", "secret_name": "key", "ssh_username": "root"});
        let machine = labs::object("VirtualMachine", &format!("host-{number}")).spec(spec);
        let machine = hub.create(machine.annotate("sshEndpoint", &format!("127.0.0.1:{SSHD_PORT}"))).await?;
        hub.patch_status(&machine, json!({"status": "running"})).await?;
        anyhow::Ok((learner.clone(), machine.name().to_owned()))
    };
    let seats: Vec<_> = stream::iter(0..count).map(make).buffered(8).try_collect().await?;

    let config = Arc::new(Config { nodelay: true, ..Config::default() });
    let mut direct = client::connect(config, stage.testbed.sandbox.forward(SSHD_PORT).await?, Trusting).await?;
    let key = PrivateKeyWithHashAlg::new(Arc::new(PrivateKey::from_openssh(private_key)?), None);
    ensure!(direct.authenticate_publickey("root", key).await?.success(), "the key was refused");
    let channel = direct.channel_open_session().await?;
    channel.request_pty(false, "xterm", 80, 40, 0, 0, &[]).await?;
    channel.request_shell(false).await?;
    stage.measure("SSH", &seats, tokio::io::split(channel.into_stream())).await
}

/// A node has room for too few pods to give each terminal its own, so staff open many in each.
pub async fn in_pods(count: usize) -> Result<()> {
    let stage = Stage::start().await?;
    let hub = &stage.testbed.hub;
    let rule = json!({"apiGroups": ["hobbyfarm.io"], "resources": ["virtualmachines/shell"], "verbs": ["create"]});
    let staff = Vec::from_iter((0..count.div_ceil(PODS * 4)).map(|number| format!("staff-{number}")));
    let subjects = Vec::from_iter(staff.iter().map(|name| json!({"kind": "User", "name": name})));
    let binding = json!({"roleRef": {"kind": "Role", "name": "staff"}, "subjects": subjects});
    for (kind, content) in [("Role", json!({"rules": [rule]})), ("RoleBinding", binding)] {
        hub.create(
            manifest::object("rbac.authorization.k8s.io/v1", kind, "staff").in_namespace(labs::NAMESPACE).with(content),
        )
        .await?;
    }
    for name in (0..PODS).map(|number| format!("pod-{number}")) {
        let container = json!({"name": "machine", "image": "busybox", "command": ["sleep", "inf"]});
        let pod =
            manifest::object("v1", "Pod", &name).in_namespace(labs::NAMESPACE).spec(json!({"containers": [container]}));
        let pod = eventually("the namespace takes pods", async || hub.create(pod.clone()).await).await?;
        hub.until(&pod, "runs", |pod| pod.phase() == "Running").await?;
        let machine = hub.create(labs::object("VirtualMachine", &name).spec(json!({"user": "learner"}))).await?;
        hub.patch_status(&machine, json!({"status": "running", "cluster": "hub"})).await?;
    }
    let staff: Vec<_> = stream::iter(&staff).then(|name| stage.user(name)).try_collect().await?;
    let seat = |number: usize| (staff[number / (PODS * 4)].clone(), format!("pod-{}", number % PODS));

    let pods = Api::<Pod>::namespaced(hub.client(), labs::NAMESPACE);
    let mut direct = pods.exec("pod-0", ["sh"], &AttachParams::interactive_tty()).await?;
    let ends = direct.stdout().zip(direct.stdin()).context("the shell has no terminal")?;
    stage.measure("pod exec", &Vec::from_iter((0..count).map(seat)), ends).await
}

struct Stage {
    testbed: Arc<Testbed>,
    site: Site,
    shell: Controller,
    _api: Controller,
}

impl Stage {
    async fn start() -> Result<Self> {
        let (nodes, shape) = (Some(Nodes::Containers), NodeShape::default());
        let testbed = Testbed::start_with(|options| Options { nodes, shape, ..options }).await?;
        let api = testbed.run(&["--components=labs", "--labs-parts=api"]).await?;
        let shell = testbed.run(&["--components=labs", "--labs-parts=shell"]).await?;
        Ok(Self { site: Site::of(&api, &shell).await?, testbed, shell, _api: api })
    }

    async fn user(&self, name: &str) -> Result<Account> {
        self.testbed.hub.create(labs::user(name, "no-code")?).await?;
        eventually("the user can sign in", async || self.site.sign_in(name).await).await
    }

    /// Opens every terminal, and then types in turn into one of them and into `direct`.
    async fn measure(
        &self,
        transport: &str,
        seats: &[(Account, String)],
        (mut output, mut input): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let open = async |(account, machine): &(Account, String)| {
            let mut terminal = account.terminal(machine).await?;
            terminal.send(IDLE).await?;
            terminal.until("re2ady").await.map(|_| terminal)
        };
        let ((last, others), mut idlers) = (seats.split_last().context("there are no seats")?, JoinSet::new());
        let mut opening = stream::iter(others).map(open).buffer_unordered(4);
        while let Some(terminal) = opening.try_next().await? {
            idlers.spawn(terminal.idle());
        }
        let mut terminal = open(last).await?;
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.shell.id().context("the shell server has ended")?))?;
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok());
        let mebibytes = resident.context("the kernel does not say")? / 1024.0;
        let open = self.shell.metric("roadstead_labs_shell_terminals", &[]).await?;
        ensure!(open == seats.len() as f64, "only {open} terminals stayed open");
        println!("| Memory with {open} terminals, {transport} | {mebibytes:.1} MiB | | |");

        input.write_all(IDLE.as_bytes()).await?;
        let mut screen = Vec::new();
        while !screen.ends_with(b"re2ady") {
            screen.push(output.read_u8().await?);
        }
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..KEYSTROKES {
            let began = Instant::now();
            terminal.send("#").await?;
            terminal.until("#").await?;
            ours.push(began.elapsed());

            let began = Instant::now();
            input.write_all(b"#").await?;
            while output.read_u8().await? != b'#' {}
            theirs.push(began.elapsed());
        }
        row(&format!("A keystroke's echo, {transport}, through Roadstead"), ours);
        row(&format!("A keystroke's echo, {transport}, directly"), theirs);
        Ok(())
    }
}

struct Trusting;

impl Handler for Trusting {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }
}
