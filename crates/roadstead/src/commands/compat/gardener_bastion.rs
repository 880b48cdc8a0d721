//! The configuration file of Gardener's controller manager, as far as it concerns its bastion controller.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use clap::{CommandFactory as _, FromArgMatches as _};
use roadstead_runtime::Raw;
use serde::Deserialize;

use crate::component::Component;
use crate::component::bastion::Mode;
use crate::controller::Settings;
use crate::controller::settings::{address, period};
use crate::error::UserError;
use crate::manifest;

const KIND: &str = "ControllerManagerConfiguration";
/// Taking the controller manager's own Lease would stop all of Gardener's other controllers.
const LEASE: &str = "roadstead-gardener-bastion";
const HEALTH_PORT: u16 = 2718;
const METRICS_PORT: u16 = 2719;
const QPS: f64 = 50.0;
const BURST: u32 = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The controller manager's configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    kind: String,
    garden_client_connection: Option<ClientConnection>,
    controllers: Option<Controllers>,
    leader_election: Option<LeaderElection>,
    log_level: Option<String>,
    log_format: Option<String>,
    server: Option<Servers>,
}

#[derive(Default, Deserialize)]
struct ClientConnection {
    kubeconfig: Option<PathBuf>,
    qps: Option<f64>,
    burst: Option<u32>,
}

#[derive(Deserialize)]
struct Controllers {
    bastion: Option<Controller>,
}

/// A misspelt `maxLifetime` would silently mean a day.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Controller {
    concurrent_syncs: Option<u16>,
    max_lifetime: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaderElection {
    leader_elect: Option<bool>,
    lease_duration: Option<String>,
    #[serde(alias = "lockObjectNamespace")]
    resource_namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Servers {
    /// Older releases serve both probes and metrics here.
    http: Option<Server>,
    health_probes: Option<Server>,
    metrics: Option<Server>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Server {
    bind_address: Option<String>,
    port: Option<u16>,
}

pub(super) fn settings(Args { config }: &Args) -> Result<Settings> {
    let [document] = &manifest::read(config)?[..] else {
        bail!(UserError::new(format!("`{}` must hold one {KIND}, and nothing else", config.display())));
    };
    translate(&document.object).with_context(|| UserError::new(format!("cannot use `{}`", config.display())))
}

fn translate(file: &serde_json::Value) -> Result<Settings> {
    let config: Config = Raw::from_object(file)?.parse()?;
    if config.kind != KIND {
        bail!("`kind` must be {KIND}, not {:?}", config.kind);
    }
    let own = Settings::command().try_get_matches_from(["roadstead"])?;
    let is_unset = super::unset_in(&own);
    let mut settings = Settings::from_arg_matches(&own)?;
    (settings.components, settings.webhooks) = (vec![Component::Bastion], false);
    let duration = |field: &str, text: Option<String>| {
        text.as_deref().map(period).transpose().map_err(|problem| anyhow::anyhow!("`{field}`: {problem}"))
    };

    let (controller, bastion) =
        (config.controllers.and_then(|all| all.bastion).unwrap_or_default(), &mut settings.bastion);
    if is_unset("bastion_mode") {
        bastion.bastion_mode = Mode::Garden;
    }
    let max_lifetime = duration("controllers.bastion.maxLifetime", controller.max_lifetime)?;
    bastion.bastion_max_lifetime = max_lifetime.unwrap_or(bastion.bastion_max_lifetime);
    // As in Gardener, 0 stands for the default.
    bastion.bastion_workers =
        controller.concurrent_syncs.filter(|n| *n > 0).map_or(bastion.bastion_workers, usize::from);

    let (client, clusters) = (config.garden_client_connection.unwrap_or_default(), &mut settings.clusters);
    if is_unset("qps") {
        clusters.qps = client.qps.filter(|qps| *qps != 0.0).unwrap_or(QPS).max(0.0);
        clusters.burst = client.burst.and_then(NonZeroU32::new).or(NonZeroU32::new(BURST));
    }
    let election = config.leader_election.unwrap_or_default();
    clusters.lease = Some(LEASE.to_owned());
    clusters.leader_elect = election.leader_elect.unwrap_or(clusters.leader_elect);
    let lease_duration = duration("leaderElection.leaseDuration", election.lease_duration)?;
    clusters.lease_duration = lease_duration.unwrap_or(clusters.lease_duration);
    settings.namespace = settings.namespace.or(election.resource_namespace).or(Some("garden".to_owned()));
    // As in Gardener, `KUBECONFIG` outranks the file.
    let named =
        client.kubeconfig.filter(|path| !path.as_os_str().is_empty() && std::env::var_os("KUBECONFIG").is_none());
    settings.kubeconfig = settings.kubeconfig.or(named);

    let Servers { http, health_probes, metrics } = config.server.unwrap_or_default();
    if is_unset("health_listen") {
        settings.listeners.health_listen = listener(health_probes.or(http.clone()), HEALTH_PORT)?;
    }
    if is_unset("metrics_listen") {
        let usual = if http.is_some() { HEALTH_PORT } else { METRICS_PORT };
        settings.listeners.metrics_listen = listener(metrics.or(http), usual)?;
    }
    if let Some(level) = config.log_level.filter(|level| !level.is_empty() && is_unset("log_level")) {
        settings.log_level = level;
    }
    if is_unset("log_format") {
        let format = config.log_format.filter(|format| !format.is_empty());
        settings.log_format = format.as_deref().unwrap_or("json").parse().context("`logFormat`")?;
    }
    Ok(settings)
}

fn listener(server: Option<Server>, usual_port: u16) -> Result<SocketAddr> {
    let Server { bind_address, port } = server.unwrap_or_default();
    let (host, port) = (bind_address.unwrap_or_default(), port.filter(|port| *port != 0).unwrap_or(usual_port));
    let literal = host.parse().map(|host| SocketAddr::new(host, port));
    literal.or_else(|_| address(&format!("{host}:{port}"))).map_err(|problem| anyhow::anyhow!("`server`: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<Settings, String> {
        let documents = manifest::parse("config", format!("kind: {KIND}\n{yaml}").as_bytes()).unwrap();
        translate(&documents[0].object).map_err(|error| format!("{error:#}"))
    }

    fn ports(settings: &Settings) -> (u16, u16) {
        (settings.listeners.health_listen.port(), settings.listeners.metrics_listen.port())
    }

    #[test]
    fn the_defaults_are_gardeners() {
        let settings = read("controllers:\n  bastion:\n  project: {concurrentSyncs: 9}").unwrap();
        let bastion = &settings.bastion;
        assert_eq!((bastion.bastion_max_lifetime.as_secs(), bastion.bastion_workers), (24 * 3600, 5));
        assert_eq!((ports(&settings), settings.clusters.qps, bastion.bastion_mode), ((2718, 2719), QPS, Mode::Garden));
    }

    #[test]
    fn the_file_is_followed_except_to_gardeners_own_lease() {
        let settings = read(
            "controllers: {bastion: {maxLifetime: 1h30m, concurrentSyncs: 2}}\r\n\
             gardenClientConnection: {qps: 100, burst: 130}\r\n\
             leaderElection: {resourceName: gardener-controller-manager-leader-election, resourceNamespace: ops}\r\n\
             server: {http: {bindAddress: 0.0.0.0, port: 3000}, https: {port: 2719}}",
        )
        .unwrap();
        assert_eq!((settings.bastion.bastion_max_lifetime.as_secs(), settings.bastion.bastion_workers), (5400, 2));
        assert_eq!((ports(&settings), settings.clusters.burst), ((3000, 3000), NonZeroU32::new(130)));
        assert_eq!((settings.namespace.as_deref(), settings.clusters.lease.as_deref()), (Some("ops"), Some(LEASE)));
    }

    #[test]
    fn bad_input_is_named() {
        for (bastion, field) in [
            ("{maxLifetime: 1d}", "controllers.bastion.maxLifetime"),
            ("{maxLifetime: 24}", "controllers.bastion.maxLifetime"),
            ("{maxLifeTime: 1h}", "maxLifeTime"),
            ("{concurrentSyncs: -1}", "controllers.bastion.concurrentSyncs"),
        ] {
            let error = read(&format!("controllers: {{bastion: {bastion}}}")).unwrap_err();
            assert!(error.contains(field), "{error}");
        }
    }
}
