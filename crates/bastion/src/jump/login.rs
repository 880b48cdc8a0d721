//! One SSH connection: the login, what the client may ask for, and its end.

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use roadstead_api::bastion::USER;
use russh::keys::{Algorithm, Certificate, PublicKey};
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, Disconnect, MethodKind, Preferred, SshId};
use tokio::io::AsyncWriteExt as _;
use tokio::net::TcpStream;
use tokio::sync::{SetOnce, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::audit::{Client, Closure, Refusal};
use super::permits::Permit;
use super::quota::Slot;
use super::tunnel::{self, Berth};
use super::{Host, proxy, pump};
use crate::rules::key::Key;

/// Followed by the client's address, which it needs for its Bastion and may have no other way to learn.
const GREETING: &str = "SSH-2.0-Roadstead peer=";
/// An agent offers all of its keys in turn.
const ATTEMPTS: usize = 12;
/// How long an unknown key waits for its grant to arrive. It also paces attempts.
const GRANT_LAG: Duration = Duration::from_millis(250);
/// How long a client gets to hear why it is being disconnected. Its tunnels are closed before that.
const FAREWELL: Duration = Duration::from_millis(300);
/// A client that misses four of these is gone.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Each refused request is a line in the log.
const MOST_REFUSALS: usize = 256;
const PACKET_SIZE: u32 = 32 << 10;

/// The client's own address as a jump host sees it, from the first line that the jump host sends.
pub fn peer_in_greeting(line: &str) -> Option<IpAddr> {
    line.trim_end().strip_prefix(GREETING)?.parse().ok()
}

/// A client that has proved its key.
pub(super) struct Login {
    pub host: Arc<Host>,
    pub client: Client,
    key: Key,
    /// How many tunnels it has, open or being dialled.
    pub tunnels: watch::Sender<usize>,
    pub ended: SetOnce<Closure>,
    /// The permit that it came in by, to which the login itself is attributed.
    pub first: Arc<Permit>,
    refusals: AtomicUsize,
    _slot: Slot<String>,
}

impl Login {
    pub fn permits(&self) -> Result<Vec<Arc<Permit>>, Refusal> {
        self.host.permits.of(&self.key, self.client.source.ip())
    }

    pub fn refused(&self, asked: &str, refusal: &Refusal) {
        self.host.audit.channel_refused(&self.client, &self.first, asked, refusal);
        if self.refusals.fetch_add(1, Ordering::Relaxed) >= MOST_REFUSALS {
            self.end(Closure::Refusals);
        }
    }

    /// Closes its tunnels, and then the connection. The first cause counts.
    pub fn end(&self, closure: Closure) {
        let _ = self.ended.set(closure);
    }

    /// Waits until none of its key's Bastions lets it stay.
    async fn lapse(&self) -> Closure {
        let mut permit = self.first.clone();
        loop {
            let closure = self.host.permits.lapse(permit, self.client.source.ip(), |_| true).await;
            match self.permits().ok().and_then(|permits| permits.into_iter().next()) {
                Some(next) => permit = next,
                None => return closure,
            }
        }
    }

    /// Waits until it has had no tunnel for too long.
    async fn idle(&self) -> Closure {
        let (mut tunnels, limit) = (self.tunnels.subscribe(), self.first.idle_timeout.unwrap_or(Duration::MAX));
        loop {
            let _ = tunnels.wait_for(|count| *count == 0).await;
            if timeout(limit, tunnels.changed()).await.is_err() {
                return Closure::Idle;
            }
        }
    }
}

type Running = Pin<Box<dyn Future<Output = Result<(), russh::Error>> + Send>>;

pub(super) async fn serve(host: Arc<Host>, stream: TcpStream, peer: SocketAddr) {
    let Some(Some((login, handle, mut session))) =
        host.shutdown.unless_requested(Box::pin(admit(&host, stream, peer))).await
    else {
        return;
    };
    let started = Instant::now();
    host.audit.login(&login.client, &login.first);
    let (closure, is_open) = tokio::select! {
        _ = &mut session => (Closure::ByClient, false),
        closure = login.ended.wait() => (*closure, true),
        closure = login.lapse() => (closure, true),
        closure = login.idle() => (closure, true),
        closure = host.closing() => (closure, true),
    };
    login.end(closure);
    host.audit.logout(&login.client, &login.first, started.elapsed(), closure);
    if is_open {
        let farewell = handle.disconnect(Disconnect::ByApplication, closure.to_string(), String::new());
        let _ = timeout(FAREWELL, futures::future::join(farewell, session)).await;
    }
}

/// Takes a connection as far as a login, within the time and the room that there are for that.
async fn admit(
    host: &Arc<Host>,
    mut stream: TcpStream,
    peer: SocketAddr,
) -> Option<(Arc<Login>, russh::server::Handle, Running)> {
    let deadline = Instant::now() + host.options.login_timeout;
    let turn_away = |source, refusal| host.audit.turned_away(source, &refusal);
    let mut source = peer;
    if host.is_proxy(peer.ip()) {
        let _slot = host.quotas.unnamed.take(()).ok_or_else(|| turn_away(peer, Refusal::TooMany)).ok()?;
        source = match timeout_at(deadline, proxy::read_source(&mut stream)).await {
            Ok(Ok(source)) => source?,
            // A health check that only connects.
            Ok(Err(error)) if error.kind() != std::io::ErrorKind::InvalidData => return None,
            _ => {
                turn_away(peer, Refusal::NoProxyHeader);
                return None;
            }
        };
    }
    source.set_ip(source.ip().to_canonical());
    let slot = host.quotas.pending(source.ip(), host.permits.expects(source.ip()));
    let Some(_slot) = slot else {
        turn_away(source, Refusal::TooMany);
        // A user who is still a stranger needs the greeting to stop being one.
        let _ = timeout(FAREWELL, stream.write_all(format!("{GREETING}{}\r\n", source.ip()).as_bytes())).await;
        return None;
    };

    let _ = stream.set_nodelay(true);
    let client =
        Client { connection: format!("{:012x}", fastrand::u64(..1 << 48)), source, fingerprint: String::new() };
    let (announce, announced) = oneshot::channel();
    let gate =
        Gate { host: host.clone(), client: client.clone(), announce: Some(announce), login: None, owes_proof: false };
    let log_in = async {
        let (handle, session) = russh::server::start_stream(config(host, source.ip()), stream, gate).await.ok()?;
        let mut session: Running = Box::pin(session);
        tokio::select! {
            biased;
            login = announced => Some((login.ok()?, handle, session)),
            _ = &mut session => None,
        }
    };
    timeout_at(deadline, log_in).await.map_err(|_| host.audit.login_refused(&client, "", &Refusal::NoLogin)).ok()?
}

fn config(host: &Host, source: IpAddr) -> Arc<Config> {
    let usual = Preferred::default();
    Arc::new(Config {
        server_id: SshId::Standard(format!("{GREETING}{source}").into()),
        keys: vec![host.key.0.clone()],
        methods: [MethodKind::PublicKey].as_slice().into(),
        preferred: Preferred {
            key: usual.key.iter().filter(|algorithm| !is_sha1(algorithm)).cloned().collect(),
            cipher: usual.cipher.iter().copied().chain([russh::cipher::AES_128_GCM]).collect(),
            ..usual
        },
        max_auth_attempts: ATTEMPTS,
        auth_rejection_time: Duration::ZERO,
        maximum_packet_size: PACKET_SIZE,
        channel_buffer_size: pump::BACKLOG,
        event_buffer_size: pump::BACKLOG / 2,
        inactivity_timeout: None,
        keepalive_interval: Some(KEEPALIVE),
        ..Config::default()
    })
}

fn is_sha1(algorithm: &Algorithm) -> bool {
    matches!(algorithm, Algorithm::Rsa { hash: None })
}

/// Answers the client's requests. russh refuses whatever has no method here.
struct Gate {
    host: Arc<Host>,
    client: Client,
    announce: Option<oneshot::Sender<Arc<Login>>>,
    login: Option<Arc<Login>>,
    /// russh does not say when a signature is wrong. All that shows is a good offer that nothing follows.
    owes_proof: bool,
}

impl Drop for Gate {
    fn drop(&mut self) {
        if self.owes_proof {
            self.host.audit.login_refused(&self.client, USER, &Refusal::Unproven);
        }
    }
}

impl Gate {
    /// The permit that a key would come in by.
    async fn permit(&mut self, user: &str, key: &PublicKey, algorithm: &Algorithm) -> Result<Arc<Permit>, Refusal> {
        let key = Key::from(key);
        self.client.fingerprint = key.fingerprint();
        if user != USER {
            return Err(Refusal::WrongUser);
        }
        if is_sha1(algorithm) {
            return Err(Refusal::WeakSignature);
        }
        let permits = self.host.permits.soon_of(&key, self.client.source.ip(), GRANT_LAG).await?;
        permits.into_iter().next().ok_or(Refusal::UnknownKey)
    }

    fn answer(&self, user: &str, outcome: Result<(), Refusal>) -> Auth {
        let Err(refusal) = outcome else { return Auth::Accept };
        self.host.audit.login_refused(&self.client, user, &refusal);
        Auth::Reject { proceed_with_methods: Some([MethodKind::PublicKey].as_slice().into()), partial_success: false }
    }

    fn login(&self) -> Result<&Arc<Login>, russh::Error> {
        self.login.as_ref().ok_or(russh::Error::NotAuthenticated)
    }
}

impl Handler for Gate {
    type Error = russh::Error;

    /// Only says whether signing is worth the client's while. Anyone can offer any public key.
    async fn auth_publickey_offered(&mut self, user: &str, offer: PublicKeyOffer<'_>) -> Result<Auth, Self::Error> {
        let outcome = self.permit(user, offer.public_key, offer.algorithm).await.map(drop);
        self.owes_proof |= outcome.is_ok();
        Ok(self.answer(user, outcome))
    }

    async fn auth_publickey(&mut self, user: &str, verified: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        self.owes_proof = false;
        let outcome = self.permit(user, verified.public_key, verified.algorithm).await.and_then(|first| {
            let (host, client, key) = (self.host.clone(), self.client.clone(), Key::from(verified.public_key));
            let _slot = host.quotas.logins.take(first.bastion.namespace.clone()).ok_or(Refusal::TooMany)?;
            let (tunnels, ended) = (watch::Sender::new(0), SetOnce::new());
            self.login = Some(Arc::new(Login {
                host,
                client,
                key,
                tunnels,
                ended,
                first,
                refusals: AtomicUsize::new(0),
                _slot,
            }));
            Ok(())
        });
        Ok(self.answer(user, outcome))
    }

    async fn auth_openssh_certificate(&mut self, user: &str, _: &Certificate) -> Result<Auth, Self::Error> {
        Ok(self.answer(user, Err(Refusal::UnknownKey)))
    }

    async fn auth_succeeded(&mut self, _: &mut Session) -> Result<(), Self::Error> {
        let login = self.login()?.clone();
        let _ = self.announce.take().map(|announce| announce.send(login));
        // The session runs inside the task that hears this, which must take over before any channel can be opened.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        name: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        let login = self.login()?;
        match Berth::take(login) {
            Ok(berth) => self.host.shutdown.spawn(tunnel::run(berth, channel, reply, (name.to_owned(), port))),
            Err(refusal) => tunnel::refuse(login, reply, &format!("{name}:{port}"), refusal).await,
        }
        Ok(())
    }

    /// Shells, commands, subsystems and agent forwarding all need a session.
    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        tunnel::refuse(self.login()?, reply, "a session", Refusal::NotForwarding).await;
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        _: Channel<Msg>,
        _: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        tunnel::refuse(self.login()?, reply, "a Unix socket", Refusal::NotForwarding).await;
        Ok(())
    }

    async fn tcpip_forward(&mut self, _: &str, _: &mut u32, _: &mut Session) -> Result<bool, Self::Error> {
        self.login()?.refused("remote forwarding", &Refusal::NotForwarding);
        Ok(false)
    }

    async fn streamlocal_forward(&mut self, _: &str, _: &mut Session) -> Result<bool, Self::Error> {
        self.login()?.refused("remote forwarding", &Refusal::NotForwarding);
        Ok(false)
    }

    async fn extended_data(&mut self, _: ChannelId, _: u32, _: &[u8], _: &mut Session) -> Result<(), Self::Error> {
        Err(russh::Error::Inconsistent)
    }

    /// russh takes packets of eight times the size that it announces, and a tunnel's backlog is counted in packets.
    async fn data(&mut self, _: ChannelId, data: &[u8], _: &mut Session) -> Result<(), Self::Error> {
        if data.len() > PACKET_SIZE as usize { Err(russh::Error::PacketSize(data.len())) } else { Ok(()) }
    }
}
