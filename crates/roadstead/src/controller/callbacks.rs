//! Everything for which the API server calls Roadstead: admission, conversion and the live API.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::rbac::v1::ClusterRole;
use roadstead_access::{FrontProxy, Reviewer, Seal, whoami};
use roadstead_fleet::Fleet;
use roadstead_queue::{Authority, Queue, live, webhook};
use roadstead_runtime::{
    Backoff, Certificates, Connection, Endpoint, ObjectKey, Registration, Resource, SelfMade, TlsOptions, TlsServer,
};

use super::settings::is_in_pod;
use super::{Process, cannot_listen};
use crate::commands::rbac::every_user;
use crate::error::UserError;

/// The ClusterRole, and its binding, that let users' questions through to the live API.
pub const LIVE_ROLE: &str = "roadstead-live";

const DEFAULT_SERVICE: &str = "roadstead";

/// How long a Service goes on sending to a pod that has begun to stop.
const SERVICE_LAG: Duration = Duration::from_secs(3);

pub(super) async fn authority(process: &Process) -> Result<Authority> {
    let seal = Seal::load(&process.hub, &process.namespace).await.with_context(|| {
        UserError::new(format!("cannot keep Roadstead's keys in the namespace `{}`", process.namespace))
            .with_hint("`roadstead rbac -n NAMESPACE` prints the namespace and the rights that are needed")
    })?;
    Ok(Authority { reviewer: Reviewer::new(process.hub.clone()), seal })
}

/// Serves the calls, and registers for them.
pub(super) async fn start(process: &Process, fleet: &Fleet, queue: &Arc<Queue>, ledger_hooks: Router) -> Result<()> {
    let Process { settings, namespace, hub, fence, health, shutdown, .. } = process;
    let server = TlsServer::bind(settings.listeners.webhook_listen).await.with_context(|| cannot_listen("webhook"))?;
    tracing::info!(listener = "webhook", address = %server.address(), "listening");
    let endpoint = endpoint(process, &server)?;
    let certificates = match &settings.listeners.webhook_cert_dir {
        Some(folder) => Certificates::from_folder(folder, shutdown)
            .await
            .context(UserError::new("cannot use `--webhook-cert-dir`"))?,
        None => Certificates::self_made(hub, SelfMade::new(namespace, endpoint.names(namespace)), shutdown).await?,
    };

    let front_proxy = FrontProxy::start(fleet.hub_watches());
    let router =
        webhook::router(queue.clone()).merge(ledger_hooks).merge(front_proxy.protect(live::router(queue.clone())));
    health.wait_for("front proxy", move || front_proxy.is_synced());
    let is_direct = matches!(endpoint, Endpoint::Host { .. });
    let linger = if is_direct { Duration::ZERO } else { SERVICE_LAG };
    server.serve(router, &certificates, TlsOptions { ask_for_client_certificate: true, linger }, shutdown);

    let mut hooks = webhook::hooks(&whoami(hub).await.context("cannot learn Roadstead's own user name")?.username);
    hooks.extend(roadstead_ledger::webhook::hooks());
    let registration =
        Registration { namespace: namespace.clone(), endpoint: endpoint.clone(), hooks, apis: vec![live::API] };
    registration.start(hub, &certificates, fence.clone(), shutdown).await?;
    open_live_api(hub).await;
    keep_conversion(process, endpoint, &certificates).await;
    // Behind a Service this would never pass, since calls reach only the replicas that are ready.
    if is_direct {
        let (hub, unproven) = (hub.clone(), health.hold("calls from the API server"));
        shutdown.spawn_cancellable(async move {
            wait_for_a_call(&hub).await;
            drop(unproven);
        });
        // No other replica stands behind this address. If another leads, it registers its own.
        let (hub, stopping) = (process.hub.with_deadline(SERVICE_LAG), shutdown.clone());
        shutdown.spawn(async move {
            stopping.requested().await;
            Registration::unregister_apis(&hub, &[live::API]).await;
        });
    }
    Ok(())
}

/// Undoes what a run with webhooks left, so that the API server stops calling a server that is not there.
pub(super) async fn withdraw(process: &Process) {
    Registration::unregister(&process.hub, &process.namespace, &[live::API]).await;
    if let Err(error) = webhook::serve_v1beta1(&process.hub, None).await {
        tracing::warn!("cannot check how Kueue's kinds are converted: {error:#}");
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

/// `roadstead rbac` grants this. Under wider rights than it gives, the step is not left to the user.
async fn open_live_api(hub: &Connection) {
    if let Ok(None) = hub.get_opt(&Resource::of::<ClusterRole>(), &ObjectKey::cluster(LIVE_ROLE)).await
        && let Err(error) = live::user_rights().grant(hub, LIVE_ROLE, &every_user()).await
    {
        tracing::warn!("cannot let users ask the live API; apply what `roadstead rbac` prints: {error}");
    }
}

/// Points the conversion of Kueue's kinds at this server: now, and as leader whenever the authority changes.
async fn keep_conversion(process: &Process, endpoint: Endpoint, certificates: &Certificates) {
    /// Catches definitions that were installed or applied again since.
    const RECHECK: Duration = Duration::from_secs(60);
    let (hub, fence, mut bundle) = (process.hub.clone(), process.fence.clone(), certificates.ca_bundle());
    let point = move |hub: Connection, bundle: &str| {
        let config = endpoint.client_config(webhook::CONVERSION_PATH, &BASE64_STANDARD.encode(bundle));
        async move {
            if let Err(error) = webhook::serve_v1beta1(&hub, Some(&config)).await {
                tracing::warn!("cannot serve Kueue's kinds at v1beta1: {error:#}");
            }
        }
    };
    let first = point(hub.clone(), &bundle.borrow_and_update());
    first.await;
    process.shutdown.spawn_cancellable(async move {
        fence.opened().await;
        loop {
            tokio::select! {
                Ok(()) = bundle.changed() => {}
                () = tokio::time::sleep(RECHECK) => {}
            }
            let again = point(hub.background().fenced(fence.clone()), &bundle.borrow_and_update());
            again.await;
        }
    });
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
