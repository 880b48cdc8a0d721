//! Machines that are reached by SSH.

mod dial;
mod pool;

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_labs_core::Records;
use roadstead_runtime::Shutdown;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf, Pty};
use tokio::time::timeout;

pub use self::dial::HOST_KEY_ANNOTATION;
use self::pool::{Lease, Pool, Purpose};
use super::process::ANNOUNCEMENT;
use super::{Channel, Input, MachineError, Output, PerMachine, Size, Target};
use crate::Options;

const CLOSING_TIME: Duration = Duration::from_secs(5);
/// What `ssh` itself exits with for a command that a signal ended.
const KILLED: i64 = 255;

pub(super) struct Hosts {
    records: Records,
    shutdown: Shutdown,
    options: Options,
    pools: PerMachine<Pool>,
}

impl Hosts {
    pub fn new(records: Records, shutdown: Shutdown, options: Options) -> Self {
        Self { records, shutdown, options, pools: PerMachine::default() }
    }

    pub async fn open(&self, machine: &VirtualMachine, target: Target<'_>) -> Result<Channel, MachineError> {
        let pool = self.pools.get(machine, || Pool::new(self.options.ssh_idle_time));
        let purpose = match target {
            Target::Shell(_) => Purpose::Terminal,
            Target::Command(_) => Purpose::Commands,
            Target::Port(_) => Purpose::Tunnels,
        };
        loop {
            let mut lease = pool.lease(purpose, dial::connect(&self.records, &self.options, machine)).await?;
            let opened = match target {
                Target::Port(port) => {
                    lease.link.channel_open_direct_tcpip("127.0.0.1", port.into(), "127.0.0.1", 0).await
                }
                _ => lease.link.channel_open_session().await,
            };
            match (opened, target) {
                (Ok(channel), _) => {
                    lease.is_sound = true;
                    let (read, write) = channel.split();
                    let (write, shutdown) = (Arc::new(write), self.shutdown.clone());
                    return start(Remote { read, write, purpose, lease: Some(lease), code: None, shutdown }, target)
                        .await;
                }
                (Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed)), Target::Port(port)) => {
                    lease.is_sound = true;
                    return Err(MachineError::NoService(port));
                }
                (Err(error), _) if lease.is_new => return Err(MachineError::Refused(error.to_string())),
                // It has died in the pool, or sshd's `MaxSessions` is lower than usual. It leaves the pool with its lease.
                (Err(_), _) => {}
            }
        }
    }
}

async fn start(remote: Remote, target: Target<'_>) -> Result<Channel, MachineError> {
    let write = remote.write.clone();
    let requested = async {
        match target {
            Target::Shell(_) => {
                let Size { rows, columns } = Size::INITIAL;
                write.request_pty(true, "xterm", columns.into(), rows.into(), 0, 0, &[(Pty::ECHO, 1)]).await?;
                write.request_shell(true).await
            }
            Target::Command(command) => {
                let script = format!(r#"{ANNOUNCEMENT}; exec "${{SHELL:-sh}}" -c "$0" 2>&1"#);
                write.exec(true, format!("exec sh -c {} {}", quoted(&script), quoted(command))).await?;
                write.eof().await
            }
            Target::Port(_) => Ok(()),
        }
    };
    requested.await.map_err(|_| MachineError::Lost)?;

    let input = futures::sink::unfold(write, |write, input| async move {
        let _ = match input {
            Input::Data(data) => write.data_bytes(data).await,
            Input::Resize(Size { rows, columns }) => write.window_change(columns.into(), rows.into(), 0, 0).await,
        };
        Ok(write)
    });
    let output = futures::stream::unfold(remote, |mut remote| async move { Some((remote.next().await?, remote)) });
    Ok(Channel::new(input, output))
}

/// `text` as one word, for the login shell that sshd gives every command to.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// An open channel, which is closed when this is dropped.
struct Remote {
    read: ChannelReadHalf,
    write: Arc<ChannelWriteHalf<Msg>>,
    purpose: Purpose,
    lease: Option<Lease>,
    /// The exit code, which may arrive before the last output does.
    code: Option<i64>,
    shutdown: Shutdown,
}

impl Remote {
    async fn next(&mut self) -> Option<Result<Output, MachineError>> {
        loop {
            match self.read.wait().await? {
                ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. } => {
                    return Some(Ok(Output::Data(data)));
                }
                ChannelMsg::ExitStatus { exit_status } => self.code = Some(exit_status.into()),
                ChannelMsg::Eof if self.purpose == Purpose::Tunnels => return Some(Ok(Output::Exit(0))),
                ChannelMsg::Close => return Some(Ok(Output::Exit(self.code.unwrap_or(KILLED)))),
                ChannelMsg::Failure => return Some(Err(MachineError::Refused("sshd would not start it".to_owned()))),
                _ => {}
            }
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let (write, lease) = (self.write.clone(), self.lease.take());
        super::clean_up(&self.shutdown, async move {
            let is_closed = matches!(timeout(CLOSING_TIME, write.close()).await, Ok(Ok(())));
            if let Some(mut lease) = lease {
                lease.is_sound = is_closed;
            }
        });
    }
}
