//! OpenSSH's own client and server, set up for Bastions. All of them run beside the hub's API server.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    process::{Child, Command},
    time::timeout,
};

use crate::{Controller, Object, Output, PATIENCE, Testbed, eventually, manifest};

/// The `apiVersion` of users' Bastions.
pub const OPERATIONS: &str = "operations.gardener.cloud/v1alpha1";
/// The condition that says whether one can be used.
pub const READY: &str = "BastionReady";

/// A key from `ssh-keygen`, in a folder of its own.
pub struct Key {
    folder: TempDir,
    configs: AtomicUsize,
    /// The line of its `.pub` file.
    pub public: String,
}

impl Key {
    /// `kind` is `ed25519`, `ecdsa` or `rsa`.
    pub async fn generate(kind: &str) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("roadstead-e2e-ssh-").tempdir()?;
        succeed(Command::new("ssh-keygen").args(["-q", "-N", "", "-t", kind, "-f"]).arg(folder.path().join("key")))
            .await?;
        let public = fs::read_to_string(folder.path().join("key.pub"))?.trim().to_owned();
        Ok(Self { folder, configs: AtomicUsize::new(0), public })
    }

    /// The private key's file.
    pub fn path(&self) -> String {
        self.folder.path().join("key").to_string_lossy().into_owned()
    }

    /// A Bastion for this key, from loopback.
    pub fn bastion(&self, name: &str, cluster: &str) -> Object {
        let ingress = json!([{"ipBlock": {"cidr": "127.0.0.1/32"}}]);
        let spec = json!({"shootRef": {"name": cluster}, "sshPublicKey": self.public, "ingress": ingress});
        manifest::object(OPERATIONS, "Bastion", name).spec(spec)
    }

    /// A client that uses this key, and knows a Bastion's jump host from its status.
    pub fn client(&self, testbed: &Arc<Testbed>, bastion: &Object) -> Result<Client> {
        let address =
            format!("{}:{}", bastion.text("/status/ingress/ip"), bastion.count("/status/ingress/ports/0/port"));
        self.client_of(testbed, "gardener", address.parse()?, bastion.text("/status/hostKey"))
    }

    /// A client that uses this key, and knows one server as `jump`. Other hosts are taken on trust, as root.
    pub fn client_of(&self, testbed: &Arc<Testbed>, user: &str, address: SocketAddr, host_key: &str) -> Result<Client> {
        let config = self.folder.path().join(format!("config-{}", self.configs.fetch_add(1, Ordering::Relaxed)));
        let known_hosts = config.with_extension("known_hosts");
        fs::write(&known_hosts, format!("jump {host_key}\n"))?;
        let (host, port, key, known_hosts) = (address.ip(), address.port(), self.path(), known_hosts.display());
        let text = format!(
            "Host jump\nHostName {host}\nPort {port}\nUser {user}\nHostKeyAlias jump\n\
             UserKnownHostsFile {known_hosts}\nStrictHostKeyChecking yes\n\
             Host *\nUser root\nIdentityFile {key}\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
             UserKnownHostsFile /dev/null\nStrictHostKeyChecking no\n"
        );
        fs::write(&config, text)?;
        Ok(Client { testbed: testbed.clone(), config })
    }
}

/// One configuration of ssh.
pub struct Client {
    testbed: Arc<Testbed>,
    /// Its file.
    pub config: PathBuf,
}

impl Client {
    /// `ssh` or `scp` with this configuration.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Result<Command> {
        let mut command = Command::from(self.testbed.sandbox.command(program)?);
        command.arg("-F").arg(&self.config).args(arguments).kill_on_drop(true);
        Ok(command)
    }

    /// Runs an ssh that must fail, and returns what it said.
    pub async fn refusal(&self, arguments: &[&str]) -> Result<String> {
        let output = run(&mut self.command("ssh", arguments)?).await?;
        ensure!(output.code == Some(255), "`ssh {}` should be refused: {output:?}", arguments.join(" "));
        Ok(output.stderr)
    }

    /// Opens a tunnel to a server that echoes, and waits until it has.
    pub async fn tunnel(&self, target: impl ToString) -> Result<Tunnel> {
        let mut tunnel = Tunnel::spawn(self.command("ssh", &["-W", &target.to_string(), "jump"])?)?;
        match tunnel.echo().await {
            Ok(()) => Ok(tunnel),
            Err(error) => Err(error.context(tunnel.ended().await?)),
        }
    }
}

/// A running client whose input comes back as its output.
pub struct Tunnel(pub Child);

impl Tunnel {
    /// Starts it.
    pub fn spawn(mut command: Command) -> Result<Self> {
        Ok(Self(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?,
        ))
    }

    /// Sends a line, and waits for it to return.
    pub async fn echo(&mut self) -> Result<()> {
        let (input, output) = self.0.stdin.as_mut().zip(self.0.stdout.as_mut()).context("it has no pipes")?;
        input.write_all(b"ahoy\n").await?;
        let mut answer = [0; 5];
        timeout(PATIENCE, output.read_exact(&mut answer)).await?.context("the tunnel is closed")?;
        ensure!(answer == *b"ahoy\n", "the tunnel answered {answer:?}");
        Ok(())
    }

    /// Waits until it ends although its input is open, and returns what it said.
    pub async fn ended(mut self) -> Result<String> {
        let _input = self.0.stdin.take();
        let output = timeout(PATIENCE, self.0.wait_with_output()).await.context("the tunnel stays open")??;
        Ok(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

/// Debian's sshd, which lets one key in as root. It is killed when dropped.
pub struct Sshd {
    /// The listening process.
    pub process: Child,
    /// Its host key.
    pub host_key: Key,
}

impl Sshd {
    /// Starts it in a sandbox with containers: in a node's network, or else beside the hub's API server.
    pub async fn start(testbed: &Testbed, node: Option<&str>, address: SocketAddr, key: &Key) -> Result<Self> {
        let host_key = Key::generate("ed25519").await?;
        let (config, log) = (host_key.folder.path().join("sshd_config"), host_key.folder.path().join("log"));
        let text = format!(
            "ListenAddress {address}\nHostKey {}\nAuthorizedKeysFile {}.pub\nStrictModes no\nUsePAM no\nUseDNS no\n\
             PermitRootLogin prohibit-password\nPidFile none\nMaxStartups 200\nSubsystem sftp internal-sftp\n",
            host_key.path(),
            key.path(),
        );
        fs::write(&config, text)?;

        let mut command = Command::from(testbed.sandbox.command("env")?);
        if let Some(node) = node {
            command.arg("nsenter").arg(format!("--net=/proc/{}/ns/net", process_of(testbed, "kubelet", node)?));
        }
        // sshd needs a folder under /run, which must not be made on the host.
        let script =
            r#"mount -t tmpfs -o mode=755 tmpfs /run && mkdir -m 755 /run/sshd && exec /usr/sbin/sshd -De -f "$0""#;
        command.args(["unshare", "--mount", "sh", "-c", script]).arg(&config);
        let process = command.stdin(Stdio::null()).stderr(fs::File::create(&log)?).kill_on_drop(true).spawn()?;
        eventually("sshd listens", async || {
            let log = fs::read_to_string(&log)?;
            ensure!(log.contains("Server listening"), "it says: {log}");
            Ok(())
        })
        .await?;
        Ok(Self { process, host_key })
    }
}

/// The id of the sandbox's process of this name that logs to the folder of a node or a cluster.
pub fn process_of(testbed: &Testbed, program: &str, folder: &str) -> Result<i32> {
    let is_wanted = |id: &i32| {
        let is_there = |path: PathBuf| {
            path.strip_prefix(testbed.sandbox.dir()).is_ok_and(|inside| inside.iter().any(|step| step == folder))
        };
        fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|name| name.trim() == program)
            && fs::read_link(format!("/proc/{id}/fd/2")).is_ok_and(is_there)
    };
    let mut ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.find(is_wanted).with_context(|| format!("the sandbox runs no {program} for `{folder}`"))
}

/// Runs a command with no input to its end.
pub async fn run(command: &mut Command) -> Result<Output> {
    let output = timeout(PATIENCE, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output.with_context(|| format!("{command:?} did not end"))??;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

/// Runs a command that must succeed, and returns its standard output.
pub async fn succeed(command: &mut Command) -> Result<String> {
    let output = run(command).await?;
    ensure!(output.code == Some(0), "{command:?} failed: {output:?}");
    Ok(output.stdout)
}

impl Controller {
    /// Where its jump host listens.
    pub fn ssh_address(&self) -> Result<SocketAddr> {
        let log = self.log();
        let line = log.lines().find(|line| line.contains(r#"listener="ssh""#)).context("it has no jump host")?;
        line.split([' ', '=']).find_map(|word| word.parse().ok()).context("it has not logged the address")
    }
}
