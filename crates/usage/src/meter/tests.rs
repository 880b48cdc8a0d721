//! The meter and the records together, against sums worked out by hand or from the pods' true lives.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::usage::{JOURNAL, UsageRecord};
use serde_json::{Value, json};

use super::span::End;
use super::*;
use crate::Terms;
use crate::days::{DAY, timestamp};
use crate::records::{Records, SETTLING};
use crate::tally::Sheet;

/// Midnight before 15 January 2027.
const MIDNIGHT: i64 = 20_833 * DAY;

/// The API server: it creates what is new, and replaces only the version that was read.
#[derive(Default)]
struct Hub {
    records: Records,
    writes: u64,
}

impl Hub {
    fn write(&mut self, mut record: UsageRecord, now: i64) -> bool {
        let stored = self.records.all().get(record.metadata.name.as_ref().unwrap());
        if stored.and_then(|stored| stored.metadata.resource_version.as_ref())
            != record.metadata.resource_version.as_ref()
        {
            return false;
        }
        self.writes += 1;
        record.metadata.resource_version = Some(self.writes.to_string());
        record.metadata.creation_timestamp.get_or_insert(Time(timestamp(now)));
        self.records.put(Arc::new(record));
        true
    }

    /// A leader's turn in which every write lands.
    fn turn(&mut self, meter: &mut Meter, now: i64) {
        meter.vouch("hub", now);
        meter.forget(self.records.marks(now).ok().as_ref(), now);
        if let Some(entry) = self.records.next_entry(meter, now).unwrap() {
            assert!(self.write(entry.record, now));
        }
        self.records.to_seal().into_iter().for_each(|record| assert!(self.write(record, now)));
        for fold in self.records.to_fold(now) {
            fold.month.into_iter().for_each(|record| assert!(self.write(record, now)));
            fold.days.iter().for_each(|day| drop(self.records.all().remove(day.metadata.name.as_ref().unwrap())));
        }
    }

    /// Stored CPU-seconds, by `kind user flavor`.
    fn cpu(&self) -> BTreeMap<String, u128> {
        let (mut sheet, mut sums) = (Sheet::default(), BTreeMap::new());
        self.records.totals().for_each(|(_, totals)| sheet.read(&totals.rows, None).unwrap());
        for (Account { kind, user, flavor, .. }, seconds) in sheet.0 {
            *sums.entry(format!("{kind} {user} {flavor}").trim().to_owned()).or_default() +=
                seconds.0.get("cpu").unwrap_or(&0) / 1000;
        }
        sums
    }

    fn total(&self) -> u128 {
        self.cpu().values().sum()
    }
}

/// A job's pod of one CPU.
fn pod(id: impl ToString, start: i64, end: End) -> Span {
    Span {
        id: id.to_string(),
        namespace: "lab".to_owned(),
        start,
        end,
        requests: [("cpu", 1000)].into_iter().collect(),
        cluster: "hub".to_owned(),
        charge: Some((Kind::Job, Terms::default())),
        job: None,
    }
}

fn key(id: impl ToString) -> ObjectKey {
    ObjectKey::new("lab", id.to_string())
}

fn show(meter: &mut Meter, span: Span, now: i64) {
    meter.see_pod("hub", &key(&span.id), span, None, now);
}

fn meter() -> Meter {
    let mut meter = Meter::default();
    meter.reset("hub", true, 0);
    meter
}

/// Plays pods across midnight, with late news, lost writes and killed leaders, whose last write may land long after.
/// Returns what was stored, and what was used.
fn play(seed: u64, has_standby: bool) -> (u128, u128) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (first, last) = (MIDNIGHT - 400, MIDNIGHT + 700);
    let pods = Vec::from_iter((0..60).map(|_| {
        let (start, lateness) = (random.i64(first..first + 600), random.i64(0..SETTLING));
        let end = start + random.i64(0..200);
        (start..end, lateness, end + lateness + random.i64(1..30))
    }));
    let (mut hub, mut meters, mut in_flight) = (Hub::default(), [meter(), meter()], Vec::new());
    let mut has_stored_its_own = true;
    for now in first..last {
        if random.u8(..60) == 0 && (has_stored_its_own || !has_standby) {
            in_flight.extend(hub.records.next_entry(&meters[0], now).unwrap().map(|entry| entry.record));
            meters[0] = meter();
            meters.rotate_left(has_standby.into());
            has_stored_its_own = false;
        }
        for meter in &mut meters {
            for (id, (life, lateness, deleted)) in pods.iter().enumerate() {
                match now - lateness {
                    _ if now >= *deleted => meter.lose_pod("hub", &key(id), true, now),
                    heard if heard >= life.end => show(meter, pod(id, life.start, End::At(life.end)), now),
                    heard if heard >= life.start => show(meter, pod(id, life.start, End::Open), now),
                    _ => {}
                }
            }
            meter.vouch("hub", now);
            meter.forget(hub.records.marks(now).ok().as_ref(), now);
        }
        let entry = hub.records.next_entry(&meters[0], now).unwrap();
        match random.u8(..8) {
            0 => has_stored_its_own |= entry.is_some_and(|entry| hub.write(entry.record, now)),
            1 => hub.records.to_seal().into_iter().for_each(|record| assert!(hub.write(record, now))),
            2 if random.u8(..8) == 0 => in_flight.drain(..).for_each(|record| _ = hub.write(record, now)),
            _ => {}
        }
    }
    assert!(meters.iter().all(|meter| meter.sites["hub"].present.is_empty()));
    (hub.total(), pods.iter().map(|(life, ..)| length(life)).sum())
}

#[test]
fn with_a_standby_every_second_is_counted_once() {
    for seed in 0..12 {
        let (stored, used) = play(seed, true);
        assert_eq!(stored, used, "seed {seed}");
    }
}

#[test]
fn a_lone_replica_that_crashes_loses_little_and_doubles_nothing() {
    for seed in 0..12 {
        let (stored, used) = play(seed, false);
        assert!(used * 9 / 10 < stored && stored <= used, "seed {seed}: {stored} of {used}");
    }
}

#[test]
fn where_nothing_is_used_nothing_is_written() {
    let (mut hub, mut meter) = (Hub::default(), meter());
    meter.see_room(&key("r"), room(json!({}), json!({})), 0);
    hub.turn(&mut meter, MIDNIGHT - DAY);
    assert_eq!(hub.writes, 0);

    show(&mut meter, pod("a", MIDNIGHT - 500, End::At(MIDNIGHT - 400)), 0);
    for now in MIDNIGHT - 300..MIDNIGHT {
        hub.turn(&mut meter, now);
    }
    assert_eq!((hub.writes, hub.total()), (1, 100));
    assert!(meter.sites["hub"].present.is_empty());
}

#[test]
fn a_member_that_was_cut_off_is_counted_when_it_returns() {
    let (mut hub, mut meter, start) = (Hub::default(), meter(), MIDNIGHT - 1000);
    meter.reset("east", true, start);
    show(&mut meter, pod("home", start, End::At(start + 3000)), start);
    for id in ["ended", "evicted", "vanished"] {
        meter.see_pod("east", &key(id), pod(id, start, End::Open), None, start);
    }
    meter.vouch("east", start + 100);
    for now in [start + 100, start + 4000] {
        hub.turn(&mut meter, now);
    }
    let behind = meter.behind(&hub.records.marks(start + 4000).unwrap(), start + 4000);
    assert_eq!((hub.total(), behind), (3000 + 3 * 85, [("east".to_owned(), start + 100)].into()));

    meter.see_pod("east", &key("ended"), pod("ended", start, End::At(start + 500)), None, start + 5000);
    meter.see_pod("east", &key("evicted"), pod("evicted", start, End::After(start + 300)), None, start + 5000);
    meter.lose_pod("east", &key("vanished"), false, start + 5000);
    meter.vouch("east", start + 5000);
    hub.turn(&mut meter, start + 5000);
    assert_eq!(hub.total(), 3000 + 500 + 300 + 100);
    assert_eq!(Vec::from_iter(hub.records.all().keys()), ["2027-01-14", "2027-01-14.2", JOURNAL]);
}

#[test]
fn new_credentials_a_new_name_and_a_deleted_journal_double_nothing() {
    let (mut hub, mut meter, start) = (Hub::default(), meter(), MIDNIGHT - 100);
    let running = || pod("a", start, End::Open);
    show(&mut meter, running(), start);
    hub.turn(&mut meter, start + 50);
    meter.reset("hub", true, start + 51);
    hub.turn(&mut meter, start + 52);
    show(&mut meter, running(), start + 53);
    hub.turn(&mut meter, start + 215);
    assert_eq!(hub.total(), 200);

    let mut renamed = Meter::default();
    renamed.reset("east", true, start + 300);
    renamed.see_pod("east", &key("a"), running(), None, start + 300);
    renamed.vouch("east", start + 315);
    hub.turn(&mut renamed, start + 315);
    assert_eq!(hub.total(), 300);

    hub.records.all().remove(JOURNAL);
    hub.turn(&mut meter, start + 415);
    assert_eq!(hub.total(), 100 + (400 - 215), "the closed day, and all since its record was created");
}

#[test]
fn a_pod_that_is_evicted_ends_when_that_is_seen() {
    let (mut hub, mut meter) = (Hub::default(), meter());
    show(&mut meter, pod("a", MIDNIGHT, End::Open), MIDNIGHT);
    for now in [MIDNIGHT + 40, MIDNIGHT + 90] {
        show(&mut meter, pod("a", MIDNIGHT, End::After(MIDNIGHT + 1)), now);
    }
    hub.turn(&mut meter, MIDNIGHT + 200);
    assert_eq!(hub.total(), 40);
}

#[test]
fn a_pod_is_charged_to_its_jobs_author_even_if_it_came_first_and_went_last() {
    let (mut hub, mut meter) = (Hub::default(), meter());
    let job = Some(crate::JobPod { job: crate::JobRef::Uid("j".into()), attempt: None, pod_set: None });
    let unknown = |end| Span { charge: None, job: job.clone(), ..pod("a", MIDNIGHT, end) };
    show(&mut meter, unknown(End::Open), MIDNIGHT);
    meter.attribute(&|_, _| Some(Terms { user: "ada".into(), ..Terms::default() }));
    let flavors = BTreeMap::from([("cpu".to_owned(), "spot".to_owned())]);
    meter.attribute(&move |_, _| Some(Terms { user: "ada".into(), flavors: flavors.clone(), reservation: None }));
    meter.see_pod("hub", &key("a"), unknown(End::At(MIDNIGHT + 9)), Some(&|_, _| None), MIDNIGHT + 9);
    hub.turn(&mut meter, MIDNIGHT + 100);
    assert_eq!(json!(hub.cpu()), json!({"job ada spot": 9}));
}

/// Two pods of two CPUs, for the first 1000 seconds after midnight.
fn room(mut spec: Value, mut placement: Value) -> Option<Room> {
    (spec["start"], spec["end"]) = (json!(timestamp(MIDNIGHT)), json!(timestamp(MIDNIGHT + 1000)));
    spec["podSets"] = json!([{"count": 2, "requests": {"cpu": 2}}]);
    placement["cluster"] = json!("hub");
    placement["podSets"] = json!([{"nodes": {"a": 2}, "kept": {"a": 1}, "flavors": {"cpu": "big"}}]);
    let metadata =
        json!({"namespace": "lab", "name": "r", "labels": {EVENT_LABEL: "intro"}, "creationTimestamp": timestamp(0)});
    let reservation = json!({"metadata": metadata, "status": {"booked": spec, "placement": placement}});
    Room::read(&serde_json::from_value(reservation).unwrap())
}

#[test]
fn reserved_room_is_idle_while_it_is_held_and_nothing_that_joined_uses_it() {
    let booked = || room(json!({}), json!({}));
    let released = || room(json!({"releaseUnusedAfter": "10m"}), json!({"releasedWindow": timestamp(MIDNIGHT)}));
    for (story, from_600, idle) in
        [("kept", booked(), 4000 - 900), ("released", released(), 2400 + 800 - 900), ("deleted", None, 2400 - 500)]
    {
        let (mut hub, mut meter) = (Hub::default(), meter());
        meter.see_room(&key("r"), booked(), 0);
        let charge = Some((Kind::Reserved, Terms { reservation: Some("r".to_owned()), ..Terms::default() }));
        show(&mut meter, Span { charge, ..pod("joined", MIDNIGHT + 100, End::At(MIDNIGHT + 1000)) }, 0);
        show(&mut meter, pod("other", MIDNIGHT, End::At(MIDNIGHT + 7)), 0);
        hub.turn(&mut meter, MIDNIGHT + 300);
        meter.see_room(&key("r"), from_600, MIDNIGHT + 600);
        for now in [MIDNIGHT + 2000, MIDNIGHT + 2005] {
            hub.turn(&mut meter, now);
        }
        assert_eq!(json!(hub.cpu()), json!({"idle class:intro big": idle, "job": 7, "reserved  big": 900}), "{story}");
        assert!(meter.past_rooms.is_empty());
    }
}

#[test]
fn years_of_use_leave_few_records() {
    let (mut hub, mut meter, days) = (Hub::default(), meter(), 3 * 365);
    show(&mut meter, pod("a", MIDNIGHT, End::Open), MIDNIGHT);
    for day in 0..=days {
        hub.turn(&mut meter, MIDNIGHT + day * DAY + 100 + SETTLING);
    }
    assert_eq!(hub.total(), length(&(0..days * DAY + 100)));
    let names = Vec::from_iter(hub.records.all().keys());
    assert_eq!((names.len(), names[22].as_str(), names[23].as_str()), (23 + 409 + 1, "2028-11", "2028-12-01"));
}

#[test]
fn a_day_that_is_closed_and_folded_at_once_counts_once() {
    let (mut hub, mut meter) = (Hub::default(), meter());
    for (start, id) in [(MIDNIGHT, "a"), (MIDNIGHT + 500 * DAY, "b"), (MIDNIGHT + 500 * DAY + 100, "c")] {
        let before = hub.total();
        show(&mut meter, pod(id, start, End::At(start + 10)), start);
        hub.turn(&mut meter, start + 100);
        assert_eq!(hub.total(), before + 10);
    }
    assert_eq!(Vec::from_iter(hub.records.all().keys()), ["2027-01", JOURNAL]);
}

#[test]
fn a_long_pause_is_made_up_in_objects_of_bounded_size() {
    let (mut hub, mut meter, users) = (Hub::default(), meter(), 2100);
    show(&mut meter, pod("first", MIDNIGHT - 100, End::At(MIDNIGHT - 99)), 0);
    hub.turn(&mut meter, MIDNIGHT);
    for user in 0..users {
        let charge = Some((Kind::Job, Terms { user: user.to_string(), ..Terms::default() }));
        show(&mut meter, Span { charge, ..pod(user, MIDNIGHT, End::At(MIDNIGHT + 3 * DAY)) }, 0);
    }
    for days in 1..=3 {
        hub.turn(&mut meter, MIDNIGHT + 9 * DAY);
        assert_eq!(hub.total(), 1 + users * length(&(0..days * DAY)));
    }
    assert!(hub.records.totals().all(|(_, totals)| totals.rows.len() <= 2000));
}
