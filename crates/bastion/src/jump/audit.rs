//! The record of who came, where they went and why they left: log lines under one target, and counts of the same.
//!
//! What a client typed is cut short and quoted. The session inside a tunnel is encrypted end to end, and is not seen.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_runtime::Metrics;
use tokio::time::Instant;

use super::permits::Permit;
use super::pump::Traffic;

/// How often a flood of connections that are turned away unseen is mentioned.
const FLOOD_NOTICE: Duration = Duration::from_secs(10);

/// Why a login or a channel is refused. A client hears the sentence only once it has logged in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the user must be `gardener`")]
    WrongUser,
    #[error("RSA signatures must use SHA-2")]
    WeakSignature,
    #[error("no Bastion that is ready has this key")]
    UnknownKey,
    #[error("the Bastion has expired")]
    Expired,
    #[error("the Bastion does not allow this source address")]
    WrongSource,
    #[error("the client did not log in")]
    NoLogin,
    #[error("the client offered a good key, but did not prove that it has it")]
    Unproven,
    #[error("the load balancer sent no PROXY header")]
    NoProxyHeader,
    #[error("there are too many connections")]
    TooMany,
    #[error("this is a jump host, and only forwards: use `ssh -J` or `ssh -W`")]
    NotForwarding,
    #[error("the Bastion does not allow this port")]
    WrongPort,
    #[error("the target is not a node that the Bastion reaches")]
    NotANode,
    #[error("the target is {0}")]
    SpecialAddress(&'static str),
    #[error("cannot connect to the node: {0}")]
    Unreachable(String),
}

/// Why a login or a tunnel ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Closure {
    #[error("the client closed the connection")]
    ByClient,
    #[error("the node closed the connection")]
    ByNode,
    #[error("the node has stopped reading")]
    Stalled,
    #[error("the Bastion has expired")]
    Expired,
    #[error("the Bastion was deleted, or is no longer ready")]
    Revoked,
    #[error("the Bastion no longer allows this source or target")]
    Narrowed,
    #[error("the connection was idle for too long")]
    Idle,
    #[error("the connection was cut on request")]
    Cut,
    #[error("too many requests were refused")]
    Refusals,
    #[error("the jump host is stopping")]
    Shutdown,
}

/// The other end of one SSH connection.
#[derive(Clone, Debug)]
pub(super) struct Client {
    /// Ties together the records of one connection.
    pub connection: String,
    pub source: SocketAddr,
    /// Of the key that it logged in with, or last offered.
    pub fingerprint: String,
}

macro_rules! record {
    ($event:literal, $client:expr $(, $($field:tt)*)?) => {
        tracing::info!(
            target: "roadstead_audit",
            connection = %$client.connection,
            source = %$client.source,
            fingerprint = %$client.fingerprint,
            $($($field)*,)?
            $event
        )
    };
}

/// A record that also says by whose Bastion.
macro_rules! attributed {
    ($event:literal, $client:expr, $permit:expr $(, $($field:tt)*)?) => {
        record!(
            $event,
            $client,
            bastion = %$permit.bastion,
            uid = %$permit.grant.uid,
            creator = $permit.grant.created_by.as_str(),
            creator_verified = $permit.grant.creator_verified,
            reason = $permit.grant.reason.as_str(),
            cluster = %$permit.grant.cluster
            $(, $($field)*)?
        )
    };
}

type ByLabel = Family<[(&'static str, String); 1], Counter>;

#[derive(Default)]
pub(super) struct Audit {
    logins: Counter,
    connections: Gauge,
    tunnels: Gauge,
    refusals: ByLabel,
    closures: ByLabel,
    bytes: ByLabel,
    flood_noticed: parking_lot::Mutex<Option<Instant>>,
}

impl Audit {
    pub fn new(metrics: &Metrics) -> Self {
        let audit = Self::default();
        metrics.register("ssh_logins", "Logins to the jump host", audit.logins.clone());
        metrics.register("ssh_connections", "Clients that are logged in", audit.connections.clone());
        metrics.register("ssh_tunnels", "Open tunnels to nodes", audit.tunnels.clone());
        metrics.register("ssh_refusals", "Refused connections, keys and channels", audit.refusals.clone());
        metrics.register("ssh_tunnels_closed", "Tunnels that have ended", audit.closures.clone());
        metrics.register("ssh_tunnel_bytes", "Bytes that ended tunnels carried", audit.bytes.clone());
        audit
    }

    /// A connection that was closed before a word was said. These can come by the thousand, so few are logged.
    pub fn turned_away(&self, source: SocketAddr, refusal: &Refusal) {
        let cause = self.count(refusal);
        let mut noticed = self.flood_noticed.lock();
        if noticed.is_none_or(|last| last.elapsed() >= FLOOD_NOTICE) {
            *noticed = Some(Instant::now());
            tracing::warn!(target: "roadstead_audit", %source, %cause, "ssh connections are being turned away");
        }
    }

    pub fn login_refused(&self, client: &Client, user: &str, refusal: &Refusal) {
        let cause = self.count(refusal);
        record!("ssh login refused", client, user = short(user), cause = %cause);
    }

    pub fn login(&self, client: &Client, permit: &Permit) {
        self.logins.inc();
        self.connections.inc();
        attributed!("ssh login", client, permit);
    }

    pub fn logout(&self, client: &Client, permit: &Permit, lasted: Duration, closure: Closure) {
        self.connections.dec();
        attributed!("ssh logout", client, permit, seconds = seconds(lasted), cause = ?closure);
    }

    pub fn channel_refused(&self, client: &Client, permit: &Permit, asked: &str, refusal: &Refusal) {
        let cause = self.count(refusal);
        attributed!("ssh channel refused", client, permit, asked = short(asked), cause = %cause);
    }

    pub fn channel_opened(&self, client: &Client, permit: &Permit, node: &str, address: SocketAddr) {
        self.tunnels.inc();
        attributed!("ssh channel opened", client, permit, node = node, address = %address);
    }

    pub fn channel_closed(
        &self,
        client: &Client,
        permit: &Permit,
        address: SocketAddr,
        traffic: &Traffic,
        closure: Closure,
    ) {
        let (to_node, from_node) = traffic.bytes();
        self.tunnels.dec();
        self.closures.get_or_create(&[("reason", word(&closure))]).inc();
        for (direction, bytes) in [("to_node", to_node), ("from_node", from_node)] {
            self.bytes.get_or_create(&[("direction", direction.to_owned())]).inc_by(bytes);
        }
        attributed!(
            "ssh channel closed",
            client,
            permit,
            address = %address,
            bytes_to_node = to_node,
            bytes_from_node = from_node,
            seconds = seconds(traffic.age()),
            cause = ?closure
        );
    }

    fn count(&self, refusal: &Refusal) -> String {
        let reason = word(refusal);
        self.refusals.get_or_create(&[("reason", reason.clone())]).inc();
        reason
    }
}

/// A variant's name, without what it holds.
fn word(variant: &impl Debug) -> String {
    format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}

fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(260)]
}

fn seconds(length: Duration) -> f64 {
    length.as_millis() as f64 / 1e3
}
