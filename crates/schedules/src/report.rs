//! The writes that no slot waits for: a schedule's status, the pruning of its history, and the booking of its room.

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_api::schedule::READY_CONDITION;

use crate::Scheduler;
use crate::booking::Bookings;
use crate::registry::View;
use crate::store::Handle;
use crate::summary::{Facts, surplus};

pub(crate) async fn write(scheduler: &Scheduler, handle: &Handle, view: View) -> Result<()> {
    let View { definition, tally: Some(tally), fault, runs } = view else { return Ok(()) };
    // The schedule was edited, and the turn that follows will ask for another report.
    let calendar = definition.in_force().map(|rules| &rules.calendar_text);
    if fault.is_none() && tally.cursor.as_ref().map(|cursor| &cursor.calendar) != calendar {
        return Ok(());
    }
    let hub = scheduler.context.hub.background();
    let bookings = Bookings::of(scheduler, handle, &tally, &runs);
    let booked = bookings.realize(&hub).await;

    let reserved = bookings.verdict(booked.as_ref().err());
    let facts = Facts { definition: &definition, tally: &tally, runs: &runs, fault: fault.as_ref(), reserved };
    let status = facts.status(Timestamp::now());
    if status != definition.status {
        match handle.publish(&hub, &status).await {
            Err(error) if error.is_not_found() => return Ok(()),
            written => written.context("cannot write the status")?,
        }
        let (old, new) = (definition.status.condition(READY_CONDITION), status.condition(READY_CONDITION));
        if let Some(ready) = new.filter(|new| old != Some(new) && !new.message.is_empty() && new.reason != "Suspended")
        {
            let reason = if ready.status == "True" { "NoRetention" } else { &ready.reason };
            tracing::warn!(schedule = %handle.key, reason, "{}", ready.message);
            scheduler.context.events.warning(&handle.reference(), reason, &ready.message);
        }
    }

    if let (Ok(rules), None) = (&definition.rules, &fault) {
        for run in surplus(&runs, &rules.policy) {
            handle.prune(&hub, run).await.with_context(|| format!("cannot delete run `{}`", run.name))?;
        }
    }
    booked.context("cannot book the next slot")
}
