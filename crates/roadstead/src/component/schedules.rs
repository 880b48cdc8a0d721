//! The flags, facts and wiring of the schedules component.

use anyhow::Result;
use roadstead_runtime::Rights;

use super::Facts;
use crate::controller::{Process, Running};

pub(super) const FACTS: Facts = Facts {
    family: "roadstead-schedules",
    crds: Vec::new,
    main_kinds: &[],
    rights: |_| Rights::new(),
    viewers: Rights::new,
    editors: Rights::new,
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "schedules")]
pub struct Settings {}

pub(super) async fn start(process: &Process) -> Result<Running> {
    let Settings {} = process.settings.schedules;
    Ok(Running::default())
}
