//! Machines that are pods, reached through their cluster's API server.

mod clusters;
mod wire;

use std::time::Duration;

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::ObjectKey;

use self::clusters::Clusters;
use self::wire::{Mode, Pod};
use super::process::ANNOUNCEMENT;
use super::{Channel, Input, MachineError, Size, Target};
use crate::Options;

const DEFAULT_SHELL: &str = r#""$(command -v bash || echo sh)""#;

pub(super) struct Pods {
    namespace: String,
    clusters: Clusters,
    heartbeat: Duration,
}

impl Pods {
    pub fn new(records: Records, options: Options) -> Self {
        let namespace = records.namespace.clone();
        Self { namespace, clusters: Clusters::new(records, options.members), heartbeat: options.heartbeat }
    }

    pub async fn open(&self, machine: &VirtualMachine, target: Target<'_>) -> Result<Channel, MachineError> {
        let cluster = self.clusters.get(&machine.status.cluster).await?;
        let pod = Pod { cluster, key: ObjectKey::new(&self.namespace, machine.name()), heartbeat: self.heartbeat };
        match target {
            Target::Shell(shell) => {
                let script = format!("{ANNOUNCEMENT}\nexport TERM=xterm\nexec {}", shell.unwrap_or(DEFAULT_SHELL));
                let mut channel = pod.exec(Mode::Terminal, &script, "sh").await?;
                channel.writer.write(Input::Resize(Size::INITIAL)).await;
                Ok(channel)
            }
            Target::Command(command) => {
                pod.exec(Mode::Batch, &format!(r#"{ANNOUNCEMENT}; exec {DEFAULT_SHELL} -c "$0" 2>&1"#), command).await
            }
            Target::Port(port) => pod.forward(port).await,
        }
    }
}
