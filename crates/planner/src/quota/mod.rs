//! Quota, compiled from its configuration, and what is charged to it. It knows nothing of nodes.
//!
//! Cohorts, ClusterQueues and the nodes of quota trees are all *accounts* in one forest, numbered depth first, so
//! that everything below an account is a range. An account has a *line* for each flavor and resource.

mod books;
mod cohorts;
mod flavors;
mod trees;

use std::collections::BTreeMap;
use std::ops::Range;

pub use self::books::{Books, Charge, Line, LineId, Share};
pub use self::flavors::Choice;
pub use self::trees::{Occupant, Tree};
use crate::running::Hold;
use crate::{ClusterQueue, Inactive, Options, QuotaConfig, QuotaKind, SubtreeProblem, Weight};

pub type AccountId = usize;
/// The account of a ClusterQueue, or [`BUILT_IN`].
pub type QueueId = AccountId;

/// The queue of jobs that name no LocalQueue. Its own account is empty: its jobs are charged to the quota trees.
pub const BUILT_IN: QueueId = 0;

/// How deep cohorts and quota trees may nest. It bounds every walk up or down.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Quota {
    pub config: QuotaConfig,
    pub accounts: Vec<Account>,
    pub lines: Vec<Line>,
    pub trees: Vec<Tree>,
    pub subtree_problems: Vec<SubtreeProblem>,
    queues: BTreeMap<String, QueueId>,
    cohorts: BTreeMap<String, AccountId>,
    /// By root line, the lines of its pool that jobs are charged to.
    leaves: Vec<Vec<LineId>>,
    /// Use by line, counting what is held for preemptors.
    promised: Vec<i128>,
    /// Use by line, of admitted jobs only.
    admitted: Vec<i128>,
}

pub struct Account {
    pub name: String,
    pub kind: QuotaKind,
    pub parent: Option<AccountId>,
    /// Itself and every account below it.
    pub subtree: Range<AccountId>,
    pub lines: Vec<LineId>,
    pub inactive: Option<Inactive>,
    weight: Weight,
    /// For each resource, what the account above can lend of it over all flavors, and this account's lines of it.
    lendable: Vec<(i128, Vec<LineId>)>,
}

impl Quota {
    pub fn new(config: QuotaConfig, options: &Options) -> Self {
        let mut quota = Self::default();
        quota.open_account("", QuotaKind::ClusterQueue, None);
        quota.add_cohorts(&config);
        if options.quota_trees {
            quota.add_trees(&config);
        }
        quota.link_pools();
        quota.promised = vec![0; quota.lines.len()];
        quota.admitted = vec![0; quota.lines.len()];
        Self { config, ..quota }
    }

    /// The books that admission goes by.
    pub fn books(&self) -> Books<'_> {
        Books::new(self, &self.promised)
    }

    /// The books without what is merely promised.
    pub fn admitted_books(&self) -> Books<'_> {
        Books::new(self, &self.admitted)
    }

    /// The books as they are when nothing runs.
    pub fn idle_books(&self) -> Books<'_> {
        Books::new(self, &[])
    }

    pub fn charge(&mut self, charge: &Charge, hold: Hold) {
        self.post(charge, hold, 1);
    }

    pub fn refund(&mut self, charge: &Charge, hold: Hold) {
        self.post(charge, hold, -1);
    }

    pub fn find_queue(&self, name: &str) -> Option<QueueId> {
        self.queues.get(name).copied()
    }

    pub fn find_cohort(&self, name: &str) -> Option<AccountId> {
        self.cohorts.get(name).copied()
    }

    /// The ClusterQueue of an account, if it is one.
    pub fn spec(&self, queue: QueueId) -> Option<&ClusterQueue> {
        let account = &self.accounts[queue];
        self.config
            .cluster_queues
            .get(&account.name)
            .filter(|_| queue != BUILT_IN && account.kind == QuotaKind::ClusterQueue)
    }

    /// An account and those above it, from the bottom.
    pub fn path(&self, account: AccountId) -> impl Iterator<Item = AccountId> + '_ {
        std::iter::successors(Some(account), |account| self.accounts[*account].parent)
    }

    pub fn root(&self, account: AccountId) -> AccountId {
        self.path(account).last().unwrap_or(account)
    }

    /// A line and those above it, from the bottom.
    pub fn line_path(&self, line: LineId) -> impl Iterator<Item = LineId> + '_ {
        std::iter::successors(Some(line), |line| self.lines[*line].parent)
    }

    /// What `charge` adds to its own lines and to each line above them, if no line kept any to itself.
    pub fn with_lines_above(&self, charge: &Charge) -> Charge {
        let mut sums: BTreeMap<LineId, i128> = BTreeMap::new();
        for &(line, amount) in charge {
            self.line_path(line).for_each(|line| *sums.entry(line).or_default() += amount);
        }
        sums.into_iter().collect()
    }

    pub fn children(&self, account: AccountId) -> impl Iterator<Item = AccountId> + '_ {
        let end = self.accounts[account].subtree.end;
        let within = move |id: AccountId| (id < end).then_some(id);
        std::iter::successors(within(account + 1), move |child| within(self.accounts[*child].subtree.end))
    }

    /// The highest account above `of` that does not also have `other` below it.
    pub fn side(&self, of: AccountId, other: AccountId) -> AccountId {
        self.path(of).take_while(|account| !self.accounts[*account].subtree.contains(&other)).last().unwrap_or(of)
    }

    /// The lines that jobs are charged to in the pool of `root`.
    pub fn pool(&self, root: LineId) -> &[LineId] {
        &self.leaves[root]
    }

    /// The ClusterQueue or quota tree that a job's line belongs to.
    pub fn owner_name(&self, line: LineId) -> &str {
        let account = self.lines[line].account;
        self.tree_of(account).map_or(&self.accounts[account].name, |tree| &tree.name)
    }

    fn post(&mut self, charge: &Charge, hold: Hold, sign: i128) {
        let admitted = (hold == Hold::Admitted).then_some(&mut self.admitted);
        for usage in [&mut self.promised].into_iter().chain(admitted) {
            for &(line, amount) in charge {
                let mut next = Some((line, sign * amount));
                while let Some((id, amount)) = next {
                    next = self.lines[id].parent.map(|parent| (parent, self.lines[id].passed_up(usage[id], amount)));
                    usage[id] += amount;
                }
            }
        }
    }

    /// Adds an account. Those below it must follow before any other.
    fn open_account(&mut self, name: &str, kind: QuotaKind, parent: Option<AccountId>) -> AccountId {
        let id = self.accounts.len();
        self.accounts.push(Account {
            name: name.to_owned(),
            kind,
            parent,
            subtree: id..id,
            lines: Vec::new(),
            inactive: None,
            weight: Weight::default(),
            lendable: Vec::new(),
        });
        let mut above = Some(id);
        while let Some(account) = above {
            self.accounts[account].subtree.end = id + 1;
            above = self.accounts[account].parent;
        }
        id
    }

    fn find_line(&self, account: AccountId, flavor: Option<&str>, resource: &str) -> Option<LineId> {
        let is_it = |line: &Line| line.resource == resource && line.flavor.as_deref() == flavor;
        self.accounts[account].lines.iter().copied().find(|id| is_it(&self.lines[*id]))
    }

    fn find_or_add_line(&mut self, account: AccountId, flavor: Option<&str>, resource: &str) -> LineId {
        self.find_line(account, flavor, resource).unwrap_or_else(|| {
            let id = self.lines.len();
            self.lines.push(Line {
                account,
                flavor: flavor.map(str::to_owned),
                resource: resource.to_owned(),
                parent: None,
                root: id,
                quota: 0,
                guaranteed: 0,
                borrowing_limit: None,
            });
            self.accounts[account].lines.push(id);
            id
        })
    }

    /// Fills in what follows from the finished forest.
    fn link_pools(&mut self) {
        self.leaves = vec![Vec::new(); self.lines.len()];
        for id in 0..self.lines.len() {
            let root = self.line_path(id).last().unwrap_or(id);
            self.lines[id].root = root;
            if self.accounts[self.lines[id].account].subtree.len() == 1 {
                self.leaves[root].push(id);
            }
        }
        for id in 0..self.accounts.len() {
            let Some(parent) = self.accounts[id].parent else { continue };
            let mut by_resource: BTreeMap<&str, (i128, Vec<LineId>)> = BTreeMap::new();
            for &line in &self.accounts[parent].lines {
                by_resource.entry(&self.lines[line].resource).or_default().0 += self.idle_books().available(line);
            }
            for &line in &self.accounts[id].lines {
                by_resource.entry(&self.lines[line].resource).or_default().1.push(line);
            }
            let lendable = by_resource.into_values().filter(|(_, lines)| !lines.is_empty()).collect();
            self.accounts[id].lendable = lendable;
        }
    }
}
