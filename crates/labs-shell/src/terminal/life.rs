//! A terminal, from its first socket to its end.
//!
//! Nothing is queued between the shell and the socket: each direction waits for the one that it writes to.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt as _, StreamExt as _};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::frames::{self, Decoder};
use super::scrollback::Scrollback;
use crate::access::Pass;
use crate::machines::{Channel, Output, Reader, Writer};
use crate::meters::Counted;
use crate::seats::Seat;
use crate::server::Server;
use crate::websocket::{self, Caller, CloseCode, Error, Farewell, Message, Socket};

const RESTART_NOTICE: &str = "\r\n[Your earlier shell is gone. This is a new one.]\r\n";
/// A socket's buffer stays as large as the longest message that it has sent.
const LONGEST_PIECE: usize = 8 << 10;

/// What the client of a named terminal is told first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Greeting {
    New,
    Resumed,
    /// It expected its old shell, and gets a new one.
    Restarted,
}

pub struct Terminal<'a> {
    keyboard: Writer,
    screen: Screen,
    lifeline: Lifeline<'a>,
    _seat: Seat,
}

/// The shell's output, as text.
struct Screen {
    reader: Reader,
    decoder: Decoder,
    scrollback: Scrollback,
    end: Option<Farewell>,
}

/// What can happen to a terminal from outside.
struct Lifeline<'a> {
    server: &'a Server,
    pass: &'a Pass,
    /// `None` unless the terminal is named.
    joiners: Option<mpsc::Receiver<Caller>>,
}

/// Why a socket, or a wait for one, is over.
enum Turn {
    /// The terminal is over too.
    Ended(Farewell),
    /// The client has gone, and may return.
    Dropped(Farewell),
    Joined(Caller),
}

impl<'a> Terminal<'a> {
    pub fn new(
        server: &'a Server,
        pass: &'a Pass,
        seat: Seat,
        shell: Channel,
        joiners: Option<mpsc::Receiver<Caller>>,
    ) -> Self {
        let scrollback = Scrollback::new(if joiners.is_some() { server.options.scrollback } else { 0 });
        let screen = Screen { reader: shell.reader, decoder: Decoder::default(), scrollback, end: None };
        Self { keyboard: shell.writer, screen, lifeline: Lifeline { server, pass, joiners }, _seat: seat }
    }

    pub async fn live(mut self, mut caller: Caller, mut greeting: Option<Greeting>) {
        let shutdown = &self.lifeline.server.shutdown;
        if greeting == Some(Greeting::Restarted) {
            self.screen.scrollback.push(RESTART_NOTICE);
        }
        loop {
            let (socket, turn) = match caller.socket().await {
                Some(socket) => self.attend(socket, greeting).await,
                None => (None, Turn::Dropped(Farewell::for_good(""))),
            };
            let part = |farewell: Farewell| {
                if let Some(socket) = socket {
                    shutdown.spawn(async move { farewell.bid(socket).await });
                }
            };
            caller = match turn {
                Turn::Joined(next) => {
                    part(Farewell::for_good("the terminal has been opened elsewhere"));
                    next
                }
                Turn::Dropped(farewell) if self.lifeline.joiners.is_some() => {
                    part(farewell);
                    let Turn::Joined(next) = self.linger().await else { return };
                    next
                }
                Turn::Dropped(farewell) | Turn::Ended(farewell) => {
                    // The name and the seat are free by the time that the client hears.
                    drop(self);
                    return part(farewell);
                }
            };
            greeting = Some(Greeting::Resumed);
        }
    }

    async fn attend(&mut self, socket: Socket, greeting: Option<Greeting>) -> (Option<Socket>, Turn) {
        let options = &self.lifeline.server.options;
        let (mut sink, mut stream) = socket.split();
        let turn = tokio::select! {
            biased;
            turn = self.lifeline.interruption() => turn,
            turn = type_in(&mut stream, &mut self.keyboard, options.patience()) => turn,
            shown = show(&mut self.screen, &mut sink, greeting, options.heartbeat) => {
                shown.map_or_else(|error| Turn::Dropped(Farewell::unreadable(&error)), Turn::Ended)
            }
        };
        (sink.reunite(stream).ok(), turn)
    }

    /// Output is still read, so that what the user has started runs on.
    async fn linger(&mut self) -> Turn {
        let server = self.lifeline.server;
        let _detached = Counted::new(&server.meters.detached);
        tokio::select! {
            biased;
            turn = self.lifeline.interruption() => turn,
            () = sleep(server.options.linger_time) => Turn::Ended(Farewell::for_good("nobody returned")),
            farewell = self.screen.finish() => Turn::Ended(farewell),
        }
    }
}

impl Lifeline<'_> {
    async fn interruption(&mut self) -> Turn {
        tokio::select! {
            biased;
            reason = self.pass.revoked() => Turn::Ended(Farewell::for_good(reason)),
            () = self.server.shutdown.requested() => Turn::Ended(Farewell::restarting()),
            Some(caller) = async { self.joiners.as_mut()?.recv().await } => Turn::Joined(caller),
        }
    }
}

impl Screen {
    /// The next text, which is in the scrollback by then, or else why there is no more.
    async fn next(&mut self) -> Result<String, Farewell> {
        if let Some(end) = &self.end {
            return Err(end.clone());
        }
        let (text, end) = match self.reader.read().await {
            Ok(Output::Data(data)) => (self.decoder.decode(&data), None),
            Ok(Output::Exit(code)) => {
                (self.decoder.finish(), Some(Farewell::for_good(format!("the shell exited with code {code}"))))
            }
            Err(error) => (self.decoder.finish(), Some(Farewell(CloseCode::Error, error.to_string()))),
        };
        self.end = end;
        self.scrollback.push(&text);
        Ok(text)
    }

    async fn finish(&mut self) -> Farewell {
        loop {
            if let Err(farewell) = self.next().await {
                return farewell;
            }
        }
    }
}

async fn type_in(stream: &mut SplitStream<Socket>, keyboard: &mut Writer, patience: Duration) -> Turn {
    let given_up = |reason: &str| Turn::Dropped(Farewell(CloseCode::Away, format!("{reason} for {patience:?}")));
    loop {
        let frame = match timeout(patience, stream.next()).await {
            Ok(Some(Ok(message @ (Message::Text(_) | Message::Binary(_))))) => message.into_data(),
            Ok(Some(Ok(Message::Close(Some(frame))))) if frame.code == CloseCode::Normal => {
                return Turn::Ended(Farewell::for_good(""));
            }
            Ok(Some(Ok(Message::Close(_))) | None) => return Turn::Dropped(Farewell::for_good("")),
            Ok(Some(Ok(_))) => continue,
            Ok(Some(Err(error))) => return Turn::Dropped(Farewell::unreadable(&error)),
            Err(_) => return given_up("the client was silent"),
        };
        // While this waits we cannot hear the client, nor see it leave.
        if let Some(input) = frames::input(frame)
            && timeout(patience, keyboard.write(input)).await.is_err()
        {
            return given_up("the shell took no input");
        }
    }
}

async fn show(
    screen: &mut Screen,
    sink: &mut SplitSink<Socket, Message>,
    greeting: Option<Greeting>,
    heartbeat: Duration,
) -> Result<Farewell, Error> {
    if let Some(greeting) = greeting {
        let word = match greeting {
            Greeting::New => "new",
            Greeting::Resumed => "resumed",
            Greeting::Restarted => "restarted",
        };
        sink.send(Message::binary(format!(r#"{{"terminal":"{word}"}}"#))).await?;
        send(sink, &screen.scrollback.text()).await?;
    }
    let mut pings = websocket::heartbeats(heartbeat);
    loop {
        tokio::select! {
            _ = pings.tick() => sink.send(Message::Ping(Bytes::new())).await?,
            text = screen.next() => match text {
                Ok(text) => send(sink, &text).await?,
                Err(farewell) => return Ok(farewell),
            },
        }
    }
}

async fn send(sink: &mut SplitSink<Socket, Message>, mut text: &str) -> Result<(), Error> {
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(LONGEST_PIECE));
        sink.send(Message::text(piece)).await?;
        text = rest;
    }
    Ok(())
}
