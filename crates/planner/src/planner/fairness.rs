//! Which of a cohort's queues goes next, when there is borrowing.
//!
//! A job within its queue's own quota goes before any that would borrow. Among borrowers, fair sharing picks at each
//! level of the cohort tree the branch that would have the lowest share; without it, rank decides.

use super::Planner;
use crate::FlavorSearch;
use crate::quota::{AccountId, Books, Charge};
use crate::waiting::Ticket;

#[derive(Clone, Copy)]
struct Contender<'a> {
    ticket: &'a Ticket,
    charge: &'a Charge,
}

impl Planner {
    /// Whether the first job of a group could be admitted by borrowing.
    pub(super) fn would_borrow(&self, ticket: &Ticket) -> bool {
        // Quota alone settles most cases, without a look at the nodes.
        let mut variants = self.waiting.groups[ticket.group].route.variants.iter();
        self.quota.accounts[ticket.queue].parent.is_some()
            && variants.any(|variant| self.borrows(Contender { ticket, charge: &variant.charge }))
            && self.contender(ticket).is_some_and(|contender| self.borrows(contender))
    }

    /// Chooses among the first tickets of a cohort's queues, which are in the order of the queues.
    ///
    /// A ticket that cannot simply be admitted may hide the one behind it. If there are such, they all go first.
    pub(super) fn most_deserving(&self, tickets: Vec<Ticket>) -> Vec<Ticket> {
        let (mut contenders, mut doubtful) = (Vec::new(), Vec::new());
        for ticket in &tickets {
            match self.contender(ticket) {
                Some(contender) => contenders.push(contender),
                None => doubtful.push(ticket.clone()),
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
        if group.key.claimant.is_some() || group.joins() || self.barrier(ticket).is_some() {
            return None;
        }
        let mut ways = self.admissible(group).map(|variant| Contender { ticket, charge: &variant.charge });
        let first = ways.next()?;
        if self.fungibility(ticket.queue).when_can_borrow == FlavorSearch::TryNextFlavor && self.borrows(first) {
            return ways.find(|way| !self.borrows(*way)).or(Some(first));
        }
        Some(first)
    }

    fn borrows(&self, Contender { ticket, charge }: Contender) -> bool {
        let books = self.quota.books();
        charge.iter().any(|part| books.would_borrow(ticket.queue, *part))
    }
}
