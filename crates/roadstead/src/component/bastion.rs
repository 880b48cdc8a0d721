//! The flags, facts and wiring of the bastion component.

use anyhow::Result;
use roadstead_runtime::Rights;

use super::Facts;
use crate::controller::{Process, Running};

pub(super) const FACTS: Facts = Facts {
    family: "roadstead-bastion",
    crds: Vec::new,
    main_kinds: &[],
    rights: |_| Rights::new(),
    viewers: Rights::new,
    editors: Rights::new,
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "bastion")]
pub struct Settings {}

pub(super) async fn start(process: &Process) -> Result<Running> {
    let Settings {} = process.settings.bastion;
    Ok(Running::default())
}
