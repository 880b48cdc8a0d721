//! Which of a cohort's queues goes next, when there is borrowing.
//!
//! A job within its queue's own quota goes before any that would borrow. Among borrowers, fair sharing picks at each
//! level of the cohort tree the branch that would have the lowest share; without it, rank decides.

use super::Planner;
use crate::FlavorSearch;
use crate::quota::{AccountId, Books, Charge};
use crate::waiting::{Ticket, Variant};

#[derive(Clone, Copy)]
struct Contender<'a> {
    ticket: &'a Ticket,
    charge: &'a Charge,
}

impl Planner {
    /// Whether the first job of a group might be admitted by borrowing.
    pub(super) fn might_borrow(&self, ticket: &Ticket) -> bool {
        let group = &self.waiting.groups[ticket.group];
        let borrows = |variant: &&Variant| self.borrows(Contender { ticket, charge: &variant.charge });
        self.quota.accounts[ticket.queue].parent.is_some()
            && self.variants(ticket).iter().filter(borrows).any(|variant| self.is_promising(group, variant))
    }

    /// Chooses among the first tickets of a cohort's queues, which are in the order of the queues.
    ///
    /// A ticket that cannot simply be admitted may hide the one behind it. If there are such, they all go first.
    pub(super) fn most_deserving(&self, fronts: &[Vec<&Ticket>]) -> Vec<Ticket> {
        let is_doubtful = |ticket: &&Ticket| {
            !self.variants(ticket).iter().any(|variant| self.is_promising(&self.waiting.groups[ticket.group], variant))
        };
        let mut doubtful: Vec<Ticket> =
            fronts.iter().flat_map(|it| it.iter().copied().take_while(is_doubtful)).cloned().collect();
        let mut contenders = Vec::new();
        if doubtful.is_empty() {
            for ticket in fronts.iter().filter_map(|front| front.first().copied()) {
                match self.contender(ticket) {
                    Some(contender) => contenders.push(contender),
                    None => doubtful.push(ticket.clone()),
                }
            }
        }
        if !doubtful.is_empty() {
            doubtful.sort_unstable();
            return doubtful;
        }
        let first = |contenders: &mut dyn Iterator<Item = &Contender>| contenders.map(|it| it.ticket.clone()).min();
        let winner = first(&mut contenders.iter().filter(|it| !self.borrows(**it))).or_else(|| {
            if !self.options.fair_sharing {
                return first(&mut contenders.iter());
            }
            let root = self.quota.root(contenders.first()?.ticket.queue);
            self.tournament(root, &contenders, &mut self.quota.books()).map(|it| it.ticket.clone())
        });
        winner.into_iter().collect()
    }

    /// The winner among `contenders`, which are all at or below `account`.
    fn tournament<'a>(
        &self,
        account: AccountId,
        contenders: &[Contender<'a>],
        books: &mut Books,
    ) -> Option<Contender<'a>> {
        if let [only] = contenders {
            return Some(*only);
        }
        let branch = |it: &Contender| self.quota.path(it.ticket.queue).take_while(|above| *above != account).last();
        let winners = contenders.chunk_by(|a, b| branch(a) == branch(b)).filter_map(|contenders| {
            let branch = branch(contenders.first()?)?;
            let winner = self.tournament(branch, contenders, books)?;
            Some((books.share_with(branch, winner.charge), winner))
        });
        winners.min_by_key(|(share, winner)| (*share, winner.ticket)).map(|(_, winner)| winner)
    }

    fn contender<'a>(&'a self, ticket: &'a Ticket) -> Option<Contender<'a>> {
        let group = &self.waiting.groups[ticket.group];
        let admissible = self.variants(ticket).iter().filter(|variant| self.is_admissible(group, variant));
        let mut ways = admissible.map(|variant| Contender { ticket, charge: &variant.charge });
        let first = ways.next()?;
        if self.fungibility(ticket.queue).when_can_borrow == FlavorSearch::TryNextFlavor && self.borrows(first) {
            return ways.find(|way| !self.borrows(*way)).or(Some(first));
        }
        Some(first)
    }

    /// The ways in which a ticket may ask for plain admission.
    fn variants(&self, ticket: &Ticket) -> &[Variant] {
        let group = &self.waiting.groups[ticket.group];
        let asks_otherwise = group.is_claimant || group.joins();
        if asks_otherwise || self.barrier(ticket).is_some() { &[] } else { &group.route.variants }
    }

    fn borrows(&self, Contender { ticket, charge }: Contender) -> bool {
        let books = self.quota.books();
        charge.iter().any(|part| books.would_borrow(ticket.queue, *part))
    }
}
