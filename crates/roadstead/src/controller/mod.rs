//! The long-running process: wires the components to the hub, and stops them in good order.

mod callbacks;
mod leader;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod observing;
mod process;
pub mod settings;

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use axum::Router;
use roadstead_runtime::{
    Certificates, Connection, Election, ElectionOptions, Fence, Health, Leadership, Metrics, ObjectKey, Registration,
    Rights, Shutdown, logging, serve_http,
};

pub use self::callbacks::Running;
use self::leader::LeaderGauge;
pub use self::observing::observer_rights;
pub use self::process::Process;
pub use self::settings::Settings;
use self::settings::is_in_pod;
use crate::component::{Component, bastion, labs};
use crate::error::UserError;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Within the 30 seconds that Kubernetes gives a pod by default.
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);

/// What the controllers of `components` need in the hub, when their own namespace is `namespace`.
pub fn rights(components: &[Component], namespace: &str) -> Rights {
    let shared = roadstead_runtime::rights(namespace)
        .and(roadstead_access::rights(namespace))
        .and(Certificates::rights(namespace));
    let facts = components.iter().map(|component| component.facts());
    facts.fold(shared, |rights, facts| rights.and(Registration::rights(facts.family)).and((facts.rights)(namespace)))
}

/// Runs until a signal, or until the Lease is lost.
pub async fn run(settings: Settings) -> Result<()> {
    if settings.observe { observing::run(settings).await } else { host(settings, start).await }
}

/// Like [`run`], with whatever `start` starts in place of the components.
pub async fn host<T>(settings: Settings, start: impl AsyncFnOnce(&Process) -> Result<T>) -> Result<()> {
    host_with(settings, Router::new(), start).await
}

/// `reports` are served beside the metrics.
async fn host_with<T>(
    settings: Settings,
    reports: Router,
    start: impl AsyncFnOnce(&Process) -> Result<T>,
) -> Result<()> {
    // russh warns in a client's own words, unquoted, which could pass for audit records.
    let levels = format!("russh=off,{}", settings.log_level);
    logging::init(&levels, settings.log_format).context(UserError::new("cannot start logging"))?;
    let (shutdown, health, metrics) = (Shutdown::on_signals()?, Health::new(), Metrics::new(VERSION));
    let starting = health.hold("start-up");
    let (for_health, for_metrics) = (settings.listeners.health_listen, settings.listeners.metrics_listen);
    let reports = reports.merge(metrics.router());
    let listeners = if for_health == for_metrics && for_health.port() != 0 {
        vec![("health", for_health, health.router(&shutdown).merge(reports))]
    } else {
        vec![("health", for_health, health.router(&shutdown)), ("metrics", for_metrics, reports)]
    };
    for (listener, address, router) in listeners {
        let address = serve_http(address, router, &shutdown).await.with_context(|| cannot_listen(listener))?;
        tracing::info!(listener, %address, "listening");
    }

    let hub = connect(&settings).await?;
    let namespace = settings.namespace.clone().unwrap_or_else(|| hub.default_namespace().to_owned());
    tracing::info!(version = VERSION, hub = hub.config().cluster_url.host(), namespace, "starting");
    let may_lead = !settings.observe && !only_serves(&settings);
    let election = (may_lead && settings.clusters.leader_elect).then(|| election(&settings, &namespace)).transpose()?;
    let fence = match &election {
        Some(election) => election.fence(),
        None if settings.observe => Fence::closed(),
        None => Fence::always(),
    };
    if may_lead {
        metrics.register_collector(Box::new(LeaderGauge(fence.clone())));
    }
    let process = Process::new(settings, namespace, hub, fence, (health, metrics, shutdown));

    // Only a process that has started stands for election, so that one which cannot start holds up no other.
    let Some(_running) = process.shutdown.unless_requested(start(&process)).await.transpose()? else { return Ok(()) };
    let leadership = election.map(|election| election.start(&process.hub));
    drop(starting);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    process.shutdown.spawn_cancellable(memory::trim_now_and_then());
    serve(&process, leadership).await
}

/// Whether a process has no controller, and so neither a Lease nor webhooks.
fn only_serves(settings: &Settings) -> bool {
    let is_console_alone = Component::chosen(&settings.components) == [Component::Console];
    is_console_alone || bastion::is_jump_host_alone(settings) || labs::is_server_alone(settings)
}

async fn serve(process: &Process, leadership: Option<Leadership>) -> Result<()> {
    tokio::select! {
        () = process.shutdown.requested() => {}
        // Whatever this process has decided is stale. It starts again as a standby.
        () = process.fence.lost() => {
            bail!("lost the Lease `{}`; stopping so that another replica leads", lease(&process.settings, &process.namespace))
        }
    }
    tracing::info!("draining");
    let hand_over = async {
        if let Some(leadership) = leadership {
            leadership.release().await;
        }
    };
    if !process.shutdown.drain_and(DRAIN_DEADLINE, hand_over).await {
        tracing::warn!("some work was still under way after {DRAIN_DEADLINE:?}; the next leader picks it up");
    }
    Ok(())
}

pub fn cannot_listen(listener: &str) -> UserError {
    UserError::new(format!("cannot open the {listener} listener"))
        .with_hint(format!("choose an address with `--{listener}-listen`"))
}

async fn connect(settings: &Settings) -> Result<Connection> {
    let options = || settings.client_options();
    let hub = Connection::infer(settings.kubeconfig.as_deref(), settings.context.as_deref(), options()).await;
    let hub = match (hub, &settings.clusters.server) {
        (Ok(hub), Some(server)) => hub.redirected(server, options()).await,
        (hub, _) => hub,
    };
    hub.context(UserError::new("cannot find credentials for the hub"))
}

/// Processes that run different components do not stand against each other.
fn lease(settings: &Settings, namespace: &str) -> ObjectKey {
    let first = Component::chosen(&settings.components).first().copied().unwrap_or(Component::Queue);
    ObjectKey::new(namespace, settings.clusters.lease.as_deref().unwrap_or(first.facts().family))
}

fn election(settings: &Settings, namespace: &str) -> Result<Election> {
    let (defaults, lease_duration) =
        (ElectionOptions::new(lease(settings, namespace)), settings.clusters.lease_duration);
    let options = ElectionOptions {
        // A pod's name is its own, so its restarted container need not wait out the Lease of its former self.
        identity: std::env::var("POD_NAME").ok().filter(|_| is_in_pod()).unwrap_or(defaults.identity),
        lease_duration,
        renew_deadline: lease_duration / 7 * 5,
        renew_period: lease_duration / 7,
        lease: defaults.lease,
    };
    Election::new(options).context(UserError::new("`--lease-duration` cannot be used"))
}

async fn start(process: &Process) -> Result<Vec<(Component, Running)>> {
    let mut running = Vec::new();
    for &component in &process.components {
        running.push((component, component.start(process).await?));
    }
    if only_serves(&process.settings) {
        return Ok(running);
    }
    warn_of_missing_definitions(process).await?;
    if process.settings.webhooks {
        callbacks::start(process, &running).await?;
    } else {
        callbacks::withdraw(process).await;
    }
    Ok(running)
}

/// A kind that is not installed is taken to have no objects, which is right but would puzzle a newcomer.
async fn warn_of_missing_definitions(process: &Process) -> Result<()> {
    let mut missing = Vec::new();
    for (api_version, kind) in process.components.iter().flat_map(|component| component.facts().main_kinds) {
        if process.hub.resolve(api_version, kind).await?.is_none() {
            missing.push(*kind);
        }
    }
    if !missing.is_empty() {
        tracing::warn!(
            "the hub does not serve {}; run `roadstead crds | kubectl apply --server-side -f -`",
            missing.join(", ")
        );
    }
    Ok(())
}
