//! Running totals. They are 128 bits wide and never saturate, so taking away what was added restores them exactly.

use crate::Resources;

/// Totals by resource name.
#[derive(Clone, Debug, Default)]
pub struct Sums(Vec<(Box<str>, i128)>);

impl Sums {
    /// Adds `resources`, `times` times. A negative number takes them away.
    pub fn add(&mut self, resources: &Resources, times: i64) {
        for (resource, amount) in resources.iter() {
            let change = i128::from(amount) * i128::from(times);
            match self.0.iter_mut().find(|(name, _)| **name == *resource) {
                Some((_, total)) => *total += change,
                None => self.0.push((resource.into(), change)),
            }
        }
        self.0.retain(|(_, total)| *total != 0);
    }

    pub fn get(&self, resource: &str) -> i128 {
        self.0.iter().find(|(name, _)| **name == *resource).map_or(0, |(_, total)| *total)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_resources(&self) -> Resources {
        self.0.iter().map(|(name, total)| (&**name, clamp(*total))).collect()
    }
}

/// The nearest amount that the public types can hold.
pub fn clamp(total: i128) -> u64 {
    total.clamp(0, u64::MAX.into()) as u64
}
