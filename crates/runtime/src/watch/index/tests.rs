use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde_json::json;

use super::*;

fn object(name: &str, uid: impl ToString, version: usize) -> Raw {
    let metadata = json!({"name": name, "uid": uid.to_string(), "resourceVersion": version.to_string()});
    Raw::from_object(json!({"metadata": metadata})).unwrap()
}

/// Each delivery: a name, and the object unless it was deleted.
#[derive(Default)]
struct Log(Mutex<Vec<(String, Option<Raw>)>>);

impl Subscriber for Log {
    fn apply(&self, object: &Raw) {
        self.0.lock().push((object.name().to_owned(), Some(object.clone())));
    }

    fn delete(&self, key: &ObjectKey) {
        self.0.lock().push((key.name.clone(), None));
    }
}

impl Log {
    fn joining(index: &mut Index) -> Arc<Self> {
        let log = Arc::new(Self::default());
        index.join(log.clone(), Arc::default());
        log
    }

    /// The deliveries since the last call, as `name@version` and `-name`.
    fn take(&self) -> String {
        let entries = std::mem::take(&mut *self.0.lock()).into_iter();
        let words = entries.map(|(name, object)| object.map_or(format!("-{name}"), |object| format!("{object:?}")));
        words.collect::<Vec<_>>().join(" ")
    }
}

fn list(index: &mut Index, objects: &[Raw], version: u64) {
    index.begin_list();
    index.listed(objects, version);
    index.end_list(version);
    index.announce_synced();
}

fn synced_on(objects: &[Raw], version: u64) -> (Index, Arc<Log>) {
    let mut index = Index::default();
    let log = Log::joining(&mut index);
    list(&mut index, objects, version);
    log.take();
    (index, log)
}

#[test]
fn a_write_that_is_or_becomes_out_of_scope_is_deleted() {
    let (mut index, log) = synced_on(&[object("leaves", 1, 1)], 1);
    index.assume(&object("leaves", 1, 2));
    index.assume(&object("outside", 3, 3));
    index.deleted(&object("leaves", 1, 2));
    assert_eq!(log.take(), "leaves@2 outside@3 -leaves");
    index.advance(4);
    assert_eq!(log.take(), "-outside");
}

#[test]
fn an_assumed_write_survives_an_older_list() {
    let (mut index, log) = synced_on(&[object("a", 1, 1)], 1);
    index.begin_list();
    index.assume(&object("a", 1, 6));
    index.assume(&object("b", 7, 7));
    index.listed(&[object("a", 1, 4)], 5);
    index.end_list(5);
    index.changed(&object("a", 1, 6));
    index.changed(&object("b", 7, 7));
    assert_eq!(log.take(), "a@6 b@7");
}

#[test]
fn a_cluster_restored_from_a_backup_is_believed() {
    let (mut index, log) = synced_on(&[object("a", 1, 80), object("b", 2, 90)], 100);
    list(&mut index, &[object("a", 1, 10)], 20);
    index.changed(&object("a", 1, 21));
    assert_eq!(log.take(), "a@10 -b a@21");
}

#[test]
fn so_is_one_that_has_since_counted_past_our_position() {
    let (mut index, log) = synced_on(&[object("a", 1, 80), object("b", 2, 90)], 100);
    list(&mut index, &[object("a", 1, 10)], 1_000_000);
    assert_eq!(log.take(), "a@10 -b");
}

#[test]
fn a_subscriber_that_panics_harms_no_other() {
    struct Panics;
    impl Subscriber for Panics {
        fn apply(&self, _: &Raw) {
            panic!("as this test intends");
        }
        fn delete(&self, _: &ObjectKey) {}
    }
    let mut index = Index::default();
    index.join(Arc::new(Panics), Arc::default());
    let log = Log::joining(&mut index);
    list(&mut index, &[object("a", 1, 1), object("b", 2, 2)], 2);
    assert_eq!(log.take(), "a@1 b@2");
}

/// A server's history, and the three roads by which it reaches an index, each with its own lag.
#[derive(Default)]
struct World {
    index: Index,
    objects: BTreeMap<String, Raw>,
    /// The event with version `n` is at `n - 1`, with whether it is a deletion.
    events: Vec<(Raw, bool)>,
    streamed: usize,
    /// The objects of a list in progress that are yet to be delivered, and its version.
    listing: Option<(Vec<Raw>, usize)>,
    answers: Vec<Raw>,
}

impl World {
    fn write(&mut self, name: &str, delete: bool) {
        let version = self.events.len() + 1;
        let old = self.objects.remove(name);
        let delete = delete && old.is_some();
        let new = object(name, old.map_or(version.to_string(), |old| old.uid().to_owned()), version);
        if !delete {
            self.objects.insert(name.to_owned(), new.clone());
            self.answers.push(new.clone());
        }
        self.events.push((new, delete));
    }

    fn relist(&mut self) {
        self.index.begin_list();
        self.listing = Some((self.objects.values().cloned().collect(), self.events.len()));
    }

    /// Delivers the next page or event, and says whether there was one.
    fn deliver(&mut self) -> bool {
        if let Some((objects, version)) = &mut self.listing {
            self.index.listed(objects.pop().as_slice(), *version as u64);
            if objects.is_empty() {
                self.index.end_list(*version as u64);
                self.index.announce_synced();
                (self.streamed, self.listing) = (*version, None);
            }
            return true;
        }
        match self.events.get(self.streamed) {
            Some((object, true)) => self.index.deleted(object),
            Some((object, false)) => self.index.changed(object),
            None => return false,
        }
        self.streamed += 1;
        true
    }
}

#[test]
fn however_the_roads_race_subscribers_see_history_in_order_and_end_up_right() {
    for seed in 0..400 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::default());
        let mut logs = vec![Log::joining(&mut world.index)];
        world.relist();
        for _ in 0..120 {
            match random.u8(..40) {
                0 => world.relist(),
                1 => {
                    logs.push(Log::joining(&mut world.index));
                    world.relist();
                }
                2..14 => world.write(["a", "b", "c"][random.usize(..3)], random.u8(..3) == 0),
                14..24 if !world.answers.is_empty() => {
                    world.index.assume(&world.answers.swap_remove(random.usize(..world.answers.len())));
                }
                _ => drop(world.deliver()),
            }
        }
        while world.deliver() {}
        world.answers.iter().for_each(|late| world.index.assume(late));

        for (place, log) in logs.iter().enumerate() {
            let (mut seen, mut versions, mut deleted) = (BTreeMap::<_, Raw>::new(), BTreeMap::new(), BTreeSet::new());
            for (name, object) in log.0.lock().iter().cloned() {
                let Some(object) = object else {
                    deleted.extend(seen.remove(&name).map(|gone| gone.uid().to_owned()));
                    continue;
                };
                let version = ordinal(object.resource_version());
                let before = versions.insert(name.clone(), version).unwrap_or(0);
                // Only a newcomer's replay may repeat a version.
                assert!(version > before || (version == before && logs.len() > 1), "seed {seed}: {object:?} is old");
                assert!(!deleted.contains(object.uid()), "seed {seed}: {object:?} came back to life");
                let replaced = seen.insert(name, object.clone());
                assert!(replaced.is_none_or(|old| old.uid() == object.uid()), "seed {seed}: a deletion was skipped");
            }
            assert_eq!(format!("{seen:?}"), format!("{:?}", world.objects), "seed {seed}, subscriber {place}");
        }
    }
}
