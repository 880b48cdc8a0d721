//! The planning loop: find whose turn it is, try that job, and carry out the result in the ledger.

use std::sync::Arc;

use super::Planner;
use super::admission::{Obstacles, Offer, Outcome};
use super::time::Attempt;
use super::victims::{CANDIDATE_EFFORT, Victims};
use crate::fit::{Hindrance, Span, View};
use crate::fleet::{Fleet, SiteId};
use crate::quota::{BUILT_IN, QueueId, Quota};
use crate::running::{Claim, Holding};
use crate::waiting::{Effort, Gate, GroupId, Test, Ticket};
use crate::{Allocation, Decision, Eviction, Job, JobKey, PreemptionReason, Reason, Time};

/// What it costs to ask whether a job would fit an empty cluster.
const RECHECK_EFFORT: Effort = 16;
/// What it costs to wake a group and park it again.
pub(super) const RETRY_EFFORT: Effort = 8;

impl Planner {
    /// Decides what to start and what to stop. The decisions are to be carried out in order.
    ///
    /// It stops once it has `limit` decisions, but never between the victims of one preemptor. If it returns that
    /// many, call it again.
    pub fn plan(&mut self, now: Time, limit: usize) -> Vec<Decision> {
        let mut decisions = Vec::new();
        self.waiting.advance(now);
        self.advance(now);
        self.backfilling.advance(now);
        self.drain(limit, &mut decisions);
        self.clear_the_way(now, limit, &mut decisions);
        if decisions.len() < limit {
            self.find_outstayers();
            self.drain(limit, &mut decisions);
        }
        self.find_heads(now);
        // A job that starts can let in one that must be near it, which should then have its turn by rank.
        if self.waiting.agenda.has_woken() {
            self.waiting.retries.stir();
        }
        self.start_reviews(now);
        while decisions.len() < limit {
            self.call_gates();
            self.find_heads(now);
            let turns = self.next_turns();
            if turns.is_empty() && !self.start_reviews(now) {
                break;
            }
            for ticket in turns {
                // An earlier turn may have brought its author to a cap, or changed its standing.
                if decisions.len() < limit && self.waiting.agenda.ticket(ticket.group) == Some(&ticket) {
                    self.take_turn(&ticket, now, &mut decisions);
                    self.review_users(now);
                }
            }
        }
        // The jobs just admitted may have to be told before the next event.
        self.clear_the_way(now, limit, &mut decisions);
        decisions
    }

    /// When to plan again even if nothing happens.
    pub fn next_wake(&self) -> Option<Time> {
        let wakes = [self.waiting.next_wake(), self.bookings.next_wake(), self.backfilling.next_wake()];
        wakes.into_iter().flatten().chain(self.users.next_wake()).min()
    }

    fn drain(&mut self, limit: usize, decisions: &mut Vec<Decision>) {
        while decisions.len() < limit
            && let Some((victim, reason)) = self.draining.pop_first()
        {
            self.preempt(victim, None, reason, decisions);
        }
    }

    /// Wakes the groups that are due for review. Returns whether there were any.
    fn start_reviews(&mut self, now: Time) -> bool {
        let mut due = Vec::new();
        while let Some(id) = self.waiting.rechecks.next(now) {
            self.waiting.rechecks.spend(RECHECK_EFFORT);
            let group = &mut self.waiting.groups[id];
            let is_unchanged = |(site, changes): (SiteId, u64)| self.fleet[site].nodes.changes() == changes;
            if group.fits_when_empty.is_some() && group.would_fit_on.is_some_and(is_unchanged) {
                self.waiting.rechecks.enrol(id);
                continue;
            }
            let before = group.fits_when_empty.take();
            due.extend((before != Some(self.remember_fit_when_empty(id))).then_some(id));
        }
        while let Some(id) = self.waiting.retries.next(now) {
            let group = &mut self.waiting.groups[id];
            group.is_under_review = true;
            self.waiting.retries.spend(RETRY_EFFORT + group.review_effort);
            due.push(id);
        }
        due.iter().for_each(|group| self.waiting.wake(*group));
        self.review_promises(now) || !due.is_empty()
    }

    /// Calls the gates that the news may have opened.
    fn call_gates(&mut self) {
        let (news, books) = (std::mem::take(&mut self.news), self.quota.books());
        for &line in news.pools.iter().flat_map(|root| self.quota.pool(*root)) {
            self.waiting.agenda.call_for_quota(line, books.available(line));
        }
        self.fleet.take_openings().into_iter().for_each(|opening| self.waiting.agenda.call_for_room(opening));
        news.ceilings.into_iter().for_each(|site| self.waiting.agenda.call_for_ceiling(site));
        news.queues.into_iter().for_each(|queue| self.waiting.wake_first_for_review(queue));
        for namespace in news.namespaces {
            let groups = self.waiting.agenda.groups_at(&Gate::NamespaceQuota(namespace));
            groups.into_iter().for_each(|group| self.waiting.wake(group));
        }
    }

    /// The groups to try next. It is the first by rank, unless that would borrow: then its cohort has a say.
    fn next_turns(&mut self) -> Vec<Ticket> {
        let Some(first) = self.waiting.agenda.first(test(&self.quota, &self.fleet)) else { return Vec::new() };
        let first = self.turn_in_queue(first);
        if !self.might_borrow(&first) {
            return vec![first];
        }
        let front = |queue| {
            let mut front = self.waiting.agenda.front(queue, test(&self.quota, &self.fleet));
            if let Some(head) = self.due_head(queue) {
                front.retain(|ticket| *ticket != head);
                front.insert(0, head);
            }
            front
        };
        let cohort = self.quota.accounts[self.quota.root(first.queue)].subtree.clone();
        self.most_deserving(&cohort.map(front).collect::<Vec<_>>())
    }

    /// Rank says when it is a queue's turn. One that backfills or weighs past use has its own say in which job that is.
    fn turn_in_queue(&self, ticket: Ticket) -> Ticket {
        let queue = ticket.queue;
        if let Some(head) = self.due_head(queue) {
            return head.clone();
        }
        if self.waiting.queues[queue].goes_by_rank() {
            return ticket;
        }
        self.waiting
            .agenda
            .front(queue, test(&self.quota, &self.fleet))
            .first()
            .map_or(ticket, |first| Ticket::clone(first))
    }

    /// The first job of a backfill queue, if it is worth a try.
    fn due_head(&self, queue: QueueId) -> Option<&Ticket> {
        let ticket = &self.backfilling.heads.get(queue)?.ticket;
        self.waiting.agenda.is_due(ticket.group, test(&self.quota, &self.fleet)).then_some(ticket)
    }

    fn take_turn(&mut self, ticket: &Ticket, now: Time, decisions: &mut Vec<Decision>) {
        if self.waiting.groups[ticket.group].is_claimant {
            return self.take_claimants_turn(ticket, now, decisions);
        }
        if let Some(reason) = self.barrier(ticket) {
            return self.waiting.park(ticket.group, reason, Vec::new());
        }
        if self.waiting.groups[ticket.group].joins() {
            return self.take_joiners_turn(ticket, now, decisions);
        }
        if !self.renew_promises(ticket, now) {
            return;
        }
        // A gate says nothing about victims, so to look for them again is a review like any other.
        let preempts = self.preemption_policy(ticket.queue).is_some();
        let is_repeat = preempts && self.waiting.retries.contains(ticket.group);
        let attempt = self.attempt(ticket, now);
        if is_repeat
            && !self.waiting.retries.has_credit(now)
            && let Some(obstacles) = self.obstacles_short_of_preempting(&attempt)
        {
            return self.wait_on(ticket, obstacles);
        }
        let outcome = match self.try_job(&attempt) {
            Outcome::Admit(offer) => Outcome::Admit(self.most_lasting(&attempt, offer)),
            outcome => outcome,
        };
        let group = &mut self.waiting.groups[ticket.group];
        let paid = std::mem::take(&mut group.is_under_review).then_some(group.review_effort);
        if let Some(paid) = paid.or(is_repeat.then_some(0)).filter(|_| preempts) {
            self.waiting.retries.spend((outcome.effort() - paid).max(0));
        }
        match outcome {
            Outcome::Admit(offer) => self.admit(ticket, &offer, now, decisions),
            Outcome::Preempt(offer, victims, _) => self.claim(ticket, offer, victims, now, decisions),
            Outcome::Wait(obstacles) => self.wait(ticket, obstacles),
        }
    }

    /// Why a job is not even tried.
    pub(super) fn barrier(&self, ticket: &Ticket) -> Option<Reason> {
        let group = &self.waiting.groups[ticket.group];
        let blocker = self.waiting.blocker(ticket.queue, &ticket.rank, ticket.standing).filter(|_| !group.joins());
        group.route.refusal.clone().or(blocker.map(|_| Reason::BehindAnotherJob))
    }

    /// A job that joins a reservation is woken whenever that or its nodes change, and so needs no gate.
    fn take_joiners_turn(&mut self, ticket: &Ticket, now: Time, decisions: &mut Vec<Decision>) {
        let group = &self.waiting.groups[ticket.group];
        match self.try_joining(group, ticket.queue) {
            Ok(offer) => self.admit(ticket, &offer, now, decisions),
            Err(reason) => {
                let gate =
                    (reason == Reason::NamespaceQuotaShort).then(|| Gate::NamespaceQuota(group.key.namespace.clone()));
                self.waiting.park(ticket.group, reason, gate.into_iter().collect());
            }
        }
    }

    /// A claimant starts when its victims are gone, or sooner if room comes free elsewhere.
    fn take_claimants_turn(&mut self, ticket: &Ticket, now: Time, decisions: &mut Vec<Decision>) {
        let (job, group) = (&ticket.rank.job.key, &self.waiting.groups[ticket.group]);
        let (claim, attempt) = (&self.claims[job], self.attempt(ticket, now));
        let is_site_usable = group.sites(&self.fleet).contains(claim.placement.site);
        if claim.victims.is_empty() && is_site_usable && self.is_still_good(claim, &attempt) {
            let offer = Offer { variant: claim.variant, placement: claim.placement.clone() };
            return self.admit(ticket, &offer, now, decisions);
        }
        if claim.victims.is_empty() || !is_site_usable {
            return self.give_up_claim(job);
        }

        if !self.renew_promises(ticket, now) {
            return;
        }
        let (claim, attempt, mut books) = (&self.claims[job], self.attempt(ticket, now), self.quota.books());
        books.remove(&claim.charge);
        let mut obstacles = Obstacles::default();
        match self.try_variant(&attempt, claim.variant, &books, &mut obstacles) {
            Some(offer) => self.admit(ticket, &offer, now, decisions),
            None => {
                self.waiting.park(ticket.group, Reason::WaitingForVictims, Vec::new());
                self.waiting.retries.enrol(ticket.group);
            }
        }
    }

    /// Whether a claim can be honoured now. Other claims are left out: they overlap their own victims, not this one.
    fn is_still_good(&self, claim: &Claim, attempt: &Attempt) -> bool {
        let (variant, books) = (&attempt.group.route.variants[claim.variant], self.quota.admitted_books());
        // Every promise since has been made with the claim in place.
        let span = Span { promises: Vec::new(), ..self.span(attempt, variant, &books) };
        books.covers(&claim.charge)
            && self.quota_hindrance(attempt.queue, &claim.charge, &span, &books).is_none()
            && self
                .without_claims(claim.placement.site)
                .during(&span)
                .confirms(variant.gang(&attempt.group.key), &claim.placement)
    }

    /// A cluster with only what has been admitted.
    pub(super) fn without_claims(&self, site: SiteId) -> View<'_> {
        let mut view = View::as_it_is(&self.fleet, site);
        self.claims.iter().filter(|(_, claim)| claim.placement.site == site).for_each(|(job, _)| view.remove(job));
        view
    }

    fn admit(&mut self, ticket: &Ticket, offer: &Offer, now: Time, decisions: &mut Vec<Decision>) {
        let (job, allocation) = (ticket.rank.job.clone(), self.allocation_for(ticket, offer, now));
        let displaced = self.claims.get(&job.key).map(|claim| claim.displaced.clone()).unwrap_or_default();
        decisions.push(Decision::Admit { job: job.key.clone(), allocation: allocation.clone() });
        self.start(job, allocation, displaced);
        self.notice_if_gone(&ticket.rank.job.key);
    }

    fn claim(&mut self, ticket: &Ticket, offer: Offer, victims: Victims, now: Time, decisions: &mut Vec<Decision>) {
        let job: Arc<Job> = ticket.rank.job.clone();
        // A job that is stopping for some other cause has nothing to avenge.
        let is_ours =
            |it: &&Holding| !it.is_stopping || it.eviction.as_ref().is_some_and(|it| it.by.as_ref() == Some(&job.key));
        let holdings = victims.iter().filter_map(|(victim, _)| self.running.get(victim)).filter(is_ours);
        let mut displaced: Vec<JobKey> =
            holdings.flat_map(|it| it.displaced.iter().chain([&it.job.key])).cloned().collect();
        displaced.retain(|job| self.job_name(job).is_some());
        displaced.sort_unstable();
        displaced.dedup();

        let allocation = self.allocation_for(ticket, &offer, now);
        let claim = Claim {
            charge: self.waiting.groups[ticket.group].route.variants[offer.variant].charge.clone(),
            variant: offer.variant,
            placement: offer.placement,
            victims: victims.iter().map(|(victim, _)| victim.clone()).collect(),
            displaced,
        };
        for (victim, reason) in victims.into_iter().filter_map(|(victim, reason)| Some((victim, reason?))) {
            self.preempt(victim, Some(job.key.clone()), reason, decisions);
        }
        self.add_claim(job, &allocation, claim);
    }

    fn preempt(&mut self, victim: JobKey, by: Option<JobKey>, reason: PreemptionReason, decisions: &mut Vec<Decision>) {
        self.evict(victim, Eviction { by, reason, reservation: None }, decisions);
    }

    pub(super) fn evict(&mut self, victim: JobKey, eviction: Eviction, decisions: &mut Vec<Decision>) {
        let (by, reason) = (eviction.by.clone(), eviction.reason);
        if self.running.stop(&victim, Some(eviction)) {
            self.running.told(&victim, self.bookings.now);
            self.note_leaving(&victim);
            self.waiting.retries.stir();
            decisions.push(Decision::Preempt { victim, by, reason });
        }
    }

    /// Parks a group at the gates that it ran into. It keeps its place if it is waiting for a review.
    fn wait_on(&mut self, ticket: &Ticket, obstacles: Obstacles) {
        let fits_when_empty = self.remember_fit_when_empty(ticket.group);
        let reason = self.reason_for(&self.waiting.groups[ticket.group], &obstacles, fits_when_empty);
        let hold = self.options.head_of_line_hold;
        if ticket.queue == BUILT_IN && !hold.is_zero() && reason.passes_by_itself() {
            self.waiting.hold_the_line(&ticket.rank.job.key, hold);
        }
        self.waiting.move_to(ticket.group, reason, obstacles.gates);

        let backfills = self.waiting.queues[ticket.queue].discipline.backfills();
        if obstacles.hindrance.is_some_and(|by| backfills || by == Hindrance::Promise) {
            self.waiting.groups[ticket.group].review_effort = obstacles.effort;
            self.waiting.held_up.enrol(ticket.group);
        }
    }

    /// Parks a group after a whole try, and enrols it for the review that it needs.
    fn wait(&mut self, ticket: &Ticket, obstacles: Obstacles) {
        let Obstacles { needs_review, was_cut_short, effort, hindrance, .. } = obstacles;
        self.waiting.retries.withdraw(ticket.group);
        self.wait_on(ticket, obstacles);

        let backfills = self.waiting.queues[ticket.queue].discipline.backfills();
        let group = &mut self.waiting.groups[ticket.group];
        if was_cut_short {
            let cohort = self.quota.accounts[self.quota.root(ticket.queue)].subtree.clone();
            group.review_effort = cohort.map(|queue| CANDIDATE_EFFORT * self.running.count_in(queue) as Effort).sum();
            self.waiting.retries.enrol_ahead(ticket.group);
        } else if needs_review || (hindrance == Some(Hindrance::Reservation) && !backfills) {
            group.review_effort = effort;
            self.waiting.retries.enrol(ticket.group);
        }
    }

    fn remember_fit_when_empty(&mut self, id: GroupId) -> bool {
        self.waiting.groups[id].fits_when_empty.unwrap_or_else(|| {
            let site = self.where_it_fits_when_empty(&self.waiting.groups[id]);
            let group = &mut self.waiting.groups[id];
            group.fits_when_empty = Some(site.is_some());
            group.would_fit_on = site.map(|site| (site, self.fleet[site].nodes.changes()));
            self.waiting.rechecks.enrol(id);
            site.is_some()
        })
    }

    fn allocation_for(&self, ticket: &Ticket, offer: &Offer, now: Time) -> Allocation {
        let (group, site) = (&self.waiting.groups[ticket.group], &self.fleet[offer.placement.site]);
        let demand = &group.key.demand;
        let mut pod_sets = self.quota.record(ticket.queue, demand, &group.route.variants[offer.variant].choice);
        for (set, nodes) in pod_sets.iter_mut().zip(offer.placement.nodes.iter().flatten()) {
            set.nodes = nodes.iter().map(|(node, pods)| (site.nodes.name(*node).to_owned(), *pods)).collect();
        }
        Allocation {
            cluster: site.name.clone(),
            cluster_queue: (ticket.queue != BUILT_IN).then(|| self.quota.accounts[ticket.queue].name.clone()),
            pod_sets,
            start: now,
            end: group.route.time_limit.map(|limit| now + limit),
            borrowed: self.loan(&self.attempt(ticket, now), offer),
            reservation: demand.reservation.clone(),
        }
    }
}

/// Whether a gate is open, as the ledger stands.
fn test<'a>(quota: &'a Quota, fleet: &'a Fleet) -> impl Test + 'a {
    move |gate: &Gate, only: Option<SiteId>| match gate {
        Gate::Ready => true,
        Gate::Quota { line, amount } => quota.books().available(*line) >= *amount,
        Gate::Room { kind, pods, sites } => match only {
            Some(site) => fleet.has_vacancies(site, *kind, *pods),
            None => sites.ones().any(|site| fleet.has_vacancies(site, *kind, *pods)),
        },
        Gate::Ceiling { site, resource, amount } => View::as_it_is(fleet, *site).below_ceiling(resource) >= *amount,
        Gate::NamespaceQuota(_) => false,
    }
}
