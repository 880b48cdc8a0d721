//! From what a node must hold and the marks that it has, to what is to be written.
//!
//! A taint stops foreign pods of any priority, but closes the whole node. Placeholders hold a part, but room that one
//! gives up goes to whichever pod the scheduler tries first. So a node is tainted whenever some reserved room on it is
//! taken by neither a placeholder nor the owner's pod, and only then.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_planner::{ReservationKey, Resources};
use roadstead_runtime::ObjectKey;

use super::marks::{NodeMarks, Placeholder, PlaceholderState};

/// What is reserved on one node now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Need {
    /// Whose it is.
    pub(super) reservations: BTreeSet<ReservationKey>,
    /// The taint stays, and so no placeholder is needed.
    pub(super) is_closed: bool,
    /// Pods are to be evicted.
    pub(super) is_emptied: bool,
    /// An owner's pod has been given a slot here, and is not yet bound.
    pub(super) awaits_owner: bool,
    /// The requests of the slots that nothing has been given, and how many there are of each.
    pub(super) vacant: Vec<(Resources, u32)>,
    /// The keys and UIDs of the pods that have been given a slot here, and are still gated.
    pub(super) gated: Vec<(ObjectKey, String)>,
}

/// A taint is put on before the rest is done, and taken off after it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Steps<'a> {
    pub(super) wants_taint: bool,
    pub(super) delete: Vec<&'a Placeholder>,
    pub(super) create: Vec<&'a Resources>,
}

pub(super) fn steps<'a>(need: &'a Need, marks: &'a NodeMarks) -> Steps<'a> {
    let mut missing = BTreeMap::<String, (&Resources, u32)>::new();
    for (requests, count) in need.vacant.iter().filter(|_| !need.is_closed) {
        missing.entry(requests.to_string()).or_insert((requests, 0)).1 += count;
    }
    let mut steps = Steps { wants_taint: need.is_closed || need.awaits_owner, ..Steps::default() };
    let mut placeholders: Vec<_> = marks.placeholders.values().collect();
    placeholders.sort_by_key(|placeholder| placeholder.state);
    for placeholder in placeholders {
        match (placeholder.state, missing.get_mut(&placeholder.slot)) {
            (PlaceholderState::Terminating, _) => {}
            (state @ (PlaceholderState::Bound | PlaceholderState::Unbound), Some((_, count @ 1..))) => {
                *count -= 1;
                steps.wants_taint |= state == PlaceholderState::Unbound;
            }
            _ => steps.delete.push(placeholder),
        }
    }
    steps.create.extend(missing.into_values().flat_map(|(requests, count)| (0..count).map(move |_| requests)));
    steps.wants_taint |= !steps.create.is_empty();
    steps
}

#[cfg(test)]
mod tests {
    use super::PlaceholderState::*;
    use super::*;

    fn vacant(count: u32) -> Need {
        Need { vacant: vec![([("cpu", 1000)].into_iter().collect(), count)], ..Need::default() }
    }

    #[test]
    fn a_node_is_tainted_exactly_while_reserved_room_lies_open() {
        /// Whether the node is tainted, which placeholders go, and how many are made.
        type Expected = (bool, &'static [&'static str], usize);
        let cases: [(&str, Need, &[PlaceholderState], Expected); 9] = [
            ("a whole node", Need { is_closed: true, ..vacant(2) }, &[Bound], (true, &["0"], 0)),
            ("a new part", vacant(2), &[], (true, &[], 2)),
            ("a borrower still there", vacant(2), &[Bound, Unbound], (true, &[], 0)),
            ("a part that is held", vacant(2), &[Bound, Bound], (false, &[], 0)),
            ("a hand-over", Need { awaits_owner: true, ..vacant(1) }, &[Bound, Bound], (true, &["1"], 0)),
            ("an owner in place", vacant(1), &[Bound], (false, &[], 0)),
            ("one made twice", vacant(1), &[Unbound, Bound], (false, &["0"], 0)),
            ("ones that hold nothing", vacant(2), &[Ended, Terminating], (true, &["0"], 2)),
            ("the end of the window", Need::default(), &[Bound, Unbound], (false, &["0", "1"], 0)),
        ];
        for (case, need, states, expected) in cases {
            let placeholder = |(index, state): (usize, &PlaceholderState)| {
                let (name, slot) = (index.to_string(), "cpu=1".to_owned());
                (name.clone(), Placeholder { name, uid: String::new(), node: "a".to_owned(), slot, state: *state })
            };
            let marks =
                NodeMarks { is_tainted: true, placeholders: states.iter().enumerate().map(placeholder).collect() };
            let steps = steps(&need, &marks);
            let deleted: Vec<_> = steps.delete.iter().map(|placeholder| placeholder.name.as_str()).collect();
            assert_eq!((steps.wants_taint, &deleted[..], steps.create.len()), expected, "{case}");
        }
    }
}
