//! Whether the controllers grow while the load stays the same.
//!
//! Anonymous memory is what is judged. The rest of a process's resident memory is its code, which is read in as new
//! paths are taken and dropped as the machine sees fit.

use std::{fmt, time::Duration};

use anyhow::{Result, ensure};
use roadstead_e2e::Footprint;
use tokio::time::{Instant, sleep};

use super::replicas::Replicas;

/// How much a controller may grow, as a share of its size. The allocator alone moves it by a few hundredths.
const TOLERANCE: f64 = 0.1;
/// With fewer, a process has hardly warmed up.
const FEWEST_SAMPLES: usize = 60;

/// A sample a second of each controller, from a stretch in which neither was replaced.
#[derive(Default)]
pub struct Memory {
    leader: Vec<Footprint>,
    standby: Vec<Footprint>,
}

/// Samples until `end`, and returns the longest such stretch. A busy machine can cost a leader its Lease at any time.
pub async fn record(replicas: &Replicas, end: Instant) -> Result<Memory> {
    let mut longest = Memory::default();
    while Instant::now() < end {
        let (leader, ids, mut stretch) = (replicas.until_settled().await?, replicas.ids(), Memory::default());
        while Instant::now() < end && replicas.ids() == ids {
            for &id in &ids {
                let samples = if id == leader { &mut stretch.leader } else { &mut stretch.standby };
                samples.extend(Footprint::of(id).ok());
            }
            sleep(Duration::from_secs(1)).await;
        }
        if stretch.leader.len() > longest.leader.len() {
            longest = stretch;
        }
    }
    Ok(longest)
}

/// What each controller has at this moment.
pub fn now(replicas: &Replicas) -> String {
    let describe = |id: u32| {
        let role = if replicas.leaders().contains(&id) { "leader" } else { "standby" };
        let Footprint { resident, anonymous, .. } = Footprint::of(id).ok()?;
        Some(format!("{role} {resident:.1} MiB ({anonymous:.1} anonymous)"))
    };
    replicas.ids().into_iter().filter_map(describe).collect::<Vec<_>>().join(", ")
}

impl Memory {
    /// The first quarter is for warming up. The second is compared with the last.
    pub fn check(&self) -> Result<()> {
        for (role, samples) in self.roles() {
            ensure!(samples.len() >= FEWEST_SAMPLES, "no {role} lived long enough for its memory to be judged");
            let [_, early, _, late] = quarters(samples, |it| it.anonymous);
            ensure!(late <= early * (1.0 + TOLERANCE), "the {role} grew from {early:.1} MiB to {late:.1} MiB");
        }
        Ok(())
    }

    fn roles(&self) -> [(&str, &[Footprint]); 2] {
        [("leader", &self.leader), ("standby", &self.standby)]
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "memory in MiB, as the median of each quarter of {} s with no restart:", self.leader.len())?;
        for (role, samples) in self.roles() {
            let (anonymous, resident) = (quarters(samples, |it| it.anonymous), quarters(samples, |it| it.resident));
            write!(f, "\n  {role}: anonymous {anonymous:.1?}, resident {resident:.1?}")?;
        }
        Ok(())
    }
}

/// The median of each quarter.
fn quarters(samples: &[Footprint], figure: fn(&Footprint) -> f64) -> [f64; 4] {
    [0, 1, 2, 3].map(|quarter| {
        let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
        let mut figures: Vec<_> = part.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures.get(figures.len() / 2).copied().unwrap_or_default()
    })
}

#[test]
fn a_leak_is_caught_but_neither_warming_up_nor_a_burst() {
    let samples = |count: u32, size: fn(f64) -> f64| {
        (0..count).map(|second| Footprint { anonymous: size(second.into()), ..Footprint::default() }).collect()
    };
    let check = |count, size| Memory { leader: samples(count, |_| 10.0), standby: samples(count, size) }.check();
    check(600, |second| second.min(100.0) / 10.0).unwrap();
    check(600, |second| if second > 580.0 { 20.0 } else { 10.0 }).unwrap();
    assert!(check(600, |second| 10.0 + second / 200.0).unwrap_err().to_string().contains("the standby grew"));
    assert!(check(30, |_| 10.0).unwrap_err().to_string().contains("long enough"));
}
