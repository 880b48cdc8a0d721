//! The flags of `roadstead run`. Each can also be given as a `ROADSTEAD_*` variable.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs as _};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use roadstead_api::duration;
use roadstead_fleet::StaticMember;
use roadstead_runtime::logging::Format;
use roadstead_runtime::{ClientOptions, RateLimit};

use crate::component::{self, Component};

#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// The components to run [default: all]
    #[arg(long, env = "ROADSTEAD_COMPONENTS", value_name = "LIST", value_delimiter = ',')]
    pub components: Vec<Component>,
    /// Write nothing, and report what the queue would do with the jobs that Kueue or MCAD runs
    #[arg(long, env = "ROADSTEAD_OBSERVE", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub observe: bool,
    /// The hub's kubeconfig [default: KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, env = "ROADSTEAD_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, env = "ROADSTEAD_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
    /// Where leases and keys are kept [default: the context's, or the pod's]
    #[arg(long, short, env = "ROADSTEAD_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
    /// Whether the API server calls Roadstead: to hold and check new jobs, and for live answers
    #[arg(long, env = "ROADSTEAD_WEBHOOKS", value_name = "on|off", default_value = "on")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub webhooks: bool,
    /// error, warn, info, debug or trace; modules may follow, as in `info,roadstead_queue=debug`
    #[arg(long, env = "ROADSTEAD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: String,
    /// text or json
    #[arg(long, env = "ROADSTEAD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: Format,
    #[command(flatten, next_help_heading = "Listeners (`:PORT` is loopback, or in a pod every address)")]
    pub listeners: Listeners,
    #[command(flatten, next_help_heading = "Clusters")]
    pub clusters: Clusters,
    #[command(flatten, next_help_heading = "Queue")]
    pub queue: component::queue::Settings,
    #[command(flatten, next_help_heading = "Offload")]
    pub offload: component::offload::Settings,
    #[command(flatten, next_help_heading = "Schedules")]
    pub schedules: component::schedules::Settings,
    #[command(flatten, next_help_heading = "Bastion")]
    pub bastion: component::bastion::Settings,
    #[command(flatten, next_help_heading = "Labs")]
    pub labs: component::labs::Settings,
    #[command(flatten, next_help_heading = "Console")]
    pub console: component::console::Settings,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Listeners {
    /// For /healthz and /readyz
    #[arg(long, env = "ROADSTEAD_HEALTH_LISTEN", value_name = "ADDRESS", default_value = ":8081", value_parser = address)]
    pub health_listen: SocketAddr,
    /// For /metrics, and with `--observe` for /decisions
    #[arg(long, env = "ROADSTEAD_METRICS_LISTEN", value_name = "ADDRESS", default_value = ":8080", value_parser = address)]
    pub metrics_listen: SocketAddr,
    /// For the console and the labs API
    #[arg(long, env = "ROADSTEAD_HTTP_LISTEN", value_name = "ADDRESS", default_value = ":8000", value_parser = address)]
    pub http_listen: SocketAddr,
    /// For the webhooks and the live API
    #[arg(long, env = "ROADSTEAD_WEBHOOK_LISTEN", value_name = "ADDRESS", default_value = ":9443", value_parser = address)]
    pub webhook_listen: SocketAddr,
    /// The Service in Roadstead's namespace whose port 443 leads to that listener [default in a pod: roadstead]
    #[arg(long, env = "ROADSTEAD_WEBHOOK_SERVICE", value_name = "NAME", conflicts_with = "webhook_host")]
    pub webhook_service: Option<String>,
    /// The host by which the API server reaches that listener directly [default outside a pod: its address]
    #[arg(long, env = "ROADSTEAD_WEBHOOK_HOST", value_name = "HOST")]
    pub webhook_host: Option<String>,
    /// A folder with tls.crt, tls.key and perhaps ca.crt, in place of certificates of Roadstead's own making
    #[arg(long, env = "ROADSTEAD_WEBHOOK_CERT_DIR", value_name = "FOLDER")]
    pub webhook_cert_dir: Option<PathBuf>,
    /// Another project's webhook configuration leads to that listener, so Roadstead registers none.
    #[arg(skip)]
    pub is_registered_already: bool,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Clusters {
    /// Whether replicas elect a leader. Without that, run only one
    #[arg(long, env = "ROADSTEAD_LEADER_ELECT", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub leader_elect: bool,
    /// How long a standby waits for a silent leader
    #[arg(long, env = "ROADSTEAD_LEASE_DURATION", value_name = "DURATION", default_value = "14s", value_parser = period)]
    pub lease_duration: Duration,
    /// The most calls a second to each cluster; 0 is no limit
    #[arg(long, env = "ROADSTEAD_QPS", value_name = "N", default_value = "0", value_parser = rate)]
    pub qps: f64,
    /// How many calls may go at once under that limit [default: twice the rate]
    #[arg(long, env = "ROADSTEAD_BURST", value_name = "N")]
    pub burst: Option<NonZeroU32>,
    /// How long a member may be silent before it counts as lost
    #[arg(long, env = "ROADSTEAD_MEMBER_TIMEOUT", value_name = "DURATION", default_value = "7s", value_parser = period)]
    pub member_timeout: Duration,
    /// Let members' kubeconfigs run credential plugins and read files. Whoever can write their Secrets can then act as
    /// Roadstead
    #[arg(long, env = "ROADSTEAD_TRUST_MEMBER_KUBECONFIGS", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub trust_member_kubeconfigs: bool,
    /// The name of the Lease, in place of the first component's.
    #[arg(skip)]
    pub lease: Option<String>,
    /// The hub's address, in place of the kubeconfig's.
    #[arg(skip)]
    pub server: Option<String>,
    /// Members that take all the work, and have no MemberCluster.
    #[arg(skip)]
    pub agents: Vec<StaticMember>,
}

impl Settings {
    /// For the connection to every cluster.
    pub fn client_options(&self) -> ClientOptions {
        let Clusters { qps, burst, .. } = self.clusters;
        let burst = burst.or(NonZeroU32::new((2.0 * qps) as u32)).unwrap_or(NonZeroU32::MIN);
        ClientOptions {
            rate_limit: (qps > 0.0).then_some(RateLimit { qps, burst }),
            is_read_only: self.observe,
            ..Default::default()
        }
    }
}

pub fn is_in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// Reads `HOST:PORT`, `:PORT` or `PORT`.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        let host = if is_in_pod() { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
        return Ok(SocketAddr::new(IpAddr::V4(host), port));
    }
    let addresses: Vec<_> =
        text.to_socket_addrs().map_err(|error| format!("{error}; write it as HOST:PORT or :PORT"))?.collect();
    let chosen = addresses.iter().find(|address| address.is_ipv4()).or(addresses.first());
    chosen.copied().ok_or_else(|| "the host has no address".to_owned())
}

/// Reads a duration that is longer than 0.
pub fn period(text: &str) -> Result<Duration, String> {
    let period = duration::parse(text).map_err(|error| error.to_string())?;
    if period.is_zero() { Err("it must be longer than 0".to_owned()) } else { Ok(period) }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.0).ok_or("it must be a number, 0 or more")
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory as _, Parser as _};

    use super::*;

    #[test]
    fn every_flag_has_its_variable() {
        for flag in Settings::command().get_arguments().filter(|flag| flag.get_id() != "help") {
            let expected = format!("ROADSTEAD_{}", flag.get_long().unwrap().replace('-', "_").to_uppercase());
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(expected.as_str()));
        }
    }

    #[test]
    fn a_switch_takes_a_value_or_stands_alone() {
        let words = ["run", "--webhooks", "off", "--fair-sharing", "--leader-elect=false", "--qps", "50"];
        let settings = Settings::try_parse_from(words).unwrap();
        assert_eq!(
            (settings.webhooks, settings.queue.fair_sharing, settings.clusters.leader_elect),
            (false, true, false)
        );
        assert_eq!(settings.client_options().rate_limit.unwrap().burst.get(), 100);
    }

    #[test]
    fn bad_values_are_refused_by_name() {
        for (flag, value) in
            [("--qps", "NaN"), ("--start-timeout", "0s"), ("--health-listen", ":70000"), ("--webhooks", "maybe")]
        {
            let error = Settings::try_parse_from(["run", flag, value]).unwrap_err().to_string();
            assert!(error.contains(flag) && error.contains(value), "{error}");
        }
    }
}
