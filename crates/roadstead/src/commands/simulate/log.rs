//! A workload log on disk, and the dates that it covers.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, bail};
use flate2::read::MultiGzDecoder;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use roadstead_api::reservation::{self, ScheduleError, Window};
use roadstead_planner::Time;
use roadstead_simulator::Trace;

use crate::error::UserError;
use crate::manifest::decode;

/// About three million jobs.
const LARGEST_MIB: u64 = 256;

/// A log that has at least one job to replay.
pub struct Log {
    /// What to call it in messages.
    pub name: String,
    pub trace: Trace,
}

impl Log {
    /// Reads a file, or standard input if `path` is `-`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { format!("`{}`", path.display()) };
        let failure = || UserError::new(format!("cannot read {name}"));
        let bytes = if is_stdin { unpack(io::stdin()) } else { File::open(path).and_then(unpack) };
        let bytes = bytes.with_context(failure)?;
        // Old logs have names in Latin-1 in their headers. Such a byte among the numbers is still reported.
        let text = decode::text(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
        if text.contains('\0') {
            bail!(
                UserError::new(format!("{name} is not text")).with_hint("unpack it first; only gzip is read as it is")
            );
        }
        let trace = Trace::parse(&text).with_context(failure)?;
        match trace.dropped {
            _ if !trace.jobs.is_empty() => Ok(Self { name, trace }),
            dropped if dropped.total() == 0 => bail!(UserError::new(format!("{name} holds no jobs"))),
            dropped => bail!(UserError::new(format!("{name} holds no job that can be replayed: it has {dropped}"))),
        }
    }

    /// The instant from which it counts. A log with no date starts in 1970.
    pub fn start(&self) -> Time {
        Time(self.trace.start.unwrap_or(0).saturating_mul(1000))
    }

    /// From its first submission until every job could have ended, had none waited.
    pub fn span(&self) -> anyhow::Result<Window> {
        let jobs = &self.trace.jobs;
        let first = jobs.iter().map(|job| job.submitted).min().unwrap_or_default();
        let last =
            jobs.iter().map(|job| job.submitted + job.time_limit.unwrap_or(job.run_time)).max().unwrap_or_default();
        let [start, end] = [first, last].map(|offset| Timestamp::from_millisecond((self.start() + offset).0));
        Ok(Window { start: start?, end: end? })
    }

    /// The zone that its header names, if it names one.
    pub fn time_zone(&self) -> Option<Result<TimeZone, ScheduleError>> {
        let by_offset = || Some(Ok(Offset::from_seconds(self.trace.utc_offset?).ok()?.to_time_zone()));
        self.trace.time_zone.as_deref().map(reservation::time_zone).or_else(by_offset)
    }
}

fn unpack(source: impl Read) -> io::Result<Vec<u8>> {
    let bytes = read_limited(source)?;
    if bytes.starts_with(&[0x1f, 0x8b]) { read_limited(MultiGzDecoder::new(bytes.as_slice())) } else { Ok(bytes) }
}

fn read_limited(source: impl Read) -> io::Result<Vec<u8>> {
    let limit = LARGEST_MIB << 20;
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it holds more than {LARGEST_MIB} MiB; replay a part of it")));
    }
    Ok(bytes)
}
