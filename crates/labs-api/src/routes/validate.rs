//! Checks of what is written. Each refusal names the field.
//!
//! What an object had already is not checked again, so that one with an old fault can still be edited.

use std::sync::Arc;

use roadstead_api::duration;
use roadstead_api::hobbyfarm::{self, Counts, MachineGroup};
use roadstead_api::syntax::{LONGEST_LABEL, is_label_value};
use roadstead_labs_core::{Kind, Table};

use crate::server::{Call, Refusal, Result};

/// The most machines of one template in an event.
pub const MOST_MACHINES: i64 = roadstead_labs_core::rooms::MOST_MACHINES as i64;
/// The most machines that a scenario or course gives one learner.
const MOST_MACHINES_EACH: usize = 50;

/// Each name in `new` that is not in `old` must be an object's.
pub async fn exist<K: Kind>(table: &Table<K>, field: &str, new: Vec<&String>, old: Vec<&String>) -> Result<()> {
    for name in new.into_iter().filter(|name| !old.contains(name)) {
        if table.find(name).await?.is_none() {
            return Err(Refusal::bad(format!("`{field}`: there is no {} `{name}`", K::KIND)));
        }
    }
    Ok(())
}

pub fn duration(field: &str, new: &str, old: &str) -> Result<()> {
    if new == old {
        return Ok(());
    }
    duration::parse(new).map(drop).map_err(|error| Refusal::bad(format!("`{field}`: {error}")))
}

pub fn counts(field: &str, counts: &Counts, most: i64) -> Result<()> {
    match counts.iter().find(|(_, count)| !(0..=most).contains(*count)) {
        Some((template, _)) => Err(Refusal::bad(format!("`{field}`: the count of `{template}` must be 0 to {most}"))),
        None => Ok(()),
    }
}

/// `name` goes into a label after `prefix`.
pub fn label(field: &str, prefix: &str, name: &str) -> Result<()> {
    if is_label(&format!("{prefix}{name}")) {
        return Ok(());
    }
    let longest = LONGEST_LABEL - prefix.len();
    let rule = format!("at most {longest} ASCII letters, digits, `-`, `_` and `.`, with a letter or digit at each end");
    Err(Refusal::bad(format!("`{field}`: {name:?} goes into a Kubernetes label, so it must be {rule}")))
}

pub fn is_label(text: &str) -> bool {
    !text.is_empty() && is_label_value(text)
}

pub async fn machines(call: &Call, new: &[MachineGroup], old: &[MachineGroup]) -> Result<()> {
    const FIELD: &str = "virtualmachines";
    if new == old {
        return Ok(());
    }
    if new.len().max(new.iter().flatten().count()) > MOST_MACHINES_EACH {
        return Err(Refusal::bad(format!("`{FIELD}` can have at most {MOST_MACHINES_EACH} machines")));
    }
    for (name, template) in new.iter().flatten() {
        if name.is_empty() {
            return Err(Refusal::bad(format!("`{FIELD}`: a machine has no name")));
        }
        label(FIELD, "", template)?;
    }
    let [new, old] = [new, old].map(|groups| groups.iter().flat_map(MachineGroup::values).collect());
    exist(&call.records.templates, FIELD, new, old).await
}

/// Text that is not base64 would break every list that the UIs show it in.
pub fn encoded(field: &str, text: &mut String) -> Result<()> {
    // The admin UI of HobbyFarm 3.0 leaves `+` unescaped, which a form reads as a space.
    *text = text.replace(' ', "+");
    hobbyfarm::decode(text).map(drop).ok_or_else(|| Refusal::bad(format!("`{field}` must be base64 of UTF-8")))
}

/// Words that name one of `objects` that stands in the way of a deletion.
pub fn used_by<K: Kind>(objects: Vec<Arc<K>>, uses_it: impl Fn(&K) -> bool) -> Option<String> {
    objects.iter().find(|object| uses_it(object)).map(|object| format!("the {} `{}` uses it", K::KIND, object.name()))
}
