//! What a process takes of the machine, as the kernel tells it.

use std::{fs, time::Duration};

use anyhow::{Context as _, Result};

/// A process's memory in MiB, and its time on a CPU so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// All that is resident: `VmRSS`.
    pub resident: f64,
    /// The part of that which is heap and stacks: `RssAnon`.
    pub anonymous: f64,
    /// The part which is mapped from files, and so is mostly code: `RssFile`.
    pub from_files: f64,
    /// User and system time.
    pub cpu: Duration,
}

impl Footprint {
    /// That of the process with this id, now.
    pub fn of(id: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{id}/status"))?;
        let mebibytes = |field: &str| -> Result<f64> {
            let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
            Ok(value.with_context(|| format!("the kernel gives no {field}"))?.parse::<f64>()? / 1024.0)
        };
        let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
        let (_, fields) = stat.rsplit_once(") ").context("the process has no name")?;
        // `utime` and `stime`, which Linux reports in hundredths of a second.
        let ticks: u64 = fields.split(' ').skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        Ok(Self {
            resident: mebibytes("VmRSS")?,
            anonymous: mebibytes("RssAnon")?,
            from_files: mebibytes("RssFile")?,
            cpu: Duration::from_millis(10 * ticks),
        })
    }
}
