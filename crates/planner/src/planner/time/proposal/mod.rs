//! Where a reservation fits, or why not and when it would.
//!
//! It fits if, at every instant of every window, its nodes have room and its queue has nominal quota beside the other
//! reservations, the pods that are not queued, and the jobs that will neither have ended nor give way.

mod mending;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::risk::clipped;
use crate::bookings::{Booking, Seating};
use crate::fit::{Gang, Nodes, View};
use crate::fleet::plots::Row;
use crate::fleet::{NamespaceUse, NodeId, SiteId, Stay, Tracked, label};
use crate::planner::Planner;
use crate::quota::{Charge, QueueId};
use crate::sums::clamp;
use crate::timetable::{BookingId, INSTANT, Step, overlapping, tidy};
use crate::waiting::find_cluster_queue;
use crate::{
    ClusterExplanation, ClusterFilter, ClusterName, ClusterVerdict, Demand, Estimate, LabelSelector, PodSet,
    PodSetAllocation, Refusal, RefusalCause, Reservation, ReservationPlacement, ReservedRoom, Shortfall, Time, Window,
};

/// How many windows of single nodes the search for the earliest start may look at, and the fewest and most starts.
const SEARCH_BUDGET: usize = 200_000;
const STARTS: (usize, usize) = (8, 1024);

struct Proposal<'a> {
    planner: &'a Planner,
    reservation: &'a Reservation,
    label: String,
    /// Its present booking, which is left out of every count.
    own: Option<(BookingId, &'a Booking)>,
    queue: Option<QueueId>,
    ways: Vec<Way>,
}

/// One choice of flavors.
struct Way {
    recorded: Vec<PodSetAllocation>,
    charge: Charge,
    kinds: Vec<Tracked>,
}

impl Planner {
    /// Finds room for a reservation. This changes nothing: [`book`](Self::book) the result before anything else happens.
    ///
    /// One that is booked already is not in its own way, and keeps the slots that are fine or in use. Some work can
    /// join only on the hub, so a reservation that selects no clusters goes there if it fits, and never leaves it.
    pub fn propose(&self, reservation: &Reservation, now: Time) -> Result<ReservationPlacement, Refusal> {
        let mut windows = tidy(&reservation.windows);
        windows.retain(|window| window.end > now);
        let proposal =
            Proposal::new(self, reservation, &windows, now).map_err(|cause| Refusal { cause, earliest_start: None })?;
        let placement = proposal.fit(&clipped(&windows, now));
        placement.map_err(|cause| Refusal { earliest_start: proposal.earliest_start(&cause, &windows, now), cause })
    }
}

impl<'a> Proposal<'a> {
    fn new(
        planner: &'a Planner,
        reservation: &'a Reservation,
        windows: &[Window],
        now: Time,
    ) -> Result<Self, RefusalCause> {
        if windows.is_empty() {
            return Err(RefusalCause::NoWindow);
        }
        let (quota, own) = (&planner.quota, planner.bookings.get(&reservation.key));
        let queue = match reservation.queue.as_ref().filter(|_| !reservation.is_maintenance()) {
            Some(name) => {
                let (queue, admission) = find_cluster_queue(&reservation.namespace, name, quota, &planner.fleet);
                admission.map(|()| queue).map_err(RefusalCause::Queue)?
            }
            None => None,
        };
        let demand = Demand { pod_sets: reservation.pod_sets().to_vec(), ..Demand::default() };
        let counts: Vec<u32> = demand.pod_sets.iter().map(|set| set.count).collect();
        let records = match queue {
            Some(queue) => {
                let choices = quota.choices(queue, &demand).map_err(RefusalCause::Queue)?;
                choices.iter().map(|choice| quota.record(queue, &demand, choice)).collect()
            }
            None => vec![vec![PodSetAllocation::default(); counts.len()]],
        };
        let ways = records.into_iter().map(|recorded| Way {
            charge: queue.map(|queue| quota.queue_charge(queue, &demand, &counts, &recorded)).unwrap_or_default(),
            kinds: demand
                .pod_sets
                .iter()
                .zip(&recorded)
                .map(|(set, it)| Tracked::loose(planner.reserved_kind(set, it)))
                .collect(),
            recorded,
        });
        let label = label(&reservation.namespace, &reservation.name);
        let proposal = Self { planner, reservation, label, own, queue, ways: ways.collect() };
        proposal.check_limits(windows, now).map(|()| proposal)
    }

    /// A limit that was lowered after a window was booked does not take the window away.
    fn check_limits(&self, windows: &[Window], now: Time) -> Result<(), RefusalCause> {
        let Some((id, spec)) = self.queue.and_then(|id| Some((id, self.planner.quota.spec(id)?))) else {
            return Ok(());
        };
        let queue = self.planner.quota.accounts[id].name.clone();
        let booked =
            self.own.filter(|(_, own)| own.queue == self.queue).map_or(&[][..], |(_, own)| &own.reservation.windows);
        let new = || windows.iter().filter(|window| booked.binary_search(window).is_err());
        if let Some(most) = spec.time.max_reservation_length.filter(|most| new().any(|it| it.length() > *most)) {
            return Err(RefusalCause::TooLong { queue, most });
        }
        match spec.time.max_reservation_lead.filter(|most| new().any(|it| it.start.since(now) > *most)) {
            Some(most) => Err(RefusalCause::TooFarAhead { queue, most }),
            None => Ok(()),
        }
    }

    fn fit(&self, windows: &[Window]) -> Result<ReservationPlacement, RefusalCause> {
        match &self.reservation.room {
            ReservedRoom::Maintenance { cluster, nodes } => self.fit_maintenance(cluster, nodes, windows),
            ReservedRoom::Pods { pod_sets, clusters } => self.fit_pods(pod_sets, clusters, windows),
        }
    }

    fn fit_maintenance(
        &self,
        cluster: &ClusterName,
        nodes: &[String],
        windows: &[Window],
    ) -> Result<ReservationPlacement, RefusalCause> {
        let (planner, fleet) = (self.planner, &self.planner.fleet);
        let site = fleet.find(cluster).filter(|id| fleet[*id].cluster.is_some());
        let site = site.ok_or_else(|| RefusalCause::UnknownCluster(cluster.clone()))?;
        for name in nodes {
            // A node that is taken down for the maintenance is no reason to refuse the rest of it.
            let is_booked = |id: &NodeId| self.own.is_some_and(|(_, own)| own.site == site && own.nodes.contains(id));
            let node = fleet[site].nodes.id(name).filter(|id| fleet[site].nodes.get(*id).is_some() || is_booked(id));
            let node =
                node.ok_or_else(|| RefusalCause::UnknownNode { cluster: cluster.clone(), node: name.clone() })?;
            let others =
                planner.reservations_on(site, node, windows).into_iter().filter(|id| Some(*id) != self.own_id());
            let mut holders = planner.immovable_on(site, node, start_of(windows));
            holders.extend(others.map(|id| planner.bookings.all[id].label.to_string()));
            if !holders.is_empty() {
                let holders = holders.into_iter().take(Estimate::NAMED).collect();
                return Err(RefusalCause::NodeTaken { node: name.clone(), holders });
            }
        }
        Ok(ReservationPlacement { cluster: cluster.clone(), cluster_queue: None, pod_sets: Vec::new(), released: None })
    }

    fn fit_pods(
        &self,
        sets: &[PodSet],
        filter: &ClusterFilter,
        windows: &[Window],
    ) -> Result<ReservationPlacement, RefusalCause> {
        if let Some(placement) = self.mend(sets, filter, windows) {
            return Ok(placement);
        }
        let checked: Vec<_> = self.ways.iter().map(|way| self.check_quota(way, windows).map(|()| way)).collect();
        let ways: Vec<&Way> = checked.iter().flatten().copied().collect();
        if let Some(Err(cause)) = checked.into_iter().next().filter(|_| ways.is_empty()) {
            return Err(cause);
        }

        let (fleet, demand) = (&self.planner.fleet, Demand { pod_sets: sets.to_vec(), ..Demand::default() });
        let is_for_hub = |site: &SiteId| {
            filter.selector == LabelSelector::default() && fleet[*site].cluster.as_ref().is_some_and(|it| it.is_hub)
        };
        // Work that has joined cannot follow its reservation to another cluster.
        let is_in_use = self.in_use().iter().any(|set| !set.is_empty());
        let tied_to = self.own.map(|(_, own)| own.site).filter(|site| is_in_use || is_for_hub(site));
        let sites = || fleet.order().iter().map(|stop| stop.site).filter(|site| tied_to.is_none_or(|it| it == *site));
        let objection = |site: SiteId| self.objection(site, sets, filter);

        let (hub, others): (Vec<_>, Vec<_>) = sites().filter(|site| objection(*site).is_none()).partition(is_for_hub);
        let mut views = BTreeMap::new();
        for sites in [hub, others] {
            // Room that no running job would have to leave comes first.
            for leaves in [(|stay: &Stay| stay.yields_by) as fn(&Stay) -> Time, Stay::cleared_by] {
                views.retain(|site, _| !sites.contains(site));
                for (way, &site) in ways.iter().flat_map(|way| sites.iter().map(move |site| (way, site))) {
                    let view = views.entry(site).or_insert_with(|| self.view(site, self.room(site, windows, leaves)));
                    if let Some(nodes) = view.seat(self.gang(way, &demand)) {
                        let placement = self.placement(site, way, self.named(site, nodes));
                        if self.keeps_what_is_in_use(&placement) {
                            return Ok(placement);
                        }
                    }
                }
            }
        }
        let verdicts = sites().map(|site| {
            let verdict = match objection(site) {
                Some(verdict) => verdict,
                None => {
                    let misfits = ways.iter().filter_map(|way| views.get(&site)?.misfit(self.gang(way, &demand)));
                    misfits
                        .min_by_key(|misfit| misfit.pods - misfit.fitting)
                        .map_or(ClusterVerdict::InUse, ClusterVerdict::NoFit)
                }
            };
            ClusterExplanation { cluster: fleet[site].name.clone(), verdict }
        });
        Err(RefusalCause::Nodes(verdicts.collect()))
    }

    /// Why a cluster is out of the question at any time. A namespace cannot reserve more than it could ever run there.
    fn objection(&self, site: SiteId, sets: &[PodSet], filter: &ClusterFilter) -> Option<ClusterVerdict> {
        let (site, namespace) = (&self.planner.fleet[site], &self.reservation.namespace);
        if let Some(exclusion) = site.exclusion(namespace, filter) {
            return Some(ClusterVerdict::Excluded(exclusion));
        }
        let mut wanted = NamespaceUse::default();
        sets.iter().for_each(|set| wanted.add(&set.requests, &set.limits, set.count.into()));
        site.resource_quotas.get(namespace)?.values().find_map(|quota| {
            let short = |(key, hard)| Shortfall::of(key, clamp(wanted.get(key)), hard);
            let shortfalls: Vec<_> = quota.hard.iter().filter_map(short).collect();
            (!shortfalls.is_empty()).then(|| ClusterVerdict::NamespaceQuota { name: quota.name.clone(), shortfalls })
        })
    }

    fn check_quota(&self, way: &Way, windows: &[Window]) -> Result<(), RefusalCause> {
        let (planner, quota) = (self.planner, &self.planner.quota);
        let Some(cohort) = self.queue.map(|queue| quota.root(queue)) else { return Ok(()) };
        let others = planner.bookings.quota.get(&cohort).map(|it| it.timetable.during(windows, self.own_id()));
        let running = quota.accounts[cohort].subtree.clone().flat_map(|queue| planner.running.in_queue(queue));
        let mut staying: Vec<_> = running.filter(|it| it.stay.cleared_by() > start_of(windows)).collect();
        staying.sort_by_key(|it| std::cmp::Reverse(it.stay.cleared_by()));
        let mut books = quota.idle_books();
        staying.iter().for_each(|holding| books.add(&holding.charge));

        for step in with_first_instant(others.unwrap_or_default(), windows) {
            while let Some(holding) = staying.pop_if(|it| it.stay.cleared_by() <= step.at) {
                books.remove(&holding.charge);
            }
            let load = planner.queues_part(&step, &way.charge);
            books.add(&load);
            let shortfalls = way.charge.iter().filter_map(|&(line, amount)| {
                planner.quota_shortfall(
                    line,
                    amount,
                    books.available(line).min(quota.lines[line].quota - books.usage(line)),
                )
            });
            let shortfalls: Vec<_> = shortfalls.collect();
            if !shortfalls.is_empty() {
                return Err(RefusalCause::Quota { at: step.at, shortfalls });
            }
            books.remove(&load);
        }
        Ok(())
    }

    /// What each node has left throughout `windows`.
    fn room(&self, site: SiteId, windows: &[Window], leaves: fn(&Stay) -> Time) -> BTreeMap<NodeId, Row> {
        let site = &self.planner.fleet[site];
        let rows = site.nodes.iter().map(|(node, _)| {
            let others = site.plots.get(&node).map(|plot| plot.timetable.during(windows, self.own_id()));
            let steps = with_first_instant(others.unwrap_or_default(), windows);
            (node, site.least_left(node, Some(&self.label), &steps, leaves))
        });
        rows.collect()
    }

    /// Moves all windows on to each next time at which something lets go, until they fit.
    fn earliest_start(&self, cause: &RefusalCause, windows: &[Window], now: Time) -> Option<Time> {
        let (planner, fleet) = (self.planner, &self.planner.fleet);
        if matches!(cause, RefusalCause::UnknownCluster(_) | RefusalCause::UnknownNode { .. }) {
            return None;
        }
        // If it does not fit when every window and every limit is over, it never does.
        let last_limit =
            planner.running.ending_after(now).map(|it| it.stay.gone_by).take_while(|it| !it.is_indefinite()).last();
        let others = || planner.bookings.all.iter().filter(|(id, _)| Some(*id) != self.own_id()).map(|(_, it)| it);
        let last_window = others().filter_map(|it| it.reservation.windows.last()).map(|window| window.end).max();
        let quiet = last_limit.max(last_window)?.max(now);
        self.fit(&[Window::at(quiet)]).ok()?;

        let nodes: usize = fleet.order().iter().map(|stop| fleet[stop.site].nodes.bound()).sum();
        let starts =
            (SEARCH_BUDGET / ((nodes + planner.bookings.all.len()) * windows.len()).max(1)).clamp(STARTS.0, STARTS.1);
        let limits: BTreeSet<Time> =
            planner.running.ending_after(now).map(|it| it.stay.cleared_by()).filter(|it| !it.is_indefinite()).collect();
        let shifted = |by: Duration| -> Vec<Window> {
            windows.iter().map(|it| Window { start: it.start + by, end: it.end + by }).collect()
        };
        let mut shift = now.since(start_of(windows));
        for _ in 0..starts {
            let moved = shifted(shift);
            if !shift.is_zero() {
                self.check_limits(&moved, now).ok()?;
                if self.fit(&moved).is_ok() {
                    return Some(start_of(&moved));
                }
            }
            let waits = others().flat_map(|other| {
                moved.iter().filter_map(|ours| {
                    Some(overlapping(&other.reservation.windows, *ours).first()?.end.since(ours.start))
                })
            });
            let for_a_job = limits.range(start_of(&moved) + INSTANT..).next().map(|end| end.since(start_of(&moved)));
            shift = shift.saturating_add(waits.chain(for_a_job).min()?);
        }
        None
    }

    fn view(&self, site: SiteId, room: BTreeMap<NodeId, Row>) -> View<'a> {
        View::limited_to(&self.planner.fleet, site, room).without_pods()
    }

    fn gang<'b>(&'b self, way: &'b Way, demand: &'b Demand) -> Gang<'b> {
        Gang { namespace: &self.reservation.namespace, demand, kinds: &way.kinds }
    }

    fn named(&self, site: SiteId, nodes: Nodes) -> Seating {
        let name = |(node, slots): (NodeId, u32)| (self.planner.fleet[site].nodes.name(node).to_owned(), slots);
        nodes.into_iter().map(|set| set.into_iter().map(name).collect()).collect()
    }

    fn placement(&self, site: SiteId, way: &Way, seating: Seating) -> ReservationPlacement {
        let sets = way.recorded.iter().zip(seating);
        ReservationPlacement {
            cluster: self.planner.fleet[site].name.clone(),
            cluster_queue: self.queue.map(|queue| self.planner.quota.accounts[queue].name.clone()),
            pod_sets: sets.map(|(set, nodes)| PodSetAllocation { nodes, flavors: set.flavors.clone() }).collect(),
            released: None,
        }
    }

    fn own_id(&self) -> Option<BookingId> {
        self.own.map(|(id, _)| id)
    }
}

fn start_of(windows: &[Window]) -> Time {
    windows.first().map_or(Time::MAX, |window| window.start)
}

/// The first instant counts even if nothing is reserved then, since that is when the most jobs still run.
fn with_first_instant(mut steps: Vec<Step>, windows: &[Window]) -> Vec<Step> {
    if steps.first().is_none_or(|step| step.at > start_of(windows)) {
        steps.insert(0, Step::empty(start_of(windows)));
    }
    steps
}
