//! The flags, environment, ports and Lease of HobbyFarm's Gargantua.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::{CommandFactory as _, FromArgMatches as _, Parser};
use roadstead_labs_api::{setup, webhook};
use roadstead_labs_core::Records;
use roadstead_runtime::{CertificateFiles, Certificates, Endpoint, Registration, TlsOptions, TlsServer};

use super::{bad, from_go, go_bool, with_klog};
use crate::component::Component;
use crate::component::labs::settings::{Booking, authority, namespace};
use crate::component::labs::{self, Part};
use crate::controller::settings::address;
use crate::controller::{self, Process, Settings};
use crate::error::UserError;

const LEASE: &str = "controller-manager";
const LEASE_DURATION: Duration = Duration::from_secs(10);
const WEBHOOK_SERVICE: &str = "hobbyfarm-webhook";
const QPS: u32 = 100;
/// Leaves room in a label's value for what follows it in a machine's name.
const LONGEST_PREFIX: usize = 30;

/// Runs classes in place of Gargantua. A flag may have one dash or two
#[derive(Parser)]
#[command(name = "roadstead compat gargantua", no_binary_name = true, args_override_self = true)]
#[command(after_help = "Variables: HF_NAMESPACE, PORT, WEBHOOK_PORT, HF_BASENAME_SCHEDULED_PREFIX, \
                        HF_BASENAME_DYNAMIC_PREFIX, SSH_DEV, SSH_DEV_HOST, SSH_DEV_PORT, GUAC_SERVICE_HOST, \
                        GUAC_SERVICE_PORT")]
struct Flags {
    /// The hub's kubeconfig
    #[arg(long)]
    kubeconfig: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long)]
    master: Option<String>,
    /// Serve the shell's routes in place of the API's, and install nothing
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    shellserver: Option<bool>,
    /// Run no controllers, and take no Lease
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    disablecontrollers: Option<bool>,
    /// Create the default Roles
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    installrbacroles: Option<bool>,
    /// The webhooks' certificate
    #[arg(long, default_value = "/webhook-secret/tls.crt")]
    webhook_tls_cert: PathBuf,
    /// Its key
    #[arg(long, default_value = "/webhook-secret/tls.key")]
    webhook_tls_key: PathBuf,
    /// Its authority
    #[arg(long, default_value = "/webhook-secret/ca")]
    webhook_tls_ca: PathBuf,
    #[arg(long = "v", hide = true)]
    _verbosity: Option<u8>,
}

/// What Gargantua's command line asks for.
pub(super) struct Plan {
    settings: Settings,
    /// Absent for a shell server, which installs nothing and has no webhooks.
    certificate: Option<CertificateFiles>,
}

pub(super) fn plan(flags: &[String]) -> Result<Plan, clap::Error> {
    translate(flags, |name| std::env::var(name).ok())
}

pub(super) async fn run(Plan { settings, certificate }: Plan) -> Result<()> {
    controller::host(settings, async move |process: &Process| {
        if let Some(files) = certificate {
            install(process, files).await?;
        }
        labs::start_parts(process, None).await
    })
    .await
}

/// The definitions, the webhooks, and what the namespace starts with.
async fn install(process: &Process, files: CertificateFiles) -> Result<()> {
    let Process { settings, namespace, hub, fence, watches, shutdown, .. } = process;
    let certificates = match settings.webhooks {
        true => {
            Some(Certificates::from_files(files, shutdown).await.context(UserError::new("cannot serve the webhooks"))?)
        }
        false => None,
    };
    setup::install_crds(hub).await?;
    let records = Records::new(watches, namespace);
    labs::preinstall(process, &records);
    let Some(certificates) = certificates else { return Ok(()) };

    let server = TlsServer::bind(settings.listeners.webhook_listen).await;
    let server = server.context(UserError::new("cannot open the webhook listener").with_hint("set WEBHOOK_PORT"))?;
    tracing::info!(listener = "webhook", address = %server.address(), "listening");
    let endpoint = match settings.listeners.webhook_host.clone() {
        Some(host) => Endpoint::Host { host, port: server.address().port() },
        None => Endpoint::Service { namespace: namespace.clone(), name: WEBHOOK_SERVICE.to_owned(), port: 443 },
    };
    let options = TlsOptions { ask_for_client_certificate: false, linger: Duration::ZERO };
    server.serve(webhook::router(records), &certificates, options, shutdown);
    let hooks = webhook::hooks(namespace);
    let registration =
        Registration { name: webhook::NAME, namespace: namespace.clone(), endpoint, hooks, apis: vec![] };
    registration.start(hub, &certificates, fence.clone(), shutdown).await
}

fn translate(flags: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Plan, clap::Error> {
    let flags = Flags::from_arg_matches(&with_klog(Flags::command()).try_get_matches_from(from_go(flags))?)?;
    let own = Settings::command().try_get_matches_from(["roadstead"])?;
    let is_unset = super::unset_in(&own);
    let variable = |name: &str| variable(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let (is_shell, has_controllers) = (flags.shellserver == Some(true), flags.disablecontrollers != Some(true));

    let mut settings = Settings::from_arg_matches(&own)?;
    settings.components = vec![Component::Labs];
    settings.kubeconfig = flags.kubeconfig.filter(|path| !path.is_empty()).map(PathBuf::from).or(settings.kubeconfig);

    let clusters = &mut settings.clusters;
    clusters.server = flags.master.filter(|server| !server.is_empty());
    clusters.lease = Some(LEASE.to_owned());
    if is_unset("lease_duration") {
        clusters.lease_duration = LEASE_DURATION;
    }
    if is_unset("qps") {
        (clusters.qps, clusters.burst) = (QPS.into(), NonZeroU32::new(QPS));
    }

    // Gargantua has no probes or metrics, so these take no port that its pod might need.
    let listeners = &mut settings.listeners;
    for (id, listener) in
        [("health_listen", &mut listeners.health_listen), ("metrics_listen", &mut listeners.metrics_listen)]
    {
        if is_unset(id) {
            *listener = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        }
    }
    let labs = &mut settings.labs;
    for (id, name, default, listener) in [
        ("webhook_listen", "WEBHOOK_PORT", 444, &mut listeners.webhook_listen),
        ("http_listen", "PORT", 80, &mut listeners.http_listen),
        ("shell_listen", "PORT", 80, &mut labs.shell_listen),
    ] {
        if let Some(port) = read(&variable, name, port)?.or(is_unset(id).then_some(default)) {
            *listener = address(&port.to_string()).map_err(bad)?;
        }
    }

    labs.labs_parts = vec![if is_shell { Part::Shell } else { Part::Api }];
    labs.labs_parts.extend(has_controllers.then_some(Part::Controllers));
    labs.labs_default_roles =
        flags.installrbacroles.unwrap_or(labs.labs_default_roles && !is_unset("labs_default_roles"));
    // Gargantua's account has no right to Reservations.
    if is_unset("labs_booking") {
        (labs.labs_booking, labs.gargantua.lacks_reservations) = (Booking::Off, true);
    }
    if let Some(name) = read(&variable, "HF_NAMESPACE", namespace)? {
        labs.reach.labs_namespace = name;
    }
    labs.gargantua.scheduled_prefix = read(&variable, "HF_BASENAME_SCHEDULED_PREFIX", prefix)?;
    labs.gargantua.dynamic_prefix = read(&variable, "HF_BASENAME_DYNAMIC_PREFIX", prefix)?;
    if variable("SSH_DEV").as_deref() == Some("true") {
        labs.gargantua.ssh_host = variable("SSH_DEV_HOST");
        labs.gargantua.ssh_port = read(&variable, "SSH_DEV_PORT", port)?;
    }
    if let Some(host) = variable("GUAC_SERVICE_HOST") {
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let tunnel = format!("{host}:{}", read(&variable, "GUAC_SERVICE_PORT", port)?.unwrap_or(80));
        labs.shell_guacamole = read(&|_| Some(tunnel.clone()), "GUAC_SERVICE_HOST", authority)?;
    }
    settings.namespace = Some(labs.reach.labs_namespace.clone());

    let (certificate, key, authorities) = (flags.webhook_tls_cert, flags.webhook_tls_key, flags.webhook_tls_ca);
    Ok(Plan { settings, certificate: (!is_shell).then_some(CertificateFiles { certificate, key, authorities }) })
}

fn read<T>(
    variable: &impl Fn(&str) -> Option<String>,
    name: &str,
    parse: fn(&str) -> Result<T, &'static str>,
) -> Result<Option<T>, clap::Error> {
    let parse = |text: String| parse(&text).map_err(|problem| bad(format!("{name} cannot be {text:?}: {problem}")));
    variable(name).map(parse).transpose()
}

fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "it must be a port's number")
}

fn prefix(text: &str) -> Result<String, &'static str> {
    let prefix = namespace(text).ok().filter(|prefix| prefix.len() <= LONGEST_PREFIX);
    prefix.ok_or("it must be up to 30 lower-case letters, digits and dashes")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(flags: &str, variables: &[(&str, &str)]) -> Result<Plan, clap::Error> {
        let flags = Vec::from_iter(flags.split_whitespace().map(str::to_owned));
        translate(&flags, |name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn the_charts_two_command_lines_give_its_two_processes() {
        let Plan { settings, certificate } =
            plan("-v=9 -logtostderr", &[("HF_NAMESPACE", "farm"), ("PORT", "8080")]).unwrap();
        assert_eq!(settings.labs.labs_parts, [Part::Api, Part::Controllers]);
        assert_eq!((settings.namespace.as_deref(), &*settings.labs.reach.labs_namespace), (Some("farm"), "farm"));
        assert_eq!((settings.listeners.http_listen.port(), settings.listeners.webhook_listen.port()), (8080, 444));
        assert_eq!(certificate.unwrap().authorities, PathBuf::from("/webhook-secret/ca"));
        assert!(!settings.labs.labs_default_roles);

        let variables = [("GUAC_SERVICE_HOST", "fd00::1"), ("SSH_DEV_HOST", "unused")];
        let Plan { settings, certificate } =
            plan("-alsologtostderr -v=9 -shellserver -disablecontrollers", &variables).unwrap();
        assert!(labs::is_server_alone(&settings) && certificate.is_none());
        assert_eq!((settings.labs.labs_parts, settings.labs.shell_listen.port()), (vec![Part::Shell], 80));
        assert_eq!(settings.labs.shell_guacamole.as_deref(), Some("[fd00::1]:80"));
        assert_eq!(settings.labs.gargantua.ssh_host, None);
    }

    #[test]
    fn a_bad_variable_is_named() {
        for (name, value) in [("PORT", "http"), ("HF_NAMESPACE", "A b"), ("HF_BASENAME_DYNAMIC_PREFIX", "x_y")] {
            assert!(plan("", &[(name, value)]).err().unwrap().to_string().contains(name));
        }
    }
}
