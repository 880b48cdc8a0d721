//! Reserved room, and how much of it the work that joined it left idle.

use std::collections::BTreeMap;
use std::ops::Range;

use roadstead_api::names::CONFIRMED_CONDITION;
use roadstead_api::reservation::{Placement, Reservation, ReservationSpec};
use roadstead_planner::{PODS, Resources};

use super::span::Span;
use super::{Kind, class};
use crate::days::{by_day, length, overlap, timestamp};
use crate::tally::{Account, Seconds, Tally};

/// One version of a Reservation's booking.
#[derive(Clone, Debug)]
pub(crate) struct Room {
    spec: ReservationSpec,
    placement: Placement,
    account: Account,
    pub(super) name: String,
    /// While this version was in force.
    pub(super) term: Range<i64>,
}

impl Room {
    /// It is `None` if nothing is booked. Maintenance is no group's use.
    pub(crate) fn read(reservation: &Reservation) -> Option<Self> {
        let (spec, placement) = reservation.booking().filter(|(spec, _)| spec.maintenance.is_none())?;
        let metadata = &reservation.metadata;
        let confirmed = reservation.status.as_ref()?.condition(CONFIRMED_CONDITION).filter(|it| it.status == "True");
        let since = confirmed.map(|it| &it.last_transition_time).or(metadata.creation_timestamp.as_ref())?;
        Some(Self {
            spec: spec.clone(),
            placement: placement.clone(),
            account: Account {
                group: metadata.namespace.clone()?,
                kind: Kind::Idle.as_str().to_owned(),
                user: metadata.labels.as_ref().map(class).unwrap_or_default(),
                cluster: placement.cluster.clone(),
                flavor: String::new(),
            },
            name: metadata.name.clone()?,
            term: since.0.as_second()..i64::MAX,
        })
    }

    pub(super) fn books_the_same_as(&self, other: &Self) -> bool {
        (&self.spec, &self.placement, &self.account) == (&other.spec, &other.placement, &other.account)
    }

    pub(super) fn namespace(&self) -> &str {
        &self.account.group
    }

    pub(super) fn cluster(&self) -> &str {
        &self.placement.cluster
    }

    /// The flavors that a plain pod is charged in when it joins. The first pod set that has a resource decides.
    pub(super) fn flavors(&self) -> BTreeMap<String, String> {
        self.placement.pod_sets.iter().rev().flat_map(|set| set.flavors.clone()).collect()
    }

    /// Whether any window of this version is open after `time`.
    pub(super) fn is_held_after(&self, time: i64) -> bool {
        let (from, schedule) = (time.max(self.term.start), self.spec.schedule().ok());
        let next = schedule.and_then(|schedule| schedule.next(timestamp(from)));
        next.is_some_and(|window| window.start.as_second().max(from) < self.term.end)
    }

    /// Charges what was held within `stretch`, less what the `joined` pods requested meanwhile.
    pub(super) fn charge_idle(&self, tally: &mut Tally, stretch: &Range<i64>, joined: &[&Span]) {
        for (held, is_released) in self.held(&overlap(stretch, &self.term)) {
            for (day, piece) in by_day(held) {
                let mut used = Seconds::default();
                for span in joined {
                    let seconds = length(&overlap(&span.life(), &piece));
                    span.requests
                        .iter()
                        .for_each(|(resource, amount)| used.add(resource, u128::from(amount) * seconds));
                }
                for (set, placed) in self.spec.pod_sets.iter().zip(&self.placement.pod_sets) {
                    let count = if is_released {
                        placed.kept.values().map(|&it| u128::from(it)).sum()
                    } else {
                        u128::from(set.count)
                    };
                    let requests = set.requests.iter().map(|(resource, amount)| (resource.as_str(), amount.as_str()));
                    let mut requests = Resources::parse(requests).unwrap_or_default();
                    requests.set(PODS, 1);
                    let idle = requests.iter().map(|(resource, amount)| {
                        (resource, used.cover(resource, u128::from(amount).saturating_mul(count * length(&piece))))
                    });
                    tally.charge(day, &self.account, &placed.flavors, idle);
                }
            }
        }
    }

    /// The parts of `stretch` in which a window is open, and whether its unused room had been given up by then.
    fn held(&self, stretch: &Range<i64>) -> Vec<(Range<i64>, bool)> {
        let Some(schedule) = self.spec.schedule().ok().filter(|_| !stretch.is_empty()) else { return Vec::new() };
        let after = self.spec.release_unused_after.as_deref().and_then(|it| roadstead_api::duration::parse(it).ok());
        let mut parts = Vec::new();
        for window in schedule.between(timestamp(stretch.start), timestamp(stretch.end)) {
            let (start, end) = (window.start.as_second(), window.end.as_second());
            let was_released = self.placement.released_window.as_ref().is_some_and(|it| it.0 == window.start);
            let release = after.filter(|_| was_released).map(|after| start.saturating_add_unsigned(after.as_secs()));
            let release = release.unwrap_or(end).min(end);
            parts.extend([(overlap(&(start..release), stretch), false), (overlap(&(release..end), stretch), true)]);
        }
        parts
    }
}
