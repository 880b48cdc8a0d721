//! What the components of one process share. The fleet, the ledger and the keys are started when first asked for, so
//! a process needs the rights for them only if one of its components does.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use roadstead_access::{Authority, Authors, Reviewer, Seal, whoami};
use roadstead_fleet::{Fleet, FleetOptions, ProbeTiming};
use roadstead_ledger::observing::Observing;
use roadstead_ledger::{Ledger, LedgerOptions};
use roadstead_runtime::{Connection, Events, Fence, Health, Metrics, Shutdown, Trust, Watches, host_name};
use tokio::sync::OnceCell;

use super::Settings;
use crate::component::Component;
use crate::component::console::LabsApi;
use crate::error::UserError;

pub struct Process {
    pub settings: Settings,
    pub components: Vec<Component>,
    /// Where leases and keys are kept.
    pub namespace: String,
    /// Not fenced: a controller writes through `hub.fenced(fence)`.
    pub hub: Connection,
    /// The watches on the hub.
    pub watches: Watches,
    /// Events on the hub, written while this process leads.
    pub events: Events,
    /// Open while this process leads.
    pub fence: Fence,
    pub health: Health,
    pub metrics: Metrics,
    pub shutdown: Shutdown,
    /// Set by labs, for the console.
    pub labs_api: OnceLock<LabsApi>,
    fleet: OnceCell<Arc<Fleet>>,
    ledger: OnceCell<Arc<Ledger>>,
    authority: OnceCell<Authority>,
    user_name: OnceCell<String>,
}

impl Process {
    pub(super) fn new(
        settings: Settings,
        namespace: String,
        hub: Connection,
        fence: Fence,
        (health, metrics, shutdown): (Health, Metrics, Shutdown),
    ) -> Self {
        Self {
            components: Component::chosen(&settings.components),
            watches: Watches::new(hub.clone()),
            events: Events::start(hub.fenced(fence.clone()), host_name(), &shutdown),
            settings,
            namespace,
            hub,
            fence,
            health,
            metrics,
            shutdown,
            labs_api: OnceLock::new(),
            fleet: OnceCell::new(),
            ledger: OnceCell::new(),
            authority: OnceCell::new(),
            user_name: OnceCell::new(),
        }
    }

    /// Needs [`roadstead_fleet::rights`].
    pub async fn fleet(&self) -> Result<Arc<Fleet>> {
        let Self { watches, fence, metrics, shutdown, .. } = self;
        // Only a process that places work knows a member's capacity, or whether the member may leave. Others only read.
        let places_work = self.components.iter().any(|it| matches!(it, Component::Queue | Component::Offload));
        let fence = if places_work { fence.clone() } else { Fence::closed() };
        let start = || Fleet::start(watches.clone(), fence, metrics, shutdown, self.fleet_options());
        self.fleet.get_or_try_init(start).await.cloned()
    }

    /// Needs [`roadstead_ledger::rights`], and those of the fleet.
    pub async fn ledger(&self) -> Result<Arc<Ledger>> {
        let start = async || {
            let (fleet, seal) = (self.fleet().await?, self.authority().await?.map(|authority| authority.seal));
            let mut options = self.ledger_options(seal);
            if self.settings.observe {
                let observing = Observing::discover(&self.hub).await;
                options.observing = Some(observing.context("cannot ask whether the hub serves Kueue's kinds")?);
            }
            Ok(Ledger::start(fleet, self.events.clone(), &self.metrics, &self.shutdown, options))
        };
        self.ledger.get_or_try_init(start).await.cloned()
    }

    pub(super) fn has_ledger(&self) -> bool {
        self.ledger.initialized()
    }

    /// Absent with webhooks off.
    pub async fn authority(&self) -> Result<Option<Authority>> {
        if !self.settings.webhooks {
            return Ok(None);
        }
        let load = async || -> Result<Authority> {
            let seal = Seal::load(&self.hub, &self.namespace).await.with_context(|| {
                UserError::new(format!("cannot keep Roadstead's keys in the namespace `{}`", self.namespace))
                    .with_hint("`roadstead rbac -n NAMESPACE` prints the namespace and the rights that are needed")
            })?;
            let authors = Authors::new(self.user_name().await?, &self.namespace);
            Ok(Authority { reviewer: Reviewer::new(self.hub.clone()), seal, authors })
        };
        Ok(Some(self.authority.get_or_try_init(load).await?.clone()))
    }

    /// Who the hub takes this process for, so that a webhook can leave out our own writes.
    pub async fn user_name(&self) -> Result<&str> {
        let ask = async || whoami(&self.hub).await.map(|identity| identity.username);
        Ok(self.user_name.get_or_try_init(ask).await.context("cannot learn Roadstead's own user name")?)
    }

    fn fleet_options(&self) -> FleetOptions {
        let (clusters, usual) = (&self.settings.clusters, ProbeTiming::default());
        FleetOptions {
            client: self.settings.client_options(),
            static_members: clusters.agents.clone(),
            members_only: !clusters.agents.is_empty(),
            probe: ProbeTiming {
                lost_after: clusters.member_timeout,
                interval: usual.interval.min(clusters.member_timeout / 3),
                deadline: usual.deadline.min(clusters.member_timeout),
                ..usual
            },
            secret_trust: if clusters.trust_member_kubeconfigs { Trust::Operator } else { Trust::Tenant },
        }
    }

    fn ledger_options(&self, seal: Option<Seal>) -> LedgerOptions {
        let queue = &self.settings.queue;
        let planner = roadstead_planner::Options {
            fair_sharing: queue.fair_sharing,
            dynamic_priority: queue.mcad_dynamic_priority,
            quota_trees: queue.mcad_quota_trees,
            preemption: queue.mcad_preemption,
            head_of_line_hold: queue.mcad_head_of_line_hold,
            hold_lead: queue.reservation_lead,
            ..Default::default()
        };
        LedgerOptions {
            planner,
            namespace: self.namespace.clone(),
            placeholder_image: queue.placeholder_image.clone(),
            seal,
            ..LedgerOptions::default()
        }
    }
}
