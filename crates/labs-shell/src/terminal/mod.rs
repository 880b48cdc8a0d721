//! Terminals. Each is one task that owns a shell, and has one socket at a time.
//!
//! A terminal that its client has named outlives the socket, and a later socket of the same user joins it by that name.

mod frames;
mod life;
mod scrollback;

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::response::Response;
use parking_lot::Mutex;
use roadstead_labs_core::machines::MachineConfig;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use self::life::{Greeting, Terminal};
use crate::access::Pass;
use crate::machines::Target;
use crate::reply::Reply;
use crate::seats::{Holder, holder};
use crate::server::{Server, query};
use crate::websocket::{self, Caller, CloseCode, Farewell};

const LONGEST_NAME: usize = 64;
/// How many sockets may wait to join a terminal.
const JOINERS: usize = 2;

/// The way into each named terminal of this replica.
#[derive(Default)]
pub struct Named(Mutex<HashMap<(Holder, String), mpsc::Sender<Caller>>>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    auth: String,
    /// Names the terminal, and so makes it last.
    terminal: Option<String>,
    /// Whether the client believes that the terminal exists.
    resume: bool,
}

pub async fn connect(
    State(server): State<Arc<Server>>,
    Path(machine): Path<String>,
    mut request: Request,
) -> Result<Response, Reply> {
    let query: Query = query(&request)?;
    let pass = server.gate.admit(server.gate.user(&query.auth).await?, &machine).await?;
    let (response, caller) = websocket::accept(&mut request).ok_or_else(Reply::not_a_websocket)?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if query.terminal.as_ref().is_some_and(|it| !(1..=LONGEST_NAME).contains(&it.len()) || !it.bytes().all(is_allowed))
    {
        return Err(Reply::bad_request(format!(
            "`terminal` takes 1 to {LONGEST_NAME} letters, digits, `-`, `_` or `.`"
        )));
    }
    pass.audit("a terminal");

    let (greeting, joiners) = match query.terminal.map(|name| server.terminals.claim((holder(&pass), name))) {
        None => (None, None),
        Some(Claim::New(joiners)) => {
            (Some(if query.resume { Greeting::Restarted } else { Greeting::New }), Some(joiners))
        }
        Some(Claim::Taken(terminal)) => {
            if let Err(refused) = terminal.try_send(caller) {
                server.turn_away(refused.into_inner(), Farewell(CloseCode::Again, "the terminal is busy".to_owned()));
            }
            return Ok(response);
        }
    };
    start(server, pass, caller, greeting, joiners).await?;
    Ok(response)
}

/// Returns once the shell runs. It is started in the terminal's own task, so that it is ended properly even if the
/// client leaves first.
async fn start(
    server: Arc<Server>,
    pass: Pass,
    caller: Caller,
    greeting: Option<Greeting>,
    joiners: Option<mpsc::Receiver<Caller>>,
) -> Result<(), Reply> {
    let seat = match server.seats.take(&pass, &server.meters.terminals) {
        Ok(seat) => seat,
        Err(refusal) => {
            server.turn_away(caller, refusal);
            return Ok(());
        }
    };
    let (report, started) = oneshot::channel();
    server.shutdown.clone().spawn(async move {
        let machine = &pass.machine;
        let config = MachineConfig::of(&server.records, &machine.status.environment_id, &machine.spec.vm_template_id);
        let shell = config.ok().and_then(|config| config.get("shell").map(str::to_owned));
        match server.machines.open(machine, Target::Shell(shell.as_deref())).await {
            Ok(channel) => {
                let _ = report.send(Ok(()));
                Terminal::new(&server, &pass, seat, channel, joiners).live(caller, greeting).await;
            }
            Err(error) => {
                drop((seat, joiners));
                tracing::info!(machine = machine.metadata.name, "cannot open a terminal: {error}");
                let _ = report.send(Err(error.into()));
            }
        }
    });
    started.await.unwrap_or_else(|_| Err(Reply::failure(Farewell::restarting().1)))
}

enum Claim {
    New(mpsc::Receiver<Caller>),
    Taken(mpsc::Sender<Caller>),
}

impl Named {
    /// A name is free again once its terminal has dropped the receiver.
    fn claim(&self, name: (Holder, String)) -> Claim {
        let mut named = self.0.lock();
        named.retain(|_, terminal| !terminal.is_closed());
        if let Some(terminal) = named.get(&name) {
            return Claim::Taken(terminal.clone());
        }
        let (terminal, joiners) = mpsc::channel(JOINERS);
        named.insert(name, terminal);
        Claim::New(joiners)
    }
}
