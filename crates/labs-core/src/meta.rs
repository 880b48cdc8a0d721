//! Short ways to read and write an object's metadata.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::{Metadata, Resource};

/// The metadata of any object. What is absent reads as empty.
pub trait Meta: Resource + Metadata<Ty = ObjectMeta> + Sized {
    /// Its name.
    fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    /// Its UID.
    fn uid(&self) -> &str {
        self.metadata().uid.as_deref().unwrap_or_default()
    }

    /// The value of one of its labels.
    fn label(&self, key: &str) -> &str {
        self.metadata().labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
    }

    /// The value of one of its annotations.
    fn annotation(&self, key: &str) -> &str {
        self.metadata().annotations.as_ref().and_then(|annotations| annotations.get(key)).map_or("", String::as_str)
    }

    /// When it was created, to the second.
    fn created(&self) -> Timestamp {
        self.metadata().creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    /// Whether only finalizers keep it.
    fn is_deleting(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    /// Whether it has this finalizer.
    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.metadata().finalizers.iter().flatten().any(|it| it == finalizer)
    }

    /// Its owner of the kind `K`, if it has one.
    fn owner<K: Resource>(&self) -> Option<&OwnerReference> {
        self.metadata().owner_references.iter().flatten().find(|owner| owner.kind == K::KIND)
    }

    /// How the objects that it owns name it.
    fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::API_VERSION.to_owned(),
            kind: Self::KIND.to_owned(),
            name: self.name().to_owned(),
            uid: self.uid().to_owned(),
            ..OwnerReference::default()
        }
    }

    /// Sets a label.
    fn set_label(&mut self, key: impl Into<String>, value: impl ToString) {
        self.metadata_mut().labels.get_or_insert_default().insert(key.into(), value.to_string());
    }

    /// Sets an annotation.
    fn set_annotation(&mut self, key: impl Into<String>, value: impl ToString) {
        self.metadata_mut().annotations.get_or_insert_default().insert(key.into(), value.to_string());
    }

    /// Adds or removes one finalizer, and leaves the others.
    fn set_finalizer(&mut self, finalizer: &str, is_wanted: bool) {
        if is_wanted != self.has_finalizer(finalizer) {
            let finalizers = self.metadata_mut().finalizers.get_or_insert_default();
            finalizers.retain(|it| it != finalizer);
            finalizers.extend(is_wanted.then(|| finalizer.to_owned()));
        }
    }

    /// The same object with these labels too.
    fn with_labels<'a>(mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        labels.into_iter().for_each(|(key, value)| self.set_label(key, value));
        self
    }

    /// The same object, to be deleted with `owner`.
    fn owned_by(mut self, owner: &impl Meta) -> Self {
        self.metadata_mut().owner_references.get_or_insert_default().push(owner.as_owner());
        self
    }
}

impl<K: Resource + Metadata<Ty = ObjectMeta>> Meta for K {}
