//! Turns an edit of a typed object into a merge patch that holds only for the version that was edited.

use serde_json::{Map, Value, json};

use super::Kind;

/// `None` if `edit` changes nothing.
pub(super) fn of<K: Kind>(seen: &K, edit: impl FnOnce(&mut K)) -> Option<Value> {
    let mut edited = seen.clone();
    edit(&mut edited);
    if edited == *seen {
        return None;
    }
    let (before, mut after) = (json!(seen), json!(edited));
    // A status at its zero value is not written, which must not read as removing it.
    if let (Some(status), Some(after)) = (before["status"].as_object(), after.as_object_mut()) {
        after.entry("status").or_insert_with(|| status.keys().map(|field| (field.clone(), Value::Null)).collect());
    }
    let mut patch = difference(&before, after);
    patch["metadata"]["resourceVersion"] = json!(seen.metadata().resource_version);
    Some(patch)
}

fn difference(before: &Value, after: Value) -> Value {
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            let removed = before.keys().filter(|field| !after.contains_key(*field));
            let mut patch: Map<_, _> = removed.map(|field| (field.clone(), Value::Null)).collect();
            for (field, value) in after {
                let old = before.get(&field).unwrap_or(&Value::Null);
                if *old != value {
                    patch.insert(field, difference(old, value));
                }
            }
            Value::Object(patch)
        }
        (_, after) => after,
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::hobbyfarm::{User, UserSpec};

    use super::*;

    #[test]
    fn a_patch_has_what_changed_and_the_version() {
        let settings = [("theme", "dark"), ("size", "12")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        let mut user = User::new("u", UserSpec { email: "a".into(), settings: settings.into(), ..UserSpec::default() });
        user.metadata.resource_version = Some("7".into());

        assert_eq!(of(&user, |user| user.spec.email = "a".into()), None);
        let patch = of(&user, |user| {
            user.spec.settings.remove("size");
            user.spec.access_codes.push("code".into());
        });
        let spec = json!({"settings": {"size": null}, "access_codes": ["code"]});
        assert_eq!(patch, Some(json!({"metadata": {"resourceVersion": "7"}, "spec": spec})));
    }
}
