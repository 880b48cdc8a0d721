//! The task that looks after one cluster: it reads the credentials, probes, and tells the fleet what it found.
//!
//! Each round starts from the credentials and is never told what changed, so first contact, rotation and recovery are
//! one path. New credentials are tried before they replace the old, so a rotation causes no outage.

use std::sync::Arc;

use roadstead_planner::ClusterName;
use roadstead_runtime::{ApiError, Connection, Watches};
use tokio::time::Instant;

use crate::anchor::Anchors;
use crate::cluster::{Link, State};
use crate::credentials::{Kubeconfig, Origin, Reader};
use crate::fleet::{Fleet, Seat};
use crate::kinds::Kinds;
use crate::problem::Problem;
use crate::{identify, version};

/// What a cluster says of itself.
pub(crate) struct Survey {
    version: String,
    kinds: Kinds,
    taken: Instant,
}

impl Survey {
    pub(crate) async fn take(connection: &Connection, last: Option<&Self>) -> Result<Self, ApiError> {
        let kinds = Kinds::discover(connection, last.map(|last| &last.kinds));
        let (version, kinds) = tokio::try_join!(version(connection), kinds)?;
        Ok(Self { version, kinds, taken: Instant::now() })
    }

    pub(crate) fn record(&self, state: &mut State) {
        state.version = Some(self.version.clone());
        state.kinds = self.kinds.creatable();
    }
}

struct Supervisor {
    fleet: Arc<Fleet>,
    seat: Arc<Seat>,
    name: ClusterName,
    reader: Reader,
    /// The newest usable kubeconfig, and its connection.
    credentials: Option<(Kubeconfig, Connection)>,
    /// The identity behind the seat's link, while that link is made from `credentials`.
    linked_to: Option<String>,
    answered: Instant,
    survey: Option<Survey>,
}

pub(crate) async fn run(fleet: Arc<Fleet>, seat: Arc<Seat>) {
    let timing = fleet.options.probe;
    let mut supervisor = Supervisor {
        name: seat.cluster().name().clone(),
        linked_to: seat.cluster().is_hub().then(|| fleet.hub_id().to_owned()),
        reader: Reader::default(),
        credentials: None,
        answered: Instant::now(),
        survey: None,
        fleet,
        seat,
    };
    loop {
        let pause = match supervisor.round().await {
            Ok(()) => timing.interval,
            Err(problem) => {
                let may_pass = matches!(problem, Problem::Unreachable { .. });
                supervisor.failed(problem);
                if may_pass { timing.retry } else { timing.interval }
            }
        };
        let _ = tokio::time::timeout(pause, supervisor.seat.wake.notified()).await;
    }
}

impl Supervisor {
    async fn round(&mut self) -> Result<(), Problem> {
        let connection = self.connection().await.inspect_err(|_| (self.credentials, self.linked_to) = (None, None))?;
        let failed = |error| Problem::of_call(&connection.config().cluster_url, &error);
        let probe = connection.unlimited().with_deadline(self.fleet.options.probe.deadline);
        let identity = identify(&probe).await.map_err(failed)?;
        self.answered = Instant::now();

        if !self.seat.cluster().is_hub() {
            // Every rival's claim must be known before one is granted.
            self.fleet.synced().await;
            if let Some(first) = self.fleet.claim(&self.seat, &identity) {
                self.linked_to = None;
                return Err(Problem::Duplicate(first.to_string()));
            }
            if self.linked_to.as_ref() != Some(&identity) {
                self.linked_to = None;
                self.link(identity, &connection, Survey::take(&connection, None).await.map_err(failed)?);
            }
        }
        self.still_answers(&probe).await;
        Ok(())
    }

    async fn connection(&mut self) -> Result<Connection, Problem> {
        let origin = self.seat.origin.lock().clone();
        let read = match origin {
            Origin::Hub => return Ok(self.fleet.hub_connection().unfenced()),
            Origin::File(path) => Reader::file(path).await,
            Origin::Secret(Some(reference)) => self.reader.secret(&self.fleet, reference, &self.seat.wake).await,
            Origin::Secret(None) => Err(Problem::InvalidSettings("`spec.kubeconfigSecret` is not set".to_owned())),
        };
        let kubeconfig = match (read, &self.credentials) {
            (Ok(kubeconfig), Some((known, connection))) if kubeconfig == *known => return Ok(connection.clone()),
            // A MemberCluster and its Secret are often deleted together, and the work must still be withdrawn.
            (Err(_), Some((_, connection))) if self.seat.cluster().is_leaving() => return Ok(connection.clone()),
            (read, _) => read?,
        };
        let connection = kubeconfig.connect(&self.fleet, self.name.as_str()).await?;
        (self.credentials, self.linked_to) = (Some((kubeconfig, connection.clone())), None);
        Ok(connection)
    }

    fn link(&mut self, identity: String, connection: &Connection, survey: Survey) {
        tracing::info!(cluster = %self.name, version = survey.version, "connected to a member");
        let watches = Watches::new(connection.clone());
        let connection = connection.fenced(self.fleet.fence().clone());
        let anchors = Anchors::watch(&self.fleet, &self.name, connection.clone(), &watches, self.seat.wake.clone());
        self.linked_to = Some(identity.clone());
        let link = Link { identity, connection, watches, anchors: Some(anchors), turns: Default::default() };
        self.fleet.replace(&self.seat, Some(link), |state| {
            state.outage = None;
            survey.record(state);
        });
        self.survey = Some(survey);
    }

    async fn still_answers(&mut self, probe: &Connection) {
        let cluster = self.seat.cluster();
        if !cluster.is_reachable() {
            tracing::info!(cluster = %self.name, "the cluster answers again");
            // First, so that no observer finds the cluster reachable and its stale watches fresh.
            cluster.watches().inspect(|watches| watches.restart());
        }
        let anchors_epoch = cluster.anchor_index().map_or(0, Anchors::epoch);
        self.fleet.update(&self.seat, |state| (state.outage, state.anchors_epoch) = (None, anchors_epoch));

        let interval = self.fleet.options.probe.survey_interval;
        if self.survey.as_ref().is_none_or(|survey| survey.taken.elapsed() >= interval) {
            match Survey::take(probe, self.survey.as_ref()).await {
                Ok(survey) => self.fleet.update(&self.seat, |state| self.survey.insert(survey).record(state)),
                Err(error) => tracing::debug!(cluster = %self.name, "cannot ask for its kinds: {error}"),
            }
        }
    }

    fn failed(&self, problem: Problem) {
        let cluster = self.seat.cluster();
        let is_linked = self.linked_to.is_some();
        let is_hiccup = matches!(problem, Problem::Unreachable { .. })
            && self.answered.elapsed() < self.fleet.options.probe.lost_after;
        if is_hiccup && cluster.is_reachable() {
            return;
        }
        let known = cluster.state.read().outage.as_ref().map(|outage| outage.problem.clone());
        // The words of a network failure vary from one try to the next, and each change would be a status write.
        let problem = match (known.clone(), problem) {
            (Some(known @ Problem::Unreachable { .. }), Problem::Unreachable { .. }) if is_linked => known,
            (_, problem) => problem,
        };
        if known.as_ref().is_none_or(|known| known.reason() != problem.reason()) {
            tracing::warn!(cluster = %self.name, "{problem}");
        }
        if is_linked || cluster.link.is_none() {
            self.fleet.update(&self.seat, |state| state.fail(problem));
        } else {
            self.fleet.replace(&self.seat, None, |state| state.fail(problem));
        }
    }
}
