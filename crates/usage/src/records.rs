//! The stored records as of one moment, and the writes that lead on from them. Pure.
//!
//! A row is in exactly one place for a reader, whichever write was the last:
//!
//! 1. It is added to an open day of the journal, in the write that moves the watermarks.
//! 2. Such a write also closes the days that are over, and chooses the names of their records.
//! 3. A closed day's record is created. From then on the journal's copy is ignored, and the next write drops it.
//! 4. A year later a record of the whole month is created. From then on its days are ignored, and are deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::usage::{FORMAT, JOURNAL, Journal, Totals, UsageRecord, Watermark};
use roadstead_runtime::Store;

use crate::days::{DAY, Period, day_of, end_of};
use crate::meter::{Count, Meter};
use crate::tally::Sheet;

/// Use is stored only once it is this many seconds old, by when kubelets and watches have told of it.
pub(crate) const SETTLING: i64 = 15;
/// Rows in one day's record, and about as many in the journal. An object may have 1.5 MiB, and a row has 100 bytes.
const MOST_ROWS: usize = 2000;
/// A month with more rows than this keeps its days.
const MOST_ROWS_OF_A_MONTH: usize = 6000;
/// How long after a month's end its days are kept.
const DAYS_KEPT: i64 = 400 * DAY;
/// Nothing older is counted, so nothing is ever added to a month that is folded.
const OLDEST: i64 = 90 * DAY;

#[derive(Clone, Debug, Default)]
pub(crate) struct Records {
    /// By name, the journal included.
    readable: BTreeMap<String, Arc<UsageRecord>>,
    /// The causes, by name.
    pub(crate) unreadable: BTreeMap<String, String>,
}

/// How far each cluster is counted.
pub(crate) struct Marks {
    clusters: BTreeMap<String, Watermark>,
    /// For a cluster that has no watermark.
    usual: i64,
    oldest: i64,
}

impl Marks {
    pub(crate) fn through(&self, cluster: &str) -> i64 {
        self.clusters.get(cluster).map_or(self.usual, |mark| mark.through).max(self.oldest)
    }

    /// The watermarks that still say anything.
    pub(crate) fn stored(&self) -> BTreeMap<String, Watermark> {
        self.clusters.clone().into_iter().filter(|(_, mark)| mark.through > self.oldest).collect()
    }
}

/// The journal's next version.
pub(crate) struct Entry {
    pub(crate) record: UsageRecord,
    /// Whether putting it off would risk losing some use.
    pub(crate) is_urgent: bool,
}

/// A month that is old enough to lose its days.
pub(crate) struct Fold {
    /// Its record, unless that exists.
    pub(crate) month: Option<UsageRecord>,
    /// To be deleted once it does.
    pub(crate) days: Vec<Arc<UsageRecord>>,
}

impl Records {
    pub(crate) fn of(store: &Store<UsageRecord>) -> Self {
        let mut records = Self::default();
        store.objects().into_iter().for_each(|(_, record)| records.put(record));
        records.unreadable.extend(store.unreadable().into_iter().map(|(key, error)| (key.name, error.to_string())));
        records
    }

    pub(crate) fn put(&mut self, record: Arc<UsageRecord>) {
        let name = record.metadata.name.clone().unwrap_or_default();
        if record.format == FORMAT {
            self.readable.insert(name, record);
        } else {
            self.unreadable.insert(name, format!("it has format {}, and this version reads {FORMAT}", record.format));
        }
    }

    fn has(&self, name: &str) -> bool {
        self.readable.contains_key(name) || self.unreadable.contains_key(name)
    }

    fn journal(&self) -> Option<&Journal> {
        self.readable.get(JOURNAL)?.journal.as_ref()
    }

    /// The error is why the journal cannot be read.
    pub(crate) fn marks(&self, now: i64) -> Result<Marks, String> {
        if let Some(cause) = self.unreadable.get(JOURNAL) {
            return Err(cause.clone());
        }
        let clusters = self.journal().map(|journal| journal.clusters.clone()).unwrap_or_default();
        // Somebody may have deleted the journal. No other record holds use from after its own creation.
        let created = self.readable.values().filter_map(|record| record.metadata.creation_timestamp.as_ref());
        let afresh = || created.map(|time| time.0.as_second()).fold(now - DAY, i64::max);
        // A cluster may be a former one under a new name, so it is not counted further back than any other is.
        let usual = clusters.values().map(|mark| mark.through).max().unwrap_or_else(afresh);
        Ok(Marks { clusters, usual, oldest: now - OLDEST })
    }

    /// Every total that counts, with the name of the record that holds it.
    pub(crate) fn totals(&self) -> impl Iterator<Item = (&str, &Totals)> {
        let sealed = self.readable.iter().filter_map(|(name, record)| Some((name.as_str(), record.totals.as_ref()?)));
        sealed.filter(|(_, totals)| !self.is_folded(totals)).chain(self.in_journal().map(|totals| (JOURNAL, totals)))
    }

    fn in_journal(&self) -> impl Iterator<Item = &Totals> {
        let open = self.journal().into_iter().flat_map(|journal| &journal.open);
        open.chain(self.unsealed().map(|(_, totals)| totals))
    }

    /// The closed days that no record holds yet. An old one's own record may be folded before the journal drops it.
    fn unsealed(&self) -> impl Iterator<Item = (&String, &Totals)> {
        let closed = self.journal().into_iter().flat_map(|journal| &journal.closed);
        closed.filter(|(name, totals)| !self.has(name) && !self.is_folded(totals))
    }

    fn is_folded(&self, totals: &Totals) -> bool {
        matches!(totals.period.parse(), Ok(day @ Period::Day(_)) if self.has(&day.month().to_string()))
    }

    /// The records to create for the closed days.
    pub(crate) fn to_seal(&self) -> Vec<UsageRecord> {
        self.unsealed().map(|(name, totals)| sealed(name, totals.clone())).collect()
    }

    /// The journal with the use that `meter` has beyond it, unless that would change nothing that matters.
    pub(crate) fn next_entry(&self, meter: &Meter, now: i64) -> Result<Option<Entry>, String> {
        let marks = self.marks(now)?;
        let mut count = meter.count_settled(&marks, SETTLING, i64::MAX);
        // After a long pause there may be more than one object holds.
        if let Some(day) = count.tally.full_on(MOST_ROWS) {
            count = Count { is_volatile: true, ..meter.count_settled(&marks, SETTLING, end_of(day)) };
        }
        let old = self.journal().cloned().unwrap_or_default();
        let mut closed: BTreeMap<_, _> = self.unsealed().map(|(name, totals)| (name.clone(), totals.clone())).collect();
        // Nothing is added while closed days wait, so that a journal whose records cannot be created does not grow.
        if !closed.is_empty() || (count.tally.is_empty() && old.closed.is_empty()) {
            return Ok(None);
        }

        let mut days = count.tally.0;
        for totals in &old.open {
            days.entry(totals.period.parse::<Period>()?.first()).or_default().read(&totals.rows, None)?;
        }
        let is_full = days.values().map(|sheet| sheet.0.len()).sum::<usize>() > MOST_ROWS;
        let open = days.split_off(&if is_full { Date::MAX } else { day_of(now - 4 * SETTLING) });
        for (day, sheet) in days {
            let Totals { period, rows } = sheet.write(Period::Day(day));
            let names = (1_u32..).map(|part| if part == 1 { period.clone() } else { format!("{period}.{part}") });
            let parts = rows.chunks(MOST_ROWS).map(|rows| Totals { period: period.clone(), rows: rows.to_vec() });
            closed.extend(names.filter(|name| !self.has(name)).zip(parts));
        }

        let open = open.iter().map(|(day, sheet)| sheet.write(Period::Day(*day))).collect();
        let metadata = self.readable.get(JOURNAL).map_or_else(|| named(JOURNAL), |journal| journal.metadata.clone());
        let record = UsageRecord {
            metadata: ObjectMeta { managed_fields: None, ..metadata },
            format: FORMAT,
            journal: Some(Journal { clusters: count.marks, open, closed }),
            ..UsageRecord::default()
        };
        Ok(Some(Entry { record, is_urgent: count.is_volatile }))
    }

    /// The months to fold. One with a day that cannot be read, or is still in the journal, is left as it is.
    pub(crate) fn to_fold(&self, now: i64) -> Vec<Fold> {
        let mut months = BTreeMap::<_, Vec<_>>::new();
        for record in self.readable.values() {
            if let Some(Ok(day @ Period::Day(_))) = record.totals.as_ref().map(|totals| totals.period.parse())
                && end_of(day.month().last()) + DAYS_KEPT <= now
            {
                months.entry(day.month().first()).or_default().push(record.clone());
            }
        }
        let fold = |(first, days): (Date, Vec<Arc<UsageRecord>>)| {
            let name = Period::Month(first).to_string();
            let in_journal = self.in_journal().map(|totals| &totals.period);
            if self.unreadable.keys().chain(in_journal).any(|day| day.starts_with(&name)) {
                return None;
            }
            if self.has(&name) {
                return Some(Fold { month: None, days });
            }
            let mut sheet = Sheet::default();
            days.iter().flat_map(|day| &day.totals).try_for_each(|totals| sheet.read(&totals.rows, None)).ok()?;
            let month = sealed(&name, sheet.write(Period::Month(first)));
            (sheet.0.len() <= MOST_ROWS_OF_A_MONTH).then_some(Fold { month: Some(month), days })
        };
        months.into_iter().filter_map(fold).collect()
    }

    #[cfg(test)]
    pub(crate) fn all(&mut self) -> &mut BTreeMap<String, Arc<UsageRecord>> {
        &mut self.readable
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

pub(crate) fn sealed(name: &str, totals: Totals) -> UsageRecord {
    UsageRecord { metadata: named(name), format: FORMAT, totals: Some(totals), ..UsageRecord::default() }
}
