//! The pods and reserved room whose use the journal may still lack. Pure: the time is an argument.
//!
//! Counting changes nothing here. What is forgotten follows from the journal alone, so a failed write, a restart and
//! a write by another leader all need no mending.

mod room;
mod span;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::usage::Watermark;
use roadstead_planner::Labels;
use roadstead_runtime::ObjectKey;

pub(crate) use self::room::Room;
pub(crate) use self::span::{Maker, Span};
use crate::Jobs;
use crate::days::{by_day, length, overlap};
use crate::records::{Marks, SETTLING};
use crate::tally::{Account, Tally};

/// How many of a cluster's deleted pods the journal names. Any more wait for the watermark.
const MOST_AHEAD: usize = 2000;
/// What is gone is forgotten after this many seconds even if nobody has stored it, so that memory stays bounded.
const PATIENCE: i64 = 3600;

/// What sort of use it is. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Job,
    Offloaded,
    Class,
    Reserved,
    Unqueued,
    Idle,
}

impl Kind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Offloaded => "offloaded",
            Self::Class => "class",
            Self::Reserved => "reserved",
            Self::Unqueued => "unqueued",
            Self::Idle => "idle",
        }
    }
}

/// The user that stands for the class which an object with these labels belongs to, or empty.
fn class(labels: &Labels) -> String {
    labels.get(EVENT_LABEL).map(|event| format!("class:{event}")).unwrap_or_default()
}

#[derive(Default)]
pub(crate) struct Meter {
    sites: BTreeMap<String, Site>,
    rooms: HashMap<ObjectKey, Room>,
    /// Versions that are no longer in force.
    past_rooms: Vec<Room>,
}

/// The pods whose objects are in one cluster.
#[derive(Default)]
struct Site {
    present: HashMap<ObjectKey, Span>,
    /// By id, each with the time when we learned that it was gone.
    gone: HashMap<String, (Span, i64)>,
    /// We have heard of all that happened there before this.
    known: Option<i64>,
    is_member: bool,
}

/// The use beyond some watermarks.
#[derive(Debug, Default)]
pub(crate) struct Count {
    pub(crate) tally: Tally,
    /// The watermarks that are to be stored with it.
    pub(crate) marks: BTreeMap<String, Watermark>,
    /// Whether part of it could not be learned again after a crash.
    pub(crate) is_volatile: bool,
}

impl Meter {
    /// Says that a cluster is watched from now on or, with `false`, no longer. Either way the pods that were seen
    /// there are gone, unless they are seen again.
    pub(crate) fn reset(&mut self, cluster: &str, is_member: bool, now: i64) {
        let site = self.sites.entry(cluster.to_owned()).or_default();
        site.is_member = is_member;
        for span in std::mem::take(&mut site.present).into_values() {
            site.bury(span, site.known.unwrap_or(now), now);
        }
    }

    /// Says that the watch on a cluster is up to date.
    pub(crate) fn vouch(&mut self, cluster: &str, now: i64) {
        self.sites.entry(cluster.to_owned()).or_default().known = Some(now);
    }

    /// Takes in a pod's new version. `jobs` is absent until they are loaded.
    pub(crate) fn see_pod(&mut self, cluster: &str, key: &ObjectKey, mut span: Span, jobs: Option<&Jobs>, now: i64) {
        let site = self.sites.entry(cluster.to_owned()).or_default();
        if let Some(earlier) = site.present.remove(key).or_else(|| Some(site.gone.remove(&span.id)?.0)) {
            // What ended while its cluster was out of sight did not run until now.
            span.follow(earlier, site.known.map_or(now, |known| now.min(known + SETTLING)));
        }
        jobs.inspect(|jobs| span.attribute(*jobs));
        site.present.insert(key.clone(), span);
    }

    /// Takes in a pod's deletion. One that went while its cluster was out of sight ends when it was last known to run.
    pub(crate) fn lose_pod(&mut self, cluster: &str, key: &ObjectKey, was_watched: bool, now: i64) {
        if let Some(site) = self.sites.get_mut(cluster)
            && let Some(span) = site.present.remove(key)
        {
            site.bury(span, site.known.filter(|_| !was_watched).unwrap_or(now), now);
        }
    }

    /// Takes in what a Reservation books from now on.
    pub(crate) fn see_room(&mut self, key: &ObjectKey, mut room: Option<Room>, now: i64) {
        if self.rooms.get(key).zip(room.as_ref()).is_some_and(|(old, new)| old.books_the_same_as(new)) {
            return;
        }
        if let Some(mut old) = self.rooms.remove(key) {
            old.term.end = now;
            self.past_rooms.push(old);
            room.iter_mut().for_each(|room| room.term.start = now);
        }
        self.rooms.extend(room.map(|room| (key.clone(), room)));
    }

    /// Asks again about the pods whose jobs were not fully known.
    pub(crate) fn attribute(&mut self, jobs: &Jobs) {
        for Site { present, gone, .. } in self.sites.values_mut() {
            present.values_mut().chain(gone.values_mut().map(|(span, _)| span)).for_each(|span| span.attribute(jobs));
        }
    }

    /// The use from `marks` until `until`, as far as each cluster is known.
    pub(crate) fn count(&self, marks: &Marks, until: i64) -> Count {
        self.count_with(marks, |known| known.min(until), i64::MAX)
    }

    /// The use from `marks` until `lag` seconds before each cluster was last known, and all the use of deleted pods.
    /// Nothing after `limit` is included.
    pub(crate) fn count_settled(&self, marks: &Marks, lag: i64, limit: i64) -> Count {
        self.count_with(marks, |known| (known - lag).min(limit), limit)
    }

    fn count_with(&self, marks: &Marks, until: impl Fn(i64) -> i64, limit: i64) -> Count {
        let mut count = Count { marks: marks.stored(), ..Count::default() };
        for (cluster, site) in &self.sites {
            let from = marks.through(cluster);
            let stretch = from..site.known.map_or(from, &until).max(from);
            let mark = count.marks.entry(cluster.clone()).or_default();
            let mut ahead = std::mem::take(&mut mark.ahead);
            for (span, is_gone) in site.spans().filter(|(span, _)| span.charge.is_some()) {
                let life = span.life();
                let uncounted = life.start.max(from).max(ahead.get(&span.id).copied().unwrap_or(from))..life.end;
                let is_whole = is_gone && life.end <= limit && (life.end <= stretch.end || ahead.len() < MOST_AHEAD);
                if is_whole && !uncounted.is_empty() && life.end > stretch.end {
                    ahead.insert(span.id.clone(), life.end);
                }
                count.is_volatile |= is_gone && !uncounted.is_empty();
                self.charge(&mut count.tally, span, if is_whole { uncounted } else { overlap(&uncounted, &stretch) });
            }
            ahead.retain(|_, counted| *counted > stretch.end);
            *mark = Watermark { through: stretch.end, ahead };
            self.charge_idle(&mut count.tally, cluster, site, &stretch);
        }
        count.is_volatile |= self.past_rooms.iter().any(|room| room.is_held_after(marks.through(room.cluster())));
        count
    }

    fn charge(&self, tally: &mut Tally, span: &Span, stretch: Range<i64>) {
        let Some((kind, terms)) = span.charge.as_ref().filter(|_| !stretch.is_empty()) else { return };
        let account = Account {
            group: span.namespace.clone(),
            kind: kind.as_str().to_owned(),
            user: terms.user.clone(),
            cluster: span.cluster.clone(),
            flavor: String::new(),
        };
        let joined = terms.reservation.as_ref().filter(|_| terms.flavors.is_empty());
        let reserved = joined.and_then(|name| self.room(&span.namespace, name)).map(Room::flavors);
        for (day, piece) in by_day(stretch) {
            let amounts =
                span.requests.iter().map(|(resource, amount)| (resource, u128::from(amount) * length(&piece)));
            tally.charge(day, &account, reserved.as_ref().unwrap_or(&terms.flavors), amounts);
        }
    }

    fn charge_idle(&self, tally: &mut Tally, cluster: &str, site: &Site, stretch: &Range<i64>) {
        let mut joined = HashMap::<_, Vec<_>>::new();
        for (span, _) in site.spans() {
            if let Some(name) = span.charge.as_ref().and_then(|(_, terms)| terms.reservation.as_deref()) {
                joined.entry((span.namespace.as_str(), name)).or_default().push(span);
            }
        }
        for room in self.rooms.values().chain(&self.past_rooms).filter(|room| room.cluster() == cluster) {
            let joined = joined.get(&(room.namespace(), room.name.as_str()));
            room.charge_idle(tally, stretch, joined.map(Vec::as_slice).unwrap_or_default());
        }
    }

    fn room(&self, namespace: &str, name: &str) -> Option<&Room> {
        let past = || self.past_rooms.iter().rfind(|room| room.namespace() == namespace && room.name == name);
        self.rooms.get(&ObjectKey::new(namespace, name)).or_else(past)
    }

    /// The members that are out of sight, each with the time up to which its use is known.
    pub(crate) fn behind(&self, marks: &Marks, now: i64) -> BTreeMap<String, i64> {
        let unseen = self.sites.iter().filter(|(_, site)| site.is_member && site.known < Some(now));
        unseen.map(|(cluster, site)| (cluster.clone(), site.known.unwrap_or(0).max(marks.through(cluster)))).collect()
    }

    /// Forgets what lies wholly before `marks`, which are absent if the journal cannot be read.
    pub(crate) fn forget(&mut self, marks: Option<&Marks>, now: i64) {
        let through = |cluster: &str| marks.map_or(now - PATIENCE, |marks| marks.through(cluster));
        self.sites.retain(|cluster, site| {
            let through = through(cluster);
            site.present.retain(|_, span| span.life().end > through);
            site.gone
                .retain(|_, (span, at)| span.charge.is_some() && span.life().end > through && now - *at < PATIENCE);
            site.is_member || !site.gone.is_empty()
        });
        self.past_rooms.retain(|room| now - room.term.end < PATIENCE && room.term.end > through(room.cluster()));
    }
}

impl Site {
    fn bury(&mut self, mut span: Span, end: i64, now: i64) {
        span.cut(end);
        self.gone.insert(span.id.clone(), (span, now));
    }

    /// Every span, and whether its pod is gone.
    fn spans(&self) -> impl Iterator<Item = (&Span, bool)> {
        self.present.values().map(|span| (span, false)).chain(self.gone.values().map(|(span, _)| (span, true)))
    }
}
