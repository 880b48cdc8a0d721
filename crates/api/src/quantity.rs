//! A quantity as it is written in an object. What it amounts to is the planner's business.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

/// The text of a quantity, such as `500m` or `2Gi`. It is read from a string or a bare number, and written as a string.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Quantity(pub String);

/// Quantities by resource name.
pub type Quantities = BTreeMap<String, Quantity>;

impl Quantity {
    /// The text, as written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Quantity {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Quantity {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrNumber)
    }
}

struct StringOrNumber;

impl de::Visitor<'_> for StringOrNumber {
    type Value = Quantity;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a quantity such as 2, 500m or 1Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        Ok(text.into())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        Ok(number.to_string().into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        Ok(number.to_string().into())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        Ok(number.to_string().into())
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        const NUMBER: &str = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)";
        json_schema!({
            "anyOf": [{ "type": "integer" }, { "type": "string" }],
            "pattern": format!("^{NUMBER}([KMGTPE]i|[numkMGTPE]|[eE]{NUMBER})?$"),
            "x-kubernetes-int-or-string": true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_strings_and_bare_numbers() {
        for (json, text) in [(r#""500m""#, "500m"), ("16", "16"), ("-1", "-1"), ("0.5", "0.5"), ("1e3", "1000")] {
            assert_eq!(serde_json::from_str::<Quantity>(json).unwrap().as_str(), text);
        }
        assert!(serde_json::from_str::<Quantity>("true").unwrap_err().to_string().contains("a quantity such as"));
    }
}
