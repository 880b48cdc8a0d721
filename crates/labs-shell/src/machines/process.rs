//! Ends the processes that a closed channel would leave running.
//!
//! A container runtime lets a process run on when its stream closes. So does sshd, if it has no terminal, and for root
//! it passes no signals either. So such a process first prints its id, and a second command ends it.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt as _;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_labs_core::Meta as _;
use tokio::time::timeout;

use super::{Channel, MachineError, Machines, Output, Reader, Target, clean_up, collect};

/// What a script for `sh` starts with, before it replaces itself with the process.
pub const ANNOUNCEMENT: &str = "echo roadstead-process $$";
const MARK: &str = "roadstead-process ";
/// How much may come before it. Start-up files and the dynamic linker can have their say first.
const LONGEST_PREAMBLE: usize = 16 << 10;

/// Hangs up on the process `$id` and its group, as a terminal would, and kills what ignores that for a second.
const HANG_UP: &str = "kill -HUP -$id || kill -HUP $id || exit 0
for try in 1 2 3 4 5 6 7 8 9 10; do kill -0 $id || exit 0; sleep 0.1; done
kill -KILL -$id || kill -KILL $id";
const HANG_UP_TIME: Duration = Duration::from_secs(30);

/// Takes the announcement off a channel's output, and makes dropping the channel end the process.
pub async fn track(
    machines: &Machines,
    machine: &VirtualMachine,
    mut channel: Channel,
) -> Result<Channel, MachineError> {
    let (id, early) = read_id(&mut channel.reader).await?;
    let mut process = Process { machines: machines.clone(), machine: Some(Box::new(machine.clone())), id };
    let early = futures::stream::iter((!early.is_empty()).then_some(Ok(Output::Data(early))));
    channel.reader = channel.reader.adapt(|output| early.chain(output).inspect(move |it| process.note(it)).boxed());
    Ok(channel)
}

/// Returns what came after the announcement too.
async fn read_id(reader: &mut Reader) -> Result<(u32, Bytes), MachineError> {
    let mut seen = Vec::new();
    while seen.len() < LONGEST_PREAMBLE {
        let Output::Data(data) = reader.read().await? else { break };
        seen.extend_from_slice(&data);
        if let Some((id, rest)) = split_id(&seen) {
            return Ok((id, Bytes::copy_from_slice(rest)));
        }
    }
    let said = String::from_utf8_lossy(&seen[..seen.len().min(200)]);
    Err(MachineError::Refused(format!("`sh` did not start: {}", said.trim())))
}

fn split_id(mut output: &[u8]) -> Option<(u32, &[u8])> {
    loop {
        let (line, rest) = output.split_at(output.iter().position(|byte| *byte == b'\n')? + 1);
        // To `kill`, the groups 0 and 1 mean its own and everything.
        match String::from_utf8_lossy(line).rsplit_once(MARK).map(|(_, id)| id.trim().parse()) {
            Some(Ok(id @ 2..)) => return Some((id, rest)),
            _ => output = rest,
        }
    }
}

struct Process {
    machines: Machines,
    /// Where it runs, until it has ended.
    machine: Option<Box<VirtualMachine>>,
    id: u32,
}

impl Process {
    fn note(&mut self, output: &Result<Output, MachineError>) {
        if matches!(output, Ok(Output::Exit(_))) {
            self.machine = None;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let Some(machine) = self.machine.take() else { return };
        let (machines, command) = (self.machines.clone(), format!("exec sh -c 'id={}; {HANG_UP}'", self.id));
        clean_up(&self.machines.0.shutdown, async move {
            let hang_up =
                async { collect(&mut machines.connect(&machine, Target::Command(&command)).await?.reader).await };
            if let Err(error) =
                timeout(HANG_UP_TIME, hang_up).await.unwrap_or(Err(MachineError::TimedOut(HANG_UP_TIME)))
            {
                // Most often the machine has gone, and the process with it.
                tracing::debug!(machine = machine.name(), "cannot end an abandoned process: {error}");
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_in_the_first_whole_line_that_announces_one() {
        let table = [
            ("@17\r\n$ ", Some((17, "$ "))),
            ("@17\n@18\n", Some((17, "roadstead-process 18\n"))),
            ("16\nwelcome@17\n", Some((17, ""))),
            ("@17", None),
            ("@1\n@-5\n", None),
        ];
        for (output, expected) in table {
            let output = output.replace('@', MARK);
            assert_eq!(split_id(output.as_bytes()), expected.map(|(id, rest)| (id, rest.as_bytes())), "{output:?}");
        }
    }
}
