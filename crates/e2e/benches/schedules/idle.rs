//! Many schedules that are not due, and a few that are, one at a time.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_e2e::{Cluster, Controller, Object};
use roadstead_runtime::{Raw, Scope};
use serde_json::json;

use crate::{API, Arrivals, Delays, create_all, schedule};

const NAMESPACES: u32 = 20;
const ZONES: [&str; 4] = ["UTC", "Europe/Stockholm", "America/New_York", "Asia/Tokyo"];
const IDLE_SPELL: Duration = Duration::from_secs(10);
const LONE_SLOTS: u32 = 10;

pub async fn measure(hub: &Cluster, controller: &Controller, count: u32) -> Result<()> {
    let id = controller.id().context("the controller has ended")?;
    let namespace = |number: u32| format!("team-{}", number % NAMESPACES);
    let names = Vec::from_iter((0..NAMESPACES).map(namespace));
    futures::future::try_join_all(names.iter().map(|name| hub.create_namespace(name))).await?;
    let has_status = |object: &Raw| object.parse::<Object>().is_ok_and(|schedule| schedule.is("Ready"));
    let (ready, watch) = Arrivals::watch(hub, Scope::all(hub.resource(API, "Schedule").await?), has_status).await;

    // Half a year from now, so that none comes due.
    let month = (Timestamp::now() + Duration::from_hours(24 * 182)).strftime("%-m");
    let numbered = |number: u32| {
        let expression = format!("{} {} {} {month} *", number % 60, number % 24, number % 28 + 1);
        let zone = json!({"timeZone": ZONES[number as usize % ZONES.len()]});
        schedule(&format!("nightly-{number}"), &expression).spec(zone).in_namespace(&namespace(number))
    };
    let began = Instant::now();
    create_all(hub, (0..count).map(numbered)).await?;
    ready.until(count).await?;
    drop(watch);
    println!("{count} schedules were created and had their statuses in {:.1} s", began.elapsed().as_secs_f64());

    let (cpu, began) = (cpu_time(id)?, Instant::now());
    tokio::time::sleep(IDLE_SPELL).await;
    let share = (cpu_time(id)? - cpu).as_secs_f64() / began.elapsed().as_secs_f64();
    println!("idle CPU: {:.2}% of a core, over {IDLE_SPELL:?}", share * 100.0);
    println!("resident memory: {:.1} MiB, at most {:.1} MiB", mebibytes(id, "VmRSS:")?, mebibytes(id, "VmHWM:")?);

    let (claims, _watch) = Arrivals::watch(hub, Scope::all(hub.resource(API, "ScheduleRun").await?), |_| true).await;
    let mut slots = Vec::new();
    for number in 0..LONE_SLOTS {
        // Each is first due a second after the last. Its Job never ends, so it gets no second run.
        let period = 3 + u64::from(number);
        let lone = hub.create(schedule(&format!("lone-{number}"), &format!("@every {period}s"))).await?;
        slots.push(lone.text("/metadata/creationTimestamp").parse::<Timestamp>()? + Duration::from_secs(period));
    }
    let delays = claims.until(LONE_SLOTS).await?.into_iter().zip(slots);
    let delays = Delays(delays.map(|(seen, slot)| seen.duration_since(slot).as_millis()).collect());
    println!("from a lone slot until a watch shows its run, {LONE_SLOTS} times: {delays}");
    Ok(())
}

/// User and system time.
fn cpu_time(id: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let (_, fields) = stat.rsplit_once(") ").context("the process has no name")?;
    // `utime` and `stime`, which Linux reports in hundredths of a second.
    Ok(Duration::from_millis(10 * fields.split(' ').skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?))
}

fn mebibytes(id: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.with_context(|| format!("the kernel gives no {field}"))?.parse::<f64>()? / 1024.0)
}
