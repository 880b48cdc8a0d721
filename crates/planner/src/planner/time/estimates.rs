//! When waiting jobs will start: the front of each queue is played forward, by each queue's own rules.
//!
//! Every job is taken to run to its limit. Nothing new arrives, nothing is preempted, and queues take turns by rank
//! and not by fair share. Users keep their present standing. The work is bounded, whatever the length of the queues.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::backfill::Head;
use super::future::{Future, HORIZON, Memory, Parting};
use super::{Attempt, Heads};
use crate::fleet::{SiteId, label};
use crate::planner::Planner;
use crate::planner::users::SupposedHoldings;
use crate::quota::QueueId;
use crate::waiting::{Discipline, Effort, GroupId, Ticket};
use crate::{Estimate, ExpectedStart, JobKey, Reason, Time};

/// How many jobs are played of the queues that are asked about, and of all the others.
const ASKED_JOBS: usize = 2048;
const OTHER_JOBS: usize = 512;
/// The most effort that one pass takes.
const BUDGET: Effort = 100_000;
/// What copying the future for a promise costs.
const PROMISE_EFFORT: Effort = 16;
/// How far back an estimate looks for what it depends on.
const RECENT_PARTINGS: usize = 128;

struct Play<'a> {
    planner: &'a Planner,
    future: Future<'a>,
    lines: Vec<Line>,
    memories: HashMap<GroupId, Memory>,
    partings: Vec<Parting<'a>>,
    holdings: SupposedHoldings,
    asked: HashMap<&'a JobKey, Option<Estimate>>,
    /// How many of those are in a line.
    unanswered: usize,
    /// The end of the last window, if that is past the horizon. The play leaps there before any job without a limit
    /// ends, so that a job which only windows hold up is not said to wait for anything else.
    last_closing: Option<Time>,
    /// Whether a job has started at that leap. The times that follow from its start then mean nothing either.
    has_leapt: bool,
}

/// The front of one queue.
struct Line {
    queue: QueueId,
    discipline: Discipline,
    waiting: Vec<Ticket>,
    /// Those still to be tried at this instant, the next one last.
    untried: Vec<Ticket>,
    is_first_stuck: bool,
    started: Vec<JobKey>,
}

impl Planner {
    /// When a job is expected to start. `None` if it is not waiting.
    pub fn estimate(&self, job: &JobKey, now: Time) -> Option<Estimate> {
        self.estimates(std::slice::from_ref(job), now).pop().flatten()
    }

    /// The [estimate](Self::estimate) of each job, from one pass.
    pub fn estimates(&self, jobs: &[JobKey], now: Time) -> Vec<Option<Estimate>> {
        let mut play = Play::new(self, jobs, now);
        let stuck = play.run();
        let mut aside: HashMap<GroupId, Option<Estimate>> = HashMap::new();
        let estimate = |job| {
            let group = self.waiting.group_of(job)?;
            let played = play.asked.get(job).cloned().flatten();
            let estimate =
                played.or_else(|| aside.entry(group).or_insert_with(|| self.estimate_aside(group, now)).clone());
            Some(estimate.or_else(|| stuck.get(job).cloned()).unwrap_or_else(|| bare(ExpectedStart::TooFarBack)))
        };
        jobs.iter().map(estimate).collect()
    }

    /// The estimate for a group that does not wait in line.
    fn estimate_aside(&self, id: GroupId, now: Time) -> Option<Estimate> {
        let group = &self.waiting.groups[id];
        let Some(queue) = group.route.queue.filter(|_| group.route.refusal.is_none()) else {
            return Some(bare(ExpectedStart::Blocked));
        };
        if let Some(claim) = group.key.claimant.as_ref().and_then(|job| self.claims.get(job)) {
            let victims = claim.victims.iter().filter_map(|job| self.running.get(job));
            let notice = victims.map(|it| it.job.demand.notice(self.options.margin)).max().unwrap_or_default();
            return Some(Estimate {
                cluster: Some(self.fleet[claim.placement.site].name.clone()),
                after: claim.victims.iter().take(Estimate::NAMED).cloned().collect(),
                ..bare(ExpectedStart::At(now + notice))
            });
        }
        let Some(name) = &group.key.demand.reservation else {
            return (!group.is_in_the_running() || group.sites(&self.fleet).is_clear())
                .then(|| bare(ExpectedStart::Blocked));
        };

        let reservations = vec![label(&group.key.namespace, name)];
        let outcome = self.try_joining(group, queue);
        let booking = self.bookings.named(&group.key.namespace, name).map(|(_, booking)| booking);
        let Some(booking) = booking.filter(|_| outcome.as_ref().err().is_none_or(Reason::passes_by_itself)) else {
            return Some(Estimate { reservations, ..bare(ExpectedStart::Blocked) });
        };
        let next_window = booking.windows_from(now).iter().map(|window| window.start).find(|start| *start > now);
        let joiners =
            self.bookings.joiners.get(&booking.label).into_iter().flatten().filter_map(|job| self.running.get(job));
        let first_to_end = joiners.filter(|it| it.waived.is_some()).min_by_key(|it| it.stay.gone_by);
        let in_time = first_to_end.filter(|it| booking.phase.open().is_some_and(|window| it.stay.gone_by < window.end));
        let (start, after) = match (in_time, next_window) {
            _ if outcome.is_ok() => (ExpectedStart::At(now), None),
            (Some(job), _) => (ExpectedStart::At(job.stay.gone_by.max(now)), Some(job)),
            (None, Some(start)) => (ExpectedStart::At(start), None),
            (None, None) if first_to_end.is_some_and(|it| it.allocation.end.is_none()) => {
                (ExpectedStart::AfterUnlimited, first_to_end)
            }
            (None, None) => (ExpectedStart::AfterSlots, None),
        };
        let after = after.map(|it| it.job.key.clone()).into_iter().collect();
        Some(Estimate { cluster: Some(booking.placement.cluster.clone()), after, reservations, ..bare(start) })
    }
}

impl<'a> Play<'a> {
    fn new(planner: &'a Planner, jobs: &'a [JobKey], now: Time) -> Self {
        let waiting = &planner.waiting;
        let asked_queues: BTreeSet<QueueId> = jobs.iter().filter_map(|job| waiting.get(job)?.1.route.queue).collect();
        let busy: Vec<QueueId> = (0..waiting.queues.len()).filter(|queue| waiting.queues[*queue].length > 0).collect();
        let lines = busy.iter().map(|&queue| {
            let share = match asked_queues.contains(&queue) {
                true => ASKED_JOBS / asked_queues.len(),
                false => OTHER_JOBS / busy.len(),
            };
            let (untried, is_first_stuck, started) = Default::default();
            let discipline = waiting.queues[queue].discipline;
            Line { queue, discipline, waiting: waiting.front_of(queue, share.max(1)), untried, is_first_stuck, started }
        });
        let lines: Vec<Line> = lines.collect();
        let asked: HashMap<_, _> = jobs.iter().map(|job| (job, None)).collect();
        let unanswered =
            lines.iter().flat_map(|line| &line.waiting).filter(|it| asked.contains_key(&it.rank.job.key)).count();
        let last_windows = planner.bookings.all.iter().filter_map(|(_, it)| it.reservation.windows.last());
        Self {
            last_closing: last_windows.map(|window| window.end).max().filter(|end| *end > now + HORIZON),
            has_leapt: false,
            planner,
            future: Future::new(planner, now),
            lines,
            memories: HashMap::new(),
            partings: Vec::new(),
            holdings: SupposedHoldings::default(),
            asked,
            unanswered,
        }
    }

    /// Returns the estimates of the jobs that still wait when nothing is left to happen.
    fn run(&mut self) -> HashMap<JobKey, Estimate> {
        let goes_on = |play: &Self| play.unanswered > 0 && play.future.effort < BUDGET;
        while goes_on(self) {
            self.play_instant();
            let now = self.future.now;
            let rests = self.lines.iter().flat_map(|line| &line.waiting).filter_map(|it| it.rank.job.not_before);
            let wake = rests.chain(self.last_closing).filter(|at| *at > now).min();
            let known = self.partings.len();
            if goes_on(self) && self.future.advance(wake, |it| self.partings.push(it)).is_none() {
                return self.lines.iter().flat_map(Line::stuck).collect();
            }
            for parting in &self.partings[known..] {
                if let Parting::Job(holding) = parting {
                    self.holdings.end(self.planner, holding);
                }
            }
        }
        HashMap::new()
    }

    fn play_instant(&mut self) {
        let (planner, now) = (self.planner, self.future.now);
        for line in &mut self.lines {
            line.untried = line
                .waiting
                .iter()
                .filter(|it| it.rank.job.not_before.is_none_or(|until| until <= now))
                .cloned()
                .collect();
            line.untried.sort_by(|a, b| planner.waiting.order_for_first(b, a, now));
            line.is_first_stuck = false;
            self.future.effort += line.untried.len() as Effort / 16;
        }
        let (mut heads, mut stuck) = (Heads::default(), BTreeSet::new());
        let next_of = |index: usize, line: &Line| Some((line.untried.last()?.rank.clone(), index));
        let mut turns: BTreeMap<_, _> =
            self.lines.iter().enumerate().filter_map(|(index, line)| next_of(index, line)).collect();
        while let Some((_, index)) = turns.pop_first().filter(|_| self.unanswered > 0 && self.future.effort < BUDGET) {
            let Some(ticket) = self.lines[index].untried.pop() else { continue };
            if !stuck.contains(&ticket.group)
                && self.holdings.is_capped(planner, &planner.waiting.groups[ticket.group], now)
            {
                stuck.insert(ticket.group);
            }
            if !stuck.contains(&ticket.group) && !self.try_to_start(index, &ticket, &heads) {
                stuck.insert(ticket.group);
                self.hold_up(index, ticket, &mut heads);
            }
            turns.extend(next_of(index, &self.lines[index]));
        }
    }

    /// Applies a queue's rule for the jobs behind one that does not fit.
    fn hold_up(&mut self, index: usize, ticket: Ticket, heads: &mut Heads) {
        let line = &mut self.lines[index];
        match line.discipline {
            Discipline::Strict => line.untried.clear(),
            Discipline::Backfill(_) if !line.is_first_stuck && !line.untried.is_empty() => {
                let mut future = self.future.clone();
                let head = Head::new(ticket).renewed(self.planner, &mut future, heads);
                self.future.effort = future.effort + PROMISE_EFFORT;
                if head.promise.is_some() {
                    line.is_first_stuck = true;
                    line.untried.sort_by(|a, b| b.order_in_queue(a));
                    heads.insert(head);
                }
            }
            _ => {}
        }
    }

    fn try_to_start(&mut self, index: usize, ticket: &Ticket, heads: &Heads) -> bool {
        let (planner, job) = (self.planner, &ticket.rank.job.key);
        let group = &planner.waiting.groups[ticket.group];
        let attempt = Attempt::new(&ticket.rank, group, ticket.queue, self.future.now, heads, &planner.options);
        let Some(offer) = self.future.fit(&attempt, self.memories.entry(ticket.group).or_default()) else {
            return false;
        };
        self.future.start(&attempt, group, &offer);
        self.holdings.start(planner, ticket.group, attempt.gone_by(planner.options.margin));
        self.has_leapt |= self.last_closing == Some(self.future.now);
        if self.asked.contains_key(job) {
            let estimate = self.estimate(&self.lines[index], offer.placement.site);
            self.asked.get_mut(job).into_iter().for_each(|answer| *answer = Some(estimate.clone()));
            self.unanswered -= 1;
        }
        self.lines[index].waiting.retain(|other| other != ticket);
        self.lines[index].started.push(job.clone());
        true
    }

    /// The estimate for a job of `line` that starts on `site` at this instant.
    fn estimate(&self, line: &Line, site: SiteId) -> Estimate {
        let (planner, now) = (self.planner, self.future.now);
        let is_rival = |on: SiteId, queue: Option<QueueId>| {
            on == site || queue.is_some_and(|it| planner.quota.root(it) == planner.quota.root(line.queue))
        };
        let has_outwaited_windows = self.has_leapt && matches!(self.partings.last(), Some(Parting::Window(_)));
        let start = match now {
            _ if now.is_indefinite() => ExpectedStart::AfterUnlimited,
            _ if has_outwaited_windows => ExpectedStart::AfterGap,
            _ => ExpectedStart::At(now),
        };
        let mut estimate = Estimate {
            cluster: Some(planner.fleet[site].name.clone()),
            ahead: line.started.iter().rev().take(Estimate::NAMED).cloned().collect(),
            ahead_count: line.started.len(),
            ..bare(start)
        };
        for parting in self.partings.iter().rev().take(RECENT_PARTINGS) {
            match parting {
                Parting::Job(job)
                    if is_rival(job.site, job.queue) && job.stay.gone_by.is_indefinite() == now.is_indefinite() =>
                {
                    estimate.after.push(job.job.key.clone());
                }
                // A window that was over before the last of those jobs ended made no difference.
                Parting::Window(id) if estimate.after.is_empty() => {
                    let booking = &planner.bookings.all[*id];
                    if is_rival(booking.site, booking.queue)
                        && !estimate.reservations.iter().any(|it| **it == *booking.label)
                    {
                        estimate.reservations.push(booking.label.to_string());
                    }
                }
                _ => {}
            }
        }
        if now.is_indefinite() && estimate.after.is_empty() {
            let is_unlimited =
                |job: &&JobKey| planner.waiting.get(job).is_some_and(|(_, it)| it.route.time_limit.is_none());
            estimate.after = self.lines.iter().flat_map(|line| &line.started).filter(is_unlimited).cloned().collect();
        }
        estimate.after.truncate(Estimate::NAMED);
        estimate.reservations.truncate(Estimate::NAMED);
        estimate
    }
}

impl Line {
    /// Every queued job and every window is over, so only other pods can be in the way of these jobs, or of their first.
    fn stuck(&self) -> impl Iterator<Item = (JobKey, Estimate)> {
        let first = self.waiting.first().filter(|_| self.discipline == Discipline::Strict);
        self.waiting.iter().map(move |ticket| {
            let ahead: Vec<_> =
                first.filter(|it| *it != ticket).map(|it| it.rank.job.key.clone()).into_iter().collect();
            let estimate = Estimate { ahead_count: ahead.len(), ahead, ..bare(ExpectedStart::AfterUnqueued) };
            (ticket.rank.job.key.clone(), estimate)
        })
    }
}

fn bare(start: ExpectedStart) -> Estimate {
    Estimate { start, cluster: None, after: Vec::new(), ahead: Vec::new(), ahead_count: 0, reservations: Vec::new() }
}
