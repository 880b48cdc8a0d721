//! The Bastion of one `roadstead ssh`: making it, waiting for it, keeping it alive and deleting it.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::bastion::{BastionPolicy, HOST_KEY_ANNOTATION, PORT_ANNOTATION, REASON_ANNOTATION};
use roadstead_api::cidr::range;
use roadstead_api::gardener::operations::{Bastion, BastionSpec, IngressRule};
use roadstead_api::gardener::{KEEPALIVE, OPERATION_ANNOTATION};
use roadstead_bastion::jump::peer_in_greeting;
use roadstead_bastion::rules::key::Key;
use roadstead_runtime::{ApiError, Backoff, Connection, ObjectKey, Propagation, Resource, Scope};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::client::is_host;
use crate::error::UserError;
use crate::hub::{Hub, INSTALL_HINT};
use crate::output;

/// Longer than a new leader takes.
const PATIENCE: Duration = Duration::from_secs(40);
const DEADLINE: Duration = Duration::from_secs(10);
const SHORTEST_BEAT: Duration = Duration::from_millis(500);
const LONGEST_BEAT: Duration = Duration::from_secs(180);

/// Where the jump host is, and how to know it.
pub struct Entrance {
    pub host: String,
    pub port: u16,
    pub host_key: Key,
}

pub struct Access {
    hub: Connection,
    key: ObjectKey,
    uid: String,
}

/// One address that the namespace allows, to stand in until the jump host has said which is ours.
pub async fn placeholder(hub: &Hub) -> IpNet {
    let scope = Scope::all(Resource::of::<BastionPolicy>()).in_namespace(&hub.namespace);
    let policies = hub.connection.list(&scope).await.unwrap_or_default();
    let lists = policies.iter().filter_map(|policy| policy.parse::<BastionPolicy>().ok());
    let lists = lists.map(|policy| policy.spec.source_ranges.iter().filter_map(|text| range(text).ok()).collect());
    let lists: Vec<Vec<IpNet>> = lists.filter(|ranges: &Vec<_>| !ranges.is_empty()).collect();
    let is_allowed = |address: &IpAddr| lists.iter().all(|ranges| ranges.iter().any(|range| range.contains(address)));
    lists.iter().flatten().map(IpNet::network).find(is_allowed).unwrap_or(Ipv4Addr::LOCALHOST.into()).into()
}

impl Access {
    pub async fn create(hub: &Hub, spec: BastionSpec) -> Result<Self> {
        // Where Gardener serves the kind, the spec has no place for the reason.
        let annotations = spec.reason.clone().map(|reason| [(REASON_ANNOTATION.to_owned(), reason)].into());
        let metadata = ObjectMeta { generate_name: Some("ssh-".to_owned()), annotations, ..ObjectMeta::default() };
        let bastion = Bastion { metadata, spec, ..Bastion::default() };
        let connection = hub.connection.with_deadline(DEADLINE);
        let created = connection.create(&bastions(), &hub.namespace, bastion).await.map_err(|error| match error {
            _ if error.is_unserved() => UserError::new("cannot create a Bastion").with_hint(INSTALL_HINT).into(),
            error => anyhow::Error::new(error).context("cannot create a Bastion"),
        })?;
        Ok(Self { hub: connection, key: created.key().clone(), uid: created.uid().to_owned() })
    }

    /// Waits until the jump host takes the key. With `find_source`, the ingress becomes our own address.
    pub async fn open(&self, find_source: bool, has_limits: bool) -> Result<Entrance> {
        let bastion = self.ready().await?;
        // Gardener drops the fields that are ours.
        if bastion.spec.nodes.is_empty() {
            if has_limits {
                bail!(UserError::new("Gardener's Bastions have no place for `--max-lifetime` or `--idle-timeout`"));
            }
            output::warn("Gardener serves this Bastion, so it reaches every node of the Shoot");
        }
        let entrance = Entrance::of(&bastion).context(UserError::new("the Bastion's jump host is not Roadstead's"))?;
        if find_source {
            let ingress = [IngressRule::new(IpNet::from(entrance.own_address().await?).to_string())];
            if bastion.spec.ingress != ingress {
                self.patch(json!({"spec": {"ingress": ingress}})).await.context("cannot let this machine in")?;
                self.ready().await?;
            }
        }
        Ok(entrance)
    }

    async fn ready(&self) -> Result<Bastion> {
        let (started, mut backoff) =
            (Instant::now(), Backoff::new(Duration::from_millis(10), Duration::from_millis(500)));
        loop {
            backoff.wait().await;
            let found = self.hub.get_opt(&bastions(), &self.key).await.context("cannot read the Bastion")?;
            let bastion: Bastion = found
                .context(UserError::new("the Bastion was deleted at once").with_hint("check that `--cluster` exists"))?
                .parse()?;
            let is_current =
                bastion.status.as_ref().is_some_and(|it| it.observed_generation == bastion.metadata.generation);
            match bastion.readiness() {
                Some(condition) if is_current && condition.status == "True" => return Ok(bastion),
                Some(condition) if (is_current && !condition.codes.is_empty()) || started.elapsed() > PATIENCE => {
                    bail!(UserError::new(format!("the Bastion cannot be used: {}", condition.message)))
                }
                None if started.elapsed() > PATIENCE => bail!(
                    UserError::new(format!("nothing answered the Bastion within {PATIENCE:?}"))
                        .with_hint("check that `roadstead run` runs the bastion component")
                ),
                _ => {}
            }
        }
    }

    /// Beats three times in each time to live, so that one or two may fail.
    pub async fn keep_alive(&self) -> Infallible {
        let (mut pause, mut has_warned) = (SHORTEST_BEAT, false);
        loop {
            tokio::time::sleep(pause).await;
            match self.patch(json!({"metadata": {"annotations": {OPERATION_ANNOTATION: KEEPALIVE}}})).await {
                Ok(bastion) => pause = (time_to_live(&bastion) / 3).clamp(SHORTEST_BEAT, LONGEST_BEAT),
                // The jump host says why.
                Err(error) if error.is_not_found() => return std::future::pending().await,
                Err(error) => {
                    pause = pause.min(DEADLINE);
                    if !std::mem::replace(&mut has_warned, true) {
                        output::warn(format_args!("cannot keep Bastion `{}` alive: {error}", self.key.name));
                    }
                }
            }
        }
    }

    pub async fn delete(self) {
        if let Err(error) = self.hub.delete(&bastions(), &self.key, Some(&self.uid), Propagation::Background).await {
            output::warn(format_args!("cannot delete Bastion `{}`, which will expire instead: {error}", self.key.name));
        }
    }

    async fn patch(&self, mut patch: Value) -> Result<Bastion, ApiError> {
        patch["metadata"]["uid"] = json!(self.uid);
        Ok(self.hub.merge_patch(&bastions(), &self.key, patch).await?.parse()?)
    }
}

impl Entrance {
    fn of(bastion: &Bastion) -> Option<Self> {
        let status = bastion.status.as_ref()?;
        let ingress = status.ingress.as_ref()?;
        let port = ingress.ports.iter().flatten().find_map(|status| u16::try_from(status.port).ok());
        Some(Self {
            host: ingress.ip.clone().or(ingress.hostname.clone()).filter(|host| is_host(host))?,
            port: port.or_else(|| bastion.annotation(PORT_ANNOTATION)?.parse().ok())?,
            host_key: Key::parse(status.host_key.as_deref().or(bastion.annotation(HOST_KEY_ANNOTATION))?).ok()?,
        })
    }

    /// Our address as the jump host sees it, which behind NAT is not one that this machine has.
    async fn own_address(&self) -> Result<IpAddr> {
        let Self { host, port, .. } = self;
        let ask = async {
            let mut line = String::new();
            BufReader::new(TcpStream::connect((host.as_str(), *port)).await?.take(255)).read_line(&mut line).await?;
            peer_in_greeting(&line).context("it did not greet as a jump host does")
        };
        let answer = timeout(DEADLINE, ask).await.context("it did not answer").and_then(|answer| answer);
        answer.with_context(|| format!("cannot reach the jump host at {host}, port {port}"))
    }
}

fn time_to_live(bastion: &Bastion) -> Duration {
    let status = bastion.status.as_ref();
    let times = status.and_then(|it| it.last_heartbeat_timestamp.as_ref().zip(it.expiration_timestamp.as_ref()));
    times.map_or(Duration::ZERO, |(beat, expiry)| expiry.0.duration_since(beat.0).unsigned_abs())
}

fn bastions() -> Resource {
    Resource::of::<Bastion>()
}
