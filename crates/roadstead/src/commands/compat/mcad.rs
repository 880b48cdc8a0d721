//! MCAD's flags and environment.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, CommandFactory as _, FromArgMatches as _, Parser};
use roadstead_fleet::StaticMember;

use super::{bad, from_go, go_bool, with_klog};
use crate::component::Component;
use crate::controller::Settings;
use crate::controller::settings::address;

/// Where MCAD's chart mounts the kubeconfigs of its agents.
const AGENT_FOLDER: &str = "/root/kubernetes";

const METRICS_ADDRESS: &str = ":8083";
const QPS: f64 = 100.0;
const BURST: u32 = 200;

/// Flags that MCAD accepts to no effect.
const IGNORED: [&str; 4] = ["quotaURL", "dispatchResourceReservationTimeout", "secure-port", "scheduler-name"];

/// Runs the queue in place of MCAD. A flag may have one dash or two
#[derive(Parser)]
#[command(name = "roadstead compat mcad", no_binary_name = true, args_override_self = true)]
struct Flags {
    /// The API server's address, in place of the kubeconfig's
    #[arg(long)]
    master: Option<String>,
    /// The hub's kubeconfig
    #[arg(long)]
    kubeconfig: Option<String>,
    /// Run wrappers on the agents, and not here [env: DISPATCHER_MODE]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    dispatcher: Option<bool>,
    /// The agents, as FILE:NAME,... with each file under /root/kubernetes [env: DISPATCHER_AGENT_CONFIGS]
    #[arg(long)]
    agentconfigs: Option<String>,
    /// Let wrappers preempt each other [env: PREEMPTION]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    preemption: Option<bool>,
    /// Raise priorities with age [env: DYNAMICPRIORITY]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    dynamicpriority: Option<bool>,
    /// Apply the QuotaSubtrees [env: QUOTA_ENABLED]
    #[arg(long = "quotaEnabled", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    quota_enabled: Option<bool>,
    /// Seconds for which a requeued wrapper is held [env: BACKOFFTIME] [default: 20]
    #[arg(long)]
    backofftime: Option<u64>,
    /// Seconds for which nothing may pass the first wrapper [env: HEADOFLINEHOLDINGTIME] [default: 0]
    #[arg(long)]
    headoflineholdingtime: Option<u64>,
    /// For /healthz [default: :8081]
    #[arg(long = "healthProbeListenAddr", visible_alias = "healthProbeListenPort", value_parser = address)]
    health: Option<SocketAddr>,
    /// For /metrics [default: :8083]
    #[arg(long = "metricsListenPort", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// From 6 on, log for debugging
    #[arg(long = "v")]
    verbosity: Option<u8>,
}

pub(super) fn settings(flags: &[String]) -> Result<Settings, clap::Error> {
    translate(flags, |name| std::env::var(name).ok())
}

fn translate(flags: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Settings, clap::Error> {
    let ignored = IGNORED.map(|name| Arg::new(name).long(name).hide(true));
    let flags =
        Flags::from_arg_matches(&with_klog(Flags::command()).args(ignored).try_get_matches_from(from_go(flags))?)?;
    let own = Settings::command().try_get_matches_from(["roadstead"])?;
    let is_unset = super::unset_in(&own);
    let mut settings = Settings::from_arg_matches(&own)?;

    let switch = |flag: Option<bool>, name| flag.or_else(|| Some(variable(name)?.trim().eq_ignore_ascii_case("true")));
    let seconds = |flag: Option<u64>, name: &str| {
        let parse = |text: String| {
            text.trim().parse().map_err(|_| bad(format!("{name} must be a number of seconds, not {text:?}")))
        };
        let given = variable(name).filter(|text| flag.is_none() && !text.is_empty()).map(parse).transpose()?;
        Ok::<_, clap::Error>(flag.or(given).map(Duration::from_secs))
    };
    let queue = &mut settings.queue;
    queue.mcad_quota_trees = switch(flags.quota_enabled, "QUOTA_ENABLED").unwrap_or(false);
    queue.mcad_preemption = switch(flags.preemption, "PREEMPTION").unwrap_or(false);
    queue.mcad_dynamic_priority = switch(flags.dynamicpriority, "DYNAMICPRIORITY").unwrap_or(false);
    queue.requeue_backoff = seconds(flags.backofftime, "BACKOFFTIME")?.unwrap_or(queue.requeue_backoff);
    queue.mcad_head_of_line_hold = seconds(flags.headoflineholdingtime, "HEADOFLINEHOLDINGTIME")?.unwrap_or_default();

    let listeners = &mut settings.listeners;
    if is_unset("metrics_listen") {
        listeners.metrics_listen = address(METRICS_ADDRESS).map_err(bad)?;
    }
    listeners.health_listen = flags.health.unwrap_or(listeners.health_listen);
    listeners.metrics_listen = flags.metrics.unwrap_or(listeners.metrics_listen);

    let clusters = &mut settings.clusters;
    if is_unset("qps") {
        (clusters.qps, clusters.burst) = (QPS, clusters.burst.or(NonZeroU32::new(BURST)));
    }
    // Nothing routes the API server's calls to MCAD's pod.
    settings.webhooks &= !is_unset("webhooks");
    clusters.server = flags.master.filter(|server| !server.is_empty());
    if switch(flags.dispatcher, "DISPATCHER_MODE") == Some(true) {
        clusters.agents =
            agents(&flags.agentconfigs.or_else(|| variable("DISPATCHER_AGENT_CONFIGS")).unwrap_or_default())?;
    }
    settings.components = vec![Component::Queue];
    settings.kubeconfig = flags.kubeconfig.filter(|path| !path.is_empty()).map(PathBuf::from).or(settings.kubeconfig);
    if flags.verbosity >= Some(6) && is_unset("log_level") {
        "debug".clone_into(&mut settings.log_level);
    }
    Ok(settings)
}

fn agents(list: &str) -> Result<Vec<StaticMember>, clap::Error> {
    let agent = |entry: &str| {
        let (file, name) = entry.split_once(':').unwrap_or((entry, entry.rsplit('/').next().unwrap_or(entry)));
        if file.is_empty() || name.is_empty() || name == roadstead_fleet::HUB {
            return Err(bad(format!("the agent {entry:?} must be written FILE:NAME, with any name but `hub`")));
        }
        Ok(StaticMember { name: name.to_owned(), kubeconfig: Path::new(AGENT_FOLDER).join(file) })
    };
    let agents: Vec<_> =
        list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(agent).collect::<Result<_, _>>()?;
    if agents.is_empty() { Err(bad("a dispatcher needs `--agentconfigs`".to_owned())) } else { Ok(agents) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(flags: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let flags: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        translate(&flags, variable).map_err(|error| error.to_string())
    }

    #[test]
    fn the_defaults_are_mcads() {
        let settings = read("--v 4 --logtostderr", &[]).unwrap();
        let ports = (settings.listeners.health_listen.port(), settings.listeners.metrics_listen.port());
        assert_eq!(
            (ports, settings.clusters.qps, settings.clusters.burst),
            ((8081, 8083), 100.0, NonZeroU32::new(200))
        );
        assert!(!(settings.queue.mcad_quota_trees || settings.queue.mcad_preemption || settings.webhooks));
        assert_eq!(settings.queue.requeue_backoff, Duration::from_secs(20));
    }

    #[test]
    fn a_flag_of_either_spelling_outranks_its_variable() {
        let variables =
            [("PREEMPTION", "TRUE"), ("QUOTA_ENABLED", "true"), ("DYNAMICPRIORITY", "yes"), ("BACKOFFTIME", "5")];
        let settings =
            read("-quotaEnabled=false -headoflineholdingtime 7 --metricsListenPort=9000 -quotaURL x", &variables)
                .unwrap();
        let queue = settings.queue;
        assert_eq!((queue.mcad_preemption, queue.mcad_quota_trees, queue.mcad_dynamic_priority), (true, false, false));
        assert_eq!((queue.requeue_backoff.as_secs(), queue.mcad_head_of_line_hold.as_secs()), (5, 7));
        assert_eq!(settings.listeners.metrics_listen.port(), 9000);
    }

    #[test]
    fn agents_count_only_for_a_dispatcher() {
        let variables = [("DISPATCHER_AGENT_CONFIGS", "a.config:east, /etc/b:west")];
        assert_eq!(read("", &variables).unwrap().clusters.agents, []);
        let agents = read("-dispatcher", &variables).unwrap().clusters.agents;
        let found: Vec<_> = agents.iter().map(|it| (it.name.as_str(), it.kubeconfig.to_str().unwrap())).collect();
        assert_eq!(found, [("east", "/root/kubernetes/a.config"), ("west", "/etc/b")]);
    }

    #[test]
    fn bad_input_is_named() {
        assert!(read("-dispatcher", &[]).unwrap_err().contains("--agentconfigs"));
        assert!(read("-preemptoin", &[]).unwrap_err().contains("preemptoin"));
        assert!(read("", &[("BACKOFFTIME", "soon")]).unwrap_err().contains("BACKOFFTIME"));
    }
}
