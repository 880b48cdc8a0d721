//! The time to come. Everyone sees how full each cluster is; a window has a name only for those who may list it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use roadstead_access::{Action, Identity};
use roadstead_api::live::{self, CalendarList, CalendarOptions, CalendarUsage};
use roadstead_api::reservation::{HORIZON, Reservation};
use roadstead_api::{List, names};
use roadstead_planner::{CalendarWindow, ClusterCalendar, Resources, Time, Window};
use roadstead_runtime::Resource;

use super::loans::{self, Loans};
use super::{Failure, amounts, instant, may, named};
use crate::Queue;

const WEEK: Duration = Duration::from_hours(7 * 24);

pub(super) async fn list_all(
    state: State<Arc<Queue>>,
    options: Query<CalendarOptions>,
    user: Identity,
) -> Result<Json<CalendarList>, Failure> {
    list(state, Path(String::new()), options, user).await
}

pub(super) async fn list(
    State(queue): State<Arc<Queue>>,
    Path(namespace): Path<String>,
    Query(options): Query<CalendarOptions>,
    user: Identity,
) -> Result<Json<CalendarList>, Failure> {
    let listing = Action::new("list", &Resource::of::<Reservation>()).in_namespace(&namespace);
    let may_list = may(&queue, &user, listing).await?;
    let now = roadstead_ledger::now();
    let until = options.until.map_or(now + WEEK, |until| Time(until.0.as_millisecond()));
    let span = Window { start: now, end: until.clamp(now + Duration::from_secs(1), now + HORIZON.unsigned_abs()) };
    let calendars: Vec<_> = queue.ledger.read(|planner| {
        let used = |calendar: &ClusterCalendar| planner.cluster_usage(&calendar.cluster).unwrap_or_default().used;
        planner.calendar(span).into_iter().map(|calendar| (used(&calendar), calendar)).collect()
    });

    let (loans, reservations) = (loans::current(&queue), queue.ledger.reservations());
    let in_scope: HashMap<_, _> = (reservations.iter())
        .filter_map(|it| Some(((it.metadata.namespace.as_deref()?, it.metadata.name.as_deref()?), &**it)))
        .filter(|((own, _), _)| namespace.is_empty() || *own == namespace)
        .collect();
    let describe = |window: &CalendarWindow| describe(window, in_scope.get(&(&window.namespace, &window.name))?);
    let items = calendars.iter().map(|(used, calendar)| live::Calendar {
        types: Default::default(),
        metadata: named(calendar.cluster.to_string()),
        capacity: amounts(&calendar.capacity),
        usage: usage(calendar, used, &loans, span),
        windows: may_list.then(|| calendar.reservations.iter().filter_map(describe).collect()),
    });
    Ok(Json(List { items: items.collect() }))
}

fn describe(window: &CalendarWindow, reservation: &Reservation) -> Option<live::CalendarWindow> {
    let (spec, placement) = reservation.booking()?;
    let slotted: BTreeSet<_> = placement.pod_sets.iter().flat_map(|set| set.nodes.keys()).collect();
    let risk = reservation.status.as_ref()?.condition(names::AT_RISK_CONDITION).filter(|risk| risk.status == "True");
    Some(live::CalendarWindow {
        namespace: window.namespace.clone(),
        name: window.name.clone(),
        uid: reservation.metadata.uid.clone()?,
        start: instant(window.window.start)?,
        end: instant(window.window.end)?,
        pods: spec.pod_sets.iter().map(|set| set.count).reduce(u32::saturating_add),
        nodes: spec.maintenance.as_ref().map_or(slotted.len(), |maintenance| maintenance.nodes.len()),
        requests: amounts(&window.requests),
        risk: risk.map(|risk| risk.message.clone()),
    })
}

/// What changes at one instant.
#[derive(Default)]
struct Change {
    ended: Resources,
    opened: Resources,
    closed: Resources,
}

/// The use of a cluster over `span`, given what is `used` of it at the start.
fn usage(calendar: &ClusterCalendar, used: &Resources, loans: &Loans, span: Window) -> Vec<CalendarUsage> {
    let mut changes = BTreeMap::from([(span.start, Change::default())]);
    for job in &calendar.jobs {
        let gone = loans.get(&job.job).map(|loan| loan.until).into_iter().chain(job.end).min();
        // Work that has joined a reservation is counted in that.
        if let Some(gone) = job.reservation.as_ref().map(|_| span.start).or(gone) {
            changes.entry(gone.max(span.start)).or_default().ended.add(&job.requests);
        }
    }
    for CalendarWindow { window, requests, .. } in &calendar.reservations {
        changes.entry(window.start.max(span.start)).or_default().opened.add(requests);
        changes.entry(window.end).or_default().closed.add(requests);
    }

    let (mut running, mut reserved) = (used.clone(), Resources::default());
    let step = |(time, change): (&Time, &Change)| {
        running.subtract(&change.ended);
        reserved.add(&change.opened);
        reserved.subtract(&change.closed);
        Some(CalendarUsage { from: instant(*time)?, running: amounts(&running), reserved: amounts(&reserved) })
    };
    changes.range(..span.end).map_while(step).collect()
}
