//! Amounts of named resources.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::quantity::{self, QuantityError};

/// The resource that counts pods. Every pod takes one of it from its node, without asking.
pub const PODS: &str = "pods";

/// Whether a resource is a GPU or part of one, by its name: `nvidia.com/gpu`, `gpu.intel.com/i915`,
/// `nvidia.com/mig-1g.5gb`.
pub fn is_gpu(resource: &str) -> bool {
    resource.contains("gpu") || resource.starts_with("nvidia.com/mig-")
}

/// Amounts by resource name: CPU in millicores, the rest in whole units. Arithmetic saturates.
///
/// A stated zero is kept, because as a limit it differs from no entry. The JSON form is Kubernetes' own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Box<str>, u64)>);

impl Resources {
    /// Reads pairs of resource name and quantity.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, QuantityError> {
        pairs.into_iter().map(|(resource, text)| Ok((resource, quantity::parse(resource, text)?))).collect()
    }

    /// The amount of `resource`, or zero.
    pub fn get(&self, resource: &str) -> u64 {
        self.stated(resource).unwrap_or(0)
    }

    /// The amount of `resource`, if one is stated.
    pub fn stated(&self, resource: &str) -> Option<u64> {
        self.iter().find(|(name, _)| *name == resource).map(|(_, amount)| amount)
    }

    /// States the amount of `resource`.
    pub fn set(&mut self, resource: &str, amount: u64) {
        *self.entry(resource) = amount;
    }

    /// The stated amounts, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    /// Whether nothing is stated.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is at least `other` of everything.
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(resource, amount)| amount <= self.get(resource))
    }

    /// The [GPUs](is_gpu) of which there are any.
    pub fn gpus(&self) -> Self {
        self.iter().filter(|(resource, amount)| *amount > 0 && is_gpu(resource)).collect()
    }

    /// Adds `other`.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    /// Takes `other` away, stopping at zero.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// Raises each amount to at least that in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, u64::max);
    }

    /// These amounts, `count` times.
    pub fn times(&self, count: u32) -> Self {
        Self(self.0.iter().map(|(name, amount)| (name.clone(), amount.saturating_mul(count.into()))).collect())
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        for (resource, amount) in other.iter() {
            let own = self.entry(resource);
            *own = operation(*own, amount);
        }
    }

    fn entry(&mut self, resource: &str) -> &mut u64 {
        let index = self.0.binary_search_by(|(name, _)| (**name).cmp(resource)).unwrap_or_else(|index| {
            self.0.insert(index, (resource.into(), 0));
            index
        });
        &mut self.0[index].1
    }
}

impl<'a> FromIterator<(&'a str, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(pairs: I) -> Self {
        let mut resources = Self::default();
        pairs.into_iter().for_each(|(resource, amount)| resources.set(resource, amount));
        resources
    }
}

/// Writes `cpu=1500m, memory=4Gi`.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.iter().map(|(name, amount)| format!("{name}={}", quantity::format(name, amount)));
        f.pad(&pairs.collect::<Vec<_>>().join(", "))
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A saturated sum must still read back.
        let text = |name, amount: u64| quantity::format(name, amount.min(i64::MAX as u64));
        serializer.collect_map(self.iter().map(|(name, amount)| (name, text(name, amount))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// Manifests write `cpu: 1` and `cpu: 0.5` as well as `cpu: 500m`.
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a quantity, such as `2`, `500m` or `4Gi`")]
        enum Quantity {
            Text(String),
            Whole(i64),
            Fraction(f64),
        }

        let amount = |resource: &str, written: &Quantity| match written {
            Quantity::Text(text) => quantity::parse(resource, text),
            Quantity::Whole(number) => quantity::parse(resource, &number.to_string()),
            Quantity::Fraction(number) => quantity::parse(resource, &format!("{number:?}")),
        };
        BTreeMap::<String, Quantity>::deserialize(deserializer)?
            .iter()
            .map(|(resource, written)| Ok((resource.as_str(), amount(resource, written).map_err(de::Error::custom)?)))
            .collect()
    }
}
