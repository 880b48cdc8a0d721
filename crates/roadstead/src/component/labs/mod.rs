//! The facts and wiring of the labs component.

pub mod settings;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse as _, Response};
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_api::{CustomResourceDefinition, hobbyfarm};
use roadstead_fleet::Fleet;
use roadstead_labs_api::{self as api, setup, webhook};
use roadstead_labs_classes as classes;
use roadstead_labs_core::accounts::Tokens;
use roadstead_labs_core::{Meta as _, Records};
use roadstead_labs_machines as machines;
use roadstead_labs_shell as shell;
use roadstead_runtime::{ObjectKey, Resource, Rights, serve_http};

use self::settings::Booking;
pub use self::settings::{Part, Reach, Settings};
use super::console::LabsApi;
use super::{Component, Facts};
use crate::controller::{Process, Running, cannot_listen};
use crate::error::{UserError, is_transient};

/// Whoever installed this definition is taken to have installed them all.
const TELLING_DEFINITION: &str = "virtualmachines.hobbyfarm.io";

pub(super) const FACTS: Facts = Facts {
    family: "roadstead-labs",
    crds: || {
        let members = roadstead_api::roadstead::crds().into_iter().filter(|it| it.spec.names.kind == "MemberCluster");
        members.chain(hobbyfarm::crds()).collect()
    },
    main_kinds: &[],
    rights: |namespace| {
        roadstead_fleet::rights(namespace).allow_named(
            &Resource::CUSTOM_RESOURCE_DEFINITIONS,
            TELLING_DEFINITION,
            &["get"],
        )
    },
    // Users hold password hashes, and scenarios hold the answers, so no built-in role is given any of it.
    viewers: Rights::new,
    editors: Rights::new,
};

/// What one part needs in the labs namespace, and to evaluate its users' roles.
pub fn rights(part: Part, Reach { labs_namespace: namespace, labs_run_terraform }: &Reach) -> Rights {
    match part {
        Part::Controllers => classes::rights(namespace)
            .and(machines::rights(namespace))
            .and(if *labs_run_terraform { machines::tofu_rights(namespace) } else { Rights::new() })
            .and(setup::rights(namespace))
            .and(webhook::rights(namespace)),
        Part::Api => api::rights(namespace),
        Part::Shell => shell::rights(namespace),
    }
}

/// Whether a process only serves browsers, and so has no business with Leases or webhooks.
pub fn is_server_alone(settings: &crate::controller::Settings) -> bool {
    let components = Component::chosen(&settings.components);
    matches!(*components, [Component::Labs] | [Component::Labs, Component::Console])
        && !settings.labs.runs(Part::Controllers)
}

/// Whether the API and the shell server are on one port, as in Gargantua.
pub fn shell_shares_listener(
    crate::controller::Settings { labs, listeners, .. }: &crate::controller::Settings,
) -> bool {
    let is_one_address = labs.shell_listen == listeners.http_listen && labs.shell_listen.port() != 0;
    is_one_address && labs.runs(Part::Api) && labs.runs(Part::Shell)
}

/// Where nobody asked for this component by name, it neither stops the others nor takes over from a HobbyFarm.
/// Only a transient failure stops them, since nothing but a restart would try again.
pub(super) async fn start(process: &Process) -> Result<Running> {
    let start = async || {
        if !process.settings.labs.runs(Part::Controllers) {
            return start_parts(process, None).await.map(|_| Running::default());
        }
        check_definitions(process).await?;
        let records = start_parts(process, Some(process.fleet().await?)).await?;
        preinstall(process, &records);
        Ok(Running {
            hooks: webhook::hooks(&records.namespace),
            router: webhook::router(records),
            ..Running::default()
        })
    };
    match start().await {
        Err(error) if process.settings.components.is_empty() && !is_transient(&error) => {
            tracing::warn!("labs will not work: {error:#}");
            Ok(Running::default())
        }
        started => started,
    }
}

async fn check_definitions(Process { hub, .. }: &Process) -> Result<()> {
    const INSTALL: &str = "roadstead crds --components labs | kubectl apply --server-side";
    let found = hub.get_opt(&Resource::CUSTOM_RESOURCE_DEFINITIONS, &ObjectKey::cluster(TELLING_DEFINITION)).await?;
    match found.map(|found| found.parse::<CustomResourceDefinition>()).transpose()? {
        Some(found) if found.label(PART_OF_LABEL) == PART_OF_VALUE => Ok(()),
        Some(_) => bail!(UserError::new(format!(
            "the kinds of labs are HobbyFarm's own; to take over, stop HobbyFarm, remove its two webhooks, and run \
             `{INSTALL} --force-conflicts -f -`"
        ))),
        None => bail!(UserError::new(format!("the hub does not serve the kinds of labs; run `{INSTALL} -f -`"))),
    }
}

/// Starts the parts that the flags name. Without a fleet, pod machines run on the hub alone.
pub async fn start_parts(process: &Process, fleet: Option<Arc<Fleet>>) -> Result<Records> {
    let settings = &process.settings.labs;
    let records = Records::new(&process.watches, &settings.reach.labs_namespace);
    if settings.gargantua.lacks_reservations {
        records.reservations.leave_empty();
    }
    start_servers(process, &records, fleet.clone()).await?;
    if settings.runs(Part::Controllers) {
        start_controllers(process, &records, fleet);
    }
    let loading = records.clone();
    process.health.wait_for("labs", move || loading.is_synced());
    Ok(records)
}

/// Fills the labs namespace with what it starts with.
pub fn preinstall(process: &Process, records: &Records) {
    let options = setup::Options { default_roles: process.settings.labs.labs_default_roles };
    setup::start(records.clone(), process.fence.clone(), &process.shutdown, options);
}

fn start_controllers(process: &Process, records: &Records, fleet: Option<Arc<Fleet>>) {
    let Process { settings, watches, events, fence, metrics, shutdown, .. } = process;
    let (settings, usual) = (&settings.labs, classes::Options::default());
    let context = classes::Context {
        records: records.clone(),
        events: events.clone(),
        fence: fence.clone(),
        metrics: metrics.clone(),
        shutdown: shutdown.clone(),
    };
    let options = classes::Options {
        lead: settings.labs_lead,
        booking: match settings.labs_booking {
            Booking::Auto => classes::Booking::Auto,
            Booking::Required => classes::Booking::Required,
            Booking::Off => classes::Booking::Off,
        },
        scheduled_prefix: settings.gargantua.scheduled_prefix.clone().unwrap_or(usual.scheduled_prefix),
        dynamic_prefix: settings.gargantua.dynamic_prefix.clone().unwrap_or(usual.dynamic_prefix),
        ..usual
    };
    classes::start(context, options);

    let context = machines::Context {
        records: records.clone(),
        fleet,
        watches: watches.clone(),
        events: events.clone(),
        fence: fence.clone(),
        metrics: metrics.clone(),
        shutdown: shutdown.clone(),
    };
    let options = machines::Options {
        pull_ahead: settings.labs_pull_ahead,
        pod_deadline: settings.labs_pod_timeout,
        provision_deadline: settings.labs_provision_timeout,
        run_terraform: settings.reach.labs_run_terraform,
        tofu_image: settings.labs_tofu_image.clone(),
    };
    machines::start(context, options);
}

async fn start_servers(process: &Process, records: &Records, fleet: Option<Arc<Fleet>>) -> Result<()> {
    let Process { settings, metrics, shutdown, .. } = process;
    let settings = &settings.labs;
    let tokens = match (settings.runs(Part::Api), settings.runs(Part::Shell)) {
        (true, _) => Tokens::ensure(records).await,
        (false, true) => Tokens::load(records).await,
        (false, false) => return Ok(()),
    };
    let tokens = tokens.with_context(|| {
        UserError::new("labs has no key to sign tokens with")
            .with_hint("`roadstead rbac --labs-namespace NAME` prints the namespace and the rights that are needed")
    })?;
    let tokens = tokens.accepting_hobbyfarm_tokens(settings.labs_legacy_tokens);

    let (mut fallback, mut shell_address) = (None, settings.shell_listen);
    if settings.runs(Part::Shell) {
        let router = shell::router(records.clone(), tokens.clone(), metrics, shutdown, shell_options(settings, fleet));
        if shell_shares_listener(&process.settings) {
            fallback = Some(router);
        } else {
            shell_address = serve(process, "shell", shell_address, when_loaded(router, records)).await?;
        }
    }
    if settings.runs(Part::Api) {
        let own = (!shell_address.ip().is_unspecified()).then(|| shell_address.to_string());
        if own.is_none() && settings.shell_advertise.is_none() {
            tracing::warn!(
                "with no `--shell-advertise`, terminals work only in Environments that have a `ws_endpoint`"
            );
        }
        let usual = api::Options::default();
        let options = api::Options {
            legacy_replies: settings.labs_legacy_replies,
            shell_endpoint: settings.shell_advertise.clone().or(own).unwrap_or_default(),
            claim_prefix: settings.gargantua.dynamic_prefix.clone().unwrap_or(usual.claim_prefix),
            trusted_proxies: settings.http_trusted_proxies.clone(),
            booking_lead: (!matches!(settings.labs_booking, Booking::Off)).then_some(settings.labs_lead),
            fallback,
            ..usual
        };
        let (shell_endpoint, machine_domain) = (options.shell_endpoint.clone(), settings.shell_machine_domain.clone());
        let router = when_loaded(api::router(records.clone(), tokens.clone(), metrics, options), records);
        if process.components.contains(&Component::Console) && !shell_shares_listener(&process.settings) {
            let labs = roadstead_console::Labs { records: records.clone(), tokens, shell_endpoint, machine_domain };
            process.labs_api.get_or_init(|| LabsApi { router, labs });
        } else {
            serve(process, "http", process.settings.listeners.http_listen, router).await?;
        }
    }
    Ok(())
}

fn shell_options(settings: &Settings, fleet: Option<Arc<Fleet>>) -> shell::Options {
    let members = |fleet: Arc<Fleet>| -> shell::Members {
        Arc::new(move |name| Some(fleet.cluster(name)?.connection()?.unfenced()))
    };
    shell::Options {
        members: fleet.map(members),
        ssh_host: settings.gargantua.ssh_host.clone(),
        ssh_port: settings.gargantua.ssh_port,
        guacamole: settings.shell_guacamole.clone(),
        machine_domain: settings.shell_machine_domain.clone(),
        terminals_per_replica: settings.shell_max_terminals,
        ..shell::Options::default()
    }
}

async fn serve(process: &Process, listener: &str, address: SocketAddr, router: Router) -> Result<SocketAddr> {
    let address = serve_http(address, router, &process.shutdown).await.with_context(|| cannot_listen(listener))?;
    tracing::info!(listener, %address, "listening");
    Ok(address)
}

fn when_loaded(router: Router, records: &Records) -> Router {
    router.layer(from_fn_with_state(Arc::new(records.clone()), once_loaded))
}

/// From half a cache, a right password would be refused and a machine would seem gone.
async fn once_loaded(State(records): State<Arc<Records>>, request: Request, next: Next) -> Response {
    if records.is_synced() {
        return next.run(request).await;
    }
    (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "1")], "the server is starting\n").into_response()
}
