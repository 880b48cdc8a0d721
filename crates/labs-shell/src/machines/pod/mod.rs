//! Machines that are pods, reached through their cluster's API server.
//!
//! A container runtime lets a process run on when its stream closes. So each process first prints its id, and one
//! that is abandoned is ended by a second exec.

mod clusters;
mod wire;

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt as _;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{ObjectKey, Shutdown};
use tokio::time::timeout;

use self::clusters::Clusters;
use self::wire::{Mode, Pod};
use super::{Channel, Input, MachineError, Output, Reader, Size, Target};
use crate::Options;

const DEFAULT_SHELL: &str = r#""$(command -v bash || echo sh)""#;
/// Hangs up on the process `$0` and its group, as a terminal would, and kills what ignores that for a second.
const HANG_UP: &str = "kill -HUP -$0 || kill -HUP $0 || exit 0
for try in 1 2 3 4 5 6 7 8 9 10; do kill -0 $0 || exit 0; sleep 0.1; done
kill -KILL -$0 || kill -KILL $0";
const HANG_UP_TIME: Duration = Duration::from_secs(30);
/// How much may come before the process id. The dynamic linker can warn before the shell says anything.
const LONGEST_PREAMBLE: usize = 4 << 10;

pub(super) struct Pods {
    namespace: String,
    clusters: Clusters,
    shutdown: Shutdown,
    heartbeat: Duration,
}

impl Pods {
    pub fn new(records: Records, shutdown: Shutdown, options: Options) -> Self {
        let namespace = records.namespace.clone();
        Self { namespace, clusters: Clusters::new(records, options.members), shutdown, heartbeat: options.heartbeat }
    }

    pub async fn open(&self, machine: &VirtualMachine, target: Target<'_>) -> Result<Channel, MachineError> {
        let cluster = self.clusters.get(&machine.status.cluster).await?;
        let pod = Pod { cluster, key: ObjectKey::new(&self.namespace, machine.name()), heartbeat: self.heartbeat };
        let mut channel = match target {
            Target::Port(port) => return pod.forward(port).await,
            Target::Shell(shell) => {
                let script = format!("echo $$; export TERM=xterm; exec {}", shell.unwrap_or(DEFAULT_SHELL));
                let mut channel = pod.exec(Mode::Terminal, &script, "sh").await?;
                channel.writer.write(Input::Resize(Size::INITIAL)).await;
                channel
            }
            Target::Command(command) => {
                pod.exec(Mode::Batch, &format!(r#"echo $$; exec {DEFAULT_SHELL} -c "$0" 2>&1"#), command).await?
            }
        };

        let (id, early) = process_id(&mut channel.reader).await?;
        let mut process = Process { pod, id, has_ended: false, shutdown: self.shutdown.clone() };
        let early = futures::stream::iter((!early.is_empty()).then_some(Ok(Output::Data(early))));
        channel.reader =
            channel.reader.adapt(|output| early.chain(output).inspect(move |output| process.note(output)).boxed());
        Ok(channel)
    }
}

/// Reads the line with the process id, and returns what came after it too.
async fn process_id(reader: &mut Reader) -> Result<(u32, Bytes), MachineError> {
    let mut seen = Vec::new();
    while seen.len() < LONGEST_PREAMBLE {
        let Output::Data(data) = reader.read().await? else { break };
        seen.extend_from_slice(&data);
        if let Some((id, rest)) = split_id(&seen) {
            return Ok((id, Bytes::copy_from_slice(rest)));
        }
    }
    let said = String::from_utf8_lossy(&seen[..seen.len().min(200)]);
    Err(MachineError::Refused(format!("`sh` did not start in its container: {}", said.trim())))
}

fn split_id(mut output: &[u8]) -> Option<(u32, &[u8])> {
    loop {
        let (line, rest) = output.split_at(output.iter().position(|byte| *byte == b'\n')? + 1);
        // To `kill`, the groups 0 and 1 mean its own and everything.
        match String::from_utf8_lossy(line).trim().parse() {
            Ok(id @ 2..) => return Some((id, rest)),
            _ => output = rest,
        }
    }
}

/// A process in a pod, which is ended when this is dropped.
struct Process {
    pod: Pod,
    id: u32,
    has_ended: bool,
    shutdown: Shutdown,
}

impl Process {
    fn note(&mut self, output: &Result<Output, MachineError>) {
        self.has_ended |= matches!(output, Ok(Output::Exit(_)));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let (pod, id) = (self.pod.clone(), self.id.to_string());
        super::clean_up(&self.shutdown, async move {
            let hang_up = async { super::collect(&mut pod.exec(Mode::Batch, HANG_UP, &id).await?.reader).await };
            if let Err(error) =
                timeout(HANG_UP_TIME, hang_up).await.unwrap_or(Err(MachineError::TimedOut(HANG_UP_TIME)))
            {
                // Most often the pod has gone, and the process with it.
                tracing::debug!(pod = %pod.key, "cannot end an abandoned process: {error}");
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_the_first_whole_line_that_is_one() {
        let table = [
            ("17\r\n$ ", Some((17, "$ "))),
            ("17\n18\n", Some((17, "18\n"))),
            ("ld.so: cannot preload\n17\n", Some((17, ""))),
            ("17", None),
            ("1\n-5\n", None),
        ];
        for (output, expected) in table {
            assert_eq!(split_id(output.as_bytes()), expected.map(|(id, rest)| (id, rest.as_bytes())), "{output:?}");
        }
    }
}
