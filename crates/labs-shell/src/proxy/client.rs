//! HTTP connections to web services, each through a tunnel to its machine, and kept for the next request.

use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Response, Uri, Version};
use bytes::BytesMut;
use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::Connected, connect::Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prometheus_client::metrics::gauge::Gauge;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_labs_core::{Meta as _, Records, Table};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, DuplexStream, ReadBuf};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;

use super::tls;
use crate::machines::{Channel, Input, Output, PerMachine, Target};
use crate::meters::{Counted, Meters};
use crate::reply::Reply;
use crate::{MachineError, Machines, Options};

const TUNNELS_PER_MACHINE: usize = 64;
const IDLE_PER_SERVICE: usize = 8;
const IDLE_TIME: Duration = Duration::from_secs(30);
const BUFFER: usize = 16 << 10;
/// The pauses between tries to reach a machine, in milliseconds.
const PAUSES: [u64; 4] = [100, 200, 400, 800];

pub struct Client(legacy::Client<Connector, Body>);

impl Client {
    pub fn new(records: &Records, machines: &Machines, meters: &Meters, options: &Options) -> Self {
        let tunnels = Tunnels {
            table: records.machines.clone(),
            machines: machines.clone(),
            room: PerMachine::default(),
            open: meters.tunnels.clone(),
            patience: options.patience(),
        };
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIME).pool_max_idle_per_host(IDLE_PER_SERVICE);
        Self(builder.http1_max_buf_size(4 * BUFFER).build(Connector(Arc::new(tunnels))))
    }

    pub async fn send(
        &self,
        machine: &VirtualMachine,
        (scheme, port, path): (&str, u16, &str),
        mut request: Request,
    ) -> Result<Response<Incoming>, Reply> {
        // Connections are pooled by this host name, so a new machine of an old name gets none of the old one's.
        let uri = format!("{scheme}://{}.{}:{port}{path}", machine.uid(), machine.name());
        *request.uri_mut() = uri.parse().map_err(|_| Reply::bad_request("the address is too long"))?;
        *request.version_mut() = Version::HTTP_11;
        self.0.request(request).await.map_err(|error| {
            match error.source().and_then(|it| it.downcast_ref::<MachineError>()) {
                Some(cause) => cause.into(),
                None => MachineError::NoService(port).into(),
            }
        })
    }
}

struct Tunnels {
    table: Table<VirtualMachine>,
    machines: Machines,
    room: PerMachine<Semaphore>,
    open: Gauge,
    patience: Duration,
}

impl Tunnels {
    async fn open(&self, uri: &Uri) -> Result<Tunnel, MachineError> {
        let find = || {
            let (uid, name) = uri.host()?.split_once('.')?;
            Some((self.table.get(name).filter(|machine| machine.uid() == uid)?, uri.port_u16()?))
        };
        let (machine, port) = find().ok_or(MachineError::Lost)?;
        let room = self.room.get(&machine, || Semaphore::new(TUNNELS_PER_MACHINE));
        let place =
            timeout(self.patience, room.acquire_owned()).await.map_err(|_| MachineError::Busy("connections"))?;

        let mut pauses = PAUSES.into_iter().map(Duration::from_millis);
        let channel = loop {
            match (self.machines.open(&machine, Target::Port(port)).await, pauses.next()) {
                (Err(MachineError::Unreachable(_)), Some(pause)) => sleep(pause).await,
                (opened, _) => break opened?,
            }
        };
        let ((near, far), counted, patience) = (tokio::io::duplex(BUFFER), Counted::new(&self.open), self.patience);
        // It ends with the near end, and outlives a request to stop so that responses under way can finish.
        tokio::spawn(async move {
            pump(channel, far, patience).await;
            drop((place, counted));
        });
        match uri.scheme_str() {
            Some("https") => Ok(Tunnel(Either::Right(Box::new(tls::connect(near, port, self.patience).await?)))),
            _ => Ok(Tunnel(Either::Left(near))),
        }
    }
}

async fn pump(Channel { mut writer, mut reader }: Channel, stream: DuplexStream, patience: Duration) {
    let (mut from_browser, mut to_browser) = tokio::io::split(stream);
    let up = async {
        let mut buffer = BytesMut::with_capacity(BUFFER);
        while from_browser.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
            writer.write(Input::Data(buffer.split().freeze())).await;
            buffer.reserve(BUFFER);
        }
    };
    let down = async {
        // A browser that stops reading holds up the tunnels that share an SSH connection with this one.
        while let Ok(Output::Data(data)) = reader.read().await
            && let Ok(Ok(())) = timeout(patience, to_browser.write_all(&data)).await
        {}
    };
    tokio::select! {
        () = up => {}
        () = down => {}
    }
}

#[derive(Clone)]
struct Connector(Arc<Tunnels>);

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Tunnel>;
    type Error = MachineError;
    type Future = BoxFuture<'static, Result<Self::Response, MachineError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), MachineError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let tunnels = self.0.clone();
        Box::pin(async move { tunnels.open(&uri).await.map(TokioIo::new) })
    }
}

struct Tunnel(Either<DuplexStream, Box<tls::Stream>>);

impl Connection for Tunnel {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
