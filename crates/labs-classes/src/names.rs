//! Names and labels of what the controllers make.

use std::collections::HashMap;

use roadstead_api::hobbyfarm::names::{RESTRICTED_BIND_LABEL, RESTRICTED_BIND_VALUE_LABEL};
use roadstead_api::syntax::LONGEST_LABEL;
use roadstead_labs_core::{Meta, ids};

/// On a pooled machine: which of its set's seats it fills.
pub(crate) const SEAT_ANNOTATION: &str = "roadstead.dev/seat";

/// `STEM-hex8`, with digits that follow from `seed`. The stem is cut so that the name can be a label's value.
pub(crate) fn derived(stem: &str, seed: &str) -> String {
    let stem = &stem[..stem.floor_char_boundary(LONGEST_LABEL - 9)];
    format!("{}-{}", stem.trim_end_matches(['-', '.']), ids::hex8(seed))
}

/// The name of the machine that follows the one with the UID `last` in a seat. `uids` has those that exist, by name.
pub(crate) fn successor(stem: &str, seat: &str, last: &str, uids: &HashMap<&str, &str>) -> String {
    let after = |uid: &str| derived(stem, &format!("{seat}/{uid}"));
    // After a restart, `last` can be an earlier one whose successors are still being deleted.
    let names = std::iter::successors(Some(after(last)), |name| uids.get(name.as_str()).map(|uid| after(uid)));
    names.take(uids.len() + 1).last().unwrap_or_default()
}

/// The value that machines are kept for, if they are.
pub(crate) fn restriction(is_restricted: bool, value: &str) -> Option<&str> {
    is_restricted.then_some(value)
}

pub(crate) fn label_restriction(object: &mut impl Meta, restriction: Option<&str>) {
    object.set_label(RESTRICTED_BIND_LABEL, restriction.is_some());
    put_label(object, RESTRICTED_BIND_VALUE_LABEL, restriction);
}

/// Sets a label, or removes it.
pub(crate) fn put_label(object: &mut impl Meta, key: &str, value: Option<&str>) {
    match (value, &mut object.metadata_mut().labels) {
        (Some(value), labels) => drop(labels.get_or_insert_default().insert(key.to_owned(), value.to_owned())),
        (None, Some(labels)) => drop(labels.remove(key)),
        (None, None) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_name_is_a_label_value_however_long_its_stem() {
        for stem in ["a".to_owned(), "a".repeat(253), format!("{}.b", "a".repeat(53))] {
            assert!(roadstead_api::syntax::is_short_name(&derived(&stem, "seed")), "{stem}");
        }
    }
}
