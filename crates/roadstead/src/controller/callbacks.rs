//! Everything for which the API server calls Roadstead: admission, conversion and the live API.

use std::any::Any;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use roadstead_runtime::{
    AggregatedApi, Backoff, Certificates, Connection, Endpoint, Hook, Registration, SelfMade, TlsOptions, TlsServer,
};

use super::settings::is_in_pod;
use super::{Process, cannot_listen};
use crate::component::{Component, queue};
use crate::error::UserError;

const DEFAULT_SERVICE: &str = "roadstead";

/// How long a Service goes on sending to a pod that has begun to stop.
const SERVICE_LAG: Duration = Duration::from_secs(3);

/// A component that has started, and what it wants to be called for. With webhooks off, it is not called.
#[derive(Default)]
pub struct Running {
    /// The routes of its `hooks` and `apis`.
    pub router: Router,
    pub hooks: Vec<Hook>,
    pub apis: Vec<AggregatedApi>,
    /// What must not be dropped while the process runs.
    pub _kept: Option<Box<dyn Any>>,
}

/// Serves the calls, and registers for them. With nothing to be called for, no port is opened.
pub(super) async fn start(process: &Process, running: &[(Component, Running)]) -> Result<()> {
    let Process { settings, namespace, hub, fence, shutdown, .. } = process;
    let mut families: BTreeMap<_, (Vec<Hook>, Vec<AggregatedApi>)> = BTreeMap::new();
    let mut router = Router::new();
    for (component, running) in running {
        let (hooks, apis) = families.entry(component.facts().family).or_default();
        hooks.extend_from_slice(&running.hooks);
        apis.extend_from_slice(&running.apis);
        router = router.merge(running.router.clone());
    }
    if process.has_ledger()
        && let Some(authority) = process.authority().await?
    {
        families.entry(queue::FACTS.family).or_default().0.extend(roadstead_ledger::webhook::hooks());
        router = router.merge(roadstead_ledger::webhook::router(authority.reviewer, authority.seal));
    }
    if families.values().all(|(hooks, apis)| hooks.is_empty() && apis.is_empty()) {
        withdraw(process).await;
        return Ok(());
    }

    let server = TlsServer::bind(settings.listeners.webhook_listen).await.with_context(|| cannot_listen("webhook"))?;
    tracing::info!(listener = "webhook", address = %server.address(), "listening");
    let endpoint = endpoint(process, &server)?;
    let certificates = match &settings.listeners.webhook_cert_dir {
        Some(folder) => Certificates::from_folder(folder, shutdown)
            .await
            .context(UserError::new("cannot use `--webhook-cert-dir`"))?,
        None => Certificates::self_made(hub, SelfMade::new(namespace, endpoint.names(namespace)), shutdown).await?,
    };
    let is_direct = matches!(endpoint, Endpoint::Host { .. });
    let linger = if is_direct { Duration::ZERO } else { SERVICE_LAG };
    server.serve(router, &certificates, TlsOptions { ask_for_client_certificate: true, linger }, shutdown);

    if settings.listeners.is_registered_already {
        return Ok(());
    }
    // The queue's family comes last, and with it the live API.
    for (name, (hooks, apis)) in families.into_iter().rev() {
        let registration = Registration { name, namespace: namespace.clone(), endpoint: endpoint.clone(), hooks, apis };
        registration.start(hub, &certificates, fence.clone(), shutdown).await?;
    }
    if process.components.contains(&Component::Queue) {
        queue::registered(process, endpoint, &certificates).await;
        // Behind a Service the proof would never come, since calls reach only the replicas that are ready.
        if is_direct {
            answer_alone(process);
        }
    }
    Ok(())
}

/// For a process that the API server calls directly: ready once a call has come, and no longer called once it stops.
fn answer_alone(Process { hub, health, shutdown, .. }: &Process) {
    let (caller, unproven) = (hub.clone(), health.hold("calls from the API server"));
    shutdown.spawn_cancellable(async move {
        wait_for_a_call(&caller).await;
        drop(unproven);
    });
    // No other replica stands behind this address. If another leads, it registers its own.
    let (hub, stopping) = (hub.with_deadline(SERVICE_LAG), shutdown.clone());
    shutdown.spawn(async move {
        stopping.requested().await;
        Registration::unregister_apis(&hub, queue::APIS).await;
    });
}

/// Undoes what these components left when they ran with webhooks, so that the API server stops calling a server that
/// is not there.
pub(super) async fn withdraw(Process { components, namespace, hub, .. }: &Process) {
    for &component in components {
        let apis = if component == Component::Queue { queue::APIS } else { &[] };
        Registration::unregister(hub, component.facts().family, namespace, apis).await;
    }
    if components.contains(&Component::Queue) {
        queue::withdrawn(hub, namespace).await;
    }
}

fn endpoint(process: &Process, server: &TlsServer) -> Result<Endpoint> {
    let (listeners, address) = (&process.settings.listeners, server.address());
    let service =
        |name: &str| Endpoint::Service { namespace: process.namespace.clone(), name: name.to_owned(), port: 443 };
    Ok(match (&listeners.webhook_service, &listeners.webhook_host) {
        (Some(name), _) => service(name),
        (_, Some(host)) => Endpoint::Host { host: host.clone(), port: address.port() },
        _ if is_in_pod() => service(DEFAULT_SERVICE),
        _ if address.ip().is_unspecified() || (address.ip().is_loopback() && !is_local(&process.hub)) => {
            // Registering anyway would refuse every queued job, for the whole cluster.
            let error = UserError::new(format!("the hub's API server cannot call Roadstead at {address}"));
            return Err(error.with_hint("give `--webhook-listen` and `--webhook-host` an address that it can reach, or pass `--webhooks off`").into());
        }
        _ => Endpoint::Host { host: address.ip().to_string(), port: address.port() },
    })
}

fn is_local(hub: &Connection) -> bool {
    let host = hub.config().cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The live API is registered last, so once it answers through the hub, the webhooks are in force too.
async fn wait_for_a_call(hub: &Connection) {
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
    for failures in 1.. {
        let Err(error) = hub.get_json::<serde::de::IgnoredAny>(roadstead_api::live::PATH).await else { return };
        if failures == 60 {
            tracing::warn!(
                "the API server cannot call Roadstead; check `--webhook-host`, or pass `--webhooks off`: {error}"
            );
        }
        backoff.wait().await;
    }
}
