//! Admiralty's flags, environment, ports and Lease, and the configuration file of its v0.9.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use clap::{CommandFactory as _, FromArgMatches as _, Parser};
use roadstead_offload::{FileTarget, host};
use serde::Deserialize;

use super::{bad, from_go, go_bool, with_klog};
use crate::component::Component;
use crate::component::offload::cluster_name;
use crate::controller::Settings;
use crate::controller::settings::address;
use crate::manifest;

const CONFIG_FILE: &str = "/etc/admiralty/config";
const CONFIG_VERSION: &str = "config.admiralty.io/v1alpha3";
const CERT_FOLDER: &str = "/tmp/k8s-webhook-server/serving-certs";
const HEALTH_ADDRESS: &str = ":8080";
/// Admiralty has no metrics, and its probes take the port that ours usually have.
const METRICS_ADDRESS: &str = ":8081";
const LEASE_DURATION: Duration = Duration::from_secs(15);

/// Offloads pods in place of Admiralty's controller manager and both of its schedulers. A flag may have one dash or two
#[derive(Parser)]
#[command(name = "roadstead compat admiralty", no_binary_name = true, args_override_self = true)]
#[command(after_help = "Variables: CLUSTER_NAME, POD_NAME, VKUBELET_POD_IP, VKUBELET_CSR_SIGNER_NAME, \
                        SOURCE_CLUSTER_ROLE_NAME, CLUSTER_SUMMARY_VIEWER_CLUSTER_ROLE_NAME")]
struct Flags {
    /// Elect a leader among replicas
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = go_bool)]
    leader_elect: Option<bool>,
    /// panic, fatal, error, warn, info, debug or trace [default: info]
    #[arg(long)]
    log_level: Option<String>,
    /// The configuration file of v0.9 [default: /etc/admiralty/config, if it exists]
    #[arg(long)]
    config: Option<PathBuf>,
    /// The hub's kubeconfig
    #[arg(long)]
    kubeconfig: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long)]
    master: Option<String>,
    #[arg(long = "v", hide = true)]
    _verbosity: Option<u8>,
}

/// Go writes an empty list or text as `null`, and so does a Helm template that has nothing to say.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    api_version: String,
    kind: String,
    cluster_name: Option<String>,
    target_self: Option<bool>,
    targets: Option<Vec<ConfigTarget>>,
    webhook: Option<Webhook>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigTarget {
    name: String,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    namespaced: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Webhook {
    port: Option<u16>,
    cert_dir: Option<PathBuf>,
}

pub(super) fn settings(flags: &[String]) -> Result<Settings, clap::Error> {
    translate(flags, |name| std::env::var(name).ok())
}

fn translate(flags: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Settings, clap::Error> {
    let flags = Flags::from_arg_matches(&with_klog(Flags::command()).try_get_matches_from(from_go(flags))?)?;
    let own = Settings::command().try_get_matches_from(["roadstead"])?;
    let is_unset = super::unset_in(&own);
    let variable = |name: &str| variable(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let mut settings = Settings::from_arg_matches(&own)?;
    settings.components = vec![Component::Offload];
    settings.kubeconfig = flags.kubeconfig.filter(|path| !path.is_empty()).map(PathBuf::from).or(settings.kubeconfig);
    settings.log_level = flags.log_level.as_deref().map(log_level).transpose()?.unwrap_or(settings.log_level);

    let clusters = &mut settings.clusters;
    clusters.server = flags.master.filter(|server| !server.is_empty());
    clusters.leader_elect = flags.leader_elect.unwrap_or(clusters.leader_elect && !is_unset("leader_elect"));
    clusters.lease = Some(host::ADMIRALTY_LEASE.to_owned());
    if is_unset("lease_duration") {
        clusters.lease_duration = LEASE_DURATION;
    }

    let following = &mut settings.offload.following;
    // Admiralty leaves traffic to Cilium, and its users' pod networks need not be routed.
    following.mirror_endpoints &= !is_unset("mirror_endpoints");
    if let Some(text) = variable("VKUBELET_POD_IP") {
        let parsed = text.parse().map_err(|_| bad(format!("VKUBELET_POD_IP must be an IP address, not {text:?}")));
        following.kubelet_address = Some(parsed?);
    }
    for (name, setting) in [
        ("VKUBELET_CSR_SIGNER_NAME", &mut following.kubelet_signer),
        ("SOURCE_CLUSTER_ROLE_NAME", &mut following.host.source_role),
        ("CLUSTER_SUMMARY_VIEWER_CLUSTER_ROLE_NAME", &mut following.host.summary_role),
    ] {
        *setting = variable(name).unwrap_or_else(|| setting.clone());
    }
    settings.offload.cluster_name = variable("CLUSTER_NAME").or(settings.offload.cluster_name);

    let mut webhook = Webhook::default();
    if let Some(path) = flags.config.or_else(|| Some(PathBuf::from(CONFIG_FILE)).filter(|path| path.exists())) {
        let unusable = |error| bad(format!("cannot use `--config`: {error:#}").replace('\n', " "));
        let config = Config::read(&path).map_err(unusable)?;
        settings.offload.file_targets = config.targets().map_err(unusable)?;
        settings.offload.cluster_name =
            config.cluster_name.filter(|it| !it.is_empty()).or(settings.offload.cluster_name);
        settings.offload.following.copy_global_services = true;
        webhook = config.webhook.unwrap_or_default();
    }

    if let Some(name) = &settings.offload.cluster_name {
        cluster_name(name).map_err(|cause| bad(format!("the cluster cannot be named {name:?}: {cause}")))?;
    }

    let listeners = &mut settings.listeners;
    for (id, listener, default) in [
        ("health_listen", &mut listeners.health_listen, HEALTH_ADDRESS),
        ("metrics_listen", &mut listeners.metrics_listen, METRICS_ADDRESS),
    ] {
        if is_unset(id) {
            *listener = address(default).map_err(bad)?;
        }
    }
    if let Some(port) = webhook.port.filter(|port| *port != 0) {
        listeners.webhook_listen.set_port(port);
    }
    let chart_folder = webhook.cert_dir.filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(CERT_FOLDER.into());
    // Where the chart's certificate is mounted, the chart's webhook configuration is what calls this process.
    if listeners.webhook_cert_dir.is_none() && chart_folder.join("tls.crt").exists() {
        listeners.webhook_cert_dir = Some(chart_folder);
        listeners.is_registered_already = listeners.webhook_service.is_none() && listeners.webhook_host.is_none();
    }
    Ok(settings)
}

/// The levels are those of logrus.
fn log_level(level: &str) -> Result<String, clap::Error> {
    match level.to_ascii_lowercase().as_str() {
        "panic" | "fatal" => Ok("error".to_owned()),
        "warning" => Ok("warn".to_owned()),
        level @ ("error" | "warn" | "info" | "debug" | "trace") => Ok(level.to_owned()),
        _ => Err(bad(format!("`--log-level` must be error, warn, info, debug or trace, not {level:?}"))),
    }
}

impl Config {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let [document] = &manifest::read(path)?[..] else { bail!("`{}` must hold one document", path.display()) };
        let config: Self = serde_path_to_error::deserialize(&document.object).context(document.origin.to_string())?;
        ensure!(
            config.api_version == CONFIG_VERSION && config.kind == "Agent",
            "{}: it must have `apiVersion: {CONFIG_VERSION}` and `kind: Agent`",
            document.origin
        );
        Ok(config)
    }

    fn targets(&self) -> anyhow::Result<Vec<FileTarget>> {
        let remote = self.targets.iter().flatten().map(|target| FileTarget {
            name: target.name.clone(),
            is_self: false,
            kubeconfig: target.kubeconfig.clone().filter(|path| !path.as_os_str().is_empty()),
            context: target.context.clone().filter(|context| !context.is_empty()),
            is_namespaced: target.namespaced.unwrap_or(false),
        });
        let mut targets = Vec::from_iter(remote);
        if self.target_self == Some(true) {
            let name = self.cluster_name.clone().filter(|name| !name.is_empty());
            let name = name.context("`targetSelf` needs a `clusterName`")?;
            targets.push(FileTarget { name, is_self: true, ..FileTarget::default() });
        }
        let mut seen = HashSet::new();
        for FileTarget { name, .. } in &targets {
            let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
            let is_sound = name.chars().all(is_allowed) && name.ends_with(char::is_alphanumeric);
            ensure!(is_sound, "the target {name:?} cannot name a node; use lower-case letters, digits and `-`");
            ensure!(seen.insert(name), "two targets are named `{name}`");
        }
        Ok(targets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: config.admiralty.io/v1alpha3\nkind: Agent\n";

    fn read(flags: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let flags: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        translate(&flags, variable).map_err(|error| error.to_string())
    }

    fn read_file(text: &str) -> Result<Settings, String> {
        let folder = tempfile::tempdir().unwrap();
        let (path, shown) = (folder.path().join("config"), folder.path().display().to_string());
        std::fs::write(&path, text.replace("FOLDER", &shown)).unwrap();
        std::fs::write(folder.path().join("tls.crt"), "").unwrap();
        read(&format!("-config {}", path.display()), &[("CLUSTER_NAME", "outranked")])
    }

    #[test]
    fn the_defaults_are_admiraltys() {
        let Settings { listeners, clusters, offload, .. } =
            read("-v 4 --logtostderr", &[("CLUSTER_NAME", "")]).unwrap();
        let ports = [listeners.health_listen, listeners.webhook_listen, offload.following.kubelet_listen];
        assert_eq!(ports.map(|address| address.port()), [8080, 9443, 10250]);
        assert_eq!((clusters.leader_elect, clusters.lease.as_deref()), (false, Some("admiralty-controller-manager")));
        assert!(!offload.following.mirror_endpoints && !offload.following.copy_global_services);
        assert_eq!(offload.cluster_name, None);
    }

    #[test]
    fn the_charts_flags_and_variables_are_read() {
        let variables = [
            ("CLUSTER_NAME", "c1"),
            ("VKUBELET_POD_IP", "10.1.2.3"),
            ("VKUBELET_CSR_SIGNER_NAME", "example.com/signer"),
            ("SOURCE_CLUSTER_ROLE_NAME", "admiralty-source"),
        ];
        let Settings { clusters, offload, log_level, .. } =
            read("--leader-elect -log-level WARNING", &variables).unwrap();
        assert_eq!(
            (clusters.leader_elect, log_level.as_str(), offload.cluster_name.as_deref()),
            (true, "warn", Some("c1"))
        );
        let following = offload.following;
        assert_eq!(following.kubelet_address, Some([10, 1, 2, 3].into()));
        assert_eq!([following.kubelet_signer, following.host.source_role], ["example.com/signer", "admiralty-source"]);
    }

    #[test]
    fn the_file_of_v0_9_names_the_cluster_its_targets_and_the_webhook() {
        let rest = "webhook: {port: 9876, certDir: FOLDER}\nclusterName: c1\ntargetSelf: true\n\
                    targets:\n  - {name: c2, kubeconfig: /c2/config, context: team, namespaced: true}\n";
        let Settings { listeners, offload, .. } =
            read_file(&format!("\u{feff}{HEAD}{rest}").replace('\n', "\r\n")).unwrap();
        let (kubeconfig, context) = (Some("/c2/config".into()), Some("team".into()));
        let c2 = FileTarget { name: "c2".into(), is_self: false, kubeconfig, context, is_namespaced: true };
        assert_eq!(
            offload.file_targets,
            [c2, FileTarget { name: "c1".into(), is_self: true, ..FileTarget::default() }]
        );
        assert_eq!((offload.cluster_name.as_deref(), offload.following.copy_global_services), (Some("c1"), true));
        assert_eq!((listeners.webhook_listen.port(), listeners.is_registered_already), (9876, true));
        assert_eq!(read_file(&format!("{HEAD}targets:\n")).unwrap().offload.file_targets, []);
    }

    #[test]
    fn bad_input_is_named() {
        assert!(read("-leader-elcet", &[]).unwrap_err().contains("leader-elcet"));
        assert!(read("-log-level loud", &[]).unwrap_err().contains("loud"));
        assert!(read("-config /nowhere/config", &[]).unwrap_err().contains("/nowhere/config"));
        assert!(read("", &[("VKUBELET_POD_IP", "pod")]).unwrap_err().contains("VKUBELET_POD_IP"));
        assert!(read("", &[("CLUSTER_NAME", "EU West")]).unwrap_err().contains("EU West"));
        assert!(read_file("kind: Scheduler").unwrap_err().contains("kind: Agent"));
        for (rest, words) in [
            ("targetSelf: true", "needs a `clusterName`"),
            ("targets: [{name: a}, {name: a}]", "two targets are named `a`"),
            ("targets: [{name: EU West}]", "cannot name a node"),
            ("targets: [{name: a, namespaced: maybe}]", "targets[0].namespaced"),
            ("target: []", "unknown field `target`"),
        ] {
            let error = read_file(&format!("{HEAD}{rest}\n")).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
