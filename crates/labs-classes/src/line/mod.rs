//! The waiting line, which decides who gets which machine. No I/O happens here.
//!
//! Claims are served in order of arrival, each with all that it lacks or with nothing. One that must wait has what is
//! there for it set aside during the pass, so later claims get only what it has no use for: it neither starves nor
//! blocks them. Since it holds nothing meanwhile, two claims never wait for each other.

mod stock;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

pub(crate) use self::stock::{Item, Stock};

/// Where a machine can come from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    /// A pool of `count` machines.
    Set { name: String, count: i64 },
    /// It may have `capacity` machines of the template, of which the event may have `burst`.
    Environment { name: String, capacity: i64, burst: i64 },
}

/// One machine that a claim lacks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Want {
    /// What the claim calls it.
    pub seat: String,
    pub template: String,
    /// In order of preference.
    pub sources: Vec<Source>,
    /// Its name, should it be made.
    pub new_name: String,
}

/// What a claim has had so far. The first in this order go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// It has had all its machines, and lost some.
    Served,
    /// It has a part, because a write failed or a leader died.
    Interrupted,
    New,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub event: String,
    pub wants: Vec<Want>,
    pub standing: Standing,
    /// It backs off after a loss, and keeps its place.
    pub is_resting: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pick {
    pub seat: String,
    pub machine: String,
    /// The environment to make it in. Absent for one from a pool.
    pub make_in: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    /// These are the claim's to bind, until it [settles](Line::settle).
    Picks(Vec<Pick>),
    /// It cannot be completed now, so it must give up the part that it has.
    Yield,
}

/// The claims that a pass has news for.
#[derive(Debug, Default)]
pub(crate) struct News {
    pub answered: Vec<String>,
    pub moved: Vec<String>,
}

/// A creation time is only to the second, so the order in which claims were seen breaks ties.
type Position = (Standing, Timestamp, u64);

struct Visitor {
    ticket: (Timestamp, u64),
    position: Option<Position>,
    /// When it was first seen, until it is ready.
    arrived: Option<Timestamp>,
    was_whole: bool,
}

struct Waiter {
    claim: String,
    request: Request,
    /// The place that it was last told, or 0.
    place: u32,
}

#[derive(Default)]
pub(crate) struct Line {
    pub stock: Stock,
    visitors: HashMap<String, Visitor>,
    waiting: BTreeMap<Position, Waiter>,
    answers: HashMap<String, Answer>,
    tickets: u64,
}

impl Line {
    pub fn arrive(&mut self, claim: &str, created: Timestamp, arrived: Option<Timestamp>) {
        self.tickets += 1;
        let visitor = Visitor { ticket: (created, self.tickets), position: None, arrived, was_whole: false };
        self.visitors.entry(claim.to_owned()).or_insert(visitor);
    }

    pub fn forget(&mut self, claim: &str) {
        self.leave(claim);
        self.visitors.remove(claim);
    }

    /// Joins the line or changes the request. Returns whether that calls for a pass.
    pub fn ask(&mut self, claim: &str, request: Request) -> bool {
        let Some(visitor) = self.visitors.get_mut(claim).filter(|_| !self.answers.contains_key(claim)) else {
            return false;
        };
        let position = (request.standing, visitor.ticket.0, visitor.ticket.1);
        let old = visitor.position.replace(position).and_then(|old| self.waiting.remove(&old));
        let is_news = old.as_ref().is_none_or(|old| old.request != request);
        self.waiting.insert(position, Waiter { claim: claim.to_owned(), request, place: old.map_or(0, |it| it.place) });
        is_news
    }

    /// Returns whether the claim was waiting.
    pub fn leave(&mut self, claim: &str) -> bool {
        let position = self.visitors.get_mut(claim).and_then(|visitor| visitor.position.take());
        position.and_then(|position| self.waiting.remove(&position)).is_some()
    }

    /// Notes that a claim has all its machines. The first time that they all run, returns when it arrived.
    pub fn mark_whole(&mut self, claim: &str, is_ready: bool) -> Option<Timestamp> {
        let visitor = self.visitors.get_mut(claim)?;
        visitor.was_whole = true;
        visitor.arrived.take_if(|_| is_ready)
    }

    pub fn was_whole(&self, claim: &str) -> bool {
        self.visitors.get(claim).is_some_and(|visitor| visitor.was_whole)
    }

    /// The place to show among those of its event, from 1. It is 0 for a claim that does not wait.
    pub fn place(&self, claim: &str) -> u32 {
        let waiter = self.visitors.get(claim).and_then(|visitor| self.waiting.get(&visitor.position?));
        waiter.map_or(0, |waiter| waiter.place)
    }

    pub fn collect(&mut self, claim: &str) -> Option<Answer> {
        self.answers.remove(claim)
    }

    /// The writes for these picks have ended, and the stock has seen those that landed.
    pub fn settle(&mut self, picks: &[Pick]) {
        picks.iter().for_each(|pick| self.stock.release(&pick.machine));
    }

    /// Answers every claim that can be answered.
    pub fn serve(&mut self) -> News {
        let (mut news, mut set_aside, mut lengths) = (News::default(), Vec::new(), HashMap::<&str, u32>::new());
        for Waiter { claim, request, place } in self.waiting.values_mut() {
            let picks = pick_all(&mut self.stock, request);
            let is_met = picks.len() == request.wants.len();
            if is_met && !request.is_resting {
                self.answers.insert(claim.clone(), Answer::Picks(picks));
                news.answered.push(claim.clone());
                continue;
            }
            set_aside.extend(picks);
            if !is_met && request.standing == Standing::Interrupted {
                self.answers.insert(claim.clone(), Answer::Yield);
                news.answered.push(claim.clone());
            } else if !is_met {
                let length = lengths.entry(&request.event).or_default();
                *length += 1;
                if is_worth_telling(*place, *length) {
                    *place = *length;
                    news.moved.push(claim.clone());
                }
            }
        }
        self.settle(&set_aside);
        for claim in &news.answered {
            self.leave(claim);
        }
        news
    }
}

/// A place is exact near the front and within a quarter further back, so a move of a long line costs few writes.
fn is_worth_telling(told: u32, place: u32) -> bool {
    told.abs_diff(place).saturating_mul(4) >= place
}

/// Promises as much of a request as there is. Machines that are made share an environment if one has room for all.
fn pick_all(stock: &mut Stock, request: &Request) -> Vec<Pick> {
    let Request { event, wants, .. } = request;
    if let [first, _, ..] = wants.as_slice() {
        for source in &first.sources {
            let Source::Environment { name, .. } = source else { continue };
            let picks: Vec<_> = wants.iter().filter_map(|want| pick(stock, event, want, Some(name))).collect();
            if picks.len() == wants.len() {
                return picks;
            }
            picks.iter().for_each(|pick| stock.release(&pick.machine));
        }
    }
    wants.iter().filter_map(|want| pick(stock, event, want, None)).collect()
}

fn pick(stock: &mut Stock, event: &str, want: &Want, only_in: Option<&String>) -> Option<Pick> {
    let Want { seat, template, sources, new_name } = want;
    let offers = sources.iter().filter_map(|source| match source {
        Source::Set { name, .. } => stock.best(name, template),
        Source::Environment { .. } => None,
    });
    if let Some((_, machine)) = offers.min_by_key(|(is_starting, _)| *is_starting).cloned() {
        stock.promise_free(&machine);
        return Some(Pick { seat: seat.clone(), machine, make_in: None });
    }
    let environment = sources.iter().find_map(|source| match source {
        Source::Environment { name, capacity, burst } if only_in.is_none_or(|only| only == name) => {
            let has_room = stock.count(None, name, template) < *capacity;
            (has_room && stock.count(Some(event), name, template) < *burst).then(|| name.clone())
        }
        _ => None,
    })?;
    let (event, template) = (event.to_owned(), template.clone());
    stock.promise(new_name, Item { event, environment: environment.clone(), template, ..Item::default() });
    Some(Pick { seat: seat.clone(), machine: new_name.clone(), make_in: Some(environment) })
}
