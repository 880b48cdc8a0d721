//! The labels of a delegate, and the selectors that must find it.
//!
//! A delegate's label keys move under Admiralty's prefix. Otherwise a ReplicaSet would adopt a delegate that runs in
//! the hub, and a Service would count each pod twice.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use roadstead_api::admiralty::keys::{HAS_FINALIZER_LABEL, NO_PREFIX_ANNOTATION, PREFIX};
use roadstead_planner::Labels;

use crate::names::{LONGEST_LABEL, with_hash};

/// The most memory that a user's regular expression may compile to.
const LARGEST_PATTERN: usize = 1 << 20;

/// Compiles a user's pattern over `key=value`. The error is one line.
pub fn pattern(text: &str) -> Result<Regex, String> {
    RegexBuilder::new(text).size_limit(LARGEST_PATTERN).build().map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("`{text}` is not a regular expression: {cause}")
    })
}

/// Rewrites the labels and selectors of one pod or Service.
#[derive(Clone, Debug, Default)]
pub struct Rewriter {
    kept: Option<Regex>,
}

impl Rewriter {
    /// `no_prefix` is the value of the object's [`NO_PREFIX_ANNOTATION`].
    pub fn new(no_prefix: Option<&str>) -> Result<Self, String> {
        let kept = no_prefix.filter(|text| !text.is_empty()).map(pattern).transpose();
        Ok(Self { kept: kept.map_err(|error| format!("annotation `{NO_PREFIX_ANNOTATION}`: {error}"))? })
    }

    /// The key that the label `key=value` has in a target, unless another label takes it.
    pub fn key(&self, key: &str, value: &str) -> String {
        if self.kept.as_ref().is_some_and(|kept| kept.is_match(&format!("{key}={value}"))) {
            return key.to_owned();
        }
        format!("{PREFIX}{}", key.rsplit('/').next().unwrap_or(key))
    }

    /// The key in a target of each of `labels`.
    ///
    /// Of two that would share a key but differ in value, such as `a/name` and `b/name`, the shorter or else the first
    /// has it. The other gets a hash.
    pub fn keys<'a>(&self, labels: &'a Labels) -> BTreeMap<&'a str, String> {
        let mut labels: Vec<_> = labels.iter().filter(|(key, _)| *key != HAS_FINALIZER_LABEL).collect();
        labels.sort_by_key(|(key, _)| (!key.starts_with(PREFIX), key.len()));
        let (mut keys, mut values) = (BTreeMap::new(), BTreeMap::new());
        for (key, value) in labels {
            let mut new = self.key(key, value);
            if *values.entry(new.clone()).or_insert(value) != value {
                new = format!("{PREFIX}{}", with_hash(new.trim_start_matches(PREFIX), key, LONGEST_LABEL));
            }
            keys.insert(key.as_str(), new);
        }
        keys
    }

    /// The labels of a delegate, or a Service's selector that finds them.
    pub fn labels(&self, labels: &Labels) -> Labels {
        self.keys(labels).into_iter().map(|(old, new)| (new, labels[old].clone())).collect()
    }

    /// The keys of `labels` that had to give way to another.
    pub fn collisions<'a>(&self, labels: &'a Labels) -> Vec<&'a str> {
        self.keys(labels).into_iter().filter(|(old, new)| *new != self.key(old, &labels[*old])).map(|it| it.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(key, value)| (key.replace("P/", PREFIX), (*value).to_owned())).collect()
    }

    #[test]
    fn keys_move_under_the_prefix_unless_they_are_kept() {
        let given = labels(&[("app", "web"), ("example.com/tier", "1"), ("queue", "q"), ("P/has-finalizer", "true")]);
        let rewriter = Rewriter::new(Some("^queue=")).unwrap();
        let rewritten = rewriter.labels(&given);
        assert_eq!(rewritten, labels(&[("P/app", "web"), ("P/tier", "1"), ("queue", "q")]));
        assert_eq!(rewriter.labels(&rewritten), rewritten);
        assert!(Rewriter::new(Some("(")).unwrap_err().ends_with("`(` is not a regular expression: unclosed group"));
    }

    #[test]
    fn labels_that_would_share_a_key_both_survive() {
        let given = labels(&[("a/name", "1"), ("b/name", "2"), ("name", "3")]);
        let rewritten = Rewriter::default().labels(&given);
        assert_eq!((rewritten.len(), rewritten[&format!("{PREFIX}name")].as_str()), (3, "3"));
        assert_eq!(Rewriter::default().collisions(&given), ["a/name", "b/name"]);

        let of_a_job = labels(&[("job-name", "j"), ("batch.kubernetes.io/job-name", "j")]);
        assert_eq!(Rewriter::default().labels(&of_a_job), labels(&[("P/job-name", "j")]));
        assert!(Rewriter::default().collisions(&of_a_job).is_empty());
    }
}
