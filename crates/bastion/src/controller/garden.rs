//! Beside Gardener, whose API server and gardenlets do the rest: Bastions are deleted, and never written to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use roadstead_runtime::ObjectKey;

use super::bastions::Bastions;
use super::{Context, Outcome};
use crate::rules::cluster::Tie;
use crate::rules::lifetime::Lifetime;

/// Starts to delete the Bastions that have expired, are too old, or have lost their Shoot.
pub fn start(context: &Context) {
    let (bastions, max_lifetime) = (Arc::new(Bastions::start(context)), context.limits.max_lifetime);
    let watches = vec![bastions.watch.clone(), bastions.shoots_watch.clone()];
    let index = bastions.index.clone();
    context.work(
        index.queue.clone(),
        move || index.wake_all(),
        watches,
        move |key| turn(bastions.clone(), max_lifetime, key),
    );
}

async fn turn(bastions: Arc<Bastions>, max_lifetime: Duration, key: ObjectKey) -> Outcome {
    let Some(record) = bastions.index.get(&key) else { return Ok(None) };
    if record.bastion.metadata.deletion_timestamp.is_some() {
        bastions.explain_delay(&record);
        return Ok(None);
    }
    let (tie, shoot) = (Tie { seed: Some(record.first_seed.clone()), ..Tie::of(&record.bastion) }, record.shoot_key());
    let mut severed = tie.check(bastions.shoots.get(&shoot).as_deref()).err();
    if severed.is_some() {
        severed = tie.check(bastions.read_shoot(&shoot).await.context("cannot read the Shoot")?.as_ref()).err();
    }
    match severed.map_or_else(|| Lifetime::stated(&record.bastion, max_lifetime).check(Timestamp::now()), Err) {
        Ok(remaining) => Ok(Some(remaining)),
        Err(end) => bastions.delete(&record, end).await.map(|()| None),
    }
}
