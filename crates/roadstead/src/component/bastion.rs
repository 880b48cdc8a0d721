//! The flags, facts and wiring of the bastion component.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::builder::RangedU64ValueParser;
use ipnet::IpNet;
use roadstead_api::bastion::{BastionConnection, BastionPolicy};
use roadstead_api::cidr::range;
use roadstead_api::duration;
use roadstead_api::gardener;
use roadstead_api::gardener::operations::Bastion;
use roadstead_bastion::controller::standalone::Standalone;
use roadstead_bastion::controller::{self, Entrance, extension, garden, webhook};
use roadstead_bastion::host_key::HostKey;
use roadstead_bastion::jump;
use roadstead_bastion::rules::ceiling::Limits;
use roadstead_runtime::{ClientOptions, Connection, Resource, Rights};
use tokio::net::TcpListener;

use super::{Component, Facts};
use crate::controller::settings::{address, period};
use crate::controller::{Process, Running, cannot_listen};
use crate::error::{UserError, is_transient};

const DEFAULT_PORT: u16 = 2222;
/// Leaves time for the audit records within the process's own deadline.
const LONGEST_DRAIN: Duration = Duration::from_secs(15);

pub(super) const FACTS: Facts = Facts {
    family: "roadstead-bastion",
    crds: || {
        let members = roadstead_api::roadstead::crds().into_iter().filter(|it| it.spec.names.kind == "MemberCluster");
        members.chain(gardener::crds()).chain(roadstead_api::bastion::crds()).collect()
    },
    main_kinds: &[],
    // The jump host's are apart, since it may have an account of its own.
    rights: |namespace| controller::rights(namespace).and(roadstead_fleet::rights(namespace)),
    viewers: || {
        [Resource::of::<Bastion>(), Resource::of::<BastionConnection>(), Resource::of::<BastionPolicy>()]
            .iter()
            .fold(Rights::new(), |rights, kind| rights.allow(kind, Rights::READ))
    },
    // Not Shoots or policies: whoever writes those chooses what Bastions may reach.
    editors: || {
        Rights::new()
            .allow(&Resource::of::<Bastion>(), &["create", "update", "patch", "delete", "deletecollection"])
            .allow(&Resource::of::<BastionConnection>(), &["delete", "deletecollection"])
    },
};

/// What else there is of Gardener.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// `garden` where Gardener serves Bastions, and otherwise `standalone`
    Auto,
    /// With no Gardener
    Standalone,
    /// Beside Gardener: only delete Bastions that have ended
    Garden,
    /// In a Seed, in place of a provider's jump VMs
    Extension,
}

/// The halves of the component, which can be separate processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    Controller,
    JumpHost,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "bastion")]
pub struct Settings {
    /// What else there is of Gardener
    #[arg(long, env = "ROADSTEAD_BASTION_MODE", value_name = "MODE", default_value = "auto")]
    pub bastion_mode: Mode,
    /// The parts to run. A process that runs only the jump host takes no Lease
    #[arg(long, env = "ROADSTEAD_BASTION_PARTS", value_name = "LIST", default_value = "controller,jump-host")]
    #[arg(value_delimiter = ',')]
    pub bastion_parts: Vec<Part>,
    /// How long a Bastion lasts after a heartbeat
    #[arg(long, env = "ROADSTEAD_BASTION_TIME_TO_LIVE", value_name = "DURATION", default_value = "1h")]
    #[arg(value_parser = period)]
    pub bastion_time_to_live: Duration,
    /// The age at which a Bastion is deleted, whatever its heartbeats
    #[arg(long, env = "ROADSTEAD_BASTION_MAX_LIFETIME", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = period)]
    pub bastion_max_lifetime: Duration,
    /// How long a connection may carry nothing [default: for ever]
    #[arg(long, env = "ROADSTEAD_BASTION_IDLE_TIMEOUT", value_name = "DURATION", value_parser = period)]
    pub bastion_idle_timeout: Option<Duration>,
    /// The ports of nodes that may be reached, where no BastionPolicy lists others
    #[arg(long, env = "ROADSTEAD_BASTION_PORTS", value_name = "LIST", default_value = "22")]
    #[arg(value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    pub bastion_ports: Vec<u16>,
    /// How many Bastions are worked on at once
    #[arg(long, env = "ROADSTEAD_BASTION_WORKERS", value_name = "N", default_value = "5", value_parser = count())]
    pub bastion_workers: usize,
    /// As an extension: the providers whose Bastions to answer
    #[arg(long, env = "ROADSTEAD_BASTION_EXTENSION_TYPES", value_name = "LIST", value_delimiter = ',')]
    pub bastion_extension_types: Vec<String>,
    /// As an extension: the garden's kubeconfig [default: $GARDEN_KUBECONFIG]
    #[arg(long, env = "ROADSTEAD_GARDEN_KUBECONFIG", value_name = "FILE")]
    pub garden_kubeconfig: Option<PathBuf>,
    /// As an extension: this Seed's name, to watch only its own Bastions [default: $SEED_NAME]
    #[arg(long, env = "ROADSTEAD_SEED_NAME", value_name = "NAME")]
    pub seed_name: Option<String>,
    /// For the jump host [default: :2222, or a free port if that is taken]
    #[arg(long, env = "ROADSTEAD_SSH_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub ssh_listen: Option<SocketAddr>,
    /// Where users reach the jump host; the port is 22 unless given [default: that listener's address]
    #[arg(long, env = "ROADSTEAD_SSH_ADVERTISE", value_name = "HOST[:PORT]", value_parser = advertised)]
    pub ssh_advertise: Option<(String, u16)>,
    /// The ranges of load balancers that send the PROXY protocol
    #[arg(long, env = "ROADSTEAD_SSH_PROXIES", value_name = "LIST", value_delimiter = ',', value_parser = range)]
    pub ssh_proxies: Vec<IpNet>,
    /// Ranges in which a node may be reached although its address is loopback, link-local or this machine's
    #[arg(long, env = "ROADSTEAD_SSH_ALLOW_TARGETS", value_name = "LIST", value_delimiter = ',', value_parser = range)]
    pub ssh_allow_targets: Vec<IpNet>,
    /// How long a client has to log in
    #[arg(long, env = "ROADSTEAD_SSH_LOGIN_TIMEOUT", value_name = "DURATION", default_value = "20s")]
    #[arg(value_parser = period)]
    pub ssh_login_timeout: Duration,
    /// The most logins, and the most tunnels, on this replica. One namespace may have a quarter
    #[arg(long, env = "ROADSTEAD_SSH_MAX_CONNECTIONS", value_name = "N", default_value = "4096")]
    #[arg(value_parser = count())]
    pub ssh_max_connections: usize,
    /// How long connections may go on after SIGTERM, up to 15s
    #[arg(long, env = "ROADSTEAD_SSH_DRAIN", value_name = "DURATION", default_value = "10s", value_parser = drain)]
    pub ssh_drain: Duration,
}

/// Whether a process runs the jump host and nothing else, and so has no business with Leases or webhooks.
pub fn is_jump_host_alone(settings: &crate::controller::Settings) -> bool {
    Component::chosen(&settings.components) == [Component::Bastion]
        && !settings.bastion.bastion_parts.contains(&Part::Controller)
}

/// Where nobody asked for this component by name, a lasting failure is no reason to stop the others. A transient one
/// is, since nothing but a restart would try again.
pub(super) async fn start(process: &Process) -> Result<Running> {
    let settings = &process.settings;
    let is_wanted = !settings.components.is_empty() || settings.bastion.ssh_advertise.is_some();
    match start_parts(process).await {
        Err(error) if !is_wanted && !is_transient(&error) => {
            tracing::warn!("Bastions will not work: {error:#}");
            Ok(Running::default())
        }
        started => started,
    }
}

async fn start_parts(process: &Process) -> Result<Running> {
    let Process { settings, hub, namespace, .. } = process;
    let (mode, runs) = (mode(process).await?, |part| settings.bastion.bastion_parts.contains(&part));
    if !runs(Part::Controller) && !is_jump_host_alone(settings) {
        bail!(
            UserError::new("a jump host without its controller must run alone").with_hint("add `--components bastion`")
        );
    }
    tracing::info!(?mode, "starting the bastion component");
    if mode == Mode::Garden {
        if runs(Part::Controller) {
            garden::start(&context(process));
        }
        return Ok(Running::default());
    }

    let host_key = if runs(Part::Controller) {
        HostKey::ensure(hub, namespace).await
    } else {
        HostKey::wait(hub, namespace).await
    };
    let host_key = host_key.with_context(|| {
        UserError::new("the jump host has no key")
            .with_hint("`roadstead rbac -n NAMESPACE` prints the namespace and the rights that are needed")
    })?;
    let mut entrance = Entrance { address: settings.bastion.ssh_advertise.clone(), host_key: host_key.public()? };
    if runs(Part::JumpHost) {
        let own = start_jump_host(process, host_key, mode).await?;
        entrance.address =
            entrance.address.or((!own.ip().is_unspecified()).then(|| (own.ip().to_string(), own.port())));
    }
    if !runs(Part::Controller) {
        return Ok(Running::default());
    }
    if mode == Mode::Extension {
        extension::start(&context(process), extension_options(process).await?, entrance);
        return Ok(Running::default());
    }

    let seal = process.authority().await?.map(|authority| authority.seal);
    let controller = Standalone::start(&context(process), process.fleet().await?, seal, entrance);
    let hooks = if settings.webhooks { webhook::hooks(process.user_name().await?) } else { Vec::new() };
    Ok(Running { router: webhook::router(controller), hooks, ..Running::default() })
}

async fn mode(Process { settings, hub, .. }: &Process) -> Result<Mode> {
    let asked = settings.bastion.bastion_mode;
    if matches!(asked, Mode::Garden | Mode::Extension) {
        return Ok(asked);
    }
    match roadstead_bastion::is_garden(hub).await.context("cannot learn whether Gardener serves Bastions here")? {
        false => Ok(Mode::Standalone),
        true if asked == Mode::Auto => Ok(Mode::Garden),
        true => bail!(
            UserError::new("Gardener serves Bastions in this cluster, so the bastion component cannot stand alone")
                .with_hint("leave out `--bastion-mode`")
        ),
    }
}

fn context(process: &Process) -> controller::Context {
    let settings = &process.settings.bastion;
    controller::Context {
        hub: process.hub.fenced(process.fence.clone()),
        watches: process.watches.clone(),
        events: process.events.clone(),
        fence: process.fence.clone(),
        health: process.health.clone(),
        metrics: process.metrics.clone(),
        shutdown: process.shutdown.clone(),
        limits: Limits {
            time_to_live: settings.bastion_time_to_live,
            max_lifetime: settings.bastion_max_lifetime,
            idle_timeout: settings.bastion_idle_timeout,
            ports: settings.bastion_ports.iter().copied().collect(),
        },
        workers: settings.bastion_workers,
    }
}

/// Gardener tells its extensions of the garden and the Seed through variables of its own.
async fn extension_options(process: &Process) -> Result<extension::Options> {
    let settings = &process.settings.bastion;
    let kubeconfig = settings.garden_kubeconfig.clone().or(std::env::var_os("GARDEN_KUBECONFIG").map(PathBuf::from));
    let Some(kubeconfig) = kubeconfig.filter(|_| !settings.bastion_extension_types.is_empty()) else {
        bail!(UserError::new("an extension needs `--bastion-extension-types` and `--garden-kubeconfig`"));
    };
    let options = ClientOptions { cluster: "garden".to_owned(), ..process.settings.client_options() };
    let garden = Connection::infer(Some(&kubeconfig), None, options).await;
    Ok(extension::Options {
        types: settings.bastion_extension_types.clone(),
        garden: garden.context(UserError::new("cannot use `--garden-kubeconfig`"))?.fenced(process.fence.clone()),
        seed: settings.seed_name.clone().or(std::env::var("SEED_NAME").ok()),
    })
}

async fn start_jump_host(process: &Process, key: HostKey, mode: Mode) -> Result<SocketAddr> {
    let settings = &process.settings.bastion;
    let listener = listen(settings).await.with_context(|| cannot_listen("ssh"))?;
    let address = listener.local_addr()?;
    tracing::info!(listener = "ssh", %address, "listening");
    let context = jump::Context {
        hub: process.hub.clone(),
        watches: process.watches.clone(),
        health: process.health.clone(),
        metrics: process.metrics.clone(),
        shutdown: process.shutdown.serving(),
    };
    let options = jump::Options {
        is_extension: mode == Mode::Extension,
        proxies: settings.ssh_proxies.clone(),
        allowed_targets: settings.ssh_allow_targets.clone(),
        login_timeout: settings.ssh_login_timeout,
        max_connections: settings.ssh_max_connections,
        drain: settings.ssh_drain,
        renew_period: process.settings.clusters.lease_duration,
    };
    jump::start(&context, listener, key, options)?;
    Ok(address)
}

/// A port that nobody asked for or was told of is no reason to stop the other components.
async fn listen(settings: &Settings) -> Result<TcpListener> {
    if let Some(address) = settings.ssh_listen {
        return Ok(TcpListener::bind(address).await?);
    }
    let usual = address(&DEFAULT_PORT.to_string()).map_err(anyhow::Error::msg)?;
    match TcpListener::bind(usual).await {
        Err(_) if settings.ssh_advertise.is_none() => Ok(TcpListener::bind((usual.ip(), 0)).await?),
        bound => Ok(bound?),
    }
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1_000_000)
}

fn drain(text: &str) -> Result<Duration, String> {
    let drain = duration::parse(text).map_err(|error| error.to_string())?;
    (drain <= LONGEST_DRAIN).then_some(drain).ok_or_else(|| format!("it may be at most {LONGEST_DRAIN:?}"))
}

fn advertised(text: &str) -> Result<(String, u16), &'static str> {
    const PROBLEM: &str = "write the host name or address that users connect to, and perhaps `:PORT`";
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => {
            (host, port.parse().map_err(|_| PROBLEM)?)
        }
        _ => (text, 22),
    };
    let host = host.trim_matches(['[', ']']);
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    let is_reachable = host.parse::<IpAddr>().map_or(is_name, |address| !address.is_unspecified());
    (is_reachable && port != 0).then(|| (host.to_owned(), port)).ok_or(PROBLEM)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_address_is_one_that_a_client_can_dial() {
        for (text, expected) in [
            ("jump.example", Some(("jump.example", 22))),
            ("192.0.2.1:2222", Some(("192.0.2.1", 2222))),
            ("2001:db8::1", Some(("2001:db8::1", 22))),
            ("[2001:db8::1]", Some(("2001:db8::1", 22))),
            ("[2001:db8::1]:2222", Some(("2001:db8::1", 2222))),
            ("0.0.0.0", None),
            (":2222", None),
            ("jump.example:0", None),
            ("ssh://jump.example", None),
        ] {
            assert_eq!(advertised(text).ok(), expected.map(|(host, port)| (host.to_owned(), port)), "{text}");
        }
    }
}
