//! What the two transports have in common.

use std::convert::Infallible;
use std::pin::Pin;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Sink, SinkExt as _, Stream, StreamExt as _};

use super::MachineError;

/// What is at the far end of a channel.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A shell on a terminal of [`Size::INITIAL`]. A pod runs the given command in place of its default.
    Shell(Option<&'a str>),
    /// A shell command with no input, whose two outputs come as one.
    Command(&'a str),
    /// A TCP port on the machine's loopback.
    Port(u16),
}

/// A terminal's size, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl Size {
    pub const INITIAL: Self = Self { rows: 40, columns: 80 };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Data(Bytes),
    Resize(Size),
}

#[derive(Debug)]
pub enum Output {
    Data(Bytes),
    /// The process ended with this code, or the port was closed. Nothing follows.
    Exit(i64),
}

/// A process or connection on a machine. Dropping it ends that. Its halves can be used at once, and a call to either
/// may be cancelled.
pub struct Channel {
    pub writer: Writer,
    pub reader: Reader,
}

impl Channel {
    pub(super) fn new(
        input: impl Sink<Input, Error = Infallible> + Send + 'static,
        output: impl Stream<Item = Result<Output, MachineError>> + Send + 'static,
    ) -> Self {
        Self { writer: Writer(Box::pin(input)), reader: Reader(output.fuse().boxed()) }
    }
}

pub struct Writer(Pin<Box<dyn Sink<Input, Error = Infallible> + Send>>);

impl Writer {
    /// Waits until the machine has room for `input`. A failure shows in the [`Reader`], after any output before it.
    pub async fn write(&mut self, input: Input) {
        let Ok(()) = self.0.send(input).await;
    }
}

type Outputs = BoxStream<'static, Result<Output, MachineError>>;

pub struct Reader(Outputs);

impl Reader {
    pub(super) fn adapt(self, adapt: impl FnOnce(Outputs) -> Outputs) -> Self {
        Self(adapt(self.0))
    }

    /// The machine is held back for as long as this is not called.
    pub async fn read(&mut self) -> Result<Output, MachineError> {
        self.0.next().await.unwrap_or(Err(MachineError::Lost))
    }
}
