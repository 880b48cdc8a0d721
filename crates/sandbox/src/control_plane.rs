//! One real Kubernetes control plane: etcd, the API server and, if wanted, the controller manager and scheduler.
//!
//! The API server's is the only port, and it is reserved before the server starts, so any number of control planes
//! can start at once. etcd listens on a socket in the private folder, where other users cannot reach it.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    core::v1::{ConfigMap, ServiceAccount},
    rbac::v1::ClusterRole,
};
use kube::{Api, Client, Config, api::DeleteParams};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::{
    containers::Machine,
    etcd, files, kubeconfig, loopback,
    pki::{ADMINISTRATORS, Authority, new_key},
    programs::{self, Program},
    service::{self, Services},
};

/// The addresses of Services, the same in every cluster.
pub(crate) const SERVICE_RANGE: &str = "10.96.0.0/16";

/// The address of the `kubernetes` Service: the first in [`SERVICE_RANGE`].
const KUBERNETES_SERVICE: &str = "10.96.0.1";

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";

/// The ConfigMap that the controller manager keeps in every namespace, and puts back if it is deleted.
const ROOT_CERTIFICATE: &str = "kube-root-ca.crt";

/// The name under which the API server calls aggregated APIs.
const FRONT_PROXY: &str = "front-proxy-client";

/// Each controller costs watches and start-up time, so only those that workloads need are run.
const CONTROLLERS: &[&str] = &[
    "certificatesigningrequest-signing-controller",
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "endpointslice-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourcequota-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "serviceaccount-token-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
];

/// These watch for kubelets that stop reporting, which a simulated node never starts to do.
const NODE_CONTROLLERS: &[&str] = &["node-lifecycle-controller", "taint-eviction-controller"];

/// How much of a control plane to run. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Components {
    /// etcd and the API server. Objects change only when a client changes them, and pods need no service account.
    #[default]
    ApiServer,
    /// The controller manager too: garbage collection, Jobs, Deployments, service accounts and the like.
    Controllers,
    /// The scheduler too.
    Scheduler,
}

/// Whether etcd waits for the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// It does not, which suits data that is thrown away.
    #[default]
    Unsynced,
    /// It syncs each write, as in production. For benchmarks.
    Synced,
}

/// What [`ControlPlane::start`] runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct ControlPlaneOptions {
    /// Which programs run.
    pub components: Components,
    /// Whether etcd waits for the disk.
    pub durability: Durability,
}

impl From<Components> for ControlPlaneOptions {
    fn from(components: Components) -> Self {
        Self { components, ..Self::default() }
    }
}

/// A running control plane with RBAC and the aggregation layer on. It ends when dropped, or when this process dies.
pub struct ControlPlane {
    // Dropped in this order: the processes, then the port and the folder that they use.
    services: Services,
    site: Site,
    authority: Authority,
    kubeconfig: PathBuf,
    config: Config,
    temporary: Option<TempDir>,
}

/// Where a control plane runs.
pub(crate) struct Site {
    name: String,
    folder: PathBuf,
    port: u16,
    host: Host,
}

enum Host {
    /// This machine's loopback, with no kubelets.
    Loopback { _reserved: TcpSocket },
    /// A machine on the sandbox's network, where kubelets reach it.
    Machine(Arc<Machine>),
}

impl Site {
    /// On a free loopback port.
    pub fn loopback(name: &str, folder: PathBuf) -> Result<Self> {
        // Bound but not listening: the API server shares the port, and the kernel gives it to nobody else.
        let reserved = TcpSocket::new_v4()?;
        reserved.set_reuseport(true)?;
        reserved.bind(loopback(0))?;
        let port = reserved.local_addr()?.port();
        Ok(Self { name: name.to_owned(), folder, port, host: Host::Loopback { _reserved: reserved } })
    }

    /// On `port` of `machine`. The caller relays the same port of its own loopback there.
    pub fn machine(name: &str, folder: PathBuf, machine: Arc<Machine>, port: u16) -> Self {
        Self { name: name.to_owned(), folder, port, host: Host::Machine(machine) }
    }

    fn context<'a>(&'a self, authority: &'a Authority) -> kubeconfig::Context<'a> {
        kubeconfig::Context { name: &self.name, server: loopback(self.port), authority }
    }
}

impl ControlPlane {
    /// Starts a control plane on loopback, in a temporary folder, and waits until it is ready.
    pub async fn start(options: impl Into<ControlPlaneOptions>) -> Result<Self> {
        programs::fetch_all(&[Program::Etcd, Program::ApiServer]).await?;
        let temporary = tempfile::Builder::new().prefix("roadstead-").tempdir()?;
        let site = Site::loopback("sandbox", temporary.path().join("control-plane"))?;
        let mut plane = Self::start_at(site, options.into()).await?;
        plane.temporary = Some(temporary);
        Ok(plane)
    }

    pub(crate) async fn start_at(site: Site, options: ControlPlaneOptions) -> Result<Self> {
        let authority = Authority::generate(&format!("{} authority", site.name))?;
        let text = kubeconfig::for_administrator(&[site.context(&authority)])?;
        let mut plane = Self {
            services: Services::new(&site.folder),
            kubeconfig: files::write(site.folder.join("kubeconfig"), &text)?,
            config: kubeconfig::load(&text).await?,
            site,
            authority,
            temporary: None,
        };
        plane.run(options).await?;
        Ok(plane)
    }

    /// Reads the authority of the control plane that runs in `folder`.
    pub(crate) fn load_authority(folder: &Path) -> Result<Authority> {
        Authority::load(&folder.join("pki"), "ca")
    }

    /// The path of an administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a kubeconfig for `user` in up to two `groups`, who has only the rights that RBAC grants.
    pub fn kubeconfig_for(&self, user: &str, groups: &[&str]) -> Result<PathBuf> {
        let context = self.site.context(&self.authority);
        kubeconfig::write_for_user(&self.site.folder.join("users"), &kubeconfig::render(&[context], user, groups)?)
    }

    /// A new administrator's client, tied to the calling Tokio runtime.
    pub fn client(&self) -> Client {
        kubeconfig::connect(&self.config).expect("the same settings made a client at start")
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        kubeconfig::url(self.address())
    }

    pub(crate) fn address(&self) -> SocketAddr {
        loopback(self.site.port)
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.authority
    }

    /// Fails if one of the programs has exited.
    pub(crate) fn check(&mut self) -> Result<()> {
        self.services.check()
    }

    /// Where its keys, data and logs are.
    pub(crate) fn folder(&self) -> &Path {
        &self.site.folder
    }

    /// Kills the API server, starts it again and waits until it is ready. Its clients find it again by themselves.
    pub(crate) async fn restart_api_server(&mut self) -> Result<()> {
        self.services.stop(&[API_SERVER]);
        self.resume_api_server().await
    }

    /// Kills the controller manager, starts it again and waits until it acts.
    pub(crate) async fn restart_controller_manager(&mut self) -> Result<()> {
        self.services.stop(&[CONTROLLER_MANAGER]);
        self.resume_controller_manager().await
    }

    /// Stops every program, and starts them again on the snapshot that [`etcd::unpack`] has prepared.
    pub(crate) async fn restart_on_snapshot(&mut self) -> Result<()> {
        self.services.stop(&[ETCD, API_SERVER, CONTROLLER_MANAGER, SCHEDULER]);
        etcd::replace_data(self.folder())?;
        self.services.resume(&[ETCD])?;
        self.resume_api_server().await?;
        self.services.resume(&[SCHEDULER])?;
        self.resume_controller_manager().await
    }

    async fn resume_controller_manager(&mut self) -> Result<()> {
        self.services.resume(&[CONTROLLER_MANAGER])?;
        // The controller manager gives up if the API server goes while it starts, so wait until it acts.
        let published = Api::<ConfigMap>::namespaced(self.client(), "kube-node-lease");
        let _ = published.delete(ROOT_CERTIFICATE, &DeleteParams::default()).await;
        let acts = || async { Ok(published.get(ROOT_CERTIFICATE).await.map(drop)?) };
        self.services.wait_for("the controller manager", acts).await
    }

    async fn resume_api_server(&mut self) -> Result<()> {
        self.services.resume(&[API_SERVER])?;
        let client = self.client();
        self.services.wait_for("the API server", || is_serving(client.clone())).await
    }

    async fn run(&mut self, options: ControlPlaneOptions) -> Result<()> {
        let client = kubeconfig::connect(&self.config)?;
        self.services.start(ETCD, self.etcd(options.durability)?)?;
        self.services.start(API_SERVER, self.api_server(options.components)?)?;
        self.services.wait_for("the API server", || is_serving(client.clone())).await?;
        if options.components >= Components::Controllers {
            self.services.start(CONTROLLER_MANAGER, self.controller_manager()?)?;
            if options.components >= Components::Scheduler {
                self.services.start(SCHEDULER, self.scheduler()?)?;
            }
            self.services.wait_for("the controller manager", || has_controllers(client.clone())).await?;
        }
        Ok(())
    }

    fn command(&self, program: Program) -> Result<Command> {
        Ok(match &self.site.host {
            Host::Loopback { .. } => service::command(program.path()?),
            Host::Machine(machine) => machine.command(program.path()?),
        })
    }

    fn etcd(&self, durability: Durability) -> Result<Command> {
        let mut command = self.command(Program::Etcd)?;
        command.args([
            &format!("--data-dir={}", etcd::DATA),
            &format!("--listen-client-urls={}", etcd::SOCKET),
            &format!("--advertise-client-urls={}", etcd::SOCKET),
            &format!("--listen-peer-urls={}", etcd::PEER_SOCKET),
            // A lone member has nobody to wait for before it elects itself. Faster ticks cost CPU when idle.
            "--heartbeat-interval=50",
            "--election-timeout=250",
            "--logger=zap",
            "--log-level=error",
        ]);
        if durability == Durability::Unsynced {
            command.arg("--unsafe-no-fsync");
        }
        Ok(command)
    }

    fn api_server(&self, components: Components) -> Result<Command> {
        let pki = self.site.folder.join("pki");
        self.authority.root.save(&pki, "ca")?;
        let names =
            ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
        let mut hosts =
            Vec::from_iter(["127.0.0.1", "localhost", KUBERNETES_SERVICE].into_iter().chain(names).map(String::from));
        if let Host::Machine(machine) = &self.site.host {
            hosts.push(machine.address.to_string());
        }
        self.authority.server("kube-apiserver", hosts)?.save(&pki, "server")?;
        self.authority.client("kube-apiserver", &[ADMINISTRATORS])?.save(&pki, "kubelet-client")?;
        // A separate authority, or any user's certificate could claim to speak for other users.
        let proxy_authority = Authority::generate("front proxy authority")?;
        proxy_authority.root.save(&pki, "front-proxy-ca")?;
        proxy_authority.client(FRONT_PROXY, &[])?.save(&pki, "front-proxy")?;
        let token_key = new_key()?;
        files::write(pki.join("tokens.key"), token_key.serialize_pem())?;
        files::write(pki.join("tokens.pub"), token_key.public_key_pem())?;

        let mut command = self.command(Program::ApiServer)?;
        command.args([
            &format!("--etcd-servers={}", etcd::SOCKET),
            &format!("--secure-port={}", self.site.port),
            "--permit-port-sharing",
            "--tls-cert-file=pki/server.crt",
            "--tls-private-key-file=pki/server.key",
            "--client-ca-file=pki/ca.crt",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            "--service-account-key-file=pki/tokens.pub",
            "--service-account-signing-key-file=pki/tokens.key",
            &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--requestheader-client-ca-file=pki/front-proxy-ca.crt",
            &format!("--requestheader-allowed-names={FRONT_PROXY}"),
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--proxy-client-cert-file=pki/front-proxy.crt",
            "--proxy-client-key-file=pki/front-proxy.key",
            "--allow-privileged",
        ]);
        // With no kubelets, nothing would lift a new node's not-ready taint.
        let disabled = match components {
            Components::ApiServer => "TaintNodesByCondition,ServiceAccount",
            Components::Controllers | Components::Scheduler => "TaintNodesByCondition",
        };
        match &self.site.host {
            Host::Loopback { .. } => command.args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                &format!("--disable-admission-plugins={disabled}"),
            ]),
            Host::Machine(machine) => command.args([
                &format!("--advertise-address={}", machine.address),
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-certificate-authority=pki/ca.crt",
                "--kubelet-client-certificate=pki/kubelet-client.crt",
                "--kubelet-client-key=pki/kubelet-client.key",
            ]),
        };
        Ok(command)
    }

    fn controller_manager(&self) -> Result<Command> {
        let controllers = match self.site.host {
            Host::Loopback { .. } => CONTROLLERS.join(","),
            Host::Machine(_) => [CONTROLLERS, NODE_CONTROLLERS].concat().join(","),
        };
        let mut command = self.api_client(Program::ControllerManager, "system:kube-controller-manager")?;
        command.args([
            &format!("--controllers={controllers}"),
            "--root-ca-file=pki/ca.crt",
            "--cluster-signing-kubelet-serving-cert-file=pki/ca.crt",
            "--cluster-signing-kubelet-serving-key-file=pki/ca.key",
            "--service-account-private-key-file=pki/tokens.key",
            "--concurrent-job-syncs=20",
        ]);
        Ok(command)
    }

    fn scheduler(&self) -> Result<Command> {
        self.api_client(Program::Scheduler, "system:kube-scheduler")
    }

    /// The command for a component that is the only one of its kind, and that no client-side limit slows.
    fn api_client(&self, program: Program, user: &str) -> Result<Command> {
        let mut command = self.command(program)?;
        command.arg("--kubeconfig").arg(self.kubeconfig_for(user, &[ADMINISTRATORS])?);
        command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=5000", "--kube-api-burst=5000"]);
        Ok(command)
    }
}

async fn is_serving(client: Client) -> Result<()> {
    client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
    // These are made in the background, and may come after the server calls itself ready.
    for path in ["default", "kube-system/configmaps/extension-apiserver-authentication"] {
        client.request_text(http::Request::get(format!("/api/v1/namespaces/{path}")).body(Vec::new())?).await?;
    }
    Ok(())
}

async fn has_controllers(client: Client) -> Result<()> {
    Api::<ServiceAccount>::namespaced(client.clone(), "default").get("default").await?;
    let rules = Api::<ClusterRole>::all(client).get("admin").await?.rules.unwrap_or_default();
    // `admin` gathers `edit`, which gathers `view`, so the right to read pods is the last to arrive.
    let holds = |list: &[String], word: &str| list.iter().any(|entry| entry == word);
    ensure!(
        rules
            .iter()
            .any(|rule| holds(&rule.verbs, "list") && holds(rule.resources.as_deref().unwrap_or_default(), "pods")),
        "the built-in roles are not aggregated yet"
    );
    Ok(())
}
