//! The long-running process: wires the components to the hub, and stops them in good order.

mod callbacks;
pub mod settings;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use roadstead_access::Seal;
use roadstead_fleet::{Fleet, FleetOptions, ProbeTiming};
use roadstead_ledger::{Ledger, LedgerOptions};
use roadstead_queue::Queue;
use roadstead_runtime::{
    Certificates, Connection, Election, ElectionOptions, Events, Fence, Health, Leadership, Metrics, ObjectKey,
    Registration, Rights, Shutdown, Trust, host_name, logging, serve_http,
};

pub use self::callbacks::LIVE_ROLE;
pub use self::settings::Settings;
use self::settings::is_in_pod;
use crate::component::Component;
use crate::error::UserError;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LEASE: &str = "roadstead";

/// Within the 30 seconds that Kubernetes gives a pod by default.
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);

/// What the controllers of `components` need in the hub, when their own namespace is `namespace`.
pub fn rights(components: &[Component], namespace: &str) -> Rights {
    let shared = roadstead_runtime::rights(namespace)
        .and(roadstead_access::rights(namespace))
        .and(Certificates::rights(namespace))
        .and(Registration::rights(namespace, &[roadstead_queue::live::API]));
    components.iter().fold(shared, |rights, component| rights.and(component.rights(namespace)))
}

/// What every part of the process is started with.
struct Process {
    settings: Settings,
    namespace: String,
    /// Not fenced.
    hub: Connection,
    fence: Fence,
    health: Health,
    metrics: Metrics,
    shutdown: Shutdown,
}

/// Runs until a signal, or until the Lease is lost.
pub async fn run(settings: Settings) -> Result<()> {
    logging::init(&settings.log_level, settings.log_format).context(UserError::new("cannot start logging"))?;
    let (shutdown, health, metrics) = (Shutdown::on_signals()?, Health::new(), Metrics::new(VERSION));
    let starting = health.hold("start-up");
    for (listener, address, router) in [
        ("health", settings.listeners.health_listen, health.router(&shutdown)),
        ("metrics", settings.listeners.metrics_listen, metrics.router()),
    ] {
        let address = serve_http(address, router, &shutdown).await.with_context(|| cannot_listen(listener))?;
        tracing::info!(listener, %address, "listening");
    }

    let hub = connect(&settings).await?;
    let namespace = settings.namespace.clone().unwrap_or_else(|| hub.default_namespace().to_owned());
    tracing::info!(version = VERSION, hub = hub.config().cluster_url.host(), namespace, "starting");
    let election = settings.clusters.leader_elect.then(|| election(&settings, &namespace)).transpose()?;
    let fence = election.as_ref().map_or_else(Fence::always, Election::fence);
    let process = Process { settings, namespace, hub, fence, health, metrics, shutdown };

    // Only a process that has started stands for election, so that one which cannot start holds up no other.
    let Some(_queue) = process.shutdown.unless_requested(start(&process)).await.transpose()? else { return Ok(()) };
    let leadership = election.map(|election| election.start(&process.hub));
    drop(starting);
    serve(&process, leadership).await
}

async fn serve(process: &Process, leadership: Option<Leadership>) -> Result<()> {
    tokio::select! {
        () = process.shutdown.requested() => {}
        // Whatever this process has decided is stale. It starts again as a standby.
        () = process.fence.lost() => bail!("lost the Lease `{}/{LEASE}`; stopping so that another replica leads", process.namespace),
    }
    tracing::info!("draining");
    if !process.shutdown.drain(DRAIN_DEADLINE).await {
        tracing::warn!("some work was still under way after {DRAIN_DEADLINE:?}; the next leader picks it up");
    }
    if let Some(leadership) = leadership {
        leadership.release().await;
    }
    Ok(())
}

fn cannot_listen(listener: &str) -> UserError {
    UserError::new(format!("cannot open the {listener} listener"))
        .with_hint(format!("choose an address with `--{listener}-listen`"))
}

async fn connect(settings: &Settings) -> Result<Connection> {
    let options = || settings.clusters.client_options();
    let hub = Connection::infer(settings.kubeconfig.as_deref(), settings.context.as_deref(), options()).await;
    let hub = match (hub, &settings.clusters.server) {
        (Ok(hub), Some(server)) => hub.redirected(server, options()).await,
        (hub, _) => hub,
    };
    hub.context(UserError::new("cannot find credentials for the hub"))
}

fn election(settings: &Settings, namespace: &str) -> Result<Election> {
    let (defaults, lease_duration) =
        (ElectionOptions::new(ObjectKey::new(namespace, LEASE)), settings.clusters.lease_duration);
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

async fn start(process: &Process) -> Result<Arc<Queue>> {
    let Process { settings, namespace, hub, fence, health, metrics, shutdown } = process;
    let fleet = Fleet::start(hub.clone(), fence.clone(), metrics, shutdown, fleet_options(settings)).await?;
    warn_of_missing_definitions(process).await?;
    let events = Events::start(fleet.hub_connection().clone(), host_name(), shutdown);
    let authority = if settings.webhooks { Some(callbacks::authority(process).await?) } else { None };
    let ledger_hooks =
        authority.as_ref().map(|it| roadstead_ledger::webhook::router(it.reviewer.clone(), it.seal.clone()));
    let options = ledger_options(process, authority.as_ref().map(|authority| authority.seal.clone()));
    let ledger = Ledger::start(fleet.clone(), events.clone(), metrics, shutdown, options);
    let context = roadstead_queue::Context { fleet: fleet.clone(), ledger, events, fence: fence.clone(), authority };
    let options = roadstead_queue::Options {
        namespace: namespace.clone(),
        start_timeout: settings.queue.start_timeout,
        requeue_backoff: settings.queue.requeue_backoff,
    };
    let queue = Queue::start(context, options, metrics, shutdown).await?;
    let watched = queue.clone();
    health.wait_for("caches", move || watched.is_synced());
    match ledger_hooks {
        Some(ledger_hooks) => callbacks::start(process, &fleet, &queue, ledger_hooks).await?,
        None => callbacks::withdraw(process).await,
    }
    Ok(queue)
}

/// A kind that is not installed is taken to have no objects, which is right but would puzzle a newcomer.
async fn warn_of_missing_definitions(process: &Process) -> Result<()> {
    let mut missing = Vec::new();
    for (api_version, kind) in Component::chosen(&process.settings.components).iter().flat_map(|it| it.main_kinds()) {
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

fn fleet_options(settings: &Settings) -> FleetOptions {
    let (clusters, usual) = (&settings.clusters, ProbeTiming::default());
    FleetOptions {
        client: clusters.client_options(),
        static_members: clusters.agents.clone(),
        members_only: !clusters.agents.is_empty(),
        probe: ProbeTiming {
            lost_after: clusters.member_timeout,
            interval: usual.interval.min(clusters.member_timeout / 3),
            deadline: usual.deadline.min(clusters.member_timeout),
            ..usual
        },
        secret_trust: if clusters.trust_member_kubeconfigs { Trust::Operator } else { Trust::Tenant },
    }
}

fn ledger_options(process: &Process, seal: Option<Seal>) -> LedgerOptions {
    let settings = &process.settings;
    let planner = roadstead_planner::Options {
        fair_sharing: settings.queue.fair_sharing,
        dynamic_priority: settings.queue.mcad_dynamic_priority,
        quota_trees: settings.queue.mcad_quota_trees,
        preemption: settings.queue.mcad_preemption,
        head_of_line_hold: settings.queue.mcad_head_of_line_hold,
        hold_lead: settings.queue.reservation_lead,
        ..Default::default()
    };
    LedgerOptions {
        planner,
        namespace: process.namespace.clone(),
        placeholder_image: settings.queue.placeholder_image.clone(),
        seal,
        ..LedgerOptions::default()
    }
}
