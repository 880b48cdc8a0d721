//! The leader's writes. Where nothing is used there are none.

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::usage::{JOURNAL, UsageRecord};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Propagation, Resource, Shutdown};
use tokio::time::Instant;

use crate::records::{Entry, Fold, Records};
use crate::{Usage, now};

/// How soon the use of a deleted pod is stored.
const TURN: Duration = Duration::from_secs(5);
/// How often other use is. Pods that still exist would tell a new process the same.
const REST: Duration = Duration::from_mins(1);

pub(crate) async fn run(usage: Arc<Usage>, shutdown: Shutdown) {
    let hub = usage.fleet.hub_connection().background().fenced(usage.fleet.fence().clone());
    let mut keeper = Keeper { usage, hub, written: None };
    let (mut trouble, mut is_last) = (None, false);
    while !is_last {
        is_last = shutdown.unless_requested(tokio::time::sleep(TURN)).await.is_none();
        if is_last {
            keeper.written = None;
        }
        let before = std::mem::replace(&mut trouble, keeper.turn().await.err());
        if let Some(cause) = trouble.as_ref().filter(|_| trouble != before) {
            tracing::warn!("cannot record usage: {cause}");
        }
    }
}

struct Keeper {
    usage: Arc<Usage>,
    hub: Connection,
    /// When this process last wrote the journal.
    written: Option<Instant>,
}

impl Keeper {
    async fn turn(&mut self) -> Result<(), String> {
        let (usage, now) = (&self.usage, now());
        let may_write = usage.fleet.fence().is_open() && usage.records_watch.is_fresh();
        let books = usage.with_books(now, |meter, records| {
            meter.forget(records.marks(now).ok().as_ref(), now);
            let entry = if may_write { records.next_entry(meter, now) } else { Ok(None) };
            (records, entry)
        });
        let Some((records, entry)) = books.filter(|_| may_write) else { return Ok(()) };
        let entry = entry.map_err(|cause| format!("the UsageRecord `{JOURNAL}` cannot be read: {cause}"))?;
        if entry.is_some() && !usage.records_watch.is_served() {
            return Err("the hub does not serve UsageRecords; install what `roadstead crds` prints".to_owned());
        }
        match self.write(&records, entry, now).await {
            // The watch has yet to show a write, by us or by an earlier leader.
            Err(error) if error.is_lost_race() => Ok(()),
            outcome => outcome.map_err(|error| error.to_string()),
        }
    }

    async fn write(&mut self, records: &Records, entry: Option<Entry>, now: i64) -> Result<(), ApiError> {
        let has_rested = self.written.is_none_or(|written| written.elapsed() >= REST);
        if let Some(Entry { record, .. }) = entry.filter(|entry| entry.is_urgent || has_rested) {
            if record.metadata.resource_version.is_some() {
                let written = self.hub.replace(&resource(), &ObjectKey::cluster(JOURNAL), &record).await?;
                self.usage.records_watch.assume(&written);
            } else {
                self.create(&record).await?;
            }
            self.written = Some(Instant::now());
        }
        let closed = records.to_seal();
        for record in &closed {
            self.create(record).await?;
        }
        // Months are looked at as days close, so at least once on each day of use.
        if !closed.is_empty() {
            for fold in Records::of(&self.usage.records).to_fold(now) {
                self.fold(fold).await?;
            }
        }
        Ok(())
    }

    async fn fold(&self, Fold { month, days }: Fold) -> Result<(), ApiError> {
        if let Some(month) = month {
            self.create(&month).await?;
        }
        for day in days {
            let key = ObjectKey::cluster(day.metadata.name.as_deref().unwrap_or_default());
            self.hub.delete(&resource(), &key, day.metadata.uid.as_deref(), Propagation::Background).await?;
        }
        Ok(())
    }

    async fn create(&self, record: &UsageRecord) -> Result<(), ApiError> {
        self.usage.records_watch.assume(&self.hub.create(&resource(), "", record).await?);
        Ok(())
    }
}

fn resource() -> Resource {
    Resource::of::<UsageRecord>()
}
