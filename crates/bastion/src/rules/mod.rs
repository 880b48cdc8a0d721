//! Every decision, with no I/O and no clock: what a Bastion asks for, what it may have, and when it ends.

pub mod ceiling;
pub mod cluster;
pub mod key;
pub mod lifetime;
pub mod sources;
pub mod target;

/// What is wrong with one field of an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    /// Its path, such as `spec.ingress[0].ipBlock.cidr`.
    pub field: String,
    /// What is wrong, and how to mend it.
    pub problem: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

/// Builds one of the API's types from JSON.
#[cfg(test)]
pub(crate) fn fixture<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
