//! Carries out the steps that bring one copy in line with its original.
//!
//! The original gets the target's finalizer before there is a copy, and loses it after the copy is gone. So whatever
//! a crash leaves in a target can be found from the hub, even where Secrets cannot be listed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::{Context as _, bail};
use parking_lot::Mutex;
use roadstead_runtime::{ApiError, Connection, ObjectRef, Propagation};
use tokio::time::Instant;

use super::copy::{Goal, Pair, Step};
use super::item::Item;
use super::original;
use crate::Context;
use crate::document::Document;
use crate::target::{Link, Target};

/// Each of the targets may be writing its finalizer to the same original.
const TRIES: usize = 8;

/// How an item stands after a delivery.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    /// As the goal says. Watches will tell of any change.
    Settled,
    /// The hub has no such object. Nothing watches for it.
    Missing,
    /// The copy cannot be made, and the original has an Event that says why.
    Refused,
}

/// Makes those who want the same copy take turns, and lets one delivery serve all who waited for it.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<(String, Item), Weak<Turn>>>);

/// When the last delivery began that left the copy in place.
type Turn = tokio::sync::Mutex<Option<Instant>>;

impl Turns {
    fn of(&self, node: &str, item: &Item) -> Arc<Turn> {
        let mut turns = self.0.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let slot = turns.entry((node.to_owned(), item.clone())).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let turn = Arc::default();
            *slot = Arc::downgrade(&turn);
            turn
        })
    }
}

pub(super) struct Courier<'a> {
    pub context: &'a Context,
    pub turns: &'a Turns,
    pub target: &'a Target,
    pub link: &'a Link,
    pub item: &'a Item,
}

impl Courier<'_> {
    /// Makes the copy for a pod that is about to start, unless a delivery that began since this call has.
    pub async fn prepare(&self) -> anyhow::Result<()> {
        let (asked, turn) = (Instant::now(), self.turns.of(&self.target.node, self.item));
        let mut delivered = turn.lock().await;
        if delivered.is_none_or(|began| began < asked) {
            let began = Instant::now();
            self.persist(Goal::Present(None)).await?;
            *delivered = Some(began);
        }
        Ok(())
    }

    /// `goal` is asked once it is this call's turn, so that a copy which a pod has just been promised is not removed.
    pub async fn deliver<'a>(&self, goal: impl FnOnce() -> Goal<'a>) -> anyhow::Result<Outcome> {
        let turn = self.turns.of(&self.target.node, self.item);
        let mut delivered = turn.lock().await;
        *delivered = None;
        self.persist(goal()).await
    }

    async fn persist(&self, goal: Goal<'_>) -> anyhow::Result<Outcome> {
        let failed = || format!("cannot keep the copy of {} behind `{}`", self.item, self.target.node);
        for _ in 0..TRIES {
            match self.try_once(goal).await {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => {}
                Err(error) if error.is_lost_race() => {}
                Err(error) => return Err(error).with_context(failed),
            }
        }
        bail!("{}: it is being deleted or changed by something else", failed())
    }

    async fn try_once(&self, goal: Goal<'_>) -> Result<Option<Outcome>, ApiError> {
        let (resource, key, finalizer) = (&self.item.kind.resource(), &self.item.key, &self.target.finalizer);
        let (hub, target) = (self.context.hub(), &self.link.connection);
        // In this order, so that the original shows the finalizer of whoever made the copy.
        let present = Document::fetch(target, resource, key).await;
        let original = Document::fetch(hub, resource, key).await?;
        let original = original.as_ref();
        let report = |error: &ApiError| {
            if error.is_refusal() {
                self.warn(original, &error.message());
            }
        };
        let present = present.inspect_err(report)?;
        let present = present.as_ref();
        let step =
            Pair { item: self.item, original, present, cluster_name: &self.context.cluster_name, finalizer }.step(goal);

        let hold = async || edit(hub, self.item, original, |it| original::hold(it, finalizer)).await;
        let uid = present.map(|copy| copy.metadata.uid.as_str());
        let delete = async || target.delete(resource, key, uid, Propagation::Background).await;

        let mut outcome = Outcome::Settled;
        match step {
            Step::Wait => return Ok(None),
            Step::Keep if matches!(goal, Goal::Lingering) => return Ok(Some(outcome)),
            Step::Keep => return hold().await.map(|()| Some(outcome)),
            Step::Create(ref copy) | Step::Update(ref copy) | Step::Replace(ref copy) => {
                hold().await?;
                if matches!(step, Step::Replace(_)) {
                    delete().await?;
                }
                let written = match step {
                    Step::Update(_) => target.replace(resource, key, copy).await,
                    _ => target.create(resource, &key.namespace, copy).await,
                };
                return written.inspect_err(report).map(|_| Some(outcome));
            }
            Step::Refuse(reason) => {
                self.warn(original, reason);
                outcome = Outcome::Refused;
            }
            Step::Leave(copy) => drop(target.replace(resource, key, copy).await?),
            Step::Delete => delete().await?,
            Step::Release => {}
        }
        edit(hub, self.item, original, |it| original::release(it, |held| held == finalizer)).await?;
        Ok(Some(if original.is_none_or(Document::is_deleting) { Outcome::Missing } else { outcome }))
    }

    fn warn(&self, original: Option<&Document>, reason: &str) {
        if let Some(original) = original {
            let about = ObjectRef::new(&self.item.kind.resource(), &self.item.key, &original.metadata.uid);
            let message = format!("not copied to the target behind `{}`: {reason}", self.target.node);
            self.context.events.warning(&about, "NotCopied", message);
        }
    }
}

/// Writes `change` to the version of an original that was read, if that changes anything.
pub(super) async fn edit(
    hub: &Connection,
    item: &Item,
    original: Option<&Document>,
    change: impl FnOnce(&mut Document),
) -> Result<(), ApiError> {
    let Some(original) = original else { return Ok(()) };
    let mut changed = original.clone();
    change(&mut changed);
    if changed == *original {
        return Ok(());
    }
    match hub.replace(&item.kind.resource(), &item.key, changed).await {
        // Another writer has let its deletion finish.
        Err(error) if error.is_not_found() => Ok(()),
        written => written.map(drop),
    }
}
