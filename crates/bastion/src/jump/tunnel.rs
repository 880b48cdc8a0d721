//! One `direct-tcpip` channel, from the request to its audit record.

use std::sync::Arc;
use std::time::Duration;

use russh::server::{ChannelOpenHandle, Msg};
use russh::{Channel, ChannelOpenFailure};
use tokio::sync::watch;

use super::audit::{Closure, Refusal};
use super::dial::Target;
use super::login::Login;
use super::permits::Permit;
use super::pump::{Traffic, pump};
use super::quota::Slot;

const MOST_PER_LOGIN: usize = 64;

/// A tunnel's place on its login and on the host.
pub(super) struct Berth {
    login: Arc<Login>,
    _slot: Slot<String>,
}

impl Berth {
    pub fn take(login: &Arc<Login>) -> Result<Self, Refusal> {
        let has_room = *login.tunnels.borrow() < MOST_PER_LOGIN;
        let slot = has_room
            .then(|| login.host.quotas.tunnels.take(login.first.bastion.namespace.clone()))
            .flatten()
            .ok_or(Refusal::TooMany)?;
        login.tunnels.send_modify(|count| *count += 1);
        Ok(Self { login: login.clone(), _slot: slot })
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.login.tunnels.send_modify(|count| *count -= 1);
    }
}

/// Refuses a channel, and tells the client why.
pub(super) async fn refuse(login: &Login, reply: ChannelOpenHandle, asked: &str, refusal: Refusal) {
    login.refused(asked, &refusal);
    let class = match refusal {
        Refusal::Unreachable(_) => ChannelOpenFailure::ConnectFailed,
        Refusal::TooMany => ChannelOpenFailure::ResourceShortage,
        _ => ChannelOpenFailure::AdministrativelyProhibited,
    };
    reply.reject(ChannelOpenFailure::Other { code: class.code(), reason: refusal.to_string() }).await;
}

pub(super) async fn run(berth: Berth, channel: Channel<Msg>, reply: ChannelOpenHandle, (name, port): (String, u32)) {
    let login = &berth.login;
    let (host, client) = (&login.host, &login.client);
    let dial = async { host.dialer.dial(login.permits()?, &name, port).await };
    let (target, node) = tokio::select! {
        _ = login.ended.wait() => return,
        dialled = Box::pin(dial) => match dialled {
            Ok(dialled) => dialled,
            Err(refusal) => return refuse(login, reply, &format!("{name}:{port}"), refusal).await,
        },
    };
    reply.accept().await;
    host.audit.channel_opened(client, &target.permit, &target.node, target.address);

    let ((from_client, to_client), traffic) = (channel.split(), Traffic::new());
    let listing = host.register.list(login, &target);
    // The order matters: no byte is carried under a permit that lapsed while the node was being dialled.
    let closure = tokio::select! {
        biased;
        closure = login.ended.wait() => *closure,
        closure = lapse(login, &target, &traffic) => closure,
        closure = pump(from_client, &to_client, node, &traffic) => closure,
    };
    drop(listing);
    host.audit.channel_closed(client, &target.permit, target.address, &traffic, closure);

    // Only the end of the whole connection can carry a message, so the last tunnel takes it along.
    if !matches!(closure, Closure::ByClient | Closure::ByNode) && *login.tunnels.borrow() == 1 {
        return login.end(closure);
    }
    tokio::select! {
        _ = login.ended.wait() => {}
        _ = to_client.close() => {}
    }
}

/// Waits until the tunnel may no longer be open.
async fn lapse(login: &Login, Target { permit, address, .. }: &Target, traffic: &Traffic) -> Closure {
    let idle_timeout = watch::Sender::new(permit.idle_timeout);
    let still_reaches = |permit: &Permit| {
        idle_timeout.send_replace(permit.idle_timeout);
        permit.grant.ports.contains(&address.port()) && permit.reach.node_at(address.ip()).is_some()
    };
    tokio::select! {
        closure = login.host.permits.lapse(permit.clone(), login.client.source.ip(), still_reaches) => closure,
        () = idle(idle_timeout.subscribe(), traffic) => Closure::Idle,
    }
}

async fn idle(mut limit: watch::Receiver<Option<Duration>>, traffic: &Traffic) {
    loop {
        let allowed = limit.borrow_and_update().unwrap_or(Duration::MAX);
        let Some(remaining) = allowed.checked_sub(traffic.quiet()) else { return };
        let _ = tokio::time::timeout(remaining, limit.changed()).await;
    }
}
