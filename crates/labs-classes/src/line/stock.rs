//! Which machines are free, and how much room the others take.

use std::collections::{BTreeSet, HashMap};

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::names::{EVENT_LABEL, SET_LABEL};
use roadstead_labs_core::{Meta as _, machines};

use crate::machine;

/// A machine, as the line sees it. One that is being deleted still takes up room.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Item {
    pub event: String,
    pub environment: String,
    pub template: String,
    /// The set that offers it, while it is free.
    pub free_in: Option<String>,
    pub is_running: bool,
}

impl Item {
    pub fn of(it: &VirtualMachine) -> Self {
        Self {
            event: it.label(EVENT_LABEL).to_owned(),
            environment: machine::environment_of(it).to_owned(),
            template: it.spec.vm_template_id.clone(),
            free_in: machine::is_free(it).then(|| it.label(SET_LABEL).to_owned()),
            is_running: machines::is_running(it),
        }
    }
}

/// Sorts those that run first.
pub(super) type Offer = (bool, String);

#[derive(Default)]
pub(crate) struct Stock {
    seen: HashMap<String, Item>,
    /// Picks whose writes have not ended. Each hides what has been seen of its machine.
    promised: HashMap<String, Item>,
    /// By set and template.
    free: HashMap<(String, String), BTreeSet<Offer>>,
    /// By event, environment and template. No event stands for all.
    counts: HashMap<(Option<String>, String, String), i64>,
}

impl Stock {
    pub fn see(&mut self, name: &str, item: Option<Item>) {
        self.change(name, |stock| match item {
            Some(item) => drop(stock.seen.insert(name.to_owned(), item)),
            None => drop(stock.seen.remove(name)),
        });
    }

    /// Keeps a free machine from other picks.
    pub(super) fn promise_free(&mut self, name: &str) {
        let item = Item { free_in: None, ..self.seen.get(name).cloned().unwrap_or_default() };
        self.promise(name, item);
    }

    /// Counts a machine before it exists.
    pub(super) fn promise(&mut self, name: &str, item: Item) {
        self.change(name, |stock| drop(stock.promised.insert(name.to_owned(), item)));
    }

    pub(super) fn release(&mut self, name: &str) {
        self.change(name, |stock| drop(stock.promised.remove(name)));
    }

    pub(super) fn best(&self, set: &str, template: &str) -> Option<&Offer> {
        self.free.get(&(set.to_owned(), template.to_owned()))?.first()
    }

    pub(super) fn count(&self, event: Option<&str>, environment: &str, template: &str) -> i64 {
        let key = (event.map(str::to_owned), environment.to_owned(), template.to_owned());
        self.counts.get(&key).copied().unwrap_or_default()
    }

    fn change(&mut self, name: &str, edit: impl FnOnce(&mut Self)) {
        self.index(name, false);
        edit(self);
        self.index(name, true);
    }

    fn index(&mut self, name: &str, is_in: bool) {
        let Some(item) = self.promised.get(name).or_else(|| self.seen.get(name)) else { return };
        for event in [None, Some(item.event.clone())] {
            let key = (event, item.environment.clone(), item.template.clone());
            let count = self.counts.remove(&key).unwrap_or_default() + if is_in { 1 } else { -1 };
            if count != 0 {
                self.counts.insert(key, count);
            }
        }
        if let Some(set) = &item.free_in {
            let (key, offer) = ((set.clone(), item.template.clone()), (!item.is_running, name.to_owned()));
            let mut offers = self.free.remove(&key).unwrap_or_default();
            let _ = if is_in { offers.insert(offer) } else { offers.remove(&offer) };
            if !offers.is_empty() {
                self.free.insert(key, offers);
            }
        }
    }
}
