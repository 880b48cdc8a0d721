//! Whose work an object is: the user that the API server authenticated as its creator.
//!
//! The name is kept in an annotation, which is worth only as much as the webhook that guards it. So a kind that is
//! charged to its author needs a mutating hook that fails closed, on `CREATE` and on [`Authors::EDITED`] updates.

use roadstead_api::names::AUTHOR_ANNOTATION;
use serde_json::{Value, json};

use crate::Identity;

/// Records authors, and knows who may speak for others.
#[derive(Clone, Debug)]
pub struct Authors {
    own_name: String,
    /// The service account `roadstead` of Roadstead's namespace. Its other parts run as `roadstead-*`.
    account: String,
}

impl Authors {
    /// A match condition for the writes that [`stamp`](Self::stamp) must see.
    pub const EDITED: &str = "request.operation == 'CREATE' || \
        object.metadata.?annotations[?'roadstead.dev/author'] != oldObject.metadata.?annotations[?'roadstead.dev/author']";

    /// For a process that the hub knows as `own_name`, and whose own namespace is `namespace`.
    pub fn new(own_name: &str, namespace: &str) -> Self {
        Self { own_name: own_name.to_owned(), account: format!("system:serviceaccount:{namespace}:roadstead") }
    }

    /// Whether `user` is this process, or another part of the same installation.
    pub fn is_roadstead(&self, user: &Identity) -> bool {
        let part = user.username.strip_prefix(&self.account);
        user.username == self.own_name || part.is_some_and(|part| part.is_empty() || part.starts_with('-'))
    }

    /// Makes `user` the author of a new object, or keeps the author of its `old` version.
    ///
    /// Roadstead creates objects for other people, so an author that it supplies stands. An update that leaves the
    /// annotation out, as `kubectl replace` does, gets it back. One that changes it gets a sentence of refusal.
    pub fn stamp(&self, user: &Identity, object: &mut Value, old: Option<&Value>) -> Result<(), String> {
        match (old.map(Self::of), Self::of(object)) {
            (None, Some(_)) if self.is_roadstead(user) => {}
            (None, _) => Self::set(object, &user.username),
            (Some(Some(author)), None) => Self::set(object, author),
            (Some(before), after) if before == after => {}
            (Some(_), _) => {
                return Err(format!(
                    "the annotation `{AUTHOR_ANNOTATION}` says who created this, and cannot be edited"
                ));
            }
        }
        Ok(())
    }

    /// The author of an object or a template.
    pub fn of(object: &Value) -> Option<&str> {
        object["metadata"]["annotations"][AUTHOR_ANNOTATION].as_str()
    }

    /// Names the author of an object or a template, in place of any that it has.
    pub fn set(object: &mut Value, author: &str) {
        let mut place = object;
        for step in ["metadata", "annotations", AUTHOR_ANNOTATION] {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[step];
        }
        *place = author.into();
    }

    /// Leaves an object or a template without an author.
    pub fn clear(object: &mut Value) {
        if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.remove(AUTHOR_ANNOTATION);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONSOLE: &str = "system:serviceaccount:ops:roadstead-console";

    fn by(author: Option<&str>) -> Value {
        author
            .map_or_else(|| json!({"metadata": {}}), |it| json!({"metadata": {"annotations": {AUTHOR_ANNOTATION: it}}}))
    }

    fn stamp(user: &str, mut object: Value, old: Option<&Value>) -> Result<Option<String>, String> {
        let user = Identity { username: user.to_owned(), ..Identity::default() };
        Authors::new("controller", "ops").stamp(&user, &mut object, old)?;
        Ok(Authors::of(&object).map(str::to_owned))
    }

    #[test]
    fn only_roadstead_creates_in_anothers_name() {
        let (stranger, lookalike) = ("system:serviceaccount:lab:roadstead", "system:serviceaccount:ops:roadsteady");
        for (user, claimed, author) in [
            ("ada", None, "ada"),
            ("ada", Some("bob"), "ada"),
            ("controller", None, "controller"),
            ("controller", Some("bob"), "bob"),
            (CONSOLE, Some("bob"), "bob"),
            (stranger, Some("bob"), stranger),
            (lookalike, Some("bob"), lookalike),
        ] {
            assert_eq!(stamp(user, by(claimed), None), Ok(Some(author.to_owned())), "{user} as {claimed:?}");
        }
        assert_eq!(stamp("ada", json!({"metadata": {"annotations": 7}}), None), Ok(Some("ada".to_owned())));
    }

    #[test]
    fn no_edit_changes_the_author() {
        for user in ["ada", "bob", CONSOLE] {
            for sent in [None, Some("ada")] {
                assert_eq!(stamp(user, by(sent), Some(&by(Some("ada")))), Ok(Some("ada".to_owned())));
            }
            assert_eq!(stamp(user, by(None), Some(&by(None))), Ok(None));
            for before in [None, Some("ada")] {
                assert!(stamp(user, by(Some("bob")), Some(&by(before))).is_err());
            }
        }
        assert!(Authors::EDITED.contains(AUTHOR_ANNOTATION));
    }
}
