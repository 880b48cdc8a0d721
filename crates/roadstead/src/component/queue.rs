//! The flags, facts and wiring of the queue.

use std::time::Duration;

use anyhow::Result;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clap::ArgAction;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use k8s_openapi::api::rbac::v1::ClusterRole;
use roadstead_access::{FrontProxy, Reviewer, delegation};
use roadstead_api::sweep::Sweep;
use roadstead_api::training::Framework;
use roadstead_api::{Reservation, duration, kueue, legacy, workload};
use roadstead_fleet::hold::DEFAULT_PLACEHOLDER_IMAGE;
use roadstead_queue::{Context, Options, Queue, live, webhook};
use roadstead_runtime::{AggregatedApi, Certificates, Connection, Endpoint, ObjectKey, Registration, Resource, Rights};
use roadstead_sweeps::Sweeps;

use super::Facts;
use crate::commands::rbac::every_user;
use crate::controller::settings::period;
use crate::controller::{Process, Running};

/// The ClusterRole, and its binding, that let users' questions through to the live API.
pub const LIVE_ROLE: &str = "roadstead-live";

pub const APIS: &[AggregatedApi] = &[live::API];

pub const FACTS: Facts = Facts {
    family: "roadstead",
    crds: roadstead_api::crds,
    main_kinds: &[
        ("roadstead.dev/v1alpha1", "MemberCluster"),
        ("roadstead.dev/v1alpha1", "Reservation"),
        ("kueue.x-k8s.io/v1beta2", "LocalQueue"),
        ("workload.codeflare.dev/v1beta1", "AppWrapper"),
    ],
    rights: |namespace| {
        roadstead_fleet::rights(namespace)
            .and(roadstead_ledger::rights(namespace))
            .and(roadstead_queue::rights(namespace))
            .and(roadstead_sweeps::rights())
            .and(webhook::conversion_rights())
            .and(Registration::api_rights(namespace, APIS))
    },
    viewers: || on_users_kinds(Rights::READ).allow_group(kueue::GROUP, &["localqueues"], Rights::READ),
    editors: || on_users_kinds(&["create", "update", "patch", "delete", "deletecollection"]),
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "queue")]
pub struct Settings {
    /// How long each pod of a Job has to start before the whole Job is requeued
    #[arg(long, env = "ROADSTEAD_START_TIMEOUT", value_name = "DURATION", default_value = "10m", value_parser = period)]
    pub start_timeout: Duration,
    /// How long a job is held after a failed start. For a Job it doubles each time, up to an hour
    #[arg(long, env = "ROADSTEAD_REQUEUE_BACKOFF", value_name = "DURATION", default_value = "20s")]
    #[arg(value_parser = duration::parse)]
    pub requeue_backoff: Duration,
    /// How long before a reservation's window its room is held against new jobs and other pods
    #[arg(long, env = "ROADSTEAD_RESERVATION_LEAD", value_name = "DURATION", default_value = "1m", value_parser = period)]
    pub reservation_lead: Duration,
    /// The image of the idle pods that hold reserved room on part of a node
    #[arg(long, env = "ROADSTEAD_PLACEHOLDER_IMAGE", value_name = "IMAGE", default_value = DEFAULT_PLACEHOLDER_IMAGE)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub placeholder_image: String,
    /// Within a cohort, admit and preempt by weighted share
    #[arg(long, env = "ROADSTEAD_FAIR_SHARING", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub fair_sharing: bool,
    /// Hold wrappers that name no LocalQueue to the QuotaSubtrees
    #[arg(long, env = "ROADSTEAD_MCAD_QUOTA_TREES", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub mcad_quota_trees: bool,
    /// Let those wrappers preempt each other
    #[arg(long, env = "ROADSTEAD_MCAD_PREEMPTION", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub mcad_preemption: bool,
    /// Raise each wrapper's priority by its `priorityslope` as it waits
    #[arg(long, env = "ROADSTEAD_MCAD_DYNAMIC_PRIORITY", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub mcad_dynamic_priority: bool,
    /// For how long none of those wrappers may pass the first, if it does not fit
    #[arg(long, env = "ROADSTEAD_MCAD_HEAD_OF_LINE_HOLD", value_name = "DURATION", default_value = "0s")]
    #[arg(value_parser = duration::parse)]
    pub mcad_head_of_line_hold: Duration,
}

pub(super) async fn start(process: &Process) -> Result<Running> {
    let Process { settings, namespace, events, fence, health, metrics, shutdown, .. } = process;
    let (fleet, ledger, authority) = (process.fleet().await?, process.ledger().await?, process.authority().await?);
    let context = Context { fleet, ledger, events: events.clone(), fence: fence.clone(), authority };
    let Settings { start_timeout, requeue_backoff, .. } = settings.queue;
    let source_name = settings.offload.cluster_name.clone().filter(|name| !name.is_empty());
    let options = Options { namespace: namespace.clone(), start_timeout, requeue_backoff, source_name };
    let queue = Queue::start(context, options, metrics, shutdown).await?;
    let watched = queue.clone();
    let (hub, watches) = (process.hub.fenced(fence.clone()), process.watches.clone());
    let context = roadstead_sweeps::Context { hub, watches, events: events.clone(), fence: fence.clone() };
    let sweeps = Sweeps::start(context, shutdown);
    health.wait_for("caches", move || watched.is_synced() && sweeps.is_synced());

    let running = Running { _kept: Some(Box::new(queue.clone())), ..Running::default() };
    let Some(authority) = process.authority().await? else { return Ok(running) };
    let front_proxy = FrontProxy::start(&process.watches);
    let answers = delegation::honour(Reviewer::new(process.hub.clone()), live::router(queue.clone()));
    let router =
        webhook::router(queue).merge(roadstead_sweeps::webhook::router(authority)).merge(front_proxy.protect(answers));
    health.wait_for("front proxy", move || front_proxy.is_synced());
    let hooks = [webhook::hooks(process.user_name().await?), roadstead_sweeps::webhook::hooks()].concat();
    Ok(Running { router, hooks, apis: APIS.to_vec(), ..running })
}

/// What follows once the API server knows where to call.
pub async fn registered(process: &Process, endpoint: Endpoint, certificates: &Certificates) {
    open_live_api(&process.hub).await;
    keep_conversion(process, endpoint, certificates).await;
}

/// What follows once the API server no longer calls.
pub async fn withdrawn(hub: &Connection, namespace: &str) {
    if let Err(error) = webhook::serve_v1beta1(hub, None, namespace).await {
        tracing::warn!("cannot check how Kueue's kinds are converted: {error:#}");
    }
}

fn on_users_kinds(verbs: &[&str]) -> Rights {
    let wrappers = |rights: Rights, group| rights.allow_group(group, &["appwrappers"], verbs);
    let reservations =
        Rights::new().allow(&Resource::of::<Reservation>(), verbs).allow(&Resource::of::<Sweep>(), verbs);
    let training = |rights: Rights, it: Framework| rights.allow_group(it.facts().group, &[it.facts().plural], verbs);
    let own = [workload::GROUP, legacy::WORKLOAD_GROUP].into_iter().fold(reservations, wrappers);
    Framework::ALL.into_iter().fold(own, training)
}

/// `roadstead rbac` grants this. Under wider rights than it gives, the step is not left to the user.
async fn open_live_api(hub: &Connection) {
    if let Ok(None) = hub.get_opt(&Resource::of::<ClusterRole>(), &ObjectKey::cluster(LIVE_ROLE)).await
        && let Err(error) = live::user_rights().grant(hub, LIVE_ROLE, &every_user()).await
    {
        tracing::warn!("cannot let users ask the live API; apply what `roadstead rbac` prints: {error}");
    }
}

/// Points the conversion of Kueue's kinds at this server: now, on taking the lead, and whenever the authority changes.
async fn keep_conversion(process: &Process, endpoint: Endpoint, certificates: &Certificates) {
    /// Catches definitions that were installed or applied again since.
    const RECHECK: Duration = Duration::from_secs(60);
    let (hub, fence, mut bundle) = (process.hub.clone(), process.fence.clone(), certificates.ca_bundle());
    let namespace = process.namespace.clone();
    let point = move |hub: Connection, bundle: &str| {
        let config = endpoint.client_config(webhook::CONVERSION_PATH, &BASE64_STANDARD.encode(bundle));
        let namespace = namespace.clone();
        async move {
            if let Err(error) = webhook::serve_v1beta1(&hub, Some(&config), &namespace).await {
                tracing::warn!("cannot serve Kueue's kinds at v1beta1: {error:#}");
            }
        }
    };
    let first = point(hub.clone(), &bundle.borrow_and_update());
    first.await;
    process.shutdown.spawn_cancellable(async move {
        fence.opened().await;
        loop {
            let again = point(hub.background().fenced(fence.clone()), &bundle.borrow_and_update());
            again.await;
            tokio::select! {
                Ok(()) = bundle.changed() => {}
                () = tokio::time::sleep(RECHECK) => {}
            }
        }
    });
}
