//! The flags, facts and wiring of the offload component.

use std::time::Duration;

use anyhow::{Context as _, Result};
use roadstead_api::admiralty;
use roadstead_api::syntax::is_label_value;
use roadstead_offload::follow::{self, Follower};
use roadstead_offload::{Context, FileTarget, Offload, Options, host, kubelet, webhook};
use roadstead_runtime::Rights;

use super::{Component, Facts, following};
use crate::controller::settings::period;
use crate::controller::{Process, Running};
use crate::error::UserError;

pub(super) const FACTS: Facts = Facts {
    family: super::queue::FACTS.family,
    // Members and reservations are the ledger's, which runs wherever this does.
    crds: || [admiralty::crds(), roadstead_api::roadstead::crds()].concat(),
    main_kinds: &[],
    rights: |namespace| {
        roadstead_fleet::rights(namespace)
            .and(roadstead_ledger::rights(namespace))
            .and(roadstead_offload::rights())
            .and(follow::rights())
            .and(kubelet::rights())
            .and(host::rights())
    },
    viewers: || Rights::new().allow_group(admiralty::GROUP, &["targets", "sources", "podchaperons"], Rights::READ),
    // A Target makes a Node and a Source grants rights, so neither is for everyone who may edit a namespace.
    editors: Rights::new,
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "offload")]
pub struct Settings {
    /// What this hub is called in the labels of what it makes in targets [default: the UID of its kube-system]
    #[arg(long, env = "ROADSTEAD_CLUSTER_NAME", value_name = "NAME", value_parser = cluster_name)]
    pub cluster_name: Option<String>,
    /// How long a target may be lost before the pods of its Deployments are replaced elsewhere
    #[arg(long, env = "ROADSTEAD_TARGET_FAILOVER_AFTER", value_name = "DURATION", default_value = "1m")]
    #[arg(value_parser = period)]
    pub target_failover_after: Duration,
    /// Targets that have no object.
    #[arg(skip)]
    pub file_targets: Vec<FileTarget>,
    #[command(flatten)]
    pub following: following::Settings,
}

pub(super) async fn start(process: &Process) -> Result<Running> {
    let Process { settings, namespace, events, metrics, shutdown, .. } = process;
    let Settings { cluster_name, target_failover_after, file_targets, following } = settings.offload.clone();
    let (fleet, ledger, hosting) = (process.fleet().await?, process.ledger().await?, following.host(process));
    if !process.components.contains(&Component::Queue) {
        ledger.open_without_jobs();
    }
    let options = Options {
        namespace: namespace.clone(),
        cluster_name,
        file_targets,
        failover_after: target_failover_after,
        own_lease: hosting.own_lease.clone(),
    };
    let context = Context::new(options, fleet, events.clone(), shutdown);
    let follower = Follower::start(&context, following.follow());
    kubelet::start(&context, following.kubelet()).await.context(UserError::new("cannot use `--kubelet-cert-dir`"))?;
    host::start(&context, ledger.clone(), hosting);
    let offload = Offload::start(&context, ledger, follower, metrics);
    let (router, hooks) = (webhook::router(context), webhook::hooks());
    Ok(Running { router, hooks, _kept: Some(Box::new(offload)), ..Running::default() })
}

/// Reads a name that can be a label's value.
pub fn cluster_name(text: &str) -> Result<String, &'static str> {
    is_label_value(text)
        .then(|| text.to_owned())
        .ok_or("it must be at most 63 letters, digits, `-`, `_` or `.`, with a letter or digit at each end")
}
