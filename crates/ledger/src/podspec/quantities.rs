//! Maps of quantities as people write them, kept as text so that a bad one can be reported with its field.

use std::collections::BTreeMap;
use std::fmt;

use roadstead_planner::quantity::{self, QuantityProblem};
use roadstead_planner::{QuantityError, Resources};
use serde::de::{self, Deserialize, Deserializer, Visitor};

use super::SpecError;

/// One quantity. Manifests write `cpu: 1` and `cpu: 0.5` as well as `cpu: 500m`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Written(pub(crate) String);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WrittenVisitor).map(Self)
    }
}

struct WrittenVisitor;

impl Visitor<'_> for WrittenVisitor {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a quantity, such as `2`, `500m` or `4Gi`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<String, E> {
        // `Debug` writes very large and very small numbers with an exponent, and so keeps them short.
        Ok(format!("{number:?}"))
    }

    /// Kubernetes reads a `null` quantity as zero.
    fn visit_unit<E: de::Error>(self) -> Result<String, E> {
        Ok("0".to_owned())
    }
}

/// Quantities by resource name, each a string or a bare number. `null` is the empty map.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quantities(BTreeMap<String, Written>);

impl<'de> Deserialize<'de> for Quantities {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::or_default(deserializer).map(Self)
    }
}

impl Quantities {
    /// Reads the amounts. `field` is the path of the map, for the error.
    pub fn parse(&self, field: &str) -> Result<Resources, SpecError> {
        self.parse_at(format_args!("{field}"))
    }

    /// As [`Self::parse`], with a path that is written out only if it is needed.
    pub(crate) fn parse_at(&self, field: fmt::Arguments<'_>) -> Result<Resources, SpecError> {
        Resources::parse(self.iter())
            .map_err(|error| SpecError { field: format!("{field}.{}", error.resource), problem: error.to_string() })
    }

    /// Reads amounts that an API server has accepted. One too large to count is as good as the largest.
    pub(crate) fn observed(&self) -> Resources {
        let amount = |resource, text| match quantity::parse(resource, text) {
            Ok(amount) => amount,
            Err(QuantityError { problem: QuantityProblem::TooLarge, .. }) => i64::MAX.unsigned_abs(),
            Err(_) => 0,
        };
        self.iter().map(|(resource, text)| (resource, amount(resource, text))).collect()
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(resource, written)| (resource.as_str(), written.0.as_str()))
    }
}
