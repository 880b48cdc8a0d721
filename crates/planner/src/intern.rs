//! Keeps one copy of equal values.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

/// Hands out shared copies. Values that nobody holds any more are dropped whenever the set has doubled.
pub struct Interner<T> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: &T) -> Arc<T> {
        if let Some(known) = self.values.get(value) {
            return known.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = 2 * self.values.len() + 64;
        }
        let shared = Arc::new(value.clone());
        self.values.insert(shared.clone());
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_held_is_kept_for_long() {
        let mut interner = Interner::default();
        let held = interner.intern(&0);
        for value in 1..10_000 {
            interner.intern(&value);
            assert!(interner.values.len() < 100);
        }
        assert!(Arc::ptr_eq(&held, &interner.intern(&0)));
    }
}
