//! The leader's task: reviews the reservations that are due, oldest first, and writes what has changed.
//!
//! All the bookings of a round share one swap of the turnstile. Whenever it is unknown whether such a write has
//! landed, the turnstile is taken over afresh, exactly as by a new leader.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt as _, stream};
use jiff::Timestamp;
use roadstead_api::Reservation;
use roadstead_api::reservation::ReservationStatus;
use roadstead_api::timestamp::later;
use roadstead_runtime::{ApiError, Backoff, ObjectKey, ObjectRef, Raw, Resource, Scope};
use serde_json::json;

use super::read;
use super::review::Review;
use super::status::Announcer;
use super::turnstile::Turnstile;
use crate::Ledger;

const REVIEWS_A_ROUND: usize = 128;
const WRITES_AT_ONCE: usize = 16;
const RETRY: Duration = Duration::from_secs(2);
/// Windows follow the wall clock, which can be set while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(super) async fn run(ledger: Arc<Ledger>, announcer: Announcer) {
    ledger.leading().await;
    let mut rounds = Rounds { ledger: &ledger, announcer, turnstile: None, leading_since: Timestamp::now() };
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
    while ledger.fleet.fence().is_open() {
        let next = ledger.register.entries.lock().values().filter_map(|entry| entry.due).min();
        let pause =
            next.map_or(LONGEST_SLEEP, |due| Timestamp::now().duration_until(due).try_into().unwrap_or_default());
        if !pause.is_zero() {
            let _ = tokio::time::timeout(pause.min(LONGEST_SLEEP), ledger.register.changed.notified()).await;
        } else if let Err(error) = rounds.round().await {
            tracing::warn!("cannot confirm reservations for now: {error}");
            backoff.wait().await;
        } else {
            backoff.reset();
        }
    }
}

struct Rounds<'a> {
    ledger: &'a Ledger,
    announcer: Announcer,
    turnstile: Option<Turnstile>,
    leading_since: Timestamp,
}

/// A status to write over a known version of its object.
struct Update {
    key: ObjectKey,
    uid: String,
    version: String,
    before: ReservationStatus,
    after: ReservationStatus,
    takes_room: bool,
}

impl Rounds<'_> {
    async fn round(&mut self) -> Result<(), ApiError> {
        let turnstile = match self.turnstile.take() {
            Some(turnstile) => turnstile,
            None => self.take_over().await?,
        };
        let updates = self.review_due().await;
        let keys: Vec<_> = updates.iter().map(|update| update.key.clone()).collect();
        let outcome = self.carry_out(updates, turnstile).await;

        let (mut entries, retry) = (self.ledger.register.entries.lock(), later(Timestamp::now(), RETRY));
        for key in &keys {
            if let Some(entry) = entries.get_mut(key) {
                entry.is_proposed = false;
                entry.restore(self.ledger, key);
                // A write that landed has made it due already, through the watch.
                entry.come_due(retry);
            }
        }
        self.turnstile = Some(outcome?);
        Ok(())
    }

    /// Shuts out every earlier leader, and learns all that they confirmed.
    async fn take_over(&self) -> Result<Turnstile, ApiError> {
        let (hub, resource) = (self.ledger.fleet.hub_connection(), Resource::of::<Reservation>());
        let turnstile = Turnstile::take_over(hub, &self.ledger.options.namespace).await?;
        for raw in hub.list(&Scope::all(resource.clone())).await? {
            let mut latest = Some(raw);
            while let Some(raw) = latest.take() {
                self.assume(&raw);
                let Some(status) = read(&raw).0.status.filter(|status| status.proposal.is_some()) else { break };
                let withdrawn = ReservationStatus { proposal: None, ..status };
                match self.write(raw.key(), raw.resource_version(), &withdrawn).await {
                    Err(error) if error.is_conflict() || error.is_not_found() => {
                        latest = hub.get_opt(&resource, raw.key()).await?;
                    }
                    written => drop(written?),
                }
            }
        }
        Ok(turnstile)
    }

    async fn review_due(&self) -> Vec<Update> {
        let (ledger, leading_since) = (self.ledger, self.leading_since);
        let mut due: Vec<_> = {
            let (entries, now) = (ledger.register.entries.lock(), Timestamp::now());
            let due =
                entries.iter().filter_map(|(key, entry)| Some((key, entry, entry.due.filter(|due| *due <= now)?)));
            due.map(|(key, entry, due)| (due, entry.object.metadata.creation_timestamp.clone(), key.clone())).collect()
        };
        // Those that have waited longest get into the round, and within it the older has the first choice of room.
        due.sort();
        due.truncate(REVIEWS_A_ROUND);
        due.sort_by_key(|(_, created, _)| created.clone());

        let mut updates = Vec::new();
        for (_, _, key) in due {
            tokio::task::yield_now().await;
            let mut entries = ledger.register.entries.lock();
            let population = entries.len();
            let Some(entry) = entries.get_mut(&key) else { continue };
            entry.due = None;
            let (object, now) = (entry.object.clone(), Timestamp::now());
            let before = object.status.clone().unwrap_or_default();
            let after = Review { ledger, key: &key, entry, now, leading_since, population }.run();
            let takes_room = entry.is_proposed;
            let Some(after) = after.filter(|after| takes_room || *after != before) else { continue };
            let (uid, version) = (object.metadata.uid.clone(), object.metadata.resource_version.clone());
            let (uid, version) = (uid.unwrap_or_default(), version.unwrap_or_default());
            updates.push(Update { key, uid, version, before, after, takes_room });
            // The room that it leaves is its own until the write has landed, so nothing more is decided before then.
            if takes_room && object.booking().is_some() {
                break;
            }
        }
        updates
    }

    async fn carry_out(&self, updates: Vec<Update>, mut turnstile: Turnstile) -> Result<Turnstile, ApiError> {
        let first_steps = stream::iter(updates).map(|update| self.first_step(update)).buffer_unordered(WRITES_AT_ONCE);
        let proposed: Vec<_> = first_steps.filter_map(std::future::ready).collect().await;
        if proposed.is_empty() {
            return Ok(turnstile);
        }
        turnstile = turnstile.swap(self.ledger.fleet.hub_connection()).await?;
        let confirmations = stream::iter(proposed).map(|update| self.conclude(update)).buffer_unordered(WRITES_AT_ONCE);
        let outcomes: Vec<_> = confirmations.collect().await;
        outcomes.into_iter().collect::<Result<(), _>>().map(|()| turnstile)
    }

    /// Writes a status that takes no room, or else its proposal. Returns the update if it is still to be concluded.
    async fn first_step(&self, update: Update) -> Option<Update> {
        let key = update.key.clone();
        let outcome = if update.takes_room {
            let proposal = ReservationStatus { proposal: update.after.placement.clone(), ..update.before.clone() };
            let written = self.write(&key, &update.version, &proposal).await;
            written.map(|raw| Some(Update { version: raw.resource_version().to_owned(), ..update }))
        } else {
            self.conclude(update).await.map(|()| None)
        };
        outcome.inspect_err(|error| complain(&key, error)).ok().flatten()
    }

    /// An error means that the write may yet land.
    async fn conclude(&self, update: Update) -> Result<(), ApiError> {
        match self.write(&update.key, &update.version, &update.after).await {
            Ok(_) => {
                let object = ObjectRef::new(&Resource::of::<Reservation>(), &update.key, &update.uid);
                self.announcer.announce(&object, &update.before, &update.after);
            }
            Err(error) if error.is_conflict() || error.is_refusal() => complain(&update.key, &error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn write(&self, key: &ObjectKey, version: &str, status: &ReservationStatus) -> Result<Raw, ApiError> {
        let resource = Resource::of::<Reservation>();
        let object = json!({
            "apiVersion": resource.api_version(),
            "kind": resource.kind,
            "metadata": {"namespace": key.namespace, "name": key.name, "resourceVersion": version},
            "status": status,
        });
        let written = self.ledger.fleet.hub_connection().replace_status(&resource, key, object).await?;
        self.assume(&written);
        Ok(written)
    }

    fn assume(&self, raw: &Raw) {
        self.ledger.register.watch.get().inspect(|watch| watch.assume(raw));
    }
}

/// An object that has changed or gone is no fault: the watch brings the news, and with it another review.
fn complain(key: &ObjectKey, error: &ApiError) {
    if !error.is_conflict() && !error.is_not_found() {
        tracing::warn!("cannot write the status of Reservation `{key}`: {error}");
    }
}
